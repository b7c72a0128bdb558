//! Conjugate gradients and Newton's method, with implicit derivatives.

use super::{Operator, custom_linear_solve, custom_root, jvp, vmap, while_loop};
use crate::error::ensure;
use crate::parameters::check_alike;
use crate::{Float, Result, Tensor};

/// A step of Newton's method is halved at most this often, which leaves a billionth of it.
const MOST_HALVINGS: i32 = 30;

/// When a solver stops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stop {
    /// It has converged once the relative size of what is left is at most this.
    pub tolerance: f64,
    /// If it has not converged after this many steps, its result is NaN.
    pub most_steps: usize,
}

impl Stop {
    /// Steps until the state is done or lost, and gives it and whether it is done.
    fn repeat<S: crate::Parameters>(
        self,
        name: &str,
        state: S,
        is_done: impl Fn(&S) -> Result<Tensor<bool>>,
        is_lost: impl Fn(&S) -> Tensor<bool>,
        step: impl FnOnce(S) -> Result<S>,
    ) -> Result<(S, Tensor<bool>)> {
        ensure!(self.tolerance >= 0.0, name, "the tolerance is {}, but must not be negative", self.tolerance);
        let goes_on = |(state, steps): &(S, Tensor<u64>)| {
            Ok(!(is_done(state)? | is_lost(state)) & steps.less(self.most_steps as u64)?)
        };
        let (state, _) = while_loop((state, Tensor::scalar(0u64)), goes_on, |(state, steps)| {
            Ok((step(state)?, steps + 1))
        })?;
        let has_converged = is_done(&state)?;
        Ok((state, has_converged))
    }
}

fn dot<T: Float>(x: &Tensor<T>, y: &Tensor<T>) -> Tensor<T> {
    (x * y).sum_all()
}

/// The `x` with `operator(x) = b`, for an operator that is symmetric and positive definite. It stops once the residual is
/// within the tolerance of `b`, in length. A derivative takes one more such solve.
///
/// ```
/// use abaca_autograd::{Stop, Tensor, conjugate_gradients};
///
/// let (a, stop) = (Tensor::from([[2.0, 1.0], [1.0, 3.0]]), Stop { tolerance: 1e-12, most_steps: 100 });
/// let x = conjugate_gradients(|x| a.matmul(x), &Tensor::from([4.0, 7.0]), stop)?;
/// assert!(x.allclose(&Tensor::from([1.0, 2.0]), 1e-10, 0.0)?);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// As for [`custom_linear_solve`], or if the tolerance is negative.
#[doc(alias = "cg")]
pub fn conjugate_gradients<T: Float>(
    operator: impl Fn(&Tensor<T>) -> Result<Tensor<T>>,
    b: &Tensor<T>,
    stop: Stop,
) -> Result<Tensor<T>> {
    preconditioned_conjugate_gradients(operator, |r| Ok(r.clone()), b, stop)
}

/// [`conjugate_gradients`], with a symmetric and positive definite approximation of the operator's inverse.
///
/// ```
/// use abaca_autograd::{Stop, Tensor, preconditioned_conjugate_gradients as pcg};
///
/// let (d, stop) = (Tensor::from([2.0, 8.0]), Stop { tolerance: 0.0, most_steps: 1 });
/// assert_eq!(pcg(|x| Ok(x * &d), |r| Ok(r / &d), &Tensor::from([1.0, 1.0]), stop)?.to_vec()?, [0.5, 0.125]);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// As for `conjugate_gradients`.
#[doc(alias = "pcg")]
pub fn preconditioned_conjugate_gradients<T: Float>(
    operator: impl Fn(&Tensor<T>) -> Result<Tensor<T>>,
    preconditioner: impl Fn(&Tensor<T>) -> Result<Tensor<T>>,
    b: &Tensor<T>,
    stop: Stop,
) -> Result<Tensor<T>> {
    let keeping_shape = |function: Operator<'_, Tensor<T>>, x: &Tensor<T>| {
        let y = function(x)?;
        check_alike("conjugate_gradients", "a vector and what a function makes of it", x, &y).map(|()| y)
    };
    let (operator, preconditioner) =
        (|x: &Tensor<T>| keeping_shape(&operator, x), |x: &Tensor<T>| keeping_shape(&preconditioner, x));
    let solve = |_: Operator<'_, Tensor<T>>, b: &Tensor<T>| {
        // A cotangent can be of any size, and its square must stay in range.
        let largest = Tensor::concatenate(&[b.abs().flatten(), Tensor::zeros([1])], 0)?.max_all()?;
        let scale = largest.equal(0.0)?.select(1.0, &largest)?;
        let (r, direction) = (b / &scale, preconditioner(&(b / &scale))?);
        let (length, energy) = (dot(&r, &r), dot(&r, &direction));
        let bound = &length * stop.tolerance * stop.tolerance;
        let ((x, ..), has_converged) = stop.repeat(
            "conjugate_gradients",
            (b.zeros_like(), r, direction, energy, length),
            |(.., length)| length.less_equal(&bound),
            |(.., length)| !length.is_finite(),
            |(x, r, direction, energy, _)| {
                let pushed = operator(&direction)?;
                let step = &energy / dot(&direction, &pushed);
                let r = r - &step * pushed;
                let z = preconditioner(&r)?;
                let (next, length) = (dot(&r, &z), dot(&r, &r));
                Ok((x + step * &direction, r, z + &next / energy * direction, next, length))
            },
        )?;
        has_converged.select(x * scale, f64::NAN)
    };
    custom_linear_solve(operator, b, solve, solve)
}

