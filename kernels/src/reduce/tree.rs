//! The leaves that combine rows of elements, lane by lane.

use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use abaca_scalar::lanes::Simd;

use crate::leaf::{Family, Leaf, Pack, Step, Wide, enter, with_row_parts};

/// The most rows that [`column`] takes.
pub(super) const MAX_ROWS: usize = 1 << 16;

/// Vectors, one from each row.
pub(super) trait Rows<P: Pack>: Copy {
    /// # Safety
    /// The row exists.
    unsafe fn get(self, row: usize) -> P;

    /// The balanced tree over `N` rows from `first`, for `N` a power of two up to 16.
    ///
    /// # Safety
    /// The rows exist.
    #[inline(always)]
    unsafe fn tree<const N: usize>(self, first: usize) -> P {
        macro_rules! tree {
            ($at:expr;) => { self.get(first + $at) };
            ($at:expr; $one:literal) => {{
                let pair = tree!($at;).combine(tree!($at + $one;));
                // No instruction, but the compiler would read every other row first, which an L2 cache serves a third slower.
                compiler_fence(SeqCst);
                pair
            }};
            ($at:expr; $half:literal $($rest:literal)*) => {
                tree!($at; $($rest)*).combine(tree!($at + $half; $($rest)*))
            };
        }
        // SAFETY: each arm reads rows `first..first + N`, which exist.
        unsafe {
            if const { N == 1 } {
                tree!(0;)
            } else if const { N == 2 } {
                tree!(0; 1)
            } else if const { N == 4 } {
                tree!(0; 2 1)
            } else if const { N == 8 } {
                tree!(0; 4 2 1)
            } else {
                tree!(0; 8 4 2 1)
            }
        }
    }
}

/// Rows that are evenly spaced. Unless `FULL`, only `len` lanes of each are there.
#[derive(Clone, Copy)]
pub(super) struct Spaced<const FULL: bool> {
    pub first: *const u8,
    pub stride: isize,
    pub len: usize,
}

impl<P: Pack, const FULL: bool> Rows<P> for Spaced<FULL> {
    #[inline(always)]
    unsafe fn get(self, row: usize) -> P {
        // SAFETY: the row exists, so it has a whole vector, or `len` lanes unless `FULL`.
        unsafe { P::read::<FULL>(self.first.step(row, self.stride), self.len) }
    }
}

/// The balanced tree over `count` rows and then `last`, which is one more row or the identity.
///
/// # Safety
/// The rows exist, and are at most [`MAX_ROWS`].
#[inline(always)]
pub(super) unsafe fn column<P: Pack>(rows: impl Rows<P>, count: usize, mut last: P) -> P {
    debug_assert!(count <= MAX_ROWS);
    // SAFETY: each set bit of `count` is a subtree of rows below `count`. The stack holds one subtree
    // for each set bit of the number of blocks so far, and only written entries are read.
    unsafe {
        if count & 15 != 0 {
            if count & 1 != 0 {
                last = rows.tree::<1>(count & !1).combine(last);
            }
            if count & 2 != 0 {
                last = rows.tree::<2>(count & !3).combine(last);
            }
            if count & 4 != 0 {
                last = rows.tree::<4>(count & !7).combine(last);
            }
            if count & 8 != 0 {
                last = rows.tree::<8>(count & !15).combine(last);
            }
        }
        let mut stack = [MaybeUninit::<P>::uninit(); MAX_ROWS.ilog2() as usize];
        let mut depth = 0;
        for block in 0..count / 16 {
            let mut subtree = rows.tree::<16>(16 * block);
            let mut carries = block;
            while carries & 1 != 0 {
                (depth, carries) = (depth - 1, carries >> 1);
                subtree = stack.get_unchecked(depth).assume_init().combine(subtree);
            }
            stack.get_unchecked_mut(depth).write(subtree);
            depth += 1;
        }
        while depth > 0 {
            depth -= 1;
            last = stack.get_unchecked(depth).assume_init().combine(last);
        }
    }
    last
}

/// Where a subtree goes: it joins the `carries` rows that lie from `to` on, last first, and the
/// result replaces the row at `to`.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub to: *mut u8,
    pub carries: usize,
    pub stride: isize,
}

impl Slot {
    /// The same slot from `bytes` further along each row.
    #[inline(always)]
    pub fn shifted(self, count: usize, bytes: isize) -> Self {
        Self { to: self.to.step(count, bytes), ..self }
    }

    /// # Safety
    /// A vector, or `len` lanes unless `FULL`, is readable in each carry and writable at `to`.
    #[inline(always)]
    pub unsafe fn put<P: Pack, const FULL: bool>(self, mut subtree: P, len: usize) {
        // SAFETY: the loop reads the `carries` rows from `to`, and then writes the first.
        unsafe {
            let mut carry = self.to.step(self.carries, self.stride);
            while carry != self.to {
                carry = carry.step(1, -self.stride);
                subtree = P::read::<FULL>(carry, len).combine(subtree);
            }
            subtree.write::<FULL>(self.to, len);
        }
    }
}

