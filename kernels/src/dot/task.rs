//! One thread's part of a product: blocking for the caches, packing, and the tables that leaves read.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_shape::{Loop, Loops};
use abaca_storage::Buffer;

use super::BLOCK;
use super::halves::Least;
use super::micro::{Block, End, Runs, SPARE_ROWS};
use super::plan::{Feed, Product};
use super::reader::Factors;
use super::table::{Spacing, Table};
use crate::Result;
use crate::leaf::{LINE, Plane, Step, for_runs};

/// The rows that a leaf gets at once: a multiple of every tile's height.
pub(super) const STRIP: usize = 96;
/// The bytes of a block of the right operand, which leaves room in a small L2 cache for the next one to arrive.
const RIGHT_BYTES: usize = 128 << 10;
/// The bytes of staged output, which shares that cache.
const STAGED_BYTES: usize = 192 << 10;
/// A thread's part of an output row is near another's if it has fewer bytes.
const NEAR_THREADS: usize = 4096;
/// The rows of a streamed right operand that are read side by side, and the most bytes of each.
const STREAMS: usize = 8;
const STREAM_BYTES: usize = 4096;

/// The first elements of one batch item.
#[derive(Clone, Copy)]
pub(super) struct Matrices {
    pub lhs: *const u8,
    pub rhs: *const u8,
    pub out: *mut u8,
    /// Those of the right operand.
    pub factors: Option<Factors>,
}

/// A part of one batch item's product. No range is empty.
#[derive(Clone)]
pub(super) struct Part {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub blocks: Range<usize>,
}

/// Memory that grows to what is asked of it, and then forgets what it held.
#[derive(Default)]
struct Scratch(Buffer);

impl Scratch {
    #[inline]
    fn get(&mut self, bytes: usize) -> Result<*mut u8> {
        if self.0.len() < bytes {
            self.0 = Buffer::new(bytes)?;
        }
        Ok(self.0.bytes_mut().as_mut_ptr())
    }
}

/// The tables and scratch memory of one thread.
pub(super) struct Worker<'a> {
    plan: &'a Product,
    /// The bytes of an output row that this thread writes between those of others.
    pub own_bytes: usize,
    /// See [`Product::is_far`].
    is_far: bool,
    lhs_rows: Table<'a>,
    out_rows: Table<'a>,
    lhs_inner: Table<'a>,
    rhs_inner: Table<'a>,
    packed_inner: Table<'a>,
    left: Scratch,
    right: Scratch,
    /// The matrix, inner positions and columns that `right` holds.
    packed: (*const u8, Range<usize>, Range<usize>),
    paused: Scratch,
    staged: Scratch,
    least: Least,
}

