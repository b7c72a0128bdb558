//! A pretrained model's configuration, weights and way of writing a conversation.

use std::path::Path;

use abaca::nn::{Weights, checkpoint};
use abaca::prelude::*;
use anyhow::{Context, Result, bail, ensure};
use hub::Tokenizer;
use serde_json::json;

use crate::model::{Adapter, Config, Llama};

/// What SmolLM2 was trained to expect first.
pub const USUAL_SYSTEM: &str = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

pub struct Pretrained {
    pub config: Config,
    pub tokenizer: Tokenizer,
    /// The tokens before and after each message.
    start: u32,
    pub end: u32,
    source: String,
}

impl Pretrained {
    /// Opens a folder, or else the model of this name on Hugging Face.
    pub fn open(source: &str) -> Result<Self> {
        let assumed = json!({
            "model_type": "llama",
            "hidden_act": "silu",
            "rope_scaling": null,
            "rope_interleaved": false,
            "tie_word_embeddings": true,
        });
        let (config, tokenizer): (Config, _) = (hub::config(source, assumed)?, hub::tokenizer(source)?);
        ensure!(
            config.num_hidden_layers > 0 && config.num_attention_heads > 0,
            "{source} has no layers or no heads"
        );
        let [start, end] = hub::encode(&tokenizer, "<|im_start|><|im_end|>")?[..] else {
            bail!("{source} does not mark its messages with <|im_start|> and <|im_end|>")
        };
        Ok(Self { config, tokenizer, start, end, source: source.into() })
    }

    pub fn weights(&self) -> Result<Weights> {
        Ok(Weights::read(hub::file(&self.source, "model.safetensors")?)?.within("model").cast())
    }

    /// The adapters that `tune` saved.
    pub fn adapters(&self, path: &Path) -> Result<Vec<Adapter>> {
        let weights = checkpoint::read(path)?;
        let first =
            weights.try_tensors()?.get("0.q_proj.lora_A.weight").and_then(|a| a.shape().first().copied());
        let rank = first.with_context(|| format!("{} holds no adapters", path.display()))?;
        Ok(weights.load(&mut Rng::new(0), |rng| Llama::new(rng, &self.config)?.adapters(rng, rank))?)
    }

    /// The start of a message, with its text so far. No text can pass for the tokens that part messages.
    pub fn opening(&self, role: &str, text: &str) -> Result<Vec<u32>> {
        Ok([vec![self.start], hub::encode_plain(&self.tokenizer, &format!("{role}\n{text}"))?].concat())
    }

    /// What follows each message.
    pub fn closing(&self) -> Result<Vec<u32>> {
        Ok([vec![self.end], hub::encode_plain(&self.tokenizer, "\n")?].concat())
    }

    pub fn message(&self, role: &str, text: &str) -> Result<Vec<u32>> {
        Ok([self.opening(role, text)?, self.closing()?].concat())
    }
}
