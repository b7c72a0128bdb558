//! NumPy's archive of named arrays, compressed or not.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Entry, failure, npy, replace};
use crate::{AnyTensor, Result};

/// The most bytes that [`read`] unpacks from one archive: 64 GiB.
pub const MAX_UNPACKED: u64 = 1 << 36;

/// Reads the arrays of an `.npz` file, with their names, in the file's order. To read only some, use an
/// [`Archive`].
///
/// # Errors
/// If the file is missing or malformed, holds an array that is not of numbers, or would unpack to more than
/// [`MAX_UNPACKED`] bytes.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<(String, AnyTensor)>> {
    read_within(path, MAX_UNPACKED)
}

/// [`read`], with another limit on the unpacked bytes.
///
/// # Errors
/// As for [`read`].
pub fn read_within(path: impl AsRef<Path>, limit: u64) -> Result<Vec<(String, AnyTensor)>> {
    Archive::open(path)?.with_limit(limit).read_all()
}

/// Reads the bytes of an `.npz` file.
///
/// # Errors
/// As for [`read`].
pub fn from_bytes(bytes: &[u8]) -> Result<Vec<(String, AnyTensor)>> {
    Archive::new("npz", Cursor::new(bytes))?.read_all()
}

/// An `.npz` file whose arrays are read when they are asked for, as with `numpy.load`. The others may hold
/// anything, such as strings or objects.
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_autograd::files::npz::{self, Archive};
///
/// let folder = tempfile::tempdir()?;
/// let arrays = ["x", "y"].map(|name| (name.to_owned(), Tensor::from([1, 2]).into_any()));
/// npz::write(folder.path().join("data.npz"), &arrays)?;
///
/// let mut archive = Archive::open(folder.path().join("data.npz"))?;
/// assert_eq!(archive.names(), ["x", "y"]);
/// assert_eq!(archive.read("y")?.typed()?, Tensor::from([1, 2]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Archive<R = BufReader<File>> {
    source: String,
    zip: ZipArchive<R>,
    names: Vec<String>,
    sizes: Vec<u64>,
    limit: u64,
}

impl Archive {
    /// Reads a file's list of arrays.
    ///
    /// # Errors
    /// If it is missing or is no archive.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let source = path.as_ref().display();
        Self::new(&source, BufReader::new(File::open(&path).map_err(|error| failure(&source, error))?))
    }
}

impl<R: Read + Seek> Archive<R> {
    /// Reads the list of arrays from anywhere. Errors name the `source`.
    ///
    /// # Errors
    /// If it is no archive.
    pub fn new(source: impl Display, reader: R) -> Result<Self> {
        let mut zip = ZipArchive::new(reader).map_err(|error| failure(&source, error))?;
        let count = zip.len();
        let entry = |index| {
            let entry = zip.by_index_raw(index).map_err(|error| failure(&source, error))?;
            let name = String::from_utf8_lossy(entry.name_raw());
            Ok((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), entry.size()))
        };
        let (names, sizes) = (0..count).map(entry).collect::<Result<_>>()?;
        Ok(Self { source: source.to_string(), zip, names, sizes, limit: MAX_UNPACKED })
    }

    /// Sets the most bytes that one call unpacks. At first it is [`MAX_UNPACKED`].
    pub fn with_limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// The names of the arrays, in the file's order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Reads one array.
    ///
    /// # Errors
    /// If there is none of that name, or it is malformed, over the limit or not of numbers.
    pub fn read(&mut self, name: &str) -> Result<AnyTensor> {
        Ok(self.read_each([name])?.remove(0))
    }

    /// Reads some arrays, once it has checked that all together are within the limit.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn read_each(&mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<AnyTensor>> {
        let names: Vec<_> = names.into_iter().collect();
        let entries = self.read_entries(&names)?;
        entries.into_iter().zip(&names).map(|(entry, name)| self.real(name.as_ref(), entry)).collect()
    }

    fn real(&self, name: &str, entry: Entry) -> Result<AnyTensor> {
        entry.real().map_err(|error| failure(&self.source, format_args!("{name}.npy: {error}")))
    }

    /// [`read_each`](Self::read_each), for arrays that may be complex.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn read_entries(&mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Entry>> {
        let index = |name: &str| {
            let index = self.zip.index_for_name(&format!("{name}.npy"));
            let index = index.or_else(|| self.names.iter().position(|known| known == name));
            index.ok_or_else(|| failure(&self.source, format_args!("it has no array named `{name}`")))
        };
        let indices = names.into_iter().map(|name| index(name.as_ref())).collect::<Result<_>>()?;
        self.unpack(indices)
    }

    fn read_all(mut self) -> Result<Vec<(String, AnyTensor)>> {
        let entries = self.unpack((0..self.names.len()).collect())?;
        self.names
            .iter()
            .zip(entries)
            .map(|(name, entry)| Ok((name.clone(), self.real(name, entry)?)))
            .collect()
    }

    fn unpack(&mut self, indices: Vec<usize>) -> Result<Vec<Entry>> {
        let Self { source, zip, names, sizes, limit } = self;
        let total = indices.iter().map(|&index| sizes[index]).fold(0, u64::saturating_add);
        if total > *limit {
            return Err(failure(
                source,
                format_args!("it would unpack to {total} bytes, and the limit is {limit}"),
            ));
        }
        let mut read = |index: usize| {
            let mut entry = zip.by_index(index)?;
            let tensor = npy::read_from(&mut entry, sizes[index])?;
            // The checksum is tested when the entry's end is reached.
            io::copy(&mut entry.take(sizes[index]), &mut io::sink()).map(|_| tensor)
        };
        let named = |index: usize, error: io::Error| {
            let way_out = if error.kind() == io::ErrorKind::Unsupported {
                "; an `npz::Archive` reads the others"
            } else {
                ""
            };
            failure(&source, format_args!("{}.npy: {error}{way_out}", names[index]))
        };
        indices.into_iter().map(|index| read(index).map_err(|error| named(index, error))).collect()
    }
}

/// Writes an `.npz` file, as `numpy.savez` does.
///
/// # Errors
/// If the file cannot be written, or two arrays have one name.
pub fn write(path: impl AsRef<Path>, tensors: &[(String, AnyTensor)]) -> Result<()> {
    write_with(path.as_ref(), tensors, CompressionMethod::Stored)
}

/// Writes an `.npz` file, as `numpy.savez_compressed` does.
///
/// # Errors
/// As for [`write()`].
pub fn write_compressed(path: impl AsRef<Path>, tensors: &[(String, AnyTensor)]) -> Result<()> {
    write_with(path.as_ref(), tensors, CompressionMethod::Deflated)
}

/// [`write()`], for arrays that may be complex.
///
/// # Errors
/// As for [`write()`].
pub fn write_entries(path: impl AsRef<Path>, entries: &[(String, Entry)]) -> Result<()> {
    write_with(path.as_ref(), entries, CompressionMethod::Stored)
}

fn write_with(
    path: &Path,
    tensors: &[(String, impl Clone + Into<Entry>)],
    method: CompressionMethod,
) -> Result<()> {
    replace(path, |file| {
        let mut archive = ZipWriter::new(file);
        for (name, tensor) in tensors {
            archive.start_file(
                format!("{name}.npy"),
                SimpleFileOptions::default().compression_method(method).large_file(true),
            )?;
            npy::write_to(&mut archive, &tensor.clone().into())?;
        }
        archive.finish()?;
        Ok(())
    })
}
