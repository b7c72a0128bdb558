//! Abaca's side of `compare.py`. Each task prints one JSON object.

use std::path::PathBuf;

use abaca_autograd::files::safetensors::{self, Contents};
use abaca_autograd::{Parameters, Rng, Tensor, compile};
use abaca_nn::Mode;
use anyhow::Result;
use clap::Parser;
use gpt2::generate::continuation;
use gpt2::model::Config;
use gpt2::pretrained::Pretrained;
use gpt2::tune;
use hub::timed;
use serde_json::{Value, json};

#[derive(Parser)]
struct Arguments {
    model: String,
    /// The tokens to work on, as a JSON list
    tokens: String,
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Saves the logits after each token, found all at once and through the caches
    Logits { file: PathBuf },
    /// Times each token of a greedy continuation, and plain reads of as much memory as the weights take
    Decode { count: usize },
    /// Times fine-tuning steps with dropout off, on consecutive batches of the tokens
    Tune { batch: usize, length: usize, rate: f64 },
}

fn logits(pretrained: &Pretrained, tokens: &[u32], file: PathBuf) -> Result<Value> {
    let (model, tokens) = (pretrained.model()?, Tensor::from_slice(tokens, [1, tokens.len()])?);
    let (mut caches, mut cached) = (model.caches(1, tokens.size())?, Vec::new());
    for position in 0..tokens.size() {
        let logits;
        (logits, caches) = model.decode(&tokens.narrow(1, position, 1)?, caches)?;
        cached.push(logits);
    }
    let results =
        [("whole", model.forward(&tokens, &mut Mode::Eval)?), ("cached", Tensor::stack(&cached, 1)?)];
    let tensors = results.map(|(name, logits)| (name.to_owned(), logits.into_any())).into();
    safetensors::write(file, &Contents { tensors, ..Contents::default() })?;
    Ok(json!({}))
}

fn decode(pretrained: &Pretrained, prompt: &[u32], count: usize) -> Result<Value> {
    let model = pretrained.model()?;
    let mut tokens = continuation(&model, prompt, count, 0.0, Rng::new(0))?;
    let mut seconds = Vec::new();
    while let (Some(token), elapsed) = timed(|| tokens.next()) {
        token?;
        seconds.push(elapsed);
    }
    // Of the table of positions, a token reads one row.
    let weights = model.parameter_count() - pretrained.config.n_positions * pretrained.config.n_embd;
    let memory = Tensor::<f32>::arange(weights)?;
    let reads: Vec<_> = (0..10).map(|_| timed(|| memory.sum_all()).1).collect();
    Ok(json!({ "seconds": seconds, "bytes": 4 * weights, "reads": reads }))
}

fn tune(mut pretrained: Pretrained, batches: Tensor<u32>, rate: f64) -> Result<Value> {
    pretrained.config = Config { embd_pdrop: 0.0, attn_pdrop: 0.0, resid_pdrop: 0.0, ..pretrained.config };
    let (mut training, step) = (tune::start(pretrained.model()?, rate, 0)?, compile(tune::step));
    let (mut losses, mut seconds) = (Vec::new(), Vec::new());
    for batch in batches.unstack(0)? {
        let (result, elapsed) = timed(|| step.call(training, batch));
        let loss;
        (training, loss) = result?;
        losses.push(loss.item()?);
        seconds.push(elapsed);
    }
    Ok(json!({ "losses": losses, "seconds": seconds }))
}

fn main() -> Result<()> {
    let Arguments { model, tokens, task } = Arguments::parse();
    let (pretrained, tokens) = (Pretrained::open(&model)?, serde_json::from_str::<Vec<u32>>(&tokens)?);
    let result = match task {
        Task::Logits { file } => logits(&pretrained, &tokens, file)?,
        Task::Decode { count } => decode(&pretrained, &tokens, count)?,
        Task::Tune { batch, length, rate } => {
            tune(pretrained, Tensor::from(tokens).reshape([-1, batch as isize, length as isize + 1])?, rate)?
        }
    };
    println!("{result}");
    Ok(())
}
