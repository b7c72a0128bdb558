//! The frames of all the stacks of one run.
//!
//! A stack is the offset of its last frame, and 0 has none. A frame starts with a word that holds the stack
//! below it and the number of its layout. Nothing is overwritten, so a stack stays valid after a pop.

use abaca_storage::Buffer;

use crate::Result;

pub(crate) const HEADER_BYTES: usize = 8;
/// Offsets have this many bits, and layouts the rest.
pub(crate) const LAYOUT_SHIFT: u32 = 40;
const FIRST_BYTES: usize = 64 << 10;

/// A growable buffer of frames.
#[derive(Debug, Default)]
pub struct Tape {
    buffer: Option<Buffer>,
    used: usize,
}

impl Tape {
    /// A tape with the same frames.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn try_clone(&self) -> Result<Self> {
        let buffer = self.buffer.as_ref().map(|buffer| Buffer::from_slice(&buffer.bytes()[..self.used]));
        Ok(Self { buffer: buffer.transpose()?, used: self.used })
    }

    /// Where the next frame goes. [`truncate`](Self::truncate) takes it.
    pub fn top(&self) -> usize {
        self.used.max(HEADER_BYTES)
    }

    /// Gives back the frames from an earlier [`top`](Self::top) on.
    pub fn truncate(&mut self, top: usize) {
        self.used = self.used.min(top);
    }

    /// Adds a frame to a stack, and gives the new stack and the frame's bytes to fill. `layout` is any number
    /// under 2²⁴ that tells the caller what those are.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn push(&mut self, stack: u64, layout: u32, bytes: usize) -> Result<(u64, &mut [u8])> {
        let start = self.allocate(bytes.saturating_add(HEADER_BYTES + 7) & !7)?;
        let (header, frame) = self.bytes_mut()[start..].split_at_mut(HEADER_BYTES);
        header.copy_from_slice(&(stack | u64::from(layout) << LAYOUT_SHIFT).to_le_bytes());
        Ok((start as u64, &mut frame[..bytes]))
    }

    /// The stack below a stack's last frame, that frame's layout, and the bytes from it on, if it has one.
    pub fn last(&self, stack: u64) -> Option<(u64, u32, &[u8])> {
        let start = self.find(stack, HEADER_BYTES)?;
        let (header, frame) = self.buffer.as_ref()?.bytes()[start..self.used].split_first_chunk()?;
        let header = u64::from_le_bytes(*header);
        Some((header & ((1 << LAYOUT_SHIFT) - 1), (header >> LAYOUT_SHIFT) as u32, frame))
    }

    /// Where a stack's last frame starts, if it has one with room for this many bytes.
    pub(crate) fn find(&self, stack: u64, bytes: usize) -> Option<usize> {
        usize::try_from(stack).ok().filter(|&start| start > 0 && start.saturating_add(bytes) <= self.used)
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<usize> {
        let start = self.top();
        self.reserve(bytes)?;
        self.used = start + bytes;
        Ok(start)
    }

    /// Makes room for this many more bytes.
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result<()> {
        let needed = self.top().saturating_add(bytes);
        if needed > self.bytes_mut().len() {
            if needed as u64 >> LAYOUT_SHIFT != 0 {
                return Err(abaca_storage::Error::OutOfMemory { bytes: needed }.into());
            }
            let (mut larger, used) =
                (Buffer::new(needed.max(self.used.saturating_mul(2)).max(FIRST_BYTES))?, self.used);
            larger.bytes_mut()[..used].copy_from_slice(&self.bytes_mut()[..used]);
            self.buffer = Some(larger);
        }
        Ok(())
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        self.buffer.as_mut().map_or(&mut [], Buffer::bytes_mut)
    }

    /// Takes over the top that machine code has moved.
    pub(crate) fn set_top(&mut self, top: usize) {
        self.used = top.min(self.bytes_mut().len());
    }
}
