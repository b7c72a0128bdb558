//! Chats with a small Llama, and tunes it with LoRA.

mod model;
mod pretrained;
mod session;
mod tune;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use abaca::Rng;
use abaca::nn::Precision;
use anyhow::{Error, Result, ensure};
use clap::Parser;
use serde_json::{Value, json};
use tokenizers::DecodeOptions;

use crate::model::Llama;
use crate::pretrained::{Pretrained, USUAL_SYSTEM};
use crate::session::Session;

/// Chats with a small Llama: each --say in turn, or else each line of standard input.
#[derive(Parser)]
struct Arguments {
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, global = true, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// Picks the random tokens, or the adapters' start and the batches
    #[arg(long, global = true, default_value_t = 0)]
    seed: u64,
    /// Write each token or step here with its time, as JSON
    #[arg(long, global = true, value_name = "FILE")]
    stats: Option<PathBuf>,
    #[command(flatten)]
    chat: Chat,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Trains adapters on conversations
    Tune(tune::Options),
}

#[derive(clap::Args)]
struct Chat {
    /// A message to answer
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    say: Vec<String>,
    /// What the model is told first
    #[arg(long, default_value = USUAL_SYSTEM)]
    system: String,
    /// The most tokens in a reply
    #[arg(long, default_value_t = 256)]
    tokens: usize,
    /// Above 0, tokens are drawn at random instead of greedily
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    /// How the matrices are kept in memory
    #[arg(long, value_enum, default_value_t = Storage::Bf16)]
    weights: Storage,
    /// Use the adapters that `tune` saved here
    #[arg(long, value_name = "FILE")]
    adapters: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Storage {
    F32,
    Bf16,
    Int8,
}

fn start(pretrained: &Pretrained, options: &Chat, seed: u64) -> Result<Session> {
    ensure!(options.temperature >= 0.0, "--temperature is {}, and must not be negative", options.temperature);
    let adapters = options.adapters.as_ref().map(|path| pretrained.adapters(path)).transpose()?;
    let precision =
        if options.weights == Storage::Int8 { Precision::Int8 { block: 32 } } else { Precision::Bf16 };
    let build = |rng: &mut Rng| Llama::new(rng, &pretrained.config);
    let model = pretrained
        .weights()?
        .load_compact(&mut Rng::new(0), build, precision, |_| options.weights != Storage::F32)?;
    Ok(Session::new(
        &pretrained.config,
        (model, adapters.unwrap_or_default()),
        options.temperature,
        Rng::new(seed),
    )?)
}

/// Returns the tokens of each reply, each with its log-probability and time.
fn chat(pretrained: &Pretrained, options: &Chat, seed: u64) -> Result<Value> {
    let (mut session, mut replies) = (start(pretrained, options, seed)?, Vec::new());
    let longest = pretrained.config.max_position_embeddings;
    let typed = std::iter::from_fn(|| {
        if io::stdin().is_terminal() {
            eprint!("> ");
        }
        io::stdin().lines().next()
    });
    let messages = options
        .say
        .iter()
        .cloned()
        .map(Ok)
        .chain(options.say.is_empty().then_some(typed).into_iter().flatten());
    let mut unread = pretrained.message("system", &options.system)?;
    for message in messages {
        unread
            .extend([pretrained.message("user", &message?)?, pretrained.opening("assistant", "")?].concat());
        let room = longest.saturating_sub(session.len() + unread.len());
        ensure!(room > 0, "the conversation has outgrown the model's {longest} positions");
        let (mut decoder, mut reply) =
            (pretrained.tokenizer.decode_stream(Vec::new(), DecodeOptions::default()), Vec::new());
        let mut output = io::stdout().lock();
        for _ in 0..options.tokens.min(room) {
            let (pick, seconds) = hub::timed(|| session.read(&std::mem::take(&mut unread)));
            let (token, log_probability) = pick?;
            reply.push(json!({ "token": token, "log_probability": log_probability, "seconds": seconds }));
            if token == pretrained.end {
                break;
            }
            unread.push(token);
            write!(output, "{}", decoder.step(&[token]).map_err(Error::from_boxed)?.unwrap_or_default())?;
            output.flush()?;
        }
        writeln!(output)?;
        unread.extend(pretrained.closing()?);
        replies.push(reply);
    }
    Ok(json!({ "replies": replies }))
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let pretrained = Pretrained::open(&arguments.model)?;
    let stats = match &arguments.command {
        None => chat(&pretrained, &arguments.chat, arguments.seed)?,
        Some(Command::Tune(options)) => tune::run(&pretrained, options, arguments.seed)?,
    };
    hub::write_stats(arguments.stats.as_deref(), stats)
}
