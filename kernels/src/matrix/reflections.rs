//! Householder reflections, `I - τvvᵀ`. A list of them is a matrix whose row `j` is its `v`, with zeros before the diagonal.

use std::ops::Range;
use std::sync::OnceLock;

use abaca_scalar::lanes::{Job, Lanes, Real, Simd, dispatch};
use abaca_threads::{Cost, Team};

use super::across::{Across, LONGEST};
use super::update::{negated_product, subtract_serially, tile_rows};
use super::vectors::{STRIPES, axpy, divide, dot, folded, norm, tiny};
use super::views::{Block, Owned, Rows, piece_len, share};
use crate::Result;

/// This many reflections are applied as one.
pub const PANEL: usize = 16;
/// Reflections of fewer elements are applied one by one, since products would take longer to start than they save.
const SHORTEST_BLOCKED: usize = 48;

/// The fewest rows that a thread takes at a time, and the most.
pub fn shared_rows() -> [usize; 2] {
    [tile_rows(), 24]
}

/// Turns `x` into the `v` of the reflection that takes it to a multiple of the first axis. Returns that multiple and `τ`.
/// If no later element is over the bound that `noise` gives for its position, they count as zeros: the columns of a
/// singular matrix fade into noise, and reflecting that would only add errors.
#[inline(always)]
pub fn reflection<T: Real>(x: &mut [T], noise: impl Fn(usize) -> T) -> (T, T) {
    if (1..x.len()).all(|i| x[i].abs() <= noise(i)) {
        x[1..].fill(T::zero());
        return (std::mem::replace(&mut x[0], T::one()), T::zero());
    }
    let (mut rest, mut scale) = (norm(&x[1..]), T::one());
    // Subnormals have too few digits for an orthogonal reflection.
    if rest.max(x[0].abs()) < tiny() {
        scale = tiny();
        divide(x, scale);
        rest = norm(&x[1..]);
    }
    let first = std::mem::replace(&mut x[0], T::one());
    let multiple = -norm(&[first, rest]).copysign(first);
    divide(&mut x[1..], first - multiple);
    // Any error in `τ = 2 / vᵀv` makes the reflection stretch what it reflects, so a step of Newton's method rounds it once.
    let (two, (length, lost)) = (T::one() + T::one(), squared_length(x));
    let tau = two / (length + lost);
    let miss = (-tau).mul_add(lost, (-tau).mul_add(length, two));
    (multiple * scale, miss.mul_add(tau / two, tau))
}

/// `vᵀv` as a sum of two. It is at most 2, so chains that start at 4 round to one unit, and what they lose is known.
#[inline(always)]
fn squared_length<T: Real>(v: &[T]) -> (T, T) {
    let (start, (rounds, rest)) = (T::from_f64(4.0), v.as_chunks::<STRIPES>());
    let (mut sums, mut lost, mut last) = ([start; STRIPES], [T::zero(); STRIPES], [T::zero(); STRIPES]);
    last[..rest.len()].copy_from_slice(rest);
    for round in rounds.iter().chain([&last]) {
        for i in 0..STRIPES {
            let sum = round[i].mul_add(round[i], sums[i]);
            (sums[i], lost[i]) = (sum, lost[i] + round[i].mul_add(round[i], sums[i] - sum));
        }
    }
    (folded(sums.map(|sum| sum - start)), folded(lost))
}

#[inline(always)]
pub fn reflect<T: Real>(x: &mut [T], v: &[T], tau: T) {
    axpy(x, -tau * dot(x, v), v);
}

/// Some neighbours of a list, whose product is `I - VᵀTV`.
pub struct Panel<T> {
    span: Range<usize>,
    /// `Vᵀ` and the upper `-T`, unless the reflections are applied one by one.
    blocked: Option<[Owned<T>; 2]>,
}

impl<T: Real> Panel<T> {
    /// `own` is the rows of the list in `span`, and `taus` are theirs. There are `count` rows in the whole list.
    pub fn new(own: Block<'_, T>, taus: &[T], span: Range<usize>, count: usize) -> Result<Self> {
        let [k, len] = own.extents();
        if len - span.start < SHORTEST_BLOCKED || count <= PANEL {
            return Ok(Self { span, blocked: None });
        }
        let v = own.part(0..k, span.start..len);
        let (columns, mut t) = (v.t().copied()?, Owned::zeros(k, k)?);
        let gram = negated_product(v, columns.block())?;
        for i in 0..k {
            let row = &mut t.elements()[i * k..][..k];
            row[i] = -taus[i];
            for j in i + 1..k {
                row[j] = taus[j] * (i..j).fold(T::zero(), |sum, e| sum + row[e] * gram.block()[[j, e]]);
            }
        }
        Ok(Self { span, blocked: Some([columns, t]) })
    }

