//! Machine code for runs of float instructions, on the x86 back ends.
//!
//! It is one more back end of the lane trait: `trace` runs each operation's own lane code on symbols,
//! `registers` gives those places, and `x86` encodes the result. Values then stay in registers from a
//! loop's first load to its last store. The interpreter gives the same bits, and does whatever this
//! cannot, or all of it where memory may not be made executable.

mod registers;
mod trace;
mod x86;

use std::ops::Range;
use std::sync::LazyLock;

use abaca_scalar::{Backend, DType, Op};
use memmap2::{Mmap, MmapMut};

use super::chain::Action;
use super::schedule::{Instruction, Schedule, Slot};

static ALLOWED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("ABACA_MACHINE_CODE").is_none_or(|value| value != "off"));

/// A loop over a tile.
#[derive(Debug)]
pub struct Native {
    code: Mmap,
    pool: Vec<u64>,
}

impl Native {
    fn new(instructions: &[Instruction], dtype: DType, is_read_later: &dyn Fn(Slot) -> bool) -> Option<Self> {
        let target =
            x86::Target { avx512: Backend::active() == Backend::Avx512, double: dtype == DType::F64 };
        let (bytes, pool) = registers::compile(&trace::trace(instructions, target, is_read_later)?, target)?;
        let mut code = MmapMut::map_anon(bytes.len()).ok()?;
        code.copy_from_slice(&bytes);
        Some(Self { code: code.make_exec().ok()?, pool })
    }

    /// # Safety
    /// As for the instructions that it replaced, on `len` elements.
    #[inline(always)]
    pub unsafe fn run(&self, slots: *const *mut u8, len: usize) {
        type Entry = unsafe extern "sysv64" fn(*const *mut u8, usize, *const u64);
        // SAFETY: the code is such a function, for a back end that the CPU has.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.code.as_ptr())(slots, len, self.pool.as_ptr()) }
    }
}

/// The float type of an instruction that can be traced, or `Bool` if it suits either.
fn lane_type(instruction: &Instruction) -> Option<DType> {
    match *instruction {
        Instruction::Chain { dtype, .. } => Some(dtype),
        Instruction::Call { op: Op::And | Op::Or | Op::Not, dtype: DType::Bool, .. } => Some(DType::Bool),
        Instruction::Call { op: Op::Convert(to @ (DType::F32 | DType::F64)), dtype: DType::Bool, .. } => {
            Some(to)
        }
        Instruction::Call { op, dtype: dtype @ (DType::F32 | DType::F64), .. } => {
            trace::takes(op, dtype).then_some(dtype)
        }
        _ => None,
    }
}

/// The slots that an instruction uses, in order, and whether it writes each.
fn accesses(instruction: &Instruction) -> Vec<(Slot, bool)> {
    match *instruction {
        Instruction::Call { result, operands, .. } => {
            operands.map(|slot| (slot, false)).into_iter().chain([(result, true)]).collect()
        }
        Instruction::Chain { ref links, .. } => links
            .iter()
            .filter(|link| link.action.has_slot())
            .map(|link| (link.slot, link.action == Action::Store))
            .collect(),
        Instruction::Move { unpack, packed, .. } => vec![(packed, !unpack)],
        Instruction::Fill { to, .. } => vec![(to, true)],
        Instruction::Native(_) => unreachable!("a schedule is compiled once"),
    }
}

/// The longest runs of instructions that have one float type.
fn runs(body: &[Instruction]) -> Vec<(Range<usize>, DType)> {
    let mut runs = Vec::<(Range<usize>, DType)>::new();
    for (i, dtype) in
        body.iter().enumerate().filter_map(|(i, instruction)| Some((i, lane_type(instruction)?)))
    {
        match runs.last_mut() {
            Some((run, open)) if run.end == i && (*open == dtype || dtype == DType::Bool) => run.end += 1,
            _ if dtype == DType::Bool => {}
            _ => runs.push((i..i + 1, dtype)),
        }
    }
    runs
}

/// Replaces what it can of a schedule's body with machine code.
pub fn compile(schedule: &mut Schedule) {
    if Backend::active() == Backend::Portable || !*ALLOWED {
        return;
    }
    let operands = schedule.moments.len();
    // From the last run back, so that the earlier ranges hold. Liveness is taken before any is replaced.
    let accesses: Vec<_> = schedule.body.iter().map(accesses).collect();
    for (run, dtype) in runs(&schedule.body).into_iter().rev() {
        // A lone operation is a tight loop already.
        let is_lone = |instruction: &Instruction| !matches!(instruction, Instruction::Chain { links, .. } if links.len() > 3);
        if run.len() == 1 && is_lone(&schedule.body[run.start]) {
            continue;
        }
        let next_access = |slot: Slot| accesses[run.end..].iter().flatten().find(|access| access.0 == slot);
        let is_read_later =
            |slot: Slot| (slot as usize) < operands || next_access(slot).is_some_and(|&(_, writes)| !writes);
        if let Some(native) = Native::new(&schedule.body[run.clone()], dtype, &is_read_later) {
            schedule.body.splice(run, [Instruction::Native(native)]);
        }
    }
}
