//! The derivatives of solutions, from the equations that they solve and not from the steps that found them.

use std::sync::Arc;

use abaca_scalar::Op;

use super::jvp;
use super::reverse::pull_back;
use crate::flow::{Marks, marked};
use crate::{Atom, Builder, CallKind, CustomRule, Emit, LinearSolve, Mode, Primitive, Program, Result, Type};

impl LinearSolve {
    /// The reverse rule of a call of `solver`, by the `varied` operands. It holds a solve with the transpose, whose own rule is
    /// made when that is differentiated, so there is no last order.
    pub(super) fn rule(&self, solver: &Arc<Program>, varied: &[bool]) -> Result<Arc<CustomRule>> {
        let (operands, unknowns) = (solver.input_types(), solver.output_types());
        let constants = operands.len() - unknowns.len();
        let other = Self {
            operator: self.operator.clone(),
            other: solver.clone(),
            is_transposed: !self.is_transposed,
        };
        let solve = Primitive::Call { body: self.other.clone(), kind: CallKind::Solve(other.into()) };
        let program = Builder::build(&[&operands[..], &unknowns, &unknowns].concat(), |b, inputs| {
            let (given, (x, cotangents)) =
                (&inputs[..constants], inputs[operands.len()..].split_at(unknowns.len()));
            let adjoint = b.apply(solve, &[given, cotangents].concat())?;
            // `A x = b` moves the operator by `-adjoint xᵀ`, and `Aᵀx = b` by the transpose of that.
            let (at, along) = if self.is_transposed { (&adjoint[..], x) } else { (x, &adjoint[..]) };
            let seeds = along.iter().map(|y| b.map(Op::Neg, &[y]).map(Some)).collect::<Result<Vec<_>>>()?;
            let varied = [&varied[..constants], &vec![false; unknowns.len()]].concat();
            let moved = pull_back(b, &self.operator, &[given, at].concat(), &varied, &seeds)?.1;
            let floats =
                moved.into_iter().zip(&operands[..constants]).filter(|(_, ty)| ty.is_differentiable());
            floats
                .map(|(moved, ty)| moved.map_or_else(|| b.zeros(ty), Ok))
                .chain(adjoint.iter().copied().map(Ok))
                .collect()
        })?;
        Ok(Arc::new(CustomRule {
            name: "solve".into(),
            mode: Mode::Reverse,
            program: program.pruned()?,
            constants: 0,
        }))
    }
}

/// A call of `solver`, from some constants and a guess to a root of `residual`, which takes those constants and the unknowns.
/// `linearised` takes them too and then a right side, and solves with the residual's Jacobian. The unknowns are floats.
///
/// # Errors
/// If the programs do not fit, or the residual has no derivative by a constant that is a float.
pub fn root(solver: Arc<Program>, residual: &Arc<Program>, linearised: &Program) -> Result<Primitive> {
    let (operands, unknowns) = (solver.input_types(), solver.output_types());
    let constants = operands.len().saturating_sub(unknowns.len());
    let floats: Marks = operands.iter().map(Type::is_differentiable).collect();
    let varied: Marks =
        (0..operands.len()).map(|position| position < constants && floats[position]).collect();
    let moved = jvp(residual, &varied)?;
    let program =
        Builder::build(&[&operands[..], &unknowns, &marked(&operands, &floats)].concat(), |b, inputs| {
            let (x, tangents) = inputs[operands.len()..].split_at(unknowns.len());
            let point = [&inputs[..constants], x].concat();
            let tangents = &tangents[..tangents.len().saturating_sub(unknowns.len())];
            let change = b.inline(&moved, &[&point, tangents].concat())?.split_off(unknowns.len());
            let right = change.iter().map(|y| b.map(Op::Neg, &[y])).collect::<Result<Vec<Atom>>>()?;
            b.inline(linearised, &[point, right].concat())
        })?;
    let rule = CustomRule {
        name: "custom_root".into(),
        mode: Mode::Forward,
        program: program.pruned()?,
        constants: 0,
    };
    Ok(Primitive::Call { body: solver, kind: CallKind::Custom(rule.into()) })
}
