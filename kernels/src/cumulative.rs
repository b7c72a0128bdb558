//! Combines each prefix along an axis.

use std::ops::Range;

use abaca_scalar::lanes::Simd;
use abaca_scalar::{DType, DefaultFloatMode, Element, Monoid, Scalar, with_element};
use abaca_shape::{Loop, Loops};
use abaca_storage::Buffer;
use abaca_threads::{Cost, Team};

use crate::leaf::{
    Family, LINE, Leaf, Mover, Number, Operator, Pack, Plane, Shared, Stage, Step, check_output, computed,
    enter, lines, origin, share_of, try_runs, with_family,
};
use crate::reduce::check_monoid;
use crate::{Bases, Error, Kernel, Operand, Result};

const NAME: &str = "cumulative";
const BLOCK: usize = 256;
/// From this length a line has enough blocks to fill the lanes by itself.
const LONG_LINE: usize = 8 * BLOCK;
/// The most bytes of lanes that are scanned together.
const TILE_BYTES: usize = 4096;
const STAGE_BYTES: usize = 16 << 10;
/// About the cycles that a scan takes for each cache line of input.
const LINE_CYCLES: usize = 12;
/// Prefetchers start anew on each page, so more than two threads do not cut a row narrower than one.
const STREAM_BYTES: usize = 4096;
/// Two threads that cut a narrower row lose more over the cache lines that they both write than they gain.
const LEAST_CUT_BYTES: usize = 6 * LINE;

/// Combines each prefix along an axis: a running sum, product, minimum or maximum.
///
/// # Order
/// The axis is cut into blocks of 256 from its start. Within a block, `local[0] = x[0]` and
/// `local[i] = local[i - 1] ⊕ x[i]`. The results of the first block are its `local[i]`, and those of a
/// later one are `carry ⊕ local[i]`, where `carry` is the last result of the block before. Halves are
/// computed in `f32`, the carry too, and each result is rounded once. Integers wrap.
///
/// So a prefix does not depend on what follows it, and sums of positive numbers never decrease.
#[derive(Debug)]
pub struct Cumulative {
    operands: [Operand; 2],
    /// The other axes, and this one. Strides are in bytes: the input's, then the output's.
    cells: Loops<2>,
    along: Loop<2>,
    /// The element that changes no bit of another, in the working type.
    neutral: Scalar,
    scan: unsafe fn(&Scan),
    /// For lines so short or so few that bringing them to the lanes would cost more than it saves.
    short: Option<unsafe fn(&Lines)>,
}

/// Takes `width` contiguous lanes through `rows` positions of one block. Each lane has a `local`,
/// which is updated, and a `carry`. `to` may be `from`, or with one row `carry`.
struct Scan {
    from: *const u8,
    to: *mut u8,
    strides: [isize; 2],
    rows: usize,
    width: usize,
    local: *mut u8,
    carry: *const u8,
}

impl Scan {
    /// # Safety
    /// As for [`Scan`], with a vector, or `len` lanes unless `FULL`, from byte `at`.
    #[inline(always)]
    unsafe fn vector<P: Pack, const FULL: bool>(&self, at: isize, len: usize) {
        let &Self { from, to, strides, rows, local: state, carry, .. } = self;
        // SAFETY: every lane is within `width`, and every row below `rows`.
        unsafe {
            let (mut local, carry) =
                (P::read::<FULL>(state.offset(at), len), P::read::<FULL>(carry.offset(at), len));
            for row in 0..rows {
                local = local.combine(P::read::<FULL>(from.step(row, strides[0]).offset(at), len));
                carry.combine(local).write::<FULL>(to.step(row, strides[1]).offset(at), len);
            }
            local.write::<FULL>(state.offset(at), len);
        }
    }
}

impl<F: Family> Leaf<F> for Scan {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let (lanes, bytes) = (<F::Pack<S>>::LANES, <F::Pack<S>>::BYTES);
        let (whole, len) = ((self.width / lanes) as isize, self.width % lanes);
        // SAFETY: the vectors and the last lanes make up `width`.
        unsafe {
            for i in 0..whole {
                self.vector::<F::Pack<S>, true>(i * bytes, lanes);
            }
            if len > 0 {
                self.vector::<F::Pack<S>, false>(whole * bytes, len);
            }
        }
    }
}

/// Scans `cells` lines, an element at a time. The CPU overlaps short ones.
struct Lines {
    from: *const u8,
    to: *mut u8,
    cells: Loop<2>,
    along: Loop<2>,
}

