//! Rust's operators, with tensors or numbers on either side.

use std::borrow::Cow;
use std::ops;

use abaca_scalar::{DType, DefaultFloatMode, Element, Op, Scalar, bf16, f16};

use super::{Bits, Float, Integer, Number, Tensor};
use crate::error::{OrPanic, ensure};
use crate::example::example;
use crate::trace::map;
use crate::{AnyTensor, Array, Result};

/// What can stand beside a tensor of `T`s: another, a reference to one, or a number.
///
/// A float tensor takes an `f32` or an `f64`; any other takes its own type. The number is rounded to the
/// tensor's type, but arithmetic beside `f16` or `bf16` takes it as an `f32` and rounds only the result.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand beside a `Tensor<{T}>`",
    note = "element types never mix: convert a tensor with `astype`"
)]
pub trait Operand<T> {
    /// The operand as a tensor, with a number in the type `dtype`.
    #[doc(hidden)]
    fn operand<'a>(self, dtype: DType) -> Cow<'a, AnyTensor>
    where
        Self: 'a;

    /// Its value, if it is a number that would be rounded to the tensor's type.
    #[doc(hidden)]
    #[inline]
    fn unrounded(&self) -> Option<f64> {
        None
    }
}

macro_rules! operands {
    ($([$($generics:tt)*] $t:ty as $element:ty: |$x:ident, $dtype:pat_param| $operand:expr $(, $unrounded:expr)?;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Operand<$element> for $t {
            #[inline]
            fn operand<'a>(self, $dtype: DType) -> Cow<'a, AnyTensor>
            where
                Self: 'a,
            {
                let $x = self;
                $operand
            }

            $(#[inline]
            fn unrounded(&self) -> Option<f64> {
                let $x = *self;
                Some($unrounded)
            })?
        }
    )*};
    ($($t:ty),*) => { operands! { $([] $t as $t: |x, _| Cow::Owned(AnyTensor::scalar(x));)* } };
}

operands!(bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16);
operands! {
    [T: Element] Tensor<T> as T: |x, _| Cow::Owned(x.any);
    [T: Element] &Tensor<T> as T: |x, _| Cow::Borrowed(&x.any);
    [T: Float] f32 as T: |x, dtype| number(DefaultFloatMode::apply(x, f64::from), dtype), DefaultFloatMode::apply(x, f64::from);
    [T: Float] f64 as T: |x, dtype| number(x, dtype), x;
    [] AnyTensor as AnyTensor: |x, _| Cow::Owned(x);
    [] &AnyTensor as AnyTensor: |x, _| Cow::Borrowed(x);
    [] f64 as AnyTensor: |x, dtype| number(x, dtype), x;
}

#[inline]
fn number<'a>(value: f64, dtype: DType) -> Cow<'a, AnyTensor> {
    Cow::Owned(AnyTensor::scalar(if dtype == DType::F32 {
        DefaultFloatMode::apply(value, |value| value as f32).into()
    } else {
        Scalar::from_f64(dtype, value)
    }))
}

#[inline]
pub(super) fn unary(op: Op, x: Cow<'_, AnyTensor>) -> Result<AnyTensor> {
    map(op, &mut [x])
}

#[inline]
pub(super) fn binary(op: Op, x: Cow<'_, AnyTensor>, y: Cow<'_, AnyTensor>) -> Result<AnyTensor> {
    map(op, &mut [x, y])
}

pub(super) fn select(
    condition: &AnyTensor,
    yes: Cow<'_, AnyTensor>,
    no: Cow<'_, AnyTensor>,
) -> Result<AnyTensor> {
    map(Op::Select, &mut [Cow::Borrowed(condition), yes, no])
}

impl AnyTensor {
    /// Applies an operation to each element.
    ///
    /// # Errors
    /// If it does not take one operand of this type, or memory runs out.
    #[inline]
    pub fn map(&self, op: Op) -> Result<Self> {
        unary(op, Cow::Borrowed(self))
    }

    /// [`map`](Self::map), reusing this tensor's memory if nothing else holds it.
    ///
    /// # Errors
    /// As for `map`.
    pub fn into_map(self, op: Op) -> Result<Self> {
        unary(op, Cow::Owned(self))
    }

    /// Applies an operation to each pair of elements, with broadcasting. A number takes this tensor's type.
    ///
    /// # Errors
    /// If the types or shapes do not fit, or memory runs out.
    #[inline]
    pub fn zip(&self, op: Op, other: impl Operand<Self>) -> Result<Self> {
        beside(op, self.dtype(), self, other)
    }

    /// [`zip`](Self::zip), reusing this tensor's memory if nothing else holds it.
    ///
    /// # Errors
    /// As for `zip`.
    #[inline]
    pub fn into_zip(self, op: Op, other: impl Operand<Self>) -> Result<Self> {
        beside(op, self.dtype(), self, other)
    }
}

