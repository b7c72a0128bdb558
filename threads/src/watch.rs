//! Tells whether rayon can have given a thread another job since some moment.
//!
//! A waiting worker takes the newest job of its own queue, then any broadcast, and only then steals. So with a mark on top of its
//! queue and another among its broadcasts, it meets a mark before any job that it did not make after them.

use std::cell::Cell;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use crate::pool::is_worker;

/// The most marks that wait in one thread's queue.
const MOST_MARKS: usize = 1024;

thread_local! {
    /// How many marks this thread has met.
    static MET: Cell<u64> = const { Cell::new(0) };
    static IS_BROADCAST_DUE: Cell<bool> = const { Cell::new(false) };
    /// Each mark in this thread's queue holds a clone.
    static QUEUED: Arc<()> = Arc::default();
}

/// A moment on a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watch {
    thread: ThreadId,
    met: u64,
}

impl Watch {
    /// This moment, unless too many are being watched.
    pub fn start() -> Option<Self> {
        if is_worker() {
            if rayon_core::current_thread_has_pending_tasks() == Some(true) {
                let mark =
                    QUEUED.try_with(Arc::clone).ok().filter(|mark| Arc::strong_count(mark) <= MOST_MARKS)?;
                rayon::spawn(move || {
                    drop(mark);
                    MET.set(MET.get() + 1);
                });
            }
            if !IS_BROADCAST_DUE.replace(true) {
                rayon::spawn_broadcast(|_| {
                    IS_BROADCAST_DUE.set(false);
                    MET.set(MET.get() + 1);
                });
            }
        }
        Some(Self::now())
    }

    /// Whether the code that is running was called by the code that started the watch, and not by rayon for another.
    pub fn is_undisturbed(self) -> bool {
        self == Self::now()
    }

    fn now() -> Self {
        Self { thread: thread::current().id(), met: MET.get() }
    }
}
