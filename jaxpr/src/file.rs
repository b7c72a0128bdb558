//! The frame of the file that `abaca.export` writes: a header, a text, then the constants' elements.

use std::io::{self, ErrorKind, Read};

use crate::MAX_TEXT;

/// The NUL makes version control take the file as binary, and the line ending shows if it was not.
const MAGIC: &[u8; 8] = b"\0abaca\r\n";

/// The version of the format that is written. Every earlier one is read too.
pub const VERSION: u32 = 1;

fn malformed(why: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.to_string())
}

/// The bytes that go before a text of this length: the magic, the version and the length.
///
/// # Errors
/// If the text is longer than [`MAX_TEXT`].
pub fn header(text_len: usize) -> io::Result<Vec<u8>> {
    check_len(text_len)?;
    Ok([&MAGIC[..], &VERSION.to_le_bytes(), &(text_len as u32).to_le_bytes()].concat())
}

fn check_len(len: usize) -> io::Result<()> {
    if len > MAX_TEXT {
        return Err(malformed(format_args!("the text is longer than {MAX_TEXT} bytes")));
    }
    Ok(())
}

/// Reads the text of an exported file, and leaves `source` at the constants. Any other file is taken to
/// be printed text, and is read whole.
///
/// # Errors
/// If the file is cut short, of a later version, too long, or not text.
pub fn text(source: &mut impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
    if bytes == MAGIC {
        let mut fields = [[0; 4]; 2];
        fill(source, fields.as_flattened_mut())?;
        let [version, len] = fields.map(u32::from_le_bytes);
        if !(1..=VERSION).contains(&version) {
            return Err(malformed(format_args!(
                "it has format version {version}, and this release of Abaca reads up to {VERSION}"
            )));
        }
        check_len(len as usize)?;
        bytes.resize(len as usize, 0);
        fill(source, &mut bytes)?;
    } else if bytes.starts_with(MAGIC.trim_ascii_end()) {
        return Err(malformed("it is binary, and was damaged by being copied as text"));
    } else {
        source.take(MAX_TEXT as u64).read_to_end(&mut bytes)?;
        check_len(bytes.len())?;
    }
    String::from_utf8(bytes).map_err(|_| malformed("it is neither an exported file nor a jaxpr in UTF-8"))
}

/// Reads exactly as many bytes as `bytes` holds.
///
/// # Errors
/// If there are fewer.
pub fn fill(source: &mut impl Read, bytes: &mut [u8]) -> io::Result<()> {
    source.read_exact(bytes).map_err(|error| {
        if error.kind() == ErrorKind::UnexpectedEof { malformed("it is cut short") } else { error }
    })
}
