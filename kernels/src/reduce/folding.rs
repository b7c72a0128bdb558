//! Chooses how a monoid's reduction meets the lanes, and divides it among threads.

use std::ops::Range;
use std::sync::OnceLock;

use abaca_scalar::{DType, Monoid};
use abaca_shape::{FiberPlan, Loop};
use abaca_threads::{Cost, Team};

use super::fold::MOST_FOLDED;
use super::leaves::Leaves;
use super::stripes::{STREAMS, Stripes};
use super::tile::STAGE_BYTES;
use super::tree::Tree;
use super::walk::{Ends, Walk};
use super::{Order, STRIPES};
use crate::Result;
use crate::leaf::{LINE, Mover, share_of};

/// About the cycles that a reduction takes for each cache line of input.
const LINE_CYCLES: usize = 4;
/// The bytes of neighbouring cells that are read as one row, and whose results fit a stage.
const ROW_BYTES: usize = 4096;
/// Rows narrower than this waste the prefetchers, so threads do not split them further.
const NARROW_BYTES: usize = 2048;
/// The most bytes in a transposed copy of part of a fiber. It is a quarter of this if steps are short.
const SLAB_BYTES: usize = 1 << 20;
/// The longest contiguous fiber that threads never need to share.
const WHOLE_FIBER: usize = 2048;
/// A shorter fiber of halves is staged: one leaf then finishes it, where reading it in place would store its stripes.
const LEAST_HALVES: usize = 8 * STRIPES;

/// How elements reach the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Regime {
    /// Lanes run along fibers that one leaf can finish.
    ShortAlong,
    /// Lanes run along long fibers.
    Along,
    /// Lanes run along fibers made of runs of 16 or more contiguous elements.
    Spliced,
    /// Lanes run along a transposed copy of each fiber, made this many [steps](Walk::steps) at a time.
    Crossed(usize),
    /// Lanes run across cells, whose fibers are short or are windows that overlap. Each step of the
    /// walk is this many contiguous cells, or if it is 1 the tile is.
    ShortAcross(usize),
    /// The same, once each position of the fibers has been copied to a stage. Each step of the walk is this
    /// loop over cells.
    ShortStaged(Loop<2>),
    /// Lanes run across cells.
    Across(Columns),
    /// Lanes run across cells, and each adds its fiber in order.
    Sequential,
}

/// How whole fibers that lie across the lanes are reduced. Parts of fibers are always streamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Columns {
    /// Through [`Stripes`].
    Streamed,
    /// All stripes at once, in a stage.
    Compact,
    /// One stripe after another.
    Wide,
}

#[derive(Debug)]
pub(super) struct Folding {
    pub walk: Walk,
    pub leaves: &'static Leaves,
    pub regime: Regime,
    /// Brings the input to the working type.
    pub reader: Mover,
    /// Whether that changes any bit.
    pub converts: bool,
    /// Whether leaves read the input where it lies, and not from a stage.
    pub direct: bool,
    /// The leaf that reads halves where they lie, for all but the last positions of a fiber.
    pub halves: Option<unsafe fn(&Tree)>,
    /// Brings results to the output, unless leaves write them there.
    pub writer: Option<Mover>,
    /// The most cells in a tile.
    tile: usize,
    /// Bytes of working elements in all. Those that are staged count three times: a load, a store and a load.
    bytes: usize,
}

/// How many steps of a fiber to transpose at once, if that beats reading it in order.
fn crossed_steps(walk: &Walk, size: usize) -> Option<usize> {
    let steps = walk.steps();
    let fitting = SLAB_BYTES / size / steps.len;
    let count = (fitting / 4).max(1).next_multiple_of(STRIPES).min(fitting);
    (steps.len > 1 && count.min(steps.cells.inner().extent) >= 4).then_some(count)
}

