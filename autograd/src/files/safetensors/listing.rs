//! What a file holds, to be read one tensor at a time.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::{Component, Path};
use std::sync::{Arc, Mutex, PoisonError};

use abaca_scalar::{DType, bf16};
use abaca_shape::Shape;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{Contents, DTYPES, LONGEST_HEADER, eight_bits};
use crate::files::{failure, malformed, read_elements};
use crate::{AnyTensor, Array, Result};

/// What errors call a file that came as bytes.
pub(super) const UNNAMED: &str = "safetensors";

/// The header of a file, or of all the shards of a model.
#[derive(Clone, Debug, Default)]
pub struct Listing<'a> {
    /// The tensors, by name.
    pub tensors: BTreeMap<String, Stored<'a>>,
    /// Free text, by key.
    pub metadata: BTreeMap<String, String>,
}

/// A tensor that has not been read. It keeps its file open, so a save over that path does not change it.
#[derive(Clone)]
pub struct Stored<'a>(Result<Place<'a>>);

#[derive(Clone)]
struct Place<'a> {
    source: Arc<Source<dyn Bytes + 'a>>,
    name: String,
    info: TensorInfo,
}

trait Bytes: Read + Seek + Send {}

impl<T: Read + Seek + Send> Bytes for T {}

struct Source<B: ?Sized> {
    name: String,
    /// Where the header ends.
    data_start: u64,
    bytes: Mutex<B>,
}

/// Reads only the header of a file, or the headers of an index's shards.
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_autograd::files::safetensors::{self, Contents};
///
/// let folder = tempfile::tempdir()?;
/// let tensors = ["a", "b"].map(|name| (name.to_owned(), Tensor::from([1, 2]).into_any())).into();
/// safetensors::write(folder.path().join("two"), &Contents { tensors, ..Contents::default() })?;
///
/// let b = safetensors::open(folder.path().join("two"))?.tensors["b"].read()?;
/// assert_eq!(b.typed()?, Tensor::from([1, 2]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// If the file is missing, malformed or cut short. For a shard, that is an error only when one of its tensors
/// is asked for.
pub fn open(path: impl AsRef<Path>) -> Result<Listing<'static>> {
    let path = path.as_ref();
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        open_index(path).map_err(|error| failure(path.display(), error))
    } else {
        open_file(path)
    }
}

/// [`open`] for the bytes of a file.
///
/// # Errors
/// If they are malformed or cut short.
pub fn open_bytes<'a>(bytes: impl AsRef<[u8]> + Send + 'a) -> Result<Listing<'a>> {
    list(UNNAMED.into(), Cursor::new(bytes))
}

fn open_file(path: &Path) -> Result<Listing<'static>> {
    let file = File::open(path).map_err(|error| failure(path.display(), error))?;
    list(path.display().to_string(), BufReader::new(file))
}

/// An index is JSON whose `weight_map` names the file beside it that holds each tensor.
fn open_index(path: &Path) -> io::Result<Listing<'static>> {
    let index: serde_json::Value =
        serde_json::from_str(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?;
    let files = index["weight_map"]
        .as_object()
        .ok_or_else(|| malformed("it is no index of shards: it has no `weight_map`"))?;
    let (mut shards, mut whole) = (BTreeMap::new(), Listing::default());
    for (name, file) in files {
        let is_within = |file: &&str| {
            Path::new(file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let Some(file) = file.as_str().filter(is_within) else {
            return Err(malformed(format_args!(
                "`{name}` is in {file}, which is no file in the index's folder"
            )));
        };
        let file = path.with_file_name(file);
        let place = shards
            .entry(file.clone())
            .or_insert_with(|| open_file(&file))
            .as_mut()
            .map_err(|error| error.clone());
        let absent =
            || failure(file.display(), format_args!("it lacks `{name}`, which its index says that it has"));
        whole.tensors.insert(
            name.clone(),
            Stored(place.and_then(|shard| shard.tensors.remove(name).ok_or_else(absent)?.0)),
        );
    }
    whole.metadata.extend(shards.into_values().flatten().flat_map(|shard| shard.metadata));
    Ok(whole)
}

fn list<'a>(name: String, mut bytes: impl Bytes + 'a) -> Result<Listing<'a>> {
    let (header, data_start) = read_header(&mut bytes).map_err(|error| failure(&name, error))?;
    let source: Arc<Source<dyn Bytes + 'a>> = Arc::new(Source { name, data_start, bytes: Mutex::new(bytes) });
    let stored = |(name, info): (String, &TensorInfo)| {
        (name.clone(), Stored(Ok(Place { source: source.clone(), name, info: info.clone() })))
    };
    Ok(Listing {
        tensors: header.tensors().into_iter().map(stored).collect(),
        metadata: header.metadata().clone().into_iter().flatten().collect(),
    })
}

