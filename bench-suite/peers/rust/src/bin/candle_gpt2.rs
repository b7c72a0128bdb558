//! Greedy decoding of a GPT-2 in candle, for `examples/gpt2/compare.py`.
//!
//! `candle_gpt2 CONFIG WEIGHTS TOKENS COUNT` prints the tokens and the seconds for each new one, as JSON.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use candle_core::{D, Device, IndexOp, Tensor};
use candle_nn::kv_cache::KvCache;
use candle_nn::ops::{layer_norm, softmax_last_dim};

#[derive(serde::Deserialize)]
struct Config {
    n_layer: usize,
    n_head: usize,
    layer_norm_epsilon: f32,
}

struct Model {
    config: Config,
    weights: HashMap<String, Tensor>,
    caches: Vec<KvCache>,
}

impl Model {
    fn weight(&self, layer: &str, part: &str) -> Result<&Tensor> {
        self.weights.get(&format!("{layer}.{part}")).with_context(|| format!("no {layer}.{part}"))
    }

    fn norm(&self, layer: &str, x: &Tensor) -> Result<Tensor> {
        let epsilon = self.config.layer_norm_epsilon;
        Ok(layer_norm(x, self.weight(layer, "weight")?, self.weight(layer, "bias")?, epsilon)?)
    }

    fn affine(&self, layer: &str, x: &Tensor) -> Result<Tensor> {
        Ok(x.matmul(self.weight(layer, "weight")?)?.broadcast_add(self.weight(layer, "bias")?)?)
    }

    /// The likeliest token after one more.
    fn next(&mut self, token: usize, position: usize) -> Result<usize> {
        let table = self.weight("wte", "weight")?.clone();
        let mut x = (table.i(token)? + self.weight("wpe", "weight")?.i(position)?)?.unsqueeze(0)?;
        for block in 0..self.config.n_layer {
            let name = |layer| format!("h.{block}.{layer}");
            let packed = self.affine(&name("attn.c_attn"), &self.norm(&name("ln_1"), &x)?)?;
            let heads = packed.reshape((3, self.config.n_head, 1, ()))?;
            let (keys, values) = self.caches[block].append(&heads.i(1)?, &heads.i(2)?)?;
            let scores = (heads.i(0)?.matmul(&keys.t()?)? / (heads.dim(D::Minus1)? as f64).sqrt())?;
            let mixed = softmax_last_dim(&scores)?.matmul(&values)?.reshape((1, ()))?;
            x = (x + self.affine(&name("attn.c_proj"), &mixed)?)?;
            let hidden = self.affine(&name("mlp.c_fc"), &self.norm(&name("ln_2"), &x)?)?.gelu()?;
            x = (x + self.affine(&name("mlp.c_proj"), &hidden)?)?;
        }
        let logits = self.norm("ln_f", &x)?.matmul(&table.t()?)?;
        Ok(logits.i(0)?.argmax(0)?.to_scalar::<u32>()? as usize)
    }
}

fn main() -> Result<()> {
    let [_, config, weights, tokens, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: candle_gpt2 CONFIG WEIGHTS TOKENS COUNT");
    };
    let config: Config = serde_json::from_slice(&std::fs::read(config)?)?;
    let mut tokens: Vec<usize> = serde_json::from_str(tokens)?;
    let total = tokens.len() + count.parse::<usize>()?;
    let weights = candle_core::safetensors::load(weights, &Device::Cpu)?.into_iter();
    let mut model = Model {
        weights: weights.map(|(name, x)| (name.trim_start_matches("transformer.").into(), x)).collect(),
        caches: (0..config.n_layer).map(|_| KvCache::new(1, total)).collect(),
        config,
    };
    let mut seconds = Vec::new();
    for position in 0..total - 1 {
        let start = Instant::now();
        let next = model.next(tokens[position], position)?;
        if position + 1 == tokens.len() {
            tokens.push(next);
            seconds.push(start.elapsed().as_secs_f64());
        }
    }
    println!("{}", serde_json::json!({ "tokens": tokens, "seconds": seconds }));
    Ok(())
}
