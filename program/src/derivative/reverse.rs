//! Reverse mode on whole programs.

use std::sync::Arc;

use super::body::Body;
use super::nested::splitter;
use super::tape::{Dual, Request};
use crate::error::ensure;
use crate::flow::{Marks, marked, present};
use crate::{Atom, Builder, Emit, Program, Result, Type};

/// The program that returns the outputs of `program`, then the gradient of the first of them with
/// respect to each input in `wrt`.
///
/// ```
/// use abaca_program::{Builder, Emit, Type, value_and_grad};
/// use abaca_scalar::{DType, Op};
///
/// let sine = Builder::build(&[Type::scalar(DType::F64)], |b, x| Ok(vec![b.map(Op::Sin, &[&x[0]])?]))?;
/// let names = |program: &abaca_program::Program| program.equations().iter().map(|e| e.primitive.to_string()).collect::<Vec<_>>();
/// assert_eq!(names(&*value_and_grad(&sine, &[0])?), ["sin", "cos"]);
/// # Ok::<(), abaca_program::Error>(())
/// ```
///
/// # Errors
/// If the first output is not one float, an input in `wrt` is missing or no float, or the derivative
/// passes through something that has none.
pub fn value_and_grad(program: &Arc<Program>, wrt: &[usize]) -> Result<Arc<Program>> {
    let (body, dual) = gradient(program, wrt)?;
    let program = Builder::build(&program.input_types(), |b, inputs| {
        let (mut outputs, reads) = body.run(b, inputs, &dual.reads)?;
        let cotangents = dual.inline(b, &reads, &[], &[])?;
        for &input in wrt {
            outputs.push(cotangents[input].map_or_else(|| b.zeros(&b.type_of(&inputs[input])), Ok)?);
        }
        Ok(outputs)
    })?;
    program.pruned()
}

fn gradient(program: &Arc<Program>, wrt: &[usize]) -> Result<(Body, Dual)> {
    let Some(value) = program.output_types().into_iter().next() else {
        return Err(crate::Error::invalid("grad", "the program has no output"));
    };
    let is_scalar = value.as_array().is_some_and(|value| value.dtype.is_float() && value.shape.is_empty());
    ensure!(types: is_scalar, "grad", "the value must be one float, not {value}");
    let (types, mut varied) = (program.input_types(), vec![false; program.inputs.len()]);
    for &input in wrt {
        ensure!(input < types.len(), "grad", "there is no input {input} among {}", types.len());
        ensure!(
            types: types[input].is_differentiable(),
            "grad",
            "input {input} is {}, which has no derivative",
            types[input]
        );
        varied[input] = true;
    }
    let seeded: Marks = (0..program.outputs.len()).map(|output| output == 0).collect();
    let body = Body::new(&mut splitter(), program, &varied, &seeded)?;
    let request = Request {
        seeds: vec![body.primal.outputs[0]],
        unit: true,
        targets: body.primal.inputs.clone(),
        accumulated: Vec::new(),
    };
    let dual = body.tape.dual(&request)?;
    Ok((body, dual))
}

/// A value that the forward pass keeps for the backward pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taped {
    /// Its type.
    pub ty: Type,
    /// The input that it is, or the primitive that gives it.
    pub origin: String,
}

/// The values that [`value_and_grad`] tapes.
///
/// # Errors
/// As for [`value_and_grad`].
pub fn subtape(program: &Arc<Program>, wrt: &[usize]) -> Result<Vec<Taped>> {
    let (Body { primal, .. }, dual) = gradient(program, wrt)?;
    let inputs =
        primal.inputs.iter().enumerate().map(|(position, input)| (input, format!("input {position}")));
    let results = primal
        .equations
        .iter()
        .flat_map(|equation| equation.results.iter().map(|result| (result, equation.primitive.to_string())));
    let read = inputs.chain(results).filter(|(var, _)| dual.reads.binary_search(var).is_ok());
    Ok(read.map(|(&var, origin)| Taped { ty: primal.type_of(var), origin }).collect())
}

/// The program that takes the inputs of `program` and a cotangent for each of its float outputs. It
/// returns the outputs, then the cotangent of each input that `varied` marks.
///
/// # Errors
/// If a marked input is no float, or the derivative passes through something that has none.
pub fn vjp(program: &Arc<Program>, varied: &[bool]) -> Result<Arc<Program>> {
    check_varied("vjp", program, varied)?;
    let mut b = Builder::new();
    let inputs: Vec<_> = program.input_types().into_iter().map(|ty| b.input(ty)).collect();
    let seeds: Vec<_> =
        program.output_types().into_iter().map(|ty| ty.is_differentiable().then(|| b.input(ty))).collect();
    let (mut outputs, cotangents) = pull_back(&mut b, program, &inputs, varied, &seeds)?;
    for (cotangent, input) in marked(&cotangents, varied).into_iter().zip(marked(&inputs, varied)) {
        outputs.push(cotangent.map_or_else(|| b.zeros(&b.type_of(&input)), Ok)?);
    }
    b.finish(&outputs)?.pruned()
}

pub(super) fn check_varied(operation: &str, program: &Program, varied: &[bool]) -> Result<()> {
    ensure!(
        varied.len() == program.inputs.len(),
        operation,
        "there are {} marks for {} inputs",
        varied.len(),
        program.inputs.len()
    );
    for ty in marked(&program.input_types(), varied) {
        ensure!(types: ty.is_differentiable(), operation, "an input of type {ty} has no derivative");
    }
    Ok(())
}

/// Emits a program and its dual. Returns the outputs, and each input's cotangent.
pub(super) fn pull_back(
    b: &mut Builder,
    program: &Arc<Program>,
    arguments: &[Atom],
    varied: &[bool],
    seeds: &[Option<Atom>],
) -> Result<(Vec<Atom>, Vec<Option<Atom>>)> {
    let body = Body::new(&mut splitter(), program, varied, &present(seeds))?;
    let dual = body.dual(&present(seeds), &[])?;
    let (outputs, reads) = body.run(b, arguments, &dual.reads)?;
    Ok((outputs, dual.inline(b, &reads, &seeds.iter().flatten().copied().collect::<Vec<_>>(), &[])?))
}
