//! What every kernel is: a plan made from types and layouts, which then runs on any buffers.

use abaca_scalar::{DType, DefaultFloatMode};
use abaca_shape::{Layout, Shape};
use smallvec::SmallVec;

use crate::{Error, Result};

/// How an array lies in a buffer of bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The element type. A `bool` is a byte that is 0 or 1; another value gives an unspecified result.
    pub dtype: DType,
    /// Offsets in elements from the buffer's start.
    pub layout: Layout,
}

impl Operand {
    /// A row-major array at the start of its buffer.
    #[inline]
    pub fn contiguous(dtype: DType, shape: Shape) -> Self {
        Self { dtype, layout: Layout::contiguous(shape) }
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &Shape {
        self.layout.shape()
    }

    /// The least size of a buffer that holds the array.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.layout.span().end.saturating_mul(self.dtype.size())
    }
}

/// The start of each operand's buffer: the inputs, then the outputs.
#[derive(Clone, Copy, Debug)]
pub struct Bases<'a>(pub(crate) &'a [*mut u8]);

// SAFETY: these are only addresses; `Kernel::run` says who may use them.
unsafe impl Send for Bases<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Bases<'_> {}

impl Bases<'_> {
    /// The start of operand `index`'s buffer.
    #[inline(always)]
    pub fn get<T>(self, index: usize) -> *mut T {
        self.0[index].cast()
    }
}

/// A planned computation. Making one checks its operands and chooses its loops; [`launch`] runs it.
///
/// # Safety
/// - `inputs` and `outputs` always return the same operands.
/// - `run` touches no element outside those operands' layouts, and writes only the outputs'.
/// - No two elements of an output share an offset.
pub unsafe trait Kernel: Send + Sync + std::fmt::Debug {
    /// The arrays that it reads.
    fn inputs(&self) -> &[Operand];

    /// The arrays that it writes, or updates in place.
    fn outputs(&self) -> &[Operand];

    /// Whether `output` may be in the very buffer of `input`, and so overwrite it.
    fn may_overwrite(&self, _input: usize, _output: usize) -> bool {
        false
    }

    /// Runs the plan, on threads if it is large. The caller holds a [`DefaultFloatMode`].
    ///
    /// # Safety
    /// - There is one base for each operand, aligned to its element.
    /// - Each operand's elements are initialised, and an output's are writable.
    /// - Nothing else reads an output's elements or writes an input's meanwhile. No output shares
    ///   an element with another operand, unless `may_overwrite` allows it.
    unsafe fn run(&self, bases: Bases<'_>) -> Result<()>;
}

/// Runs a kernel on buffers.
///
/// # Errors
/// If a buffer is missing, too short or not aligned to its element, or the kernel fails.
pub fn launch(kernel: &dyn Kernel, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
    if (inputs.len(), outputs.len()) != (kernel.inputs().len(), kernel.outputs().len()) {
        return Err(Error::operands("launch", "there is not one buffer for each operand"));
    }
    let reads = inputs.iter().map(|bytes| (bytes.as_ptr().cast_mut(), bytes.len()));
    let writes = outputs.iter_mut().map(|bytes| (bytes.as_mut_ptr(), bytes.len()));
    let mut bases = SmallVec::<[*mut u8; 8]>::new();
    for ((base, len), operand) in reads.chain(writes).zip(kernel.inputs().iter().chain(kernel.outputs())) {
        check_buffer(base, len, operand.bytes(), operand.dtype.size())?;
        bases.push(base);
    }
    let _mode = DefaultFloatMode::enter();
    // SAFETY: the loop checked count, size and alignment; the borrows keep outputs apart from all else.
    unsafe { kernel.run(Bases(&bases)) }
}

#[inline]
pub(crate) fn check_buffer(base: *const u8, len: usize, needed: usize, align: usize) -> Result<()> {
    if len < needed {
        Err(Error::operands("launch", format_args!("a buffer has {len} bytes but its layout needs {needed}")))
    } else if needed > 0 && base.addr() & (align - 1) != 0 {
        Err(Error::operands("launch", format_args!("a buffer is not aligned to {align} bytes")))
    } else {
        Ok(())
    }
}
