//! Arrays pass to and from Python by its buffer protocol, with no copy.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;

use abaca_autograd::Array;
use abaca_program::ArrayType;
use abaca_shape::Layout;
use abaca_storage::Buffer;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::error;

/// The row-major elements of a Python object, which keeps them in place until this is dropped.
///
/// `pyo3::buffer` refuses an array of rank 0, and asks for a format, which NumPy has none of for `bf16`.
pub struct Loan<'py> {
    /// Boxed, because an exporter may point into the struct itself.
    view: Box<ffi::Py_buffer>,
    /// Holding this clone keeps a plan from taking the memory for an output.
    buffer: Arc<Buffer>,
    _attached: Python<'py>,
}

impl<'py> Loan<'py> {
    pub fn new(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let mut view = Box::new(MaybeUninit::uninit());
        // SAFETY: `object` is alive, and `view` has room for the struct.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), view.as_mut_ptr(), ffi::PyBUF_C_CONTIGUOUS) }
            != 0
        {
            return Err(PyErr::fetch(object.py()));
        }
        // SAFETY: the call succeeded, so it filled the struct.
        let view: Box<ffi::Py_buffer> = unsafe { view.assume_init() };
        let buffer = match view.len as usize {
            0 => Buffer::default(),
            // SAFETY: a contiguous view is `len` bytes at `buf`. `drop` releases them only when `self.buffer`
            // has no other clone, and that clone keeps every other from writing.
            len => unsafe { Buffer::borrowed(slice::from_raw_parts(view.buf.cast(), len)) },
        };
        Ok(Self { view, buffer: buffer.into(), _attached: object.py() })
    }

    /// The elements as an array. They are copied only if they are not aligned.
    pub fn array(&self, ty: &ArrayType) -> PyResult<Array> {
        let bytes = self.buffer.bytes();
        if bytes.len() != ty.bytes() {
            return Err(error(format_args!("{} bytes are not an array of type {ty}", bytes.len())));
        }
        let buffer = if bytes.as_ptr().addr().is_multiple_of(ty.dtype.size()) {
            self.buffer.clone()
        } else {
            Buffer::from_slice(bytes).map_err(error)?.into()
        };
        Array::new(ty.dtype, Layout::contiguous(ty.shape.clone()), buffer).map_err(error)
    }

    /// Where the elements start, if an array still holds them.
    pub fn lent(&self) -> Option<*const u8> {
        (Arc::strong_count(&self.buffer) > 1).then(|| self.buffer.bytes().as_ptr())
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if self.lent().is_none() {
            // SAFETY: `new` filled the view, no array reads it any more, and `'py` shows the thread attached.
            unsafe { ffi::PyBuffer_Release(&raw mut *self.view) };
        }
    }
}

/// The bytes of a dense array, for NumPy to read.
#[pyclass(frozen, module = "abaca._native")]
pub struct Elements(pub Array);

#[pymethods]
impl Elements {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes =
            this.get().0.contiguous_bytes().map_err(error)?.ok_or_else(|| error("it is not dense"))?;
        let (start, len, read_only) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as isize, 1);
        // SAFETY: Python gives a `view` to fill. It keeps `this` alive, and so the bytes, which nothing writes.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len, read_only, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
