//! The leaf for a few rows times a right operand whose inner axis is contiguous.
//!
//! Lanes cannot run along the inner axis without changing the order of its chain. With so few rows a
//! packed copy would be read too seldom to pay, so square tiles are transposed in registers.

use std::marker::PhantomData;

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd, prefetch};
use abaca_scalar::{DType, bf16, f16};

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
    /// The first column's factors, the factors from one column to the next, and the inner positions that share one.
    factors: (*const f32, isize, usize),
}

/// A type in which the right operand is stored.
trait Stored: Copy + Default {
    type Working: Real;
    const IS_SCALED: bool = false;

    /// Converts elements, of which there are at least a vector's.
    fn widen<S: Simd>(elements: &[Self]) -> <Self::Working as Real>::Vector<S>;
}

/// An `i8` that has a factor.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct Scaled(i8);

macro_rules! stored {
    ($($stored:ty => $working:ty, $is_scaled:literal, |$x:ident| $widened:expr;)*) => {$(
        impl Stored for $stored {
            type Working = $working;
            const IS_SCALED: bool = $is_scaled;

            #[inline(always)]
            fn widen<S: Simd>(elements: &[Self]) -> <$working as Real>::Vector<S> {
                let mut lanes = [0.0; MAX_LANES];
                for (lane, &$x) in lanes.iter_mut().zip(&elements[..<<$working as Real>::Vector<S>>::LANES]) {
                    *lane = $widened;
                }
                Lanes::from_array(&lanes)
            }
        }
    )*};
}

stored! {
    f32 => f32, false, |x| x;
    f64 => f64, false, |x| x;
    bf16 => f32, false, |x| f32::from_bits(u32::from(x.to_bits()) << 16);
    i8 => f32, false, |x| x.into();
    Scaled => f32, true, |x| x.0.into();
}

impl Stored for f16 {
    type Working = f32;

    #[inline(always)]
    fn widen<S: Simd>(elements: &[Self]) -> S::F32 {
        let mut lanes = [0.0; MAX_LANES];
        for (lanes, elements) in
            lanes.as_chunks_mut::<8>().0.iter_mut().zip(elements[..S::F32::LANES].chunks(8))
        {
            let mut eight = [f16::ZERO; 8];
            eight[..elements.len()].copy_from_slice(elements);
            *lanes = S::widen_halves(eight);
        }
        Lanes::from_array(&lanes)
    }
}

/// Does up to `ROWS` rows, with `VECTORS` tiles in turn so that their chains overlap.
struct Pass<'a, T, const ROWS: usize, const VECTORS: usize>(Transposing<'a>, PhantomData<T>);

impl<T: Stored, const ROWS: usize, const VECTORS: usize> Job for Pass<'_, T, ROWS, VECTORS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        // SAFETY: only the leaf makes a pass, under its caller's promise.
        unsafe { self.0.pass::<S, T, ROWS, VECTORS>() }
    }
}

type Vector<S, T> = <<T as Stored>::Working as Real>::Vector<S>;

