//! Both passes on one block, with its queries across the lanes.
//!
//! The scores are `[keys, queries]`. No product then packs the keys or the values, so a block of 32 queries is as quick
//! as a tall one, and a new length needs no new program.

use std::ops::Range;

use abaca_kernels::{
    Chains, Dot, Operand, Source, Target, launch, map, softmax_columns, softmax_columns_backward,
};
use abaca_program::lower::Attention;
use abaca_scalar::lanes::{MAX_LANES, Real};
use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::{Layout, Shape};
use abaca_storage::Buffer;
use bytemuck::{cast_slice, cast_slice_mut};

use super::blocks::Matrix;
use crate::Result;

/// The scores of a block take no more than half of a 1 MiB cache, unless those of the fewest queries do.
const SCORE_BYTES: usize = 512 << 10;
/// A product's tiles are two or four AVX-512 vectors wide.
const VECTORS: [usize; 2] = [2, 4];
/// The mask is applied to this many keys at a time, so that a long mask needs few kinds of map.
const MASKED_KEYS: usize = 256;

/// The queries of a block, if a pass can run here. Fewer queries would leave most lanes empty.
pub fn step(pass: Attention, dtype: DType, queries: usize, keys: usize) -> Option<usize> {
    let [narrow, wide] = VECTORS.map(|vectors| vectors * 64 / dtype.size());
    let step = if keys.saturating_mul(wide * dtype.size()) <= SCORE_BYTES { wide } else { narrow };
    (pass.dropout.to::<f64>() == 0.0 && queries >= MAX_LANES).then_some(step)
}

/// Some queries and what they see. Its results are those of [`Masking::After`](abaca_program::lower::Masking).
pub struct Block<'a> {
    pub scale: Scalar,
    pub queries: Matrix<'a>,
    pub keys: Matrix<'a>,
    pub values: Matrix<'a>,
    /// Any mask of the `masked` keys, which are the last.
    pub mask: Option<Matrix<'a>>,
    pub masked: Range<usize>,
}

