//! Reverse mode through loops.
//!
//! A `Scan` stacks its subtape as extra rows. A `While` pushes a frame in each step and counts them.
//! The dual is a loop of the same kind that runs the other way. It carries the carries' cotangents, and
//! a running sum for each constant, so a step costs what it touches.

use std::sync::Arc;

use abaca_scalar::{DType, Op};
use rustc_hash::FxHashMap;

use super::body::{Body, Splitter};
use super::cotangents::Cotangents;
use super::split::{Pull, Rule, add_all};
use super::subtape::{FRAMED_FROM_DEPTH, Subtape};
use crate::flow::{Dependence, Flow, Marks, marked, marks_of, present, spread};
use crate::{Atom, Builder, Emit, Equation, Primitive, Program, Result, Type, Var};

/// A split loop. Its primal returns the loop's results, the stacked values, then its counters: a stack
/// if it frames any value, and for a `While` the number of steps.
#[derive(Debug)]
pub(super) struct Loop {
    original: Arc<Program>,
    body: Body,
    subtape: Subtape,
    stacked: Vec<Var>,
    /// The integer carries that grow by a number in each step, with that number. The dual counts them back.
    inductions: Vec<(usize, Atom)>,
    constants: usize,
    carries: usize,
    trips: Trips,
    /// The results that the split was made for, and the body's outputs that then have cotangents.
    seeded: (Marks, Marks),
}

#[derive(Debug)]
enum Trips {
    Fixed { length: usize, reverse: bool },
    While(Arc<Program>),
}

impl Loop {
    /// The split of a `Scan` or a `While`, and its primal.
    pub fn new(
        splitter: &mut Splitter,
        primitive: &Primitive,
        varied: &[bool],
        seeded: &[bool],
    ) -> Result<(Self, Arc<Program>)> {
        let (original, constants, carries, trips) = match primitive.clone() {
            Primitive::Scan { body, length, constants, carries, reverse } => {
                (body, constants, carries, Trips::Fixed { length, reverse })
            }
            Primitive::While { condition, body, constants } => {
                (body, constants, seeded.len(), Trips::While(condition))
            }
            _ => return Err(crate::Error::invalid(primitive.name(), "it is not a loop")),
        };
        let inputs = splitter.flow.loop_inputs(&original, constants, carries, varied);
        let outputs = splitter.flow.loop_outputs(&original, constants, carries, seeded);
        let body = Body::new(splitter, &original, &inputs, &outputs)?;
        let seeded = (seeded.to_vec(), outputs);
        let mut this = Self {
            original,
            body,
            subtape: Subtape::default(),
            stacked: Vec::new(),
            inductions: Vec::new(),
            constants,
            carries,
            trips,
            seeded,
        };
        this.choose_subtape()?;
        let primal = this.primal()?;
        Ok((this, primal))
    }

    /// The outputs of the body that have a cotangent in some step, if the `results` have one.
    fn seeded_outputs(&self, results: &[bool]) -> Marks {
        let mut outputs = if results == self.seeded.0 {
            self.seeded.1.clone()
        } else {
            Flow::new(Dependence::Derivative).loop_outputs(
                &self.original,
                self.constants,
                self.carries,
                results,
            )
        };
        let varied =
            marks_of(&self.body.primal.inputs[self.constants..][..self.carries], &self.body.tape.varied);
        outputs.iter_mut().zip(varied).for_each(|(seeded, varied)| *seeded &= varied);
        outputs
    }

