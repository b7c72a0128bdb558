//! Folds, scans and their parallel forms, along the last axis.

use abaca_program::lower;
use abaca_shape::Index;

use super::lanes::{each, joined, like_elements, narrowed, reshaped};
use super::{Delayed, planned};
use crate::error::ensure;
use crate::parameters::{check_alike, refilled};
use crate::transform::{Traced, scanned};
use crate::{AnyTensor, Parameters, Recorder, Result, Tensors};

/// A long fiber is reduced in subtrees of this many elements, each within the cache.
const SUBTREE: usize = 2048;

/// One row of the sources, on its way through a sequential fold.
struct Row<'a, E> {
    element: &'a Traced<E>,
    sources: Vec<AnyTensor>,
    len: usize,
}

impl<E: Parameters> Row<'_, E> {
    /// The last state, and what `step` gives beside each state.
    fn run<S: Parameters, Y: Parameters>(
        &self,
        state: S,
        backward: bool,
        step: impl FnOnce(S, E) -> Result<(S, Y)>,
    ) -> Result<(S, Y)> {
        let step = |state, scalars| step(state, self.element.call(scalars)?);
        scanned(state, &self.sources, like_elements(&self.sources, 1)?, self.len, backward, step)
    }

    /// Takes off the first element, or the last.
    fn split_off(&mut self, last: bool) -> Result<E> {
        let taken = narrowed(&self.sources, 0, if last { self.len - 1 } else { 0 }, 1)?;
        self.len -= 1;
        self.sources = narrowed(&self.sources, 0, usize::from(!last), self.len)?;
        self.element.call(reshaped(&taken, 1, &[])?)
    }

    /// The state before each step, and the last.
    fn states<S: Parameters>(
        &self,
        seed: S,
        backward: bool,
        step: impl FnOnce(S, E) -> Result<S>,
    ) -> Result<(S, S)> {
        let (total, before) = self.run(seed, backward, |state, x| Ok((step(state.clone(), x)?, state)))?;
        Ok((before, total))
    }

    /// Every state from the seed on, in the order of the row.
    fn all_states<S: Parameters>(
        &self,
        seed: S,
        backward: bool,
        step: impl FnOnce(S, E) -> Result<S>,
    ) -> Result<S> {
        let (before, total) = self.states(seed, backward, step)?;
        let (rows, last) = (before.tensors(), reshaped(&total.tensors(), 0, &[1])?);
        Ok(refilled(before, if backward { joined(last, rows, 0) } else { joined(rows, last, 0) }?))
    }
}

impl<E: Parameters> Delayed<E> {
    /// The other axes, and the extent of the last.
    pub(super) fn last_axis(&self, operation: &str, least: usize) -> Result<(&[usize], usize)> {
        let split = self.shape.split_last().filter(|&(&len, _)| len >= least);
        ensure!(
            shapes: split.is_some(),
            operation,
            "shape {} has no last axis of at least {least} elements",
            self.shape
        );
        Ok(split.map_or((&[], 0), |(&len, cells)| (cells, len)))
    }

