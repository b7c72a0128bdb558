//! Folds over runs of the last axis.

use abaca_program::Emit;
use abaca_scalar::{DType, Monoid};
use abaca_shape::Bounds;

use super::lanes::{each, like_elements, reshaped, with_leading};
use super::permute::as_scatters;
use super::{Delayed, foreign, planned};
use crate::error::ensure;
use crate::parameters::refilled;
use crate::{AnyTensor, Error, Integer, Parameters, Recorder, Result, Tensor, Tensors, while_loop};

/// An axis cut into runs: the rows of a sparse matrix, say.
#[derive(Clone, Debug, Parameters)]
pub struct Segments {
    /// Where each starts, and after those the axis's extent.
    bounds: Tensor<i64>,
    /// The number of the segment that each position is in.
    numbers: Tensor<i64>,
}

impl Segments {
    /// Runs of these lengths, one after another, along an axis of `total` positions.
    ///
    /// # Errors
    /// If `lengths` does not have one axis, one is negative, or they do not add up to `total`.
    pub fn new<I: Integer>(lengths: &Tensor<I>, total: usize) -> Result<Self> {
        let [count] = lengths.dims()?;
        let like = Self { bounds: Tensor::try_full([count + 1], 0)?, numbers: Tensor::try_full([total], 0)? };
        foreign("segments", &lengths.astype::<i64>(), &like, move |lengths| {
            let lengths = lengths.into_vec()?;
            let (negative, sum) = (
                lengths.iter().position(|&len| len < 0),
                lengths.iter().map(|&len| i128::from(len)).sum::<i128>(),
            );
            if let Some(segment) = negative {
                return Err(Error::invalid(
                    "segments",
                    format_args!("segment {segment} has the length {}", lengths[segment]),
                ));
            }
            ensure!(
                shapes: sum == total as i128,
                "segments",
                "the lengths add up to {sum}, but the axis has {total} elements"
            );
            let ends = lengths.iter().scan(0, |end, len| {
                *end += len;
                Some(*end)
            });
            let mut numbers =
                (0..).zip(&lengths).flat_map(|(number, &len)| std::iter::repeat_n(number, len as usize));
            Ok(Self {
                bounds: [0].into_iter().chain(ends).collect(),
                numbers: Tensor::from_fn([total], |_| numbers.next().unwrap_or(0))?,
            })
        })
    }

    /// The number of segments.
    pub fn count(&self) -> usize {
        self.bounds.size() - 1
    }

    /// Where each segment starts and ends.
    fn ranges(&self) -> Result<[Tensor<i64>; 2]> {
        Ok([self.bounds.narrow(0, 0, self.count())?, self.bounds.narrow(0, 1, self.count())?])
    }
}

impl<E: Parameters> Delayed<E> {
    /// [`fold`](Self::fold) over each segment of each row. The segments replace the last axis.
    ///
    /// ```
    /// use abaca_autograd::{Tensor, combinators::Segments};
    ///
    /// let segments = Segments::new(&Tensor::from([2, 0, 1]), 3)?;
    /// let numbers = Tensor::from([1, 2, 3]).delay().fold_segments(&segments, Tensor::scalar(0), |n, digit| Ok(n * 10 + digit))?;
    /// assert_eq!(numbers.to_vec()?, [12, 0, 3]);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `fold`, or if the segments are of an axis of another extent.
    pub fn fold_segments<S: Parameters>(
        &self,
        segments: &Segments,
        seed: S,
        step: impl FnOnce(S, E) -> Result<S>,
    ) -> Result<S> {
        let (cells, shape) = self.segmented("fold_segments", segments)?;
        let step = Recorder::repeating("fold_segments")
            .trace(&(seed.clone(), self.element.result.clone()), |(state, x)| step(state, x))?;
        // A scatter adds in order too, but in `f64`, which is not what a fold of narrower floats means.
        let is_exact = |(monoid, state): (&Option<Monoid>, AnyTensor)| {
            *monoid != Some(Monoid::Product)
                && (*monoid != Some(Monoid::Sum) || !state.dtype().is_float() || state.dtype() == DType::F64)
        };
        let Some(monoids) =
            as_scatters(&step).filter(|monoids| monoids.iter().zip(seed.tensors()).all(is_exact))
        else {
            let step = |state: S, x: E| step.call([state.tensors(), x.tensors()].concat());
            return self.walk_segments(segments.ranges()?, &shape, |start, _| Ok((start, seed)), step);
        };
        self.consume(|elements| {
            let seeds = reshaped(&seed.tensors(), 0, &vec![1; shape.len()])?;
            let scatter = |((seed, updates), monoid)| {
                let target = with_leading(seed, shape.len(), &shape, Tensors::broadcast)?;
                Tensors.scatter(
                    target,
                    &updates,
                    cells,
                    std::slice::from_ref(segments.numbers.as_any()),
                    Bounds::Drop,
                    monoid,
                )
            };
            Ok(refilled(
                seed.clone(),
                seeds.iter().zip(elements.tensors()).zip(monoids).map(scatter).collect::<Result<Vec<_>>>()?,
            ))
        })
    }

