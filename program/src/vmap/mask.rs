//! Runs a program on some rows only, so that the others raise no error and leak no NaN.
//!
//! There are two ways. Most arms run on every row, with a guard wherever a row that is not live could
//! be noticed. For any other arm, such rows copy the operands of one that is live.

use std::sync::Arc;

use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::Bounds;

use super::{Batcher, Lanes, marks};
use crate::flow::{marked, marks_of};
use crate::lower::{clamped, widened};
use crate::{Atom, Builder, CallKind, Emit, Error, List, Primitive, Program, Reduction, Result, Type};

pub(super) fn any(b: &mut Builder, live: Atom) -> Result<Atom> {
    b.reduce(Reduction::Fold(Monoid::Max), &live, &[0])
}

impl Batcher {
    /// Runs each branch on the rows that pick it, among those that are `live`.
    pub(super) fn masked_branches(
        &mut self,
        branches: &[Arc<Program>],
        operands: &[Lanes],
        live: Option<Lanes>,
    ) -> Result<Vec<Lanes>> {
        if branches[0].output_types().contains(&Type::Stack) {
            return Err(self.ragged());
        }
        let mut index = operands[0];
        let is_flag = self.dtype(&index) == DType::Bool && branches.len() == 2;
        if !is_flag {
            if self.dtype(&index) == DType::Bool {
                index = self.convert(&index, DType::I32)?;
            }
            index = widened(self, &index, branches.len())?;
            index = clamped(self, &index, branches.len() - 1)?;
        }
        let mut merged: Vec<Lanes> = Vec::new();
        for (position, branch) in branches.iter().enumerate() {
            let picked = match (is_flag, position) {
                (true, 0) => self.map(Op::Not, &[&index])?,
                (true, _) => index,
                _ => self.map_with(Op::Eq, &index, position as u64)?,
            };
            let runs = live.map_or(Ok(picked), |live| self.map(Op::And, &[&live, &picked]))?;
            let mut results = self.masked_call(branch, &operands[1..], runs)?;
            for (result, earlier) in results.iter_mut().zip(&merged) {
                *result = self.map(Op::Select, &[&picked, result, earlier])?;
            }
            merged = results;
        }
        Ok(merged)
    }

    /// Runs a program on the `live` rows. What it returns for the others must be selected away.
    pub(super) fn masked_call(
        &mut self,
        program: &Arc<Program>,
        operands: &[Lanes],
        live: Lanes,
    ) -> Result<Vec<Lanes>> {
        let tables: Vec<_> = operands.iter().map(|operand| self.is_table(operand)).collect();
        if !can_guard(program, &tables) {
            return self.call_with_stand_in(program, operands, live);
        }
        let mut guarded = Guarded { batcher: self, live };
        let guard = |(&operand, &is_table): (&Lanes, &bool)| {
            if is_table { Ok(operand) } else { guarded.guard(operand) }
        };
        let operands = operands.iter().zip(&tables).map(guard).collect::<Result<_>>()?;
        program.eval(&mut guarded, operands)
    }

    /// Whether it is an array of floats that all rows share: too large to give each row a guarded copy.
    fn is_table(&self, value: &Lanes) -> bool {
        !value.is_batched && self.dtype(value).is_float() && !self.shape(value).is_empty()
    }

    fn call_with_stand_in(
        &mut self,
        program: &Arc<Program>,
        operands: &[Lanes],
        live: Lanes,
    ) -> Result<Vec<Lanes>> {
        let stand_in = self.b.reduce(Reduction::ArgMax, &live.atom, &[0])?;
        let mut arguments = vec![any(&mut self.b, live.atom)?];
        for operand in operands {
            arguments.push(if operand.is_batched && self.type_of(operand) != Type::Stack {
                let row = self.b.gather(&operand.atom, 0, &[stand_in], Bounds::Clamp)?;
                let row = Lanes::shared(self.b.one(Primitive::StopGradient, &[&row])?);
                self.map(Op::Select, &[&live, operand, &row])?.atom
            } else {
                operand.atom
            });
        }
        let run = self.program(program, &marks(operands), &vec![true; program.outputs.len()])?;
        let skip = Builder::build(&run.input_types(), |b, _| {
            run.output_types().iter().map(|ty| b.zeros(ty)).collect()
        })?;
        Ok(self
            .b
            .apply(Primitive::Cond([skip, run].into()), &arguments)?
            .into_iter()
            .map(Lanes::batched)
            .collect())
    }
}

