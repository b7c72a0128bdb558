//! The loops of a reduction, put in the order that suits memory.

use std::cmp::Reverse;
use std::ops::Range;

use abaca_scalar::{DType, with_element};
use abaca_shape::{FiberPlan, Loop, Loops};
use abaca_storage::{Piece, Tree};
use smallvec::SmallVec;

use crate::leaf::{Mover, Plane, Step, for_runs, try_runs};

/// A plane of fewer elements costs less than the call that moves it.
const SMALL_PLANE: usize = 64;

/// A [`FiberPlan`] in bytes, whose innermost loop over cells is the one that moves least in the input.
#[derive(Debug)]
pub(super) struct Walk {
    pub cells: Loops<2>,
    pub fiber: Loops<1>,
    /// The length of a fiber.
    pub len: usize,
    origins: [isize; 2],
}

/// The start of the input and of the output.
#[derive(Clone, Copy)]
pub(super) struct Ends<'a> {
    /// The tree that holds the input, if one does. Addresses in the input then count bytes from its
    /// first element, and only [`Walk::stage`] can read them.
    pub pages: Option<&'a Tree>,
    pub from: *const u8,
    pub to: *mut u8,
}

// SAFETY: these are only addresses; `Kernel::run` says who may use them.
unsafe impl Sync for Ends<'_> {}

// SAFETY: as for `Ends`.
unsafe impl Sync for Tile<'_> {}

/// Neighbouring cells along the innermost loop.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub pages: Option<&'a Tree>,
    pub from: *const u8,
    pub to: *mut u8,
    pub cells: usize,
}

impl Walk {
    /// The fiber's loops are rearranged too, unless it is `ordered`.
    #[inline]
    pub fn new(plan: &FiberPlan, dtypes: [DType; 2], ordered: bool) -> Self {
        let sizes = dtypes.map(|dtype| dtype.size() as isize);
        let mut origins = [0, 1].map(|i| (plan.origins[i] as isize).wrapping_mul(sizes[i]));
        let cells = arrange(&plan.cells, sizes, &mut origins, true);
        let fiber = arrange(&plan.fiber, [sizes[0]], std::array::from_mut(&mut origins[0]), !ordered);
        Self { cells, len: fiber.count(), fiber, origins }
    }

    /// Whether neighbouring cells are closer in the input than neighbours in a fiber.
    #[inline]
    pub fn lies_across(&self) -> bool {
        distance(&self.cells.inner()) < distance(&self.fiber.inner())
    }

    /// One fiber as a walk of its own, split after the loop that moves least in the input. Its cells are
    /// then the fiber's *steps*, and neighbouring ones lie close together.
    pub fn steps(&self) -> Self {
        let closest = (0..self.fiber.len()).min_by_key(|&axis| distance(&self.fiber[axis]));
        let (outer, inner) = self.fiber.split_at(closest.map_or(0, |axis| axis + 1));
        let cells =
            outer.iter().map(|&Loop { extent, strides: [stride] }| Loop { extent, strides: [stride, 0] });
        let fiber: Loops<1> = inner.iter().copied().collect();
        Self { cells: cells.collect(), len: fiber.count(), fiber, origins: [0; 2] }
    }

