//! Functions of many operations, with or without their gradients, eager or compiled.

use std::path::Path;

use abaca_autograd::{Function, Parameters, Tensor, compile, scan, value_and_grad};
use abaca_nn::loss::cross_entropy;
use abaca_nn::{Adam, Dropout, Optimizer, attention};
use anyhow::Result;

use super::arrays::conv;
use super::examples::heat;
use super::{not_here, operands, samples};
use crate::protocol::Work;
use crate::row::{Mode, Operation, Row};

type F = Tensor<f32>;
type Model = fn(&[&F], &Tensor<i64>, usize) -> abaca_autograd::Result<F>;

const EPSILON: f64 = 1e-5;

fn model(operation: Operation) -> Option<Model> {
    Some(match operation {
        Operation::Softmax => |x, _, _| x[0].softmax(-1),
        Operation::LayerNorm => |x, _, _| x[0].layer_norm(x[1], x[2], EPSILON),
        Operation::Mlp => {
            |x, labels, _| cross_entropy(&((x[4].matmul(x[0])? + x[1]).relu().matmul(x[2])? + x[3]), labels)
        }
        Operation::Convnet => |x, labels, _| {
            let hidden = conv(&conv(x[3], x[0], 2)?.relu(), x[1], 2)?.relu();
            cross_entropy(&hidden.reshape([labels.size() as isize, -1])?.matmul(x[2])?, labels)
        },
        Operation::Attention => |x, _, _| {
            Ok(attention([x[0], x[1], x[2]], None, Dropout(0.0), &mut abaca_nn::Mode::Eval)?
                .square()
                .mean_all())
        },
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
        Operation::Stencil => |x, _, _| Ok(heat::step(x[0])?.square().sum_all()),
        _ => return None,
    })
}

pub(super) fn work(row: &Row, folder: &Path) -> Result<Work> {
    let (model, size) = (model(row.operation).ok_or_else(|| not_here(row))?, row.size);
    let (mut weights, labels) = operands::<f32>(row, folder)?;
    let data = weights.split_off(row.gradients);
    let value = move |weights: &Vec<F>, data: &Vec<F>, labels: &Tensor<i64>| {
        model(&weights.iter().chain(data).collect::<Vec<_>>(), labels, size)
    };
    let arguments = (weights, data, labels);
    match (row.gradients, row.mode) {
        (0, Mode::Compiled) => calling(compile(value), arguments),
        (0, _) => calling(value, arguments),
        (_, Mode::Compiled) => calling(compile(value_and_grad(value)), arguments),
        (_, _) => calling(value_and_grad(value), arguments),
    }
}

fn calling<Args: 'static>(function: impl Function<Args> + 'static, arguments: Args) -> Result<Work> {
    Work::new(move || function.apply(&arguments), |results| samples(results.tensors()))
}

/// Steps of Adam with one gradient, each giving its memory to the next.
pub(super) fn adam(row: &Row, folder: &Path) -> Result<Work> {
    type State = (F, Optimizer<Adam>);
    fn step((mut weights, mut optimizer): State, gradient: &F) -> abaca_autograd::Result<State> {
        optimizer.step(&mut weights, gradient)?;
        Ok((weights, optimizer))
    }
    let (mut x, _) = operands::<f32>(row, folder)?;
    let (gradient, weights) = (x.remove(1), x.remove(0));
    let optimizer = Optimizer::new(&weights, Adam::default(), 0.1)?;
    let compiled = (row.mode == Mode::Compiled)
        .then(|| compile(|state: &State, gradient: &F| step(state.clone(), gradient)));
    let mut state = Some((weights, optimizer));
    let call = move || {
        let before = state.take().ok_or_else(|| anyhow::anyhow!("an earlier step failed"))?;
        let after = match &compiled {
            Some(compiled) => compiled.call(before, &gradient)?,
            None => step(before, &gradient)?,
        };
        anyhow::Ok(state.insert(after).0.clone())
    };
    Work::new(call, |weights| samples([weights.into()]))
}
