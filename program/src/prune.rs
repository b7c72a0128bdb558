//! Dead-code removal.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::flow::{Dependence, Flow, Marks, count, marked, marks_of};
use crate::{Atom, Builder, CallKind, Equation, Primitive, Program, Result, Type, Var};

impl Program {
    /// The same function without what its outputs do not need: equations, and the operands, carries and
    /// results of loops, branches and calls. The inputs stay.
    ///
    /// # Errors
    /// None for a program within the limits on size, as every program is.
    pub fn pruned(self: &Arc<Self>) -> Result<Arc<Self>> {
        let mut pruner = Pruner { flow: Flow::new(Dependence::Value), done: FxHashMap::default() };
        let outputs = vec![true; self.outputs.len()];
        if self.depth() == 0 {
            let live = pruner.flow.reaching(self, &outputs);
            if self
                .equations
                .iter()
                .all(|equation| equation.results.iter().any(|result| live[result.index()]))
            {
                return Ok(self.clone());
            }
        }
        pruner.program(self, &vec![true; self.inputs.len()], &outputs)
    }
}

struct Pruner {
    flow: Flow,
    done: FxHashMap<(Arc<Program>, Marks, Marks), Arc<Program>>,
}

impl Pruner {
    /// Keeps the marked inputs and outputs, which must include the inputs that those outputs need.
    fn program(&mut self, program: &Arc<Program>, inputs: &[bool], outputs: &[bool]) -> Result<Arc<Program>> {
        let key = (program.clone(), inputs.to_vec(), outputs.to_vec());
        if let Some(done) = self.done.get(&key) {
            return Ok(done.clone());
        }
        let live = self.flow.reaching(program, outputs);
        let mut equations = Vec::new();
        for equation in &program.equations {
            if equation.results.iter().any(|result| live[result.index()]) {
                equations.push(self.equation(equation, marks_of(&equation.results, &live))?);
            }
        }
        let pruned = renumber(
            &program.types,
            &marked(&program.inputs, inputs),
            equations,
            &marked(&program.outputs, outputs),
        )?;
        Ok(self.done.entry(key).or_insert(pruned).clone())
    }

    fn equation(&mut self, equation: &Equation, mut results: Marks) -> Result<Equation> {
        use Primitive::*;
        if !equation.primitive.is_nested() {
            return Ok(equation.clone());
        }
        let operands = self.flow.operands(&equation.primitive, &results, equation.operands.len());
        let primitive = match &equation.primitive {
            Cond(branches) => Cond(
                branches
                    .iter()
                    .map(|branch| self.program(branch, &operands[1..], &results))
                    .collect::<Result<_>>()?,
            ),
            While { condition, body, constants } => {
                results = operands[*constants..].to_vec();
                let (condition, body) =
                    (self.program(condition, &operands, &[true])?, self.program(body, &operands, &results)?);
                While { condition, body, constants: count(&operands[..*constants]) }
            }
            &Scan { ref body, length, constants, carries, reverse } => {
                results[..carries].copy_from_slice(&operands[constants..][..carries]);
                let body = self.program(body, &operands, &results)?;
                Scan {
                    body,
                    length,
                    constants: count(&operands[..constants]),
                    carries: count(&results[..carries]),
                    reverse,
                }
            }
            Call { body, kind: kind @ (CallKind::Plain | CallKind::Checkpoint) } => {
                Call { body: self.program(body, &operands, &results)?, kind: kind.clone() }
            }
            _ => return Ok(equation.clone()),
        };
        Ok(Equation {
            primitive,
            operands: marked(&equation.operands, &operands).into(),
            results: marked(&equation.results, &results).into(),
        })
    }
}

impl Builder {
    /// Finishes a program that may read variables which nothing binds. Drops the equations that the
    /// outputs do not need, and makes the unbound variables that are left its first inputs.
    pub(crate) fn finish_open(mut self, outputs: &[Atom]) -> Result<(Arc<Program>, Vec<Var>)> {
        let mut free = vec![false; self.types.len()];
        outputs.iter().filter_map(|output| output.var()).for_each(|var| free[var.index()] = true);
        self.equations.reverse();
        self.equations.retain(|equation| {
            let live = equation
                .results
                .iter()
                .fold(false, |live, result| std::mem::take(&mut free[result.index()]) | live);
            equation.reads().for_each(|var| free[var.index()] |= live);
            live
        });
        self.equations.reverse();
        self.inputs.iter().for_each(|input| free[input.index()] = false);
        let free: Vec<_> = (0..free.len() as u32).map(Var).filter(|var| free[var.index()]).collect();
        Ok((renumber(&self.types, &[&free[..], &self.inputs].concat(), self.equations, outputs)?, free))
    }
}

/// Numbers the variables in the order in which they are bound, leaving no gaps.
pub(crate) fn renumber(
    types: &[Type],
    inputs: &[Var],
    mut equations: Vec<Equation>,
    outputs: &[Atom],
) -> Result<Arc<Program>> {
    let mut names = vec![Var(u32::MAX); types.len()];
    let mut kept = Vec::new();
    for var in inputs.iter().chain(equations.iter().flat_map(|equation| &equation.results)) {
        names[var.index()] = Var(kept.len() as u32);
        kept.push(types[var.index()].clone());
    }
    let rename = |atom: &Atom| atom.var().map_or(*atom, |var| names[var.index()].into());
    for equation in &mut equations {
        equation.operands.iter_mut().for_each(|operand| *operand = rename(operand));
        equation.results.iter_mut().for_each(|result| *result = names[result.index()]);
    }
    let inputs = inputs.iter().map(|input| names[input.index()]).collect();
    Program::assemble(kept, inputs, equations, outputs.iter().map(rename).collect())
}
