//! Functions of whole rows, each fused: softmax, variance, normalisation and their kin.

use abaca_program::{Emit, Reduction, lower};
use abaca_scalar::Monoid;
use smallvec::SmallVec;

use super::fused::{formula, fused};
use super::reduce::fiber_len;
use super::{AxisList, Float, Tensor};
use crate::error::ensure;
use crate::{AnyTensor, Result, Tensors};

/// Axes as the typed methods take them, and some numbers with those axes as a key.
fn keyed(axes: &[usize], numbers: &[u64]) -> (SmallVec<[isize; 4]>, SmallVec<[u64; 4]>) {
    (
        axes.iter().map(|&axis| axis as isize).collect(),
        numbers.iter().copied().chain(axes.iter().map(|&axis| axis as u64)).collect(),
    )
}

/// The greatest elements, as constants with their axes kept: `-inf` for none.
fn peaks<T: Float>(x: &Tensor<T>, axes: &[usize]) -> Result<Tensor<T>> {
    let peaks = Tensors.reduce(Reduction::Fold(Monoid::Max), &x.any.stop_gradient()?, axes)?;
    lower::expand_dims(&mut Tensors, &peaks, axes).map(Tensor::wrap)
}

/// `x` less its mean. The second pass takes out the first's rounding error, which is all that there is to
/// the spread of numbers that lie close together.
fn centred<T: Float>(x: &Tensor<T>, axes: &[isize]) -> Result<Tensor<T>> {
    let rough = x - x.stop_gradient().mean_keepdims(axes)?;
    Ok(&rough - rough.mean_keepdims(axes)?)
}

pub(super) fn variance(x: &AnyTensor, axes: &[usize], ddof: usize, root: bool) -> Result<AnyTensor> {
    let ((over, key), count) =
        (keyed(axes, &[ddof as u64, root.into()]), fiber_len(x, axes).saturating_sub(ddof) as f64);
    let body = formula!(|x| {
        let variance = centred(x, &over)?.square().sum(&over)? / count;
        if root { variance.sqrt() } else { variance }
    });
    fused("var", &key, &[x], body, None)
}

pub(super) fn norm(x: &AnyTensor, axes: &[usize]) -> Result<AnyTensor> {
    let (over, key) = keyed(axes, &[]);
    fused("norm", &key, &[x], formula!(|x| x.square().sum(&over)?.sqrt()), None)
}

pub(super) fn logsumexp(x: &AnyTensor, axes: &[usize]) -> Result<AnyTensor> {
    let (over, key) = keyed(axes, &[]);
    let body = formula!(|x| {
        let peaks = peaks(x, axes)?;
        let shift = peaks.is_finite().select(peaks, 0.0)?;
        let logs = (x - &shift).exp().sum(&over)?.log();
        shift.reshape(logs.shape())? + logs
    });
    fused("logsumexp", &key, &[x], body, None)
}

fn softmax(x: &AnyTensor, axis: usize) -> Result<AnyTensor> {
    let (over, key) = keyed(&[axis], &[]);
    let body = formula!(|x| {
        let weights = (x - peaks(x, &[axis])?).exp();
        &weights / weights.sum_keepdims(&over)?
    });
    fused("softmax", &key, &[x], body, Some(formula!(|_, y, t| y * (t - (y * t).sum_keepdims(&over)?))))
}

fn log_softmax(x: &AnyTensor, axis: usize) -> Result<AnyTensor> {
    let (over, key) = keyed(&[axis], &[]);
    let body = formula!(|x| {
        let shifted = x - peaks(x, &[axis])?;
        &shifted - shifted.exp().sum_keepdims(&over)?.log()
    });
    fused("log_softmax", &key, &[x], body, Some(formula!(|_, y, t| t - (y.exp() * t).sum_keepdims(&over)?)))
}

fn scaled_to_unit<T: Float>(x: &Tensor<T>, axes: &[isize], epsilon: f64) -> Result<Tensor<T>> {
    Ok(x * (x.square().mean_keepdims(axes)? + epsilon).rsqrt())
}

fn standardized<T: Float>(x: &Tensor<T>, axes: &[isize], epsilon: f64) -> Result<Tensor<T>> {
    scaled_to_unit(&centred(x, axes)?, axes, epsilon)
}

