//! Convolution and pooling, over any number of axes of space.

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
                let [x, weight, bias] = [x, &self.weight, bias].map(Tensor::astype::<T::Working>);
                Ok(x.$method(&weight, &self.sliding)?.try_add(per_channel(&bias, x.rank())?)?.astype())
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

/// Pooling of `[batch, channels, space…]`.
#[derive(Clone, Debug, PartialEq, Parameters)]
#[non_exhaustive]
pub enum Pool {
    /// [`Tensor::max_pool`], with its window.
    Max(Vec<usize>, Sliding),
    /// [`Tensor::avg_pool`], with its window.
    Average(Vec<usize>, Sliding),
    /// The mean over all of space, which leaves `[batch, channels]`.
    GlobalAverage,
}

impl Pool {
    /// Applies it.
    ///
    /// # Errors
    /// If the shape does not fit.
    pub fn forward<T: Float>(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        match self {
            Self::Max(window, sliding) => x.max_pool(window, sliding),
            Self::Average(window, sliding) => {
                Ok(x.astype::<T::Working>().avg_pool(window, sliding)?.astype())
            }
            Self::GlobalAverage => x.mean((2..x.rank() as isize).collect::<Vec<_>>()),
        }
    }
}
