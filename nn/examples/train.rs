//! Trains a small network to classify images, and prints its accuracy and a hash of its weights.

mod common;

use std::num::NonZero;
use std::path::PathBuf;

use abaca_autograd::{Parameters, Rng, Tensor};
use abaca_nn::Linear;
use anyhow::Result;
use clap::Parser;

use crate::common::{Classifier, Images, Recipe, fit, idx, report};

const HIDDEN: usize = 128;

const CREDIT: &str = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (1998), \
                      UCI Machine Learning Repository, CC BY 4.0";

/// Trains a small network on 1,797 handwritten digits. The result is the same on every CPU.
#[derive(Parser)]
struct Options {
    /// Train on the four IDX files of MNIST or Fashion-MNIST in this folder, plain or gzipped
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Passes over the training set [default: 20, or 5 with --data]
    #[arg(long)]
    epochs: Option<NonZero<usize>>,
    /// Picks the first weights, the batches and the held-out digits
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Parameters)]
struct Network {
    hidden: Linear,
    output: Linear,
}

impl Classifier for Network {
    fn logits(&self, images: &Tensor<f32>) -> abaca_autograd::Result<Tensor<f32>> {
        let [batch, height, width] = images.dims()?;
        self.output.forward(&self.hidden.forward(&images.reshape([batch, height * width])?)?.relu())
    }
}

/// The digits, as four fifths to train on and a fifth to test on.
fn digits(rng: &mut Rng) -> Result<(Images, Images)> {
    let digits = smartcore::dataset::digits::load_dataset();
    let count = digits.num_samples;
    // A pixel counts the ink in a block of 16.
    let pixels = (Tensor::from_vec(digits.data, [count, 8, 8])? * (255.0 / 16.0)).astype();
    let all = Images { pixels, labels: Tensor::from(digits.target).astype() };
    let parts = rng.permutation(count)?.split([count - count / 5, count / 5], 0)?;
    Ok((all.select(&parts[0])?, all.select(&parts[1])?))
}

fn train(data: &Images, epochs: usize, mut rng: Rng) -> Result<Network> {
    let [_, height, width] = data.pixels.dims()?;
    let network = Network {
        hidden: Linear::new(&mut rng, height * width, HIDDEN)?,
        output: Linear::new(&mut rng, HIDDEN, data.classes()?)?,
    };
    fit(network, data, &Recipe { epochs, batch: 64, rate: 1e-2 }, rng)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut rng = Rng::new(options.seed);
    let ((data, test), source, epochs) = match &options.data {
        Some(folder) => (idx::read_folder(folder)?, folder.display().to_string(), 5),
        None => (digits(&mut rng)?, CREDIT.to_owned(), 20),
    };
    println!("training on {} images from {source}", data.count());
    report(&train(&data, options.epochs.map_or(epochs, NonZero::get), rng)?, &test)
}

#[test]
fn learns_the_digits() -> Result<()> {
    let mut rng = Rng::new(0);
    let (data, test) = digits(&mut rng)?;
    assert!(common::accuracy(&train(&data, 20, rng)?, &test)? >= 0.96);
    Ok(())
}
