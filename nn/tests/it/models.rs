//! A small model with every kind of state, for the tests of training.

use abaca_autograd::{Function, Parameters, Result, Rng, Tensor, compile};
use abaca_nn::loss::cross_entropy;
use abaca_nn::{AdamW, BatchNorm, Batches, Dropout, Linear, Mode, Optimizer, Schedule, Training};

const CLASSES: usize = 10;

#[derive(Clone, Debug, Parameters)]
pub struct Network {
    pub hidden: Linear,
    pub norm: BatchNorm,
    pub output: Linear,
}

pub type Run = Training<Network, AdamW>;

/// Inputs and labels.
pub type Batch = (Tensor<f32>, Tensor<i64>);

#[derive(Clone, Copy)]
pub struct Sizes {
    pub batch: usize,
    pub inputs: usize,
    pub hidden: usize,
}

pub const TINY: Sizes = Sizes { batch: 6, inputs: 3, hidden: 4 };

impl Sizes {
    pub fn network(self, rng: &mut Rng) -> Result<Network> {
        Ok(Network {
            hidden: Linear::new(rng, self.inputs, self.hidden)?,
            norm: BatchNorm::new(self.hidden),
            output: Linear::new(rng, self.hidden, CLASSES)?,
        })
    }

    pub fn start(self) -> Result<Run> {
        let mut rng = Rng::new(1);
        let model = self.network(&mut rng)?;
        let schedule = Schedule::Cosine { steps: 8, floor: 1e-4 }.after_warmup(2);
        let optimizer =
            Optimizer::new(&model, AdamW::default(), 1e-2)?.with_schedule(schedule).with_clip_norm(0.5);
        Ok(Training { model, optimizer, rng })
    }

    /// Three batches' worth of rows.
    pub fn data(self) -> Result<Batch> {
        let (mut rng, rows) = (Rng::new(2), 3 * self.batch);
        Ok((rng.normal([rows, self.inputs])?, rng.integers(0..CLASSES as i64, [rows])?))
    }

    /// Takes compiled steps until the optimiser has counted this many.
    pub fn train(self, run: Run, until: usize) -> Result<Run> {
        self.train_with(compile(step), run, until)
    }

    pub fn train_with(
        self,
        step: impl Function<(Run, Batch), Output = (Run, Tensor<f32>)>,
        mut run: Run,
        until: usize,
    ) -> Result<Run> {
        let (inputs, labels) = self.data()?;
        let mut batches = Batches::new(labels.size(), self.batch, 3)?;
        for number in run.optimizer.steps()?..until {
            let rows = batches.rows(number)?;
            (run, _) = step.consume((run, (inputs.get(&rows)?, labels.get(&rows)?)))?;
        }
        Ok(run)
    }
}

pub fn step(run: &Run, (inputs, labels): &Batch) -> Result<(Run, Tensor<f32>)> {
    run.clone().step(|model, rng| {
        let hidden = model.norm.train(&model.hidden.forward(inputs)?)?.gelu();
        cross_entropy(&model.output.forward(&Dropout(0.25).forward(&hidden, &mut Mode::Train(rng))?)?, labels)
    })
}
