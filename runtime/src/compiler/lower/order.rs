//! The order in which a new node stores its axes: that of its operands, so that they stream together.

use std::cmp::Reverse;

use abaca_program::Padding;
use abaca_shape::{Axes, Layout, Shape, Strides};

use crate::Result;

/// `axes` from the longest stride to the shortest, by the first layout that has the most distinct elements.
/// An axis along which that one does not move stays behind its neighbour.
pub fn memory_order<'a>(layouts: impl DoubleEndedIterator<Item = &'a Layout>, mut axes: Axes) -> Axes {
    let moves = |layout: &Layout, axis: usize| layout.shape()[axis] > 1 && layout.strides()[axis] != 0;
    let distinct = |layout: &&Layout| {
        axes.iter().filter(|&&axis| moves(layout, axis)).map(|&axis| layout.shape()[axis]).product::<usize>()
    };
    let Some(leader) = layouts.rev().max_by_key(distinct) else { return axes };
    let (mut keys, mut key) = (Axes::from_elem(0, leader.shape().rank()), usize::MAX);
    for &axis in &axes {
        if moves(leader, axis) {
            key = leader.strides()[axis].unsigned_abs();
        }
        keys[axis] = key;
    }
    axes.sort_by_key(|&axis| Reverse(keys[axis]));
    axes
}

/// The order in which a pad stores its axes, unless that is row-major. It is the operand's, so that a pool of channels-last
/// images stays so. But a pad that leaves the last two axes alone is row-major, which a convolution's channels count on.
pub fn pad_order(layout: &Layout, paddings: &[Padding]) -> Option<Axes> {
    let pads_last = paddings.iter().rev().take(2).any(|padding| *padding != Padding::default());
    let order = pads_last.then(|| memory_order([layout].into_iter(), (0..paddings.len()).collect()))?;
    // A short innermost axis would make the runs short.
    (!order.is_sorted() && layout.shape()[order[order.len() - 1]] >= 8).then_some(order)
}

/// The layout that has just `axes`, in that order, at the first position of the others.
pub fn select(layout: &Layout, axes: &[usize]) -> Result<Layout> {
    let strides: Strides = axes.iter().map(|&axis| layout.strides()[axis]).collect();
    Ok(Layout::new(extents(layout.shape(), axes)?, &strides, layout.offset())?)
}

pub fn extents(shape: &Shape, axes: &[usize]) -> Result<Shape> {
    Ok(Shape::new(&axes.iter().map(|&axis| shape[axis]).collect::<Axes>())?)
}

/// The view of `shape` over a node that stores `axes` in that order, and repeats along the others.
pub fn stored_as(shape: &Shape, axes: &[usize]) -> Result<Layout> {
    let (mut strides, mut stride) = (Strides::from_elem(0, shape.rank()), 1);
    for &axis in axes.iter().rev() {
        strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    Ok(Layout::new(shape.clone(), &strides, 0)?)
}
