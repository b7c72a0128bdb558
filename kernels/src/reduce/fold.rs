//! The leaf that finishes fibers which lie across the lanes: a row for each of a fiber's positions.

use abaca_scalar::Element;
use abaca_scalar::lanes::Simd;

use super::STRIPES;
use crate::leaf::{Family, Leaf, Pack, Step, Wide};

/// The most rows of a [`Fold`]: 16 for each stripe.
pub(super) const MOST_FOLDED: usize = STRIPES * STRIPES;

/// Folds `rows` rows of `width` elements, perhaps none, into one at `to`. It does so `groups` times.
pub(super) struct Fold<'a> {
    pub from: *const u8,
    /// Where each row is. There are at least 16.
    pub offsets: &'a [isize],
    pub rows: usize,
    pub width: usize,
    pub to: *mut u8,
    pub groups: usize,
    /// The distance between groups at `from` and at `to`.
    pub group_strides: [isize; 2],
}

impl Fold<'_> {
    /// # Safety
    /// A vector, or `len` lanes unless `FULL`, is readable in `rows` rows from `from`.
    #[inline(always)]
    unsafe fn vector<P: Pack, const FULL: bool>(
        offsets: &[isize; STRIPES],
        from: *const u8,
        rows: usize,
        len: usize,
    ) -> P {
        // `stripe!(j; w …)` is `s[j]` after the step that adds `s[j + w]`. An absent stripe is skipped.
        macro_rules! stripe {
            ($j:expr;) => { P::read::<FULL>(from.step(1, offsets[$j]), len) };
            ($j:expr; $w:literal $($wider:literal)*) => {{
                let low = stripe!($j; $($wider)*);
                if $j + $w < rows { low.combine(stripe!($j + $w; $($wider)*)) } else { low }
            }};
        }
        // SAFETY: only rows below `rows` are read.
        unsafe { if rows > 0 { P::identity().combine(stripe!(0; 1 2 4 8)) } else { P::identity() } }
    }

    /// Does the cells from `first` on, `P::LANES` at a time or unless `FULL` those that are left, by going through the
    /// rows in order. Returns the first that it did not do.
    ///
    /// # Safety
    /// As for [`Fold`]. Unless `FULL`, no more than a vector is left.
    #[inline(always)]
    unsafe fn chains<P: Pack, const FULL: bool>(&self, first: usize) -> usize {
        let &Self { from, offsets, rows, width, to, groups, group_strides } = self;
        let (left, size) = (width - first, size_of::<P::Elem>() as isize);
        let end = if FULL { width - left % P::LANES } else { width };
        for group in 0..if first < end { groups } else { 0 } {
            let (from, to) = (from.step(group, group_strides[0]), to.step(group, group_strides[1]));
            for at in (first..end).step_by(P::LANES) {
                let mut total = P::identity();
                // SAFETY: from `at`, each row has a vector if `FULL`, and otherwise `left` lanes.
                unsafe {
                    for &offset in &offsets[..rows] {
                        total = total.combine(P::read::<FULL>(from.step(at, size).step(1, offset), left));
                    }
                    total.write::<FULL>(to.step(at, size), left);
                }
            }
        }
        end
    }

    /// [`vector`](Self::vector) for more than 16 rows, where each stripe is a balanced tree. Four vectors share the walk over
    /// the stripes, which costs more than one vector's sums.
    ///
    /// # Safety
    /// `len` lanes are readable in each row from each of `from`.
    #[inline(always)]
    unsafe fn deep<P: Pack, const FULL: bool>(&self, from: [*const u8; 4], len: usize) -> Wide<P, 4> {
        let (mut halves, offsets) = ([Wide::<P, 4>::identity(); 5], &self.offsets[..self.rows]);
        // In bit-reversed order the stripes' fold is a binary counter, whose few partial sums stay in registers.
        for (turn, first) in [0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15].into_iter().enumerate() {
            // `tree!(i; w …)` is the stripe's `2w` elements from its `i`th, or as many of those as there are.
            macro_rules! tree {
                ($i:expr;) => {{
                    let offset = offsets[first + $i * STRIPES];
                    Wide::<P, 4>::from_fn(#[inline(always)] |part| P::read::<FULL>(from[part].step(1, offset), len))
                }};
                ($i:expr; $w:literal $($narrower:literal)*) => {{
                    let low = tree!($i; $($narrower)*);
                    let has_more = first + ($i + $w) * STRIPES < offsets.len();
                    if has_more { low.combine(tree!(($i + $w); $($narrower)*)) } else { low }
                }};
            }
            // SAFETY: each offset is a row's.
            let mut sum = unsafe { tree!(0; 8 4 2 1) };
            macro_rules! carry {
                ($($level:literal)*) => {$(
                    if turn >> $level & 1 == 0 {
                        halves[$level] = sum;
                        continue;
                    }
                    sum = halves[$level].combine(sum);
                )*};
            }
            carry!(0 1 2 3);
            halves[4] = sum;
        }
        Wide::identity().combine(halves[4])
    }

    /// Does every cell by [`deep`](Self::deep).
    ///
    /// # Safety
    /// As for [`Fold`]. A row has at least a vector if `FULL`, and otherwise less.
    #[inline(always)]
    unsafe fn all_deep<P: Pack, const FULL: bool>(&self) {
        let &Self { from, width, to, groups, group_strides, .. } = self;
        debug_assert_eq!(FULL, width >= P::LANES);
        let (size, mut group, mut first) = (size_of::<P::Elem>() as isize, 0, 0);
        while group < groups && width > 0 {
            // A row's last vector steps back over cells that are done, and so do those that make the last four.
            let mut places = [(from, to); 4];
            for place in &mut places {
                let (own, at) = (group.min(groups - 1), first.min(width.saturating_sub(P::LANES)));
                *place = (
                    from.step(own, group_strides[0]).step(at, size),
                    to.step(own, group_strides[1]).step(at, size),
                );
                (group, first) =
                    if first + P::LANES < width { (group, first + P::LANES) } else { (group + 1, 0) };
            }
            // SAFETY: from each place, a row has a vector if `FULL`, and otherwise `width` lanes.
            unsafe {
                let Wide(totals) = self.deep::<P, FULL>(places.map(|place| place.0), width);
                for (total, (_, to)) in totals.into_iter().zip(places) {
                    total.write::<FULL>(to, width);
                }
            }
        }
    }

    /// Does the whole vectors. A constant for `rows` takes the branches out of the loop.
    ///
    /// # Safety
    /// As for [`Fold`].
    #[inline(always)]
    unsafe fn whole<P: Pack>(&self, offsets: [isize; STRIPES], rows: usize) {
        let &Self { from, width, to, groups, group_strides, .. } = self;
        for group in 0..groups {
            let (from, to) = (from.step(group, group_strides[0]), to.step(group, group_strides[1]));
            for i in 0..width / P::LANES {
                // SAFETY: the vector is within `width`.
                unsafe {
                    Self::vector::<P, true>(&offsets, from.step(i, P::BYTES), rows, 0)
                        .store(to.step(i, P::BYTES))
                };
            }
        }
    }

    /// Does every cell in the order that sums and products of floats keep.
    ///
    /// # Safety
    /// As for [`Fold`].
    #[inline(always)]
    unsafe fn trees<P: Pack>(&self) {
        let offsets = self.offsets.first_chunk().expect("there is an offset for each stripe");
        let (whole, len) = (self.width / P::LANES, self.width % P::LANES);
        // SAFETY: each group has `rows` readable rows and a writable one, all of `width`; the last lanes complete `width`.
        unsafe {
            if self.rows > STRIPES {
                return if whole > 0 { self.all_deep::<P, true>() } else { self.all_deep::<P, false>() };
            }
            match self.rows {
                _ if whole == 0 => {}
                2 => self.whole::<P>(*offsets, 2),
                4 => self.whole::<P>(*offsets, 4),
                rows => self.whole::<P>(*offsets, rows),
            }
            for group in 0..if len > 0 { self.groups } else { 0 } {
                let from = self.from.step(group, self.group_strides[0]).step(whole, P::BYTES);
                let to = self.to.step(group, self.group_strides[1]).step(whole, P::BYTES);
                Self::vector::<P, false>(offsets, from, self.rows, len).store_first(to, len);
            }
        }
    }
}

impl<F: Family> Leaf<F> for Fold<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        debug_assert!(self.rows <= MOST_FOLDED);
        // SAFETY: every way has the contract of `Fold`, and whole vectors leave less than one.
        unsafe {
            if const { <F::Pack<S>>::ORDERED } {
                self.trees::<F::Pack<S>>()
            } else {
                // A minimum of floats is slow to finish, so four are kept under way.
                let done = if const { F::Elem::DTYPE.is_float() } {
                    self.chains::<Wide<F::Pack<S>, 4>, true>(0)
                } else {
                    0
                };
                self.chains::<F::Pack<S>, false>(self.chains::<F::Pack<S>, true>(done));
            }
        }
    }
}
