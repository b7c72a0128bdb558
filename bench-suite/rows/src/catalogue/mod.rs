//! The rows of the suite.

mod algebra;
mod arrays;
mod describe;
mod loops;
mod models;
mod parts;
mod random;
mod sweeps;

pub use describe::{Family, array};
pub use random::random;

use crate::row::Row;

/// The rows that every run has.
pub fn fixed() -> Vec<Row> {
    let rows =
        [arrays::rows(), algebra::rows(), models::rows(), loops::rows(), parts::rows(), sweeps::rows()]
            .into_iter()
            .flatten();
    // A row keeps its inputs when others are added before it.
    let seed = |row: &Row| row.id().bytes().fold(0u64, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte));
    rows.map(|row| Row { seed: seed(&row), ..row }).collect()
}
