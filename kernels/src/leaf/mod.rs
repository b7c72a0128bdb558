//! What the kernels outside the machine are built from.
//!
//! Each such kernel is an untyped driver, compiled once, that calls *leaves* through function
//! pointers. A leaf is a small loop over raw pointers, and is the only code that is compiled for each
//! element type and back end. Drivers and leaves count strides in bytes and widths in elements.

mod mover;
mod pack;
mod split;

pub(crate) use mover::{Mover, Plane};
pub(crate) use pack::{
    Family, Float, Floats, Integer, Leaf, Max, Min, Number, Operator, Pack, Product, Sum, enter, with_family,
};
pub(crate) use split::{Shared, share_of, threads_for};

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
