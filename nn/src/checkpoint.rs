//! Saves any value of tensors, such as a [`Training`](crate::Training), and restores it bit for bit.
//!
//! A checkpoint is a safetensors file of the value's [named tensors](Parameters::named_tensors), whose
//! metadata has `format` = `abaca-checkpoint` and `version` = `1`. What is no tensor, such as a layer's
//! options or a schedule, is not saved: it comes from the code that builds the value.

use std::collections::BTreeMap;
use std::path::Path;

use abaca_autograd::files::safetensors::{self, Contents};
use abaca_autograd::{Error, Parameters, Result};

use crate::Weights;

const FORMAT: &str = "abaca-checkpoint";
const VERSION: &str = "1";

/// Writes a checkpoint. If the process is killed meanwhile, an earlier file at that path stays whole.
///
/// # Errors
/// If the file cannot be written, or two tensors have one name.
pub fn save(path: impl AsRef<Path>, value: &impl Parameters) -> Result<()> {
    let mut tensors = BTreeMap::new();
    for (name, tensor) in value.named_tensors() {
        if tensors.insert(name.clone(), tensor).is_some() {
            return Err(failure(path.as_ref(), format!("two tensors are named `{name}`")));
        }
    }
    let metadata = [("format", FORMAT), ("version", VERSION)].map(|(key, text)| (key.into(), text.into()));
    safetensors::write(path, &Contents { tensors, metadata: metadata.into() })
}

/// Replaces every tensor of `value` by the checkpoint's.
///
/// # Errors
/// As for [`read`], or if a tensor is missing, extra or of another type or shape. Nothing is then changed.
pub fn load(path: impl AsRef<Path>, value: &mut impl Parameters) -> Result<()> {
    read(path)?.load_into(value)
}

/// The tensors of a checkpoint, to load a part: `read(path)?.within("model")`.
///
/// # Errors
/// If the file cannot be read, is no checkpoint, or has a version that this release does not know.
pub fn read(path: impl AsRef<Path>) -> Result<Weights> {
    let path = path.as_ref();
    let Contents { tensors, metadata } = safetensors::read(path)?;
    match ["format", "version"].map(|key| metadata.get(key).map(String::as_str)) {
        [Some(FORMAT), Some(VERSION)] => Ok(Weights::new(path.display(), tensors)),
        [Some(FORMAT), Some(version)] => {
            Err(failure(path, format!("it has format version {version}, and this release reads {VERSION}")))
        }
        _ => Err(failure(path, "it is not a checkpoint; `Weights::read` reads plain weights".into())),
    }
}

fn failure(path: &Path, why: String) -> Error {
    Error::File { name: path.display().to_string(), why }
}
