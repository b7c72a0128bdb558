//! A Llama, under the names that `transformers` gives its weights.

use abaca::nn::{
    Dropout, Embedding, KeyValueCache, Linear, Lora, Mode, RmsNorm, Rotary, causal_mask, grouped_attention,
};
use abaca::prelude::*;
use serde::Deserialize;

type F = Tensor<f32>;

/// The sizes in a model's `config.json`.
#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    pub rope_theta: f64,
}

/// A decoder whose output layer is its table of tokens.
#[derive(Clone, Debug, Parameters)]
pub struct Llama {
    pub embed_tokens: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
}

#[derive(Clone, Debug, Parameters)]
struct Layer {
    input_layernorm: RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: Mlp,
}

#[derive(Clone, Debug, Parameters)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    o_proj: Linear,
    rotary: Rotary,
}

#[derive(Clone, Debug, Parameters)]
struct Mlp {
    gate_proj: Linear,
    up_proj: Linear,
    down_proj: Linear,
}

/// What tuning changes in one layer.
#[derive(Clone, Debug, Parameters)]
pub struct Adapter {
    q_proj: Lora,
    v_proj: Lora,
}

impl Llama {
    /// A model with random weights.
    pub fn new(rng: &mut Rng, config: &Config) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let head = width / config.num_attention_heads;
        let norm = || RmsNorm { epsilon: config.rms_norm_eps, ..RmsNorm::new([width]) };
        let embed_tokens = Embedding::new(rng, config.vocab_size, width)?;
        let mut linear = |inputs, outputs| Linear::new(rng, inputs, outputs).map(Linear::without_bias);
        let layer = |_| {
            Ok(Layer {
                input_layernorm: norm(),
                self_attn: Attention {
                    q_proj: linear(width, width)?,
                    k_proj: linear(width, config.num_key_value_heads * head)?,
                    v_proj: linear(width, config.num_key_value_heads * head)?,
                    o_proj: linear(width, width)?,
                    rotary: Rotary::new(head, config.rope_theta),
                },
                post_attention_layernorm: norm(),
                mlp: Mlp {
                    gate_proj: linear(width, inner)?,
                    up_proj: linear(width, inner)?,
                    down_proj: linear(inner, width)?,
                },
            })
        };
        Ok(Self {
            embed_tokens,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
            norm: norm(),
        })
    }

    /// An adapter for each layer, with an alpha of twice its rank. They change nothing yet.
    pub fn adapters(&self, rng: &mut Rng, rank: usize) -> Result<Vec<Adapter>> {
        let mut lora = |layer| Lora::new(rng, layer, rank, 2.0 * rank as f64);
        let attentions = self.layers.iter().map(|layer| &layer.self_attn);
        attentions.map(|own| Ok(Adapter { q_proj: lora(&own.q_proj)?, v_proj: lora(&own.v_proj)? })).collect()
    }

    /// From `[batch, len, width]` embeddings of whole sequences to the last layer's states. There may be no adapters.
    pub fn forward(&self, mut x: F, adapters: &[Adapter]) -> Result<F> {
        let len = x.extent(1)?;
        let (positions, mask) = (Tensor::arange(len)?, causal_mask(len)?);
        for (index, layer) in self.layers.iter().enumerate() {
            let [queries, keys, values] = layer.project(&x, &positions, adapters.get(index))?;
            x = layer.finish(x, [&queries, &keys, &values], &mask)?;
        }
        Ok(x)
    }

    /// [`forward`](Self::forward) for the positions after those in the caches.
    pub fn decode(
        &self,
        mut x: F,
        adapters: &[Adapter],
        caches: Vec<KeyValueCache>,
    ) -> Result<(F, Vec<KeyValueCache>)> {
        let (positions, mut filled) = (caches[0].next_positions(x.extent(1)?)?, Vec::new());
        for (index, (layer, cache)) in self.layers.iter().zip(caches).enumerate() {
            let [queries, keys, values] = layer.project(&x, &positions, adapters.get(index))?;
            let (cache, mask) = cache.append(&keys, &values)?;
            x = layer.finish(x, [&queries, cache.keys(), cache.values()], &mask)?;
            filled.push(cache);
        }
        Ok((x, filled))
    }

    /// From states to the logits of the token after each.
    pub fn logits(&self, states: &F) -> Result<F> {
        self.embed_tokens.logits(&self.norm.forward(states)?)
    }
}

impl Config {
    /// Empty caches for one sequence.
    pub fn caches(&self, capacity: usize) -> Result<Vec<KeyValueCache>> {
        let shape = [1, self.num_key_value_heads, capacity, self.hidden_size / self.num_attention_heads];
        (0..self.num_hidden_layers).map(|_| KeyValueCache::new(shape)).collect()
    }
}

impl Layer {
    /// Queries, keys and values, each `[batch, heads, len, width of a head]`.
    fn project(&self, x: &F, positions: &Tensor<i64>, adapter: Option<&Adapter>) -> Result<[F; 3]> {
        let (Attention { q_proj, k_proj, v_proj, rotary, .. }, [batch, len, _]) =
            (&self.self_attn, x.dims()?);
        let x = self.input_layernorm.forward(x)?;
        let heads = |layer: &Linear, lora: Option<&Lora>| {
            let projected = lora.map_or_else(|| layer.forward(&x), |lora| lora.forward(layer, &x))?;
            projected.reshape((batch, len, -1, rotary.width))?.swapaxes(1, 2)
        };
        Ok([
            rotary.forward(&heads(q_proj, adapter.map(|own| &own.q_proj))?, positions)?,
            rotary.forward(&heads(k_proj, None)?, positions)?,
            heads(v_proj, adapter.map(|own| &own.v_proj))?,
        ])
    }

    /// All of a layer that comes after its projections.
    fn finish(&self, x: F, projected: [&F; 3], mask: &Tensor<bool>) -> Result<F> {
        let mixed = grouped_attention(projected, Some(mask), Dropout(0.0), &mut Mode::Eval)?;
        let x = self.self_attn.o_proj.forward(&mixed.swapaxes(1, 2)?.reshape(x.shape())?)? + x;
        let (Mlp { gate_proj, up_proj, down_proj }, normed) =
            (&self.mlp, self.post_attention_layernorm.forward(&x)?);
        Ok(x + down_proj.forward(&(gate_proj.forward(&normed)?.silu() * up_proj.forward(&normed)?))?)
    }
}
