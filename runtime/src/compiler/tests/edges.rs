//! Programs over the edges of a graph: they gather from nodes, compute, and scatter to nodes.

use std::sync::Arc;

use abaca_program::{Builder, Emit, Program, Result, Type, value_and_grad};
use abaca_scalar::{DType, Monoid, Op};
use abaca_shape::Bounds;
use abaca_storage::threads::with_eager_helpers;
use fastrand::Rng;

use super::{bits, converted, pools};
use crate::compiler::Plan;
use crate::{Value, eager};

/// Its inputs are the nodes' rows, the edges' weights, and the edges' two ends.
fn program(rng: &mut Rng, nodes: usize, edges: usize) -> Result<Arc<Program>> {
    let dtype = rng.choice([DType::F32, DType::F32, DType::F64, DType::F16, DType::I32]).unwrap();
    let ends = Type::array(rng.choice([DType::I32, DType::I32, DType::I64, DType::I16]).unwrap(), &[edges])?;
    let (width, is_gradient) = (rng.choice([1, 1, 2, 3, 8]).unwrap(), dtype.is_float() && rng.u8(..3) == 0);
    let types = [Type::array(dtype, &[nodes, width])?, Type::array(dtype, &[edges, 1])?, ends.clone(), ends];
    let program = Builder::build(&types, |b, inputs| {
        let (table, weights, ends) = (inputs[0], inputs[1], &inputs[2..]);
        let bounds = rng.choice([Bounds::Check, Bounds::Clamp, Bounds::Drop]).unwrap();
        let rows = [b.gather(&table, 0, &ends[..1], bounds)?, b.gather(&table, 0, &ends[1..], bounds)?];
        let gap = b.map(Op::Sub, &[&rows[0], &rows[1]])?;
        let (mut flow, mut results) = (b.map(Op::Mul, &[&gap, &weights])?, vec![table]);
        for _ in 0..rng.usize(1..4) {
            let others = [Some(Monoid::Min), Some(Monoid::Max), None];
            let combine = if is_gradient || rng.bool() { Some(Monoid::Sum) } else { others[rng.usize(..3)] };
            let (target, end) = (results[rng.usize(..results.len())], ends[rng.usize(..2)]);
            results.push(b.scatter(target, &flow, 0, &[end], bounds, combine)?);
            if rng.bool() {
                flow = b.map(Op::Mul, &[&flow, &rows[0]])?;
            }
        }
        if is_gradient {
            let square = b.map(Op::Mul, &[&results[results.len() - 1], &table])?;
            return Ok(vec![b.sum(&square, &[0, 1])?]);
        }
        results[0] = if rng.bool() { b.sum(&flow, &[0])? } else { flow };
        Ok(results)
    })?;
    if is_gradient { value_and_grad(&program, &[0, 1]) } else { Ok(program) }
}

/// Indices in no order, sorted, nearly sorted or falling, and now and then with a few that are negative or too large.
fn ends(rng: &mut Rng, nodes: usize, edges: usize) -> Vec<f64> {
    let (mut ends, order) = ((0..edges).map(|_| rng.usize(..nodes) as f64).collect::<Vec<_>>(), rng.u8(..5));
    if order > 1 {
        ends.sort_by(f64::total_cmp);
    }
    match order {
        3 => (0..5).for_each(|_| ends.swap(rng.usize(..edges), rng.usize(..edges))),
        4 => ends.reverse(),
        _ => {}
    }
    for stray in 0..rng.usize(..20).saturating_sub(16) {
        ends[rng.usize(..edges)] = [-1.0, (nodes + stray) as f64][rng.usize(..2)];
    }
    ends
}

fn arguments(program: &Program, seed: u64, nodes: usize) -> Vec<Value> {
    let rng = &mut Rng::with_seed(seed);
    let draw = |ty: &Type| {
        let ty = ty.as_array().unwrap();
        let numbers = match ty.shape[..] {
            [edges] => ends(rng, nodes, edges),
            _ => (0..ty.shape.count()).map(|_| 6.0 * rng.f64() - 3.0).collect(),
        };
        converted(numbers, ty)
    };
    program.input_types().iter().map(draw).collect()
}

#[test]
fn scatters_in_blocks_give_the_eager_bits_and_one_error_on_any_threads() {
    let (pools, mut streamed, mut failed) = (pools(), 0, 0);
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let (nodes, edges) = (rng.choice([3, 100, 2000]).unwrap(), rng.usize(4000..40_000));
        let program = program(rng, nodes, edges).unwrap();
        let arguments = || arguments(&program, seed, nodes);
        let (plan, want) = (Plan::new(&program).unwrap(), eager::run(&program, arguments()).map(bits));
        let kept = arguments();
        let found = pools.each_ref().map(|pool| {
            let results = pool.install(|| with_eager_helpers(|| plan.run(kept.clone())));
            results.map(bits).map_err(|error| error.to_string())
        });
        assert!(found.iter().all(|other| *other == found[0]), "seed {seed} depends on threads:\n{plan}");
        assert!(found[0].as_ref().ok() == want.as_ref().ok(), "seed {seed}:\n{program}\n{plan}");
        assert!(
            plan.run(arguments()).map(bits).ok() == want.as_ref().ok().cloned(),
            "seed {seed}, donated:\n{plan}"
        );
        streamed += usize::from(
            plan.to_string().lines().any(|line| line.starts_with("  ") && line.contains("scatter")),
        );
        failed += usize::from(want.is_err());
    }
    assert!(streamed > 75 && failed > 2, "{streamed} programs scattered in blocks, and {failed} failed");
}
