//! The module `abaca._native`. `abaca/_native.pyi` has its types for Python.

#[cfg(unix)]
mod interrupt;
mod plan;
mod xla;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(abaca, Error, PyRuntimeError, "A function that Abaca cannot run.");

fn error(cause: impl ToString) -> PyErr {
    Error::new_err(cause.to_string())
}

/// A Python user never sees the text, so the error leaves out the position in it.
fn read(text: &str) -> PyResult<abaca_jaxpr::Jaxpr> {
    abaca_jaxpr::read(text).map_err(|cause| error(cause.message))
}

#[pymodule(name = "_native")]
mod native {
    use std::collections::HashMap;
    use std::ptr::null;

    use pyo3::ffi::PyCapsule_New;
    use pyo3::prelude::*;

    use crate::plan::{STATE_INFO, STATE_TYPE, execute, instantiate};

    #[pymodule_export]
    use super::{Error, plan::Plan};

    #[pymodule_export]
    const IGNORED: &[&str] = abaca_jaxpr::IGNORED;

    /// What `jax.ffi.register_ffi_type` takes, and what `register_ffi_target` does.
    #[pyfunction]
    fn registration(py: Python<'_>) -> PyResult<[HashMap<&str, Bound<'_, PyAny>>; 2]> {
        let capsule = |pointer: *const ()| {
            // SAFETY: each pointer is to a static or a function, so it stays valid and needs no destructor.
            unsafe {
                Bound::from_owned_ptr_or_err(py, PyCapsule_New(pointer.cast_mut().cast(), null(), None))
            }
        };
        Ok([
            [
                ("type_id", capsule(STATE_TYPE.as_ptr().cast())?),
                ("type_info", capsule((&raw const STATE_INFO).cast())?),
            ]
            .into(),
            [("instantiate", capsule(instantiate as _)?), ("execute", capsule(execute as _)?)].into(),
        ])
    }

    /// Raises the exception of the signal that stopped a plan, if one did.
    #[pyfunction]
    fn take_interrupt(_py: Python<'_>) -> PyResult<()> {
        #[cfg(unix)]
        crate::interrupt::take(_py)?;
        Ok(())
    }

    /// The bytes that go before a text in an exported file, once it is known that the text can be read.
    #[pyfunction]
    fn header(py: Python<'_>, text: &str) -> PyResult<Vec<u8>> {
        py.detach(|| super::read(text))?;
        abaca_jaxpr::file::header(text.len()).map_err(super::error)
    }
}
