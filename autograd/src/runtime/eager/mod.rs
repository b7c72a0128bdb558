//! The eager executor: one kernel call for each equation.
//!
//! A view copies nothing. An operand that nothing else holds gives its memory to the result.

mod map;
mod moves;
mod paged;
mod planned;

use std::borrow::Cow;

use abaca_program::{List, Primitive, Program, lower};

pub(crate) use self::map::map;
pub(crate) use self::paged::{makes_trees, touched_rows};
pub(crate) use self::planned::compute as run_kernel;
use super::control::Executor;
use super::{Array, Value};
use crate::Result;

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
    let layout = match (primitive, &operands[..]) {
        (Broadcast(shape), [x]) => x.layout().broadcast(shape)?,
        (Transpose(axes), [x]) => x.layout().transpose(axes)?,
        (Slice(runs), [x]) => x.layout().slice(runs)?,
        (&Windows { axis, size, step, dilation }, [x]) => x.layout().windows(axis, size, step, dilation)?,
        (Reshape(shape), [_]) => return moves::reshape(operands.remove(0), shape),
        (&Map(op), _) => return map(op, &mut operands.into_iter().map(Cow::Owned).collect::<List<_>>()),
        (&Iota { dtype, len }, _) => return moves::iota(dtype, len),
        (&Concat(axis), _) => return moves::concat(&operands, axis),
        (Pad(paddings), [x, fill]) => return moves::pad(x, fill, paddings),
        (Conv(axes), [x, kernel]) => {
            return lower::conv_as_dot(
                &mut Executor(compute),
                axes,
                &x.clone().into(),
                &kernel.clone().into(),
            )?
            .into_array();
        }
        (Scatter { .. }, _) => {
            return planned::scatter(primitive, operands.remove(0), &operands.iter().collect::<List<_>>());
        }
        _ => return planned::compute(primitive, &operands.iter().collect::<List<_>>()),
    };
    Ok(operands.remove(0).view(layout))
}
