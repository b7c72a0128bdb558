//! What processes say to each other in a step.
//!
//! 1. Each tells the others whether its shards succeeded, and what it takes the step to be.
//! 2. Each is sent one slice of every subtree's sum, and finishes the tree for that slice.
//! 3. Each sends its finished slice to all the others.
//!
//! With one subtree each, `p` processes so send `2(p - 1)/p` gradients each, as a ring all-reduce does.

use std::ops::Range;

use abaca_autograd::{AnyTensor, Array, Error, Op, Result};

use super::part::{Part, piece};
use super::tree::{self, Node, part_of};
use crate::ensure;

/// Processes that train one model together. `abaca-mpi` has one over MPI.
pub trait Processes {
    /// This process's number, from 0.
    fn rank(&self) -> usize;

    /// How many there are.
    fn count(&self) -> usize;

    /// Sends and receives messages, each given with another process's rank. All the processes call it at the same
    /// point. Messages between two of them arrive in order, and have the length that is expected.
    ///
    /// # Errors
    /// If a process is lost.
    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()>;
}

/// One process, which has nobody to talk to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Alone;

impl Processes for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn count(&self) -> usize {
        1
    }

    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        ensure!(sends.is_empty() && receives.is_empty(), "exchange", "there is no other process");
        Ok(())
    }
}

/// What must be the same on every process.
#[derive(Default)]
pub(super) struct Claims {
    pub shards: u64,
    /// A hash of names, types, shapes and settings.
    pub outline: u64,
    /// A hash of the learning rate and the generator.
    pub progress: u64,
    /// A hash of every tensor, or 0 if they are known to agree.
    pub elements: u64,
}

/// The others' ranks, starting from the next, so that they do not all send to the same one first.
fn others(processes: &(impl Processes + ?Sized)) -> impl Iterator<Item = usize> + Clone {
    (processes.rank() + 1..processes.count()).chain(0..processes.rank())
}

/// This process's result, if every process has one and all claim the same.
pub(super) fn agree<T>(processes: &(impl Processes + ?Sized), own: Result<(T, Claims)>) -> Result<T> {
    const MATTERS: [&str; 4] = [
        "the number of shards",
        "the model's shapes or settings",
        "the learning rate or the generator",
        "the weights or the optimiser's state",
    ];
    let ours = match &own {
        Ok((_, claims)) => [1, claims.shards, claims.outline, claims.progress, claims.elements],
        Err(_) => [0; 5],
    }
    .map(u64::to_le_bytes);
    let mut heard: Vec<_> = others(processes).map(|rank| (rank, ours)).collect();
    let sends: Vec<_> = others(processes).map(|rank| (rank, ours.as_flattened())).collect();
    let mut receives: Vec<_> =
        heard.iter_mut().map(|(rank, words)| (*rank, words.as_flattened_mut())).collect();
    let exchanged = processes.exchange(&sends, &mut receives);
    let (result, _) = own?;
    exchanged?;
    for (rank, theirs) in heard {
        match (0..ours.len()).find(|&word| theirs[word] != ours[word]) {
            None => {}
            Some(0) => {
                return Err(Error::invalid("shards", format_args!("the step failed on process {rank}")));
            }
            Some(word) => {
                let (own, matter) = (processes.rank(), MATTERS[word - 1]);
                return Err(Error::invalid(
                    "shards",
                    format_args!("processes {own} and {rank} disagree on {matter}"),
                ));
            }
        }
    }
    Ok(result)
}

/// The sum of all the shards, given the sums of this process's subtrees.
pub(super) fn all_reduce(
    processes: &(impl Processes + ?Sized),
    shards: usize,
    mut own: Vec<Part>,
) -> Result<Part> {
    let (rank, count) = (processes.rank(), processes.count());
    if count == 1 {
        return Ok(own.remove(0));
    }
    let slice = |vector: &AnyTensor, owner| part_of(vector.shape().count(), owner, count);
    let cut =
        |vector: &AnyTensor, owner| piece(vector, slice(vector, owner).start, &[slice(vector, owner).len()]);
    let room = |like: &AnyTensor| Array::allocate(like.dtype(), like.shape().clone());

    // Each process's subtrees, with room for our slice of their vectors.
    let mut slices = Vec::new();
    for (owner, node) in others(processes)
        .flat_map(|owner| tree::owned(shards, owner, count).into_iter().map(move |node| (owner, node)))
    {
        slices.push((
            owner,
            node,
            own[0].vectors.iter().map(|vector| room(&cut(vector, rank)?)).collect::<Result<Vec<_>>>()?,
        ));
    }
    for vector in own.iter_mut().flat_map(|part| &mut part.vectors) {
        *vector = vector.array()?.clone().into_contiguous()?.into();
    }
    let mut sends = Vec::new();
    for (other, vector) in others(processes)
        .flat_map(|other| own.iter().flat_map(|part| &part.vectors).map(move |vector| (other, vector)))
    {
        sends.push((other, &bytes(vector)?[in_bytes(slice(vector, other), vector)]));
    }
    let receives = slices
        .iter_mut()
        .flat_map(|(owner, _, arrays)| arrays.iter_mut().map(|array| (*owner, bytes_mut(array))));
    processes.exchange(&sends, &mut receives.collect::<Vec<_>>())?;

    let mut known: Vec<(Node, Vec<AnyTensor>)> = slices
        .into_iter()
        .map(|(_, node, arrays)| (node, arrays.into_iter().map(AnyTensor::from).collect()))
        .collect();
    for (node, part) in tree::owned(shards, rank, count).into_iter().zip(&own) {
        known.push((node, part.vectors.iter().map(|vector| cut(vector, rank)).collect::<Result<_>>()?));
    }
    let mut take =
        |node| known.iter().position(|(known, _)| *known == node).map(|index| Ok(known.swap_remove(index).1));
    let plus = |left: Vec<AnyTensor>, right: Vec<AnyTensor>| {
        left.into_iter().zip(right).map(|(x, y)| x.into_zip(Op::Add, y)).collect()
    };
    let finished = Node::root(shards).sum(&mut take, &plus)?;

    let mut total = own.swap_remove(0);
    let mut wholes = total.vectors.iter().map(room).collect::<Result<Vec<_>>>()?;
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for ((whole, like), finished) in wholes.iter_mut().zip(&total.vectors).zip(&finished) {
        let mut rest = bytes_mut(whole);
        for owner in 0..count {
            let part = rest
                .split_off_mut(..in_bytes(slice(like, owner), like).len())
                .expect("the slices make the whole");
            if owner == rank { part.copy_from_slice(bytes(finished)?) } else { receives.push((owner, part)) }
        }
        let ours = bytes(finished)?;
        sends.extend(others(processes).map(|other| (other, ours)));
    }
    processes.exchange(&sends, &mut receives)?;
    total.vectors = wholes.into_iter().map(AnyTensor::from).collect();
    Ok(total)
}

fn in_bytes(elements: Range<usize>, vector: &AnyTensor) -> Range<usize> {
    elements.start * vector.dtype().size()..elements.end * vector.dtype().size()
}

fn bytes(vector: &AnyTensor) -> Result<&[u8]> {
    Ok(vector.array()?.contiguous_bytes()?.expect("a vector is made contiguous before it is sent"))
}

fn bytes_mut(array: &mut Array) -> &mut [u8] {
    let len = array.shape().count() * array.dtype().size();
    &mut array.bytes_mut().expect("nothing else holds a new array")[..len]
}