/// Puts in a slot the balanced tree over `rows` rows of `width` elements, at most [`MAX_ROWS`]. It does
/// so `groups` times, `group_stride` apart at `from` and side by side in the slot.
pub(super) struct Tree {
    pub from: *const u8,
    pub rows: usize,
    pub stride: isize,
    pub width: usize,
    pub groups: usize,
    pub group_stride: isize,
    pub slot: Slot,
}

impl Tree {
    /// The tree of one row, which only joins the slot's carries.
    #[inline]
    pub fn row(from: *const u8, width: usize, slot: Slot) -> Self {
        Self { from, rows: 1, stride: 0, width, groups: 1, group_stride: 0, slot }
    }
}

/// How [`Tree`] does one vector. `ROWS` is the number of rows, or [`ANY`] or [`CHAIN`].
struct Way<const ROWS: usize>;
const ANY: usize = 0;
const CHAIN: usize = usize::MAX;

impl<const ROWS: usize> Way<ROWS> {
    /// # Safety
    /// As for [`Tree`], at one vector or `len` lanes.
    #[inline(always)]
    unsafe fn vector<P: Pack, const FULL: bool>(rows: Spaced<FULL>, count: usize, slot: Slot) {
        // SAFETY: each way reads at most `count` rows, and the slot has these lanes.
        unsafe {
            if const { ROWS == CHAIN } {
                let mut total =
                    if slot.carries == 0 { P::identity() } else { P::read::<FULL>(slot.to, rows.len) };
                for row in 0..count {
                    total = total.combine(rows.get(row));
                }
                total.write::<FULL>(slot.to, rows.len);
            } else if const { ROWS == ANY } {
                slot.put::<P, FULL>(column(rows, count, P::identity()), rows.len);
            } else {
                slot.put::<P, FULL>(rows.tree::<ROWS>(0), rows.len);
            }
        }
    }

    /// # Safety
    /// As for [`Tree`].
    #[inline(always)]
    unsafe fn run<P: Pack, const N: usize>(tree: &Tree) {
        let &Tree { from, rows, stride, width, groups, group_stride, slot } = tree;
        let (whole, len) = (width / P::LANES, width % P::LANES);
        let wide = if N > 1 { whole - whole % N } else { 0 };
        for group in 0..groups {
            let (from, slot) =
                (from.step(group, group_stride), slot.shifted(group * width, size_of::<P::Elem>() as isize));
            // SAFETY: the vectors and the last lanes make up `width`.
            unsafe {
                for i in (0..wide).step_by(N) {
                    let first = from.step(i, P::BYTES);
                    Self::vector::<Wide<P, N>, true>(
                        Spaced { first, stride, len },
                        rows,
                        slot.shifted(i, P::BYTES),
                    );
                }
                for i in wide..whole {
                    let first = from.step(i, P::BYTES);
                    Self::vector::<P, true>(Spaced { first, stride, len }, rows, slot.shifted(i, P::BYTES));
                }
                if len > 0 {
                    let first = from.step(whole, P::BYTES);
                    Self::vector::<P, false>(
                        Spaced { first, stride, len },
                        rows,
                        slot.shifted(whole, P::BYTES),
                    );
                }
            }
        }
    }
}

impl<F: Family, const ROWS: usize> Leaf<(F, Way<ROWS>)> for Tree {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        // SAFETY: every way has the contract of `Tree`, and differs only in how many vectors it takes at once.
        unsafe {
            if const { ROWS == ANY } {
                with_row_parts!(<F::Pack<S>>::LANES, N => Way::<ROWS>::run::<F::Pack<S>, N>(self))
            } else if const { ROWS <= 2 } {
                // So few rows would not pay for the loop over the carries a vector at a time.
                Way::<ROWS>::run::<F::Pack<S>, 4>(self)
            } else {
                Way::<ROWS>::run::<F::Pack<S>, 1>(self)
            }
        }
    }
}

/// The leaf for any tree. Each way is a function of its own, so that none pays for another's set-up.
///
/// # Safety
/// As for [`Tree`].
pub(super) unsafe fn balanced<F: Family>(tree: &Tree) {
    // SAFETY: a way with a fixed number of rows gets only trees of that many.
    unsafe {
        match tree.rows {
            1 => enter::<(F, Way<1>), _>(tree),
            2 => enter::<(F, Way<2>), _>(tree),
            4 => enter::<(F, Way<4>), _>(tree),
            8 => enter::<(F, Way<8>), _>(tree),
            _ => enter::<(F, Way<ANY>), _>(tree),
        }
    }
}

/// The leaf that goes through the rows in order, after the slot's one carry if it has one.
///
/// # Safety
/// As for [`Tree`].
pub(super) unsafe fn in_order<F: Family>(tree: &Tree) {
    // SAFETY: the tree is passed on as it came, and a chain takes any number of rows.
    unsafe { enter::<(F, Way<CHAIN>), _>(tree) }
}
