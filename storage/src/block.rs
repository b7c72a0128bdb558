//! Memory from the system, in a fixed set of sizes.

use std::ptr::NonNull;

use crate::ALIGN;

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

/// Aligns the vector that holds it.
#[repr(C, align(64))]
pub(crate) struct Line([u8; ALIGN]);

const _: () = assert!(align_of::<Line>() == ALIGN);

/// An allocation of one class that is aligned to [`ALIGN`], whose bytes are all initialised. They stay where they
/// are when it moves.
#[repr(usize)]
pub(crate) enum Block {
    Heap(Vec<Line>),
    #[cfg(all(target_os = "linux", not(miri)))]
    Mapped(crate::mapping::Mapping),
}

impl Block {
    /// A block of zeros.
    pub fn allocate(class: Class) -> Option<Self> {
        let bytes = class.bytes();
        #[cfg(all(target_os = "linux", not(miri)))]
        if bytes >= crate::mapping::HUGE_PAGE {
            return crate::mapping::Mapping::new(bytes).map(Self::Mapped);
        }
        let (mut memory, lines) = (Vec::<Line>::new(), bytes / ALIGN);
        memory.try_reserve_exact(lines).ok()?;
        // SAFETY: the vector has reserved these lines, and they are written before they count.
        unsafe {
            memory.as_mut_ptr().write_bytes(0, lines);
            memory.set_len(lines);
        }
        Some(Self::Heap(memory))
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Heap(memory) => memory.len() * ALIGN,
            #[cfg(all(target_os = "linux", not(miri)))]
            Self::Mapped(mapping) => mapping.len(),
        }
    }

    #[inline]
    pub fn class(&self) -> Class {
        Class::of(self.len())
    }

    #[inline]
    pub fn start(&mut self) -> NonNull<u8> {
        match self {
            Self::Heap(memory) => {
                NonNull::new(memory.as_mut_ptr().cast()).expect("a vector's pointer is not null")
            }
            #[cfg(all(target_os = "linux", not(miri)))]
            Self::Mapped(mapping) => mapping.start(),
        }
    }

    /// Whether it is a mapping of its own, which can be offered to the system.
    pub fn is_mapped(&self) -> bool {
        !matches!(self, Self::Heap(_))
    }

    /// Lets the system replace a mapping's pages by zeros whenever it needs them, until
    /// [`take_back`](Self::take_back).
    pub fn offer_to_system(&mut self) {
        #[cfg(all(target_os = "linux", not(miri)))]
        if let Self::Mapped(mapping) = self {
            mapping.offer_to_system();
        }
    }

    /// Ends any offer, so that no byte changes under a reader.
    pub fn take_back(&mut self) {
        #[cfg(all(target_os = "linux", not(miri)))]
        if let Self::Mapped(mapping) = self {
            mapping.take_back();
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
