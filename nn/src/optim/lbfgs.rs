//! Limited-memory BFGS.

use abaca_autograd::{AnyTensor, DType, Float, Parameters, Result, Tensor};

use super::line_search::{Point, strong_wolfe};
use crate::ensure;
use crate::halves::{refined, working_type};

/// A move whose curvature is below this would spoil the estimate of the Hessian, and is not remembered.
const LEAST_CURVATURE: f64 = 1e-10;

/// L-BFGS, as `torch.optim.LBFGS`: for a smooth loss that is the same at each call.
///
/// It branches on values, so compile the objective and not the step. It works in `f64` on all trainable
/// tensors as one vector.
///
/// ```
/// use abaca_autograd::{Tensor, compile, value_and_grad};
/// use abaca_nn::Lbfgs;
///
/// let objective = compile(value_and_grad(|x: &Tensor<f64>| Ok((x - 3.0).square().sum_all())));
/// let mut x = Tensor::from([0.0, 1.0]);
/// Lbfgs::new(&x, 10).step(&mut x, |x| objective.call(x))?;
/// assert!(x.allclose(&Tensor::full([2], 3.0), 1e-9, 0.0)?);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug, Parameters)]
pub struct Lbfgs {
    /// The length of a move, or of the line search's first try. By default 1.
    pub rate: f64,
    /// The most moves in one step, which evaluates at most a quarter more often. By default 20.
    pub max_iterations: usize,
    /// A step ends when no element of the gradient is larger. By default 1e-7.
    pub gradient_tolerance: f64,
    /// A step ends when the loss or every weight changes by less. By default 1e-9.
    pub change_tolerance: f64,
    /// Whether each move seeks a length that meets the strong Wolfe conditions. By default not.
    pub line_search: bool,
    #[abaca(frozen, rename = "")]
    memory: Memory,
}

/// Its shapes never change, so that a checkpoint loads into a new optimiser.
#[derive(Clone, Debug, Parameters)]
struct Memory {
    moves: Tensor<u64>,
    last_move: Tensor<f64>,
    last_gradient: Tensor<f64>,
    /// Newest first. Those not yet filled have no curvature.
    history: Vec<Secant>,
    /// If any weights are halves: all the weights, so that moves below their precision add up.
    f32_copy: Option<Tensor<f32>>,
}

/// A move, and how the gradient changed over it.
#[derive(Clone, Debug, Parameters)]
struct Secant {
    moved: Tensor<f64>,
    change: Tensor<f64>,
    curvature: Tensor<f64>,
}

impl Lbfgs {
    /// An optimiser that remembers `history` moves, at two vectors of the model's size each. PyTorch's
    /// default is 100.
    pub fn new(model: &impl Parameters, history: usize) -> Self {
        let zeros = Tensor::zeros([model.parameter_count()]);
        let has_halves = model.trainable().iter().any(|weight| weight.dtype().is_half());
        let unfilled = Secant { moved: zeros.clone(), change: zeros.clone(), curvature: Tensor::scalar(0.0) };
        Self {
            rate: 1.0,
            max_iterations: 20,
            gradient_tolerance: 1e-7,
            change_tolerance: 1e-9,
            line_search: false,
            memory: Memory {
                moves: Tensor::scalar(0),
                last_move: zeros.clone(),
                last_gradient: zeros,
                history: vec![unfilled; history],
                f32_copy: has_halves.then(|| Tensor::zeros([model.parameter_count()])),
            },
        }
    }

    /// Makes up to `max_iterations` moves. `objective` gives the loss and its gradient at a model. Returns
    /// the loss before the first move.
    ///
    /// # Errors
    /// Those of `objective`, or if the model has another size or the rate is not positive. Nothing is
    /// then changed.
    pub fn step<M: Parameters, T: Float>(
        &mut self,
        model: &mut M,
        objective: impl FnMut(&M) -> Result<(Tensor<T>, M)>,
    ) -> Result<f64> {
        // A clone copies no tensor, and a move makes new ones in any case.
        let (mut next, mut moved) = (self.clone(), model.clone());
        let loss = next.descend(&mut moved, objective)?;
        (*self, *model) = (next, moved);
        Ok(loss)
    }

