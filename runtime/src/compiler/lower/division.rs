//! Integer division by a constant, as a multiplication and shifts, which vectors have. The method is Granlund and
//! Montgomery's (PLDI 1994), on the operands' magnitudes.
//!
//! For a `u32`, `x / 7` is `(t + ((x - t) >> 1)) >> 2`, where `t` is the high half of `x * 0x2492_4925`.

use abaca_program::Emit;
use abaca_scalar::Op::{self, Add, And, Lt, Mul, Ne, Neg, Select, ShiftRightLogical, Sub, Xor};
use abaca_scalar::{DType, Scalar};

use super::Lowering;
use super::intervals::Interval;
use crate::Result;
use crate::compiler::graph::View;

/// The type that magnitudes are divided in.
fn unsigned(dtype: DType) -> DType {
    if dtype.size() == 8 { DType::U64 } else { DType::U32 }
}

impl Lowering<'_> {
    /// The quotient, or with [`Op::Rem`] the remainder, for a divisor that is not zero.
    pub(super) fn divided(&mut self, op: Op, x: &View, divisor: Scalar) -> Result<View> {
        let (dtype, has_sign) = (divisor.dtype(), self.interval(x)[0] < 0);
        let is_reversed = dtype.is_signed() && divisor.to::<i64>() < 0;
        let size = if is_reversed { divisor.to::<i64>().unsigned_abs() } else { divisor.to::<u64>() };
        if op == Op::Rem && !has_sign && size.is_power_of_two() {
            return self.map_with(And, x, size - 1);
        }
        let (is_negative, bits) = (self.map_with(Lt, x, 0)?, self.convert(x, unsigned(dtype))?);
        let magnitude = self.negated_where(&is_negative, &bits)?;
        let quotient = self.unsigned_quotient(&magnitude, size)?;
        let quotient = self.negated_where(&is_negative, &quotient)?;
        let quotient = if is_reversed { self.map(Neg, &[&quotient])? } else { quotient };
        let quotient = self.convert(&quotient, dtype)?;
        if op == Op::Div {
            return Ok(quotient);
        }
        let rest = self.less_product(
            x,
            &quotient,
            divisor,
            [if has_sign { 1 - i128::from(size) } else { 0 }, i128::from(size) - 1],
        )?;
        if has_sign && !is_reversed {
            self.remainders.insert(rest.clone(), (x.clone(), divisor));
        }
        Ok(rest)
    }

    /// The remainder of a quotient that is rounded down, if that is what `select(is_short, raised, rest)` is. It is how
    /// `remainder` and JAX's `%` spell it.
    pub(super) fn floored(&mut self, is_short: &View, raised: &View, rest: &View) -> Result<Option<View>> {
        let Some((x, divisor)) = self.remainders.get(rest).cloned() else { return Ok(None) };
        let (is_below, is_some) = (self.map_with(Lt, rest, 0)?, self.map_with(Ne, rest, 0)?);
        let is_spelled = *is_short == is_below || *is_short == self.map(And, &[&is_below, &is_some])?;
        if !is_spelled || *raised != self.map_with(Add, rest, divisor)? {
            return Ok(None);
        }
        let (dtype, size) = (divisor.dtype(), divisor.to::<u64>());
        if size.is_power_of_two() {
            return self.map_with(And, &x, size - 1).map(Some);
        }
        // For a negative `x`, the quotient is `!(!x / divisor)`.
        let is_negative = self.map_with(Lt, &x, 0)?;
        let flipped = |this: &mut Self, y: &View| {
            let inverse = this.map_with(Xor, y, -1)?;
            this.map(Select, &[&is_negative, &inverse, y])
        };
        let (natural, [low, high]) = (flipped(self, &x)?, self.interval(&x));
        self.bound(&natural, [0, high.max(!low)]);
        let natural = self.convert(&natural, unsigned(dtype))?;
        let quotient = self.unsigned_quotient(&natural, size)?;
        let quotient = self.convert(&quotient, dtype).and_then(|quotient| flipped(self, &quotient))?;
        self.less_product(&x, &quotient, divisor, [0, i128::from(size) - 1]).map(Some)
    }

    /// `x - quotient * divisor`, which is known to lie in an interval.
    fn less_product(
        &mut self,
        x: &View,
        quotient: &View,
        divisor: Scalar,
        interval: Interval,
    ) -> Result<View> {
        let whole = self.map_with(Mul, quotient, divisor)?;
        let rest = self.map(Sub, &[x, &whole])?;
        self.bound(&rest, interval);
        Ok(rest)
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
        // Below 2³¹, the factor and the product fit 32 and 64 bits.
        if self.interval(x)[1] < 1 << 31 && divisor < 1 << 31 {
            let wide = self.convert(x, DType::U64)?;
            let product = self.map_with(Mul, &wide, (1 << (32 + shift)) / divisor + 1)?;
            let quotient = self.map_with(ShiftRightLogical, &product, 32 + shift)?;
            return self.convert(&quotient, self.dtype(x));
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