impl Lines {
    fn leaf(monoid: Monoid, dtype: DType) -> unsafe fn(&Self) {
        with_family!(monoid, dtype, F => Self::run::<F>)
    }

    /// # Safety
    /// The lines are readable at `from` and writable at `to`, and are not empty.
    unsafe fn run<F: Family>(&self) {
        let &Self { from, to, cells, along } = self;
        debug_assert!(along.extent > 0);
        let combine = |a: F::Elem, b| a.combine(b, F::Operator::MONOID);
        for cell in 0..cells.extent {
            let from = from.step(cell, cells.strides[0]).cast::<F::Elem>();
            let to = to.step(cell, cells.strides[1]).cast::<F::Elem>();
            // SAFETY: every block below is within `along.extent`, so each position is on this cell's line.
            let scan_block = |first: usize, carry: Option<F::Elem>| unsafe {
                let carried = |local| carry.map_or(local, |carry| combine(carry, local));
                let mut local = from.step(first, along.strides[0]).read();
                to.step(first, along.strides[1]).write(carried(local));
                for i in first + 1..along.extent.min(first + BLOCK) {
                    local = combine(local, from.step(i, along.strides[0]).read());
                    to.step(i, along.strides[1]).write(carried(local));
                }
                carried(local)
            };
            let mut carry = scan_block(0, None);
            for block in 1..along.extent.div_ceil(BLOCK) {
                carry = scan_block(block * BLOCK, Some(carry));
            }
        }
    }
}

/// Lanes that are scanned together: some cells, or some blocks of one cell.
#[derive(Clone, Copy)]
struct Tile {
    from: *const u8,
    to: *mut u8,
    lanes: Loop<2>,
    len: usize,
}

/// What a pass over a tile is for.
#[derive(Clone, Copy)]
enum Pass {
    /// The results, starting from these contiguous carries if there are any.
    Results(Option<*const u8>),
    /// Only each lane's last result, in the working type, which goes here.
    Totals(*mut u8),
}

impl Cumulative {
    /// The positions in one block.
    pub const BLOCK: usize = BLOCK;

    /// The plan along `axis`.
    ///
    /// # Errors
    /// If there is no such axis, the output has another shape or type or overlaps itself, or a sum or
    /// product is of `bool`.
    pub fn new(monoid: Monoid, input: Operand, axis: usize, output: Operand) -> Result<Self> {
        check_monoid(NAME, monoid, input.dtype)?;
        if input.dtype != output.dtype {
            return Err(Error::operands(
                NAME,
                format_args!("cannot take {} to {}", input.dtype, output.dtype),
            ));
        }
        check_output(NAME, &output)?;
        let (cells, along) = lines(NAME, &input, &output, axis)?;
        let working = computed(input.dtype);
        let neutral =
            if monoid == Monoid::Sum { Scalar::from_f64(working, -0.0) } else { monoid.identity(working) };
        let scan = with_family!(monoid, working, F => enter::<F, Scan> as unsafe fn(&Scan));
        let Loop { extent, strides } = cells.inner();
        let fills_lanes = extent >= 32 && strides == [working.size() as isize; 2];
        let is_short = along.extent <= 32 && !fills_lanes || extent < 4 && along.extent < LONG_LINE;
        let short = (is_short && working == input.dtype).then(|| Lines::leaf(monoid, working));
        Ok(Self { operands: [input, output], cells, along, neutral, scan, short })
    }

    /// The running sums of a slice, if it is short enough that a plan would only add time.
    pub(crate) fn short_sums<T: Element>(elements: &[T]) -> Option<Vec<T>> {
        if !(1..LONG_LINE).contains(&elements.len()) || T::DTYPE.is_half() || T::DTYPE == DType::Bool {
            return None;
        }
        let (_mode, mut sums) = (DefaultFloatMode::enter(), Vec::<T>::with_capacity(elements.len()));
        let along = Loop { extent: elements.len(), strides: [size_of::<T>() as isize; 2] };
        let line =
            Lines { from: elements.as_ptr().cast(), to: sums.as_mut_ptr().cast(), cells: Loop::ONCE, along };
        // SAFETY: the slice is not empty, the vector has room for as many elements, and the scan writes them all.
        unsafe {
            Lines::leaf(Monoid::Sum, T::DTYPE)(&line);
            sums.set_len(elements.len());
        }
        Some(sums)
    }

    fn size(&self) -> usize {
        self.neutral.dtype().size()
    }

    /// Whether lanes this far apart can be used where they lie.
    fn in_place(&self, lanes: usize, stride: isize) -> bool {
        !self.operands[0].dtype.is_half() && (lanes == 1 || stride == self.size() as isize)
    }

