//! Hands a borrowed closure to a helper, and takes it back.
//!
//! A mailbox goes from empty to holding an offer. Then either the caller withdraws the offer, or a helper
//! takes it, empties the mailbox and marks the offer done. Each helper polls a mailbox of its own, so an
//! offer disturbs no other.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use smallvec::SmallVec;

use crate::sync::{AtomicBool, AtomicPtr, wait_until};

/// Stands in a mailbox while its helper works. No offer has an odd address.
const TAKEN: *mut Offer<'static> = ptr::without_provenance_mut(1);

/// Where one helper finds its work.
#[derive(Default)]
pub(crate) struct Mailbox(AtomicPtr<Offer<'static>>);

/// One call of a closure. The helper writes `is_done`, so it has a cache line to itself.
#[repr(align(64))]
struct Offer<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    worker: usize,
    is_done: AtomicBool,
}

impl Mailbox {
    /// Whether an offer would fit just now.
    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    /// Does the work on offer, and tells whether there was any.
    pub fn serve(&self) -> bool {
        let seen = self.0.load(SeqCst);
        if seen.is_null() || seen == TAKEN {
            return false;
        }
        let Ok(offer) = self.0.compare_exchange(seen, TAKEN, Acquire, Relaxed) else { return false };
        // SAFETY: the exchange took this offer, so its caller cannot withdraw it, and `Posted::drop` keeps
        // it and its closure alive until `is_done` is set. That store is the last use of either.
        unsafe {
            ((*offer).work)((*offer).worker);
            self.0.store(ptr::null_mut(), Relaxed);
            (*offer).is_done.store(true, Release);
        }
        true
    }
}

/// Offers `work(i + 1)` to mailbox `i` if that is empty, and calls `meanwhile`. It returns, or unwinds,
/// only when every offer is done or withdrawn, and says whether any was taken. `work` must not unwind.
pub(crate) fn offer<'a>(
    mailboxes: impl Iterator<Item = &'a Mailbox>,
    work: &(dyn Fn(usize) + Sync),
    meanwhile: impl FnOnce(),
) -> bool {
    let offer = |(mailbox, worker)| (mailbox, Offer { work, worker, is_done: AtomicBool::new(false) });
    let offers: SmallVec<[_; 7]> = mailboxes.zip(1..).map(offer).collect();
    let mut posted = SmallVec::<[Posted<'_>; 7]>::with_capacity(offers.len());
    for (mailbox, offer) in &offers {
        if mailbox.0.compare_exchange(ptr::null_mut(), offer.address(), SeqCst, Relaxed).is_ok() {
            posted.push(Posted { mailbox, offer });
        }
    }
    meanwhile();
    drop(posted);
    offers.iter().any(|(_, offer)| offer.is_done.load(Relaxed))
}

impl Offer<'_> {
    fn address(&self) -> *mut Offer<'static> {
        ptr::from_ref(self).cast_mut().cast()
    }
}

/// An offer that a helper can reach until this is dropped.
struct Posted<'a> {
    mailbox: &'a Mailbox,
    offer: &'a Offer<'a>,
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        let is_done = || self.offer.is_done.load(Acquire);
        let withdraw =
            || self.mailbox.0.compare_exchange(self.offer.address(), ptr::null_mut(), Relaxed, Relaxed);
        if !is_done() && withdraw().is_err() {
            wait_until(is_done);
        }
    }
}