impl Worker<'_> {
    /// Gives `work` a worker. Its tables are too large to be moved about.
    #[inline(always)]
    pub fn with<R>(plan: &Product, work: impl FnOnce(&mut Worker<'_>) -> R) -> R {
        work(&mut Worker {
            plan,
            own_bytes: usize::MAX,
            is_far: false,
            lhs_rows: Table::new(&mut [MaybeUninit::uninit(); STRIP + SPARE_ROWS]),
            out_rows: Table::new(&mut [MaybeUninit::uninit(); STRIP + SPARE_ROWS]),
            lhs_inner: Table::new(&mut [MaybeUninit::uninit(); BLOCK + SPARE_ROWS]),
            rhs_inner: Table::new(&mut [MaybeUninit::uninit(); BLOCK + SPARE_ROWS]),
            packed_inner: Table::new(&mut [MaybeUninit::uninit(); BLOCK + SPARE_ROWS]),
            left: Scratch::default(),
            right: Scratch::default(),
            packed: (std::ptr::null(), 0..0, 0..0),
            paused: Scratch::default(),
            staged: Scratch::default(),
            least: Least::default(),
        })
    }

    /// Computes a part of the output, over all blocks.
    ///
    /// # Safety
    /// The matrices and the part are the plan's, and no other thread touches that part of the output.
    #[inline]
    pub unsafe fn multiply(&mut self, matrices: Matrices, part: &Part) -> Result<()> {
        let (plan, size) = (self.plan, self.plan.working.size());
        self.is_far = plan.is_far(matrices.rhs.wrapping_add(part.columns.start));
        let most = match plan.feed {
            Feed::Streamed if plan.extents[0] > 2 => STREAM_BYTES / 2,
            Feed::Streamed => STREAM_BYTES,
            // Each stretch of columns reads all the rows, and packs them if it must.
            _ if plan.extents[1] >= BLOCK && part.rows.len() >= 4 * STRIP => 2 * RIGHT_BYTES / BLOCK,
            _ if plan.extents[1] >= plan.block => RIGHT_BYTES / plan.block,
            _ => ((2 * RIGHT_BYTES) >> plan.extents[1].next_power_of_two().ilog2()).min(4096),
        } >> size.ilog2();
        // Each block adds to the output, and each time the prefetchers would take lines from the next thread's columns.
        let is_contended = self.own_bytes < NEAR_THREADS
            && part.rows.len() * part.columns.len() * size <= STAGED_BYTES
            && part.blocks.len() > 1
            && matches!(plan.feed, Feed::Packed | Feed::InPlace);
        let mut left = part.columns.clone();
        while !left.is_empty() {
            // The last stretch may be longer, so that it is never narrow.
            let end = if left.len() < most + most / 2 { left.end } else { left.start + most };
            let columns = std::mem::replace(&mut left.start, end)..end;
            if !plan.stages_output && !is_contended {
                let out = matrices.out.step(columns.start, size as isize);
                // SAFETY: the output's columns are contiguous.
                unsafe {
                    self.accumulate(Matrices { out, ..matrices }, &Part { columns, ..part.clone() }, None)?
                };
                continue;
            }
            let stride = (columns.len() * size).next_multiple_of(LINE);
            let most = (STAGED_BYTES / stride / STRIP).max(2) * STRIP;
            let height = part.rows.len().div_ceil(part.rows.len().div_ceil(most)).next_multiple_of(24);
            let out = self.staged.get(stride * height.min(part.rows.len()))?;
            for rows in chunks(part.rows.clone(), height) {
                let part = Part { rows, columns: columns.clone(), blocks: part.blocks.clone() };
                // SAFETY: the stage has room for these rows.
                unsafe {
                    self.accumulate(Matrices { out, ..matrices }, &part, Some(stride as isize))?;
                    plan.write_out(out, stride as isize, matrices.out, &part);
                }
            }
        }
        Ok(())
    }

    /// Writes the sum of a part's blocks at `out`, which is at the part's first column. Its rows are the
    /// output's, or else they are `staged` apart from the part's first.
    ///
    /// # Safety
    /// As for `multiply`, and those rows are writable. A transposed part has all blocks and 16 columns.
    pub unsafe fn accumulate(
        &mut self,
        Matrices { lhs, rhs, out, factors }: Matrices,
        part: &Part,
        staged: Option<isize>,
    ) -> Result<()> {
        let (plan, size) = (self.plan, self.plan.working.size());
        let columns = part.columns.len();
        let in_place = rhs.step(part.columns.start, plan.columns.inner().strides[0]);
        let (left_rows, left_inner) = (Spacing::Operand(&plan.rows, 0), Spacing::Operand(&plan.inner, 0));
        let out_rows = staged.map_or(Spacing::Operand(&plan.rows, 1), Spacing::Packed);
        if plan.feed == Feed::Transposed {
            // SAFETY: the part's rows and all the inner positions are the plan's, and the tables are of them.
            unsafe {
                let (lhs, left_rows) = match plan.packs_left {
                    false => (lhs, left_rows),
                    true => {
                        let (lhs, [rows, _]) = self.pack_left(lhs, &part.rows, &(0..plan.extents[1]))?;
                        (lhs, Spacing::Packed(rows))
                    }
                };
                let (left, right) =
                    (self.lhs_rows.get(left_rows, &part.rows), self.out_rows.get(out_rows, &part.rows));
                let matrices =
                    Matrices { lhs: lhs.step(1, left.0), rhs: in_place, out: out.step(1, right.0), factors };
                plan.multiply_transposed(
                    matrices,
                    [left.1, right.1].map(|rows| &rows[..part.rows.len()]),
                    columns,
                    self.is_far,
                );
            }
            return Ok(());
        }
        // Leaves of integers read whole lines, so their columns that end amid one are packed and padded.
        let direct = match plan.feed {
            Feed::Packed => 0,
            _ if plan.working.is_float() && columns * size >= LINE => columns,
            _ => columns & !(LINE / size - 1),
        };
        let packed_columns = part.columns.start + direct..part.columns.end;
        let packed_stride = (packed_columns.len().min(plan.panel) * size).next_multiple_of(LINE) as isize;
        let paused_stride = (columns * size).next_multiple_of(LINE);
        let paused = if plan.feed == Feed::Streamed {
            self.paused.get(paused_stride * (part.rows.len() + SPARE_ROWS))?
        } else {
            out
        };

        for number in part.blocks.clone() {
            let inner = number * plan.block..plan.extents[1].min((number + 1) * plan.block);
            let end = if number == part.blocks.start { End::Store } else { End::Add };
            // SAFETY: each table is of the memory that its base points to.
            unsafe {
                let panels = self.pack_right((rhs, factors), &inner, &packed_columns, packed_stride)?;
                let ahead = Cell::new(plan.right_ahead(rhs, part, &inner));
                for rows in chunks(part.rows.clone(), STRIP) {
                    if plan.prefetched == Some(0) {
                        ahead.set(plan.left_ahead(lhs, part, &rows, &inner));
                    }
                    let (lhs, [left_rows, left_inner]) = if plan.packs_left {
                        self.pack_left(lhs, &rows, &inner)
                            .map(|(lhs, strides)| (lhs, strides.map(Spacing::Packed)))?
                    } else {
                        (lhs, [left_rows, left_inner])
                    };
                    let (left_rows, out_rows) =
                        (self.lhs_rows.get(left_rows, &rows), self.out_rows.get(out_rows, &rows));
                    let packed_step = plan.packs_left.then_some(size as isize);
                    let left_inner = self.lhs_inner.get(left_inner, &inner);
                    let mut block = Block {
                        lhs: lhs.step(1, left_rows.0).step(1, left_inner.0),
                        rhs: in_place,
                        out: out.step(1, out_rows.0).step(rows.start - part.rows.start, staged.unwrap_or(0)),
                        height: rows.len(),
                        rows: [left_rows.1, out_rows.1],
                        inner: [&left_inner.1[..inner.len()]; 2],
                        runs: plan.runs([packed_step, None], inner.start),
                        columns: direct,
                        panel: plan.panel,
                        panel_stride: (plan.panel * size) as isize,
                        resume: false,
                        end,
                        paused,
                        paused_stride: paused_stride as isize,
                        ahead: &ahead,
                    };
                    if direct > 0 {
                        let (shift, offsets) = self.rhs_inner.get(Spacing::Operand(&plan.inner, 1), &inner);
                        (block.rhs, block.inner[1]) = (in_place.step(1, shift), offsets);
                        if plan.feed == Feed::Streamed {
                            stream(plan, block)
                        } else {
                            (plan.multiply)(&block)
                        }
                    }
                    if direct < columns {
                        block.inner[1] = self.packed_inner.get(Spacing::Packed(packed_stride), &inner).1;
                        block.runs = plan.runs([packed_step, Some(packed_stride)], inner.start);
                        (block.rhs, block.panel_stride) = (panels, packed_stride * inner.len() as isize);
                        (block.out, block.columns) =
                            (block.out.step(direct, size as isize), columns - direct);
                        (plan.multiply)(&block);
                    }
                }
            }
        }
        Ok(())
    }

    /// Copies a block of the right operand into panels, whose rows are `stride` apart and end in zeros.
    ///
    /// # Safety
    /// The ranges are the plan's, in the matrix at `rhs`, and `stride` has room for a panel's columns.
    #[inline]
    unsafe fn pack_right(
        &mut self,
        (rhs, factors): (*const u8, Option<Factors>),
        inner: &Range<usize>,
        columns: &Range<usize>,
        stride: isize,
    ) -> Result<*const u8> {
        let wanted = (rhs, inner.clone(), columns.clone());
        if columns.is_empty() || self.packed == wanted {
            return self.right.get(0).map(<*mut u8>::cast_const);
        }
        let (plan, size) = (self.plan, self.plan.working.size());
        let (panels, panel_bytes) =
            ((columns.len() + plan.panel - 1) >> plan.panel.ilog2(), stride as usize * inner.len());
        let to = self.right.get(panels * panel_bytes)?;
        self.packed = wanted;
        // Long rows are read a few at a time across all the panels, so that each is one stream.
        let rows_are_long = panels > 1
            && plan.columns.inner().strides[0].unsigned_abs() < plan.inner.inner().strides[1].unsigned_abs();
        // SAFETY: the scratch has room for every panel.
        unsafe {
            if !(columns.len() * size).is_multiple_of(LINE) {
                to.add((panels - 1) * panel_bytes).write_bytes(0, panel_bytes);
            }
            for rows in chunks(inner.clone(), if rows_are_long { 2 * STREAMS } else { BLOCK }) {
                for (panel, columns) in chunks(columns.clone(), plan.panel).enumerate() {
                    let to = to.add(panel * panel_bytes).step(rows.start - inner.start, stride);
                    let sides = [(&plan.inner, 1, rows.clone()), (&plan.columns, 0, columns)];
                    for_planes(rhs.cast_mut(), sides, to, [stride, size as isize], |plane| {
                        self.pack(1, plane, factors)
                    });
                }
            }
        }
        Ok(to)
    }

    /// Copies a strip of the left operand, and gives its start and the strides of its rows and positions.
    ///
    /// # Safety
    /// The ranges are the plan's, in the matrix at `lhs`.
    #[inline(never)]
    unsafe fn pack_left(
        &mut self,
        lhs: *const u8,
        rows: &Range<usize>,
        inner: &Range<usize>,
    ) -> Result<(*const u8, [isize; 2])> {
        let (plan, size) = (self.plan, self.plan.working.size());
        let strides = [inner.len() * size, size].map(|stride| stride as isize);
        let to = self.left.get(rows.len() * inner.len() * size)?;
        let sides = [(&plan.rows, 0, rows.clone()), (&plan.inner, 0, inner.clone())];
        // SAFETY: the scratch has room for the strip.
        for_planes(lhs.cast_mut(), sides, to, strides, |plane| unsafe { self.pack(0, plane, None) });
        // A plan over words packs every strip, and after the right operand's block.
        self.least.check().map(|()| (to.cast_const(), strides))
    }

    /// # Safety
    /// As for [`Reader::run`](super::reader::Reader::run), on a plane of this operand.
    #[inline]
    unsafe fn pack(&self, operand: usize, plane: Plane, factors: Option<Factors>) {
        let reader = &self.plan.readers[operand];
        // SAFETY: each word's second element is one position of the unpaired loops after its first.
        unsafe {
            match self.plan.unpaired.as_ref().map(|inner| inner.inner().strides[operand]) {
                None => reader.run(plane, factors),
                Some(partner) => reader.run_with(plane, &|plane| self.least.pack(operand, plane, partner)),
            }
        }
    }
}

