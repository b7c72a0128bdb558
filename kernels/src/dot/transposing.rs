//! The leaf for a few rows times a right operand whose inner axis is contiguous.
//!
//! Lanes cannot run along the inner axis without changing the order of its chain. With so few rows a packed copy would
//! be read too seldom to pay, so square tiles are transposed in registers. A chain waits for each of its steps, so a few
//! take turns: those of the next blocks of the same columns, which fall in other cache sets than the next columns would.

use std::array::from_fn;
use std::marker::PhantomData;

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Simd, prefetch};
use abaca_scalar::{Convert, DType, bf16, f16};

use super::BLOCK;
use super::plan::Product;
use super::stored::{Byte, Stored, Vector};
use super::task::Matrices;
use crate::leaf::{LINE, Leaf, Step, enter};

/// The most rows that it takes.
pub(super) const MAX_ROWS: usize = 8;
/// Factors are looked up after this many bytes, so a run must be a multiple of it.
pub(super) const LEAST_RUN: usize = 32;

/// A multiply-add takes four cycles.
const CHAINS: usize = 4;
/// How many bytes ahead each column is prefetched.
const AHEAD: usize = 2 * LINE;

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
    /// Where the chain that takes its place starts.
    next: *const u8,
}

/// Does up to `ROWS` rows.
struct Pass<'a, T, const ROWS: usize>(Transposing<'a>, PhantomData<T>);

impl<T: Stored, const ROWS: usize> Job for Pass<'_, T, ROWS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        // SAFETY: only the leaf makes a pass, of at least one of the rows that its caller vouched for.
        unsafe { self.0.pass::<S, T, ROWS>() }
    }
}

