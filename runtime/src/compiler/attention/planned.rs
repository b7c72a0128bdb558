//! Runs a head's queries as plans of attention's equations, a block at a time.
//!
//! With a causal mask of 1024 positions, each head's gradient is four small programs, of 256 queries and of 256, 512,
//! 768 and 1024 keys.

use std::ops::Range;

use abaca_kernels::{Dot, Source, Target};
use abaca_program::lower::{Attention, Masking};
use abaca_program::{Builder, List, Type};
use abaca_scalar::Op;
use abaca_shape::{Layout, Shape};
use abaca_storage::{Buffer, Cache};

use super::blocks::{Copies, Work, cut};
use crate::compiler::Plan;
use crate::{Error, Result};

/// Fewer would pack the keys more often, and more would skip fewer of them and take more memory.
const FORWARD_QUERIES: usize = 192;

static PLANS: Cache<(Attention, Masking, List<Type>), Plan> = Cache::new(32 << 20);

pub(crate) fn free_plans() {
    PLANS.clear();
}

/// The queries of a block. The keys' and values' cotangents add over the queries in a product's blocks.
pub fn step(pass: Attention) -> usize {
    if pass.is_backward { Dot::BLOCK } else { FORWARD_QUERIES }
}

impl Work<'_> {
    /// Computes some queries of a head. The first result has their rows, and the others the head's keys.
    pub fn as_plans(
        &self,
        head: usize,
        queries: Range<usize>,
        results: &mut [&mut [u8]],
        copies: &mut Copies,
        is_guarded: bool,
    ) -> Result<()> {
        let (rows, sums) = results.split_first_mut().expect("a pass has a result");
        let (row, mut rows) = (rows.len() / queries.len(), &mut **rows);
        sums.iter_mut().for_each(|sum| sum.fill(0));
        let most_keys = if is_guarded { self.keys } else { self.most_keys(head, &queries) };
        // Room for the most scores and a little more, so that the pool is not left with a workspace of each size.
        let scores =
            step(self.pass).min(self.queries) * self.masked(head, self.queries - 1).end.max(most_keys);
        let room = scores * self.dtype.size() * if self.pass.is_backward { 3 } else { 1 } / 16 * 17;
        let mut spares = sums
            .iter()
            .map(|sum| Buffer::scratch(sum.len() / self.keys * most_keys))
            .collect::<Result<List<_>, _>>()?;
        for block in cut(queries, step(self.pass)) {
            let keys = if is_guarded { 0..self.keys } else { self.masked(head, block.start) };
            let (mut types, mut arguments) = (List::new(), List::new());
            for (number, copy) in copies.iter_mut().enumerate() {
                let part = self.part(number, head, &block, &keys)?;
                let (dtype, shape) = (self.operands[number].0, part.shape().clone());
                // The keys and values are copied once, for all the blocks.
                let whole = if matches!(number, 1 | 2) {
                    self.part(number, head, &block, &(0..most_keys))?
                } else {
                    part
                };
                arguments.push(&self.dense(number, whole, copy)?.1[..shape.count() * dtype.size()]);
                types.push(Type::array(dtype, &shape)?);
            }
            let masking = if is_guarded { Masking::Guarded } else { Masking::After(keys.start) };
            let plan = PLANS.get_or_make((self.pass, masking, types), |(pass, masking, types)| {
                let plan =
                    Plan::new(&Builder::build(types, |b, operands| pass.equations(b, operands, *masking))?)?;
                let bytes = plan.bytes();
                Ok::<_, Error>((plan, bytes))
            })?;
            let own = rows.split_off_mut(..block.len() * row).expect("each block has its rows");
            let terms = spares
                .iter_mut()
                .zip(&*sums)
                .map(|(spare, sum)| &mut spare.bytes_mut()[..sum.len() / self.keys * keys.end]);
            let mut results: List<_> = [own].into_iter().chain(terms).collect();
            plan.run_with_room(&arguments, &mut results, room)?;
            for (sum, term) in sums.iter_mut().zip(&results[1..]) {
                let layout = Layout::contiguous(Shape::new(&[term.len() / self.dtype.size()])?);
                let sources = [Source::Target, Source::Array(self.dtype, &layout, term)];
                abaca_kernels::map(Op::Add, &sources, Target(self.dtype, &layout, sum))?;
            }
        }
        Ok(())
    }
}
