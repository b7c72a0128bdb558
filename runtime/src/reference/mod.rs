//! The reference executor: one element at a time, as plainly as possible.
//!
//! It is the meaning of every primitive, and the oracle that the other executors equal bit for bit.

mod elements;
mod folds;
mod moves;

use abaca_program::{List, Primitive, Program, Type, lower};
use abaca_scalar::Scalar;

use self::elements::tabulate;
pub(super) use self::elements::{Elements, indices, position};
pub(super) use self::moves::source;
use super::control::Executor;
use super::{Array, Value};
use crate::{Error, Result};

/// Runs a program.
///
/// # Errors
/// If the arguments do not have the inputs' types, an index is out of range, or memory runs out.
pub fn run(program: &Program, arguments: Vec<Value>) -> Result<Vec<Value>> {
    program.eval(&mut Executor(compute), arguments)
}

/// Runs one equation.
///
/// # Errors
/// If the operands do not fit, an index is out of range, or memory runs out.
pub fn apply(primitive: &Primitive, operands: List<Value>) -> Result<List<Value>> {
    Executor(compute).checked(primitive, operands)
}

fn compute(primitive: &Primitive, operands: List<Array>) -> Result<Array> {
    use Primitive::*;
    let types: List<Type> = operands.iter().map(|operand| operand.ty().into()).collect();
    let Some(Type::Array(ty)) = primitive.infer(&types)?.pop() else { return Err(unexpected(primitive)) };
    let xs = operands.iter().map(Elements::new).collect::<Result<Vec<_>>>()?;
    match (primitive, &xs[..]) {
        (Map(op), _) => {
            tabulate(&ty, |at| Ok(op.apply(&xs.iter().map(|x| x.stretched(at)).collect::<List<_>>())))
        }
        (Iota { dtype, .. }, _) => tabulate(&ty, |at| Ok(Scalar::from_i64(*dtype, at[0] as i64))),
        (Broadcast(_), [x]) => tabulate(&ty, |at| Ok(x.stretched(at))),
        (Transpose(axes), [x]) => moves::transpose(&ty, x, axes),
        (Reshape(_), [x]) => moves::reshape(&ty, x),
        (Slice(runs), [x]) => moves::slice(&ty, x, runs),
        (&Windows { axis, step, dilation, .. }, [x]) => moves::windows(&ty, x, axis, step, dilation),
        (&Concat(axis), _) => moves::concat(&ty, &xs, axis),
        (Pad(paddings), [x, fill]) => moves::pad(&ty, x, fill.at(&[]), paddings),
        (&Gather { axis, bounds }, [x, indices @ ..]) => moves::gather(&ty, x, axis, indices, bounds),
        (&Scatter { axis, bounds, combine }, [x, updates, indices @ ..]) => {
            moves::scatter(&ty, x, updates, axis, indices, bounds, combine)
        }
        (Reduce { reduction, axes }, [x]) => folds::reduce(&ty, x, *reduction, axes),
        (&Cumulative { monoid, axis }, [x]) => folds::cumulative(&ty, x, monoid, axis),
        (&Sort(axis), _) => folds::sort(&ty, &xs, axis, |line, at| line[at]),
        (&Argsort(axis), _) => folds::sort(&ty, &xs, axis, |_, at| (at as i64).into()),
        (&Dot { batch, inner }, [x, y]) => folds::dot(&ty, x, y, batch, inner),
        // A factorisation's bits are defined by its kernel, whose oracle is the residual.
        (Matrix(_), _) => {
            crate::eager::apply(primitive, operands.iter().cloned().map(Value::from).collect())?
                .remove(0)
                .into_array()
        }
        (Conv(axes), _) => lower::conv_as_dot(
            &mut Executor(compute),
            axes,
            &operands[0].clone().into(),
            &operands[1].clone().into(),
        )?
        .into_array(),
        _ => Err(unexpected(primitive)),
    }
}

fn unexpected(primitive: &Primitive) -> Error {
    Error::invalid(primitive.name(), "it does not compute one array")
}