/// Whether [`Guarded`] can run a program whose marked inputs are tables, which it can only gather from.
fn can_guard(program: &Program, tables: &[bool]) -> bool {
    let mut is_table = vec![false; program.types.len()];
    marked(&program.inputs, tables).iter().for_each(|input| is_table[input.index()] = true);
    program.equations.iter().all(|equation| {
        let tables = marks_of(&equation.operands, &is_table);
        match &equation.primitive {
            Primitive::Cond(branches) => branches.iter().all(|branch| can_guard(branch, &tables[1..])),
            Primitive::Call { body, kind: CallKind::Plain } if !tables.contains(&true) => {
                can_guard(body, &tables)
            }
            Primitive::Gather { .. } => {
                program.type_of(equation.operands[0]).as_array().is_some_and(|table| table.shape.count() > 0)
            }
            view if view.is_view() => {
                is_table[equation.results[0].index()] = tables[0];
                true
            }
            primitive => !tables.contains(&true) && cannot_fail(primitive),
        }
    })
}

/// Whether it ends, and without an error, on any operands.
fn cannot_fail(primitive: &Primitive) -> bool {
    use Primitive::*;
    !matches!(
        primitive,
        While { .. }
            | Foreign(_)
            | Gather { bounds: Bounds::Check | Bounds::Strict, .. }
            | Scatter { bounds: Bounds::Check | Bounds::Strict, .. }
    ) && !matches!(primitive, Matrix(op) if op.can_fail())
        && primitive
            .programs()
            .iter()
            .flat_map(|program| &program.equations)
            .all(|equation| cannot_fail(&equation.primitive))
}

/// Emits for all rows, keeping those that are not live from being noticed.
struct Guarded<'a> {
    batcher: &'a mut Batcher,
    live: Lanes,
}

impl Guarded<'_> {
    /// The same value, with no derivative in the rows that are not live.
    fn guard(&mut self, value: Lanes) -> Result<Lanes> {
        if value.atom.var().is_none() || !self.dtype(&value).is_float() {
            return Ok(value);
        }
        let stopped = self.batcher.one(Primitive::StopGradient, &[&value])?;
        self.batcher.map(Op::Select, &[&self.live, &value, &stopped])
    }
}

impl Emit for Guarded<'_> {
    type Value = Lanes;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, mut operands: List<Lanes>) -> Result<List<Lanes>> {
        match primitive {
            Primitive::Cond(branches) => {
                Ok(self.batcher.masked_branches(branches, &operands, Some(self.live))?.into())
            }
            Primitive::Call { body, kind: CallKind::Plain } => Ok(body.eval(self, operands.to_vec())?.into()),
            Primitive::Gather { bounds, .. } => {
                for index in operands[1..].iter_mut().filter(|_| bounds.can_fail()) {
                    *index = self.batcher.masked(&self.live, index)?;
                }
                let is_shared = !operands[0].is_batched;
                let gathered = self.batcher.emit(primitive, operands)?;
                gathered
                    .into_iter()
                    .map(|value| if is_shared { self.guard(value) } else { Ok(value) })
                    .collect()
            }
            _ => self.batcher.emit(primitive, operands),
        }
    }

    fn literal(&mut self, value: Scalar) -> Result<Lanes> {
        self.batcher.literal(value)
    }

    fn type_of(&self, value: &Lanes) -> Type {
        self.batcher.type_of(value)
    }
}
