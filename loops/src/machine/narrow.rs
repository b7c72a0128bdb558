//! Types of one or two bytes, which live in lanes of four: an integer as an `i32`, and a half as an `f32`.

use abaca_scalar::{DType, Op, Scalar};

use super::ir::Reg;
use super::isa::{Basic, Comparison, Shift};
use super::operations::Lanes;

pub fn is_narrow(dtype: DType) -> bool {
    dtype.size() < 4 && dtype != DType::Bool
}

/// The type that a lane of this one has.
pub fn held(dtype: DType) -> DType {
    match dtype {
        _ if !is_narrow(dtype) => dtype,
        _ if dtype.is_half() => DType::F32,
        _ => DType::I32,
    }
}

/// The bits of a lane that has this number.
pub fn lane_bits(number: Scalar) -> u64 {
    number.convert(held(number.dtype())).word()
}

impl Lanes<'_> {
    /// The lanes of elements whose bits have been loaded with zeros above them.
    pub fn extended(&mut self, dtype: DType, x: Reg) -> Reg {
        let sign = 1 << (8 * dtype.size() - 1);
        match dtype {
            DType::BF16 => self.basic(Basic::Shift(Shift::Left, 16), &[x]),
            DType::I8 | DType::I16 => {
                let flipped = self.with_bits(Basic::Xor, x, sign);
                self.with_bits(Basic::SubBits, flipped, sign)
            }
            _ => x,
        }
    }

    /// The elements of lanes, side by side.
    pub fn packed(&mut self, dtype: DType, x: Reg) -> Reg {
        let low = match dtype {
            DType::F16 => {
                return self
                    .machine
                    .halves
                    .get(&x)
                    .copied()
                    .unwrap_or_else(|| self.basic(Basic::ToHalves, &[x]));
            }
            DType::BF16 => self.basic(Basic::Shift(Shift::Logical, 16), &[x]),
            _ => x,
        };
        if self.form.lanes > 1 { self.basic(Basic::LowBytes(dtype.size() as u8), &[low]) } else { low }
    }

    /// The value that a narrow type keeps of each lane.
    fn wrapped(&mut self, dtype: DType, x: Reg) -> Reg {
        match dtype {
            DType::F16 => {
                let halves = self.basic(Basic::ToHalves, &[x]);
                let rounded = self.basic(Basic::FromHalves, &[halves]);
                self.machine.halves.insert(rounded, halves);
                rounded
            }
            // Adding just under half a unit, and one more to what is odd, rounds ties to even.
            DType::BF16 => {
                let upper = self.basic(Basic::Shift(Shift::Logical, 16), &[x]);
                let (odd, biased) =
                    (self.with_bits(Basic::And, upper, 1), self.with_bits(Basic::AddBits, x, 0x7fff));
                let sum = self.basic(Basic::AddBits, &[biased, odd]);
                let (rounded, nan) =
                    (self.with_bits(Basic::And, sum, 0xffff_0000), self.bits(f32::NAN.to_bits().into()));
                let is_number = self.compare(Comparison::Equal, [x, x]);
                self.basic(Basic::Select, &[is_number, rounded, nan])
            }
            _ => {
                let low = self.with_bits(Basic::And, x, u64::MAX >> (64 - 8 * dtype.size()));
                self.extended(dtype, low)
            }
        }
    }

    /// An operation with a narrow operand or result, by `wide`, which applies one on the types that hold them.
    pub fn narrowly(
        &mut self,
        op: Op,
        dtype: DType,
        operands: &[Reg],
        wide: fn(&mut Lanes<'_>, Op, DType, &[Reg]) -> Option<Reg>,
    ) -> Option<Reg> {
        use Op::*;
        let (x, bits) = (operands[0], 8 * dtype.size() as u64);
        let result = match op {
            Select => return wide(self, op, held(dtype), operands),
            Convert(to) if to == dtype => return Some(x),
            // Through an `f32`, a wider number would round twice.
            Convert(to) if to.is_half() && dtype.size() >= 4 && dtype != DType::F32 => return None,
            Convert(to) => {
                let mut converted = wide(self, Convert(held(to)), held(dtype), operands)?;
                if !is_narrow(to) {
                    return Some(converted);
                }
                let mut lanes = self.machine.lanes(self.form.lanes.into(), 4);
                if dtype.is_float() && to.is_integer() {
                    for (clamp, end) in [(Max, Scalar::lowest(to)), (Min, Scalar::highest(to))] {
                        let end = lanes.bits(lane_bits(end));
                        converted = lanes.apply(clamp, DType::I32, &[converted, end]);
                    }
                }
                return Some(lanes.wrapped(to, converted));
            }
            Bitcast(to) if to.is_integer() && dtype.is_integer() => return Some(self.wrapped(to, x)),
            _ if dtype.is_half() || matches!(op, Bitcast(_)) => return None,
            Eq | Ne | Lt | Le | Min | Max | And | Or | Xor => return wide(self, op, DType::I32, operands),
            ShiftRightLogical | ShiftRightArithmetic | CountOnes | LeadingZeros => {
                let signed = if bits == 8 { DType::I8 } else { DType::I16 };
                let filled =
                    self.wrapped(if op == ShiftRightArithmetic { signed } else { dtype.unsigned() }, x);
                let result = wide(self, op, DType::I32, &[&[filled], &operands[1..]].concat())?;
                if op == LeadingZeros { self.with_bits(Basic::SubBits, result, 32 - bits) } else { result }
            }
            TrailingZeros => {
                let ended = self.with_bits(Basic::Or, x, 1 << bits);
                wide(self, op, DType::I32, &[ended])?
            }
            _ => wide(self, op, DType::I32, operands)?,
        };
        Some(self.wrapped(dtype, result))
    }
}