/// Builds an operator's matrix and solves with it.
fn solve_densely<T: Float>(operator: Operator<'_, Tensor<T>>, b: &Tensor<T>) -> Result<Tensor<T>> {
    let column = |axis: &Tensor<T>| Ok(operator(&axis.reshape(b.shape())?)?.flatten());
    vmap(column).call(Tensor::eye(b.size())?)?.t().solve_or_nan(&b.flatten())?.0.reshape(b.shape())
}

/// A root of `residual`, which returns its argument's shape, by Newton's method with a dense Jacobian. A step is halved until
/// it shortens the residual. It stops once a whole step is within the tolerance of the root's length, or of 1 if that is more.
/// A derivative takes one more linear solve.
///
/// ```
/// use abaca_autograd::{Stop, Tensor, grad, newton};
///
/// // Kepler's equation, by the eccentricity.
/// let stop = Stop { tolerance: 1e-12, most_steps: 50 };
/// let anomaly = |e: &Tensor<f64>| newton(|x| Ok(x - e * x.sin() - 1.0), &Tensor::scalar(1.0), stop);
/// assert!((grad(anomaly).call(Tensor::scalar(0.0))?.item()? - 1f64.sin()).abs() < 1e-12);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// As for [`custom_root`], or if the tolerance is negative.
#[doc(alias("root", "fsolve"))]
pub fn newton<T: Float>(
    residual: impl Fn(&Tensor<T>) -> Result<Tensor<T>>,
    guess: &Tensor<T>,
    stop: Stop,
) -> Result<Tensor<T>> {
    let solve = |guess: &Tensor<T>| {
        let size = |x: &Tensor<T>| residual(x).map(|r| dot(&r, &r));
        let ((x, _), has_converged) = stop.repeat(
            "newton",
            (guess.clone(), Tensor::scalar(false)),
            |(_, is_done)| Ok(is_done.clone()),
            |(x, _)| !x.sum_all().is_finite(),
            |(x, _)| {
                let r = residual(&x)?;
                ensure!(shapes: r.shape() == x.shape(), "newton", "the residual has shape {:?}, not {:?}", r.shape(), x.shape());
                // At an exact root the Jacobian may be singular.
                let step = dot(&r, &r).equal(0.0)?.select(0.0, solve_densely(&|v| Ok(jvp(&residual, &x, v)?.1), &r)?)?;
                let is_done = dot(&step, &step).less_equal(dot(&x, &x).maximum(1.0)? * stop.tolerance * stop.tolerance)?;
                let (step, _) = while_loop(
                    (step, Tensor::scalar(0)),
                    |(step, halvings)| Ok(!(size(&(&x - step))?.less(dot(&r, &r))? | &is_done) & halvings.less(MOST_HALVINGS)?),
                    |(step, halvings)| Ok((step * 0.5, halvings + 1)),
                )?;
                Ok((x - step, is_done))
            },
        )?;
        has_converged.select(x, f64::NAN)
    };
    custom_root(&residual, guess, solve, solve_densely)
}
