//! Normalisation layers.

use abaca_autograd::{DType, Float, Parameters, Result, Tensor};

use super::conv::per_channel;
use crate::halves::{new_copy, refined};
use crate::{Mode, ensure};

/// Gives the last axes mean 0 and variance 1, then scales and shifts them.
#[derive(Clone, Debug, Parameters)]
pub struct LayerNorm<T = f32> {
    /// At first ones.
    pub weight: Tensor<T>,
    /// At first zeros.
    pub bias: Tensor<T>,
    /// Added to the variance. By default 1e-5.
    pub epsilon: f64,
}

impl<T: Float> LayerNorm<T> {
    /// A layer for last axes of this shape.
    pub fn new(shape: impl AsRef<[usize]>) -> Self {
        Self { weight: Tensor::ones(&shape), bias: Tensor::zeros(shape), epsilon: 1e-5 }
    }

    /// Applies it.
    ///
    /// # Errors
    /// If the last axes have another shape.
    pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        x.layer_norm(&self.weight, &self.bias, self.epsilon)
    }
}

/// Gives the last axes a mean square of 1, then scales them.
#[derive(Clone, Debug, Parameters)]
pub struct RmsNorm<T = f32> {
    /// At first ones.
    pub weight: Tensor<T>,
    /// Added to the mean square. By default the machine epsilon of the type that it is computed in.
    pub epsilon: f64,
}

impl<T: Float> RmsNorm<T> {
    /// A layer for last axes of this shape.
    pub fn new(shape: impl AsRef<[usize]>) -> Self {
        let epsilon = if T::DTYPE == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        Self { weight: Tensor::ones(shape), epsilon }
    }

    /// Applies it.
    ///
    /// # Errors
    /// If the last axes have another shape.
    pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        x.rms_norm(&self.weight, self.epsilon)
    }
}

/// Gives each group of channels in each item of `[batch, channels, space…]` mean 0 and variance 1, then scales and
/// shifts each channel.
#[derive(Clone, Debug, Parameters)]
#[doc(alias = "InstanceNorm")]
pub struct GroupNorm<T = f32> {
    /// At first ones.
    pub weight: Tensor<T>,
    /// At first zeros.
    pub bias: Tensor<T>,
    /// Added to the variance. By default 1e-5.
    pub epsilon: f64,
    groups: usize,
}

impl<T: Float> GroupNorm<T> {
    /// A layer that splits its channels into groups of neighbours.
    ///
    /// # Errors
    /// If the groups do not divide the channels.
    pub fn new(groups: usize, channels: usize) -> Result<Self> {
        ensure!(
            channels.checked_rem(groups) == Some(0),
            "group_norm",
            "{groups} groups do not divide {channels} channels"
        );
        Ok(Self { weight: Tensor::ones([channels]), bias: Tensor::zeros([channels]), epsilon: 1e-5, groups })
    }

    /// Applies it.
    ///
    /// # Errors
    /// If axis 1 has another extent.
    pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        check_channels("group_norm", x, &self.weight)?;
        let grouped = [x.shape()[0], self.groups, x.shape()[1..].iter().product::<usize>() / self.groups];
        let standard = x.astype::<T::Working>().reshape(grouped)?.standardize(2, self.epsilon)?;
        scaled_and_shifted(standard.reshape(x.shape())?, self.weight.astype(), &self.bias)
    }
}

fn check_channels<T: Float>(operation: &str, x: &Tensor<T>, weight: &Tensor<T>) -> Result<()> {
    let (shape, channels) = (x.shape(), weight.size());
    ensure!(shapes: shape.get(1) == Some(&channels), operation, "shape {shape:?} does not have {channels} channels");
    Ok(())
}

fn scaled_and_shifted<T: Float>(
    x: Tensor<T::Working>,
    scale: Tensor<T::Working>,
    bias: &Tensor<T>,
) -> Result<Tensor<T>> {
    let spread = |values| per_channel(values, x.rank());
    Ok(x.try_mul(spread(&scale)?)?.try_add(spread(&bias.astype())?)?.astype())
}

