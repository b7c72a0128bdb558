//! The back end whose vectors are symbols: using them writes down the steps that a real one would take.

use std::cell::RefCell;
use std::marker::PhantomData;

use abaca_scalar::lanes::{Lanes, Real, Sealed};
use abaca_scalar::{DType, Op, tile};
use rustc_hash::FxHashMap;

/// The number of the step that makes a vector or a mask.
pub type Value = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Constant(u64),
    /// An operand's one element, in every lane.
    Uniform(usize),
    /// A `bool` is loaded as an integer, and stored from one on AVX-512 and from a mask on AVX2.
    Load(usize),
    Store(usize, Value),
    /// An operand, and how many bytes ahead.
    Prefetch(usize, usize),
    /// Notes a failure if any lane of the mask holds.
    Guard(Value),
    Binary(Binary, Value, Value),
    /// With `true`, the product is negated.
    MulAdd(Value, Value, Value, bool),
    Sqrt(Value),
    Round(Value),
    /// With `true`, to the left.
    Shift(Value, u8, bool),
    Compare(Comparison, Value, Value),
    Select(Value, Value, Value),
    /// An and or an or.
    Masks(Binary, Value, Value),
    Not(Value),
}

/// Those with a number are floats' instructions, and that is their opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    AddBits,
    SubBits,
    Scale,
    And = 0x54,
    Or = 0x56,
    Xor = 0x57,
    Add = 0x58,
    Mul = 0x59,
    Sub = 0x5c,
    LessOr = 0x5d,
    Div = 0x5e,
    GreaterOr = 0x5f,
}

/// Those with a number are quiet predicates of `vcmpps`. The others take signed integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal = 0x00,
    Unordered = 0x03,
    Less = 0x11,
    LessOrEqual = 0x12,
    EqualBits,
    GreaterBits,
}

impl Step {
    pub fn operands(self) -> impl Iterator<Item = Value> + Clone {
        let (values, count) = match self {
            Self::Constant(_) | Self::Uniform(_) | Self::Load(..) | Self::Prefetch(..) => ([0; 3], 0),
            Self::Store(_, a)
            | Self::Guard(a)
            | Self::Sqrt(a)
            | Self::Round(a)
            | Self::Shift(a, ..)
            | Self::Not(a) => ([a; 3], 1),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::Masks(_, a, b) => ([a, b, b], 2),
            Self::MulAdd(a, b, c, _) | Self::Select(a, b, c) => ([a, b, c], 3),
        };
        values.into_iter().take(count)
    }
}

#[derive(Default)]
struct Tape {
    steps: Vec<Step>,
    /// Equal steps are taken once.
    known: FxHashMap<Step, Value>,
    avx512: bool,
    /// Whether the lane code did what symbols cannot, such as move lanes about.
    failed: bool,
}

thread_local! {
    // Lane code makes constants out of nothing, so the tape cannot travel with the vectors.
    static TAPE: RefCell<Tape> = RefCell::default();
}

/// Takes a step, unless an equal one has been taken.
pub fn push(step: Step) -> Value {
    TAPE.with_borrow_mut(|tape| {
        let next = tape.steps.len();
        let value = *tape.known.entry(step).or_insert(next);
        tape.steps.extend((value == next).then_some(step));
        value
    })
}

fn fail<T>(result: T) -> T {
    TAPE.with_borrow_mut(|tape| tape.failed = true);
    result
}

pub fn has_avx512() -> bool {
    TAPE.with_borrow(|tape| tape.avx512)
}

#[derive(Clone, Copy)]
pub struct Symbol<T>(pub Value, pub PhantomData<T>);

#[derive(Clone, Copy)]
pub struct Mask(pub Value);

impl<T: Real> Symbol<T> {
    pub fn of(step: Step) -> Self {
        Self(push(step), PhantomData)
    }

    fn binary(self, binary: Binary, other: Self) -> Self {
        let known = TAPE.with_borrow(|tape| (tape.steps[self.0], tape.steps[other.0]));
        match (binary, known) {
            (Binary::Xor, (Step::Constant(a), Step::Constant(b))) => Self::from_word(a ^ b),
            (Binary::Add, (Step::Constant(a), Step::Constant(b))) => {
                Self::splat(T::from_word(a) + T::from_word(b))
            }
            (Binary::SubBits, (Step::Constant(a), Step::Constant(b))) => Self::from_word(a.wrapping_sub(b)),
            _ => Self::of(Step::Binary(binary, self.0, other.0)),
        }
    }

    /// The value that this is the negation of, if any.
    fn negated(self) -> Option<Value> {
        TAPE.with_borrow(|tape| match tape.steps[self.0] {
            Step::Binary(Binary::Xor, value, mask) => {
                (tape.steps[mask] == Step::Constant(T::neg_zero().to_word())).then_some(value)
            }
            _ => None,
        })
    }

    pub fn compare(self, comparison: Comparison, other: Self) -> Mask {
        Mask(push(Step::Compare(comparison, self.0, other.0)))
    }
}

macro_rules! operators {
    ($([$($generics:tt)*] $t:ty, $operator:ident $method:ident |$($x:ident),*| $body:expr;)*) => {$(
        operators!(@one [$($generics)*] $t, $operator $method ($($x),*) $body);
    )*};
    (@one [$($generics:tt)*] $t:ty, $operator:ident $method:ident ($a:ident $(, $b:ident)?) $body:expr) => {
        impl<$($generics)*> std::ops::$operator for $t {
            type Output = Self;
            fn $method(self $(, $b: Self)?) -> Self {
                let $a = self;
                $body
            }
        }
    };
}

