//! Assemblies against copying and computing one element at a time.

use std::collections::HashSet;

use abaca_kernels::machine::{Assemble, Formula};
use abaca_kernels::{DType, Kernel, Layout, Operand};
use abaca_scalar::{Op, Scalar};
use abaca_shape::Run;

use crate::arrays::{Random, check, row_major};

/// Boxes that make up an array, from a few random cuts.
fn boxes(random: &mut Random, extents: &[usize]) -> Vec<Layout> {
    let mut boxes = vec![row_major(extents)];
    for _ in 0..random.below(6) {
        let (whole, axis) = (boxes.swap_remove(random.below(boxes.len())), random.below(extents.len()));
        let len = whole.shape()[axis];
        let cut = if random.one_in(2) { len.min(1) } else { random.below(len + 1) };
        for (start, len) in [(0, cut), (cut, len - cut)] {
            let mut runs: Vec<_> = whole.shape().iter().map(|&extent| Run::all(extent)).collect();
            runs[axis] = Run { start, len, step: 1 };
            boxes.push(whole.slice(&runs).unwrap());
        }
    }
    boxes
}

fn negation(dtype: DType) -> Formula {
    let mut formula = Formula::default();
    let x = formula.input(dtype);
    let negated = formula.apply(Op::Neg, &[x]).unwrap();
    formula.output(negated).unwrap();
    formula
}

#[test]
fn copies_and_a_result_fill_their_boxes() {
    for seed in 0..300 {
        let random = &mut Random::new(seed);
        let (rank, dtype) = (1 + random.below(3), random.pick(&[DType::F32, DType::F64, DType::I16]));
        let extents = random.extents(rank, if seed % 10 == 0 { 300_000 } else { 3000 });
        let (parts, output) = (boxes(random, &extents), random.array(dtype, row_major(&extents)));
        let inputs: Vec<_> = parts.iter().map(|part| random.input(dtype, part.shape())).collect();
        let (computes, mut expected) = (random.one_in(2), output.values());
        for (number, (part, input)) in parts.iter().zip(&inputs).enumerate() {
            let is_result = computes && number + 1 == parts.len();
            let result = |x: Scalar| if is_result { Op::Neg.apply(&[x]) } else { x };
            part.offsets().zip(input.values()).for_each(|(at, x)| expected[at] = result(x));
        }
        let plan = || {
            let operands = inputs.iter().chain([&output]).map(|array| array.operand()).collect();
            let formula = if computes { negation(dtype) } else { Formula::default() };
            Assemble::computing(&formula, operands, parts.iter().map(|part| (0, part.clone())).collect())
        };
        check(plan, &inputs.iter().collect::<Vec<_>>(), &output, &expected);
    }
}

#[test]
fn layouts_that_are_found_apart_share_no_offset() {
    let (random, mut found) = (&mut Random::new(0), 0);
    for _ in 0..20_000 {
        let [a, b] = [(); 2].map(|()| {
            let shape = row_major(&[1 + random.below(3), 1 + random.below(3)]).shape().clone();
            let strides = [random.pick(&[-6, 4, 6, 12]), random.pick(&[-1, 1, 1, 2, 3])];
            Layout::new(shape, &strides, 14 + random.below(8)).unwrap()
        });
        if Assemble::are_apart([&a, &b].into_iter()) {
            let offsets: HashSet<_> = a.offsets().collect();
            assert!(b.offsets().all(|at| !offsets.contains(&at)), "{a:?} {b:?}");
            found += usize::from(a.span().start.max(b.span().start) < a.span().end.min(b.span().end));
        }
    }
    assert!(found > 500, "{found}");
}

#[test]
fn a_result_must_be_apart_and_overwrites_only_its_own_box() {
    let (whole, dtype) = (row_major(&[10]), DType::F32);
    let part = |start, len| whole.slice(&[Run { start, len, step: 1 }]).unwrap();
    let plan = |reads: [Layout; 2], writes: [Layout; 2]| {
        let operands = reads.into_iter().chain([whole.clone()]).map(|layout| Operand { dtype, layout });
        Assemble::computing(&negation(dtype), operands.collect(), writes.map(|part| (0, part)).into())
    };
    let overwrites = |reads| {
        let plan = plan(reads, [part(0, 1), part(1, 9)]).unwrap();
        [0, 1].map(|input| plan.may_overwrite(input, 0))
    };
    assert_eq!(overwrites([part(0, 1), part(1, 9)]), [true, true]);
    assert_eq!(overwrites([part(9, 1), part(0, 9)]), [false, false]);
    let overlapping = [part(0, 2), part(1, 9)];
    assert!(plan(overlapping.clone(), overlapping).unwrap_err().to_string().contains("overlap another"));
}
