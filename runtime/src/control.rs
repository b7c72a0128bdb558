//! What the eager and reference executors share: control flow and stacks.

use std::sync::Arc;

use abaca_kernels::routine::cancel;
use abaca_kernels::{Target, copy};
use abaca_program::{Emit, Interpreter, List, Primitive, Program, Type};
use abaca_scalar::{Op, Scalar};
use abaca_shape::Index;

use super::{Array, Stack, Value, foreign};
use crate::{Error, Result};

/// An executor, given by how it computes a primitive from arrays to one array.
pub(super) struct Executor(pub fn(&Primitive, List<Array>) -> Result<Array>);

impl Emit for Executor {
    type Value = Value;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, mut operands: List<Value>) -> Result<List<Value>> {
        use Primitive::*;
        Ok(match primitive {
            Cond(branches) => taken(branches, &operands.remove(0))?.eval(self, operands.into_vec())?.into(),
            While { condition, body, constants } => {
                self.repeat(condition, body, *constants, operands.into_vec())?.into()
            }
            &Scan { ref body, length, constants, carries, reverse } => {
                let steps = (0..length).map(|step| if reverse { length - 1 - step } else { step });
                self.scan(body, steps, constants, carries, operands.into_vec())?.into()
            }
            Call { body, .. } => body.eval(self, operands.into_vec())?.into(),
            StopGradient => operands,
            Foreign(kernel) => {
                let operands = operands.into_iter().map(Value::into_array).collect::<Result<_>>()?;
                foreign::call(kernel, operands)?.into_iter().map(Value::Array).collect()
            }
            EmptyStack => [Stack::default().into()].into(),
            Push => {
                let mut stack = operands.remove(0).into_stack()?;
                stack.push(operands.into_vec());
                [stack.into()].into()
            }
            Pop(types) => {
                let mut stack = operands.remove(0).into_stack()?;
                let frame = stack.pop_as(types)?;
                [stack.into()].into_iter().chain(frame).collect()
            }
            AddStacks => {
                [self.add_stacks(operands.remove(0).into_stack()?, operands.remove(0).into_stack()?)?.into()]
                    .into()
            }
            _ => [self.0(primitive, operands.into_iter().map(Value::into_array).collect::<Result<_>>()?)?
                .into()]
            .into(),
        })
    }

    fn literal(&mut self, value: Scalar) -> Result<Value> {
        Ok(Array::scalar(value).into())
    }

    fn type_of(&self, value: &Value) -> Type {
        value.ty()
    }
}

/// The branch that an index picks, clamped into range.
pub fn taken<'a>(branches: &'a [Arc<Program>], index: &Value) -> Result<&'a Arc<Program>> {
    Ok(&branches[(index.as_array()?.item()?.to::<f64>() as usize).min(branches.len() - 1)])
}

impl Executor {
    /// Applies a primitive to operands that no program has vouched for.
    pub fn checked(&mut self, primitive: &Primitive, operands: List<Value>) -> Result<List<Value>> {
        primitive.infer(&operands.iter().map(Value::ty).collect::<List<_>>())?;
        self.emit(primitive, operands)
    }

    fn repeat(
        &mut self,
        condition: &Program,
        body: &Program,
        constants: usize,
        mut state: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let (condition, body) = (Interpreter::new(condition), Interpreter::new(body));
        while condition.eval(self, state.clone())?[0].as_array()?.item()?.to() {
            cancel::with_flag(cancel::poll)?;
            let mut arguments = state[..constants].to_vec();
            arguments.extend(state.drain(constants..));
            state.extend(body.eval(self, arguments)?);
        }
        Ok(state.split_off(constants))
    }

    fn scan(
        &mut self,
        body: &Program,
        steps: impl ExactSizeIterator<Item = usize>,
        constants: usize,
        carries: usize,
        mut state: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let xs = state.drain(constants + carries..).map(Value::into_array).collect::<Result<Vec<_>>>()?;
        let mut ys = Vec::new();
        for row in &body.output_types()[carries..] {
            if let Type::Array(ty) = row.stacked(steps.len())? {
                ys.push(Array::allocate(ty.dtype, ty.shape)?);
            }
        }
        let body = Interpreter::new(body);
        for step in steps {
            cancel::with_flag(cancel::poll)?;
            let row = [Index::from(step)];
            let mut arguments = state[..constants].to_vec();
            arguments.extend(state.drain(constants..));
            for x in &xs {
                arguments.push(x.clone().view(x.layout().index(&row)?).into());
            }
            let mut outputs = body.eval(self, arguments)?.into_iter();
            state.extend(outputs.by_ref().take(carries));
            for (y, output) in ys.iter_mut().zip(outputs) {
                let Target(dtype, layout, bytes) = y.fresh();
                copy(output.as_array()?.source()?, Target(dtype, &layout.index(&row)?, bytes))?;
            }
        }
        Ok(state.drain(constants..).chain(ys.into_iter().map(Value::Array)).collect())
    }

    fn add_stacks(&mut self, mut x: Stack, mut y: Stack) -> Result<Stack> {
        let mut frames = Vec::new();
        while !x.is_empty() && !y.is_empty() {
            let mut frame = Vec::new();
            for (x, y) in x.pop().into_iter().flatten().zip(y.pop().into_iter().flatten()) {
                let add =
                    if matches!(x, Value::Stack(_)) { Primitive::AddStacks } else { Primitive::Map(Op::Add) };
                frame.extend(self.checked(&add, [x, y].into())?);
            }
            frames.push(frame);
        }
        let mut sum = if x.is_empty() { y } else { x };
        frames.into_iter().rev().for_each(|frame| sum.push(frame));
        Ok(sum)
    }
}
