//! Ctrl-C while a plan runs.
//!
//! Python's own handler only notes a signal, for the interpreter to act on later. So ours takes its place
//! while any long plan runs. To install it once would not do: Jupyter and `asyncio` install theirs anew.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use abaca_autograd::{Error, Result, cancellable};
use libc::{SIG_DFL, SIG_IGN, SIGINT, sigaction};
use pyo3::ffi;
use pyo3::prelude::*;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// How many plans are running, and the handler that ours has replaced.
static INSTALLED: Mutex<Option<(usize, sigaction)>> = Mutex::new(None);

thread_local! {
    /// What the user's handler raised. XLA would pass on only a message.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

extern "C" fn on_signal(_: c_int) {
    INTERRUPTED.store(true, Ordering::Relaxed);
    // SAFETY: Python documents it as safe in a signal handler, with no GIL.
    unsafe { ffi::PyErr_SetInterrupt() };
}

/// Installs `new`, if there is one, and returns the handler from before.
fn swap(new: Option<&sigaction>) -> sigaction {
    // SAFETY: zeros are a valid `sigaction`. A new one is the system's own, or has `on_signal` and no flags.
    unsafe {
        let mut earlier = mem::zeroed();
        sigaction(SIGINT, new.map_or(ptr::null(), ptr::from_ref), &mut earlier);
        earlier
    }
}

/// Keeps our handler installed, unless Ctrl-C is ignored or ends the process.
struct Listening;

impl Listening {
    fn new() -> Self {
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        let (plans, _) = installed.get_or_insert_with(|| {
            INTERRUPTED.store(false, Ordering::Relaxed);
            // SAFETY: zeros are a valid `sigaction`.
            let ours =
                sigaction { sa_sigaction: on_signal as *const () as usize, ..unsafe { mem::zeroed() } };
            let earlier = swap(Some(&ours));
            if [SIG_DFL, SIG_IGN].contains(&earlier.sa_sigaction) {
                swap(Some(&earlier));
            }
            (0, earlier)
        });
        *plans += 1;
        Self
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        let is_last = |(plans, _): &mut (usize, sigaction)| {
            *plans -= 1;
            *plans == 0
        };
        if let Some((_, earlier)) = installed.take_if(is_last) {
            let current = swap(Some(&earlier));
            // A handler that Python has installed meanwhile stays.
            if current.sa_sigaction != on_signal as *const () as usize {
                swap(Some(&current));
            }
        }
    }
}

/// Runs `work` until it ends or Ctrl-C stops it. A program has no effects, so it starts again if the user's
/// own handler wants it to go on.
pub fn until_interrupted(mut work: impl FnMut() -> Result<()>) -> Result<()> {
    loop {
        let listening = Listening::new();
        let result = cancellable(&INTERRUPTED, &mut work);
        drop(listening);
        if result != Err(Error::Cancelled) || Python::try_attach(wants_to_stop) != Some(false) {
            return result;
        }
        INTERRUPTED.store(false, Ordering::Relaxed);
    }
}

/// Python runs a handler only on its main thread. On another, only its default one is known to raise.
fn wants_to_stop(py: Python<'_>) -> bool {
    // `signal` wraps this module in Python code, which would run the handler before we knew which it was.
    let is_default = py.import("_signal").and_then(|signal| {
        Ok(signal.call_method1("getsignal", (SIGINT,))?.is(signal.getattr("default_int_handler")?))
    });
    is_default.unwrap_or(true) || py.check_signals().map_err(|raised| RAISED.set(Some(raised))).is_err()
}

/// Raises what a signal's handler has raised on this thread, or is about to.
pub fn take(py: Python<'_>) -> PyResult<()> {
    RAISED.take().map_or_else(|| py.check_signals(), Err)
}
