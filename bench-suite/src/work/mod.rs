//! The work of each row, in Abaca and as a plain loop.

mod arrays;
mod cost;
mod examples;
mod files;
mod limits;
mod models;
mod plain;
mod programs;
mod storage;

use std::path::Path;

use abaca_autograd::{AnyTensor, DType, Element, Index, Tensor};
use abaca_scalar::lanes::Backend;
use abaca_storage::threads;
use anyhow::Result;
pub use cost::{Cost, cost, is_excused};
pub(crate) use limits::{fma, limits_of, pass};
pub use plain::has_plain_loop;

use crate::protocol::{self, Sample, Work, read_inputs};
use crate::row::{Operation, Row, Type};

/// A contestant that this crate holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Side {
    /// Abaca.
    Abaca,
    /// Plain Rust, with rayon, for the rows that no array library has.
    Plain,
    /// The least that the machine must do.
    Limit,
}

impl Side {
    fn speller(self) -> fn(&Row, &Path) -> Result<Vec<Work>> {
        match self {
            Self::Abaca => |row, folder| Ok(vec![abaca(row, folder)?]),
            Self::Plain => plain::spell,
            Self::Limit => |row, _| limits::spell(row),
        }
    }

    /// Its ways to do a row whose inputs are in `folder`. Abaca has exactly one.
    pub fn spell(self, row: &Row, folder: &Path) -> Result<Vec<Work>> {
        self.speller()(row, folder)
    }

    /// Makes this process a contestant.
    pub fn serve(self) -> Result<()> {
        let version = match self {
            Self::Plain => "Rust with rayon".into(),
            _ => format!(
                "{}, {}, threads: {}",
                env!("CARGO_PKG_VERSION"),
                Backend::try_active()?,
                threads::available()
            ),
        };
        protocol::serve(version, self.speller())
    }

    /// Makes this process a contestant whose times are those of [`threads::simulate`].
    pub fn simulate(self, count: usize) -> Result<()> {
        let time = |work: &mut Work, calls: u64| {
            // One thread does the work of all, so fewer calls fill a sample.
            let made = calls.div_ceil(count as u64);
            let (result, simulation) = threads::simulate(count, || work.time(made));
            result.map(|_| simulation.time.mul_f64(calls as f64 / made as f64))
        };
        let version = format!("{count} simulated threads");
        threads::simulate(count, || protocol::serve_timed_by(time, version, self.speller())).0
    }
}

fn abaca(row: &Row, folder: &Path) -> Result<Work> {
    use Operation::*;
    match row.operation {
        Sum | Mean | Max | Argmax | Add | Multiply | Exp | Log | Sin | Sqrt | Tanh | Erf | Copy | Cumsum
        | Take | SegmentSum | Sort | Argsort | Matmul | Conv | MaxPool => arrays::work(row, folder),
        Softmax | LayerNorm | Mlp | Convnet | Attention | NormGelu | Logsumexp | Recurrent | Chain
        | Stencil => models::work(row, folder),
        Adam => models::adam(row, folder),
        Normal => arrays::normal(row),
        ReadNpy | WriteNpy | ReadSafetensors | WriteSafetensors => files::work(row, folder),
        SnapshotWrite | TreeGet | TreeBuild | TreeAdd | Replay | Allocate | SliceSum | StreamSum
        | TreeSum => storage::work(row, read_inputs(row, folder)?.remove(0)),
        BroadcastPlan | FiberPlan | SliceLayout => programs::plan(row),
        ReadJaxpr | Differentiate | Batch | Plan => programs::transformation(row),
        BlackScholes | Nbody | Heat | Mandelbrot | Pagerank | Kmeans => examples::work(row, Side::Abaca),
        Pass | Fma => Err(not_here(row)),
    }
}

fn not_here(row: &Row) -> anyhow::Error {
    anyhow::anyhow!("Abaca's side of the suite has no spelling of {}", row.id())
}

/// The operands of a row as tensors of `T`, and its input of positions if it has one.
fn operands<T: Element>(row: &Row, folder: &Path) -> Result<(Vec<Tensor<T>>, Tensor<i64>)> {
    let (mut tensors, mut positions) = (Vec::new(), Tensor::zeros([0]));
    for (input, elements) in row.inputs.iter().zip(read_inputs(row, folder)?) {
        // `from_slice` copies into Abaca's own memory, where the results of its operations would be.
        let stored = Tensor::from_slice(&elements, &input.stored)?;
        if input.dtype == Type::Index {
            positions = stored.astype();
            continue;
        }
        let every = Index::Range { start: None, stop: None, step: input.step as isize };
        tensors.push(stored.astype::<T>().slice([Index::Ellipsis, every])?.transpose(signed(&input.order))?);
    }
    Ok((tensors, positions))
}

fn signed(axes: &[usize]) -> Vec<isize> {
    axes.iter().map(|&axis| axis as isize).collect()
}

fn samples(results: impl IntoIterator<Item = AnyTensor>) -> Result<Vec<Sample>> {
    let sample = |result: AnyTensor| {
        Ok(match result.dtype() {
            DType::F32 => Sample::of(&result.typed::<f32>()?.into_vec()?, f64::from),
            _ => Sample::of(&result.convert(DType::F64)?.typed::<f64>()?.into_vec()?, f64::from),
        })
    };
    results.into_iter().map(sample).collect()
}

fn floats(elements: &[f32]) -> Result<Vec<Sample>> {
    Ok(vec![Sample::of(elements, f64::from)])
}

/// Work that no other contestant does, so that there is nothing to check it against.
fn unchecked<R, E: Into<anyhow::Error>>(call: impl FnMut() -> Result<R, E> + 'static) -> Result<Work> {
    Work::new(call, |_| Ok(Vec::new()))
}
