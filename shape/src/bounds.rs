//! Indices that may be out of range.

/// What a gather or scatter does with an index outside `0..extent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bounds {
    /// A negative index counts from the end. One that is still outside is an error.
    Check,
    /// It is an error, even if it is negative.
    Strict,
    /// Uses the nearest position.
    Clamp,
    /// A gather reads zero; a scatter drops the update.
    Drop,
}

impl Bounds {
    /// Whether an index can be an error.
    pub fn can_fail(self) -> bool {
        matches!(self, Self::Check | Self::Strict)
    }
}
