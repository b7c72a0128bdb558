//! What derivatives, batching and pruning emit, and how that grows.

use std::sync::Arc;

use abaca_program::derivative::subtape;
use abaca_program::{
    Atom, Builder, CallKind, Emit, Primitive, Program, Result, Type, jvp, lower, value_and_grad, vmap,
};
use abaca_scalar::{DType, Op};
use abaca_shape::Bounds;

fn floats(extents: &[usize]) -> Type {
    Type::array(DType::F32, extents).unwrap()
}

/// The program that sums what `body` gives.
fn loss(inputs: &[Type], body: impl FnOnce(&mut Builder, &[Atom]) -> Result<Atom>) -> Result<Arc<Program>> {
    Builder::build(inputs, |b, inputs| {
        let y = body(b, inputs)?;
        Ok(vec![lower::sum_to_shape(b, &y, &[])?])
    })
}

/// Every equation's name, with nested programs in brackets.
fn names(program: &Program) -> String {
    let name = |primitive: &Primitive| {
        primitive
            .programs()
            .iter()
            .fold(primitive.name().to_owned(), |name, nested| format!("{name}[{}]", names(nested)))
    };
    program.equations().iter().map(|equation| name(&equation.primitive)).collect::<Vec<_>>().join(" ")
}

fn taped(program: &Arc<Program>, wrt: &[usize]) -> Result<Vec<String>> {
    Ok(subtape(program, wrt)?
        .into_iter()
        .map(|value| format!("{} {}", value.ty, value.origin.split('[').next().unwrap_or_default()))
        .collect())
}

#[test]
fn a_rule_reuses_the_result_and_an_unused_input_does_no_work() -> Result<()> {
    let program = loss(&[floats(&[3]), floats(&[3]), floats(&[3])], |b, x| {
        let (grown, wave) = (b.map(Op::Exp, &[&x[0]])?, b.map(Op::Sin, &[&x[1]])?);
        b.map(Op::Add, &[&grown, &wave])
    })?;
    assert_eq!(names(&*value_and_grad(&program, &[0, 2])?), "exp sin add reduce broadcast");
    assert_eq!(taped(&program, &[0, 2])?, ["f32[3] exp"]);
    assert_eq!(taped(&program, &[1])?, ["f32[3] input 1"]);
    Ok(())
}

#[test]
fn the_cotangents_of_disjoint_slices_are_joined_not_added() -> Result<()> {
    let program = loss(&[floats(&[6])], |b, x| {
        let parts = lower::split(b, &x[0], 0, &[3, 3])?;
        b.map(Op::Mul, &[&parts[0], &parts[1]])
    })?;
    assert_eq!(names(&*value_and_grad(&program, &[0])?), "slice slice mul reduce concat");
    Ok(())
}

#[test]
fn a_scan_stacks_neither_its_rows_nor_what_is_the_same_in_each_step() -> Result<()> {
    let step = Builder::build(&[floats(&[3]), floats(&[3]), floats(&[3])], |b, inputs| {
        let weight = b.map(Op::Exp, &[&inputs[0]])?;
        let scaled = b.map(Op::Mul, &[&inputs[1], &weight])?;
        Ok(vec![b.map(Op::Mul, &[&scaled, &inputs[2]])?])
    })?;
    let scan = Primitive::Scan { body: step, length: 50, constants: 1, carries: 1, reverse: false };
    let program =
        loss(&[floats(&[3]), floats(&[3]), floats(&[50, 3])], |b, inputs| Ok(b.apply(scan, inputs)?[0]))?;
    assert_eq!(taped(&program, &[0, 1, 2])?, ["f32[3] input 0", "f32[50, 3] input 2", "f32[50, 3] scan"]);
    assert_eq!(taped(&program, &[1])?, ["f32[3] input 0", "f32[50, 3] input 2"]);
    Ok(())
}

#[test]
fn a_lookup_in_a_loop_scatters_into_one_running_sum() -> Result<()> {
    let (table, index) = (floats(&[1000]), Type::scalar(DType::I32));
    let read = Builder::build(&[table.clone(), index.clone()], |b, inputs| {
        Ok(vec![b.gather(&inputs[0], 0, &inputs[1..], Bounds::Check)?])
    })?;
    let skip = Builder::build(&read.input_types(), |_, _| Ok(vec![Atom::Literal(0f32.into())]))?;
    let step = Builder::build(&read.input_types(), |b, inputs| {
        Ok(b.apply(Primitive::Cond([skip, read.clone()].into()), &[inputs[1], inputs[0], inputs[1]])?
            .to_vec())
    })?;
    let scan = Primitive::Scan { body: step, length: 9, constants: 1, carries: 0, reverse: false };
    let program = loss(&[table, index.stacked(9)?], |b, inputs| Ok(b.apply(scan, inputs)?[0]))?;
    assert_eq!(
        names(&*value_and_grad(&program, &[0])?),
        "scan[cond[][gather]] reduce broadcast broadcast scan[cond[][scatter]]"
    );
    Ok(())
}

