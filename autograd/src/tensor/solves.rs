//! Linear systems, inverses and determinants.
//!
//! A function of a factorisation has a rule of its own where differentiating the factors would cost more, or fail where
//! the function is smooth.

use abaca_program::lower::{algebra, solve_tridiagonal};
use abaca_scalar::DType;
use abaca_shape::{MatrixOp, Shape, Triangle};

use super::fused::{built, call, formula};
use super::product::matrix;
use super::special::stretched;
use super::{Float, Tensor};
use crate::error::ensure;
use crate::{Error, Result, Tensors, cond};

impl<T: Float> Tensor<T> {
    /// Calls `solve` with the matrices and the right sides over one batch. A right side of one axis is a vector.
    fn with_right_side(
        &self,
        operation: &str,
        b: &Self,
        solve: impl FnOnce(&Self, &Self) -> Result<Self>,
    ) -> Result<Self> {
        let ([rows, columns], right) =
            (matrix(operation, &self.any)?, if b.rank() == 1 { b.expand_dims(1)? } else { b.clone() });
        let [height, width] = matrix(operation, &right.any)?;
        ensure!(shapes: height == rows, operation, "shapes {:?} and {:?} differ in their rows", self.shape(), b.shape());
        let [ours, theirs] = [self, &right].map(|x| Shape::new(&x.shape()[..x.rank() - 2]));
        let batch = ours?.broadcast(&theirs?).map_err(|error| Error::within(operation, error))?;
        let stretched = |x: &Self, matrix: [usize; 2]| x.broadcast_to([&batch, &matrix[..]].concat());
        let x = solve(&stretched(self, [rows, columns])?, &stretched(&right, [rows, width])?)?;
        if b.rank() == 1 { x.squeeze(-1) } else { Ok(x) }
    }

    fn substituted(&self, triangle: Triangle, b: &Self, checked: bool) -> Result<Self> {
        self.side("solve")?;
        self.with_right_side("solve", b, |a, b| {
            algebra::solve(&mut Tensors, &a.any, triangle, &b.any, checked).map(Self::wrap)
        })
    }

    /// Solves with the result of [`MatrixOp::Lu`].
    fn lu_solve(&self, b: &Self, checked: bool) -> Result<Self> {
        let [factors, rows, _] = algebra::unpack_lu(&mut Tensors, &self.any)?;
        let (factors, b) = (Self::wrap(factors), Self::wrap(algebra::permuted(&mut Tensors, &b.any, &rows)?));
        factors.substituted(Triangle::Upper, &factors.substituted(Triangle::UnitLower, &b, false)?, checked)
    }

    fn solved(&self, b: &Self, checked: bool) -> Result<Self> {
        let (side, lu) = (self.side("solve")?, self.factored(MatrixOp::Lu)?);
        self.with_right_side("solve", b, |a, b| {
            let lu = lu.broadcast_to([&a.shape()[..a.rank() - 1], &[side + 2]].concat())?;
            let body = formula!(|lu, _, b| lu.lu_solve(b, checked)?);
            let tangent = formula!(|lu, _, _, x, _, ta, tb| lu.lu_solve(&(tb - ta.matmul(x)?), false)?);
            call("solve", &[checked.into()], &[&lu.any, &a.any, &b.any], body, Some(tangent)).map(Self::wrap)
        })
    }

    /// An identity for each row-long side of these matrices.
    fn identities(&self) -> Result<Self> {
        let [rows, _] = matrix("inv", &self.any)?;
        Self::eye(rows)?.broadcast_to([&self.shape()[..self.rank() - 1], &[rows]].concat())
    }

    /// `X` with `AX = B`, by LU with partial pivoting. A `b` of one axis is a vector, and batches broadcast.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// assert_eq!(Tensor::from([[0.0, 2.0], [4.0, 0.0]]).solve(&Tensor::from([6.0, 4.0]))?.to_vec()?, [1.0, 3.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit, or a pivot is zero or not finite. The error says which matrix of the batch has it.
    #[doc(alias = "gesv")]
    pub fn solve(&self, b: &Self) -> Result<Self> {
        self.solved(b, true)
    }

