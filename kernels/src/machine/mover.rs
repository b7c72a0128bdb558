//! Copies between a strided tile and a packed one.

use abaca_scalar::Backend;
use abaca_scalar::lanes::{Job, Lanes, MAX_LANES, Simd, dispatch, prefetch};
use smallvec::{SmallVec, smallvec};

use super::tiling::{Tiling, offsets};

/// How one operand's tile lies in its array.
#[derive(Clone, Debug)]
pub struct Mover {
    size: usize,
    row_stride: isize,
    column_stride: isize,
    /// The offset of each position of the middle axes.
    middle: SmallVec<[isize; 1]>,
    shuffle: Option<Shuffle>,
}

/// Packs a full tile with one load and one permutation for each vector. It serves broadcasts whose
/// rows are too short for vectors.
#[derive(Clone, Debug)]
struct Shuffle {
    rows: usize,
    lanes: usize,
    /// For each vector, the first offset that it reads and how many.
    windows: Vec<(u32, u32)>,
    /// For each element, its place in the window, as an integer of the element's size.
    indices: Vec<u32>,
}

impl Mover {
    pub fn new(tiling: &Tiling, operand: usize, size: usize) -> Self {
        let middle = tiling.middle.iter().map(|axis| (axis.extent, axis.strides[operand]));
        Self {
            size,
            row_stride: tiling.rows.axis.strides[operand],
            column_stride: tiling.columns.axis.strides[operand],
            middle: offsets(middle),
            shuffle: Shuffle::new(tiling, operand, size),
        }
    }

    /// The mover of a single row.
    pub fn row(size: usize, column_stride: isize) -> Self {
        Self { size, row_stride: 0, column_stride, middle: smallvec![0], shuffle: None }
    }

    /// Copies a tile of `rows` by `columns` from `strided` to `packed`, or back if `unpack`.
    ///
    /// # Safety
    /// Both tiles are valid for that, and apart.
    #[inline]
    pub unsafe fn run(&self, unpack: bool, strided: *mut u8, packed: *mut u8, rows: usize, columns: usize) {
        dispatch(Move { mover: self, unpack, strided, packed, rows, columns });
    }
}

impl Shuffle {
    fn new(tiling: &Tiling, operand: usize, size: usize) -> Option<Self> {
        let lanes = Backend::active().vector_bytes() / size;
        // A window may hold only the operand's own elements.
        let dense = |next: isize, (extent, stride)| (stride == next).then_some(next * extent as isize);
        tiling.tile_axes(operand).filter(|&(_, stride)| stride != 0).rev().try_fold(1, dense)?;
        if size < 4
            || tiling.columns.step >= lanes
            || tiling.columns.tiles() > 1
            || tiling.is_uniform(operand)
        {
            return None;
        }
        let offsets = offsets(tiling.tile_axes(operand));
        let mut shuffle = Self { rows: tiling.rows.step, lanes, windows: Vec::new(), indices: Vec::new() };
        for vector in offsets.chunks(lanes) {
            let (low, high) =
                vector.iter().fold((isize::MAX, 0), |(low, high), &at| (low.min(at), high.max(at)));
            if high - low >= lanes as isize {
                return None;
            }
            shuffle.windows.push((low as u32, (high - low + 1) as u32));
            for lane in 0..lanes {
                let index = vector.get(lane).map_or(0, |at| (at - low) as u32);
                shuffle.indices.extend_from_slice(&[index, 0][..size / 4]);
            }
        }
        Some(shuffle)
    }

    #[inline(always)]
    unsafe fn pack<V: Lanes>(&self, from: *const V::Elem, to: *mut V::Elem, len: usize) {
        for (vector, &(start, count)) in self.windows.iter().enumerate() {
            let at = vector * V::LANES;
            // SAFETY: each window is within the tile, and `indices` has a vector for each.
            unsafe {
                let indices = self.indices.as_ptr().cast::<V::Elem>().add(at).cast::<V>().read_unaligned();
                let lanes = V::load_first(from.add(start as usize), count as usize).permute(indices);
                if at + V::LANES <= len {
                    lanes.store(to.add(at))
                } else {
                    lanes.store_first(to.add(at), len - at)
                }
            }
        }
    }
}

/// Made only by [`Mover::run`], whose contract the functions below lean on.
struct Move<'a> {
    mover: &'a Mover,
    unpack: bool,
    strided: *mut u8,
    packed: *mut u8,
    rows: usize,
    columns: usize,
}

impl Job for Move<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        match self.mover.size {
            1 => self.narrow::<u8>(),
            2 => self.narrow::<u16>(),
            4 => self.wide::<S::F32>(),
            _ => self.wide::<S::F64>(),
        }
    }
}

