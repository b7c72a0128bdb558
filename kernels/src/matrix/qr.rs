//! `A = QR` by Householder reflections, on the transpose, in which a column is contiguous.

use abaca_scalar::lanes::Real;

use super::Fault;
use super::reflections::{PANEL, accumulate, reflect, reflect_rows, reflection};
use super::vectors::{largest, vectorised};
use super::views::{Block, Rows};

pub(super) fn qr<T: Real>(a: Block<'_, T>, packed: &mut Rows<'_, T>) -> Result<(), Fault> {
    let ([m, n], mut list) = (a.extents(), a.t().copied()?);
    let elements = list.elements();
    let most = vectorised(
        #[inline(always)]
        || largest(elements),
    );
    if !most.is_finite() {
        return Err(Fault::NoResult);
    }
    let taus = triangularise(&mut list.rows(), &mut packed.part(0..n, m..m + n));
    accumulate(&mut packed.part(0..n, 0..m), list.block(), &taus);
    Ok(())
}

/// Turns a matrix's columns, which are the rows given, into a list of reflections. Writes `Rᵀ`, and returns each `τ`.
pub fn triangularise<T: Real>(columns: &mut Rows<'_, T>, r: &mut Rows<'_, T>) -> Vec<T> {
    let [n, m] = columns.extents();
    let mut taus = vec![T::zero(); n];
    r.fill(T::zero());
    for first in (0..n).step_by(PANEL) {
        let end = n.min(first + PANEL);
        vectorised(
            #[inline(always)]
            || {
                for j in first..end {
                    let (list, mut rest) = columns.split(j);
                    let column = rest.row(0);
                    for earlier in first..j {
                        reflect(&mut column[earlier..], &list.block().row(earlier)[earlier..], taus[earlier]);
                    }
                    r.row(j)[..j].copy_from_slice(&column[..j]);
                    (r[[j, j]], taus[j]) = reflection(&mut column[j..m]);
                }
            },
        );
        let (list, mut rest) = columns.split(end);
        reflect_rows(&mut rest, list.block(), &taus, first..end);
    }
    taus
}
