//! The module `abaca._native`. `abaca/_native.pyi` has its types for Python.

mod buffers;
#[cfg(unix)]
mod interrupt;
mod plan;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(
    abaca,
    Error,
    PyRuntimeError,
    "A function that Abaca cannot run, or a run that failed."
);

fn error(cause: impl ToString) -> PyErr {
    Error::new_err(cause.to_string())
}

/// A Python user never sees the text, so the error leaves out the position in it.
fn read(text: &str) -> PyResult<abaca_jaxpr::Jaxpr> {
    abaca_jaxpr::read(text).map_err(|cause| error(cause.message))
}

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{Error, plan::Plan};

    #[pymodule_export]
    const IGNORED: &[&str] = abaca_jaxpr::IGNORED;

    /// The bytes that go before a text in an exported file, once it is known that the text can be read.
    #[pyfunction]
    fn header(py: Python<'_>, text: &str) -> PyResult<Vec<u8>> {
        py.detach(|| super::read(text))?;
        abaca_jaxpr::file::header(text.len()).map_err(super::error)
    }
}
