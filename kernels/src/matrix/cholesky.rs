//! `A = UᵀU`: factor the first half, solve for the rest of its rows, and factor what they leave.

use abaca_scalar::lanes::Real;
use abaca_shape::Triangle;

use super::Fault;
use super::triangular::solve_in_place;
use super::vectors::{axpy, divide, vectorised};
use super::views::{Block, LEAF, Rows, half};
use crate::Result;

/// Up to this side, one product of a whole square is quicker than three that skip its lower triangle.
const WHOLE_SQUARE: usize = 128;

pub(super) fn cholesky<T: Real>(a: Block<'_, T>, u: &mut Rows<'_, T>) -> Result<(), Fault> {
    u.assign(a);
    factor(u, 0)?;
    (0..a.extents()[0]).for_each(|i| u.row(i)[..i].fill(T::zero()));
    Ok(())
}

/// `first` is the position of this part's first pivot in the whole.
fn factor<T: Real>(a: &mut Rows<'_, T>, first: usize) -> Result<(), Fault> {
    let [n, _] = a.extents();
    if n <= 2 * LEAF {
        return vectorised(
            #[inline(always)]
            || eliminate(a),
        )
        .map_err(|pivot| Fault::Pivot(first + pivot));
    }
    let h = half(n);
    factor(&mut a.part(0..h, 0..h), first)?;
    let corner = a.block().part(0..h, 0..h).copied()?;
    solve_in_place(corner.block().t(), Triangle::Lower, &mut a.part(0..h, h..n))?;
    drop(corner);
    let (above, mut below) = a.split(h);
    let rest = &mut below.part(0..n - h, h..n);
    subtract_gram(rest, above.block().part(0..h, h..n))?;
    factor(rest, first + h)
}

#[inline(always)]
fn eliminate<T: Real>(a: &mut Rows<'_, T>) -> Result<(), usize> {
    let [n, _] = a.extents();
    for i in 0..n {
        let (mut above, mut below) = a.split(i + 1);
        let row = above.row(i);
        if row[i] <= T::zero() || !row[i].is_finite() {
            return Err(i);
        }
        let pivot = row[i].sqrt();
        divide(&mut row[i + 1..], pivot);
        row[i] = pivot;
        for j in i + 1..n {
            axpy(&mut below.row(j - i - 1)[j..], -row[j], &row[j..]);
        }
    }
    Ok(())
}

/// `c -= uᵀu`, on the upper triangle at least.
fn subtract_gram<T: Real>(c: &mut Rows<'_, T>, u: Block<'_, T>) -> Result<()> {
    let [depth, n] = u.extents();
    if n <= WHOLE_SQUARE {
        c.subtract(&u.t().times(u)?);
        return Ok(());
    }
    let h = half(n);
    let (left, right) = (u.part(0..depth, 0..h), u.part(0..depth, h..n));
    subtract_gram(&mut c.part(0..h, 0..h), left)?;
    c.part(0..h, h..n).subtract(&left.t().times(right)?);
    subtract_gram(&mut c.part(h..n, h..n), right)
}
