//! The helpers of one rayon pool.
//!
//! A helper is a rayon job that polls a mailbox for as long as calls keep coming. A pool of `n` threads has
//! `n - 1` mailboxes, however many threads call.

use std::cell::RefCell;
use std::error::Error;
use std::panic::catch_unwind;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::cost::{GAP, Streak, patience};
use crate::mailbox::Mailbox;
use crate::sync::{POLLS, SPIN};

/// After this long a helper goes back to rayon anyway, so that the pool's other jobs are not starved.
const LONGEST_VISIT: Duration = Duration::from_millis(20);

const ASLEEP: u8 = 0;
/// Its job is in one of rayon's queues.
const CALLED: u8 = 1;
const AWAKE: u8 = 2;

static GLOBAL: LazyLock<Arc<Pool>> = LazyLock::new(|| Pool::new(0));
static GLOBAL_SIZE: LazyLock<usize> = LazyLock::new(|| {
    // Rayon panics if it starts its pool on first use and cannot, but reports the system's error if it
    // is asked to start it. After someone else's attempt has failed there is only the panic.
    let has_no_threads = cfg!(target_family = "wasm")
        || rayon::ThreadPoolBuilder::new().build_global().is_err_and(|error| error.source().is_some());
    if has_no_threads { 1 } else { catch_unwind(rayon::current_num_threads).unwrap_or(1) }
});

thread_local! {
    /// The helpers that this worker of rayon's calls on.
    static OWN: RefCell<Option<Arc<Pool>>> = const { RefCell::new(None) };
}

/// Whether this thread is one of rayon's, which may run an unrelated job whenever it waits.
pub(crate) fn is_worker() -> bool {
    rayon::current_thread_index().is_some()
}

/// The threads of the rayon pool that the caller is in, or else of the global one.
pub(crate) fn size() -> usize {
    if is_worker() { rayon::current_num_threads() } else { *GLOBAL_SIZE }
}

/// Has each thread of that pool do `chore` when it is next free. It does not wait for them, and starts no pool.
pub fn tell_workers(chore: fn()) {
    if is_worker() || LazyLock::get(&GLOBAL_SIZE).is_some_and(|&size| size > 1) {
        rayon::spawn_broadcast(move |_| chore());
    }
}

pub(crate) struct Pool {
    /// Rayon does not say which pool a worker is in, so each worker starts with a `Pool` of its own. One that
    /// helps another adopts the other's if that has a lower number, and so they come to share one.
    number: usize,
    start: Instant,
    pub helpers: Box<[Helper]>,
}

/// A helper's mailbox, and hints of whether it will look there. A wrong hint costs only time, because the
/// caller runs any share that is not claimed. Intel's CPUs fetch cache lines in pairs.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Helper {
    pub mailbox: Mailbox,
    presence: AtomicU8,
    /// When it was first called since it last came, in nanoseconds from the pool's start; 0 if it has not been.
    called_at: AtomicU64,
    /// How long each thread has worked in the caller's streak, in nanoseconds.
    worked: AtomicU64,
}

impl Pool {
    fn new(number: usize) -> Arc<Self> {
        let helpers = (1..size()).map(|_| Helper::default()).collect();
        Arc::new(Self { number, start: Instant::now(), helpers })
    }

    /// The helpers that this thread calls on. A worker that is shutting down has none.
    pub fn current() -> Option<Arc<Self>> {
        static NUMBERS: AtomicUsize = AtomicUsize::new(1);
        if !is_worker() {
            return Some(GLOBAL.clone());
        }
        let new = || Self::new(NUMBERS.fetch_add(1, Relaxed));
        OWN.try_with(|own| own.borrow_mut().get_or_insert_with(new).clone()).ok()
    }

    /// Whether a helper is at someone else's work, or was called long ago and has not come: rayon's threads
    /// then have jobs of their own.
    pub fn is_busy(&self, helper: &Helper, now: Instant) -> bool {
        let called_at = helper.called_at.load(Relaxed);
        !helper.mailbox.is_empty()
            || (called_at != 0 && now - self.start > Duration::from_nanos(called_at) + GAP)
    }

    /// Queues a helper's job, if it is asleep.
    pub fn wake(self: &Arc<Self>, index: usize) {
        let helper = &self.helpers[index];
        if helper.is_asleep() && helper.presence.compare_exchange(ASLEEP, CALLED, SeqCst, Relaxed).is_ok() {
            if helper.called_at.load(Relaxed) == 0 {
                helper.called_at.store((self.start.elapsed().as_nanos() as u64).max(1), Relaxed);
            }
            let pool = self.clone();
            rayon::spawn(move || pool.help(index));
        }
    }

    fn help(self: Arc<Self>, index: usize) {
        OWN.with_borrow_mut(|own| {
            if own.as_ref().is_none_or(|own| self.number < own.number) {
                *own = Some(self.clone());
            }
        });
        let (helper, now) = (&self.helpers[index], Instant::now());
        // A thread that has just made calls of its own is running the user's jobs, and may have more.
        if Streak::current(now).is_none() {
            helper.called_at.store(0, Relaxed);
            helper.presence.store(AWAKE, Relaxed);
            helper.poll(now);
        }
        // A caller makes its offer and then reads `presence`, so it wakes another or this finds the offer.
        helper.presence.store(ASLEEP, SeqCst);
        helper.mailbox.serve();
    }
}

impl Helper {
    pub fn is_asleep(&self) -> bool {
        self.presence.load(SeqCst) == ASLEEP
    }

    /// Tells it how much work has paid for its polling.
    pub fn set_worked(&self, worked: Duration) {
        // Beyond this its patience grows no more, and a store would take the line that it is polling.
        let nanoseconds = worked.min(8 * GAP).as_nanos() as u64;
        if self.worked.load(Relaxed) != nanoseconds {
            self.worked.store(nanoseconds, Relaxed);
        }
    }

    /// Serves its mailbox until calls stop coming.
    fn poll(&self, arrival: Instant) {
        let (mut idle_since, mut before, mut last_share) = (arrival, arrival, Duration::ZERO);
        while before - arrival < LONGEST_VISIT {
            let has_served = (0..POLLS).any(|_| {
                std::hint::spin_loop();
                self.mailbox.serve()
            });
            let now = Instant::now();
            if has_served {
                (idle_since, last_share) = (now, now - before);
            }
            match now - idle_since {
                idle if idle > patience(Duration::from_nanos(self.worked.load(Relaxed)) + last_share) => {
                    return;
                }
                idle if idle > SPIN => std::thread::yield_now(),
                _ => {}
            }
            before = now;
        }
    }
}
