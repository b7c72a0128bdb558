//! Takes the updates of a large carry out of a scan's steps, where nothing else reads it and they come from small values.
//!
//! The gradient of a recurrent cell does `w += outer(x, d)` at each step, and so loads and stores all of `w`. Here eight steps
//! first stack their `x` and `d`, and one fused loop then adds the eight products, in the same order.

use std::sync::Arc;

use abaca_program::{Atom, Builder, Emit, Equation, List, Primitive, Program, Type, Var};
use rustc_hash::FxHashMap;

use super::Lowering;
use crate::Result;
use crate::compiler::graph::View;

/// The steps whose updates are fused. A count that divides the length spares a second copy of the body.
const STEPS: std::ops::RangeInclusive<usize> = 5..=8;
/// A smaller carry dissolves into registers, or costs little beside the start of a kernel.
const LEAST_BYTES: usize = 4096;
/// What an update comes from is at most this part of the carry.
const SMALL_PART: usize = 8;
/// Eight copies of more would not fuse into one loop.
const MOST_EQUATIONS: usize = 24;

/// A scan's body, parted.
struct Parted<'a> {
    body: &'a Program,
    constants: usize,
    /// For each carry, whether it is deferred.
    is_deferred: Vec<bool>,
    /// The equations that update those, by number, in order.
    updates: Vec<usize>,
    /// What they read beside those carries, the constants and each other's results.
    leaves: Vec<Var>,
}

type Bindings = FxHashMap<Var, Atom>;

impl<'a> Parted<'a> {
    fn new(body: &'a Program, constants: usize, carries: usize) -> Option<Self> {
        let bytes = |var: Var| body.types()[var.index()].as_array().map_or(0, |array| array.bytes());
        let is_large = |carry: &usize| bytes(body.inputs()[constants + carry]) >= LEAST_BYTES;
        (0..carries)
            .find(is_large)
            .filter(|_| !body.holds(&|primitive| matches!(primitive, Primitive::Scan { .. })))?;
        let (mut makers, mut uses) = (FxHashMap::default(), vec![0usize; body.types().len()]);
        for (number, equation) in body.equations().iter().enumerate() {
            makers.extend(equation.results.iter().map(|&result| (result, number)));
            equation.reads().for_each(|read| uses[read.index()] += 1);
        }
        body.outputs().iter().filter_map(|output| output.var()).for_each(|output| uses[output.index()] += 1);
        let update = |carry: usize| {
            let (input, mut pending) = (body.inputs()[constants + carry], vec![body.outputs()[carry].var()?]);
            let (mut updates, mut leaves, mut is_read) = (Vec::new(), Vec::new(), false);
            while let Some(var) = pending.pop() {
                if bytes(var) <= bytes(input) / SMALL_PART {
                    leaves.push(body.types()[var.index()].as_array().map(|_| var)?);
                } else if var == input {
                    is_read = uses[var.index()] == 1;
                } else if !body.inputs()[..constants].contains(&var) {
                    let number = *makers
                        .get(&var)
                        .filter(|_| uses[var.index()] == 1 && updates.len() < MOST_EQUATIONS)?;
                    let equation = Some(&body.equations()[number]).filter(|equation| is_fused(equation))?;
                    pending.extend(equation.reads());
                    updates.push(number);
                }
            }
            (is_read && !updates.is_empty()).then_some((updates, leaves))
        };
        let (is_deferred, updates, leaves) = (vec![false; carries], Vec::new(), Vec::new());
        let mut parted = Self { body, constants, is_deferred, updates, leaves };
        for carry in (0..carries).filter(is_large) {
            if let Some((updates, leaves)) = update(carry) {
                parted.is_deferred[carry] = true;
                parted.updates.extend(updates);
                parted
                    .leaves
                    .extend(leaves.into_iter().filter(|leaf| !body.inputs()[..constants].contains(leaf)));
            }
        }
        parted.updates.sort_unstable();
        parted.leaves.sort_unstable_by_key(|leaf| leaf.index());
        parted.leaves.dedup();
        (!parted.updates.is_empty()).then_some(parted)
    }

    fn copy(
        &self,
        b: &mut Builder,
        bindings: &mut Bindings,
        numbers: impl Iterator<Item = usize>,
    ) -> abaca_program::Result<()> {
        for Equation { primitive, operands, results } in numbers.map(|number| &self.body.equations()[number])
        {
            let operands: List<_> = operands.iter().map(|&operand| bound(bindings, operand)).collect();
            bindings.extend(results.iter().copied().zip(b.apply(primitive.clone(), &operands)?));
        }
        Ok(())
    }

