//! What a kernel can refuse.

use abaca_shape::MatrixOp;

/// Operands that do not fit a kernel, or a failure while it runs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error(transparent)]
    Shape(#[from] abaca_shape::Error),
    #[error(transparent)]
    Storage(#[from] abaca_storage::Error),
    #[error("{kernel}: {why}")]
    Operands { kernel: &'static str, why: String },
    #[error("index {index}{} is out of range for an axis of extent {extent}", signed(*index))]
    Index { index: i128, extent: usize },
    #[error("{}: {}, at pivot {pivot}", op.name(), unfit(*op, matrix))]
    Pivot { op: MatrixOp, matrix: Vec<usize>, pivot: usize },
    #[error("the computation was cancelled")]
    Cancelled,
    #[error(transparent)]
    Loops(abaca_loops::Error),
}

impl From<abaca_loops::Error> for Error {
    fn from(error: abaca_loops::Error) -> Self {
        match error {
            abaca_loops::Error::Storage(error) => Self::Storage(error),
            abaca_loops::Error::Index { index, extent } => {
                crate::small::fault(index, extent).unwrap_or(Self::Index { index, extent })
            }
            abaca_loops::Error::Cancelled => Self::Cancelled,
            _ => Self::Loops(error),
        }
    }
}

impl Error {
    #[cold]
    pub(crate) fn operands(kernel: &'static str, why: impl std::fmt::Display) -> Self {
        Self::Operands { kernel, why: why.to_string() }
    }
}

fn unfit(op: MatrixOp, matrix: &[usize]) -> String {
    let which =
        if matrix.is_empty() { "the matrix".into() } else { format!("matrix {matrix:?} of the batch") };
    let fault = if matches!(op, MatrixOp::Cholesky { .. }) { "not positive definite" } else { "singular" };
    format!("{which} is {fault} or not finite")
}

/// An index this large is all but surely a negative number that was made unsigned.
fn signed(index: i128) -> String {
    if index > i64::MAX.into() { format!(" ({} as a signed number)", index as i64) } else { String::new() }
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
