//! One step of a recurrent layer.

use std::marker::PhantomData;

use abaca_autograd::{Float, Parameters, Result, Rng, Tensor};

use super::linear::affine;
use crate::{all_or_nothing, ensure, init};

/// The formula of a [`Cell`].
pub trait Gates: Clone {
    /// How many blocks of the hidden width the weights stack.
    const BLOCKS: usize;
    /// How many tensors a state has. The first is the cell's output.
    const STATES: usize;

    /// The next state, given the projections of the input and of the last output.
    ///
    /// # Errors
    /// If the shapes do not fit.
    fn next<T: Float>(input: &Tensor<T>, hidden: &Tensor<T>, state: &[Tensor<T>]) -> Result<Vec<Tensor<T>>>;
}

/// Long short-term memory. Its state is the output, then the memory.
#[derive(Clone, Copy, Debug)]
pub struct LstmGates;

impl Gates for LstmGates {
    const BLOCKS: usize = 4;
    const STATES: usize = 2;

    fn next<T: Float>(input: &Tensor<T>, hidden: &Tensor<T>, state: &[Tensor<T>]) -> Result<Vec<Tensor<T>>> {
        let [write, forget, candidate, read] = input.try_add(hidden)?.chunks(-1)?;
        let memory = forget.sigmoid() * &state[1] + write.sigmoid() * candidate.tanh();
        Ok(vec![read.sigmoid() * memory.tanh(), memory])
    }
}

/// The gated recurrent unit. Its state is the output.
#[derive(Clone, Copy, Debug)]
pub struct GruGates;

impl Gates for GruGates {
    const BLOCKS: usize = 3;
    const STATES: usize = 1;

    fn next<T: Float>(input: &Tensor<T>, hidden: &Tensor<T>, state: &[Tensor<T>]) -> Result<Vec<Tensor<T>>> {
        let ([reset, keep, new], [hidden_reset, hidden_keep, hidden_new]) =
            (input.chunks(-1)?, hidden.chunks(-1)?);
        let candidate = (new + reset.try_add(hidden_reset)?.sigmoid() * hidden_new).tanh();
        Ok(vec![(&state[0] - &candidate) * (keep + hidden_keep).sigmoid() + candidate])
    }
}

/// One step, as PyTorch's `LSTMCell` and `GRUCell`. A state's tensors are `[batch, width]`.
#[derive(Clone, Debug, Parameters)]
pub struct Cell<G, T = f32> {
    /// `[blocks * width, inputs]`.
    pub weight_ih: Tensor<T>,
    /// `[blocks * width, width]`.
    pub weight_hh: Tensor<T>,
    /// `[blocks * width]`.
    pub bias_ih: Tensor<T>,
    /// `[blocks * width]`.
    pub bias_hh: Tensor<T>,
    gates: PhantomData<G>,
}

impl<G: Gates, T: Float> Cell<G, T> {
    /// A cell whose weights and biases are uniform within `1 / sqrt(width)` of 0.
    ///
    /// # Errors
    /// If it is too large.
    pub fn new(rng: &mut Rng, inputs: usize, width: usize) -> Result<Self> {
        let rows = width.saturating_mul(G::BLOCKS);
        all_or_nothing(rng, |rng| {
            let mut draw = |shape: &[usize]| init::layer_default(rng, shape, width as f64);
            Ok(Self {
                weight_ih: draw(&[rows, inputs])?,
                weight_hh: draw(&[rows, width])?,
                bias_ih: draw(&[rows])?,
                bias_hh: draw(&[rows])?,
                gates: PhantomData,
            })
        })
    }

    /// The state before the first step: zeros.
    ///
    /// # Errors
    /// If it is too large.
    pub fn start(&self, batch: usize) -> Result<Vec<Tensor<T>>> {
        Ok(vec![Tensor::try_full([batch, self.weight_hh.extent(1)?], T::default())?; G::STATES])
    }

    /// The state after an input of `[batch, inputs]`.
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn forward(&self, x: &Tensor<T>, state: &[Tensor<T>]) -> Result<Vec<Tensor<T>>> {
        let cell = self.widened();
        Ok(converted(&cell.advance(&cell.project(&x.astype())?, &converted(state))?))
    }

    /// The same cell in the type that it works in.
    pub(super) fn widened(&self) -> Cell<G, T::Working> {
        let [weight_ih, weight_hh, bias_ih, bias_hh] =
            [&self.weight_ih, &self.weight_hh, &self.bias_ih, &self.bias_hh].map(Tensor::astype);
        Cell { weight_ih, weight_hh, bias_ih, bias_hh, gates: PhantomData }
    }

    /// The input's share of the gates, which one product finds for a whole sequence.
    pub(super) fn project(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        affine(x, &self.weight_ih, Some(&self.bias_ih))
    }

    pub(super) fn advance(&self, projected: &Tensor<T>, state: &[Tensor<T>]) -> Result<Vec<Tensor<T>>> {
        let [batch, _] = projected.dims()?;
        let (shape, given) =
            ([batch, self.weight_hh.extent(1)?], state.iter().map(Tensor::shape).collect::<Vec<_>>());
        ensure!(
            shapes: given == vec![shape; G::STATES],
            "cell",
            "a state is {} of shape {shape:?}, not {given:?}",
            G::STATES
        );
        G::next(projected, &affine(&state[0], &self.weight_hh, Some(&self.bias_hh))?, state)
    }
}

/// A state in another type.
pub(super) fn converted<T: Float, U: Float>(state: &[Tensor<T>]) -> Vec<Tensor<U>> {
    state.iter().map(Tensor::astype).collect()
}
