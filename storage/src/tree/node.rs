//! The nodes of a tree, and the recursions over them. None goes deeper than the tree.

use std::ops::Range;
use std::sync::Arc;

use abaca_scalar::{Convert, DType, Element, Scalar, with_element};

use super::Geometry;
use crate::{Buffer, Result};

/// A subtree. Padding is never stored: what a node would say about it is ignored.
#[derive(Clone, Debug)]
pub(super) enum Node {
    /// Every element has these bits.
    Uniform(u64),
    /// The elements lie side by side from byte `start` of a buffer: a page, or any borrowed subtree.
    Dense {
        buffer: Arc<Buffer>,
        start: usize,
        negative_zeros: bool,
    },
    Branch {
        children: Arc<[Node; 2]>,
        negative_zeros: bool,
    },
}

/// Where a node is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub dtype: DType,
    pub geometry: Geometry,
    pub first: usize,
    pub capacity: usize,
}

impl Place {
    pub fn root(dtype: DType, geometry: Geometry) -> Self {
        Self { dtype, geometry, first: 0, capacity: geometry.capacity() }
    }

    /// The indices of the elements here.
    pub fn elements(self) -> Range<usize> {
        self.first..(self.first + self.capacity).min(self.geometry.len()).max(self.first)
    }

    pub fn bytes(self) -> usize {
        self.elements().len().saturating_mul(self.dtype.size())
    }

    pub fn is_page(self) -> bool {
        self.capacity == self.geometry.page_len()
    }

    pub fn halves(self) -> [Self; 2] {
        let capacity = self.capacity / 2;
        [Self { capacity, ..self }, Self { first: self.first + capacity, capacity, ..self }]
    }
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
    pub fn branch(children: [Node; 2], dtype: DType) -> Self {
        match children {
            [Self::Uniform(left), Self::Uniform(right)] if left == right => Self::Uniform(left),
            _ => Self::Branch {
                negative_zeros: children.iter().any(|c| c.negative_zeros(dtype)),
                children: Arc::new(children),
            },
        }
    }

    /// A node for elements that nobody has looked at.
    pub fn borrowed(buffer: Arc<Buffer>, start: usize, dtype: DType) -> Self {
        Self::Dense { buffer, start, negative_zeros: dtype.is_float() }
    }

    /// Whether an element may be `-0.0`, the one value that adding `+0.0` changes.
    fn negative_zeros(&self, dtype: DType) -> bool {
        match *self {
            Self::Uniform(word) => dtype.is_float() && word == 1 << (8 * dtype.size() - 1),
            Self::Dense { negative_zeros, .. } | Self::Branch { negative_zeros, .. } => negative_zeros,
        }
    }

    /// The two halves of a node that is above the pages.
    fn children(&self, place: Place) -> [Node; 2] {
        match self {
            Self::Branch { children, .. } => (**children).clone(),
            Self::Dense { buffer, start, negative_zeros } if !place.halves()[1].elements().is_empty() => {
                let start = start + place.halves()[0].bytes();
                [
                    self.clone(),
                    Self::Dense { buffer: Arc::clone(buffer), start, negative_zeros: *negative_zeros },
                ]
            }
            Self::Dense { .. } => [self.clone(), Self::Uniform(0)],
            Self::Uniform(_) => [self.clone(), self.clone()],
        }
    }

    /// The largest run around element `index` that is one piece.
    pub fn piece_at(&self, mut place: Place, index: usize) -> (Range<usize>, Piece<'_>) {
        let mut node = self;
        loop {
            match node {
                Self::Uniform(word) => {
                    return (place.elements(), Piece::Uniform(Scalar::from_word(place.dtype, *word)));
                }
                Self::Dense { buffer, start, .. } => {
                    return (place.elements(), Piece::Dense(&buffer.bytes()[*start..][..place.bytes()]));
                }
                Self::Branch { children, .. } => {
                    let side = usize::from(index & (place.capacity / 2) != 0);
                    (node, place) = (&children[side], place.halves()[side]);
                }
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
            && let Some(buffer) = Arc::get_mut(buffer)
        {
            buffer.bytes_mut()[*start + (index - place.first) * size..][..bytes.len()].copy_from_slice(bytes);
            *negative_zeros = *negative_zeros || has_negative_zero(place.dtype, bytes);
            return Ok(());
        }
        let before = self.negative_zeros(place.dtype);
        match self {
            Self::Branch { children, negative_zeros } => {
                let (children, halves) = (Arc::make_mut(children), place.halves());
                let (low, high) =
                    bytes.split_at(halves[1].first.saturating_sub(index).min(bytes.len() / size) * size);
                let mut parts = [(0, index, low), (1, index + low.len() / size, high)]
                    .into_iter()
                    .filter(|part| !part.2.is_empty());
                let written = parts
                    .try_for_each(|(side, index, bytes)| children[side].write(halves[side], index, bytes));
                *negative_zeros = children.iter().any(|child| child.negative_zeros(place.dtype));
                return written;
            }
            _ if place.is_page() => {
                *self = Self::Dense {
                    buffer: Arc::new(self.to_buffer(place)?),
                    start: 0,
                    negative_zeros: before,
                };
            }
            _ => *self = Self::Branch { children: Arc::new(self.children(place)), negative_zeros: before },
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
                let ([a, b], [c, d], [left, right]) =
                    (self.children(place), other.children(place), place.halves());
                Self::branch([a.add(&c, left)?, b.add(&d, right)?], dtype)
            }
            _ => {
                let mut sums = self.to_buffer(place)?;
                with_element!(dtype, T => add_piece::<T>(sums.bytes_mut(), other.piece_at(place, place.first).1));
                let negative_zeros = self.negative_zeros(dtype) && other.negative_zeros(dtype);
                Self::Dense { buffer: Arc::new(sums), start: 0, negative_zeros }
            }
        })
    }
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
