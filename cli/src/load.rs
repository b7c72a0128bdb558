//! The command's files.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use abaca_autograd::files::{Entry, npz};
use abaca_autograd::{AnyTensor, Array, DType, Jaxpr, Op, ReadError, Tensor};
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
    let arrays = names.iter().cloned().zip(archive.read_entries(&names)?).collect();
    let inputs = inputs(&function, arrays).with_context(|| task.inputs.display().to_string())?;
    Ok((function, inputs))
}

/// Finds each input by its position, as `numpy.savez` names it, or by its name in an exported file.
fn inputs(function: &Jaxpr, arrays: Vec<(String, Entry)>) -> Result<Vec<AnyTensor>> {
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
        let Entry { tensor: array, is_complex } = array;
        let kind = |is_complex| if is_complex { "complex" } else { "real" };
        let expected = function.complex_inputs().get(position).copied().unwrap_or(is_complex);
        ensure!(
            is_complex == expected,
            "expected input {position} to be {}, got a {} array",
            kind(expected),
            kind(is_complex)
        );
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

/// Writes a function's outputs, or with `wrt` its value and gradients. A complex gradient is conjugated, as JAX has it.
pub fn save(path: &Path, function: &Jaxpr, wrt: Option<&[usize]>, outputs: Vec<Array>) -> Result<()> {
    let is_complex = |position: usize| match wrt {
        None => function.complex_outputs()[position],
        Some(wrt) => position > 0 && function.complex_inputs()[wrt[position - 1]],
    };
    let entry = |(position, array): (usize, Array)| {
        let (mut tensor, is_complex) = (AnyTensor::from(array), is_complex(position));
        if is_complex && wrt.is_some() {
            tensor = tensor.zip(Op::Mul, Tensor::from([1, -1]).into_any().convert(tensor.dtype())?)?;
        }
        Ok((format!("arr_{position}"), Entry { tensor, is_complex }))
    };
    Ok(npz::write_entries(path, &outputs.into_iter().enumerate().map(entry).collect::<Result<Vec<_>>>()?)?)
}
