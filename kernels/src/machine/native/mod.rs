//! Machine code for a whole map, on the x86 back ends.
//!
//! It is one more back end of the lane trait. `trace` runs each operation's own lane code on symbols,
//! `nest` lays the loops over the operands, `registers` gives each value a place, and `assembler` encodes the
//! result. Values then stay in registers from the first load to the last store, and a broadcast costs a
//! load. The tile machine gives the same bits, and does whatever this cannot.

mod assembler;
mod nest;
mod registers;
mod trace;

use std::ops::Range;

use abaca_loops::x86::Executable;
use abaca_loops::x86::encode::Target;
use abaca_loops::x86::symbols::Step;
use abaca_scalar::{Backend, DType};
use smallvec::SmallVec;

use self::assembler::Assembler;
use self::nest::Nest;
use self::registers::Body;
use super::Formula;
use super::tiling::Axis;
use crate::{Bases, Operand};

/// More steps than this would not stay in the instruction cache.
const MOST_STEPS: usize = 4000;
/// About how many elements of a long axis make one piece of work.
const PIECE: usize = 4096;

#[derive(Debug)]
pub struct Native {
    code: Executable,
    pool: Vec<u64>,
    /// The outer axes, with strides in bytes. The code walks the last itself, and `along` inside that.
    outer: Vec<Axis>,
    along: Axis,
    /// The positions of `along` in a piece of work.
    piece: usize,
    /// For each input, the step that reads it; for each output, the step that writes it.
    pub moments: Vec<usize>,
    /// Whether it can meet an element that only the tile machine computes, such as a huge angle.
    pub can_fail: bool,
}

impl Native {
    /// The code for operands of one shape, if the CPU, the system, the formula and the layouts allow.
    pub fn new(formula: &Formula, operands: &[Operand]) -> Option<Self> {
        let backend = Some(Backend::active()).filter(|&backend| backend != Backend::Portable)?;
        let mut sizes = formula.types.iter().filter(|&&dtype| dtype != DType::Bool).map(|dtype| dtype.size());
        let size = sizes.next().filter(|&size| size >= 4 && sizes.all(|other| other == size))?;
        let target = Target { avx512: backend == Backend::Avx512, double: size == 8 };

        let nest = Nest::new(operands, formula.inputs.len(), target.lanes());
        let (inputs, outputs) = operands.split_at(formula.inputs.len());
        let may_be_in_place =
            inputs.iter().any(|input| outputs.iter().any(|output| input.layout == output.layout));
        let steps = trace::trace(formula, target, &|input| nest.is_uniform(input), may_be_in_place)?;
        let body = Body::new(&steps, target);
        let assemble = |copies: usize| {
            let unit = nest.unit(copies);
            let parts = [
                nest.vectors(if unit <= nest.along.extent { unit } else { 0 })?,
                nest.vectors(nest.along.extent % unit)?,
            ];
            let is_short = parts.iter().map(Vec::len).sum::<usize>() * body.len() <= MOST_STEPS;
            let mut assembler = Assembler::new(target, &nest).filter(|_| is_short)?;
            assembler.loops(unit, |assembler, part| {
                parts[part].chunks(copies).try_for_each(|batch| body.emit(assembler, batch))
            })?;
            Some((unit, assembler.finish()))
        };
        let (unit, (bytes, pool)) = (1..=body.copies).rev().find_map(assemble)?;

        let mut moments = vec![0; operands.len()];
        for (moment, step) in steps.iter().enumerate() {
            if let Step::Load(operand) | Step::Store(operand, _) = *step {
                moments[operand] = moment;
            }
        }
        let piece = (PIECE / nest.inner_count()).next_multiple_of(unit);
        let in_bytes = |axis: &Axis| {
            let strides = axis
                .strides
                .iter()
                .zip(operands)
                .map(|(stride, operand)| stride.wrapping_mul(operand.dtype.size() as isize));
            Axis { extent: axis.extent, strides: strides.collect() }
        };
        Some(Self {
            code: Executable::new(&bytes)?,
            pool,
            outer: nest.outer.iter().map(in_bytes).collect(),
            along: in_bytes(&nest.along),
            piece,
            moments,
            can_fail: steps.iter().any(|step| matches!(step, Step::Guard(_))),
        })
    }

