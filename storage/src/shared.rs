//! Buffers that have several owners.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use triomphe::{Arc, UniqueArc};

use crate::{Buffer, Error, pool};

/// A [`Buffer`] whose clones share it. It has no weak owners, so a plain load tells the last one. That one leaves a small buffer
/// whole with its thread, count and all, and the next of its size costs no allocation and no atomic operation.
///
/// ```
/// # use abaca_storage::{Error, SharedBuffer};
/// let sevens = SharedBuffer::written(3, |bytes| {
///     bytes.fill(7);
///     Ok::<_, Error>(())
/// })?;
/// assert_eq!(sevens.clone().bytes(), [7; 3]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedBuffer(ManuallyDrop<Arc<Buffer>>);

impl SharedBuffer {
    /// A buffer of `bytes` bytes, as `write` leaves them. Before that they are unspecified.
    ///
    /// # Errors
    /// If the system has not that much memory, or `write` fails.
    #[inline(always)]
    pub fn written<E: From<Error>>(
        bytes: usize,
        write: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut buffer = match pool::take_whole(bytes) {
            Some(spare) => spare,
            None => allocate(bytes)?,
        };
        // SAFETY: its block is of the class of `bytes`, and so has that many.
        unsafe { buffer.set_len(bytes) };
        write(buffer.bytes_mut()).map(|()| Self(ManuallyDrop::new(buffer.shareable())))
    }

    /// The buffer, if nothing else holds it.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut Buffer> {
        Arc::get_mut(&mut self.0)
    }

    /// Whether nothing else holds it.
    #[inline]
    pub fn is_unique(&self) -> bool {
        self.0.is_unique()
    }

    /// Takes the buffer, if nothing else holds it.
    ///
    /// # Errors
    /// Otherwise it gives this owner back.
    pub fn try_unwrap(self) -> Result<Buffer, Self> {
        // SAFETY: the wrapper is never dropped, so the `Arc` is taken once.
        let shared = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) };
        Arc::try_unwrap(shared).map_err(|shared| Self(ManuallyDrop::new(shared)))
    }
}

#[inline(never)]
fn allocate(bytes: usize) -> Result<UniqueArc<Buffer>, Error> {
    Buffer::new(bytes).map(UniqueArc::new)
}

impl From<Buffer> for SharedBuffer {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(ManuallyDrop::new(Arc::new(buffer)))
    }
}

impl Deref for SharedBuffer {
    type Target = Buffer;

    #[inline]
    fn deref(&self) -> &Buffer {
        &self.0
    }
}

impl Drop for SharedBuffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: nothing reads the field after this.
        if let Ok(buffer) = Arc::try_unique(unsafe { ManuallyDrop::take(&mut self.0) }) {
            pool::give_whole(buffer);
        }
    }
}
