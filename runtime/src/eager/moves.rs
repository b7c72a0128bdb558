//! The primitives that are strided copies.

use abaca_kernels::{Target, copy};
use abaca_program::Padding;
use abaca_scalar::{Convert, DType, with_element};
use abaca_shape::{Axes, Layout, Run, Shape};
use smallvec::SmallVec;

use crate::{Array, Result};

type Runs = SmallVec<[Run; 6]>;

pub(super) fn reshape(x: &Array, shape: &Shape) -> Result<Array> {
    Ok(match x.layout().reshape(shape) {
        Some(layout) => x.sharing(layout),
        None => x.copied()?.view(Layout::contiguous(shape.clone())),
    })
}

pub(super) fn iota(dtype: DType, len: usize) -> Result<Array> {
    let mut result = Array::allocate(dtype, Shape::new(&[len])?)?;
    with_element!(dtype, T => {
        for (element, position) in result.fresh().2.chunks_exact_mut(size_of::<T>()).zip(0..len as i64) {
            element.copy_from_slice(bytemuck::bytes_of(&T::from_i64(position)));
        }
    });
    Ok(result)
}

/// Copies `x`, stretched if need be, over a slice of a new array.
fn place(x: &Array, whole: &mut Array, runs: &[Run]) -> Result<()> {
    let Target(dtype, layout, bytes) = whole.fresh();
    if runs.iter().all(|run| run.len > 0) {
        copy(x.source()?, Target(dtype, &layout.slice(runs)?, bytes))?;
    }
    Ok(())
}

pub(super) fn concat(parts: &[Array], axis: usize) -> Result<Array> {
    let mut extents = Axes::from_slice(parts[0].shape());
    extents[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    let mut result = Array::allocate(parts[0].dtype(), Shape::new(&extents)?)?;
    let mut runs: Runs = extents.iter().copied().map(Run::all).collect();
    for part in parts {
        runs[axis].len = part.shape()[axis];
        place(part, &mut result, &runs)?;
        runs[axis].start += runs[axis].len;
    }
    Ok(result)
}

/// The result is row-major even if nothing is added.
pub(super) fn pad(x: &Array, fill: &Array, paddings: &[Padding]) -> Result<Array> {
    if paddings.iter().all(|padding| *padding == Padding::default()) {
        return x.clone().into_contiguous();
    }
    let extents: Axes = paddings
        .iter()
        .zip(&**x.shape())
        .map(|(padding, &extent)| padding.extent(extent).unwrap_or(usize::MAX))
        .collect();
    let mut result = Array::allocate(x.dtype(), Shape::new(&extents)?)?;
    let mut runs: Runs = extents.iter().copied().map(Run::all).collect();
    let is_spread = paddings.iter().any(|padding| padding.interior > 0);
    if is_spread {
        place(fill, &mut result, &runs)?;
    }
    for (axis, (padding, &len)) in paddings.iter().zip(&**x.shape()).enumerate() {
        for (start, len) in [(0, padding.low), (extents[axis] - padding.high, padding.high)]
            .into_iter()
            .filter(|_| !is_spread)
        {
            runs[axis] = Run { start, len, step: 1 };
            place(fill, &mut result, &runs)?;
        }
        runs[axis] =
            Run { start: padding.low, len, step: if len > 1 { padding.interior as isize + 1 } else { 1 } };
    }
    place(x, &mut result, &runs)?;
    Ok(result)
}
