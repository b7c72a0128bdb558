//! Sending elements to other positions, and keeping some.

use abaca_program::{Emit, Primitive, Program};
use abaca_shape::Bounds;

use super::lanes::{joined, like_elements, narrowed, reshaped};
use super::{Delayed, Position, generate, linear_index, planned};
use crate::error::ensure;
use crate::parameters::{check_alike, refilled};
use crate::transform::Traced;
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
        let shape: [usize; M] = std::array::from_fn(|axis| target.shape[axis]);
        let count = target.shape.count();
        // Reading each index from its own axis checks it. A dropped element gets a cell past the end.
        let positions = generate(shape, Ok)?;
        let cell = |position: &Position<M>| Ok(linear_index(&positions.element_at(position)?, shape));
        let cells = generate::<N, _>(std::array::from_fn(|axis| self.shape[axis]), |position| {
            to(position)?.case(|()| Ok(Tensor::scalar(count as i64)), cell)
        })?;
        planned(|| {
            let flat = |arrays: Vec<AnyTensor>| reshaped(&arrays, N, &[self.shape.count()]);
            let (updates, cells) = (flat(self.elements()?.tensors())?, flat(cells.elements()?.tensors())?);
            let combined = combined(&combine, reshaped(&defaults.tensors(), M, &[count])?, updates, cells)?;
            Ok(refilled(defaults.clone(), reshaped(&combined, 1, &shape)?))
        })
    }

    /// The elements for which `keep` holds, in row-major order along one axis. Its length depends on the
    /// values, so this is for eager code only.
    ///
    /// # Errors
    /// Those of `keep` and of [`compute`](Self::compute), or if a function is being recorded.
    pub fn filter(&self, keep: impl FnOnce(&E) -> Result<Tensor<bool>>) -> Result<E> {
        let marked = self.reshape([self.shape.count()])?.map(|element| Ok((keep(&element)?, element)))?;
        ensure!(
            shapes: marked.element.result.0.rank() == 0,
            "filter",
            "an element is kept by one bool, not by shape {:?}",
            marked.element.result.0.shape()
        );
        let (marks, elements) = marked.compute()?;
        let kept: Tensor<i64> =
            (0..).zip(marks.into_vec()?).filter_map(|(i, is_kept)| is_kept.then_some(i)).collect();
        let taken = gathered(&elements.tensors(), &[kept.into_any()], Bounds::Check)?;
        Ok(refilled(elements, taken))
    }
}

fn gathered(arrays: &[AnyTensor], cells: &[AnyTensor], bounds: Bounds) -> Result<Vec<AnyTensor>> {
    arrays.iter().map(|array| Tensors.gather(array, 0, cells, bounds)).collect()
}

fn combined<E: Parameters>(
    combine: &Traced<E>,
    targets: Vec<AnyTensor>,
    updates: Vec<AnyTensor>,
    cells: Vec<AnyTensor>,
) -> Result<Vec<AnyTensor>> {
    // Dropped elements go to one more cell, so that no step needs a mask.
    let count = targets[0].shape()[0];
    let spare = reshaped(&like_elements(&targets, 1)?, 0, &[1])?;
    let step = |targets: Vec<AnyTensor>, (update, cell): (Vec<AnyTensor>, Vec<AnyTensor>)| {
        let old = gathered(&targets, &cell, Bounds::Clamp)?;
        let apply = || Ok(combine.call([&old[..], &update].concat())?.tensors());
        // Only an operator that can fail or loop must be kept from what is dropped.
        let new = match is_total(&combine.program) {
            true => apply()?,
            false => crate::cond(&Tensor::<i64>::wrap(cell[0].clone()).less(count as i64)?, apply, || {
                Ok(old.clone())
            })?,
        };
        let set = |(target, new)| Tensors.scatter(target, new, 0, &cell, Bounds::Clamp, None);
        Ok((targets.into_iter().zip(&new).map(set).collect::<Result<Vec<_>>>()?, ()))
    };
    narrowed(&scan(joined(targets, spare, 0)?, &(updates, cells), step)?.0, 0, 0, count)
}

/// Whether a program only does arithmetic, which any operands suit.
fn is_total(program: &Program) -> bool {
    program.equations().iter().all(|equation| matches!(equation.primitive, Primitive::Map(_)))
}
