//! The model: a pattern for one's own.

use abaca_autograd::{Parameters, Result, Rng, Tensor};
use abaca_nn::{Dropout, Embedding, KeyValueCache, LayerNorm, Linear, Mode, MultiheadAttention, causal_mask};
use serde::Deserialize;

/// The sizes in a model's `config.json`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub n_positions: usize,
    pub n_embd: usize,
    pub n_inner: Option<usize>,
    pub n_head: usize,
    pub n_layer: usize,
    pub layer_norm_epsilon: f64,
    pub embd_pdrop: f64,
    pub attn_pdrop: f64,
    pub resid_pdrop: f64,
    pub eos_token_id: u32,
}

impl Config {
    /// What changes a model's results without changing the shape of a weight.
    pub fn settings(&self) -> Tensor<f64> {
        Tensor::from([
            self.n_head as f64,
            self.layer_norm_epsilon,
            self.embd_pdrop,
            self.attn_pdrop,
            self.resid_pdrop,
        ])
    }
}

/// A decoder-only transformer whose output layer is its table of tokens.
#[derive(Clone, Debug, Parameters)]
pub struct Gpt2 {
    tokens: Embedding,
    positions: Embedding,
    dropout: Dropout,
    blocks: Vec<Block>,
    final_norm: LayerNorm,
}

#[derive(Clone, Debug, Parameters)]
struct Block {
    attention_norm: LayerNorm,
    attention: MultiheadAttention,
    mlp_norm: LayerNorm,
    expand: Linear,
    project: Linear,
    dropout: Dropout,
}

impl Gpt2 {
    /// A model with random weights.
    pub fn new(rng: &mut Rng, config: &Config) -> Result<Self> {
        let (width, inner) = (config.n_embd, config.n_inner.unwrap_or(4 * config.n_embd));
        let norm = || LayerNorm { epsilon: config.layer_norm_epsilon, ..LayerNorm::new([width]) };
        let block = |_| {
            Ok(Block {
                attention_norm: norm(),
                attention: MultiheadAttention::new(rng, width, config.n_head)?
                    .with_dropout(config.attn_pdrop),
                mlp_norm: norm(),
                expand: Linear::new(rng, width, inner)?,
                project: Linear::new(rng, inner, width)?,
                dropout: Dropout(config.resid_pdrop),
            })
        };
        Ok(Self {
            blocks: (0..config.n_layer).map(block).collect::<Result<_>>()?,
            tokens: Embedding::new(rng, config.vocab_size, width)?,
            positions: Embedding::new(rng, config.n_positions, width)?,
            dropout: Dropout(config.embd_pdrop),
            final_norm: norm(),
        })
    }

    /// From `[batch, len]` tokens to `[batch, len, vocabulary]` logits of the token after each.
    pub fn forward(&self, tokens: &Tensor<u32>, mode: &mut Mode<'_>) -> Result<Tensor<f32>> {
        let len = tokens.extent(1)?;
        let mask = causal_mask(len)?;
        let mut x = self.dropout.forward(&self.embed(tokens, &Tensor::arange(len)?)?, mode)?;
        for block in &self.blocks {
            let attended = block.attention.forward(&block.attention_norm.forward(&x)?, Some(&mask), mode)?;
            x = block.finish(x, &attended, mode)?;
        }
        self.logits(&x)
    }

    /// Empty caches for [`decode`](Self::decode).
    pub fn caches(&self, batch: usize, capacity: usize) -> Result<Vec<KeyValueCache>> {
        self.blocks.iter().map(|block| block.attention.cache(batch, capacity)).collect()
    }

    /// Reads more tokens into the caches. Returns the `[batch, vocabulary]` logits of the one after them.
    pub fn decode(
        &self,
        tokens: &Tensor<u32>,
        caches: Vec<KeyValueCache>,
    ) -> Result<(Tensor<f32>, Vec<KeyValueCache>)> {
        let mut x = self.embed(tokens, &caches[0].next_positions(tokens.extent(1)?)?)?;
        let mut filled = Vec::new();
        for (block, cache) in self.blocks.iter().zip(caches) {
            let (attended, cache) = block.attention.decode(&block.attention_norm.forward(&x)?, cache)?;
            x = block.finish(x, &attended, &mut Mode::Eval)?;
            filled.push(cache);
        }
        Ok((self.logits(&x.take(-1, 1)?)?, filled))
    }

    fn embed(&self, tokens: &Tensor<u32>, positions: &Tensor<i64>) -> Result<Tensor<f32>> {
        Ok(self.tokens.forward(tokens)? + self.positions.forward(positions)?)
    }

    fn logits(&self, x: &Tensor<f32>) -> Result<Tensor<f32>> {
        self.tokens.logits(&self.final_norm.forward(x)?)
    }
}

impl Block {
    /// All of a block that comes after its attention.
    fn finish(&self, x: Tensor<f32>, attended: &Tensor<f32>, mode: &mut Mode<'_>) -> Result<Tensor<f32>> {
        let x = x + self.dropout.forward(attended, mode)?;
        let hidden = self.expand.forward(&self.mlp_norm.forward(&x)?)?.gelu_tanh();
        Ok(x + self.dropout.forward(&self.project.forward(&hidden)?, mode)?)
    }
}
