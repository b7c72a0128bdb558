//! Sorts along an axis.

mod line;
mod network;
mod quick;
mod short;

use std::ops::Range;

use abaca_scalar::DType;
use abaca_shape::{Loop, Loops};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};
use smallvec::SmallVec;

use self::line::Line;
use crate::leaf::{Step, check_output, lines, origin};
use crate::{Bases, Error, Kernel, Operand, Result};

const NAME: &str = "sort";
/// About the cycles that sorting takes for each element of a short line.
const ELEMENT_CYCLES: usize = 6;

/// Sorts each line along an axis, or finds the positions that would.
///
/// Equal elements keep their order. The two zeros are equal, and all NaNs are equal and greater than every
/// number.
#[derive(Debug)]
pub struct Sort {
    keys: SmallVec<[Operand; 1]>,
    output: Operand,
    gives_positions: bool,
    /// For each key, the loops over the other axes and the loop along this one, with its and the
    /// output's strides in bytes.
    lines: SmallVec<[(Loops<2>, Loop<2>); 1]>,
}

impl Sort {
    /// The plan that writes the elements in increasing order.
    ///
    /// # Errors
    /// If there is no such axis, or the output has another shape or type or overlaps itself.
    pub fn values(input: Operand, axis: usize, output: Operand) -> Result<Self> {
        if input.dtype != output.dtype {
            let why = format_args!("cannot take {} to {}", input.dtype, output.dtype);
            return Err(Error::operands(NAME, why));
        }
        Self::plan(&[input], axis, output, false)
    }

    /// The plan that writes `i64` positions. The first key decides, then the second, and so on.
    ///
    /// # Errors
    /// If there is no key or no such axis, the shapes differ, or the output is not `i64` or overlaps itself.
    pub fn positions(keys: &[Operand], axis: usize, output: Operand) -> Result<Self> {
        if keys.is_empty() || output.dtype != DType::I64 {
            let why = format_args!("{} keys cannot give positions of {}", keys.len(), output.dtype);
            return Err(Error::operands(NAME, why));
        }
        Self::plan(keys, axis, output, true)
    }

    fn plan(keys: &[Operand], axis: usize, output: Operand, gives_positions: bool) -> Result<Self> {
        check_output(NAME, &output)?;
        let lines = keys.iter().map(|key| lines(NAME, key, &output, axis)).collect::<Result<_>>()?;
        Ok(Self { keys: keys.iter().cloned().collect(), output, gives_positions, lines })
    }

    /// A line of a key, or of the output if `operand` is past the keys.
    fn line(&self, bases: Bases<'_>, operand: usize, number: usize) -> Line {
        let (array, (cells, along), side) = match self.keys.get(operand) {
            Some(key) => (key, &self.lines[operand], 0),
            None => (&self.output, &self.lines[0], 1),
        };
        let first = bases.get::<u8>(operand).step(1, origin(array)).step(1, cells.at(number)[side]);
        Line { dtype: array.dtype, first, stride: along.strides[side] }
    }

    /// # Safety
    /// As for [`Kernel::run`]; no other thread does these lines, which are not empty.
    unsafe fn sort_lines(&self, bases: Bases<'_>, numbers: Range<usize>) -> Result<()> {
        let (len, keys, size) = (self.lines[0].1.extent, self.keys.len(), self.output.dtype.size().max(4));
        let cells = &self.lines[0].0;
        if keys == 1 && len <= short::LONGEST && cells.inner().extent.min(numbers.len()) >= short::LINES / 8 {
            let mut first = numbers.start;
            while first < numbers.end {
                let count = (cells.inner().extent - first % cells.inner().extent)
                    .min(numbers.end - first)
                    .min(short::LINES);
                let lines = [0, 1].map(|operand| self.line(bases, operand, first));
                // SAFETY: these lines are one run of the innermost loop, and `values` or `positions` checked the types.
                unsafe { short::sort(lines, cells.inner().strides, [count, len], self.gives_positions) };
                first += count;
            }
            return Ok(());
        }
        let words = if self.gives_positions { 3 + keys } else { 3 };
        let mut room = Buffer::new(len.saturating_mul(words * size))?;
        for number in numbers {
            let line = |operand| self.line(bases, operand, number);
            // SAFETY: the room has the words that each way needs.
            unsafe {
                if self.gives_positions {
                    line::positions((0..keys).map(line), line(keys), len, room.as_mut_slice()?);
                } else if size == 4 {
                    line::values::<i32>(line(0), line(1), room.as_mut_slice()?);
                } else {
                    line::values::<i64>(line(0), line(1), room.as_mut_slice()?);
                }
            }
        }
        Ok(())
    }
}

// SAFETY: the loops are made from the operands' layouts, and `plan` checked the output for overlap.
unsafe impl Kernel for Sort {
    fn inputs(&self) -> &[Operand] {
        &self.keys
    }

    fn outputs(&self) -> &[Operand] {
        std::slice::from_ref(&self.output)
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let (lines, elements) = (self.lines[0].0.count(), self.output.shape().count());
        let team = Team::for_work(Cost::cycles(elements.saturating_mul(ELEMENT_CYCLES)));
        // A few lines go one after another, each on all the threads.
        let shares = match team.size() {
            _ if elements == 0 => 0,
            threads if lines < threads => 1,
            threads => threads,
        };
        // SAFETY: shares have different lines.
        team.try_split_in(shares, lines, |lines| unsafe { self.sort_lines(bases, lines) })
    }
}
