//! What building or transforming a program can refuse.

use std::fmt;

use crate::{MAX_DEPTH, MAX_EQUATIONS};

/// An ill-typed program, or a transformation that does not apply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error(transparent)]
    Shape(#[from] abaca_shape::Error),
    /// Shapes or axes that do not fit.
    #[error("{operation}: {why}")]
    Shapes { operation: String, why: String },
    /// Element types that do not fit, or a function that takes or returns other types than it must.
    #[error("{operation}: {why}")]
    Types { operation: String, why: String },
    /// Any other operand or parameter that does not fit.
    #[error("{operation}: {why}")]
    Invalid { operation: String, why: String },
    #[error("equation {index}, `{text}`: {cause}")]
    Equation { index: usize, text: String, cause: Box<Error> },
    #[error("cannot differentiate `{name}`: {why}")]
    NoDerivative { name: String, why: String },
    #[error("loops, branches and calls nest more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the program has more than {MAX_EQUATIONS} equations once its calls are expanded")]
    TooLong,
}

impl Error {
    /// Operands or parameters that do not fit an operation.
    #[cold]
    pub fn invalid(operation: &str, why: impl fmt::Display) -> Self {
        Self::Invalid { operation: operation.to_owned(), why: why.to_string() }
    }

    /// [`Error::Shapes`].
    #[cold]
    pub fn shapes(operation: &str, why: impl fmt::Display) -> Self {
        Self::Shapes { operation: operation.to_owned(), why: why.to_string() }
    }

    /// [`Error::Types`].
    #[cold]
    pub fn types(operation: &str, why: impl fmt::Display) -> Self {
        Self::Types { operation: operation.to_owned(), why: why.to_string() }
    }
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an error unless a condition holds: [`Error::invalid`], or with `shapes:` or `types:` first, that cause.
#[macro_export]
macro_rules! ensure {
    ($cause:ident: $condition:expr, $operation:expr, $($why:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::$cause($operation, format_args!($($why)+)).into());
        }
    }};
    ($($rest:tt)+) => { $crate::ensure!(invalid: $($rest)+) };
}

pub(crate) use ensure;