operators! {
    [T: Real] Symbol<T>, Add add |a, b| a.binary(Binary::Add, b);
    [T: Real] Symbol<T>, Sub sub |a, b| a.binary(Binary::Sub, b);
    [T: Real] Symbol<T>, Mul mul |a, b| a.binary(Binary::Mul, b);
    [T: Real] Symbol<T>, Div div |a, b| a.binary(Binary::Div, b);
    [T: Real] Symbol<T>, BitAnd bitand |a, b| a.binary(Binary::And, b);
    [T: Real] Symbol<T>, BitOr bitor |a, b| a.binary(Binary::Or, b);
    [T: Real] Symbol<T>, BitXor bitxor |a, b| a.binary(Binary::Xor, b);
    [T: Real] Symbol<T>, Neg neg |a| a.binary(Binary::Xor, Self::constant(-0.0));
    [] Mask, BitAnd bitand |a, b| Self(push(Step::Masks(Binary::And, a.0, b.0)));
    [] Mask, BitOr bitor |a, b| Self(push(Step::Masks(Binary::Or, a.0, b.0)));
    [] Mask, Not not |a| Self(push(if has_avx512() { Step::Not(a.0) } else { Step::Masks(Binary::Xor, a.0, push(Step::Constant(u64::MAX))) }));
}

// SAFETY: a symbol has one lane, touches no memory, and its `mask_bits` is 0.
unsafe impl<T> Sealed for Symbol<T> {}

#[rustfmt::skip]
impl<T: Real> Lanes for Symbol<T> {
    type Elem = T;
    type Mask = Mask;
    const LANES: usize = 1;

    fn splat(value: T) -> Self { Self::of(Step::Constant(value.to_word())) }
    fn mul_add(self, b: Self, c: Self) -> Self {
        let negated = self.negated();
        Self::of(Step::MulAdd(negated.unwrap_or(self.0), b.0, c.0, negated.is_some()))
    }
    fn sqrt(self) -> Self { Self::of(Step::Sqrt(self.0)) }
    fn round_even(self) -> Self { Self::of(Step::Round(self.0)) }
    fn lt(self, b: Self) -> Mask { self.compare(Comparison::Less, b) }
    fn le(self, b: Self) -> Mask { self.compare(Comparison::LessOrEqual, b) }
    fn eq(self, b: Self) -> Mask { self.compare(Comparison::Equal, b) }
    fn is_nan(self) -> Mask { self.compare(Comparison::Unordered, self) }
    fn select(mask: Mask, yes: Self, no: Self) -> Self { Self::of(Step::Select(mask.0, yes.0, no.0)) }
    fn add_bits(self, b: Self) -> Self { self.binary(Binary::AddBits, b) }
    fn sub_bits(self, b: Self) -> Self { self.binary(Binary::SubBits, b) }
    fn lt_bits(self, b: Self) -> Mask { b.compare(Comparison::GreaterBits, self) }
    fn shift_left(self, count: u32) -> Self { Self::of(Step::Shift(self.0, count as u8, true)) }
    fn shift_right(self, count: u32) -> Self { Self::of(Step::Shift(self.0, count as u8, false)) }
    fn greater_or(self, b: Self) -> Self { self.binary(Binary::GreaterOr, b) }
    fn less_or(self, b: Self) -> Self { self.binary(Binary::LessOr, b) }
    /// Lane code asks only to see if a rare case has come up. The code bets that it has not, and checks.
    fn mask_bits(mask: Mask) -> u32 {
        push(Step::Guard(mask.0));
        0
    }
    fn scale(self, exponent: Self) -> Self {
        if has_avx512() { self.binary(Binary::Scale, exponent - Self::exponent_offset()) } else { self.scale_by_halves(exponent) }
    }

    unsafe fn load(_: *const T) -> Self { fail(Self::constant(0.0)) }
    unsafe fn load_first(_: *const T, _: usize) -> Self { fail(Self::constant(0.0)) }
    unsafe fn store(self, _: *mut T) { fail(()) }
    unsafe fn store_first(self, _: *mut T, _: usize) { fail(()) }
    fn permute(self, _: Self) -> Self { fail(self) }
    fn interleave(self, b: Self) -> (Self, Self) { fail((self, b)) }
    fn deinterleave(self, b: Self) -> (Self, Self) { fail((self, b)) }
}

/// The steps that `work` takes and what it gives, unless it does what symbols cannot.
pub fn trace<R>(avx512: bool, work: impl FnOnce() -> Option<R>) -> Option<(Vec<Step>, R)> {
    TAPE.set(Tape { avx512, ..Tape::default() });
    let result = work();
    let Tape { steps, failed, .. } = TAPE.take();
    result.filter(|_| !failed).map(|result| (steps, result))
}

/// The steps of an operation on `f32` or `f64` for AVX2, from loads of its operands, and its result.
pub(super) fn lane_code(op: Op, dtype: DType) -> Option<(Vec<Step>, Value)> {
    fn apply<T: Real>(op: Op) -> Option<Value> {
        tile::on_lanes(op, Symbol::<T>::of(Step::Load(0)), Symbol::of(Step::Load(1))).map(|result| result.0)
    }
    trace(false, || if dtype == DType::F64 { apply::<f64>(op) } else { apply::<f32>(op) })
}