    /// The most lanes in a tile.
    fn tile_lanes(&self, Loop { extent, strides }: Loop<2>) -> usize {
        let wide = strides.iter().any(|&stride| self.in_place(extent, stride)) || self.along.extent < 16;
        (if wide { TILE_BYTES } else { LINE } / self.size()).max(16)
    }

    /// # Safety
    /// `len` working elements are writable at `to`.
    unsafe fn fill_neutral(&self, to: *mut u8, len: usize) {
        // SAFETY: `i < len`, and `len` elements are writable.
        with_element!(self.neutral.dtype().unsigned(), T => (0..len).for_each(|i| unsafe {
            to.cast::<T>().add(i).write(Element::from_word(self.neutral.word()));
        }));
    }

    /// # Safety
    /// The tile is of the operands, starts at a block and has at most `tile_lanes`; the pass's memory
    /// has an element for each lane.
    unsafe fn scan_tile(&self, Tile { from, to, lanes, len }: Tile, pass: Pass) {
        let (mut local, mut carry, mut stage) =
            (Stage::<TILE_BYTES>::new(), Stage::<TILE_BYTES>::new(), Stage::<STAGE_BYTES>::new());
        let (local, carry, stage) = (local.start(), carry.start(), stage.start());
        let (width, size, dtypes) =
            (lanes.extent, self.size() as isize, [self.operands[0].dtype, self.neutral.dtype()]);
        let (bytes, steps, writes) =
            (width * self.size(), self.along.strides, matches!(pass, Pass::Results(_)));
        let direct =
            [self.in_place(width, lanes.strides[0]), writes && self.in_place(width, lanes.strides[1])];
        debug_assert!(bytes <= TILE_BYTES);
        // Wide tiles go a few rows at a time, so that memory is read in a few streams.
        let most = (STAGE_BYTES / bytes.next_power_of_two()).clamp(4, BLOCK);
        // SAFETY: the tile is within the operands and its lanes fit `local` and `carry`; `most` rows fit the stage, and divide a block.
        unsafe {
            self.fill_neutral(local, width);
            match pass {
                Pass::Results(Some(carries)) => carry.copy_from_nonoverlapping(carries, bytes),
                _ => self.fill_neutral(carry, width),
            }
            for first in (0..len).step_by(most) {
                if first > 0 && first.is_multiple_of(BLOCK) {
                    // One more row, of neutral elements, gives the block's last result again.
                    self.fill_neutral(stage, width);
                    (self.scan)(&Scan {
                        from: stage,
                        to: carry,
                        strides: [0; 2],
                        rows: 1,
                        width,
                        local,
                        carry,
                    });
                    self.fill_neutral(local, width);
                }
                let (rows, from, to) =
                    (most.min(len - first), from.step(first, steps[0]), to.step(first, steps[1]));
                let (extents, staged) = ([rows, width], [bytes as isize, size]);
                if !direct[0] {
                    let from_strides = [steps[0], lanes.strides[0]];
                    Mover::new(dtypes[0], dtypes[1]).run(Plane {
                        extents,
                        from,
                        from_strides,
                        to: stage,
                        to_strides: staged,
                    });
                }
                let strides = [0, 1].map(|i| if direct[i] { steps[i] } else { staged[0] });
                let (source, target) =
                    (if direct[0] { from } else { stage }, if direct[1] { to } else { stage });
                (self.scan)(&Scan { from: source, to: target, strides, rows, width, local, carry });
                if writes && !direct[1] {
                    let to_strides = [steps[1], lanes.strides[1]];
                    Mover::new(dtypes[1], dtypes[0]).run(Plane {
                        extents,
                        from: stage,
                        from_strides: staged,
                        to,
                        to_strides,
                    });
                }
            }
            if let Pass::Totals(totals) = pass {
                totals.copy_from_nonoverlapping(local, bytes);
            }
        }
    }

    fn tile_at(&self, bases: Bases<'_>, at: [isize; 2], lanes: Loop<2>, len: usize) -> Tile {
        let [from, to] = [0, 1].map(|i| bases.get::<u8>(i).step(1, origin(&self.operands[i])).step(1, at[i]));
        Tile { from, to, lanes, len }
    }

