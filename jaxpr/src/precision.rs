//! `reduce_precision`: rounding to a float with fewer bits, in the operand's own type.

use abaca_program::formula::Formula;
use abaca_program::{Atom, Builder, CallKind, Emit, Mode, Primitive, Result, ensure};
use abaca_scalar::{DType, Op, Scalar};

use crate::custom::rule;
use crate::elementwise::signed;

/// To which order it has derivatives, as an exported rule has.
const ORDERS: usize = 4;

/// The widths of a float's fields.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub exponent: u32,
    pub mantissa: u32,
}

impl Format {
    fn of(dtype: DType) -> Self {
        let (exponent, mantissa) = match dtype {
            DType::F16 => (5, 10),
            DType::BF16 => (8, 7),
            DType::F32 => (8, 23),
            _ => (11, 52),
        };
        Self { exponent, mantissa }
    }

    fn bias(self) -> u64 {
        (1 << (self.exponent - 1)) - 1
    }
}

pub(crate) fn reduce_precision(b: &mut Builder, x: Atom, to: Format) -> Result<Atom> {
    let (dtype, from) = (b.dtype(&x), Format::of(b.dtype(&x)));
    ensure!(
        dtype.is_float() && to.exponent > 0,
        "reduce_precision",
        "it takes a float, and keeps an exponent"
    );
    if to.exponent >= from.exponent && to.mantissa >= from.mantissa {
        return Ok(x);
    }
    // JAX takes it to be linear, so its derivative is the same rounding.
    let ty = b.type_of(&x);
    let body = Builder::build(&[b.type_of(&x)], |b, x| b.formula(|f| vec![rounded(f, x[0], to)]))?;
    let why = format!("it has derivatives only to order {ORDERS}");
    let mut kind = CallKind::Opaque { name: "reduce_precision".into(), why: why.into() };
    for _ in 0..ORDERS {
        let call = Primitive::Call { body: body.clone(), kind };
        let program = Builder::build(&vec![ty.clone(); 3], |b, all| Ok(b.apply(call, &all[2..])?.to_vec()))?;
        kind = rule("reduce_precision", Mode::Reverse, program, 0);
    }
    b.one(Primitive::Call { body, kind }, &[&x])
}

/// Rounds the mantissa to nearest, ties to even. Past the exponent's range the result is infinite, and
/// below it zero: unlike a conversion, it has no subnormals.
fn rounded(f: &Formula, x: Atom, to: Format) -> Atom {
    let x = f.term(x);
    let (from, word) = (Format::of(x.dtype()), signed(x.dtype()).unsigned());
    let number = |value: u64| f.term(Atom::Literal(Scalar::from(value).convert(word)));
    let mut bits = x.map(Op::Bitcast(word));
    if let Some(dropped @ 1..) = from.mantissa.checked_sub(to.mantissa) {
        let last_kept = bits.zip(Op::ShiftRightLogical, number(dropped.into())) & number(1);
        bits = (bits + last_kept + number((1 << (dropped - 1)) - 1)) & number(u64::MAX << dropped);
    }
    if to.exponent < from.exponent {
        let field = |exponent: u64| number(exponent << from.mantissa);
        let infinity = field((1 << from.exponent) - 1);
        let (sign, exponent) = (bits & field(1 << from.exponent), bits & infinity);
        bits = exponent.above(field(from.bias() + to.bias())).select(sign | infinity, bits);
        bits = exponent.zip(Op::Le, field(from.bias() - to.bias())).select(sign, bits);
    }
    x.is_nan().select(x, bits.map(Op::Bitcast(x.dtype()))).atom
}
