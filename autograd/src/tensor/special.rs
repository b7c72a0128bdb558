//! Special functions that are formulas of the elementwise ones.

use std::f64::consts::PI;

use abaca_program::formula::Term;
use abaca_program::lower::{associative_scan, special};
use abaca_program::{Atom, Builder, complex};
use abaca_scalar::{DType, Op};

use super::fused::{built, formula, fused};
use super::{Float, Operand, Tensor};
use crate::error::OrPanic;
use crate::example::example;
use crate::{AnyTensor, Error, Result, Tensors};

/// The operands, stretched to one shape.
pub(super) fn stretched<T: Float, const N: usize>(
    operation: &str,
    operands: [AnyTensor; N],
) -> Result<[Tensor<T>; N]> {
    let shape = operands.iter().try_fold(abaca_shape::Shape::scalar(), |shape, x| shape.broadcast(x.shape()));
    let (shape, mut operands) =
        (shape.map_err(|error| Error::shapes(operation, error))?, operands.map(Tensor::wrap));
    for x in &mut operands {
        *x = x.broadcast_to(&shape[..])?;
    }
    Ok(operands)
}

impl<T: Float> Tensor<T> {
    /// Applies a lowering of two arrays of one shape, in `f32` for halves.
    fn paired(
        &self,
        name: &'static str,
        other: impl Operand<T>,
        lowering: &dyn Fn(&mut Builder, Atom, Atom) -> abaca_program::Result<Atom>,
    ) -> Result<Self> {
        let operands = stretched::<T, 2>(name, [self.any.clone(), other.operand(T::DTYPE).into_owned()])?;
        let [x, y] = operands.map(|x| x.astype::<T::Working>().any);
        built(name, &[], &[&x, &y], &|b, both| Ok(vec![lowering(b, both[0], both[1])?]))?[0]
            .convert(T::DTYPE)
            .map(Self::wrap)
    }

    fn of_terms(
        &self,
        name: &'static str,
        other: impl Operand<T>,
        function: for<'f> fn(Term<'f>, Term<'f>) -> Term<'f>,
    ) -> Result<Self> {
        self.paired(name, other, &|b, x, y| b.formula(|f| function(f.term(x), f.term(y)).atom))
    }

    /// `√(x² + y²)`, with no overflow or underflow on the way. Its derivative at the origin is zero.
    ///
    #[doc = example!([3e200, -5.0].[hypot(0.0)?] == [3e200, 5.0])]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn hypot(&self, other: impl Operand<T>) -> Result<Self> {
        self.paired("hypot", other, &complex::hypot)
    }

    /// `x log y`, which is zero where `x` is, unless `y` is NaN.
    ///
    #[doc = example!([0.0, 2.0].[xlogy(&x)?] ~ [0.0, 1.3863])]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn xlogy(&self, y: impl Operand<T>) -> Result<Self> {
        self.of_terms("xlogy", y, |x, y| y.is_nan().select(y, x.times(y.map(Op::Log))))
    }

    /// `-x log x`: a probability's share of an entropy. It is minus infinity below zero.
    ///
    #[doc = example!([0.0, 0.5].[entr()] ~ [0.0, 0.3466])]
    #[track_caller]
    pub fn entr(&self) -> Self {
        self.of_terms("entr", self, |x, _| {
            x.below(0.0).select(x.number(f64::NEG_INFINITY), 0.0 - x.times(x.map(Op::Log)))
        })
        .or_panic()
    }

    /// Hurwitz's zeta function `Σ (q + k)^-s`, with this as `s`, which is at least 1. A negative `q` needs a whole `s`.
    ///
    #[doc = example!([2.0, 3.0].[zeta(1.0)?] ~ [1.6449, 1.2021])]
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn zeta(&self, q: impl Operand<T>) -> Result<Self> {
        self.of_terms("zeta", q, special::zeta)
    }

    /// A derivative of [`digamma`](Self::digamma).
    ///
    #[doc = example!([1.0, 2.0].[polygamma(2)] ~ [-2.4041, -0.4041])]
    #[track_caller]
    pub fn polygamma(&self, order: u8) -> Self {
        self.of_terms("polygamma", f64::from(order), |x, order| special::polygamma(order, x)).or_panic()
    }

    /// `sin(πx) / πx`, which is 1 at zero.
    ///
    #[doc = example!([0.0, 0.5, 3.0].[sinc()] ~ [1.0, 0.6366, 0.0])]
    #[track_caller]
    pub fn sinc(&self) -> Self {
        let body = formula!(|x| {
            // Near zero the quotient's derivatives cancel, and Taylor's series has none of that.
            let (is_near, whole) = (x.abs().less(0.3)?, x.round());
            let square = (is_near.select(x, 0.0)? * PI).square();
            let series = (1..=11)
                .rev()
                .fold(x.ones_like(), |sum, k| 1.0 - sum * &square / f64::from(2 * k * (2 * k + 1)));
            let sign = 1.0 - (&whole - (&whole * 0.5).floor() * 2.0) * 2.0;
            let quotient = ((x - whole) * PI).sin() * sign / (is_near.select(1.0, x)? * PI);
            is_near.select(series, x.is_infinite().select(0.0, quotient)?)?
        });
        Self::wrap(fused("sinc", &[], &[&self.any], body, None).or_panic())
    }

    /// The logarithm of [`ndtr`](Self::ndtr), which keeps its digits far into both tails.
    ///
    #[doc = example!([-100.0, 0.0].[log_ndtr()] ~ [-5005.5242, -0.6931])]
    #[track_caller]
    pub fn log_ndtr(&self) -> Self {
        let body = formula!(|x| {
            // Beyond the edge, the tail is the density over `-x`, times an asymptotic series.
            let edge = if x.dtype() == DType::F64 { -20.0 } else { -10.0 };
            let (is_far, is_upper) = (x.less(edge)?, x.greater(0.0)?);
            let (far, tail) = (is_far.select(x, edge)?, is_upper.select(-x, is_far.select(edge, x)?)?.ndtr());
            let inverse = far.square().reciprocal();
            let series = (1..=10)
                .rev()
                .fold(x.zeros_like(), |sum, k| -((sum + 1.0) * &inverse * f64::from(2 * k - 1)));
            let asymptote = series.log1p() - &far * (&far * 0.5) - (-&far).log() - 0.918_938_533_204_672_8;
            is_far
                .select(asymptote, is_upper.select((-&tail).log1p(), is_upper.select(1.0, &tail)?.log())?)?
        });
        Self::wrap(fused("log_ndtr", &[], &[&self.any], body, None).or_panic())
    }

    /// The logarithm of the running sum of exponentials along an axis, with no overflow. The order is that of
    /// `associative_scan`.
    ///
    #[doc = example!([1000.0, 1000.0].[logcumsumexp(0)?] ~ [1000.0, 1000.6931])]
    ///
    /// # Errors
    /// If there is no such axis.
    #[doc(alias = "cumlogsumexp")]
    pub fn logcumsumexp(&self, axis: isize) -> Result<Self> {
        let (axis, wide) = (self.any.axis("logcumsumexp", axis)?, self.astype::<T::Working>().any);
        let sums = associative_scan(&mut Tensors, &[wide], axis, &mut |_, x, y| {
            Ok(vec![Tensor::<T::Working>::wrap(x[0].clone()).logaddexp(Tensor::wrap(y[0].clone()))?.any])
        })?;
        sums[0].convert(T::DTYPE).map(Self::wrap)
    }
}
