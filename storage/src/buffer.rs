//! Untyped memory for an array's elements.

use std::alloc::{Layout, dealloc};
use std::mem::ManuallyDrop;
use std::num::NonZero;
use std::ptr::NonNull;
use std::{fmt, slice};

use abaca_scalar::Element;
use bytemuck::checked;

use crate::block::{Block, Class};
use crate::{ALIGN, Error, Result, pool};

/// Owned bytes, all initialised. They come from the [`pool`], aligned to [`ALIGN`], or from a `Vec`,
/// aligned to its element.
pub struct Buffer {
    /// The first byte of the owner's memory, which has at least `len`.
    start: NonNull<u8>,
    len: usize,
    owner: Owner,
}

// With a narrow tag, a move would copy the bytes after it one by one.
#[repr(usize)]
enum Owner {
    Nobody,
    Pool(Block),
    Vec { align: usize, bytes: usize },
}

// SAFETY: a buffer is the only owner of its bytes, and writes them only through `&mut self`.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// A buffer of `bytes` bytes whose values are unspecified: reused memory is not cleared.
    ///
    /// # Errors
    /// If the system has not that much memory.
    #[inline]
    pub fn new(bytes: usize) -> Result<Self> {
        Self::take(bytes, false).map(|(buffer, _)| buffer)
    }

    /// [`new`](Self::new) for memory that is soon dropped. It may borrow a larger block that the pool has spare, so work
    /// whose size keeps changing needs no new memory.
    ///
    /// # Errors
    /// If the system has not that much memory.
    #[inline]
    pub fn scratch(bytes: usize) -> Result<Self> {
        Self::take(bytes, true).map(|(buffer, _)| buffer)
    }

    /// A buffer of `bytes` zeros.
    ///
    /// # Errors
    /// If the system has not that much memory.
    #[inline]
    pub fn zeroed(bytes: usize) -> Result<Self> {
        let (mut buffer, fresh) = Self::take(bytes, false)?;
        if !fresh {
            buffer.bytes_mut().fill(0);
        }
        Ok(buffer)
    }

    #[inline]
    fn take(bytes: usize, is_brief: bool) -> Result<(Self, bool)> {
        if bytes == 0 {
            return Ok((Self::default(), true));
        }
        let block =
            if bytes <= isize::MAX as usize / 8 * 7 { pool::take(Class::of(bytes), is_brief) } else { None };
        let Some((mut block, fresh)) = block else { return Err(Error::OutOfMemory { bytes }) };
        debug_assert!(bytes <= block.len() && block.start().addr().get().is_multiple_of(ALIGN));
        Ok((Self { start: block.start(), owner: Owner::Pool(block), len: bytes }, fresh))
    }

    /// A buffer that holds a copy of `elements`.
    ///
    /// # Errors
    /// If the system has not that much memory.
    #[inline]
    pub fn from_slice<T: Element>(elements: &[T]) -> Result<Self> {
        let mut buffer = Self::new(size_of_val(elements))?;
        buffer.bytes_mut().copy_from_slice(bytemuck::cast_slice(elements));
        Ok(buffer)
    }

    /// Adopts a vector's memory, with no copy.
    pub fn from_vec<T: Element>(elements: Vec<T>) -> Self {
        if elements.capacity() == 0 {
            return Self::default();
        }
        let mut elements = ManuallyDrop::new(elements);
        Self {
            len: size_of_val(&elements[..]),
            owner: Owner::Vec { align: align_of::<T>(), bytes: elements.capacity() * size_of::<T>() },
            start: NonNull::new(elements.as_mut_ptr().cast()).expect("a vector's pointer is not null"),
        }
    }

    /// The elements as a vector. An adopted vector comes back with no copy.
    ///
    /// # Errors
    /// As for [`as_slice`](Self::as_slice), or if there is no memory for a copy.
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        let elements = self.as_slice::<T>()?;
        let len = elements.len();
        if let Owner::Vec { align, bytes } = self.owner
            && align == align_of::<T>()
            && bytes.is_multiple_of(size_of::<T>())
        {
            let start = ManuallyDrop::new(self).start.as_ptr().cast();
            // SAFETY: the allocation has the layout of this capacity, and `as_slice` checked the values.
            return Ok(unsafe { Vec::from_raw_parts(start, len, bytes / size_of::<T>()) });
        }
        let mut copy = Vec::new();
        copy.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: self.len })?;
        copy.extend_from_slice(elements);
        Ok(copy)
    }

    /// The size of the pool's block that holds it, if one does.
    #[inline]
    pub(crate) fn block_len(&self) -> Option<usize> {
        if let Owner::Pool(block) = &self.owner { Some(block.len()) } else { None }
    }

    /// # Safety
    /// Its owner's memory has that many bytes.
    #[inline]
    pub(crate) unsafe fn set_len(&mut self, len: usize) {
        debug_assert!(len <= self.block_len().unwrap_or(self.len));
        self.len = len;
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer owns `len` initialised bytes.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// The bytes, to write.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the buffer owns `len` initialised bytes, and is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }

    /// The bytes as elements. This takes constant time, except that every `bool` is checked.
    ///
    /// # Errors
    /// If the size or alignment does not suit `T`, or a `bool` is neither 0 nor 1.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        checked::try_cast_slice(self.bytes()).map_err(|_| Error::Cast { bytes: self.len, dtype: T::DTYPE })
    }

    /// The bytes as elements, to write.
    ///
    /// # Errors
    /// As for [`as_slice`](Self::as_slice).
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let bytes = self.len;
        checked::try_cast_slice_mut(self.bytes_mut()).map_err(|_| Error::Cast { bytes, dtype: T::DTYPE })
    }
}

impl Default for Buffer {
    /// The buffer of no bytes, which allocates nothing.
    #[inline]
    fn default() -> Self {
        let start = NonNull::without_provenance(const { NonZero::new(ALIGN).unwrap() });
        Self { start, len: 0, owner: Owner::Nobody }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        match std::mem::replace(&mut self.owner, Owner::Nobody) {
            Owner::Nobody => {}
            Owner::Pool(block) => pool::give(block),
            // SAFETY: the adopted vector allocated this layout with the global allocator.
            Owner::Vec { align, bytes } => unsafe {
                dealloc(self.start.as_ptr(), Layout::from_size_align_unchecked(bytes, align));
            },
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len)
    }
}
