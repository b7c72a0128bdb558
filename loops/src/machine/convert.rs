//! Conversions between types of 4 and 8 bytes, and `bool`.

use abaca_scalar::{DType, Op, Scalar};

use super::ir::Reg;
use super::isa::{Basic, Shift};
use super::operations::Lanes;

const TWO_TO_31: f64 = (1u32 << 31) as f64;

impl Lanes<'_> {
    pub(super) fn convert(&mut self, from: DType, to: DType, x: Reg) -> Reg {
        use DType::*;
        let zero = self.bits(0);
        match (from, to) {
            _ if from == to => x,
            (Bool, _) => {
                let one = self.bits(Scalar::one(to).word());
                self.basic(Basic::Select, &[x, one, zero])
            }
            (_, Bool) => self.apply(Op::Ne, from, &[x, zero]),
            (I64 | U64, I32 | U32) => {
                let lanes = usize::from(self.form.lanes);
                self.machine.picked((0..lanes).map(|lane| (x, 2 * lane)), 4)
            }
            _ if from.is_integer() && to.is_integer() && from.size() == to.size() => x,
            _ => match self.native(Basic::Convert(from, to), &[x]) {
                Some(converted) => converted,
                None if to.is_float() => self.float_of(from, to, x),
                None => self.integer_of(from, to, x),
            },
        }
    }

    /// An integer other than an `i32`, which every instruction set converts. Its two halves convert exactly, and their sum rounds.
    fn float_of(&mut self, from: DType, to: DType, x: Reg) -> Reg {
        use DType::*;
        match (from, to) {
            (U32, F32) => {
                let halves = [
                    self.basic(Basic::Shift(Shift::Logical, 16), &[x]),
                    self.with_bits(Basic::And, x, 0xffff),
                ];
                let [high, low] = halves.map(|half| self.convert(I32, F32, half));
                let unit = self.bits(65536f32.to_bits().into());
                self.basic(Basic::MulAdd(false), &[high, unit, low])
            }
            (U32, _) => {
                let lowered = self.with_width(4).with_bits(Basic::Xor, x, 1 << 31);
                let float = self.convert(I32, F64, lowered);
                self.with_bits(Basic::Add, float, TWO_TO_31.to_bits())
            }
            // An `f64` of the form `2^52 + n` has `n` in its last bits, and so has one of the form `2^84 + 2^32 n`.
            (_, F64) => {
                let (low_base, high_base) = ((1u64 << 52) as f64, (1u128 << 84) as f64);
                let sign = u64::from(from.is_signed()) << 31;
                let (high, low) = (
                    self.basic(Basic::Shift(Shift::Logical, 32), &[x]),
                    self.with_bits(Basic::And, x, u32::MAX.into()),
                );
                let high = self.with_bits(Basic::Xor, high, high_base.to_bits() | sign);
                let high =
                    self.with_bits(Basic::Sub, high, (high_base + low_base + (sign << 32) as f64).to_bits());
                let low = self.with_bits(Basic::Or, low, low_base.to_bits());
                self.basic(Basic::Add, &[high, low])
            }
            // Through an `f64` a number of over 53 bits would round twice, so its last 11 first become one sticky bit.
            _ => {
                let last = self.with_bits(Basic::And, x, 0x7ff);
                let carried = self.with_bits(Basic::AddBits, last, 0x7ff);
                let sticky = self.basic(Basic::Or, &[x, carried]);
                let sticky = self.with_bits(Basic::And, sticky, !0x7ff);
                let shift = u64::from(from.is_signed()) << 52;
                let (shifted, most) = (self.with_bits(Basic::AddBits, x, shift), self.bits((1 << 53) - 1));
                let is_long = self.greater(false, shifted, most);
                let short = self.basic(Basic::Select, &[is_long, sticky, x]);
                let wide = self.convert(from, F64, short);
                self.convert(F64, F32, wide)
            }
        }
    }

    /// Every instruction set truncates a float to an `i32`. One outside that type's range or `to`'s takes the tile function.
    fn integer_of(&mut self, from: DType, to: DType, x: Reg) -> Reg {
        let mut source = self.with_width(from.size());
        let narrow = source.basic(Basic::Truncate, &[x]);
        let sign = u64::from(to.is_signed()) << (8 * from.size() - 1);
        // The bits of a NaN, and of a float that keeps a minus sign, are above any other's.
        let size = source.with_bits(Basic::And, x, !sign);
        let most = source.bits(Scalar::from_f64(from, TWO_TO_31).word() - 1);
        let is_outside = source.greater(to.is_signed(), size, most);
        let usual = self.with_width(to.size()).convert(DType::I32, to, narrow);
        self.call(Op::Convert(to), from, &[x], Some(([usual, is_outside], from.size() as u8)))
    }
}
