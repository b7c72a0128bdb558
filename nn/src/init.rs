//! Initial weights, from the distributions of `torch.nn.init`.
//!
//! A weight's shape is `[outputs, inputs, window…]`. Its fan-in is the inputs times the window's size, and
//! its fan-out the outputs times that.

use std::f64::consts::SQRT_2;
use std::ops::Range;

use abaca_autograd::{Float, Result, Rng, Tensor, fori_loop};

use crate::ensure;

/// Uniform in a range.
///
/// # Errors
/// If the range runs backwards or has no end.
pub fn uniform<T: Float>(rng: &mut Rng, shape: impl AsRef<[usize]>, range: Range<f64>) -> Result<Tensor<T>> {
    let width = range.end - range.start;
    ensure!((0.0..f64::INFINITY).contains(&width), "uniform", "cannot draw from {range:?}");
    Ok(rng.uniform(shape)? * width + range.start)
}

/// Normal with mean 0.
///
/// # Errors
/// If `std` is negative.
pub fn normal<T: Float>(rng: &mut Rng, shape: impl AsRef<[usize]>, std: f64) -> Result<Tensor<T>> {
    ensure!(std >= 0.0, "normal", "{std} is not a standard deviation");
    Ok(rng.normal(shape)? * std)
}

/// [`normal`], given that the value is in a range.
///
/// # Errors
/// If `std` is not positive, or the range is empty.
pub fn truncated_normal<T: Float>(
    rng: &mut Rng,
    shape: impl AsRef<[usize]>,
    std: f64,
    range: Range<f64>,
) -> Result<Tensor<T>> {
    ensure!(std > 0.0 && !range.is_empty(), "truncated_normal", "cannot draw from {range:?} with std {std}");
    let [low, high] = [range.start, range.end].map(|end| Tensor::scalar(end / (std * SQRT_2)).erf());
    let quantiles = rng.uniform::<f64>(shape)? * (high - &low) + low;
    Ok((quantiles.erfinv() * (std * SQRT_2)).clip(range.start, range.end)?.astype())
}

/// Glorot's: uniform with variance `2 gain² / (fan-in + fan-out)`.
///
/// # Errors
/// If the shape has fewer than two axes.
pub fn xavier_uniform<T: Float>(rng: &mut Rng, shape: impl AsRef<[usize]>, gain: f64) -> Result<Tensor<T>> {
    let (fan_in, fan_out) = fans(shape.as_ref())?;
    symmetric(rng, shape, gain * (6.0 / (fan_in + fan_out)).sqrt())
}

/// Glorot's: normal with variance `2 gain² / (fan-in + fan-out)`.
///
/// # Errors
/// If the shape has fewer than two axes.
pub fn xavier_normal<T: Float>(rng: &mut Rng, shape: impl AsRef<[usize]>, gain: f64) -> Result<Tensor<T>> {
    let (fan_in, fan_out) = fans(shape.as_ref())?;
    normal(rng, shape, gain * (2.0 / (fan_in + fan_out)).sqrt())
}

/// He's, for a leaky ReLU with this slope: uniform with variance `2 / ((1 + slope²) fan-in)`.
///
/// # Errors
/// If the shape has fewer than two axes.
pub fn kaiming_uniform<T: Float>(rng: &mut Rng, shape: impl AsRef<[usize]>, slope: f64) -> Result<Tensor<T>> {
    symmetric(rng, &shape, (3.0 * kaiming_variance(shape.as_ref(), slope)?).sqrt())
}

/// He's, for a leaky ReLU with this slope: normal with variance `2 / ((1 + slope²) fan-in)`.
///
/// # Errors
/// If the shape has fewer than two axes.
pub fn kaiming_normal<T: Float>(rng: &mut Rng, shape: impl AsRef<[usize]>, slope: f64) -> Result<Tensor<T>> {
    normal(rng, &shape, kaiming_variance(shape.as_ref(), slope)?.sqrt())
}

/// `gain` times a random matrix whose rows, or columns if those are fewer, are orthonormal. Axes after the
/// first count as one.
///
/// # Errors
/// If the shape has fewer than two axes.
pub fn orthogonal<T: Float>(rng: &mut Rng, shape: impl AsRef<[usize]>, gain: f64) -> Result<Tensor<T>> {
    let shape = shape.as_ref();
    fans(shape)?;
    let drawn = rng.normal::<f64>(shape)?;
    let (rows, columns) = (shape[0], drawn.size() / shape[0].max(1));
    let vectors = drawn.reshape([rows.min(columns), rows.max(columns)])?;
    let basis = fori_loop(rows.min(columns), vectors.zeros_like(), |row, basis| {
        let mut vector = vectors.get(&row)?;
        // A second pass of Gram-Schmidt removes what rounding left of the first.
        for _ in 0..2 {
            vector = &vector - basis.matmul(&vector)?.matmul(&basis)?;
        }
        basis.set(&row, &vector / vector.norm([0])?)
    })?;
    (if rows <= columns { basis } else { basis.t() } * gain).reshape(shape)?.astype().contiguous()
}

/// What PyTorch's layers start with: uniform within `1 / sqrt(fan)` of 0.
pub(crate) fn layer_default<T: Float>(
    rng: &mut Rng,
    shape: impl AsRef<[usize]>,
    fan: f64,
) -> Result<Tensor<T>> {
    symmetric(rng, shape, if fan > 0.0 { fan.sqrt().recip() } else { 0.0 })
}

/// The fan-in and fan-out. They are at least 1, since they matter only for a weight that has elements.
pub(crate) fn fans(shape: &[usize]) -> Result<(f64, f64)> {
    ensure!(shapes: shape.len() >= 2, "init", "a weight of shape {shape:?} has no inputs and outputs to count");
    let window: f64 = shape[2..].iter().map(|&extent| extent as f64).product();
    Ok(((shape[1] as f64 * window).max(1.0), (shape[0] as f64 * window).max(1.0)))
}

fn kaiming_variance(shape: &[usize], slope: f64) -> Result<f64> {
    Ok(2.0 / ((1.0 + slope * slope) * fans(shape)?.0))
}

fn symmetric<T: Float>(rng: &mut Rng, shape: impl AsRef<[usize]>, bound: f64) -> Result<Tensor<T>> {
    uniform(rng, shape, -bound..bound)
}
