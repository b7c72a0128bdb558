//! Buffers that have several owners.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use crate::{Buffer, Error, pool};

/// A [`Buffer`] whose clones share it. The last owner of a small one leaves it whole with its thread, count and all, so
/// the next of that size costs no allocation and no atomic operation.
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
        let shared = Self::from(match pool::take_whole(bytes) {
            Some(spare) => spare,
            None => allocate(bytes)?,
        });
        // SAFETY: a new `Arc` has no other owner, weak or strong, and neither has one that `drop` gave the pool. Its block
        // is of the class of `bytes`, and so has that many.
        let buffer = unsafe {
            let buffer = &mut *Arc::as_ptr(&shared.0).cast_mut();
            buffer.set_len(bytes);
            buffer
        };
        write(buffer.bytes_mut()).map(|()| shared)
    }

    /// The buffer, if nothing else holds it.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut Buffer> {
        Arc::get_mut(&mut self.0)
    }

    /// Takes the buffer, if nothing else holds it.
    ///
    /// # Errors
    /// Otherwise it gives this owner back.
    pub fn try_unwrap(self) -> Result<Buffer, Self> {
        // SAFETY: the wrapper is never dropped, so the `Arc` is taken once.
        Arc::try_unwrap(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }).map_err(Self::from)
    }
}

#[inline(never)]
fn allocate(bytes: usize) -> Result<Arc<Buffer>, Error> {
    Buffer::new(bytes).map(Arc::new)
}

impl From<Arc<Buffer>> for SharedBuffer {
    #[inline]
    fn from(buffer: Arc<Buffer>) -> Self {
        Self(ManuallyDrop::new(buffer))
    }
}

impl Deref for SharedBuffer {
    type Target = Arc<Buffer>;

    #[inline]
    fn deref(&self) -> &Arc<Buffer> {
        &self.0
    }
}

impl Drop for SharedBuffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: nothing reads the field after this.
        let mut buffer = unsafe { ManuallyDrop::take(&mut self.0) };
        // The count is a plain load, and spares the other owners an atomic operation.
        if Arc::strong_count(&buffer) == 1 && Arc::get_mut(&mut buffer).is_some() {
            pool::give_whole(buffer);
        }
    }
}
