//! Finds the operands of a head's blocks, and computes the blocks.
//!
//! Those that [`columns`] does not take run as plans. With a causal mask of 1024 positions, each head's gradient is four
//! small programs, of 256 queries and of 256, 512, 768 and 1024 keys.

use std::ops::Range;

use abaca_kernels::{Source, Target};
use abaca_program::lower::{Attention, Masking};
use abaca_program::{Builder, List, Type};
use abaca_scalar::{DType, Op};
use abaca_shape::{Layout, Shape};
use abaca_storage::{Buffer, Cache};

use super::{Operand, columns, mask};
use crate::compiler::Plan;
use crate::{Error, Result};

/// The keys of a block are rounded up to one of this many counts for each doubling, so that few plans serve all.
const COUNTS_PER_DOUBLING: usize = 8;

static PLANS: Cache<(Attention, Masking, List<Type>), Plan> = Cache::new(32 << 20);

pub(crate) fn free_plans() {
    PLANS.clear();
}

/// For each operand, a dense copy of some rows, and where they are from.
pub type Copies = Vec<(Buffer, Option<Layout>)>;

pub struct Work<'a> {
    pub pass: Attention,
    pub operands: &'a [Operand<'a>],
    pub batch: Shape,
    pub dtype: DType,
    pub queries: usize,
    /// The queries of a block.
    pub step: usize,
    pub keys: usize,
    /// See [`mask::edges`].
    pub edges: Vec<Range<usize>>,
    /// Whether [`columns`] computes the blocks, with no plan.
    pub is_in_lanes: bool,
}

