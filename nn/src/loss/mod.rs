//! Losses. Each is the mean over its items; [`each`] has them item by item, to sum, weight or mask.

mod classes;
pub mod each;

use abaca_autograd::{Float, Integer, Result, Tensor};

pub use self::classes::CrossEntropy;

/// The mean of `-log(softmax(logits)[label])`, with the classes along the last axis. [`CrossEntropy`] has
/// options.
///
/// # Errors
/// If there is not one label for each row of logits, or a label is no class.
pub fn cross_entropy<T: Float, I: Integer>(logits: &Tensor<T>, labels: &Tensor<I>) -> Result<Tensor<T>> {
    CrossEntropy::default().mean(logits, labels)
}

/// The mean of [`each::nll`].
///
/// # Errors
/// As for [`cross_entropy`].
pub fn nll<T: Float, I: Integer>(log_probabilities: &Tensor<T>, labels: &Tensor<I>) -> Result<Tensor<T>> {
    Ok(each::nll(log_probabilities, labels)?.mean_all())
}

macro_rules! means {
    ($($name:ident($input:ident $(, $parameter:ident)?);)*) => {$(
        #[doc = concat!("The mean of [`each::", stringify!($name), "`].")]
        ///
        /// # Errors
        /// The same.
        pub fn $name<T: Float>($input: &Tensor<T>, target: &Tensor<T> $(, $parameter: f64)?) -> Result<Tensor<T>> {
            Ok(each::$name::<T::Working>(&$input.astype(), &target.astype() $(, $parameter)?)?.mean_all().astype())
        }
    )*};
}

means! {
    mse(prediction);
    l1(prediction);
    huber(prediction, delta);
    binary_cross_entropy_with_logits(logits);
    soft_cross_entropy(logits);
    kl_divergence(log_probabilities);
}
