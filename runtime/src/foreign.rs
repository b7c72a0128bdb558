//! Users' own kernels.

use std::sync::Arc;

use abaca_program::{ArrayType, Failure, Foreign, Primitive};

use super::Array;
use crate::error::ensure;
use crate::{Error, Result};

struct Kernel(Box<dyn Fn(Vec<Array>) -> Result<Vec<Array>> + Send + Sync>);

/// The primitive that runs `kernel` on arrays of the types `operands`, to give arrays of the types
/// `results`. The kernel may be given any strides.
pub fn foreign(
    name: &str,
    operands: Vec<ArrayType>,
    results: Vec<ArrayType>,
    kernel: impl Fn(Vec<Array>) -> Result<Vec<Array>> + Send + Sync + 'static,
) -> Primitive {
    Primitive::Foreign(Arc::new(Foreign {
        name: name.to_owned(),
        operands,
        results,
        kernel: Arc::new(Kernel(Box::new(kernel))),
    }))
}

pub(super) fn call(foreign: &Foreign, operands: Vec<Array>) -> Result<Vec<Array>> {
    if let Some(Failure(message)) = foreign.kernel.downcast_ref() {
        return Err(Error::invalid(&foreign.name, message));
    }
    let kernel = foreign
        .kernel
        .downcast_ref::<Kernel>()
        .ok_or_else(|| Error::invalid(&foreign.name, "its kernel was not made by `foreign`"))?;
    let results = kernel.0(operands)?;
    let listed = |types: &[ArrayType]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let types: Vec<_> = results.iter().map(Array::ty).collect();
    ensure!(
        types: types == foreign.results,
        &foreign.name,
        "the kernel returned ({}), not ({})",
        listed(&types),
        listed(&foreign.results)
    );
    Ok(results)
}
