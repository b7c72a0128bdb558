//! Trees and buffers, and sums with no tensor around them.

use abaca_kernels::{Accumulator, DType, Monoid, Reducer, View, sum};
use abaca_storage::{Buffer, History, Tree};
use anyhow::{Ok, Result};

use super::{floats, not_here, unchecked};
use crate::protocol::Work;
use crate::row::{Operation, Row};

/// `count` positions all over an array of `len` elements.
fn scattered(count: usize, len: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |step| step * 104_729 % len)
}

pub(super) fn work(row: &Row, elements: Vec<f32>) -> Result<Work> {
    let (len, size) = (elements.len(), row.size);
    let tree = || Tree::from_fn(len, |index| elements[index]);
    let (whole, total) = (|tree: Tree| floats(&tree.to_vec()?), |total: f32| floats(&[total]));
    match row.operation {
        Operation::SnapshotWrite => {
            let old = tree()?;
            let call = move || {
                let mut new = old.clone();
                new.set(0, 2.0f32).map(|()| new)
            };
            Work::new(call, whole)
        }
        Operation::TreeGet => {
            let tree = tree()?;
            let add = move |total: f32, index| Ok(total + tree.get(index)?.to::<f32>());
            unchecked(move || scattered(size, len).try_fold(0.0, &add))
        }
        Operation::TreeBuild => unchecked(move || Tree::from_fn(len, |index| elements[index])),
        Operation::TreeAdd => {
            let (left, right) = (tree()?, tree()?);
            unchecked(move || left.add(&right))
        }
        Operation::Replay => {
            let mut history = History::new(0.0f32, len)?;
            scattered(size, len).try_for_each(|index| history.write(index, elements[index]))?;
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
        Operation::SliceSum => Work::new(move || sum(&elements), total),
        Operation::StreamSum => {
            let call = move || {
                let mut accumulator = Accumulator::new(Monoid::Sum, DType::F32, 1)?;
                elements.chunks(size).try_for_each(|chunk| accumulator.feed_slice(chunk))?;
                accumulator.finish_vec::<f32>()
            };
            Work::new(call, |totals| floats(&totals))
        }
        Operation::TreeSum => {
            let tree = tree()?;
            Work::new(move || Reducer::sum().value::<f32>(&View::tree(&tree, &[len])?), total)
        }
        _ => Err(not_here(row)),
    }
}
