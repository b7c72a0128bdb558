//! Factorisations of each matrix of the last two axes, in `f32` or `f64`.

use abaca_program::lower::algebra;
use abaca_program::{Emit, Primitive};
use abaca_scalar::Element;
use abaca_shape::MatrixOp;

use super::product::matrix;
use super::{Float, Tensor};
use crate::error::ensure;
use crate::{Result, Tensors};

impl<T: Element> Tensor<T> {
    /// The view with the last two axes exchanged: the transpose of each matrix of a batch.
    ///
    /// ```
    /// assert_eq!(abaca_autograd::Tensor::<f32>::zeros([5, 2, 3]).mt()?.shape(), [5, 3, 2]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    #[doc(alias = "mT", alias = "matrix_transpose")]
    pub fn mt(&self) -> Result<Self> {
        algebra::transposed(&mut Tensors, &self.any).map(Self::wrap)
    }

    /// The side of its square matrices.
    pub(super) fn side(&self, operation: &str) -> Result<usize> {
        let [rows, columns] = matrix(operation, &self.any)?;
        ensure!(shapes: rows == columns, operation, "the matrices of shape {:?} are not square", self.shape());
        Ok(rows)
    }
}

impl<T: Float> Tensor<T> {
    fn symmetric_part(&self, operation: &str) -> Result<Self> {
        self.side(operation)?;
        Ok(self * 0.5 + self.mt()? * 0.5)
    }

    pub(super) fn factored(&self, op: MatrixOp) -> Result<Self> {
        Tensors.one(Primitive::Matrix(op), &[&self.any]).map(Self::wrap)
    }

    /// The tensor, and whether all that lies along its last `axes` is finite.
    pub(super) fn with_flag(self, axes: isize) -> Result<(Self, Tensor<bool>)> {
        let flag = self.is_finite().all(Vec::from_iter(-axes..0))?;
        Ok((self, flag))
    }

    /// The lower `L` with `A = LLᵀ`, for the symmetric part of each matrix.
    ///
    /// ```
    /// let a = abaca_autograd::Tensor::from([[4.0, 2.0], [2.0, 10.0]]);
    /// assert_eq!(a.cholesky()?.to_vec()?, [2.0, 0.0, 1.0, 3.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If a matrix is not square, not finite or not positive definite. The error says which of the batch it is.
    #[doc(alias = "potrf")]
    pub fn cholesky(&self) -> Result<Self> {
        self.side("cholesky")?;
        self.factored(MatrixOp::Cholesky { checked: true, symmetrises: true })?.mt()
    }

    /// [`cholesky`](Self::cholesky), with NaN for a matrix that has no factor, and a flag for each that has.
    ///
    /// ```
    /// let batch = abaca_autograd::Tensor::from([[[4.0]], [[-1.0]]]);
    /// assert_eq!(batch.cholesky_or_nan()?.1.to_vec()?, [true, false]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the matrices are not square.
    #[doc(alias = "cholesky_ex")]
    pub fn cholesky_or_nan(&self) -> Result<(Self, Tensor<bool>)> {
        self.side("cholesky")?;
        self.factored(MatrixOp::Cholesky { checked: false, symmetrises: true })?.mt()?.with_flag(2)
    }

    /// `(rows, L, U)`, with partial pivoting: row `i` of `LU` is row `rows[i]` of the matrix, which may be singular.
    ///
    /// ```
    /// let a = abaca_autograd::Tensor::from([[1.0, 2.0], [4.0, 4.0]]);
    /// let (rows, l, u) = a.lu()?;
    /// assert_eq!(l.matmul(&u)?, a.get(&rows)?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    #[doc(alias = "getrf", alias = "lu_factor")]
    pub fn lu(&self) -> Result<(Tensor<i32>, Self, Self)> {
        let [factors, rows, _] = algebra::unpack_lu(&mut Tensors, &self.factored(MatrixOp::Lu)?.any)?;
        let (factors, [m, n]) = (Self::wrap(factors), matrix("lu", &self.any)?);
        let ones = Tensor::<bool>::tri(m, m.min(n), 0)?.astype::<T>();
        let l = Tensor::<bool>::tri(m, m.min(n), -1)?.select(factors.narrow(-1, 0, m.min(n))?, ones)?;
        Ok((Tensor::wrap(rows), l, factors.narrow(-2, 0, m.min(n))?.triu(0)?))
    }

    /// The thin `(Q, R)`, with LAPACK's signs. It has a derivative where the leading columns are independent.
    ///
    /// ```
    /// let (q, r) = abaca_autograd::Tensor::from([[3.0], [4.0]]).qr()?;
    /// assert_eq!((q.shape(), r.item()?), (&[2, 1][..], -5.0));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    #[doc(alias = "geqrf")]
    pub fn qr(&self) -> Result<(Self, Self)> {
        Ok(algebra::qr(&mut Tensors, &self.any, false)?.map(Self::wrap).into())
    }

    /// The rising eigenvalues of the symmetric part of each matrix, and their vectors as columns. The first largest element
    /// of a vector is positive. The vectors have a derivative where the values are distinct.
    ///
    /// ```
    /// let (values, vectors) = abaca_autograd::Tensor::from([[3.0, 0.0], [0.0, 1.0]]).eigh()?;
    /// assert_eq!((values.to_vec()?, vectors.to_vec()?), (vec![1.0, 3.0], vec![0.0, 1.0, 1.0, 0.0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the matrices are not square.
    #[doc(alias = "syev")]
    pub fn eigh(&self) -> Result<(Self, Self)> {
        Ok(algebra::eigh(&mut Tensors, &self.symmetric_part("eigh")?.any)?.map(Self::wrap).into())
    }

    /// The values of [`eigh`](Self::eigh), with the same bits.
    ///
    /// ```
    /// assert_eq!(abaca_autograd::Tensor::from([[3.0, 0.0], [0.0, 1.0]]).eigvalsh()?.to_vec()?, [1.0, 3.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the matrices are not square.
    pub fn eigvalsh(&self) -> Result<Self> {
        algebra::eigvalsh(&mut Tensors, &self.symmetric_part("eigvalsh")?.any).map(Self::wrap)
    }

    /// The thin `(U, s, Vᵀ)`, with `s` falling. The first largest element of each singular vector on the matrix's shorter
    /// side, or of a square one's `V`, is positive. The vectors have a derivative where the values are distinct and not zero.
    ///
    /// ```
    /// let (u, s, vt) = abaca_autograd::Tensor::from([[0.0, -2.0], [1.0, 0.0], [0.0, 0.0]]).svd()?;
    /// assert_eq!((u.shape(), s.to_vec()?, vt.shape()), (&[3, 2][..], vec![2.0, 1.0], &[2, 2][..]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    #[doc(alias = "gesvd")]
    pub fn svd(&self) -> Result<(Self, Self, Self)> {
        Ok(algebra::svd(&mut Tensors, &self.any, false)?.map(Self::wrap).into())
    }

    /// The values of [`svd`](Self::svd), with the same bits.
    ///
    /// ```
    /// assert_eq!(abaca_autograd::Tensor::from([[3.0, 4.0]]).svdvals()?.to_vec()?, [5.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    pub fn svdvals(&self) -> Result<Self> {
        algebra::svdvals(&mut Tensors, &self.any).map(Self::wrap)
    }
}
