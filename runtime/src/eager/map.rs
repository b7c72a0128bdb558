//! Elementwise operations, and where their results go.

use std::borrow::Cow;
use std::cmp::Reverse;

use abaca_kernels::Source;
use abaca_scalar::{DType, Op};
use abaca_shape::{Axes, Layout, Run, Shape, Strides};

use crate::SharedLayout;
use crate::{Array, Error, Result};

/// Applies `op` to operands that broadcast as NumPy's do. An owned operand may be overwritten.
#[inline]
pub fn map(op: Op, operands: &mut [Cow<'_, Array>]) -> Result<Array> {
    let mut dtypes = [DType::Bool; 3];
    dtypes.iter_mut().zip(&*operands).for_each(|(dtype, operand)| *dtype = operand.dtype());
    let Some(dtype) = dtypes.get(..operands.len()).and_then(|dtypes| op.result(dtypes)) else {
        return Err(Error::types(op.name(), misfit("it does not take these element types", operands)));
    };
    if let (Op::Add, [x, y]) = (op, &*operands)
        && let Some(sum) = super::paged::add(x, y)?
    {
        return Ok(sum);
    }
    let widest = operands.iter().find(|x| !x.shape().is_empty()).unwrap_or(&operands[0]);
    let layout = widest.layout();
    let is_alike = |x: &Cow<'_, Array>| {
        std::ptr::eq(x.layout(), layout)
            || x.shape().is_empty()
            || x.shape().iter().eq(layout.shape().iter()) && x.layout().is_contiguous()
    };
    if layout.offset() == 0 && layout.is_contiguous() && operands.iter().all(is_alike) {
        let layout = widest.shared_layout();
        return write(op, dtype, operands, layout);
    }
    map_strided(op, dtype, operands)
}

#[cold]
fn misfit(why: &str, operands: &[Cow<'_, Array>]) -> String {
    let types: Vec<_> = operands.iter().map(|operand| operand.ty().to_string()).collect();
    format!("{why}; got ({})", types.join(", "))
}

fn map_strided(op: Op, dtype: DType, operands: &mut [Cow<'_, Array>]) -> Result<Array> {
    let shape = operands.iter().try_fold(Shape::scalar(), |shape, operand| shape.broadcast(operand.shape()));
    let shape =
        shape.map_err(|_| Error::shapes(op.name(), misfit("the shapes do not broadcast", operands)))?;
    // What is the same all along an axis is computed once, and the result is a broadcast view too.
    let mut varying = Shape::scalar();
    for operand in operands.iter_mut() {
        let layout = operand.layout();
        if layout.strides().contains(&0) {
            let run = |(&extent, &stride): (&usize, &isize)| {
                Run::all(if stride == 0 { extent.min(1) } else { extent })
            };
            let once =
                layout.slice(&layout.shape().iter().zip(layout.strides()).map(run).collect::<Vec<_>>())?;
            if once.shape() != layout.shape() {
                *operand = Cow::Owned(Array::clone(operand).view(once));
            }
        }
        varying = varying.broadcast(operand.shape())?;
    }
    let order = shared_order(operands, &varying);
    let result = write(op, dtype, operands, packed(varying, order.as_deref()).into())?;
    if *result.shape() == shape {
        return Ok(result);
    }
    let layout = result.layout().broadcast(&shape)?;
    Ok(result.view(layout))
}

/// The order of axes, slowest first, that all operands of the full shape have, if they agree.
fn shared_order(operands: &[Cow<'_, Array>], shape: &Shape) -> Option<Axes> {
    let mut orders = operands.iter().filter(|operand| operand.shape() == shape).map(|operand| {
        let mut order: Axes = (0..shape.rank()).filter(|&axis| shape[axis] > 1).collect();
        order.sort_by_key(|&axis| Reverse(operand.layout().strides()[axis].unsigned_abs()));
        order
    });
    orders.next().filter(|first| !first.is_sorted() && orders.all(|order| order == *first))
}

/// The layout with no gaps whose axes of more than one element are in this order.
fn packed(shape: Shape, order: Option<&[usize]>) -> Layout {
    let Some(order) = order else { return Layout::contiguous(shape) };
    let (mut strides, mut stride) = (Strides::from_elem(1, shape.rank()), 1);
    for &axis in order.iter().rev() {
        strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    Layout::new(shape, &strides, 0).expect("a packed layout is as large as a contiguous one")
}

#[inline]
fn write(op: Op, dtype: DType, operands: &mut [Cow<'_, Array>], layout: SharedLayout) -> Result<Array> {
    let is_spare = |operand: &Cow<'_, Array>| matches!(operand, Cow::Owned(x) if x.dtype() == dtype && x.is_reusable() && x.shape() == layout.shape());
    let spare = operands.iter().position(is_spare);
    let reused =
        spare.map(|position| std::mem::replace(operands[position].to_mut(), Array::scalar(false.into())));
    let mut sources = [Source::Target; 3];
    for (position, operand) in operands.iter().enumerate().filter(|(position, _)| Some(*position) != spare) {
        sources[position] = Source::Array(operand.dtype(), operand.layout(), operand.bytes()?);
    }
    let sources = &sources[..operands.len()];
    match reused {
        Some(mut result) => Ok(abaca_kernels::map(op, sources, result.fresh()).map(|()| result)?),
        None => Array::written(dtype, layout, |target| abaca_kernels::map(op, sources, target)),
    }
}
