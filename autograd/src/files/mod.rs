//! Tensors in files: NumPy's formats behind the feature `npy`, and safetensors behind `safetensors`.
//!
//! A file is written beside its path and renamed once it is on disk, so it is replaced whole or not at all.
//! The folder is then synced, so the new file outlasts a power cut. On Unix it has the old one's mode, and its
//! owner unless the system forbids that.

#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "npy")]
pub mod npz;
#[cfg(feature = "safetensors")]
pub mod safetensors;

use std::fmt::Display;
use std::io::{self, BufWriter, Read};
use std::path::Path;

use abaca_scalar::DType;
use abaca_shape::Shape;
use atomic_write_file::AtomicWriteFile;

use crate::error::ensure;
use crate::{AnyTensor, Array, Complex, Error, Float, Result};

/// An array of one of NumPy's files, which may be complex.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The elements. Complex ones are as [`Complex::interleaved`] has them.
    pub tensor: AnyTensor,
    /// Whether they are complex.
    pub is_complex: bool,
}

impl Entry {
    /// The tensor.
    ///
    /// # Errors
    /// If it is complex.
    pub fn real(self) -> Result<AnyTensor> {
        ensure!(types: !self.is_complex, "read", "the elements are complex; read the array as an `Entry`");
        Ok(self.tensor)
    }

    /// The complex tensor. A real one gets zeros for its imaginary parts.
    ///
    /// # Errors
    /// If its parts are not `T`s.
    pub fn complex<T: Float>(self) -> Result<Complex<T>> {
        let tensor = self.tensor.typed()?;
        if self.is_complex { Complex::from_interleaved(&tensor) } else { Ok(tensor.into()) }
    }
}

impl From<AnyTensor> for Entry {
    fn from(tensor: AnyTensor) -> Self {
        Self { tensor, is_complex: false }
    }
}

impl<T: Float> From<&Complex<T>> for Entry {
    fn from(z: &Complex<T>) -> Self {
        Self { tensor: z.interleaved().into_any(), is_complex: true }
    }
}

fn failure(name: impl Display, why: impl Display) -> Error {
    Error::File { name: name.to_string(), why: why.to_string() }
}

fn malformed(why: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<AtomicWriteFile>) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        // A link stays, and the file that it leads to is replaced.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if path.exists() && !path.is_file() {
            return Err(malformed("it is not a regular file"));
        }
        let mut writer = BufWriter::new(AtomicWriteFile::open(path)?);
        write(&mut writer)?;
        writer.into_inner()?.commit()
    };
    attempt().map_err(|error| failure(path.display(), error))
}

/// Reads row-major elements, of which the source has `available` bytes.
fn read_elements(source: &mut impl Read, available: u64, dtype: DType, shape: Shape) -> io::Result<Array> {
    let bytes = shape.count().saturating_mul(dtype.size());
    if bytes as u64 > available {
        return Err(malformed(format_args!(
            "it is cut short: {dtype}{shape} needs {bytes} bytes, and {available} are left"
        )));
    }
    let mut array = Array::allocate(dtype, shape).map_err(malformed)?;
    let elements = &mut array.fresh().2[..bytes];
    source.read_exact(elements)?;
    if dtype == DType::Bool {
        elements.iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
    }
    Ok(array)
}

fn write_elements(sink: &mut impl io::Write, tensor: &AnyTensor) -> io::Result<()> {
    let array = tensor.array().and_then(|array| array.clone().into_contiguous()).map_err(malformed)?;
    sink.write_all(array.contiguous_bytes().map_err(malformed)?.unwrap_or_default())
}
