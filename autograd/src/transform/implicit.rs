//! Solvers that are differentiated by the equations that they solve, so that no derivative tapes their steps.

use std::sync::Arc;

use abaca_program::derivative::root;
use abaca_program::{CallKind, LinearSolve, Primitive};

use super::{apply, jvp, vjp};
use crate::error::ensure;
use crate::parameters::check_alike;
use crate::{Parameters, Recorded, Recorder, Result};

/// A linear function, as a solver is given it.
pub type Operator<'a, P> = &'a dyn Fn(&P) -> Result<P>;

/// Records each function on a value like `unknowns`, and checks that it gives another.
fn record<P: Parameters>(
    name: &str,
    recorder: &mut Recorder,
    unknowns: &P,
    functions: &[Operator<'_, P>],
) -> Result<()> {
    let are_floats = unknowns.tensors().iter().all(|tensor| tensor.dtype().is_float());
    ensure!(types: are_floats, name, "the unknowns must all be floats");
    functions.iter().try_for_each(|function| {
        check_alike(
            name,
            "the unknowns and what a function makes of them",
            unknowns,
            &recorder.record_like(unknowns, |x| function(&x))?,
        )
    })
}

/// The `x` with `operator(x) = b`, as `solve(operator, b)` finds it. `solve_transposed` is given the transposed operator.
///
/// The derivatives by `b`, and by the tensors that `operator` captures, take one more solve each, in either mode and to any
/// order. The solvers are not differentiated, so they may loop until they converge. All three closures are recorded.
///
/// ```
/// use abaca_autograd::{Tensor, custom_linear_solve, grad};
///
/// // The solver need not have a derivative.
/// let halve = |a: &Tensor<f64>| {
///     let solve = |_: &dyn Fn(&Tensor<f64>) -> _, b: &Tensor<f64>| Ok(b / a.stop_gradient());
///     custom_linear_solve(|x| Ok(a * x), &Tensor::scalar(1.0), solve, solve)
/// };
/// assert_eq!(grad(grad(halve)).call(Tensor::scalar(2.0))?.item()?, 0.25);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// Those of the closures; or if `b` has a tensor that is not of floats, or a closure does not return its types.
pub fn custom_linear_solve<P: Parameters>(
    operator: impl Fn(&P) -> Result<P>,
    b: &P,
    solve: impl Fn(Operator<'_, P>, &P) -> Result<P>,
    solve_transposed: impl Fn(Operator<'_, P>, &P) -> Result<P>,
) -> Result<P> {
    let (mut recorder, transposed) = (Recorder::default(), |y: &P| vjp(&operator, y)?.1.call(y));
    let solvers: [Operator<'_, P>; 3] =
        [&|b| solve(&operator, b), &operator, &|b| solve_transposed(&transposed, b)];
    record("custom_linear_solve", &mut recorder, b, &solvers)?;
    let Recorded { programs, captured } = recorder.finish()?;
    let system =
        LinearSolve { operator: programs[1].clone(), other: programs[2].pruned()?, is_transposed: false };
    apply(
        &Primitive::Call { body: programs[0].clone(), kind: CallKind::Solve(Arc::new(system)) },
        captured,
        b.clone(),
        b.clone(),
    )
}

/// The `x` with `residual(x) = 0`, as `solve(guess)` finds it.
///
/// Its derivatives by the tensors that `residual` captures come from the implicit function theorem, in either mode and to any
/// order. For those, `solve_linear(operator, b)` must solve with the residual's Jacobian at the root, and with its transpose.
/// The solvers are not differentiated. All three closures are recorded.
///
/// ```
/// use abaca_autograd::{Tensor, custom_root, fori_loop, grad};
///
/// let root = |a: &Tensor<f64>| {
///     let heron = |guess: &Tensor<f64>| fori_loop(30, guess.clone(), |_, x| Ok((&x + a / &x) * 0.5));
///     custom_root(|x| Ok(x * x - a), &Tensor::scalar(1.0), heron, |slope, b| Ok(b / slope(&b.ones_like())?))
/// };
/// assert_eq!(grad(root).call(Tensor::scalar(4.0))?.item()?, 0.25);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// As for [`custom_linear_solve`].
pub fn custom_root<P: Parameters>(
    residual: impl Fn(&P) -> Result<P>,
    guess: &P,
    solve: impl Fn(&P) -> Result<P>,
    solve_linear: impl Fn(Operator<'_, P>, &P) -> Result<P>,
) -> Result<P> {
    let mut recorder = Recorder::default();
    record("custom_root", &mut recorder, guess, &[&solve, &residual])?;
    recorder.record_like(&(guess.clone(), guess.clone()), |(x, b)| {
        custom_linear_solve(|v| Ok(jvp(&residual, &x, v)?.1), &b, &solve_linear, &solve_linear)
    })?;
    let Recorded { programs, captured } = recorder.finish()?;
    apply(&root(programs[0].clone(), &programs[1], &programs[2])?, captured, guess.clone(), guess.clone())
}
