//! A BERT, under the names that `transformers` gives its weights.

use abaca::nn::{Dropout, Embedding, LayerNorm, Linear, Mode, attention, padding_mask};
use abaca::prelude::*;
use serde::Deserialize;

type F = Tensor<f32>;

/// The sizes in a model's `config.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub type_vocab_size: usize,
    pub max_position_embeddings: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub layer_norm_eps: f64,
}

#[derive(Clone, Debug, Parameters)]
pub struct Bert {
    #[abaca(rename = "embeddings.word_embeddings")]
    words: Embedding,
    #[abaca(rename = "embeddings.position_embeddings")]
    positions: Embedding,
    #[abaca(rename = "embeddings.token_type_embeddings")]
    types: Embedding,
    #[abaca(rename = "embeddings.LayerNorm")]
    norm: LayerNorm,
    #[abaca(rename = "encoder.layer")]
    layers: Vec<Layer>,
}

#[derive(Clone, Debug, Parameters)]
struct Layer {
    #[abaca(rename = "attention.self.query")]
    query: Linear,
    #[abaca(rename = "attention.self.key")]
    key: Linear,
    #[abaca(rename = "attention.self.value")]
    value: Linear,
    #[abaca(rename = "attention.output")]
    attended: Residual,
    #[abaca(rename = "intermediate.dense")]
    expand: Linear,
    output: Residual,
    heads: usize,
}

/// A projection that is added to its block's input, and normalised.
#[derive(Clone, Debug, Parameters)]
struct Residual {
    dense: Linear,
    #[abaca(rename = "LayerNorm")]
    norm: LayerNorm,
}

impl Bert {
    /// A model with random weights.
    pub fn new(rng: &mut Rng, config: &Config) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let norm = || LayerNorm { epsilon: config.layer_norm_eps, ..LayerNorm::new([width]) };
        let layer = |_| {
            Ok(Layer {
                query: Linear::new(rng, width, width)?,
                key: Linear::new(rng, width, width)?,
                value: Linear::new(rng, width, width)?,
                attended: Residual { dense: Linear::new(rng, width, width)?, norm: norm() },
                expand: Linear::new(rng, width, inner)?,
                output: Residual { dense: Linear::new(rng, inner, width)?, norm: norm() },
                heads: config.num_attention_heads,
            })
        };
        Ok(Self {
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            words: Embedding::new(rng, config.vocab_size, width)?,
            positions: Embedding::new(rng, config.max_position_embeddings, width)?,
            types: Embedding::new(rng, config.type_vocab_size, width)?,
            norm: norm(),
        })
    }

    /// From `[batch, len]` padded tokens and their lengths to the `[batch, width]` means of their states, at length 1.
    pub fn embed(&self, tokens: &Tensor<u32>, lengths: &Tensor<i64>) -> Result<F> {
        let [batch, len] = tokens.dims()?;
        let mask = padding_mask(lengths, len)?;
        let x = self.words.forward(tokens)?
            + self.types.weight.get(0)?
            + self.positions.weight.narrow(0, 0, len)?;
        let states =
            self.layers.iter().try_fold(self.norm.forward(&x)?, |x, layer| layer.forward(x, &mask))?;
        let sums = mask.reshape([batch, len, 1])?.select::<f32>(states, 0.0)?.sum(1)?;
        Ok(&sums / sums.norm_keepdims(-1)?)
    }
}

impl Layer {
    fn forward(&self, x: F, mask: &Tensor<bool>) -> Result<F> {
        let [batch, len, _] = x.dims()?;
        let heads = |layer: &Linear| layer.forward(&x)?.reshape((batch, len, self.heads, -1))?.swapaxes(1, 2);
        let projected = [&heads(&self.query)?, &heads(&self.key)?, &heads(&self.value)?];
        let mixed = attention(projected, Some(mask), Dropout(0.0), &mut Mode::Eval)?;
        let x = self.attended.forward(&mixed.swapaxes(1, 2)?.reshape(x.shape())?, &x)?;
        self.output.forward(&self.expand.forward(&x)?.gelu(), &x)
    }
}

impl Residual {
    fn forward(&self, x: &F, input: &F) -> Result<F> {
        self.norm.forward(&(self.dense.forward(x)? + input))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_and_other_rows_change_no_bit() -> Result<()> {
        let config = Config {
            vocab_size: 9,
            type_vocab_size: 2,
            max_position_embeddings: 40,
            hidden_size: 8,
            intermediate_size: 8,
            num_hidden_layers: 2,
            num_attention_heads: 2,
            layer_norm_eps: 1e-12,
        };
        let model = Bert::new(&mut Rng::new(0), &config)?;
        let tokens = Tensor::from_fn([2, 40], |place| place as u32 % 9)?;
        let alone = model.embed(&tokens.slice(s![1.., ..19])?, &Tensor::from([19]))?;
        assert_eq!(compile(Bert::embed).call(&model, tokens, Tensor::from([40, 19]))?.get(1)?, alone.get(0)?);
        Ok(())
    }
}
