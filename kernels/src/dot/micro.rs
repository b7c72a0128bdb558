//! The leaf that multiplies one block of the inner axis, a register tile at a time.
//!
//! Lanes run along columns. The left operand is broadcast from wherever two tables of offsets point,
//! so it can have any layout, overlapping windows included.

use std::marker::PhantomData;

use abaca_scalar::Monoid;
use abaca_scalar::lanes::{Job, Lanes, Real, Simd, prefetch};

use crate::leaf::{LINE, Leaf, Number, Step};

/// What is done with a finished chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// It replaces the output.
    Store,
    /// It is added to the output.
    Add,
    /// It waits in `paused`, for a later call to resume.
    Pause,
}

/// Multiplies some rows by some columns, over some inner positions.
///
/// The columns lie in panels of `panel` contiguous elements, a power of two of cache lines. The right
/// operand is readable up to the end of the last column's line, counting lines from the first column.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub lhs: *const u8,
    pub rhs: *const u8,
    pub out: *mut u8,
    /// Each row's offset in the left operand, and in the output, where its columns are contiguous.
    pub rows: [&'a [isize]; 2],
    /// Each inner position's offset in the left and right operands.
    pub inner: [&'a [isize]; 2],
    pub columns: usize,
    pub panel: usize,
    pub panel_stride: isize,
    /// Whether chains start from `paused` rather than from zero.
    pub resume: bool,
    pub end: End,
    /// Unfinished chains, in rows of whole lines that are `paused_stride` apart.
    pub paused: *mut u8,
    pub paused_stride: isize,
}

impl Block<'_> {
    /// The block from `column` on, whose right operand is `rhs_offset` further.
    #[inline(always)]
    pub fn skip<T>(self, column: usize, rhs_offset: isize) -> Self {
        let size = size_of::<T>() as isize;
        Self {
            rhs: self.rhs.step(1, rhs_offset),
            out: self.out.step(column, size),
            paused: self.paused.step(column, size),
            ..self
        }
    }
}

/// A pass down the rows, with tiles of one size. It takes `block.columns` columns from each panel.
struct Pass<'a, T, const ROWS: usize, const VECTORS: usize> {
    block: &'a Block<'a>,
    rows: std::ops::Range<usize>,
    panels: usize,
    element: PhantomData<T>,
}

impl<T: Real, const ROWS: usize, const VECTORS: usize> Job for Pass<'_, T, ROWS, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let Self { block, rows, panels, .. } = self;
        let (lefts, outputs) = (&block.rows[0][..rows.end], &block.rows[1][..rows.end]);
        let mut first = rows.start;
        while first < rows.end {
            // A short tile repeats its last row, which only writes the same values twice.
            let numbers: [usize; ROWS] = std::array::from_fn(|row| (first + row).min(rows.end - 1));
            let mut lhs = [block.lhs; ROWS];
            // SAFETY: the numbers are below `rows.end`. Only `sweep` makes a pass, under its caller's promise.
            unsafe {
                unrolled!(row < ROWS, { lhs[row] = block.lhs.step(1, *lefts.get_unchecked(numbers[row])) });
                for panel in 0..panels {
                    tile::<T::Vector<S>, ROWS, VECTORS>(
                        block,
                        lhs,
                        outputs.get_unchecked(first..),
                        first,
                        panel,
                    );
                }
            }
            first += ROWS;
        }
    }
}

/// Does one tile, given the output offsets of the pass's rows from the tile's `first`.
///
/// # Safety
/// As for [`Block`]; there is such a row, and the panel has `block.columns` columns, which reach into
/// the last vector.
#[inline(always)]
unsafe fn tile<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    block: &Block<'_>,
    lhs: [*const u8; ROWS],
    outputs: &[isize],
    first: usize,
    panel: usize,
) {
    let (column, last_row) = (panel * block.panel, outputs.len() - 1);
    let rhs = block.rhs.step(panel, block.panel_stride);
    let out = block.out.cast::<V::Elem>().wrapping_add(column);
    let paused = |row: usize| {
        block
            .paused
            .step(first + row.min(last_row), block.paused_stride)
            .cast::<V::Elem>()
            .wrapping_add(column)
    };
    let mut sums = [[V::constant(0.0); VECTORS]; ROWS];
    // SAFETY: the caller's promise.
    unsafe {
        if block.resume {
            unrolled!(row < ROWS, {
                unrolled!(v < VECTORS, { sums[row][v] = V::load(paused(row).add(v * V::LANES)) })
            });
        } else if block.inner[0].len() >= 64 {
            // The chains take long enough for the output to arrive from any cache.
            for &offset in outputs.iter().take(ROWS) {
                for line in (0..VECTORS * size_of::<V>()).step_by(LINE) {
                    prefetch(out.step(1, offset).wrapping_byte_add(line));
                }
            }
        }
        for (&left, &right) in block.inner[0].iter().zip(block.inner[1]) {
            let mut columns = [V::constant(0.0); VECTORS];
            unrolled!(v < VECTORS, {
                columns[v] = V::load(rhs.step(1, right).cast::<V::Elem>().add(v * V::LANES))
            });
            unrolled!(row < ROWS, {
                let factor = V::splat(lhs[row].step(1, left).cast::<V::Elem>().read());
                unrolled!(v < VECTORS, { sums[row][v] = factor.mul_add(columns[v], sums[row][v]) });
            });
        }
        let (mut rows, last) = ([out; ROWS], block.columns - (VECTORS - 1) * V::LANES);
        if block.end == End::Pause {
            unrolled!(row < ROWS, { rows[row] = paused(row) });
        } else {
            unrolled!(row < ROWS, { rows[row] = out.step(1, *outputs.get_unchecked(row.min(last_row))) });
        }
        if last == V::LANES {
            write::<V, ROWS, VECTORS, true>(sums, rows, block.end == End::Add, last);
        } else {
            write::<V, ROWS, VECTORS, false>(sums, rows, block.end == End::Add, last);
        }
    }
}

