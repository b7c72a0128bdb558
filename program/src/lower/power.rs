//! Whole powers.

use abaca_scalar::{Op, Scalar};

use crate::error::ensure;
use crate::{Emit, Emitted};

/// `x` to a fixed whole power, by repeated squaring.
pub fn integer_pow<E: Emit>(e: &mut E, x: &E::Value, exponent: i64) -> Emitted<E> {
    let dtype = e.dtype(x);
    ensure!(exponent >= 0 || dtype.is_float(), "integer_pow", "{dtype} has no negative powers");
    let Some(top) = exponent.unsigned_abs().checked_ilog2() else {
        return e.full(Scalar::one(dtype), &e.shape(x));
    };
    let mut power = x.clone();
    for bit in (0..top).rev() {
        power = e.map(Op::Mul, &[&power, &power])?;
        if exponent.unsigned_abs() >> bit & 1 == 1 {
            power = e.map(Op::Mul, &[&power, x])?;
        }
    }
    if exponent > 0 {
        return Ok(power);
    }
    let one = e.literal(Scalar::one(dtype))?;
    e.map(Op::Div, &[&one, &power])
}
