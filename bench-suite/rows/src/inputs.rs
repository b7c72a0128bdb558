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
        Fill::PositiveDefinite => {
            let (side, drawn) =
                (input.stored[0], positions.map(|_| rng.f32() * 2.0 - 1.0).collect::<Vec<_>>());
            let element = |at: usize| match (at / side, at % side) {
                (row, column) if row == column => side as f32 + drawn[at],
                (row, column) => drawn[row.min(column) * side + row.max(column)],
            };
            (0..drawn.len()).map(element).collect()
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

/// The jaxpr of a scalar function of a vector, with so many equations.
pub fn jaxpr(equations: usize) -> String {
    let last = equations - 1;
    let equation = |index: usize| match index % 3 {
        0 => format!("  v{}:f32[64] = tanh v{index}\n", index + 1),
        1 => format!("  v{}:f32[64] = mul v{index} v0\n", index + 1),
        _ => format!("  v{}:f32[64] = add v{index} v{}\n", index + 1, index - 1),
    };
    let body: String = (0..last).map(equation).collect();
    format!(
        "{{ lambda ; v0:f32[64]. let\n{body}  total:f32[] = reduce_sum[axes=(0,)] v{last}\n  in (total,) }}"
    )
}
