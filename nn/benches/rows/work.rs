//! Networks and an optimiser.

use std::path::Path;

use abaca_autograd::{Tensor, compile};
use abaca_bench_rows::{Mode, Operation, Result, Row, Work, anyhow, not_here};
use abaca_nn::loss::cross_entropy;
use abaca_nn::{Adam, Dropout, Optimizer, attention};

use super::tensors::{self, conv, operands, samples};

type F = Tensor<f32>;

pub fn spell(row: &Row, folder: &Path) -> Result<Work> {
    let network: fn(&[&F], &Tensor<i64>) -> abaca_autograd::Result<F> = match row.operation {
        Operation::Mlp => {
            |x, labels| cross_entropy(&((x[4].matmul(x[0])? + x[1]).relu().matmul(x[2])? + x[3]), labels)
        }
        Operation::Convnet => |x, labels| {
            let hidden = conv(&conv(x[3], x[0], 2)?.relu(), x[1], 2)?.relu();
            cross_entropy(&hidden.reshape([labels.size() as isize, -1])?.matmul(x[2])?, labels)
        },
        Operation::Attention => |x, _| {
            Ok(attention([x[0], x[1], x[2]], None, Dropout(0.0), &mut abaca_nn::Mode::Eval)?
                .square()
                .mean_all())
        },
        Operation::Adam => return adam(row, folder),
        _ => return Err(not_here(row)),
    };
    tensors::model(row, folder, Box::new(network))
}

/// Steps of Adam with one gradient, each giving its memory to the next.
fn adam(row: &Row, folder: &Path) -> Result<Work> {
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