    fn choose_subtape(&mut self) -> Result<()> {
        let (primal, first_row) = (&self.body.primal, self.constants + self.carries);
        let mut invariant = vec![false; primal.types.len()];
        for (position, &input) in primal.inputs.iter().enumerate() {
            let is_fixed = position < self.constants
                || (position < first_row && primal.outputs[position - self.constants] == input.into());
            invariant[input.index()] = is_fixed;
            self.subtape.placed.extend((is_fixed || position >= first_row).then_some((input, position)));
        }
        for equation in &primal.equations {
            let is_fixed = equation.reads().all(|var| invariant[var.index()]);
            equation.results.iter().for_each(|result| invariant[result.index()] = is_fixed);
        }
        let carry_of: FxHashMap<_, _> = primal.outputs.iter().zip(0..self.carries).collect();
        for Equation { primitive, operands, results } in &primal.equations {
            if let (Primitive::Map(Op::Add), &[Atom::Var(input), step @ Atom::Literal(number)]) =
                (primitive, &operands[..])
                && let Some(&carry) = carry_of.get(&Atom::Var(results[0]))
                && number.dtype().is_integer()
                && primal.inputs[self.constants + carry] == input
            {
                self.inductions.push((carry, step));
                self.subtape.placed.push((input, self.constants + carry));
            }
        }
        let ys = primal.outputs.iter().zip(primal.inputs.len()..).skip(self.carries);
        self.subtape.placed.extend(ys.filter_map(|(y, position)| Some((y.var()?, position))));
        let dual = self.body.dual(&self.seeded_outputs(&self.seeded.0), &[])?;
        let has_rows = matches!(self.trips, Trips::Fixed { .. }) && self.original.depth() < FRAMED_FROM_DEPTH;
        let saved = self.subtape.choose(primal, &dual.reads, &invariant);
        (self.stacked, self.subtape.framed) =
            saved.into_iter().partition(|&var| has_rows && primal.type_of(var) != Type::Stack);
        self.subtape
            .placed
            .extend(self.stacked.iter().copied().zip(primal.inputs.len() + primal.outputs.len()..));
        Ok(())
    }

    fn counter_types(&self) -> Vec<Type> {
        let stack = (!self.subtape.framed.is_empty()).then_some(Type::Stack);
        stack
            .into_iter()
            .chain(matches!(self.trips, Trips::While(_)).then_some(Type::scalar(DType::I64)))
            .collect()
    }

    /// Adds `change` to the count of steps, if the counters end with one.
    fn count_step(&self, b: &mut Builder, counters: &mut [Atom], change: i64) -> Result<()> {
        if let (Trips::While(_), Some(steps)) = (&self.trips, counters.last_mut()) {
            *steps = b.map_with(Op::Add, steps, change)?;
        }
        Ok(())
    }

    fn primal(&self) -> Result<Arc<Program>> {
        let (types, counters) = (self.original.input_types(), self.counter_types());
        let (fixed, rows) = types.split_at(self.constants + self.carries);
        let body = Builder::build(&[fixed, &counters, rows].concat(), |b, inputs| {
            let [fixed, counters, rows] = cut(inputs, [fixed.len(), counters.len()]);
            let (outputs, saved) = self.body.run(
                b,
                &[fixed, rows].concat(),
                &[&self.stacked[..], &self.subtape.framed].concat(),
            )?;
            let ((stacked, frame), mut counters) = (saved.split_at(self.stacked.len()), counters.to_vec());
            if !frame.is_empty() {
                counters[0] = b.apply(Primitive::Push, &[&counters[..1], frame].concat())?[0];
            }
            self.count_step(b, &mut counters, 1)?;
            Ok([&outputs[..self.carries], &counters, &outputs[self.carries..], stacked].concat())
        })?;
        let (constants, carries) = (self.constants, self.carries + counters.len());
        let (primitive, length) = match self.trips {
            Trips::Fixed { length, reverse } => {
                (Primitive::Scan { body, length, constants, carries, reverse }, length)
            }
            Trips::While(ref condition) => {
                let condition = Builder::build(&body.input_types(), |b, inputs| {
                    b.inline(condition, &inputs[..fixed.len()])
                })?;
                (Primitive::While { condition, body, constants }, 0)
            }
        };
        let xs = rows.iter().map(|row| row.stacked(length)).collect::<Result<Vec<_>>>()?;
        Builder::build(&[fixed, &xs].concat(), |b, inputs| {
            let zeros = counters.iter().map(|ty| b.zeros(ty)).collect::<Result<Vec<_>>>()?;
            let results =
                b.apply(primitive, &[&inputs[..fixed.len()], &zeros, &inputs[fixed.len()..]].concat())?;
            let [carries, counters, ys] = cut(&results, [self.carries, counters.len()]);
            Ok([carries, ys, counters].concat())
        })
    }
}

