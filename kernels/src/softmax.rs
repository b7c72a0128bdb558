//! Softmax down the columns of a narrow matrix, and its reverse derivative. Each lane has its own column, so nothing
//! crosses lanes and any height needs no plan.

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd, dispatch};
use abaca_scalar::tile::on_lanes;
use abaca_scalar::{DefaultFloatMode, Monoid, Op};
use abaca_storage::Buffer;
use smallvec::{SmallVec, smallvec};

use crate::{Accumulator, Error, Result};

/// Terms are summed after this many bytes, while they are still in the L1 cache.
const CHUNK_BYTES: usize = 16 << 10;

/// Replaces each column of a row-major matrix by its softmax, with the bits of `e / sum(e)` for `e = exp(x - max(x))`.
///
/// ```
/// let mut scores = [[1f32; 16], [1.0; 16], [f32::NEG_INFINITY; 16]];
/// abaca_kernels::softmax_columns(scores.as_flattened_mut(), 16)?;
/// assert_eq!(scores, [[0.5; 16], [0.5; 16], [0.0; 16]]);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
///
/// # Errors
/// If `width` is not a positive multiple of 16, the elements are not whole rows, or memory runs out.
pub fn softmax_columns<T: Real>(matrix: &mut [T], width: usize) -> Result<()> {
    let (chunk, _mode) = (chunk_len(matrix, width)?, DefaultFloatMode::enter());
    let mut row: SmallVec<[T; 64]> = smallvec![T::zero(); width];
    let mut peaks = Accumulator::new(Monoid::Max, T::DTYPE, width)?;
    peaks.feed_slice(matrix)?;
    peaks.finish(bytemuck::cast_slice_mut(&mut row))?;
    let mut totals = Accumulator::new(Monoid::Sum, T::DTYPE, width)?;
    for chunk in matrix.chunks_mut(chunk) {
        dispatch(ByRow::<T, POWER> { matrix: chunk, row: &row, weights: &[] });
        totals.feed_slice(chunk)?;
    }
    totals.finish(bytemuck::cast_slice_mut(&mut row))?;
    dispatch(ByRow::<T, QUOTIENT> { matrix, row: &row, weights: &[] });
    Ok(())
}

/// Replaces the cotangents `c` of the weights `w` that [`softmax_columns`] gave by those of its scores, with the bits of
/// `w * (c - sum(w * c))`.
///
/// ```
/// let mut cotangents = [[3f32; 16], [1.0; 16]];
/// abaca_kernels::softmax_columns_backward(&[0.5; 32], cotangents.as_flattened_mut(), 16)?;
/// assert_eq!(cotangents, [[0.5; 16], [-0.5; 16]]);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
///
/// # Errors
/// As for `softmax_columns`, or if the two differ in length.
pub fn softmax_columns_backward<T: Real>(weights: &[T], cotangents: &mut [T], width: usize) -> Result<()> {
    let (chunk, _mode) = (chunk_len(weights, width)?, DefaultFloatMode::enter());
    if weights.len() != cotangents.len() {
        let why = format_args!("{} weights have {} cotangents", weights.len(), cotangents.len());
        return Err(Error::operands("softmax", why));
    }
    let mut terms = Buffer::new(chunk * size_of::<T>())?;
    let mut means = Accumulator::new(Monoid::Sum, T::DTYPE, width)?;
    for (weights, cotangents) in weights.chunks(chunk).zip(cotangents.chunks(chunk)) {
        let terms = &mut terms.as_mut_slice()?[..weights.len()];
        dispatch(ByRow::<T, TERM> { matrix: terms, row: cotangents, weights });
        means.feed_slice(terms)?;
    }
    let mut row: SmallVec<[T; 64]> = smallvec![T::zero(); width];
    means.finish(bytemuck::cast_slice_mut(&mut row))?;
    dispatch(ByRow::<T, CENTRED> { matrix: cotangents, row: &row, weights });
    Ok(())
}

/// The elements of a chunk of whole rows.
fn chunk_len<T>(matrix: &[T], width: usize) -> Result<usize> {
    if width == 0 || !width.is_multiple_of(MAX_LANES) || !matrix.len().is_multiple_of(width) {
        let why = format_args!("{} elements are not rows of {width}, a multiple of 16", matrix.len());
        return Err(Error::operands("softmax", why));
    }
    Ok((CHUNK_BYTES / size_of::<T>()).next_multiple_of(width))
}

/// `exp(x - row)`
const POWER: u8 = 0;
/// `x / row`
const QUOTIENT: u8 = 1;
/// `weight * row`
const TERM: u8 = 2;
/// `weight * (x - row)`
const CENTRED: u8 = 3;

/// Replaces each element `x` of a matrix by one of the four formulas. The row is whole vectors.
struct ByRow<'a, T, const FORMULA: u8> {
    matrix: &'a mut [T],
    row: &'a [T],
    /// One for each element, if the formula reads them.
    weights: &'a [T],
}

impl<T: Real, const FORMULA: u8> Job for ByRow<'_, T, FORMULA> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let (lanes, width) = (T::Vector::<S>::LANES, self.row.len());
        for (number, line) in self.matrix.chunks_exact_mut(width).enumerate() {
            let weights = if FORMULA < TERM { self.row } else { &self.weights[number * width..][..width] };
            let others = self.row.chunks_exact(lanes).zip(weights.chunks_exact(lanes));
            for (at, (own, weight)) in line.chunks_exact_mut(lanes).zip(others) {
                // SAFETY: the three chunks have `LANES` elements.
                unsafe {
                    let x = T::Vector::<S>::load(at.as_ptr());
                    let (own, weight) = (Lanes::load(own.as_ptr()), T::Vector::<S>::load(weight.as_ptr()));
                    let y = match FORMULA {
                        POWER => on_lanes(Op::Exp, x - own, x).expect("exp has lane code"),
                        QUOTIENT => x / own,
                        TERM => weight * own,
                        _ => weight * (x - own),
                    };
                    y.store(at.as_mut_ptr());
                }
            }
        }
    }
}
