//! Products, solves and factorisations. Most are the real function's own steps, on complex numbers.

use abaca_program::Emit;
use abaca_program::lower::algebra;
use abaca_shape::{MatrixOp, Triangle};

use super::{Complex, Results, example, lowered};
use crate::{AnyTensor, AxisList, Float, Recorder, Result, Tensor};

impl<T: Float> Complex<T> {
    /// Applies a function of real tensors that conjugates nothing, and so is right for complex ones as it stands.
    fn lifted<const N: usize>(
        name: &'static str,
        parameters: &[u64],
        operands: [&Self; N],
        function: impl Fn([Tensor<T>; N]) -> Result<Vec<AnyTensor>>,
    ) -> Result<Results> {
        let parts = lowered(name, parameters, &operands.map(Self::parts), &|c, numbers| {
            let mut recorder = Recorder::default();
            let typed = |symbols: Vec<AnyTensor>| std::array::from_fn(|i| Tensor::wrap(symbols[i].clone()));
            recorder.record(&operands.map(|z| z.re.any.ty()), |symbols| function(typed(symbols)))?;
            let results = recorder.finish()?.programs[0].eval(c, numbers.to_vec())?;
            let whole = |z| if c.dtype(&z).is_float() { Ok(c.parts(z)?.into()) } else { Ok(z) };
            results.into_iter().map(whole).collect()
        })?;
        Ok(Results(parts.into_iter()))
    }
}

