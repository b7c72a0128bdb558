//! Parts of matrices, to read and to write.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut, Range};
use std::sync::Mutex;

use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Real, Simd, dispatch};
use abaca_shape::{Layout, Shape};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team, available};

use crate::{Bases, Dot, Kernel, Operand, Result};

/// The rows of a copy that a thread takes at a time. A transposing one then reads whole cache lines.
const COPIED_ROWS: usize = 32;

/// Where to cut more than 32 rows in two, so that the first part is whole vectors.
pub fn half(extent: usize) -> usize {
    (extent / 2).next_multiple_of(MAX_LANES)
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

    pub fn strides(self) -> [isize; 2] {
        self.strides
    }

    pub fn t(self) -> Self {
        Self {
            extents: [self.extents[1], self.extents[0]],
            strides: [self.strides[1], self.strides[0]],
            ..self
        }
    }

    #[inline(always)]
    pub fn address(self, [i, j]: [usize; 2]) -> *const T {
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
        assert!(i < self.extents[0] && (self.strides[1] == 1 || self.extents[1] <= 1));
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

/// A matrix whose rows are contiguous, to write. It alone has each of its elements for `'a`, and no two are the same.
pub struct Rows<'a, T> {
    start: *mut T,
    extents: [usize; 2],
    pitch: usize,
    elements: PhantomData<&'a mut T>,
}

// SAFETY: rows are an exclusive borrow of their elements.
unsafe impl<T: Send> Send for Rows<'_, T> {}

/// Some rows or some columns of a matrix, with their numbers.
pub type Piece<'a, T> = (Range<usize>, Rows<'a, T>);

impl<'a, T: Real> Rows<'a, T> {
    #[inline(always)]
    pub fn new(elements: &'a mut [T], rows: usize, columns: usize) -> Self {
        assert!(rows.checked_mul(columns) == Some(elements.len()));
        Self { start: elements.as_mut_ptr(), extents: [rows, columns], pitch: columns, elements: PhantomData }
    }

    #[inline(always)]
    pub fn extents(&self) -> [usize; 2] {
        self.extents
    }

    /// # Safety
    /// While the result lives, its elements are reached through nothing else.
    #[inline(always)]
    unsafe fn alias(&self, rows: Range<usize>, columns: Range<usize>) -> Rows<'a, T> {
        assert!(rows.end <= self.extents[0] && columns.end <= self.extents[1]);
        let start = self.start.wrapping_add(rows.start * self.pitch + columns.start);
        Rows { start, extents: [rows.len(), columns.len()], ..*self }
    }

    #[inline(always)]
    pub fn part(&mut self, rows: Range<usize>, columns: Range<usize>) -> Rows<'_, T> {
        // SAFETY: the whole stays borrowed.
        unsafe { self.alias(rows, columns) }
    }

    /// The rows before `middle`, and the others.
    #[inline(always)]
    pub fn split(&mut self, middle: usize) -> (Rows<'_, T>, Rows<'_, T>) {
        let [rows, columns] = self.extents;
        // SAFETY: the whole stays borrowed, and the parts share no row.
        unsafe { (self.alias(0..middle, 0..columns), self.alias(middle..rows, 0..columns)) }
    }

    /// The columns before `middle`, and the others.
    #[inline(always)]
    pub fn split_columns(&mut self, middle: usize) -> (Rows<'_, T>, Rows<'_, T>) {
        let [rows, columns] = self.extents;
        // SAFETY: the whole stays borrowed, and the parts share no column.
        unsafe { (self.alias(0..rows, 0..middle), self.alias(0..rows, middle..columns)) }
    }

    /// Runs of rows: the `first` ones, and then `step` at a time.
    pub fn runs(&mut self, first: usize, step: usize) -> Vec<Piece<'_, T>> {
        let [rows, columns] = self.extents;
        // SAFETY: the whole stays borrowed, and the cuts do not overlap.
        cuts(rows, first, step).map(|run| (run.clone(), unsafe { self.alias(run, 0..columns) })).collect()
    }

    /// Strips of columns, cut as [`runs`](Self::runs) are.
    pub fn strips(&mut self, first: usize, step: usize) -> Vec<Piece<'_, T>> {
        let [rows, columns] = self.extents;
        // SAFETY: the whole stays borrowed, and the cuts do not overlap.
        cuts(columns, first, step)
            .map(|strip| (strip.clone(), unsafe { self.alias(0..rows, strip) }))
            .collect()
    }

    /// Tiles of at most these extents, a strip of columns after another, with their rows and columns.
    pub fn tiles(&mut self, [height, width]: [usize; 2]) -> Vec<([Range<usize>; 2], Rows<'_, T>)> {
        let ([rows, columns], whole) = (self.extents, &*self);
        let places = cuts(columns, width, width)
            .flat_map(|strip| cuts(rows, height, height).map(move |run| [run, strip.clone()]));
        // SAFETY: the whole stays borrowed, and the cuts do not overlap.
        places
            .map(|[run, strip]| ([run.clone(), strip.clone()], unsafe { whole.alias(run, strip) }))
            .collect()
    }

    #[inline(always)]
    pub fn block(&self) -> Block<'_, T> {
        // SAFETY: the elements are initialised, and stay borrowed.
        unsafe { Block::from_raw(self.start, self.extents, [self.pitch as isize, 1]) }
    }

    #[inline(always)]
    pub fn row(&mut self, i: usize) -> &mut [T] {
        assert!(i < self.extents[0]);
        // SAFETY: the row is in the matrix, which stays borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.start.wrapping_add(i * self.pitch), self.extents[1]) }
    }

    #[inline(always)]
    pub fn swap_rows(&mut self, upper: usize, lower: usize) {
        if upper < lower {
            let (mut above, mut below) = self.split(lower);
            above.row(upper).swap_with_slice(below.row(0));
        }
    }

    pub fn fill(&mut self, value: T) {
        (0..self.extents[0]).for_each(|i| self.row(i).fill(value));
    }

    /// Ones on the diagonal, and zeros elsewhere.
    pub fn make_identity(&mut self) {
        self.fill(T::zero());
        (0..self.extents[0].min(self.extents[1])).for_each(|i| self[[i, i]] = T::one());
    }

    pub fn assign(&mut self, from: Block<'_, T>) {
        let ([rows, columns], cost) = (self.extents, Cost::cycles(self.extents[0] * self.extents[1]));
        assert!(from.extents == self.extents);
        if rows <= COPIED_ROWS || !cost.is_worth_sharing() {
            return dispatch(Assign(self.part(0..rows, 0..columns), from));
        }
        let copy = |run: Range<usize>, to: &mut Rows<'_, T>| {
            dispatch(Assign(to.part(0..run.len(), 0..columns), from.part(run, 0..columns)));
            Ok(())
        };
        share(self.runs(COPIED_ROWS, COPIED_ROWS), cost, &copy).expect("a copy cannot fail");
    }
}