impl Move<'_> {
    /// The source and destination of the rows and columns at one position of the middle axes.
    #[inline(always)]
    fn planes<T>(&self, position: usize) -> (Plane<T>, Plane<T>) {
        let Mover { row_stride, column_stride, middle, .. } = self.mover;
        let start = self.strided.cast::<T>().wrapping_offset(middle[position]);
        let strided = Plane { start, row: *row_stride, column: *column_stride };
        let start = self.packed.cast::<T>().wrapping_add(position * self.columns);
        let packed = Plane { start, row: (middle.len() * self.columns) as isize, column: 1 };
        if self.unpack { (packed, strided) } else { (strided, packed) }
    }

    #[inline(always)]
    fn narrow<T: Copy>(&self) {
        for position in 0..self.mover.middle.len() {
            let (from, to) = self.planes::<T>(position);
            // SAFETY: the planes are within the tiles, which are apart.
            unsafe {
                match (from.column, to.column) {
                    (1, 1) => (0..self.rows)
                        .for_each(|r| to.at(r, 0).copy_from_nonoverlapping(from.at(r, 0), self.columns)),
                    (0, 1) => (0..self.rows).for_each(|r| {
                        let value = from.at(r, 0).read();
                        (0..self.columns).for_each(|c| to.at(r, 0).add(c).write(value));
                    }),
                    _ => one_by_one(from, to, self.rows, self.columns),
                }
            }
        }
    }

    #[inline(always)]
    fn wide<V: Lanes>(&self) {
        let &Self { rows, columns, .. } = self;
        if let Some(shuffle) = &self.mover.shuffle
            && !self.unpack
            && (shuffle.rows, shuffle.lanes) == (rows, V::LANES)
        {
            // SAFETY: the tile is full, and the vectors are those that the shuffle was made for.
            return unsafe {
                shuffle.pack::<V>(
                    self.strided.cast(),
                    self.packed.cast(),
                    rows * self.mover.middle.len() * columns,
                )
            };
        }
        for position in 0..self.mover.middle.len() {
            let (from, to) = self.planes::<V::Elem>(position);
            let square = rows >= V::LANES / 4 && columns >= V::LANES / 4;
            // SAFETY: the planes are within the tiles, which are apart.
            unsafe {
                match (from.column, to.column) {
                    (1, 1) => by_rows(
                        to,
                        rows,
                        columns,
                        #[inline(always)]
                        |r, c, len| V::load_first(from.at(r, 0).add(c), len),
                    ),
                    (0, 1) => by_rows(
                        to,
                        rows,
                        columns,
                        #[inline(always)]
                        |r, _, _| V::splat(from.at(r, 0).read()),
                    ),
                    (-1, 1) if columns >= V::LANES => {
                        let backward = V::from_array(&std::array::from_fn(|lane| {
                            abaca_scalar::Element::from_word(!(lane as u64))
                        }));
                        by_rows(
                            to,
                            rows,
                            columns,
                            #[inline(always)]
                            |r, c, _| V::load(from.at(r, c + V::LANES - 1)).permute(backward),
                        );
                    }
                    (_, 1) | (1, _) if square && (from.row == 1 || to.row == 1) => {
                        if to.column == 1 && from.row == 1 {
                            transposed::<V>(from, to, rows, columns);
                        } else if from.column == 1 && to.row == 1 {
                            transposed::<V>(from.flip(), to.flip(), columns, rows);
                        } else {
                            one_by_one(from, to, rows, columns);
                        }
                    }
                    _ => one_by_one(from, to, rows, columns),
                }
            }
        }
    }
}

/// A matrix in memory.
pub struct Plane<T> {
    pub start: *mut T,
    pub row: isize,
    pub column: isize,
}

impl<T> Clone for Plane<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Plane<T> {}

impl<T> Plane<T> {
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_offset(row as isize * self.row + column as isize * self.column)
    }

    #[inline(always)]
    fn flip(self) -> Self {
        Self { start: self.start, row: self.column, column: self.row }
    }
}

/// Fills contiguous rows with `read(row, column, lanes)`. A row's last vector overlaps the one before.
#[inline(always)]
pub unsafe fn by_rows<V: Lanes>(
    to: Plane<V::Elem>,
    rows: usize,
    columns: usize,
    read: impl Fn(usize, usize, usize) -> V,
) {
    // SAFETY: every store is within a row.
    unsafe {
        if columns < V::LANES {
            for row in 0..rows {
                read(row, 0, columns).store_first(to.at(row, 0), columns);
            }
            return;
        }
        for row in 0..rows {
            let (start, last) = (to.at(row, 0), columns - V::LANES);
            let mut column = 0;
            while column < last {
                read(row, column, V::LANES).store(start.add(column));
                column += V::LANES;
            }
            read(row, last, V::LANES).store(start.add(last));
        }
    }
}

/// Copies from contiguous columns to contiguous rows, a square of vectors at a time.
#[inline(always)]
unsafe fn transposed<V: Lanes>(from: Plane<V::Elem>, to: Plane<V::Elem>, rows: usize, columns: usize) {
    for column in (0..columns).step_by(V::LANES) {
        let width = V::LANES.min(columns - column);
        for row in (0..rows).step_by(V::LANES) {
            let height = V::LANES.min(rows - row);
            let mut square = [V::constant(0.0); MAX_LANES];
            // SAFETY: `width` and `height` keep every access within the planes.
            unsafe {
                for (i, vector) in square[..V::LANES].iter_mut().enumerate() {
                    prefetch(from.at(row, column + V::LANES + i));
                    *vector = V::load_first(from.at(row, column + i.min(width - 1)), height);
                }
                V::transpose(&mut square);
                for (i, vector) in square[..V::LANES].iter().enumerate() {
                    if width == V::LANES && i < height {
                        vector.store(to.at(row + i, column));
                    } else if i < height {
                        vector.store_first(to.at(row + i, column), width);
                    }
                }
            }
        }
    }
}

#[inline(never)]
unsafe fn one_by_one<T: Copy>(from: Plane<T>, to: Plane<T>, rows: usize, columns: usize) {
    let (from, to, outer, inner) = if columns < rows.min(8) {
        (from.flip(), to.flip(), columns, rows)
    } else {
        (from, to, rows, columns)
    };
    for i in 0..outer {
        for j in 0..inner {
            // SAFETY: the caller's planes have these rows and columns.
            unsafe { to.at(i, j).write(from.at(i, j).read()) };
        }
    }
}
