//! A pretrained model's configuration, tokenizer and weights.

use std::fs;
use std::path::Path;

use abaca_autograd::Rng;
use abaca_nn::Weights;
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tokenizers::{EncodeOptions, Tokenizer};

use crate::model::{Config, Gpt2};
use crate::source::file;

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
        let path = file(source, "config.json")?;
        let config = read_config(&path).with_context(|| format!("cannot use {}", path.display()))?;
        let path = file(source, "tokenizer.json")?;
        let tokenizer = tokenizers::from_file(&path).map_err(|why| anyhow!("{}: {why}", path.display()))?;
        Ok(Self { config, tokenizer, source: source.to_owned() })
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
        let encodings = self.tokenizer.encode(text, &EncodeOptions::default()).wait();
        Ok(encodings
            .map_err(anyhow::Error::from_boxed)?
            .iter()
            .flat_map(|part| part.ids())
            .copied()
            .collect())
    }
}

fn read_config(path: &Path) -> Result<Config> {
    let config: Value = serde_json::from_slice(&fs::read(path)?)?;
    // A model that differs in one of these would load, and then compute something else.
    let assumed = [
        ("model_type", json!("gpt2")),
        ("activation_function", json!("gelu_new")),
        ("scale_attn_weights", json!(true)),
        ("scale_attn_by_inverse_layer_idx", json!(false)),
        ("tie_word_embeddings", json!(true)),
    ];
    for (key, ours) in assumed {
        let theirs = config.get(key).unwrap_or(&ours);
        ensure!(*theirs == ours, "`{key}` is {theirs}, and only {ours} is supported");
    }
    let config: Config = serde_json::from_value(config)?;
    ensure!(config.n_layer > 0, "`n_layer` is 0");
    Ok(config)
}
