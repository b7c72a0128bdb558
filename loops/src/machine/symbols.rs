//! The back end whose vectors are symbols: using them writes down the steps that a real one would take.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use abaca_scalar::lanes::{Lanes, Real, Sealed};
use abaca_scalar::{DType, Op, tile};
use rustc_hash::FxHashMap;

use super::isa::{Basic, Comparison, Shift};

/// The number of the step that makes a vector or a mask.
type Value = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Constant(u64),
    Operand(usize),
    /// The result is wrong in the lanes that this mask has.
    Guard(Value),
    /// On this many first values.
    Basic(Basic, [Value; 3], usize),
}

/// The steps of an operation, and the one that gives its result.
pub struct Template {
    pub steps: Vec<Step>,
    pub result: Value,
    /// The type of its lanes, which may be wider than the operands'.
    pub dtype: DType,
}

#[derive(Default)]
struct Tape {
    steps: Vec<Step>,
    /// Equal steps are taken once.
    known: FxHashMap<Step, Value>,
    /// Whether there is an instruction for [`Basic::Scale`].
    scales: bool,
    /// Whether the lane code did what symbols cannot, such as move lanes about.
    failed: bool,
}

thread_local! {
    // Lane code makes constants out of nothing, so the tape cannot travel with the vectors.
    static TAPE: RefCell<Tape> = RefCell::default();
}

