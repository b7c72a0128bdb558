//! A function, or its value and gradients, made ready on one executor.

use std::sync::Arc;

use abaca_autograd::compiler::Plan;
use abaca_autograd::{AnyTensor, Array, Jaxpr, Tensors, Value, reference};
use abaca_program::{Emit, Program, value_and_grad};
use anyhow::{Context, Result, ensure};

use crate::arguments::Executor;

pub enum Job<'a> {
    Compiled(Box<Plan>),
    Eager { function: &'a Jaxpr, wrt: Option<&'a [usize]> },
    Reference { program: Arc<Program>, stored: &'a [Array] },
}

/// The positions of the arguments that are floats. Constants are no arguments.
pub fn float_arguments(function: &Jaxpr) -> Vec<usize> {
    let types = function.input_types();
    (function.constants()..types.len()).filter(|&position| types[position].is_differentiable()).collect()
}

/// The function's program, or with `wrt` that of its value and gradients.
pub fn program(function: &Jaxpr, wrt: Option<&[usize]>) -> Result<Arc<Program>> {
    let Some(wrt) = wrt else { return Ok(function.program().clone()) };
    let outputs = function.program().outputs().len();
    ensure!(outputs == 1, "grad: the program must return one float, but it has {outputs} outputs");
    ensure!(
        !function.complex_outputs()[0],
        "grad: the program must return one float, but it returns complex numbers"
    );
    Ok(value_and_grad(function.program(), &program_inputs(function, wrt)?)?)
}

pub fn plan(function: &Jaxpr, wrt: Option<&[usize]>) -> Result<Plan> {
    Ok(Plan::with_constants(&program(function, wrt)?, function.stored().to_vec())?)
}

/// Where some of the function's inputs are among its program's, which begin with the stored constants.
pub fn program_inputs(function: &Jaxpr, wrt: &[usize]) -> Result<Vec<usize>> {
    let types = function.input_types();
    let shifted = |&position: &usize| {
        let ty = types.get(position).with_context(|| format!("--wrt: there is no input {position}"))?;
        ensure!(ty.is_differentiable(), "--wrt: input {position} is {ty}, which has no derivative");
        Ok(function.stored().len() + position)
    };
    wrt.iter().map(shifted).collect()
}

impl<'a> Job<'a> {
    pub fn new(function: &'a Jaxpr, wrt: Option<&'a [usize]>, executor: Executor) -> Result<Self> {
        Ok(match executor {
            Executor::Compiled => Self::Compiled(plan(function, wrt)?.into()),
            // Every executor refuses the same programs, with the same words.
            Executor::Eager => program(function, wrt).map(|_| Self::Eager { function, wrt })?,
            Executor::Reference => {
                Self::Reference { program: program(function, wrt)?, stored: function.stored() }
            }
        })
    }

    /// Computes dense outputs, and leaves the inputs intact.
    pub fn call(&self, inputs: &[AnyTensor]) -> Result<Vec<Array>> {
        let values = |tensors: Vec<AnyTensor>| {
            tensors.into_iter().map(AnyTensor::into_value).collect::<Result<Vec<_>, _>>()
        };
        let outputs = match *self {
            Self::Compiled(ref plan) => plan.run(values(inputs.to_vec())?)?,
            Self::Reference { ref program, stored } => {
                let stored = stored.iter().cloned().map(Value::Array);
                reference::run(program, stored.chain(values(inputs.to_vec())?).collect())?
            }
            Self::Eager { function, wrt: None } => values(function.call(inputs)?)?,
            Self::Eager { function, wrt: Some(wrt) } => values(taped(function, inputs, wrt)?)?,
        };
        Ok(outputs
            .into_iter()
            .map(|output| output.into_dense().and_then(Value::into_array))
            .collect::<Result<_, _>>()?)
    }
}

fn taped(function: &Jaxpr, inputs: &[AnyTensor], wrt: &[usize]) -> Result<Vec<AnyTensor>> {
    let mut inputs = inputs.to_vec();
    for &position in wrt {
        inputs[position] = inputs[position].clone().tracked();
    }
    let mut outputs = function.call(&inputs)?;
    let gradients = outputs[0].is_tracked().then(|| outputs[0].backward()).transpose()?;
    for input in wrt.iter().map(|&position| &inputs[position]) {
        outputs.push(
            gradients.as_ref().map_or_else(|| Tensors.zeros(&input.ty()), |gradients| gradients.of(input))?,
        );
    }
    Ok(outputs)
}
