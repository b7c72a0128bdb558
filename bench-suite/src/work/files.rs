//! Reading and writing files of one tensor.

use std::path::Path;

use abaca_autograd::AnyTensor;
use abaca_autograd::files::safetensors::Contents;
use abaca_autograd::files::{npy, safetensors};
use anyhow::Result;

use super::tensors::{operands, samples};
use crate::protocol::Work;
use crate::row::{Operation, Row};

type Write = fn(&Path, &AnyTensor) -> abaca_autograd::Result<()>;
type Read = fn(&Path) -> abaca_autograd::Result<Vec<AnyTensor>>;

pub(super) fn work(row: &Row, folder: &Path) -> Result<Work> {
    let (write, read): (Write, Read) = match row.operation {
        Operation::ReadNpy | Operation::WriteNpy => {
            (|path, x| npy::write(path, x), |path| Ok(vec![npy::read(path)?]))
        }
        _ => (
            |path, x| {
                safetensors::write(
                    path,
                    &Contents { tensors: [("x".into(), x.clone())].into(), ..Contents::default() },
                )
            },
            |path| Ok(safetensors::read(path)?.tensors.into_values().collect()),
        ),
    };
    let (x, path) = (operands::<f32>(row, folder)?.0.remove(0).into_any(), folder.join("abaca"));
    if matches!(row.operation, Operation::ReadNpy | Operation::ReadSafetensors) {
        write(&path, &x)?;
        return Work::new(move || read(&path), samples);
    }
    let written = path.clone();
    Work::new(move || write(&path, &x), |()| samples(read(&written)?))
}
