//! Training adapters on conversations.

use std::num::NonZero;
use std::path::PathBuf;

use abaca::nn::loss::cross_entropy;
use abaca::nn::{Adam, Batches, Optimizer, Training, checkpoint};
use abaca::prelude::*;
use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Adapter, Llama};
use crate::pretrained::{Pretrained, USUAL_SYSTEM};

/// The label that `cross_entropy` leaves out.
const IGNORED: i64 = -100;
/// Batches are padded to a multiple of this, so that few shapes are planned.
const LENGTH_STEP: usize = 32;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A conversation on each line: {"messages": [{"role": "user", "content": "…"}, {"role": "assistant", …}]}
    file: PathBuf,
    /// Where to save the adapters
    #[arg(long, default_value = "adapters.safetensors")]
    out: PathBuf,
    /// How many steps to take [default: one pass over the file]
    #[arg(long)]
    steps: Option<usize>,
    /// Conversations in a step
    #[arg(long, default_value = "4")]
    batch: NonZero<usize>,
    /// The most tokens of a conversation to learn from
    #[arg(long, default_value = "512")]
    length: NonZero<usize>,
    /// The rank of each adapter
    #[arg(long, default_value = "8")]
    rank: NonZero<usize>,
    /// Adam's learning rate
    #[arg(long, default_value_t = 1e-3)]
    rate: f64,
}

#[derive(Deserialize)]
struct Conversation {
    messages: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: String,
}

/// Each token of a conversation, and whether it is the assistant's to learn.
type Example = Vec<(u32, bool)>;

fn example(pretrained: &Pretrained, line: &str, most: usize) -> Result<Example> {
    let Conversation { mut messages } = serde_json::from_str(line)?;
    if messages.first().is_none_or(|first| first.role != "system") {
        messages.insert(0, Message { role: "system".into(), content: USUAL_SYSTEM.into() });
    }
    let mut example = Example::new();
    for Message { role, content } in messages {
        ensure!(
            ["system", "user", "assistant"].contains(&&*role),
            "`{role}` is not system, user or assistant"
        );
        // A reply's own tokens start after its role, and stop at its end mark.
        let (start, end) = (pretrained.opening(&role, "")?.len(), pretrained.opening(&role, &content)?.len());
        let is_learnt = |place| role == "assistant" && (start..=end).contains(&place);
        let tokens = pretrained.message(&role, &content)?.into_iter();
        example.extend(tokens.enumerate().map(|(place, token)| (token, is_learnt(place))));
    }
    example.truncate(most);
    ensure!(example.iter().any(|token| token.1), "the assistant says nothing in its first {most} tokens");
    Ok(example)
}

/// `[batch, len]` tokens, and the label after each.
fn batch(examples: &[&Example]) -> abaca::Result<(Tensor<u32>, Tensor<i64>)> {
    let len =
        examples.iter().map(|example| example.len() - 1).max().unwrap_or(0).next_multiple_of(LENGTH_STEP);
    let at = |place: usize, ahead: usize| examples[place / len].get(place % len + ahead);
    let label = |place| at(place, 1).filter(|token| token.1).map_or(IGNORED, |token| token.0.into());
    let shape = [examples.len(), len];
    Ok((
        Tensor::from_fn(shape, |place| at(place, 0).map_or(0, |token| token.0))?,
        Tensor::from_fn(shape, label)?,
    ))
}

/// Trains and saves adapters. Returns each step's loss and time.
pub fn run(pretrained: &Pretrained, options: &Options, seed: u64) -> Result<Value> {
    let (text, path) = (hub::text::read(&options.file)?, options.file.display());
    let most = options.length.get().min(pretrained.config.max_position_embeddings);
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let read = |(number, line)| {
        example(pretrained, line, most).with_context(|| format!("cannot use line {number} of {path}"))
    };
    let examples = lines.map(read).collect::<Result<Vec<_>>>()?;
    ensure!(!examples.is_empty(), "{path} has no conversation");
    let mut batches = Batches::new(examples.len(), options.batch.get().min(examples.len()), seed)?;
    let steps = options.steps.unwrap_or(batches.per_epoch());

    let mut rng = Rng::new(seed);
    let base = pretrained.weights()?.load(&mut Rng::new(0), |rng| Llama::new(rng, &pretrained.config))?;
    let model = base.adapters(&mut rng, options.rank.get())?;
    let mut training =
        Training { optimizer: Optimizer::new(&model, Adam::default(), options.rate)?, model, rng };
    // This shows at once whether the folder can be written, and leaves earlier adapters alone.
    if !options.out.try_exists()? {
        checkpoint::save(&options.out, &training.model)?;
    }
    let step = compile(
        |training: &Training<Vec<Adapter>, Adam>,
         base: &Llama,
         tokens: &Tensor<u32>,
         labels: &Tensor<i64>| {
            training.clone().step(|adapters, _| {
                cross_entropy(
                    &base.logits(&base.forward(base.embed_tokens.forward(tokens)?, adapters)?)?,
                    labels,
                )
            })
        },
    );

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}  {eta} left")?;
    let progress = ProgressBar::new(steps as u64).with_style(style);
    let (mut losses, mut seconds) = (Vec::new(), Vec::new());
    for number in 0..steps {
        let rows = batches.rows(number)?.to_vec()?;
        let (tokens, labels) = batch(&rows.iter().map(|&row| &examples[row as usize]).collect::<Vec<_>>())?;
        let (loss, time) = hub::timed(|| step.update(&mut training, &base, tokens, labels));
        let loss: f32 = loss?.item()?;
        ensure!(loss.is_finite(), "the loss is {loss} at step {}; try a lower --rate", number + 1);
        progress.set_message(format!("loss {loss:.3}"));
        progress.inc(1);
        losses.push(loss);
        seconds.push(time);
    }
    progress.finish_and_clear();
    for (name, tensor) in training.model.named_tensors() {
        ensure!(tensor.typed::<f32>()?.is_finite().all_true()?, "`{name}` is not finite; try a lower --rate");
    }
    checkpoint::save(&options.out, &training.model)?;
    let last = losses.last().map_or(String::new(), |loss| format!(", to a loss of {loss:.4}"));
    println!("took {steps} steps{last}; saved {}", options.out.display());
    Ok(json!({ "losses": losses, "seconds": seconds }))
}
