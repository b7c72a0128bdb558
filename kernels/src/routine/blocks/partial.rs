//! One thread's stretch of a fold, which may start anywhere in the fiber.

use std::sync::{Mutex, PoisonError};

use abaca_scalar::Monoid;
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use crate::{Accumulator, Operand, Result};

/// The fewest bytes of cells that one thread joins.
const NARROWEST: usize = 256;

/// An accumulator starts at a multiple of 16. What comes before that is kept for the stretch before.
pub struct Partial {
    head: Buffer,
    /// The bytes that it has been fed.
    fed: usize,
    /// The bytes of an element.
    size: usize,
    rest: Accumulator,
}

impl Partial {
    pub fn new(monoid: Monoid, cells: &Operand, position: usize) -> Result<Self> {
        let start = position.next_multiple_of(16);
        let rest = Accumulator::new(monoid, cells.dtype, cells.shape().count())?.starting_at(start)?;
        Ok(Self {
            head: Buffer::new((start - position).saturating_mul(cells.bytes()))?,
            fed: 0,
            size: cells.dtype.size(),
            rest,
        })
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

    /// Writes the fold of stretches that make up a fiber, in order. Each thread joins some of the cells.
    pub fn join(parts: &mut [&mut Self], cells: &mut [u8]) -> Result<()> {
        let (bytes, count) = (cells.len(), parts.len());
        if let [whole] = parts {
            return whole.rest.finish(cells);
        }
        let team = Team::of_at_most(bytes / NARROWEST, Cost::per_line(16 * bytes * count, 16));
        let step = bytes.div_ceil(team.size()).next_multiple_of(NARROWEST).max(1);
        let pieces: Vec<_> = cells.chunks_mut(step).map(Mutex::new).collect();
        team.try_run(pieces.len(), |piece| {
            let cells = &mut *pieces[piece].lock().unwrap_or_else(PoisonError::into_inner);
            let (own, size) = (piece * step..piece * step + cells.len(), parts[0].size);
            let mut total = parts[0].rest.with_cells(own.len() / size);
            for Self { head, fed, rest, .. } in parts.iter().map(|part| &**part) {
                head.bytes()[..head.len().min(*fed)]
                    .chunks(bytes)
                    .try_for_each(|row| total.feed(&row[own.clone()]))?;
                if *fed > head.len() {
                    total.append_cells(rest, own.start / size)?;
                }
            }
            total.finish(cells)
        })
    }
}
