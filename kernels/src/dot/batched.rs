//! Products whose lanes run across the batch: a convolution with few features in a group, with the groups as that batch.
//!
//! Each result is one dot product, and neighbouring results read neighbouring elements of both operands. Results that
//! share their right operand, as a row of pixels does its kernel, make a register tile.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_scalar::DType;
use abaca_scalar::lanes::{Job, Lanes, Real, Simd};
use abaca_shape::{Loop, Loops};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use super::BLOCK;
use super::micro::{SPARE_ROWS, write};
use super::table::{Spacing, Table};
use crate::leaf::{Leaf, Shared, Step, byte_loops, enter, origin};
use crate::reduce::add_rows_in_order;
use crate::{Bases, Operand, Result};

/// The rows of one task: a multiple of each tile's height.
const STRIP: usize = 96;
/// With fewer tasks than this, they are also cut every two cache lines of `f32` across the lanes.
const FEW_TASKS: usize = 64;
const NARROW_TASK: usize = 32;

/// Strides are in bytes: in the left operand, the right one and the output.
#[derive(Debug)]
pub(super) struct Batched {
    origins: [isize; 3],
    outer: Loops<3>,
    /// A loop along which the right operand stays the same.
    rows: Loop<3>,
    lanes: usize,
    inner: Loops<2>,
    dtype: DType,
}

impl Batched {
    /// The plan, if all the output's axes are the batch's and the last is contiguous in all three arrays.
    pub fn new([lhs, rhs, out]: [&Operand; 3], batch: usize, inner: usize) -> Option<Self> {
        let dtype = out.dtype;
        let is_plain = matches!(dtype, DType::F32 | DType::F64) && [lhs.dtype, rhs.dtype] == [dtype; 2];
        (is_plain && out.shape().rank() == batch && lhs.shape().count() > 0).then_some(())?;
        let mut cells = byte_loops([(lhs, 0), (rhs, 0), (out, 0)], batch);
        let lanes = Some(cells.pop()).filter(|lanes| lanes.strides == [dtype.size() as isize; 3])?.extent;
        let shared = cells.iter().rposition(|step| step.strides[1] == 0);
        let others = cells.iter().enumerate().filter(|&(number, _)| Some(number) != shared);
        Some(Self {
            origins: [lhs, rhs, out].map(origin),
            outer: others.map(|(_, &step)| step).collect(),
            rows: shared.map_or(Loop::ONCE, |number| cells[number]),
            lanes,
            inner: byte_loops([(lhs, batch), (rhs, batch)], inner),
            dtype,
        })
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), on the operands that this was planned for.
    pub unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let (inner, size, strips) = (self.inner.count(), self.dtype.size(), self.rows.extent.div_ceil(STRIP));
        let (lines, blocks) = (self.outer.count() * self.rows.extent, inner.div_ceil(BLOCK));
        let vectors = lines.saturating_mul((self.lanes * size).div_ceil(32));
        let team = Team::for_work(Cost::cycles(vectors.saturating_mul(inner + 2)));
        let starts = [0, 1, 2].map(|operand| bases.get::<u8>(operand).step(1, self.origins[operand]));
        let starts = Bases(&starts);
        if lines > BLOCK || blocks < team.size() || team.size() == 1 {
            let width = if self.outer.count() * strips < FEW_TASKS { NARROW_TASK } else { self.lanes };
            let count = self.outer.count() * strips * self.lanes.div_ceil(width);
            return team.try_split(count, |tasks| {
                // SAFETY: the starts are the operands', and shares have different results.
                unsafe { self.multiply(starts, 0..blocks, (tasks, width), None) };
                Ok(())
            });
        }
        // A few long sums, such as a filter's gradient. Each thread reads only its own blocks, whose sums are then added in order.
        let (pitch, bytes) = (self.lanes * size, lines * self.lanes * size);
        let mut room = Buffer::scratch(blocks.saturating_mul(bytes))?;
        let room = Shared::new(room.bytes_mut());
        team.try_split(blocks, |own| {
            // SAFETY: each block has its own room for all the results.
            unsafe {
                self.multiply(starts, own, (0..self.outer.count() * strips, self.lanes), Some(room.start()))
            };
            Result::<_>::Ok(())
        })?;
        drop(team);
        Team::for_work(Cost::per_line(blocks * bytes, 8)).try_split(lines, |own| {
            for line in own {
                let (sums, cell) =
                    (room.start().step(line, pitch as isize), self.outer.at(line / self.rows.extent)[2]);
                let to =
                    starts.get::<u8>(2).step(1, cell).step(line % self.rows.extent, self.rows.strides[2]);
                // SAFETY: every block has written this line, and the output's lanes are contiguous.
                unsafe {
                    add_rows_in_order(self.dtype, sums, blocks - 1, bytes as isize, self.lanes);
                    to.copy_from_nonoverlapping(sums, pitch);
                }
            }
            Ok(())
        })
    }

    /// Does some blocks of some tasks, each of which is a strip of `width` lanes. Their sums are added up in the output, or
    /// else kept `apart` as `[block, outer, row, lane]`.
    ///
    /// # Safety
    /// `starts` are the operands' first elements, and no other thread touches those results.
    unsafe fn multiply(
        &self,
        starts: Bases<'_>,
        blocks: Range<usize>,
        (tasks, width): (Range<usize>, usize),
        apart: Option<*mut u8>,
    ) {
        let (size, strips, across) =
            (self.dtype.size(), self.rows.extent.div_ceil(STRIP), self.lanes.div_ceil(width));
        let mut rooms = [[MaybeUninit::uninit(); BLOCK + SPARE_ROWS]; 2];
        let mut tables = rooms.each_mut().map(|room| Table::new(room));
        // Blocks come first, so that a thread's tasks all read a block while it is in the cache.
        for number in blocks {
            let (block, [left, right]) =
                (number * BLOCK..self.inner.count().min((number + 1) * BLOCK), &mut tables);
            let left = left.get(Spacing::Operand(&self.inner, 0), &block);
            let right = right.get(Spacing::Operand(&self.inner, 1), &block);
            for task in tasks.clone() {
                let (lane, row, outer) =
                    (task % across * width, task / across % strips * STRIP, task / across / strips);
                let cell = self.outer.at(outer);
                let start = |operand: usize| {
                    let start = starts.get::<u8>(operand).step(1, cell[operand]);
                    start.step(row, self.rows.strides[operand]).step(lane, size as isize)
                };
                let mut strip = Strip {
                    lhs: start(0).step(1, left.0),
                    rhs: start(1).step(1, right.0),
                    out: start(2),
                    rows: Loop { extent: STRIP.min(self.rows.extent - row), ..self.rows },
                    lanes: width.min(self.lanes - lane),
                    inner: [&left.1[..block.len()], right.1],
                    adds: number > 0 && apart.is_none(),
                };
                if let Some(room) = apart {
                    let line = (number * self.outer.count() + outer) * self.rows.extent + row;
                    strip.out = room.step(line * self.lanes + lane, size as isize);
                    strip.rows.strides[2] = (self.lanes * size) as isize;
                }
                // SAFETY: the strip lies in the operands' layouts or in the room, and no other task has its results.
                unsafe { strip.multiply(self.dtype) }
            }
        }
    }
}

