//! Saves any value of tensors, such as a [`Training`](crate::Training), and restores it bit for bit.
//!
//! A checkpoint is a safetensors file of the value's [named tensors](Parameters::named_tensors). Its metadata has:
//!
//! | Key | Value |
//! | --- | --- |
//! | `format`, `version` | `abaca-checkpoint` and `2`. Version 1, which has no other key, is read too |
//! | `checksum:NAME` | The [`fingerprint`] of each tensor, in hexadecimal |
//! | `optimizer.rule` | For each optimiser, under its own path: [`Rule::name`](crate::Rule::name) |
//!
//! What is no tensor, such as a layer's options or a schedule, is not saved: it comes from the code that builds the
//! value.

use std::collections::BTreeMap;
use std::path::Path;

use abaca_autograd::files::safetensors::{self, Contents, Listing};
use abaca_autograd::{AnyTensor, Error, Parameters, Result};

use crate::optim::optimizers;
use crate::weights::Entry;
use crate::{Weights, fingerprint};

const FORMAT: &str = "abaca-checkpoint";
const VERSION: &str = "2";
const CHECKSUM: &str = "checksum:";

/// Writes a checkpoint. If the process is killed meanwhile, an earlier file at that path stays whole.
///
/// # Errors
/// If the file cannot be written, or two tensors have one name.
pub fn save(path: impl AsRef<Path>, value: &impl Parameters) -> Result<()> {
    abaca_autograd::parameters::check_no_hidden_tensor(value)?;
    let mut tensors = BTreeMap::new();
    let mut metadata = BTreeMap::from(
        [("format", FORMAT), ("version", VERSION)].map(|(key, text)| (key.into(), text.into())),
    );
    metadata.extend(optimizers(value).into_iter().map(|(prefix, rule)| (prefix + "rule", rule.into())));
    for (name, tensor) in value.named_tensors() {
        metadata.insert(format!("{CHECKSUM}{name}"), checksum(&tensor)?);
        if tensors.insert(name.clone(), tensor).is_some() {
            return Err(failure(path.as_ref(), format!("two tensors are named `{name}`")));
        }
    }
    safetensors::write(path, &Contents { tensors, metadata })
}

/// Replaces every tensor of `value` by the checkpoint's.
///
/// # Errors
/// As for [`read`] and [`Weights::load_into`]. Nothing is then changed.
pub fn load(path: impl AsRef<Path>, value: &mut impl Parameters) -> Result<()> {
    read(path)?.load_into(value)
}

/// The tensors of a checkpoint, to load a part: `read(path)?.within("model")`. Each is read and checked
/// against its checksum when it is loaded.
///
/// # Errors
/// If the file cannot be read, is no checkpoint, or has a version that this release does not know.
pub fn read(path: impl AsRef<Path>) -> Result<Weights> {
    let path = path.as_ref();
    let Listing { tensors, mut metadata } = safetensors::open(path)?;
    let has_checksums = match ["format", "version"].map(|key| metadata.get(key).map(String::as_str)) {
        [Some(FORMAT), Some(VERSION)] => true,
        [Some(FORMAT), Some("1")] => false,
        [Some(FORMAT), Some(version)] => {
            return Err(failure(
                path,
                format!("it has format version {version}, and this release reads 1 and {VERSION}"),
            ));
        }
        _ => return Err(failure(path, "it is not a checkpoint; `Weights::read` reads plain weights".into())),
    };
    let mut entries = BTreeMap::new();
    for (name, stored) in tensors {
        let mut entry = Entry::stored(stored);
        entry.rule = name.strip_suffix("steps").and_then(|prefix| metadata.remove(&format!("{prefix}rule")));
        if has_checksums {
            let saved = metadata.remove(&format!("{CHECKSUM}{name}"));
            let damage = damaged(path, format!("`{name}` does not match its checksum"));
            entry = entry.and_then(move |tensor| {
                if Some(checksum(&tensor)?) == saved { Ok(tensor) } else { Err(damage.clone()) }
            });
        }
        entries.insert(name, entry);
    }
    match metadata.keys().find(|key| has_checksums && !["format", "version"].contains(&key.as_str())) {
        Some(key) => Err(damaged(path, format!("no tensor goes with `{key}`"))),
        None => Ok(Weights::of_entries(path.display(), entries)),
    }
}

fn checksum(tensor: &AnyTensor) -> Result<String> {
    Ok(format!("{:016x}", fingerprint(tensor)?))
}

fn damaged(path: &Path, why: String) -> Error {
    failure(path, format!("it is damaged or was edited: {why}. `Weights::read` reads it unchecked"))
}

fn failure(path: &Path, why: String) -> Error {
    Error::File { name: path.display().to_string(), why }
}