/// `depth` levels of a construct, with a sine before and after each.
fn nest(
    depth: usize,
    construct: impl Fn(&mut Builder, Arc<Program>, Atom) -> Result<Atom>,
) -> Result<Arc<Program>> {
    let sine = Builder::build(&[floats(&[])], |b, x| Ok(vec![b.map(Op::Sin, &[&x[0]])?]))?;
    (0..depth).try_fold(sine, |body, _| {
        Builder::build(&[floats(&[])], |b, x| {
            let before = b.map(Op::Sin, &[&x[0]])?;
            let inner = construct(b, body, before)?;
            Ok(vec![b.map(Op::Sin, &[&inner])?])
        })
    })
}

/// The equations, operands and results in a program.
fn weight(program: &Program) -> usize {
    let nested =
        |primitive: &Primitive| primitive.programs().into_iter().map(|nested| weight(nested)).sum::<usize>();
    program
        .equations()
        .iter()
        .map(|equation| 1 + equation.operands.len() + equation.results.len() + nested(&equation.primitive))
        .sum()
}

#[test]
fn derivatives_are_linear_in_the_depth() -> Result<()> {
    type Construct = fn(&mut Builder, Arc<Program>, Atom) -> Result<Atom>;
    fn is_positive(b: &mut Builder, x: Atom) -> Result<Atom> {
        b.map(Op::Lt, &[&Atom::Literal(0f32.into()), &x])
    }
    let constructs: [Construct; 4] = [
        |b, body, x| b.one(Primitive::call(body), &[&x]),
        |b, body, x| {
            b.one(Primitive::Scan { body, length: 2, constants: 0, carries: 1, reverse: false }, &[&x])
        },
        |b, body, x| {
            b.one(
                Primitive::While {
                    condition: Builder::build(&[floats(&[])], |b, x| Ok(vec![is_positive(b, x[0])?]))?,
                    body,
                    constants: 0,
                },
                &[&x],
            )
        },
        |b, body, x| {
            let (flag, other) = (is_positive(b, x)?, Builder::build(&[floats(&[])], |_, x| Ok(x.to_vec()))?);
            b.one(Primitive::Cond([other, body].into()), &[&flag, &x])
        },
    ];
    for construct in constructs {
        let weights = |depth| -> Result<_> {
            let program = nest(depth, construct)?;
            let derived =
                [value_and_grad(&program, &[0])?, jvp(&program, &[true])?, vmap(&program, &[true], 2)?];
            derived.iter().try_for_each(|program| program.check())?;
            Ok(derived.map(|program| weight(&program)))
        };
        let (short, long, longest) = (weights(15)?, weights(30)?, weights(45)?);
        assert!(
            (0..3).all(|i| longest[i] - long[i] == long[i] - short[i]),
            "{short:?}, {long:?}, {longest:?}"
        );
    }
    Ok(())
}

#[test]
fn a_shared_body_is_differentiated_once() -> Result<()> {
    let twice = |b: &mut Builder, body: Arc<Program>, x| {
        (0..2).try_fold(x, |x, _| b.one(Primitive::call(body.clone()), &[&x]))
    };
    // Expanded, this is over a million equations.
    let program = nest(18, twice)?;
    assert!(value_and_grad(&program, &[0])?.size() < 8 * program.size());
    Ok(())
}

#[test]
fn a_checkpoint_tapes_only_its_operands() -> Result<()> {
    let program = nest(1, |b, _, x| {
        b.one(
            Primitive::Call {
                body: nest(3, |b, body, x| b.one(Primitive::call(body), &[&x]))?,
                kind: CallKind::Checkpoint,
            },
            &[&x],
        )
    })?;
    assert_eq!(taped(&program, &[0])?, ["f32[] input 0", "f32[] sin", "f32[] call"]);
    Ok(())
}

#[test]
fn pruning_reaches_into_loops() -> Result<()> {
    let step = Builder::build(&[floats(&[]), floats(&[]), floats(&[])], |b, x| {
        Ok(vec![b.map(Op::Sin, &[&x[1]])?, b.map(Op::Cos, &[&x[0]])?, b.map(Op::Exp, &[&x[2]])?])
    })?;
    let scan = Primitive::Scan { body: step, length: 3, constants: 0, carries: 3, reverse: false };
    let program = Builder::build(&[floats(&[])], |b, x| Ok(vec![b.apply(scan, &[x[0]; 3])?[0]]))?.pruned()?;
    program.check()?;
    assert_eq!(names(&program), "scan[sin cos]");
    Ok(())
}

#[test]
fn a_batched_branch_is_a_select_not_a_loop() -> Result<()> {
    let arm = |op| Builder::build(&[floats(&[])], |b, x| Ok(vec![b.map(op, &[&x[0]])?]));
    let program = Builder::build(&[Type::scalar(DType::Bool), floats(&[])], |b, inputs| {
        Ok(b.apply(Primitive::Cond([arm(Op::Neg)?, arm(Op::Sqrt)?].into()), inputs)?.to_vec())
    })?;
    assert_eq!(
        names(&*vmap(&program, &[true, true], 8)?),
        "not stop_gradient select neg stop_gradient select sqrt select"
    );
    Ok(())
}
