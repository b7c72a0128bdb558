//! Solves with a triangle: half of the unknowns, a product, then the other half.

use abaca_scalar::lanes::Real;
use abaca_shape::Triangle;

use super::Fault;
use super::vectors::vectorised;
use super::views::{Block, LEAF, Rows, half};
use crate::Result;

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
    if n <= LEAF {
        vectorised(
            #[inline(always)]
            || {
                let done = substitute::<T, 32>(a, triangle, x, 0);
                let done = substitute::<T, 8>(a, triangle, x, done);
                let done = substitute::<T, 4>(a, triangle, x, done);
                substitute::<T, 1>(a, triangle, x, done);
            },
        );
        return Ok(());
    }
    let (first, second) =
        if triangle.is_upper() { (half(n)..n, 0..half(n)) } else { (0..half(n), half(n)..n) };
    solve_in_place(a.part(first.clone(), first.clone()), triangle, &mut x.part(first.clone(), 0..columns))?;
    let known = a.part(second.clone(), first.clone()).times(x.block().part(first, 0..columns))?;
    let rest = &mut x.part(second.clone(), 0..columns);
    rest.subtract(&known);
    drop(known);
    solve_in_place(a.part(second.clone(), second), triangle, rest)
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
    let row = |step: usize| if triangle.is_upper() { n - 1 - step } else { step };
    while column + WIDTH <= columns {
        for step in 0..n {
            let i = row(step);
            let mut unknown: [T; WIDTH] = *x.row(i)[column..].first_chunk().expect("the columns are there");
            for j in (0..step).map(row) {
                let (factor, known) = (-a[[i, j]], &x.row(j)[column..][..WIDTH]);
                for lane in 0..WIDTH {
                    unknown[lane] = factor.mul_add(known[lane], unknown[lane]);
                }
            }
            if !triangle.is_unit() {
                super::vectors::divide(&mut unknown, a[[i, i]]);
            }
            x.row(i)[column..][..WIDTH].copy_from_slice(&unknown);
        }
        column += WIDTH;
    }
    column
}
