//! Machine code for x86-64, in AVX2.
//!
//! For a loop of `y = y * a + x[i]`:
//!
//! | File | Stage | For the example |
//! | --- | --- | --- |
//! | `select`, `operations`, `shuffle` | chooses each pack's instructions, on virtual registers | `r1 = mul y a; r2 = load x[i]; r3 = add r1 r2` |
//! | `nan` | lets strong zeros cost nothing | none here |
//! | `schedule` | interleaves long chains | the same |
//! | `lifetimes`, `allocate` | gives out registers and slots | `y` in `xmm14`, `a` in the frame |
//! | `emit`, `encode` | writes the bytes | `vmulsd xmm0, xmm14, [rdi + 960]` … |
//!
//! `encode`, `symbols` and [`Executable`] also serve the fused maps of `abaca-kernels`.

mod allocate;
mod emit;
pub mod encode;
mod frame;
mod lifetimes;
mod machine;
mod nan;
mod operations;
mod schedule;
mod select;
mod shuffle;
pub mod symbols;

use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use abaca_scalar::Scalar;
use memmap2::{Mmap, MmapMut};
use smallvec::SmallVec;

use self::frame::{Exit, Header, Slot};
use crate::ir::Kind;
use crate::vectorise::vectorise;
use crate::{Error, Function, Result, Storage, Tape, Value};

/// Bytes that can be run, and never written again.
#[derive(Debug)]
pub struct Executable(Mmap);

impl Executable {
    /// A copy of the bytes, unless the system refuses.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut memory = MmapMut::map_anon(bytes.len()).ok()?;
        memory.copy_from_slice(bytes);
        memory.make_exec().ok().map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Debug)]
struct Code {
    executable: Executable,
    pool: Vec<Slot>,
    frame_bytes: usize,
}

/// A function's machine code.
#[derive(Debug)]
pub struct Native {
    first: Code,
    /// If `first` computes strong zeros as IEEE does, the code that does not, from the first run that met a NaN on.
    exact: Option<OnceLock<Option<Code>>>,
    zeros: Vec<u8>,
    uses_tape: bool,
}

impl Native {
    pub fn new(function: &Function) -> Option<Self> {
        // A run that meets a NaN starts again, so it must not have changed what it reads.
        let can_restart = function.buffers.iter().all(|buffer| buffer.0 != Storage::Updated);
        let checks = nan::checks(function).filter(|_| can_restart);
        let largest_frame =
            function.buffers.iter().filter(|buffer| buffer.0 == Storage::Frame).map(|buffer| buffer.1).max();
        Some(Self {
            first: Code::new(function, checks.as_deref())?,
            exact: checks.map(|_| OnceLock::new()),
            zeros: vec![0; largest_frame.unwrap_or(0)],
            uses_tape: largest_frame.is_some(),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        self.first.executable.bytes()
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
                run(exact.get_or_init(|| Code::new(function, None)).as_ref()?)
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
        type Entry = unsafe extern "sysv64" fn(*mut Header, *const Slot) -> u64;
        debug_assert_eq!(starts.len(), function.buffers.len());
        let mut frame = SmallVec::<[MaybeUninit<Slot>; 128]>::new();
        frame.reserve_exact(code.frame_bytes / size_of::<Slot>());
        let (header, mut error) = (frame.as_mut_ptr().cast::<Header>(), None);
        // SAFETY: `emit` counted the header, the starts and the slots in `frame_bytes`. The code is an `Entry` for
        // AVX2, which every back end but the portable one has, and it reads only the fields that are set here or
        // that it sets itself. The builder's rules keep its accesses inside the buffers and the tape.
        let (status, index) = unsafe {
            header.add(1).cast::<*mut u8>().copy_from_nonoverlapping(starts.as_ptr(), starts.len());
            ((*header).cancelled, (*header).index) = (cancelled, 0);
            if self.uses_tape {
                frame::lend(header, tape);
                ((*header).tape, (*header).error, (*header).zeros) =
                    (&raw mut *tape, &raw mut error, self.zeros.as_ptr());
            }
            let status = std::mem::transmute::<*const u8, Entry>(code.executable.bytes().as_ptr())(
                header,
                code.pool.as_ptr(),
            );
            if self.uses_tape {
                tape.set_top((*header).tape_top);
            }
            (status, (*header).index)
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

impl Code {
    fn new(function: &Function, checks: Option<&[bool]>) -> Option<Self> {
        let mut machine = select::select(function, &vectorise(function), checks);
        let list = machine.take_list();
        let (bytes, frame_bytes) = emit::emit(function, &machine, &schedule::schedule(&machine, &list));
        let pool: Vec<_> = machine.pool.iter().copied().map(Slot).collect();
        // Jumps, slots and constants are all reached by 32 bits.
        [bytes.len(), frame_bytes, size_of_val(&pool[..])]
            .iter()
            .try_for_each(|&size| i32::try_from(size).ok().map(drop))?;
        Some(Self { executable: Executable::new(&bytes)?, pool, frame_bytes })
    }
}
