//! What `job` and `mailbox` synchronise with. Their model checks put loom's in its place.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::{Duration, Instant};

/// Polls between two readings of the clock, which take a microsecond or two.
pub(crate) const POLLS: u32 = 64;
/// After spinning this long, a thread lets the system run another between polls: the thread that it waits
/// for may have no core.
pub(crate) const SPIN: Duration = Duration::from_micros(20);

/// Waits for another thread to end a share.
pub(crate) fn wait_until(is_done: impl Fn() -> bool) {
    let mut start = None;
    loop {
        for _ in 0..POLLS {
            if is_done() {
                return;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            // A wait this long ends a job of milliseconds, to which oversleeping adds little.
            waited if waited > 25 * SPIN => std::thread::sleep(waited / 64),
            waited if waited > SPIN => std::thread::yield_now(),
            _ => {}
        }
    }
}
