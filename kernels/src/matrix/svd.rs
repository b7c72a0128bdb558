//! Singular values: QR makes the matrix square, reflections make it bidiagonal, and shifted QR sweeps make that diagonal.

use abaca_scalar::lanes::Real;

use super::Fault;
use super::eigh::{MOST_SWEEPS_EACH, four, negate, rising};
use super::qr::triangularise;
use super::reflections::{accumulate, accumulate_beside, reflect, reflection};
use super::rotations::{Basis, is_negligible, rotation};
use super::vectors::{axpy, first_largest, largest, normalise, vectorised};
use super::views::{Block, Owned, Rows};

/// A shift is only this exact, so sweeps over a tighter cluster of values would add errors and gain nothing.
const SHIFT_ROUNDINGS: u8 = 8;

pub(super) fn svd<T: Real>(a: Block<'_, T>, vectors: bool, packed: &mut Rows<'_, T>) -> Result<(), Fault> {
    let ([m, n], mut columns) = (a.extents(), a.t().copied()?);
    let (scale, mut lefts, mut lines) =
        (normalise(columns.elements())?, Owned::new(n, n)?, Owned::new(4, n)?);
    let tall = (m > n).then(|| triangularise(&mut columns.rows(), &mut lefts.rows()));
    let mut square = if m > n { &lefts } else { &columns }.block().t().copied()?;
    let [diagonal, beside, left_taus, right_taus] = four(lines.elements());
    vectorised(
        #[inline(always)]
        || bidiagonalise(&mut square.rows(), &mut lefts.rows(), [diagonal, beside, left_taus, right_taus]),
    );
    let (mut left, mut right) = (None, None);
    if vectors {
        let start = &mut packed.part(0..n, 1..1 + n);
        accumulate(start, lefts.block(), left_taus);
        left = Some(Basis::new(start.block())?);
        accumulate_beside(start, square.block(), right_taus);
        right = Some(Basis::new(start.block())?);
    }
    Bidiagonal { d: diagonal, e: beside, left: &mut left, right: &mut right }.diagonalise()?;

    beside.iter_mut().zip(&*diagonal).for_each(|(key, value)| *key = -value.abs());
    for (i, number) in rising(beside).into_iter().enumerate() {
        packed[[i, 0]] = diagonal[number].abs() * scale;
        if let (Some(left), Some(right)) = (&mut left, &mut right) {
            let (u, v) = packed.row(i)[1..].split_at_mut(m);
            left.copy_vector(number, &mut u[..n]);
            right.copy_vector(number, v);
            let flips = v[first_largest(v)] < T::zero();
            if flips {
                negate(v);
            }
            if flips != (diagonal[number] < T::zero()) {
                negate(&mut u[..n]);
            }
        }
    }
    if let (true, Some(taus)) = (vectors, tall) {
        let mut q = Owned::new(n, m)?;
        accumulate(&mut q.rows(), columns.block(), &taus);
        let u = packed.block().part(0..n, 1..1 + n).times(q.block())?;
        packed.part(0..n, 1..1 + m).assign(u.block());
    }
    Ok(())
}

/// Leaves the right reflections in the matrix, and the left ones in `lefts`.
#[inline(always)]
fn bidiagonalise<T: Real>(
    a: &mut Rows<'_, T>,
    lefts: &mut Rows<'_, T>,
    [diagonal, beside, left_taus, right_taus]: [&mut [T]; 4],
) {
    let n = diagonal.len();
    for j in 0..n {
        let u = &mut lefts.row(j)[j..];
        for (i, element) in u.iter_mut().enumerate() {
            *element = a[[j + i, j]];
        }
        (diagonal[j], left_taus[j]) = reflection(u);
        if j + 1 == n {
            break;
        }
        // The part of the diagonal that is not yet known holds `uᵀA`.
        let w = &mut diagonal[j + 1..];
        w.fill(T::zero());
        for (i, &weight) in u.iter().enumerate() {
            axpy(w, weight, &a.row(j + i)[j + 1..]);
        }
        let (mut above, mut below) = a.split(j + 1);
        let v = &mut above.row(j)[j + 1..];
        axpy(v, -left_taus[j], w);
        (beside[j], right_taus[j]) = reflection(v);
        for (i, &weight) in u[1..].iter().enumerate() {
            let row = &mut below.row(i)[j + 1..];
            axpy(row, -left_taus[j] * weight, w);
            reflect(row, v, right_taus[j]);
        }
    }
    beside[n - 1] = T::zero();
}

