//! Dividing work among threads.

use std::ops::Range;

/// Part `share` of `0..len` in `shares` nearly equal parts, which meet at multiples of `unit`.
#[inline]
pub(crate) fn share_of(len: usize, unit: usize, share: usize, shares: usize) -> Range<usize> {
    if shares == 1 {
        return 0..len;
    }
    let units = len.div_ceil(unit);
    let edge = |share: usize| ((units / shares * share + units % shares * share / shares) * unit).min(len);
    edge(share)..edge(share + 1)
}

/// The address of scratch memory that shares divide among themselves.
#[derive(Clone, Copy)]
pub(crate) struct Shared(*mut u8);

// SAFETY: this is only an address; whoever writes through it says why no other share is there.
unsafe impl Sync for Shared {}

impl Shared {
    pub fn new(bytes: &mut [u8]) -> Self {
        Self(bytes.as_mut_ptr())
    }

    pub fn start(self) -> *mut u8 {
        self.0
    }
}
