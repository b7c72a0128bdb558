//! The leaf for a few rows times a right operand whose inner axis is contiguous.
//!
//! Lanes cannot run along the inner axis without changing the order of its chain. With so few rows a packed copy would
//! be read too seldom to pay, so tiles of 16 bytes of each column are transposed in registers. A chain waits for each of
//! its steps, so with one row two take turns. They are of neighbouring blocks where the next columns could fall in the same
//! cache sets. Where a vector is a cache line, one row takes whole lines, so that none has to stay in the cache.

use std::array::from_fn;
use std::hint::{black_box, select_unpredictable};
use std::marker::PhantomData;
use std::ops::Range;

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Simd, prefetch, prefetch_far};
use abaca_scalar::{Backend, DType, bf16, f16};

use super::BLOCK;
use super::plan::{Feed, Product};
use super::recent::note_reading;
use super::stored::{Byte, Stored, Vector};
use super::task::Matrices;
use crate::leaf::{LINE, Leaf, Stage, Step, enter};

/// The rows of a pass, where a vector is less than a cache line and where it is one. With more, a packed copy pays.
const TALLEST: [usize; 2] = [8, 12];
/// Factors are looked up after this many bytes, so a run must be a multiple of it.
pub(super) const LEAST_RUN: usize = 32;
/// Two chains that take whole lines prefetch each column this many bytes ahead.
const NEAR: usize = 2 * LINE;
const RUNS: usize = BLOCK / LEAST_RUN;

pub(super) fn most_rows() -> usize {
    TALLEST[usize::from(Backend::active().vector_bytes() == LINE)]
}

/// Multiplies over the whole inner axis, which is contiguous on both sides. There are at least [`MAX_LANES`] columns.
#[derive(Clone, Copy)]
struct Transposing<'a> {
    lhs: *const u8,
    rhs: *const u8,
    out: *mut u8,
    /// Each row's offset in the left operand, and in the output, where its columns are contiguous.
    rows: [&'a [isize]; 2],
    inner: usize,
    columns: usize,
    column_stride: isize,
    /// Whether the right operand comes from memory, which keeps up better with one chain than with two.
    is_far: bool,
    /// The first column's factors, the bytes from one column's to the next's, and the inner positions that share one.
    factors: (*const f32, isize, usize),
}

/// One block of one vector of columns.
#[derive(Clone, Copy)]
struct Chain {
    /// Which of the panel's vectors it is, its first column, and its first inner position.
    vector: usize,
    column: usize,
    start: usize,
    rhs: *const u8,
}

/// Prefetches the next panel in the order of memory. Its columns are too many short streams for the CPU to follow.
struct Ahead {
    next: *const u8,
    /// The bytes of a column that are done and that it has, and those from its end to the next one.
    done: usize,
    len: usize,
    gap: isize,
}

impl Ahead {
    #[inline(always)]
    fn fetch(&mut self, bytes: usize) {
        (0..bytes).step_by(LINE).for_each(|line| prefetch_far(self.next.wrapping_add(line)));
        let is_over = self.done + bytes >= self.len;
        self.done = self.done + bytes - select_unpredictable(is_over, self.len, 0);
        self.next = self.next.wrapping_offset(bytes as isize + select_unpredictable(is_over, self.gap, 0));
    }
}

/// Does up to `ROWS` rows.
struct Pass<'a, T, const ROWS: usize, const CHAINS: usize>(Transposing<'a>, PhantomData<T>);

impl<T: Stored, const ROWS: usize, const CHAINS: usize> Job for Pass<'_, T, ROWS, CHAINS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        // SAFETY: only the leaf makes a pass, of at least one of the rows that its caller vouched for.
        unsafe { self.0.pass::<S, T, ROWS, CHAINS>() }
    }
}

