//! How one weight follows its gradient.

use abaca_autograd::{Float, Parameters, Result, Tensor};

use crate::ensure;

/// The formula of an [`Optimizer`](super::Optimizer).
pub trait Rule: Parameters + 'static {
    /// What a checkpoint calls it, so that no other rule resumes from its buffers. By default it is the type's
    /// own name; if you rename the type, return the old one.
    fn name() -> &'static str {
        std::any::type_name::<Self>()
            .split('<')
            .next()
            .and_then(|path| path.rsplit("::").next())
            .unwrap_or_default()
    }

    /// How many tensors it keeps for each weight. They have its shape, and start as zeros.
    fn buffers(&self) -> usize;

    /// Checks its own numbers, once.
    ///
    /// # Errors
    /// If one is out of range.
    fn check(&self) -> Result<()>;

    /// Updates the buffers, and returns the new weight. It is [compiled](abaca_autograd::compile), so it
    /// cannot read the elements of a tensor.
    ///
    /// # Errors
    /// Those of the operations that it uses.
    fn update<T: Float>(
        &self,
        weight: Tensor<T>,
        gradient: Tensor<T>,
        buffers: &mut [Tensor<T>],
        step: &Step,
    ) -> Result<Tensor<T>>;
}

/// What a [`Rule`] is told about the step that it takes.
#[derive(Clone, Debug, Parameters)]
#[non_exhaustive]
pub struct Step {
    /// Counts this weight's steps from 1.
    pub number: Tensor<f64>,
    /// The learning rate, after the schedule.
    pub rate: Tensor<f64>,
}

/// Stochastic gradient descent, as `torch.optim.SGD`. By default it is plain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Parameters)]
pub struct Sgd {
    /// How much of the velocity is kept from step to step.
    pub momentum: f64,
    /// How much of each gradient after the first is left out of the velocity.
    pub dampening: f64,
    /// Whether to look ahead along the velocity.
    pub nesterov: bool,
    /// Adds this multiple of the weight to the gradient.
    pub weight_decay: f64,
}

impl Rule for Sgd {
    fn buffers(&self) -> usize {
        usize::from(self.momentum != 0.0)
    }

    fn check(&self) -> Result<()> {
        let Self { momentum, dampening, nesterov, weight_decay } = *self;
        let in_range = momentum >= 0.0 && weight_decay >= 0.0 && (0.0..=1.0).contains(&dampening);
        ensure!(in_range, "sgd", "a number is out of range in {self:?}");
        ensure!(
            !nesterov || (momentum > 0.0 && dampening == 0.0),
            "sgd",
            "Nesterov needs momentum and no dampening"
        );
        Ok(())
    }

    fn update<T: Float>(
        &self,
        weight: Tensor<T>,
        gradient: Tensor<T>,
        buffers: &mut [Tensor<T>],
        step: &Step,
    ) -> Result<Tensor<T>> {
        let mut direction = with_decay(gradient, &weight, self.weight_decay);
        if let [velocity] = buffers {
            *velocity *= self.momentum;
            *velocity += &direction * step.number.equal(1.0)?.select::<T>(1.0, 1.0 - self.dampening)?;
            direction = if self.nesterov { direction + &*velocity * self.momentum } else { velocity.clone() };
        }
        Ok(weight - direction * step.rate.astype())
    }
}

macro_rules! adams {
    ($($(#[$doc:meta])+ $name:ident, $(#[$decay_doc:meta])+ $decay:literal;)*) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Parameters)]
        pub struct $name {
            /// How much is kept of the gradient's mean, and of its square's. By default 0.9 and 0.999.
            pub betas: [f64; 2],
            /// Added to the root of the mean square. By default 1e-8.
            pub epsilon: f64,
            $(#[$decay_doc])+
            pub weight_decay: f64,
        }

        impl Default for $name {
            fn default() -> Self {
                Self { betas: [0.9, 0.999], epsilon: 1e-8, weight_decay: $decay }
            }
        }
    )*};
}

adams! {
    /// Adam, as `torch.optim.Adam`.
    Adam,
    /// Adds this multiple of the weight to the gradient. By default 0.
    0.0;
    /// Adam with decoupled weight decay, as `torch.optim.AdamW`.
    AdamW,
    /// Shrinks the weight by this times the learning rate. By default 0.01.
    0.01;
}

impl Rule for Adam {
    fn buffers(&self) -> usize {
        2
    }

    fn check(&self) -> Result<()> {
        let Self { betas, epsilon, weight_decay } = *self;
        ensure!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            "adam",
            "betas {betas:?} are not in 0..1"
        );
        ensure!(epsilon >= 0.0, "adam", "epsilon is {epsilon}, and must not be negative");
        ensure!(weight_decay >= 0.0, "adam", "the weight decay is {weight_decay}, and must not be negative");
        Ok(())
    }

    fn update<T: Float>(
        &self,
        weight: Tensor<T>,
        gradient: Tensor<T>,
        buffers: &mut [Tensor<T>],
        step: &Step,
    ) -> Result<Tensor<T>> {
        let gradient = with_decay(gradient, &weight, self.weight_decay);
        for ((moment, sample), beta) in
            buffers.iter_mut().zip([gradient.clone(), gradient.square()]).zip(self.betas)
        {
            *moment *= beta;
            *moment += sample * (1.0 - beta);
        }
        // The moments start at zero, so this much of each is made of gradients so far.
        let filled = |beta| Tensor::scalar(beta).pow(&step.number).map(|empty| 1.0 - empty);
        let spread = buffers[1].sqrt() * filled(self.betas[1])?.rsqrt().astype() + self.epsilon;
        Ok(weight - &buffers[0] / spread * (&step.rate / filled(self.betas[0])?).astype())
    }
}

impl AdamW {
    fn adam(&self, weight_decay: f64) -> Adam {
        Adam { betas: self.betas, epsilon: self.epsilon, weight_decay }
    }
}

impl Rule for AdamW {
    fn buffers(&self) -> usize {
        self.adam(0.0).buffers()
    }

    fn check(&self) -> Result<()> {
        self.adam(self.weight_decay).check()
    }

    fn update<T: Float>(
        &self,
        weight: Tensor<T>,
        gradient: Tensor<T>,
        buffers: &mut [Tensor<T>],
        step: &Step,
    ) -> Result<Tensor<T>> {
        let shrunk = weight * (1.0 - &step.rate * self.weight_decay).astype();
        self.adam(0.0).update(shrunk, gradient, buffers, step)
    }
}

fn with_decay<T: Float>(gradient: Tensor<T>, weight: &Tensor<T>, decay: f64) -> Tensor<T> {
    if decay == 0.0 { gradient } else { gradient + weight * decay }
}
