//! NumPy's file of one array, in either byte order and either order of axes.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use abaca_scalar::DType;
use abaca_shape::{Axes, Shape};
use npyz::{Endianness, NpyHeader, Order, WriterBuilder};

use super::{Entry, failure, malformed, read_elements, replace, write_elements};
use crate::{AnyTensor, Result};

/// NumPy's name for an element type, without the byte order. It has none for `bf16`, so it saves JAX's as
/// two raw bytes.
fn code(dtype: DType, is_complex: bool) -> String {
    let kind = match dtype {
        _ if is_complex => return format!("c{}", 2 * dtype.size()),
        DType::BF16 => 'V',
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

/// Reads an `.npy` file.
///
/// # Errors
/// If the file is missing, malformed or cut short, or its elements are not of a type that tensors have.
pub fn read(path: impl AsRef<Path>) -> Result<AnyTensor> {
    read_entry(&path)?.real().map_err(|error| failure(path.as_ref().display(), error))
}

/// Reads an `.npy` file whose elements may be complex.
///
/// ```
/// use abaca_autograd::files::npy;
/// use abaca_autograd::{Complex, Tensor};
///
/// let (folder, z) = (tempfile::tempdir()?, Complex::new(Tensor::from([1.0, 2.0]), 3.0)?);
/// npy::write_entry(folder.path().join("z.npy"), &(&z).into())?;
/// assert_eq!(npy::read_entry(folder.path().join("z.npy"))?.complex()?, z);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// As for [`read`].
pub fn read_entry(path: impl AsRef<Path>) -> Result<Entry> {
    let read = |file: File| read_from(&mut BufReader::new(&file), file.metadata()?.len());
    File::open(&path).and_then(read).map_err(|error| failure(path.as_ref().display(), error))
}

/// Reads the bytes of an `.npy` file.
///
/// # Errors
/// As for [`read`].
pub fn from_bytes(mut bytes: &[u8]) -> Result<AnyTensor> {
    let len = bytes.len() as u64;
    read_from(&mut bytes, len)
        .map_err(|error| failure("npy", error))?
        .real()
        .map_err(|error| failure("npy", error))
}

/// Writes an `.npy` file.
///
/// # Errors
/// If the file cannot be written.
pub fn write(path: impl AsRef<Path>, tensor: &AnyTensor) -> Result<()> {
    write_entry(path, &tensor.clone().into())
}

/// Writes an `.npy` file whose elements may be complex.
///
/// # Errors
/// If the file cannot be written, or complex elements are not pairs of `f32` or `f64`.
pub fn write_entry(path: impl AsRef<Path>, entry: &Entry) -> Result<()> {
    replace(path.as_ref(), |file| write_to(file, entry))
}

pub(super) fn read_from(source: &mut impl Read, len: u64) -> io::Result<Entry> {
    let bytes = header_bytes(source)?;
    let header = NpyHeader::from_reader(&bytes[..])?;
    let described = header.dtype();
    let unsupported = || {
        io::Error::new(
            io::ErrorKind::Unsupported,
            format!("elements of type {} are not supported", described.descr()),
        )
    };
    let npyz::DType::Plain(ty) = &described else { return Err(unsupported()) };
    let (dtype, is_complex) = (DType::ALL.map(|dtype| (dtype, false)).into_iter())
        .chain([(DType::F32, true), (DType::F64, true)])
        .find(|&(dtype, is_complex)| Some(&*code(dtype, is_complex)) == ty.to_string().get(1..))
        .ok_or_else(unsupported)?;
    let mut extents = header
        .shape()
        .iter()
        .map(|&extent| usize::try_from(extent).map_err(malformed))
        .collect::<io::Result<Axes>>()?;
    let mut order: Axes = (0..extents.len()).collect();
    if header.order() == Order::Fortran {
        extents.reverse();
        order.reverse();
    }
    if is_complex {
        order.push(extents.len());
        extents.push(2);
    }
    let mut array = read_elements(
        source,
        len.saturating_sub(bytes.len() as u64),
        dtype,
        Shape::new(&extents).map_err(malformed)?,
    )?;
    if ty.endianness() == Endianness::Big {
        array.fresh().2.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    let layout = array.layout().transpose(&order).map_err(malformed)?;
    Ok(Entry { tensor: array.view(layout).into(), is_complex })
}

/// Reads the header, if it is as small and plain as that of an array of numbers. The parser trusts its
/// input with memory, recursion and arithmetic.
fn header_bytes(source: &mut impl Read) -> io::Result<Vec<u8>> {
    const LONGEST: usize = 1 << 12;
    let mut bytes = vec![0; 12];
    source
        .read_exact(&mut bytes)
        .ok()
        .filter(|()| bytes.starts_with(b"\x93NUMPY"))
        .ok_or_else(|| malformed("it is not an .npy file"))?;
    let start = if bytes[6] == 1 { 10 } else { 12 };
    let len = bytes[8..start].iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
    if !(2..=LONGEST).contains(&len) {
        return Err(malformed(format_args!("its header has {len} bytes")));
    }
    bytes.resize(start + len, 0);
    source.read_exact(&mut bytes[12..])?;
    let text = String::from_utf8_lossy(&bytes[start..]);
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let size = numbers.try_fold(1u64, |size, digits| size.checked_mul(digits.parse::<u64>().ok()?.max(1)));
    if size.is_none() || text.matches(['(', '[', '{']).count() > 2 {
        return Err(malformed("its header does not describe an array of numbers that fits in memory"));
    }
    Ok(bytes)
}

pub(super) fn write_to(sink: &mut impl Write, &Entry { ref tensor, is_complex }: &Entry) -> io::Result<()> {
    if is_complex && !(tensor.shape().ends_with(&[2]) && matches!(tensor.dtype(), DType::F32 | DType::F64)) {
        return Err(malformed(format_args!("{} is not pairs of f32 or f64", tensor.ty())));
    }
    let (code, rank) = (code(tensor.dtype(), is_complex), tensor.shape().rank() - usize::from(is_complex));
    let ty =
        format!("{}{code}", if tensor.dtype().size() == 1 { '|' } else { '<' }).parse().map_err(malformed)?;
    let shape: Vec<_> = tensor.shape()[..rank].iter().map(|&extent| extent as u64).collect();
    npyz::WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(ty))
        .shape(&shape)
        .writer(&mut *sink)
        .write_header_only()?;
    write_elements(sink, tensor)
}
