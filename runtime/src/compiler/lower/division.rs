//! Integer division by a constant, as a multiplication and shifts, which vectors have. The method is Granlund and
//! Montgomery's (PLDI 1994), on the operands' magnitudes.
//!
//! For a `u32`, `x / 7` is `(t + ((x - t) >> 1)) >> 2`, where `t` is the high half of `x * 0x2492_4925`.

use abaca_program::Emit;
use abaca_scalar::Op::{self, Add, And, Lt, Mul, Neg, Select, ShiftRightLogical, Sub};
use abaca_scalar::{DType, Scalar};

use super::Lowering;
use crate::Result;
use crate::compiler::graph::View;

impl Lowering<'_> {
    /// The quotient, or with [`Op::Rem`] the remainder, for a divisor that is not zero.
    pub(super) fn divided(&mut self, op: Op, x: &View, divisor: Scalar) -> Result<View> {
        let dtype = divisor.dtype();
        let unsigned = if dtype.size() == 8 { DType::U64 } else { DType::U32 };
        let quotient = if dtype.is_signed() {
            let (is_negative, bits) = (self.map_with(Lt, x, 0)?, self.convert(x, unsigned)?);
            let size = self.negated_where(&is_negative, &bits)?;
            let size = self.unsigned_quotient(&size, divisor.to::<i64>().unsigned_abs())?;
            let quotient = self.negated_where(&is_negative, &size)?;
            if divisor.to::<i64>() < 0 { self.map(Neg, &[&quotient])? } else { quotient }
        } else {
            let x = self.convert(x, unsigned)?;
            self.unsigned_quotient(&x, divisor.word())?
        };
        let quotient = self.convert(&quotient, dtype)?;
        if op == Op::Div {
            return Ok(quotient);
        }
        let whole = self.map_with(Mul, &quotient, divisor)?;
        self.map(Sub, &[x, &whole])
    }

    fn negated_where(&mut self, mask: &View, x: &View) -> Result<View> {
        let negated = self.map(Neg, &[x])?;
        self.map(Select, &[mask, &negated, x])
    }

    /// For a `u32` or a `u64`.
    fn unsigned_quotient(&mut self, x: &View, divisor: u64) -> Result<View> {
        let (bits, shift) = (8 * self.dtype(x).size(), divisor.ilog2());
        if divisor.is_power_of_two() {
            return self.map_with(ShiftRightLogical, x, shift);
        }
        // The factor has one bit more than `x`. That bit's product is `x` itself, which is added by halves.
        let factor = (((2u128 << shift) - u128::from(divisor)) << bits) / u128::from(divisor) + 1;
        let high = self.high_product(x, factor as u64)?;
        let rest = self.map(Sub, &[x, &high])?;
        let half = self.map_with(ShiftRightLogical, &rest, 1)?;
        let sum = self.map(Add, &[&half, &high])?;
        self.map_with(ShiftRightLogical, &sum, shift)
    }

    /// The upper half of a product that has twice the bits of `x`.
    fn high_product(&mut self, x: &View, factor: u64) -> Result<View> {
        let upper = |this: &mut Self, x: &View| this.map_with(ShiftRightLogical, x, 32);
        if self.dtype(x) == DType::U32 {
            let wide = self.convert(x, DType::U64)?;
            let product = self.map_with(Mul, &wide, factor)?;
            let high = upper(self, &product)?;
            return self.convert(&high, DType::U32);
        }
        let ([x0, x1], [y0, y1]) = (
            [self.map_with(And, x, u32::MAX)?, upper(self, x)?],
            [factor & u64::from(u32::MAX), factor >> 32],
        );
        let mul_add = |this: &mut Self, x: &View, y: u64, addend: &View| {
            let product = this.map_with(Mul, x, y)?;
            this.map(Add, &[&product, addend])
        };
        let lowest = self.map_with(Mul, &x0, y0)?;
        let carry = upper(self, &lowest)?;
        let first = mul_add(self, &x1, y0, &carry)?;
        let (kept, carry) = (self.map_with(And, &first, u32::MAX)?, upper(self, &first)?);
        let second = mul_add(self, &x0, y1, &kept)?;
        let (high, carry) = (mul_add(self, &x1, y1, &carry)?, upper(self, &second)?);
        self.map(Add, &[&high, &carry])
    }
}