impl Folding {
    /// The types are the input's, the working one and the output's. There is at least one cell.
    /// An input that is `paged` is never `direct`.
    #[inline]
    pub fn new(
        monoid: Monoid,
        order: Order,
        plan: &FiberPlan,
        [from, working, to]: [DType; 3],
        paged: bool,
    ) -> Self {
        // "All" of nothing is 1, which is not the greatest byte.
        let all_of_nothing = (monoid, from) == (Monoid::Min, DType::Bool) && plan.fiber.count() == 0;
        let leaves = Leaves::of(if all_of_nothing { Monoid::Product } else { monoid }, working);
        let mut walk = Walk::new(plan, [from, to], leaves.ordered);
        let (size, len) = (leaves.size, walk.len);
        let bytes = (walk.cells.count() * len.max(1)).saturating_mul(size);
        let (cell, run) = (walk.cells.inner(), walk.fiber.inner());
        let adjacent = |extent, stride| extent == 1 || stride == size as isize;
        let converts = !Mover::keeps_bits(from, working);
        let in_place = !paged && !converts;
        let (cells_adjacent, run_adjacent) = (
            in_place && adjacent(cell.extent, cell.strides[0]),
            in_place && adjacent(run.extent, run.strides[0]),
        );
        let writes_directly = Mover::keeps_bits(working, to) && adjacent(cell.extent, cell.strides[1]);
        let (row, staged_row) = (ROW_BYTES / size, 256 / size);
        // Overlapping windows read the same few lines, however many positions they have.
        let overlaps =
            cell.extent >= 8 && run.strides[0].unsigned_abs() / size < cell.extent && len <= MOST_FOLDED;

        // A row of 16 halves runs along a fiber, or across the cells.
        let halves = super::halves::leaf(from).filter(|_| {
            let lies_in_rows = match walk.lies_across() {
                true => cell.strides[0] == 2 && cell.extent >= STRIPES,
                false => run.strides[0] == 2,
            };
            let is_plain = (monoid, order, working, paged) == (Monoid::Sum, Order::Tree, DType::F32, false);
            is_plain && lies_in_rows && walk.fiber.len() == 1 && len >= LEAST_HALVES
        });

        let (regime, direct, tile) = if order == Order::Sequential && leaves.ordered {
            (Regime::Sequential, cells_adjacent, if cells_adjacent { row } else { staged_row })
        } else if halves.is_some() && walk.lies_across() {
            (Regime::Across(Columns::Streamed), false, 4 * staged_row)
        } else if halves.is_some() {
            (Regime::Along, false, if len <= WHOLE_FIBER { row / STRIPES } else { 1 })
        } else if len == 0 || cells_adjacent && (overlaps || walk.lies_across() && len <= STRIPES) {
            let grouped = writes_directly && walk.cells.len() > 1 && cell.extent <= row;
            let width = if grouped { walk.cells.pop().extent } else { 1 };
            (Regime::ShortAcross(width), true, if writes_directly { usize::MAX } else { row })
        } else if !paged && len <= STRIPES && cell.extent >= 4 && (walk.fiber.len() > 1 || walk.lies_across())
        {
            let most = (STAGE_BYTES / size / len).min(row);
            let grouped = writes_directly && walk.cells.len() > 1 && cell.extent <= most / 2;
            let step = if grouped { walk.cells.pop() } else { Loop::ONCE };
            (Regime::ShortStaged(step), false, most / step.extent)
        } else if walk.lies_across() {
            // Narrow rows in short runs would cost a call each, so they are collected first.
            let dense =
                run.strides[0] == cell.extent.wrapping_mul(size) as isize && run.extent * cell.extent >= 256;
            let direct =
                cells_adjacent && (cell.extent >= 64 || run.extent >= 128 || dense || walk.fiber.len() == 1);
            let (spaced, row_bytes) = (direct && walk.fiber.len() == 1, cell.extent.saturating_mul(size));
            let few_rows = len <= STREAMS * STRIPES || len.saturating_mul(row_bytes) <= 2 * STAGE_BYTES;
            let columns = if spaced && few_rows && row_bytes <= STAGE_BYTES / STRIPES {
                Columns::Compact
            } else if spaced && row_bytes > NARROW_BYTES && working.is_float() {
                Columns::Wide
            } else {
                Columns::Streamed
            };
            // One stripe at a time needs little memory, so its rows can be longer.
            let row = if columns == Columns::Wide && writes_directly { 4 * row } else { row };
            (Regime::Across(columns), direct, if direct { row } else { 4 * staged_row })
        } else if run_adjacent
            && walk.fiber.len() <= 1
            && (len <= WHOLE_FIBER || !cost(bytes).is_worth_sharing())
        {
            (Regime::ShortAlong, true, if writes_directly { usize::MAX } else { row })
        } else if run_adjacent && run.extent >= STRIPES && walk.fiber.len() > 1 && leaves.spliced.is_some() {
            (Regime::Spliced, true, row / STRIPES)
        } else if len.saturating_mul(size) <= STAGE_BYTES / if walk.fiber.len() == 1 { 1 } else { STRIPES } {
            (Regime::ShortAlong, false, (STAGE_BYTES / size / len).min(row))
        } else if !run_adjacent && let Some(steps) = crossed_steps(&walk, size) {
            (Regime::Crossed(steps), false, 1)
        } else {
            let direct = run_adjacent && walk.fiber.len() == 1;
            (Regime::Along, direct, if direct || run.extent >= 256 { 1 } else { STRIPES })
        };
        let writer = (!writes_directly).then(|| Mover::new(working, to));
        Self {
            walk,
            leaves,
            regime,
            reader: Mover::new(from, working),
            converts,
            direct,
            halves,
            writer,
            tile,
            bytes: if direct || halves.is_some() { bytes } else { bytes.saturating_mul(3) },
        }
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), on the operands that this was planned for.
    #[inline]
    pub unsafe fn run(&self, ends: Ends<'_>) -> Result<()> {
        let team = Team::for_work(cost(self.bytes));
        // SAFETY: `ends` holds the planned operands, and either way does each cell once.
        unsafe {
            match team.size() {
                1 => self.run_cells(ends, 0..self.walk.cells.count()),
                _ => self.run_threaded(ends, &team),
            }
        }
    }