    fn pieces_along(&self) -> usize {
        self.along.extent.div_ceil(self.piece)
    }

    /// How many pieces of work there are.
    pub fn pieces(&self) -> usize {
        self.outer.iter().map(|axis| axis.extent).product::<usize>() * self.pieces_along()
    }

    /// Runs everything, and tells whether the results are right.
    ///
    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run).
    #[inline]
    pub unsafe fn run_all(&self, bases: Bases<'_>) -> bool {
        // SAFETY: the caller's contract.
        unsafe {
            match &self.outer[..] {
                [only] => self.call(bases.0, only.extent, self.along.extent),
                _ => self.run(bases, 0..self.pieces()),
            }
        }
    }

    /// Runs some of the pieces, and tells whether the results are right.
    ///
    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), for those pieces.
    pub unsafe fn run(&self, bases: Bases<'_>, pieces: Range<usize>) -> bool {
        let (across, last) = (self.pieces_along(), self.outer[self.outer.len() - 1].extent);
        let (mut starts, mut piece, mut is_right) =
            (SmallVec::<[*mut u8; 32]>::from_slice(bases.0), pieces.start, true);
        while piece < pieces.end {
            let (row, first) = (piece / across, piece % across * self.piece);
            starts.copy_from_slice(bases.0);
            let positions = self.outer.iter().rev().scan(row, |rest, axis| {
                Some((axis, std::mem::replace(rest, *rest / axis.extent) % axis.extent))
            });
            for (axis, position) in positions.chain([(&self.along, first)]) {
                let moves = starts.iter_mut().zip(&axis.strides);
                moves.for_each(|(start, stride)| {
                    *start = start.wrapping_offset(stride.wrapping_mul(position as isize))
                });
            }
            let whole_rows =
                if first == 0 { ((pieces.end - piece) / across).min(last - row % last) } else { 0 };
            let done = if whole_rows > 0 {
                whole_rows * across
            } else {
                (across - piece % across).min(pieces.end - piece)
            };
            // SAFETY: these are whole rows, or part of one that starts at a multiple of the unit.
            is_right &= unsafe {
                self.call(&starts, whole_rows.max(1), (done * self.piece).min(self.along.extent - first))
            };
            piece += done;
        }
        is_right
    }

    /// # Safety
    /// `starts` are each operand's base, moved to the first of these rows and positions. The positions
    /// are whole units or reach the axis's end, and are all of it if there are several rows.
    #[inline(always)]
    unsafe fn call(&self, starts: &[*mut u8], rows: usize, positions: usize) -> bool {
        type Entry = unsafe extern "sysv64" fn(*const *mut u8, usize, *const u64, usize) -> u32;
        // SAFETY: the code is such a function, for a back end that the CPU has.
        unsafe {
            std::mem::transmute::<*const u8, Entry>(self.code.bytes().as_ptr())(
                starts.as_ptr(),
                rows,
                self.pool.as_ptr(),
                positions,
            ) == 0
        }
    }
}

#[cfg(test)]
mod tests {
    use abaca_scalar::Op;
    use abaca_shape::Shape;

    use super::*;

    #[test]
    fn code_starts_with_a_landing_pad_for_indirect_calls() {
        let mut formula = Formula::default();
        let x = formula.input(DType::F32);
        let negated = formula.apply(Op::Neg, &[x]).unwrap();
        formula.output(negated).unwrap();
        let vector = Operand::contiguous(DType::F32, Shape::new(&[100]).unwrap());
        Backend::for_each(|backend| {
            let start = Native::new(&formula, &[vector.clone(), vector.clone()])
                .map(|native| native.code.bytes()[..4].to_vec());
            assert_eq!(start, (backend != Backend::Portable).then(|| vec![0xf3, 0x0f, 0x1e, 0xfa]));
        });
    }
}
