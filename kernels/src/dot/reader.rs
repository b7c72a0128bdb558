//! Packs part of an operand: converts it to the working type, applies its factors, and lays it out for the lanes.

use abaca_scalar::DType;
use abaca_scalar::lanes::Simd;

use crate::leaf::{Leaf, Mover, Plane, Step, enter};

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
        // SAFETY: the plane is the caller's, the movers are of its types, and a staged tile has contiguous rows.
        unsafe {
            match factors {
                _ if self.is_native => self.convert.run(plane),
                None => self.run_with(plane, &|plane| self.convert.run(plane)),
                Some(factors) => self.staged(plane, &|tile| {
                    self.convert.run(tile);
                    enter::<f32, _>(&Scaling(tile, factors));
                }),
            }
        }
    }

    /// Moves a plane with a conversion that is quick only if it need not transpose.
    ///
    /// # Safety
    /// As [`Plane`] says, and `convert` writes the working type.
    #[inline]
    pub unsafe fn run_with(&self, plane: Plane, convert: &dyn Fn(Plane)) {
        let is_along = |[down, along]: [isize; 2]| along.unsigned_abs() <= down.unsigned_abs();
        if is_along(plane.from_strides) == is_along(plane.to_strides) {
            return convert(plane);
        }
        // SAFETY: both ask the same of their arguments.
        unsafe { self.staged(plane, convert) }
    }

    /// Converts along the rows that are stored, a tile at a time, and copies from there.
    ///
    /// # Safety
    /// As for `run_with`.
    unsafe fn staged(&self, plane: Plane, convert: &dyn Fn(Plane)) {
        let [down, along] = plane.from_strides.map(isize::unsigned_abs);
        let plane = if down >= along { plane } else { plane.transposed() };
        // SAFETY: each tile is within the caller's plane, and `convert` has staged it in the working type.
        plane.staged(self.working_size, convert, &|tile| unsafe { self.copy.run(tile) });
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
