//! Convolutions, over any number of axes of space.

use abaca_autograd::{Float, Parameters, Result, Rng, Sliding, Tensor};

use crate::{all_or_nothing, ensure, init};

macro_rules! convolutions {
    ($($(#[$doc:meta])+ $name:ident, $method:ident, $shape:literal, |$inputs:ident, $outputs:ident| $channels:expr;)*) => {$(
        $(#[$doc])+
        #[derive(Clone, Debug, Parameters)]
        pub struct $name<T = f32> {
            #[doc = $shape]
            pub weight: Tensor<T>,
            /// `[outputs]`.
            pub bias: Option<Tensor<T>>,
            /// The stride, padding, dilation and groups.
            pub sliding: Sliding,
        }

        impl<T: Float> $name<T> {
            /// A layer with a window of one extent for each axis of space. Its weights and bias are uniform
            /// within `1 / sqrt(fan-in)` of 0.
            ///
            /// # Errors
            /// If the groups do not divide the channels.
            pub fn new(
                rng: &mut Rng,
                $inputs: usize,
                $outputs: usize,
                window: impl AsRef<[usize]>,
                sliding: Sliding,
            ) -> Result<Self> {
                let (weight, bias) = initial(rng, $channels, $outputs, window.as_ref(), sliding.group_count())?;
                Ok(Self { weight, bias: Some(bias), sliding })
            }

            /// The same layer with no bias.
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }

            /// From `[batch, inputs, space…]` to `[batch, outputs, space…]`.
            ///
            /// # Errors
            /// If the shape does not fit.
            pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
                let Some(bias) = &self.bias else { return x.$method(&self.weight, &self.sliding) };
                biased(x.astype::<T::Working>().$method(&self.weight.astype(), &self.sliding)?, bias)
            }
        }
    )*};
}

convolutions! {
    /// A convolution: `Conv::new(rng, 3, 16, [3, 3], Sliding::new().padding([1]))`.
    Conv, conv, "`[outputs, inputs / groups, window…]`.", |inputs, outputs| [outputs, inputs];
    /// A transposed convolution, which with a stride scales space up.
    ConvTranspose, conv_transpose, "`[inputs, outputs / groups, window…]`.", |inputs, outputs| [inputs, outputs];
}

impl<T: Float> ConvTranspose<T> {
    /// The same layer with so many more results at the end of each axis of space, or of all.
    pub fn with_output_padding(self, output_padding: impl Into<Vec<usize>>) -> PaddedConvTranspose<T> {
        PaddedConvTranspose { layer: self, output_padding: output_padding.into() }
    }
}

/// A [`ConvTranspose`] with PyTorch's `output_padding`. Its tensors have the same names.
#[derive(Clone, Debug, Parameters)]
pub struct PaddedConvTranspose<T = f32> {
    /// The weights and the other options.
    #[abaca(rename = "")]
    pub layer: ConvTranspose<T>,
    /// As for [`Tensor::conv_transpose_padded`].
    pub output_padding: Vec<usize>,
}

impl<T: Float> PaddedConvTranspose<T> {
    /// From `[batch, inputs, space…]` to `[batch, outputs, space…]`.
    ///
    /// # Errors
    /// If the shape or the padding does not fit.
    pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let (ConvTranspose { weight, bias, sliding }, extra) = (&self.layer, &self.output_padding);
        let Some(bias) = bias else { return x.conv_transpose_padded(weight, sliding, extra) };
        biased(x.astype::<T::Working>().conv_transpose_padded(&weight.astype(), sliding, extra)?, bias)
    }
}

fn biased<T: Float>(y: Tensor<T::Working>, bias: &Tensor<T>) -> Result<Tensor<T>> {
    let bias = per_channel(&bias.astype(), y.rank())?;
    Ok(y.try_add(bias)?.astype())
}

fn initial<T: Float>(
    rng: &mut Rng,
    [first, second]: [usize; 2],
    outputs: usize,
    window: &[usize],
    groups: usize,
) -> Result<(Tensor<T>, Tensor<T>)> {
    let divides = first.checked_rem(groups) == Some(0) && second % groups == 0;
    ensure!(divides, "conv", "{groups} groups do not divide {first} and {second} channels");
    let shape = [&[first, second / groups], window].concat();
    let (fan_in, _) = init::fans(&shape)?;
    all_or_nothing(rng, |rng| {
        Ok((init::layer_default(rng, shape, fan_in)?, init::layer_default(rng, [outputs], fan_in)?))
    })
}

/// A vector, shaped to broadcast along axis 1 of a tensor of this rank.
pub(super) fn per_channel<T: Float>(values: &Tensor<T>, rank: usize) -> Result<Tensor<T>> {
    values.reshape([values.shape(), &vec![1; rank.saturating_sub(2)]].concat())
}
