//! A list of writes, which can be replayed into a tree.

use abaca_scalar::Element;

use super::{Geometry, Tree, check_range, paged};
use crate::Result;

/// Writes to an array, oldest first. The latest write to an element wins, and the rest read as the fill.
#[derive(Clone, Debug)]
pub struct History<T> {
    geometry: Geometry,
    fill: T,
    writes: Vec<(usize, T)>,
}

impl<T: Element> History<T> {
    /// The history of `len` elements that nothing has written yet.
    ///
    /// # Errors
    /// If there are too many to address.
    pub fn new(fill: T, len: usize) -> Result<Self> {
        Ok(Self::with_geometry(fill, paged(T::DTYPE, len)?))
    }

    /// [`History::new`] with a choice of page size for its replays.
    pub fn with_geometry(fill: T, geometry: Geometry) -> Self {
        Self { geometry, fill, writes: Vec::new() }
    }

    /// Records a write.
    ///
    /// # Errors
    /// If there is no such element.
    pub fn write(&mut self, index: usize, value: T) -> Result<()> {
        check_range(index, 1, self.geometry.len()).map(|_| self.writes.push((index, value)))
    }

    /// The writes so far, oldest first.
    pub fn writes(&self) -> &[(usize, T)] {
        &self.writes
    }

    /// The array after all the writes. It has pages only where they fell.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn replay(&self) -> Result<Tree> {
        self.replay_first(self.writes.len())
    }

    /// The array as it was after the first `count` writes, or all if there are fewer.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn replay_first(&self, count: usize) -> Result<Tree> {
        let mut tree = Tree::with_geometry(self.fill, self.geometry)?;
        self.writes.iter().take(count).try_for_each(|&(index, value)| tree.set(index, value)).map(|()| tree)
    }
}
