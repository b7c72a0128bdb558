//! Reverse mode through branches, and through calls, which are branches with one arm.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::body::{Body, Splitter};
use super::cotangents::Cotangents;
use super::split::{Pull, Rule, add_all, take_sums};
use super::subtape::{FRAMED_FROM_DEPTH, Subtape};
use crate::flow::{count, include, marked, present, spread};
use crate::{Atom, Builder, Emit, Primitive, Program, Result, Type, Var};

/// The arms of a split branch. Only the one that ran saves anything, so they share their slots.
#[derive(Debug)]
pub(super) struct Arms {
    arms: Vec<Arm>,
    /// 1 if the first operand picks the arm, 0 for a call.
    selectors: usize,
}

#[derive(Debug)]
struct Arm {
    body: Body,
    subtape: Subtape,
    /// The variables that it saves outside a frame.
    saved: Vec<Var>,
    /// The slot of each of those, or the one slot of its frame.
    slots: Vec<usize>,
}

/// The types of the extra results, which the arms take in turn.
#[derive(Default)]
struct Slots {
    types: Vec<Type>,
    by_type: FxHashMap<Type, Vec<usize>>,
}

impl Slots {
    /// A different slot for each of one arm's values.
    fn assign(&mut self, types: Vec<Type>) -> Vec<usize> {
        let mut taken = FxHashMap::<Type, usize>::default();
        let slot = |ty: Type| {
            let (slots, taken) =
                (self.by_type.entry(ty.clone()).or_default(), taken.entry(ty.clone()).or_default());
            if *taken == slots.len() {
                slots.push(self.types.len());
                self.types.push(ty);
            }
            *taken += 1;
            slots[*taken - 1]
        };
        types.into_iter().map(slot).collect()
    }
}

impl Arms {
    /// The split of a `Cond` or a plain `Call`, and its primal.
    pub fn new(
        splitter: &mut Splitter,
        primitive: &Primitive,
        operands: &[Type],
        varied: &[bool],
        seeded: &[bool],
    ) -> Result<(Self, Arc<Program>)> {
        let selectors = usize::from(matches!(primitive, Primitive::Cond(_)));
        let first_slot = operands.len() + seeded.len();
        let (mut arms, mut slots) = (Vec::new(), Slots::default());
        for program in primitive.programs() {
            let body = Body::new(splitter, program, &varied[selectors..], seeded)?;
            let primal = &body.primal;
            let outputs = primal
                .outputs
                .iter()
                .zip(operands.len()..)
                .filter_map(|(output, position)| Some((output.var()?, position)));
            let mut subtape = Subtape {
                placed: primal.inputs.iter().copied().zip(selectors..).chain(outputs).collect(),
                framed: Vec::new(),
            };
            let mut saved = subtape.choose(primal, &body.dual(seeded, &[])?.reads, &[]);
            let mut types: Vec<_> = saved.iter().map(|&var| primal.type_of(var)).collect();
            if program.depth() >= FRAMED_FROM_DEPTH && !saved.is_empty() {
                (subtape.framed, types) = (std::mem::take(&mut saved), vec![Type::Stack]);
            }
            let slots = slots.assign(types);
            subtape.placed.extend(saved.iter().zip(&slots).map(|(&var, slot)| (var, first_slot + slot)));
            arms.push(Arm { body, subtape, saved, slots });
        }
        let arms = Self { arms, selectors };
        let primals = arms.arms.iter().map(|arm| arm.primal(&slots.types)).collect::<Result<_>>()?;
        let primal =
            Builder::build(operands, |b, inputs| Ok(b.apply(arms.primitive(primals), inputs)?.to_vec()))?;
        Ok((arms, primal))
    }

    fn primitive(&self, mut programs: Vec<Arc<Program>>) -> Primitive {
        if self.selectors == 0 {
            Primitive::call(programs.swap_remove(0))
        } else {
            Primitive::Cond(programs.into())
        }
    }
}

impl Rule for Arms {
    fn pull(&self, sums: &mut Cotangents, pull: &Pull<'_>) -> Result<()> {
        let (seeded, targets, values) =
            (present(pull.seeds), &pull.targets[self.selectors..], [pull.operands, pull.results].concat());
        let first_slot = pull.operands.len() + seeded.len();
        let (mut gives, mut needed) = (vec![false; targets.len()], vec![false; values.len()]);
        for arm in &self.arms {
            let dual = arm.body.dual(&seeded, &[])?;
            include(&mut gives, &dual.gives);
            arm.subtape.mark_needed(&arm.body, &dual, &mut needed);
            arm.frame_slot().into_iter().for_each(|slot| needed[first_slot + slot] = true);
        }
        let running = take_sums(sums, targets, &gives)?;
        let arguments: Vec<_> = marked(&values, &needed)
            .into_iter()
            .chain(pull.given())
            .chain(running.iter().flatten().copied())
            .collect();
        let types = sums.builder.types_of(&arguments)?;
        let dual_of = |arm: &Arm| {
            let dual = arm.body.dual(&seeded, &present(&running))?;
            Builder::build(&types, |b, inputs| {
                let (values, derivatives) = inputs.split_at(count(&needed));
                let values = spread(values.iter().copied(), &needed);
                let stack = arm.frame_slot().and_then(|slot| values[first_slot + slot]);
                let popped = stack.map(|stack| arm.subtape.pop(b, &arm.body, stack)).transpose()?;
                let reads = arm.subtape.restore(
                    b,
                    &arm.body,
                    &dual,
                    &values,
                    popped.as_ref().map_or(&[], |popped| &popped[1..]),
                )?;
                let cotangents =
                    dual.inline(b, &reads, derivatives, &[])?.into_iter().zip(arm.body.primal.input_types());
                marked(&cotangents.collect::<Vec<_>>(), &gives)
                    .iter()
                    .map(|(given, ty)| given.map_or_else(|| b.zeros(ty), Ok))
                    .collect()
            })
        };
        let duals = self.arms.iter().map(dual_of).collect::<Result<_>>()?;
        let cotangents = sums
            .builder
            .apply(self.primitive(duals), &[&pull.operands[..self.selectors], &arguments].concat())?;
        add_all(sums, targets, &spread(cotangents, &gives))
    }
}

impl Arm {
    fn frame_slot(&self) -> Option<usize> {
        (!self.subtape.framed.is_empty()).then(|| self.slots[0])
    }

    /// The arm, returning its subtape too, and zeros in the slots that it does not use.
    fn primal(&self, slots: &[Type]) -> Result<Arc<Program>> {
        Builder::build(&self.body.primal.input_types(), |b, inputs| {
            let (mut outputs, mut saved) =
                self.body.run(b, inputs, &[&self.saved[..], &self.subtape.framed].concat())?;
            if self.frame_slot().is_some() {
                saved.insert(0, b.zeros(&Type::Stack)?);
                saved = b.apply(Primitive::Push, &saved)?.to_vec();
            }
            let mut filled: Vec<Option<Atom>> = vec![None; slots.len()];
            self.slots.iter().zip(saved).for_each(|(&slot, value)| filled[slot] = Some(value));
            for (value, ty) in filled.into_iter().zip(slots) {
                outputs.push(value.map_or_else(|| b.zeros(ty), Ok)?);
            }
            Ok(outputs)
        })
    }
}
