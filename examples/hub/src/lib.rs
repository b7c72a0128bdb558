//! What the examples share: a pretrained model's files, its tokenizer, and users' texts.

mod source;
pub mod text;

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use source::file;
use tokenizers::EncodeOptions;
pub use tokenizers::Tokenizer;

/// A model's `config.json`. Each key of `assumed` must have that value or be absent, since a model that differed there
/// would load and then compute something else.
pub fn config<C: DeserializeOwned>(source: &str, assumed: Value) -> Result<C> {
    let path = file(source, "config.json")?;
    let read = || {
        let config: Value = serde_json::from_slice(&fs::read(&path)?)?;
        for (key, ours) in assumed.as_object().into_iter().flatten() {
            let theirs = config.get(key).unwrap_or(ours);
            ensure!(theirs == ours, "`{key}` is {theirs}, and only {ours} is supported");
        }
        Ok(serde_json::from_value(config)?)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// A model's `tokenizer.json`.
pub fn tokenizer(source: &str) -> Result<Tokenizer> {
    let path = file(source, "tokenizer.json")?;
    tokenizers::from_file(&path).map_err(|why| anyhow!("{}: {why}", path.display()))
}

/// The tokens of a text, with any that the tokenizer puts around it.
pub fn encode(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
    encode_with(tokenizer, text, &EncodeOptions::default())
}

/// The tokens of a text in which the names of special tokens are ordinary words.
pub fn encode_plain(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
    let mut options = EncodeOptions::default();
    (options.add_special_tokens, options.encode_special_tokens) = (false, true);
    encode_with(tokenizer, text, &options)
}

fn encode_with(tokenizer: &Tokenizer, text: &str, options: &EncodeOptions) -> Result<Vec<u32>> {
    let encodings = tokenizer.encode(text, options).wait().map_err(Error::from_boxed)?;
    Ok(encodings.iter().flat_map(|part| part.ids()).copied().collect())
}

/// What `work` gives, and the seconds that it takes.
pub fn timed<R>(work: impl FnOnce() -> R) -> (R, f64) {
    let start = Instant::now();
    (work(), start.elapsed().as_secs_f64())
}

/// Writes what a command measured, if it was given a file for that.
pub fn write_stats(path: Option<&Path>, stats: Value) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, stats.to_string()).with_context(|| format!("cannot write {}", path.display()))
}
