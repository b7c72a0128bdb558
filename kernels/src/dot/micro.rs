//! The leaf that multiplies one block of the inner axis, a register tile at a time.
//!
//! Lanes run along columns. The left operand is broadcast from wherever two tables of offsets point,
//! so it can have any layout, overlapping windows included.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use abaca_scalar::Monoid;
use abaca_scalar::lanes::{Job, Lanes, Real, Simd, prefetch};

use super::ahead::{Ahead, PERIOD};
use crate::leaf::{LINE, Leaf, Number, Step};

/// How far the tallest tile can reach past the last row.
pub(super) const SPARE_ROWS: usize = 7;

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
/// operand is readable up to the end of the last column's line, counting lines from the first column. That is not
/// needed of floats whose panels lie end to end and fill a line: a tile's last vectors step back over its others.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub lhs: *const u8,
    pub rhs: *const u8,
    pub out: *mut u8,
    pub height: usize,
    /// Each row's offset in the left operand, and in the output, where its columns are contiguous.
    /// [`SPARE_ROWS`] copies of the last follow, so that a short tile just writes that row again.
    pub rows: [&'a [isize]; 2],
    /// Each inner position's offset in the left and right operands. The second table may be longer.
    pub inner: [&'a [isize]; 2],
    pub runs: Runs,
    pub columns: usize,
    pub panel: usize,
    pub panel_stride: isize,
    /// Whether chains start from `paused` rather than from zero.
    pub resume: bool,
    pub end: End,
    /// Unfinished chains, in rows of whole lines that are `paused_stride` apart, spare rows too.
    pub paused: *mut u8,
    pub paused_stride: isize,
    pub ahead: &'a Cell<Ahead>,
}

/// The stretches in which both operands' inner positions are evenly spaced.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    /// The positions in the first one, and in each other.
    pub first: usize,
    pub len: usize,
    pub steps: [isize; 2],
}

impl Runs {
    /// Those that follow so many positions.
    #[inline(always)]
    pub fn after(self, positions: usize) -> Self {
        let first = if positions < self.first {
            self.first - positions
        } else {
            self.len - (positions - self.first) % self.len
        };
        Self { first, ..self }
    }
}

/// How a chain takes one inner position.
pub(super) trait Chain {
    type Elem: Real;

    fn step<S: Simd>(left: Vector<Self, S>, right: Vector<Self, S>, sum: Vector<Self, S>) -> Vector<Self, S>;
}

type Vector<C, S> = <<C as Chain>::Elem as Real>::Vector<S>;

impl<T: Real> Chain for [T; 1] {
    type Elem = T;

    #[inline(always)]
    fn step<S: Simd>(left: T::Vector<S>, right: T::Vector<S>, sum: T::Vector<S>) -> T::Vector<S> {
        left.mul_add(right, sum)
    }
}

/// The same `width` columns in each of `panels` panels, starting with `column` at `rhs`.
#[derive(Clone, Copy)]
struct Band {
    rhs: *const u8,
    column: usize,
    width: usize,
    panels: usize,
}

/// A pass down some rows of a band, with tiles of one size.
struct Pass<'a, C, const ROWS: usize, const VECTORS: usize> {
    block: &'a Block<'a>,
    band: &'a Band,
    rows: Range<usize>,
    chain: PhantomData<C>,
}

impl<C: Chain, const ROWS: usize, const VECTORS: usize> Job for Pass<'_, C, ROWS, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let Self { block, band, rows, .. } = self;
        let (mut first, mut panel) = (rows.start, 0);
        // One flat loop, so that nothing is computed ahead for the panels and spilled.
        while first < rows.end {
            // SAFETY: only `sweep` makes a pass, under its caller's promise.
            unsafe { tile::<Vector<C, S>, ROWS, VECTORS>(block, band, first, panel, C::step::<S>) };
            panel += 1;
            if panel == band.panels {
                (first, panel) = (first + ROWS, 0);
            }
        }
    }
}