/// `d` is the diagonal, and `e[i]` is right of `d[i]`.
struct Bidiagonal<'a, T> {
    d: &'a mut [T],
    e: &'a mut [T],
    left: &'a mut Option<Basis<T>>,
    right: &'a mut Option<Basis<T>>,
}

impl<T: Real> Bidiagonal<'_, T> {
    fn diagonalise(&mut self) -> Result<(), Fault> {
        let (mut last, mut sweeps) = (self.d.len() - 1, 0..MOST_SWEEPS_EACH * self.d.len());
        let lost = largest(self.d).max(largest(self.e)) * T::epsilon() / (T::one() + T::one());
        while last > 0 {
            let first = (0..last)
                .rfind(|&i| is_negligible(self.e[i], &self.d[i..], SHIFT_ROUNDINGS))
                .map_or(0, |i| i + 1);
            if first > 0 {
                self.e[first - 1] = T::zero();
            }
            if first == last {
                last -= 1;
                continue;
            }
            sweeps.next().ok_or(Fault::NoResult)?;
            // A sweep cannot pass a zero on the diagonal, but the matrix can be split there.
            match (first..=last).find(|&i| self.d[i].abs() <= lost) {
                Some(zero) if zero < last => self.clear_row(zero, last),
                Some(_) => self.clear_column(first, last),
                None => self.sweep(first, last),
            }
        }
        Ok(())
    }

    fn clear_row(&mut self, zero: usize, last: usize) {
        let Self { d, e, left, .. } = self;
        let mut bulge = std::mem::replace(&mut e[zero], T::zero());
        d[zero] = T::zero();
        for i in zero + 1..=last {
            let (c, s, r) = rotation(d[i], bulge);
            (d[i], bulge, e[i]) = (r, -s * e[i], c * e[i]);
            Basis::rotate(left, [i, zero], c, s);
        }
    }

    fn clear_column(&mut self, first: usize, last: usize) {
        let Self { d, e, right, .. } = self;
        let mut bulge = std::mem::replace(&mut e[last - 1], T::zero());
        d[last] = T::zero();
        for i in (first..last).rev() {
            let (c, s, r) = rotation(d[i], bulge);
            d[i] = r;
            if i > first {
                (bulge, e[i - 1]) = (-s * e[i - 1], c * e[i - 1]);
            }
            Basis::rotate(right, [i, last], c, s);
        }
    }

    /// One implicit QR step, shifted by the lesser singular value of the last two rows.
    fn sweep(&mut self, first: usize, last: usize) {
        let Self { d, e, left, right } = self;
        let (top, corner, bottom) = (d[last - 1].abs(), e[last - 1], d[last].abs());
        let shift =
            (top + top) * bottom / (rotation(top + bottom, corner).2 + rotation(top - bottom, corner).2);
        let (mut lead, mut bulge) =
            ((d[first].abs() - shift) * (T::one().copysign(d[first]) + shift / d[first]), e[first]);
        for i in first..last {
            let (c, s, r) = rotation(lead, bulge);
            if i > first {
                e[i - 1] = r;
            }
            (lead, e[i], bulge, d[i + 1]) =
                (c * d[i] + s * e[i], c * e[i] - s * d[i], s * d[i + 1], c * d[i + 1]);
            Basis::rotate(right, [i, i + 1], c, s);
            let (c, s, r) = rotation(lead, bulge);
            (d[i], lead, d[i + 1]) = (r, c * e[i] + s * d[i + 1], c * d[i + 1] - s * e[i]);
            (bulge, e[i + 1]) = (s * e[i + 1], c * e[i + 1]);
            Basis::rotate(left, [i, i + 1], c, s);
        }
        e[last - 1] = lead;
    }
}
