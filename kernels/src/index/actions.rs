//! What a gather or a scatter does to one cell, and to one contiguous row.

use std::marker::PhantomData;
use std::slice;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use abaca_scalar::lanes::{Lanes, Simd};
use abaca_scalar::{Convert, DType, Monoid};

use crate::leaf::{Number, Operator};

/// What is done to one cell and its picked element.
pub(super) trait Action {
    type Cell: Copy;
    type Picked: Copy;
    /// Whether it writes the picked element, and then zero for a [`DROPPED`](super::DROPPED) slot. No other takes one.
    const TAKES: bool = false;
    /// Whether it only copies.
    const COPIES: bool = false;
    /// Whether it adds to `f64` sums, as the gradient of every gather of floats does.
    const ADDS: bool = false;
    /// Whether it is used enough to have loops for the usual lengths of a short row.
    const COMMON: bool;

    /// # Safety
    /// What it reads is readable and what it writes is writable.
    unsafe fn element(cell: *mut Self::Cell, picked: *mut Self::Picked);

    /// A quick test that an update leaves the cell as it is.
    #[inline(always)]
    fn keeps(_: Self::Cell, _: Self::Picked) -> bool {
        false
    }

    /// # Safety
    /// As for `element`, for `len` contiguous elements on each side, which are apart.
    #[inline(always)]
    unsafe fn row<S: Simd>(cells: *mut Self::Cell, picked: *mut Self::Picked, len: usize) {
        for i in 0..len {
            // SAFETY: `i < len`, and both sides have `len` elements.
            unsafe { Self::element(cells.add(i), picked.add(i)) };
        }
    }
}

/// Copies words to the picked array if `TAKES`, and otherwise from it.
pub(super) struct Move<T, const TAKES: bool>(T);

impl<T: Copy, const TAKES: bool> Action for Move<T, TAKES> {
    type Cell = T;
    type Picked = T;
    const TAKES: bool = TAKES;
    const COPIES: bool = true;
    const COMMON: bool = size_of::<T>() == 4;

    #[inline(always)]
    unsafe fn element(cell: *mut T, picked: *mut T) {
        // SAFETY: the side that is read is readable, and the other writable.
        unsafe { if TAKES { picked.write(cell.read()) } else { cell.write(picked.read()) } }
    }

    #[inline(always)]
    unsafe fn row<S: Simd>(cells: *mut T, picked: *mut T, len: usize) {
        let (from, to) = if TAKES { (cells, picked) } else { (picked, cells) };
        let (words, lanes) = (len * size_of::<T>() / 4, S::F32::LANES);
        // SAFETY: both sides have `len` elements, and are apart. Floats that are only loaded and stored keep their bits.
        unsafe {
            if size_of::<T>() < 4 || !(lanes..=8 * lanes).contains(&words) {
                return to.copy_from_nonoverlapping(from, len);
            }
            let (from, to) = (from.cast::<f32>(), to.cast::<f32>());
            // The last vector steps back over words that are done.
            for at in (0..words).step_by(lanes) {
                let at = at.min(words - lanes);
                S::F32::load(from.add(at)).store(to.add(at));
            }
        }
    }
}

/// How a cell of type `A` changes with an update of type `B`.
pub(super) trait Update<A, B> {
    /// As for [`Action::ADDS`].
    const ADDS: bool = false;

    fn update(cell: A, update: B) -> A;

    /// As for [`Action::keeps`].
    #[inline(always)]
    fn keeps(_: A, _: B) -> bool {
        false
    }
}

/// An [`Update`] of the cells.
pub(super) struct Updating<A, B, U>(PhantomData<(A, B, U)>);

impl<A: Copy, B: Copy, U: Update<A, B>> Action for Updating<A, B, U> {
    type Cell = A;
    type Picked = B;
    const ADDS: bool = U::ADDS;
    const COMMON: bool = size_of::<A>() + size_of::<B>() == size_of::<f32>() + size_of::<f64>();

    #[inline(always)]
    unsafe fn element(cell: *mut A, picked: *mut B) {
        // SAFETY: the cell is readable and writable, and the update readable.
        unsafe { cell.write(U::update(cell.read(), picked.read())) }
    }

    #[inline(always)]
    fn keeps(cell: A, update: B) -> bool {
        U::keeps(cell, update)
    }

    #[inline(always)]
    unsafe fn row<S: Simd>(cells: *mut A, picked: *mut B, len: usize) {
        // SAFETY: both sides have `len` contiguous elements, and are apart.
        let (cells, updates) =
            unsafe { (slice::from_raw_parts_mut(cells, len), slice::from_raw_parts(picked, len)) };
        // Groups of a fixed size become vector code with no set-up, which matters in short rows.
        let rest = Self::groups::<8>((cells, updates));
        if !len.is_multiple_of(8) {
            Self::groups::<1>(Self::groups::<2>(Self::groups::<4>(rest)));
        }
    }
}

impl<A: Copy, B: Copy, U: Update<A, B>> Updating<A, B, U> {
    /// Updates whole groups of `N` cells, and returns what is left.
    #[inline(always)]
    fn groups<'a, const N: usize>((cells, updates): (&'a mut [A], &'a [B])) -> (&'a mut [A], &'a [B]) {
        let ((groups, cells), (update_groups, updates)) =
            (cells.as_chunks_mut::<N>(), updates.as_chunks::<N>());
        for (group, &updates) in groups.iter_mut().zip(update_groups) {
            let mut values = *group;
            for (cell, update) in values.iter_mut().zip(updates) {
                *cell = U::update(*cell, update);
            }
            *group = values;
            // A barrier, so that the compiler does not vectorise across groups with shuffles.
            compiler_fence(SeqCst);
        }
        (cells, updates)
    }
}

impl<T: Number, O: Operator> Update<T, T> for O {
    const ADDS: bool = matches!((O::MONOID, T::DTYPE), (Monoid::Sum, DType::F64));

    #[inline(always)]
    fn update(cell: T, update: T) -> T {
        cell.combine(update, O::MONOID)
    }

    /// Few of a long run of updates set a record, and an extreme of floats takes several steps.
    #[inline(always)]
    fn keeps(cell: T, update: T) -> bool {
        match O::MONOID {
            Monoid::Min => T::DTYPE.is_float() && cell < update,
            Monoid::Max => T::DTYPE.is_float() && update < cell,
            Monoid::Sum | Monoid::Product => false,
        }
    }
}

/// Adds to sums that are kept in `f64`.
pub(super) struct Widened;

impl<B: Convert> Update<f64, B> for Widened {
    const ADDS: bool = matches!(B::DTYPE, DType::F32);

    #[inline(always)]
    fn update(sum: f64, update: B) -> f64 {
        sum + update.convert::<f64>()
    }
}

/// Replaces the cell, converting.
pub(super) struct Converted;

impl<A: Convert, B: Convert> Update<A, B> for Converted {
    #[inline(always)]
    fn update(_: A, update: B) -> A {
        update.convert()
    }
}
