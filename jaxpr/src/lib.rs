#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod arrays;
mod control;
mod custom;
mod elementwise;
mod indexing;
mod parameters;
mod random;
mod reader;
mod syntax;
mod windows;

use std::ops::Range;
use std::sync::Arc;

use abaca_program::Program;
use winnow::stream::Offset;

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
    /// How many of the inputs are constants.
    pub constants: usize,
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

/// A part of the text, and what is wrong with it.
struct Fault<'t> {
    at: &'t str,
    message: String,
}

impl<'t> Fault<'t> {
    fn new(at: &'t str, message: impl ToString) -> Self {
        Self { at, message: message.to_string() }
    }

    fn too_long(at: &'t str) -> Self {
        Self::new(at, format_args!("the text has more than {MAX_SIZE} equations once its calls are expanded"))
    }
}

/// Reads a jaxpr.
///
/// The text leaves out the rule of a `custom_jvp` or `custom_vjp` call. Those of `jax.nn`, `jax.numpy`
/// and `jax.scipy.special` are known by name and body; any other call runs but refuses a derivative.
///
/// # Errors
/// On a syntax error, an unknown primitive, an ill-typed equation, a value that the text has lost, or a
/// program past the limits on size and depth.
pub fn read(text: &str) -> Result<Jaxpr, ReadError> {
    let read = if text.len() > MAX_TEXT {
        Err(Fault::new(&text[..0], format_args!("the text is longer than {MAX_TEXT} bytes")))
    } else {
        syntax::parse(text).and_then(|file| reader::translate(&file))
    };
    read.map_err(|Fault { at, message }| {
        let start = at.offset_from(&text);
        let line = text[..start].rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
        ReadError {
            message,
            span: start..start + at.len(),
            line: text[..start].matches('\n').count() + 1,
            column: line.chars().count() + 1,
        }
    })
}