impl Rule for Loop {
    fn pull(&self, sums: &mut Cotangents, pull: &Pull<'_>) -> Result<()> {
        let (first_row, seeded) = (self.constants + self.carries, self.seeded_outputs(&present(pull.seeds)));
        let mut gives = self.body.dual(&seeded, &[])?.gives.clone();
        gives[self.constants..first_row].copy_from_slice(&seeded[..self.carries]);
        let dual = self.body.dual(&seeded, &gives[..self.constants])?;

        let values = [pull.operands, pull.results].concat();
        let mut needed = vec![false; values.len()];
        self.subtape.mark_needed(&self.body, &dual, &mut needed);
        let inductions: Vec<_> = self
            .inductions
            .iter()
            .filter(|(carry, _)| std::mem::take(&mut needed[self.constants + carry]))
            .collect();
        let (constants, rows) =
            (marked(&values[..first_row], &needed), marked(&values[first_row..], &needed[first_row..]));
        let mut running = Vec::new();
        for target in marked(&pull.targets[..self.constants], &gives).into_iter().flatten() {
            running.push(sums.take_or_zeros(target)?);
        }
        let (b, mut carries) = (&mut sums.builder, Vec::new());
        for position in (0..self.carries).filter(|&position| seeded[position]) {
            carries
                .push(pull.seeds[position].map_or_else(|| b.zeros(&b.type_of(&pull.results[position])), Ok)?);
        }
        let counters = &pull.results[pull.results.len() - self.counter_types().len()..];
        let counts: Vec<_> = inductions.iter().map(|&&(carry, _)| pull.results[carry]).collect();
        let ys: Vec<_> = pull.seeds[self.carries..].iter().flatten().copied().collect();

        let (fixed, scanned) =
            ([&constants[..], counters, &counts, &running, &carries].concat(), [&rows[..], &ys].concat());
        let types: Vec<_> = b
            .types_of(&fixed)?
            .into_iter()
            .chain(b.types_of(&scanned)?.iter().filter_map(Type::row))
            .collect();
        let body = Builder::build(&types, |b, inputs| {
            let [constants, counters, counts, running, carries, rows, ys] = cut(
                inputs,
                [constants.len(), counters.len(), counts.len(), running.len(), carries.len(), rows.len()],
            );
            let (mut counters, mut frame) = (counters.to_vec(), Vec::new());
            if !self.subtape.framed.is_empty() {
                frame = self.subtape.pop(b, &self.body, counters[0])?.to_vec();
                counters[0] = frame.remove(0);
            }
            self.count_step(b, &mut counters, -1)?;
            let mut values = spread(constants.iter().chain(rows).copied(), &needed);
            for (&&(carry, step), count) in inductions.iter().zip(counts) {
                counters.push(*values[self.constants + carry].insert(b.map(Op::Sub, &[count, &step])?));
            }
            let reads = self.subtape.restore(b, &self.body, &dual, &values, &frame)?;
            let cotangents: Vec<_> = dual
                .inline(b, &reads, &[carries, ys].concat(), running)?
                .into_iter()
                .zip(self.original.input_types())
                .collect();
            let spelled = marked(&cotangents, &gives)
                .into_iter()
                .map(|(given, ty)| given.map_or_else(|| b.zeros(&ty), Ok));
            counters.into_iter().map(Ok).chain(spelled).collect()
        })?;
        let (constants, carries) = (constants.len(), fixed.len() - constants.len());
        let primitive = match self.trips {
            Trips::Fixed { length, reverse } => {
                Primitive::Scan { body, length, constants, carries, reverse: !reverse }
            }
            Trips::While(_) => {
                let steps_remain = |b: &mut Builder, inputs: &[Atom]| {
                    Ok(vec![b.map_with(Op::Ne, &inputs[constants + counters.len() - 1], 0)?])
                };
                Primitive::While { condition: Builder::build(&types, steps_remain)?, body, constants }
            }
        };
        let results = b.apply(primitive, &[fixed, scanned].concat())?;
        add_all(sums, pull.targets, &spread(results.into_iter().skip(counters.len() + counts.len()), &gives))
    }
}

/// Cuts a list into parts of these lengths, and the rest.
fn cut<const LENGTHS: usize, const PARTS: usize>(
    mut items: &[Atom],
    lengths: [usize; LENGTHS],
) -> [&[Atom]; PARTS] {
    const { assert!(PARTS == LENGTHS + 1) };
    std::array::from_fn(|part| {
        let head;
        (head, items) = items.split_at(lengths.get(part).copied().unwrap_or(items.len()));
        head
    })
}