/// The header, and where it ends.
fn read_header(source: &mut impl Bytes) -> io::Result<(Metadata, u64)> {
    let (len, mut prefix) = (source.seek(SeekFrom::End(0))?, [0; 8]);
    source.rewind()?;
    let header_len = source.read_exact(&mut prefix).map_or(u64::MAX, |()| u64::from_le_bytes(prefix));
    if header_len > LONGEST_HEADER.min(len.saturating_sub(8)) {
        return Err(malformed("it is not a safetensors file, or is cut short"));
    }
    let mut header = vec![0; header_len as usize];
    source.read_exact(&mut header)?;
    // Parsing checks that the tensors lie end to end and have the sizes of their shapes.
    let header: Metadata = serde_json::from_slice(&header)?;
    let (found, described) = (len - 8 - header_len, header.data_len() as u64);
    if found != described {
        return Err(malformed(format_args!(
            "it has {found} bytes of data, and its header describes {described}"
        )));
    }
    Ok((header, 8 + header_len))
}

impl Listing<'_> {
    /// Reads every tensor.
    ///
    /// # Errors
    /// As for [`Stored::read`].
    pub fn read(self) -> Result<Contents> {
        let tensors = self.tensors.into_iter().map(|(name, stored)| Ok((name, stored.read()?)));
        Ok(Contents { tensors: tensors.collect::<Result<_>>()?, metadata: self.metadata })
    }
}

impl<'a> Stored<'a> {
    /// The extent of each axis.
    ///
    /// # Errors
    /// If its shard could not be opened.
    pub fn shape(&self) -> Result<&[usize]> {
        Ok(&self.place()?.info.shape)
    }

    /// Reads it.
    ///
    /// # Errors
    /// If its file cannot be read, or its elements are of a type that tensors do not have.
    pub fn read(&self) -> Result<AnyTensor> {
        let place = self.place()?;
        let named = |error| failure(&place.source.name, format_args!("`{}`: {error}", place.name));
        place.read().map(AnyTensor::from).map_err(named)
    }

    fn place(&self) -> Result<&Place<'a>> {
        self.0.as_ref().map_err(Clone::clone)
    }
}

impl Place<'_> {
    fn read(&self) -> io::Result<Array> {
        let TensorInfo { dtype, ref shape, data_offsets: (start, end) } = self.info;
        let shape = Shape::new(shape).map_err(malformed)?;
        let read = |dtype| {
            let mut bytes = self.source.bytes.lock().unwrap_or_else(PoisonError::into_inner);
            bytes.seek(SeekFrom::Start(self.source.data_start + start as u64))?;
            read_elements(&mut &mut *bytes, (end - start) as u64, dtype, shape.clone())
        };
        if let Some(position) = DTYPES.iter().position(|&known| known == dtype) {
            return read(DType::ALL[position]);
        }
        let values = eight_bits::values(dtype).ok_or_else(|| {
            malformed(format_args!(
                "elements of type {dtype} are not supported; `open` and `Weights` can leave it out"
            ))
        })?;
        let (narrow, mut wide) =
            (read(DType::U8)?, Array::allocate(DType::BF16, shape.clone()).map_err(malformed)?);
        let elements = wide.fresh().2.as_chunks_mut::<{ size_of::<bf16>() }>().0.iter_mut();
        elements
            .zip(narrow.bytes().map_err(malformed)?)
            .for_each(|(wide, &byte)| *wide = values[usize::from(byte)].to_le_bytes());
        Ok(wide)
    }
}

impl fmt::Debug for Stored<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(Place { info, .. }) => write!(f, "{}{:?}", info.dtype, info.shape),
            Err(error) => write!(f, "({error})"),
        }
    }
}