impl Transposing<'_> {
    /// # Safety
    /// As for [`Transposing`], with at least one row and one inner position.
    #[inline(always)]
    unsafe fn pass<S: Simd, T: Stored, const ROWS: usize>(self) {
        let (lanes, zero) = (Vector::<S, T>::LANES, Vector::<S, T>::constant(0.0));
        let (whole, groups) = (self.inner / BLOCK, self.inner.div_ceil(BLOCK));
        let lhs: [_; ROWS] =
            from_fn(|row| self.lhs.step(1, self.rows[0][row.min(self.rows[0].len() - 1)]).cast());
        // A panel is a vector for each chain. Its whole blocks go in order, and then each vector's short one. The last
        // vectors step back over columns that are done, and give them the same values.
        let chain = |panel: usize, group: usize, number: usize| {
            let place = group * CHAINS + number;
            let (vector, block) =
                if group < whole { (place / whole, place % whole) } else { (number, whole) };
            let column = (panel + vector * lanes).min(self.columns - lanes);
            let rhs = self.rhs.step(column, self.column_stride).step(block * BLOCK, size_of::<T>() as isize);
            Chain { vector, column, start: block * BLOCK, rhs, next: rhs }
        };
        let mut coming: [_; CHAINS] = from_fn(|number| chain(0, 0, number));
        for panel in (0..self.columns).step_by(CHAINS * lanes) {
            let (vectors, mut totals) = ((self.columns - panel).div_ceil(lanes), [[zero; ROWS]; CHAINS]);
            for group in 0..groups {
                let (later, next) =
                    if group + 1 < groups { (panel, group + 1) } else { (panel + CHAINS * lanes, 0) };
                let mut chains = std::mem::replace(&mut coming, from_fn(|number| chain(later, next, number)));
                chains.iter_mut().zip(&coming).for_each(|(chain, next)| chain.next = next.rhs);
                // A real loop, because two tiles at once would not fit the registers.
                let count =
                    std::hint::black_box(chains.iter().filter(|chain| chain.vector < vectors).count());
                let (len, step) = (if group < whole { BLOCK } else { self.inner % BLOCK }, lanes * T::DEPTH);
                let mut sums = [[zero; ROWS]; CHAINS];
                // SAFETY: each tile is within the columns and, by its length, within the chain's block.
                unsafe {
                    for k in (0..len - len % step).step_by(step) {
                        for (chain, sums) in chains.iter().zip(&mut sums).take(count) {
                            self.tile::<S, T, ROWS, true>(sums, lhs, chain, [k, len]);
                        }
                    }
                    for (chain, sums) in chains.iter().zip(&mut sums).take(count).filter(|_| len % step > 0) {
                        self.tile::<S, T, ROWS, false>(sums, lhs, chain, [len - len % step, len]);
                    }
                }
                for (chain, sums) in chains.iter().zip(sums).take(count) {
                    for (total, sum) in totals[chain.vector].iter_mut().zip(sums) {
                        *total = if chain.start == 0 { sum } else { *total + sum };
                    }
                }
            }
            for (totals, vector) in totals.iter().zip(0..vectors) {
                let column = (panel + vector * lanes).min(self.columns - lanes);
                for (total, &offset) in totals.iter().zip(self.rows[1]) {
                    // SAFETY: the row exists, and the vector is within the columns.
                    unsafe { total.store(self.out.step(1, offset).cast::<T::Working>().add(column)) };
                }
            }
        }
    }

    /// Adds a tile's inner positions, from the `k`th of a chain that has `len`.
    ///
    /// # Safety
    /// The chain's positions and columns exist. From `k` on it has a vector's elements if `FULL`, and otherwise fewer.
    #[inline(always)]
    unsafe fn tile<S: Simd, T: Stored, const ROWS: usize, const FULL: bool>(
        self,
        sums: &mut [Vector<S, T>; ROWS],
        lhs: [*const T::Working; ROWS],
        chain: &Chain,
        [k, len]: [usize; 2],
    ) {
        let (lanes, size) = (Vector::<S, T>::LANES, size_of::<T>());
        let (mut tile, mut factors) =
            ([Vector::<S, T>::constant(0.0); MAX_LANES], Vector::<S, T>::constant(1.0));
        // A line serves several tiles, so each fetches some of the columns.
        let (ahead, tiles) = (k * size + AHEAD, LINE / (lanes * T::DEPTH * size));
        let line = if ahead < len * size {
            chain.rhs.wrapping_add(ahead)
        } else {
            chain.next.wrapping_add(ahead - len * size)
        };
        let share = (lanes / tiles).max(1);
        let first = k / (lanes * T::DEPTH) * share % lanes;
        (first..first + share).for_each(|column| prefetch(line.step(column, self.column_stride)));
        // SAFETY: only the positions before `len` are read, with their factors.
        unsafe {
            for (column, vector) in tile[..lanes].iter_mut().enumerate() {
                let from = chain.rhs.step(column, self.column_stride).cast::<T>().add(k);
                *vector = if FULL {
                    T::load::<S>(from)
                } else {
                    let mut padded = [T::default(); 4 * MAX_LANES];
                    from.copy_to_nonoverlapping(padded.as_mut_ptr(), len - k);
                    T::load::<S>(padded.as_ptr())
                };
            }
            Lanes::transpose(&mut tile);
            let (mut chains, position) = (*sums, chain.start + k);
            macro_rules! add {
                ($word:expr, $number:expr) => {{
                    let i = $word * T::DEPTH + $number;
                    let mut elements = T::unpack::<S>(tile[$word], $number);
                    if T::IS_SCALED {
                        if i % LEAST_RUN == 0 {
                            let (start, stride, run) = self.factors;
                            let start =
                                start.offset(chain.column as isize * stride).add((position + i) / run);
                            let factor = |lane: usize| {
                                start.offset(lane.min(lanes - 1) as isize * stride).read().convert()
                            };
                            factors = Lanes::from_array(&from_fn(factor));
                        }
                        elements = elements * factors;
                    }
                    unrolled!(row < ROWS, {
                        chains[row] = Vector::<S, T>::splat(lhs[row].add(position + i).read())
                            .mul_add(elements, chains[row]);
                    });
                }};
            }
            if FULL {
                unrolled!(word < Vector::<S, T>::LANES, {
                    for number in 0..T::DEPTH {
                        add!(word, number);
                    }
                });
            } else {
                for i in 0..len - k {
                    add!(i / T::DEPTH, i % T::DEPTH);
                }
            }
            *sums = chains;
        }
    }
}

impl<T: Stored> Leaf<T> for Transposing<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let most = if S::REGISTERS >= 32 && T::DEPTH == 1 { MAX_ROWS } else { 4 };
        for (lhs, out) in self.rows[0].chunks(most).zip(self.rows[1].chunks(most)) {
            let part = Self { rows: [lhs, out], ..*self };
            match lhs.len() {
                1 => S::enter(Pass::<T, 1>(part, PhantomData)),
                5.. if const { S::REGISTERS >= 32 && T::DEPTH == 1 } => {
                    S::enter(Pass::<T, 8>(part, PhantomData))
                }
                _ => S::enter(Pass::<T, 4>(part, PhantomData)),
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
