//! A monoid on vectors, so that one leaf serves every element type, operation and back end.

use std::array::from_fn;
use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use abaca_scalar::lanes::{Job, Lanes, OneLane, Real, Simd, dispatch};
use abaca_scalar::{Convert, Monoid, bf16, f16};

/// An element type that monoids are computed in.
pub(crate) trait Number: Convert {
    fn combine(self, other: Self, monoid: Monoid) -> Self;
}

macro_rules! numbers {
    ($($t:ty),*: |$a:ident, $b:ident| $sum:expr, $product:expr, $min:expr, $max:expr) => {$(
        impl Number for $t {
            #[inline(always)]
            fn combine(self, $b: Self, monoid: Monoid) -> Self {
                let $a = self;
                match monoid {
                    Monoid::Sum => $sum,
                    Monoid::Product => $product,
                    Monoid::Min => $min,
                    Monoid::Max => $max,
                }
            }
        }
    )*};
}

numbers!(i8, i16, i32, i64, u8, u16, u32, u64: |a, b| a.wrapping_add(b), a.wrapping_mul(b), a.min(b), a.max(b));
numbers!(f32, f64: |a, b| a + b, a * b, OneLane(a).minimum(OneLane(b)).0, OneLane(a).maximum(OneLane(b)).0);

numbers!(f16, bf16: |a, b| in_f32(a, b, Monoid::Sum), in_f32(a, b, Monoid::Product), in_f32(a, b, Monoid::Min), in_f32(a, b, Monoid::Max));

#[inline(always)]
fn in_f32<T: Convert>(a: T, b: T, monoid: Monoid) -> T {
    T::from_f32(a.convert::<f32>().combine(b.convert(), monoid))
}

/// A [`Monoid`] as a type.
pub(crate) trait Operator: Copy + 'static {
    const MONOID: Monoid;
    /// Converting this to an element type, which saturates, gives that type's identity.
    const IDENTITY: f64;
}

macro_rules! operators {
    ($($name:ident $identity:expr),*) => {$(
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl Operator for $name {
            const MONOID: Monoid = Monoid::$name;
            const IDENTITY: f64 = $identity;
        }
    )*};
}

operators!(Sum 0.0, Product 1.0, Min f64::INFINITY, Max f64::NEG_INFINITY);

/// A vector of elements with a monoid. The methods that reach memory have the contracts of [`Lanes`].
pub(crate) trait Pack: Copy {
    type Elem: Convert;
    const LANES: usize;
    /// Whether the order of combination can change a result.
    const ORDERED: bool;
    /// The bytes of one vector.
    const BYTES: isize = (Self::LANES * size_of::<Self::Elem>()) as isize;

    fn identity() -> Self;
    fn combine(self, other: Self) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    unsafe fn store(self, to: *mut u8);
    /// The other lanes are zeros.
    unsafe fn load_first(from: *const u8, len: usize) -> Self;
    unsafe fn store_first(self, to: *mut u8, len: usize);

    /// Reads a whole vector if `FULL`, and otherwise the first `len` lanes.
    #[inline(always)]
    unsafe fn read<const FULL: bool>(from: *const u8, len: usize) -> Self {
        // SAFETY: a whole vector is readable if `FULL`, and otherwise `len` lanes.
        unsafe { if FULL { Self::load(from) } else { Self::load_first(from, len) } }
    }

    /// Writes the whole vector if `FULL`, and otherwise the first `len` lanes.
    #[inline(always)]
    unsafe fn write<const FULL: bool>(self, to: *mut u8, len: usize) {
        // SAFETY: a whole vector is writable if `FULL`, and otherwise `len` lanes.
        unsafe { if FULL { self.store(to) } else { self.store_first(to, len) } }
    }
}

/// A register of floats.
#[derive(Clone, Copy)]
pub(crate) struct Floats<V, O>(V, PhantomData<O>);

impl<V: Lanes, O: Operator> Floats<V, O> {
    /// Without AVX-512's three-way logic a minimum takes half the instructions of a maximum.
    const NEGATED: bool = matches!(O::MONOID, Monoid::Max) && size_of::<V>() < 64;

    #[inline(always)]
    pub fn new(lanes: V) -> Self {
        Self(if Self::NEGATED { -lanes } else { lanes }, PhantomData)
    }

    #[inline(always)]
    pub fn lanes(self) -> V {
        if Self::NEGATED { -self.0 } else { self.0 }
    }
}

impl<V: Lanes, O: Operator> Pack for Floats<V, O> {
    type Elem = V::Elem;
    const LANES: usize = V::LANES;
    const ORDERED: bool = matches!(O::MONOID, Monoid::Sum | Monoid::Product);

