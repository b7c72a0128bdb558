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

    /// An integer's bits, extended as a signed or an unsigned one's.
    fn with_sign(&mut self, dtype: DType, is_signed: bool, x: Reg) -> Reg {
        let signed = [DType::I8, DType::I16, DType::I32, DType::I64][dtype.size().ilog2() as usize];
        if dtype.is_signed() == is_signed {
            x
        } else {
            self.wrapped(if is_signed { signed } else { dtype.unsigned() }, x)
        }
    }

    fn compared(&mut self, condition: Condition, x: Reg, number: i64) -> Reg {
        self.pure(Kind::Truth(condition, Some(number)), &[x], Class::General)
    }

    /// A count of `bits` or more leaves only the fill.
    fn shifted(&mut self, shift: Shift, bits: i64, x: Reg, count: Reg) -> Reg {
        if let Some(count) = self.known(count).filter(|count| (0..bits).contains(count)) {
            return self.integer_with(Integer::Shift(shift), x, count);
        }
        let fill = if shift == Shift::Arithmetic {
            self.integer_with(Integer::Shift(shift), x, 63)
        } else {
            self.number(0)
        };
        let shifted = self.pure(Kind::Integer(Integer::Shift(shift), None), &[x, count], Class::General);
        let is_within = self.compared(Condition::Below, count, bits);
        self.choose(is_within, shifted, fill)
    }

    fn counted(&mut self, op: Op, dtype: DType, mut x: Reg) -> Reg {
        if op == Op::TrailingZeros {
            // These are ones where `x` ends in zeros.
            let [less, inverse] = [Integer::Add, Integer::Xor].map(|op| self.integer_with(op, x, -1));
            let ones = self.integer(Integer::And, less, inverse);
            x = self.wrapped(dtype, ones);
        }
        let count = if op == Op::LeadingZeros { Integer::LeadingZeros } else { Integer::CountOnes };
        let bits = self.with_sign(dtype, false, x);
        let counted = self.pure(Kind::Integer(count, None), &[bits], Class::General);
        match 64 - 8 * dtype.size() as i64 {
            above @ 1.. if op == Op::LeadingZeros => self.integer_with(Integer::Add, counted, -above),
            _ => counted,
        }
    }

    /// A division by 0 or -1 can trap, so it is by 1 in their place.
    fn divided(&mut self, op: Op, is_signed: bool, x: Reg, y: Reg) -> Reg {
        let (one, is_zero) = (self.number(1), self.compared(Condition::Equal, y, 0));
        let negates = is_signed.then(|| self.compared(Condition::Equal, y, -1));
        let factor = negates.map_or(y, |negates| self.choose(negates, one, y));
        let divisor = self.choose(is_zero, one, factor);
        let mut quotient =
            self.pure(Kind::Integer(Integer::Divide(is_signed), None), &[x, divisor], Class::General);
        if op == Op::Rem {
            let multiple = self.integer(Integer::Mul, quotient, factor);
            return self.integer(Integer::Sub, x, multiple);
        }
        if let Some(negates) = negates {
            let negated = self.integer_with(Integer::Mul, x, -1);
            quotient = self.choose(negates, negated, quotient);
        }
        let ones = self.number(-1);
        self.choose(is_zero, ones, quotient)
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
        let bits = 8 * dtype.size() as i64;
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
            Op::ShiftLeft => self.shifted(Shift::Left, bits, low_x, y),
            Op::ShiftRightLogical | Op::ShiftRightArithmetic => {
                let shift = if op == Op::ShiftRightLogical { Shift::Logical } else { Shift::Arithmetic };
                let source = self.with_sign(dtype, shift == Shift::Arithmetic, x);
                let shifted = self.shifted(shift, bits, source, y);
                return Some(if source == x { shifted } else { self.wrapped(dtype, shifted) });
            }
            Op::CountOnes | Op::LeadingZeros | Op::TrailingZeros => return Some(self.counted(op, dtype, x)),
            Op::Div | Op::Rem => self.divided(op, is_signed, x, y),
            Op::Add => self.integer(Integer::Add, low_x, low_y),
            Op::Sub => self.integer(Integer::Sub, low_x, low_y),
            Op::Mul => self.integer(Integer::Mul, low_x, low_y),
            Op::Neg => self.integer_with(Integer::Mul, low_x, -1),
            _ => return None,
        };
        Some(self.wrapped(dtype, unwrapped))
    }
}
