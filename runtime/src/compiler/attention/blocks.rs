//! Finds the operands of a head's blocks of queries, and the keys that each block sees.

use std::ops::Range;

use abaca_kernels::threads::Cost;
use abaca_kernels::{Source, Target};
use abaca_program::lower::Attention;
use abaca_scalar::DType;
use abaca_shape::{Layout, Shape};
use abaca_storage::Buffer;

use super::{Operand, mask};
use crate::Result;

/// For plans, a block's keys are rounded up to one of this many counts for each doubling, so that few serve all.
const COUNTS_PER_DOUBLING: usize = 8;

/// A matrix and the buffer that it lies in.
pub type Matrix<'a> = (abaca_kernels::Operand, &'a [u8]);

/// A dense copy of some of an operand's rows, and where they are from.
pub type Copy = (Buffer, Option<Layout>);
/// One for each operand.
pub type Copies = Vec<Copy>;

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
    /// Whether the blocks have their queries in lanes, and need no plan.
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

    /// The block of a query is computed on the keys up to the end of this range, and masks those in it.
    pub fn masked(&self, head: usize, query: usize) -> Range<usize> {
        if !self.pass.is_masked {
            return 0..self.keys;
        }
        let (mask, rank) = (self.operands[3].1, self.batch.rank());
        let matrix =
            self.locate(mask, head, |axis| mask.shape()[axis + 1..rank].iter().product::<usize>() as isize);
        let (rows, columns) = (mask.shape()[rank], mask.shape()[rank + 1]);
        let blocks = rows.div_ceil(self.step);
        let Range { start, end } = self.edges[matrix as usize * blocks + (query / self.step).min(blocks - 1)];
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

    /// The rows and columns of an operand's matrix that some queries read, given the keys that they mask.
    pub fn part(
        &self,
        operand: usize,
        head: usize,
        queries: &Range<usize>,
        keys: &Range<usize>,
    ) -> Result<Layout> {
        let (layout, rank) = (self.operands[operand].1, self.batch.rank());
        let (rows, columns) = (layout.shape()[rank], layout.shape()[rank + 1]);
        let (first, rows) = match operand {
            1 | 2 => (0, keys.end),
            _ if rows == 1 => (0, 1),
            _ => (queries.start, queries.len()),
        };
        let columns =
            if operand == 3 && self.pass.is_masked { keys.start..columns.min(keys.end) } else { 0..columns };
        let start = self.locate(layout, head, |axis| layout.strides()[axis])
            + first as isize * layout.strides()[rank]
            + columns.start as isize * layout.strides()[rank + 1];
        let start = layout.offset().wrapping_add_signed(start);
        Ok(Layout::new(Shape::new(&[rows, columns.len()])?, &layout.strides()[rank..], start)?)
    }

    /// The keys that any of these queries' blocks is computed on.
    pub fn most_keys(&self, head: usize, queries: &Range<usize>) -> usize {
        queries.clone().step_by(self.step).map(|first| self.masked(head, first).end).fold(0, usize::max)
    }

    /// A row of keys and values costs its multiplications, and at least its reading.
    pub fn cost(&self, heads: Range<usize>) -> Cost {
        let blocks =
            heads.flat_map(|head| (0..self.queries).step_by(self.step).map(move |first| (head, first)));
        let seen = blocks.map(|(head, first)| self.masked(head, first).end).fold(0, usize::saturating_add);
        let widths: usize =
            self.operands[1..3].iter().map(|rows| rows.1.shape()[self.batch.rank() + 1]).sum();
        Cost::cycles(seen.saturating_mul(widths * (self.queries.min(self.step) + 8)) / 16)
    }

    /// A part of an operand in row-major order. It is copied unless it lies so, or starts the last copy.
    pub fn dense<'b>(
        &'b self,
        operand: usize,
        part: Layout,
        (copy, copied): &'b mut Copy,
    ) -> Result<Matrix<'b>> {
        let (dtype, _, bytes) = self.operands[operand];
        let (start, len) = (part.offset() * dtype.size(), part.shape().count() * dtype.size());
        let dense = abaca_kernels::Operand::contiguous(dtype, part.shape().clone());
        if part.is_contiguous() {
            return Ok((dense, bytes.get(start..start + len).unwrap_or_default()));
        }
        let holds = |old: &Layout| {
            (old.offset(), old.shape()[1]) == (part.offset(), part.shape()[1])
                && old.shape()[0] >= part.shape()[0]
        };
        if !copied.as_ref().is_some_and(holds) {
            if copy.len() < len {
                *copy = Buffer::scratch(len)?;
            }
            abaca_kernels::copy(
                Source::Array(dtype, &part, bytes),
                Target(dtype, &dense.layout, copy.bytes_mut()),
            )?;
            *copied = Some(part);
        }
        Ok((dense, &copy.bytes()[..len]))
    }
}

/// Cuts a range into pieces of `step`, and a last one that may be shorter.
pub fn cut(range: Range<usize>, step: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    range.clone().step_by(step).map(move |first| first..range.end.min(first + step))
}
