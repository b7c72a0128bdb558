//! The loss of each item, as with PyTorch's `reduction="none"`.
//!
//! A target must have the input's shape: a column that broadcasts against a row is nearly always a mistake.
//! Halves are computed in `f32` and rounded once.

use abaca_autograd::{Float, Integer, Result, Tensor};

use crate::ensure;

/// `(prediction - target)²`.
///
/// # Errors
/// If the shapes differ.
pub fn mse<T: Float>(prediction: &Tensor<T>, target: &Tensor<T>) -> Result<Tensor<T>> {
    let [prediction, target] = operands("mse", prediction, target)?;
    Ok((prediction - target).square().astype())
}

/// `|prediction - target|`. At a perfect fit its derivative is 0.
///
/// # Errors
/// If the shapes differ.
pub fn l1<T: Float>(prediction: &Tensor<T>, target: &Tensor<T>) -> Result<Tensor<T>> {
    let [prediction, target] = operands("l1", prediction, target)?;
    let error = prediction - target;
    Ok(error.equal(0.0)?.select::<T::Working>(0.0, error.abs())?.astype())
}

/// Half the squared error up to `delta`, and a straight line from there.
///
/// # Errors
/// If the shapes differ, or `delta` is not positive.
pub fn huber<T: Float>(prediction: &Tensor<T>, target: &Tensor<T>, delta: f64) -> Result<Tensor<T>> {
    let [prediction, target] = operands("huber", prediction, target)?;
    ensure!(delta > 0.0, "huber", "delta is {delta}, and must be positive");
    let error = (prediction - target).abs();
    let within = error.greater(delta)?.select::<T::Working>(delta, &error)?;
    Ok(((error - &within * 0.5) * within).astype())
}

/// The cross-entropy of `sigmoid(logits)` against probabilities, without overflow.
///
/// # Errors
/// If the shapes differ.
pub fn binary_cross_entropy_with_logits<T: Float>(
    logits: &Tensor<T>,
    target: &Tensor<T>,
) -> Result<Tensor<T>> {
    let [logits, target] = operands("binary_cross_entropy_with_logits", logits, target)?;
    Ok((weighted(&(&target - 1.0), &(-&logits).log_sigmoid())? - weighted(&target, &logits.log_sigmoid())?)
        .astype())
}

/// The cross-entropy of `softmax(logits)` against probabilities, along the last axis.
///
/// # Errors
/// If the shapes differ.
pub fn soft_cross_entropy<T: Float>(logits: &Tensor<T>, target: &Tensor<T>) -> Result<Tensor<T>> {
    let [logits, target] = operands("soft_cross_entropy", logits, target)?;
    Ok((-weighted(&target, &logits.log_softmax(-1)?)?.sum([-1])?).astype())
}

/// The Kullback-Leibler divergence from probabilities, along the last axis. Its mean over a matrix's rows
/// is PyTorch's `batchmean`.
///
/// # Errors
/// If the shapes differ.
pub fn kl_divergence<T: Float>(log_probabilities: &Tensor<T>, target: &Tensor<T>) -> Result<Tensor<T>> {
    let [log_probabilities, target] = operands("kl_divergence", log_probabilities, target)?;
    let log_ratios = target.equal(0.0)?.select::<T::Working>(1.0, &target)?.log() - log_probabilities;
    Ok(weighted(&target, &log_ratios)?.sum([-1])?.astype())
}

/// `-log_probabilities[label]`, with the classes along the last axis.
///
/// # Errors
/// If there is not one label for each row, or a label is no class.
pub fn nll<T: Float, I: Integer>(log_probabilities: &Tensor<T>, labels: &Tensor<I>) -> Result<Tensor<T>> {
    check_labels(log_probabilities.shape(), labels.shape())?;
    let classes = Tensor::<i32>::arange(log_probabilities.extent(-1)?)?;
    // The lookup refuses a label that is no class. It is unsigned so that -1 does not name the last one.
    let labels = classes.get(labels.astype::<u64>())?;
    // A mask fuses with the softmax around it, forward and backward, where a gather would not.
    Ok(-classes.equal(labels.expand_dims(-1)?)?.select(log_probabilities, 0.0)?.sum([-1])?)
}

/// `weights * values`, where an outcome that never happens adds nothing, even if its value is infinite.
pub(super) fn weighted<T: Float>(weights: &Tensor<T>, values: &Tensor<T>) -> Result<Tensor<T>> {
    let is_void = weights.equal(0.0)? & values.is_infinite();
    Ok(weights * is_void.select(0.0, values)?)
}

pub(super) fn check_labels(scores: &[usize], labels: &[usize]) -> Result<()> {
    ensure!(
        shapes: scores.split_last().is_some_and(|(_, rows)| rows == labels),
        "loss",
        "shape {scores:?} needs one label for each row, but the labels have shape {labels:?}"
    );
    Ok(())
}

/// An input and its target, in the type that they are computed in.
fn operands<T: Float>(
    operation: &str,
    input: &Tensor<T>,
    target: &Tensor<T>,
) -> Result<[Tensor<T::Working>; 2]> {
    let (ours, theirs) = (input.shape(), target.shape());
    ensure!(shapes: ours == theirs, operation, "the input has shape {ours:?}, but the target {theirs:?}");
    Ok([input.astype(), target.astype()])
}