impl Transposing<'_> {
    /// # Safety
    /// As for [`Transposing`], with at least one row and one inner position.
    #[inline(always)]
    unsafe fn pass<S: Simd, T: Stored, const ROWS: usize, const CHAINS: usize>(self) {
        let (lanes, zero) = (Vector::<S, T>::LANES, Vector::<S, T>::constant(0.0));
        // This makes the compiler align the stack frame. A spilled vector that crosses a page halves the speed.
        black_box(&mut Stage::<LINE>::new());
        let (whole, step, size) = (self.inner / BLOCK, T::WORDS * T::DEPTH, size_of::<T>());
        let lhs: [_; ROWS] =
            from_fn(|row| self.lhs.step(1, self.rows[0][row.min(self.rows[0].len() - 1)]).cast());
        let (mut factors, mut staged) = ([[zero; RUNS]; CHAINS], [[zero; MAX_LANES]; CHAINS]);
        let takes_lines = const { ROWS == 1 && size_of::<Vector<S, T>>() == LINE };
        let goes_by_blocks = !takes_lines || T::DEPTH > 1 || self.column_stride % 4096 == 0;
        // A panel is a vector for each chain. By blocks, its whole ones go in order, and then each vector's short one. The
        // last vectors step back over columns that are done, and give them the same values.
        let column = |panel: usize, vector: usize| (panel + vector * lanes).min(self.columns - lanes);
        let chain = |panel: usize, group: usize, number: usize| {
            let place = group * CHAINS + number;
            let (vector, block) = if goes_by_blocks && group < whole {
                (place / whole, place % whole)
            } else {
                (number, group)
            };
            let (column, start) = (column(panel, vector), block * BLOCK);
            Chain {
                vector,
                column,
                start,
                rhs: self.rhs.step(column, self.column_stride).step(start, size as isize),
            }
        };
        for panel in (0..self.columns).step_by(CHAINS * lanes) {
            let (next, len) = (self.rhs.step(panel + CHAINS * lanes, self.column_stride), self.inner * size);
            let mut ahead = Ahead { next, done: 0, len, gap: self.column_stride - len as isize };
            let mut totals = [[zero; ROWS]; CHAINS];
            for group in 0..self.inner.div_ceil(BLOCK) {
                let chains: [_; CHAINS] = from_fn(|number| chain(panel, group, number));
                let is_last = (group + 1) * BLOCK >= self.inner;
                let after = if is_last { (panel + CHAINS * lanes, 0) } else { (panel, group + 1) };
                let looks_ahead = takes_lines && T::DEPTH == 1 && CHAINS > 1;
                let nexts: [_; CHAINS] =
                    from_fn(|n| if looks_ahead { chain(after.0, after.1, n).rhs } else { self.rhs });
                let len = if group < whole { BLOCK } else { self.inner % BLOCK };
                let mut sums = [[zero; ROWS]; CHAINS];
                // SAFETY: each tile is within the columns and, by its length, within the chain's block.
                unsafe {
                    for n in (0..CHAINS).filter(|_| T::IS_SCALED) {
                        self.read_factors::<S, T>(&mut factors[n], &chains[n], len, CHAINS * lanes);
                    }
                    // Seen through, the stride would become a pointer for each column, and those do not fit the registers.
                    let opaque = || Self { column_stride: black_box(self.column_stride), ..self };
                    macro_rules! add {
                        ($chain:expr, $word:expr, $first:expr, $part:expr) => {{
                            let factor = &factors[$chain][$first / LEAST_RUN % RUNS];
                            let elements = Self::elements::<S, T>($word, factor, $part);
                            Self::add::<S, T, ROWS>(
                                &mut sums[$chain],
                                lhs,
                                chains[$chain].start + $first + $part,
                                elements,
                            );
                        }};
                    }
                    let done = if takes_lines { len - len % (LINE / size) } else { 0 };
                    for k in (0..done).step_by(LINE / size) {
                        if T::DEPTH == 1 {
                            // A real loop, because two tiles at once would not fit the registers.
                            for n in 0..if CHAINS == 1 { 1 } else { black_box(CHAINS).min(CHAINS) } {
                                let soon = match (k * size + NEAR).checked_sub(len * size) {
                                    None => chains[n].rhs.wrapping_add(k * size + NEAR),
                                    Some(beyond) => nexts[n].wrapping_add(beyond),
                                };
                                let tile = opaque().lines::<S, T>(&chains[n], k, looks_ahead.then_some(soon));
                                unrolled!(word < Vector::<S, T>::LANES, {
                                    if CHAINS == 1 && word.is_multiple_of(2) {
                                        ahead.fetch(2 * LINE);
                                    }
                                    add!(n, tile[word], k + word, 0)
                                });
                            }
                            continue;
                        }
                        // A line of narrow elements is too long a chain for the CPU to overlap with the next. So the
                        // lines wait in memory, and take turns in a loop that is not unrolled.
                        let this = opaque();
                        unrolled!(n < CHAINS, { staged[n] = this.lines::<S, T>(&chains[n], k, None) });
                        for word in 0..black_box(lanes).min(MAX_LANES) {
                            ahead.fetch(CHAINS * LINE);
                            unrolled!(part < T::DEPTH, n < CHAINS, {
                                add!(n, staged[n][word], k + word * T::DEPTH, part)
                            });
                        }
                    }
                    for k in (done..len - len % step).step_by(step) {
                        ahead.fetch(CHAINS * lanes * step * size);
                        let (this, mut tiles) = (opaque(), [[zero; 4]; CHAINS]);
                        unrolled!(n < CHAINS, {
                            tiles[n] = this.tile::<S, T, true>(&chains[n], k..k + step)
                        });
                        let scales: [_; CHAINS] = from_fn(|n| factors[n][k / LEAST_RUN % RUNS]);
                        unrolled!(i < T::WORDS * T::DEPTH, {
                            for n in 0..CHAINS {
                                let elements =
                                    Self::elements::<S, T>(tiles[n][i / T::DEPTH], &scales[n], i % T::DEPTH);
                                Self::add::<S, T, ROWS>(&mut sums[n], lhs, chains[n].start + k + i, elements);
                            }
                        });
                    }
                    for n in (0..CHAINS).filter(|_| len % step > 0) {
                        let (mut own, first) = (sums[n], len - len % step);
                        let tile = self.tile::<S, T, false>(&chains[n], first..len);
                        for i in 0..len % step {
                            let elements = Self::elements::<S, T>(
                                tile[i / T::DEPTH],
                                &factors[n][first / LEAST_RUN],
                                i % T::DEPTH,
                            );
                            Self::add::<S, T, ROWS>(&mut own, lhs, chains[n].start + first + i, elements);
                        }
                        sums[n] = own;
                    }
                }
                for (chain, sums) in chains.iter().zip(sums) {
                    for (total, sum) in totals[chain.vector].iter_mut().zip(sums) {
                        *total = if chain.start == 0 { sum } else { *total + sum };
                    }
                }
            }
            for (vector, totals) in totals.iter().enumerate() {
                for (total, &offset) in totals.iter().zip(self.rows[1]) {
                    // SAFETY: the row exists, and the vector is within the columns.
                    unsafe {
                        total.store(self.out.step(1, offset).cast::<T::Working>().add(column(panel, vector)))
                    };
                }
            }
        }
    }

    /// Transposes a vector's worth of each column's positions, from number `first` of a chain. It prefetches a line of as
    /// many columns from `soon`.
    ///
    /// # Safety
    /// The chain has those positions and its columns.
    #[inline(always)]
    unsafe fn lines<S: Simd, T: Stored>(
        self,
        chain: &Chain,
        first: usize,
        soon: Option<*const u8>,
    ) -> [Vector<S, T>; MAX_LANES] {
        let (mut tile, mut at) =
            ([Vector::<S, T>::constant(0.0); MAX_LANES], chain.rhs.cast::<T>().wrapping_add(first));
        let distance = soon.map(|soon| soon.addr().wrapping_sub(at.addr()));
        for column in &mut tile[..Vector::<S, T>::LANES] {
            // SAFETY: only those positions are read.
            *column = unsafe { Lanes::load(at.cast()) };
            distance.into_iter().for_each(|distance| prefetch(at.wrapping_byte_add(distance)));
            at = at.step(1, self.column_stride);
        }
        Lanes::transpose(&mut tile);
        tile
    }

    /// Writes the columns' factors for each [`LEAST_RUN`] of a chain's first `len` positions, and prefetches those that are
    /// `ahead` columns on.
    ///
    /// # Safety
    /// The chain has those positions and its columns, and they have factors.
    #[inline(always)]
    unsafe fn read_factors<S: Simd, T: Stored>(
        &self,
        factors: &mut [Vector<S, T>; RUNS],
        chain: &Chain,
        len: usize,
        ahead: usize,
    ) {
        let ((start, stride, run), lanes) = (self.factors, Vector::<S, T>::LANES);
        let (mut next, last) = (chain.start / run, (chain.start + len - 1) / run);
        let (mut tile, mut lane, mut end) = ([factors[0]; MAX_LANES], lanes, chain.start);
        for (factor, position) in factors.iter_mut().zip((chain.start..chain.start + len).step_by(LEAST_RUN))
        {
            if position == end {
                lane += 1;
                if lane >= lanes {
                    unrolled!(column < Vector::<S, T>::LANES, {
                        let from = start.step(chain.column + column, stride).wrapping_add(next);
                        prefetch_far(from.step(ahead, stride));
                        // SAFETY: the column has the factors up to `last`, and they are `f32` as the working type is.
                        tile[column] = unsafe { Lanes::load_first(from.cast(), lanes.min(last + 1 - next)) };
                    });
                    Lanes::transpose(&mut tile);
                    lane = 0;
                }
                next += 1;
                end = next.saturating_mul(run);
            }
            *factor = tile[lane];
        }
    }

    /// Takes one step of each row's chain.
    ///
    /// # Safety
    /// The rows have that position.
    #[inline(always)]
    unsafe fn add<S: Simd, T: Stored, const ROWS: usize>(
        sums: &mut [Vector<S, T>; ROWS],
        lhs: [*const T::Working; ROWS],
        position: usize,
        elements: Vector<S, T>,
    ) {
        unrolled!(row < ROWS, {
            // SAFETY: the row has that position.
            sums[row] =
                Vector::<S, T>::splat(unsafe { lhs[row].add(position).read() }).mul_add(elements, sums[row]);
        });
    }

    /// The element of this number in each column's word.
    #[inline(always)]
    fn elements<S: Simd, T: Stored>(
        words: Vector<S, T>,
        factors: &Vector<S, T>,
        part: usize,
    ) -> Vector<S, T> {
        let elements = T::unpack::<S>(words, part);
        if T::IS_SCALED { elements * *factors } else { elements }
    }

    /// Transposes some inner positions of a chain.
    ///
    /// # Safety
    /// The chain has those positions and its columns. They fill a tile if `FULL`, and are otherwise fewer.
    #[inline(always)]
    unsafe fn tile<S: Simd, T: Stored, const FULL: bool>(
        self,
        chain: &Chain,
        positions: Range<usize>,
    ) -> [Vector<S, T>; 4] {
        let mut tile = [Vector::<S, T>::constant(0.0); 4];
        let stored = |column: usize| {
            chain.rhs.step(column, self.column_stride).cast::<T>().wrapping_add(positions.start)
        };
        let (lanes, mut padded) = (Vector::<S, T>::LANES, [[T::default(); 16]; MAX_LANES]);
        // SAFETY: only those positions are read.
        unsafe {
            for (column, padded) in padded[..if FULL { 0 } else { lanes }].iter_mut().enumerate() {
                stored(column).copy_to_nonoverlapping(padded.as_mut_ptr(), positions.len());
            }
            let place = |column: usize| if FULL { stored(column) } else { padded[column].as_ptr() };
            unrolled!(word < T::WORDS, { tile[word] = T::load::<S>(|piece| place(piece * T::WORDS + word)) });
            for _ in 0..T::WORDS.ilog2() {
                let old = tile;
                for i in 0..T::WORDS / 2 {
                    (tile[2 * i], tile[2 * i + 1]) = old[i].interleave_within(old[i + T::WORDS / 2]);
                }
            }
        }
        tile
    }
}

