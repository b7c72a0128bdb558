//! Where each element of an array is in its buffer.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Error, Loops, Result, Shape};

/// The distance in elements between neighbours along each axis.
pub type Strides = crate::List<isize, 4>;

/// A shape with strides, which may be negative or zero, and the offset of its first element.
///
/// Every element's offset is in `0..isize::MAX`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(crate) shape: Shape,
    pub(crate) strides: Strides,
    pub(crate) offset: usize,
}

impl Layout {
    /// A layout from its parts.
    ///
    /// # Errors
    /// If there is not one stride for each axis, or an element's offset is negative or too large.
    pub fn new(shape: Shape, strides: &[isize], offset: usize) -> Result<Self> {
        let layout = Self { shape, strides: Strides::from_slice(strides), offset };
        if strides.len() == layout.shape.rank() && layout.check_offsets().is_some() {
            return Ok(layout);
        }
        Err(Error::Strides { extents: layout.shape.to_vec(), strides: strides.to_vec(), offset })
    }

    /// The row-major layout from offset 0.
    #[inline]
    pub fn contiguous(shape: Shape) -> Self {
        let mut strides = Strides::from_elem(1, shape.rank());
        for axis in (1..shape.rank()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        Self { shape, strides, offset: 0 }
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The stride of each axis.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The offset of the element whose index is all zeros.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The least range of offsets that holds every element: `0..0` if there is none.
    #[inline]
    pub fn span(&self) -> Range<usize> {
        let (mut low, mut high) = (self.offset, self.offset);
        // This wraps only if an extent further on is 0.
        for (&extent, &stride) in self.shape.iter().zip(&self.strides) {
            if extent == 0 {
                return 0..0;
            }
            let reach = stride.wrapping_mul(extent as isize - 1);
            (low, high) = (low.wrapping_add_signed(reach.min(0)), high.wrapping_add_signed(reach.max(0)));
        }
        low..high + 1
    }

    /// Whether the elements lie side by side in row-major order, from any offset.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.contiguous_count().is_some() || self.shape.contains(&0)
    }

    /// Whether each stride steps over all that the shorter ones reach, so that no two elements share
    /// an offset. That holds for every transpose and slice of a contiguous layout.
    #[inline]
    pub fn has_no_overlap(&self) -> bool {
        self.is_contiguous() || self.strides_nest()
    }

    /// The number of elements, if there are any and they are [contiguous](Self::is_contiguous).
    #[inline]
    pub fn contiguous_count(&self) -> Option<usize> {
        let mut count = 1;
        for (&extent, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if extent != 1 && stride != count as isize {
                return None;
            }
            count *= extent;
        }
        (count > 0).then_some(count)
    }

    fn strides_nest(&self) -> bool {
        let moving = self.shape.iter().zip(&self.strides).filter(|&(&extent, _)| extent > 1);
        let mut axes: SmallVec<[_; 4]> =
            moving.map(|(&extent, stride)| (stride.unsigned_abs(), extent)).collect();
        axes.sort_unstable();
        let reach = |reach, &(stride, extent)| (stride > reach).then(|| reach + stride * (extent - 1));
        axes.iter().try_fold(0, reach).is_some()
    }

    /// The row-major loops over the elements, with axes merged.
    #[inline]
    pub fn loops(&self) -> Loops<1> {
        Loops::over([self], 0..self.shape.rank())
    }

    /// The offset of each element, in row-major order.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = usize> + use<> {
        let first = self.offset;
        self.loops().offsets(0).map(move |[offset]| first.wrapping_add_signed(offset))
    }

    /// `Some` if every element's offset is in `0..isize::MAX`.
    fn check_offsets(&self) -> Option<()> {
        if self.shape.contains(&0) {
            return Some(());
        }
        let first = isize::try_from(self.offset).ok()?;
        let (mut low, mut high) = (first, first);
        for (&extent, &stride) in self.shape.iter().zip(&self.strides) {
            let reach = stride.checked_mul(extent as isize - 1)?;
            (low, high) = (low.checked_add(reach.min(0))?, high.checked_add(reach.max(0))?);
        }
        (low >= 0 && high < isize::MAX).then_some(())
    }
}

impl Clone for Layout {
    // A derived clone would copy the strides one at a time.
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: self.shape.clone(), strides: Strides::from_slice(&self.strides), offset: self.offset }
    }
}
