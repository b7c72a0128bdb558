//! A reduction that is fed a stream.

use abaca_scalar::{DType, DefaultFloatMode, Element, Monoid};

use super::leaves::Leaves;
use super::stripes::Stripes;
use super::{Rounding, STRIPES, working_type};
use crate::kernel::check_buffer;
use crate::leaf::{Mover, Plane, Stage};
use crate::{Error, Result};

const NAME: &str = "accumulator";
/// How many elements are widened at a time.
const STAGED: usize = 2048;

/// Reduces a row-major stream `[fiber, cells]` over its first axis, in chunks of any length.
///
/// The result has the bits that [`Reduce`](crate::Reduce) gives for the whole array. A stream can be
/// cut at any fiber position that is a multiple of 16, and its parts reduced apart and appended.
///
/// ```
/// use abaca_kernels::{Accumulator, DType, Monoid};
///
/// let x: Vec<f32> = (0..100).map(|i| 1.0 / (i + 1) as f32).collect();
/// let mut head = Accumulator::new(Monoid::Sum, DType::F32, 1)?;
/// let mut tail = Accumulator::new(Monoid::Sum, DType::F32, 1)?.starting_at(48)?;
/// x[..48].chunks(5).try_for_each(|chunk| head.feed_slice(chunk))?;
/// tail.feed_slice(&x[48..])?;
/// head.append(&tail)?;
/// assert_eq!(head.finish_vec::<f32>()?, [abaca_kernels::sum(&x)?]);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
#[derive(Debug)]
pub struct Accumulator {
    monoid: Monoid,
    /// The types of the stream, of its combination and of the result.
    input: DType,
    working: DType,
    output: DType,
    cells: usize,
    leaves: &'static Leaves,
    stripes: Stripes,
}

impl Accumulator {
    /// An accumulator at fiber position 0. Halves are combined in `f32`, and integers wrap.
    ///
    /// # Errors
    /// If a sum or product is of `bool`, or there are too many cells to address.
    pub fn new(monoid: Monoid, dtype: DType, cells: usize) -> Result<Self> {
        Self::widening(monoid, dtype, dtype, cells)
    }

    /// An accumulator whose result has another type than its stream, by the rule of [`Reduce`](crate::Reduce).
    ///
    /// ```
    /// use abaca_kernels::{Accumulator, DType, Monoid};
    ///
    /// let mut bytes = Accumulator::widening(Monoid::Sum, DType::U8, DType::U64, 1)?;
    /// bytes.feed_slice(&[200u8, 100])?;
    /// assert_eq!(bytes.finish_vec::<u64>()?, [300]);
    /// # Ok::<(), abaca_kernels::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the monoid cannot take the one type to the other, or there are too many cells to address.
    pub fn widening(monoid: Monoid, input: DType, output: DType, cells: usize) -> Result<Self> {
        super::check_monoid(NAME, monoid, output)?;
        let working = working_type(monoid.into(), Rounding::default(), input, output)?;
        if cells > isize::MAX as usize / (STRIPES * size_of::<f64>()) {
            return Err(Error::operands(NAME, format_args!("{cells} cells are too many to address")));
        }
        let leaves = Leaves::of(monoid, working);
        Self { monoid, input, working, output, cells, leaves, stripes: Stripes::new(leaves) }.starting_at(0)
    }

    /// This accumulator after [`restart`](Self::restart).
    ///
    /// # Errors
    /// As for `restart`.
    pub fn starting_at(mut self, position: usize) -> Result<Self> {
        self.restart(position).map(|()| self)
    }

    /// Forgets all that was fed, keeps its memory, and goes to a position in the fiber.
    ///
    /// # Errors
    /// If the position is not a multiple of 16, or is beyond every array.
    pub fn restart(&mut self, position: usize) -> Result<()> {
        if !position.is_multiple_of(STRIPES) || position > isize::MAX as usize {
            return Err(Error::operands(
                NAME,
                format_args!("cannot start at {position}: only at an addressable multiple of 16"),
            ));
        }
        self.stripes.restart(self.cells, position);
        Ok(())
    }

