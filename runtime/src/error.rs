//! What can go wrong.

use std::fmt;

/// Why an operation failed, by cause. Each `message` is the error's text, and names the operation and what it was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Error {
    /// Shapes or axes that do not fit an operation.
    #[error("{message}")]
    Shape { message: String },
    /// Element types that do not fit, or a function that takes or returns other types than it must.
    #[error("{message}")]
    Type { message: String },
    /// An index that is out of range for an axis of this extent.
    #[error("{message}")]
    Index { index: i128, extent: usize, message: String },
    /// A matrix that is singular, not finite or, for `cholesky`, not positive definite, with its position in its batch.
    #[error("{message}")]
    Singular { matrix: Vec<usize>, message: String },
    /// Any other argument or setting that does not fit, such as a probability above 1.
    #[error("{message}")]
    Invalid { message: String },
    /// A derivative was asked of something that has none.
    #[error("{message}")]
    NoDerivative { message: String },
    /// A shape or a program that is past a limit.
    #[error("{message}")]
    TooLarge { message: String },
    /// Memory that could not be had.
    #[error("cannot allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },
    /// The flag of [`cancellable`](abaca_kernels::routine::cancel::cancellable) was set.
    #[error("the computation was cancelled")]
    Cancelled,
    /// The elements of a tensor were asked for while it stood only for a type.
    #[error(
        "a tensor has no elements while a function is being recorded; to branch or loop on its value, use \
         `cond` or `while_loop`"
    )]
    Recording,
    /// A tensor was used after the recorded function that made it had returned.
    #[error("a tensor has outlived the recorded function that made it; return it instead")]
    Escaped,
    /// A function that a `construct` such as `scan` records once and runs many times drew from a generator outside it.
    #[error(
        "{construct}: the function draws from a generator that it borrows, so every run would get the same \
         numbers; pass the `Rng` in as state or as an argument, or give each row one with `Rng::split`"
    )]
    BorrowedGenerator { construct: &'static str },
    /// A file that could not be read or written. `name` is its path, or its format if it came as bytes.
    #[error("{name}: {why}")]
    File { name: String, why: String },
}

impl Error {
    /// [`Error::Invalid`], for an operation.
    #[cold]
    pub fn invalid(operation: &str, why: impl fmt::Display) -> Self {
        Self::Invalid { message: format!("{operation}: {why}") }
    }

    /// [`Error::Shape`], for an operation.
    #[cold]
    pub fn shapes(operation: &str, why: impl fmt::Display) -> Self {
        Self::Shape { message: format!("{operation}: {why}") }
    }

    /// [`Error::Type`], for an operation.
    #[cold]
    pub fn types(operation: &str, why: impl fmt::Display) -> Self {
        Self::Type { message: format!("{operation}: {why}") }
    }

    /// The same cause, with its message rewritten if it has one.
    #[cold]
    pub fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        use Error::*;
        if let Shape { message }
        | Type { message }
        | Index { message, .. }
        | Singular { message, .. }
        | Invalid { message }
        | NoDerivative { message }
        | TooLarge { message } = &mut self
        {
            *message = reword(message);
        }
        self
    }

    /// An error of a lower crate, which does not know the operation.
    #[cold]
    pub fn within(operation: &str, error: impl Into<Self>) -> Self {
        error.into().reworded(|message| format!("{operation}: {message}"))
    }
}

impl From<abaca_shape::Error> for Error {
    #[cold]
    fn from(error: abaca_shape::Error) -> Self {
        use abaca_shape::Error::*;
        let message = error.to_string();
        match error {
            TooLarge { .. } => Self::TooLarge { message },
            Index { index, axis, extents } => {
                Self::Index { index: index as i128, extent: extents[axis], message }
            }
            ZeroStep | Ellipses | Window { .. } => Self::Invalid { message },
            _ => Self::Shape { message },
        }
    }
}

impl From<abaca_storage::Error> for Error {
    #[cold]
    fn from(error: abaca_storage::Error) -> Self {
        use abaca_storage::Error::*;
        let message = error.to_string();
        match error {
            OutOfMemory { bytes } => Self::OutOfMemory { bytes },
            Cast { .. } | Type { .. } => Self::Type { message },
            _ => Self::Shape { message },
        }
    }
}

impl From<abaca_kernels::Error> for Error {
    #[cold]
    fn from(error: abaca_kernels::Error) -> Self {
        use abaca_kernels::Error::*;
        let message = error.to_string();
        match error {
            Shape(error) => error.into(),
            Storage(error) => error.into(),
            Index { index, extent } => Self::Index { index, extent, message },
            Pivot { matrix, .. } => Self::Singular { matrix, message },
            Cancelled => Self::Cancelled,
            _ => Self::Invalid { message },
        }
    }
}

impl From<abaca_program::Error> for Error {
    #[cold]
    fn from(error: abaca_program::Error) -> Self {
        use abaca_program::Error::*;
        let message = error.to_string();
        match error {
            Shape(error) => error.into(),
            Shapes { .. } => Self::Shape { message },
            Types { .. } => Self::Type { message },
            Equation { cause, .. } => Self::from(*cause).reworded(|_| message),
            NoDerivative { .. } => Self::NoDerivative { message },
            TooDeep | TooLong => Self::TooLarge { message },
            _ => Self::Invalid { message },
        }
    }
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) use abaca_program::ensure;
