//! The symmetric eigenproblem. Reflections make the matrix tridiagonal. That is torn in halves down to leaves, which shifted
//! QL sweeps make diagonal, and the halves' solutions are merged.

use abaca_scalar::lanes::Real;
use abaca_threads::Cost;

use super::Fault;
use super::merge::{Kept, Merge, Side, both};
use super::reflections::{reflect_back_beside, reflection};
use super::rotations::{Basis, SWEPT, is_negligible, rotation};
use super::vectors::{CHAIN, axpy, dot, first_largest, noise, normalise, vectorised};
use super::views::{Block, Owned, Rows, piece_len, share};
use crate::Result;

/// A value takes about two sweeps. This many for each means that something is wrong, and nothing may hang.
pub const MOST_SWEEPS_EACH: usize = 60;
/// The columns that pass down the rows together. Three vectors of this length stay in registers.
const STRIP: usize = 16;

pub(super) fn eigh<T: Real>(a: Block<'_, T>, vectors: bool, packed: &mut Rows<'_, T>) -> Result<(), Fault> {
    let ([n, _], mut list) = (a.extents(), a.t().copied()?);
    // What is below the transpose's diagonal is mirrored above it.
    (0..n).for_each(|i| (i + 1..n).for_each(|j| list.elements()[i * n + j] = a[[i, j]]));
    let (scale, mut lines) = (normalise(list.elements())?, Owned::new(4, n)?);
    let [diagonal, beside, taus, _] = four(lines.elements());
    let noise = noise(list.elements());
    tridiagonalise(&mut list.rows(), diagonal, beside, taus, noise)?;
    let basis = solve(diagonal, beside, Kept::at_top(vectors, n))?;
    for (i, number) in rising(diagonal).into_iter().enumerate() {
        packed[[i, 0]] = diagonal[number] * scale;
        if let Some(basis) = basis.as_ref().filter(|_| vectors) {
            packed.row(i)[1..].copy_from_slice(basis.block().row(number));
        }
    }
    if vectors {
        let rows = &mut packed.part(0..n, 1..1 + n);
        reflect_back_beside(rows, list.block(), taus)?;
        for i in 0..n {
            if leads_negative(rows.row(i)) {
                negate(rows.row(i));
            }
        }
    }
    Ok(())
}

/// The quarters of a list.
pub fn four<T>(elements: &mut [T]) -> [&mut [T]; 4] {
    let mut quarters = elements.chunks_mut(elements.len() / 4);
    std::array::from_fn(|_| quarters.next().expect("there are four"))
}

/// Whether the first largest element is negative.
pub fn leads_negative<T: Real>(vector: &[T]) -> bool {
    vectorised(
        #[inline(always)]
        || vector[first_largest(vector)] < T::zero(),
    )
}

pub fn negate<T: Real>(vector: &mut [T]) {
    vector.iter_mut().for_each(|x| *x = -*x);
}

/// The positions that sort finite values, with equal ones in their order.
pub fn rising<T: Real>(values: &[T]) -> smallvec::SmallVec<[usize; 16]> {
    let mut order: smallvec::SmallVec<_> = (0..values.len()).collect();
    order.sort_by(|&i: &usize, &j| values[i].partial_cmp(&values[j]).expect("the values are finite"));
    order
}

/// Leaves the reflections in the matrix's rows, right of the diagonal.
///
/// With `p = τAv` and `w = p - τ(p·v)v / 2`, a reflected matrix is `A - vwᵀ - wvᵀ`. One pass does that for a step and finds
/// the next step's `Av`. It keeps both triangles, so that a column's sum needs no lane of another.
fn tridiagonalise<T: Real>(
    a: &mut Rows<'_, T>,
    diagonal: &mut [T],
    beside: &mut [T],
    taus: &mut [T],
    noise: T,
) -> Result<()> {
    let (n, count) = (diagonal.len(), diagonal.len().div_ceil(STRIP));
    // A strip is its columns of each row, and then its part of `Av`.
    let (mut strips, mut lines) = (Owned::zeros(count, (n + 1) * STRIP)?, Owned::zeros(4, count * STRIP)?);
    let mut strips = strips.rows();
    for strip in 0..count {
        let part = a.block().part(0..n, strip * STRIP..n.min((strip + 1) * STRIP));
        Rows::new(strips.row(strip), n + 1, STRIP).part(0..n, 0..part.extents()[1]).assign(part);
    }
    let [mut v, w, mut next, _] = four(lines.elements());
    for j in 0..n {
        let first = j / STRIP;
        vectorised(
            #[inline(always)]
            || {
                let read = |to: &mut [T], strips: Block<'_, T>, row: usize| {
                    for (strip, part) in to.as_chunks_mut::<STRIP>().0.iter_mut().enumerate().skip(first) {
                        part.copy_from_slice(&strips.row(strip)[row * STRIP..][..STRIP]);
                    }
                };
                if j > 0 {
                    read(w, strips.block(), n);
                    let (w, v, tau) = (&mut w[j..n], &v[j..n], taus[j - 1]);
                    w.iter_mut().for_each(|x| *x = *x * tau);
                    axpy(w, -tau * dot(w, v) / (T::one() + T::one()), v);
                }
                read(next, strips.block(), j);
                axpy(&mut next[j..n], -v[j], &w[j..n]);
                axpy(&mut next[j..n], -w[j], &v[j..n]);
                diagonal[j] = next[j];
                (beside[j], taus[j]) = if j + 1 < n {
                    reflection(&mut next[j + 1..n], |_| noise)
                } else {
                    (T::zero(), T::zero())
                };
            },
        );
        next[..=j].fill(T::zero());
        a.row(j).copy_from_slice(&next[..n]);
        // The first strip's finished columns pass too, and zeros keep them from growing.
        v[j] = T::zero();
        w[..=j].fill(T::zero());
        let (lines, cost) = ([&*v, &*w, &*next], Cost::cycles((n - j) * (n - j) / 2));
        let (live, left) = (&mut strips.part(first..count, 0..(n + 1) * STRIP), count - first);
        if cost.is_worth_sharing() {
            let step = piece_len(left, cost, 1, [1, left]);
            share(live.runs(step, step), cost, &|run, strips| {
                pass(strips, first + run.start, j + 1..n, lines);
                Ok(())
            })?;
        } else {
            pass(live, first, j + 1..n, lines);
        }
        std::mem::swap(&mut v, &mut next);
    }
    Ok(())
}