    /// Scans with lanes across cells.
    ///
    /// # Safety
    /// As for [`Kernel::run`]; no other thread does these cells.
    unsafe fn scan_cells(&self, bases: Bases<'_>, cells: Range<usize>) -> Result<()> {
        let lanes = self.cells.inner();
        let most = if self.short.is_some() { usize::MAX } else { self.tile_lanes(lanes) };
        try_runs(&self.cells, cells, most, |at, extent| {
            let tile = self.tile_at(bases, at, Loop { extent, ..lanes }, self.along.extent);
            // SAFETY: the tile is a run of `cells`, which no other thread has, and `run` found the lines not empty.
            unsafe {
                match self.short {
                    Some(run) => {
                        run(&Lines { from: tile.from, to: tile.to, cells: tile.lanes, along: self.along })
                    }
                    None => self.scan_tile(tile, Pass::Results(None)),
                }
            }
            Ok(())
        })
    }

    /// Scans one cell with lanes across its blocks: first for their totals, which give their carries.
    ///
    /// # Safety
    /// As for [`Kernel::run`]; no other thread does this cell.
    unsafe fn scan_blocks(&self, bases: Bases<'_>, cell: usize) -> Result<()> {
        let (blocks, size) = (self.along.extent / BLOCK, self.size() as isize);
        let lanes = Loop {
            extent: blocks,
            strides: self.along.strides.map(|stride| stride.wrapping_mul(BLOCK as isize)),
        };
        let mut carries = Buffer::new((blocks + 1) * self.size())?;
        let carries = Shared::new(carries.bytes_mut());
        let tile = |first: usize, extent, len| {
            let Tile { from, to, lanes, len } =
                self.tile_at(bases, self.cells.at(cell), Loop { extent, ..lanes }, len);
            Tile {
                from: from.step(first, lanes.strides[0]),
                to: to.step(first, lanes.strides[1]),
                lanes,
                len,
            }
        };
        let team = Team::for_work(Cost::per_line(self.along.extent.saturating_mul(self.size()), LINE_CYCLES));
        let (threads, most) = (team.size(), (LINE / self.size()).max(16));
        // SAFETY: the tiles are blocks of this cell's line; shares have different blocks, and there is a carry for each and the rest.
        unsafe {
            let sweep = |pass: &(dyn Fn(usize) -> Pass + Sync)| {
                team.run(threads, |share| {
                    let own = share_of(blocks, most, share, threads);
                    own.clone().step_by(most).for_each(|first| {
                        self.scan_tile(tile(first, most.min(own.end - first), BLOCK), pass(first))
                    });
                });
            };
            sweep(&|first| Pass::Totals(carries.start().step(first + 1, size)));
            let (mut local, totals) = (Stage::<8>::new(), carries.start().step(1, size));
            self.fill_neutral(carries.start(), 1);
            self.fill_neutral(local.start(), 1);
            (self.scan)(&Scan {
                from: totals,
                to: totals,
                strides: [size; 2],
                rows: blocks,
                width: 1,
                local: local.start(),
                carry: carries.start(),
            });
            let results = |first| Pass::Results(Some(carries.start().step(first, size).cast_const()));
            sweep(&results);
            self.scan_tile(tile(blocks, 1, self.along.extent % BLOCK), results(blocks));
        }
        Ok(())
    }
}

// SAFETY: the loops are made from the operands' layouts, and `new` checked the output for overlap.
unsafe impl Kernel for Cumulative {
    fn inputs(&self) -> &[Operand] {
        &self.operands[..1]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[1..]
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let (cells, len) = (self.cells.count(), self.along.extent);
        let (cost, lanes) =
            (Cost::per_line((cells * len).saturating_mul(self.size()), LINE_CYCLES), self.cells.inner());
        if len == 0 {
            return Ok(());
        }
        if lanes.extent < 8 && len >= LONG_LINE {
            // A few lines go in turn, each with threads for its blocks.
            let team =
                Team::of_at_most(if cells >= 4 * abaca_threads::available() { usize::MAX } else { 1 }, cost);
            // SAFETY: `bases` holds the operands that the loops were made from; shares have different cells.
            let scan = |cell| unsafe { self.scan_blocks(bases, cell) };
            let shares = team.size();
            return team.try_run(shares, |share| share_of(cells, 1, share, shares).try_for_each(scan));
        }
        let is_across = self.short.is_none() && lanes.strides[0].unsigned_abs() == self.size();
        let most = match is_across {
            true if cells * self.size() < LEAST_CUT_BYTES => 1,
            true => (cells / lanes.extent.clamp(1, STREAM_BYTES / self.size())).max(2),
            false => cells,
        };
        let team = Team::of_at_most(most, cost);
        let shares = team.size();
        // SAFETY: as above.
        team.try_run(shares, |share| unsafe { self.scan_cells(bases, share_of(cells, 16, share, shares)) })
    }
}
