//! Cross-entropy with options.

use abaca_autograd::{Float, Integer, Parameters, Result, Tensor};

use super::each::{check_labels, nll, weighted};
use crate::ensure;

/// The options of [`cross_entropy`](super::cross_entropy).
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_nn::loss::CrossEntropy;
///
/// let loss = CrossEntropy { ignored: Some(0), ..CrossEntropy::default() };
/// let logits = Tensor::from([[0.0f32, 0.0], [3.0, 1.0]]);
/// assert_eq!(loss.mean(&logits, &Tensor::from([1, 0]))?.item()?, std::f32::consts::LN_2);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug, Parameters)]
pub struct CrossEntropy<T = f32> {
    /// The label of items that do not count, such as padding. By default -100.
    pub ignored: Option<i64>,
    /// The share of the target that is spread over all classes. By default 0.
    pub smoothing: f64,
    /// How much each class counts. By default all alike.
    #[abaca(frozen)]
    pub weights: Option<Tensor<T>>,
}

impl<T> Default for CrossEntropy<T> {
    fn default() -> Self {
        Self { ignored: Some(-100), smoothing: 0.0, weights: None }
    }
}

impl<T: Float> CrossEntropy<T> {
    /// The mean over the items that count, each by its class's weight. It is NaN if none does.
    ///
    /// # Errors
    /// If there is not one label for each row of logits, a label is no class, or an option does not fit.
    pub fn mean<I: Integer>(&self, logits: &Tensor<T>, labels: &Tensor<I>) -> Result<Tensor<T>> {
        let [losses, weights] = self.losses_and_weights(logits, labels.astype())?;
        Ok((losses.mean_all() / weights.mean_all()).astype())
    }

    /// The loss of each item: 0 for one that is ignored, whatever its logits hold.
    ///
    /// # Errors
    /// As for [`mean`](Self::mean).
    pub fn each<I: Integer>(&self, logits: &Tensor<T>, labels: &Tensor<I>) -> Result<Tensor<T>> {
        Ok(self.losses_and_weights(logits, labels.astype())?[0].astype())
    }

    fn losses_and_weights(&self, logits: &Tensor<T>, labels: Tensor<i64>) -> Result<[Tensor<T::Working>; 2]> {
        let smoothing = self.smoothing;
        ensure!((0.0..=1.0).contains(&smoothing), "cross_entropy", "smoothing {smoothing} is not in 0..=1");
        check_labels(logits.shape(), labels.shape())?;
        let is_ignored =
            self.ignored.map_or(Ok(Tensor::full(labels.shape(), false)), |label| labels.equal(label))?;
        let labels = is_ignored.select(0, labels)?;
        // The softmax of a row of NaN or of -inf would put NaN in the gradient, though the row does not count.
        let logits = is_ignored.expand_dims(-1)?.select::<T::Working>(0.0, logits.astype())?;
        let (mut logs, mut weights) = (logits.log_softmax(-1)?, Tensor::ones([]));
        if let Some(by_class) = &self.weights {
            let (shape, classes) = (by_class.shape(), logits.extent(-1)?);
            ensure!(shapes: shape == [classes], "cross_entropy", "weights of shape {shape:?} for {classes} classes");
            let by_class = by_class.astype();
            (logs, weights) = (weighted(&by_class, &logs)?, by_class.get(&labels)?);
        }
        let mut losses = nll(&logs, &labels)?;
        if smoothing > 0.0 {
            losses =
                weighted(&Tensor::scalar(1.0 - smoothing).astype(), &losses)? - logs.mean([-1])? * smoothing;
        }
        Ok([is_ignored.select(0.0, losses)?, is_ignored.select(0.0, weights)?])
    }
}
