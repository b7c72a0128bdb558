//! The leaf for a few rows times a right operand whose inner axis is contiguous.
//!
//! Lanes cannot run along the inner axis without changing the order of its chain. With so few rows a
//! packed copy would be read too seldom to pay, so square tiles are transposed in registers.

use std::marker::PhantomData;

use abaca_scalar::DType;
use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd, prefetch};
use abaca_shape::Loop;

use super::BLOCK;
use super::plan::Product;
use super::task::Matrices;
use crate::leaf::{Leaf, Step, enter};

/// The most rows that it takes.
pub(super) const MAX_ROWS: usize = 8;

/// How many bytes ahead each column is prefetched.
const AHEAD: usize = 128;

/// Multiplies over the whole inner axis. There are at least [`MAX_LANES`] columns.
#[derive(Clone, Copy)]
struct Transposing<'a> {
    lhs: *const u8,
    rhs: *const u8,
    out: *mut u8,
    /// Each row's offset in the left operand, and in the output, where its columns are contiguous.
    rows: [&'a [isize]; 2],
    inner: usize,
    lhs_inner_stride: isize,
    columns: usize,
    column_stride: isize,
}

/// Does up to `ROWS` rows, with `VECTORS` tiles in turn so that their chains overlap.
struct Pass<'a, T, const ROWS: usize, const VECTORS: usize>(Transposing<'a>, PhantomData<T>);

impl<T: Real, const ROWS: usize, const VECTORS: usize> Job for Pass<'_, T, ROWS, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        // SAFETY: only the leaf makes a pass, under its caller's promise.
        unsafe { self.0.pass::<T::Vector<S>, ROWS, VECTORS>() }
    }
}

