//! Shares of work on rayon's threads, with the caller working too.
//!
//! Work runs in the rayon pool that the caller is in, or else the global one. No result depends on
//! how many threads there are.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};

use smallvec::SmallVec;

/// Polls of an idle helper before it goes back to its pool: a few hundred microseconds.
const IDLE_POLLS: u32 = 12_000;
/// Jobs after which a helper goes back to its pool anyway, so that the pool's own work is not starved.
const JOBS_PER_VISIT: u32 = 1000;

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

thread_local! {
    static LOCAL_LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
    static TEAM: Arc<Team> = Arc::default();
}

/// Caps the threads of every later call in this process. With 1, no pool is ever started.
pub fn set_limit(threads: usize) {
    LIMIT.store(threads.max(1), Relaxed);
}

/// Runs `work` with the calls that it makes on this thread capped at `threads`.
pub fn with_limit<R>(threads: usize, work: impl FnOnce() -> R) -> R {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            LOCAL_LIMIT.set(self.0);
        }
    }
    let _restore = Restore(LOCAL_LIMIT.replace(threads.clamp(1, LOCAL_LIMIT.get())));
    work()
}

/// How many threads [`run`] would use here. It is 1 inside a share.
///
/// This may start the global pool, so ask only when there is enough work to split.
pub fn available() -> usize {
    match LIMIT.load(Relaxed).min(LOCAL_LIMIT.get()) {
        1 => 1,
        limit => rayon::current_num_threads().min(limit),
    }
}

/// Calls `work` once with each number in `0..shares`, and returns when all calls have.
///
/// Each thread starts on its own range of shares, so repeated calls find their data in the same
/// core's cache, and then takes any that are left. A panic in a share resumes in the caller.
#[inline]
pub fn run(shares: usize, work: impl Fn(usize) + Sync) {
    match shares {
        0 => {}
        1 => work(0),
        _ => run_many(shares, &work),
    }
}

/// [`run`] for work that can fail. The error is that of the lowest share that failed.
pub fn try_run<E: Send>(shares: usize, work: impl Fn(usize) -> Result<(), E> + Sync) -> Result<(), E> {
    let first = Mutex::new(None::<(usize, E)>);
    run(shares, |share| {
        if let Err(error) = work(share) {
            let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
            if first.as_ref().is_none_or(|(other, _)| share < *other) {
                *first = Some((share, error));
            }
        }
    });
    first.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
}

fn run_many(shares: usize, work: &(dyn Fn(usize) + Sync)) {
    let seats = available().min(shares);
    if seats == 1 {
        return (0..shares).for_each(work);
    }
    let ranges = (0..seats)
        .map(|seat| Cursor { next: (seat * shares / seats).into(), end: (seat + 1) * shares / seats });
    let job = Job { work, ranges: ranges.collect(), arrivals: 1.into(), panic: Mutex::new(None) };
    // A thread that is shutting down has no team, and works alone.
    if TEAM.try_with(|team| team.share(&job)).is_err() {
        job.drain(0);
    }
    if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(payload);
    }
}

/// The shares of one seat that nobody has claimed, alone in its cache line.
#[repr(align(64))]
struct Cursor {
    next: AtomicUsize,
    end: usize,
}

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    ranges: SmallVec<[Cursor; 8]>,
    arrivals: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// Runs shares until none is unclaimed. It never unwinds.
    fn drain(&self, seat: usize) {
        let claim_all = || {
            for range in self.ranges[seat..].iter().chain(&self.ranges[..seat]) {
                while range.next.load(Relaxed) < range.end {
                    let share = range.next.fetch_add(1, Relaxed);
                    if share < range.end {
                        (self.work)(share);
                    }
                }
            }
        };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| with_limit(1, claim_all))) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

/// Where one calling thread meets its helpers. They linger here between jobs, because waking a
/// sleeping thread costs more than many kernels do.
#[derive(Default)]
struct Team {
    job: AtomicPtr<Job<'static>>,
    /// Counts jobs, so that a helper joins each one once.
    posted: AtomicUsize,
    /// Helpers that may be reading `job`.
    busy: AtomicUsize,
    /// Helpers that are queued in the pool or lingering.
    hired: AtomicUsize,
}

impl Team {
    fn share(self: &Arc<Self>, job: &Job<'_>) {
        while self.hired.load(Relaxed) + 1 < job.ranges.len() {
            self.hired.fetch_add(1, Relaxed);
            let team = Arc::clone(self);
            rayon::spawn(move || team.help());
        }
        self.job.store(ptr::from_ref(job).cast_mut().cast(), SeqCst);
        self.posted.fetch_add(1, Release);
        job.drain(0);
        self.job.store(ptr::null_mut(), SeqCst);
        let mut polls = 0u32;
        while self.busy.load(SeqCst) != 0 {
            polls = polls.saturating_add(1);
            if polls < IDLE_POLLS { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }

    fn help(&self) {
        let (mut seen, mut idle, mut jobs) = (0, 0, 0);
        while idle < IDLE_POLLS && jobs < JOBS_PER_VISIT {
            let posted = self.posted.load(Acquire);
            if posted == seen {
                idle += 1;
                std::hint::spin_loop();
                continue;
            }
            (seen, idle, jobs) = (posted, 0, jobs + 1);
            self.busy.fetch_add(1, SeqCst);
            // SAFETY: `share` clears `job` and then waits for `busy` to be 0 before its job ends. All
            // four accesses are sequentially consistent, so it sees our count or we see null.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                let seat = job.arrivals.fetch_add(1, Relaxed);
                if seat < job.ranges.len() {
                    job.drain(seat);
                }
            }
            self.busy.fetch_sub(1, SeqCst);
        }
        self.hired.fetch_sub(1, Relaxed);
    }
}
