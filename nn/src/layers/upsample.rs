//! Resizing space.

use abaca_autograd::{Float, Parameters, Result, Tensor};

use crate::ensure;

/// How [`Upsample`] finds the values between its input's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Parameters)]
#[non_exhaustive]
pub enum Interpolation {
    /// Of `m` results from `n` elements, result `i` is element `⌊i·n/m⌋`.
    Nearest,
    /// Linear along each axis, with the outer edges of the two grids aligned.
    #[doc(alias("bilinear", "trilinear"))]
    Linear,
    /// Linear, with the first and last elements aligned.
    #[doc(alias = "align_corners")]
    LinearAligned,
}

/// Resizes the space of `[batch, channels, space…]`.
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_nn::{Interpolation, Upsample};
///
/// let x = Tensor::from([[[0.0, 4.0]]]);
/// assert_eq!(Upsample::By(vec![2], Interpolation::Linear).forward(&x)?.to_vec()?, [0.0, 1.0, 3.0, 4.0]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Parameters)]
#[doc(alias("interpolate", "resize"))]
pub enum Upsample {
    /// By a factor for each axis of space, or one for all.
    By(Vec<usize>, Interpolation),
    /// To an extent for each, or one for all. It may be smaller.
    To(Vec<usize>, Interpolation),
}

impl Upsample {
    /// Applies it.
    ///
    /// # Errors
    /// If there is not one number for each axis of space or for all, or a number or an extent is 0.
    pub fn forward<T: Float>(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let (Self::By(numbers, how) | Self::To(numbers, how)) = self;
        let space = x.shape().get(2..).unwrap_or_default();
        ensure!(
            shapes: !space.is_empty() && [1, space.len()].contains(&numbers.len())
                && !numbers.contains(&0) && !space.contains(&0),
            "upsample",
            "{self:?} does not fit shape {:?}",
            x.shape()
        );
        let mut axes = (2..).zip(space.iter().zip(numbers.iter().cycle()));
        let resized = axes.try_fold(x.astype::<T::Working>(), |x, (axis, (&from, &number))| {
            let to = if matches!(self, Self::By(..)) { from.saturating_mul(number) } else { number };
            resized(&x, axis, [from, to], *how)
        });
        Ok(resized?.astype())
    }
}

fn resized<T: Float>(
    x: &Tensor<T>,
    axis: isize,
    [from, to]: [usize; 2],
    how: Interpolation,
) -> Result<Tensor<T>> {
    let results = || Tensor::<i64>::arange(to);
    let places = match how {
        _ if from == to => return Ok(x.clone()),
        Interpolation::Nearest if to.is_multiple_of(from) => return x.repeat(to / from, axis),
        Interpolation::Nearest => return x.take(results()? * from as i64 / to as i64, axis),
        Interpolation::Linear => {
            ((results()?.astype::<f64>() + 0.5) * from as f64 / to as f64 - 0.5).maximum(0.0)?
        }
        Interpolation::LinearAligned => {
            results()?.astype::<f64>() * (from - 1) as f64 / (to - 1).max(1) as f64
        }
    };
    let below = places.astype::<i64>();
    let above = (&below + 1).minimum(from as i64 - 1)?;
    let spread = [&[to], &vec![1; x.rank() - axis as usize - 1][..]].concat();
    let share = (places - below.astype::<f64>()).astype::<T>().reshape(spread)?;
    Ok(x.take(below, axis)? * (-&share + 1.0) + x.take(above, axis)? * share)
}
