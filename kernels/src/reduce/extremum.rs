//! The position of each fiber's first least or greatest element.
//!
//! Elements are compared as [`Ranked`] keys, so one search serves both directions and NaN needs no
//! special case.

use std::convert::Infallible;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

use abaca_scalar::DType;
use abaca_scalar::lanes::Simd;
use abaca_threads::Team;

use super::folding::cost;
use super::tile::STAGE_BYTES;
use super::walk::{Ends, Tile, Walk};
use crate::Result;
use crate::leaf::{Leaf, Mover, Stage, Step, enter, share_of};

/// The most cells that are searched together.
const TILE: usize = 1024;
/// The most positions that a leaf sees at once, so that they fit the narrowest key.
const MAX_POSITIONS: usize = 1 << 16;

/// A type whose order is that of a signed integer of its size.
trait Ranked: Copy {
    type Key: Copy + Ord + Into<i64> + From<i32>;

    /// A key that is greater for a better element. `flip` is 0 to prefer the greatest, or all ones.
    fn key(self, flip: Self::Key) -> Self::Key;
}

macro_rules! ranked {
    ($($t:ty: $key:ty, |$x:ident, $flip:ident| $body:expr;)*) => {$(
        impl Ranked for $t {
            type Key = $key;

            #[inline(always)]
            fn key(self, $flip: $key) -> $key {
                let $x = self;
                $body
            }
        }
    )*};
}

/// NaN gets the greatest key by arithmetic: with a branch, LLVM leaves the search for a maximum scalar.
macro_rules! float_key {
    ($float:ty, $key:ty, $x:ident, $flip:ident) => {{
        let (bits, sign) = ($x.to_bits() as $key, <$key>::BITS - 1);
        let nan = (<$float>::INFINITY.to_bits() as $key - (bits & <$key>::MAX)) >> sign;
        (bits ^ ((bits >> sign) & <$key>::MAX) ^ $flip).max(nan ^ <$key>::MIN)
    }};
}

ranked! {
    i32: i32, |x, flip| x ^ flip;
    i64: i64, |x, flip| x ^ flip;
    u64: i64, |x, flip| x as i64 ^ i64::MIN ^ flip;
    f32: i32, |x, flip| float_key!(f32, i32, x, flip);
    f64: i64, |x, flip| float_key!(f64, i64, x, flip);
}

/// The best element so far. Position 0 with the least key stands for none, which it can only tie with.
#[derive(Clone, Copy)]
struct Winner {
    key: i64,
    position: usize,
}

impl Winner {
    const NONE: Self = Self { key: i64::MIN, position: 0 };

    #[inline(always)]
    fn challenge(&mut self, later: Self) {
        if later.key > self.key {
            *self = later;
        }
    }
}

/// Challenges the winners of `cells` cells with `len` positions from `first`, at least one and at most
/// [`MAX_POSITIONS`]. Either the cells (`across`) or the positions are contiguous, and the others are
/// `stride` apart.
struct Search {
    from: *const u8,
    across: bool,
    stride: isize,
    first: usize,
    len: usize,
    flip: i32,
    cells: usize,
    winners: *mut Winner,
}

impl<T: Ranked> Leaf<[T; 1]> for Search {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        // SAFETY: both ways read only the `cells` fibers of `len` elements that `Search` describes.
        unsafe { if self.across { self.across::<T>() } else { self.along::<T>() } }
    }
}

