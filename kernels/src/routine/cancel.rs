//! Stopping a long computation from outside it.
//!
//! The flag is a plain byte that stays at one address while the work runs, so a loop polls it with one
//! load at each trip, and a signal handler may set it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

static NEVER: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CURRENT: Cell<*const AtomicBool> = const { Cell::new(&raw const NEVER) };
}

/// Runs `work`. Once `flag` is set, each loop of a program that `work` runs from this thread stops at its
/// next trip with [`Error::Cancelled`]. A kernel that has started, such as one large product, finishes.
///
/// Where calls nest, only the innermost flag counts.
pub fn cancellable<R>(flag: &AtomicBool, work: impl FnOnce() -> R) -> R {
    struct Restore(*const AtomicBool);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }

    let _outer = Restore(CURRENT.replace(flag));
    work()
}

/// Lends the flag of the innermost [`cancellable`] on this thread, or one that is never set.
pub fn with_flag<R>(work: impl FnOnce(&AtomicBool) -> R) -> R {
    // SAFETY: `CURRENT` points to `NEVER`, or to a flag borrowed by a `cancellable` further up this stack.
    work(unsafe { &*CURRENT.get() })
}

/// Checks a flag.
///
/// # Errors
/// If it is set.
#[inline]
pub fn poll(flag: &AtomicBool) -> Result<()> {
    if flag.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
}
