//! What index arithmetic can refuse.

/// A shape, axis or index that does not fit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error("shape {extents:?} has too many elements to address")]
    TooLarge { extents: Vec<usize> },
    #[error("strides {strides:?} from offset {offset} do not lay out shape {extents:?}")]
    Strides { extents: Vec<usize>, strides: Vec<isize>, offset: usize },
}

/// A result whose error is this crate's.
pub type Result<T> = std::result::Result<T, Error>;
