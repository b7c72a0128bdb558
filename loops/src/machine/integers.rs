//! Lone integers, in general registers. Counters and indices there reach an address with no move between banks.
//!
//! An integer is held in 64 bits, extended as its type has it, and a `bool` is 0 or 1.

use abaca_scalar::{DType, Op, Scalar};
use smallvec::SmallVec;

use super::ir::{Class, Kind, Machine, Reg};
use super::isa::{Condition, Integer, Shift};

const NONZERO: Kind = Kind::Truth(Condition::NotEqual, Some(0));

/// The 64 bits that hold a number.
pub fn extended(number: Scalar) -> i64 {
    if number.dtype().is_signed() { number.to() } else { number.word() as i64 }
}

impl Machine {
    pub fn number(&mut self, number: i64) -> Reg {
        self.pure(Kind::Number(number), &[], Class::General)
    }

    fn known(&self, reg: Reg) -> Option<i64> {
        if let Kind::Number(number) = self[reg].kind { Some(number) } else { None }
    }

    /// Adds an instruction whose last operand goes into its kind, if that is a number.
    fn with_last(&mut self, kind: impl FnOnce(Option<i64>) -> Kind, operands: &[Reg]) -> Reg {
        let number = self.known(operands[operands.len() - 1]);
        self.pure(kind(number), &operands[..operands.len() - usize::from(number.is_some())], Class::General)
    }

    pub fn integer(&mut self, op: Integer, x: Reg, y: Reg) -> Reg {
        let operands = if op.commutes() && self.known(x).is_some() { [y, x] } else { [x, y] };
        self.with_last(|number| Kind::Integer(op, number), &operands)
    }

    pub fn integer_with(&mut self, op: Integer, x: Reg, number: i64) -> Reg {
        self.pure(Kind::Integer(op, Some(number)), &[x], Class::General)
    }

    pub fn is_nonzero(&mut self, x: Reg) -> Reg {
        self.pure(NONZERO, &[x], Class::General)
    }

    /// A truth that comes from a comparison is that comparison again, so that no `bool` stands between the two.
    fn choose(&mut self, truth: Reg, yes: Reg, no: Reg) -> Reg {
        let (condition, number, compared) = match self[truth].kind {
            Kind::Truth(condition, number) => (condition, number, &self[truth].operands[..]),
            _ => (Condition::NotEqual, Some(0), std::slice::from_ref(&truth)),
        };
        let operands: SmallVec<[_; 4]> = [no, yes].iter().chain(compared).copied().collect();
        self.pure(Kind::Choose(condition, number), &operands, Class::General)
    }

    fn wrapped(&mut self, dtype: DType, x: Reg) -> Reg {
        if dtype.size() == 8 { x } else { self.pure(Kind::Extend(dtype), &[x], Class::General) }
    }

    /// Applies `op` to integers or `bool`s of type `dtype`, if general registers have its instructions.
    pub fn of_integers(&mut self, op: Op, dtype: DType, operands: &[Reg]) -> Option<Reg> {
        let (x, y, is_signed) = (operands[0], operands[operands.len() - 1], dtype.is_signed());
        let (less, at_most) = if is_signed {
            (Condition::Less, Condition::NotGreater)
        } else {
            (Condition::Below, Condition::NotAbove)
        };
        let truth =
            |this: &mut Self, condition| this.with_last(|number| Kind::Truth(condition, number), &[x, y]);
        let count = self.known(y).filter(|count| (0..8 * dtype.size() as i64).contains(count));
        // The low bits of a sum or product depend on no higher ones, so a chain of them wraps only at its end.
        let [low_x, low_y] =
            [x, y].map(|reg| if self[reg].kind == Kind::Extend(dtype) { self[reg].operands[0] } else { reg });
        let unwrapped = match op {
            Op::Select => return Some(self.choose(x, operands[1], y)),
            Op::Eq => return Some(truth(self, Condition::Equal)),
            Op::Ne => return Some(truth(self, Condition::NotEqual)),
            Op::Lt => return Some(truth(self, less)),
            Op::Le => return Some(truth(self, at_most)),
            Op::Min | Op::Max => {
                let is_less = truth(self, less);
                return Some(if op == Op::Min {
                    self.choose(is_less, x, y)
                } else {
                    self.choose(is_less, y, x)
                });
            }
            Op::And => return Some(self.integer(Integer::And, x, y)),
            // A `bool` that is loaded is tested, and two such can share their test.
            Op::Or if [x, y].iter().all(|&truth| self[truth].kind == NONZERO) => {
                let either = self.integer(Integer::Or, self[x].operands[0], self[y].operands[0]);
                return Some(self.is_nonzero(either));
            }
            Op::Or => return Some(self.integer(Integer::Or, x, y)),
            Op::Xor => return Some(self.integer(Integer::Xor, x, y)),
            Op::Not => {
                return Some(self.integer_with(
                    Integer::Xor,
                    x,
                    if is_signed { -1 } else { extended(Scalar::highest(dtype)) },
                ));
            }
            Op::Convert(DType::Bool) => return Some(self.is_nonzero(x)),
            Op::Convert(to) | Op::Bitcast(to) if to.is_integer() => {
                let fits = dtype == DType::Bool || to.size() > dtype.size() && (to.is_signed() || !is_signed);
                return Some(if fits { x } else { self.wrapped(to, x) });
            }
            Op::ShiftRightArithmetic if is_signed => {
                return Some(self.integer_with(Integer::Shift(Shift::Arithmetic), x, count?));
            }
            Op::ShiftRightLogical if !is_signed || dtype.size() == 8 => {
                return Some(self.integer_with(Integer::Shift(Shift::Logical), x, count?));
            }
            Op::ShiftLeft => self.integer_with(Integer::Shift(Shift::Left), low_x, count?),
            Op::Add => self.integer(Integer::Add, low_x, low_y),
            Op::Sub => self.integer(Integer::Sub, low_x, low_y),
            Op::Mul => self.integer(Integer::Mul, low_x, low_y),
            Op::Neg => self.integer_with(Integer::Mul, low_x, -1),
            _ => return None,
        };
        Some(self.wrapped(dtype, unwrapped))
    }
}
