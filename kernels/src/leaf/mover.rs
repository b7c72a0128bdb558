//! Copies and converts two-dimensional blocks: how any layout and type is staged for a leaf.

use std::array::from_fn;
use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use abaca_scalar::lanes::{Lanes, MAX_LANES, Real, Simd};
use abaca_scalar::tile::{self, Tile};
use abaca_scalar::{Convert, DType, Element, Op, bf16, f16};

use super::transpose::transpose;
use super::{Leaf, Stage, Step, enter};

/// A block to move. Its elements are readable at `from` and writable at `to`, and the two are apart.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub extents: [usize; 2],
    pub from: *const u8,
    pub from_strides: [isize; 2],
    pub to: *mut u8,
    pub to_strides: [isize; 2],
}

impl Plane {
    /// A block of one row.
    #[inline]
    pub fn row(len: usize, from: *const u8, from_stride: isize, to: *mut u8, to_stride: isize) -> Self {
        Self { extents: [1, len], from, from_strides: [0, from_stride], to, to_strides: [0, to_stride] }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        let swap = |[a, b]: [isize; 2]| [b, a];
        let extents = [self.extents[1], self.extents[0]];
        Self { extents, from_strides: swap(self.from_strides), to_strides: swap(self.to_strides), ..self }
    }

    /// The same block with its rows along the axis that is written most closely.
    #[inline(always)]
    pub fn upright(self) -> Self {
        let [down, along] = self.to_strides.map(isize::unsigned_abs);
        if self.extents[1] == 1 || self.extents[0] > 1 && down < along { self.transposed() } else { self }
    }

    /// The same block as one row, if its rows lie end to end on both sides.
    #[inline(always)]
    fn flattened(self) -> Self {
        let [rows, len] = self.extents;
        let is_dense = |[down, along]: [isize; 2]| down == along.wrapping_mul(len as isize);
        let is_one_row = is_dense(self.from_strides) && is_dense(self.to_strides);
        if is_one_row { Self { extents: [1, rows * len], ..self } } else { self }
    }

    /// Moves a tile at a time in two steps, such as a conversion and a transposition, neither of which is quick with the other.
    /// `first` writes the tile's contiguous rows, of elements of at most 8 bytes, where they stay in the L1 cache for `second`.
    #[inline(never)]
    pub fn staged(&self, size: isize, first: &dyn Fn(Self), second: &dyn Fn(Self)) {
        const TILE: [usize; 2] = [16, 128];
        assert!(size <= 8);
        let (mut stage, strides) =
            (Stage::<{ TILE[0] * TILE[1] * 8 }>::new(), [TILE[1] as isize * size, size]);
        for row in (0..self.extents[0]).step_by(TILE[0]) {
            for column in (0..self.extents[1]).step_by(TILE[1]) {
                let extents = [TILE[0].min(self.extents[0] - row), TILE[1].min(self.extents[1] - column)];
                let (from, to) = self.row_at(row);
                let (from, to) =
                    (from.step(column, self.from_strides[1]), to.step(column, self.to_strides[1]));
                first(Self { extents, from, to: stage.start(), to_strides: strides, ..*self });
                second(Self { extents, from: stage.start(), from_strides: strides, to, ..*self });
            }
        }
    }

    #[inline(always)]
    fn row_at(&self, row: usize) -> (*const u8, *mut u8) {
        (self.from.step(row, self.from_strides[0]), self.to.step(row, self.to_strides[0]))
    }
}

/// Moves planes from one element type to another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mover(unsafe fn(&Plane));

impl Mover {
    /// The mover between two types of the same bits, from any type to `f32` or `f64` and from those to
    /// any float, or between any integer or `bool` and an integer of 32 or 64 bits.
    #[inline]
    pub fn new(from: DType, to: DType) -> Self {
        if !Self::keeps_bits(from, to) {
            return Self::converting(from, to);
        }
        Self(match from.size() {
            1 => enter::<(u8, u8), Plane>,
            2 => enter::<(u16, u16), Plane>,
            4 => enter::<[f32; 1], Plane>,
            _ => enter::<[f64; 1], Plane>,
        })
    }

