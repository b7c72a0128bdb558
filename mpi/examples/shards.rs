//! Trains a convolutional network with dropout and batch norm, to the same bits on any number of processes.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use abaca_autograd::{Parameters, Result, Rng, Sliding, Tensor};
use abaca_mpi::World;
use abaca_nn::loss::cross_entropy;
use abaca_nn::{
    AdamW, Alone, BatchNorm, Conv, Dropout, Linear, Mode, Optimizer, Pool, Processes, Shards, Training,
    checkpoint, fingerprint,
};
use clap::Parser;

const CLASSES: usize = 10;
const CHANNELS: [usize; 2] = [16, 32];

/// Trains a convolutional network on noisy patterns, and prints the fingerprint of the run.
#[derive(Parser)]
struct Options {
    /// The step to stop after
    #[arg(long, default_value_t = 20)]
    steps: usize,
    /// Shards in a step. The result depends on this, and it is the most processes that can share the work
    #[arg(long, default_value = "8")]
    shards: NonZero<usize>,
    /// Images in a shard
    #[arg(long, default_value = "16")]
    images: NonZero<usize>,
    /// The height and the width of an image
    #[arg(long, default_value = "28")]
    side: NonZero<usize>,
    /// Picks the first weights and the dropout
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where to save after every fifth step. If the file exists, the run resumes from it
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// Seconds to wait for a silent process
    #[arg(long, default_value_t = 1800)]
    timeout: u64,
    /// Use abaca-nn alone, and do not start MPI
    #[arg(long)]
    alone: bool,
    /// Print each step's loss and time
    #[arg(long)]
    verbose: bool,
}

#[derive(Clone, Parameters)]
struct Network {
    blocks: Vec<(Conv, BatchNorm)>,
    output: Linear,
}

/// Images and their labels.
type Batch = (Tensor<f32>, Tensor<i64>);

impl Network {
    fn new(rng: &mut Rng) -> Result<Self> {
        let mut block = |inputs, outputs| {
            Result::<_>::Ok((
                Conv::new(rng, inputs, outputs, [3, 3], Sliding::new().same())?.without_bias(),
                BatchNorm::new(outputs),
            ))
        };
        let blocks = vec![block(1, CHANNELS[0])?, block(CHANNELS[0], CHANNELS[1])?];
        Ok(Self { blocks, output: Linear::new(rng, CHANNELS[1], CLASSES)? })
    }

    fn loss(&mut self, rng: &mut Rng, (images, labels): &Batch) -> Result<Tensor<f32>> {
        let mut x = images.clone();
        for (convolution, norm) in &mut self.blocks {
            x = norm.train(&convolution.forward(&x)?)?.relu();
        }
        let features = Dropout(0.1).forward(&Pool::GlobalAverage.forward(&x)?, &mut Mode::Train(rng))?;
        cross_entropy(&self.output.forward(&features)?, labels)
    }
}

/// Noisy stripes whose spacing tells the class. They depend on `number` alone, so any process can make them.
fn stripes(options: &Options, number: usize) -> Result<Batch> {
    let (mut rng, count, side) = (Rng::new(number as u64), options.images.get(), options.side.get());
    let labels = rng.integers(0..CLASSES as i64, [count])?;
    let phases = (labels.astype::<f32>().reshape([count, 1, 1, 1])? + 1.0) * 0.3 * Tensor::arange(side)?;
    Ok((rng.normal([count, 1, side, side])? * 0.3 + phases.sin(), labels))
}

fn train(options: &Options, processes: &dyn Processes) -> anyhow::Result<()> {
    let (mut rng, count, is_first) = (Rng::new(options.seed), options.shards.get(), processes.rank() == 0);
    let model = Network::new(&mut rng)?;
    let mut training = Training { optimizer: Optimizer::new(&model, AdamW::default(), 1e-2)?, model, rng };
    if let Some(path) = options.checkpoint.as_ref().filter(|path| path.exists()) {
        checkpoint::load(path, &mut training)?;
    }

    let mut shards = Shards::new(count, Network::loss);
    for step in training.optimizer.steps()? + 1..=options.steps {
        let start = Instant::now();
        let loss =
            shards.step_among(processes, &mut training, |shard| stripes(options, step * count + shard))?;
        if is_first && options.verbose {
            println!("step {step}  loss {loss:.4}  {:.3} ms", start.elapsed().as_secs_f64() * 1e3);
        }
        // Every process has the same state, so one saves it.
        if let Some(path) = options.checkpoint.as_ref().filter(|_| is_first && step % 5 == 0) {
            checkpoint::save(path, &training)?;
        }
    }
    if is_first {
        println!("fingerprint: {:016x}", fingerprint(&training)?);
    }
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if options.alone {
        return train(&options, &Alone);
    }
    train(&options, &World::join()?.with_timeout(Duration::from_secs(options.timeout)))
}
