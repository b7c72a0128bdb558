//! A user's text file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Reads UTF-8, or UTF-16 with a byte-order mark. Every line then ends in `\n`, as in models' own data.
pub fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "{} is not UTF-8 text; save it as that", path.display());
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, bytes)?;
        read(file.path())
    }

    #[test]
    fn reads_text_as_editors_save_it() {
        for bytes in
            [&b"\xc3\xa9\n"[..], b"\xef\xbb\xbf\xc3\xa9\r\n", b"\xff\xfe\xe9\0\r\0\n\0", b"\xc3\xa9\r"]
        {
            assert_eq!(read_bytes(bytes).unwrap(), "é\n");
        }
    }

    #[test]
    fn refuses_other_encodings() {
        for bytes in [&b"caf\xe9"[..], b"a\0b\0"] {
            assert!(read_bytes(bytes).unwrap_err().to_string().contains("not UTF-8"));
        }
    }
}
