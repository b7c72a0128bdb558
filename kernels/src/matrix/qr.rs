//! `A = QR` by Householder reflections, on the transpose, in which a column is contiguous.

use std::sync::Mutex;

use abaca_scalar::lanes::{Job, Lanes, Real, Simd, dispatch};
use abaca_threads::Cost;

use super::Fault;
use super::across::{Across, LONGEST};
use super::reflections::{PANEL, Panel, reflect, reflect_back, reflection, shared_rows};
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
        share(rest.runs(PANEL, piece_len(n - first, cost, 1, shared_rows())), cost, &|run, rows| {
            panels.last().map_or(Ok(()), |panel| panel.apply(rows, list, &taus, false))?;
            if run.start == 0 {
                let (r, made) = &mut *next.lock().expect("one share makes the panel");
                let own = dispatch(FactorPanel {
                    columns: rows.part(0..run.len(), 0..m),
                    first,
                    r: r.part(0..n, 0..n),
                    noise,
                });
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

/// Makes reflections of the columns from `first` on, which the earlier panels have been applied to, and gives each `τ`.
struct FactorPanel<'a, T> {
    columns: Rows<'a, T>,
    first: usize,
    r: Rows<'a, T>,
    noise: Noise<'a, T>,
}

impl<T: Real> Job for FactorPanel<'_, T> {
    type Output = Vec<T>;

    #[inline(always)]
    fn run<S: Simd>(self) -> Vec<T> {
        let (Self { mut columns, first, mut r, noise }, lanes) = (self, <T::Vector<S>>::LANES);
        let ([count, len], mut across) = (columns.extents(), Across::<T::Vector<S>>::new());
        let (mut taus, is_short) = (vec![T::zero(); count], len - first <= LONGEST);
        for i in 0..count {
            let ((list, mut rest), j) = (columns.split(i), first + i);
            // Short columns go a vector at a time, and then all but the first lack only the last reflection.
            let done = if is_short && i % lanes > 0 { i - 1 } else { 0 };
            if is_short && i % lanes == 0 {
                across.carry::<true>(&mut rest.part(0..lanes.min(count - i), first..len));
            }
            let column = rest.row(0);
            for (earlier, &tau) in taus[..i].iter().enumerate().skip(done) {
                let v = &list.block().row(earlier)[first + earlier..];
                if is_short {
                    across.reflect(v, tau)
                } else {
                    reflect(&mut column[first + earlier..], v, tau)
                }
            }
            if is_short {
                across.copy_lane(i % lanes, &mut column[first..]);
            }
            r.row(j)[..j].copy_from_slice(&column[..j]);
            column[..j].fill(T::zero());
            (r[[j, j]], taus[i]) = reflection(&mut column[j..], |below| noise([j + below, j]));
        }
        taus
    }
}
