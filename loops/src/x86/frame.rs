//! The memory that machine code has to itself for one run, and the Rust that it calls.
//!
//! A frame is a [`Header`], the start of each buffer, and then the slots of spilled registers.

use std::sync::atomic::AtomicBool;

use abaca_scalar::tile::{Tile, TileFn};

use crate::{Error, Tape};

/// The bytes of one vector register.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(32))]
pub struct Slot(pub [u32; 8]);

#[repr(C)]
pub struct Header {
    /// A call's operands, and then its result.
    pub arguments: [Slot; 4],
    /// The registers that a call may overwrite.
    pub vectors: [Slot; 16],
    pub generals: [u64; 16],
    /// What a call does, and to how many lanes or bytes.
    pub entry: unsafe extern "sysv64" fn(*mut Header),
    pub function: TileFn,
    pub count: usize,
    pub cancelled: *const AtomicBool,
    pub tape: *mut Tape,
    pub tape_start: *mut u8,
    pub tape_top: usize,
    pub tape_end: usize,
    /// What an empty stack's frame holds.
    pub zeros: *const u8,
    /// The index that was out of range.
    pub index: u64,
    pub error: *mut Option<Error>,
}

/// Why the code returned. From `Index` on, the rest is the number of the instruction that failed.
#[derive(Clone, Copy)]
pub enum Exit {
    Done,
    Nan,
    Cancelled,
    OutOfMemory,
    Index,
}

/// Applies `function` to `count` lanes of the arguments.
///
/// # Safety
/// The header's `function`, `count` and arguments are set, and those lanes fit a slot.
pub unsafe extern "sysv64" fn apply(header: *mut Header) {
    // SAFETY: each slot is aligned and holds `count` elements, and the result's is apart from the others.
    unsafe {
        let slot = |number: usize| (&raw mut (*header).arguments[number]).cast::<u8>();
        ((*header).function)(&Tile {
            result: slot(3),
            operands: [0, 1, 2].map(|number| slot(number).cast_const()),
            len: (*header).count,
        });
    }
}

/// Makes room on the tape for `count` more bytes, or notes the error and leaves none.
///
/// # Safety
/// The header's `count`, `error` and what it has of the tape are set, and nothing else is using the tape.
pub unsafe extern "sysv64" fn grow(header: *mut Header) {
    // SAFETY: those fields point to the locals of the run that made the frame.
    unsafe {
        let tape = &mut *(*header).tape;
        tape.set_top((*header).tape_top);
        *(*header).error = tape.reserve((*header).count).err();
        lend(header, tape);
    }
}

/// Tells the code where a tape's bytes are.
///
/// # Safety
/// The header is writable.
pub unsafe fn lend(header: *mut Header, tape: &mut Tape) {
    let (top, bytes) = (tape.top(), tape.bytes_mut());
    // SAFETY: these fields are plain numbers, so writing them drops nothing.
    unsafe {
        ((*header).tape_start, (*header).tape_end, (*header).tape_top) =
            (bytes.as_mut_ptr(), bytes.len(), top)
    };
}
