//! Pooling, over any number of axes of space.

use abaca_autograd::{Float, Parameters, Result, Sliding, Tensor};

use crate::ensure;

/// Pooling of `[batch, channels, space…]`.
#[derive(Clone, Debug, PartialEq, Parameters)]
#[non_exhaustive]
pub enum Pool {
    /// [`Tensor::max_pool`], with its window.
    Max(Vec<usize>, Sliding),
    /// [`Tensor::avg_pool`], with its window.
    Average(Vec<usize>, Sliding),
    /// The mean over all of space, which leaves `[batch, channels]`.
    GlobalAverage,
    /// [`Tensor::max_pool_ceil`], with its window.
    #[doc(alias = "ceil_mode")]
    MaxCeil(Vec<usize>, Sliding),
    /// [`Tensor::avg_pool_ceil`], with its window.
    AverageCeil(Vec<usize>, Sliding),
    /// The maxima that leave these extents of the last axes. Of `m` windows over `n` elements, window `i` runs from
    /// `⌊i·n/m⌋` to `⌈(i + 1)·n/m⌉`.
    AdaptiveMax(Vec<usize>),
    /// The means of the same windows.
    AdaptiveAverage(Vec<usize>),
}

impl Pool {
    /// Applies it.
    ///
    /// # Errors
    /// If the shape does not fit.
    pub fn forward<T: Float>(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        match self {
            Self::Max(window, sliding) => x.max_pool(window, sliding),
            Self::Average(window, sliding) => x.avg_pool(window, sliding),
            Self::GlobalAverage => x.mean((2..x.rank() as isize).collect::<Vec<_>>()),
            Self::MaxCeil(window, sliding) => x.max_pool_ceil(window, sliding),
            Self::AverageCeil(window, sliding) => x.avg_pool_ceil(window, sliding),
            Self::AdaptiveMax(extents) => {
                adaptive(x, extents, |x, window| x.max_pool(window, &Sliding::new()))
            }
            Self::AdaptiveAverage(extents) => {
                let mean = |x: &Tensor<T::Working>, window: &[usize]| x.avg_pool(window, &Sliding::new());
                Ok(adaptive(&x.astype(), extents, mean)?.astype())
            }
        }
    }
}

/// Pools an axis at a time, from the last, so that of equal maxima the first in row-major order wins.
fn adaptive<T: Float>(
    x: &Tensor<T>,
    extents: &[usize],
    pool: impl Fn(&Tensor<T>, &[usize]) -> Result<Tensor<T>>,
) -> Result<Tensor<T>> {
    let (shape, first) = (x.shape(), x.rank().saturating_sub(extents.len()));
    ensure!(
        shapes: extents.len() <= shape.len() && !extents.contains(&0) && !shape[first..].contains(&0),
        "adaptive_pool",
        "shape {shape:?} cannot be pooled to last extents of {extents:?}"
    );
    (first..shape.len()).zip(extents).rev().try_fold(x.clone(), |x, (axis, &count)| {
        let (extent, ones) = (shape[axis], vec![1; shape.len() - axis - 1]);
        let along = |x: &Tensor<T>, len: usize| pool(x, &[&[len], &ones[..]].concat());
        if extent.is_multiple_of(count) {
            return along(&x, extent / count);
        }
        let cell = |i: usize| {
            let (start, end) = (i * extent / count, ((i + 1) * extent).div_ceil(count));
            along(&x.narrow(axis as isize, start, end - start)?, end - start)
        };
        Tensor::concatenate(&(0..count).map(cell).collect::<Result<Vec<_>>>()?, axis as isize)
    })
}