    /// `function` of each row of at least `least` elements, with lanes across the rows.
    fn by_rows<R: Parameters>(
        &self,
        operation: &str,
        least: usize,
        function: impl FnOnce(Row<'_, E>) -> Result<R>,
    ) -> Result<R> {
        let (cells, len) = self.last_axis(operation, least)?;
        planned(|| {
            let sources = self.sources.replay()?;
            let row = Recorder::repeating("fold")
                .trace(&like_elements(&sources, cells.len())?, |sources| {
                    function(Row { element: &self.element, sources, len })
                })?;
            each(&row, sources, cells)
        })
    }

    /// Folds each row from the left, in order: `step(step(seed, x0), x1)` and so on. The state need not
    /// have the element's type. Lanes run across the rows, so for one long row prefer [`reduce`](Self::reduce).
    ///
    /// # Errors
    /// Those of `step` and of [`compute`](Self::compute); or if the array has no axis, or `step` changes
    /// the state's types. The other folds and scans fail likewise.
    pub fn fold<S: Parameters>(&self, seed: S, step: impl FnOnce(S, E) -> Result<S>) -> Result<S> {
        self.by_rows("fold", 0, |row| Ok(row.run(seed, false, |state, x| Ok((step(state, x)?, ())))?.0))
    }

    /// [`fold`](Self::fold) from each row's first element.
    ///
    /// # Errors
    /// If the rows are empty.
    pub fn fold1(&self, step: impl FnOnce(E, E) -> Result<E>) -> Result<E> {
        self.by_rows("fold1", 1, |mut row| {
            let first = row.split_off(false)?;
            Ok(row.run(first, false, |state, x| Ok((step(state, x)?, ())))?.0)
        })
    }

    /// The seed and every state of [`fold`](Self::fold): one more than the row has elements.
    ///
    /// # Errors
    /// As for `fold`.
    pub fn scan_left<S: Parameters>(&self, seed: S, step: impl FnOnce(S, E) -> Result<S>) -> Result<S> {
        self.by_rows("scan_left", 0, |row| row.all_states(seed, false, step))
    }

    /// Every state of [`fold1`](Self::fold1): as many as the row has elements, which may be none.
    ///
    /// # Errors
    /// As for `fold`.
    pub fn scan_left1(&self, step: impl FnOnce(E, E) -> Result<E>) -> Result<E> {
        self.scan_unseeded("scan_left1", false, step)
    }

    /// The state before each element, and apart from those the total.
    ///
    /// # Errors
    /// As for `fold`.
    pub fn scan_left_with_total<S: Parameters>(
        &self,
        seed: S,
        step: impl FnOnce(S, E) -> Result<S>,
    ) -> Result<(S, S)> {
        self.by_rows("scan_left_with_total", 0, |row| row.states(seed, false, step))
    }

    /// [`scan_left`](Self::scan_left) from the right: `step(x, state)`, with the seed last in the result.
    ///
    /// # Errors
    /// As for `fold`.
    pub fn scan_right<S: Parameters>(&self, seed: S, step: impl FnOnce(E, S) -> Result<S>) -> Result<S> {
        self.by_rows("scan_right", 0, |row| row.all_states(seed, true, |state, x| step(x, state)))
    }

    /// [`scan_left1`](Self::scan_left1) from the right: `step(x, state)`.
    ///
    /// # Errors
    /// As for `fold`.
    pub fn scan_right1(&self, step: impl FnOnce(E, E) -> Result<E>) -> Result<E> {
        self.scan_unseeded("scan_right1", true, |state, x| step(x, state))
    }

    /// [`scan_left_with_total`](Self::scan_left_with_total) from the right: `step(x, state)`.
    ///
    /// # Errors
    /// As for `fold`.
    pub fn scan_right_with_total<S: Parameters>(
        &self,
        seed: S,
        step: impl FnOnce(E, S) -> Result<S>,
    ) -> Result<(S, S)> {
        self.by_rows("scan_right_with_total", 0, |row| row.states(seed, true, |state, x| step(x, state)))
    }

    fn scan_unseeded(
        &self,
        operation: &str,
        backward: bool,
        step: impl FnOnce(E, E) -> Result<E>,
    ) -> Result<E> {
        if self.last_axis(operation, 0)?.1 == 0 {
            return self.compute();
        }
        self.by_rows(operation, 1, |mut row| {
            let first = row.split_off(backward)?;
            row.all_states(first, backward, step)
        })
    }

    /// Combines each row with an associative operator, which need not commute, on all threads. Neighbours
    /// are paired level by level, an odd last one moving up as it is. The seed is then applied once, on
    /// the left.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// // Composes the maps x ↦ ax + b, from the first to the last.
    /// let maps = Tensor::from([2, 3, 4]).delay().zip_with(&Tensor::from([1, 0, 5]).delay(), |a, b| Ok((a, b)))?;
    /// let (a, b) = maps.reduce((Tensor::scalar(1), Tensor::scalar(0)), |(a, b), (c, d)| Ok((a * &c, b * c + d)))?;
    /// assert_eq!((a.item()?, b.item()?), (24, 17));
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`fold`](Self::fold).
    pub fn reduce(&self, seed: E, operator: impl FnOnce(E, E) -> Result<E>) -> Result<E> {
        let ((cells, len), operator) = (self.last_axis("reduce", 0)?, self.operator("reduce", operator)?);
        check_alike("reduce", "the seed and an element", &seed, &self.element.result)?;
        let (axis, whole) = (cells.len(), if len > 2 * SUBTREE { len - len % SUBTREE } else { 0 });
        let tree = |leaves: &[AnyTensor], seed: Option<&[AnyTensor]>, axis| {
            lower::reduce_with(&mut Tensors, leaves, seed, &[axis], &mut |_, left, right| {
                combine(&operator, left, right)
            })
        };
        let part = |range: std::ops::Range<usize>| self.slice([Index::Ellipsis, range.into()]);
        planned(|| {
            let mut leaves = part(whole..len)?.elements()?.tensors();
            if whole > 0 {
                let subtrees = part(0..whole)?.reshape([cells, &[whole / SUBTREE, SUBTREE]].concat())?;
                let roots = tree(&subtrees.elements()?.tensors(), None, axis + 1)?;
                let rest = (whole < len)
                    .then(|| reshaped(&tree(&leaves, None, axis)?, axis, &[cells, &[1]].concat()));
                leaves = rest.map_or(Ok(roots.clone()), |rest| joined(roots, rest?, axis))?;
            }
            let seeds = reshaped(&seed.tensors(), 0, &vec![1; axis])?;
            Ok(refilled(seed, tree(&leaves, Some(&seeds), axis)?))
        })
    }

    /// Combines each prefix of each row with an associative operator, by a fixed tree, on all threads.
    ///
    /// # Errors
    /// As for [`fold`](Self::fold).
    pub fn associative_scan(&self, operator: impl FnOnce(E, E) -> Result<E>) -> Result<E> {
        let (axis, operator) =
            (self.last_axis("associative_scan", 0)?.0.len(), self.operator("associative_scan", operator)?);
        self.consume(|elements| {
            let prefixes =
                lower::associative_scan(&mut Tensors, &elements.tensors(), axis, &mut |_, left, right| {
                    combine(&operator, left, right)
                })?;
            Ok(refilled(elements, prefixes))
        })
    }

    /// Records a function from two elements to one.
    pub(super) fn operator(
        &self,
        operation: &str,
        operator: impl FnOnce(E, E) -> Result<E>,
    ) -> Result<Traced<E>> {
        let element = &self.element.result;
        ensure!(!element.tensors().is_empty(), operation, "an element has no tensor");
        let traced = Recorder::repeating("reduce")
            .trace(&(element.clone(), element.clone()), |(left, right)| operator(left, right))?;
        check_alike(operation, "the operator's operands and its result", element, &traced.result)
            .map(|()| traced)
    }
}

/// Applies an operator to whole arrays of its operands.
fn combine<E: Parameters>(
    operator: &Traced<E>,
    left: Vec<AnyTensor>,
    right: Vec<AnyTensor>,
) -> Result<Vec<AnyTensor>> {
    let shape = left[0].shape().clone();
    let rank = shape.rank() - operator.result.tensors()[0].shape().rank();
    Ok(each(operator, [left, right].concat(), &shape[..rank])?.tensors())
}
