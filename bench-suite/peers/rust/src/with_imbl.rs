//! The rows of trees in imbl's persistent vector.

use std::path::Path;

use anyhow::{Ok, Result};
use imbl::Vector;

use crate::protocol::{Sample, Work, read_inputs};
use crate::row::{Operation, Row, scattered};

pub fn spell(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    if row.family != "tree" {
        return Ok(vec![]);
    }
    let mut vector: Vector<f32> = read_inputs(row, folder)?.remove(0).into_iter().collect();
    let (places, one) = (scattered(row.size, vector.len()), |x: f32| Ok(vec![Sample::of(&[x], f64::from)]));
    let only = match row.operation {
        Operation::SnapshotWrite => Work::new(
            move || Ok(vector.update(vector.len() / 2, 2.0)),
            |all| Ok(vec![Sample::of(&all.into_iter().collect::<Vec<_>>(), f64::from)]),
        ),
        Operation::TreeGet => {
            Work::new(move || Ok(places.iter().filter_map(|&index| vector.get(index)).sum()), one)
        }
        Operation::TreeSet => {
            let call = move || {
                places.iter().for_each(|&index| vector[index] = index as f32);
                Ok(vector[places[1]])
            };
            Work::new(call, one)
        }
        Operation::TreeIterate => Work::new(move || Ok(vector.iter().copied().fold(f32::MIN, f32::max)), one),
        _ => return Ok(vec![]),
    };
    Ok(vec![only?])
}