/// One block of the inner axis, for at least one row of at least one lane. Lanes are contiguous in all three arrays.
#[derive(Clone, Copy)]
pub(super) struct Strip<'a> {
    pub lhs: *const u8,
    pub rhs: *const u8,
    pub out: *mut u8,
    pub rows: Loop<3>,
    pub lanes: usize,
    /// Each inner position's offset in the left and right operands. The second table may be longer.
    pub inner: [&'a [isize]; 2],
    /// Whether the block's sums are added to the output.
    pub adds: bool,
}

/// Some rows of a strip, in tiles of `ROWS`.
struct Pass<'a, T, const ROWS: usize>(&'a Strip<'a>, Range<usize>, PhantomData<T>);

impl<T: Real, const ROWS: usize> Job for Pass<'_, T, ROWS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let (Self(strip, rows, _), lanes) = (self, <T::Vector<S>>::LANES);
        for row in rows.step_by(ROWS) {
            let mut lane = 0;
            // SAFETY: only the leaf makes a pass, of rows that its strip has; each tile ends within the lanes.
            unsafe {
                while lane + 2 * lanes <= strip.lanes {
                    strip.tile::<T::Vector<S>, ROWS, 2, true>(row, lane, lanes);
                    lane += 2 * lanes;
                }
                while lane < strip.lanes {
                    strip.tile::<T::Vector<S>, ROWS, 1, false>(row, lane, lanes.min(strip.lanes - lane));
                    lane += lanes;
                }
            }
        }
    }
}

impl Strip<'_> {
    /// # Safety
    /// As for [`Strip`], whose elements are of this type: `f32` or `f64`.
    #[inline]
    pub unsafe fn multiply(&self, dtype: DType) {
        // SAFETY: the leaf is that of the elements' type.
        unsafe { if dtype == DType::F32 { enter::<f32, _>(self) } else { enter::<f64, _>(self) } }
    }

    /// Rows past the last repeat it.
    ///
    /// # Safety
    /// As for [`Strip`]. The first row exists, and so do `len` lanes of each vector, which are all of them if `FULL`.
    #[inline(always)]
    unsafe fn tile<V: Lanes, const ROWS: usize, const VECTORS: usize, const FULL: bool>(
        &self,
        first: usize,
        lane: usize,
        len: usize,
    ) {
        let (mut lhs, mut out) = ([self.lhs; ROWS], [self.out.cast::<V::Elem>(); ROWS]);
        unrolled!(row < ROWS, {
            let number = (first + row).min(self.rows.extent - 1);
            lhs[row] = lhs[row].step(number, self.rows.strides[0]).step(lane, size_of::<V::Elem>() as isize);
            out[row] = out[row].step(number, self.rows.strides[2]).wrapping_add(lane);
        });
        let (rhs, mut sums) =
            (self.rhs.step(lane, size_of::<V::Elem>() as isize), [[V::constant(0.0); VECTORS]; ROWS]);
        // SAFETY: each row and inner position is the strip's, and each access has `len` lanes that exist.
        unsafe {
            macro_rules! load {
                ($from:expr, $vector:expr) => {{
                    let from = $from.cast::<V::Elem>().add($vector * V::LANES);
                    if FULL { V::load(from) } else { V::load_first(from, len) }
                }};
            }
            for (&left, &right) in self.inner[0].iter().zip(self.inner[1]) {
                unrolled!(v < VECTORS, row < ROWS, {
                    let factor = load!(rhs.step(1, right), v);
                    sums[row][v] = load!(lhs[row].step(1, left), v).mul_add(factor, sums[row][v]);
                });
            }
            write::<V, ROWS, VECTORS, FULL>(sums, out, std::array::from_fn(|v| v * V::LANES), self.adds, len);
        }
    }
}

impl<T: Real> Leaf<T> for Strip<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let rows = self.rows.extent;
        let tall = if rows % 6 <= 3 { rows - rows % 6 } else { rows };
        S::enter(Pass::<T, 6>(self, 0..tall, PhantomData));
        S::enter(Pass::<T, 3>(self, tall..rows, PhantomData));
    }
}
