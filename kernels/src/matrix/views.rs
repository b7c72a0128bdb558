//! Parts of matrices, to read and to write.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};
use std::sync::Mutex;

use abaca_scalar::lanes::Real;
use abaca_shape::{Layout, Shape};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use super::vectors::vectorised;
use crate::{Bases, Dot, Kernel, Operand, Result};

/// The side of the tiles of a transposing copy, whose lines stay in the L1 cache.
const TILE: usize = 16;
/// Recursion ends at this many rows or columns, below which a product costs more to start than it saves.
pub const LEAF: usize = 16;

/// Where to cut more than a leaf in two.
pub fn half(extent: usize) -> usize {
    (extent / 2).next_multiple_of(LEAF)
}

/// A matrix with any strides, to read. Each of its elements is readable for `'a`.
#[derive(Clone, Copy)]
pub struct Block<'a, T> {
    start: *const T,
    extents: [usize; 2],
    strides: [isize; 2],
    elements: PhantomData<&'a T>,
}

// SAFETY: a block is a shared borrow of its elements.
unsafe impl<T: Sync> Sync for Block<'_, T> {}

impl<'a, T: Real> Block<'a, T> {
    /// # Safety
    /// Each element is initialised, and nothing writes it for `'a`.
    pub unsafe fn from_raw(start: *const T, extents: [usize; 2], strides: [isize; 2]) -> Self {
        Self { start, extents, strides, elements: PhantomData }
    }

    pub fn extents(self) -> [usize; 2] {
        self.extents
    }

    pub fn t(self) -> Self {
        Self {
            extents: [self.extents[1], self.extents[0]],
            strides: [self.strides[1], self.strides[0]],
            ..self
        }
    }

    #[inline(always)]
    fn address(self, [i, j]: [usize; 2]) -> *const T {
        self.start.wrapping_offset(
            (i as isize)
                .wrapping_mul(self.strides[0])
                .wrapping_add((j as isize).wrapping_mul(self.strides[1])),
        )
    }

    #[inline(always)]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.extents[0] && columns.end <= self.extents[1]);
        Self {
            start: self.address([rows.start, columns.start]),
            extents: [rows.len(), columns.len()],
            ..self
        }
    }

    /// A row of a block whose rows are contiguous.
    #[inline(always)]
    pub fn row(self, i: usize) -> &'a [T] {
        assert!(i < self.extents[0] && self.strides[1] == 1);
        // SAFETY: the row is in the block, and its elements are neighbours.
        unsafe { std::slice::from_raw_parts(self.address([i, 0]), self.extents[1]) }
    }

    /// The block as a kernel's operand, and the start of that operand's buffer.
    fn operand(self) -> Result<(Operand, *mut u8)> {
        let behind =
            |axis: usize| self.extents[axis].saturating_sub(1) * self.strides[axis].min(0).unsigned_abs();
        let offset = behind(0) + behind(1);
        let layout = Layout::new(Shape::new(&self.extents)?, &self.strides, offset)?;
        Ok((Operand { dtype: T::DTYPE, layout }, self.start.wrapping_sub(offset).cast_mut().cast()))
    }

    pub fn times(self, other: Block<'_, T>) -> Result<Owned<T>> {
        let extents = [self.extents[0], other.extents[1]];
        let (mut product, (x, left), (y, right)) =
            (Owned::new(extents[0], extents[1])?, self.operand()?, other.operand()?);
        let dot = Dot::new(x, y, Operand::contiguous(T::DTYPE, Shape::new(&extents)?), 0, 1)?;
        // SAFETY: the inputs' layouts are the blocks', and the output is a new buffer of its size.
        unsafe { dot.run(Bases(&[left, right, product.buffer.bytes_mut().as_mut_ptr()])) }?;
        Ok(product)
    }

    pub fn copied(self) -> Result<Owned<T>> {
        let mut copy = Owned::new(self.extents[0], self.extents[1])?;
        copy.rows().assign(self);
        Ok(copy)
    }
}

impl<T: Real> Index<[usize; 2]> for Block<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, [i, j]: [usize; 2]) -> &T {
        assert!(i < self.extents[0] && j < self.extents[1]);
        // SAFETY: the element is in the block.
        unsafe { &*self.address([i, j]) }
    }
}

/// A matrix whose rows are contiguous, to write. All of them lie in `elements`.
pub struct Rows<'a, T> {
    elements: &'a mut [T],
    extents: [usize; 2],
    pitch: usize,
}

impl<'a, T: Real> Rows<'a, T> {
    #[inline(always)]
    pub fn new(elements: &'a mut [T], rows: usize, columns: usize) -> Self {
        assert!(rows.checked_mul(columns) == Some(elements.len()));
        Self { elements, extents: [rows, columns], pitch: columns }
    }

    pub fn extents(&self) -> [usize; 2] {
        self.extents
    }