    /// # Safety
    /// As for `run`; no other thread does these cells.
    unsafe fn run_cells(&self, ends: Ends<'_>, cells: Range<usize>) -> Result<()> {
        let mut stripes = Stripes::new(self.leaves);
        // SAFETY: the tiles are the walk's.
        self.walk.for_tiles(ends, cells, self.tile, |tile| unsafe { self.reduce(tile, &mut stripes) })
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_threaded(&self, ends: Ends<'_>, team: &Team) -> Result<()> {
        let threads = team.size();
        let (cells, Loop { extent, .. }) = (self.walk.cells.count(), self.walk.cells.inner());
        let across = matches!(self.regime, Regime::Across(_) | Regime::Sequential | Regime::ShortAcross(1));
        // The fewest cells that a share should have, and what it should be a multiple of.
        let (least, unit) = match self.regime {
            _ if across && extent * self.leaves.size < 2 * NARROW_BYTES => (extent, extent),
            _ if across => (NARROW_BYTES / self.leaves.size, LINE / self.leaves.size),
            _ if cells >= 64 * threads => (STRIPES, STRIPES),
            _ => (1, 1),
        };
        let parts = cells / least;
        let uneven =
            parts < threads || unit == least && parts < 4 * threads && !parts.is_multiple_of(threads);
        let resumable =
            matches!(self.regime, Regime::Along | Regime::Spliced | Regime::Crossed(_) | Regime::Across(_));
        // Each part of a fiber hands about three subtrees of every stripe to the one thread that joins them. Where those
        // are whole rows, a part must be long for that to stay a quarter of the work.
        let fiber_parts = threads.min(self.walk.len / STRIPES / if across { 12 } else { 4 });
        if uneven && self.regime == Regime::Across(Columns::Wide) {
            // SAFETY: the tiles are the walk's, and the regime is the one that is asked for.
            return self
                .walk
                .for_tiles(ends, 0..cells, self.tile, |tile| unsafe { self.share_wide_columns(tile, team) });
        }
        if uneven && resumable && (fiber_parts == threads || fiber_parts > parts) {
            // SAFETY: `resumable` says that the regime keeps its state in `Stripes`.
            return unsafe { self.run_split_fibers(ends, team, fiber_parts) };
        }
        let shares = threads.min(parts).max(1);
        // SAFETY: `ends` holds the planned operands; shares have different cells.
        team.try_run(shares, |share| unsafe { self.run_cells(ends, share_of(cells, unit, share, shares)) })
    }

    /// Gives each of `threads` a part of every fiber, one tile after another.
    ///
    /// # Safety
    /// As for `run`, and the regime keeps its state in [`Stripes`].
    unsafe fn run_split_fibers(&self, ends: Ends<'_>, team: &Team, threads: usize) -> Result<()> {
        let (walk, cells) = (&self.walk, self.walk.cells.count());
        // Parts that meet at round positions have few subtrees to hand over.
        let unit = (walk.len / threads / 16).next_power_of_two().max(STRIPES);
        let parts: Vec<OnceLock<Vec<Stripes>>> = (0..threads).map(|_| OnceLock::new()).collect();
        team.try_run(threads, |share| -> Result<()> {
            let mut part = Vec::new();
            walk.for_tiles(ends, 0..cells, self.tile, |tile| {
                let mut stripes = Stripes::new(self.leaves);
                // SAFETY: the tile and the positions are the walk's.
                unsafe { self.accumulate(tile, share_of(walk.len, unit, share, threads), &mut stripes) }
                    .map(|()| part.push(stripes))
            })?;
            parts[share].get_or_init(|| part);
            Ok(())
        })?;
        let mut parts: Vec<_> =
            parts.into_iter().flat_map(OnceLock::into_inner).map(Vec::into_iter).collect();
        walk.for_tiles(ends, 0..cells, self.tile, |tile| {
            let mut pieces = parts.iter_mut().flat_map(Iterator::next);
            let mut stripes = pieces.next().expect("every share did every tile");
            pieces.try_for_each(|piece| stripes.append(&piece, 0))?;
            // SAFETY: the stripes have taken this tile's whole fibers.
            unsafe { self.finish(tile, &mut stripes) };
            Ok(())
        })
    }
}

/// The cost of reducing this many bytes.
#[inline]
pub(super) fn cost(bytes: usize) -> Cost {
    Cost::per_line(bytes, LINE_CYCLES)
}
