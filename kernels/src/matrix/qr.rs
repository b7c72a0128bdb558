//! `A = QR` by Householder reflections, on the transpose, in which a column is contiguous.

use std::sync::Mutex;

use abaca_scalar::lanes::Real;
use abaca_threads::Cost;

use super::Fault;
use super::reflections::{PANEL, Panel, SHARED_ROWS, reflect, reflect_back, reflection};
use super::vectors::{largest, vectorised};
use super::views::{Block, Rows, piece_len, share};
use crate::Result;

pub(super) fn qr<T: Real>(a: Block<'_, T>, packed: &mut Rows<'_, T>) -> Result<(), Fault> {
    let ([m, _], mut list) = (a.extents(), a.t().copied()?);
    let elements = list.elements();
    let most = vectorised(
        #[inline(always)]
        || largest(elements),
    );
    if !most.is_finite() {
        return Err(Fault::NoResult);
    }
    let (mut q, mut r) = packed.split_columns(m);
    // Measured by each element's own first size, small rows are never noise.
    let noise = |position| a[position].abs() * T::epsilon() * T::epsilon();
    let (taus, panels) = triangularise(&mut list.rows(), &mut r, &noise)?;
    q.make_identity();
    Ok(reflect_back(&mut q, (list.block(), &taus, &panels), true)?)
}

/// For a row and a column of a matrix, the bound that [`reflection`] takes.
type Noise<'a, T> = &'a (dyn Fn([usize; 2]) -> T + Sync);

/// Turns a matrix's columns, which are the rows given, into a list of reflections. Writes `Rᵀ`, and returns each `τ` and
/// the panels. One thread makes the next panel while the others apply this one to the later columns.
pub fn triangularise<T: Real>(
    columns: &mut Rows<'_, T>,
    r: &mut Rows<'_, T>,
    noise: Noise<'_, T>,
) -> Result<(Vec<T>, Vec<Panel<T>>)> {
    let ([n, m], mut taus, mut panels) = (columns.extents(), Vec::new(), Vec::<Panel<T>>::new());
    r.fill(T::zero());
    for first in (0..n).step_by(PANEL) {
        let (list, mut rest) = columns.split(first);
        let (list, next) = (list.block(), Mutex::new((r.part(0..n, 0..n), None)));
        let cost = Cost::cycles((n - first) * m * PANEL / 4);
        share(rest.runs(PANEL, piece_len(n - first, cost, 1, SHARED_ROWS)), cost, &|run, rows| {
            panels.last().map_or(Ok(()), |panel| panel.apply(rows, list, &taus, false))?;
            if run.start == 0 {
                let (r, made) = &mut *next.lock().expect("one share makes the panel");
                let own = factor_panel(rows, first, r, noise);
                *made = Some((Panel::new(rows.block(), &own, first..first + run.end, n)?, own));
            }
            Ok(())
        })?;
        let (panel, own) =
            next.into_inner().ok().and_then(|next| next.1).expect("the first share made a panel");
        taus.extend(own);
        panels.push(panel);
    }
    Ok((taus, panels))
}

/// Makes reflections of the columns from `first` on, which the earlier panels have been applied to.
fn factor_panel<T: Real>(
    columns: &mut Rows<'_, T>,
    first: usize,
    r: &mut Rows<'_, T>,
    noise: Noise<'_, T>,
) -> Vec<T> {
    let mut taus = vec![T::zero(); columns.extents()[0]];
    vectorised(
        #[inline(always)]
        || {
            for i in 0..taus.len() {
                let ((list, mut rest), j) = (columns.split(i), first + i);
                let column = rest.row(0);
                for (earlier, &tau) in taus[..i].iter().enumerate() {
                    reflect(
                        &mut column[first + earlier..],
                        &list.block().row(earlier)[first + earlier..],
                        tau,
                    );
                }
                r.row(j)[..j].copy_from_slice(&column[..j]);
                column[..j].fill(T::zero());
                (r[[j, j]], taus[i]) = reflection(&mut column[j..], |below| noise([j + below, j]));
            }
        },
    );
    taus
}