    /// [`fold1`](Self::fold1) over each segment of each row.
    ///
    /// # Errors
    /// As for [`fold_segments`](Self::fold_segments), or if a segment is empty.
    pub fn fold1_segments(&self, segments: &Segments, step: impl FnOnce(E, E) -> Result<E>) -> Result<E> {
        let (shape, ranges) = (self.segmented("fold1_segments", segments)?.1, segments.ranges()?);
        let ranges = foreign("fold1_segments", &ranges, &ranges, |[starts, ends]| {
            match starts.equal(&ends)?.into_vec()?.iter().position(|&is_empty| is_empty) {
                Some(segment) => {
                    Err(Error::invalid("fold1_segments", format_args!("segment {segment} is empty")))
                }
                None => Ok([starts, ends]),
            }
        })?;
        self.walk_segments(ranges, &shape, |start, read| Ok((&start + 1, read(&start)?)), step)
    }

    /// The number of other axes, and the result's shape.
    fn segmented(&self, operation: &str, segments: &Segments) -> Result<(usize, Vec<usize>)> {
        let ((cells, len), total) = (self.last_axis(operation, 0)?, segments.numbers.size());
        ensure!(
            shapes: len == total,
            operation,
            "the segments cover {total} elements, but the rows of shape {} have {len}",
            self.shape
        );
        Ok((cells.len(), [cells, &[segments.count()]].concat()))
    }

    /// Runs a loop for each segment, from the position and state that `begin` gives for its start.
    fn walk_segments<S: Parameters>(
        &self,
        ranges: [Tensor<i64>; 2],
        shape: &[usize],
        begin: impl FnOnce(Tensor<i64>, &dyn Fn(&Tensor<i64>) -> Result<E>) -> Result<(Tensor<i64>, S)>,
        step: impl FnOnce(S, E) -> Result<S>,
    ) -> Result<S> {
        let rank = shape.len();
        planned(|| {
            let cells = (0..rank - 1).map(|axis| Tensors.iota(DType::I64, shape[axis], axis, rank));
            let ranges = ranges.iter().map(|range| range.broadcast_to(shape).map(Tensor::into_any));
            let lanes = cells
                .chain(ranges)
                .map(|index| Tensors.broadcast(&index?, shape))
                .collect::<Result<Vec<_>>>()?;
            let walk =
                Recorder::repeating("fold_segments").trace(&like_elements(&lanes, rank)?, |indices| {
                    let indices: Vec<_> = indices.into_iter().map(Tensor::<i64>::wrap).collect();
                    let (cell, start, end) = (&indices[..rank - 1], &indices[rank - 1], &indices[rank]);
                    let read = |at: &Tensor<i64>| self.element_at(&[cell, std::slice::from_ref(at)].concat());
                    let next = |(at, state): (Tensor<i64>, S)| Ok((&at + 1, step(state, read(&at)?)?));
                    Ok(while_loop(begin(start.clone(), &read)?, |(at, _)| at.less(end), next)?.1)
                })?;
            each(&walk, lanes, shape)
        })
    }
}
