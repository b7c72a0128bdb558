//! Householder reflections, `I - τvvᵀ`. A list of them is a matrix whose row `j` holds its `v` from the diagonal on.

use abaca_scalar::lanes::Real;
use abaca_threads::Cost;

use super::vectors::{axpy, divide, dot, norm, tiny, vectorised};
use super::views::{Block, Rows};

/// This many reflections stay in the cache while each row passes through them.
pub const PANEL: usize = 16;
/// The rows that a thread takes at a time.
const SHARED_ROWS: usize = 8;

/// Turns `x` into the `v` of the reflection that takes it to a multiple of the first axis. Returns that multiple and `τ`.
#[inline(always)]
pub fn reflection<T: Real>(x: &mut [T]) -> (T, T) {
    let (mut rest, mut scale) = (norm(&x[1..]), T::one());
    if rest == T::zero() {
        return (std::mem::replace(&mut x[0], T::one()), T::zero());
    }
    // The columns of a singular matrix can fade into subnormals, which have too few digits for an orthogonal reflection.
    if rest.max(x[0].abs()) < tiny() {
        scale = tiny();
        divide(x, scale);
        rest = norm(&x[1..]);
    }
    let first = std::mem::replace(&mut x[0], T::one());
    let multiple = -norm(&[first, rest]).copysign(first);
    divide(&mut x[1..], first - multiple);
    (multiple * scale, (multiple - first) / multiple)
}

#[inline(always)]
pub fn reflect<T: Real>(x: &mut [T], v: &[T], tau: T) {
    axpy(x, -tau * dot(x, v), v);
}

/// Applies some of a list's reflections to each row, in the order given.
pub fn reflect_rows<T: Real>(
    rows: &mut Rows<'_, T>,
    list: Block<'_, T>,
    taus: &[T],
    order: impl ExactSizeIterator<Item = usize> + Clone + Sync,
) {
    let [count, len] = rows.extents();
    rows.share(SHARED_ROWS, Cost::cycles(count * len * order.len() / 2), |_, rows| {
        vectorised(
            #[inline(always)]
            || {
                for i in 0..rows.extents()[0] {
                    for j in order.clone() {
                        reflect(&mut rows.row(i)[j..], &list.row(j)[j..], taus[j]);
                    }
                }
            },
        )
    });
}

/// Makes each row a column of the product of a list's reflections, from the first column on.
pub fn accumulate<T: Real>(columns: &mut Rows<'_, T>, list: Block<'_, T>, taus: &[T]) {
    let [count, len] = columns.extents();
    columns.fill(T::zero());
    (0..count).for_each(|i| columns[[i, i]] = T::one());
    for first in (0..taus.len()).step_by(PANEL).rev() {
        reflect_rows(
            &mut columns.part(first..count, 0..len),
            list,
            taus,
            (first..taus.len().min(first + PANEL)).rev(),
        );
    }
}

/// [`accumulate`], for a square of reflections that leave the first axis alone and start right of the diagonal.
pub fn accumulate_beside<T: Real>(columns: &mut Rows<'_, T>, list: Block<'_, T>, taus: &[T]) {
    let [n, _] = columns.extents();
    columns.fill(T::zero());
    columns[[0, 0]] = T::one();
    accumulate(&mut columns.part(1..n, 1..n), list.part(0..n - 1, 1..n), &taus[..n - 1]);
}
