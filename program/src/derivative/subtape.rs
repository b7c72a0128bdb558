//! Chooses what a body saves for its dual, and brings it back.

use abaca_scalar::Op;

use super::body::{Body, look_up};
use super::tape::Dual;
use crate::flow::{Marks, present};
use crate::{Atom, Builder, Equation, List, Primitive, Program, Result, Type, Var};

/// A body nested this deep saves one frame, not its values one by one. Otherwise each level would pass
/// on the values of all below it, and the derivative's size would be quadratic in the depth.
pub(super) const FRAMED_FROM_DEPTH: usize = 4;

/// Where a dual finds the values of its body's variables.
#[derive(Debug, Default)]
pub(super) struct Subtape {
    /// Variables with their positions among the split equation's operands and results.
    pub placed: Vec<(Var, usize)>,
    /// The variables in a frame of a stack.
    pub framed: Vec<Var>,
}

impl Subtape {
    /// The variables to save so that `reads` can be had from them and from those already placed.
    /// `invariant` marks variables that are the same in every step of a loop.
    pub fn choose(&self, primal: &Program, reads: &[Var], invariant: &[bool]) -> Vec<Var> {
        let bytes = |var: &Var| primal.types[var.index()].as_array().map_or(0, |array| array.bytes());
        let is_invariant = |equation: &Equation| {
            let holds_array = |var: &Var| {
                invariant.get(var.index()) == Some(&true) && primal.types[var.index()] != Type::Stack
            };
            equation.results.iter().all(holds_array) && !matches!(equation.primitive, Primitive::Foreign(_))
        };
        let looks_up = |equation: &Equation| {
            let is_fixed = |table: Var| invariant.get(table.index()) == Some(&true);
            matches!(equation.primitive, Primitive::Gather { .. })
                && equation.operands[0].var().is_some_and(is_fixed)
        };
        let is_repeatable = |equation: &Equation| {
            is_cheap(&equation.primitive) || is_invariant(equation) || looks_up(equation)
        };
        let is_no_smaller = |equation: &Equation| {
            equation.primitive.is_view()
                && equation.reads().all(|source| bytes(&source) <= bytes(&equation.results[0]))
        };
        // Save what is read, or go back through all cheap equations: whichever takes less memory.
        let near = self.cut(
            primal,
            reads,
            &|equation| is_invariant(equation) || is_no_smaller(equation),
            &is_repeatable,
        );
        let far = self.cut(primal, reads, &is_repeatable, &is_repeatable);
        let total = |vars: &[Var]| vars.iter().map(bytes).fold(0, usize::saturating_add);
        let mut saved = if total(&far) < total(&near) { far } else { near };
        // Their order decides that of a second derivative's cotangents, so it must not follow the order of
        // the equations, which threads may have recorded.
        let ranks = depth_first_ranks(primal);
        saved.sort_by_key(|var| ranks[var.index()]);
        saved
    }

    /// Trades each wanted variable for its equation's operands while `goes_through` allows it, then
    /// drops those that a repeatable equation gives from what is at hand.
    fn cut(
        &self,
        primal: &Program,
        reads: &[Var],
        goes_through: &dyn Fn(&Equation) -> bool,
        is_repeatable: &dyn Fn(&Equation) -> bool,
    ) -> Vec<Var> {
        let (mut wanted, mut at_hand) = (vec![false; primal.types.len()], self.known(primal));
        reads.iter().for_each(|var| wanted[var.index()] = true);
        for equation in primal.equations.iter().rev() {
            if equation.results.iter().any(|result| wanted[result.index()] && !at_hand[result.index()])
                && goes_through(equation)
            {
                equation.results.iter().for_each(|result| wanted[result.index()] = false);
                equation.reads().for_each(|var| wanted[var.index()] = true);
            }
        }
        let mut saved = Vec::new();
        let mut save = |vars: &[Var], at_hand: &mut Marks| {
            saved
                .extend(vars.iter().filter(|var| {
                    wanted[var.index()] && !std::mem::replace(&mut at_hand[var.index()], true)
                }));
        };
        save(&primal.inputs, &mut at_hand);
        for equation in &primal.equations {
            if is_repeatable(equation) && equation.reads().all(|var| at_hand[var.index()]) {
                equation.results.iter().for_each(|result| at_hand[result.index()] = true);
            }
            save(&equation.results, &mut at_hand);
        }
        saved
    }

    fn known(&self, primal: &Program) -> Marks {
        let mut known = vec![false; primal.types.len()];
        self.placed.iter().map(|(var, _)| var).chain(&self.framed).for_each(|var| known[var.index()] = true);
        known
    }

    /// Marks the positions that a dual needs.
    pub fn mark_needed(&self, body: &Body, dual: &Dual, positions: &mut [bool]) {
        let mut needed = body.needs(&dual.reads, &self.known(&body.primal));
        // A variable may have several places; the first serves.
        self.placed
            .iter()
            .for_each(|&(var, position)| positions[position] |= std::mem::take(&mut needed[var.index()]));
    }

    /// Takes this body's frame off a stack. Returns the stack, then the frame.
    pub fn pop(&self, b: &mut Builder, body: &Body, stack: Atom) -> Result<List<Atom>> {
        b.apply(Primitive::Pop(self.framed.iter().map(|&var| body.primal.type_of(var)).collect()), &[stack])
    }

    /// The values that a dual reads, from those at the needed positions and in the frame.
    pub fn restore(
        &self,
        b: &mut Builder,
        body: &Body,
        dual: &Dual,
        positions: &[Option<Atom>],
        frame: &[Atom],
    ) -> Result<Vec<Atom>> {
        let mut values = vec![None; body.primal.types.len()];
        self.placed
            .iter()
            .for_each(|&(var, position)| values[var.index()] = values[var.index()].or(positions[position]));
        self.framed.iter().zip(frame).for_each(|(var, &value)| values[var.index()] = Some(value));
        let needed = body.needs(&dual.reads, &present(&values));
        body.compute(b, &mut values, &needed)?;
        Ok(look_up(&values, &dual.reads))
    }
}

/// For each variable, when a depth-first walk from the outputs first meets it or another result of its equation.
fn depth_first_ranks(program: &Program) -> Vec<usize> {
    let mut producers = vec![None; program.types.len()];
    for equation in &program.equations {
        equation.results.iter().for_each(|result| producers[result.index()] = Some(equation));
    }
    let mut pending: Vec<_> = program.outputs.iter().rev().filter_map(|output| output.var()).collect();
    let (mut ranks, mut count) = (vec![usize::MAX; program.types.len()], 0);
    while let Some(var) = pending.pop() {
        if ranks[var.index()] == usize::MAX {
            let producer = producers[var.index()];
            for result in producer.map_or(std::slice::from_ref(&var), |equation| &equation.results) {
                (ranks[result.index()], count) = (count, count + 1);
            }
            pending.extend(producer.into_iter().flat_map(|equation| equation.reads().rev()));
        }
    }
    ranks
}

/// Whether computing it again costs about what reading it from memory would.
fn is_cheap(primitive: &Primitive) -> bool {
    use Op::*;
    match primitive {
        Primitive::Map(op) => {
            op.is_comparison()
                || matches!(
                    op,
                    Neg | Abs
                        | Add
                        | Sub
                        | Mul
                        | StrongMul
                        | Min
                        | Max
                        | Not
                        | And
                        | Or
                        | Xor
                        | Select
                        | Convert(_)
                )
        }
        Primitive::Iota { .. } | Primitive::Concat(_) | Primitive::Pad(_) => true,
        _ => primitive.is_view(),
    }
}
