//! The machine code of a [`Function`], and how a run's outcome is read from it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use abaca_scalar::Scalar;

use super::executable::Executable;
use super::frame::{self, Exit};
use super::{Assembled, Target, nan, schedule, select};
use crate::ir::Kind;
use crate::vectorise::vectorise;
use crate::{Error, Function, Result, Storage, Tape, Value};

type Code = Assembled<Executable>;

#[derive(Debug)]
pub struct Native {
    target: Target,
    first: Code,
    /// If `first` computes strong zeros as IEEE does, the code that does not, from the first run that met a NaN on.
    exact: Option<OnceLock<Option<Code>>>,
    zeros: Vec<u8>,
    uses_tape: bool,
}

/// The values to check for NaN. A run that meets one starts again, so it must not have changed what it reads.
fn checks(function: &Function) -> Option<Vec<bool>> {
    nan::checks(function).filter(|_| function.buffers.iter().all(|buffer| buffer.0 != Storage::Updated))
}

fn assemble(function: &Function, target: Target, checks: Option<&[bool]>) -> Option<Assembled<Vec<u8>>> {
    let (packs, bytes) = vectorise(function, target.vector_bytes());
    let isa = if bytes < target.vector_bytes() { Target::Avx2 } else { target }.isa();
    let mut machine = select::select(isa, function, &packs, checks);
    let list = machine.take_list();
    Assembled::new(&machine, &schedule::schedule(&machine, &list), function.buffers.len())
}

fn name(function: &Function) -> String {
    format!("function of {} instructions and {} loops or branches", function.size(), function.controls.len())
}

impl Function {
    /// The bytes of its machine code for any instruction set, to be read. There are none if it is too long.
    pub fn machine_code(&self, target: Target) -> Option<Vec<u8>> {
        assemble(self, target, checks(self).as_deref()).map(|code| code.bytes)
    }
}

impl Native {
    pub fn new(function: &Function) -> Option<Self> {
        let (target, checks) = (Target::active()?, checks(function));
        let largest_frame =
            function.buffers.iter().filter(|buffer| buffer.0 == Storage::Frame).map(|buffer| buffer.1).max();
        Some(Self {
            target,
            first: assemble(function, target, checks.as_deref())?.load(|| name(function))?,
            exact: checks.map(|_| OnceLock::new()),
            zeros: vec![0; largest_frame.unwrap_or(0)],
            uses_tape: largest_frame.is_some(),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        self.first.bytes.bytes()
    }

    /// Runs the code, unless it needs more code that the system refuses.
    ///
    /// # Safety
    /// As for [`interpret::run`](crate::interpret::run), and `function` is the one that the code is of.
    pub unsafe fn run(
        &self,
        function: &Function,
        starts: &[*mut u8],
        tape: &mut Tape,
        cancelled: &AtomicBool,
    ) -> Option<Result<()>> {
        let top = tape.top();
        // SAFETY: the code is of `function`, whose buffers the caller vouches for.
        let mut run = |code: &Code| unsafe {
            tape.truncate(top);
            self.call(code, function, starts, tape, cancelled)
        };
        let Some(exact) = &self.exact else { return run(&self.first) };
        // A NaN that has not been checked yet can also end in a bad index.
        match exact.get().is_none().then(|| run(&self.first)).flatten() {
            None | Some(Err(Error::Index { .. })) => {
                let compile = || {
                    assemble(function, self.target, None)
                        .filter(|_| crate::allows_machine_code() == Ok(true))?
                        .load(|| name(function))
                };
                run(exact.get_or_init(compile).as_ref()?)
            }
            outcome => outcome,
        }
    }

    /// Gives nothing if the code met a NaN.
    ///
    /// # Safety
    /// As for `run`.
    #[inline]
    unsafe fn call(
        &self,
        code: &Code,
        function: &Function,
        starts: &[*mut u8],
        tape: &mut Tape,
        cancelled: &AtomicBool,
    ) -> Option<Result<()>> {
        debug_assert_eq!(starts.len(), function.buffers.len());
        let mut error = None;
        // SAFETY: the code is for the target that was active, and its words are the starts. It reads only the fields
        // that are set here or that it sets itself. The builder's rules keep its accesses in the buffers and the tape.
        let (status, index) = unsafe {
            code.with_frame(|header, run| {
                header.add(1).cast::<*mut u8>().copy_from_nonoverlapping(starts.as_ptr(), starts.len());
                ((*header).cancelled, (*header).index) = (cancelled, 0);
                if self.uses_tape {
                    frame::lend(header, tape);
                    ((*header).tape, (*header).error, (*header).zeros) =
                        (&raw mut *tape, &raw mut error, self.zeros.as_ptr());
                }
                let status = run();
                if self.uses_tape {
                    tape.set_top((*header).tape_top);
                }
                (status, (*header).index)
            })
        };
        Some(match status {
            _ if status == Exit::Done as u64 => Ok(()),
            _ if status == Exit::Nan as u64 => return None,
            _ if status == Exit::Cancelled as u64 => Err(Error::Cancelled),
            _ if status == Exit::OutOfMemory as u64 => Err(error.expect("the tape failed to grow")),
            _ => {
                let check = &function[Value((status - Exit::Index as u64) as u32)];
                let Kind::Position { extent, outside } = check.kind else {
                    unreachable!("only a position fails so")
                };
                outside
                    .position(Scalar::from_word(function[check.operands[0]].dtype, index), extent)
                    .map(drop)
            }
        })
    }
}
