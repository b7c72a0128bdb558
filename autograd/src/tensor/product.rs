//! Matrix products, and the parts of matrices.

use abaca_program::lower::{DotAxes, dot_general, index_dtype};
use abaca_program::{Emit, Primitive};
use abaca_scalar::{Element, Op};
use abaca_shape::{Bounds, Shape};

use super::layout::broadcast_to;
use super::{Number, Tensor, band};
use crate::{AnyTensor, Error, Result, Tensors};

impl<T: Number> Tensor<T> {
    /// The matrix product, as NumPy's `@`: a vector is a row on the left and a column on the right, and
    /// axes before the last two are a batch, which broadcasts.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.matmul(&x)?, Tensor::from([[7, 10], [15, 22]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit.
    #[doc(alias("mm", "bmm", "mv"))]
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        matmul(&self.any, &other.any).map(Self::wrap)
    }

    /// NumPy's `dot`: sums over this tensor's last axis and the other's last but one, or only one.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2, 3]).dot(&Tensor::from([4, 5, 6]))?.item()?, 32);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are no such axes, or their extents differ.
    pub fn dot(&self, other: &Self) -> Result<Self> {
        self.tensordot(other, [-1], [if other.rank() > 1 { -2 } else { 0 }])
    }

    /// Each element times each of the other's. The result has this tensor's axes, then the other's.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2]).outer(&Tensor::from([3, 4]))?, Tensor::from([[3, 4], [6, 8]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the result is too large.
    #[doc(alias = "ger")]
    pub fn outer(&self, other: &Self) -> Result<Self> {
        self.tensordot(other, [], [])
    }

    /// Multiplies and sums over pairs of axes. The result has this tensor's other axes, then the other's.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.tensordot(&x, [0], [0])?, Tensor::from([[10, 14], [14, 20]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the axes do not pair up.
    pub fn tensordot(
        &self,
        other: &Self,
        ours: impl AsRef<[isize]>,
        theirs: impl AsRef<[isize]>,
    ) -> Result<Self> {
        let (ours, theirs) = (self.any.axes("dot", ours.as_ref())?, other.any.axes("dot", theirs.as_ref())?);
        dot_general(
            &mut Tensors,
            &self.any,
            DotAxes { batch: &[], inner: &ours },
            &other.any,
            DotAxes { batch: &[], inner: &theirs },
        )
        .map(Self::wrap)
    }

    /// The sum of the diagonal of the last two axes.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let x = Tensor::from([[1.0f32, 2.0], [3.0, 4.0]]);
    /// assert_eq!(x.trace()?.item()?, 5.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two.
    pub fn trace(&self) -> Result<Tensor<T::Total>> {
        self.diagonal()?.sum([-1])
    }
}

fn matmul(x: &AnyTensor, y: &AnyTensor) -> Result<AnyTensor> {
    let (left, right) = (x.shape(), y.shape());
    let misfit = || Error::shapes("matmul", format_args!("shapes {left} and {right} do not fit"));
    if left.is_empty() || left.last() != right.get(right.rank().saturating_sub(2)) {
        return Err(misfit());
    }
    // With one matrix on the right, the whole batch is rows of one product.
    if right.rank() <= 2 {
        return Tensors.one(Primitive::Dot { batch: 0, inner: 1 }, &[x, y]);
    }
    let [(x_batch, rows), (y_batch, columns)] =
        [left, right].map(|shape| shape.split_at(shape.rank().saturating_sub(2)));
    let batch = Shape::new(x_batch)?.broadcast(&Shape::new(y_batch)?).map_err(|_| misfit())?;
    let (x, y) = (broadcast_to(x, &[&batch, rows].concat())?, broadcast_to(y, &[&batch, columns].concat())?);
    Tensors.one(Primitive::Dot { batch: batch.rank(), inner: 1 }, &[&x, &y])
}

/// The extents of the last two axes.
pub(super) fn matrix(operation: &str, x: &AnyTensor) -> Result<[usize; 2]> {
    Ok(abaca_program::lower::algebra::extents(&Tensors, operation, x)?.1)
}

/// Replaces the last two axes by their diagonal.
pub(super) fn diagonal(x: &AnyTensor) -> Result<AnyTensor> {
    let [rows, columns] = matrix("diagonal", x)?;
    let positions = Tensors.iota(index_dtype(rows), rows.min(columns), 0, 1)?;
    Tensors.gather(x, x.shape().rank() - 2, &[positions.clone(), positions], Bounds::Clamp)
}

impl<T: Element> Tensor<T> {
    /// The diagonal of the last two axes.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([[1, 2], [3, 4]]).diagonal()?, Tensor::from([1, 4]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two.
    pub fn diagonal(&self) -> Result<Self> {
        diagonal(&self.any).map(Self::wrap)
    }

    /// Matrices with the last axis on their diagonals, and zeros elsewhere.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([1, 2]).diag()?, Tensor::from([[1, 0], [0, 2]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no axis.
    #[doc(alias = "diag_embed")]
    pub fn diag(&self) -> Result<Self> {
        Tensor::<bool>::eye(self.extent(-1)?)?.select(self.expand_dims(-1)?, Self::zeros([]))
    }

    /// The matrices of the last two axes, with zeros above the diagonal that is `offset` above the main one.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([[1, 2], [3, 4]]).tril(0)?, Tensor::from([[1, 0], [3, 4]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    pub fn tril(&self, offset: isize) -> Result<Self> {
        let [rows, columns] = matrix("tril", &self.any)?;
        Tensor::<bool>::tri(rows, columns, offset)?.select(self, Self::zeros([]))
    }

    /// The matrices of the last two axes, with zeros below the diagonal that is `offset` above the main one.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([[1, 2], [3, 4]]).triu(0)?, Tensor::from([[1, 2], [0, 4]]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    pub fn triu(&self, offset: isize) -> Result<Self> {
        let [rows, columns] = matrix("triu", &self.any)?;
        Tensor::<bool>::wrap(band(rows, columns, Op::Lt, offset)?).select(Self::zeros([]), self)
    }
}
