//! The back end whose vectors are symbols: using them writes down the steps that a real one would take.

use std::cell::RefCell;
use std::collections::HashMap;
use std::marker::PhantomData;

use abaca_scalar::lanes::{Lanes, Real};
use abaca_scalar::{DType, Op, tile};

use super::x86::{Binary, Comparison, Target};
use crate::machine::chain::Action;
use crate::machine::schedule::{Instruction, Slot};

/// The number of the step that makes a vector or a mask.
pub type Value = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Constant(u64),
    /// The one element in a slot, in every lane.
    Uniform(Slot),
    /// With `true`, the slot holds a byte for each lane.
    Load(Slot, bool),
    Store(Slot, bool, Value),
    Binary(Binary, Value, Value),
    MulAdd(Value, Value, Value),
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

impl Step {
    pub fn operands(self) -> impl Iterator<Item = Value> + Clone {
        let (values, count) = match self {
            Self::Constant(_) | Self::Uniform(_) | Self::Load(..) => ([0; 3], 0),
            Self::Store(.., a) | Self::Sqrt(a) | Self::Round(a) | Self::Shift(a, ..) | Self::Not(a) => {
                ([a; 3], 1)
            }
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::Masks(_, a, b) => ([a, b, b], 2),
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) => ([a, b, c], 3),
        };
        values.into_iter().take(count)
    }
}

#[derive(Default)]
struct Tape {
    steps: Vec<Step>,
    constants: HashMap<Step, Value>,
    avx512: bool,
    /// Whether the lane code did what symbols cannot, such as branch on a lane.
    failed: bool,
}

thread_local! {
    // Lane code makes constants out of nothing, so the tape cannot travel with the vectors.
    static TAPE: RefCell<Tape> = RefCell::default();
}

fn push(step: Step) -> Value {
    TAPE.with_borrow_mut(|tape| {
        let next = tape.steps.len();
        let is_constant = matches!(step, Step::Constant(_) | Step::Uniform(_));
        let value = if is_constant { *tape.constants.entry(step).or_insert(next) } else { next };
        tape.steps.extend((value == next).then_some(step));
        value
    })
}

fn fail<T>(result: T) -> T {
    TAPE.with_borrow_mut(|tape| tape.failed = true);
    result
}

fn has_avx512() -> bool {
    TAPE.with_borrow(|tape| tape.avx512)
}

#[derive(Clone, Copy)]
struct Symbol<T>(Value, PhantomData<T>);

#[derive(Clone, Copy)]
struct Mask(Value);

impl<T: Real> Symbol<T> {
    fn of(step: Step) -> Self {
        Self(push(step), PhantomData)
    }

    fn binary(self, binary: Binary, other: Self) -> Self {
        let known = TAPE.with_borrow(|tape| (tape.steps[self.0], tape.steps[other.0]));
        match (binary, known) {
            (Binary::Xor, (Step::Constant(a), Step::Constant(b))) => Self::from_word(a ^ b),
            (Binary::Add, (Step::Constant(a), Step::Constant(b))) => {
                Self::splat(T::from_word(a) + T::from_word(b))
            }
            _ => Self::of(Step::Binary(binary, self.0, other.0)),
        }
    }

