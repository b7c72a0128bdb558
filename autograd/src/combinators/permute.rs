//! Sending elements to other positions, and keeping some.

use abaca_program::Emit;
use abaca_shape::Bounds;

use super::lanes::reshaped;
use super::{Delayed, Position, generate, planned};
use crate::error::ensure;
use crate::parameters::{check_alike, refilled};
use crate::{AnyTensor, Maybe, Parameters, Result, Tensor, Tensors, scan};

impl<E: Parameters> Delayed<E> {
    /// `defaults`, with each element of this array combined into the position that `to` gives for its own,
    /// as `combine(old, new)`, in row-major order. An element for which `to` gives nothing is dropped.
    ///
    /// It is one compiled loop that updates the result in place, whatever `combine` does.
    ///
    /// ```
    /// use abaca_autograd::{Maybe, Tensor};
    ///
    /// let bins = Tensor::from([2i64, -1, 0, 2]);
    /// let counts = Tensor::<u32>::ones([4]).delay().permute(
    ///     &Tensor::zeros([3]),
    ///     |[i]| bins.get(i).and_then(|bin| Maybe::when(&bin.greater_equal(0)?, || Ok([bin.clone()]))),
    ///     |count, one| Ok(count + one),
    /// )?;
    /// assert_eq!(counts.to_vec()?, [1, 0, 2]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// Those of the closures; or if the ranks are not `N` and `M`, the elements' types differ, or a position
    /// is out of range.
    pub fn permute<const N: usize, const M: usize>(
        &self,
        defaults: &E,
        to: impl FnOnce(Position<N>) -> Result<Maybe<Position<M>>>,
        combine: impl FnOnce(E, E) -> Result<E>,
    ) -> Result<E> {
        ensure!(shapes: self.shape.rank() == N, "permute", "{N} indices do not fit shape {}", self.shape);
        let (target, combine) = (Delayed::new(defaults, M)?, self.operator("permute", combine)?);
        check_alike(
            "permute",
            "the elements of the two arrays",
            &self.element.result,
            &target.element.result,
        )?;
        let places = generate::<N, _>(std::array::from_fn(|axis| self.shape[axis]), to)?;
        planned(|| {
            let rows = (self.elements()?, places.elements()?);
            let flat = reshaped(&rows.tensors(), N, &[self.shape.count()])?;
            let step = |targets: Vec<AnyTensor>, (update, place): (E, Maybe<Position<M>>)| {
                let combined = |position: &Position<M>| {
                    let (position, mut old) = (position.tensors(), targets.clone());
                    if M > 0 {
                        old = gathered(&targets, &position, Bounds::Strict)?;
                    }
                    let new = combine.call([old, update.tensors()].concat())?.tensors();
                    let set = |(target, new): (&AnyTensor, AnyTensor)| match M {
                        0 => Ok(new),
                        _ => Tensors.scatter(target.clone(), &new, 0, &position, Bounds::Strict, None),
                    };
                    targets.iter().zip(new).map(set).collect()
                };
                Ok((place.case(|()| Ok(targets.clone()), combined)?, ()))
            };
            Ok(refilled(defaults.clone(), scan(defaults.tensors(), &refilled(rows, flat), step)?.0))
        })
    }

    /// The elements for which `keep` holds, in row-major order along one axis. Its length depends on the
    /// values, so this is for eager code only.
    ///
    /// # Errors
    /// Those of `keep` and of [`compute`](Self::compute), or if a function is being recorded.
    pub fn filter(&self, keep: impl FnOnce(&E) -> Result<Tensor<bool>>) -> Result<E> {
        let mark = |element| Ok((keep(&element)?.astype::<u8>(), element));
        let marked = self.reshape([self.shape.count()])?.map(mark)?;
        ensure!(
            shapes: marked.element.result.0.rank() == 0,
            "filter",
            "an element is kept by one bool, not by shape {:?}",
            marked.element.result.0.shape()
        );
        let (marks, elements) = marked.compute()?;
        let kept = Tensor::from(positions(&marks.into_vec()?));
        let taken = gathered(&elements.tensors(), &[kept.into_any()], Bounds::Check)?;
        Ok(refilled(elements, taken))
    }
}

/// Where the marks are 1. Each position is written and only some are counted, so no branch waits on one mark.
fn positions(marks: &[u8]) -> Vec<i64> {
    const RUN: usize = 32;
    let ones = |run: &[u8]| usize::from(run.iter().sum::<u8>());
    let (count, mut kept) = (marks.chunks(4 * RUN).map(ones).sum::<usize>(), 0);
    let mut positions = vec![0; count + 1];
    for (first, run) in (0..).step_by(RUN).zip(marks.chunks(RUN)).filter(|(_, run)| ones(run) > 0) {
        for (position, &mark) in (first..).zip(run) {
            positions[kept] = position;
            kept += usize::from(mark);
        }
    }
    positions.truncate(count);
    positions
}

fn gathered(arrays: &[AnyTensor], cells: &[AnyTensor], bounds: Bounds) -> Result<Vec<AnyTensor>> {
    arrays.iter().map(|array| Tensors.gather(array, 0, cells, bounds)).collect()
}