/// `x op y` for operands of one element type.
#[inline]
pub(super) fn zip<T: Element, R: Element>(
    op: Op,
    x: impl Operand<T>,
    y: impl Operand<T>,
) -> Result<Tensor<R>> {
    beside(op, T::DTYPE, x, y).map(Tensor::wrap)
}

#[inline(always)]
fn beside<T>(op: Op, dtype: DType, x: impl Operand<T>, y: impl Operand<T>) -> Result<AnyTensor> {
    if dtype.is_half() && needs_f32(op, dtype, x.unrounded().or(y.unrounded())) {
        return in_f32(op, dtype, &x.operand(DType::F32), &y.operand(DType::F32));
    }
    binary(op, x.operand(dtype), y.operand(dtype))
}

/// Whether rounding a number to a half would spoil an operation. A comparison does round it, so that a half
/// made from `0.1` equals `0.1`, unless that gives a zero or an infinity.
#[inline(always)]
fn needs_f32(op: Op, dtype: DType, number: Option<f64>) -> bool {
    number.is_some_and(|number| {
        let rounded = Scalar::from_f64(dtype, number).to::<f64>();
        rounded != number && (!op.is_comparison() || rounded == 0.0 || rounded.is_infinite())
    })
}

/// An operation on a half and an `f32`, rounded once.
fn in_f32(op: Op, half: DType, x: &AnyTensor, y: &AnyTensor) -> Result<AnyTensor> {
    let body = |operands: &[AnyTensor]| {
        let wide = operands[0].convert(DType::F32)?.into_zip(op, operands[1].convert(DType::F32)?)?;
        if op.is_comparison() { Ok(wide) } else { wide.convert(half) }
    };
    super::fused::call(op.name(), &[], &[x, y], &body, None)
}

/// `target = target op other`. Whatever fails, the target keeps its value.
fn assign<T>(op: Op, target: &mut AnyTensor, other: impl Operand<T>) -> Result<()> {
    let (dtype, role) = (target.dtype(), target.role);
    *target = if dtype.is_half() && needs_f32(op, dtype, other.unrounded()) {
        in_f32(op, dtype, target, &other.operand(DType::F32))
    } else {
        assigned(op, target, other.operand(dtype))
    }?;
    target.role = role;
    Ok(())
}

fn assigned(op: Op, target: &mut AnyTensor, other: Cow<'_, AnyTensor>) -> Result<AnyTensor> {
    let (ours, theirs) = (target.shape(), other.shape());
    let fits = theirs.is_empty() || ours.broadcast(theirs).is_ok_and(|shape| shape == *ours);
    ensure!(shapes: fits, op.name(), "shape {theirs} does not broadcast to the target's, {ours}");
    // In place nothing is allocated, so nothing can fail once the target has been taken.
    let is_in_place = target.dense().is_some_and(Array::is_reusable) && other.dense().is_some();
    binary(op, if is_in_place { Cow::Owned(target.take()) } else { Cow::Borrowed(target) }, other)
}

const fn shift_right(dtype: DType) -> Op {
    if dtype.is_signed() { Op::ShiftRightArithmetic } else { Op::ShiftRightLogical }
}