impl Search {
    /// # Safety
    /// As for [`Search`], with at most [`TILE`] cells.
    #[inline(always)]
    unsafe fn across<T: Ranked>(&self) {
        let (mut keys, mut rows) = (Stage::<{ 8 * TILE }>::new(), Stage::<{ 8 * TILE }>::new());
        let (keys, rows, flip) =
            (keys.start().cast::<T::Key>(), rows.start().cast::<T::Key>(), self.flip.into());
        // SAFETY: each row has `cells` elements, and the stages are written before they are borrowed.
        unsafe {
            for (cell, x) in slice::from_raw_parts(self.from.cast::<T>(), self.cells).iter().enumerate() {
                keys.add(cell).write(x.key(flip));
                rows.add(cell).write(0.into());
            }
            let (keys, rows) =
                (slice::from_raw_parts_mut(keys, self.cells), slice::from_raw_parts_mut(rows, self.cells));
            for first in (1..self.len).step_by(4) {
                // A row past the end repeats the last, and cannot beat it.
                let numbers = [0, 1, 2, 3].map(|i| (first + i).min(self.len - 1));
                let elements = numbers.map(|row| self.from.step(row, self.stride).cast::<T>());
                for (cell, (best, at)) in keys.iter_mut().zip(rows.iter_mut()).enumerate() {
                    // A later row has the greater number, so a maximum does what a masked store would.
                    let (mut key, mut row) = (*best, T::Key::from(0));
                    for (elements, number) in elements.iter().zip(numbers) {
                        let challenger = elements.add(cell).read().key(flip);
                        row = if challenger > key { (number as i32).into() } else { row };
                        key = key.max(challenger);
                    }
                    (*best, *at) = (key, row.max(*at));
                }
            }
            for (cell, (&key, &row)) in keys.iter().zip(rows.iter()).enumerate() {
                let position = self.first + row.into() as usize;
                (*self.winners.add(cell)).challenge(Winner { key: key.into(), position });
            }
        }
    }

    /// Finds the best key of each block in vector code, and then its place in the first best block.
    ///
    /// # Safety
    /// As for [`Search`].
    #[inline(always)]
    unsafe fn along<T: Ranked>(&self) {
        let flip = self.flip.into();
        for cell in 0..self.cells {
            // SAFETY: `cell < cells`, so its fiber is `len` contiguous elements and it has a winner.
            let (fiber, winner) = unsafe {
                (
                    slice::from_raw_parts(self.from.step(cell, self.stride).cast::<T>(), self.len),
                    &mut *self.winners.add(cell),
                )
            };
            let (mut best, mut start) = (fiber[0].key(flip), 0);
            if self.len <= 16 {
                for (i, key) in fiber.iter().map(|x| x.key(flip)).enumerate().skip(1) {
                    (best, start) = select_unpredictable(key > best, (key, i), (best, start));
                }
                winner.challenge(Winner { key: best.into(), position: self.first + start });
                continue;
            }
            for (number, block) in fiber.chunks(256).enumerate() {
                let mut key = best;
                for x in block {
                    key = key.max(x.key(flip));
                }
                if key > best {
                    (best, start) = (key, 256 * number);
                }
            }
            if best.into() > winner.key {
                let mut place = i32::MAX;
                for (i, x) in fiber[start..self.len.min(start + 256)].iter().enumerate() {
                    place = place.min(if x.key(flip) == best { i as i32 } else { i32::MAX });
                }
                *winner = Winner { key: best.into(), position: self.first + start + place as usize };
            }
        }
    }
}

#[derive(Debug)]
pub(super) struct Extremum {
    walk: Walk,
    search: unsafe fn(&Search),
    flip: i32,
    across: bool,
    /// Brings the input to the stage, unless it is searched where it lies.
    reader: Option<Mover>,
    /// Bytes in an element that is searched.
    size: usize,
    tile: usize,
}

