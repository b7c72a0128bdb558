//! The nodes of a tree, and the recursions over them. None goes deeper than the tree.
//!
//! A branch stands for four levels of the binary tree that [`Geometry`] describes, and so has up to 16 children. Each level
//! costs a cache miss, and a million `f32` then take three instead of ten.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use abaca_scalar::{Convert, DType, Element, Scalar, with_element};
use smallvec::SmallVec;

use super::Geometry;
use crate::{Buffer, Result, SharedBuffer};

/// The turns of a route that one branch takes.
const TURNS: u32 = 4;
pub(super) const CHILDREN: usize = 1 << TURNS;

/// A subtree. Padding is never stored: a branch has only the children that hold elements.
#[derive(Clone, Debug)]
pub(super) enum Node {
    /// Every element has these bits.
    Uniform(u64),
    /// The elements lie side by side from byte `start` of a buffer: a page, or any borrowed subtree.
    Dense {
        buffer: SharedBuffer,
        start: usize,
        negative_zeros: bool,
    },
    Branch {
        children: Arc<[Node]>,
        negative_zeros: bool,
    },
}

/// Where a node is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub dtype: DType,
    pub geometry: Geometry,
    pub first: usize,
    /// It has 2 to this power of positions, which at the root may be more than a `usize` counts.
    bits: u32,
}

impl Place {
    #[inline]
    pub fn root(dtype: DType, geometry: Geometry) -> Self {
        let bits = geometry.page_len().trailing_zeros() + geometry.depth().next_multiple_of(TURNS);
        Self { dtype, geometry, first: 0, bits }
    }

    /// The indices of the elements here.
    #[inline]
    pub fn elements(self) -> Range<usize> {
        self.first..(self.first | low_bits(self.bits)).saturating_add(1).min(self.geometry.len())
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.elements().len().saturating_mul(self.dtype.size())
    }

    pub fn is_page(self) -> bool {
        self.bits == self.geometry.page_len().trailing_zeros()
    }

    /// The number and the place of the child that holds element `index`.
    #[inline]
    fn child_at(self, index: usize) -> (usize, Self) {
        let bits = self.bits - TURNS;
        ((index >> bits) % CHILDREN, Self { first: index >> bits << bits, bits, ..self })
    }

    /// The places of the children that hold elements.
    fn children(self) -> impl ExactSizeIterator<Item = Self> {
        self.elements().step_by(1 << (self.bits - TURNS)).map(move |first| self.child_at(first).1)
    }
}

#[inline(always)]
fn low_bits(count: u32) -> usize {
    !usize::MAX.unbounded_shl(count)
}

/// What a run of a tree's elements holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// The same value throughout, in no memory.
    Uniform(Scalar),
    /// These bytes, aligned to the element.
    Dense(&'a [u8]),
}

impl Piece<'_> {
    /// Fills `output` with the elements from number `skip` of the piece.
    pub(super) fn copy_to(self, skip: usize, dtype: DType, output: &mut [u8]) {
        match self {
            Self::Dense(bytes) => output.copy_from_slice(&bytes[skip * dtype.size()..][..output.len()]),
            Self::Uniform(value) if value.word() == 0 => output.fill(0),
            Self::Uniform(value) => with_element!(dtype, T => {
                let value = T::from_word(value.word());
                output.chunks_exact_mut(size_of::<T>()).for_each(|x| x.copy_from_slice(bytemuck::bytes_of(&value)));
            }),
        }
    }
}

impl Node {
    /// A branch, or one uniform node if all the children are the same one.
    pub fn branch(children: &[Node], dtype: DType) -> Self {
        let is = |word| children.iter().all(|child| matches!(*child, Self::Uniform(own) if own == word));
        match *children {
            [Self::Uniform(word), ..] if is(word) => Self::Uniform(word),
            _ => Self::Branch {
                negative_zeros: children.iter().any(|child| child.negative_zeros(dtype)),
                children: children.into(),
            },
        }
    }

    /// A node for elements that nobody has looked at.
    pub fn borrowed(buffer: SharedBuffer, start: usize, dtype: DType) -> Self {
        Self::Dense { buffer, start, negative_zeros: dtype.is_float() }
    }

    /// Whether an element may be `-0.0`, the one value that adding `+0.0` changes.
    fn negative_zeros(&self, dtype: DType) -> bool {
        match *self {
            Self::Uniform(word) => is_negative_zero(dtype, word),
            Self::Dense { negative_zeros, .. } | Self::Branch { negative_zeros, .. } => negative_zeros,
        }
    }