    fn descend<M: Parameters, T: Float>(
        &mut self,
        model: &mut M,
        mut objective: impl FnMut(&M) -> Result<(Tensor<T>, M)>,
    ) -> Result<f64> {
        let (size, expected) = (model.parameter_count(), self.memory.last_move.size());
        ensure!(size == expected && size > 0, "lbfgs", "it was made for {expected} weights, and got {size}");
        ensure!(self.rate > 0.0, "lbfgs", "{} is not a learning rate", self.rate);
        let mut evaluate = |model: &M| -> Result<_> {
            let (loss, gradients) = objective(model)?;
            Ok((loss.astype::<f64>().item()?, flattened(&gradients)?))
        };
        let (first_loss, mut gradient) = evaluate(model)?;
        let (mut loss, mut evaluations) = (first_loss, 1);
        let max_evaluations = self.max_iterations.saturating_mul(5) / 4;
        for iteration in 1..=self.max_iterations {
            if largest(&gradient)? <= self.gradient_tolerance {
                break;
            }
            let (direction, mut length) = self.memory.propose(&gradient, self.rate)?;
            let (slope, reach, previous_loss) = (dot(&gradient, &direction)?, largest(&direction)?, loss);
            if slope > -self.change_tolerance {
                break;
            }
            if self.line_search {
                let start = Point { length: 0.0, loss, slope, gradient };
                let budget = max_evaluations.saturating_sub(evaluations);
                Point { length, loss, gradient, .. } =
                    strong_wolfe(start, length, reach, budget, |length| {
                        evaluations += 1;
                        let (loss, gradient) =
                            evaluate(&self.memory.moved(model, &(&direction * length))?.0)?;
                        Ok(Point { length, loss, slope: dot(&gradient, &direction)?, gradient })
                    })?;
            }
            self.memory.last_move = direction * length;
            (*model, self.memory.f32_copy) = self.memory.moved(model, &self.memory.last_move)?;
            if !self.line_search && iteration < self.max_iterations {
                (loss, gradient) = evaluate(model)?;
                evaluations += 1;
            }
            let is_settled = reach * length <= self.change_tolerance
                || (loss - previous_loss).abs() < self.change_tolerance;
            if is_settled || evaluations >= max_evaluations {
                break;
            }
        }
        Ok(first_loss)
    }
}

impl Memory {
    /// Learns from the last move. Returns the next direction, and how far to go along it.
    fn propose(&mut self, gradient: &Tensor<f64>, rate: f64) -> Result<(Tensor<f64>, f64)> {
        let moved = std::mem::replace(&mut self.last_move, gradient.zeros_like());
        let change = gradient.try_sub(std::mem::replace(&mut self.last_gradient, gradient.clone()))?;
        let curvature = dot(&moved, &change)?;
        if curvature > LEAST_CURVATURE {
            self.history.insert(0, Secant { moved, change, curvature: Tensor::scalar(curvature) });
            self.history.pop();
        }
        self.moves += 1;
        // With no curvature known, the gradient's size says nothing about a safe length.
        let caution =
            if self.moves.item()? == 1 { gradient.abs().sum_all().item()?.recip().min(1.0) } else { 1.0 };
        Ok((self.direction(gradient)?, caution * rate))
    }

    /// The model after a move, and its new copy.
    fn moved<M: Parameters>(&self, model: &M, offset: &Tensor<f64>) -> Result<(M, Option<Tensor<f32>>)> {
        let (mut start, mut copies) = (0, Vec::new());
        let model = model.clone().map_trainable(|weight| {
            let (shape, size) = (&weight.shape()[..], weight.shape().count());
            let copy =
                self.f32_copy.as_ref().map(|copy| copy.narrow(0, start, size)?.reshape(shape)).transpose()?;
            let exact = widened(&refined(&weight, copy.as_ref())?)?;
            let mut next = exact.try_add(offset.narrow(0, start, size)?.reshape(shape)?)?.into_any();
            start += size;
            if copy.is_some() {
                copies.push(next.convert(DType::F32)?.typed::<f32>()?.flatten());
                // A half must be its copy rounded, and rounding twice can differ from rounding once.
                next = next.convert(working_type(weight.dtype()))?;
            }
            next.convert(weight.dtype())
        })?;
        Ok((model, self.f32_copy.as_ref().map(|_| Tensor::concatenate(&copies, 0)).transpose()?))
    }

    /// The two-loop recursion: the estimated inverse Hessian times the negated gradient.
    fn direction(&self, gradient: &Tensor<f64>) -> Result<Tensor<f64>> {
        let (mut direction, mut passed) = (-gradient, Vec::new());
        for secant in &self.history {
            let curvature = secant.curvature.item()?;
            if curvature > 0.0 {
                let share = dot(&secant.moved, &direction)? / curvature;
                direction -= &secant.change * share;
                passed.push((secant, curvature, share));
            }
        }
        if let Some((newest, curvature, _)) = passed.first() {
            direction *= curvature / dot(&newest.change, &newest.change)?;
        }
        for (secant, curvature, share) in passed.into_iter().rev() {
            direction += &secant.moved * (share - dot(&secant.change, &direction)? / curvature);
        }
        Ok(direction)
    }
}

fn dot(x: &Tensor<f64>, y: &Tensor<f64>) -> Result<f64> {
    x.try_mul(y)?.sum_all().item()
}

fn largest(x: &Tensor<f64>) -> Result<f64> {
    x.abs().max_all()?.item()
}

fn widened(tensor: &AnyTensor) -> Result<Tensor<f64>> {
    tensor.clone().untracked().convert(DType::F64)?.typed()
}

fn flattened(value: &impl Parameters) -> Result<Tensor<f64>> {
    let parts =
        value.trainable().iter().map(|part| Ok(widened(part)?.flatten())).collect::<Result<Vec<_>>>()?;
    Tensor::concatenate(&parts, 0)
}
