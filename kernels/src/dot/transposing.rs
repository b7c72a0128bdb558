//! The leaf for a few rows times a right operand whose inner axis is contiguous.
//!
//! Lanes cannot run along the inner axis without changing the order of its chain. With so few rows a packed copy would
//! be read too seldom to pay, so tiles of 16 bytes of each column are transposed in registers. A chain waits for each of
//! its steps, so with one row two take turns: those of neighbouring blocks, which fall in other cache sets than the next
//! columns would. Where a vector is a cache line, one row takes whole lines, so that none has to stay in the cache.

use std::array::from_fn;
use std::hint::{black_box, select_unpredictable};
use std::marker::PhantomData;
use std::ops::Range;

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Simd, prefetch_far};
use abaca_scalar::{Convert, DType, bf16, f16};

use super::BLOCK;
use super::plan::Product;
use super::stored::{Byte, Stored, Vector};
use super::task::Matrices;
use crate::leaf::{LINE, Leaf, Stage, Step, enter};

/// The most rows that it takes.
pub(super) const MAX_ROWS: usize = 8;
/// Factors are looked up after this many bytes, so a run must be a multiple of it.
pub(super) const LEAST_RUN: usize = 32;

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
    /// The first column's factors, the factors from one column to the next, and the inner positions that share one.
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
        // A panel is a vector for each chain. Its whole blocks go in order, and then each vector's short one. The last
        // vectors step back over columns that are done, and give them the same values.
        for panel in (0..self.columns).step_by(CHAINS * lanes) {
            let column = |vector: usize| (panel + vector * lanes).min(self.columns - lanes);
            let (next, len) = (self.rhs.step(panel + CHAINS * lanes, self.column_stride), self.inner * size);
            let mut ahead = Ahead { next, done: 0, len, gap: self.column_stride - len as isize };
            let mut totals = [[zero; ROWS]; CHAINS];
            for group in 0..self.inner.div_ceil(BLOCK) {
                let chains: [_; CHAINS] = from_fn(|number| {
                    let place = group * CHAINS + number;
                    let (vector, block) =
                        if group < whole { (place / whole, place % whole) } else { (number, whole) };
                    let rhs =
                        self.rhs.step(column(vector), self.column_stride).step(block * BLOCK, size as isize);
                    Chain { vector, column: column(vector), start: block * BLOCK, rhs }
                });
                let len = if group < whole { BLOCK } else { self.inner % BLOCK };
                let (mut sums, mut factors) = ([[zero; ROWS]; CHAINS], [zero; CHAINS]);
                // SAFETY: each tile is within the columns and, by its length, within the chain's block.
                unsafe {
                    macro_rules! tiles {
                        ($whole_lines:literal, $starts:expr, $step:expr) => {
                            for k in $starts.step_by($step) {
                                ahead.fetch(CHAINS * lanes * $step * size);
                                // Seen through, the stride would become a pointer for each column, and those do not fit
                                // the registers.
                                let this = Self { column_stride: black_box(self.column_stride), ..self };
                                if $whole_lines {
                                    unrolled!(n < CHAINS, { this.lines::<S, T, ROWS>(&mut sums[n], lhs, &chains[n], k) });
                                    continue;
                                }
                                let mut tiles = [[zero; 4]; CHAINS];
                                unrolled!(n < CHAINS, {
                                    tiles[n] = this.tile::<S, T, true>(&mut factors[n], &chains[n], k..k + step)
                                });
                                unrolled!(i < T::WORDS * T::DEPTH, {
                                    for n in 0..CHAINS {
                                        let elements = Self::elements::<S, T>(&tiles[n], factors[n], i);
                                        Self::add::<S, T, ROWS>(&mut sums[n], lhs, chains[n].start + k + i, elements);
                                    }
                                });
                            }
                        };
                    }
                    let mut done = 0;
                    // Bytes wait for their conversions and not for memory.
                    if const { ROWS == 1 && size_of::<Vector<S, T>>() == LINE && size_of::<T>() > 1 } {
                        done = len - len % (LINE / size);
                        tiles!(true, 0..done, LINE / size);
                    }
                    tiles!(false, done..len - len % step, step);
                    for n in (0..CHAINS).filter(|_| len % step > 0) {
                        let (mut own, mut factors, first) = (sums[n], factors[n], len - len % step);
                        let tile = self.tile::<S, T, false>(&mut factors, &chains[n], first..len);
                        for i in 0..len % step {
                            let elements = Self::elements::<S, T>(&tile, factors, i);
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
                    unsafe { total.store(self.out.step(1, offset).cast::<T::Working>().add(column(vector))) };
                }
            }
        }
    }

    /// Adds a vector's worth of each column's positions, from number `first` of a chain with no factors.
    ///
    /// # Safety
    /// The chain has those positions and its columns.
    #[inline(always)]
    unsafe fn lines<S: Simd, T: Stored, const ROWS: usize>(
        self,
        sums: &mut [Vector<S, T>; ROWS],
        lhs: [*const T::Working; ROWS],
        chain: &Chain,
        first: usize,
    ) {
        let (mut tile, start) =
            ([Vector::<S, T>::constant(0.0); MAX_LANES], chain.rhs.cast::<T>().wrapping_add(first));
        // SAFETY: only those positions are read.
        unsafe {
            unrolled!(column < Vector::<S, T>::LANES, {
                tile[column] = Lanes::load(start.step(column, self.column_stride).cast());
            });
            Lanes::transpose(&mut tile);
            unrolled!(word < Vector::<S, T>::LANES, {
                for part in 0..T::DEPTH {
                    let position = chain.start + first + word * T::DEPTH + part;
                    Self::add::<S, T, ROWS>(sums, lhs, position, T::unpack::<S>(tile[word], part));
                }
            });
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
        for (sum, row) in sums.iter_mut().zip(lhs) {
            // SAFETY: the row has that position.
            *sum = Vector::<S, T>::splat(unsafe { row.add(position).read() }).mul_add(elements, *sum);
        }
    }

    /// Each column's element at position `i` of a tile.
    #[inline(always)]
    fn elements<S: Simd, T: Stored>(
        tile: &[Vector<S, T>; 4],
        factors: Vector<S, T>,
        i: usize,
    ) -> Vector<S, T> {
        let elements = T::unpack::<S>(tile[i / T::DEPTH], i % T::DEPTH);
        if T::IS_SCALED { elements * factors } else { elements }
    }

    /// Transposes some inner positions of a chain. `factors` are those of the positions before, and become these ones'.
    ///
    /// # Safety
    /// The chain has those positions and its columns. They fill a tile if `FULL`, and are otherwise fewer.
    #[inline(always)]
    unsafe fn tile<S: Simd, T: Stored, const FULL: bool>(
        self,
        factors: &mut Vector<S, T>,
        chain: &Chain,
        positions: Range<usize>,
    ) -> [Vector<S, T>; 4] {
        let (lanes, position) = (Vector::<S, T>::LANES, chain.start + positions.start);
        let stored = |column: usize| {
            chain.rhs.step(column, self.column_stride).cast::<T>().wrapping_add(positions.start)
        };
        let (mut tile, mut padded) = ([Vector::<S, T>::constant(0.0); 4], [[T::default(); 16]; MAX_LANES]);
        // SAFETY: only those positions are read, with their factors.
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
            if T::IS_SCALED && positions.start.is_multiple_of(LEAST_RUN) {
                let (start, stride, run) = self.factors;
                let start = start.offset(chain.column as isize * stride).add(position / run);
                let factor =
                    |lane: usize| start.offset(lane.min(lanes - 1) as isize * stride).read().convert();
                *factors = Lanes::from_array(&from_fn(factor));
            }
        }
        tile
    }
}

impl<T: Stored> Leaf<T> for Transposing<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        if const { !S::HAS_FMA } {
            // Multiplying then costs far more than transposing again for each row.
            for row in 0..self.rows[0].len() {
                let rows = self.rows.map(|offsets| &offsets[row..=row]);
                S::enter(Pass::<T, 1, 1>(Transposing { rows, ..*self }, PhantomData));
            }
        } else {
            match self.rows[0].len() {
                1 => S::enter(Pass::<T, 1, 2>(*self, PhantomData)),
                2..=4 => S::enter(Pass::<T, 4, 1>(*self, PhantomData)),
                _ => S::enter(Pass::<T, MAX_ROWS, 1>(*self, PhantomData)),
            }
        }
    }
}

impl Product {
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
    ) {
        let (inner, column_stride) = (self.extents[1], self.columns.inner().strides[0]);
        let factors = factors.map_or((std::ptr::null(), 0, 1), |factors| {
            (factors.of(rhs).0, column_stride / factors.run as isize, factors.run)
        });
        let leaf = Transposing { lhs, rhs, out, rows, inner, columns, column_stride, factors };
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
