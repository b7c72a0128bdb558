//! What the kernels outside the machine are built from.
//!
//! Each such kernel is an untyped driver, compiled once, that calls *leaves* through function
//! pointers. A leaf is a small loop over raw pointers, and is the only code that is compiled for each
//! element type and back end. Drivers and leaves count strides in bytes and widths in elements.

mod mover;
mod pack;
mod split;
mod transpose;
mod wide;

pub(crate) use mover::{Mover, Plane};
pub(crate) use pack::{
    Family, Float, Floats, Integer, Leaf, Max, Min, Number, Operator, Pack, Product, Sum, enter, with_family,
};
pub(crate) use split::{Shared, share_of};
pub(crate) use wide::{Wide, with_row_parts};

use std::convert::Infallible;
use std::ops::Range;

use abaca_scalar::DType;
use abaca_shape::{Loop, Loops};

use crate::{Error, Operand, Result};

/// The size of a cache line.
pub(crate) const LINE: usize = 64;

/// Pointer arithmetic that wraps, since loops may step past an array that they no longer read.
pub(crate) trait Step: Copy {
    /// The address `count` strides of `stride` bytes on.
    fn step(self, count: usize, stride: isize) -> Self;
}

impl<T> Step for *const T {
    #[inline(always)]
    fn step(self, count: usize, stride: isize) -> Self {
        self.wrapping_byte_offset(stride.wrapping_mul(count as isize))
    }
}

impl<T> Step for *mut T {
    #[inline(always)]
    fn step(self, count: usize, stride: isize) -> Self {
        self.cast_const().step(count, stride).cast_mut()
    }
}

/// The type that arithmetic on `dtype` is done in.
pub(crate) fn computed(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

/// The offset in bytes of an operand's first element.
#[inline]
pub(crate) fn origin(operand: &Operand) -> isize {
    operand.layout.offset().wrapping_mul(operand.dtype.size()) as isize
}

/// The loops over `extent`s, with each operand's strides in bytes. An operand's axes start at its number.
#[inline]
pub(crate) fn byte_loops<const N: usize>(operands: [(&Operand, usize); N], axes: usize) -> Loops<N> {
    let (first, from) = operands[0];
    let stride = |(x, from): (&Operand, usize), axis: usize| {
        x.layout.strides()[from + axis].wrapping_mul(x.dtype.size() as isize)
    };
    (0..axes)
        .map(|axis| Loop { extent: first.shape()[from + axis], strides: operands.map(|x| stride(x, axis)) })
        .collect()
}

/// For an input and an output of one shape, the loops over all axes but `axis`, and the loop along it.
pub(crate) fn lines(
    kernel: &'static str,
    input: &Operand,
    output: &Operand,
    axis: usize,
) -> Result<(Loops<2>, Loop<2>)> {
    let shape = input.shape();
    if shape != output.shape() || axis >= shape.rank() {
        return Err(Error::operands(
            kernel,
            format_args!("shape {shape} along axis {axis} does not give shape {}", output.shape()),
        ));
    }
    let step = |axis: usize| Loop {
        extent: shape[axis],
        strides: [input, output].map(|x| x.layout.strides()[axis].wrapping_mul(x.dtype.size() as isize)),
    };
    Ok(((0..shape.rank()).filter(|&other| other != axis).map(step).collect(), step(axis)))
}

/// Calls `visit` with the offsets and length of each run of the innermost loop that makes up `range`.
#[inline(always)]
pub(crate) fn for_runs<const N: usize>(
    loops: &Loops<N>,
    range: Range<usize>,
    mut visit: impl FnMut([isize; N], usize),
) {
    let Ok(()) = try_runs::<N, Infallible>(loops, range, usize::MAX, |at, len| {
        visit(at, len);
        Ok(())
    });
}

/// [`for_runs`] with runs of at most `most` elements, for a visit that can fail.
#[inline(always)]
pub(crate) fn try_runs<const N: usize, E>(
    loops: &Loops<N>,
    mut range: Range<usize>,
    most: usize,
    mut visit: impl FnMut([isize; N], usize) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    let Loop { extent, strides } = loops.inner();
    // The run that `range.start` is in: its number, and the position in it.
    let (mut run, mut position) = if range.start < extent.max(1) {
        (0, range.start)
    } else {
        (range.start / extent, range.start % extent)
    };
    let (outer, mut turn) = match **loops {
        [.., outer, _] => (outer, if run < outer.extent { run } else { run % outer.extent.max(1) }),
        _ => (Loop::ONCE, 0),
    };
    let mut first = if run == 0 { [0; N] } else { loops.at(run * extent) };
    while range.start < range.end {
        let len = most.min(range.end - range.start).min(extent - position);
        visit(
            std::array::from_fn(|i| first[i].wrapping_add(strides[i].wrapping_mul(position as isize))),
            len,
        )?;
        (range.start, position) = (range.start + len, position + len);
        if position == extent && range.start < range.end {
            (run, turn, position) = (run + 1, turn + 1, 0);
            // Only the loops further out than two cost divisions.
            if turn < outer.extent {
                first = std::array::from_fn(|i| first[i].wrapping_add(outer.strides[i]));
            } else {
                (first, turn) = (loops.at(run * extent), 0);
            }
        }
    }
    Ok(())
}

/// Refuses an output that could be written twice at one offset.
#[inline]
pub(crate) fn check_output(kernel: &'static str, output: &Operand) -> Result<()> {
    if output.layout.has_no_overlap() {
        return Ok(());
    }
    let (shape, strides) = (output.shape(), output.layout.strides());
    Err(Error::operands(
        kernel,
        format_args!("an output of shape {shape} overlaps itself with strides {strides:?}"),
    ))
}

/// Room on the stack for a tile of elements. Nothing is read from it before it is written.
#[repr(align(64))]
pub(crate) struct Stage<const BYTES: usize>(std::mem::MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> Stage<BYTES> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(std::mem::MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}
