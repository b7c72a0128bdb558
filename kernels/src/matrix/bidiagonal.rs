//! Makes a square matrix bidiagonal, by reflections from the left and the right in turn.
//!
//! A left reflection needs `w = uᵀA`, and `u` is the first column `x` over a number, but for its leading 1. So the pass that
//! reflects the rows also sums `xᵀA` for the next step. A step then reads the matrix once, and threads keep their rows.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use abaca_scalar::lanes::Real;
use abaca_threads::{Cost, Team};

use super::reflections::{reflect, reflection};
use super::vectors::{CHAIN, STRIPES, axpy, vectorised};
use super::views::{Owned, Rows};
use crate::Result;

/// What is done to the rows below the diagonal's element `j - 1`, in the columns from `first`.
struct Step<'a, T> {
    j: usize,
    first: usize,
    /// `u` from row `j` on, `-τw`, and the right reflection. The first step has none.
    reflections: Option<([&'a [T]; 3], T)>,
}

/// Leaves the right reflections in the matrix, and the left ones in `lefts`. The matrix's rows are padded with zeros. Loops start
/// and end at whole rounds of stripes, since odd ends would take longer than the rest.
pub fn bidiagonalise<T: Real>(
    a: &mut Rows<'_, T>,
    lefts: &mut Rows<'_, T>,
    [diagonal, beside, left_taus, right_taus]: [&mut [T]; 4],
    noise: T,
) -> Result<()> {
    let [n, width] = a.extents();
    let mut room = Owned::new(n.div_ceil(CHAIN) + 1, width)?;
    let mut room = room.rows();
    let (mut w, mut sums) = room.split(1);
    Step { j: 0, first: 0, reflections: None }.run(a, &mut sums);
    for j in 0..n {
        let (first, (mut above, mut below)) = ((j + 1) / STRIPES * STRIPES, a.split(j + 1));
        let (w, (before, u), row) = (&mut w.row(0)[first..], lefts.row(j).split_at_mut(j), above.row(j));
        vectorised(
            #[inline(always)]
            || {
                before.fill(T::zero());
                u[0] = row[j];
                u[1..].iter_mut().enumerate().for_each(|(i, element)| *element = below[[i, j]]);
                (diagonal[j], left_taus[j]) = reflection(u, |_| noise);
                if j + 1 == n {
                    return;
                }
                w.fill(T::zero());
                if left_taus[j] != T::zero() {
                    for chain in (j + 1) / CHAIN..sums.extents()[0] {
                        axpy(w, T::one(), &sums.row(chain)[first..]);
                    }
                    let (divisor, tau) = (row[j] - diagonal[j], left_taus[j]);
                    w.iter_mut().zip(&row[first..]).for_each(|(w, &top)| *w = -tau * (*w / divisor + top));
                    w[..j + 1 - first].fill(T::zero());
                }
                row[..=j].fill(T::zero());
                axpy(&mut row[first..], T::one(), w);
                (beside[j], right_taus[j]) = reflection(&mut row[j + 1..n], |_| noise);
            },
        );
        if j + 1 < n {
            Step { j: j + 1, first, reflections: Some(([&u[1..], w, &row[first..]], right_taus[j])) }
                .run(&mut below, &mut sums);
        }
    }
    beside[n - 1] = T::zero();
    Ok(())
}

impl<T: Real> Step<'_, T> {
    /// `rows` are the matrix's from `j` on, and `sums` has a row for each chain of the whole matrix.
    fn run(&self, rows: &mut Rows<'_, T>, sums: &mut Rows<'_, T>) {
        let ([count, width], done) = (rows.extents(), self.j / CHAIN);
        let (chains, mut sums) = (sums.extents()[0] - done, sums.split(done).1);
        let team = Team::of_at_most(chains / 2, Cost::cycles(count * (width - self.first) / 2));
        if team.size() == 1 {
            return self.pass(self.j..self.j + count, rows, &mut sums);
        }
        let each = chains.div_ceil(team.size());
        let pieces =
            rows.runs(each * CHAIN - self.j % CHAIN, each * CHAIN).into_iter().zip(sums.runs(each, each));
        let pieces: Vec<_> = pieces.map(Mutex::new).collect();
        team.run(pieces.len(), |piece| {
            let ((run, rows), (_, sums)) = &mut *pieces[piece].lock().unwrap_or_else(PoisonError::into_inner);
            self.pass(self.j + run.start..self.j + run.end, rows, sums);
        });
    }

    /// Does the rows of these numbers. `sums` starts with the chain of the first.
    fn pass(&self, numbers: Range<usize>, rows: &mut Rows<'_, T>, sums: &mut Rows<'_, T>) {
        let &Self { j, first, reflections } = self;
        vectorised(
            #[inline(always)]
            || {
                for (number, chain) in (numbers.start / CHAIN..numbers.end.div_ceil(CHAIN)).enumerate() {
                    let (own, mut column) = (
                        numbers.start.max(chain * CHAIN)..numbers.end.min((chain + 1) * CHAIN),
                        [T::zero(); CHAIN],
                    );
                    let mut rows = rows
                        .part(own.start - numbers.start..own.end - numbers.start, first..rows.extents()[1]);
                    if let Some(([u, w, v], tau)) = reflections {
                        for (i, &weight) in u[own.start - j..own.end - j].iter().enumerate() {
                            axpy(rows.row(i), weight, w);
                            reflect(rows.row(i), v, tau);
                        }
                    }
                    (usize::from(own.start == j)..own.len()).for_each(|i| column[i] = rows[[i, j - first]]);
                    for (strip, total) in
                        sums.row(number)[first..].as_chunks_mut::<STRIPES>().0.iter_mut().enumerate()
                    {
                        let mut sum = [T::zero(); STRIPES];
                        for (i, weight) in column[..own.len()].iter().enumerate() {
                            let part = &rows.block().row(i).as_chunks::<STRIPES>().0[strip];
                            for lane in 0..STRIPES {
                                sum[lane] = weight.mul_add(part[lane], sum[lane]);
                            }
                        }
                        *total = sum;
                    }
                }
            },
        );
    }
}