    /// Reflects each row by the first and on to the last, or else in `reverse`.
    pub fn apply(&self, rows: &mut Rows<'_, T>, list: Block<'_, T>, taus: &[T], reverse: bool) -> Result<()> {
        let ([count, len], Range { start, end }) = (rows.extents(), self.span.clone());
        let Some([columns, t]) = &self.blocked else {
            dispatch(OneByOne {
                rows: rows.part(0..count, start..len),
                list: list.part(start..end, start..len),
                taus: &taus[start..end],
                reverse,
            });
            return Ok(());
        };
        let rows = &mut rows.part(0..count, start..len);
        let dots = negated_product(rows.block(), columns.block())?;
        let weights = dots.block().times(if reverse { t.block().t() } else { t.block() })?;
        subtract_serially(rows, weights.block(), list.part(start..end, start..len))
    }
}

/// Applies each reflection of a list to each row.
struct OneByOne<'a, T> {
    rows: Rows<'a, T>,
    list: Block<'a, T>,
    taus: &'a [T],
    reverse: bool,
}

impl<T: Real> Job for OneByOne<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let (Self { mut rows, list, taus, reverse }, lanes) = (self, <T::Vector<S>>::LANES);
        let [count, len] = rows.extents();
        let order = (0..taus.len()).map(|step| if reverse { taus.len() - 1 - step } else { step });
        if len > LONGEST || count < 2 {
            for j in order {
                for i in 0..count {
                    reflect(&mut rows.row(i)[j..], &list.row(j)[j..], taus[j]);
                }
            }
            return;
        }
        let mut across = Across::<T::Vector<S>>::new();
        for first in (0..count).step_by(lanes) {
            let group = &mut rows.part(first..count.min(first + lanes), 0..len);
            across.carry::<true>(group);
            for j in order.clone() {
                across.reflect(&list.row(j)[j..], taus[j]);
            }
            across.carry::<false>(group);
        }
    }
}

/// The panels of a whole list.
pub fn panels<T: Real>(list: Block<'_, T>, taus: &[T]) -> Result<Vec<Panel<T>>> {
    let (count, len) = (taus.len(), list.extents()[1]);
    let panels: Vec<_> = (0..count.div_ceil(PANEL)).map(|_| OnceLock::new()).collect();
    Team::of_at_most(panels.len(), Cost::cycles(count * len * PANEL / 4)).try_run(
        panels.len(),
        |number| {
            let span = number * PANEL..count.min((number + 1) * PANEL);
            let panel = Panel::new(list.part(span.clone(), 0..len), &taus[span.clone()], span, count)?;
            panels[number].get_or_init(|| panel);
            Result::<()>::Ok(())
        },
    )?;
    Ok(panels.into_iter().filter_map(OnceLock::into_inner).collect())
}

/// Multiplies each row, as a column, by the product of a list's reflections. If the rows `are_axes`, the reflections after
/// a row's own leave it alone.
pub fn reflect_back<T: Real>(
    rows: &mut Rows<'_, T>,
    (list, taus, panels): (Block<'_, T>, &[T], &[Panel<T>]),
    are_axes: bool,
) -> Result<()> {
    let [count, len] = rows.extents();
    let cost = Cost::cycles(count * len * taus.len() / 4);
    let step = piece_len(count, cost, 2, shared_rows());
    let mut runs = rows.runs(step, step);
    runs.reverse();
    share(runs, cost, &|run, rows| {
        for panel in panels.iter().rev().filter(|panel| !are_axes || panel.span.start < run.end) {
            let first = if are_axes { panel.span.start.saturating_sub(run.start) } else { 0 };
            panel.apply(&mut rows.part(first..run.len(), 0..len), list, taus, true)?;
        }
        Ok(())
    })
}

/// [`reflect_back`], for a square of reflections that leave the first axis alone and start right of the diagonal.
pub fn reflect_back_beside<T: Real>(rows: &mut Rows<'_, T>, list: Block<'_, T>, taus: &[T]) -> Result<()> {
    let [count, n] = rows.extents();
    let (list, taus) = (list.part(0..n - 1, 1..n), &taus[..n - 1]);
    reflect_back(&mut rows.part(0..count, 1..n), (list, taus, &panels(list, taus)?), false)
}
