//! The leaf. A tile is a vector of channels of neighbouring results, and loads each element of a row once for all their taps.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use abaca_scalar::lanes::{Job, Lanes, Real, Simd, prefetch_far};

use super::Slide;
use crate::Dot;
use crate::leaf::{LINE, Leaf, Step};

/// The results of a tile. Their chains keep two multiply-add units busy, and leave registers for a row of 7 taps.
const TILE: usize = 8;

/// Where the first channel of row 0 and column 0 would be, and the strides of rows, columns and channels in bytes.
#[derive(Clone, Copy)]
pub(super) struct Image {
    pub start: *mut u8,
    pub strides: [isize; 3],
}

impl Image {
    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> *mut u8 {
        self.start.step(row, self.strides[0]).step(column, self.strides[1])
    }
}

/// A box of results. All three arrays have at least a vector of contiguous channels.
pub(super) struct Patch {
    pub image: Image,
    pub filters: Image,
    pub output: Image,
    /// The rows and columns of the image that are readable. All else counts as zeros.
    pub read: [Range<usize>; 2],
    pub taps: [usize; 2],
    pub results: [Range<usize>; 2],
    pub slides: [Slide; 2],
    pub channels: usize,
    /// Whether each tile fetches what the one below it adds to its reads, and what that writes.
    pub prefetches: bool,
}

impl Patch {
    #[inline(always)]
    fn prefetch(&self, row: usize, column: usize, offset: isize) {
        let Slide { before, dilation, .. } = self.slides[0];
        let last = (row + (self.taps[0] - 1) * dilation).wrapping_sub(before);
        for (image, row) in [(&self.image, last), (&self.output, row)] {
            (0..TILE).for_each(|i| prefetch_far(image.at(row, column + i).step(1, offset)));
        }
    }
}

/// The elements of one row of the image that a tile reads for some neighbouring taps.
#[derive(Clone, Copy)]
struct Line {
    first: *const u8,
    /// A bit for each that is readable.
    readable: u32,
    taps: *const u8,
}

/// Takes a row's taps `TAPS` at a time, for which a tile reads `SPAN` elements. With one tap those are a window's step apart,
/// and otherwise they adjoin and that step is `STEP`.
struct Pass<'a, T, const TAPS: usize, const STEP: usize, const SPAN: usize>(&'a Patch, PhantomData<T>);

impl<T: Real, const TAPS: usize, const STEP: usize, const SPAN: usize> Job for Pass<'_, T, TAPS, STEP, SPAN> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        const { assert!(SPAN == (TILE - 1) * STEP + TAPS) };
        let (
            Patch { image, filters, output, read: [rows, columns], results, taps, channels, .. },
            [down, across],
        ) = (self.0, self.0.slides);
        let (lanes, gap, groups) =
            (<T::Vector<S>>::LANES, if TAPS == 1 { across.step } else { 1 }, taps[1] / TAPS);
        let (mut room, pitch) =
            ([MaybeUninit::uninit(); Dot::BLOCK], image.strides[1].wrapping_mul(gap as isize));
        let lines = &mut room[..taps[0] * groups];
        for row in results[0].clone() {
            let mut column = results[1].start;
            while column < results[1].end {
                // Tiles whose columns are all readable have the same lines, but for a shift.
                let mut tiles = (results[1].end - column).div_ceil(TILE);
                for group in 0..groups {
                    let x = (column * across.step + group * across.dilation).wrapping_sub(across.before);
                    let room = if columns.contains(&x) { columns.end - x } else { 0 };
                    let readable = match room.checked_sub(gap.saturating_mul(SPAN - 1).saturating_add(1)) {
                        Some(spare) => {
                            tiles = tiles.min(1 + spare / (TILE * if TAPS == 1 { gap.max(1) } else { STEP }));
                            u32::MAX
                        }
                        None => {
                            tiles = 1;
                            let is_readable =
                                |j: usize| columns.contains(&x.wrapping_add(gap.wrapping_mul(j)));
                            (0..SPAN).fold(0, |bits, j| bits | u32::from(is_readable(j)) << j)
                        }
                    };
                    for tap_row in 0..taps[0] {
                        let y = (row * down.step + tap_row * down.dilation).wrapping_sub(down.before);
                        lines[tap_row * groups + group].write(Line {
                            first: image.at(y, x),
                            readable: if rows.contains(&y) { readable } else { 0 },
                            taps: filters.at(tap_row, group),
                        });
                    }
                }
                for tile in 0..tiles {
                    let count = results[1].end - column;
                    // The last vector steps back over channels that are done.
                    for channel in (0..*channels).step_by(lanes).map(|channel| channel.min(channels - lanes))
                    {
                        let offset = (channel * size_of::<T>()) as isize;
                        let shift = pitch.wrapping_mul((tile * TILE * STEP) as isize).wrapping_add(offset);
                        if self.0.prefetches && (channel * size_of::<T>()).is_multiple_of(LINE) {
                            self.0.prefetch(row + 1, column, offset);
                        }
                        // SAFETY: each line was written, for a patch that the leaf's caller vouched for, which has `count` more results.
                        unsafe {
                            let sums = Self::tile::<T::Vector<S>>(
                                lines.assume_init_ref(),
                                [shift, offset],
                                [pitch, filters.strides[1]],
                            );
                            let mut to = output.at(row, column).step(1, offset);
                            unrolled!(i < TILE, {
                                if i < count {
                                    sums[i].store(to.cast());
                                    to = to.step(1, output.strides[1]);
                                }
                            });
                            let _ = to;
                        }
                    }
                    column += TILE;
                }
            }
        }
    }
}

