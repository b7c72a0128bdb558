//! Singular values. QR makes the matrix square, and reflections make it bidiagonal. That is cut in halves down to leaves, which
//! shifted QR sweeps make diagonal, and the halves' solutions are merged.

use abaca_scalar::lanes::Real;

use super::Fault;
use super::bidiagonal::bidiagonalise;
use super::eigh::{MOST_SWEEPS_EACH, four, leads_negative, negate, rising};
use super::merge::{Kept, Merge, Side, both};
use super::qr::triangularise;
use super::reflections::{panels, reflect_back, reflect_back_beside};
use super::rotations::{Basis, SWEPT, is_negligible, rotation};
use super::vectors::{STRIPES, largest, noise, normalise, vectorised};
use super::views::{Block, Owned, Rows};

/// A shift is only this exact, so sweeps over a tighter cluster of values would add errors and gain nothing.
const SHIFT_ROUNDINGS: u8 = 8;

pub(super) fn svd<T: Real>(a: Block<'_, T>, vectors: bool, packed: &mut Rows<'_, T>) -> Result<(), Fault> {
    let ([m, n], mut columns) = (a.extents(), a.t().copied()?);
    let (scale, mut lefts, mut lines) =
        (normalise(columns.elements())?, Owned::new(n, n)?, Owned::new(4, n)?);
    let noise = noise(columns.elements());
    let tall =
        (m > n).then(|| triangularise(&mut columns.rows(), &mut lefts.rows(), &|_| noise)).transpose()?;
    let mut square = Owned::zeros(n, n.next_multiple_of(STRIPES))?;
    square.rows().part(0..n, 0..n).assign(if m > n { &lefts } else { &columns }.block().t());
    let [diagonal, beside, left_taus, right_taus] = four(lines.elements());
    bidiagonalise(&mut square.rows(), &mut lefts.rows(), [diagonal, beside, left_taus, right_taus], noise)?;
    let [left, right] = solve(diagonal, beside, false, Kept::at_top(vectors, n + 1))?;

    beside.iter_mut().zip(&*diagonal).for_each(|(key, value)| *key = -*value);
    for (i, number) in rising(beside).into_iter().enumerate() {
        packed[[i, 0]] = diagonal[number] * scale;
        if let (Some(left), Some(right)) = (&left, &right) {
            let (u, v) = packed.row(i)[1..].split_at_mut(m);
            u[..n].copy_from_slice(left.block().row(number));
            u[n..].fill(T::zero());
            v.copy_from_slice(right.block().row(number));
        }
    }
    if !vectors {
        return Ok(());
    }
    let mut both = packed.part(0..n, 1..1 + m + n);
    let (mut u, mut v) = both.split_columns(m);
    reflect_back_beside(&mut v, square.block(), right_taus)?;
    reflect_back(
        &mut u.part(0..n, 0..n),
        (lefts.block(), left_taus, &panels(lefts.block(), left_taus)?),
        false,
    )?;
    for i in 0..n {
        if leads_negative(v.row(i)) {
            negate(v.row(i));
            negate(&mut u.row(i)[..n]);
        }
    }
    Ok(tall.map_or(Ok(()), |(taus, panels)| reflect_back(&mut u, (columns.block(), &taus, &panels), false))?)
}

/// Leaves the singular values of a bidiagonal matrix in `d`, in no order, and gives what is kept of the left and right
/// vectors. If it `is_wide` it has one more column, which holds the last of `e`, and the last right vector is its null one.
fn solve<T: Real>(
    d: &mut [T],
    e: &mut [T],
    is_wide: bool,
    kept: Kept,
) -> Result<[Option<Owned<T>>; 2], Fault> {
    let (n, half) = (d.len(), d.len() / 2);
    if n < SWEPT {
        return leaf(d, e, is_wide, kept);
    }
    // The middle row links a wide upper half to a lower half.
    let (link, (d1, d2), (e1, e2)) = ([d[half], e[half]], d.split_at_mut(half), e.split_at_mut(half));
    let halves = [(d1, e1, true), (&mut d2[1..], &mut e2[1..], is_wide)];
    let [[u1, v1], [u2, v2]] = both(n, halves, |(d, e, is_wide)| solve(d, e, is_wide, kept))?;
    let [v1, v2] = [v1, v2].map(|v| v.expect("a half keeps its right vectors' ends"));
    let (mut right, mut z) = Side::joined(&v1, &v2, kept, link)?;
    d[half] = T::zero();
    if is_wide {
        // One mix of the halves' null vectors stays null, and the other takes all that the middle row gives both.
        let (c, s, r) = rotation(z[half], z[n]);
        right.rotate([half, n], c, s);
        z[half] = r;
        z.pop();
    }
    let left = u1.zip(u2).map(|(u1, u2)| Side::around_one(&u1, &u2)).transpose()?;
    let (right, left) = Merge { values: d, z, weight: 1.0, right, left, is_singular: true }.run()?;
    Ok([left, Some(right)])
}

fn leaf<T: Real>(d: &mut [T], e: &[T], is_wide: bool, kept: Kept) -> Result<[Option<Owned<T>>; 2], Fault> {
    let (n, mut lines) = (d.len(), [[T::zero(); SWEPT]; 2]);
    let mut left = (kept == Kept::All).then(|| Basis::new(n));
    let mut right = (kept != Kept::Nothing).then(|| Basis::new(n + usize::from(is_wide)));
    let [diagonal, beside] = &mut lines;
    diagonal[..n].copy_from_slice(d);
    beside[..n].copy_from_slice(e);
    vectorised(
        #[inline(always)]
        || {
            let mut matrix = Bidiagonal { d: diagonal, e: beside, left: &mut left, right: &mut right };
            if is_wide {
                matrix.clear_column(0, n);
            }
            matrix.diagonalise(n)
        },
    )?;
    let (mut left, right) =
        (left.map(Basis::finish).transpose()?, right.map(|basis| kept.of(basis.finish()?)));
    for (i, value) in d.iter_mut().enumerate() {
        *value = diagonal[i].abs();
        if let Some(left) = left.as_mut().filter(|_| diagonal[i] < T::zero()) {
            negate(left.rows().row(i));
        }
    }
    Ok([left, right.transpose()?])
}

/// `d` is the diagonal, and `e[i]` is right of `d[i]`.
struct Bidiagonal<'a, T> {
    d: &'a mut [T],
    e: &'a mut [T],
    left: &'a mut Option<Basis<T>>,
    right: &'a mut Option<Basis<T>>,
}

impl<T: Real> Bidiagonal<'_, T> {
    /// Of the first `n` rows and columns.
    #[inline(always)]
    fn diagonalise(&mut self, n: usize) -> Result<(), Fault> {
        let (mut last, mut sweeps) = (n - 1, 0..MOST_SWEEPS_EACH * n);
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

    #[inline(always)]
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

    #[inline(always)]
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
    #[inline(always)]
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
