//! Functions of many operations, with or without their gradients, eager or compiled.

use std::path::Path;

use abaca_autograd::{Tensor, fori_loop, scan};
use abaca_bench_rows::{Operation, Result, Row, Work, not_here};

use super::examples::heat;
use super::tensors;

type F = Tensor<f32>;
type Model = fn(&[&F], &Tensor<i64>, usize) -> abaca_autograd::Result<F>;

const EPSILON: f64 = 1e-5;

fn model(operation: Operation) -> Option<Model> {
    Some(match operation {
        Operation::Softmax => |x, _, _| x[0].softmax(-1),
        Operation::LayerNorm => |x, _, _| x[0].layer_norm(x[1], x[2], EPSILON),
        Operation::NormGelu => {
            |x, _, _| Ok(x[0].layer_norm(x[1], x[2], EPSILON)?.gelu_tanh().square().mean_all())
        }
        Operation::Logsumexp => |x, _, _| x[0].logsumexp([0]),
        Operation::Recurrent => |x, _, _| {
            let (last, ()) = scan(x[1].clone(), x[2], |h, input| Ok(((h.matmul(x[0])? + input).tanh(), ())))?;
            Ok(last.square().mean_all())
        },
        Operation::Chain => {
            |x, _, steps| Ok((0..steps).fold(x[0].clone(), |x, _| x.sin() * &x + x).sum_all())
        }
        Operation::Burgers => |x, _, steps| {
            let step = |_, u: F| {
                let (left, right) = (u.roll(1, 0)?, u.roll(-1, 0)?);
                Ok((&left + &right - &u * 2.0) * 0.1 - &u * (right - left) * 0.01 + &u)
            };
            Ok(fori_loop(steps, x[0].clone(), step)?.square().sum_all())
        },
        Operation::Stencil => |x, _, _| Ok(heat::step(x[0])?.square().sum_all()),
        _ => return None,
    })
}

pub(super) fn work(row: &Row, folder: &Path) -> Result<Work> {
    let (model, size) = (model(row.operation).ok_or_else(|| not_here(row))?, row.size);
    tensors::model(row, folder, Box::new(move |x, labels| model(x, labels, size)))
}
