//! A persistent balanced tree of pages.

mod build;
mod geometry;
mod history;
mod node;
mod typed;

use std::ops::Range;

use abaca_scalar::{DType, Element, Scalar, with_element};

pub use geometry::{Geometry, Route, Turn};
pub use history::History;
pub use node::Piece;
pub use typed::{Iter, TypedTree};

use self::node::{Node, Place, element};
use crate::{Buffer, Error, Result, SharedBuffer};

/// The size of a page, unless a [`Geometry`] says otherwise.
pub const PAGE_BYTES: usize = 4096;

/// A flat array whose clones share memory.
///
/// A clone is a snapshot and takes constant time. A write copies one page and the path to it, or
/// nothing if no snapshot shares them. A subtree whose elements are all alike takes no memory.
#[derive(Clone, Debug)]
pub struct Tree {
    dtype: DType,
    geometry: Geometry,
    root: Node,
}

impl Tree {
    /// `len` copies of `fill`, in constant time and space.
    ///
    /// # Errors
    /// If there are too many to address.
    pub fn filled(fill: impl Into<Scalar>, len: usize) -> Result<Self> {
        let fill = fill.into();
        Self::with_geometry(fill, paged(fill.dtype(), len)?)
    }

    /// [`Tree::filled`] with a choice of page size.
    ///
    /// # Errors
    /// If there are too many bytes to address.
    pub fn with_geometry(fill: impl Into<Scalar>, geometry: Geometry) -> Result<Self> {
        let fill = fill.into();
        paged(fill.dtype(), geometry.len())?;
        Ok(Self { dtype: fill.dtype(), geometry, root: Node::Uniform(fill.word()) })
    }

    /// A tree that borrows these elements of a dense buffer, in constant time.
    ///
    /// # Errors
    /// If the buffer does not have them, or is not aligned for them.
    pub fn borrow(dtype: DType, buffer: SharedBuffer, elements: Range<usize>) -> Result<Self> {
        check_range(elements.start, elements.len(), buffer.len() / dtype.size())?;
        if !buffer.bytes().as_ptr().addr().is_multiple_of(dtype.size()) {
            return Err(Error::Cast { bytes: buffer.len(), dtype });
        }
        let root = Node::borrowed(buffer, elements.start * dtype.size(), dtype);
        Ok(Self { dtype, geometry: paged(dtype, elements.len())?, root })
    }

    /// A tree that adopts a vector, with no copy.
    pub fn from_vec<T: Element>(elements: Vec<T>) -> Self {
        let all = 0..elements.len();
        Self::borrow(T::DTYPE, Buffer::from_vec(elements).into(), all).expect("a vector holds its elements")
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The tree's depth, capacity and routes.
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.geometry.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.geometry.is_empty()
    }

    #[inline]
    fn place(&self) -> Place {
        Place::root(self.dtype, self.geometry)
    }

    /// The piece that holds element `index`, with the indices that it covers, if there is such an element.
    pub fn piece_at(&self, index: usize) -> Option<(Range<usize>, Piece<'_>)> {
        (index < self.len()).then(|| self.root.piece_at(self.place(), index))
    }

    /// All the pieces, in order. The dense ones are the pages that are allocated or borrowed.
    pub fn pieces(&self) -> impl Iterator<Item = (Range<usize>, Piece<'_>)> {
        std::iter::successors(self.piece_at(0), |(last, _)| self.piece_at(last.end))
    }

    /// Element `index`.
    ///
    /// # Errors
    /// If there is no such element.
    pub fn get(&self, index: usize) -> Result<Scalar> {
        let element = with_element!(self.dtype, T => self.element::<T>(index).map(Scalar::from));
        element.ok_or(Error::Range { start: index, count: 1, len: self.len() })
    }

    /// [`get`](Self::get), where `T` is the tree's type.
    #[inline]
    fn element<T: Element>(&self, index: usize) -> Option<T> {
        (index < self.len()).then(|| self.root.get(self.place(), index))
    }

    /// The value at the end of a route: `+0.0` or 0 in the padding, and `None` for another tree's route.
    pub fn follow(&self, route: Route) -> Option<Scalar> {
        self.geometry.offset(route).map(|index| self.get(index).unwrap_or(Scalar::zero(self.dtype)))
    }

