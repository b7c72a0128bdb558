//! `A = UᵀU`: factor the first half, solve for the rest of its rows, and factor what they leave.

use abaca_scalar::lanes::Real;
use abaca_shape::Triangle;
use abaca_threads::Cost;

use super::Fault;
use super::small::SIDE;
use super::triangular::solve_in_place;
use super::update::subtract_gram;
use super::vectors::{axpy, divide, vectorised};
use super::views::{Block, Rows, half, share};

/// The rows that a thread copies at a time.
const SHARED_ROWS: usize = 32;

pub(super) fn cholesky<T: Real>(
    a: Block<'_, T>,
    symmetrises: bool,
    u: &mut Rows<'_, T>,
) -> Result<(), Fault> {
    let [n, _] = a.extents();
    // The mean is the same either way round, and the second term is read along its rows.
    let a = if symmetrises && a.strides()[1] == 1 { a.t() } else { a };
    share(u.runs(SHARED_ROWS, SHARED_ROWS), Cost::cycles(n * n), &|run, rows| {
        let (first, half) = (run.start, T::from_f64(0.5));
        rows.part(0..run.len(), 0..first).fill(T::zero());
        rows.part(0..run.len(), first..n).assign(a.part(run.clone(), first..n));
        vectorised(
            #[inline(always)]
            || {
                for i in run.filter(|_| symmetrises) {
                    let row = &mut rows.row(i - first)[i + 1..];
                    if a.strides()[0] == 1 {
                        row.iter_mut()
                            .zip(&a.t().row(i)[i + 1..])
                            .for_each(|(x, &y)| *x = *x * half + y * half);
                    } else {
                        row.iter_mut().zip(i + 1..).for_each(|(x, j)| *x = *x * half + a[[j, i]] * half);
                    }
                }
            },
        );
        Ok(())
    })?;
    factor(u, 0)?;
    // The updates reach below the diagonal by less than a tile.
    (0..n).for_each(|i| u.row(i)[i.saturating_sub(2 * SHARED_ROWS)..i].fill(T::zero()));
    Ok(())
}

/// `first` is the position of this part's first pivot in the whole.
fn factor<T: Real>(a: &mut Rows<'_, T>, first: usize) -> Result<(), Fault> {
    let [n, _] = a.extents();
    if n <= SIDE {
        return vectorised(
            #[inline(always)]
            || eliminate(a),
        )
        .map_err(|pivot| Fault::Pivot(first + pivot));
    }
    let h = half(n);
    factor(&mut a.part(0..h, 0..h), first)?;
    let (mut above, mut below) = a.split(h);
    let (corner, mut right) = above.split_columns(h);
    solve_in_place(corner.block().t(), Triangle::Lower, &mut right)?;
    let rest = &mut below.part(0..n - h, h..n);
    subtract_gram(rest, right.block())?;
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
