//! Dense layers and tables.

use abaca_autograd::{Float, Integer, Parameters, Result, Rng, Tensor};

use crate::{all_or_nothing, ensure, init};

/// `x · weightᵀ + bias` along the last axis.
#[derive(Clone, Debug, Parameters)]
pub struct Linear<T = f32> {
    /// `[outputs, inputs]`.
    pub weight: Tensor<T>,
    /// `[outputs]`.
    pub bias: Option<Tensor<T>>,
}

impl<T: Float> Linear<T> {
    /// A layer whose weights and bias are uniform within `1 / sqrt(inputs)` of 0.
    ///
    /// # Errors
    /// If it is too large.
    pub fn new(rng: &mut Rng, inputs: usize, outputs: usize) -> Result<Self> {
        all_or_nothing(rng, |rng| {
            let weight = init::layer_default(rng, [outputs, inputs], inputs as f64)?;
            Ok(Self { weight, bias: Some(init::layer_default(rng, [outputs], inputs as f64)?) })
        })
    }

    /// The same layer with no bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// From `[…, inputs]` to `[…, outputs]`.
    ///
    /// # Errors
    /// If the last axis has another extent.
    pub fn forward(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        affine(x, &self.weight, self.bias.as_ref())
    }
}

pub(super) fn affine<T: Float>(
    x: &Tensor<T>,
    weight: &Tensor<T>,
    bias: Option<&Tensor<T>>,
) -> Result<Tensor<T>> {
    let ([_, inputs], shape) = (weight.dims()?, x.shape());
    ensure!(shapes: shape.last() == Some(&inputs), "linear", "shape {shape:?} does not end with the {inputs} inputs");
    // A product alone already adds halves in `f32`, and needs no wide copy of the weight.
    let Some(bias) = bias else { return x.matmul(&weight.t()) };
    let [x, weight, bias] = [x, weight, bias].map(Tensor::astype::<T::Working>);
    Ok(x.matmul(&weight.t())?.try_add(bias)?.astype())
}

/// A table with one vector for each token.
#[derive(Clone, Debug, Parameters)]
pub struct Embedding<T = f32> {
    /// `[tokens, width]`.
    pub weight: Tensor<T>,
}

impl<T: Float> Embedding<T> {
    /// A table of standard normal vectors.
    ///
    /// # Errors
    /// If it is too large.
    pub fn new(rng: &mut Rng, tokens: usize, width: usize) -> Result<Self> {
        Ok(Self { weight: rng.normal([tokens, width])? })
    }

    /// From `[…]` to `[…, width]`.
    ///
    /// # Errors
    /// If a token is not in the table.
    pub fn forward<I: Integer>(&self, tokens: &Tensor<I>) -> Result<Tensor<T>> {
        // Unsigned, so that -1 is an error and not the last row.
        self.weight.get(tokens.astype::<u64>())
    }

    /// The product of `[…, width]` with each token's vector: the output layer of a model with tied weights.
    ///
    /// # Errors
    /// If the last axis has another extent.
    pub fn logits(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        affine(x, &self.weight, None)
    }
}
