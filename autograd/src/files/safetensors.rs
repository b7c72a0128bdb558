//! The safetensors format. Tensors stream to and from the file, so peak memory is near their size.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;

use abaca_scalar::DType;
use abaca_shape::Shape;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::{failure, malformed, open, read_elements, replace, write_elements};
use crate::{AnyTensor, Result};

/// The format's own limit on its header.
const LONGEST_HEADER: u64 = 100_000_000;

/// The format's name for each of [`DType::ALL`].
const DTYPES: [Dtype; 13] = {
    use Dtype::*;
    [BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64]
};

/// What a safetensors file holds.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// The tensors, by name.
    pub tensors: BTreeMap<String, AnyTensor>,
    /// Free text, by key.
    pub metadata: BTreeMap<String, String>,
}

/// Reads a file. Its data need not be aligned.
///
/// # Errors
/// If the file is missing, malformed or cut short, or has elements of a type that tensors do not.
pub fn read(path: impl AsRef<Path>) -> Result<Contents> {
    open(path.as_ref(), read_from)
}

/// Reads the bytes of a file.
///
/// # Errors
/// As for [`read`].
pub fn from_bytes(bytes: &[u8]) -> Result<Contents> {
    read_from(bytes, bytes.len() as u64).map_err(|error| failure("safetensors", error))
}

/// Writes a file.
///
/// # Errors
/// If the file cannot be written.
pub fn write(path: impl AsRef<Path>, contents: &Contents) -> Result<()> {
    replace(path.as_ref(), |file| write_to(file, contents))
}

/// The bytes of a file.
///
/// # Errors
/// If a tensor has no elements because it is being recorded.
pub fn to_bytes(contents: &Contents) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write_to(&mut bytes, contents).map(|()| bytes).map_err(|error| failure("safetensors", error))
}

fn read_from(mut source: impl Read, len: u64) -> io::Result<Contents> {
    let mut prefix = [0; 8];
    let header_len = source.read_exact(&mut prefix).map_or(u64::MAX, |()| u64::from_le_bytes(prefix));
    if header_len > LONGEST_HEADER.min(len.saturating_sub(8)) {
        return Err(malformed("it is not a safetensors file, or is cut short"));
    }
    let mut header = vec![0; header_len as usize];
    source.read_exact(&mut header)?;
    // Parsing checks that the tensors lie end to end and have the sizes of their shapes.
    let header: Metadata = serde_json::from_slice(&header)?;
    let (data_len, mut contents) = (len - 8 - header_len, Contents::default());
    if data_len != header.data_len() as u64 {
        return Err(malformed(format_args!(
            "it has {data_len} bytes of data, and its header describes {}",
            header.data_len()
        )));
    }
    for (name, info) in
        header.offset_keys().into_iter().filter_map(|name| header.info(&name).map(|info| (name, info)))
    {
        let dtype = DTYPES.iter().position(|&dtype| dtype == info.dtype).map(|position| DType::ALL[position]);
        let dtype = dtype.ok_or_else(|| {
            malformed(format_args!("{name}: elements of type {} are not supported", info.dtype))
        })?;
        let array = read_elements(&mut source, data_len, dtype, Shape::new(&info.shape).map_err(malformed)?)?;
        contents.tensors.insert(name, array.into());
    }
    contents
        .metadata
        .extend(header.metadata().iter().flatten().map(|(key, text)| (key.clone(), text.clone())));
    Ok(contents)
}

fn write_to(sink: &mut impl Write, contents: &Contents) -> io::Result<()> {
    // The widest elements go first, which aligns every tensor.
    let mut tensors: Vec<_> = contents.tensors.iter().collect();
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    let mut end = 0usize;
    let info = |&(name, tensor): &(&String, &AnyTensor)| {
        let start = end;
        end = start.saturating_add(tensor.shape().count().saturating_mul(tensor.dtype().size()));
        (
            name.clone(),
            TensorInfo {
                dtype: DTYPES[tensor.dtype() as usize],
                shape: tensor.shape().to_vec(),
                data_offsets: (start, end),
            },
        )
    };
    let metadata = (!contents.metadata.is_empty()).then(|| contents.metadata.clone().into_iter().collect());
    let header = Metadata::new(metadata, tensors.iter().map(info).collect()).map_err(malformed)?;
    // A JSON value sorts its keys, so equal contents give equal bytes.
    let mut header = serde_json::to_vec(&serde_json::to_value(&header)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    sink.write_all(&(header.len() as u64).to_le_bytes())?;
    sink.write_all(&header)?;
    tensors.into_iter().try_for_each(|(_, tensor)| write_elements(sink, tensor))
}