macro_rules! binary_operators {
    ($(
        $(#[$doc:meta])*
        $kind:ident: $trait:ident $method:ident $assign_trait:ident $assign:ident $fallible:ident $op:expr,
        $input:tt $arguments:tt $relation:tt $expected:tt;
    )*) => {$(
        impl<T: $kind> Tensor<T> {
            $(#[$doc])*
            ///
            #[doc = example!($input.[$fallible $arguments?] $relation $expected)]
            ///
            /// # Errors
            /// If the shapes do not broadcast, or memory runs out. The operator panics then.
            #[inline]
            pub fn $fallible(&self, other: impl Operand<T>) -> Result<Self> {
                zip($op, self, other)
            }
        }

        impl<T: $kind, R: Operand<T>> ops::$assign_trait<R> for Tensor<T> {
            #[track_caller]
            fn $assign(&mut self, other: R) {
                assign($op, &mut self.any, other).or_panic();
            }
        }

        binary_operators!(@for $kind $trait $method $op, Tensor<T>, &Tensor<T>);
    )*};
    (@for $kind:ident $trait:ident $method:ident $op:expr, $($left:ty),*) => {$(
        impl<T: $kind, R: Operand<T>> ops::$trait<R> for $left {
            type Output = Tensor<T>;

            #[inline]
            #[track_caller]
            fn $method(self, other: R) -> Tensor<T> {
                zip($op, self, other).or_panic()
            }
        }
    )*};
}

binary_operators! {
    /// `self + other`.
    #[doc(alias = "add")]
    Number: Add add AddAssign add_assign try_add Op::Add,
        [1, 2] (10) == [11, 12];
    /// `self - other`.
    #[doc(alias("sub", "subtract"))]
    Number: Sub sub SubAssign sub_assign try_sub Op::Sub,
        [1, 2] (10) == [-9, -8];
    /// `self * other`.
    #[doc(alias("mul", "multiply"))]
    Number: Mul mul MulAssign mul_assign try_mul Op::Mul,
        [1, 2] (10) == [10, 20];
    /// `self / other`. Integers round toward zero, as Rust's do, and `x / 0` has every bit set.
    #[doc(alias("div", "divide", "true_divide"))]
    Number: Div div DivAssign div_assign try_div Op::Div,
        [-7, 7] (2) == [-3, 3];
    /// `self % other`, with the sign of `self`, as Rust's has.
    #[doc(alias = "fmod")]
    Number: Rem rem RemAssign rem_assign try_rem Op::Rem,
        [-7, 7] (3) == [-1, 1];
    /// `self & other`.
    #[doc(alias("bitwise_and", "logical_and"))]
    Bits: BitAnd bitand BitAndAssign bitand_assign try_and Op::And,
        [0b01, 0b11] (0b10) == [0b00, 0b10];
    /// `self | other`.
    #[doc(alias("bitwise_or", "logical_or"))]
    Bits: BitOr bitor BitOrAssign bitor_assign try_or Op::Or,
        [0b00, 0b11] (0b10) == [0b10, 0b11];
    /// `self ^ other`.
    #[doc(alias("bitwise_xor", "logical_xor"))]
    Bits: BitXor bitxor BitXorAssign bitxor_assign try_xor Op::Xor,
        [0b01, 0b11] (0b10) == [0b11, 0b01];
    /// `self << other`. From the type's width up the result is 0.
    #[doc(alias("left_shift", "bitwise_left_shift"))]
    Integer: Shl shl ShlAssign shl_assign try_shl Op::ShiftLeft,
        [1, 3] (2) == [4, 12];
    /// `self >> other`, which keeps a signed integer's sign.
    #[doc(alias("right_shift", "bitwise_right_shift"))]
    Integer: Shr shr ShrAssign shr_assign try_shr shift_right(T::DTYPE),
        [-8, 8] (2) == [-2, 2];
}

macro_rules! unary_operators {
    ($($kind:ident: $trait:ident $method:ident for $($operand:ty),+;)*) => {$($(
        impl<T: $kind> ops::$trait for $operand {
            type Output = Tensor<T>;

            #[track_caller]
            fn $method(self) -> Tensor<T> {
                Tensor::wrap(unary(Op::$trait, self.operand(T::DTYPE)).or_panic())
            }
        }
    )+)*};
}

unary_operators! {
    Number: Neg neg for Tensor<T>, &Tensor<T>;
    Bits: Not not for Tensor<T>, &Tensor<T>;
}

/// Each element type has one type of number on its left, so that a literal there needs no suffix.
macro_rules! numbers_on_the_left {
    ($($number:ty: $($t:ty),+;)*) => {$($(
        numbers_on_the_left!(@each $number, $t, Add add, Sub sub, Mul mul, Div div, Rem rem);
    )+)*};
    (@each $number:ty, $t:ty, $($trait:ident $method:ident),*) => {$(
        numbers_on_the_left!(@one $number, $t, $trait $method, Tensor<$t>, &Tensor<$t>);
    )*};
    (@one $number:ty, $t:ty, $trait:ident $method:ident, $($right:ty),*) => {$(
        impl ops::$trait<$right> for $number {
            type Output = Tensor<$t>;

            #[inline]
            #[track_caller]
            fn $method(self, other: $right) -> Tensor<$t> {
                zip::<$t, $t>(Op::$trait, self, other).or_panic()
            }
        }
    )*};
}

numbers_on_the_left! {
    f32: f16, bf16, f32; f64: f64;
    i8: i8; i16: i16; i32: i32; i64: i64; u8: u8; u16: u16; u32: u32; u64: u64;
}

macro_rules! totals {
    ($($trait:ident $method:ident: $operator:tt from $empty:ident;)*) => {$(
        /// It takes the tensors in order. Of none it is a scalar.
        impl<T: Number> std::iter::$trait for Tensor<T> {
            #[track_caller]
            fn $method<I: Iterator<Item = Self>>(tensors: I) -> Self {
                tensors.reduce(|total, next| total $operator next).unwrap_or_else(|| Self::$empty([]))
            }
        }

        impl<'a, T: Number> std::iter::$trait<&'a Tensor<T>> for Tensor<T> {
            #[track_caller]
            fn $method<I: Iterator<Item = &'a Self>>(tensors: I) -> Self {
                tensors.cloned().$method()
            }
        }
    )*};
}

totals! {
    Sum sum: + from zeros;
    Product product: * from ones;
}