impl Block<'_> {
    /// Writes the queries' results. `room` holds a whole block's scores.
    pub fn attend<T: Real>(&self, room: &mut [T], result: &mut [T]) -> Result<()> {
        let weights = &mut room[..self.masked.end * self.width()];
        self.weigh(&self.scaled::<T>()?, weights)?;
        self.mix(weights, &self.values, result)
    }

    /// Writes the queries' cotangents, and continues the chains of the keys' and the values'. `room` holds a whole
    /// block's scores twice.
    pub fn pull_back<T: Real>(
        &self,
        cotangent: &Matrix<'_>,
        room: &mut [T],
        of_queries: &mut [T],
        [of_keys, of_values]: &mut [Chains<T>; 2],
    ) -> Result<()> {
        let (count, width, len) = (self.count(), self.width(), self.masked.end);
        let (weights, of_weights) = room[..2 * len * width].split_at_mut(len * width);
        let (queries, cotangent) = (self.scaled::<T>()?, self.padded::<T>(cotangent)?);
        self.weigh(&queries, weights)?;
        of_values.feed(weights, width, &cotangent.as_slice()?[..count * self.values.0.shape()[1]])?;
        self.across(&self.values, &cotangent, of_weights)?;
        softmax_columns_backward(weights, of_weights, width)?;
        of_keys.feed(of_weights, width, &queries.as_slice()?[..of_queries.len()])?;
        self.mix(of_weights, &self.keys, of_queries)?;
        with_number(Op::Mul, self.scale, of_queries)
    }

    fn count(&self) -> usize {
        self.queries.0.shape()[0]
    }

    /// The lanes, spare ones included.
    fn width(&self) -> usize {
        self.count().next_multiple_of(MAX_LANES)
    }

    /// A dense copy of a row for each query, and then zeros for the spare lanes.
    fn padded<T: Real>(&self, (rows, bytes): &Matrix<'_>) -> Result<Buffer> {
        let mut copy = Buffer::zeroed(self.width() * rows.shape()[1] * size_of::<T>())?;
        let dense = Layout::contiguous(rows.shape().clone());
        let source = Source::Array(rows.dtype, &rows.layout, bytes);
        let target = Target(T::DTYPE, &dense, copy.bytes_mut());
        match rows.dtype == T::DTYPE {
            true => abaca_kernels::copy(source, target)?,
            false => map(Op::Convert(T::DTYPE), &[source], target)?,
        }
        Ok(copy)
    }

    fn scaled<T: Real>(&self) -> Result<Buffer> {
        let mut queries = self.padded::<T>(&self.queries)?;
        with_number::<T>(
            Op::Mul,
            self.scale,
            &mut queries.as_mut_slice()?[..self.queries.0.shape().count()],
        )?;
        Ok(queries)
    }

    /// The product of each key's row with each lane's [`padded`](Self::padded) one.
    fn across<T: Real>(&self, (rows, bytes): &Matrix<'_>, lanes: &Buffer, result: &mut [T]) -> Result<()> {
        let (len, depth, width) = (rows.shape()[0], rows.shape()[1], self.width());
        let (right, out) = (matrix::<T>([depth, width], [1, depth])?, matrix::<T>([len, width], [width, 1])?);
        let product = Dot::new(rows.clone(), right, out, 0, 1)?;
        Ok(launch(&product, &[bytes, lanes.bytes()], &mut [cast_slice_mut(result)])?)
    }

    /// For each query, the sum of the keys' rows times its weights.
    fn mix<T: Real>(&self, weights: &[T], (rows, bytes): &Matrix<'_>, result: &mut [T]) -> Result<()> {
        let (len, depth, count) = (rows.shape()[0], rows.shape()[1], self.count());
        let left = matrix::<T>([count, len], [1, self.width()])?;
        let product = Dot::new(left, rows.clone(), matrix::<T>([count, depth], [depth, 1])?, 0, 1)?;
        launch(&product, &[cast_slice(weights), bytes], &mut [cast_slice_mut(result)])?;
        // No sign of a zero depends on how many keys were skipped.
        with_number(Op::Add, 0f32.into(), result)
    }

    /// The softmax of each query's masked scores, or zeros if it sees no key.
    fn weigh<T: Real>(&self, queries: &Buffer, weights: &mut [T]) -> Result<()> {
        let (count, width, masked) = (self.count(), self.width(), &self.masked);
        self.across(&self.keys, queries, weights)?;
        let Some((mask, bytes)) = self.mask.as_ref().filter(|_| !masked.is_empty()) else {
            return Ok(softmax_columns(weights, width)?);
        };
        let mask = mask.layout.broadcast(&Shape::new(&[count, masked.len()])?)?;
        let &[query_step, key_step] = mask.strides() else { unreachable!("a block is a matrix") };
        let at = |query: usize, key: usize| {
            mask.offset().wrapping_add_signed(query as isize * query_step + key as isize * key_step)
        };
        let (scalar, lowest) = (Layout::contiguous(Shape::scalar()), [T::neg_infinity()]);
        for first in (0..masked.len()).step_by(MASKED_KEYS) {
            let own = matrix::<T>([MASKED_KEYS.min(masked.len() - first), count], [width, 1])?.layout;
            let sees = Layout::new(own.shape().clone(), &[key_step, query_step], at(0, first))?;
            let sources = [
                Source::Array(DType::Bool, &sees, bytes),
                Source::Target,
                Source::Array(T::DTYPE, &scalar, cast_slice(&lowest)),
            ];
            let scores = cast_slice_mut(&mut weights[(masked.start + first) * width..]);
            map(Op::Select, &sources, Target(T::DTYPE, &own, scores))?;
        }
        softmax_columns(weights, width)?;
        for query in 0..if masked.start == 0 { count } else { 0 } {
            if weights[query].is_nan() && masked.clone().all(|key| bytes[at(query, key)] == 0) {
                weights[query..].iter_mut().step_by(width).for_each(|weight| *weight = T::zero());
            }
        }
        Ok(())
    }
}

fn matrix<T: Real>(extents: [usize; 2], strides: [usize; 2]) -> Result<Operand> {
    let layout = Layout::new(Shape::new(&extents)?, &strides.map(|stride| stride as isize), 0)?;
    Ok(Operand { dtype: T::DTYPE, layout })
}

/// Replaces each element `x` by `op(x, number)`.
fn with_number<T: Real>(op: Op, number: Scalar, elements: &mut [T]) -> Result<()> {
    let (scalar, line) =
        (Layout::contiguous(Shape::scalar()), Layout::contiguous(Shape::new(&[elements.len()])?));
    let word = [number.convert(T::DTYPE).word()];
    let sources = [Source::Target, Source::Array(T::DTYPE, &scalar, cast_slice(&word))];
    Ok(map(op, &sources, Target(T::DTYPE, &line, cast_slice_mut(elements)))?)
}
