//! Trees and buffers.

use std::path::Path;

use abaca_bench_rows::anyhow::Ok;
use abaca_bench_rows::row::scattered;
use abaca_bench_rows::{Operation, Result, Row, Work, floats, not_here, read_inputs, unchecked};
use abaca_storage::{Buffer, History, Tree, TypedTree};

pub fn spell(row: &Row, folder: &Path) -> Result<Work> {
    let elements = read_inputs(row, folder)?.remove(0);
    let (len, places) = (elements.len(), scattered(row.size, elements.len()));
    let (mut tree, one) = (TypedTree::from_fn(len, |index| elements[index])?, |x: f32| floats(&[x]));
    match row.operation {
        Operation::SnapshotWrite => {
            let call = move || {
                let mut new = tree.clone();
                new.set(len / 2, 2.0).map(|()| new)
            };
            Work::new(call, |tree| floats(&tree.to_vec()?))
        }
        Operation::TreeGet => {
            Work::new(move || Ok(places.iter().filter_map(|&index| tree.get(index)).sum()), one)
        }
        Operation::TreeSet => {
            let call = move || {
                places.iter().try_for_each(|&index| tree.set(index, index as f32))?;
                Ok(tree.get(places[1]).unwrap_or_default())
            };
            Work::new(call, one)
        }
        Operation::TreeIterate => Work::new(move || Ok(tree.iter().fold(f32::MIN, f32::max)), one),
        Operation::TreeBuild => unchecked(move || Tree::from_fn(len, |index| elements[index])),
        Operation::TreeAdd => {
            let other = Tree::from_fn(len, |index| elements[index])?;
            unchecked(move || tree.as_untyped().add(&other))
        }
        Operation::Replay => {
            let mut history = History::new(0.0f32, len)?;
            places.into_iter().try_for_each(|index| history.write(index, elements[index]))?;
            unchecked(move || history.replay())
        }
        Operation::Allocate => {
            let call = move || {
                let mut buffer = Buffer::new(len * size_of::<f32>())?;
                buffer.as_mut_slice()?.fill(1.0f32);
                Ok(buffer)
            };
            Work::new(call, |buffer| floats(buffer.as_slice()?))
        }
        _ => Err(not_here(row)),
    }
}
