//! Packs part of an operand: converts it to the working type, applies its factors, and lays it out for the lanes.

use abaca_scalar::DType;
use abaca_scalar::lanes::Simd;

use crate::leaf::{Leaf, Mover, Plane, Stage, Step, enter};

/// The rows and columns that are converted at a time, so that they stay in the L1 cache until they are transposed.
const TILE: [usize; 2] = [16, 128];

/// The `f32` by which each run of a buffer's elements is multiplied.
#[derive(Clone, Copy)]
pub(super) struct Factors {
    /// The start of the buffer whose elements they scale.
    pub scaled: *const u8,
    pub start: *const f32,
    /// The bytes of a run.
    pub run: usize,
}

impl Factors {
    /// The factor of the element at an address, and how many bytes of its run start there.
    #[inline(always)]
    pub fn of(self, element: *const u8) -> (*const f32, usize) {
        let offset = element.addr() - self.scaled.addr();
        (self.start.wrapping_add(offset / self.run), self.run - offset % self.run)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reader {
    pub stored: DType,
    /// Whether elements have the working type's bits, and so can be used where they lie.
    pub is_native: bool,
    convert: Mover,
    copy: Mover,
    working_size: isize,
}

impl Reader {
    pub fn new(stored: DType, working: DType) -> Self {
        let (convert, copy) = (Mover::new(stored, working), Mover::new(working, working));
        let is_native = Mover::keeps_bits(stored, working);
        Self { stored, is_native, convert, copy, working_size: working.size() as isize }
    }

    /// # Safety
    /// As [`Plane`] says. With factors the working type is `f32`, and each element's factor is readable.
    #[inline]
    pub unsafe fn run(&self, plane: Plane, factors: Option<Factors>) {
        let is_along = |[down, along]: [isize; 2]| along.unsigned_abs() <= down.unsigned_abs();
        // SAFETY: the plane is the caller's, and the movers are of its types.
        unsafe {
            if self.is_native
                || factors.is_none() && is_along(plane.from_strides) == is_along(plane.to_strides)
            {
                self.convert.run(plane);
            } else {
                self.staged(plane, factors);
            }
        }
    }

    /// Converts along the rows that are stored, a tile at a time, and copies from there.
    ///
    /// # Safety
    /// As for `run`.
    #[inline(never)]
    unsafe fn staged(&self, plane: Plane, factors: Option<Factors>) {
        let along = usize::from(plane.from_strides[0].unsigned_abs() >= plane.from_strides[1].unsigned_abs());
        let turned = |pair: [isize; 2]| [pair[1 - along], pair[along]];
        let (from_strides, to_strides) = (turned(plane.from_strides), turned(plane.to_strides));
        let (rows, len) = (plane.extents[1 - along], plane.extents[along]);
        let (mut stage, strides) = (
            Stage::<{ TILE[0] * TILE[1] * 8 }>::new(),
            [TILE[1] as isize * self.working_size, self.working_size],
        );
        for row in (0..rows).step_by(TILE[0]) {
            for first in (0..len).step_by(TILE[1]) {
                let extents = [TILE[0].min(rows - row), TILE[1].min(len - first)];
                let from = plane.from.step(row, from_strides[0]).step(first, from_strides[1]);
                let to = plane.to.step(row, to_strides[0]).step(first, to_strides[1]);
                let converted = Plane { extents, from, from_strides, to: stage.start(), to_strides: strides };
                // SAFETY: the tile is within the caller's plane, and the stage holds a tile of any working type.
                unsafe {
                    self.convert.run(converted);
                    if let Some(factors) = factors {
                        enter::<f32, _>(&Scaling(converted, factors));
                    }
                    self.copy.run(Plane {
                        extents,
                        from: stage.start(),
                        from_strides: strides,
                        to,
                        to_strides,
                    });
                }
            }
        }
    }
}

/// Multiplies the `f32` that a plane was converted to, whose rows are contiguous, by their factors.
struct Scaling(Plane, Factors);

impl Leaf<f32> for Scaling {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let (Plane { extents: [rows, len], from, from_strides: [down, along], to, to_strides }, factors) =
            (self.0, self.1);
        for row in 0..rows {
            // SAFETY: the conversion has written this row of the plane.
            let mut rest =
                unsafe { std::slice::from_raw_parts_mut(to.step(row, to_strides[0]).cast::<f32>(), len) };
            while !rest.is_empty() {
                let (factor, bytes) = factors.of(from.step(row, down).step(len - rest.len(), along));
                let count = if along > 0 { bytes.div_ceil(along as usize).min(rest.len()) } else { 1 };
                // SAFETY: the element is in the operand, each of whose runs has a factor.
                let factor = unsafe { factor.read() };
                rest.split_off_mut(..count).into_iter().flatten().for_each(|element| *element *= factor);
            }
        }
    }
}
