//! The symmetric eigenproblem: reflections make the matrix tridiagonal, and shifted QL sweeps make that diagonal.

use abaca_scalar::lanes::Real;

use super::Fault;
use super::reflections::{accumulate_beside, reflection};
use super::rotations::{Basis, is_negligible, rotation};
use super::vectors::{axpy, dot, first_largest, normalise, vectorised};
use super::views::{Block, Owned, Rows};

/// A value takes about two sweeps. This many for each means that something is wrong, and nothing may hang.
pub const MOST_SWEEPS_EACH: usize = 60;

pub(super) fn eigh<T: Real>(a: Block<'_, T>, vectors: bool, packed: &mut Rows<'_, T>) -> Result<(), Fault> {
    let ([n, _], mut list) = (a.extents(), a.copied()?);
    (0..n).for_each(|i| list.rows().row(i)[..i].fill(T::zero()));
    let (scale, mut lines) = (normalise(list.elements())?, Owned::new(4, n)?);
    let [diagonal, beside, taus, scratch] = four(lines.elements());
    vectorised(
        #[inline(always)]
        || tridiagonalise(&mut list.rows(), diagonal, beside, taus, scratch),
    );
    let mut basis = None;
    if vectors {
        let start = &mut packed.part(0..n, 1..1 + n);
        accumulate_beside(start, list.block(), taus);
        basis = Some(Basis::new(start.block())?);
    }
    diagonalise(diagonal, beside, &mut basis)?;
    for (i, number) in rising(diagonal).into_iter().enumerate() {
        let (value, vector) = packed.row(i).split_at_mut(1);
        value[0] = diagonal[number] * scale;
        if let Some(basis) = &mut basis {
            basis.copy_vector(number, vector);
            if vector[first_largest(vector)] < T::zero() {
                negate(vector);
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

pub fn negate<T: Real>(vector: &mut [T]) {
    vector.iter_mut().for_each(|x| *x = -*x);
}

/// The positions that sort finite values, with equal ones in their order.
pub fn rising<T: Real>(values: &[T]) -> smallvec::SmallVec<[usize; 16]> {
    let mut order: smallvec::SmallVec<_> = (0..values.len()).collect();
    order.sort_by(|&i: &usize, &j| values[i].partial_cmp(&values[j]).expect("the values are finite"));
    order
}

/// Reads the upper triangle, and leaves the reflections there.
#[inline(always)]
fn tridiagonalise<T: Real>(
    a: &mut Rows<'_, T>,
    diagonal: &mut [T],
    beside: &mut [T],
    taus: &mut [T],
    scratch: &mut [T],
) {
    let n = diagonal.len();
    for j in 0..n - 1 {
        let (mut above, mut below) = a.split(j + 1);
        let (v, w) = (&mut above.row(j)[j + 1..], &mut scratch[j + 1..]);
        (beside[j], taus[j]) = reflection(v);
        // With `p = τAv` and `w = p - τ(p·v)v / 2`, the reflected matrix is `A - vwᵀ - wvᵀ`.
        w.fill(T::zero());
        for i in 0..v.len() {
            let row = &below.row(i)[j + 1 + i..];
            w[i] = (w[i] + dot(row, &v[i..])) * taus[j];
            axpy(&mut w[i + 1..], v[i], &row[1..]);
        }
        axpy(w, -taus[j] * dot(w, v) / (T::one() + T::one()), v);
        for i in 0..v.len() {
            let (first, second) = (-v[i], -w[i]);
            for ((x, &v), &w) in below.row(i)[j + 1 + i..].iter_mut().zip(&v[i..]).zip(&w[i..]) {
                *x = second.mul_add(v, first.mul_add(w, *x));
            }
        }
    }
    beside[n - 1] = T::zero();
    for (i, element) in diagonal.iter_mut().enumerate() {
        *element = a[[i, i]];
    }
}

/// `d` is the diagonal, and `e[i]` lies between `d[i]` and `d[i + 1]`.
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
