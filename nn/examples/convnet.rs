//! Trains a convolutional network on Fashion-MNIST.

mod common;

use std::num::NonZero;
use std::path::PathBuf;

use abaca_autograd::{Parameters, Rng, Sliding, Tensor};
use abaca_nn::{Conv, Linear};
use anyhow::Result;
use clap::Parser;

use crate::common::{Classifier, Recipe, fit, idx, report};

const CHANNELS: [usize; 2] = [16, 32];
const HIDDEN: usize = 64;

/// Trains a convolutional network on Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of
/// Zalando Research.
#[derive(Parser)]
struct Options {
    /// The folder of its four IDX files, plain or gzipped. Debian's dataset-fashion-mnist has them here
    #[arg(long, value_name = "DIR", default_value = "/usr/share/datasets/fashion-mnist")]
    data: PathBuf,
    /// Passes over the training set
    #[arg(long, default_value = "3")]
    epochs: NonZero<usize>,
    /// Picks the first weights and the batches
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Parameters)]
struct ConvNet {
    convolutions: [Conv; 2],
    hidden: Linear,
    output: Linear,
}

impl ConvNet {
    fn new(rng: &mut Rng, [height, width]: [usize; 2], classes: usize) -> Result<Self> {
        // A stride halves each side as pooling would, for a quarter of the arithmetic.
        let ([first, second], halving) = (CHANNELS, Sliding::new().stride([2]).same());
        Ok(Self {
            convolutions: [
                Conv::new(rng, 1, first, [4, 4], halving.clone())?,
                Conv::new(rng, first, second, [2, 2], halving)?,
            ],
            hidden: Linear::new(rng, second * height.div_ceil(4) * width.div_ceil(4), HIDDEN)?,
            output: Linear::new(rng, HIDDEN, classes)?,
        })
    }
}

impl Classifier for ConvNet {
    fn logits(&self, images: &Tensor<f32>) -> abaca_autograd::Result<Tensor<f32>> {
        // Roughly, this gives the pixels mean 0 and variance 1.
        let mut x = (images.expand_dims(1)? - 0.3) * 3.0;
        for convolution in &self.convolutions {
            x = convolution.forward(&x)?.relu();
        }
        // A convolution leaves its channels side by side in memory, so in this order flattening is free.
        let features = x.moveaxis(1, -1)?.reshape([x.extent(0)? as isize, -1])?;
        self.output.forward(&self.hidden.forward(&features)?.relu())
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (data, test) = idx::read_folder(&options.data)?;
    println!("training on {} images from {}", data.count(), options.data.display());
    let (mut rng, [_, height, width]) = (Rng::new(options.seed), data.pixels.dims()?);
    let model = ConvNet::new(&mut rng, [height, width], data.classes()?)?;
    let recipe = Recipe { epochs: options.epochs.get(), batch: 128, rate: 1e-2 };
    report(&fit(model, &data, &recipe, rng)?, &test)
}
