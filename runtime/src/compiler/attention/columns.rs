//! The forward pass on one block, with its queries across the lanes.
//!
//! The scores are `[keys, queries]`. Neither product then packs the keys or the values, so a block of 32 queries is as
//! quick as a tall one, and a new length needs no new program.

use std::ops::Range;

use abaca_kernels::{Dot, Operand, Source, Target, launch, map, softmax_columns};
use abaca_program::lower::Attention;
use abaca_scalar::lanes::MAX_LANES;
use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::{Layout, Shape};
use abaca_storage::Buffer;

use crate::Result;

/// The scores of a block take no more than half of a 1 MiB cache, unless those of the fewest queries do.
const SCORE_BYTES: usize = 512 << 10;
/// A product's tiles are two or four AVX-512 vectors wide.
const VECTORS: [usize; 2] = [2, 4];
/// The mask is applied to this many keys at a time, so that a long mask needs few kinds of map.
const MASKED_KEYS: usize = 256;

/// The queries of a block, if a pass can run here. Fewer queries would leave most lanes empty.
pub fn step(pass: Attention, dtype: DType, queries: usize, keys: usize) -> Option<usize> {
    let is_plain = !pass.is_backward && pass.dropout.to::<f64>() == 0.0;
    let [narrow, wide] = VECTORS.map(|vectors| vectors * 64 / dtype.size());
    (is_plain && queries >= MAX_LANES).then_some(if keys.saturating_mul(wide * dtype.size()) <= SCORE_BYTES {
        wide
    } else {
        narrow
    })
}

/// Writes the results of some queries, as [`Masking::After`](abaca_program::lower::Masking) gives them.
///
/// `operands` are the block's queries, keys and values, and then any mask of the `masked` keys. `scores` has room for a
/// whole block's.
pub fn attend(
    scale: Scalar,
    operands: &[(Operand, &[u8])],
    masked: &Range<usize>,
    scores: &mut [u8],
    result: &mut [u8],
) -> Result<()> {
    let [(queries, query_bytes), (keys, key_bytes), (values, value_bytes), mask @ ..] = operands else {
        unreachable!("attention has three operands or more")
    };
    let dtype = super::working_type(queries.dtype);
    let (&[count, depth], len) = (&queries.shape()[..], masked.end) else {
        unreachable!("a block is a matrix")
    };
    let width = count.next_multiple_of(MAX_LANES);
    let matrix = |extents: [usize; 2], strides: [usize; 2]| {
        let layout = Layout::new(Shape::new(&extents)?, &strides.map(|stride| stride as isize), 0)?;
        Result::<_>::Ok(Operand { dtype, layout })
    };
    let scalar = Layout::contiguous(Shape::scalar());
    let with_number = |op, number: Scalar, layout: &Layout, bytes: &mut [u8]| {
        let word = [number.convert(dtype).word()];
        let sources = [Source::Target, Source::Array(dtype, &scalar, bytemuck::bytes_of(&word))];
        map(op, &sources, Target(dtype, layout, bytes))
    };

    // Spare lanes hold queries of zeros.
    let (rows, mut scaled) =
        (matrix([count, depth], [depth, 1])?, Buffer::zeroed(width * depth * dtype.size())?);
    let source = Source::Array(queries.dtype, &queries.layout, query_bytes);
    let target = Target(dtype, &rows.layout, scaled.bytes_mut());
    match queries.dtype == dtype {
        true => abaca_kernels::copy(source, target)?,
        false => map(Op::Convert(dtype), &[source], target)?,
    }
    with_number(Op::Mul, scale, &rows.layout, scaled.bytes_mut())?;
    let scores = &mut scores[..len * width * dtype.size()];
    let product =
        Dot::new(keys.clone(), matrix([depth, width], [1, depth])?, matrix([len, width], [width, 1])?, 0, 1)?;
    launch(&product, &[key_bytes, scaled.bytes()], &mut [scores])?;

    let mask = mask.first().filter(|_| !masked.is_empty());
    let mask = mask.map(|(mask, bytes)| {
        Result::<_>::Ok((mask.layout.broadcast(&Shape::new(&[count, masked.len()])?)?, *bytes))
    });
    let mask = mask.transpose()?;
    if let Some((mask, bytes)) = &mask {
        let lowest = [Scalar::from_f64(dtype, f64::NEG_INFINITY).word()];
        for first in (0..masked.len()).step_by(MASKED_KEYS) {
            let own = matrix([MASKED_KEYS.min(masked.len() - first), count], [width, 1])?.layout;
            let (&[query_step, key_step], start) = (mask.strides(), mask.offset()) else { unreachable!() };
            let start = start.wrapping_add_signed(first as isize * key_step);
            let sees = Layout::new(own.shape().clone(), &[key_step, query_step], start)?;
            let sources = [
                Source::Array(DType::Bool, &sees, bytes),
                Source::Target,
                Source::Array(dtype, &scalar, bytemuck::bytes_of(&lowest)),
            ];
            let scores = &mut scores[(masked.start + first) * width * dtype.size()..];
            map(Op::Select, &sources, Target(dtype, &own, scores))?;
        }
    }
    match dtype {
        DType::F64 => softmax_columns::<f64>(bytemuck::cast_slice_mut(scores), width)?,
        _ => softmax_columns::<f32>(bytemuck::cast_slice_mut(scores), width)?,
    }

    let mixed = matrix([count, values.shape()[1]], [values.shape()[1], 1])?;
    let product = Dot::new(matrix([count, len], [1, width])?, values.clone(), mixed.clone(), 0, 1)?;
    launch(&product, &[scores, value_bytes], &mut [result])?;
    // No sign of a zero depends on how many keys were skipped.
    with_number(Op::Add, 0f32.into(), &mixed.layout, result)?;
    if let Some((mask, bytes)) = mask.filter(|_| masked.start == 0) {
        // A query that sees no key has NaN for weights, and zeros for its result.
        let row = result.len() / count;
        for (query, result) in result.chunks_mut(row).enumerate() {
            let sees = |key: usize| {
                let step = query as isize * mask.strides()[0] + key as isize * mask.strides()[1];
                bytes[mask.offset().wrapping_add_signed(step)] != 0
            };
            if !super::is_finite(dtype, &result[..dtype.size()]) && !(0..len).any(sees) {
                result.fill(0);
            }
        }
    }
    Ok(())
}
