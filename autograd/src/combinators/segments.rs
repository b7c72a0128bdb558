//! Folds over runs of the last axis.

use abaca_program::Emit;
use abaca_scalar::DType;

use super::lanes::{like_elements, one_by_one};
use super::{Delayed, foreign, planned};
use crate::error::ensure;
use crate::{Error, Integer, Parameters, Recorder, Result, Tensor, Tensors, while_loop};

/// An axis cut into runs: the rows of a sparse matrix, say.
#[derive(Clone, Debug, Parameters)]
pub struct Segments {
    /// Where each starts, and after those the axis's extent.
    bounds: Tensor<i64>,
    total: usize,
}

impl Segments {
    /// Runs of these lengths, one after another, along an axis of `total` positions.
    ///
    /// # Errors
    /// If `lengths` does not have one axis, one is negative, or they do not add up to `total`.
    pub fn new<I: Integer>(lengths: &Tensor<I>, total: usize) -> Result<Self> {
        let [count] = lengths.dims()?;
        let like = Self { bounds: Tensor::try_full([count + 1], 0)?, total };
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
            Ok(Self { bounds: [0].into_iter().chain(ends).collect(), total })
        })
    }

    /// The runs between offsets, as the rows of a CSR matrix are given: segment `i` is `offsets[i]..offsets[i + 1]`.
    ///
    /// ```
    /// use abaca_autograd::{Tensor, combinators::Segments};
    ///
    /// assert_eq!(Segments::from_offsets(&Tensor::from([0, 2, 2, 3]), 3)?.count(), 3);
    /// assert!(Segments::from_offsets(&Tensor::from([1, 3]), 3).is_err());
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `offsets` does not have one axis, or does not rise from 0 to `total`.
    pub fn from_offsets<I: Integer>(offsets: &Tensor<I>, total: usize) -> Result<Self> {
        let ([count], bounds) = (offsets.dims()?, offsets.astype::<i64>());
        ensure!(shapes: count > 0, "segments", "there must be an offset for the end");
        let bounds = foreign("segments", &bounds, &bounds, move |bounds| {
            let offsets = bounds.to_vec()?;
            let (first, last) = (offsets[0], offsets[count - 1]);
            ensure!(shapes: (first, last) == (0, total as i64), "segments", "the offsets run from {first} to {last}, not from 0 to {total}");
            match offsets.windows(2).position(|pair| pair[1] < pair[0]) {
                Some(segment) => {
                    Err(Error::invalid("segments", format_args!("segment {segment} ends before it starts")))
                }
                None => Ok(bounds),
            }
        })?;
        Ok(Self { bounds, total })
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
        let shape = self.segmented("fold_segments", segments)?;
        self.walk_segments(segments.ranges()?, &shape, |start, _| Ok((start, seed)), step)
    }

    /// [`fold1`](Self::fold1) over each segment of each row.
    ///
    /// # Errors
    /// As for [`fold_segments`](Self::fold_segments), or if a segment is empty.
    pub fn fold1_segments(&self, segments: &Segments, step: impl FnOnce(E, E) -> Result<E>) -> Result<E> {
        let (shape, ranges) = (self.segmented("fold1_segments", segments)?, segments.ranges()?);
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

    /// The result's shape.
    fn segmented(&self, operation: &str, segments: &Segments) -> Result<Vec<usize>> {
        let ((cells, len), total) = (self.last_axis(operation, 0)?, segments.total);
        ensure!(
            shapes: len == total,
            operation,
            "the segments cover {total} elements, but the rows of shape {} have {len}",
            self.shape
        );
        Ok([cells, &[segments.count()]].concat())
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
            let sources = self.sources.replay()?;
            let walk =
                Recorder::repeating("fold_segments").trace(&like_elements(&lanes, rank)?, |indices| {
                    let indices: Vec<_> = indices.into_iter().map(Tensor::<i64>::wrap).collect();
                    let (cell, start, end) = (&indices[..rank - 1], &indices[rank - 1], &indices[rank]);
                    let read = |at: &Tensor<i64>| {
                        self.element_in(&sources, &[cell, std::slice::from_ref(at)].concat())
                    };
                    let next = |(at, state): (Tensor<i64>, S)| Ok((&at + 1, step(state, read(&at)?)?));
                    Ok(while_loop(begin(start.clone(), &read)?, |(at, _)| at.less(end), next)?.1)
                })?;
            one_by_one(&walk, lanes, shape)
        })
    }
}
