//! The work of each row, in Abaca and as a plain loop. Abaca's is in the `benches` of the crate that it measures.

#[path = "../../../autograd/benches/rows/work/mod.rs"]
mod autograd;
mod files;
#[path = "../../../jaxpr/benches/rows/work.rs"]
mod jaxpr;
mod limits;
#[path = "../../../nn/benches/rows/work.rs"]
mod nn;
mod plain;
#[path = "../../../program/benches/rows/work.rs"]
mod program;
#[path = "../../../shape/benches/rows/work.rs"]
mod shape;
#[path = "../../../threads/benches/rows/work.rs"]
mod shares;
#[path = "../../../kernels/benches/rows/slices.rs"]
mod slices;
#[path = "../../../storage/benches/rows/work.rs"]
mod storage;
#[path = "../../../autograd/benches/rows/tensors.rs"]
mod tensors;

use std::path::Path;

pub use abaca_bench_rows::cost::{Cost, cost, is_excused, swept_operations};
use abaca_scalar::lanes::Backend;
use abaca_threads as threads;
use anyhow::Result;
pub(crate) use limits::{SMALLEST, fma, limits_of, pass};
pub use plain::has_plain_loop;

use crate::protocol::{self, Work};
use crate::row::Row;

/// A contestant that this crate holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Side {
    /// Abaca.
    Abaca,
    /// Plain Rust, for the rows that no array library has.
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
            Self::Plain => "Rust".into(),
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
    let spell = match (row.package.as_str(), row.family.as_str()) {
        (_, "files") => files::work,
        (_, "slices") => slices::spell,
        ("threads", _) => shares::spell,
        ("storage", _) => storage::spell,
        ("shape", _) => shape::spell,
        ("program", _) => program::spell,
        ("jaxpr", _) => jaxpr::spell,
        ("nn", _) => nn::spell,
        // Peers have arrays, so kernels and maths are raced through `Tensor`.
        _ => autograd::spell,
    };
    spell(row, folder)
}
