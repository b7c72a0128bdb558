#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

pub use abaca_autograd::*;
pub use abaca_derive::AbacaParameters as Parameters;
pub use abaca_nn as nn;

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