    #[inline(always)]
    fn identity() -> Self {
        Self::new(V::constant(O::IDENTITY))
    }

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        let lanes = match O::MONOID {
            Monoid::Sum => self.0 + other.0,
            Monoid::Product => self.0 * other.0,
            Monoid::Max if !Self::NEGATED => self.0.maximum(other.0),
            Monoid::Min | Monoid::Max => self.0.minimum(other.0),
        };
        Self(lanes, PhantomData)
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: `LANES` floats are readable at `from`.
        Self::new(unsafe { V::load(from.cast()) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: `LANES` floats are writable at `to`.
        unsafe { self.lanes().store(to.cast()) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, len: usize) -> Self {
        // SAFETY: `len` floats are readable, and fit a vector.
        Self::new(unsafe { V::load_first(from.cast(), len) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, len: usize) {
        // SAFETY: `len` floats are writable, and fit a vector.
        unsafe { self.lanes().store_first(to.cast(), len) }
    }
}

/// Sixteen integers, which the compiler keeps in the registers of whichever back end it is in.
#[derive(Clone, Copy)]
pub(crate) struct Integers<T, O>([T; 16], PhantomData<O>);

impl<T: Number, O: Operator> Pack for Integers<T, O> {
    type Elem = T;
    const LANES: usize = 16;
    const ORDERED: bool = false;

    #[inline(always)]
    fn identity() -> Self {
        Self([T::from_f64(O::IDENTITY); 16], PhantomData)
    }

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        Self(
            from_fn(
                #[inline(always)]
                |lane| self.0[lane].combine(other.0[lane], O::MONOID),
            ),
            PhantomData,
        )
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // No instruction, but it stops LLVM from vectorising the caller's loop again, with gathers.
        compiler_fence(Ordering::SeqCst);
        // SAFETY: 16 aligned integers are readable at `from`.
        Self(unsafe { from.cast::<[T; 16]>().read() }, PhantomData)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: 16 aligned integers are writable at `to`.
        unsafe { to.cast::<[T; 16]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, len: usize) -> Self {
        let mut lanes = [T::default(); 16];
        // SAFETY: `len` integers are readable, and fit `lanes`.
        unsafe { lanes.as_mut_ptr().copy_from_nonoverlapping(from.cast(), len) };
        Self(lanes, PhantomData)
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, len: usize) {
        // SAFETY: `len` integers are writable, and the pack has that many.
        unsafe { self.0.as_ptr().copy_to_nonoverlapping(to.cast(), len) }
    }
}

/// An element type and a monoid, which have a [`Pack`] on each back end.
pub(crate) trait Family: 'static {
    type Elem: Number;
    type Operator: Operator;
    type Pack<S: Simd>: Pack<Elem = Self::Elem>;
}

pub(crate) struct Float<T, O>(T, O);
pub(crate) struct Integer<T, O>(T, O);

impl<T: Real + Number, O: Operator> Family for Float<T, O> {
    type Elem = T;
    type Operator = O;
    type Pack<S: Simd> = Floats<T::Vector<S>, O>;
}

impl<T: Number, O: Operator> Family for Integer<T, O> {
    type Elem = T;
    type Operator = O;
    type Pack<S: Simd> = Integers<T, O>;
}

/// The arguments of a loop, and the loop, for the families that it serves.
pub(crate) trait Leaf<F> {
    /// # Safety
    /// The memory that the arguments describe is as their type's docs require.
    unsafe fn run<S: Simd>(&self);
}

/// Runs a leaf on the active back end. Drivers keep pointers to instances of this function.
///
/// # Safety
/// As for [`Leaf::run`].
pub(crate) unsafe fn enter<F, L: Leaf<F>>(leaf: &L) {
    struct Entry<'a, F, L>(&'a L, PhantomData<F>);

    impl<F, L: Leaf<F>> Job for Entry<'_, F, L> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self) {
            // SAFETY: only `enter` makes an entry, and the memory is as the leaf's docs require.
            unsafe { self.0.run::<S>() }
        }
    }

    dispatch(Entry(leaf, PhantomData));
}

/// Evaluates an expression with a type alias bound to the [`Family`] of a monoid and a type that is
/// no half. Integers that wrap share a family with the unsigned ones, and `bool` is a byte.
macro_rules! with_family {
    ($monoid:expr, $dtype:expr, $F:ident => $body:expr) => {
        $crate::leaf::with_family!($monoid, $dtype, $F => $body, $body)
    };
    ($monoid:expr, $dtype:expr, $F:ident => $float:expr, $integer:expr) => {{
        use abaca_scalar::{DType::*, Monoid};
        use $crate::leaf::{Float, Integer, Max, Min, Product, Sum, with_family};
        match $monoid {
            Monoid::Sum => with_family!(@types $dtype, $F, $float, $integer, Sum, u8 u16 u32 u64),
            Monoid::Product => with_family!(@types $dtype, $F, $float, $integer, Product, u8 u16 u32 u64),
            Monoid::Min => with_family!(@types $dtype, $F, $float, $integer, Min, i8 i16 i32 i64),
            Monoid::Max => with_family!(@types $dtype, $F, $float, $integer, Max, i8 i16 i32 i64),
        }
    }};
    (@types $dtype:expr, $F:ident, $float:expr, $integer:expr, $O:ty, $i8:ident $i16:ident $i32:ident $i64:ident) => {
        match $dtype {
            Bool | U8 => { type $F = Integer<u8, $O>; $integer }
            U16 => { type $F = Integer<u16, $O>; $integer }
            U32 => { type $F = Integer<u32, $O>; $integer }
            U64 => { type $F = Integer<u64, $O>; $integer }
            I8 => { type $F = Integer<$i8, $O>; $integer }
            I16 => { type $F = Integer<$i16, $O>; $integer }
            I32 => { type $F = Integer<$i32, $O>; $integer }
            I64 => { type $F = Integer<$i64, $O>; $integer }
            F32 => { type $F = Float<f32, $O>; $float }
            F64 => { type $F = Float<f64, $O>; $float }
            F16 | BF16 => unreachable!("halves are computed in f32"),
        }
    };
}
pub(crate) use with_family;
