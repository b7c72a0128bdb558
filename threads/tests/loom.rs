//! The interleavings of the lock-free code that have up to two preemptions, with loom's atomics in place of the real ones.

#![allow(dead_code, reason = "the models use only a part of each file")]

#[path = "../src/job.rs"]
mod job;
#[path = "../src/mailbox.rs"]
mod mailbox;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

    pub fn wait_until(is_done: impl Fn() -> bool) {
        while !is_done() {
            loom::thread::yield_now();
        }
    }
}

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use self::job::Job;
use self::mailbox::Mailbox;

/// Loom fails the test if two accesses to one are not ordered.
struct Counter(UnsafeCell<usize>);

// SAFETY: loom checks each access before it happens.
unsafe impl Sync for Counter {}

impl Counter {
    fn add(&self, amount: usize) -> usize {
        // SAFETY: loom has checked that no other access is concurrent with this one.
        self.0.with_mut(|count| unsafe {
            *count += amount;
            *count
        })
    }
}

/// Shares see what the caller wrote, each runs once, and the caller sees what they wrote.
fn call(mailboxes: &[Mailbox], shares: usize) {
    let counters: Vec<_> = (0..shares).map(|_| Counter(UnsafeCell::new(0))).collect();
    counters.iter().for_each(|counter| _ = counter.add(10));
    let share = |share: usize| _ = counters[share].add(1);
    let job = Job::new(shares, 1 + mailboxes.len(), &share);
    mailbox::offer(mailboxes.iter(), &|worker| job.work(worker), || job.work(0));
    assert!(counters.iter().all(|counter| counter.add(0) == 11));
}

/// Runs `callers` while a helper looks `polls` times in each mailbox that `helpers` lists.
fn model<const N: usize>(helpers: &'static [usize], polls: usize, callers: fn(Arc<[Mailbox; N]>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let mailboxes = Arc::new(std::array::from_fn(|_| Mailbox::default()));
        let help = |&index: &usize| {
            let mailboxes: Arc<[Mailbox; N]> = mailboxes.clone();
            thread::spawn(move || (0..polls).for_each(|_| _ = mailboxes[index].serve()))
        };
        let helpers: Vec<_> = helpers.iter().map(help).collect();
        callers(mailboxes.clone());
        helpers.into_iter().for_each(|helper| helper.join().unwrap());
        assert!(mailboxes.iter().all(Mailbox::is_empty));
    });
}

#[test]
fn one_helper_meets_two_calls_in_a_row() {
    model::<1>(&[0], 2, |mailboxes| [3, 2].into_iter().for_each(|shares| call(&*mailboxes, shares)));
}

#[test]
fn two_helpers_meet_one_call() {
    model::<2>(&[0, 1], 1, |mailboxes| call(&*mailboxes, 3));
}

#[test]
fn a_helper_that_leaves_and_one_that_arrives_share_a_mailbox() {
    model::<1>(&[0, 0], 1, |mailboxes| call(&*mailboxes, 2));
}

#[test]
fn two_callers_share_a_helper() {
    model::<1>(&[0], 2, |mailboxes| {
        let theirs = mailboxes.clone();
        let other = thread::spawn(move || call(&*theirs, 2));
        call(&*mailboxes, 2);
        other.join().unwrap();
    });
}