impl Transposing<'_> {
    /// # Safety
    /// As for [`Transposing`], with at least one row and one inner position.
    #[inline(always)]
    unsafe fn pass<S: Simd, T: Stored, const ROWS: usize, const VECTORS: usize>(self) {
        let (live, size) = (self.rows[0].len(), size_of::<T::Working>() as isize);
        let mut lhs = [self.lhs; ROWS];
        unrolled!(row < ROWS, { lhs[row] = self.lhs.step(1, self.rows[0][row.min(live - 1)]) });
        for first in (0..self.columns).step_by(VECTORS * Vector::<S, T>::LANES) {
            // The last tiles step back over columns that are done, and give them the same values.
            let mut columns = [0; VECTORS];
            unrolled!(v < VECTORS, {
                columns[v] = (first + v * Vector::<S, T>::LANES).min(self.columns - Vector::<S, T>::LANES)
            });
            let vectors = if VECTORS == 1 {
                1
            } else {
                std::hint::black_box(VECTORS.min((self.columns - first).div_ceil(Vector::<S, T>::LANES)))
            };
            let mut totals = [[Vector::<S, T>::constant(0.0); ROWS]; VECTORS];
            for start in (0..self.inner).step_by(BLOCK) {
                let (mut sums, end) =
                    ([[Vector::<S, T>::constant(0.0); ROWS]; VECTORS], self.inner.min(start + BLOCK));
                let mut k = start;
                // SAFETY: each tile is within the columns and, by its length, within the inner axis.
                unsafe {
                    while k < end {
                        // A real loop, because two tiles at once would not fit the registers.
                        for (sums, &column) in sums.iter_mut().zip(&columns).take(vectors) {
                            if k + Vector::<S, T>::LANES <= end {
                                self.tile::<S, T, ROWS, true>(
                                    sums,
                                    lhs,
                                    column,
                                    [k, Vector::<S, T>::LANES],
                                    VECTORS * Vector::<S, T>::LANES,
                                );
                            } else {
                                self.tile::<S, T, ROWS, false>(
                                    sums,
                                    lhs,
                                    column,
                                    [k, end - k],
                                    VECTORS * Vector::<S, T>::LANES,
                                );
                            }
                        }
                        k += Vector::<S, T>::LANES;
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
    unsafe fn tile<S: Simd, T: Stored, const ROWS: usize, const FULL: bool>(
        self,
        sums: &mut [Vector<S, T>; ROWS],
        lhs: [*const u8; ROWS],
        column: usize,
        [k, len]: [usize; 2],
        stretch: usize,
    ) {
        let mut from = self.rhs.step(column, self.column_stride).cast::<T>().wrapping_add(k);
        // Each column is a short stream, so near its end the next tiles' columns are fetched.
        let (left, row_bytes) = ((self.inner - k) * size_of::<T>(), (self.inner * size_of::<T>()) as isize);
        let ahead = AHEAD as isize
            + if left > AHEAD {
                0
            } else {
                self.column_stride.wrapping_mul(stretch as isize).wrapping_sub(row_bytes)
            };
        let mut tile = [Vector::<S, T>::constant(0.0); MAX_LANES];
        let run = if T::IS_SCALED { k / self.factors.2 } else { 0 };
        let mut factor = self.factors.0.wrapping_offset(column as isize * self.factors.1).wrapping_add(run);
        // SAFETY: the caller's promise.
        unsafe {
            for vector in &mut tile[..Vector::<S, T>::LANES] {
                *vector = if FULL {
                    T::widen::<S>(std::slice::from_raw_parts(from, Vector::<S, T>::LANES))
                } else {
                    let mut padded = [T::default(); MAX_LANES];
                    from.copy_to_nonoverlapping(padded.as_mut_ptr(), len);
                    T::widen::<S>(&padded)
                };
                if T::IS_SCALED {
                    *vector = *vector * Vector::<S, T>::constant(factor.read().into());
                    factor = factor.wrapping_offset(self.factors.1);
                }
                prefetch(from.wrapping_byte_offset(ahead));
                from = from.step(1, self.column_stride);
            }
            Vector::<S, T>::transpose(&mut tile);
            let stride = self.lhs_inner_stride;
            if FULL {
                unrolled!(i < Vector::<S, T>::LANES, {
                    unrolled!(row < ROWS, {
                        sums[row] =
                            Vector::<S, T>::splat(lhs[row].step(k + i, stride).cast::<T::Working>().read())
                                .mul_add(tile[i], sums[row])
                    });
                });
            } else {
                for (i, vector) in tile[..len].iter().enumerate() {
                    unrolled!(row < ROWS, {
                        sums[row] =
                            Vector::<S, T>::splat(lhs[row].step(k + i, stride).cast::<T::Working>().read())
                                .mul_add(*vector, sums[row])
                    });
                }
            }
        }
    }
}

impl<T: Stored> Leaf<T> for Transposing<'_> {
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
    /// Multiplies some rows, whose inner positions are `lhs_inner_stride` apart, by `columns` columns from the first.
    ///
    /// # Safety
    /// The plan's feed is transposed, the rows have the working type, and the rest is as [`Transposing`] requires.
    #[inline]
    pub unsafe fn multiply_transposed(
        &self,
        Matrices { lhs, rhs, out, factors }: Matrices,
        rows: [&[isize]; 2],
        lhs_inner_stride: isize,
        columns: usize,
    ) {
        let (inner, column_stride) = (self.extents[1], self.columns.inner().strides[0]);
        let factors = factors.map_or((std::ptr::null(), 0, 1), |factors| {
            (factors.of(rhs).0, column_stride / factors.run as isize, factors.run)
        });
        let leaf =
            Transposing { lhs, rhs, out, rows, inner, lhs_inner_stride, columns, column_stride, factors };
        // SAFETY: by `can_transpose` the right operand has one inner loop, which is contiguous, and its runs of
        // factors are whole vectors of bytes that start with each column.
        unsafe {
            match self.readers[1].stored {
                DType::F32 => enter::<f32, _>(&leaf),
                DType::F64 => enter::<f64, _>(&leaf),
                DType::F16 => enter::<f16, _>(&leaf),
                DType::BF16 => enter::<bf16, _>(&leaf),
                _ if self.run.is_some() => enter::<Scaled, _>(&leaf),
                _ => enter::<i8, _>(&leaf),
            }
        }
    }
}