    /// Takes the next elements of the stream, as bytes.
    ///
    /// # Errors
    /// If the bytes are not whole aligned elements, there are no cells for them, or memory runs out.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<()> {
        let size = self.input.size();
        if (chunk.len() | chunk.as_ptr().addr()) & (size - 1) != 0 || self.cells == 0 {
            let why = format_args!(
                "{} bytes are not aligned {} elements for {} cells",
                chunk.len(),
                self.input,
                self.cells
            );
            return if chunk.is_empty() { Ok(()) } else { Err(Error::operands(NAME, why)) };
        }
        let _mode = DefaultFloatMode::enter();
        if !Mover::keeps_bits(self.input, self.working) {
            return self.feed_widened(chunk);
        }
        // SAFETY: the chunk is whole aligned elements, and there is a cell.
        unsafe { self.stripes.feed(chunk.as_ptr(), chunk.len() >> size.ilog2()) }
    }

    #[inline(never)]
    fn feed_widened(&mut self, chunk: &[u8]) -> Result<()> {
        let (mut stage, mover) = (Stage::<{ 8 * STAGED }>::new(), Mover::new(self.input, self.working));
        let (narrow, wide) = (self.input.size(), self.working.size());
        chunk.chunks(narrow * STAGED).try_for_each(|part| {
            let len = part.len() / narrow;
            // SAFETY: `feed` checked the chunk, and the stage has room for `STAGED` elements of any type.
            unsafe {
                mover.run(Plane::row(len, part.as_ptr(), narrow as isize, stage.start(), wide as isize));
                self.stripes.feed(stage.start(), len)
            }
        })
    }

    /// [`feed`](Self::feed) for typed elements.
    ///
    /// # Errors
    /// As for `feed`, or if `T` is not the stream's type.
    pub fn feed_slice<T: Element>(&mut self, chunk: &[T]) -> Result<()> {
        check_type(self.input, T::DTYPE)?;
        self.feed(bytemuck::cast_slice(chunk))
    }

    /// Takes all that `next` was fed, as if it had been fed here.
    ///
    /// # Errors
    /// If `next` was made for another stream or does not start where this ends, or memory runs out.
    pub fn append(&mut self, next: &Self) -> Result<()> {
        let [ours, theirs] = [&*self, next].map(|each| (each.monoid, each.input, each.output, each.cells));
        if ours != theirs {
            return Err(Error::operands(
                NAME,
                format_args!("cannot append a stream of {theirs:?} to one of {ours:?}"),
            ));
        }
        let _mode = DefaultFloatMode::enter();
        let (end, start) = (self.stripes.position(), next.stripes.start());
        match end {
            _ if self.cells == 0 => Ok(()),
            (end, 0) if end == start => self.stripes.append(&next.stripes, 0),
            (end, _) => Err(Error::operands(
                NAME,
                format_args!("one part ends at {end}, but the next starts at {start}"),
            )),
        }
    }

    /// A new accumulator of the same kind.
    pub(crate) fn with_cells(&self, cells: usize) -> Self {
        let mut stripes = Stripes::new(self.leaves);
        stripes.restart(cells, 0);
        Self { cells, stripes, ..*self }
    }

    /// [`append`](Self::append) for as many cells of `next` as this has, from number `first`.
    pub(crate) fn append_cells(&mut self, next: &Self, first: usize) -> Result<()> {
        let _mode = DefaultFloatMode::enter();
        self.stripes.append(&next.stripes, first)
    }

    /// Writes one element for each cell at the start of `output`, and restarts at position 0.
    ///
    /// # Errors
    /// If the stream did not start at 0 or ends amid the cells, or `output` is short or not aligned.
    pub fn finish(&mut self, output: &mut [u8]) -> Result<()> {
        let _mode = DefaultFloatMode::enter();
        let (cells, size) = (self.cells, self.output.size());
        check_buffer(output.as_ptr(), output.len(), cells * size, size)?;
        match (self.stripes.start(), self.stripes.position().1) {
            (0, 0) => {}
            (0, fed) => {
                return Err(Error::operands(
                    NAME,
                    format_args!("the stream ends after {fed} of {cells} cells"),
                ));
            }
            (start, _) => {
                return Err(Error::operands(
                    NAME,
                    format_args!("the stream lacks its first {start} positions"),
                ));
            }
        }
        let (narrows, wide_size) =
            (cells > 0 && !Mover::keeps_bits(self.working, self.output), self.working.size());
        let mut wide = abaca_storage::Buffer::new(if narrows { wide_size * cells } else { 0 })?;
        let (stripes, count) = self.stripes.collapse();
        // SAFETY: `collapse` gives `count` rows of `cells`; `wide` and `output` have room for one.
        unsafe {
            if narrows {
                let wide = wide.bytes_mut().as_mut_ptr();
                self.leaves.fold_rows(stripes, count, cells, wide);
                let row = Plane::row(cells, wide, wide_size as isize, output.as_mut_ptr(), size as isize);
                Mover::new(self.working, self.output).run(row);
            } else {
                self.leaves.fold_rows(stripes, count, cells, output.as_mut_ptr());
            }
        }
        if self.output == DType::Bool {
            // "All" of nothing is the greatest byte.
            output[..cells].iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
        self.restart(0)
    }

    /// [`finish`](Self::finish) into a new vector.
    ///
    /// # Errors
    /// As for `finish`, or if `T` is not the result's type.
    pub fn finish_vec<T: Element>(&mut self) -> Result<Vec<T>> {
        check_type(self.output, T::DTYPE)?;
        let mut output = abaca_storage::Buffer::new(self.cells * size_of::<T>())?;
        self.finish(output.bytes_mut())?;
        Ok(output.into_vec()?)
    }
}

fn check_type(expected: DType, found: DType) -> Result<()> {
    if found == expected { Ok(()) } else { Err(abaca_storage::Error::Type { expected, found }.into()) }
}
