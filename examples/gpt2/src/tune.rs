//! Fine-tuning on a text, with checkpoints to resume from.

use std::num::NonZero;
use std::path::PathBuf;

use abaca_autograd::{AnyTensor, Parameters, Rng, Tensor, compile};
use abaca_nn::loss::cross_entropy;
use abaca_nn::{AdamW, Batches, Mode, Optimizer, Training, checkpoint, fingerprint};
use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use crate::model::Gpt2;
use crate::pretrained::Pretrained;

/// How to fine-tune.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The text to learn from
    file: PathBuf,
    /// Where to save. If the file exists, the run resumes from it
    #[arg(long, default_value = "tuned.safetensors")]
    checkpoint: PathBuf,
    /// The step to stop after [default: one pass over the text]
    #[arg(long)]
    steps: Option<NonZero<usize>>,
    /// Steps between checkpoints
    #[arg(long, default_value = "100")]
    save_every: NonZero<usize>,
    /// Passages in a step
    #[arg(long, default_value = "4")]
    batch: NonZero<usize>,
    /// Tokens in a passage
    #[arg(long, default_value = "128")]
    length: NonZero<usize>,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 5e-5)]
    rate: f64,
    /// Picks the batches and the dropout
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// What a checkpoint holds.
#[derive(Clone, Parameters)]
struct Saved {
    #[abaca(rename = "")]
    training: Training<Gpt2, AdamW>,
    /// A hash of the text and the options, so that no other run resumes from it or overwrites it.
    job: Tensor<u64>,
    /// A hash of the model that the run started from, likewise. The first release did not save it.
    origin: Tensor<u64>,
}

/// The state before the first step.
pub fn start(model: Gpt2, rate: f64, seed: u64) -> abaca_autograd::Result<Training<Gpt2, AdamW>> {
    Ok(Training { optimizer: Optimizer::new(&model, AdamW::default(), rate)?, model, rng: Rng::new(seed) })
}

/// One step on `[batch, length + 1]` tokens, each of which is predicted from those before it.
pub fn step(
    training: &Training<Gpt2, AdamW>,
    passages: &Tensor<u32>,
) -> abaca_autograd::Result<(Training<Gpt2, AdamW>, Tensor<f32>)> {
    let length = passages.extent(1)? - 1;
    let (inputs, targets) = (passages.narrow(1, 0, length)?, passages.narrow(1, 1, length)?);
    training
        .clone()
        .step(|model, rng| cross_entropy(&model.forward(&inputs, &mut Mode::Train(rng))?, &targets))
}

/// Runs or resumes a fine-tuning.
pub fn run(pretrained: &Pretrained, options: &Options) -> Result<()> {
    let passages = read_passages(pretrained, options)?;
    let (count, path) = (passages.extent(0)?, options.checkpoint.display());
    let batch = options.batch.get().min(count);
    let mut batches = Batches::new(count, batch, options.seed)?.drop_last()?;
    let steps = options.steps.map_or(batches.per_epoch(), NonZero::get);

    let settings = Tensor::from([batch as u64, options.rate.to_bits(), options.seed]);
    let job = Tensor::scalar(fingerprint(&(passages.clone(), settings))?);
    let Saved { mut training, job, origin } = start_or_resume(pretrained, options, job)?;
    let done = training.optimizer.steps()?;
    if done >= steps {
        println!("{path} is at step {done} already; give a greater --steps to go on");
        return Ok(());
    }
    println!("{count} passages, {} steps to a pass; steps {} to {steps}", batches.per_epoch(), done + 1);

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}  {eta} left")?;
    let progress = ProgressBar::new(steps as u64).with_style(style).with_position(done as u64);
    progress.reset_eta();
    let step = compile(step);
    for number in done + 1..=steps {
        let loss;
        (training, loss) = step.call(training, passages.get(batches.rows(number - 1)?)?)?;
        let loss = loss.item()?;
        ensure!(loss.is_finite(), "the loss is {loss} at step {number}; try a lower --rate");
        progress.set_message(format!("loss {loss:.3}"));
        progress.inc(1);
        // The first save shows at once whether the path can be written.
        if number == 1 || number % options.save_every == 0 || number == steps {
            // The loss is from before the update, so it does not vouch for what would replace the last checkpoint.
            for (name, tensor) in training.named_tensors() {
                ensure!(
                    is_finite(tensor)?,
                    "`{name}` is not finite after step {number}, and was not saved; try a lower --rate"
                );
            }
            let saved = Saved { training: training.clone(), job: job.clone(), origin: origin.clone() };
            checkpoint::save(&options.checkpoint, &saved)?;
            progress.suspend(|| println!("step {number}  loss {loss:.4}  saved {path}"));
        }
    }
    progress.finish_and_clear();
    println!("fingerprint: {:016x}", fingerprint(&training.model)?);
    Ok(())
}

fn start_or_resume(pretrained: &Pretrained, options: &Options, job: Tensor<u64>) -> Result<Saved> {
    let model = pretrained.model()?;
    let origin = Tensor::scalar(fingerprint(&(model.clone(), pretrained.config.settings()))?);
    let fresh = |model| {
        Ok(Saved {
            training: start(model, options.rate, options.seed)?,
            job: job.clone(),
            origin: origin.clone(),
        })
    };
    if !options.checkpoint.try_exists()? {
        return Ok(fresh(model)?);
    }
    drop(model);
    let mut weights = checkpoint::read(&options.checkpoint)?;
    if !weights.names().any(|name| name == "origin") {
        eprintln!(
            "{} does not say which model it came from; it goes on as a run of this --model",
            options.checkpoint.display()
        );
        weights = weights.leave_fresh(|name| name == "origin");
    } else {
        let mut saved = origin.clone();
        weights.clone().skip(|name| name != "origin").rename(|_| String::new())?.load_into(&mut saved)?;
        ensure!(
            saved == origin,
            "{} is from a run with another --model; give another --checkpoint",
            options.checkpoint.display()
        );
    }
    let saved = weights.load(&mut Rng::new(0), |rng| fresh(Gpt2::new(rng, &pretrained.config)?))?;
    ensure!(
        saved.job == job,
        "{} is from a run with another text, --batch, --length, --rate or --seed; give another --checkpoint",
        options.checkpoint.display()
    );
    Ok(saved)
}

fn is_finite(tensor: AnyTensor) -> Result<bool> {
    let Ok(floats) = tensor.typed::<f32>() else { return Ok(true) };
    Ok(floats.is_finite().flatten().all([0])?.item()?)
}

/// The text as `[count, length + 1]` tokens. The last passage ends with the text, so none of it is left out.
fn read_passages(pretrained: &Pretrained, options: &Options) -> Result<Tensor<u32>> {
    let (length, longest) = (options.length.get(), pretrained.config.n_positions);
    ensure!(length <= longest, "--length is {length}, and the model reads at most {longest} tokens");
    let tokens = Tensor::from(pretrained.encode(&hub::text::read(&options.file)?)?);
    ensure!(tokens.size() >= 2, "{} has too little text to learn from", options.file.display());
    let predicted = tokens.size() - 1;
    let length = length.min(predicted);
    let starts: Tensor<u64> =
        (0..predicted).step_by(length).map(|start| start.min(predicted - length) as u64).collect();
    Ok(tokens.windows(0, length + 1, 1)?.get(starts)?)
}
