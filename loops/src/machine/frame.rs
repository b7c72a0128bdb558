//! The memory that machine code has to itself for one run, and the Rust that it calls.
//!
//! A frame is a [`Header`], the words that the code is given, such as each buffer's start, and then the slots of
//! spilled registers.

use std::sync::atomic::AtomicBool;

use abaca_scalar::tile::{Tile, TileFn};

use crate::{Error, Tape};

/// The bytes of the widest register.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct Line(pub [u32; 16]);

/// Gives a function or a function's type the convention that machine code follows: on x86-64 that of System V, on any
/// system.
#[cfg(target_arch = "x86_64")]
macro_rules! convention {
    ([$($before:tt)*] $($after:tt)*) => { $($before)* extern "sysv64" $($after)* };
}
#[cfg(not(target_arch = "x86_64"))]
macro_rules! convention {
    ([$($before:tt)*] $($after:tt)*) => { $($before)* extern "C" $($after)* };
}

/// Machine code, which takes its frame and its pool of constants, and gives an [`Exit`].
pub type Entry = convention!([unsafe] fn(*mut Header, *const Line) -> u64);
pub type Helper = convention!([unsafe] fn(*mut Header));

#[repr(C)]
pub struct Header {
    /// A call's operands, and then its result.
    pub arguments: [Line; 4],
    /// What a call does, and to how many lanes or bytes.
    pub entry: Helper,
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

convention! {
    [
        /// Applies `function` to `count` lanes of the arguments.
        ///
        /// # Safety
        /// The header's `function`, `count` and arguments are set, and those lanes fit a line.
        pub unsafe
    ]
    fn apply(header: *mut Header) {
        // SAFETY: each line is aligned and holds `count` elements, and the result's is apart from the others.
        unsafe {
            let line = |number: usize| (&raw mut (*header).arguments[number]).cast::<u8>();
            let operands = [0, 1, 2].map(|number| line(number).cast_const());
            ((*header).function)(&Tile { result: line(3), operands, len: (*header).count });
        }
    }
}

convention! {
    [
        /// Makes room on the tape for `count` more bytes, or notes the error and leaves none.
        ///
        /// # Safety
        /// The header's `count`, `error` and what it has of the tape are set, and nothing else is using the tape.
        pub unsafe
    ]
    fn grow(header: *mut Header) {
        // SAFETY: those fields point to the locals of the run that made the frame.
        unsafe {
            let tape = &mut *(*header).tape;
            tape.set_top((*header).tape_top);
            *(*header).error = tape.reserve((*header).count).err();
            lend(header, tape);
        }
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