/// Multiplies a block a few inner positions at a time.
///
/// # Safety
/// As for [`Block`], which has room for its paused chains and at least one position.
unsafe fn stream(plan: &Product, block: Block<'_>) {
    let (len, streams) = (block.inner[0].len(), if block.height > 2 { 2 * STREAMS } else { STREAMS });
    for part in chunks(0..len, streams) {
        let (resume, end) = (part.start > 0, if part.end == len { block.end } else { End::Pause });
        // SAFETY: the positions are some of the block's, and a paused chain resumes where it was left.
        unsafe {
            (plan.multiply)(&Block {
                inner: block.inner.map(|offsets| &offsets[part.clone()]),
                runs: block.runs.after(part.start),
                resume,
                end,
                ..block
            })
        };
    }
}

impl Product {
    /// The runs of a block that starts at position `first`, given the step of each operand that is packed.
    #[inline(always)]
    pub fn runs(&self, packed: [Option<isize>; 2], first: usize) -> Runs {
        let Loop { extent, strides } = self.inner.inner();
        let steps = [0, 1].map(|operand| packed[operand].unwrap_or(strides[operand]));
        match self.inner.len() <= 1 || packed.iter().all(Option::is_some) {
            true => Runs { first: BLOCK, len: BLOCK, steps },
            false => Runs { first: extent.max(1), len: extent.max(1), steps }.after(first),
        }
    }

