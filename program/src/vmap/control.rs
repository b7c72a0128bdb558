//! Batching of branches, loops and calls.

use std::sync::Arc;

use abaca_scalar::{DType, Op};

use super::stacks::Stackless;
use super::{Batcher, Lanes, marks, with_marks};
use crate::flow::Marks;
use crate::lower::move_axis;
use crate::{Builder, CallKind, CustomRule, Emit, Error, LinearSolve, Primitive, Program, Result, Type};

impl Batcher {
    /// Applies a primitive that holds programs. `results` marks those that differ between rows.
    pub(super) fn control(
        &mut self,
        primitive: &Primitive,
        operands: &[Lanes],
        results: &[bool],
    ) -> Result<Vec<Lanes>> {
        let mut inputs = marks(operands);
        let batched = match primitive {
            Primitive::Cond(branches) if inputs[0] => return self.masked_branches(branches, operands, None),
            Primitive::Cond(branches) => Primitive::Cond(
                branches
                    .iter()
                    .map(|branch| self.program(branch, &inputs[1..], results))
                    .collect::<Result<_>>()?,
            ),
            &Primitive::While { ref condition, ref body, constants } => {
                inputs[constants..].copy_from_slice(results);
                if self.flow.outputs(condition, &inputs)[0] {
                    return self.masked_loop(condition, body, constants, operands, inputs);
                }
                Primitive::While {
                    condition: self.program(condition, &inputs, &[false])?,
                    body: self.program(body, &inputs, results)?,
                    constants,
                }
            }
            &Primitive::Scan { ref body, length, constants, carries, reverse } => {
                inputs[constants..][..carries].copy_from_slice(&results[..carries]);
                let scan = Primitive::Scan {
                    body: self.program(body, &inputs, results)?,
                    length,
                    constants,
                    carries,
                    reverse,
                };
                let mut operands = with_marks(self.atoms(operands, &inputs)?, &inputs);
                self.swap_leading_axes(&mut operands[constants + carries..])?;
                let mut results = with_marks(
                    self.b.apply(scan, &operands.iter().map(|x| x.atom).collect::<Vec<_>>())?,
                    results,
                );
                self.swap_leading_axes(&mut results[carries..])?;
                return Ok(results);
            }
            Primitive::Call { body, kind: CallKind::Custom(rule) } => {
                // Each row has a derivative of its own, so all that the rule covers needs rows.
                inputs[rule.constants..].fill(true);
                let mut rule_inputs = inputs.clone();
                rule_inputs.resize(rule.program.inputs.len(), true);
                let program =
                    self.program(&rule.program, &rule_inputs, &vec![true; rule.program.outputs.len()])?;
                let kind = CallKind::Custom(Arc::new(CustomRule { program, ..(**rule).clone() }));
                Primitive::Call { body: self.program(body, &inputs, results)?, kind }
            }
            Primitive::Call { body, kind: CallKind::Solve(solve) } => {
                inputs[operands.len() - results.len()..].fill(true);
                let (operator, other) = (
                    self.program(&solve.operator, &inputs, results)?,
                    self.program(&solve.other, &inputs, results)?,
                );
                let kind = CallKind::Solve(Arc::new(LinearSolve { operator, other, ..**solve }));
                Primitive::Call { body: self.program(body, &inputs, results)?, kind }
            }
            Primitive::Call { body, kind } => {
                Primitive::Call { body: self.program(body, &inputs, results)?, kind: kind.transformed() }
            }
            _ => return Err(Error::invalid(primitive.name(), "it holds no program")),
        };
        let operands = self.atoms(operands, &inputs)?;
        Ok(with_marks(self.b.apply(batched, &operands)?, results))
    }

    /// A scan wants its steps first, and everything else the batch.
    fn swap_leading_axes(&mut self, values: &mut [Lanes]) -> Result<()> {
        for value in values.iter_mut().filter(|value| value.is_batched) {
            value.atom = move_axis(&mut self.b, &value.atom, 0, 1)?;
        }
        Ok(())
    }

    /// Steps while any row's condition holds. A row that has finished keeps its carries.
    fn masked_loop(
        &mut self,
        condition: &Program,
        body: &Arc<Program>,
        constants: usize,
        operands: &[Lanes],
        mut inputs: Marks,
    ) -> Result<Vec<Lanes>> {
        let mut operands = with_marks(self.atoms(operands, &inputs)?, &inputs);
        let live = condition.eval(self, operands.clone())?[0];
        operands.push(live);
        inputs.push(true);
        let types = [body.input_types(), vec![Type::scalar(DType::Bool)]].concat();
        let Stackless { body, pushed, popped } = self.stackless(body, constants)?;
        let body = self.nested(&types, &inputs, &inputs[constants..], |this, mut state| {
            let mut live = state.remove(state.len() - 1);
            let mut operands = state.clone();
            if let Some((stack, types)) = &popped {
                operands.extend(this.pop_tagged(&mut state[*stack], types, &mut live)?);
            }
            let mut next = this.masked_call(&body, &operands, live)?.into_iter();
            for (carry, next) in state[constants..].iter_mut().zip(&mut next) {
                if this.type_of(carry) != Type::Stack {
                    *carry = this.map(Op::Select, &[&live, &next, carry])?;
                }
            }
            for (stack, types) in &pushed {
                let frame: Vec<_> = next.by_ref().take(types.len()).collect();
                state[*stack] = this.push_tagged(state[*stack], &frame, live)?;
            }
            let live = condition.eval(this, state.clone())?;
            Ok([&state[constants..], &live].concat())
        })?;
        let condition = Builder::build(&body.input_types(), |b, state| {
            Ok(vec![super::mask::any(b, state[state.len() - 1])?])
        })?;
        let operands = self.atoms(&operands, &inputs)?;
        let mut results = self.b.apply(Primitive::While { condition, body, constants }, &operands)?;
        results.pop();
        self.spoilt.extend(popped.map(|(stack, _)| results[stack - constants]));
        Ok(results.into_iter().map(Lanes::batched).collect())
    }
}