    /// The children of a node that is above the pages.
    fn children(&self, place: Place) -> Arc<[Node]> {
        match self {
            Self::Branch { children, .. } => Arc::clone(children),
            Self::Dense { buffer, start, negative_zeros } => {
                let part = |child: Place| Self::Dense {
                    buffer: buffer.clone(),
                    start: start + (child.first - place.first) * place.dtype.size(),
                    negative_zeros: *negative_zeros,
                };
                place.children().map(part).collect()
            }
            Self::Uniform(_) => place.children().map(|_| self.clone()).collect(),
        }
    }

    /// The node that is no branch and holds element `index`, and its place.
    #[inline]
    fn leaf_at(&self, mut place: Place, index: usize) -> (&Self, Place) {
        let mut node = self;
        while let Self::Branch { children, .. } = node {
            let number;
            (number, place) = place.child_at(index);
            node = &children[number];
        }
        (node, place)
    }

    /// The run around element `index` that one node holds.
    pub fn piece_at(&self, place: Place, index: usize) -> (Range<usize>, Piece<'_>) {
        let (leaf, place) = self.leaf_at(place, index);
        let piece = match leaf {
            Self::Uniform(word) => Piece::Uniform(Scalar::from_word(place.dtype, *word)),
            Self::Dense { buffer, start, .. } => Piece::Dense(&buffer.bytes()[*start..][..place.bytes()]),
            Self::Branch { .. } => unreachable!("a leaf is no branch"),
        };
        (place.elements(), piece)
    }

    /// Element `index`, which is here.
    #[inline]
    pub fn get<T: Element>(&self, place: Place, index: usize) -> T {
        match self.leaf_at(place, index) {
            (Self::Uniform(word), _) => T::from_word(*word),
            (Self::Dense { buffer, start, .. }, place) => {
                element(&buffer.bytes()[slot::<T>(*start, place, index)])
            }
            (Self::Branch { .. }, _) => unreachable!("a leaf is no branch"),
        }
    }

    /// Overwrites element `index`, which is here, if that needs no copy. Says whether it did.
    #[inline]
    pub fn set_unshared<T: Element>(&mut self, mut place: Place, index: usize, value: T) -> bool {
        // It would change the flags along the path, which `write` keeps.
        if is_negative_zero(T::DTYPE, value.to_word()) {
            return false;
        }
        let mut node = self;
        loop {
            match node {
                Self::Branch { children, .. } => {
                    let Some(children) = unshared(children) else { return false };
                    let number;
                    (number, place) = place.child_at(index);
                    node = &mut children[number];
                }
                Self::Dense { buffer, start, .. } => {
                    let Some(buffer) = buffer.get_mut() else { return false };
                    buffer.bytes_mut()[slot::<T>(*start, place, index)]
                        .copy_from_slice(bytemuck::bytes_of(&value));
                    return true;
                }
                Self::Uniform(word) => return *word == value.to_word(),
            }
        }
    }

    /// A new buffer with the elements of a node that is no branch.
    fn to_buffer(&self, place: Place) -> Result<Buffer> {
        let mut buffer = Buffer::new(place.bytes())?;
        self.piece_at(place, place.first).1.copy_to(0, place.dtype, buffer.bytes_mut());
        Ok(buffer)
    }

    /// Overwrites the elements from `index`, all of which are here, copying whatever is shared.
    pub fn write(&mut self, place: Place, index: usize, bytes: &[u8]) -> Result<()> {
        let size = place.dtype.size();
        if let Self::Dense { buffer, start, negative_zeros } = self
            && let Some(buffer) = buffer.get_mut()
        {
            buffer.bytes_mut()[*start + (index - place.first) * size..][..bytes.len()].copy_from_slice(bytes);
            *negative_zeros = *negative_zeros || has_negative_zero(place.dtype, bytes);
            return Ok(());
        }
        let before = self.negative_zeros(place.dtype);
        match self {
            Self::Branch { children, negative_zeros } => {
                let (children, mut index, mut rest) = (Arc::make_mut(children), index, bytes);
                while !rest.is_empty() {
                    let (number, child) = place.child_at(index);
                    let (part, after) =
                        rest.split_at((child.elements().end - index).min(rest.len() / size) * size);
                    let written = children[number].write(child, index, part);
                    *negative_zeros |= children[number].negative_zeros(place.dtype);
                    written?;
                    (index, rest) = (child.elements().end, after);
                }
                return Ok(());
            }
            _ if place.is_page() => {
                *self =
                    Self::Dense { buffer: self.to_buffer(place)?.into(), start: 0, negative_zeros: before };
            }
            _ => *self = Self::Branch { children: self.children(place), negative_zeros: before },
        }
        self.write(place, index, bytes)
    }

