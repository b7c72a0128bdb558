//! Evenly spaced positions along an axis.

/// `len` positions along an axis, `step` apart from `start`. The step is not 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    /// The first position.
    pub start: usize,
    /// How many positions.
    pub len: usize,
    /// The distance between them, negative to go backward.
    pub step: isize,
}