impl Extremum {
    /// There is at least one cell, and no fiber is empty. An input that is `paged` is always staged.
    pub fn new(greatest: bool, walk: Walk, dtype: DType, paged: bool) -> Self {
        let (working, search): (_, unsafe fn(&Search)) = match dtype {
            DType::F16 | DType::BF16 | DType::F32 => (DType::F32, enter::<[f32; 1], _>),
            DType::F64 => (DType::F64, enter::<[f64; 1], _>),
            DType::U64 => (DType::U64, enter::<[u64; 1], _>),
            DType::U32 | DType::I64 => (DType::I64, enter::<[i64; 1], _>),
            _ => (DType::I32, enter::<[i32; 1], _>),
        };
        let (size, cell, run) = (working.size(), walk.cells.inner(), walk.fiber.inner());
        let across = cell.extent >= 8 && (walk.lies_across() || walk.len < 32);
        let (stride, long) = if across { (cell.strides[0], 8) } else { (run.strides[0], 64) };
        let direct =
            !paged && working == dtype && stride == size as isize && run.extent >= walk.len.min(long);
        let tile = match (across, direct) {
            (true, true) => TILE,
            (false, false) if run.extent >= 256 && !walk.lies_across() => 1,
            (true, false) => 64,
            (false, _) => 16,
        };
        let reader = (!direct).then(|| Mover::new(dtype, working));
        Self { walk, search, flip: if greatest { 0 } else { -1 }, across, reader, size, tile }
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::Kernel::run), on the operands that this was planned for.
    pub unsafe fn run(&self, ends: Ends<'_>) -> Result<()> {
        let (walk, cells) = (&self.walk, self.walk.cells.count());
        let team = Team::for_work(cost((cells * walk.len).saturating_mul(self.size)));
        let threads = team.size();
        let unit = if self.across { walk.cells.inner().extent.min(256) } else { 1 };
        if threads == 1 || cells / unit >= 2 * threads || walk.len < threads {
            // SAFETY: `ends` holds the operands that the walk was made for; shares have different cells.
            team.run(threads, |share| unsafe {
                self.for_winners(
                    ends,
                    share_of(cells, unit, share, threads),
                    0..walk.len,
                    &mut |tile, winners| self.write(tile, winners),
                );
            });
            return Ok(());
        }
        let parts: Vec<OnceLock<Vec<Winner>>> = (0..threads).map(|_| OnceLock::new()).collect();
        team.run(threads, |share| {
            let mut part = Vec::with_capacity(cells);
            // SAFETY: the cells and positions are the walk's, and shares only read them.
            unsafe {
                self.for_winners(ends, 0..cells, share_of(walk.len, 1, share, threads), &mut |_, winners| {
                    part.extend(winners)
                })
            };
            parts[share].get_or_init(|| part);
        });
        let mut winners = vec![Winner::NONE; cells];
        for part in parts.iter().flat_map(OnceLock::get) {
            winners.iter_mut().zip(part).for_each(|(winner, &later)| winner.challenge(later));
        }
        let mut rest = &winners[..];
        walk.for_tiles(ends, 0..cells, usize::MAX, |tile| {
            // SAFETY: the tile is the walk's.
            unsafe { self.write(tile, rest.split_off(..tile.cells).expect("every cell has a winner")) };
            Ok(())
        })
    }

    /// # Safety
    /// The tile is the walk's, and there is one winner for each of its cells.
    unsafe fn write(&self, tile: Tile<'_>, winners: &[Winner]) {
        let stride = self.walk.cells.inner().strides[1];
        for (cell, winner) in winners.iter().enumerate() {
            // SAFETY: there is one winner for each of the tile's cells, whose results are `stride` apart.
            unsafe { tile.to.step(cell, stride).cast::<i64>().write(winner.position as i64) };
        }
    }

    /// Gives `take` each tile of `cells`, with its winners among `positions`.
    ///
    /// # Safety
    /// As for `run`; the ranges are within the walk's.
    unsafe fn for_winners(
        &self,
        ends: Ends<'_>,
        cells: Range<usize>,
        positions: Range<usize>,
        take: &mut dyn FnMut(Tile<'_>, &[Winner]),
    ) {
        let (mut room, mut stage) =
            (Stage::<{ TILE * size_of::<Winner>() }>::new(), Stage::<STAGE_BYTES>::new());
        let (winners, stage) = (room.start().cast::<Winner>(), stage.start());
        let Self { ref walk, flip, across, size, .. } = *self;
        // SAFETY: a tile's winners fit their room and are written first, and `most` positions fit the stage.
        let Ok(()) = walk.for_tiles::<Infallible>(ends, cells, self.tile, |tile| unsafe {
            let cells = tile.cells;
            (0..cells).for_each(|cell| winners.add(cell).write(Winner::NONE));
            let most = if self.reader.is_some() { STAGE_BYTES / size / cells } else { MAX_POSITIONS };
            for mut first in positions.clone().step_by(most) {
                let block = first..positions.end.min(first + most);
                let mut search = |from, stride, len| {
                    (self.search)(&Search { from, across, stride, first, len, flip, cells, winners });
                    first += len;
                    Ok::<_, Infallible>(())
                };
                if let Some(reader) = self.reader {
                    let stride = (if across { cells } else { block.len() } * size) as isize;
                    let strides = if across { [size as isize, stride] } else { [stride, size as isize] };
                    walk.stage(reader, tile, block.clone(), stage, strides);
                    search(stage.cast_const(), stride, block.len())?;
                } else {
                    let stride =
                        if across { walk.fiber.inner().strides[0] } else { walk.cells.inner().strides[0] };
                    walk.for_runs(block, |at, len| search(tile.from.step(1, at), stride, len))?;
                }
            }
            take(tile, slice::from_raw_parts(winners, cells));
            Ok(())
        });
    }
}
