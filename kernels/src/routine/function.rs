//! A function of `abaca-loops` as a step of a routine.

use std::sync::atomic::AtomicBool;

use abaca_loops::{Compiled, Storage, Tape};

use super::cancel;
use super::check::require;
use crate::{Bases, Kernel, Operand, Result};

/// A compiled function, with the array that each of its buffers holds.
#[derive(Debug)]
pub struct Function {
    compiled: Compiled,
    operands: Vec<Operand>,
    inputs: usize,
    keeps_frames: bool,
}

impl Function {
    /// Compiles a function whose inputs come first. Unless `keeps_frames`, no stack that it pushes onto outlives it.
    ///
    /// # Errors
    /// If the operands are not contiguous arrays of its buffers' sizes, or `ABACA_MACHINE_CODE` is neither on nor off.
    pub fn new(function: abaca_loops::Function, operands: Vec<Operand>, keeps_frames: bool) -> Result<Self> {
        let inputs = function.parameters().take_while(|(storage, _)| *storage == Storage::Input).count();
        let fits = function.parameters().map(|(_, bytes)| bytes).eq(operands.iter().map(Operand::bytes))
            && function.parameters().skip(inputs).all(|(storage, _)| storage != Storage::Input)
            && operands.iter().all(|operand| operand.layout.is_contiguous() && operand.layout.offset() == 0);
        require(fits, "the operands are not the function's buffers")?;
        Ok(Self { compiled: Compiled::new(function)?, operands, inputs, keeps_frames })
    }

    /// What it runs.
    pub fn compiled(&self) -> &Compiled {
        &self.compiled
    }

    /// Runs it on a routine's tape.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline]
    pub(super) unsafe fn run_on(
        &self,
        bases: Bases<'_>,
        tape: &mut Tape,
        cancelled: &AtomicBool,
    ) -> Result<()> {
        let top = tape.top();
        // SAFETY: `new` made the operands the function's parameters, and none may overwrite another.
        unsafe { self.compiled.run_unchecked(bases.0, tape, cancelled) }?;
        if !self.keeps_frames {
            tape.truncate(top);
        }
        Ok(())
    }
}

// SAFETY: the builder bounded every access by its buffer, which `new` found to be all of a contiguous operand.
unsafe impl Kernel for Function {
    fn inputs(&self) -> &[Operand] {
        &self.operands[..self.inputs]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[self.inputs..]
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        // SAFETY: `run_on` asks for what this method does.
        cancel::with_flag(|cancelled| unsafe { self.run_on(bases, &mut Tape::default(), cancelled) })
    }
}
