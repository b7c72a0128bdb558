//! The command line.

use std::io::{self, Write};
use std::path::PathBuf;

use abaca_autograd::Rng;
use abaca_nn::checkpoint;
use anyhow::{Error, Result, ensure};
use clap::Parser;
use gpt2::generate::continuation;
use gpt2::pretrained::Pretrained;
use gpt2::tune;
use tokenizers::DecodeOptions;

/// Runs and fine-tunes a pretrained GPT-2.
#[derive(Parser)]
struct Arguments {
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, global = true, default_value = "distilbert/distilgpt2")]
    model: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Continues a text
    Generate(Generate),
    /// Fine-tunes on a text file
    Tune(tune::Options),
}

#[derive(clap::Args)]
struct Generate {
    /// The text to continue
    #[arg(long, allow_hyphen_values = true)]
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 50)]
    tokens: usize,
    /// Above 0, tokens are drawn at random instead of greedily
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// Picks the random tokens
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Use the weights that `tune` saved here
    #[arg(long)]
    checkpoint: Option<PathBuf>,
}

fn generate(pretrained: &Pretrained, options: &Generate) -> Result<()> {
    let Generate { tokens: count, temperature, seed, .. } = *options;
    ensure!(temperature >= 0.0, "--temperature is {temperature}, and must not be negative");
    let (end_of_text, longest) = (pretrained.config.eos_token_id, pretrained.config.n_positions);
    let mut prompt = pretrained.encode(&options.prompt)?;
    if prompt.is_empty() {
        prompt.push(end_of_text);
    }
    ensure!(
        prompt.len().saturating_add(count) <= longest,
        "the prompt's {} tokens and {count} more exceed the model's {longest} positions",
        prompt.len()
    );
    let model = match &options.checkpoint {
        Some(path) => pretrained.model_with(checkpoint::read(path)?.within("model"))?,
        None => pretrained.model()?,
    };

    let mut decoder = pretrained.tokenizer.decode_stream(prompt.clone(), DecodeOptions::default());
    let mut output = io::stdout().lock();
    write!(output, "{}", options.prompt)?;
    for token in continuation(&model, &prompt, count, temperature, Rng::new(seed))? {
        let token = token?;
        if token == end_of_text {
            break;
        }
        write!(output, "{}", decoder.step(&[token]).map_err(Error::from_boxed)?.unwrap_or_default())?;
        output.flush()?;
    }
    Ok(writeln!(output)?)
}

fn main() -> Result<()> {
    let Arguments { model, command } = Arguments::parse();
    let pretrained = Pretrained::open(&model)?;
    match command {
        Command::Generate(options) => generate(&pretrained, &options),
        Command::Tune(options) => tune::run(&pretrained, &options),
    }
}
