//! The extents of an array.

use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use crate::{Error, Result};

/// A short list of axes or extents.
pub type Axes = crate::List<usize, 4>;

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

    /// The axis that `axis` names, counting from the end if it is negative.
    ///
    /// # Errors
    /// If there is no such axis.
    #[inline]
    pub fn axis(&self, axis: isize) -> Result<usize> {
        from_end(axis, self.rank()).ok_or_else(|| self.no_axis(axis as i128))
    }

    /// [`axis`](Self::axis) for each of `axes`, in the order given.
    ///
    /// # Errors
    /// If there is no such axis, or one is named twice.
    #[inline]
    pub fn axes(&self, axes: &[isize]) -> Result<Axes> {
        if let &[only] = axes {
            return Ok(Axes::from_slice(&[self.axis(only)?]));
        }
        let axes = axes.iter().map(|&axis| self.axis(axis)).collect::<Result<Axes>>()?;
        self.marks(&axes).map(|_| axes)
    }

    /// The shape that is left when `axes` are dropped.
    ///
    /// # Errors
    /// If there is no such axis, or one is named twice.
    pub fn without(&self, axes: &[usize]) -> Result<Self> {
        let marks = self.marks(axes)?;
        Ok(Self(self.iter().zip(marks).filter(|(_, marked)| !marked).map(|(&extent, _)| extent).collect()))
    }

    /// The shape that two operands broadcast to: their last axes line up, and an extent of 1 stretches.
    ///
    /// # Errors
    /// If two extents differ and neither is 1, or the result is too large.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let rank = self.rank().max(other.rank());
        let extent =
            |shape: &Self, axis: usize| (axis + shape.rank()).checked_sub(rank).map_or(1, |a| shape[a]);
        let mut extents = Axes::new();
        for axis in 0..rank {
            extents.push(match (extent(self, axis), extent(other, axis)) {
                (1, n) | (n, 1) => n,
                (m, n) if m == n => n,
                _ => return Err(Error::Broadcast { left: self.to_vec(), right: other.to_vec(), axis }),
            });
        }
        Self::new(&extents)
    }

    /// A shape whose count is known to be at most that of another.
    #[inline]
    pub(crate) fn smaller(extents: Axes) -> Self {
        Self(extents)
    }

    /// For each axis, whether it is among `axes`.
    #[inline]
    pub(crate) fn marks(&self, axes: &[usize]) -> Result<SmallVec<[bool; 16]>> {
        let mut marks = SmallVec::from_elem(false, self.rank());
        for &axis in axes {
            match marks.get_mut(axis) {
                None => return Err(self.no_axis(axis as i128)),
                Some(true) => return Err(Error::RepeatedAxis { axis, extents: self.to_vec() }),
                Some(mark) => *mark = true,
            }
        }
        Ok(marks)
    }

    #[cold]
    pub(crate) fn no_axis(&self, axis: i128) -> Error {
        Error::Axis { axis, extents: self.to_vec() }
    }
}

/// The position in `0..len` that `index` names, counting from the end if it is negative.
#[inline]
pub(crate) fn from_end(index: isize, len: usize) -> Option<usize> {
    if index < 0 { len.checked_add_signed(index) } else { Some(index as usize).filter(|&i| i < len) }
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