impl Work<'_> {
    /// The sum of a head's position along each axis of the batch times a step, less the axes that `layout` stretches.
    fn locate(&self, layout: &Layout, mut head: usize, step: impl Fn(usize) -> isize) -> isize {
        let position = |axis: usize| {
            let position = head % self.batch[axis];
            head /= self.batch[axis];
            if layout.shape()[axis] == 1 { 0 } else { position as isize * step(axis) }
        };
        (0..self.batch.rank()).rev().map(position).sum()
    }

    /// A block is computed on the keys up to the end of this range, and masks those in it.
    pub fn masked(&self, head: usize, block: usize) -> Range<usize> {
        if !self.pass.is_masked {
            return 0..self.keys;
        }
        let (mask, rank) = (self.operands[3].1, self.batch.rank());
        let matrix =
            self.locate(mask, head, |axis| mask.shape()[axis + 1..rank].iter().product::<usize>() as isize);
        let (rows, columns) = (mask.shape()[rank], mask.shape()[rank + 1]);
        let blocks = rows.div_ceil(self.step);
        let Range { start, end } = self.edges[matrix as usize * blocks + block.min(blocks - 1)];
        if self.is_in_lanes && columns > 1 {
            return start.min(end)..end.max(1);
        }
        let rounded = |keys: usize| {
            keys.max(1).next_multiple_of(((1 << keys.max(1).ilog2()) / COUNTS_PER_DOUBLING).max(mask::RUN))
        };
        let end = rounded(if columns == 1 { end * self.keys } else { end }).min(self.keys);
        // A mask of one row or column is too small to be worth more plans.
        if rows.min(columns) == 1 { 0..end } else { end.saturating_sub(rounded(end - start))..end }
    }

    /// The rows and columns of an operand's matrix that a block of queries reads, given the keys that it masks.
    fn part(&self, operand: usize, head: usize, block: usize, keys: &Range<usize>) -> Result<Layout> {
        let (layout, rank, first) = (self.operands[operand].1, self.batch.rank(), block * self.step);
        let (rows, columns) = (layout.shape()[rank], layout.shape()[rank + 1]);
        let (first, rows) = match operand {
            1 | 2 => (0, keys.end),
            _ if rows == 1 => (0, 1),
            _ => (first, self.step.min(rows - first)),
        };
        let columns =
            if operand == 3 && self.pass.is_masked { keys.start..columns.min(keys.end) } else { 0..columns };
        let start = self.locate(layout, head, |axis| layout.strides()[axis])
            + first as isize * layout.strides()[rank]
            + columns.start as isize * layout.strides()[rank + 1];
        let start = layout.offset().wrapping_add_signed(start);
        Ok(Layout::new(Shape::new(&[rows, columns.len()])?, &layout.strides()[rank..], start)?)
    }

    /// Computes some blocks of a head. The first result has their rows, and the others the head's keys.
    pub fn blocks(
        &self,
        head: usize,
        blocks: Range<usize>,
        results: &mut [&mut [u8]],
        copies: &mut Copies,
        is_guarded: bool,
    ) -> Result<()> {
        let (rows, sums) = results.split_first_mut().expect("a pass has a result");
        let row = rows.len() / (self.queries.min(blocks.end * self.step) - blocks.start * self.step);
        sums.iter_mut().for_each(|sum| sum.fill(0));
        let mut rows = &mut **rows;
        let keys_of = |block: usize| if is_guarded { 0..self.keys } else { self.masked(head, block) };
        let most_keys = blocks.clone().map(|block| keys_of(block).end).fold(0, usize::max);
        // Room for the most scores and a little more, so that the pool is not left with a workspace of each size.
        let longest = self.masked(head, self.queries.div_ceil(self.step) - 1).end.max(most_keys);
        let scores = self.step.min(self.queries) * longest;
        let room = scores * self.dtype.size() * if self.pass.is_backward { 3 } else { 1 } / 16 * 17;
        let is_in_lanes = self.is_in_lanes && !is_guarded;
        copies.resize_with(self.operands.len(), Default::default);
        let mut spares = sums
            .iter()
            .map(|sum| Buffer::scratch(sum.len() / self.keys * most_keys))
            .collect::<Result<List<_>, _>>()?;
        for block in blocks {
            let keys = keys_of(block);
            let mut arguments = List::new();
            for ((number, &(dtype, _, bytes)), (copy, copied)) in
                self.operands.iter().enumerate().zip(&mut *copies)
            {
                let mut part = self.part(number, head, block, &keys)?;
                if is_in_lanes && !matches!(number, 1 | 2) {
                    arguments.push((abaca_kernels::Operand { dtype, layout: part }, bytes));
                    continue;
                }
                let (start, len) = (part.offset() * dtype.size(), part.shape().count() * dtype.size());
                let dense = abaca_kernels::Operand::contiguous(dtype, part.shape().clone());
                if part.is_contiguous() {
                    arguments.push((dense, bytes.get(start..start + len).unwrap_or_default()));
                    continue;
                }
                // The keys and values are copied once, for all the blocks.
                if matches!(number, 1 | 2) {
                    part = self.part(number, head, block, &(0..most_keys))?;
                }
                let holds = |old: &Layout| {
                    (old.offset(), old.shape()[1]) == (part.offset(), part.shape()[1])
                        && old.shape()[0] >= part.shape()[0]
                };
                if !copied.as_ref().is_some_and(holds) {
                    if copy.len() < part.shape().count() * dtype.size() {
                        *copy = Buffer::scratch(part.shape().count() * dtype.size())?;
                    }
                    let dense = Layout::contiguous(part.shape().clone());
                    abaca_kernels::copy(
                        Source::Array(dtype, &part, bytes),
                        Target(dtype, &dense, copy.bytes_mut()),
                    )?;
                    *copied = Some(part);
                }
                arguments.push((dense, &copy.bytes()[..len]));
            }
            let own =
                rows.split_off_mut(..rows.len().min(self.step * row)).expect("no more is taken than is left");
            if is_in_lanes {
                let mut scores = Buffer::scratch(self.step * longest * self.dtype.size())?;
                columns::attend(self.pass.scale, &arguments, &keys, scores.bytes_mut(), own)?;
                continue;
            }
            let types = arguments.iter().map(|(operand, _)| Type::array(operand.dtype, operand.shape()));
            let types = types.collect::<Result<List<_>, _>>()?;
            let arguments: List<_> = arguments.iter().map(|argument| argument.1).collect();
            let masking = if is_guarded { Masking::Guarded } else { Masking::After(keys.start) };
            let plan = PLANS.get_or_make((self.pass, masking, types), |(pass, masking, types)| {
                let plan =
                    Plan::new(&Builder::build(types, |b, operands| pass.equations(b, operands, *masking))?)?;
                let bytes = plan.bytes();
                Ok::<_, Error>((plan, bytes))
            })?;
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