impl<T: Real, const TAPS: usize, const STEP: usize, const SPAN: usize> Pass<'_, T, TAPS, STEP, SPAN> {
    /// `shifts` move each line's elements and its taps, and `pitches` are from one of those to the next.
    ///
    /// # Safety
    /// There is a vector at each of those taps, and at each of those elements that is readable.
    #[inline(always)]
    unsafe fn tile<V: Lanes<Elem = T>>(lines: &[Line], shifts: [isize; 2], pitches: [isize; 2]) -> [V; TILE] {
        let zero = V::constant(0.0);
        let mut sums = [zero; TILE];
        for &Line { first, readable, taps } in lines {
            let (mut from, mut weights) = (first.step(1, shifts[0]), [zero; TAPS]);
            // SAFETY: only those vectors are read.
            unsafe {
                unrolled!(k < TAPS, {
                    weights[k] = V::load(taps.step(1, shifts[1]).step(k, pitches[1]).cast())
                });
                macro_rules! slide {
                    ($is_whole:literal) => {
                        unrolled!(_once < 1, j < SPAN, {
                            let element =
                                if $is_whole || readable >> j & 1 == 1 { V::load(from.cast()) } else { zero };
                            from = from.step(1, pitches[0]);
                            for (k, &weight) in weights.iter().enumerate() {
                                if k <= j && (j - k).is_multiple_of(STEP) && (j - k) / STEP < TILE {
                                    sums[(j - k) / STEP] = element.mul_add(weight, sums[(j - k) / STEP]);
                                }
                            }
                        })
                    };
                }
                if readable == u32::MAX {
                    slide!(true)
                } else {
                    slide!(false)
                }
                let _ = from;
            }
        }
        sums
    }
}

impl<T: Real> Leaf<T> for Patch {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        macro_rules! pass {
            ($taps:literal, $step:literal) => {
                S::enter(Pass::<T, $taps, $step, { (TILE - 1) * $step + $taps }>(self, PhantomData))
            };
        }
        // An emulated multiply-add costs far more than a load.
        if const { !S::HAS_FMA } {
            return pass!(1, 1);
        }
        match (self.taps[1], self.slides[1].step, self.slides[1].dilation) {
            (3, 1, 1) => pass!(3, 1),
            (5, 1, 1) => pass!(5, 1),
            (7, 1, 1) => pass!(7, 1),
            (3, 2, 1) => pass!(3, 2),
            (5, 2, 1) => pass!(5, 2),
            _ => pass!(1, 1),
        }
    }
}
