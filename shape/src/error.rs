//! What index arithmetic can refuse.

use crate::Run;

/// A shape, axis or index that does not fit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error("shape {extents:?} has too many elements to address")]
    TooLarge { extents: Vec<usize> },
    #[error("strides {strides:?} from offset {offset} do not lay out shape {extents:?}")]
    Strides { extents: Vec<usize>, strides: Vec<isize>, offset: usize },
    #[error("axis {axis} is out of range for shape {extents:?}")]
    Axis { axis: i128, extents: Vec<usize> },
    #[error("axis {axis} of shape {extents:?} is named twice")]
    RepeatedAxis { axis: usize, extents: Vec<usize> },
    #[error("axes {axes:?} are not a permutation of the axes of shape {extents:?}")]
    Permutation { axes: Vec<usize>, extents: Vec<usize> },
    #[error("shapes {left:?} and {right:?} do not broadcast: they differ at axis {axis} of the result")]
    Broadcast { left: Vec<usize>, right: Vec<usize>, axis: usize },
    #[error("shape {from:?} does not stretch to {to:?}: they differ at axis {axis} of the first")]
    Stretch { from: Vec<usize>, to: Vec<usize>, axis: usize },
    #[error("shape {extents:?} cannot be sliced along {count} axes")]
    SliceRank { count: usize, extents: Vec<usize> },
    #[error("{run:?} does not fit axis {axis} of shape {extents:?}")]
    Run { run: Run, axis: usize, extents: Vec<usize> },
    #[error("index {index} is out of range for axis {axis} of shape {extents:?}")]
    Index { index: isize, axis: usize, extents: Vec<usize> },
    #[error("shape {extents:?} has no element number {index}")]
    Element { index: usize, extents: Vec<usize> },
    #[error("{len} elements do not fill shape {extents:?}")]
    Count { len: usize, extents: Vec<usize> },
    #[error("a slice's step cannot be 0")]
    ZeroStep,
    #[error("a slice can have only one ellipsis")]
    Ellipses,
    #[error("a window's size, step and dilation must be positive, not {size}, {step} and {dilation}")]
    Window { size: usize, step: usize, dilation: usize },
    #[error("reducing shape {input:?} over axes {axes:?} does not give shape {output:?}")]
    Reduced { input: Vec<usize>, axes: Vec<usize>, output: Vec<usize> },
}

/// A result whose error is this crate's.
pub type Result<T> = std::result::Result<T, Error>;
