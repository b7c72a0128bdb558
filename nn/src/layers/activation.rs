//! Activations as values.

use abaca_autograd::{Float, Parameters, Result, Tensor};

/// An activation that a model's configuration picks. Most are also methods of [`Tensor`].
#[derive(Clone, Copy, Debug, PartialEq, Parameters)]
#[non_exhaustive]
pub enum Activation {
    /// [`Tensor::relu`].
    Relu,
    /// ReLU, capped at 6.
    Relu6,
    /// [`Tensor::leaky_relu`], with its slope.
    LeakyRelu(f64),
    /// [`Tensor::elu`], with its alpha.
    Elu(f64),
    /// [`Tensor::gelu`].
    Gelu,
    /// [`Tensor::gelu_tanh`].
    GeluTanh,
    /// [`Tensor::silu`].
    Silu,
    /// `x * tanh(softplus(x))`.
    Mish,
    /// `x * relu6(x + 3) / 6`.
    HardSwish,
    /// [`Tensor::softplus`].
    Softplus,
    /// [`Tensor::sigmoid`].
    Sigmoid,
    /// [`Tensor::tanh`].
    Tanh,
}

impl Activation {
    /// Applies it to each element.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn forward<T: Float>(self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let wide = || x.astype::<T::Working>();
        Ok(match self {
            Self::Relu => x.relu(),
            Self::Relu6 => x.greater_equal(6.0)?.select(6.0, x.relu())?,
            Self::LeakyRelu(slope) => x.leaky_relu(slope),
            Self::Elu(alpha) => x.elu(alpha),
            Self::Gelu => x.gelu(),
            Self::GeluTanh => x.gelu_tanh(),
            Self::Silu => x.silu(),
            Self::Mish => {
                let x = wide();
                (&x * x.softplus().tanh()).astype()
            }
            Self::HardSwish => {
                let x = wide();
                (&x * Self::Relu6.forward(&(&x + 3.0))? / 6.0).astype()
            }
            Self::Softplus => x.softplus(),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
        })
    }
}
