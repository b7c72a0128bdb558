//! One thread's stretch of a fold, which may start anywhere in the fiber.

use abaca_scalar::Monoid;
use abaca_storage::Buffer;

use crate::{Accumulator, Operand, Result};

/// An accumulator starts at a multiple of 16. What comes before that is kept for the stretch before.
pub struct Partial {
    head: Buffer,
    /// The bytes that it has been fed.
    fed: usize,
    rest: Accumulator,
}

impl Partial {
    pub fn new(monoid: Monoid, cells: &Operand, position: usize) -> Result<Self> {
        let start = position.next_multiple_of(16);
        let rest = Accumulator::new(monoid, cells.dtype, cells.shape().count())?.starting_at(start)?;
        Ok(Self { head: Buffer::new((start - position).saturating_mul(cells.bytes()))?, fed: 0, rest })
    }

    #[inline]
    pub fn feed(&mut self, chunk: &[u8]) -> Result<()> {
        let room = self.head.bytes_mut().get_mut(self.fed..).unwrap_or_default();
        let (head, rest) = chunk.split_at(room.len().min(chunk.len()));
        if !head.is_empty() {
            room[..head.len()].copy_from_slice(head);
        }
        self.fed += chunk.len();
        self.rest.feed(rest)
    }

    /// Takes the stretch that follows this one, which began at the fiber's start.
    pub fn append(&mut self, next: &Self) -> Result<()> {
        self.rest.feed(&next.head.bytes()[..next.fed.min(next.head.len())])?;
        if next.fed > next.head.len() { self.rest.append(&next.rest) } else { Ok(()) }
    }

    pub fn finish(&mut self, cells: &mut [u8]) -> Result<()> {
        self.rest.finish(cells)
    }
}
