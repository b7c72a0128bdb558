//! Random integer arithmetic, whose intervals decide what is simplified, compiled against eager.

use abaca_program::{Atom, Builder, Emit, Primitive, Result, Type};
use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::Shape;
use fastrand::Rng;

use crate::compiler::Plan;
use crate::{Array, Value, eager};

const TRIPS: usize = 9;

/// A number near zero, a power of two or an end of the type.
fn drawn(rng: &mut Rng, dtype: DType) -> Scalar {
    let near = match rng.u8(..8) {
        0 => Scalar::lowest(dtype).to(),
        1 => Scalar::highest(dtype).to(),
        2 | 3 => 1 << rng.usize(..8 * dtype.size()),
        4 => rng.i64(..),
        _ => rng.i64(-3..60),
    };
    Scalar::from_i64(DType::I64, near.wrapping_add(rng.i64(-1..=1))).convert(dtype)
}

fn step(b: &mut Builder, rng: &mut Rng, seen: &[Atom]) -> Result<Atom> {
    use Op::*;
    let (x, other) = (seen[seen.len() - 1 - rng.usize(..2)], seen[rng.usize(..seen.len())]);
    let (dtype, number) = (b.dtype(&x), Atom::Literal(drawn(rng, b.dtype(&x))));
    let y = if rng.bool() { number } else { b.convert(&other, dtype)? };
    match rng.u8(..8) {
        0..=2 => b.map(rng.choice([Add, Sub, Mul, Min, Max, And, ShiftRightLogical]).unwrap(), &[&x, &y]),
        3 => b.map(rng.choice([Div, Rem]).unwrap(), &[&x, &number]),
        4 => {
            let rest = b.map(Rem, &[&x, &number])?;
            let [is_below, is_reversed] = [rest, number].map(|z| b.map_with(Lt, &z, 0));
            let (differ, is_some) = (b.map(Ne, &[&is_below?, &is_reversed?])?, b.map_with(Ne, &rest, 0)?);
            let (is_short, raised) = (b.map(And, &[&differ, &is_some])?, b.map(Add, &[&rest, &y])?);
            b.map(Select, &[&is_short, &raised, &rest])
        }
        5 => {
            let holds = b.map(rng.choice([Lt, Le, Eq, Ne]).unwrap(), &[&x, &y])?;
            let yes = if rng.bool() { Atom::Literal(drawn(rng, dtype)) } else { b.map(Neg, &[&x])? };
            b.map(Select, &[&holds, &yes, &number])
        }
        _ => b.convert(&x, integers(rng)),
    }
}

fn integers(rng: &mut Rng) -> DType {
    use DType::*;
    rng.choice([I8, U8, I16, U16, I32, I32, I32, U32, I64, I64, U64]).unwrap()
}

#[test]
fn integer_arithmetic_gives_the_eager_numbers() -> crate::Result<()> {
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let (dtype, width) = (integers(rng), rng.choice([1, 3, 300]).unwrap());
        let [counter, row, rows] =
            [&[][..], &[width], &[TRIPS, width]].map(|shape| Type::array(dtype, shape));
        let (counter, row) = (counter?, row?);
        let body = Builder::build(&[counter, row.clone(), row], |b, inputs| {
            let mut seen = inputs.to_vec();
            rng.shuffle(&mut seen);
            for _ in 0..8 {
                seen.push(step(b, rng, &seen)?);
            }
            let next = b.map_with(Op::Add, &inputs[0], drawn(rng, dtype))?;
            Ok([&[next], &seen[3..]].concat())
        })?;
        let program = Builder::build(&[rows?], |b, inputs| {
            let clipped = b.map_with(Op::Max, &inputs[0], drawn(rng, dtype))?;
            let scan = Primitive::Scan { body, length: TRIPS, constants: 0, carries: 1, reverse: rng.bool() };
            Ok(b.apply(scan, &[Atom::Literal(drawn(rng, dtype)), inputs[0], clipped])?.to_vec())
        })?;
        let words = (0..TRIPS * width)
            .flat_map(|_| drawn(rng, dtype).word().to_le_bytes().into_iter().take(dtype.size()));
        let arguments =
            vec![Array::from_bytes(dtype, &words.collect::<Vec<_>>(), Shape::new(&[TRIPS, width])?)?.into()];
        let bytes = |value: Value| Ok(value.into_array()?.into_buffer()?.bytes().to_vec());
        let [found, expected] =
            [Plan::new(&program)?.run(arguments.clone())?, eager::run(&program, arguments)?]
                .map(|values| values.into_iter().map(bytes).collect::<crate::Result<Vec<_>>>());
        assert!(found? == expected?, "seed {seed}:\n{program}");
    }
    Ok(())
}
