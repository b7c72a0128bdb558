//! A list of writes, which can be replayed into a tree.

use abaca_scalar::Element;

use super::{Geometry, Tree, check_range, paged};
use crate::Result;

/// Writes to an array, oldest first. The latest write to an element wins, and the rest read as they began.
///
/// A write is one element, or as a `&[u8]` a run of them. An eager scatter into a tree is a history of rows.
#[derive(Clone, Debug)]
pub struct History<W> {
    /// The array before any write, unless it is too large to address.
    start: Result<Tree>,
    writes: Vec<(usize, W)>,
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
        Self { start: Tree::with_geometry(fill, geometry), writes: Vec::new() }
    }

    /// Records a write.
    ///
    /// # Errors
    /// If there is no such element.
    pub fn write(&mut self, index: usize, value: T) -> Result<()> {
        check_range(index, 1, self.start()?.len()).map(|_| self.writes.push((index, value)))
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
        let runs = self.writes.iter().take(count).map(|(index, value)| (*index, bytemuck::bytes_of(value)));
        History { start: self.start.clone(), writes: runs.collect() }.into_tree()
    }
}

impl<'a> History<&'a [u8]> {
    /// The history that starts from a tree, and writes runs of elements.
    pub fn after(start: Tree) -> Self {
        Self { start: Ok(start), writes: Vec::new() }
    }

    /// Records a write of the elements from `index`, given as their bytes.
    ///
    /// # Errors
    /// If that is not a whole number of elements, or they are not all there.
    pub fn write_run(&mut self, index: usize, bytes: &'a [u8]) -> Result<()> {
        self.start()?.check_bytes(index, bytes.len()).map(|_| self.writes.push((index, bytes)))
    }

    /// Replays the writes. Pages that no snapshot shares are written in place.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn into_tree(self) -> Result<Tree> {
        let mut tree = self.start?;
        self.writes.into_iter().try_for_each(|(index, bytes)| tree.write(index, bytes)).map(|()| tree)
    }
}

impl<W> History<W> {
    /// The writes so far, oldest first.
    pub fn writes(&self) -> &[(usize, W)] {
        &self.writes
    }

    fn start(&self) -> Result<&Tree> {
        self.start.as_ref().map_err(Clone::clone)
    }
}