/// Gives each channel of `[batch, channels, space…]` mean 0 and variance 1, then scales and shifts it.
#[derive(Clone, Debug, Parameters)]
pub struct BatchNorm<T = f32> {
    /// At first ones.
    pub weight: Tensor<T>,
    /// At first zeros.
    pub bias: Tensor<T>,
    /// The running mean of the batches' means.
    #[abaca(frozen)]
    pub running_mean: Tensor<T>,
    /// The running mean of the batches' unbiased variances.
    #[abaca(frozen)]
    pub running_var: Tensor<T>,
    /// For a layer of halves: those two as rows of `f32`, since a variance soon overflows `f16` and a running mean
    /// stalls in `bf16`. An element counts only while it rounds to the one above.
    #[abaca(frozen)]
    pub f32_copy: Option<Tensor<f32>>,
    /// How many batches those have seen.
    pub num_batches_tracked: Tensor<i64>,
    /// The share of each batch in the running means. By default 0.1.
    pub momentum: f64,
    /// Added to the variance. By default 1e-5.
    pub epsilon: f64,
}

impl<T: Float> BatchNorm<T> {
    /// A layer for this many channels.
    pub fn new(channels: usize) -> Self {
        let (ones, zeros) = (Tensor::ones([channels]), Tensor::zeros([channels]));
        Self {
            weight: ones.clone(),
            bias: zeros.clone(),
            running_mean: zeros,
            running_var: ones,
            f32_copy: new_copy(T::DTYPE, &[2, channels]),
            num_batches_tracked: Tensor::scalar(0),
            momentum: 0.1,
            epsilon: 1e-5,
        }
    }

    /// [`train`](Self::train) or [`eval`](Self::eval), as the mode says.
    ///
    /// # Errors
    /// As for those.
    pub fn forward(&mut self, x: &Tensor<T>, mode: &Mode<'_>) -> Result<Tensor<T>> {
        match mode {
            Mode::Train(_) => self.train(x),
            Mode::Eval => self.eval(x),
        }
    }

    /// For training: normalises by this batch's statistics, and adds them to the running ones.
    ///
    /// # Errors
    /// If axis 1 has another extent, or a channel has fewer than two values. Nothing is then changed.
    pub fn train(&mut self, x: &Tensor<T>) -> Result<Tensor<T>> {
        check_channels("batch_norm", x, &self.weight)?;
        let count = x.size() / self.weight.size().max(1);
        ensure!(shapes: count > 1, "batch_norm", "shape {:?} has too few values in a channel to train on", x.shape());
        let axes: Vec<_> = (0..x.rank() as isize).filter(|&axis| axis != 1).collect();
        let x = x.astype::<T::Working>();
        let y = scaled_and_shifted(x.standardize(&axes, self.epsilon)?, self.weight.astype(), &self.bias)?;

        let (x, [mean, variance]) = (x.stop_gradient(), self.statistics()?);
        let blend = |running: Tensor<_>, batch: Tensor<_>| {
            (running * (1.0 - self.momentum)).try_add(batch * self.momentum)
        };
        let mean = blend(mean, x.mean(&axes)?)?;
        let variance = blend(variance, x.var(&axes)? * (count as f64 / (count - 1) as f64))?;
        let copy = self
            .f32_copy
            .as_ref()
            .map(|_| Tensor::stack(&[mean.astype(), variance.astype()], 0))
            .transpose()?;
        (self.running_mean, self.running_var, self.f32_copy, self.num_batches_tracked) =
            (mean.astype(), variance.astype(), copy, &self.num_batches_tracked + 1);
        Ok(y)
    }

    /// For inference: normalises by the running statistics.
    ///
    /// # Errors
    /// If axis 1 has another extent.
    pub fn eval(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        check_channels("batch_norm", x, &self.weight)?;
        let [mean, variance] = self.statistics()?;
        let scale = self.weight.astype().try_mul((variance + self.epsilon).rsqrt())?;
        scaled_and_shifted(x.astype().try_sub(per_channel(&mean, x.rank())?)?, scale, &self.bias)
    }

    /// The running mean and variance.
    fn statistics(&self) -> Result<[Tensor<T::Working>; 2]> {
        let exact = |row: usize, running: &Tensor<T>| {
            let copy = self.f32_copy.as_ref().map(|copy| copy.get(row)).transpose()?;
            refined(running.as_any(), copy.as_ref())?.typed()
        };
        Ok([exact(0, &self.running_mean)?, exact(1, &self.running_var)?])
    }
}
