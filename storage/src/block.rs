//! Memory from the system, in a fixed set of sizes.

use std::ptr::NonNull;

use aligned_vec::{AVec, ConstAlign};

use crate::ALIGN;

type Aligned = AVec<u8, ConstAlign<ALIGN>>;

/// On Linux, a block of at least this size is mapped.
const HUGE_PAGE: usize = 2 << 20;

/// One of the sizes that blocks come in: multiples of 64 bytes up to 512, then four to each doubling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class(pub u8);

impl Class {
    /// The least class that holds `bytes`, which is in `1..=isize::MAX`.
    #[inline]
    pub const fn of(bytes: usize) -> Self {
        let lines = (bytes - 1) / ALIGN;
        let shift = (lines | 4).ilog2() as usize - 2;
        Self((4 * shift + (lines >> shift)) as u8)
    }

    #[inline]
    pub const fn bytes(self) -> usize {
        let shift = (self.0 as usize / 4).saturating_sub(1);
        ((self.0 as usize - 4 * shift + 1) << shift) * ALIGN
    }
}

/// An allocation that is aligned to [`ALIGN`], whose bytes are all initialised. Dropping it frees it.
#[derive(Debug)]
pub(crate) struct Block {
    start: NonNull<u8>,
    class: Class,
}

// SAFETY: a block is the only owner of its bytes.
unsafe impl Send for Block {}

impl Block {
    /// A block of zeros.
    pub fn allocate(class: Class) -> Option<Self> {
        let bytes = class.bytes();
        #[cfg(all(target_os = "linux", not(miri)))]
        if bytes >= HUGE_PAGE {
            return huge::map(bytes).map(|start| Self { start, class });
        }
        let mut memory = Aligned::new(ALIGN);
        memory.try_reserve_exact(bytes).ok()?;
        let (start, _, _, capacity) = memory.into_raw_parts();
        assert_eq!(capacity, bytes, "an exact reservation has the size that `drop` frees");
        // SAFETY: the vector reserved `bytes` bytes.
        unsafe { start.write_bytes(0, bytes) };
        NonNull::new(start).map(|start| Self { start, class })
    }

    #[inline]
    pub fn class(&self) -> Class {
        self.class
    }

    /// Whether it is a mapping of its own, which can be offered to the system.
    pub fn is_mapped(&self) -> bool {
        cfg!(all(target_os = "linux", not(miri))) && self.class.bytes() >= HUGE_PAGE
    }

    /// Lets the system replace its pages by zeros whenever it needs them, until [`take_back`](Self::take_back).
    pub fn offer_to_system(&mut self) {
        debug_assert!(self.is_mapped());
        // SAFETY: the range is this block's own mapping, and nothing reads it before `take_back`. A kernel
        // that refuses the advice leaves the pages as they are.
        #[cfg(all(target_os = "linux", not(miri)))]
        unsafe {
            libc::madvise(self.start.as_ptr().cast(), self.class.bytes(), libc::MADV_FREE)
        };
    }

    /// Ends any offer, so that no byte changes under a reader. Linux keeps a page once it is written to.
    pub fn take_back(&mut self) {
        const SMALLEST_PAGE: usize = 4096;
        if self.is_mapped() {
            for offset in (0..self.class.bytes()).step_by(SMALLEST_PAGE) {
                // SAFETY: `offset` is less than the block's size.
                unsafe { self.start.add(offset).write_volatile(0) };
            }
        }
    }

    #[inline]
    pub fn into_raw(self) -> NonNull<u8> {
        std::mem::ManuallyDrop::new(self).start
    }

    /// # Safety
    /// - `start` came from `into_raw` on a block of this class, and nothing else uses it again.
    #[inline]
    pub unsafe fn from_raw(start: NonNull<u8>, class: Class) -> Self {
        Self { start, class }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let bytes = self.class.bytes();
        #[cfg(all(target_os = "linux", not(miri)))]
        if bytes >= HUGE_PAGE {
            // SAFETY: `allocate` maps every block of this size.
            return unsafe { huge::unmap(self.start.as_ptr(), bytes) };
        }
        // SAFETY: these are the parts that `allocate` took apart.
        drop(unsafe { Aligned::from_raw_parts(self.start.as_ptr(), ALIGN, 0, bytes) });
    }
}

/// Large blocks are mapped: the kernel zeroes them only when they are touched, and in huge pages,
/// which fault and miss the TLB 512 times less often.
#[cfg(all(target_os = "linux", not(miri)))]
mod huge {
    use std::ptr::{self, NonNull};

    use super::HUGE_PAGE as PAGE;

    /// `bytes` is a class's size of at least `PAGE`, so it is a multiple of every ordinary page size.
    pub fn map(bytes: usize) -> Option<NonNull<u8>> {
        let padded = bytes.checked_add(PAGE).filter(|&padded| padded <= isize::MAX as usize)?;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches nothing else, and both trimmed ends lie inside it.
        unsafe {
            let mapping = libc::mmap(ptr::null_mut(), padded, access, kind, -1, 0);
            if mapping == libc::MAP_FAILED {
                return None;
            }
            let before = mapping.addr().wrapping_neg() % PAGE;
            let start = mapping.cast::<u8>().add(before);
            unmap(mapping.cast(), before);
            unmap(start.add(bytes), PAGE - before);
            // This is only advice: if it is refused, the block has ordinary pages.
            libc::madvise(start.cast(), bytes, libc::MADV_HUGEPAGE);
            NonNull::new(start)
        }
    }

    /// # Safety
    /// - The range is whole pages of a mapping that `map` made, and nothing uses it again.
    pub unsafe fn unmap(start: *mut u8, bytes: usize) {
        if bytes > 0 {
            // SAFETY: the range is whole pages of our own mapping, which nothing uses again.
            unsafe { libc::munmap(start.cast(), bytes) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Class;

    #[test]
    fn each_size_gets_the_least_class_that_holds_it() {
        let near_powers = (13..usize::BITS - 1).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for bytes in (1..5000).chain(near_powers).chain([isize::MAX as usize]) {
            let class = Class::of(bytes);
            assert!(class.bytes() >= bytes);
            assert!(class.0 == 0 || Class(class.0 - 1).bytes() < bytes);
        }
    }
}
