//! Norms, exponentials and products of whole matrices.

use super::product::matrix;
use super::{Float, Number, Tensor};
use crate::error::ensure;
use crate::{Result, while_loop};

/// The degree of the Padé approximant of `exp`.
const PADE_DEGREE: usize = 13;
/// Up to this 1-norm, that approximant is right to the rounding of an `f64` (Higham, 2005).
const PADE_NORM: f64 = 5.371_920_351_148_152;

/// What [`Tensor::matrix_norm`] measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixNorm {
    /// The Euclidean length of all the elements.
    Frobenius,
    /// The sum of the singular values.
    Nuclear,
    /// The largest singular value.
    Spectral,
    /// The largest sum of a column's magnitudes.
    One,
    /// The largest sum of a row's magnitudes.
    Infinity,
}

impl<T: Float> Tensor<T> {
    /// A norm of each matrix.
    ///
    /// ```
    /// use abaca_autograd::{MatrixNorm, Tensor};
    ///
    /// assert_eq!(Tensor::from([[1.0, -2.0], [3.0, 4.0]]).matrix_norm(MatrixNorm::One)?.item()?, 6.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    pub fn matrix_norm(&self, norm: MatrixNorm) -> Result<Self> {
        let is_empty = matrix("matrix_norm", &self.any)?.contains(&0);
        match if is_empty { MatrixNorm::Frobenius } else { norm } {
            MatrixNorm::Frobenius => self.norm([-2, -1]),
            MatrixNorm::Nuclear => self.svdvals()?.sum(-1),
            MatrixNorm::Spectral => self.svdvals()?.max(-1),
            MatrixNorm::One => self.abs().sum(-2)?.max(-1),
            MatrixNorm::Infinity => self.abs().sum(-1)?.max(-1),
        }
    }

    /// The exponential of each matrix, by scaling, a Padé approximant and squaring. One that is not finite gives NaN.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// let shear = Tensor::from([[0.0, 20.0], [0.0, 0.0]]).expm()?;
    /// assert!(shear.allclose(&Tensor::from([[1.0, 20.0], [0.0, 1.0]]), 1e-15, 0.0)?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the matrices are not square.
    #[doc(alias = "matrix_exp")]
    pub fn expm(&self) -> Result<Self> {
        let identity = Self::eye(self.side("expm")?)?;
        let norm = self.stop_gradient().matrix_norm(MatrixNorm::One)?.expand_dims(-1)?.expand_dims(-1)?;
        let halvings = (&norm / PADE_NORM).log2().ceil().maximum(0.0)?;
        let a = self * norm.is_finite().select((-&halvings).exp2(), f64::NAN)?;
        let square = a.matmul(&a)?;
        let fourth = square.matmul(&square)?;
        let sixth = fourth.matmul(&square)?;

        let mut c = [1.0; PADE_DEGREE + 1];
        (1..c.len()).for_each(|k| {
            c[k] = c[k - 1] * (PADE_DEGREE + 1 - k) as f64 / (k * (2 * PADE_DEGREE + 1 - k)) as f64
        });
        let terms = |k: usize| &square * c[k] + &fourth * c[k + 2] + &sixth * c[k + 4];
        let every_other =
            |k: usize| Result::<_>::Ok(sixth.matmul(&terms(k + 8))? + terms(k + 2) + &identity * c[k]);
        let (even, odd) = (every_other(0)?, a.matmul(&every_other(1)?)?);
        let (start, _) = (&even - &odd).solve_or_nan(&(even + odd))?;

        let left = norm.is_finite().select(halvings, 0.0)?.astype::<i32>();
        let step =
            |(x, left): (Self, Tensor<i32>)| Ok((left.greater(0)?.select(x.matmul(&x)?, &x)?, left - 1));
        Ok(while_loop((start, left), |(_, left)| left.greater(0)?.flatten().any(0), step)?.0)
    }
}

impl<T: Number> Tensor<T> {
    /// The cross product along the last axis, whose extent is 3. The other axes broadcast.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// assert_eq!(Tensor::from([1, 0, 0]).cross(&Tensor::from([0, 1, 0]))?.to_vec()?, [0, 0, 1]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn cross(&self, other: &Self) -> Result<Self> {
        let (ours, theirs) = (self.shape(), other.shape());
        ensure!(shapes: ours.ends_with(&[3]) && theirs.ends_with(&[3]), "cross", "shapes {ours:?} and {theirs:?} do not both end with 3");
        Ok(self.roll(2, -1)?.try_mul(other.roll(1, -1)?)? - self.roll(1, -1)? * other.roll(2, -1)?)
    }

    /// The Kronecker product: `other` times each element, as blocks along every axis.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// assert_eq!(Tensor::from([1, 10]).kron(&Tensor::from([[1], [2]]))?, Tensor::from([[1, 10], [2, 20]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result is too large.
    pub fn kron(&self, other: &Self) -> Result<Self> {
        let rank = self.rank().max(other.rank());
        let [ours, theirs] = [self, other].map(|x| [&vec![1; rank - x.rank()], x.shape()].concat());
        let blocks = self.reshape(Vec::from_iter(ours.iter().flat_map(|&n| [n, 1])))?;
        let product = blocks.try_mul(other.reshape(Vec::from_iter(theirs.iter().flat_map(|&n| [1, n])))?)?;
        product.reshape(Vec::from_iter(ours.iter().zip(theirs).map(|(m, n)| m * n)))
    }
}
