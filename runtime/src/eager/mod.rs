//! The eager executor: one kernel call for each equation.
//!
//! A view copies nothing. An operand that nothing else holds gives its memory to the result.

mod direct;
mod map;
mod moves;
mod paged;
mod planned;

use std::borrow::Cow;

use abaca_program::{List, Primitive, Program, lower};
use abaca_shape::Layout;

pub use self::direct::{map_small, reduce_small};
pub use self::map::map;
pub use self::paged::{makes_trees, touched_rows};
use super::control::Executor;
use super::{Array, Value};
use crate::{Result, depthwise};

/// Runs a program. Its outputs may be views.
///
/// # Errors
/// If the arguments do not have the inputs' types, an index is out of range, or memory runs out.
pub fn run(program: &Program, arguments: Vec<Value>) -> Result<Vec<Value>> {
    program.eval(&mut Executor(compute), arguments)
}

/// Runs one equation. Its results may be views.
///
/// # Errors
/// If the operands do not fit, an index is out of range, or memory runs out.
pub fn apply(primitive: &Primitive, operands: List<Value>) -> Result<List<Value>> {
    Executor(compute).checked(primitive, operands)
}

fn compute(primitive: &Primitive, mut operands: List<Array>) -> Result<Array> {
    use Primitive::*;
    if let Some(result) = paged::compute(primitive, &mut operands)? {
        return Ok(result);
    }
    if let Some(layout) = operands.first().and_then(|x| viewed(primitive, x.layout())) {
        return Ok(operands.swap_remove(0).view(layout?));
    }
    match (primitive, &operands[..]) {
        (Reshape(shape), [x]) => moves::reshape(x, shape),
        (&Map(op), _) => map(op, &mut operands.into_iter().map(Cow::Owned).collect::<List<_>>()),
        (&Iota { dtype, len }, _) => moves::iota(dtype, len),
        (&Concat(axis), _) => moves::concat(&operands, axis),
        (Pad(paddings), [x, fill]) => match crate::compiler::pad_order(x.layout(), paddings) {
            Some(order) => {
                let operands = [&x.clone().into(), &fill.clone().into()];
                lower::pad_in_order(&mut Executor(compute), operands, paddings, &order)?.into_array()
            }
            None => moves::pad(x, fill, paddings),
        },
        (Conv(axes), [x, kernel]) if !depthwise::takes(axes, x.dtype(), [x.layout(), kernel.layout()]) => {
            // A product would pick the elements of a kernel whose window is innermost one by one.
            let is_scattered = kernel.layout().strides().iter().rev().take(2).all(|&stride| stride > 1);
            let kernel = if is_scattered { kernel.copied()? } else { kernel.clone() };
            lower::conv_as_dot(&mut Executor(compute), axes, &x.clone().into(), &kernel.into())?.into_array()
        }
        (Scatter { .. }, _) => {
            planned::scatter(primitive, operands.remove(0), &operands.iter().collect::<List<_>>())
        }
        _ => planned::compute(primitive, &operands.iter().collect::<List<_>>()),
    }
}

/// The layout of the result, if it is a view.
#[inline]
fn viewed(primitive: &Primitive, layout: &Layout) -> Option<abaca_shape::Result<Layout>> {
    match *primitive {
        Primitive::Broadcast(ref shape)
            if layout.shape().is_empty() || layout.shape().rank() == shape.rank() =>
        {
            Some(layout.broadcast(shape))
        }
        Primitive::Transpose(ref axes) => Some(layout.transpose(axes)),
        Primitive::Slice(ref runs) => Some(layout.slice(runs)),
        Primitive::Windows { axis, size, step, dilation } => Some(layout.windows(axis, size, step, dilation)),
        Primitive::Reshape(ref shape) => layout.reshape(shape).map(Ok),
        _ => None,
    }
}

/// The result of a view or of a planned kernel, which need not own their operands and check them
/// themselves. For anything else, a view that does not fit included, [`apply`] has the answer.
#[inline]
pub fn borrowing(primitive: &Primitive, operands: &[&Array]) -> Option<Result<Array>> {
    use Primitive::*;
    match (primitive, operands) {
        (_, [x, ..]) if x.tree().is_some() => None,
        (
            Reduce { .. } | Cumulative { .. } | Sort(_) | Argsort(_) | Dot { .. } | Matrix(_) | Gather { .. },
            _,
        ) => Some(planned::compute(primitive, operands)),
        (_, [x]) => Some(Ok(x.sharing(viewed(primitive, x.layout())?.ok()?))),
        _ => None,
    }
}