    /// Replaces element `index`.
    ///
    /// # Errors
    /// If there is no such element, the value has another type, or memory runs out.
    pub fn set(&mut self, index: usize, value: impl Into<Scalar>) -> Result<()> {
        let value = value.into();
        check_type(self.dtype, value.dtype())?;
        with_element!(self.dtype, T => self.set_element(index, value.to::<T>()))
    }

    /// [`set`](Self::set), where `T` is the tree's type.
    #[inline]
    fn set_element<T: Element>(&mut self, index: usize, value: T) -> Result<()> {
        if index < self.len() && self.root.set_unshared(self.place(), index, value) {
            return Ok(());
        }
        self.write(index, bytemuck::bytes_of(&value))
    }

    /// Fills `output` with the bytes of the elements from `index`.
    ///
    /// # Errors
    /// If it is not a whole number of elements, or they are not all there.
    pub fn read(&self, mut index: usize, mut output: &mut [u8]) -> Result<()> {
        let end = self.check_bytes(index, output.len())?;
        while index < end {
            let (covered, piece) = self.root.piece_at(self.place(), index);
            let (part, rest) = output.split_at_mut((covered.end.min(end) - index) * self.dtype.size());
            piece.copy_to(index - covered.start, self.dtype, part);
            (index, output) = (covered.end, rest);
        }
        Ok(())
    }

    /// Replaces the elements from `index` by those in `bytes`.
    ///
    /// # Errors
    /// As for [`read`](Self::read), which changes nothing; or if memory runs out, when some may be written.
    pub fn write(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        self.check_bytes(index, bytes.len())?;
        if bytes.is_empty() { Ok(()) } else { self.root.write(self.place(), index, bytes) }
    }

    /// The elementwise sum, with the bits that adding dense arrays gives.
    ///
    /// Where one side is uniformly zero it shares the other's subtree, unless that may hold a `-0.0`.
    /// So adding sparse trees costs the pages that both have.
    ///
    /// # Errors
    /// If the types, lengths or page sizes differ, or memory runs out.
    pub fn add(&self, other: &Self) -> Result<Self> {
        check_type(self.dtype, other.dtype)?;
        if self.geometry != other.geometry {
            return Err(Error::Geometry { left: self.geometry, right: other.geometry });
        }
        let _mode = abaca_scalar::DefaultFloatMode::enter();
        Ok(Self { root: self.root.add(&other.root, self.place())?, ..*self })
    }

    /// A dense copy.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn to_buffer(&self) -> Result<Buffer> {
        let mut buffer = Buffer::new(self.len() * self.dtype.size())?;
        self.read(0, buffer.bytes_mut()).map(|()| buffer)
    }

    /// A dense copy, as a vector.
    ///
    /// # Errors
    /// If `T` is not the tree's type, or memory runs out.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        check_type(self.dtype, T::DTYPE)?;
        self.to_buffer()?.into_vec()
    }

    /// The index after the elements that `bytes` bytes from `index` cover.
    fn check_bytes(&self, index: usize, bytes: usize) -> Result<usize> {
        if !bytes.is_multiple_of(self.dtype.size()) {
            return Err(Error::Cast { bytes, dtype: self.dtype });
        }
        check_range(index, bytes / self.dtype.size(), self.len())
    }
}

/// The geometry with pages of the usual size.
fn paged(dtype: DType, len: usize) -> Result<Geometry> {
    let bytes = len.saturating_mul(dtype.size());
    let geometry = Geometry::new(len, PAGE_BYTES / dtype.size());
    geometry.filter(|_| isize::try_from(bytes).is_ok()).ok_or(Error::OutOfMemory { bytes })
}

fn check_range(start: usize, count: usize, len: usize) -> Result<usize> {
    start.checked_add(count).filter(|&end| end <= len).ok_or(Error::Range { start, count, len })
}

fn check_type(expected: DType, found: DType) -> Result<()> {
    if expected == found { Ok(()) } else { Err(Error::Type { expected, found }) }
}