impl Transposing<'_> {
    /// # Safety
    /// As for [`Transposing`], with at least one row and one inner position.
    #[inline(always)]
    unsafe fn pass<V: Lanes, const ROWS: usize, const VECTORS: usize>(self) {
        let (live, size) = (self.rows[0].len(), size_of::<V::Elem>() as isize);
        let mut lhs = [self.lhs; ROWS];
        unrolled!(row < ROWS, { lhs[row] = self.lhs.step(1, self.rows[0][row.min(live - 1)]) });
        for first in (0..self.columns).step_by(VECTORS * V::LANES) {
            // The last tiles step back over columns that are done, and give them the same values.
            let mut columns = [0; VECTORS];
            unrolled!(v < VECTORS, { columns[v] = (first + v * V::LANES).min(self.columns - V::LANES) });
            let vectors = if VECTORS == 1 {
                1
            } else {
                std::hint::black_box(VECTORS.min((self.columns - first).div_ceil(V::LANES)))
            };
            let mut totals = [[V::constant(0.0); ROWS]; VECTORS];
            for start in (0..self.inner).step_by(BLOCK) {
                let (mut sums, end) = ([[V::constant(0.0); ROWS]; VECTORS], self.inner.min(start + BLOCK));
                let mut k = start;
                // SAFETY: each tile is within the columns and, by its length, within the inner axis.
                unsafe {
                    while k < end {
                        // A real loop, because two tiles at once would not fit the registers.
                        for (sums, &column) in sums.iter_mut().zip(&columns).take(vectors) {
                            if k + V::LANES <= end {
                                self.tile::<V, ROWS, true>(
                                    sums,
                                    lhs,
                                    column,
                                    [k, V::LANES],
                                    VECTORS * V::LANES,
                                );
                            } else {
                                self.tile::<V, ROWS, false>(
                                    sums,
                                    lhs,
                                    column,
                                    [k, end - k],
                                    VECTORS * V::LANES,
                                );
                            }
                        }
                        k += V::LANES;
                    }
                }
                unrolled!(v < VECTORS, {
                    unrolled!(row < ROWS, {
                        totals[v][row] = if start == 0 { sums[v][row] } else { totals[v][row] + sums[v][row] }
                    });
                });
            }
            for (totals, column) in totals.iter().zip(columns).take(vectors) {
                for (total, &offset) in totals.iter().zip(self.rows[1]) {
                    // SAFETY: the row exists, and the vector is within the columns.
                    unsafe { total.store(self.out.step(1, offset).step(column, size).cast()) };
                }
            }
        }
    }

    /// Adds `len` inner positions from `k` to the chains of one vector of columns. The pass moves on
    /// by `stretch` columns at a time.
    ///
    /// # Safety
    /// Those positions and columns exist, and `len` is a vector's lanes if `FULL`, or else fewer.
    #[inline(always)]
    unsafe fn tile<V: Lanes, const ROWS: usize, const FULL: bool>(
        self,
        sums: &mut [V; ROWS],
        lhs: [*const u8; ROWS],
        column: usize,
        [k, len]: [usize; 2],
        stretch: usize,
    ) {
        let mut from = self.rhs.step(column, self.column_stride).cast::<V::Elem>().wrapping_add(k);
        // Each column is a short stream, so near its end the next tiles' columns are fetched.
        let (left, row_bytes) =
            ((self.inner - k) * size_of::<V::Elem>(), (self.inner * size_of::<V::Elem>()) as isize);
        let ahead = AHEAD as isize
            + if left > AHEAD {
                0
            } else {
                self.column_stride.wrapping_mul(stretch as isize).wrapping_sub(row_bytes)
            };
        let mut tile = [V::constant(0.0); MAX_LANES];
        // SAFETY: the caller's promise.
        unsafe {
            for vector in &mut tile[..V::LANES] {
                *vector = if FULL { V::load(from) } else { V::load_first(from, len) };
                prefetch(from.wrapping_byte_offset(ahead));
                from = from.step(1, self.column_stride);
            }
            V::transpose(&mut tile);
            let stride = self.lhs_inner_stride;
            if FULL {
                unrolled!(i < V::LANES, {
                    unrolled!(row < ROWS, {
                        sums[row] = V::splat(lhs[row].step(k + i, stride).cast::<V::Elem>().read())
                            .mul_add(tile[i], sums[row])
                    });
                });
            } else {
                for (i, vector) in tile[..len].iter().enumerate() {
                    unrolled!(row < ROWS, {
                        sums[row] = V::splat(lhs[row].step(k + i, stride).cast::<V::Elem>().read())
                            .mul_add(*vector, sums[row])
                    });
                }
            }
        }
    }
}

impl<T: Real> Leaf<T> for Transposing<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let most = if S::REGISTERS >= 32 { MAX_ROWS } else { 4 };
        for (lhs, out) in self.rows[0].chunks(most).zip(self.rows[1].chunks(most)) {
            let part = Self { rows: [lhs, out], ..*self };
            match lhs.len() {
                1 => S::enter(Pass::<T, 1, 2>(part, PhantomData)),
                5.. if const { S::REGISTERS >= 32 } => S::enter(Pass::<T, 8, 1>(part, PhantomData)),
                _ => S::enter(Pass::<T, 4, 1>(part, PhantomData)),
            }
        }
    }
}

impl Product {
    /// Multiplies some rows by `columns` columns, from the matrices' first.
    ///
    /// # Safety
    /// The plan's feed is transposed, and the rest is as [`Transposing`] requires.
    #[inline]
    pub unsafe fn multiply_transposed(
        &self,
        Matrices { lhs, rhs, out }: Matrices,
        rows: [&[isize]; 2],
        columns: usize,
    ) {
        let (Loop { extent: inner, strides: [lhs_inner_stride, _] }, column_stride) =
            (self.inner.inner(), self.columns.inner().strides[0]);
        let leaf = Transposing { lhs, rhs, out, rows, inner, lhs_inner_stride, columns, column_stride };
        // SAFETY: the caller's promise; that feed has one inner loop, which is contiguous on the right.
        unsafe { if self.working == DType::F32 { enter::<f32, _>(&leaf) } else { enter::<f64, _>(&leaf) } }
    }
}
