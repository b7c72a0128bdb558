//! The leaf that finishes fibers which lie across the lanes: one row for each stripe.

use abaca_scalar::lanes::Simd;

use super::STRIPES;
use crate::leaf::{Family, Leaf, Pack, Step};

/// Folds `rows` rows of `width` elements, at most 16 and perhaps none, into one at `to`. It does so
/// `groups` times.
pub(super) struct Fold<'a> {
    pub from: *const u8,
    pub offsets: &'a [isize; STRIPES],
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
        let mut total = P::identity();
        // SAFETY: only rows below `rows` are read.
        unsafe {
            if !P::FLOAT {
                for &offset in &offsets[..rows] {
                    total = total.combine(P::read::<FULL>(from.step(1, offset), len));
                }
            } else if rows > 0 {
                total = total.combine(stripe!(0; 1 2 4 8));
            }
        }
        total
    }

    /// Does the whole vectors. A constant for `rows` takes the branches out of the loop.
    ///
    /// # Safety
    /// As for [`Fold`].
    #[inline(always)]
    unsafe fn whole<P: Pack>(&self, rows: usize) {
        let (&Self { from, width, to, groups, group_strides, .. }, offsets) = (self, *self.offsets);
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
}

impl<F: Family> Leaf<F> for Fold<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let (lanes, bytes) = (<F::Pack<S>>::LANES, <F::Pack<S>>::BYTES);
        debug_assert!(self.rows <= STRIPES);
        let (whole, len) = (self.width / lanes, self.width % lanes);
        // SAFETY: each group has `rows` readable rows and a writable one, all of `width`; the last lanes complete `width`.
        unsafe {
            match self.rows {
                _ if whole == 0 => {}
                2 if <F::Pack<S>>::FLOAT => self.whole::<F::Pack<S>>(2),
                4 if <F::Pack<S>>::FLOAT => self.whole::<F::Pack<S>>(4),
                rows => self.whole::<F::Pack<S>>(rows),
            }
            for group in 0..if len > 0 { self.groups } else { 0 } {
                let from = self.from.step(group, self.group_strides[0]).step(whole, bytes);
                let to = self.to.step(group, self.group_strides[1]).step(whole, bytes);
                Self::vector::<F::Pack<S>, false>(self.offsets, from, self.rows, len).store_first(to, len);
            }
        }
    }
}
