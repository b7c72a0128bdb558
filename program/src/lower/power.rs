//! Whole powers.

use std::sync::Arc;

use abaca_scalar::{DType, Op, Scalar};

use crate::error::ensure;
use crate::{Builder, CallKind, CustomRule, Emit, Emitted, Mode, Primitive};

/// `x` to a fixed whole power, by repeated squaring.
pub fn integer_pow<E: Emit>(e: &mut E, x: &E::Value, exponent: i64) -> Emitted<E> {
    let dtype = e.dtype(x);
    ensure!(types: exponent >= 0 || dtype.is_float(), "integer_pow", "{dtype} has no negative powers");
    if exponent >= -1 {
        return by_squaring(e, x, exponent);
    }
    // The derivative of `1 / x^n` would square `x^n`, which overflows long before `-n x^-n / x` does.
    let (ty, wide) = (e.type_of(x), if dtype.is_half() { DType::F32 } else { dtype });
    let body = Builder::build(std::slice::from_ref(&ty), |b, x| {
        let x = b.convert(&x[0], wide)?;
        let power = by_squaring(b, &x, exponent)?;
        Ok(vec![b.convert(&power, dtype)?])
    })?;
    let program = Builder::build(&[ty.clone(), ty.clone(), ty], |b, inputs| {
        let [x, power, t] =
            [b.convert(&inputs[0], wide)?, b.convert(&inputs[1], wide)?, b.convert(&inputs[2], wide)?];
        let t = b.formula(|f| f.term(t).times(f.term(power).over(f.term(x)) * exponent as f64).atom)?;
        Ok(vec![b.convert(&t, dtype)?])
    })?;
    let rule = CustomRule { name: "integer_pow".into(), mode: Mode::Forward, program, constants: 0 };
    e.one(Primitive::Call { body, kind: CallKind::Custom(Arc::new(rule)) }, &[x])
}

fn by_squaring<E: Emit>(e: &mut E, x: &E::Value, exponent: i64) -> Emitted<E> {
    let dtype = e.dtype(x);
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
