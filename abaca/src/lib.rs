#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// The executors, the compiler and the recorder are left to those who use `abaca-autograd` itself.
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub use abaca_autograd::files;
pub use abaca_autograd::parameters::Parameters;
pub use abaca_autograd::{
    AnyTensor, At, AxisList, Bits, Boundary, Compiled, Complex, ComplexOperand, Csr, DType, Either, Element,
    Error, Extents, Float, Function, Gradients, Index, Indices, Integer, Jaxpr, MatrixNorm, Maybe, Number,
    Op, Operand, Order, ReadError, Result, Rng, Scalar, Sliding, Stop, Summable, Tensor, Triangle, bf16,
    cancellable, check_gradient, checkpoint, combinators, compile, cond, conjugate_gradients, custom_jvp,
    custom_linear_solve, custom_root, custom_vjp, f16, forbid_machine_code, fori_loop, free_memory, grad,
    hessian, hvp, jacobian, newton, parameters, preconditioned_conjugate_gradients, s, scan, scan_reverse,
    switch, transform, value_and_grad, vjp, vmap, while_loop,
};
pub use abaca_derive::AbacaParameters as Parameters;
pub use abaca_nn as nn;

/// The result of `function` at `argument`, and its derivative in the direction `tangent`.
///
/// The function is recorded, so it must branch and loop on values with `cond` and `while_loop`. As for [`grad`], write a
/// closure's parameter type out.
///
/// ```
/// use abaca::prelude::*;
///
/// let cube = |x: &Tensor<f64>| x.powi(3);
/// let (slope, curvature) = jvp(grad(cube), &Tensor::scalar(1.0), &Tensor::scalar(1.0))?;
/// assert_eq!((slope.item()?, curvature.item()?), (3.0, 6.0));
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
/// Those of `function`; or if `tangent` does not have the argument's types, or something has no derivative.
pub fn jvp<P: Parameters, R: Parameters>(
    function: impl Function<(P,), Output = R>,
    argument: &P,
    tangent: &P,
) -> Result<(R, R)> {
    abaca_autograd::jvp(|argument| function.consume((argument.clone(),)), argument, tangent)
}

/// How many threads a call may use. No setting changes a result.
pub mod threads {
    pub use abaca_threads::{available, set_limit, with_limit};
}

/// The freed memory and the plans that are kept for reuse.
pub mod memory {
    pub use abaca_autograd::free_memory;
    pub use abaca_storage::pool::{limit, set_limit};
}

/// What most programs use: `use abaca::prelude::*`.
pub mod prelude {
    pub use crate::transform::{Call1, Call2, Call3, Call4, Call5, Call6, Call7, Call8};
    pub use crate::{
        Compiled, Complex, Error, Function, Indices, Parameters, Result, Rng, Tensor, Triangle, bf16,
        checkpoint, compile, cond, custom_jvp, custom_vjp, f16, fori_loop, grad, hessian, hvp, jacobian, jvp,
        memory, nn, s, scan, scan_reverse, switch, threads, value_and_grad, vjp, vmap, while_loop,
    };
}
