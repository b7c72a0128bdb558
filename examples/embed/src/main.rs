//! Embeds and ranks texts with a BERT.

mod model;

use std::io::{self, Write};
use std::path::PathBuf;

use abaca::nn::Weights;
use abaca::prelude::*;
use anyhow::{Result, ensure};
use clap::Parser;
use hub::Tokenizer;
use serde_json::json;

use crate::model::{Bert, Config};

/// Prints each text's vector as a line of JSON or, given a query, the texts from the nearest to the farthest.
#[derive(Parser)]
struct Arguments {
    /// The texts [default: each line of standard input]
    texts: Vec<String>,
    /// Rank the texts by their cosine with this
    #[arg(long, allow_hyphen_values = true)]
    query: Option<String>,
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "intfloat/e5-small-v2")]
    model: String,
    /// What goes before each text. E5 was trained with it
    #[arg(long, default_value = "passage: ")]
    text_prefix: String,
    /// What goes before the query
    #[arg(long, default_value = "query: ")]
    query_prefix: String,
    /// Write each text's time here, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
}

struct Embedder {
    tokenizer: Tokenizer,
    model: Bert,
    longest: usize,
    embed: Compiled<(Bert, Tensor<u32>, Tensor<i64>), Tensor<f32>>,
}

impl Embedder {
    fn open(source: &str) -> Result<Self> {
        let assumed =
            json!({ "model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute" });
        let config: Config = hub::config(source, assumed)?;
        ensure!(config.max_position_embeddings > 1, "{source} has no room for a text");
        let model = Weights::read(hub::file(source, "model.safetensors")?)?
            .skip(|name| name.starts_with("pooler.") || name.ends_with("position_ids"))
            .cast()
            .load(&mut Rng::new(0), |rng| Bert::new(rng, &config))?;
        let (tokenizer, longest) = (hub::tokenizer(source)?, config.max_position_embeddings);
        Ok(Self { tokenizer, model, longest, embed: compile(Bert::embed).boxed() })
    }

    fn embed(&self, text: &str) -> Result<Tensor<f32>> {
        let mut tokens = hub::encode(&self.tokenizer, text)?;
        if tokens.len() > self.longest {
            eprintln!("a text has {} tokens, of which the model reads {}", tokens.len(), self.longest);
            // The last one marks the end.
            tokens.drain(self.longest - 1..tokens.len() - 1);
        }
        // At most eight plans for each doubling of the length, and whole vectors of tokens. Padding changes no bit.
        let (len, step) = (tokens.len(), (tokens.len().next_power_of_two() / 16).max(8));
        tokens.resize(len.next_multiple_of(step).min(self.longest), 0);
        Ok(self
            .embed
            .call(&self.model, Tensor::from(tokens).expand_dims(0)?, Tensor::from([len as i64]))?
            .get(0)?)
    }
}

fn main() -> Result<()> {
    let Arguments { texts, query, model, text_prefix, query_prefix, stats } = Arguments::parse();
    let embedder = Embedder::open(&model)?;
    let query = query.map(|query| embedder.embed(&(query_prefix + &query))).transpose()?;
    let typed = texts.is_empty().then(|| io::stdin().lines()).into_iter().flatten();
    let (mut output, mut ranked, mut seconds) = (io::stdout().lock(), Vec::new(), Vec::new());
    for text in texts.into_iter().map(Ok).chain(typed) {
        let text = text?;
        let (vector, time) = hub::timed(|| embedder.embed(&format!("{text_prefix}{text}")));
        seconds.push(time);
        match &query {
            Some(query) => ranked.push((vector?.dot(query)?.item()?, text)),
            None => writeln!(output, "{}", serde_json::to_string(&vector?.to_vec()?)?)?,
        }
    }
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.iter().try_for_each(|(cosine, text)| writeln!(output, "{cosine:.4}  {text}"))?;
    hub::write_stats(stats.as_deref(), json!({ "seconds": seconds }))
}