    /// Whether the conversion changes no bit, so that elements can be used where they lie.
    #[inline]
    pub fn keeps_bits(from: DType, to: DType) -> bool {
        from == to || from.size() == to.size() && !from.is_float() && !to.is_float()
    }

    fn converting(from: DType, to: DType) -> Self {
        macro_rules! pairs {
            ($($to:pat => $T:ty: $($from:pat => $F:ty),*;)*) => {
                match (to, from) {
                    $($(($to, $from) => Self(enter::<($F, $T), Plane>),)*)*
                    _ => unreachable!("no kernel moves {from} to {to}"),
                }
            };
        }
        use DType::*;
        pairs! {
            F64 => f64: F32 => f32, F16 => f16, BF16 => bf16, Bool | U8 => u8, U16 => u16, U32 => u32, U64 => u64,
                I8 => i8, I16 => i16, I32 => i32, I64 => i64;
            F32 => f32: F64 => f64, F16 => f16, BF16 => bf16, Bool | U8 => u8, U16 => u16, U32 => u32, U64 => u64,
                I8 => i8, I16 => i16, I32 => i32, I64 => i64;
            F16 => f16: F32 => f32, F64 => f64;
            BF16 => bf16: F32 => f32, F64 => f64;
            I64 | U64 => u64: Bool | U8 => u8, U16 => u16, U32 => u32, I8 => i8, I16 => i16, I32 => i32;
            I32 | U32 => u32: Bool | U8 => u8, U16 => u16, I8 => i8, I16 => i16, I64 | U64 => u64;
            I16 | U16 => u16: I32 | U32 => u32, I64 | U64 => u64;
            Bool | I8 | U8 => u8: I32 | U32 => u32, I64 | U64 => u64;
        }
    }

    /// # Safety
    /// As [`Plane`] says, with elements aligned and of this mover's types.
    #[inline]
    pub unsafe fn run(self, plane: Plane) {
        // SAFETY: the plane's elements are aligned and of the types that this leaf was chosen for.
        unsafe { self.0(&plane) }
    }
}

/// Conversion from `A` to `B`.
impl<A: Convert, B: Convert> Leaf<(A, B)> for Plane {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let (plane, size) = (self.upright().flattened(), size_of::<A>() as isize);
        let is_across = plane.from_strides[0] == size && plane.to_strides[1] == size_of::<B>() as isize;
        if size >= 4 && is_across && plane.from_strides[1] > size && plane.extents.iter().all(|&len| len >= 8)
        {
            let [copy, convert] = [A::DTYPE, B::DTYPE].map(|to| Mover::new(A::DTYPE, to));
            // SAFETY: the plane is readable as `A` and writable as `B`, and the stage holds `A`.
            return unsafe { plane.staged(size, &|tile| copy.run(tile), &|tile| convert.run(tile)) };
        }
        if plane.to_strides[1] != size_of::<B>() as isize || ![0, size].contains(&plane.from_strides[1]) {
            // SAFETY: the plane is readable as `A` and writable as `B`, and this way takes any strides.
            return unsafe { one_by_one(&plane, A::convert::<B>) };
        }
        if let (DType::F16, DType::F32) | (DType::F32, DType::F16) = (A::DTYPE, B::DTYPE)
            && plane.from_strides[1] == size
        {
            // The table of operations has the CPU's own instructions for these.
            let convert = tile::function(Op::Convert(B::DTYPE), A::DTYPE).expect("all types convert");
            for (from, result) in (0..plane.extents[0]).map(|row| plane.row_at(row)) {
                // SAFETY: the rows are contiguous and apart.
                unsafe { convert(&Tile { result, operands: [from; 3], len: plane.extents[1] }) };
            }
            return;
        }
        for row in 0..plane.extents[0] {
            let (from, to) = plane.row_at(row);
            // SAFETY: the rows are apart, and contiguous unless `from` repeats one element. `to` may be
            // uninitialised, and is only written.
            unsafe {
                let to = std::slice::from_raw_parts_mut(to.cast::<MaybeUninit<B>>(), plane.extents[1]);
                if plane.from_strides[1] == size {
                    let from = std::slice::from_raw_parts(from.cast::<A>(), to.len());
                    to.iter_mut().zip(from).for_each(|(to, from)| _ = to.write(from.convert()));
                } else if !to.is_empty() {
                    to.fill(MaybeUninit::new(from.cast::<A>().read().convert()));
                }
            }
        }
    }
}

