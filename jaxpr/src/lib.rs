#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod algebra;
mod arrays;
mod bind;
mod complex;
mod control;
mod custom;
mod elementwise;
pub mod file;
mod indexing;
mod parameters;
mod precision;
mod random;
mod reader;
mod syntax;
mod windows;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use abaca_program::Program;
use winnow::stream::Offset;

pub use bind::IGNORED;

/// The most bytes of text that are read.
pub const MAX_TEXT: usize = 1 << 27;

/// The most equations that the text may have, with each call expanded. A short text can nest calls that
/// expand to more than memory holds, so this is lower than [`MAX_EQUATIONS`](abaca_program::MAX_EQUATIONS).
pub const MAX_SIZE: usize = 1 << 21;

/// The most axes that an array in the text may have.
pub const MAX_RANK: usize = 64;

/// A jaxpr as a program.
#[derive(Clone, Debug)]
pub struct Jaxpr {
    /// Takes the jaxpr's constants, then its arguments.
    pub program: Arc<Program>,
    /// How many of the inputs are constants whose elements follow the text in an exported file.
    pub stored: usize,
    /// How many of the inputs are constants of printed text, which has lost their elements.
    pub constants: usize,
    /// The name of each argument, such as `params['w']`. Printed text has none.
    pub names: Vec<String>,
    /// Whether each input after the stored ones is complex. Such an array has its two parts along one more axis.
    pub complex_inputs: Vec<bool>,
    /// The same, for each output.
    pub complex_outputs: Vec<bool>,
}

/// Why a text is not a program, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct ReadError {
    /// What is wrong.
    pub message: String,
    /// The bytes of the text that are at fault.
    pub span: Range<usize>,
    /// The line where they start, from 1.
    pub line: usize,
    /// The character in that line, from 1.
    pub column: usize,
}

impl ReadError {
    fn new(text: &str, at: &str, message: &impl ToString) -> Self {
        let start = at.offset_from(&text);
        let line = text[..start].rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
        Self {
            message: message.to_string(),
            span: start..start + at.len(),
            line: text[..start].matches('\n').count() + 1,
            column: line.chars().count() + 1,
        }
    }
}

/// A part of the text, and what is wrong with it.
#[derive(Clone)]
struct Fault<'t> {
    at: &'t str,
    message: String,
    /// The innermost named call around it.
    function: Option<&'t str>,
    /// The innermost and the outermost line of Python that led to it.
    sources: Option<[&'t str; 2]>,
}

impl<'t> Fault<'t> {
    fn new(at: &'t str, message: impl ToString) -> Self {
        Self { at, message: message.to_string(), function: None, sources: None }
    }

    fn too_long(at: &'t str) -> Self {
        Self::new(at, format_args!("the text has more than {MAX_SIZE} equations once its calls are expanded"))
    }

    /// Notes the line of Python of an equation around it.
    fn under(mut self, source: Option<&'t str>) -> Self {
        if let Some(source) = source {
            self.sources.get_or_insert([source; 2])[1] = source;
        }
        self
    }
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(function) = self.function {
            write!(f, ", in `{function}`")?;
        }
        match self.sources {
            Some([inner, outer]) if inner != outer => write!(f, ", at {inner}, called from {outer}"),
            Some([source, _]) => write!(f, ", at {source}"),
            None => Ok(()),
        }
    }
}

/// Reads the text of an [exported file](mod@file), or a jaxpr as JAX 0.10 prints it.
///
/// Printed text leaves out the rule of a `custom_jvp` or `custom_vjp` call. Such a call runs, but to
/// differentiate it is an error.
///
/// # Errors
/// On a syntax error, an unknown primitive, an ill-typed equation, a value that the text has lost, or a
/// program past the limits on size and depth.
pub fn read(text: &str) -> Result<Jaxpr, ReadError> {
    let _mode = abaca_scalar::DefaultFloatMode::enter();
    let read = if text.len() > MAX_TEXT {
        Err(Fault::new(&text[..0], format_args!("the text is longer than {MAX_TEXT} bytes")))
    } else {
        syntax::parse(text).and_then(|file| reader::translate(&file))
    };
    read.map_err(|fault| ReadError::new(text, fault.at, &fault))
}