/// Writes a tile, or adds it to what is there. All is read first, because a row may be named twice.
///
/// # Safety
/// Each row has its vectors, of which the last has `last` lanes unless `FULL`.
#[inline(always)]
unsafe fn write<V: Lanes, const ROWS: usize, const VECTORS: usize, const FULL: bool>(
    mut sums: [[V; VECTORS]; ROWS],
    rows: [*mut V::Elem; ROWS],
    add: bool,
    last: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        if add {
            unrolled!(row < ROWS, {
                unrolled!(v < VECTORS, {
                    let at = rows[row].add(v * V::LANES);
                    sums[row][v] =
                        if FULL || v + 1 < VECTORS { V::load(at) } else { V::load_first(at, last) }
                            + sums[row][v];
                });
            });
        }
        unrolled!(row < ROWS, {
            unrolled!(v < VECTORS, {
                let (at, sum) = (rows[row].add(v * V::LANES), sums[row][v]);
                if FULL || v + 1 < VECTORS { sum.store(at) } else { sum.store_first(at, last) }
            });
        });
    }
}

/// Does `block.columns` columns in each of `panels` panels, with the widest tiles that fit.
///
/// # Safety
/// As for [`Block`].
#[inline(always)]
unsafe fn sweep<S: Simd, T: Real>(mut block: Block<'_>, panels: usize) {
    let (lanes, count, roomy) = (<T::Vector<S>>::LANES, block.rows[0].len(), S::REGISTERS >= 32);
    let mut left = block.columns;
    while left > 0 {
        let vectors = match left.div_ceil(lanes) {
            8.. if count == 1 => 8,
            4.. if roomy || count <= 2 => 4,
            3 if roomy => 3,
            2.. => 2,
            _ => 1,
        };
        block.columns = left.min(vectors * lanes);
        // Tiles of the first height take all that they can fill, and the lowest that fits takes the rest.
        macro_rules! passes {
            ($vectors:literal: $tall:literal $($low:literal)*) => {{
                let mut split = count;
                $(if (1..=$low).contains(&(count % $tall)) { split = count - count % $tall; })*
                passes!(@run $tall $vectors, 0..split);
                $(if count - split <= $low {
                    passes!(@run $low $vectors, std::mem::replace(&mut split, count)..count);
                })*
                let _ = &mut split;
            }};
            (@run $rows:literal $vectors:literal, $range:expr) => {
                let rows = $range;
                if !rows.is_empty() {
                    S::enter(Pass::<T, $rows, $vectors> { block: &block, rows, panels, element: PhantomData });
                }
            };
        }
        match vectors {
            8 => passes!(8: 1),
            4 if const { S::REGISTERS >= 32 } => passes!(4: 6 1 2 4),
            4 => passes!(4: 2 1),
            3 if const { S::REGISTERS >= 32 } => passes!(3: 8 2 4),
            2 if const { S::REGISTERS >= 32 } => passes!(2: 8 2 4),
            2 => passes!(2: 6 2 4),
            _ => passes!(1: 8 2),
        }
        left -= block.columns;
        block = block.skip::<T>(block.columns, (block.columns * size_of::<T>()) as isize);
    }
}

/// Floats of type `T`.
impl<T: Real> Leaf<[T; 1]> for Block<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let whole = self.columns >> self.panel.ilog2();
        let rest = self.skip::<T>(whole * self.panel, self.panel_stride.wrapping_mul(whole as isize));
        let parts = [
            (Self { columns: self.panel, ..*self }, whole),
            (Self { columns: self.columns - whole * self.panel, ..rest }, 1),
        ];
        for (block, panels) in parts {
            if panels > 0 {
                // SAFETY: the caller's promise.
                unsafe { sweep::<S, T>(block, panels) };
            }
        }
    }
}

/// Wrapping integers of type `T`, in panels of one line. Their chains are never paused.
impl<T: Number> Leaf<(T,)> for Block<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let panel = LINE / size_of::<T>();
        for (&left, &output) in self.rows[0].iter().zip(self.rows[1]) {
            for first in (0..self.columns).step_by(panel) {
                let (lhs, rhs) = (self.lhs.step(1, left), self.rhs.step(first / panel, self.panel_stride));
                let mut sums = [T::default(); 16];
                // SAFETY: the caller's promise.
                unsafe {
                    for (&left, &right) in self.inner[0].iter().zip(self.inner[1]) {
                        let (factor, columns) =
                            (lhs.step(1, left).cast::<T>().read(), rhs.step(1, right).cast::<T>());
                        for (i, sum) in sums[..panel].iter_mut().enumerate() {
                            *sum = sum
                                .combine(factor.combine(columns.add(i).read(), Monoid::Product), Monoid::Sum);
                        }
                    }
                    for (i, &sum) in sums[..panel.min(self.columns - first)].iter().enumerate() {
                        let to = self.out.step(1, output).cast::<T>().add(first + i);
                        to.write(if self.end == End::Add {
                            to.read().combine(sum, Monoid::Sum)
                        } else {
                            sum
                        });
                    }
                }
            }
        }
    }
}
