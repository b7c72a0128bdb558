//! Softmax down the columns of a narrow matrix. Each lane has its own column, so nothing crosses lanes and any height
//! needs no plan.

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd, dispatch};
use abaca_scalar::tile::on_lanes;
use abaca_scalar::{DefaultFloatMode, Monoid, Op};
use smallvec::{SmallVec, smallvec};

use crate::{Accumulator, Error, Result};

/// Powers are summed after this many bytes, while they are still in the L1 cache.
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
    if width == 0 || !width.is_multiple_of(MAX_LANES) || !matrix.len().is_multiple_of(width) {
        let why = format_args!("{} elements are not rows of {width}, a multiple of 16", matrix.len());
        return Err(Error::operands("softmax", why));
    }
    let _mode = DefaultFloatMode::enter();
    let mut row: SmallVec<[T; 64]> = smallvec![T::zero(); width];
    let mut peaks = Accumulator::new(Monoid::Max, T::DTYPE, width)?;
    peaks.feed_slice(matrix)?;
    peaks.finish(bytemuck::cast_slice_mut(&mut row))?;
    let mut totals = Accumulator::new(Monoid::Sum, T::DTYPE, width)?;
    for chunk in matrix.chunks_mut((CHUNK_BYTES / size_of::<T>()).next_multiple_of(width)) {
        dispatch(ByRow::<T, true> { matrix: chunk, row: &row });
        totals.feed_slice(chunk)?;
    }
    totals.finish(bytemuck::cast_slice_mut(&mut row))?;
    dispatch(ByRow::<T, false> { matrix, row: &row });
    Ok(())
}

/// `exp(x - row)` if `IS_POWER`, and otherwise `x / row`, in place. The row is whole vectors.
struct ByRow<'a, T, const IS_POWER: bool> {
    matrix: &'a mut [T],
    row: &'a [T],
}

impl<T: Real, const IS_POWER: bool> Job for ByRow<'_, T, IS_POWER> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let lanes = T::Vector::<S>::LANES;
        for line in self.matrix.chunks_exact_mut(self.row.len()) {
            for (at, own) in line.chunks_exact_mut(lanes).zip(self.row.chunks_exact(lanes)) {
                // SAFETY: both chunks have `LANES` elements.
                unsafe {
                    let (x, own) = (T::Vector::<S>::load(at.as_ptr()), Lanes::load(own.as_ptr()));
                    let y = if IS_POWER { on_lanes(Op::Exp, x - own, x) } else { Some(x / own) };
                    y.expect("exp has lane code").store(at.as_mut_ptr());
                }
            }
        }
    }
}
