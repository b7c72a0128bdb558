//! Small contiguous arrays, whose kernels need no plan. Each function declines all else, bad operands included.
//!
//! They are inlined whole and return no `Error`, since moving a `Result<Array>` from call to call takes as long as the work.

use abaca_kernels::machine::SmallMap;
use abaca_scalar::{Monoid, Op};
use abaca_shape::Layout;

use crate::{Array, SharedLayout};

/// The elements of a small result. A larger one gains by overwriting an operand, or by threads.
const MOST_MAPPED: usize = 1024;

/// Applies `op` to arrays of one row-major layout, and to scalars beside them.
#[inline(always)]
pub fn map_small<const N: usize>(op: Op, operands: [&Array; N]) -> Option<Array> {
    let widest = operands.into_iter().find(|x| !x.shape().is_empty()).unwrap_or(operands[0]);
    let (layout, mut sources) = (widest.layout(), [&[][..]; N]);
    let count = layout.contiguous_count().filter(|&count| count <= MOST_MAPPED)?;
    for (source, x) in sources.iter_mut().zip(operands) {
        let is_alike = || {
            std::ptr::eq(x.layout(), layout)
                || x.shape().iter().eq(layout.shape().iter()) && x.layout().contiguous_count().is_some()
        };
        *source = x.dense_bytes(if x.shape().is_empty() { 1 } else { is_alike().then_some(count)? })?;
    }
    let map = SmallMap::new(op, &operands.map(Array::dtype))?;
    let own = {
        if layout.offset() == 0 {
            widest.shared_layout()
        } else {
            Layout::contiguous(layout.shape().clone()).into()
        }
    };
    Array::filled(
        map.result(),
        own,
        count,
        #[inline(always)]
        |target| map.run(&sources, target),
    )
}

/// Reduces a row-major array over `axes`, if those are its last.
#[inline(always)]
pub fn reduce_small(monoid: Monoid, x: &Array, axes: &[usize]) -> Option<Array> {
    let (count, kept) = (
        x.layout().contiguous_count()?,
        x.shape().rank().checked_sub(axes.len()).filter(|_| !axes.is_empty())?,
    );
    (count <= abaca_kernels::SMALL_REDUCTION && axes.iter().copied().eq(kept..x.shape().rank()))
        .then_some(())?;
    let (source, extents) = (x.dense_bytes(count)?, &x.shape()[..kept]);
    let reduce = |target: &mut [u8]| abaca_kernels::reduce_small(monoid, x.dtype(), source, target);
    Array::filled(x.dtype(), SharedLayout::contiguous(extents)?, extents.iter().product(), reduce)
}
