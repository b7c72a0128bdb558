//! The command's files.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use abaca_autograd::files::npz;
use abaca_autograd::{AnyTensor, Array, Jaxpr, ReadError};
use abaca_jaxpr::MAX_TEXT;
use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Context, Result, anyhow};

use crate::arguments::Task;

/// A longer line is not shown with its error.
const LONGEST_SHOWN: usize = 10_000;

pub fn function(path: &Path) -> Result<Jaxpr> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_TEXT as u64 + 1).read_to_string(&mut text));
    read.with_context(|| path.display().to_string())?;
    text.parse().map_err(|error| anyhow!(diagnostic(path, &text, &error)))
}

/// The error, with its line of the text marked.
fn diagnostic(path: &Path, text: &str, error: &ReadError) -> String {
    let title = format!("{}, {error}", path.display());
    let start = text[..error.span.start].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    if line.len() > LONGEST_SHOWN {
        return title;
    }
    let [from, to] = [error.span.start, error.span.end].map(|at| (at - start).min(line.len()));
    let snippet =
        Snippet::source(line).line_start(error.line).annotation(AnnotationKind::Primary.span(from..to));
    Renderer::plain().render(&[Level::ERROR.no_name().primary_title(&title).element(snippet)])
}

/// A task's function, and inputs that fit it.
pub fn task(task: &Task) -> Result<(Jaxpr, Vec<AnyTensor>)> {
    let (function, file) = (function(&task.program)?, task.inputs.display());
    let mut arrays: HashMap<_, _> = npz::read(&task.inputs)?.into_iter().collect();
    let count = arrays.len();
    let input = |position| {
        let missing = || {
            anyhow!(
                "{file}: expected arrays named arr_0, arr_1, … as numpy.savez names them, but arr_{position} is missing"
            )
        };
        arrays.remove(&format!("arr_{position}")).ok_or_else(missing)
    };
    let inputs = (0..count).map(input).collect::<Result<Vec<_>>>()?;
    function.program().check_arguments(inputs.iter().map(AnyTensor::ty)).with_context(|| file.to_string())?;
    Ok((function, inputs))
}

pub fn save(path: &Path, outputs: Vec<Array>) -> Result<()> {
    let named: Vec<_> = outputs
        .into_iter()
        .enumerate()
        .map(|(position, array)| (format!("arr_{position}"), array.into()))
        .collect();
    Ok(npz::write(path, &named)?)
}