impl<T: Stored> Leaf<T> for Transposing<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let is_wide = const { size_of::<Vector<S, T>>() == LINE };
        // An emulated multiply-add costs far more than transposing again for each row.
        let tallest = if S::HAS_FMA { TALLEST[usize::from(is_wide)] } else { 1 };
        for (lefts, outs) in self.rows[0].chunks(tallest).zip(self.rows[1].chunks(tallest)) {
            macro_rules! pass {
                ($rows:expr, $chains:literal) => {
                    S::enter(Pass::<T, $rows, $chains>(
                        Transposing { rows: [lefts, outs], ..*self },
                        PhantomData,
                    ))
                };
            }
            match lefts.len() {
                _ if const { !S::HAS_FMA } => pass!(1, 1),
                1 if const { T::DEPTH == 1 && size_of::<Vector<S, T>>() == LINE } && self.is_far => {
                    pass!(1, 1)
                }
                1 => pass!(1, 2),
                2..=4 => pass!(4, 1),
                9.. if const { size_of::<Vector<S, T>>() == LINE } => pass!({ TALLEST[1] }, 1),
                _ => pass!({ TALLEST[0] }, 1),
            }
        }
    }
}

impl Product {
    /// Whether a thread's part of a transposed right operand, which it is about to read from `rhs`, is likely to be in no cache.
    #[inline]
    pub fn is_far(&self, rhs: *const u8) -> bool {
        let bytes =
            || self.extents[1].saturating_mul(self.extents[2]).saturating_mul(self.readers[1].stored.size());
        self.feed == Feed::Transposed && self.prefetched.is_some() && !note_reading(rhs.addr(), bytes())
    }

