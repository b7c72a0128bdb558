//! Ctrl-C while a plan runs.
//!
//! Python's own handler only notes a signal, for the interpreter to act on later. So ours takes its place
//! for the length of a call. To install it once would not do: Jupyter and `asyncio` install theirs anew.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{mem, ptr};

use abaca_autograd::cancellable;
use libc::{SIG_IGN, SIGINT, c_int, sigaction};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_: c_int) {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Puts the earlier handler back when it is dropped, and passes it any signal that came meanwhile.
struct Handler(sigaction);

impl Handler {
    fn install() -> Self {
        INTERRUPTED.store(false, Ordering::Relaxed);
        // SAFETY: zeros are a valid `sigaction` with no flags, and `note` does nothing but an atomic store.
        unsafe {
            let (mut ours, mut earlier): (sigaction, sigaction) = mem::zeroed();
            ours.sa_sigaction = note as *const () as usize;
            sigaction(SIGINT, &ours, &mut earlier);
            Self(earlier)
        }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        // SAFETY: the system filled this `sigaction`, and `raise` has no precondition.
        unsafe {
            sigaction(SIGINT, &self.0, ptr::null_mut());
            if INTERRUPTED.load(Ordering::Relaxed) {
                libc::raise(SIGINT);
            }
        }
    }
}

/// Runs `work` on Python's main thread. Gives `None` if Ctrl-C stopped it.
pub fn until_interrupted<T, E>(work: impl FnOnce() -> Result<T, E>) -> Option<Result<T, E>> {
    let handler = Handler::install();
    let result = if handler.0.sa_sigaction == SIG_IGN { work() } else { cancellable(&INTERRUPTED, work) };
    drop(handler);
    (result.is_ok() || !INTERRUPTED.load(Ordering::Relaxed)).then_some(result)
}