/// Reflects some rows of the strips from `first` on by `v` and `w`, and adds them up with the weights `next`.
fn pass<T: Real>(
    strips: &mut Rows<'_, T>,
    first: usize,
    rows: std::ops::Range<usize>,
    [v, w, next]: [&[T]; 3],
) {
    vectorised(
        #[inline(always)]
        || {
            for strip in 0..strips.extents()[0] {
                let (own_v, own_w) =
                    (v.as_chunks::<STRIP>().0[first + strip], w.as_chunks::<STRIP>().0[first + strip]);
                let (total, parts) =
                    strips.row(strip).as_chunks_mut::<STRIP>().0.split_last_mut().expect("it has a sum");
                *total = [T::zero(); STRIP];
                for rows in rows.clone().step_by(CHAIN).map(|top| top..rows.end.min(top + CHAIN)) {
                    let mut sum = [T::zero(); STRIP];
                    let weights = v[rows.clone()].iter().zip(&w[rows.clone()]).zip(&next[rows.clone()]);
                    for (part, ((&v, &w), &weight)) in parts[rows].iter_mut().zip(weights) {
                        let mut row = *part;
                        for i in 0..STRIP {
                            row[i] = (-w).mul_add(own_v[i], (-v).mul_add(own_w[i], row[i]));
                            sum[i] = weight.mul_add(row[i], sum[i]);
                        }
                        *part = row;
                    }
                    *total = std::array::from_fn(|i| total[i] + sum[i]);
                }
            }
        },
    );
}

/// Leaves the eigenvalues of a tridiagonal matrix in `d`, in no order, and gives what is kept of their vectors.
fn solve<T: Real>(d: &mut [T], e: &mut [T], kept: Kept) -> Result<Option<Owned<T>>, Fault> {
    let (n, half) = (d.len(), d.len() / 2);
    if n <= SWEPT {
        let mut basis = (kept != Kept::Nothing).then(|| Basis::new(n));
        // Sweeps finish the first rows first, and are more exact if those are the small ones.
        if d[0].abs() > d[n - 1].abs() {
            d.reverse();
            e[..n - 1].reverse();
            basis.iter_mut().for_each(Basis::reverse);
        }
        vectorised(
            #[inline(always)]
            || diagonalise(d, e, &mut basis),
        )?;
        return Ok(basis.map(|basis| kept.of(basis.finish()?)).transpose()?);
    }
    // The matrix is its two halves, less `|link|` at the corners where they meet, plus one of rank one.
    let link = std::mem::replace(&mut e[half - 1], T::zero());
    (d[half - 1], d[half]) = (d[half - 1] - link.abs(), d[half] - link.abs());
    let ((d1, d2), (e1, e2)) = (d.split_at_mut(half), e.split_at_mut(half));
    let [upper, lower] =
        both(n, [(d1, e1), (d2, e2)], |(d, e)| solve(d, e, kept))?.map(|half| half.expect("it is kept"));
    let (side, z) = Side::joined(&upper, &lower, kept, [T::one(), T::one().copysign(link)])?;
    let merge =
        Merge { values: d, z, weight: link.abs().convert(), right: side, left: None, is_singular: false };
    Ok(Some(merge.run()?.0))
}

/// `d` is the diagonal, and `e[i]` lies between `d[i]` and `d[i + 1]`.
#[inline(always)]
fn diagonalise<T: Real>(d: &mut [T], e: &mut [T], basis: &mut Option<Basis<T>>) -> Result<(), Fault> {
    let (n, mut sweeps) = (d.len(), 0..MOST_SWEEPS_EACH * d.len());
    for first in 0..n {
        loop {
            let last = (first..n - 1).find(|&i| is_negligible(e[i], &d[i..], 1)).unwrap_or(n - 1);
            if last == first {
                break;
            }
            sweeps.next().ok_or(Fault::NoResult)?;
            // Wilkinson's shift is the eigenvalue of the first two rows that is nearer to `d[first]`.
            let spread = (d[first + 1] - d[first]) / (e[first] + e[first]);
            let shift = d[first] - e[first] / (spread + rotation(spread, T::one()).2.copysign(spread));
            let (mut c, mut s, mut moved, mut lead) = (T::one(), T::one(), T::zero(), d[last] - shift);
            for i in (first..last).rev() {
                let (bulge, kept) = (s * e[i], c * e[i]);
                (c, s, e[i + 1]) = rotation(lead, bulge);
                let lower = d[i + 1] - moved;
                let mixed = (d[i] - lower) * s + (c + c) * kept;
                (moved, lead) = (s * mixed, c * mixed - kept);
                d[i + 1] = lower + moved;
                Basis::rotate(basis, [i + 1, i], c, s);
            }
            (d[first], e[first], e[last]) = (d[first] - moved, lead, T::zero());
        }
    }
    Ok(())
}
