//! Tells whether rayon can have given a thread another job since some moment.
//!
//! A waiting worker takes the newest job of its own queue, then any broadcast, and only then steals. So with a mark on top of its
//! queue and another among its broadcasts, it meets a mark before any job that it did not make after them.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use crate::pool::is_worker;

thread_local! {
    /// How many marks this thread has met.
    static MET: Cell<u64> = const { Cell::new(0) };
    static IS_BROADCAST_DUE: Cell<bool> = const { Cell::new(false) };
}

/// A moment on a thread.
#[derive(Debug)]
pub struct Watch {
    thread: ThreadId,
    met: u64,
    /// Whether its mark still waits in the thread's queue.
    is_queued: Option<Arc<AtomicBool>>,
}

impl Watch {
    /// This moment. Call [`end`](Self::end) on the same thread.
    pub fn start() -> Self {
        let mut is_queued = None;
        if is_worker() {
            if rayon_core::current_thread_has_pending_tasks() == Some(true) {
                let mark = is_queued.insert(Arc::new(AtomicBool::new(true))).clone();
                rayon::spawn(move || MET.set(MET.get() + u64::from(mark.swap(false, Relaxed))));
            }
            if !IS_BROADCAST_DUE.replace(true) {
                rayon::spawn_broadcast(|_| {
                    IS_BROADCAST_DUE.set(false);
                    MET.set(MET.get() + 1);
                });
            }
        }
        Self { thread: thread::current().id(), met: MET.get(), is_queued }
    }

    /// Whether the code that is running was called by the code that started the watch, and not by rayon for another.
    pub fn is_undisturbed(&self) -> bool {
        (self.thread, self.met) == (thread::current().id(), MET.get())
    }

    /// Takes its mark off the queue, where a long task would otherwise pile them up.
    pub fn end(&self) {
        if self.is_queued.as_ref().is_some_and(|mark| mark.swap(false, Relaxed)) {
            rayon::yield_local();
        }
    }
}