    /// [`solve`](Self::solve), with NaN for a bad pivot, and a flag for each solution that is finite.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// assert_eq!(Tensor::from([[[2.0]], [[0.0]]]).solve_or_nan(&Tensor::from([1.0]))?.1.to_vec()?, [true, false]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit.
    #[doc(alias = "solve_ex")]
    pub fn solve_or_nan(&self, b: &Self) -> Result<(Self, Tensor<bool>)> {
        self.solved(b, false)?.with_flag(b.rank().min(2) as isize)
    }

    /// [`solve`](Self::solve) with one triangle of each matrix. The rest is not read.
    ///
    /// ```
    /// use abaca_autograd::{Tensor, Triangle};
    ///
    /// let a = Tensor::from([[2.0, 99.0], [1.0, 4.0]]);
    /// assert_eq!(a.solve_triangular(&Tensor::from([2.0, 9.0]), Triangle::Lower)?.to_vec()?, [1.0, 2.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `solve`.
    #[doc(alias = "triangular_solve", alias = "trsm")]
    pub fn solve_triangular(&self, b: &Self, triangle: Triangle) -> Result<Self> {
        self.substituted(triangle, b, true)
    }

    /// [`solve_triangular`](Self::solve_triangular), as [`solve_or_nan`](Self::solve_or_nan) is `solve`.
    ///
    /// ```
    /// use abaca_autograd::{Tensor, Triangle};
    ///
    /// let (factor, _) = Tensor::from([[-1.0]]).cholesky_or_nan()?;
    /// assert!(!factor.solve_triangular_or_nan(&Tensor::from([1.0]), Triangle::Lower)?.1.item()?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn solve_triangular_or_nan(&self, b: &Self, triangle: Triangle) -> Result<(Self, Tensor<bool>)> {
        self.substituted(triangle, b, false)?.with_flag(b.rank().min(2) as isize)
    }

    /// [`solve`](Self::solve) with the tridiagonal matrix that has this diagonal, in time that is linear in its side. The two
    /// other bands are one shorter. The axes before the last are a batch.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// let (below, diagonal, above) = (Tensor::from([4.0]), Tensor::from([0.0, 0.0]), Tensor::from([2.0]));
    /// assert_eq!(diagonal.solve_tridiagonal(&below, &above, &Tensor::from([6.0, 4.0]))?.to_vec()?, [1.0, 3.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `solve`, but the error does not say which pivot is bad.
    #[doc(alias("tridiagonal_solve", "gtsv", "solve_banded"))]
    pub fn solve_tridiagonal(&self, below: &Self, above: &Self, b: &Self) -> Result<Self> {
        self.banded([below, above], b, true)
    }

    /// [`solve_tridiagonal`](Self::solve_tridiagonal), as [`solve_or_nan`](Self::solve_or_nan) is `solve`.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// let (band, diagonal) = (Tensor::from([1.0]), Tensor::from([1.0, 1.0]));
    /// assert!(!diagonal.solve_tridiagonal_or_nan(&band, &band, &diagonal)?.1.item()?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn solve_tridiagonal_or_nan(
        &self,
        below: &Self,
        above: &Self,
        b: &Self,
    ) -> Result<(Self, Tensor<bool>)> {
        self.banded([below, above], b, false)?.with_flag(b.rank().min(2) as isize)
    }

    fn banded(&self, [below, above]: [&Self; 2], b: &Self, checked: bool) -> Result<Self> {
        let (name, n) = ("solve_tridiagonal", self.extent(-1)?);
        let fits = n > 0 && [below, above].iter().all(|band| band.shape().ends_with(&[n - 1]));
        ensure!(shapes: fits, name, "bands of shapes {:?} and {:?} do not fit a diagonal of {:?}", below.shape(), above.shape(), self.shape());
        let padded = |band: &Self, ends| band.pad([vec![(0, 0); band.rank() - 1], vec![ends]].concat(), 0.0);
        let bands = stretched::<T, 3>(
            name,
            [padded(below, (1, 0))?.any, self.any.clone(), padded(above, (0, 1))?.any],
        )?;
        bands[1].expand_dims(-1)?.with_right_side(name, b, |column, b| {
            let [below, diagonal, above] =
                bands.each_ref().map(|band| band.broadcast_to(&column.shape()[..column.rank() - 1]));
            let operands = [&below?.any, &diagonal?.any, &above?.any, &b.any];
            let solved = built(name, &[], &operands, &|b, all| {
                Ok(solve_tridiagonal(b, [all[0], all[1], all[2]], all[3])?.into())
            })?;
            let [x, pivots] = [0, 1].map(|part| Self::wrap(solved[part].clone()));
            // A solve with a 1 by 1 matrix, of 1 or of 0, changes nothing or fails.
            let is_fit = (pivots.is_finite() & pivots.not_equal(0.0)?)
                .all(-1)?
                .astype::<T>()
                .expand_dims(-1)?
                .expand_dims(-1)?;
            let row = x.reshape([&is_fit.shape()[..is_fit.rank() - 1], &[n * x.extent(-1)?]].concat())?;
            is_fit.substituted(Triangle::Lower, &row, checked)?.reshape(x.shape())
        })
    }

    /// `X` with `LLᵀX = B`, where this is the `L` of [`cholesky`](Self::cholesky).
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// let factor = Tensor::from([[4.0, 2.0], [2.0, 10.0]]).cholesky()?;
    /// assert_eq!(factor.cho_solve(&Tensor::from([6.0, 12.0]))?.to_vec()?, [1.0, 1.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`solve`](Self::solve).
    #[doc(alias = "cholesky_solve")]
    pub fn cho_solve(&self, b: &Self) -> Result<Self> {
        self.with_right_side("cho_solve", b, |l, b| {
            l.mt()?.solve_triangular(&l.solve_triangular(b, Triangle::Lower)?, Triangle::Upper)
        })
    }

    /// The inverse of each matrix.
    ///
    /// ```
    /// assert_eq!(abaca_autograd::Tensor::from([[1.0, 2.0], [0.0, 4.0]]).inv()?.to_vec()?, [1.0, -0.5, 0.0, 0.25]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`solve`](Self::solve).
    #[doc(alias = "inverse")]
    pub fn inv(&self) -> Result<Self> {
        self.solve(&self.identities()?)
    }

    /// [`inv`](Self::inv), as [`solve_or_nan`](Self::solve_or_nan) is `solve`.
    ///
    /// ```
    /// assert!(!abaca_autograd::Tensor::<f32>::ones([2, 2]).inv_or_nan()?.1.item()?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the matrices are not square.
    #[doc(alias = "inv_ex")]
    pub fn inv_or_nan(&self) -> Result<(Self, Tensor<bool>)> {
        self.solve_or_nan(&self.identities()?)
    }

    /// Numbers whose product is the determinant, from the result of [`MatrixOp::Lu`].
    pub(super) fn signed_pivots(&self) -> Result<Self> {
        let [factors, _, swaps] = algebra::unpack_lu(&mut Tensors, &self.any)?;
        let (pivots, swaps) = (Self::wrap(factors).diagonal()?, Tensor::<i32>::wrap(swaps));
        swaps.equal(Tensor::arange(swaps.extent(-1)?)?)?.select(&pivots, -&pivots)
    }

    /// The gradient of the determinant. It comes from the inverse, and from the singular values where there is none.
    fn cofactors(&self, lu: &Self, det: &Self) -> Result<Self> {
        let stretched = |x: &Self| x.expand_dims(-1)?.expand_dims(-1);
        let regular = lu.lu_solve(&self.identities()?, false)?.mt()? * stretched(det)?;
        let singular = || {
            let (u, s, vt) = self.svd()?;
            let sign = u.matmul(&vt)?.factored(MatrixOp::Lu)?.signed_pivots()?.sign().prod(-1)?;
            let others = Tensor::<bool>::eye(s.extent(-1)?)?.select(1.0, s.expand_dims(-2)?)?.prod(-1)?;
            let cofactors = (u * others.expand_dims(-2)?).matmul(&vt)? * stretched(&sign)?;
            stretched(det)?.equal(0.0)?.select(cofactors, &regular)
        };
        cond(&det.equal(0.0)?.flatten().any(0)?, singular, || Ok(regular.clone()))
    }

    /// The determinant of each matrix. A singular one has a gradient too.
    ///
    /// ```
    /// assert_eq!(abaca_autograd::Tensor::from([[1.0, 2.0], [4.0, 4.0]]).det()?.item()?, -4.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the matrices are not square.
    pub fn det(&self) -> Result<Self> {
        self.side("det")?;
        let body = formula!(|lu, _| lu.signed_pivots()?.prod(-1)?);
        let tangent = formula!(|lu, a, det, _, t| (a.cofactors(lu, det)? * t).sum([-2, -1])?);
        call("det", &[], &[&self.factored(MatrixOp::Lu)?.any, &self.any], body, Some(tangent)).map(Self::wrap)
    }

    /// The sign of each determinant, and the logarithm of its magnitude, which does not overflow.
    ///
    /// ```
    /// let (sign, log) = abaca_autograd::Tensor::from([[0.0, 1.0], [1.0, 0.0]]).slogdet()?;
    /// assert_eq!((sign.item()?, log.item()?), (-1.0, 0.0));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the matrices are not square.
    #[doc(alias = "logdet")]
    pub fn slogdet(&self) -> Result<(Self, Self)> {
        let (_, lu) = (self.side("slogdet")?, self.factored(MatrixOp::Lu)?);
        let body = formula!(|lu, _| lu.signed_pivots()?.abs().log().sum(-1)?);
        let tangent =
            formula!(|lu, a, _, _, t| (lu.lu_solve(&a.identities()?, false)?.mt()? * t).sum([-2, -1])?);
        let log = call("slogdet", &[], &[&lu.any, &self.any], body, Some(tangent))?;
        Ok((lu.stop_gradient().signed_pivots()?.sign().prod(-1)?, Self::wrap(log)))
    }

    /// The factors `V` and `s⁺Uᵀ` of the pseudo-inverse. Singular values within rounding of zero count as zero.
    fn pinv_factors(&self) -> Result<(Self, Self)> {
        let ((u, s, vt), [m, n]) = (self.svd()?, matrix("pinv", &self.any)?);
        let epsilon = if T::DTYPE == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let cutoff = s.narrow(-1, 0, m.min(n).min(1))? * (epsilon * m.max(n) as f64);
        let inverses = s.less_equal(cutoff)?.select(0.0, s.reciprocal())?;
        Ok((vt.mt()?, u.mt()? * inverses.expand_dims(-1)?))
    }

    /// How the pseudo-inverse `p` moves when this matrix moves by `t` and keeps its rank, by Golub and Pereyra's formula.
    fn pinv_tangent(&self, p: &Self, t: &Self) -> Result<Self> {
        if self.extent(-2)? < self.extent(-1)? {
            return self.mt()?.pinv_tangent(&p.mt()?, &t.mt()?)?.mt();
        }
        let (pt, outside) = (p.matmul(t)?, t.mt()? - t.mt()?.matmul(self)?.matmul(p)?);
        let turned = pt.mt()?.matmul(p)?;
        Ok(p.matmul(&p.mt()?)?.matmul(&outside)? - pt.matmul(p)? + &turned
            - p.matmul(self)?.matmul(&turned)?)
    }

    /// The Moore-Penrose inverse. Singular values up to `max(m, n) · ε` of the largest count as zero.
    ///
    /// ```
    /// assert_eq!(abaca_autograd::Tensor::from([[2.0, 0.0], [0.0, 0.0]]).pinv()?.to_vec()?, [0.5, 0.0, 0.0, 0.0]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there are fewer than two axes.
    #[doc(alias = "pinverse")]
    pub fn pinv(&self) -> Result<Self> {
        let body = formula!(|a| a.pinv_factors().and_then(|(v, rest)| v.matmul(&rest))?);
        call("pinv", &[], &[&self.any], body, Some(formula!(|a, p, t| a.pinv_tangent(p, t)?))).map(Self::wrap)
    }

    /// The least `X` that minimises `‖AX - B‖`, with the rank that [`pinv`](Self::pinv) sees.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// let mean: f64 = Tensor::ones([3, 1]).lstsq(&Tensor::from([1.0, 2.0, 6.0]))?.item()?;
    /// assert!((mean - 3.0).abs() < 1e-14);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit.
    #[doc(alias = "gelsd")]
    pub fn lstsq(&self, b: &Self) -> Result<Self> {
        self.with_right_side("lstsq", b, |a, b| {
            let body = formula!(|a, b| a.pinv_factors().and_then(|(v, rest)| v.matmul(&rest.matmul(b)?))?);
            let tangent = formula!(|a, b, _, ta, tb| {
                let p = a.pinv()?;
                a.pinv_tangent(&p, ta)?.matmul(b)? + p.matmul(tb)?
            });
            call("lstsq", &[], &[&a.any, &b.any], body, Some(tangent)).map(Self::wrap)
        })
    }
}
