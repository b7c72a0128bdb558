//! The arrays that a [`Reducer`](super::Reducer) reads.

use std::marker::PhantomData;

use abaca_scalar::{DType, Element};
use abaca_shape::{Layout, Shape};
use abaca_storage::{Tree, TypedTree};

use crate::{Error, Operand, Result};

/// A borrowed array of any element type and layout, in memory or in a tree.
#[derive(Clone, Debug)]
pub struct View<'a> {
    /// Every element of this layout is readable for `'a`: in `pages` if there are any, or else from `base`.
    pub(super) operand: Operand,
    pub(super) base: *const u8,
    pub(super) pages: Option<&'a Tree>,
    elements: PhantomData<&'a [u8]>,
}

// SAFETY: a view is a shared borrow of plain data.
unsafe impl Send for View<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    /// The row-major array with these extents.
    ///
    /// # Errors
    /// If the slice has another number of elements.
    pub fn new<T: Element>(elements: &'a [T], extents: &[usize]) -> Result<Self> {
        Self::strided(elements, row_major(extents, elements.len())?)
    }

    /// The array that a layout picks out of a slice.
    ///
    /// # Errors
    /// If the layout reaches past the slice's end.
    pub fn strided<T: Element>(elements: &'a [T], layout: Layout) -> Result<Self> {
        Self::checked(T::DTYPE, layout, elements.len(), elements.as_ptr().cast(), None)
    }

    /// The row-major array with these extents in a tree, which is read page by page.
    ///
    /// # Errors
    /// If the tree has another number of elements.
    pub fn tree(tree: &'a Tree, extents: &[usize]) -> Result<Self> {
        Self::checked(tree.dtype(), row_major(extents, tree.len())?, tree.len(), std::ptr::null(), Some(tree))
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &Shape {
        self.operand.shape()
    }

    fn checked(
        dtype: DType,
        layout: Layout,
        len: usize,
        base: *const u8,
        pages: Option<&'a Tree>,
    ) -> Result<Self> {
        if layout.span().end > len {
            let why = format_args!(
                "a layout of shape {} needs {} elements, not {len}",
                layout.shape(),
                layout.span().end
            );
            return Err(Error::operands(super::NAME, why));
        }
        Ok(Self { operand: Operand { dtype, layout }, base, pages, elements: PhantomData })
    }
}

fn row_major(extents: &[usize], len: usize) -> Result<Layout> {
    match Shape::new(extents)? {
        shape if shape.count() == len => Ok(Layout::contiguous(shape)),
        shape => Err(Error::operands(super::NAME, format_args!("{len} elements do not have shape {shape}"))),
    }
}

/// An array that can be reduced where it lies. Slices and trees have one axis; [`View`] gives them more.
pub trait AsView {
    /// Borrows the array.
    ///
    /// # Errors
    /// If it is too large to address.
    fn as_view(&self) -> Result<View<'_>>;
}

impl AsView for View<'_> {
    fn as_view(&self) -> Result<View<'_>> {
        Ok(self.clone())
    }
}

impl<T: Element> AsView for [T] {
    fn as_view(&self) -> Result<View<'_>> {
        View::new(self, &[self.len()])
    }
}

impl<T: Element, const N: usize> AsView for [T; N] {
    fn as_view(&self) -> Result<View<'_>> {
        self[..].as_view()
    }
}

impl<T: Element> AsView for Vec<T> {
    fn as_view(&self) -> Result<View<'_>> {
        self[..].as_view()
    }
}

impl AsView for Tree {
    fn as_view(&self) -> Result<View<'_>> {
        View::tree(self, &[self.len()])
    }
}

impl<T: Element> AsView for TypedTree<T> {
    fn as_view(&self) -> Result<View<'_>> {
        self.as_untyped().as_view()
    }
}

/// Another view may own the gaps between this one's elements, so no slice is ever made over them.
#[cfg(feature = "ndarray")]
impl<T: Element, D: ndarray::Dimension> AsView for ndarray::ArrayRef<T, D> {
    fn as_view(&self) -> Result<View<'_>> {
        let backward = self.shape().iter().zip(self.strides()).filter(|&(_, &stride)| stride < 0);
        let offset = backward.map(|(extent, stride)| extent.saturating_sub(1) * stride.unsigned_abs()).sum();
        let layout = Layout::new(Shape::new(self.shape())?, self.strides(), offset)?;
        View::checked(T::DTYPE, layout, usize::MAX, self.as_ptr().wrapping_sub(offset).cast(), None)
    }
}

#[cfg(feature = "ndarray")]
impl<S: ndarray::Data<Elem: Element>, D: ndarray::Dimension> AsView for ndarray::ArrayBase<S, D> {
    fn as_view(&self) -> Result<View<'_>> {
        (**self).as_view()
    }
}
