//! Nested loops over several layouts at once.

use std::ops::Deref;

use smallvec::SmallVec;

use crate::{Axes, Layout};

/// One loop, which steps through `N` arrays together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loop<const N: usize> {
    /// The number of steps.
    pub extent: usize,
    /// How far one step moves in each array.
    pub strides: [isize; N],
}

impl<const N: usize> Loop<N> {
    /// The loop of one step.
    pub const ONCE: Self = Self { extent: 1, strides: [0; N] };
}

/// A nest of loops, outermost first, that is as shallow as it can be without changing the order.
///
/// No loop has extent 1, and no two neighbours could be one loop. Offsets are relative to the first
/// element. If the loops are not taken from real layouts, counts and offsets may wrap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Loops<const N: usize>(SmallVec<[Loop<N>; 4]>);

impl<const N: usize> Loops<N> {
    /// The nest of no loops, which visits one element.
    #[inline]
    pub fn new() -> Self {
        Self(SmallVec::new())
    }

    /// The loops over `axes` of layouts that agree on those axes' extents.
    ///
    /// # Panics
    /// If a layout lacks one of the axes.
    #[inline]
    pub fn over(layouts: [&Layout; N], axes: impl IntoIterator<Item = usize>) -> Self {
        let step =
            |axis: usize| Loop { extent: layouts[0].shape[axis], strides: layouts.map(|l| l.strides[axis]) };
        axes.into_iter().map(step).collect()
    }

    /// Adds an innermost loop, merging it with the last if one loop can do both.
    #[inline]
    pub fn push(&mut self, inner: Loop<N>) {
        let whole = |n: usize| inner.strides[n].checked_mul(inner.extent as isize);
        match self.0.last_mut() {
            _ if inner.extent == 1 => {}
            Some(outer) if (0..N).all(|n| whole(n) == Some(outer.strides[n])) => {
                *outer = Loop { extent: outer.extent.wrapping_mul(inner.extent), strides: inner.strides };
            }
            _ => self.0.push(inner),
        }
    }

    /// Takes off the innermost loop: [`Loop::ONCE`] if there is none.
    #[inline]
    pub fn pop(&mut self) -> Loop<N> {
        self.0.pop().unwrap_or(Loop::ONCE)
    }

    /// The innermost loop: [`Loop::ONCE`] if there is none.
    #[inline]
    pub fn inner(&self) -> Loop<N> {
        self.0.last().copied().unwrap_or(Loop::ONCE)
    }

    /// The number of elements visited.
    #[inline]
    pub fn count(&self) -> usize {
        self.0.iter().fold(1, |count, step| count.wrapping_mul(step.extent))
    }

    /// The offsets of element number `index`, which should be below [`count`](Self::count).
    #[inline]
    pub fn at(&self, mut index: usize) -> [isize; N] {
        let mut offsets = [0; N];
        if let Some((outermost, rest)) = self.0.split_first() {
            for step in rest.iter().rev() {
                advance(&mut offsets, step.strides, (index % step.extent.max(1)) as isize);
                index /= step.extent.max(1);
            }
            advance(&mut offsets, outermost.strides, index as isize);
        }
        offsets
    }

    /// The offsets of each element in order, from number `start` on.
    #[inline]
    pub fn offsets(&self, start: usize) -> Offsets<N> {
        let mut outer = Self(SmallVec::from_slice(&self.0));
        let inner = outer.pop();
        let left = self.count().saturating_sub(start);
        let (mut position, mut positions, mut next) = (0, Axes::from_elem(0, outer.len()), [0; N]);
        if start > 0 && left > 0 {
            let mut rest = start;
            let counters = positions.iter_mut().zip(outer.iter()).chain([(&mut position, &inner)]);
            for (position, step) in counters.rev() {
                (*position, rest) = (rest % step.extent, rest / step.extent);
                advance(&mut next, step.strides, *position as isize);
            }
        }
        Offsets { outer, positions, inner, position, next, left }
    }
}

#[inline(always)]
fn advance<const N: usize>(offsets: &mut [isize; N], strides: [isize; N], steps: isize) {
    for (offset, stride) in offsets.iter_mut().zip(strides) {
        *offset = offset.wrapping_add(stride.wrapping_mul(steps));
    }
}

impl<const N: usize> Deref for Loops<N> {
    type Target = [Loop<N>];

    #[inline]
    fn deref(&self) -> &[Loop<N>] {
        &self.0
    }
}

impl<const N: usize> FromIterator<Loop<N>> for Loops<N> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Loop<N>>>(steps: I) -> Self {
        let mut loops = Self::new();
        steps.into_iter().for_each(|step| loops.push(step));
        loops
    }
}

/// The iterator of [`Loops::offsets`].
#[derive(Clone, Debug)]
pub struct Offsets<const N: usize> {
    outer: Loops<N>,
    positions: Axes,
    inner: Loop<N>,
    position: usize,
    next: [isize; N],
    left: usize,
}

impl<const N: usize> Offsets<N> {
    /// Takes up to `most` elements that lie in one pass of the innermost loop, and gives the first
    /// one's offsets and their number.
    #[inline]
    pub fn next_run(&mut self, most: usize) -> Option<([isize; N], usize)> {
        let len = most.min(self.left).min(self.inner.extent - self.position);
        (len > 0).then(|| (self.step(len), len))
    }

    #[inline(always)]
    fn step(&mut self, len: usize) -> [isize; N] {
        let first = self.next;
        self.left -= len;
        self.position += len;
        advance(&mut self.next, self.inner.strides, len as isize);
        if self.position == self.inner.extent {
            self.position = 0;
            advance(&mut self.next, self.inner.strides, (self.inner.extent as isize).wrapping_neg());
            for (position, step) in self.positions.iter_mut().zip(self.outer.iter()).rev() {
                *position += 1;
                advance(&mut self.next, step.strides, 1);
                if *position < step.extent {
                    break;
                }
                *position = 0;
                advance(&mut self.next, step.strides, (step.extent as isize).wrapping_neg());
            }
        }
        first
    }
}

impl<const N: usize> Iterator for Offsets<N> {
    type Item = [isize; N];

    #[inline(always)]
    fn next(&mut self) -> Option<[isize; N]> {
        if self.left > 0 { Some(self.step(1)) } else { None }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<const N: usize> ExactSizeIterator for Offsets<N> {}
