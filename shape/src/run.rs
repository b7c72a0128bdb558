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

impl Run {
    /// Every position of an axis, in order.
    #[inline]
    pub const fn all(extent: usize) -> Self {
        Self { start: 0, len: extent, step: 1 }
    }

    /// Whether the step is not 0 and every position is below `extent`.
    #[inline]
    pub fn fits(self, extent: usize) -> bool {
        let last = ((self.len as i128 - 1) * self.step as i128).saturating_add(self.start as i128);
        self.step != 0 && (self.len == 0 || self.start < extent && (0..extent as i128).contains(&last))
    }
}
