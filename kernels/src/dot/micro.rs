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
        let block = self.block;
        for first in self.rows.clone().step_by(ROWS) {
            // A short tile repeats its last row, and does not write the repeats.
            let live = ROWS.min(self.rows.end - first);
            let mut lhs = [block.lhs; ROWS];
            for (row, lhs) in lhs.iter_mut().enumerate() {
                *lhs = lhs.step(1, block.rows[0][first + row.min(live - 1)]);
            }
            for panel in 0..self.panels {
                // SAFETY: only `sweep` makes a pass, under its caller's promise.
                unsafe { tile::<T::Vector<S>, ROWS, VECTORS>(block, lhs, first, live, panel) };
            }
        }
    }
}

/// # Safety
/// As for [`Block`]; `live` rows from `first` exist, and the panel has `block.columns` columns, which
/// reach into the last vector.
#[inline(always)]
unsafe fn tile<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    block: &Block<'_>,
    lhs: [*const u8; ROWS],
    first: usize,
    live: usize,
    panel: usize,
) {
    let column = panel * block.panel;
    let rhs = block.rhs.step(panel, block.panel_stride);
    let paused = block.paused.step(first, block.paused_stride).cast::<V::Elem>().wrapping_add(column);
    let outputs = &block.rows[1][first..first + live];
    let out = block.out.cast::<V::Elem>().wrapping_add(column);
    let mut sums = [[V::constant(0.0); VECTORS]; ROWS];
    // SAFETY: the caller's promise.
    unsafe {
        if block.resume {
            unrolled!(row < ROWS, {
                let paused = paused.step(row.min(live - 1), block.paused_stride);
                unrolled!(v < VECTORS, { sums[row][v] = V::load(paused.add(v * V::LANES)) });
            });
        } else if block.inner[0].len() >= 64 {
            // The chains take long enough for the output to arrive from any cache.
            for &offset in outputs {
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
        let last = block.columns - (VECTORS - 1) * V::LANES;
        let (add, pause, paused_stride) =
            (block.end == End::Add, block.end == End::Pause, block.paused_stride);
        unrolled!(row < ROWS, {
            if row < live {
                let to = if pause { paused.step(row, paused_stride) } else { out.step(1, outputs[row]) };
                unrolled!(v < VECTORS, {
                    let (to, sum) = (to.add(v * V::LANES), sums[row][v]);
                    if v + 1 < VECTORS || last == V::LANES {
                        if add { V::load(to) + sum } else { sum }.store(to);
                    } else {
                        if add { V::load_first(to, last) + sum } else { sum }.store_first(to, last);
                    }
                });
            }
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
