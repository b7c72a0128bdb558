//! A pretrained model's configuration, tokenizer and weights.

use abaca_autograd::Rng;
use abaca_nn::Weights;
use anyhow::{Result, ensure};
use hub::{Tokenizer, file};
use serde_json::json;

use crate::model::{Config, Gpt2};

/// Parts of the names in `transformers`, and ours. They are replaced in this order.
const NAMES: [(&str, &str); 11] = [
    ("transformer.", ""),
    ("wte.", "tokens."),
    ("wpe.", "positions."),
    ("h.", "blocks."),
    ("ln_1.", "attention_norm."),
    ("ln_2.", "mlp_norm."),
    ("ln_f.", "final_norm."),
    ("attn.c_attn.", "attention.in_proj_"),
    ("attn.c_proj.", "attention.out_proj."),
    ("mlp.c_fc.", "expand."),
    ("mlp.c_proj.", "project."),
];

/// A model's configuration and tokenizer, and where its weights are.
pub struct Pretrained {
    pub config: Config,
    pub tokenizer: Tokenizer,
    source: String,
}

impl Pretrained {
    /// Opens a folder, or else the model of this name on Hugging Face, whose files are downloaded once.
    pub fn open(source: &str) -> Result<Self> {
        let assumed = json!({
            "model_type": "gpt2",
            "activation_function": "gelu_new",
            "scale_attn_weights": true,
            "scale_attn_by_inverse_layer_idx": false,
            "tie_word_embeddings": true,
        });
        let config: Config = hub::config(source, assumed)?;
        ensure!(config.n_layer > 0, "`n_layer` of {source} is 0");
        Ok(Self { config, tokenizer: hub::tokenizer(source)?, source: source.to_owned() })
    }

    /// The model with its pretrained weights.
    pub fn model(&self) -> Result<Gpt2> {
        let weights = Weights::read(file(&self.source, "model.safetensors")?)?
            // Some files also hold the causal mask, and a copy of the table of tokens.
            .skip(|name| {
                [".attn.bias", ".attn.masked_bias", "lm_head.weight"].iter().any(|end| name.ends_with(end))
            })
            // Their dense layers are `[inputs, outputs]`.
            .transpose(|name| name.contains(".c_") && name.ends_with(".weight"))?
            .rename(|name| {
                NAMES.iter().fold(name.to_owned(), |name, (theirs, ours)| name.replace(theirs, ours))
            })?
            .cast();
        self.model_with(weights)
    }

    /// The model with other weights, named as its own are.
    pub fn model_with(&self, weights: Weights) -> Result<Gpt2> {
        Ok(weights.load(&mut Rng::new(0), |rng| Gpt2::new(rng, &self.config))?)
    }

    /// The tokens of a text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        hub::encode(&self.tokenizer, text)
    }
}