fn standardize(x: &AnyTensor, axes: &[usize], epsilon: f64) -> Result<AnyTensor> {
    let (over, key) = keyed(axes, &[epsilon.to_bits()]);
    fused("standardize", &key, &[x], formula!(|x| standardized(x, &over, epsilon)?), None)
}

/// The last axes of `x`, which must have the weight's shape.
fn feature_axes(operation: &str, x: &AnyTensor, weight: &AnyTensor) -> Result<SmallVec<[isize; 4]>> {
    ensure!(
        shapes: x.shape().ends_with(weight.shape()),
        operation,
        "shape {} does not end with the weight's, {}",
        x.shape(),
        weight.shape()
    );
    Ok((-(weight.shape().rank() as isize)..0).collect())
}

fn layer_norm(x: &AnyTensor, weight: &AnyTensor, bias: &AnyTensor, epsilon: f64) -> Result<AnyTensor> {
    ensure!(
        shapes: bias.shape() == weight.shape(),
        "layer_norm",
        "the weight has shape {}, but the bias {}",
        weight.shape(),
        bias.shape()
    );
    let over = feature_axes("layer_norm", x, weight)?;
    fused(
        "layer_norm",
        &[epsilon.to_bits()],
        &[x, weight, bias],
        formula!(|x, weight, bias| standardized(x, &over, epsilon)? * weight + bias),
        None,
    )
}

fn rms_norm(x: &AnyTensor, weight: &AnyTensor, epsilon: f64) -> Result<AnyTensor> {
    let over = feature_axes("rms_norm", x, weight)?;
    fused(
        "rms_norm",
        &[epsilon.to_bits()],
        &[x, weight],
        formula!(|x, weight| scaled_to_unit(x, &over, epsilon)? * weight),
        None,
    )
}

impl<T: Float> Tensor<T> {
    /// `exp(x) / sum(exp(x))` along an axis, without overflow.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert!(Tensor::from([0.0, 1.0]).softmax(0)?.allclose(&Tensor::from([0.2689, 0.7311]), 0.0, 1e-4)?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn softmax(&self, axis: isize) -> Result<Self> {
        softmax(&self.any, self.any.axis("softmax", axis)?).map(Self::wrap)
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([0.0, 1000.0]).log_softmax(0)?, Tensor::from([-1000.0, 0.0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn log_softmax(&self, axis: isize) -> Result<Self> {
        log_softmax(&self.any, self.any.axis("log_softmax", axis)?).map(Self::wrap)
    }

    /// `(x - mean) / sqrt(var + epsilon)` over some axes.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert_eq!(Tensor::from([2.0, 6.0]).standardize(0, 0.0)?, Tensor::from([-1.0, 1.0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no such axis, or one is named twice.
    pub fn standardize<Form>(&self, axes: impl AxisList<Form>, epsilon: f64) -> Result<Self> {
        standardize(&self.any, &self.any.axes("standardize", axes.listed().as_ref())?, epsilon)
            .map(Self::wrap)
    }

    /// [`standardize`](Self::standardize) over the last axes, times `weight` and plus `bias`, which have
    /// those axes.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let (weight, bias) = (Tensor::from([2.0, 3.0]), Tensor::from([10.0, 10.0]));
    /// assert_eq!(Tensor::from([2.0, 6.0]).layer_norm(&weight, &bias, 0.0)?, Tensor::from([8.0, 13.0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If they do not.
    pub fn layer_norm(&self, weight: &Self, bias: &Self, epsilon: f64) -> Result<Self> {
        layer_norm(&self.any, &weight.any, &bias.any, epsilon).map(Self::wrap)
    }

    /// `x / sqrt(mean(x²) + epsilon)` over the last axes, times `weight`, which has those axes.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let (x, weight) = (Tensor::from([-4.0, 4.0]), Tensor::from([2.0, 3.0]));
    /// assert_eq!(x.rms_norm(&weight, 0.0)?, Tensor::from([-2.0, 3.0]));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If it does not.
    pub fn rms_norm(&self, weight: &Self, epsilon: f64) -> Result<Self> {
        rms_norm(&self.any, &weight.any, epsilon).map(Self::wrap)
    }
}