    /// Multiplies some rows by `columns` columns, from the matrices' first.
    ///
    /// # Safety
    /// The plan's feed is transposed, the rows have the working type, and the rest is as [`Transposing`] requires.
    #[inline]
    pub unsafe fn multiply_transposed(
        &self,
        Matrices { lhs, rhs, out, factors }: Matrices,
        rows: [&[isize]; 2],
        columns: usize,
        is_far: bool,
    ) {
        let (inner, column_stride) = (self.extents[1], self.columns.inner().strides[0]);
        let factors = factors.map_or((std::ptr::null(), 0, 1), |factors| {
            (factors.of(rhs).0, column_stride / factors.run as isize * size_of::<f32>() as isize, factors.run)
        });
        let leaf = Transposing { lhs, rhs, out, rows, inner, columns, column_stride, is_far, factors };
        // SAFETY: by `can_transpose` the right operand has one inner loop, which is contiguous, and its runs of
        // factors are multiples of `LEAST_RUN` bytes that start with each column.
        unsafe {
            match self.readers[1].stored {
                DType::F32 => enter::<f32, _>(&leaf),
                DType::F64 => enter::<f64, _>(&leaf),
                DType::F16 => enter::<f16, _>(&leaf),
                DType::BF16 => enter::<bf16, _>(&leaf),
                _ if self.run.is_some() => enter::<Byte<true>, _>(&leaf),
                _ => enter::<Byte<false>, _>(&leaf),
            }
        }
    }
}