    #[inline(always)]
    pub fn part(&mut self, rows: Range<usize>, columns: Range<usize>) -> Rows<'_, T> {
        assert!(rows.end <= self.extents[0] && columns.end <= self.extents[1]);
        let start = (rows.start * self.pitch + columns.start).min(self.elements.len());
        Rows {
            elements: &mut self.elements[start..],
            extents: [rows.len(), columns.len()],
            pitch: self.pitch,
        }
    }

    /// The rows before `middle`, and the others.
    #[inline(always)]
    pub fn split(&mut self, middle: usize) -> (Rows<'_, T>, Rows<'_, T>) {
        let ([rows, columns], pitch) = (self.extents, self.pitch);
        assert!(middle <= rows);
        let (above, below) = self.elements.split_at_mut((middle * pitch).min(self.elements.len()));
        (
            Rows { elements: above, extents: [middle, columns], pitch },
            Rows { elements: below, extents: [rows - middle, columns], pitch },
        )
    }

    #[inline(always)]
    pub fn block(&self) -> Block<'_, T> {
        // SAFETY: the rows lie in `elements`, which stays borrowed.
        unsafe { Block::from_raw(self.elements.as_ptr(), self.extents, [self.pitch as isize, 1]) }
    }

    #[inline(always)]
    pub fn row(&mut self, i: usize) -> &mut [T] {
        assert!(i < self.extents[0]);
        &mut self.elements[i * self.pitch..][..self.extents[1]]
    }

    pub fn fill(&mut self, value: T) {
        (0..self.extents[0]).for_each(|i| self.row(i).fill(value));
    }

    #[inline]
    pub fn assign(&mut self, from: Block<'_, T>) {
        let [rows, columns] = self.extents;
        assert!(from.extents == self.extents);
        if from.strides[1] == 1 && columns >= TILE {
            return (0..rows).for_each(|i| self.row(i).copy_from_slice(from.row(i)));
        }
        for top in (0..rows).step_by(4 * TILE) {
            for left in (0..columns).step_by(TILE) {
                for i in top..rows.min(top + 4 * TILE) {
                    for (j, element) in (left..).zip(&mut self.row(i)[left..columns.min(left + TILE)]) {
                        *element = from[[i, j]];
                    }
                }
            }
        }
    }

    pub fn subtract(&mut self, other: &Owned<T>) {
        let other = other.block();
        assert!(other.extents == self.extents);
        vectorised(
            #[inline(always)]
            || {
                for i in 0..self.extents[0] {
                    for (x, &y) in self.row(i).iter_mut().zip(other.row(i)) {
                        *x = *x - y;
                    }
                }
            },
        );
    }

    /// Calls `work` on runs of `step` rows, each with the number of its first, on threads if the whole costs enough.
    #[inline]
    pub fn share(&mut self, step: usize, cost: Cost, work: impl Fn(usize, &mut Rows<'_, T>) + Sync) {
        let ([rows, columns], pitch) = (self.extents, self.pitch);
        if rows <= step || !cost.is_worth_sharing() {
            return (0..rows)
                .step_by(step)
                .for_each(|first| work(first, &mut self.part(first..rows.min(first + step), 0..columns)));
        }
        let runs = (0..rows).step_by(step).zip(self.elements.chunks_mut(step * pitch));
        let runs: Vec<_> = runs
            .map(|(first, elements)| {
                Mutex::new(Rows { elements, extents: [step.min(rows - first), columns], pitch })
            })
            .collect();
        Team::of_at_most(runs.len(), cost)
            .run(runs.len(), |run| work(run * step, &mut runs[run].lock().expect("one share has each run")));
    }
}

impl<T: Real> Index<[usize; 2]> for Rows<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, [i, j]: [usize; 2]) -> &T {
        debug_assert!(i < self.extents[0] && j < self.extents[1]);
        &self.elements[i * self.pitch + j]
    }
}

impl<T: Real> IndexMut<[usize; 2]> for Rows<'_, T> {
    #[inline(always)]
    fn index_mut(&mut self, [i, j]: [usize; 2]) -> &mut T {
        debug_assert!(i < self.extents[0] && j < self.extents[1]);
        &mut self.elements[i * self.pitch + j]
    }
}

/// A row-major matrix in a pooled buffer.
pub struct Owned<T> {
    buffer: Buffer,
    extents: [usize; 2],
    element: PhantomData<T>,
}

impl<T: Real> Owned<T> {
    /// Its elements are unspecified.
    #[inline]
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        let buffer = Buffer::new(rows.saturating_mul(columns).saturating_mul(size_of::<T>()))?;
        Ok(Self { buffer, extents: [rows, columns], element: PhantomData })
    }

    #[inline]
    pub fn elements(&mut self) -> &mut [T] {
        if self.buffer.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.buffer.bytes_mut()) }
    }

    #[inline]
    pub fn rows(&mut self) -> Rows<'_, T> {
        let [rows, columns] = self.extents;
        Rows::new(self.elements(), rows, columns)
    }

    #[inline]
    pub fn block(&self) -> Block<'_, T> {
        let start =
            if self.buffer.is_empty() { std::ptr::dangling() } else { self.buffer.bytes().as_ptr().cast() };
        // SAFETY: a pooled buffer is aligned and initialised, has this size, and stays borrowed.
        unsafe { Block::from_raw(start, self.extents, [self.extents[1] as isize, 1]) }
    }
}
