//! The extents of an array.

use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use crate::{Error, Result};

/// A short list of axes or extents.
pub type Axes = SmallVec<[usize; 4]>;

/// The extent of each axis. The product of those that are not 0 fits an `isize`.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape(Axes);

impl Shape {
    /// The shape with these extents.
    ///
    /// # Errors
    /// If it has more elements than can be addressed.
    #[inline]
    pub fn new(extents: &[usize]) -> Result<Self> {
        let count = extents.iter().try_fold(1isize, |count, &n| count.checked_mul(n.max(1).try_into().ok()?));
        count
            .map(|_| Self(Axes::from_slice(extents)))
            .ok_or_else(|| Error::TooLarge { extents: extents.to_vec() })
    }

    /// The shape of rank 0, which has one element.
    #[inline]
    pub fn scalar() -> Self {
        Self::default()
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.0.iter().product()
    }
}

impl Clone for Shape {
    // A derived clone would copy the extents one at a time.
    #[inline]
    fn clone(&self) -> Self {
        Self(Axes::from_slice(&self.0))
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self[..])
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