    /// Copies a part's results, in rows that are `stride` apart, to the output matrix at `out`.
    ///
    /// # Safety
    /// They are readable, the part is the plan's, and no other thread touches that part of the output.
    pub unsafe fn write_out(&self, results: *mut u8, stride: isize, out: *mut u8, part: &Part) {
        let sides = [(&self.rows, 1, part.rows.clone()), (&self.columns, 1, part.columns.clone())];
        for_planes(out, sides, results, [stride, self.working.size() as isize], |plane| {
            let Plane { extents, from, from_strides, to, to_strides } = plane;
            let back = Plane {
                extents,
                from: to,
                from_strides: to_strides,
                to: from.cast_mut(),
                to_strides: from_strides,
            };
            // SAFETY: the plane is a box of the part, from its results to its place in the output.
            unsafe { self.writer.run(back) }
        });
    }
}

/// Covers a box of a matrix with planes that go to a dense copy of it. Each side of the box is some
/// loops, which of their strides is the matrix's, and a range.
#[inline]
fn for_planes(
    matrix: *mut u8,
    [down, across]: [(&Loops<2>, usize, Range<usize>); 2],
    mut dense: *mut u8,
    to_strides: [isize; 2],
    mut visit: impl FnMut(Plane),
) {
    let from_strides = [down.0.inner().strides[down.1], across.0.inner().strides[across.1]];
    for_runs(down.0, down.2, |row, rows| {
        let mut to = dense;
        for_runs(across.0, across.2.clone(), |column, columns| {
            let from = matrix.step(1, row[down.1]).step(1, column[across.1]);
            visit(Plane { extents: [rows, columns], from, from_strides, to, to_strides });
            to = to.step(columns, to_strides[1]);
        });
        dense = dense.step(rows, to_strides[0]);
    });
}

/// Cuts a range into pieces of `most`, and a last one that may be shorter.
#[inline(always)]
fn chunks(mut range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let (start, end) = (range.start, range.end.min(range.start + most));
        range.start = end;
        (start < end).then_some(start..end)
    })
}
