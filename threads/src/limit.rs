//! Caps on the number of threads.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::LocalKey;

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

thread_local! {
    static LOCAL_LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
    static IS_EAGER: Cell<bool> = const { Cell::new(false) };
}

/// Caps the threads of every later call in this process. With 1, no pool is ever started.
pub fn set_limit(threads: usize) {
    LIMIT.store(threads.max(1), Relaxed);
}

/// Runs `work` with the calls that it makes on this thread capped at `threads`.
pub fn with_limit<R>(threads: usize, work: impl FnOnce() -> R) -> R {
    with(&LOCAL_LIMIT, threads.clamp(1, LOCAL_LIMIT.get()), work)
}

/// Runs `work` as if every helper were awake and free: each call that it makes on this thread is cut for as
/// many threads as it is worth. Tests use it, so that how work is cut does not depend on the clock.
#[cfg(feature = "testing")]
pub fn with_eager_helpers<R>(work: impl FnOnce() -> R) -> R {
    with(&IS_EAGER, true, work)
}

/// The most threads that a call would use here. Inside a share it is that share's part of its team.
///
/// This may start the global pool.
pub fn available() -> usize {
    match LIMIT.load(Relaxed).min(LOCAL_LIMIT.get()) {
        1 => 1,
        limit => crate::simulation::threads().unwrap_or_else(crate::pool::size).min(limit),
    }
}

pub(crate) fn has_eager_helpers() -> bool {
    IS_EAGER.get()
}

/// Runs `work` with a thread's setting changed.
pub(crate) fn with<T: Copy, R>(setting: &'static LocalKey<Cell<T>>, value: T, work: impl FnOnce() -> R) -> R {
    struct Restore<T: Copy + 'static>(&'static LocalKey<Cell<T>>, T);
    impl<T: Copy> Drop for Restore<T> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(setting, setting.replace(value));
    work()
}
