//! A ResNet of bottleneck blocks, under the names that `timm` gives its weights.

use abaca::Sliding;
use abaca::nn::{BatchNorm, Conv, Linear, Pool};
use abaca::prelude::*;

type F = Tensor<f32>;

#[derive(Clone, Debug, Parameters)]
pub struct ResNet {
    conv1: Conv,
    bn1: BatchNorm,
    layer1: Vec<Bottleneck>,
    layer2: Vec<Bottleneck>,
    layer3: Vec<Bottleneck>,
    layer4: Vec<Bottleneck>,
    fc: Linear,
}

#[derive(Clone, Debug, Parameters)]
struct Bottleneck {
    conv1: Conv,
    bn1: BatchNorm,
    conv2: Conv,
    bn2: BatchNorm,
    conv3: Conv,
    bn3: BatchNorm,
    downsample: Option<(Conv, BatchNorm)>,
}

fn conv(rng: &mut Rng, [inputs, outputs]: [usize; 2], side: usize, stride: usize) -> Result<Conv> {
    let sliding = Sliding::new().stride([stride]).padding([side / 2]);
    Ok(Conv::new(rng, inputs, outputs, [side; 2], sliding)?.without_bias())
}

impl ResNet {
    /// A model with random weights, and so many blocks in each stage.
    pub fn new(rng: &mut Rng, blocks: [usize; 4], classes: usize) -> Result<Self> {
        let (conv1, mut channels) = (conv(rng, [3, 64], 7, 2)?, 64);
        let mut stage = |number: usize| -> Result<Vec<_>> {
            let block = |index| {
                let (width, stride) = (64 << number, if index == 0 && number > 0 { 2 } else { 1 });
                Bottleneck::new(rng, std::mem::replace(&mut channels, 4 * width), width, stride)
            };
            (0..blocks[number]).map(block).collect()
        };
        let [layer1, layer2, layer3, layer4] = [stage(0)?, stage(1)?, stage(2)?, stage(3)?];
        let fc = Linear::new(rng, channels, classes)?;
        Ok(Self { conv1, bn1: BatchNorm::new(64), layer1, layer2, layer3, layer4, fc })
    }

    /// From `[batch, 3, height, width]` to `[batch, classes]` logits.
    pub fn forward(&self, images: &F) -> Result<F> {
        let x = self.bn1.eval(&self.conv1.forward(images)?)?.relu();
        let x = x.max_pool([3, 3], &Sliding::new().stride([2]).padding([1]))?;
        let mut blocks = [&self.layer1, &self.layer2, &self.layer3, &self.layer4].into_iter().flatten();
        self.fc.forward(&Pool::GlobalAverage.forward(&blocks.try_fold(x, |x, block| block.forward(x))?)?)
    }
}

impl Bottleneck {
    fn new(rng: &mut Rng, inputs: usize, width: usize, stride: usize) -> Result<Self> {
        let outputs = 4 * width;
        let shortcut = (inputs != outputs).then(|| conv(rng, [inputs, outputs], 1, stride)).transpose()?;
        Ok(Self {
            conv1: conv(rng, [inputs, width], 1, 1)?,
            bn1: BatchNorm::new(width),
            conv2: conv(rng, [width, width], 3, stride)?,
            bn2: BatchNorm::new(width),
            conv3: conv(rng, [width, outputs], 1, 1)?,
            bn3: BatchNorm::new(outputs),
            downsample: shortcut.map(|conv| (conv, BatchNorm::new(outputs))),
        })
    }

    fn forward(&self, x: F) -> Result<F> {
        let y = self.bn1.eval(&self.conv1.forward(&x)?)?.relu();
        let y = self.bn2.eval(&self.conv2.forward(&y)?)?.relu();
        let y = self.bn3.eval(&self.conv3.forward(&y)?)?;
        let shortcut = match &self.downsample {
            Some((conv, norm)) => norm.eval(&conv.forward(&x)?)?,
            None => x,
        };
        Ok((y + shortcut).relu())
    }
}
