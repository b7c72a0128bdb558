//! The rows of Abaca's benchmarks, as data. This crate needs none of Abaca's, so each of those can time its own rows
//! under criterion, and the suite can race them all.
#![forbid(unsafe_code)]

pub mod catalogue;
pub mod cost;
#[cfg(feature = "criterion")]
pub mod harness;
pub mod inputs;
pub mod protocol;
pub mod row;

pub use anyhow::{self, Result};
pub use protocol::{Sample, Work, read_inputs};
pub use row::{Mode, Operation, Row, Type};

/// The error of a contestant that is handed a row which it does not do.
pub fn not_here(row: &Row) -> anyhow::Error {
    anyhow::anyhow!("there is no spelling of {} here", row.id())
}

/// The results of a row that gives one array of `f32`.
pub fn floats(elements: &[f32]) -> Result<Vec<Sample>> {
    Ok(vec![Sample::of(elements, f64::from)])
}

/// Work that no other contestant does, so that there is nothing to check it against.
pub fn unchecked<R, E: Into<anyhow::Error>>(call: impl FnMut() -> Result<R, E> + 'static) -> Result<Work> {
    Work::new(call, |_| Ok(Vec::new()))
}
