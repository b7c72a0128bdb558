//! Large blocks on Linux. The kernel zeroes a mapping only where it is touched, and in huge pages, which fault and
//! miss the TLB 512 times less often.

use std::ptr::{self, NonNull};

/// A block of at least this size is mapped.
pub(crate) const HUGE_PAGE: usize = 2 << 20;
const SMALLEST_PAGE: usize = 4096;

/// Anonymous memory that starts at a huge page. Dropping it unmaps it.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping is the only owner of its bytes.
unsafe impl Send for Mapping {}

impl Mapping {
    /// `len` is a class's size of at least [`HUGE_PAGE`], so it is a multiple of every ordinary page size.
    pub fn new(len: usize) -> Option<Self> {
        debug_assert!(len >= HUGE_PAGE && len.is_multiple_of(HUGE_PAGE / 4));
        let padded = len.checked_add(HUGE_PAGE).filter(|&padded| padded <= isize::MAX as usize)?;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches nothing else, and both trimmed ends lie inside it.
        unsafe {
            let whole = libc::mmap(ptr::null_mut(), padded, access, kind, -1, 0);
            if whole == libc::MAP_FAILED {
                return None;
            }
            let before = whole.addr().wrapping_neg() % HUGE_PAGE;
            let start = whole.cast::<u8>().add(before);
            unmap(whole.cast(), before);
            unmap(start.add(len), HUGE_PAGE - before);
            // This is only advice: if it is refused, the block has ordinary pages.
            libc::madvise(start.cast(), len, libc::MADV_HUGEPAGE);
            NonNull::new(start).map(|start| Self { start, len })
        }
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn offer_to_system(&mut self) {
        // SAFETY: the range is this mapping, and the pool lends it to no reader before `take_back`. A kernel that
        // refuses the advice leaves the pages as they are.
        unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, libc::MADV_FREE) };
    }

    /// Linux keeps a page once it is written to.
    pub fn take_back(&mut self) {
        for offset in (0..self.len).step_by(SMALLEST_PAGE) {
            // SAFETY: `offset` is less than the mapping's length.
            unsafe { self.start.add(offset).write_volatile(0) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these are the pages that `new` kept, and their owner is going.
        unsafe { unmap(self.start.as_ptr(), self.len) }
    }
}

/// # Safety
/// - The range is whole pages of a mapping that [`Mapping::new`] made, and nothing uses it again.
unsafe fn unmap(start: *mut u8, len: usize) {
    debug_assert!((start.addr() | len).is_multiple_of(SMALLEST_PAGE));
    if len > 0 {
        // SAFETY: the range is whole pages of our own mapping, which nothing uses again.
        unsafe { libc::munmap(start.cast(), len) };
    }
}
