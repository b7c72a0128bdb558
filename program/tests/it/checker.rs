//! The typing rules, the checker and the printer.

use std::sync::Arc;

use abaca_program::{
    Atom, Builder, Emit, Equation, Error, MAX_DEPTH, Padding, Primitive, Program, Reduction, Result, Type,
    Var,
};
use abaca_scalar::DType::{self, Bool, F32, I32};
use abaca_scalar::{Monoid, Op};
use abaca_shape::{Bounds, Run, Shape};

fn ty(dtype: DType, extents: &[usize]) -> Type {
    Type::array(dtype, extents).unwrap()
}

fn identity(ty: Type) -> Arc<Program> {
    Builder::build(&[ty], |_, inputs| Ok(inputs.to_vec())).unwrap()
}

#[test]
fn each_rule_refuses_what_does_not_fit() {
    use Primitive::*;
    let (matrix, index, same) = (ty(F32, &[2, 3]), ty(I32, &[4]), identity(ty(F32, &[2, 3])));
    let cases = [
        (Map(Op::Add), vec![matrix.clone(), ty(F32, &[3])], "one rank"),
        (Map(Op::Add), vec![matrix.clone(), ty(F32, &[2, 2])], "do not broadcast"),
        (Map(Op::Exp), vec![index.clone()], "element types"),
        (Map(Op::Neg), vec![Type::Stack], "does not take"),
        (Iota { dtype: Bool, len: 2 }, vec![], "numbers"),
        (Broadcast(Shape::new(&[4, 3]).unwrap()), vec![matrix.clone()], "stretch"),
        (Transpose([1, 1].into()), vec![matrix.clone()], "permutation"),
        (Reshape(Shape::new(&[7]).unwrap()), vec![matrix.clone()], "number of elements"),
        (Slice([Run { start: 1, len: 3, step: -1 }].into()), vec![index.clone()], "do not fit axis 0"),
        (Windows { axis: 0, size: 2, step: 0, dilation: 1 }, vec![index.clone()], "positive"),
        (Concat(0), vec![matrix.clone(), ty(F32, &[2, 2])], "only along axis 0"),
        (
            Pad([Padding { interior: usize::MAX, ..Padding::default() }].into()),
            vec![index.clone(), ty(I32, &[])],
            "too many elements",
        ),
        (
            Reduce { reduction: Reduction::Fold(Monoid::Sum), axes: [1, 0].into() },
            vec![matrix.clone()],
            "increase",
        ),
        (Reduce { reduction: Reduction::ArgMax, axes: [0].into() }, vec![ty(F32, &[0])], "empty"),
        (Cumulative { monoid: Monoid::Sum, axis: 0 }, vec![ty(Bool, &[2])], "bool"),
        (Argsort(2), vec![matrix.clone()], "no axis 2"),
        (Dot { batch: 0, inner: 1 }, vec![matrix.clone(), matrix.clone()], "inner axes"),
        (Conv([].into()), vec![ty(F32, &[1, 2, 3]), ty(F32, &[2, 4, 5])], "channels"),
        (
            Gather { axis: 1, bounds: Bounds::Check },
            vec![matrix.clone(), index.clone(), index.clone()],
            "more indices",
        ),
        (
            Scatter { axis: 0, bounds: Bounds::Drop, combine: None },
            vec![matrix.clone(), matrix.clone(), index.clone()],
            "f32[4, 3]",
        ),
        (Cond([same.clone()].into()), vec![index.clone(), matrix.clone()], "one bool or integer"),
        (
            While { condition: same.clone(), body: same.clone(), constants: 0 },
            vec![matrix.clone()],
            "must return (bool[])",
        ),
        (
            Scan { body: same.clone(), length: 5, constants: 0, carries: 0, reverse: false },
            vec![ty(F32, &[4, 2, 3])],
            "5 rows",
        ),
        (Primitive::call(same), vec![index.clone()], "takes (f32[2, 3])"),
        (Push, vec![matrix], "does not take"),
    ];
    for (primitive, operands, words) in cases {
        let message = primitive.infer(&operands).unwrap_err().to_string();
        assert!(message.starts_with(primitive.name()) && message.contains(words), "{message}");
    }
}

#[test]
fn the_checker_names_the_equation() {
    let sine = |from, to| Equation {
        primitive: Primitive::Map(Op::Sin),
        operands: [Var(from).into()].into(),
        results: [Var(to)].into(),
    };
    let check = |last: Type, second| {
        let program = Program::new(
            vec![ty(F32, &[2]), ty(F32, &[2]), last],
            vec![Var(0)],
            vec![sine(0, 1), second],
            vec![Var(1).into()],
        );
        program.map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(check(ty(F32, &[2]), sine(1, 2)), Ok(()));
    assert_eq!(
        check(ty(F32, &[3]), sine(1, 2)).unwrap_err(),
        "equation 1, `v2 = sin(v1)`: sin: it gives (f32[2]), not (f32[3])"
    );
    assert!(check(ty(F32, &[2]), sine(2, 2)).unwrap_err().contains("v2 is read before it is bound"));
    assert!(check(ty(F32, &[2]), sine(0, 1)).unwrap_err().contains("v1 is bound twice"));
    assert!(check(ty(F32, &[2]), sine(0, 9)).unwrap_err().contains("v9 has no type"));
}

#[test]
fn the_printed_form() -> Result<()> {
    let body = Builder::build(&[ty(F32, &[])], |b, x| Ok(vec![b.map_with(Op::Mul, &x[0], 2)?]))?;
    let scan = Primitive::Scan { body, length: 3, constants: 0, carries: 0, reverse: true };
    let program = Builder::build(&[ty(F32, &[3])], |b, xs| {
        Ok(vec![b.one(scan, &[&xs[0]])?, Atom::Literal(true.into())])
    })?;
    let expected = "\
fn(v0: f32[3]) {
  v1: f32[3] = scan[length 3, constants 0, carries 0, reverse](v0)
    fn(v0: f32[]) {
      v1: f32[] = mul(v0, 2.0:f32)
      return (v1)
    }
  return (v1, true:bool)
}";
    assert_eq!(program.to_string(), expected);
    Ok(())
}

#[test]
fn depth_and_size_have_limits() {
    let nest = |levels: usize, calls: usize| {
        (0..levels).try_fold(identity(ty(F32, &[])), |body, _| {
            Builder::build(&body.input_types(), |b, x| {
                Ok(vec![(0..calls).try_fold(x[0], |x, _| b.one(Primitive::call(body.clone()), &[&x]))?])
            })
        })
    };
    assert!(nest(MAX_DEPTH, 1).is_ok());
    assert_eq!(nest(MAX_DEPTH + 1, 1).err(), Some(Error::TooDeep));
    assert_eq!(nest(40, 2).err(), Some(Error::TooLong));
}
