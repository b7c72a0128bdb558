//! The kernel that applies a formula to each element of some arrays.

use std::ops::Range;

use abaca_storage::threads;

use super::formula::Formula;
use super::native::Native;
use super::walk::Walk;
use crate::{Bases, Error, Kernel, Operand, Result};

/// Work of fewer cycles than this is not worth a thread.
const SHARE_CYCLES: usize = 12_000;

/// How many shares a thread gets of work that takes it this many cycles. With several, a thread that is
/// held up loses some to the others; but short work gains more from finding its data in the same cache.
pub(crate) fn shares_each(cycles: usize) -> usize {
    (cycles / 400_000).clamp(1, 8)
}

/// Applies a [`Formula`] to each element of arrays of one shape.
///
/// ```
/// use abaca_kernels::machine::{Formula, Map};
/// use abaca_kernels::{Operand, launch};
/// use abaca_scalar::{DType, Op};
/// use abaca_shape::Shape;
///
/// let mut formula = Formula::default();
/// let (x, one) = (formula.input(DType::F32), formula.constant(1f32.into()));
/// let square = formula.apply(Op::Mul, &[x, x])?;
/// let sum = formula.apply(Op::Add, &[square, one])?;
/// formula.output(sum)?;
///
/// let vector = Operand::contiguous(DType::F32, Shape::new(&[3])?);
/// let mut y = [0f32; 3];
/// let map = Map::new(&formula, vec![vector.clone(), vector])?;
/// launch(&map, &[bytemuck::cast_slice(&[1f32, 2.0, 3.0])], &mut [bytemuck::cast_slice_mut(&mut y)])?;
/// assert_eq!(y, [2.0, 5.0, 10.0]);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
#[derive(Debug)]
pub struct Map {
    operands: Vec<Operand>,
    inputs: usize,
    native: Option<Native>,
    /// There is none for empty arrays, or if the machine code cannot fail.
    walk: Option<Walk>,
    /// How many shares the work is worth.
    most_shares: usize,
}

impl Map {
    /// Plans `formula` over its inputs and then its outputs. Inputs broadcast to the outputs' shape.
    ///
    /// # Errors
    /// If the operands do not match the formula or each other, or an output's elements overlap.
    pub fn new(formula: &Formula, operands: Vec<Operand>) -> Result<Self> {
        Self::plan(formula, operands, false)
    }

    /// [`Map::new`] for a kernel that will run many times. On x86 it spends some tens of microseconds on
    /// machine code, which gives the same bits, unless `ABACA_MACHINE_CODE` is `off`.
    ///
    /// # Errors
    /// As for `new`.
    pub fn compiled(formula: &Formula, operands: Vec<Operand>) -> Result<Self> {
        Self::plan(formula, operands, true)
    }

    fn plan(formula: &Formula, mut operands: Vec<Operand>, is_compiled: bool) -> Result<Self> {
        let inputs = formula.inputs.len();
        let wanted = formula.inputs.iter().chain(&formula.outputs).map(|&node| formula.types[node]);
        if formula.outputs.is_empty() || !operands.iter().map(|operand| operand.dtype).eq(wanted) {
            return Err(Error::operands("map", "the operands' types are not the formula's"));
        }
        let shape = operands[inputs].shape().clone();
        if !operands[inputs..].iter().all(|output| *output.shape() == shape && output.layout.has_no_overlap())
        {
            return Err(Error::operands("map", "the outputs must have one shape, and no element twice"));
        }
        for input in operands[..inputs].iter_mut().filter(|input| *input.shape() != shape) {
            input.layout = input.layout.broadcast(&shape)?;
        }
        let native = (is_compiled && shape.count() > 0).then(|| Native::new(formula, &operands)).flatten();
        let needs_walk = shape.count() > 0 && native.as_ref().is_none_or(|native| native.can_fail);
        let walk = needs_walk.then(|| Walk::new(formula, &operands));
        let cycles =
            (shape.count() / 16).saturating_mul(formula.cost() + 2 * walk.as_ref().map_or(0, Walk::moves));
        Ok(Self { operands, inputs, native, walk, most_shares: cycles / SHARE_CYCLES })
    }

    /// Runs `pieces` of work, on threads if they are worth it.
    fn share<E: Send>(
        &self,
        pieces: usize,
        work: impl Fn(Range<usize>) -> std::result::Result<(), E> + Sync,
    ) -> std::result::Result<(), E> {
        let threads = if self.most_shares > 1 { threads::available() } else { 1 };
        let shares = if threads == 1 {
            1
        } else {
            self.most_shares.min(pieces).min(threads * shares_each(self.most_shares * SHARE_CYCLES / threads))
        };
        if shares == 1 {
            return work(0..pieces);
        }
        let shares = if shares > threads { shares - shares % threads } else { shares };
        let start = |share: usize| (pieces as u128 * share as u128 / shares as u128) as usize;
        threads::try_run(shares, |share| work(start(share)..start(share + 1)))
    }
}

// SAFETY: tiles cover the operands' layouts exactly, and `new` refuses outputs that overlap themselves.
unsafe impl Kernel for Map {
    fn inputs(&self) -> &[Operand] {
        &self.operands[..self.inputs]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[self.inputs..]
    }

    fn may_overwrite(&self, input: usize, output: usize) -> bool {
        let (read, written) = (&self.inputs()[input], &self.outputs()[output]);
        let moments = match (&self.native, &self.walk) {
            (Some(native), None) => &native.moments,
            (None, Some(walk)) => walk.moments(),
            // The tile machine may have to start over.
            _ => return false,
        };
        read.layout == written.layout
            && read.dtype.size() == written.dtype.size()
            && moments[input] <= moments[self.inputs + output]
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        // SAFETY: the caller's contract; no two shares have an element in common.
        unsafe {
            let is_done = self.native.as_ref().is_some_and(|native| match self.most_shares {
                0 | 1 => native.run_all(bases),
                _ => self
                    .share(native.pieces(), |pieces| native.run(bases, pieces).then_some(()).ok_or(()))
                    .is_ok(),
            });
            match &self.walk {
                Some(walk) if !is_done => self.share(walk.tiles, |tiles| walk.run(bases, tiles)),
                _ => Ok(()),
            }
        }
    }
}