    fn compare(self, comparison: Comparison, other: Self) -> Mask {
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

#[rustfmt::skip]
impl<T: Real> Lanes for Symbol<T> {
    type Elem = T;
    type Mask = Mask;
    const LANES: usize = 1;

    fn splat(value: T) -> Self { Self::of(Step::Constant(value.to_word())) }
    fn mul_add(self, b: Self, c: Self) -> Self { Self::of(Step::MulAdd(self.0, b.0, c.0)) }
    fn sqrt(self) -> Self { Self::of(Step::Sqrt(self.0)) }
    fn round_even(self) -> Self { Self::of(Step::Round(self.0)) }
    fn lt(self, b: Self) -> Mask { self.compare(Comparison::Less, b) }
    fn le(self, b: Self) -> Mask { self.compare(Comparison::LessOrEqual, b) }
    fn eq(self, b: Self) -> Mask { self.compare(Comparison::Equal, b) }
    fn select(mask: Mask, yes: Self, no: Self) -> Self { Self::of(Step::Select(mask.0, yes.0, no.0)) }
    fn add_bits(self, b: Self) -> Self { self.binary(Binary::AddBits, b) }
    fn sub_bits(self, b: Self) -> Self { self.binary(Binary::SubBits, b) }
    fn shift_left(self, count: u32) -> Self { Self::of(Step::Shift(self.0, count as u8, true)) }
    fn shift_right(self, count: u32) -> Self { Self::of(Step::Shift(self.0, count as u8, false)) }
    fn greater_or(self, b: Self) -> Self { self.binary(Binary::GreaterOr, b) }
    fn less_or(self, b: Self) -> Self { self.binary(Binary::LessOr, b) }
    fn scale(self, exponent: Self) -> Self {
        if has_avx512() { self.binary(Binary::Scale, exponent) } else { self.scale_by_halves(exponent) }
    }

    unsafe fn load(_: *const T) -> Self { fail(Self::constant(0.0)) }
    unsafe fn load_first(_: *const T, _: usize) -> Self { fail(Self::constant(0.0)) }
    unsafe fn store(self, _: *mut T) { fail(()) }
    unsafe fn store_first(self, _: *mut T, _: usize) { fail(()) }
    fn mask_bits(_: Mask) -> u32 { fail(0) }
    fn permute(self, _: Self) -> Self { fail(self) }
    fn interleave(self, b: Self) -> (Self, Self) { fail((self, b)) }
    fn deinterleave(self, b: Self) -> (Self, Self) { fail((self, b)) }
}

/// Whether `op` on floats has lane code that symbols can run.
pub fn takes(op: Op, dtype: DType) -> bool {
    fn probe<T: Real>(op: Op) -> bool {
        let x = Symbol::<T>::of(Step::Uniform(0));
        tile::on_lanes(op, x, x).is_some() & !TAPE.take().failed
    }
    op.is_comparison()
        || op == Op::Select
        || if dtype == DType::F64 { probe::<f64>(op) } else { probe::<f32>(op) }
}

/// The steps of some instructions. They store only to the slots that are read later.
pub fn trace(
    instructions: &[Instruction],
    target: Target,
    is_read_later: &dyn Fn(Slot) -> bool,
) -> Option<Vec<Step>> {
    TAPE.set(Tape { avx512: target.avx512, ..Tape::default() });
    let done = if target.double {
        Slots::<f64>::default().run(instructions)
    } else {
        Slots::<f32>::default().run(instructions)
    };
    let Tape { mut steps, failed, .. } = TAPE.take();
    let mut stored = std::collections::HashSet::new();
    for step in steps.iter_mut().rev() {
        if let Step::Store(slot, ..) = *step
            && !(stored.insert(slot) && is_read_later(slot))
        {
            // Nothing reads a store's number, so it can become a step that is dropped as unused.
            *step = Step::Constant(0);
        }
    }
    done.filter(|()| !failed).map(|()| steps)
}

/// What each slot is known to hold.
#[derive(Default)]
struct Slots<T> {
    vectors: HashMap<Slot, Symbol<T>>,
    masks: HashMap<Slot, Mask>,
}

impl<T: Real> Slots<T> {
    fn vector(&mut self, slot: Slot) -> Symbol<T> {
        *self.vectors.entry(slot).or_insert_with(|| Symbol::of(Step::Load(slot, false)))
    }

    fn mask(&mut self, slot: Slot) -> Mask {
        // A byte that is not zero, in the low bits of 1, makes it greater.
        let one = Symbol::<T>::constant(1.0);
        *self.masks.entry(slot).or_insert_with(|| one.lt(one | Symbol::of(Step::Load(slot, true))))
    }

    fn set_vector(&mut self, slot: Slot, vector: Symbol<T>) {
        self.vectors.insert(slot, vector);
        push(Step::Store(slot, false, vector.0));
    }

    fn set_mask(&mut self, slot: Slot, mask: Mask) {
        self.masks.insert(slot, mask);
        push(Step::Store(slot, true, Symbol::<T>::select(mask, Lanes::from_word(1), Lanes::from_word(0)).0));
    }

    fn run(&mut self, instructions: &[Instruction]) -> Option<()> {
        for instruction in instructions {
            match *instruction {
                Instruction::Call { op, dtype, result, operands, .. } => {
                    self.call(op, dtype, result, operands)?
                }
                Instruction::Chain { ref links, .. } => {
                    let mut running = Symbol::constant(0.0);
                    for link in links {
                        if link.action == Action::Store {
                            self.set_vector(link.slot, running);
                        }
                        let read = |uniform| {
                            if uniform {
                                Symbol::of(Step::Uniform(link.slot))
                            } else {
                                self.vector(link.slot)
                            }
                        };
                        running = link.action.apply(running, read);
                    }
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn call(&mut self, op: Op, dtype: DType, result: Slot, [a, b, c]: [Slot; 3]) -> Option<()> {
        let mask = match op {
            Op::And => self.mask(a) & self.mask(b),
            Op::Or => self.mask(a) | self.mask(b),
            Op::Not => !self.mask(a),
            Op::Eq => self.vector(a).eq(self.vector(b)),
            Op::Ne => !self.vector(a).eq(self.vector(b)),
            Op::Lt => self.vector(a).lt(self.vector(b)),
            Op::Le => self.vector(a).le(self.vector(b)),
            _ => {
                let vector = match op {
                    Op::Select => Symbol::select(self.mask(a), self.vector(b), self.vector(c)),
                    Op::Convert(_) if dtype == DType::Bool => {
                        Symbol::select(self.mask(a), Lanes::constant(1.0), Lanes::constant(0.0))
                    }
                    _ => tile::on_lanes(op, self.vector(a), self.vector(b))?,
                };
                self.set_vector(result, vector);
                return Some(());
            }
        };
        self.set_mask(result, mask);
        Some(())
    }
}
