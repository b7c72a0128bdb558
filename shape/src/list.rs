//! Short lists that need no allocation.

use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

/// A growable list that holds its first `N` items inline, and reads as a slice.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct List<T, const N: usize>(SmallVec<[T; N]>);

macro_rules! as_in_vec {
    ($($name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)? $(where $bound:path)?;)*) => {$(
        #[doc = concat!("As [`Vec::", stringify!($name), "`].")]
        #[inline]
        #[track_caller]
        pub fn $name(&mut self, $($parameter: $type),*) $(-> $result)? $(where T: $bound)? {
            self.0.$name($($parameter),*)
        }
    )*};
}

impl<T, const N: usize> List<T, N> {
    /// The list of no items.
    #[inline]
    pub fn new() -> Self {
        Self(SmallVec::new())
    }

    /// A copy of some items.
    #[inline]
    pub fn from_slice(items: &[T]) -> Self
    where
        T: Copy,
    {
        Self(SmallVec::from_slice(items))
    }

    /// One item, `len` times.
    #[inline]
    pub fn from_elem(item: T, len: usize) -> Self
    where
        T: Clone,
    {
        Self(SmallVec::from_elem(item, len))
    }

    /// The items, on the heap.
    #[inline]
    pub fn into_vec(self) -> Vec<T> {
        self.0.into_vec()
    }

    as_in_vec! {
        push(item: T);
        pop() -> Option<T>;
        insert(index: usize, item: T);
        remove(index: usize) -> T;
        swap_remove(index: usize) -> T;
        truncate(len: usize);
        resize(len: usize, item: T) where Clone;
        extend_from_slice(items: &[T]) where Copy;
    }
}

impl<T, const N: usize> Default for List<T, N> {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl<T: fmt::Debug, const N: usize> fmt::Debug for List<T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T, const N: usize> Deref for List<T, N> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for List<T, N> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T, const N: usize> AsRef<[T]> for List<T, N> {
    #[inline]
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Clone, const N: usize> From<&[T]> for List<T, N> {
    #[inline]
    fn from(items: &[T]) -> Self {
        Self(items.into())
    }
}

impl<T, const N: usize> From<Vec<T>> for List<T, N> {
    #[inline]
    fn from(items: Vec<T>) -> Self {
        Self(items.into())
    }
}

impl<T, const N: usize, const LEN: usize> From<[T; LEN]> for List<T, N> {
    #[inline]
    fn from(items: [T; LEN]) -> Self {
        items.into_iter().collect()
    }
}

impl<T, const N: usize> FromIterator<T> for List<T, N> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut list = Self::new();
        list.extend(items);
        list
    }
}

impl<T, const N: usize> Extend<T> for List<T, N> {
    #[inline]
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        // For a few items this is quicker than reserving, and compiles to half the code.
        for item in items {
            self.0.push(item);
        }
    }
}

/// The items of a [`List`], in order.
#[derive(Clone, Debug)]
pub struct IntoIter<T, const N: usize>(smallvec::IntoIter<[T; N]>);

impl<T, const N: usize> Iterator for IntoIter<T, N> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<T, const N: usize> DoubleEndedIterator for IntoIter<T, N> {
    #[inline]
    fn next_back(&mut self) -> Option<T> {
        self.0.next_back()
    }
}

impl<T, const N: usize> ExactSizeIterator for IntoIter<T, N> {}

impl<T, const N: usize> IntoIterator for List<T, N> {
    type Item = T;
    type IntoIter = IntoIter<T, N>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        IntoIter(self.0.into_iter())
    }
}

impl<'a, T, const N: usize> IntoIterator for &'a List<T, N> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T, const N: usize> IntoIterator for &'a mut List<T, N> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}
