//! The ways in which arrays of different shapes can be walked together.
//!
//! A cut is a number of rows: the product of an array's first few extents. `[4, 6, 5]` has the cuts
//! 4, 24 and 120.

use abaca_shape::{Axes, Layout, Shape};
use smallvec::SmallVec;

#[derive(Clone, Debug)]
pub struct Cuts {
    /// Every cut of every array, in increasing order.
    pub all: SmallVec<[usize; 4]>,
    /// Those at which they can all be split, in increasing order. There is at least one.
    pub usable: SmallVec<[usize; 4]>,
}

/// The cut after each axis.
pub fn of(extents: &[usize]) -> impl Iterator<Item = usize> + Clone {
    extents.iter().scan(1, |rows, extent| {
        *rows *= extent;
        Some(*rows)
    })
}

impl Cuts {
    pub fn new(extents: &[usize], usable: impl Iterator<Item = usize>) -> Option<Self> {
        let mut cuts = Self { all: of(extents).collect(), usable: usable.collect() };
        cuts.all.dedup();
        cuts.usable.dedup();
        (!cuts.usable.is_empty()).then_some(cuts)
    }

    /// The cuts that serve both, if any do.
    pub fn meet(&self, other: &Self) -> Option<Self> {
        let all = merged(self.all.iter().chain(&other.all).copied());
        // Up to a usable cut, each must divide the next, or no shape would have them all.
        let limit =
            all.windows(2).find(|pair| !pair[1].is_multiple_of(pair[0])).map_or(usize::MAX, |pair| pair[0]);
        let usable: SmallVec<_> =
            self.usable.iter().copied().filter(|cut| *cut <= limit && other.usable.contains(cut)).collect();
        (!usable.is_empty()).then_some(Self { all, usable })
    }

    /// The finest usable cut.
    pub fn rows(&self) -> usize {
        self.usable[self.usable.len() - 1]
    }

    /// The extents that have every cut up to `rows`.
    pub fn extents(&self, rows: usize) -> Axes {
        between(self.all.iter().copied().take_while(|&cut| cut <= rows))
    }
}

fn merged(cuts: impl Iterator<Item = usize>) -> SmallVec<[usize; 4]> {
    let mut cuts: SmallVec<_> = cuts.collect();
    cuts.sort_unstable();
    cuts.dedup();
    cuts
}

/// The extents, none of them 1, whose cuts these are.
pub fn between(cuts: impl Iterator<Item = usize>) -> Axes {
    cuts.scan(1, |before, cut| Some(cut / std::mem::replace(before, cut)))
        .filter(|&extent| extent > 1)
        .collect()
}

/// `layout` with other extents, which have every cut that its strides need.
pub fn split(layout: &Layout, extents: &[usize]) -> Layout {
    if **layout.shape() == *extents {
        return layout.clone();
    }
    Shape::new(extents).ok().and_then(|shape| layout.reshape(&shape)).expect("no copy is needed")
}
