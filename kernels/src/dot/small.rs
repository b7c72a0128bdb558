//! Products that one call of a leaf can do, where all that could be done ahead is done by the plan.

use std::cell::Cell;
use std::mem::MaybeUninit;

use abaca_storage::Buffer;

use super::BLOCK;
use super::ahead::Ahead;
use super::micro::{Block, End, SPARE_ROWS};
use super::plan::{Feed, Product};
use super::table::{Spacing, fill};
use super::task::Matrices;
use crate::leaf::{LINE, Plane, Stage};

const MOST_ROWS: usize = 128;
/// The most multiplications. Beyond them, making tables on each run costs nothing that shows.
const MOST_WORK: usize = 1 << 19;
const STAGE_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Small {
    /// The rows' offsets in the left and the output, and the inner positions' in the left and the right.
    tables: Buffer,
    /// The stride of the right operand's rows in the stage, if it is copied there.
    staged: Option<usize>,
}

impl Small {
    #[inline]
    pub fn new(plan: &Product) -> Option<Self> {
        let [rows, inner, columns] = plan.extents;
        let is_small = rows <= MOST_ROWS
            && inner <= BLOCK
            && columns <= MOST_WORK
            && rows * inner <= MOST_WORK / columns;
        if !is_small || inner == 0 || plan.stages_output || plan.packs_left || plan.run.is_some() {
            return None;
        }
        let bytes = columns * plan.working.size();
        let in_place = plan.feed == Feed::Transposed
            || plan.feed == Feed::InPlace && (plan.working.is_float() || bytes.is_multiple_of(LINE));
        let staged = (!in_place).then(|| bytes.next_multiple_of(LINE));
        if staged.is_some_and(|stride| stride * inner > STAGE_BYTES || plan.inner.len() > 1) {
            return None;
        }
        let right =
            staged.map_or(Spacing::Operand(&plan.inner, 1), |stride| Spacing::Packed(stride as isize));
        let mut tables = Buffer::new(2 * (rows + inner + 2 * SPARE_ROWS) * size_of::<isize>()).ok()?;
        let words: &mut [isize] = bytemuck::cast_slice_mut(tables.bytes_mut());
        // SAFETY: the two types have one layout, and `fill` writes only initialised values.
        let mut room = unsafe { &mut *(std::ptr::from_mut(words) as *mut [MaybeUninit<isize>]) };
        let [left_rows, out_rows, left] = [(&plan.rows, 0), (&plan.rows, 1), (&plan.inner, 0)]
            .map(|(loops, operand)| Spacing::Operand(loops, operand));
        for (spacing, len) in [(left_rows, rows), (out_rows, rows), (left, inner), (right, inner)] {
            fill(room.split_off_mut(..len + SPARE_ROWS)?, spacing, 0..len);
        }
        Some(Self { tables, staged })
    }

    /// # Safety
    /// This was made for the plan, the matrices are the plan's, and no other thread touches that output.
    #[inline]
    pub unsafe fn multiply(&self, plan: &Product, matrices @ Matrices { lhs, rhs, out, .. }: Matrices) {
        let ([height, inner, columns], size) = (plan.extents, plan.working.size());
        let (rows, positions) =
            bytemuck::cast_slice::<u8, isize>(self.tables.bytes()).split_at(2 * (height + SPARE_ROWS));
        let (rows, positions) = (rows.split_at(height + SPARE_ROWS), positions.split_at(inner + SPARE_ROWS));
        let mut block = Block {
            lhs,
            rhs,
            out,
            height,
            rows: rows.into(),
            inner: [&positions.0[..inner], positions.1],
            runs: plan.runs([None, self.staged.map(|stride| stride as isize)], 0),
            columns,
            panel: plan.panel,
            panel_stride: (plan.panel * size) as isize,
            resume: false,
            end: End::Store,
            paused: out,
            paused_stride: 0,
            ahead: &Cell::new(Ahead::NOTHING),
        };
        // SAFETY: the tables are of these matrices, or of the stage.
        unsafe {
            match self.staged {
                None if plan.feed == Feed::Transposed => plan.multiply_transposed(
                    matrices,
                    [&rows.0[..height], &rows.1[..height]],
                    columns,
                    plan.is_far(rhs),
                ),
                None => (plan.multiply)(&block),
                Some(stride) => multiply_staged(plan, &mut block, stride),
            }
        }
    }
}

/// # Safety
/// As for [`Block`], once the right operand has been copied to rows of `stride` bytes, which fit the stage.
#[inline(never)]
unsafe fn multiply_staged(plan: &Product, block: &mut Block<'_>, stride: usize) {
    let (mut stage, [_, inner, columns], size) =
        (Stage::<STAGE_BYTES>::new(), plan.extents, plan.working.size());
    let (to, from_strides) =
        (stage.start(), [plan.inner.inner().strides[1], plan.columns.inner().strides[0]]);
    let from = std::mem::replace(&mut block.rhs, to);
    // SAFETY: the matrices are the plan's, and an output that is not staged has one loop of columns.
    unsafe {
        if columns * size < stride {
            to.write_bytes(0, inner * stride);
        }
        plan.readers[1].run(
            Plane {
                extents: [inner, columns],
                from,
                from_strides,
                to,
                to_strides: [stride as isize, size as isize],
            },
            None,
        );
        (plan.multiply)(block);
    }
}
