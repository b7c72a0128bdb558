//! Why a function stops early.

/// A failure while a function runs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] abaca_storage::Error),
    #[error("index {index} is out of range for an axis of extent {extent}")]
    Index { index: i128, extent: usize },
    #[error("the computation was cancelled")]
    Cancelled,
    #[error("ABACA_MACHINE_CODE is {value:?}, but must be on or off")]
    Setting { value: String },
    #[error("buffer {number} is missing or too short")]
    Buffer { number: usize },
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
