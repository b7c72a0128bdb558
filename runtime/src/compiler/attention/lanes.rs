//! Runs a head's queries through [`columns`](super::columns), a block at a time.
//!
//! The keys' and values' cotangents are products along the queries. Their chains pause between blocks, so the scores of
//! 32 queries are enough, where a plan holds those of all 256 in a chain.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use abaca_kernels::threads::Team;
use abaca_kernels::{Chains, Dot, Operand};
use abaca_scalar::lanes::Real;
use abaca_shape::Shape;
use abaca_storage::Buffer;
use bytemuck::cast_slice_mut;

use super::blocks::{Copies, Work, cut};
use super::columns::Block;
use crate::Result;

impl Work<'_> {
    /// Computes some queries of a head. The first result has their rows, and the others the head's keys.
    pub fn in_lanes<T: Real>(
        &self,
        head: usize,
        queries: Range<usize>,
        results: &mut [&mut [u8]],
        copies: &mut Copies,
    ) -> Result<()> {
        let most_keys = self.most_keys(head, &queries);
        let [_, key_copy, value_copy, ..] = &mut copies[..] else {
            unreachable!("there are keys and values")
        };
        let keys = self.dense(1, self.part(1, head, &queries, &(0..most_keys))?, key_copy)?;
        let values = self.dense(2, self.part(2, head, &queries, &(0..most_keys))?, value_copy)?;
        let in_place = |operand: usize, queries: &Range<usize>, keys: &Range<usize>| {
            let (dtype, _, bytes) = self.operands[operand];
            let layout = self.part(operand, head, queries, keys)?;
            Result::<_>::Ok((Operand { dtype, layout }, bytes))
        };
        let block = |queries: &Range<usize>| {
            let masked = self.masked(head, queries.start);
            let seen = |rows: &Operand| {
                Shape::new(&[masked.end, rows.shape()[1]]).map(|shape| Operand::contiguous(rows.dtype, shape))
            };
            Result::<_>::Ok(Block {
                scale: self.pass.scale,
                queries: in_place(0, queries, &masked)?,
                keys: (seen(&keys.0)?, keys.1),
                values: (seen(&values.0)?, values.1),
                mask: self.pass.is_masked.then(|| in_place(3, queries, &masked)).transpose()?,
                masked,
            })
        };
        // Room for the longest block of all, so that the pool is not left with a buffer of each size.
        let scores = self.step * self.masked(head, self.queries - 1).end.max(most_keys) * size_of::<T>();
        let (rows, sums) = results.split_first_mut().expect("a pass has a result");
        let mut rows: &mut [T] = cast_slice_mut(rows);
        let depth = rows.len() / queries.len();
        if !self.pass.is_backward {
            return block(&queries)?.attend(Buffer::scratch(scores)?.as_mut_slice()?, rows);
        }

        // Threads that have no head of their own take the next chains, which are then added in order.
        let stretches: Vec<_> = cut(queries.clone(), Dot::BLOCK).collect();
        let team = Team::of_at_most(stretches.len(), self.cost(head..head + 1));
        let workspace = |_| {
            let [of_keys, of_values] = [&keys, &values].map(|rows| Chains::new(most_keys, rows.0.shape()[1]));
            Result::<_>::Ok(([of_keys?, of_values?], Buffer::scratch(2 * scores)?))
        };
        let mut workspaces = (0..team.size()).map(workspace).collect::<Result<Vec<_>>>()?;
        sums.iter_mut().for_each(|sum| sum.fill(0));
        for wave in stretches.chunks(team.size()) {
            let shares = wave.iter().zip(&mut workspaces).map(|(stretch, workspace)| {
                Mutex::new((
                    workspace,
                    rows.split_off_mut(..stretch.len() * depth).expect("each has its rows"),
                ))
            });
            let shares: Vec<_> = shares.collect();
            team.try_run(wave.len(), |share| {
                let ((chains, room), rows) =
                    &mut *shares[share].lock().unwrap_or_else(PoisonError::into_inner);
                cut(wave[share].clone(), self.step).try_for_each(|own| {
                    let cotangent = in_place(self.operands.len() - 1, &own, &(0..0))?;
                    let rows = &mut rows[(own.start - wave[share].start) * depth..][..own.len() * depth];
                    block(&own)?.pull_back(&cotangent, room.as_mut_slice()?, rows, chains)
                })
            })?;
            drop(shares);
            for (chains, sum) in workspaces.iter_mut().flat_map(|own| own.0.iter_mut().zip([0, 1])) {
                chains.add_to(cast_slice_mut(sums[sum]))?;
            }
        }
        Ok(())
    }
}
