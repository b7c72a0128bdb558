//! The loss of each item, as with PyTorch's `reduction="none"`.
//!
//! A target must have the input's shape: a column that broadcasts against a row is nearly always a mistake.

use abaca_autograd::{Float, Integer, Result, Tensor};

use crate::ensure;

/// `(prediction - target)²`.
///
/// # Errors
/// If the shapes differ.
pub fn mse<T: Float>(prediction: &Tensor<T>, target: &Tensor<T>) -> Result<Tensor<T>> {
    check_shapes("mse", prediction, target)?;
    Ok((prediction - target).square())
}

/// `|prediction - target|`.
///
/// # Errors
/// If the shapes differ.
pub fn l1<T: Float>(prediction: &Tensor<T>, target: &Tensor<T>) -> Result<Tensor<T>> {
    check_shapes("l1", prediction, target)?;
    Ok((prediction - target).abs())
}

/// Half the squared error up to `delta`, and a straight line from there.
///
/// # Errors
/// If the shapes differ, or `delta` is not positive.
pub fn huber<T: Float>(prediction: &Tensor<T>, target: &Tensor<T>, delta: f64) -> Result<Tensor<T>> {
    check_shapes("huber", prediction, target)?;
    ensure!(delta > 0.0, "huber", "delta is {delta}, and must be positive");
    let error = (prediction - target).abs();
    let within = error.minimum(delta)?;
    Ok((error - &within * 0.5) * within)
}

/// The cross-entropy of `sigmoid(logits)` against probabilities, without overflow.
///
/// # Errors
/// If the shapes differ.
pub fn binary_cross_entropy_with_logits<T: Float>(
    logits: &Tensor<T>,
    target: &Tensor<T>,
) -> Result<Tensor<T>> {
    check_shapes("binary_cross_entropy_with_logits", logits, target)?;
    Ok((target - 1.0) * (-logits).log_sigmoid() - target * logits.log_sigmoid())
}

/// The cross-entropy of `softmax(logits)` against probabilities, along the last axis.
///
/// # Errors
/// If the shapes differ.
pub fn soft_cross_entropy<T: Float>(logits: &Tensor<T>, target: &Tensor<T>) -> Result<Tensor<T>> {
    check_shapes("soft_cross_entropy", logits, target)?;
    Ok(-expectation(target, &logits.log_softmax(-1)?)?)
}

/// The Kullback-Leibler divergence from probabilities, along the last axis. Its mean over a matrix's rows
/// is PyTorch's `batchmean`.
///
/// # Errors
/// If the shapes differ.
pub fn kl_divergence<T: Float>(log_probabilities: &Tensor<T>, target: &Tensor<T>) -> Result<Tensor<T>> {
    check_shapes("kl_divergence", log_probabilities, target)?;
    expectation(target, &(target.equal(0.0)?.select(1.0, target)?.log() - log_probabilities))
}

/// `-log_probabilities[label]`, with the classes along the last axis.
///
/// # Errors
/// If there is not one label for each row, or a label is no class.
pub fn nll<T: Float, I: Integer>(log_probabilities: &Tensor<T>, labels: &Tensor<I>) -> Result<Tensor<T>> {
    ensure!(
        log_probabilities.shape().split_last().is_some_and(|(_, rows)| rows == labels.shape()),
        "loss",
        "shape {:?} needs one label for each row, but the labels have shape {:?}",
        log_probabilities.shape(),
        labels.shape()
    );
    let classes = Tensor::<i32>::arange(log_probabilities.extent(-1)?)?;
    // The lookup refuses a label that is no class. It is unsigned so that -1 does not name the last one.
    let labels = classes.get(labels.astype::<u64>())?;
    // A mask fuses with the softmax around it, forward and backward, where a gather would not.
    Ok(-classes.equal(labels.expand_dims(-1)?)?.select(log_probabilities, 0.0)?.sum([-1])?)
}

/// An outcome that never happens adds nothing, even if its value is infinite.
fn expectation<T: Float>(probabilities: &Tensor<T>, values: &Tensor<T>) -> Result<Tensor<T>> {
    let is_void = probabilities.equal(0.0)? & values.is_infinite();
    (probabilities * is_void.select(0.0, values)?).sum([-1])
}

fn check_shapes<T: Float>(operation: &str, input: &Tensor<T>, target: &Tensor<T>) -> Result<()> {
    let (input, target) = (input.shape(), target.shape());
    ensure!(input == target, operation, "the input has shape {input:?}, but the target {target:?}");
    Ok(())
}