    /// The body that passes the deferred carries on as they are, and stacks the leaves after its own rows.
    fn step(&self) -> abaca_program::Result<Arc<Program>> {
        Builder::build(&self.body.input_types(), |b, inputs| {
            let mut bindings = self.body.inputs().iter().copied().zip(inputs.iter().copied()).collect();
            self.copy(
                b,
                &mut bindings,
                (0..self.body.equations().len()).filter(|number| !self.updates.contains(number)),
            )?;
            let output = |(number, &output): (usize, &Atom)| match self.is_deferred.get(number) {
                Some(true) => inputs[self.constants + number],
                _ => bound(&bindings, output),
            };
            Ok(self
                .body
                .outputs()
                .iter()
                .enumerate()
                .map(output)
                .chain(self.leaves.iter().map(|leaf| bindings[leaf]))
                .collect())
        })
    }

    /// The program that does what a scan of `length` steps does.
    fn steps(&self, length: usize, reverse: bool) -> abaca_program::Result<Arc<Program>> {
        let (body, constants, carries) = (self.body, self.constants, self.is_deferred.len());
        let stacked = |(number, ty): (usize, Type)| {
            if number < constants + carries { Ok(ty) } else { ty.stacked(length) }
        };
        let types = body.input_types().into_iter().enumerate().map(stacked).collect::<Result<Vec<_>, _>>()?;
        let scan = Primitive::Scan { body: self.step()?, length, constants, carries, reverse };
        Builder::build(&types, |b, inputs| {
            let mut results = b.apply(scan, inputs)?.into_vec();
            let stacks = results.split_off(body.outputs().len());
            for step in (0..length).map(|step| if reverse { length - 1 - step } else { step }) {
                let given = inputs[..constants].iter().chain(&results[..carries]).copied();
                let mut bindings: Bindings = body.inputs().iter().copied().zip(given).collect();
                for (&leaf, stack) in self.leaves.iter().zip(&stacks) {
                    let (row, shape) = (b.narrow(stack, 0, step, 1)?, b.shape(stack));
                    bindings.insert(leaf, b.reshape(&row, &shape[1..])?);
                }
                self.copy(b, &mut bindings, self.updates.iter().copied())?;
                for carry in (0..carries).filter(|&carry| self.is_deferred[carry]) {
                    results[carry] = bound(&bindings, body.outputs()[carry]);
                }
            }
            Ok(results)
        })
    }
}

fn bound(bindings: &Bindings, atom: Atom) -> Atom {
    atom.var().map_or(atom, |var| bindings[&var])
}

fn is_fused(equation: &Equation) -> bool {
    use Primitive::*;
    matches!(equation.primitive, Map(_) | Broadcast(_) | Reshape(_) | Transpose(_))
}

impl Lowering<'_> {
    /// A scan's results, if it has updates to defer.
    pub(super) fn deferred(
        &mut self,
        body: &Program,
        (length, reverse): (usize, bool),
        (constants, carries): (usize, usize),
        operands: &[View],
    ) -> Result<Option<List<View>>> {
        let Some(parted) = Parted::new(body, constants, carries).filter(|_| length >= 2 * STEPS.end()) else {
            return Ok(None);
        };
        let steps = STEPS.rev().find(|&steps| length.is_multiple_of(steps)).unwrap_or(*STEPS.end());
        let (chunks, rest) = (length / steps, length % steps);
        let (given, rows) = operands.split_at(constants + carries);
        // The steps that are left over come last.
        let (chunks_start, rest_start) = if reverse { (rest, 0) } else { (0, chunks * steps) };
        let mut operands = List::from(given);
        for view in rows {
            let whole = self.narrow(view, 0, chunks_start, chunks * steps)?;
            operands.push(self.reshape(&whole, &[&[chunks, steps], &view.layout.shape()[1..]].concat())?);
        }
        let scan = Primitive::Scan {
            body: parted.steps(steps, reverse)?,
            length: chunks,
            constants,
            carries,
            reverse,
        };
        let mut results = self.emit(&scan, operands)?;
        for view in &mut results[carries..] {
            *view = self.reshape(view, &[&[chunks * steps], &view.layout.shape()[2..]].concat())?;
        }
        if rest > 0 {
            let rows =
                rows.iter().map(|view| self.narrow(view, 0, rest_start, rest)).collect::<Result<Vec<_>>>()?;
            let last = parted
                .steps(rest, reverse)?
                .eval(self, [&given[..constants], &results[..carries], &rows].concat())?;
            for (number, (result, last)) in results.iter_mut().zip(last).enumerate() {
                *result = match number < carries {
                    true => last,
                    false if reverse => self.concat(&[last, result.clone()], 0)?,
                    false => self.concat(&[result.clone(), last], 0)?,
                };
            }
        }
        Ok(Some(results))
    }
}