/// # Safety
/// As for [`Block`]; row `first` and the band's panel exist, and a tile of several vectors is wider than half of them.
#[inline(always)]
unsafe fn tile<V: Lanes, const ROWS: usize, const VECTORS: usize>(
    block: &Block<'_>,
    band: &Band,
    first: usize,
    panel: usize,
    step: impl Fn(V, V, V) -> V,
) {
    let (column, rhs) = (band.column + panel * block.panel, band.rhs.step(panel, block.panel_stride));
    let paused = |row: usize| {
        block.paused.step(first + row, block.paused_stride).cast::<V::Elem>().wrapping_add(column)
    };
    let place = |v: usize| match 2 * v < VECTORS {
        true => v * V::LANES,
        false => (v * V::LANES).min(band.width - V::LANES),
    };
    let places: [usize; VECTORS] = std::array::from_fn(place);
    let (mut sums, mut lhs) = ([[V::constant(0.0); VECTORS]; ROWS], [block.lhs; ROWS]);
    // SAFETY: a tile reaches no further than the spare rows.
    unsafe {
        let out = |row: usize| {
            block
                .out
                .step(1, *block.rows[1].get_unchecked(first + row))
                .cast::<V::Elem>()
                .wrapping_add(column)
        };
        if block.resume {
            unrolled!(row < ROWS, v < VECTORS, { sums[row][v] = V::load(paused(row).add(places[v])) });
        } else if block.inner[0].len() >= 64 {
            // The chains take long enough for the output to arrive from any cache.
            for row in 0..ROWS {
                for line in (0..VECTORS * size_of::<V>()).step_by(LINE) {
                    prefetch(out(row).wrapping_byte_add(line));
                }
            }
        }
        unrolled!(row < ROWS, { lhs[row] = block.lhs.step(1, *block.rows[0].get_unchecked(first + row)) });
        let rhs = places.map(|place| rhs.cast::<V::Elem>().wrapping_add(place));
        macro_rules! add {
            ($left:expr, $right:expr) => {{
                let mut columns = [V::constant(0.0); VECTORS];
                unrolled!(v < VECTORS, { columns[v] = V::load(rhs[v].wrapping_byte_offset($right)) });
                unrolled!(row < ROWS, v < VECTORS, {
                    let factor = V::splat(lhs[row].step(1, $left).cast::<V::Elem>().read());
                    sums[row][v] = step(factor, columns[v], sums[row][v]);
                });
            }};
        }
        let [lefts, rights] = block.inner;
        let (mut done, mut run_end, [left_step, right_step]) = (0, block.runs.first, block.runs.steps);
        while done < lefts.len() {
            let (mut ahead, mut len) = (block.ahead.get(), run_end.min(lefts.len()) - done);
            if !ahead.is_over() {
                ahead.fetch();
                block.ahead.set(ahead);
                len = len.min(PERIOD);
            }
            let (mut left, mut right) = (*lefts.get_unchecked(done), *rights.get_unchecked(done));
            done += len;
            run_end += if done == run_end { block.runs.len } else { 0 };
            // With four multiply-adds a cycle, ARM's cores have little room for a loop's own instructions.
            while cfg!(target_arch = "aarch64") && len >= 2 {
                add!(left, right);
                add!(left + left_step, right + right_step);
                (left, right, len) = (left + 2 * left_step, right + 2 * right_step, len - 2);
            }
            for _ in 0..len {
                add!(left, right);
                (left, right) = (left + left_step, right + right_step);
            }
        }
        let (mut rows, add) = ([std::ptr::null_mut(); ROWS], block.end == End::Add);
        if block.end == End::Pause {
            unrolled!(row < ROWS, { rows[row] = paused(row) });
        } else {
            unrolled!(row < ROWS, { rows[row] = out(row) });
        }
        if VECTORS > 1 || band.width == V::LANES {
            write::<V, ROWS, VECTORS, true>(sums, rows, places, add, V::LANES);
        } else {
            write::<V, ROWS, VECTORS, false>(sums, rows, places, add, band.width);
        }
    }
}

/// Writes a tile, or adds it to what is there. All is read first, because a row or a column may be named twice.
///
/// # Safety
/// Each row has a vector at each of `places`, of which the last has only `lanes` elements unless `FULL`.
#[inline(always)]
pub(super) unsafe fn write<V: Lanes, const ROWS: usize, const VECTORS: usize, const FULL: bool>(
    mut sums: [[V; VECTORS]; ROWS],
    rows: [*mut V::Elem; ROWS],
    places: [usize; VECTORS],
    add: bool,
    lanes: usize,
) {
    // SAFETY: each access is to one of a row's vectors, and only `lanes` of a short one.
    unsafe {
        if add {
            unrolled!(row < ROWS, v < VECTORS, {
                let at = rows[row].add(places[v]);
                sums[row][v] = if FULL || v + 1 < VECTORS { V::load(at) } else { V::load_first(at, lanes) }
                    + sums[row][v];
            });
        }
        unrolled!(row < ROWS, v < VECTORS, {
            let (at, sum) = (rows[row].add(places[v]), sums[row][v]);
            if FULL || v + 1 < VECTORS { sum.store(at) } else { sum.store_first(at, lanes) }
        });
    }
}

