//! Spare blocks, by size and by age.

use std::collections::VecDeque;

use crate::block::{Block, Class};

pub(crate) struct Shelves {
    /// For each class, its blocks and when they came back, oldest first.
    shelves: Vec<VecDeque<(u64, Block)>>,
    bytes: usize,
}

impl Shelves {
    pub const EMPTY: Self = Self { shelves: Vec::new(), bytes: 0 };

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Keeps a block that came back at the time `at`.
    pub fn put(&mut self, at: u64, block: Block) {
        let shelf = usize::from(block.class().0);
        if self.shelves.len() <= shelf {
            self.shelves.resize_with(shelf + 1, VecDeque::new);
        }
        self.bytes += block.class().bytes();
        self.shelves[shelf].push_back((at, block));
    }

    /// The newest block of a class.
    pub fn take(&mut self, class: Class) -> Option<Block> {
        let (_, block) = self.shelves.get_mut(usize::from(class.0))?.pop_back()?;
        self.bytes -= class.bytes();
        Some(block)
    }

    /// When the oldest block came back, and its shelf.
    pub fn oldest(&self) -> Option<(u64, usize)> {
        self.shelves.iter().enumerate().filter_map(|(shelf, blocks)| Some((blocks.front()?.0, shelf))).min()
    }

    /// The oldest block, and when it came back.
    pub fn take_oldest(&mut self) -> Option<(u64, Block)> {
        let (_, shelf) = self.oldest()?;
        self.shelves[shelf].pop_front().inspect(|(_, block)| self.bytes -= block.class().bytes())
    }
}
