//! The shape of a balanced tree, and the routes through it.

/// How `len` elements lie in a complete binary tree whose leaves are pages.
///
/// The tree is the shallowest that holds them. Positions from `len` up to the capacity are padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    len: usize,
    page_bits: u32,
    depth: u32,
}

/// The way from the root to one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The turns, the first in the lowest bit.
    turns: usize,
    depth: u32,
    slot: usize,
}

/// A step from a branch to one of its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Turn {
    /// To the lower half of the positions.
    Left,
    /// To the upper half.
    Right,
}

impl Route {
    /// The turns from the root to the page.
    pub fn turns(self) -> impl ExactSizeIterator<Item = Turn> {
        (0..self.depth).map(move |level| if self.turns >> level & 1 == 0 { Turn::Left } else { Turn::Right })
    }

    /// The position within the page.
    pub fn slot(self) -> usize {
        self.slot
    }
}

impl Geometry {
    /// The geometry with pages of `page_len` elements, or `None` if that is no power of two or either
    /// number is above `isize::MAX`.
    pub fn new(len: usize, page_len: usize) -> Option<Self> {
        let fits = page_len.is_power_of_two() && isize::try_from(len.max(page_len)).is_ok();
        fits.then(|| Self {
            len,
            page_bits: page_len.ilog2(),
            depth: len.div_ceil(page_len).next_power_of_two().ilog2(),
        })
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The number of positions in a page.
    #[inline]
    pub fn page_len(self) -> usize {
        1 << self.page_bits
    }

    /// The number of turns from the root to a page.
    #[inline]
    pub fn depth(self) -> u32 {
        self.depth
    }

    /// The number of positions, padding included.
    #[inline]
    pub fn capacity(self) -> usize {
        self.page_len() << self.depth
    }

    /// The route to position `index`, if it is below the capacity.
    pub fn route(self, index: usize) -> Option<Route> {
        let turns = (index >> self.page_bits).reverse_bits().unbounded_shr(usize::BITS - self.depth);
        (index < self.capacity()).then_some(Route { turns, depth: self.depth, slot: index % self.page_len() })
    }

    /// The position that a route leads to, if it is a route of this tree.
    pub fn offset(self, route: Route) -> Option<usize> {
        let fits = route.depth == self.depth && route.slot < self.page_len();
        fits.then(|| {
            route.turns().fold(0, |page, turn| 2 * page + turn as usize) * self.page_len() + route.slot
        })
    }
}
