//! `PA = LU` with partial pivoting: factor the left half of the columns, update the right half, and factor that.

use std::ops::Range;

use abaca_scalar::lanes::Real;
use abaca_shape::Triangle;

use super::triangular::solve_in_place;
use super::vectors::{axpy, divide, first_largest, vectorised};
use super::views::{Block, LEAF, Owned, Rows, half};
use crate::Result;

pub fn lu<T: Real>(a: Block<'_, T>, packed: &mut Rows<'_, T>) -> Result<()> {
    let [m, n] = a.extents();
    packed.part(0..m, 0..n).assign(a);
    (0..m).for_each(|i| packed.row(i)[n..].fill(number(i)));
    factor(packed, 0..m.min(n))?;
    if n > m { solve_right(packed, 0..m, m..n) } else { Ok(()) }
}

fn number<T: Real>(row: usize) -> T {
    num_traits::cast(row).expect("a float has a value for each count")
}

/// Factors some columns, from the diagonal down. Rows are swapped whole.
fn factor<T: Real>(a: &mut Rows<'_, T>, columns: Range<usize>) -> Result<()> {
    if columns.len() <= LEAF {
        return panel(a, columns);
    }
    let ([m, _], middle) = (a.extents(), columns.start + half(columns.len()));
    let (left, right) = (columns.start..middle, middle..columns.end);
    factor(a, left.clone())?;
    solve_right(a, left.clone(), right.clone())?;
    let known = a.block().part(middle..m, left.clone()).times(a.block().part(left, right.clone()))?;
    a.part(middle..m, right.clone()).subtract(&known);
    drop(known);
    factor(a, right)
}

/// Makes rows of `U` of the `right` columns, beside a factored square.
fn solve_right<T: Real>(a: &mut Rows<'_, T>, square: Range<usize>, right: Range<usize>) -> Result<()> {
    let l = a.block().part(square.clone(), square.clone()).copied()?;
    solve_in_place(l.block(), Triangle::UnitLower, &mut a.part(square, right))
}

/// It works on a transposed copy, in which a column is contiguous.
fn panel<T: Real>(a: &mut Rows<'_, T>, columns: Range<usize>) -> Result<()> {
    let ([m, width], first) = (a.extents(), columns.start);
    let (mut copy, mut swaps): (Owned<T>, _) =
        (a.block().part(first..m, columns.clone()).t().copied()?, [0; LEAF]);
    vectorised(
        #[inline(always)]
        || eliminate(&mut copy.rows(), &mut swaps),
    );
    for (i, swap) in columns.clone().zip(swaps) {
        let other = first + swap;
        if other != i {
            // The last column is the list of swaps, which stays in order.
            let (mut above, mut below) = a.split(other);
            above.row(i)[..width - 1].swap_with_slice(&mut below.row(0)[..width - 1]);
        }
        a[[i, width - 1]] = number(other);
    }
    a.part(first..m, columns).assign(copy.block().t());
    Ok(())
}

#[inline(always)]
fn eliminate<T: Real>(columns: &mut Rows<'_, T>, swaps: &mut [usize]) {
    let [count, _] = columns.extents();
    for (j, swap) in swaps[..count].iter_mut().enumerate() {
        *swap = j + first_largest(&columns.row(j)[j..]);
        for other in 0..count {
            columns.row(other).swap(j, *swap);
        }
        let (mut done, mut rest) = columns.split(j + 1);
        let (above, multipliers) = done.row(j).split_at_mut(j + 1);
        if above[j] != T::zero() {
            divide(multipliers, above[j]);
        }
        for other in 0..count - j - 1 {
            let (above, below) = rest.row(other).split_at_mut(j + 1);
            axpy(below, -above[j], multipliers);
        }
    }
}
