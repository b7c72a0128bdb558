//! What the examples share: labelled images, and the loops that train and test a classifier on them.

pub mod idx;

use std::time::Instant;

use abaca_autograd::{Parameters, Rng, Tensor, compile};
use abaca_nn::loss::cross_entropy;
use abaca_nn::{AdamW, Batches, Optimizer, Schedule, Training, fingerprint};
use anyhow::Result;
use indicatif::ProgressBar;

const TEST_BATCH: usize = 250;

/// Grey images and their classes.
#[derive(Clone, Debug, Parameters)]
pub struct Images {
    /// `[count, height, width]`, from 0 to 255.
    pub pixels: Tensor<u8>,
    /// `[count]`.
    pub labels: Tensor<u8>,
}

impl Images {
    pub fn count(&self) -> usize {
        self.labels.size()
    }

    /// One more than the greatest label.
    pub fn classes(&self) -> Result<usize> {
        Ok(usize::from(self.labels.max_all()?.item()?) + 1)
    }

    pub fn select(&self, rows: &Tensor<i64>) -> abaca_autograd::Result<Self> {
        Ok(Self { pixels: self.pixels.get(rows)?, labels: self.labels.get(rows)? })
    }

    fn inputs(&self) -> Tensor<f32> {
        self.pixels.astype::<f32>() * (1.0 / 255.0)
    }
}

/// A model from `[batch, height, width]` to `[batch, classes]`.
pub trait Classifier: Parameters {
    fn logits(&self, images: &Tensor<f32>) -> abaca_autograd::Result<Tensor<f32>>;
}

/// How long and how fast to train.
pub struct Recipe {
    pub epochs: usize,
    pub batch: usize,
    pub rate: f64,
}

/// Trains a model, printing the loss of each epoch.
pub fn fit<M: Classifier>(model: M, data: &Images, recipe: &Recipe, mut rng: Rng) -> Result<M> {
    let mut batches = Batches::new(data.count(), recipe.batch, rng.bits([])?.item()?)?;
    let (epochs, per_epoch) = (recipe.epochs, batches.per_epoch());
    let schedule = Schedule::OneCycle { steps: epochs.saturating_mul(per_epoch) };
    let optimizer = Optimizer::new(&model, AdamW::default(), recipe.rate)?.with_schedule(schedule);
    let mut training = Training { model, optimizer, rng };

    // The forward pass, the gradient and the optimiser are one plan.
    let step = compile(|training: &Training<M, AdamW>, batch: &Images| {
        training.clone().step(|model, _| cross_entropy(&model.logits(&batch.inputs())?, &batch.labels))
    });

    let start = Instant::now();
    for epoch in 0..epochs {
        let (progress, mut total) = (ProgressBar::new(per_epoch as u64), 0.0);
        for number in epoch * per_epoch..(epoch + 1) * per_epoch {
            let loss;
            // Passed by value, the weights and moments are updated in place.
            (training, loss) = step.call(training, data.select(&batches.rows(number)?)?)?;
            total += loss.item()?;
            progress.inc(1);
        }
        progress.finish_and_clear();
        println!(
            "epoch {:2}/{epochs}  loss {:.4}  {:.2?}",
            epoch + 1,
            total / per_epoch as f32,
            start.elapsed()
        );
    }
    Ok(training.model)
}

/// The share of the images that a model classifies rightly.
pub fn accuracy<M: Classifier>(model: &M, data: &Images) -> Result<f64> {
    let count_right = compile(|model: &M, batch: &Images| {
        Ok(model.logits(&batch.inputs())?.argmax(-1)?.equal(batch.labels.astype())?.sum_all())
    });
    let (mut batches, mut right) = (Batches::new(data.count(), TEST_BATCH, 0)?, 0);
    for number in 0..batches.per_epoch() {
        right += count_right.call(model, data.select(&batches.rows(number)?)?)?.item()?;
    }
    Ok(right as f64 / data.count() as f64)
}

/// Prints a trained model's accuracy, and last its fingerprint.
pub fn report(model: &impl Classifier, test: &Images) -> Result<()> {
    println!("accuracy: {:.2}% of {} held-out images", 100.0 * accuracy(model, test)?, test.count());
    println!("fingerprint: {:016x}", fingerprint(model)?);
    Ok(())
}
