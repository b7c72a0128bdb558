//! Machine code, for any instruction set.
//!
//! For a loop of `y = y * a + x[i]`, in AVX2:
//!
//! | File | Stage | For the example |
//! | --- | --- | --- |
//! | `select` or `map` | walks a function's packs, or a fused map's vectors | |
//! | `operations`, `convert`, `symbols`, `narrow`, `integers`, `memory` | chooses their instructions, on virtual registers | `r1 = mul y a; r2 = load x[i]; r3 = add r1 r2` |
//! | `nan` | lets strong zeros cost nothing | none here |
//! | `schedule` | interleaves long chains | the same |
//! | `lifetimes`, `allocate` | gives out registers and slots | `y` in `xmm14`, `a` in the frame |
//! | `emit` | writes the bytes | `vmulsd xmm0, xmm14, [rdi + 448]` … |
//! | `executable`, `function` | runs them | |
//!
//! [`Isa`] is all that differs between `x86` and `neon`.

pub(crate) mod allocate;
mod convert;
mod emit;
mod executable;
mod frame;
pub(crate) mod function;
mod integers;
pub(crate) mod ir;
pub(crate) mod isa;
mod lifetimes;
pub mod map;
mod memory;
mod nan;
mod narrow;
mod operations;
mod schedule;
mod select;
mod symbols;

use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use abaca_scalar::Backend;
use smallvec::SmallVec;

use self::executable::Executable;
use self::frame::{Entry, Header, Line};
use self::ir::{Machine, Reg};
use self::isa::Isa;
use crate::neon::Neon;
use crate::x86::X86;

/// An instruction set that there is machine code for. Any CPU can write the code of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// x86-64-v3.
    Avx2,
    /// x86-64-v4. A function whose vectors are too short to gain from it keeps to AVX2.
    Avx512,
    /// AArch64.
    Neon,
}

impl Target {
    /// The one that this CPU's active back end runs, if any.
    pub fn active() -> Option<Self> {
        match Backend::active() {
            Backend::Avx512 => Some(Self::Avx512),
            Backend::Avx2 => Some(Self::Avx2),
            Backend::Portable => cfg!(target_arch = "aarch64").then_some(Self::Neon),
        }
    }

    /// The bytes of a vector.
    pub fn vector_bytes(self) -> usize {
        self.isa().vector_bytes()
    }

    fn isa(self) -> &'static dyn Isa {
        match self {
            Self::Avx2 => &X86 { is_evex: false },
            Self::Avx512 => &X86 { is_evex: true },
            Self::Neon => &Neon,
        }
    }
}

/// Whether the system gives this process memory that it can run.
pub(crate) fn is_granted() -> bool {
    Executable::new(&[0; 4]).is_some()
}

/// Machine code with its constants. The bytes are a `Vec` until they are loaded.
#[derive(Debug)]
struct Assembled<Bytes> {
    bytes: Bytes,
    pool: Vec<Line>,
    frame_bytes: usize,
}

impl Assembled<Vec<u8>> {
    /// The code of a list of instructions, which is given this many words.
    fn new(machine: &Machine, list: &[Reg], words: usize) -> Option<Self> {
        let (bytes, frame_bytes) = emit::emit(machine, list, words);
        let line = |words: &[u32]| Line(std::array::from_fn(|word| words.get(word).copied().unwrap_or(0)));
        // A jump reaches 128 MiB on ARM, and slots and constants are reached by 32 bits.
        let fits =
            [bytes.len(), frame_bytes, size_of_val(&machine.pool[..])].iter().all(|&size| size < 1 << 27);
        fits.then(|| Self { bytes, pool: machine.pool.chunks(16).map(line).collect(), frame_bytes })
    }

    fn load(self, name: impl FnOnce() -> String) -> Option<Assembled<Executable>> {
        let bytes = Executable::new(&self.bytes)?;
        tell_perf(bytes.bytes(), name);
        Some(Assembled { bytes, pool: self.pool, frame_bytes: self.frame_bytes })
    }
}

/// With `ABACA_PERF_MAP` set, lists the code where Linux's `perf` looks for the names of generated functions.
fn tell_perf(code: &[u8], name: impl FnOnce() -> String) {
    static MAP: LazyLock<Option<File>> = LazyLock::new(|| {
        std::env::var_os("ABACA_PERF_MAP")?;
        File::options()
            .append(true)
            .create_new(true)
            .open(format!("/tmp/perf-{}.map", std::process::id()))
            .ok()
    });
    if let Some(mut map) = MAP.as_ref() {
        // A name that is lost costs only a line of a profile.
        _ = map
            .write_all(format!("{:x} {:x} abaca::{}\n", code.as_ptr().addr(), code.len(), name()).as_bytes());
    }
}

impl Assembled<Executable> {
    /// Gives `run` a frame with room for the code's words, and a function that runs the code on it.
    ///
    /// # Safety
    /// The code is for this CPU, and before `run` calls it sets the words and the fields that the code reads.
    #[inline(always)]
    unsafe fn with_frame<R>(&self, run: impl FnOnce(*mut Header, &dyn Fn() -> u64) -> R) -> R {
        let mut frame = SmallVec::<[MaybeUninit<Line>; 60]>::new();
        frame.reserve_exact(self.frame_bytes.div_ceil(size_of::<Line>()));
        let header = frame.as_mut_ptr().cast::<Header>();
        // SAFETY: `emit` wrote an `Entry`, and counted the header, the words and the slots in `frame_bytes`.
        run(header, &|| unsafe {
            std::mem::transmute::<*const u8, Entry>(self.bytes.entry())(header, self.pool.as_ptr())
        })
    }
}
