//! The elements of a row's inputs, drawn once and read by every contestant.

use std::path::Path;

use anyhow::{Context, Result};
use fastrand::Rng;

use crate::protocol::input_path;
use crate::row::{Fill, Input, Row};

fn draw(input: &Input, rng: &mut Rng) -> Vec<f32> {
    let positions = 0..input.stored.iter().product();
    match input.fill {
        Fill::Between(low, high) => positions.map(|_| low + rng.f32() * (high - low)).collect(),
        Fill::Below(bound) => positions.map(|_| rng.usize(..bound) as f32).collect(),
        Fill::Distinct => {
            let mut elements: Vec<_> = positions.map(|position: usize| position as f32).collect();
            rng.shuffle(&mut elements);
            elements
        }
    }
}

/// Writes the inputs of `row` into `folder`.
pub fn write_inputs(row: &Row, folder: &Path) -> Result<()> {
    let mut rng = Rng::with_seed(row.seed);
    for (index, input) in row.inputs.iter().enumerate() {
        let bytes: Vec<_> = draw(input, &mut rng).into_iter().map(f32::to_le_bytes).collect();
        let path = input_path(folder, index);
        // A new file, because some file systems flush one that is truncated and written again.
        let _ = std::fs::remove_file(&path);
        std::fs::write(&path, bytes.as_flattened())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
