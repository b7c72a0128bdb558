//! Copies between a strided tile and a packed one.

use abaca_scalar::lanes::{Lanes, Real, Simd};
use abaca_scalar::{Backend, DType};
use smallvec::SmallVec;

use super::tiling::{Tiling, offsets};
use crate::leaf::{Leaf, Mover, Plane, Step, enter};

/// How one operand's tile lies in its array.
#[derive(Clone, Debug)]
pub struct Packer {
    mover: Mover,
    size: isize,
    /// The bytes from row to row, and from column to column.
    strides: [isize; 2],
    /// The offset of each position of the middle axes but the last, in elements.
    middle: SmallVec<[isize; 1]>,
    /// The extent of the last, and its stride in bytes.
    last: (usize, isize),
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

impl Packer {
    pub fn new(tiling: &Tiling, operand: usize, dtype: DType) -> Self {
        let size = dtype.size() as isize;
        let mut middle = tiling.middle.iter().map(|axis| (axis.extent, axis.strides[operand]));
        Self {
            last: middle.next_back().map_or((1, 0), |(extent, stride)| (extent, stride.wrapping_mul(size))),
            mover: copier(dtype),
            size,
            strides: [&tiling.rows, &tiling.columns].map(|cut| cut.axis.strides[operand].wrapping_mul(size)),
            middle: offsets(middle),
            shuffle: Shuffle::new(tiling, operand, dtype.size()),
        }
    }

    /// Copies a tile of `rows` by `columns` from `strided` to `packed`, or back if `unpack`.
    ///
    /// # Safety
    /// Both tiles are valid for that, and apart.
    #[inline]
    pub unsafe fn run(&self, unpack: bool, strided: *mut u8, packed: *mut u8, rows: usize, columns: usize) {
        let (depth, row) = (self.last.0, self.middle.len() * self.last.0 * columns);
        // SAFETY: a shuffle gets only a full tile.
        unsafe {
            if let Some(shuffle) = self.shuffle.as_ref().filter(|shuffle| !unpack && shuffle.rows == rows) {
                let mut is_done = false;
                let work = Shuffled {
                    shuffle,
                    from: strided,
                    to: packed,
                    len: rows * row,
                    is_done: &raw mut is_done,
                };
                if self.size == 4 {
                    enter::<f32, _>(&work)
                } else {
                    enter::<f64, _>(&work)
                }
                if is_done {
                    return;
                }
            }
            // Each has an extent, and a stride in the array and in the packed tile. The mover takes the longer with the columns.
            let down = (rows, self.strides[0], row as isize * self.size);
            let deep = (depth, self.last.1, columns as isize * self.size);
            let (short, long) = if rows < depth { (down, deep) } else { (deep, down) };
            for (position, &offset) in self.middle.iter().enumerate() {
                let starts = [strided.step(1, offset * self.size), packed.step(position * depth, deep.2)];
                for i in 0..short.0 {
                    let spread = (starts[0].step(i, short.1), [long.1, self.strides[1]]);
                    let tight = (starts[1].step(i, short.2), [long.2, self.size]);
                    let ((from, from_strides), (to, to_strides)) =
                        if unpack { (tight, spread) } else { (spread, tight) };
                    self.mover.run(Plane { extents: [long.0, columns], from, from_strides, to, to_strides });
                }
            }
        }
    }
}

/// The mover that copies elements of a type as they are.
#[inline]
pub fn copier(dtype: DType) -> Mover {
    Mover::new(dtype, dtype)
}

/// Repeats the element at `from` over `len` at `to`.
///
/// # Safety
/// Those exist, are apart, and have this type.
#[inline]
pub unsafe fn repeat(dtype: DType, from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the row reads the one element, and writes `len` that are apart from it.
    unsafe { copier(dtype).run(Plane::row(len, from, 0, to, dtype.size() as isize)) }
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
}

/// A shuffle of a full tile of `len` elements. It is not done if the back end has changed.
struct Shuffled<'a> {
    shuffle: &'a Shuffle,
    from: *const u8,
    to: *mut u8,
    len: usize,
    is_done: *mut bool,
}

impl<T: Real> Leaf<T> for Shuffled<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let (&Self { shuffle, len, .. }, lanes) = (self, T::Vector::<S>::LANES);
        let (from, to, indices) =
            (self.from.cast::<T>(), self.to.cast::<T>(), shuffle.indices.as_ptr().cast::<T>());
        if shuffle.lanes != lanes {
            return;
        }
        // SAFETY: each window is within the tile, and `indices` has a vector for each.
        unsafe {
            for (&(start, count), at) in shuffle.windows.iter().zip((0..).step_by(lanes)) {
                let indices = indices.add(at).cast::<T::Vector<S>>().read_unaligned();
                let vector =
                    T::Vector::<S>::load_first(from.add(start as usize), count as usize).permute(indices);
                if at + lanes <= len {
                    vector.store(to.add(at))
                } else {
                    vector.store_first(to.add(at), len - at)
                }
            }
            self.is_done.write(true);
        }
    }
}
