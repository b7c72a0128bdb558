//! The kernel that applies a formula to each element of some arrays.

use std::ops::Range;

use abaca_threads::{Cost, Team};

use super::banded::Banded;
use super::formula::Formula;
use super::native::Native;
use super::walk::Walk;
use crate::{Bases, Error, Kernel, Operand, Result};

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
    /// If there is one, its own maps do the work.
    banded: Option<Box<Banded>>,
    cycles: usize,
}

/// One thread's part of some work that is cut into `all` equal units.
pub(super) struct Share {
    pub own: Range<usize>,
    pub all: usize,
}

impl Share {
    const WHOLE: Self = Self { own: 0..1, all: 1 };

    /// The same part of other work.
    #[inline]
    pub fn of(&self, len: usize) -> Range<usize> {
        if self.own.len() == self.all {
            return 0..len;
        }
        let edge = |unit: usize| (len as u128 * unit as u128 / self.all as u128) as usize;
        edge(self.own.start)..edge(self.own.end)
    }
}

impl Map {
    /// Plans `formula` over its inputs and then its outputs. Inputs broadcast to the outputs' shape.
    ///
    /// # Errors
    /// If the operands do not match the formula or each other, or an output's elements overlap.
    pub fn new(formula: &Formula, operands: Vec<Operand>) -> Result<Self> {
        Self::plan(formula, operands, false)
    }

    /// [`Map::new`] for a kernel that will run many times. It spends some tens of microseconds on
    /// machine code, which gives the same bits, unless `ABACA_MACHINE_CODE` is `off`.
    ///
    /// # Errors
    /// As for `new`, or if `ABACA_MACHINE_CODE` is neither on nor off.
    pub fn compiled(formula: &Formula, operands: Vec<Operand>) -> Result<Self> {
        Self::plan(formula, operands, abaca_loops::allows_machine_code()?)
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
        let (vectors, is_empty) = (shape.count() / 16, shape.count() == 0);
        let native = (is_compiled && !is_empty).then(|| Native::new(formula, &operands)).flatten();
        let is_copy = inputs == 1 && formula.outputs[..] == formula.inputs[..];
        let band = |operands| Self::plan(formula, operands, is_compiled);
        let banded = match native {
            None if !is_empty => Banded::new(&operands, inputs, if is_copy { None } else { Some(&band) })?,
            _ => None,
        };
        let needs_walk =
            !is_empty && banded.is_none() && native.as_ref().is_none_or(|native| native.can_fail);
        let walk = needs_walk.then(|| Walk::new(formula, &operands));
        let moves = walk.as_ref().map_or(4 * usize::from(banded.is_some()), Walk::moves);
        let cycles = vectors.saturating_mul(formula.cost() + 2 * moves);
        Ok(Self { operands, inputs, native, walk, banded: banded.map(Box::new), cycles })
    }

    /// About how long it takes.
    pub(super) fn cycles(&self) -> usize {
        self.cycles
    }

    /// # Safety
    /// As for [`Kernel::run`].
    #[inline]
    pub(super) unsafe fn run_alone(&self, bases: Bases<'_>) -> Result<()> {
        // SAFETY: either way does all of the planned operands.
        unsafe {
            match &self.native {
                Some(native) if native.run_all(bases) => Ok(()),
                _ => self.interpret(bases, &Share::WHOLE),
            }
        }
    }

    /// Does a share with no machine code of its own.
    ///
    /// # Safety
    /// As for [`Kernel::run`], and no other thread has this share.
    #[inline]
    pub(super) unsafe fn interpret(&self, bases: Bases<'_>, share: &Share) -> Result<()> {
        // SAFETY: no two shares have an element in common.
        unsafe {
            match (&self.walk, &self.banded) {
                (Some(walk), _) => walk.run(bases, share.of(walk.tiles)),
                (_, Some(banded)) => banded.run(&self.operands, bases, share.of(banded.bands())),
                _ => Ok(()),
            }
        }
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
        if let Some(banded) = &self.banded {
            return read.layout == written.layout
                && banded.maps.iter().all(|(_, map)| map.may_overwrite(input, output));
        }
        let access_times = match (&self.native, &self.walk) {
            (Some(native), None) => &native.times_of_access,
            (None, Some(walk)) => walk.access_times(),
            // The tile machine may have to start over.
            _ => return false,
        };
        read.layout == written.layout
            && read.dtype.size() == written.dtype.size()
            && access_times[input] <= access_times[self.inputs + output]
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let cost = Cost::cycles(self.cycles);
        // SAFETY: either way does all of the planned operands.
        unsafe {
            match cost.is_worth_sharing() {
                true => self.run_beside(bases, &Team::for_work(cost), |_| Ok(())),
                false => self.run_alone(bases),
            }
        }
    }
}

impl Map {
    /// Runs on a team. After each share its thread does the same share of `other`, which may be called for a share again.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline(never)]
    pub(super) unsafe fn run_beside(
        &self,
        bases: Bases<'_>,
        team: &Team,
        other: impl Fn(Share) -> Result<()> + Sync,
    ) -> Result<()> {
        // SAFETY: no two shares have an element in common.
        unsafe {
            if team.size() == 1 {
                return self.run_alone(bases).and_then(|()| other(Share::WHOLE));
            }
            if let Some(native) = &self.native {
                let all = native.pieces();
                let work = |own: Range<usize>| match native.run(bases, own.clone()) {
                    true => other(Share { own, all }).map_err(Some),
                    false => Err(None),
                };
                match team.try_split(all, work) {
                    Ok(()) => return Ok(()),
                    Err(Some(error)) => return Err(error),
                    Err(None) => {}
                }
            }
            let all = match (&self.walk, &self.banded) {
                (Some(walk), _) => walk.tiles,
                (_, banded) => banded.as_ref().map_or(1, |banded| banded.bands()),
            };
            team.try_split(all, |own| {
                let share = Share { own, all };
                self.interpret(bases, &share).and_then(|()| other(share))
            })
        }
    }
}