/// # Safety
/// As [`Plane`] says.
#[inline(never)]
unsafe fn one_by_one<A, B>(plane: &Plane, convert: impl Fn(A) -> B) {
    let plane = if plane.extents[1] < plane.extents[0].min(4) { plane.transposed() } else { *plane };
    for row in 0..plane.extents[0] {
        let (from, to) = plane.row_at(row);
        for i in 0..plane.extents[1] {
            let (from, to) = (from.step(i, plane.from_strides[1]), to.step(i, plane.to_strides[1]));
            // SAFETY: the element is in the plane.
            unsafe { to.cast::<B>().write(convert(from.cast::<A>().read())) };
        }
    }
}

/// A copy of words of the size of `T`. Loads, shuffles and stores keep every bit of a float.
impl<T: Real> Leaf<[T; 1]> for Plane {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let (plane, size) = (self.upright(), size_of::<T>() as isize);
        let [rows, len] = plane.extents;
        // SAFETY: the plane is readable and writable, and each way's condition is the strides that it needs.
        unsafe {
            if plane.to_strides[1] == size && [0, size].contains(&plane.from_strides[1]) && len > 0 {
                plane.copy_rows::<T::Vector<S>>();
            } else if plane.to_strides[1] == size
                && plane.from_strides[1] == -size
                && len >= T::Vector::<S>::LANES
            {
                let backward = Lanes::from_array(&from_fn(|lane| T::from_word(!(lane as u64))));
                let last = T::Vector::<S>::LANES - 1;
                plane.fill_rows(
                    #[inline(always)]
                    |row: *const T, at, _| T::Vector::<S>::load(row.sub(at + last)).permute(backward),
                );
            } else if plane.to_strides[1] == size && plane.from_strides[0] == size && rows > 2 && len > 2 {
                transpose::<T::Vector<S>>(&plane);
            } else if !(plane.to_strides[1] == size && len > 2 && plane.space_rows::<T::Vector<S>>()) {
                match size {
                    4 => one_by_one(&plane, std::convert::identity::<u32>),
                    _ => one_by_one(&plane, std::convert::identity::<u64>),
                }
            }
        }
    }
}

impl Plane {
    /// Copies rows that are contiguous, or repeat one element, to contiguous ones.
    ///
    /// # Safety
    /// As [`Plane`] says, and the rows are such.
    #[inline(always)]
    pub unsafe fn copy_rows<V: Lanes>(&self) {
        // SAFETY: each row is within the plane, and its elements are as close together as the caller found them.
        unsafe {
            if self.extents[1] == 1 {
                for (from, to) in (0..self.extents[0]).map(|row| self.row_at(row)) {
                    to.cast::<V::Elem>().write(from.cast::<V::Elem>().read());
                    // No instruction, but AVX-512's gathers and scatters would take longer.
                    compiler_fence(SeqCst);
                }
            } else if self.from_strides[1] == 0 {
                self.fill_rows(
                    #[inline(always)]
                    |row: *const V::Elem, _, _| V::splat(row.read()),
                );
            } else if self.extents[1] >= V::LANES {
                self.fill_rows(
                    #[inline(always)]
                    |row: *const V::Elem, at, _| V::load(row.add(at)),
                );
            } else {
                match self.extents[1] * size_of::<V::Elem>() {
                    0 => {}
                    bytes @ ..16 => self.copy_ends::<8>(bytes),
                    bytes @ 16..32 => self.copy_ends::<16>(bytes),
                    bytes => self.copy_ends::<32>(bytes),
                }
            }
        }
    }