macro_rules! lifted {
    ($($name:ident($($other:ident)?) $($alias:literal)*: $found:expr, $expected:expr;)*) => {
        impl<T: Float> Complex<T> {$(
            #[doc = concat!("As [`Tensor::", stringify!($name), "`]. Nothing is conjugated.")]
            ///
            #[doc = example!($found, $expected)]
            ///
            /// # Errors
            /// As for that method.
            $(#[doc(alias = $alias)])*
            pub fn $name(&self $(, $other: &Self)?) -> Result<Self> {
                let real = |[x $(, $other)?]: [Tensor<T>; _]| Ok(vec![x.$name($(&$other)?)?.any]);
                Ok(Self::lifted(stringify!($name), &[], [self $(, $other)?], real)?.complex())
            }
        )*}
    };
}

lifted! {
    matmul(other): z.matmul(&z)?.trace()?, Complex::new(12.0, -10.0)?;
    dot(other): z.get(1)?.dot(&z.get(1)?)?, Complex::new(14.0, -8.0)?;
    outer(other): z.get(1)?.outer(&z.get(1)?)?.trace()?, Complex::new(14.0, -8.0)?;
    kron(other): z.kron(&z)?.sum_all(), 64.0;
    solve(b) "gesv": z.matmul(&z.solve(&z.conj())?)?, z.conj();
    inv() "inverse": z.matmul(&z.inv()?)?, Tensor::eye(2)?;
    det(): z.det()?, Complex::new(6.0, 10.0)?;
}

impl<T: Float> Complex<T> {
    /// The product over some axes.
    ///
    #[doc = example!(z.prod(0)?, z.get(0)? * z.get(1)?)]
    ///
    /// # Errors
    /// As for [`Tensor::prod`].
    pub fn prod<Form>(&self, axes: impl AxisList<Form>) -> Result<Self> {
        let axes = axes.listed().as_ref().to_vec();
        let key: Vec<_> = axes.iter().map(|&axis| axis as u64).collect();
        Ok(Self::lifted("prod", &key, [self], |[x]| Ok(vec![x.prod(&axes[..])?.any]))?.complex())
    }

    /// The running product along an axis.
    ///
    #[doc = example!(z.cumprod(0)?.get(1)?, z.prod(0)?)]
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn cumprod(&self, axis: isize) -> Result<Self> {
        Ok(Self::lifted("cumprod", &[axis as u64], [self], |[x]| Ok(vec![x.cumprod(axis)?.any]))?.complex())
    }

    /// The Euclidean length over some axes.
    ///
    #[doc = example!(z.norm([0, 1])?.square(), 32.0)]
    ///
    /// # Errors
    /// As for [`Tensor::norm`].
    pub fn norm<Form>(&self, axes: impl AxisList<Form>) -> Result<Tensor<T>> {
        self.abs().norm(axes.listed().as_ref())
    }

    /// The conjugate transpose of each matrix.
    ///
    #[doc = example!(z.adjoint()?, z.mt()?.conj())]
    ///
    /// # Errors
    /// If there are fewer than two axes.
    #[doc(alias = "mH")]
    pub fn adjoint(&self) -> Result<Self> {
        Ok(self.mt()?.conj())
    }

    /// As [`Tensor::solve_triangular`].
    ///
    #[doc = example!(z.map_parts(|part| part.tril(0))?.matmul(&z.solve_triangular(&z, Triangle::Lower)?)?, &z)]
    ///
    /// # Errors
    /// As for that method.
    pub fn solve_triangular(&self, b: &Self, triangle: Triangle) -> Result<Self> {
        let real = |[a, b]: [Tensor<T>; 2]| Ok(vec![a.solve_triangular(&b, triangle)?.any]);
        Ok(Self::lifted("solve_triangular", &[triangle as u64], [self, b], real)?.complex())
    }

    /// As [`Tensor::lu`].
    ///
    #[doc = example!(z.lu().and_then(|(rows, l, u)| Ok(l.matmul(&u)? - z.get(&rows)?))?, 0.0)]
    ///
    /// # Errors
    /// As for that method.
    pub fn lu(&self) -> Result<(Tensor<i32>, Self, Self)> {
        let mut parts =
            Self::lifted("lu", &[], [self], |[a]| a.lu().map(|(rows, l, u)| vec![rows.any, l.any, u.any]))?;
        Ok((parts.real(), parts.complex(), parts.complex()))
    }

    /// The phase of each determinant, and the logarithm of its magnitude.
    ///
    #[doc = example!(z.slogdet().map(|(phase, log)| phase * log.exp())?, z.det()?)]
    ///
    /// # Errors
    /// If the matrices are not square.
    pub fn slogdet(&self) -> Result<(Self, Tensor<T>)> {
        self.re.side("slogdet")?;
        let real = |[a]: [Tensor<T>; 1]| Ok(vec![a.factored(MatrixOp::Lu)?.signed_pivots()?.any]);
        let pivots: Self = Self::lifted("pivots", &[], [self], real)?.complex();
        Ok((pivots.sign().prod(-1)?, pivots.abs().log().sum(-1)?))
    }

    fn hermitian_part(&self, operation: &str) -> Result<Self> {
        self.re.side(operation)?;
        Ok(Self { re: &self.re * 0.5 + self.re.mt()? * 0.5, im: &self.im * 0.5 - self.im.mt()? * 0.5 })
    }

    /// The lower `L` with `A = LLᴴ`, for the Hermitian part of each matrix.
    ///
    #[doc = example!(z.matmul(&z.adjoint()?)?.cholesky()?.det()?, z.det()?.abs())]
    ///
    /// # Errors
    /// As for [`Tensor::cholesky`]. The error counts two pivots for each row.
    pub fn cholesky(&self) -> Result<Self> {
        let real = |[a]: [Tensor<T>; 1]| {
            Ok(vec![a.factored(MatrixOp::Cholesky { checked: true, symmetrises: false })?.any])
        };
        Self::lifted("cholesky", &[], [&self.hermitian_part("cholesky")?], real)?.complex().adjoint()
    }

    /// `X` with `LLᴴX = B`, where this is the `L` of [`cholesky`](Self::cholesky).
    ///
    #[doc = example!(z.matmul(&z.adjoint()?)?.cholesky()?.cho_solve(&z)?, z.adjoint()?.inv()?)]
    ///
    /// # Errors
    /// As for [`Tensor::cho_solve`].
    #[doc(alias = "cholesky_solve")]
    pub fn cho_solve(&self, b: &Self) -> Result<Self> {
        self.on_columns(b, |b| {
            self.adjoint()?.solve_triangular(&self.solve_triangular(b, Triangle::Lower)?, Triangle::Upper)
        })
    }

    fn on_columns(&self, b: &Self, solve: impl FnOnce(&Self) -> Result<Self>) -> Result<Self> {
        if b.re.rank() == 1 { solve(&b.expand_dims(1)?)?.squeeze(-1) } else { solve(b) }
    }

    /// The thin `(Q, R)`. The diagonal of `R` is real.
    ///
    #[doc = example!(z.qr().and_then(|(q, r)| q.matmul(&r))?, &z)]
    ///
    /// # Errors
    /// If there are fewer than two axes.
    pub fn qr(&self) -> Result<(Self, Self)> {
        let mut parts = self.lowered("qr", &[], &|c, z| Ok(algebra::qr(c, &z[0], false)?.into()))?;
        Ok((parts.complex(), parts.complex()))
    }

    /// The rising eigenvalues of the Hermitian part of each matrix, and their vectors as columns. The first largest element of a
    /// vector is real and positive.
    ///
    #[doc = example!(z.eigh().and_then(|(w, v)| (&v * w).matmul(&v.adjoint()?))?, (&z + z.adjoint()?) / 2.0)]
    ///
    /// # Errors
    /// If the matrices are not square.
    #[doc(alias = "heev")]
    pub fn eigh(&self) -> Result<(Tensor<T>, Self)> {
        let mut parts =
            self.hermitian_part("eigh")?.lowered("eigh", &[], &|c, z| Ok(algebra::eigh(c, &z[0])?.into()))?;
        Ok((parts.real(), parts.complex()))
    }

    /// The values of [`eigh`](Self::eigh).
    ///
    #[doc = example!(z.eigvalsh()?.sum_all(), 5.0)]
    ///
    /// # Errors
    /// If the matrices are not square.
    pub fn eigvalsh(&self) -> Result<Tensor<T>> {
        Ok(self
            .hermitian_part("eigvalsh")?
            .lowered("eigvalsh", &[], &|c, z| Ok(vec![algebra::eigvalsh(c, &z[0])?]))?
            .real())
    }

    /// The thin `(U, s, Vᴴ)`. The element that is positive in [`Tensor::svd`] is real and positive here.
    ///
    #[doc = example!(z.svd().and_then(|(u, s, vh)| (u * s).matmul(&vh))?, &z)]
    ///
    /// # Errors
    /// If there are fewer than two axes.
    pub fn svd(&self) -> Result<(Self, Tensor<T>, Self)> {
        let mut parts = self.lowered("svd", &[], &|c, z| Ok(algebra::svd(c, &z[0], false)?.into()))?;
        Ok((parts.complex(), parts.real(), parts.complex()))
    }

    /// The values of [`svd`](Self::svd).
    ///
    #[doc = example!(z.svdvals()?.prod_all(), z.det()?.abs())]
    ///
    /// # Errors
    /// If there are fewer than two axes.
    pub fn svdvals(&self) -> Result<Tensor<T>> {
        Ok(self.lowered("svdvals", &[], &|c, z| Ok(vec![algebra::svdvals(c, &z[0])?]))?.real())
    }

    /// Applies a function that commutes with writing `A + iB` as `[[A, -B], [B, A]]`.
    fn in_blocks(
        &self,
        operation: &str,
        function: impl FnOnce(&Tensor<T>) -> Result<Tensor<T>>,
    ) -> Result<Self> {
        crate::tensor::product::matrix(operation, &self.re.any)?;
        let rows = [[&self.re, &-&self.im], [&self.im, &self.re]].map(|row| Tensor::concatenate(&row, -1));
        let blocks = function(&Tensor::concatenate(&rows.into_iter().collect::<Result<Vec<_>>>()?, -2)?)?;
        let [re, im] = blocks.narrow(-1, 0, blocks.extent(-1)? / 2)?.chunks(-2)?;
        Ok(Self { re, im })
    }

    /// As [`Tensor::pinv`], with twice its bound on the singular values that count as zero.
    ///
    #[doc = example!(z.pinv()?, z.inv()?)]
    ///
    /// # Errors
    /// If there are fewer than two axes.
    pub fn pinv(&self) -> Result<Self> {
        self.in_blocks("pinv", Tensor::pinv)
    }

    /// The least `X` that minimises `‖AX - B‖`, with the rank that [`pinv`](Self::pinv) sees.
    ///
    #[doc = example!(z.lstsq(&z.get(0)?)?, z.solve(&z.get(0)?)?)]
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn lstsq(&self, b: &Self) -> Result<Self> {
        self.on_columns(b, |b| self.pinv()?.matmul(b))
    }

    /// As [`Tensor::expm`].
    ///
    #[doc = example!(z.expm()?.det()?, z.trace()?.exp())]
    ///
    /// # Errors
    /// If the matrices are not square.
    #[doc(alias = "matrix_exp")]
    pub fn expm(&self) -> Result<Self> {
        self.re.side("expm")?;
        self.in_blocks("expm", Tensor::expm)
    }
}
