//! The instructions of each operation. A float function's come from its lane code, run on symbols.

use abaca_scalar::{DType, Op, tile};

use super::ir::{Kind, Machine, Reg};
use super::isa::{Basic, Comparison, Form, Shift};
use super::narrow::is_narrow;
use super::symbols::{Step, Template, lane_code};

/// Adds instructions on vectors of one form.
pub struct Lanes<'a> {
    pub machine: &'a mut Machine,
    pub form: Form,
}

impl Machine {
    pub fn lanes(&mut self, lanes: usize, width: u8) -> Lanes<'_> {
        Lanes { machine: self, form: Form { lanes: lanes as u8, width } }
    }
}

fn has_narrow(op: Op, dtype: DType) -> bool {
    is_narrow(dtype) || matches!(op, Op::Convert(to) if is_narrow(to))
}

impl Lanes<'_> {
    pub fn with_lanes(&mut self, lanes: usize) -> Lanes<'_> {
        self.machine.lanes(lanes, self.form.width)
    }

    pub(super) fn with_width(&mut self, width: usize) -> Lanes<'_> {
        self.machine.lanes(self.form.lanes.into(), width as u8)
    }

    pub fn bits(&mut self, bits: u64) -> Reg {
        self.machine.splat(bits, self.form.width)
    }

    /// An operation whose second operand has these bits in each lane.
    pub fn with_bits(&mut self, basic: Basic, x: Reg, bits: u64) -> Reg {
        let bits = self.bits(bits);
        self.basic(basic, &[x, bits])
    }

    pub(super) fn native(&mut self, basic: Basic, operands: &[Reg]) -> Option<Reg> {
        self.machine.isa.basic(self.machine, basic, self.form, operands)
    }

    /// The instruction set's own steps, or those that stand in for them.
    pub fn basic(&mut self, basic: Basic, operands: &[Reg]) -> Reg {
        use Basic::*;
        let (x, y, has_masks) = (operands[0], operands[operands.len() - 1], self.machine.isa.has_masks());
        if basic == Select && !has_masks {
            // A mask is all ones or all zeros.
            let zero = self.bits(0);
            match operands[1..] {
                [yes, no] if no == zero => return self.basic(And, &[x, yes]),
                [yes, no] if yes == zero => return self.basic(AndNot, &[x, no]),
                _ => {}
            }
        }
        if let Some(result) = self.native(basic, operands) {
            return result;
        }
        match basic {
            MaskAnd => self.basic(And, operands),
            MaskOr => self.basic(Or, operands),
            MaskXor => self.basic(Xor, operands),
            MaskNot => {
                let ones = self.bits(u64::MAX);
                self.basic(Xor, &[x, ones])
            }
            LessOr | GreaterOr => {
                let wins = self.compare(Comparison::Less, if basic == LessOr { [x, y] } else { [y, x] });
                self.basic(Select, &[wins, x, y])
            }
            Compare(opposite @ (Comparison::NotEqual | Comparison::Unordered | Comparison::NotLess)) => {
                let comparison =
                    if opposite == Comparison::NotLess { Comparison::Less } else { Comparison::Equal };
                let mask = self.compare(comparison, [x, y]);
                self.basic(MaskNot, &[mask])
            }
            Compare(Comparison::AboveBits) => {
                let sign = self.bits(1 << (8 * self.form.width - 1));
                let flipped = [x, y].map(|operand| self.basic(Xor, &[operand, sign]));
                self.compare(Comparison::GreaterBits, flipped)
            }
            MulBits => {
                let [high_x, high_y] =
                    [x, y].map(|operand| self.basic(Shift(self::Shift::Logical, 32), &[operand]));
                let [low, first, second] =
                    [[x, y], [high_x, y], [x, high_y]].map(|pair| self.basic(MulHalves, &pair));
                let middle = self.basic(AddBits, &[first, second]);
                let middle = self.basic(Shift(self::Shift::Left, 32), &[middle]);
                self.basic(AddBits, &[low, middle])
            }
            ShiftEach(_) => {
                let fill = self.negatives(x);
                let flipped = self.basic(Xor, &[x, fill]);
                let shifted = self.basic(ShiftEach(self::Shift::Logical), &[flipped, y]);
                self.basic(Xor, &[shifted, fill])
            }
            _ => unreachable!("every instruction set has {basic:?}"),
        }
    }

    pub fn compare(&mut self, comparison: Comparison, operands: [Reg; 2]) -> Reg {
        self.basic(Basic::Compare(comparison), &operands)
    }

    pub(super) fn greater(&mut self, is_signed: bool, x: Reg, y: Reg) -> Reg {
        self.compare(if is_signed { Comparison::GreaterBits } else { Comparison::AboveBits }, [x, y])
    }

    /// The mask of the lanes that are positive integers.
    pub fn positives(&mut self, x: Reg) -> Reg {
        let zero = self.bits(0);
        self.greater(true, x, zero)
    }

    pub fn negatives(&mut self, x: Reg) -> Reg {
        let zero = self.bits(0);
        self.greater(true, zero, x)
    }

    /// Stops the code if one of these lanes is NaN.
    pub fn check_nan(&mut self, x: Reg, lanes: u16) {
        let is_first = lanes == 1 && !self.machine.isa.has_masks();
        let (kind, operand) = match is_first {
            true => (Kind::StopIfNan(self.form.width), x),
            false => (Kind::StopIfAny(lanes, self.form.width), self.compare(Comparison::Unordered, [x, x])),
        };
        self.machine.fixed(kind, &[operand], super::ir::Class::Effect);
    }

    /// Applies `op` to operands of type `dtype`, a select's condition aside. The width is the wider of its
    /// operands' and its result's, and masks have that too.
    pub fn apply(&mut self, op: Op, dtype: DType, operands: &[Reg]) -> Reg {
        if has_narrow(op, dtype) {
            let result = self.narrowly(op, dtype, operands, |lanes, op, dtype, operands| {
                Some(lanes.apply(op, dtype, operands))
            });
            return result.expect("a function has no halves");
        }
        self.inline(op, dtype, operands).unwrap_or_else(|| self.call(op, dtype, operands, None))
    }

    /// [`apply`](Self::apply), unless every vector would take a call.
    pub fn inline(&mut self, op: Op, dtype: DType, operands: &[Reg]) -> Option<Reg> {
        let (x, y) = (operands[0], operands[operands.len() - 1]);
        match (op, dtype) {
            _ if has_narrow(op, dtype) => self.narrowly(op, dtype, operands, |lanes, op, dtype, operands| {
                lanes.inline(op, dtype, operands)
            }),
            (Op::Select, DType::Bool) if self.machine.isa.has_masks() => {
                let (yes, no) = (self.logical(Op::And, x, operands[1]), self.logical(Op::Lt, x, y));
                Some(self.logical(Op::Or, yes, no))
            }
            (Op::Select, _) => Some(self.basic(Basic::Select, operands)),
            (Op::MulAdd, _) => Some(self.basic(Basic::MulAdd(false), operands)),
            (Op::Convert(to), _) => Some(self.convert(dtype, to, x)),
            (_, DType::Bool) => Some(self.logical(op, x, y)),
            (_, DType::F32 | DType::F64) => self.of_floats(op, dtype, x, y),
            _ => self.of_integers(op, dtype.is_signed(), x, y),
        }
    }

    /// Calls the operation's tile function: always, or in place of a usual result if a mask of some width has any lane.
    pub(super) fn call(
        &mut self,
        op: Op,
        dtype: DType,
        operands: &[Reg],
        unless: Option<([Reg; 2], u8)>,
    ) -> Reg {
        let function = tile::function(op, dtype).expect("every type of a function has its tile functions");
        let operands: Vec<_> =
            operands.iter().chain(unless.iter().flat_map(|unless| &unless.0)).copied().collect();
        let kind = Kind::Call(function.into(), self.form.lanes, unless.map(|unless| unless.1));
        self.machine.pure(kind, &operands, self.machine.isa.class(self.form.bytes()))
    }

    fn logical(&mut self, op: Op, x: Reg, y: Reg) -> Reg {
        let (basic, negates) = match op {
            Op::Not => return self.basic(Basic::MaskNot, &[x]),
            Op::And | Op::Min => (Basic::MaskAnd, false),
            Op::Or | Op::Max => (Basic::MaskOr, false),
            Op::Xor | Op::Ne => (Basic::MaskXor, false),
            Op::Eq => (Basic::MaskXor, true),
            Op::Lt => (Basic::MaskAnd, true),
            Op::Le => (Basic::MaskOr, true),
            _ => unreachable!("{op} does not take bool"),
        };
        let x = if negates { self.basic(Basic::MaskNot, &[x]) } else { x };
        self.basic(basic, &[x, y])
    }

    fn of_floats(&mut self, op: Op, dtype: DType, x: Reg, y: Reg) -> Option<Reg> {
        let direct = match op {
            Op::Eq => Some(self.compare(Comparison::Equal, [x, y])),
            Op::Ne => Some(self.compare(Comparison::NotEqual, [x, y])),
            Op::Lt => Some(self.compare(Comparison::Less, [x, y])),
            Op::Le => Some(self.compare(Comparison::LessOrEqual, [x, y])),
            Op::Add => self.native(Basic::Add, &[x, y]),
            Op::Sub => self.native(Basic::Sub, &[x, y]),
            Op::Mul => self.native(Basic::Mul, &[x, y]),
            Op::Min => self.native(Basic::Min, &[x, y]),
            Op::Max => self.native(Basic::Max, &[x, y]),
            Op::Bitcast(_) => {
                let nan = self.bits(self.form.by_width(f32::NAN.to_bits().into(), f64::NAN.to_bits()));
                let is_number = self.compare(Comparison::Equal, [x, x]);
                Some(self.basic(Basic::Select, &[is_number, x, nan]))
            }
            _ => None,
        };
        direct.or_else(|| {
            let template = lane_code(op, dtype, self.machine.isa.has_masks())?;
            let (lanes, half) = (usize::from(self.form.lanes), self.machine.isa.vector_bytes() / 2);
            if template.dtype == dtype || self.form.bytes() <= half {
                return Some(self.with_width(template.dtype.size()).of_template(
                    op,
                    dtype,
                    &template,
                    [x, y],
                ));
            }
            // Widened, they take two vectors.
            let upper = [x, y].map(|operand| self.basic(Basic::Skip(half as u8), &[operand]));
            let halves = [(half / 4, [x, y]), (lanes - half / 4, upper)].map(|(lanes, operands)| {
                self.machine.lanes(lanes, 8).of_template(op, dtype, &template, operands)
            });
            Some(self.basic(Basic::Join, &halves))
        })
    }

    /// The lanes are as wide as the template's, and the operands and the result are of type `dtype`.
    fn of_template(&mut self, op: Op, dtype: DType, template: &Template, operands: [Reg; 2]) -> Reg {
        let (mut regs, mut rare) = (Vec::<Reg>::with_capacity(template.steps.len()), None);
        for step in &template.steps {
            regs.push(match *step {
                Step::Constant(bits) => self.bits(bits),
                Step::Operand(operand) => self.convert(dtype, template.dtype, operands[operand]),
                Step::Guard(mask) => {
                    let all = rare.map_or(regs[mask], |old| self.basic(Basic::MaskOr, &[old, regs[mask]]));
                    *rare.insert(all)
                }
                Step::Basic(basic, operands, count) => {
                    self.basic(basic, &operands.map(|operand| regs[operand])[..count])
                }
            });
        }
        let (usual, width) = (self.convert(template.dtype, dtype, regs[template.result]), self.form.width);
        let mut own = self.with_width(dtype.size());
        rare.map_or(usual, |mask| own.call(op, dtype, &operands[..op.arity()], Some(([usual, mask], width))))
    }

    fn of_integers(&mut self, op: Op, is_signed: bool, x: Reg, y: Reg) -> Option<Reg> {
        let (zero, ones) = (self.bits(0), self.bits(u64::MAX));
        Some(match op {
            Op::Bitcast(_) => x,
            Op::Add => self.basic(Basic::AddBits, &[x, y]),
            Op::Sub => self.basic(Basic::SubBits, &[x, y]),
            Op::Neg => self.basic(Basic::SubBits, &[zero, x]),
            Op::Mul => self.basic(Basic::MulBits, &[x, y]),
            Op::Not => self.basic(Basic::Xor, &[x, ones]),
            Op::And => self.basic(Basic::And, &[x, y]),
            Op::Or => self.basic(Basic::Or, &[x, y]),
            Op::Xor => self.basic(Basic::Xor, &[x, y]),
            Op::ShiftLeft => self.shifted(Shift::Left, x, y),
            Op::ShiftRightLogical => self.shifted(Shift::Logical, x, y),
            Op::ShiftRightArithmetic => self.basic(Basic::ShiftEach(Shift::Arithmetic), &[x, y]),
            Op::Eq => self.compare(Comparison::EqualBits, [x, y]),
            Op::Lt => self.greater(is_signed, y, x),
            Op::Ne | Op::Le => {
                let opposite = match op {
                    Op::Ne => self.compare(Comparison::EqualBits, [x, y]),
                    _ => self.greater(is_signed, x, y),
                };
                self.basic(Basic::MaskNot, &[opposite])
            }
            Op::Min | Op::Max => {
                let is_greater = self.greater(is_signed, x, y);
                self.basic(
                    Basic::Select,
                    &if op == Op::Max { [is_greater, x, y] } else { [is_greater, y, x] },
                )
            }
            Op::Sign => {
                let (is_positive, is_zero) =
                    (self.greater(is_signed, x, zero), self.compare(Comparison::EqualBits, [x, zero]));
                let (one, otherwise) = (self.bits(1), self.basic(Basic::Select, &[is_zero, zero, ones]));
                self.basic(Basic::Select, &[is_positive, one, otherwise])
            }
            Op::Abs if is_signed => {
                let (is_negative, negated) = (self.negatives(x), self.basic(Basic::SubBits, &[zero, x]));
                self.basic(Basic::Select, &[is_negative, negated, x])
            }
            _ => return None,
        })
    }

    /// A count that is one constant for all lanes goes in the instruction.
    fn shifted(&mut self, shift: Shift, x: Reg, counts: Reg) -> Reg {
        let width = self.form.width;
        match self.machine.splatted(counts, width).filter(|count| (1..8 * u64::from(width)).contains(count)) {
            Some(count) => self.basic(Basic::Shift(shift, count as u8), &[x]),
            None => self.basic(Basic::ShiftEach(shift), &[x, counts]),
        }
    }
}
