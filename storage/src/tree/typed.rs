//! A tree whose element type is known to the compiler.

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;

use abaca_scalar::Element;

use super::node::element;
use super::{Piece, Tree, check_type};
use crate::{Error, Result};

/// A [`Tree`] of `T`: a persistent vector of a fixed length.
///
/// ```
/// use abaca_storage::TypedTree;
///
/// let mut squares: TypedTree<i32> = (0..5).map(|i| i * i).collect();
/// let before = squares.clone();
/// squares.set(2, -4)?;
/// assert_eq!((squares.get(2), before.get(2), squares.get(5)), (Some(-4), Some(4), None));
/// assert_eq!(squares.iter().sum::<i32>(), 22);
/// assert_ne!(squares, before);
/// # Ok::<(), abaca_storage::Error>(())
/// ```
#[derive(Clone)]
pub struct TypedTree<T>(Tree, PhantomData<T>);

impl<T: Element> TypedTree<T> {
    /// `len` copies of `fill`, in constant time and space.
    ///
    /// # Errors
    /// If there are too many to address.
    pub fn filled(fill: T, len: usize) -> Result<Self> {
        Tree::filled(fill, len)?.try_into()
    }

    /// The tree whose element `i` is `element(i)`, built in parallel.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn from_fn(len: usize, element: impl Fn(usize) -> T + Sync) -> Result<Self> {
        Tree::from_fn(len, element)?.try_into()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Element `index`, if there is one.
    #[inline]
    pub fn get(&self, index: usize) -> Option<T> {
        self.0.element(index)
    }

    /// Replaces element `index`. Snapshots keep their values.
    ///
    /// # Errors
    /// If there is no such element, or memory runs out.
    #[inline]
    pub fn set(&mut self, index: usize, value: T) -> Result<()> {
        self.0.set_element(index, value)
    }

    /// The elements, in order.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter { tree: &self.0, next_piece: 0, dense: &[], repeated: T::default(), repeats: 0 }
    }

    /// A dense copy.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.0.to_vec()
    }

    /// The same tree without its type, for its pieces, its geometry and the kernels.
    pub fn as_untyped(&self) -> &Tree {
        &self.0
    }
}

impl<T: Element> TryFrom<Tree> for TypedTree<T> {
    type Error = Error;

    fn try_from(tree: Tree) -> Result<Self> {
        check_type(T::DTYPE, tree.dtype()).map(|()| Self(tree, PhantomData))
    }
}

impl<T> From<TypedTree<T>> for Tree {
    fn from(typed: TypedTree<T>) -> Self {
        typed.0
    }
}

/// Adopts the vector's memory.
impl<T: Element> From<Vec<T>> for TypedTree<T> {
    fn from(elements: Vec<T>) -> Self {
        Self(Tree::from_vec(elements), PhantomData)
    }
}

impl<T: Element> FromIterator<T> for TypedTree<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

/// Compares elements as slices do, however they are paged. Two uniform runs cost one comparison.
impl<T: Element> PartialEq for TypedTree<T> {
    fn eq(&self, other: &Self) -> bool {
        let mut index = 0;
        while let Some(((ours, left), (theirs, right))) = self.0.piece_at(index).zip(other.0.piece_at(index))
        {
            let end = ours.end.min(theirs.end);
            let part = |start: usize| (index - start) * size_of::<T>()..(end - start) * size_of::<T>();
            let all_are = |bytes, value: T| elements::<T>(bytes).fold(true, |all, x| all & (x == value));
            let is_equal = match (left, right) {
                (Piece::Uniform(a), Piece::Uniform(b)) => a.to::<T>() == b.to::<T>(),
                (Piece::Uniform(a), Piece::Dense(b)) => all_are(&b[part(theirs.start)], a.to()),
                (Piece::Dense(a), Piece::Uniform(b)) => all_are(&a[part(ours.start)], b.to()),
                (Piece::Dense(a), Piece::Dense(b)) => elements::<T>(&a[part(ours.start)])
                    .zip(elements::<T>(&b[part(theirs.start)]))
                    .fold(true, |all, (a, b)| all & (a == b)),
            };
            if !is_equal {
                return false;
            }
            index = end;
        }
        self.len() == other.len()
    }
}

impl<T: Element + Eq> Eq for TypedTree<T> {}

impl<T: Element> fmt::Debug for TypedTree<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

impl<'a, T: Element> IntoIterator for &'a TypedTree<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

fn elements<T: Element>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(element)
}

/// The elements of a [`TypedTree`], in order.
#[derive(Clone, Debug)]
pub struct Iter<'a, T> {
    tree: &'a Tree,
    /// The index after the current piece, of which either `dense` or `repeats` copies of `repeated` are left.
    next_piece: usize,
    dense: &'a [u8],
    repeated: T,
    repeats: usize,
}

impl<T: Element> Iter<'_, T> {
    #[inline]
    fn enter_next_piece(&mut self) -> Option<()> {
        let (covered, piece) = self.tree.piece_at(self.next_piece)?;
        self.next_piece = covered.end;
        (self.dense, self.repeated, self.repeats) = match piece {
            Piece::Dense(bytes) => (bytes, T::default(), 0),
            Piece::Uniform(value) => (&[][..], value.to(), covered.len()),
        };
        Some(())
    }
}

impl<T: Element> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        loop {
            if let Some(bytes) = self.dense.split_off(..size_of::<T>()) {
                return Some(element(bytes));
            } else if self.repeats > 0 {
                self.repeats -= 1;
                return Some(self.repeated);
            }
            self.enter_next_piece()?;
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.tree.len() - self.next_piece + self.dense.len() / size_of::<T>() + self.repeats;
        (left, Some(left))
    }

    /// A loop for each piece, which the compiler can vectorise.
    #[inline]
    fn fold<B, F: FnMut(B, T) -> B>(mut self, mut state: B, mut step: F) -> B {
        loop {
            state = elements(self.dense).fold(state, &mut step);
            state = std::iter::repeat_n(self.repeated, self.repeats).fold(state, &mut step);
            if self.enter_next_piece().is_none() {
                return state;
            }
        }
    }
}

impl<T: Element> ExactSizeIterator for Iter<'_, T> {}

impl<T: Element> FusedIterator for Iter<'_, T> {}
