//! JAX's elementwise primitives.

use abaca_program::derivative::trigamma;
use abaca_program::formula::Term;
use abaca_program::lower::special::{polygamma, zeta};
use abaca_program::lower::{expand_dims, integer_pow};
use abaca_program::{ArrayType, Atom, Builder, Emit, Primitive, Result};
use abaca_scalar::{DType, Op, Scalar};

use crate::bind::{Bind, Lowered};
use crate::precision::{Format, reduce_precision};

/// The operation that a primitive is, whatever its types.
fn operation(name: &str) -> Option<Op> {
    Some(match name {
        "add_any" => Op::Add,
        "fma" => Op::MulAdd,
        "logistic" => Op::Sigmoid,
        "population_count" => Op::CountOnes,
        "clz" => Op::LeadingZeros,
        "mul_add" | "pow" | "select" | "threefry" => return None,
        _ => return Op::PLAIN.iter().copied().find(|op| op.name() == name),
    })
}

impl Bind<'_> {
    pub(crate) fn elementwise(&self, b: &mut Builder) -> Lowered {
        let result = match (self.name, self.operands) {
            ("mul", &[x, y]) if self.optional("out_dtype").is_some() => {
                let (x, y) = (b.convert(&x, self.result()?.dtype)?, b.convert(&y, self.result()?.dtype)?);
                b.map(Op::Mul, &[&x, &y])?
            }
            ("gt", [x, y]) => b.map(Op::Lt, &[y, x])?,
            ("ge", [x, y]) => b.map(Op::Le, &[y, x])?,
            ("lt_to" | "le_to" | "eq_to", &[x, y]) => {
                let (x, y) = (total_order(b, x)?, total_order(b, y)?);
                b.map(operation(&self.name[..2]).unwrap_or(Op::Eq), &[&x, &y])?
            }
            ("square", [x]) => b.map(Op::Mul, &[x, x])?,
            ("integer_pow", [x]) => integer_pow(b, x, self.get("y")?.number()?)?,
            ("pow", [x, y]) => {
                let y = b.convert(y, b.dtype(x))?;
                b.map(Op::Pow, &[x, &y])?
            }
            ("round", [x]) => match self.get("rounding_method")?.variant() {
                "0" | "AWAY_FROM_ZERO" => b.map(Op::RoundAway, &[x])?,
                "1" | "TO_NEAREST_EVEN" => b.map(Op::RoundEven, &[x])?,
                method => return Err(self.unsupported("rounding_method", method)),
            },
            ("is_finite", &[x]) => b.formula(|f| f.term(x).map(Op::Abs).below(f64::INFINITY).atom)?,
            ("clamp", &[low, x, high]) => b.formula(|f| clamp(f.term(low), f.term(x), f.term(high)).atom)?,
            ("nextafter", &[x, toward]) => b.formula(|f| next_after(f.term(x), f.term(toward)).atom)?,
            ("polygamma", &[order, x]) if order == Atom::Literal(Scalar::one(b.dtype(&x))) => {
                b.formula(|f| trigamma(f.term(x)).atom)?
            }
            ("polygamma", &[order, x]) => b.formula(|f| polygamma(f.term(order), f.term(x)).atom)?,
            ("zeta", &[s, q]) => b.formula(|f| zeta(f.term(s), f.term(q)).atom)?,
            ("select_n", [which, first, rest @ ..]) => self.select(b, which, first, rest)?,
            ("convert_element_type", [x]) => b.convert(x, self.result()?.dtype)?,
            ("bitcast_convert_type", &[x]) => bitcast(b, x, self.result()?)?,
            ("reduce_precision", &[x]) => {
                let bits = |key| self.get(key)?.number();
                reduce_precision(
                    b,
                    x,
                    Format { exponent: bits("exponent_bits")?, mantissa: bits("mantissa_bits")? },
                )?
            }
            ("stop_gradient", [x]) => b.one(Primitive::StopGradient, &[x])?,
            (
                "copy"
                | "name"
                | "device_put"
                | "optimization_barrier"
                | "sharding_constraint"
                | "reshard"
                | "real"
                | "conj",
                operands,
            ) => return Ok(Some(operands.to_vec())),
            (name, operands) => {
                return operation(name)
                    .map(|op| Ok(b.apply(Primitive::Map(op), operands)?.to_vec()))
                    .transpose();
            }
        };
        Ok(Some(vec![result]))
    }

    fn select(&self, b: &mut Builder, which: &Atom, first: &Atom, rest: &[Atom]) -> Result<Atom> {
        if let (DType::Bool, [second]) = (b.dtype(which), rest) {
            return b.map(Op::Select, &[which, second, first]);
        }
        rest.iter().zip(0u64..).try_fold(*first, |earlier, (case, previous)| {
            let is_earlier = b.map_with(Op::Le, which, previous)?;
            b.map(Op::Select, &[&is_earlier, &earlier, case])
        })
    }
}

