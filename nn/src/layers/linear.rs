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

    /// The same table with one token for padding, whose vector is set to zeros and gets no gradient.
    ///
    /// # Errors
    /// If the token is not in the table.
    pub fn with_padding_idx(self, padding_idx: usize) -> Result<PaddedEmbedding<T>> {
        let weight = self.weight.set(Tensor::scalar(padding_idx as u64), 0.0)?;
        Ok(PaddedEmbedding { table: Self { weight }, padding_idx })
    }
}

/// An [`Embedding`] with PyTorch's `padding_idx`. Its tensor has the same name.
#[derive(Clone, Debug, Parameters)]
pub struct PaddedEmbedding<T = f32> {
    /// The vectors.
    #[abaca(rename = "")]
    pub table: Embedding<T>,
    /// The token whose vector gets no gradient from a lookup.
    pub padding_idx: usize,
}

impl<T: Float> PaddedEmbedding<T> {
    /// From `[…]` to `[…, width]`.
    ///
    /// # Errors
    /// If a token is not in the table.
    pub fn forward<I: Integer>(&self, tokens: &Tensor<I>) -> Result<Tensor<T>> {
        let vectors = self.table.forward(tokens)?;
        let is_padding = tokens.astype::<u64>().equal(self.padding_idx as u64)?.expand_dims(-1)?;
        is_padding.select(vectors.stop_gradient(), vectors)
    }
}
