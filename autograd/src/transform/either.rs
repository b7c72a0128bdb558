//! Sums whose arm is known only when the program runs.

use super::{cond, trace};
use crate::parameters::{Place, Visit, VisitMut, each_tensor, zeros_like};
use crate::{Parameters, Result, Tensor};

/// An `L` or an `R`, as a tensor decides. Only the arm that ran contributes to a gradient, and a
/// derivative has the same arm.
///
/// A Rust `Option` or enum of tensors is differentiable too, but its variant is fixed when a function is
/// recorded. This one can come out of `cond`, change in a loop, and differ between the rows of a `vmap`.
///
/// ```
/// use abaca_autograd::{Maybe, Tensor, grad, vmap};
///
/// let root_or_zero = |x: &Tensor<f64>| {
///     let root = Maybe::when(&x.greater(0.0)?, || Ok(x.sqrt()))?;
///     root.case(|()| Ok(Tensor::scalar(0.0)), |root| Ok(root * 2.0))
/// };
/// assert_eq!(vmap(grad(root_or_zero)).call(Tensor::from([4.0, -4.0]))?.to_vec()?, [0.5, 0.0]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Either<L, R> {
    is_right: Tensor<bool>,
    /// The arm that is not there holds zeros.
    left: L,
    right: R,
}

impl<L: Parameters, R: Parameters> Parameters for Either<L, R> {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        self.is_right.visit(place.field("is_right").tag(), visit);
        self.left.visit(place.field("left"), visit);
        self.right.visit(place.field("right"), visit);
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        self.is_right.visit_mut(place.field("is_right").tag(), visit);
        self.left.visit_mut(place.field("left"), visit);
        self.right.visit_mut(place.field("right"), visit);
    }
}

/// A `T` or nothing, as a tensor decides.
pub type Maybe<T> = Either<(), T>;

fn blank<P: Parameters>(mut like: P) -> P {
    each_tensor(&mut like, |tensor, _| *tensor = zeros_like(tensor));
    like
}

impl<L: Parameters, R: Parameters> Either<L, R> {
    /// The left arm. `like` gives only the shapes of the other.
    pub fn left(value: L, like: &R) -> Self {
        Self { is_right: Tensor::scalar(false), left: value, right: blank(like.clone()) }
    }

    /// The right arm. `like` gives only the shapes of the other.
    pub fn right(like: &L, value: R) -> Self {
        Self { is_right: Tensor::scalar(true), left: blank(like.clone()), right: value }
    }

    /// What `right` returns if `is_right` holds, and otherwise what `left` does. Only that one runs.
    ///
    /// # Errors
    /// As for [`cond`].
    pub fn choose(
        is_right: &Tensor<bool>,
        left: impl FnOnce() -> Result<L>,
        right: impl FnOnce() -> Result<R>,
    ) -> Result<Self> {
        // Each arm needs the other's types, so both are recorded before either is placed.
        let (left, right) = (trace(&(), |()| left())?, trace(&(), |()| right())?);
        cond(
            is_right,
            || Ok(Self::right(&left.result, right.replay()?)),
            || Ok(Self::left(left.replay()?, &right.result)),
        )
    }

    /// Whether it holds the right arm.
    pub fn is_right(&self) -> &Tensor<bool> {
        &self.is_right
    }

    /// Runs the closure for the arm that it holds.
    ///
    /// # Errors
    /// As for [`cond`].
    pub fn case<T: Parameters>(
        &self,
        left: impl FnOnce(&L) -> Result<T>,
        right: impl FnOnce(&R) -> Result<T>,
    ) -> Result<T> {
        cond(&self.is_right, || right(&self.right), || left(&self.left))
    }
}

impl<T: Parameters> Maybe<T> {
    /// What `value` returns if `condition` holds, and otherwise nothing.
    ///
    /// # Errors
    /// As for [`cond`].
    pub fn when(condition: &Tensor<bool>, value: impl FnOnce() -> Result<T>) -> Result<Self> {
        Self::choose(condition, || Ok(()), value)
    }

    /// The value if there is one, and otherwise `default`.
    ///
    /// # Errors
    /// If `default` has other types.
    pub fn unwrap_or(&self, default: T) -> Result<T> {
        self.case(|()| Ok(default), |value| Ok(value.clone()))
    }
}
