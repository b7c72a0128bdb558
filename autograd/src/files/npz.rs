//! NumPy's archive of named arrays, compressed or not.

use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{failure, malformed, npy, open, replace};
use crate::{AnyTensor, Result};

/// The most bytes that [`read`] unpacks from one archive: 64 GiB.
pub const MAX_UNPACKED: u64 = 1 << 36;

/// Reads the arrays of an `.npz` file, with their names, in the file's order.
///
/// # Errors
/// If the file is missing or malformed, or would unpack to more than [`MAX_UNPACKED`] bytes.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<(String, AnyTensor)>> {
    read_within(path, MAX_UNPACKED)
}

/// [`read`], with another limit on the unpacked bytes.
///
/// # Errors
/// As for [`read`].
pub fn read_within(path: impl AsRef<Path>, limit: u64) -> Result<Vec<(String, AnyTensor)>> {
    open(path.as_ref(), |file, _| read_from(file, limit))
}

/// Reads the bytes of an `.npz` file.
///
/// # Errors
/// As for [`read`].
pub fn from_bytes(bytes: &[u8]) -> Result<Vec<(String, AnyTensor)>> {
    read_from(Cursor::new(bytes), MAX_UNPACKED).map_err(|error| failure("npz", error))
}

fn read_from(source: impl Read + Seek, limit: u64) -> io::Result<Vec<(String, AnyTensor)>> {
    let mut archive = ZipArchive::new(source)?;
    let count = archive.len();
    let unpacked = (0..count).try_fold(0u64, |total, index| {
        archive.by_index_raw(index).map(|entry| total.saturating_add(entry.size()))
    })?;
    if unpacked > limit {
        return Err(malformed(format_args!("it would unpack to {unpacked} bytes, and the limit is {limit}")));
    }
    let entry = |index| {
        let mut entry = archive.by_index(index)?;
        let (name, size) = (String::from_utf8_lossy(entry.name_raw()).into_owned(), entry.size());
        // The checksum is tested when the entry's end is reached.
        let tensor = npy::read_from(&mut entry, size).and_then(|tensor| entry.read(&mut [0]).map(|_| tensor));
        let tensor = tensor.map_err(|error| malformed(format_args!("{name}: {error}")))?;
        Ok((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), tensor))
    };
    (0..count).map(entry).collect()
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

fn write_with(path: &Path, tensors: &[(String, AnyTensor)], method: CompressionMethod) -> Result<()> {
    replace(path, |file| {
        let mut archive = ZipWriter::new(file);
        for (name, tensor) in tensors {
            archive.start_file(
                format!("{name}.npy"),
                SimpleFileOptions::default().compression_method(method).large_file(true),
            )?;
            npy::write_to(&mut archive, tensor)?;
        }
        archive.finish()?;
        Ok(())
    })
}
