//! The safetensors format. Tensors stream to and from the file, so peak memory is near their size.
//!
//! An 8-bit float is read as a `bf16`, which holds it exactly. A path that ends in `.json` names the index of a
//! sharded model, such as `model.safetensors.index.json`.

mod eight_bits;
mod listing;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use safetensors::tensor::{Dtype, Metadata, TensorInfo};

pub use self::listing::{Listing, Stored, open, open_bytes};
use super::{failure, malformed, replace, write_elements};
use crate::{AnyTensor, Result};

/// The format's own limit on its header.
const LONGEST_HEADER: u64 = 100_000_000;
/// The header's key for the metadata, which no tensor can have.
const METADATA: &str = "__metadata__";

/// The format's name for each of [`DType::ALL`](crate::DType::ALL).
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

/// Reads every tensor of a file. Its data need not be aligned. To read only some, use [`open`].
///
/// # Errors
/// If the file is missing, malformed or cut short, or has elements of a type that tensors do not.
pub fn read(path: impl AsRef<Path>) -> Result<Contents> {
    open(path)?.read()
}

/// Reads the bytes of a file.
///
/// # Errors
/// As for [`read`].
pub fn from_bytes(bytes: &[u8]) -> Result<Contents> {
    open_bytes(bytes)?.read()
}

/// Writes a file.
///
/// # Errors
/// If the file cannot be written, or could not be read again: a tensor is named `__metadata__`, or the names
/// and the metadata take over 100 MB.
pub fn write(path: impl AsRef<Path>, contents: &Contents) -> Result<()> {
    replace(path.as_ref(), |file| write_to(file, contents))
}

/// The bytes of a file.
///
/// # Errors
/// If they could not be read again, or a tensor has no elements because it is being recorded.
pub fn to_bytes(contents: &Contents) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write_to(&mut bytes, contents).map(|()| bytes).map_err(|error| failure(listing::UNNAMED, error))
}

fn write_to(sink: &mut impl Write, contents: &Contents) -> io::Result<()> {
    if contents.tensors.contains_key(METADATA) {
        return Err(malformed(format_args!(
            "the format reserves the name `{METADATA}`; give the tensor another"
        )));
    }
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
    if header.len() as u64 > LONGEST_HEADER {
        let bytes = header.len();
        return Err(malformed(format_args!(
            "its header would have {bytes} bytes, and the format allows {LONGEST_HEADER}"
        )));
    }
    sink.write_all(&(header.len() as u64).to_le_bytes())?;
    sink.write_all(&header)?;
    tensors.into_iter().try_for_each(|(_, tensor)| write_elements(sink, tensor))
}