/// Does a band with the widest tiles that fit.
///
/// # Safety
/// As for [`Block`], which has the band.
#[inline(always)]
unsafe fn sweep<S: Simd, C: Chain>(block: &Block<'_>, mut band: Band) {
    let (lanes, count, roomy) = (Vector::<C, S>::LANES, block.height, S::REGISTERS >= 32);
    let mut left = band.width;
    while left > 0 {
        let widest = |columns: usize| match columns.div_ceil(lanes) {
            5.. if count == 1 => 8,
            3 if roomy => 3,
            3.. if roomy || count <= 2 => 4,
            2.. => 2,
            _ => 1,
        };
        band.width = left.min(widest(left) * lanes);
        // The last tile needs a whole vector to step back in.
        if (1..lanes).contains(&(left - band.width)) {
            band.width -= lanes;
        }
        let vectors = widest(band.width);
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
                    S::enter(Pass::<C, $rows, $vectors> { block, band: &band, rows, chain: PhantomData });
                }
            };
        }
        match vectors {
            8 => passes!(8: 1),
            4 if const { S::REGISTERS >= 32 } => passes!(4: 6 1 2 4),
            4 => passes!(4: 2 1),
            3 if const { S::REGISTERS >= 32 } => passes!(3: 8 2 4),
            2 if const { S::REGISTERS >= 32 } => passes!(2: 8 2 4),
            // Two rows wait for their chains, and take as long as four.
            2 if count > 6 && (1..=2).contains(&(count % 6)) => {
                passes!(@run 6 2, 0..count - count % 6 - 6);
                passes!(@run 4 2, count - count % 6 - 6..count);
            }
            2 => passes!(2: 6 2 4),
            _ => passes!(1: 8 2),
        }
        left -= band.width;
        (band.rhs, band.column) =
            (band.rhs.step(band.width, size_of::<C::Elem>() as isize), band.column + band.width);
    }
}

/// Floats of type `T`.
impl<T: Real> Leaf<[T; 1]> for Block<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        // SAFETY: both have the contract of `Block`.
        unsafe { self.multiply::<S, [T; 1]>() }
    }
}

impl Block<'_> {
    /// # Safety
    /// As for [`Block`].
    #[inline(always)]
    pub unsafe fn multiply<S: Simd, C: Chain>(&self) {
        let (mut column, shift) = (0, self.panel.ilog2());
        let is_joined = self.panel_stride == (self.panel * size_of::<C::Elem>()) as isize;
        let has_stub = is_joined && (1..Vector::<C, S>::LANES).contains(&(self.columns & (self.panel - 1)));
        // First the whole panels, and then what is left. Less than a vector goes with the panel before it.
        while column < self.columns {
            let (left, rhs) = (self.columns - column, self.rhs.step(column >> shift, self.panel_stride));
            let (width, panels) = match (left >> shift).saturating_sub(usize::from(has_stub)) {
                0 => (left, 1),
                panels => (self.panel, panels),
            };
            // SAFETY: the band is whole panels of the block, or the columns after them.
            unsafe { sweep::<S, C>(self, Band { rhs, column, width, panels }) };
            column += width * panels;
        }
    }
}

/// Wrapping integers of type `T`, in panels of one line. Their chains are never paused.
impl<T: Number> Leaf<(T,)> for Block<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let panel = LINE / size_of::<T>();
        for (&left, &output) in self.rows[0].iter().zip(self.rows[1]).take(self.height) {
            for first in (0..self.columns).step_by(panel) {
                let (lhs, rhs) = (self.lhs.step(1, left), self.rhs.step(first / panel, self.panel_stride));
                let mut sums = [T::default(); 16];
                // SAFETY: the tables have the block's offsets, and the right operand is readable to the end of its line.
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
