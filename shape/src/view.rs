//! Views: layouts that rearrange another's elements without moving them.

use crate::{Axes, Error, Index, Layout, Result, Run, Selection, Shape, Strides};

impl Layout {
    /// The view whose axis `i` is this one's axis `axes[i]`.
    ///
    /// # Errors
    /// If `axes` does not name each axis once.
    pub fn transpose(&self, axes: &[usize]) -> Result<Self> {
        if axes.len() != self.shape.rank() || self.shape.marks(axes).is_err() {
            return Err(Error::Permutation { axes: axes.to_vec(), extents: self.shape.to_vec() });
        }
        Ok(Self {
            shape: Shape::smaller(axes.iter().map(|&axis| self.shape[axis]).collect()),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        })
    }

    /// The view of one run of positions along each axis.
    ///
    /// # Errors
    /// If there is not one run for each axis, or one does not fit.
    pub fn slice(&self, runs: &[Run]) -> Result<Self> {
        if runs.len() != self.shape.rank() {
            return Err(Error::SliceRank { count: runs.len(), extents: self.shape.to_vec() });
        }
        if let Some(axis) = runs.iter().zip(self.shape.iter()).position(|(run, &extent)| !run.fits(extent)) {
            return Err(Error::Run { run: runs[axis], axis, extents: self.shape.to_vec() });
        }
        let shape = Shape::smaller(runs.iter().map(|run| run.len).collect());
        if shape.contains(&0) {
            return Ok(Self::contiguous(shape));
        }
        let axes = runs.iter().zip(&self.strides);
        let shift: isize = axes.clone().map(|(run, stride)| run.start as isize * stride).sum();
        // A product can wrap only on an axis of one position, whose stride is never used.
        let strides = axes.map(|(run, stride)| stride.wrapping_mul(run.step)).collect();
        Ok(Self { shape, strides, offset: self.offset.wrapping_add_signed(shift) })
    }

    /// The view that NumPy's basic slicing gives. See [`s!`](crate::s).
    ///
    /// # Errors
    /// As for [`Selection::new`].
    pub fn index(&self, indices: &[Index]) -> Result<Self> {
        let Selection { runs, shape } = Selection::new(&self.shape, indices)?;
        Ok(self.slice(&runs)?.reshape(&shape).expect("only axes of one position come and go"))
    }

    /// The view stretched to `shape`: the last axes line up, and new or stretched axes have stride 0.
    ///
    /// # Errors
    /// If `shape` has fewer axes, or an extent differs and is not 1 here.
    pub fn broadcast(&self, shape: &Shape) -> Result<Self> {
        let refuse = |axis| Error::Stretch { from: self.shape.to_vec(), to: shape.to_vec(), axis };
        let added = shape.rank().checked_sub(self.shape.rank()).ok_or_else(|| refuse(0))?;
        let mut strides = Strides::from_elem(0, shape.rank());
        for (axis, (&extent, &stride)) in self.shape.iter().zip(&self.strides).enumerate() {
            if extent == shape[added + axis] {
                strides[added + axis] = stride;
            } else if extent != 1 {
                return Err(refuse(axis));
            }
        }
        Ok(Self { shape: shape.clone(), strides, offset: self.offset })
    }

    /// The same elements in row-major order with another shape, or `None` if the counts differ or no
    /// strides can say it and the elements must be copied.
    pub fn reshape(&self, shape: &Shape) -> Option<Self> {
        if shape.count() != self.shape.count() {
            return None;
        }
        if self.is_contiguous() {
            return Some(Self { offset: self.offset, ..Self::contiguous(shape.clone()) });
        }
        // Each merged axis must be cut into whole new axes.
        let mut merged = self.loops();
        let mut strides = Strides::from_elem(0, shape.rank());
        let mut uncut = merged.pop();
        for (stride, &extent) in strides.iter_mut().zip(shape.iter()).rev() {
            if !uncut.extent.is_multiple_of(extent) {
                return None;
            }
            *stride = uncut.strides[0];
            uncut.extent /= extent;
            if uncut.extent == 1 {
                uncut = merged.pop();
            } else {
                uncut.strides[0] *= extent as isize;
            }
        }
        Some(Self { shape: shape.clone(), strides, offset: self.offset })
    }

    /// Replaces `axis` by two, `[count, size]`: element `[i, j]` is at `i * step + j * dilation`, and
    /// `count` is as large as fits, perhaps 0.
    ///
    /// # Errors
    /// If there is no such axis, a parameter is 0, or the view is too large.
    pub fn windows(&self, axis: usize, size: usize, step: usize, dilation: usize) -> Result<Self> {
        let &extent = self.shape.get(axis).ok_or_else(|| self.shape.no_axis(axis as i128))?;
        if size == 0 || step == 0 || dilation == 0 {
            return Err(Error::Window { size, step, dilation });
        }
        let starts = extent.saturating_sub((size - 1).saturating_mul(dilation));
        let (mut extents, mut strides) = (Axes::from_slice(&self.shape), Strides::from_slice(&self.strides));
        let stride = strides[axis];
        // A product can wrap only where it is never used: on an axis of one position, or with no elements.
        (extents[axis], strides[axis]) = (starts.div_ceil(step), stride.wrapping_mul(step as isize));
        extents.insert(axis + 1, size);
        strides.insert(axis + 1, stride.wrapping_mul(dilation as isize));
        Ok(Self { shape: Shape::new(&extents)?, strides, offset: self.offset })
    }
}
