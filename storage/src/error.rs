//! What storage can refuse.

use abaca_scalar::DType;

use crate::Geometry;

/// Memory that cannot be had, or an access that does not fit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error("cannot allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },
    #[error("a buffer of {bytes} bytes does not hold {dtype} elements: its size, alignment or values differ")]
    Cast { bytes: usize, dtype: DType },
    #[error("{count} elements from index {start} are out of range for a length of {len}")]
    Range { start: usize, count: usize, len: usize },
    #[error("expected {expected} elements, but found {found}")]
    Type { expected: DType, found: DType },
    #[error("trees of {} and {} elements, in pages of {} and {}, do not line up", left.len(), right.len(), left.page_len(), right.page_len())]
    Geometry { left: Geometry, right: Geometry },
}

/// A result whose error is this crate's.
pub type Result<T> = std::result::Result<T, Error>;
