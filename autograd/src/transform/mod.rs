//! Functions from functions to functions: derivatives, batching, checkpoints and compiled replay.
//!
//! They take any [`Function`] and return one, so they compose in any order and to any depth.
//!
//! ```
//! use abaca_autograd::{Result, Tensor, compile, grad, vmap};
//!
//! fn cube(x: &Tensor<f64>) -> Result<Tensor<f64>> {
//!     Ok(x * x * x)
//! }
//!
//! let curvatures = compile(vmap(grad(grad(cube))));
//! assert_eq!(curvatures.call(Tensor::from([1.0, 2.0]))?.to_vec()?, [6.0, 12.0]);
//! # Ok::<(), abaca_autograd::Error>(())
//! ```

mod batch;
mod check;
mod compile;
mod control;
mod custom;
mod either;
mod forward;
mod function;
mod implicit;
mod jacobian;
mod plans;
mod reverse;
mod solvers;

pub use batch::{Vmap, vmap};
pub use check::check_gradient;
pub use compile::{Compile, Compiled, Updated, compile};
pub(crate) use control::scanned;
pub use control::{cond, fori_loop, scan, scan_reverse, switch, while_loop};
pub use custom::{Checkpoint, checkpoint, custom_jvp, custom_vjp};
pub use either::{Either, Maybe};
pub use forward::{hvp, jvp};
pub use function::{
    Argument, Arguments, Boxed, Call1, Call2, Call3, Call4, Call5, Call6, Call7, Call8, Function, Transformed,
};
pub use implicit::{Operator, custom_linear_solve, custom_root};
pub use jacobian::{Jacobian, hessian, jacobian};
pub(crate) use plans::free_plans;
pub use reverse::{Grad, Pullback, ValueAndGrad, grad, value_and_grad, vjp};
pub use solvers::{Stop, conjugate_gradients, newton, preconditioned_conjugate_gradients};

use std::sync::Arc;

use abaca_program::{Emit, Primitive, Program, Type};

use crate::parameters::{flatten, listed, refilled};
use crate::{AnyTensor, Error, Parameters, Recorder, Result, Tensors};

/// The types of a value's tensors.
pub(crate) fn types_of(value: &impl Parameters) -> Vec<Type> {
    listed(value, |_, tensor| Some(tensor.ty()))
}

impl Recorder {
    /// Records `function` on a value that is like `argument`, but whose tensors stand only for their
    /// types. Returns what the function did, as a pattern for its results.
    ///
    /// # Errors
    /// Those of `function`, or if recordings nest too deep.
    pub fn record_like<A: Parameters, R: Parameters>(
        &mut self,
        argument: &A,
        function: impl FnOnce(A) -> Result<R>,
    ) -> Result<R> {
        let mut result = None;
        self.record(&types_of(argument), |symbols| {
            Ok(result.insert(function(refilled(argument.clone(), symbols))?).tensors())
        })?;
        result.ok_or_else(|| Error::invalid("record", "the function was not called"))
    }

    /// Records one function.
    pub(crate) fn trace<A: Parameters, R: Parameters>(
        mut self,
        argument: &A,
        function: impl FnOnce(A) -> Result<R>,
    ) -> Result<Traced<R>> {
        let result = self.record_like(argument, function)?;
        let mut recorded = self.finish()?;
        Ok(Traced { program: recorded.programs.swap_remove(0), captured: recorded.captured, result })
    }
}

/// One recorded function.
#[derive(Clone)]
pub(crate) struct Traced<R> {
    /// Takes the captured tensors, then the argument's.
    pub program: Arc<Program>,
    pub captured: Vec<AnyTensor>,
    /// What it returned, with tensors that stand for types.
    pub result: R,
}

/// Records a function whose program runs once.
pub(crate) fn trace<A: Parameters, R: Parameters>(
    argument: &A,
    function: impl FnOnce(A) -> Result<R>,
) -> Result<Traced<R>> {
    Recorder::default().trace(argument, function)
}

/// Applies a primitive to some tensors and then those of `argument`. Its results take the places of
/// the tensors of `result`.
pub(crate) fn apply<R: Parameters>(
    primitive: &Primitive,
    first: Vec<AnyTensor>,
    mut argument: impl Parameters,
    result: R,
) -> Result<R> {
    let operands = first.into_iter().chain(flatten(&mut argument)).collect();
    Ok(refilled(result, Tensors.emit(primitive, operands)?))
}

impl<R: Parameters> Traced<R> {
    /// Does again what a function of no arguments did.
    pub fn replay(&self) -> Result<R> {
        self.call(Vec::new())
    }

    /// Does again what the function did, on the tensors of another argument.
    pub fn call(&self, arguments: Vec<AnyTensor>) -> Result<R> {
        let results = self.program.eval(&mut Tensors, [&self.captured[..], &arguments].concat())?;
        Ok(refilled(self.result.clone(), results))
    }
}