/// At a bound, JAX gives the operand no derivative, as these selects do.
fn clamp<'f>(low: Term<'f>, x: Term<'f>, high: Term<'f>) -> Term<'f> {
    let raised = (x.zip(Op::Le, low) | low.is_nan()).select(low, x);
    (high.zip(Op::Le, raised) | high.is_nan()).select(high, raised)
}

/// The signed integer of a float's size.
pub(crate) fn signed(dtype: DType) -> DType {
    DType::ALL.into_iter().find(|signed| signed.is_signed() && signed.size() == dtype.size()).unwrap_or(dtype)
}

/// The same bits in another type. The narrow parts of a wide element lie along a last axis, lowest first.
fn bitcast(b: &mut Builder, x: Atom, to: &ArrayType) -> Result<Atom> {
    let from = b.dtype(&x);
    if from == to.dtype {
        return Ok(x);
    }
    if from.size() == to.dtype.size() {
        return b.map(Op::Bitcast(to.dtype), &[&x]);
    }
    let [from_word, to_word] = [from, to.dtype].map(|dtype| signed(dtype).unsigned());
    let (narrow, wide) =
        if from.size() < to.dtype.size() { (from_word, to_word) } else { (to_word, from_word) };
    let (bits, axis) = (b.map(Op::Bitcast(from_word), &[&x])?, b.shape(&x).rank().min(to.shape.rank()));
    let parts = b.iota(wide, wide.size() / narrow.size(), axis, axis + 1)?;
    let shifts = b.map_with(Op::Mul, &parts, 8 * narrow.size() as u64)?;
    let bits = if from_word == wide {
        let bits = expand_dims(b, &bits, &[axis])?;
        let shifted = b.map(Op::ShiftRightLogical, &[&bits, &shifts])?;
        b.convert(&shifted, narrow)?
    } else {
        let widened = b.convert(&bits, wide)?;
        let shifted = b.map(Op::ShiftLeft, &[&widened, &shifts])?;
        b.sum(&shifted, &[axis])?
    };
    b.map(Op::Bitcast(to.dtype), &[&bits])
}

/// Integers that are ordered as IEEE's total order has the floats. Other types are their own keys.
pub(crate) fn total_order(b: &mut Builder, x: Atom) -> Result<Atom> {
    let dtype = b.dtype(&x);
    if !dtype.is_float() {
        return Ok(x);
    }
    b.formula(|f| {
        let bits = f.term(x).map(Op::Bitcast(signed(dtype)));
        // The cast saturates, so this flips every bit but the sign.
        bits.below(0.0).select(bits.zip(Op::Xor, f64::INFINITY), bits).atom
    })
}

fn next_after<'f>(x: Term<'f>, toward: Term<'f>) -> Term<'f> {
    let (float, integer) = (x.dtype(), signed(x.dtype()));
    let bits = x.map(Op::Bitcast(integer));
    let stepped = x.below(toward).equals(x.above(0.0)).select(bits + 1.0, bits - 1.0);
    let least = (toward.map(Op::Bitcast(integer)) & f64::NEG_INFINITY) | 1.0;
    let next = x.equals(0.0).select(least, stepped).map(Op::Bitcast(float));
    (x.is_nan() | toward.is_nan()).select(x.number(f64::NAN), x.equals(toward).select(toward, next))
}