    /// The elementwise sum. It shares each subtree whose other side is zero and would change no bit.
    pub fn add(&self, other: &Self, place: Place) -> Result<Self> {
        let dtype = place.dtype;
        Ok(match (self, other) {
            _ if place.elements().is_empty() => Self::Uniform(0),
            (Self::Uniform(0), same) | (same, Self::Uniform(0)) if !same.negative_zeros(dtype) => {
                same.clone()
            }
            (&Self::Uniform(a), &Self::Uniform(b)) => {
                Self::Uniform(with_element!(dtype, T => plus(T::from_word(a), T::from_word(b)).to_word()))
            }
            (Self::Branch { .. }, _) | (_, Self::Branch { .. }) => {
                let (ours, theirs) = (self.children(place), other.children(place));
                let sums =
                    ours.iter().zip(&*theirs).zip(place.children()).map(|((a, b), child)| a.add(b, child));
                Self::branch(&sums.collect::<Result<SmallVec<[_; CHILDREN]>>>()?, dtype)
            }
            _ => {
                let mut sums = self.to_buffer(place)?;
                with_element!(dtype, T => add_piece::<T>(sums.bytes_mut(), other.piece_at(place, place.first).1));
                let negative_zeros = self.negative_zeros(dtype) && other.negative_zeros(dtype);
                Self::Dense { buffer: sums.into(), start: 0, negative_zeros }
            }
        })
    }
}

/// The bytes of element `index` in a dense node whose own begin at `start`.
#[inline(always)]
fn slot<T>(start: usize, place: Place, index: usize) -> Range<usize> {
    let first = start + (index - place.first) * size_of::<T>();
    first..first + size_of::<T>()
}

/// [`Arc::get_mut`] without its atomic exchange, which a write would pay at every level.
#[inline(always)]
fn unshared(children: &mut Arc<[Node]>) -> Option<&mut [Node]> {
    debug_assert_eq!(Arc::weak_count(children), 0);
    (Arc::strong_count(children) == 1).then(|| {
        // Pairs with the release by which another thread dropped its snapshot.
        fence(Ordering::Acquire);
        // SAFETY: this is the only strong pointer and is borrowed exclusively, and no weak one is ever made to a
        // branch's children, which never leave this file.
        unsafe { &mut *Arc::as_ptr(children).cast_mut() }
    })
}

#[inline(always)]
fn is_negative_zero(dtype: DType, word: u64) -> bool {
    dtype.is_float() && word == 1 << (8 * dtype.size() - 1)
}

#[inline(always)]
fn plus<T: Convert>(a: T, b: T) -> T {
    match T::DTYPE {
        DType::F64 => T::from_f64(a.convert::<f64>() + b.convert::<f64>()),
        dtype if dtype.is_float() => T::from_f32(a.convert::<f32>() + b.convert::<f32>()),
        _ => T::from_u64(a.to_word().wrapping_add(b.to_word())),
    }
}

/// The element whose bytes these are. Going through its word makes any byte a valid `bool`.
#[inline(always)]
pub(super) fn element<T: Element>(bytes: &[u8]) -> T {
    T::from_word(match size_of::<T>() {
        1 => bytes[0].into(),
        2 => bytemuck::pod_read_unaligned::<u16>(bytes).into(),
        4 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    })
}

fn add_piece<T: Convert>(sums: &mut [u8], piece: Piece<'_>) {
    let add = |(sum, x): (&mut [u8], T)| sum.copy_from_slice(bytemuck::bytes_of(&plus(element(sum), x)));
    let sums = sums.chunks_exact_mut(size_of::<T>());
    match piece {
        Piece::Uniform(value) => sums.zip(std::iter::repeat(value.to())).for_each(add),
        Piece::Dense(bytes) => sums.zip(bytes.chunks_exact(size_of::<T>()).map(element)).for_each(add),
    }
}

fn has_negative_zero(dtype: DType, bytes: &[u8]) -> bool {
    fn any<T: Element>(bytes: &[u8]) -> bool {
        let sign = 1 << (8 * size_of::<T>() - 1);
        bytes.chunks_exact(size_of::<T>()).fold(false, |found, x| found | (element::<T>(x).to_word() == sign))
    }
    match dtype {
        DType::F16 | DType::BF16 => any::<u16>(bytes),
        DType::F32 => any::<u32>(bytes),
        DType::F64 => any::<u64>(bytes),
        _ => false,
    }
}
