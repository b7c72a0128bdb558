//! A function that is ready to run, as machine code or on the interpreter.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use abaca_scalar::DefaultFloatMode;
use abaca_storage::Buffer;
use smallvec::SmallVec;

use crate::interpret::Steps;
use crate::machine::function::Native;
use crate::{Error, Function, Result, Storage, Tape};

/// A function and what runs it. Any number of threads can run one at once.
#[derive(Debug)]
pub struct Compiled {
    function: Function,
    /// The bytes of all its scratch buffers. With none, and no frames, the caller's starts are all that it has.
    scratch: Option<usize>,
    native: Option<Native>,
    /// For the interpreter, once it is needed.
    steps: OnceLock<Steps>,
}

/// Scratch buffers start at multiples of this, so that no vector straddles a cache line.
const ALIGN: usize = 32;

impl Compiled {
    /// The function as machine code, or on the interpreter where there can be none.
    ///
    /// # Errors
    /// If `ABACA_MACHINE_CODE` is neither on nor off.
    pub fn new(function: Function) -> Result<Self> {
        let compiled = Self::interpreted(function);
        if !crate::allows_machine_code()? {
            return Ok(compiled);
        }
        Ok(Self { native: Native::new(&compiled.function), ..compiled })
    }

    /// The function on the interpreter, which gives the same bits and makes no memory executable.
    pub fn interpreted(function: Function) -> Self {
        let own = |&(storage, bytes): &(Storage, usize)| match storage {
            Storage::Scratch => Some(bytes.checked_next_multiple_of(ALIGN).unwrap_or(usize::MAX)),
            Storage::Frame => Some(0),
            _ => None,
        };
        Self {
            scratch: function.buffers.iter().filter_map(own).reduce(usize::saturating_add),
            function,
            native: None,
            steps: OnceLock::new(),
        }
    }

    /// What it runs.
    pub fn function(&self) -> &Function {
        &self.function
    }

    /// Its machine code, if it has any.
    pub fn machine_code(&self) -> Option<&[u8]> {
        self.native.as_ref().map(Native::bytes)
    }

    /// Runs it. `inputs` are its [`Storage::Input`] buffers in order, and `outputs` the others that it is passed.
    ///
    /// # Errors
    /// If a buffer is missing or too short, an index is out of range, memory runs out, or `cancelled` is set.
    pub fn run(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        tape: &mut Tape,
        cancelled: &AtomicBool,
    ) -> Result<()> {
        let mut inputs = inputs.iter().map(|bytes| (bytes.as_ptr().cast_mut(), bytes.len()));
        let mut outputs = outputs.iter_mut().map(|bytes| (bytes.as_mut_ptr(), bytes.len()));
        let start = |(number, (storage, bytes))| {
            let given = if storage == Storage::Input { inputs.next() } else { outputs.next() };
            given.filter(|&(_, len)| len >= bytes).map(|(start, _)| start).ok_or(Error::Buffer { number })
        };
        let starts =
            self.function.parameters().enumerate().map(start).collect::<Result<SmallVec<[_; 16]>>>()?;
        let _mode = DefaultFloatMode::enter();
        // SAFETY: each buffer is long enough, and the borrows keep the writable ones apart from all else.
        unsafe { self.run_unchecked(&starts, tape, cancelled) }
    }

    /// [`run`](Self::run) on the start of each of the function's [parameters](Function::parameters), in the
    /// thread's own floating-point mode.
    ///
    /// # Errors
    /// As for `run`.
    ///
    /// # Safety
    /// - There is a start for each parameter, with as many initialised bytes as that has.
    /// - Nothing else writes those bytes meanwhile, or reads those that are no input's.
    /// - No buffer but an input overlaps another.
    #[inline]
    pub unsafe fn run_unchecked(
        &self,
        starts: &[*mut u8],
        tape: &mut Tape,
        cancelled: &AtomicBool,
    ) -> Result<()> {
        debug_assert_eq!(starts.len(), self.function.parameters().count());
        let (mut scratch, all): (Buffer, SmallVec<[_; 32]>);
        let starts = match self.scratch {
            None => starts,
            Some(bytes) => {
                scratch = Buffer::new(bytes)?;
                let (mut given, mut free) = (starts.iter(), scratch.bytes_mut().as_mut_ptr());
                let start = |&(storage, bytes): &(Storage, usize)| match storage {
                    Storage::Scratch => {
                        let end = free.wrapping_add(bytes.next_multiple_of(ALIGN));
                        std::mem::replace(&mut free, end)
                    }
                    Storage::Frame => std::ptr::null_mut(),
                    _ => *given.next().expect("there is a start for each parameter"),
                };
                all = self.function.buffers.iter().map(start).collect();
                &all
            }
        };
        // SAFETY: the caller vouches for its buffers, and each scratch buffer is its own part of a new one.
        unsafe {
            if let Some(outcome) =
                self.native.as_ref().and_then(|native| native.run(&self.function, starts, tape, cancelled))
            {
                return outcome;
            }
            self.steps.get_or_init(|| Steps::new(&self.function)).run(&self.function, starts, tape, cancelled)
        }
    }
}