    /// Copies rows of from `N` to `2 * N` bytes as their first `N` and their last, which is quicker than a masked vector.
    ///
    /// # Safety
    /// As [`Plane`] says, and the rows are contiguous and that long.
    #[inline(always)]
    unsafe fn copy_ends<const N: usize>(&self, bytes: usize) {
        for (from, to) in (0..self.extents[0]).map(|row| self.row_at(row)) {
            // SAFETY: both ends are within the row.
            unsafe {
                to.copy_from_nonoverlapping(from, N);
                to.add(bytes - N).copy_from_nonoverlapping(from.add(bytes - N), N);
            }
        }
    }

    /// Copies rows that take one element in two to eight, if they do and vectors help.
    ///
    /// # Safety
    /// As [`Plane`] says, and rows are contiguous at `to`.
    #[inline(always)]
    unsafe fn space_rows<V: Lanes>(&self) -> bool {
        macro_rules! steps {
            ($($step:literal)*) => {$(
                if V::LANES >= 2 * $step && size_of::<V>() > 16 && self.from_strides[1] == $step * size_of::<V::Elem>() as isize {
                    // SAFETY: the stride was just found to be this step, so `at` and `len` stay within the row.
                    unsafe { self.fill_rows(#[inline(always)] |row: *const V::Elem, at, len| spaced::<V, $step>(row.add(at * $step), len)) };
                    return true;
                }
            )*};
        }
        steps!(2 3 4 5 6 7 8);
        false
    }

    /// Fills each row with `read(its source, a position, how many lanes)`. A long row's last vector
    /// overlaps the one before.
    ///
    /// # Safety
    /// As [`Plane`] says, and rows are contiguous at `to`.
    #[inline(always)]
    unsafe fn fill_rows<V: Lanes>(&self, read: impl Fn(*const V::Elem, usize, usize) -> V) {
        for row in 0..self.extents[0] {
            let (from, to) = self.row_at(row);
            let (from, to, len) = (from.cast::<V::Elem>(), to.cast::<V::Elem>(), self.extents[1]);
            // SAFETY: every store is within the row.
            unsafe {
                if len < V::LANES {
                    read(from, 0, len).store_first(to, len);
                    continue;
                }
                let (mut at, last) = (0, len - V::LANES);
                // No instruction, but the fences keep the compiler from calling `memcpy` for each short row.
                while at + 3 * V::LANES < last {
                    unrolled!(i < 4, {
                        read(from, at + i * V::LANES, V::LANES).store(to.add(at + i * V::LANES))
                    });
                    at += 4 * V::LANES;
                    compiler_fence(SeqCst);
                }
                while at < last {
                    read(from, at, V::LANES).store(to.add(at));
                    at += V::LANES;
                    compiler_fence(SeqCst);
                }
                read(from, last, V::LANES).store(to.add(last));
            }
        }
    }
}

/// Reads `len` elements that are `STEP` apart. The gaps may be another thread's, so masks skip them.
///
/// # Safety
/// Those elements are readable, and fit a vector.
#[inline(always)]
unsafe fn spaced<V: Lanes, const STEP: usize>(from: *const V::Elem, len: usize) -> V {
    let order = V::from_array(&from_fn(|lane| Element::from_word((lane * STEP) as u64)));
    let mut result = V::constant(0.0);
    for part in 0..STEP {
        let first = part * V::LANES;
        let number =
            |lane: usize| if (first + lane).is_multiple_of(STEP) { (first + lane) / STEP } else { MAX_LANES };
        let numbers = V::from_array(&from_fn(|lane| Element::from_word(number(lane) as u64)));
        // SAFETY: the mask has the lanes of elements whose numbers are under `len`.
        let lanes =
            unsafe { V::load_where(from.wrapping_add(first), numbers.lt_bits(V::from_word(len as u64))) };
        result = V::select(V::first(first.div_ceil(STEP)), result, lanes.permute(order));
    }
    result
}
