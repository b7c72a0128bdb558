//! Stacks in lanes. The rows share one stack, whose frames have a row for each.
//!
//! Where rows take different numbers of steps, each frame gets a *tag* on top, of the rows that skipped it. Two rows
//! of 1 and 2 steps leave `[a1, b1] [no, no] [_, b2] [yes, no]`. The loop that pops them runs only the second row
//! on the top frame, and then both on the one below.

use std::sync::Arc;

use abaca_scalar::{DType, Op};
use rustc_hash::FxHashSet;

use super::{Batcher, Lanes};
use crate::{Atom, Emit, Equation, Error, List, Primitive, Program, Result, Type};

/// The types of the frames that have been batched.
#[derive(Default)]
pub(super) struct Frames {
    tagged: FxHashSet<Arc<[Type]>>,
    plain: FxHashSet<Arc<[Type]>>,
    are_added: bool,
}

impl Frames {
    /// Whether a tagged frame could meet an equation that expects a plain one, or the other way round.
    pub fn may_be_confused(&self) -> bool {
        !self.tagged.is_disjoint(&self.plain) || self.are_added && !self.tagged.is_empty()
    }
}

/// A loop's body, less the one push or pop that each of its carried stacks goes through.
pub(super) struct Stackless {
    /// Takes the popped frame after its own inputs, and gives the pushed frames after its own outputs.
    pub body: Arc<Program>,
    /// Each stack's position among the inputs, and the types of its frames.
    pub pushed: Vec<(usize, Arc<[Type]>)>,
    pub popped: Option<(usize, Arc<[Type]>)>,
}

impl Batcher {
    /// Gives up on lanes.
    pub(super) fn ragged(&mut self) -> Error {
        self.is_ragged = true;
        Error::invalid("vmap", "rows cannot share a stack")
    }

    /// A stack whose frames have rows. Of those that all rows share, only an empty one is that already.
    pub(super) fn stretched_stack(&mut self, stack: Atom) -> Result<Atom> {
        let makes_it = |equation: &&Equation| equation.results.iter().any(|&result| stack == result.into());
        match self.b.equations.iter().rfind(makes_it) {
            Some(Equation { primitive: Primitive::EmptyStack, .. }) => Ok(stack),
            _ => Err(self.ragged()),
        }
    }

    /// A push, a pop or a sum that every row takes part in.
    pub(super) fn on_stack(&mut self, primitive: &Primitive, operands: &[Lanes]) -> Result<List<Lanes>> {
        match primitive {
            Primitive::Pop(types) => {
                self.frames.plain.insert(types.clone());
                return self.pop(operands[0], types);
            }
            Primitive::Push => {
                let types = operands[1..].iter().map(|value| self.type_of(value)).collect();
                self.frames.plain.insert(types);
            }
            _ => self.frames.are_added = true,
        }
        Ok([self.on_all_rows(primitive.clone(), operands)?].into())
    }

    fn on_all_rows(&mut self, primitive: Primitive, operands: &[Lanes]) -> Result<Lanes> {
        let atoms = self.atoms(operands, &vec![true; operands.len()])?;
        Ok(Lanes::batched(self.b.apply(primitive, &atoms)?[0]))
    }

    fn pop(&mut self, stack: Lanes, types: &[Type]) -> Result<List<Lanes>> {
        let types = types.iter().map(|ty| self.with_rows(ty)).collect::<Result<_>>()?;
        Ok(self.b.apply(Primitive::Pop(types), &[stack.atom])?.into_iter().map(Lanes::batched).collect())
    }

    /// Pushes a frame for the rows that are `live`.
    pub(super) fn push_tagged(&mut self, stack: Lanes, frame: &[Lanes], live: Lanes) -> Result<Lanes> {
        let stack = self.on_all_rows(Primitive::Push, &[&[stack], frame].concat())?;
        let skipped = self.map(Op::Not, &[&live])?;
        self.on_all_rows(Primitive::Push, &[stack, skipped])
    }

    /// Pops a frame, and takes the rows that skipped it out of `live`. On an empty stack none did.
    pub(super) fn pop_tagged(
        &mut self,
        stack: &mut Lanes,
        types: &[Type],
        live: &mut Lanes,
    ) -> Result<List<Lanes>> {
        let tag = self.pop(*stack, &[Type::scalar(DType::Bool)])?;
        let pushed = self.map(Op::Not, &[&tag[1]])?;
        *live = self.map(Op::And, &[live, &pushed])?;
        let mut frame = self.pop(tag[0], types)?;
        *stack = frame.remove(0);
        Ok(frame)
    }

    /// Takes the pushes and the pop out of a loop's body. The tags of two popped stacks could disagree, so it allows one.
    pub(super) fn stackless(&mut self, body: &Arc<Program>, constants: usize) -> Result<Stackless> {
        let mut parts = Stackless { body: body.clone(), pushed: Vec::new(), popped: None };
        let is_stack = |&position: &usize| body.type_of(body.inputs[position]) == Type::Stack;
        let stacks: Vec<_> = (constants..body.inputs.len()).filter(is_stack).collect();
        if stacks.is_empty() {
            return Ok(parts);
        }
        let (mut inputs, mut equations, mut outputs) =
            (body.inputs.to_vec(), body.equations.to_vec(), body.outputs.to_vec());
        let is_read_once = |atom: Atom| {
            let reads =
                body.equations.iter().flat_map(|equation| &equation.operands).chain(&body.outputs[..]);
            reads.filter(|&&read| read == atom).count() == 1
        };
        for position in stacks {
            let (before, after) = (body.inputs[position].into(), body.outputs[position - constants]);
            let passes_it = |equation: &Equation| {
                equation.operands.first() == Some(&before) && equation.results.first().copied() == after.var()
            };
            let found =
                equations.iter().position(passes_it).filter(|_| is_read_once(before) && is_read_once(after));
            let Equation { primitive, operands, results } =
                equations.remove(found.ok_or_else(|| self.ragged())?);
            outputs[position - constants] = Atom::Literal(false.into());
            let types = match primitive {
                Primitive::Push => {
                    outputs.extend(&operands[1..]);
                    let types: Arc<[Type]> = operands[1..].iter().map(|&value| body.type_of(value)).collect();
                    parts.pushed.push((position, types.clone()));
                    types
                }
                Primitive::Pop(types) if parts.popped.is_none() => {
                    inputs.extend(&results[1..]);
                    parts.popped = Some((position, types.clone()));
                    types
                }
                _ => return Err(self.ragged()),
            };
            self.frames.tagged.insert(types);
        }
        Ok(Stackless { body: Program::assemble(body.types.to_vec(), inputs, equations, outputs)?, ..parts })
    }
}
