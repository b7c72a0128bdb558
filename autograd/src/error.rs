//! What can go wrong.

use std::fmt;

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Operands that do not fit an operation, or a transformation that does not apply.
    #[error(transparent)]
    Program(#[from] abaca_program::Error),
    /// A failure while computing, such as an index out of range or a lack of memory.
    #[error(transparent)]
    Kernel(#[from] abaca_kernels::Error),
    /// The elements of a tensor were asked for while it stood only for a type.
    #[error(
        "a tensor has no elements while a function is being recorded; to branch or loop on its value, use \
         `cond` or `while_loop`"
    )]
    Recording,
    /// A tensor was used after the recorded function that made it had returned.
    #[error("a tensor has outlived the recorded function that made it; return it instead")]
    Escaped,
    /// A function that is recorded once and run many times drew from a generator outside it.
    #[error(
        "{construct}: the function draws from a generator that it borrows, so every run would get the same \
         numbers; pass the `Rng` in as state or as an argument, or give each row one with `Rng::split`"
    )]
    BorrowedGenerator {
        /// What recorded the function, such as `scan`.
        construct: &'static str,
    },
    /// A file that could not be read or written.
    #[error("{name}: {why}")]
    File {
        /// The file's path, or the name of its format if it came as bytes.
        name: String,
        /// What was wrong.
        why: String,
    },
}

impl Error {
    /// Operands or parameters that do not fit an operation.
    #[cold]
    pub fn invalid(operation: &str, why: impl fmt::Display) -> Self {
        abaca_program::Error::invalid(operation, why).into()
    }
}

impl From<abaca_shape::Error> for Error {
    fn from(error: abaca_shape::Error) -> Self {
        Self::Program(error.into())
    }
}

impl From<abaca_storage::Error> for Error {
    fn from(error: abaca_storage::Error) -> Self {
        Self::Kernel(error.into())
    }
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::invalid`] unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $operation:expr, $($why:tt)+) => {
        if !$condition {
            return Err($crate::Error::invalid($operation, format_args!($($why)+)));
        }
    };
}

pub(crate) use ensure;

/// For operators, which cannot return an error.
pub(crate) trait OrPanic<T> {
    /// The value, or a panic with the error's message at the caller's line.
    fn or_panic(self) -> T;
}

impl<T> OrPanic<T> for Result<T> {
    #[inline]
    #[track_caller]
    fn or_panic(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }
}
