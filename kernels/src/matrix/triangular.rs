//! Solves with a triangle: half of the unknowns, a product, then the other half.

use abaca_scalar::lanes::Real;
use abaca_shape::Triangle;
use abaca_threads::Cost;

use super::Fault;
use super::small::SIDE;
use super::update::subtract_product;
use super::vectors::{divide, vectorised};
use super::views::{Block, Rows, half, piece_len, share};
use crate::Result;

/// The fewest right sides that a thread takes at a time, and the most.
const SHARED_COLUMNS: [usize; 2] = [16, 64];

pub(super) fn solve<T: Real>(
    a: Block<'_, T>,
    triangle: Triangle,
    b: Block<'_, T>,
    x: &mut Rows<'_, T>,
) -> Result<(), Fault> {
    let is_bad = |&i: &usize| a[[i, i]] == T::zero() || !a[[i, i]].is_finite();
    if let Some(pivot) = (0..if triangle.is_unit() { 0 } else { a.extents()[0] }).find(is_bad) {
        return Err(Fault::Pivot(pivot));
    }
    x.assign(b);
    Ok(solve_in_place(a, triangle, x)?)
}

pub fn solve_in_place<T: Real>(a: Block<'_, T>, triangle: Triangle, x: &mut Rows<'_, T>) -> Result<()> {
    let [n, columns] = x.extents();
    let cost = Cost::cycles(n * n * columns / 12);
    // A strip that is this tall leaves the cache anyway, and the products' own shares are then large enough.
    let width = piece_len(columns, cost, 1, SHARED_COLUMNS);
    if columns <= width || n > 1024 || !cost.is_worth_sharing() {
        return by_halves(a, triangle, x);
    }
    share(x.strips(width, width), cost, &|_, x| by_halves(a, triangle, x))
}

fn by_halves<T: Real>(a: Block<'_, T>, triangle: Triangle, x: &mut Rows<'_, T>) -> Result<()> {
    let [n, _] = x.extents();
    if n <= SIDE {
        vectorised(
            #[inline(always)]
            || {
                let done = substitute::<T, 32>(a, triangle, x, 0);
                let done = substitute::<T, 24>(a, triangle, x, done);
                let done = substitute::<T, 16>(a, triangle, x, done);
                let done = substitute::<T, 4>(a, triangle, x, done);
                substitute::<T, 1>(a, triangle, x, done);
            },
        );
        return Ok(());
    }
    let (above, below) = x.split(half(n));
    let mut halves = [(0..half(n), above), (half(n)..n, below)];
    if triangle.is_upper() {
        halves.reverse();
    }
    let [(first, mut known), (second, mut rest)] = halves;
    solve_in_place(a.part(first.clone(), first.clone()), triangle, &mut known)?;
    subtract_product(&mut rest, a.part(second.clone(), first), known.block())?;
    solve_in_place(a.part(second.clone(), second), triangle, &mut rest)
}

/// Substitutes `WIDTH` columns at a time, which stay in registers, from `column` on. Returns the first that is left.
#[inline(always)]
fn substitute<T: Real, const WIDTH: usize>(
    a: Block<'_, T>,
    triangle: Triangle,
    x: &mut Rows<'_, T>,
    mut column: usize,
) -> usize {
    let [n, columns] = x.extents();
    assert!(a.extents() == [n, n]);
    let row = |step: usize| if triangle.is_upper() { n - 1 - step } else { step };
    let onward = if triangle.is_upper() { -1 } else { 1 };
    while column + WIDTH <= columns {
        for step in 0..n {
            let (i, solved) = (row(step), x.block());
            let mut unknown: [T; WIDTH] =
                *solved.row(i)[column..].first_chunk().expect("the columns are there");
            let (mut factor, mut known) = (a.address([i, row(0)]), solved.address([row(0), column]));
            for _ in 0..step {
                // SAFETY: both walk over fewer than `n` rows from the first, and the columns are there.
                let (scale, values) = unsafe { (-*factor, &*known.cast::<[T; WIDTH]>()) };
                for lane in 0..WIDTH {
                    unknown[lane] = scale.mul_add(values[lane], unknown[lane]);
                }
                factor = factor.wrapping_offset(onward * a.strides()[1]);
                known = known.wrapping_offset(onward * solved.strides()[0]);
            }
            if !triangle.is_unit() {
                divide(&mut unknown, a[[i, i]]);
            }
            x.row(i)[column..][..WIDTH].copy_from_slice(&unknown);
        }
        column += WIDTH;
    }
    column
}
