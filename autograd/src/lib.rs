#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// Lets the derive macro name this crate from within it.
extern crate self as abaca_autograd;

mod cache;
pub mod combinators;
mod error;
mod example;
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub mod files;
mod jaxpr;
pub mod parameters;
mod random;
mod samplers;
mod sparse;
mod tensor;
mod trace;
pub mod transform;

pub use abaca_derive::Parameters;
pub use abaca_kernels::Order;
pub use abaca_kernels::routine::cancel::cancellable;
pub use abaca_loops::forbid_machine_code;
pub use abaca_runtime::{self as runtime, Array, Stack, Value, compiler, eager, reference};
pub use abaca_scalar::{DType, Element, Op, Scalar, bf16, f16};
pub use abaca_shape::{Index, Triangle, s};
pub use cache::free_memory;
pub use error::{Error, Result};
pub use jaxpr::{Jaxpr, ReadError};
pub use parameters::Parameters;
pub use random::Rng;
pub use sparse::Csr;
pub use tensor::{
    At, AxisList, Bits, Boundary, Complex, ComplexOperand, Extents, Float, Indices, Integer, MatrixNorm,
    Number, Operand, Sliding, Summable, Tensor,
};
pub use trace::{AnyTensor, Gradients, Recorded, Recorder, Tensors};
pub use transform::{
    Compiled, Either, Function, Maybe, Stop, check_gradient, checkpoint, compile, cond, conjugate_gradients,
    custom_jvp, custom_linear_solve, custom_root, custom_vjp, fori_loop, grad, hessian, hvp, jacobian, jvp,
    newton, preconditioned_conjugate_gradients, scan, scan_reverse, switch, value_and_grad, vjp, vmap,
    while_loop,
};