    /// Calls `visit` on tiles of at most `most` cells that make up `range`.
    #[inline(always)]
    pub fn for_tiles<E>(
        &self,
        ends: Ends<'_>,
        range: Range<usize>,
        most: usize,
        mut visit: impl FnMut(Tile<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (from, to) = (ends.from.step(1, self.origins[0]), ends.to.step(1, self.origins[1]));
        try_runs(&self.cells, range, most, |at, cells| {
            visit(Tile { pages: ends.pages, from: from.step(1, at[0]), to: to.step(1, at[1]), cells })
        })
    }

    /// Calls `visit` with the offset and length of each evenly spaced run that makes up `positions`.
    #[inline(always)]
    pub fn for_runs<E>(
        &self,
        positions: Range<usize>,
        mut visit: impl FnMut(isize, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        try_runs(&self.fiber, positions, usize::MAX, |[at], len| visit(at, len))
    }

    /// Copies some positions of a tile's fibers to `to`, with these strides between cells and positions.
    ///
    /// # Safety
    /// The tile and the positions are this walk's, the mover reads its type, and `to` has room.
    pub unsafe fn stage(
        &self,
        mover: Mover,
        tile: Tile<'_>,
        positions: Range<usize>,
        to: *mut u8,
        to_strides: [isize; 2],
    ) {
        let (run, cell_stride) = (self.fiber.inner(), self.cells.inner().strides[0]);
        debug_assert!(positions.end <= self.len);
        let place = |position: usize| to.step(position - positions.start, to_strides[1]);
        // SAFETY: the mover reads the input's type, and `to` has room; every plane below is of the tile's cells and these positions.
        let copy = |plane| unsafe {
            match tile.pages {
                None => mover.run(plane),
                Some(tree) => move_from_tree(mover, tree, plane),
            }
        };
        let run_by_run = |positions: Range<usize>| {
            let (mut to, from_strides) = (place(positions.start), [cell_stride, run.strides[0]]);
            for_runs(&self.fiber, positions, |[at], len| {
                copy(Plane {
                    extents: [tile.cells, len],
                    from: tile.from.step(1, at),
                    from_strides,
                    to,
                    to_strides,
                });
                to = to.step(len, to_strides[1]);
            });
        };
        let [ref outer @ .., _] = self.fiber[..] else { return run_by_run(positions.clone()) };
        let fewest = tile.cells.min(run.extent);
        let is_small =
            (tile.cells == 1 || tile.cells * run.extent < SMALL_PLANE) && positions.len() >= 4 * run.extent;
        if !is_small || outer.last().is_none_or(|next| next.extent <= fewest) {
            return run_by_run(positions.clone());
        }
        // Whole runs go many at a time: a plane for each cell, or for each position in a run.
        let (outer, runs): (Loops<1>, _) = (
            outer.iter().copied().collect(),
            positions.start.div_ceil(run.extent)..positions.end / run.extent,
        );
        run_by_run(positions.start..runs.start * run.extent);
        run_by_run(runs.end * run.extent..positions.end);
        let mut sides =
            [(tile.cells, cell_stride, to_strides[0]), (run.extent, run.strides[0], to_strides[1])];
        sides.sort_by_key(|side| side.0);
        let ([apart, within], mut to) = (sides, place(runs.start * run.extent));
        let (from_strides, to_strides) =
            ([outer.inner().strides[0], within.1], [to_strides[1] * run.extent as isize, within.2]);
        for_runs(&outer, runs, |[at], len| {
            for i in 0..apart.0 {
                let (from, to) = (tile.from.step(1, at).step(i, apart.1), to.step(i, apart.2));
                copy(Plane { extents: [len, within.0], from, from_strides, to, to_strides });
            }
            to = to.step(len, to_strides[0]);
        });
    }
}

/// Moves a plane of a tree, halving it until each part lies in one piece.
///
/// # Safety
/// The mover reads the tree's type, and the plane is writable at `to`. Its `from_strides` are not negative.
unsafe fn move_from_tree(mover: Mover, tree: &Tree, plane: Plane) {
    debug_assert!(plane.from_strides.iter().all(|&stride| stride >= 0));
    let reach = [0, 1].map(|axis| (plane.extents[axis] - 1) * plane.from_strides[axis] as usize);
    let (first, size) = (plane.from.addr(), tree.dtype().size());
    let (covered, piece) = tree.piece_at(first / size).expect("the layout is within the tree");
    // SAFETY: the plane is writable at `to`; a piece is read only if it holds the plane's first and last elements.
    unsafe {
        match piece {
            _ if first + reach[0] + reach[1] >= covered.end * size => {
                let axis = usize::from(
                    reach[1] > 0 && (reach[0] == 0 || plane.from_strides[1] > plane.from_strides[0]),
                );
                let (half, mut low, mut high) = (plane.extents[axis] / 2, plane, plane);
                (low.extents[axis], high.extents[axis]) = (half, plane.extents[axis] - half);
                (high.from, high.to) = (
                    plane.from.step(half, plane.from_strides[axis]),
                    plane.to.step(half, plane.to_strides[axis]),
                );
                move_from_tree(mover, tree, low);
                move_from_tree(mover, tree, high);
            }
            Piece::Dense(bytes) => {
                mover.run(Plane { from: bytes.as_ptr().add(first - covered.start * size), ..plane })
            }
            Piece::Uniform(value) => with_element!(tree.dtype(), T => {
                let value = value.to::<T>();
                mover.run(Plane { from: (&raw const value).cast(), from_strides: [0; 2], ..plane });
            }),
        }
    }
}

/// How far a loop moves in the input. One that stays put reads nothing new, so it counts as farthest.
#[inline]
fn distance<const N: usize>(step: &Loop<N>) -> usize {
    step.strides[0].unsigned_abs().wrapping_sub(1)
}

/// The loops in bytes. If they are `free`, they go forward through the input, longest stride first.
#[inline]
fn arrange<const N: usize>(
    loops: &Loops<N>,
    sizes: [isize; N],
    origins: &mut [isize; N],
    free: bool,
) -> Loops<N> {
    let in_bytes = |step: &Loop<N>| Loop {
        extent: step.extent,
        strides: std::array::from_fn(|i| step.strides[i].wrapping_mul(sizes[i])),
    };
    if !free
        || loops.iter().all(|step| step.strides[0] >= 0)
            && loops.is_sorted_by_key(|step| Reverse(distance(step)))
    {
        return loops.iter().map(in_bytes).collect();
    }
    let mut steps: SmallVec<[Loop<N>; 4]> = loops.iter().map(in_bytes).collect();
    for step in steps.iter_mut().filter(|step| step.strides[0] < 0) {
        for (origin, stride) in origins.iter_mut().zip(&mut step.strides) {
            *origin = origin.wrapping_add(stride.wrapping_mul(step.extent as isize - 1));
            *stride = stride.wrapping_neg();
        }
    }
    steps.sort_unstable_by_key(|step| Reverse(distance(step)));
    steps.into_iter().collect()
}
