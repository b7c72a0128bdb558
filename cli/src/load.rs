//! The command's files.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use abaca_autograd::files::npz;
use abaca_autograd::{AnyTensor, Array, DType, Jaxpr, ReadError};
use abaca_program::Type;
use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::arguments::Task;

/// A longer line is not shown with its error.
const LONGEST_SHOWN: usize = 10_000;

pub fn function(path: &Path) -> Result<Jaxpr> {
    let name = || path.display().to_string();
    let mut source = BufReader::new(File::open(path).with_context(name)?);
    let text = abaca_jaxpr::file::text(&mut source).with_context(name)?;
    let read = abaca_jaxpr::read(&text).map_err(|error| anyhow!(diagnostic(path, &text, &error)))?;
    Jaxpr::with_elements(read, source).with_context(name)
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
    let (function, mut archive) = (function(&task.program)?, npz::Archive::open(&task.inputs)?);
    // Once every input is there, the file's other arrays, which may be of strings, are not read.
    let is_input = |name: &String| name.starts_with("arr_") || function.names().contains(name);
    let mut names = archive.names().to_vec();
    if names.iter().filter(|name| is_input(name)).count() >= function.input_types().len() {
        names.retain(is_input);
    }
    let arrays = names.iter().cloned().zip(archive.read_each(&names)?).collect();
    let inputs = inputs(&function, arrays).with_context(|| task.inputs.display().to_string())?;
    Ok((function, inputs))
}

/// Finds each input by its position, as `numpy.savez` names it, or by its name in an exported file.
fn inputs(function: &Jaxpr, arrays: Vec<(String, AnyTensor)>) -> Result<Vec<AnyTensor>> {
    let (count, types, mut arrays) =
        (arrays.len(), function.input_types(), HashMap::<_, _>::from_iter(arrays));
    let input = |position: usize| {
        let name = function.names().get(position);
        let Some(array) = arrays.remove(&format!("arr_{position}")).or_else(|| arrays.remove(name?)) else {
            let or_name = name.map(|name| format!(", or {name},")).unwrap_or_default();
            bail!(
                "expected arrays named arr_0, arr_1, … as numpy.savez names them, but arr_{position}{or_name} is missing"
            );
        };
        match types.get(position).and_then(Type::as_array) {
            Some(ty) => narrowed(array, ty.dtype).with_context(|| format!("input {position}")),
            None => Ok(array),
        }
    };
    let inputs = (0..count).map(input).collect::<Result<Vec<_>>>()?;
    function.check(&inputs)?;
    Ok(inputs)
}

/// NumPy saves 64 bits by default, and JAX by default takes them as 32.
fn narrowed(array: AnyTensor, dtype: DType) -> Result<AnyTensor> {
    match (array.dtype(), dtype) {
        (DType::F64, DType::F32) => Ok(array.convert(dtype)?),
        (wide @ DType::I64, DType::I32) | (wide @ DType::U64, DType::U32) => {
            let narrow = array.convert(dtype)?;
            let [given, kept] = [&array, &narrow].map(|x| x.convert(DType::I64)?.typed::<i64>());
            ensure!(given? == kept?, "an element of type {wide} does not fit in {dtype}");
            Ok(narrow)
        }
        _ => Ok(array),
    }
}

pub fn save(path: &Path, outputs: Vec<Array>) -> Result<()> {
    let named: Vec<_> = outputs
        .into_iter()
        .enumerate()
        .map(|(position, array)| (format!("arr_{position}"), array.into()))
        .collect();
    Ok(npz::write(path, &named)?)
}
