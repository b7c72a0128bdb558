//! Tensors in files: NumPy's formats behind the feature `npy`, and safetensors behind `safetensors`.
//!
//! A file is written beside its path and renamed once it is on disk, so it is replaced whole or not at all.

#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "npy")]
pub mod npz;
#[cfg(feature = "safetensors")]
pub mod safetensors;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read};
use std::path::Path;

use abaca_scalar::DType;
use abaca_shape::Shape;

use crate::{AnyTensor, Array, Error, Result};

fn failure(name: impl Display, why: impl Display) -> Error {
    Error::File { name: name.to_string(), why: why.to_string() }
}

fn malformed(why: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}

/// Reads a file, given its length.
fn open<T>(path: &Path, read: impl FnOnce(BufReader<File>, u64) -> io::Result<T>) -> Result<T> {
    let opened = File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
    opened
        .and_then(|(len, file)| read(BufReader::new(file), len))
        .map_err(|error| failure(path.display(), error))
}

fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&mut File>) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if path.exists() && !path.is_file() {
            return Err(malformed("it is not a regular file"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut partial = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::new(partial.as_file_mut());
        write(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        partial.persist(&path)?;
        Ok(())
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