/// Takes a step, unless an equal one has been taken.
fn push(step: Step) -> Value {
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

fn basic(basic: Basic, operands: &[Value]) -> Value {
    push(Step::Basic(basic, std::array::from_fn(|i| operands.get(i).copied().unwrap_or(0)), operands.len()))
}

#[derive(Clone, Copy)]
struct Symbol<T>(Value, PhantomData<T>);

#[derive(Clone, Copy)]
struct Mask(Value);

impl<T: Real> Symbol<T> {
    fn of(op: Basic, operands: &[Value]) -> Self {
        Self(basic(op, operands), PhantomData)
    }

    fn binary(self, op: Basic, other: Self) -> Self {
        let known = TAPE.with_borrow(|tape| (tape.steps[self.0], tape.steps[other.0]));
        match (op, known) {
            (Basic::Xor, (Step::Constant(a), Step::Constant(b))) => Self::from_word(a ^ b),
            (Basic::Add, (Step::Constant(a), Step::Constant(b))) => {
                Self::splat(T::from_word(a) + T::from_word(b))
            }
            (Basic::SubBits, (Step::Constant(a), Step::Constant(b))) => Self::from_word(a.wrapping_sub(b)),
            _ => Self::of(op, &[self.0, other.0]),
        }
    }

    /// The value that this is the negation of, if any.
    fn negated(self) -> Option<Value> {
        TAPE.with_borrow(|tape| match tape.steps[self.0] {
            Step::Basic(Basic::Xor, [value, mask, _], _) => {
                (tape.steps[mask] == Step::Constant(T::neg_zero().to_word())).then_some(value)
            }
            _ => None,
        })
    }

    fn compare(self, comparison: Comparison, other: Self) -> Mask {
        Mask(basic(Basic::Compare(comparison), &[self.0, other.0]))
    }

    fn shifted(self, shift: Shift, count: u32) -> Self {
        if count == 0 { self } else { Self::of(Basic::Shift(shift, count as u8), &[self.0]) }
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
    [T: Real] Symbol<T>, Add add |a, b| a.binary(Basic::Add, b);
    [T: Real] Symbol<T>, Sub sub |a, b| a.binary(Basic::Sub, b);
    [T: Real] Symbol<T>, Mul mul |a, b| a.binary(Basic::Mul, b);
    [T: Real] Symbol<T>, Div div |a, b| a.binary(Basic::Div, b);
    [T: Real] Symbol<T>, BitAnd bitand |a, b| a.binary(Basic::And, b);
    [T: Real] Symbol<T>, BitOr bitor |a, b| a.binary(Basic::Or, b);
    [T: Real] Symbol<T>, BitXor bitxor |a, b| a.binary(Basic::Xor, b);
    [T: Real] Symbol<T>, Neg neg |a| a.binary(Basic::Xor, Self::constant(-0.0));
    [] Mask, BitAnd bitand |a, b| Self(basic(Basic::MaskAnd, &[a.0, b.0]));
    [] Mask, BitOr bitor |a, b| Self(basic(Basic::MaskOr, &[a.0, b.0]));
    [] Mask, Not not |a| Self(basic(Basic::MaskNot, &[a.0]));
}

// SAFETY: a symbol has one lane, touches no memory, and its `mask_bits` is 0.
unsafe impl<T> Sealed for Symbol<T> {}

#[rustfmt::skip]
impl<T: Real> Lanes for Symbol<T> {
    type Elem = T;
    type Mask = Mask;
    const LANES: usize = 1;

    fn splat(value: T) -> Self { Self(push(Step::Constant(value.to_word())), PhantomData) }
    fn mul_add(self, b: Self, c: Self) -> Self {
        let negated = self.negated();
        Self::of(Basic::MulAdd(negated.is_some()), &[negated.unwrap_or(self.0), b.0, c.0])
    }
    fn sqrt(self) -> Self { Self::of(Basic::Sqrt, &[self.0]) }
    fn round_even(self) -> Self { Self::of(Basic::RoundEven, &[self.0]) }
    fn lt(self, b: Self) -> Mask { self.compare(Comparison::Less, b) }
    fn le(self, b: Self) -> Mask { self.compare(Comparison::LessOrEqual, b) }
    fn eq(self, b: Self) -> Mask { self.compare(Comparison::Equal, b) }
    fn is_nan(self) -> Mask { self.compare(Comparison::Unordered, self) }
    fn select(mask: Mask, yes: Self, no: Self) -> Self { Self::of(Basic::Select, &[mask.0, yes.0, no.0]) }
    fn add_bits(self, b: Self) -> Self { self.binary(Basic::AddBits, b) }
    fn sub_bits(self, b: Self) -> Self { self.binary(Basic::SubBits, b) }
    fn lt_bits(self, b: Self) -> Mask { b.compare(Comparison::GreaterBits, self) }
    fn shift_left(self, count: u32) -> Self { self.shifted(Shift::Left, count) }
    fn shift_right(self, count: u32) -> Self { self.shifted(Shift::Logical, count) }
    fn greater_or(self, b: Self) -> Self { self.binary(Basic::GreaterOr, b) }
    fn less_or(self, b: Self) -> Self { self.binary(Basic::LessOr, b) }
    /// Lane code asks only to see if a rare case has come up. The code bets that it has not, and checks.
    fn mask_bits(mask: Mask) -> u32 {
        push(Step::Guard(mask.0));
        0
    }
    fn scale(self, exponent: Self) -> Self {
        if TAPE.with_borrow(|tape| tape.scales) { self.binary(Basic::Scale, exponent - Self::exponent_offset()) } else { self.scale_by_halves(exponent) }
    }

    unsafe fn load(_: *const T) -> Self { fail(Self::constant(0.0)) }
    unsafe fn load_first(_: *const T, _: usize) -> Self { fail(Self::constant(0.0)) }
    unsafe fn store(self, _: *mut T) { fail(()) }
    unsafe fn store_first(self, _: *mut T, _: usize) { fail(()) }
    fn permute(self, _: Self) -> Self { fail(self) }
    fn interleave(self, b: Self) -> (Self, Self) { fail((self, b)) }
    fn deinterleave(self, b: Self) -> (Self, Self) { fail((self, b)) }
}

/// The steps of an operation on `f32` or `f64`, if it has lane code that symbols can run. Each thread remembers them.
pub fn lane_code(op: Op, dtype: DType, scales: bool) -> Option<Rc<Template>> {
    type Templates = FxHashMap<(Op, DType, bool), Option<Rc<Template>>>;
    thread_local!(static TEMPLATES: RefCell<Templates> = RefCell::default());
    fn operands<T>() -> [Symbol<T>; 2] {
        [0, 1].map(|operand| Symbol(push(Step::Operand(operand)), PhantomData))
    }
    fn apply<T: Real>(op: Op) -> Option<(Value, DType)> {
        let [x, y] = operands::<T>();
        tile::on_lanes(op, x, y).map(|result| (result.0, T::DTYPE))
    }
    let trace = || {
        TAPE.set(Tape { scales, ..Tape::default() });
        let double = || {
            let [x, y] = operands();
            tile::on_double_lanes(op, dtype, x, y).map(|result| (result.0, DType::F64))
        };
        let result = if dtype == DType::F64 { apply::<f64>(op) } else { apply::<f32>(op) }.or_else(double);
        let Tape { steps, failed, .. } = TAPE.take();
        result.filter(|_| !failed).map(|(result, dtype)| Rc::new(Template { steps, result, dtype }))
    };
    TEMPLATES.with_borrow_mut(|templates| templates.entry((op, dtype, scales)).or_insert_with(trace).clone())
}