fn cuts(len: usize, first: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    let later = (first..len).step_by(step).map(move |start| start..len.min(start + step));
    std::iter::once(0..first.min(len)).filter(|cut| !cut.is_empty()).chain(later)
}

/// What is done with a part of a matrix, given its place.
pub type Work<'a, P, T> = &'a (dyn Fn(P, &mut Rows<'_, T>) -> Result<()> + Sync);

/// Does some work on each piece, on threads if the whole costs enough. Each thread starts on a run of neighbours, so that from
/// one panel to the next few elements change caches, and few cache lines have two owners.
pub fn share<P: Clone + Send, T: Real>(
    pieces: Vec<(P, Rows<'_, T>)>,
    cost: Cost,
    work: Work<'_, P, T>,
) -> Result<()> {
    let pieces: Vec<_> = pieces.into_iter().map(Mutex::new).collect();
    Team::for_work(cost).try_run(pieces.len(), |share| {
        let (range, piece) = &mut *pieces[share].lock().expect("each piece is taken once");
        work(range.clone(), piece)
    })
}

/// How many of `len` rows or columns make a piece, so that each thread gets `pieces`: a multiple of `unit`, up to `most`.
pub fn piece_len(len: usize, cost: Cost, pieces: usize, [unit, most]: [usize; 2]) -> usize {
    let threads = if cost.is_worth_sharing() { available().min(cost.threads()) } else { 1 };
    if threads == 1 { most } else { len.div_ceil(threads * pieces).next_multiple_of(unit).clamp(unit, most) }
}

struct Assign<'a, T>(Rows<'a, T>, Block<'a, T>);

impl<T: Real> Job for Assign<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let (Self(mut to, from), lanes) = (self, <T::Vector<S>>::LANES);
        let [rows, columns] = to.extents;
        if from.strides[1] == 1 && columns >= MAX_LANES {
            return (0..rows).for_each(|i| to.row(i).copy_from_slice(from.row(i)));
        }
        if from.strides[0] != 1 || rows.min(columns) < lanes {
            return (0..rows).for_each(|i| (0..columns).for_each(|j| to[[i, j]] = from[[i, j]]));
        }
        // The last square of each axis overlaps the one before.
        let starts =
            |range: Range<usize>, len: usize| range.step_by(lanes).map(move |start| start.min(len - lanes));
        for first in (0..rows).step_by(COPIED_ROWS) {
            for left in starts(0..columns, columns) {
                for top in starts(first..rows.min(first + COPIED_ROWS), rows) {
                    let mut square = [<T::Vector<S>>::constant(0.0); MAX_LANES];
                    for (j, column) in square[..lanes].iter_mut().enumerate() {
                        // SAFETY: the square is in the block, whose columns are contiguous.
                        *column = unsafe { Lanes::load(from.address([top, left + j])) };
                    }
                    Lanes::transpose(&mut square);
                    for (i, row) in square[..lanes].iter().enumerate() {
                        // SAFETY: the square is in the rows, which have the block's extents.
                        unsafe { row.store(to.start.add((top + i) * to.pitch + left)) };
                    }
                }
            }
        }
    }
}

impl<T: Real> Index<[usize; 2]> for Rows<'_, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, [i, j]: [usize; 2]) -> &T {
        &self.block().row(i)[j]
    }
}

impl<T: Real> IndexMut<[usize; 2]> for Rows<'_, T> {
    #[inline(always)]
    fn index_mut(&mut self, [i, j]: [usize; 2]) -> &mut T {
        &mut self.row(i)[j]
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

    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        let mut zeros = Self::new(rows, columns)?;
        zeros.elements().fill(T::zero());
        Ok(zeros)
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
