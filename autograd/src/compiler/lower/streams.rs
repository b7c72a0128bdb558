//! Gathers, computes and scatters in one pass.
//!
//! `scatter_add(y, target, weight * x[source])` would store a value for each edge and read it again. It becomes the loop
//! `for i { y[target[i]] += weight[i] * x[source[i]] }`, which dissolves to one function and adds in the same order.

use abaca_kernels::machine::cycles;
use abaca_program::{Emit, Primitive};
use abaca_scalar::{DType, Monoid};
use abaca_shape::Bounds;

use super::Lowering;
use crate::Result;
use crate::compiler::graph::{Kind, View};

/// Shorter arrays stay in the L1 cache between their kernels.
const FEWEST_UPDATES: usize = 4096;
/// Vector code would do more steps than these in less time than storing them takes.
const MOST_STEPS: usize = 4;

/// What a step of the loop computes.
enum Term {
    /// Its row of the array with this number.
    Row(usize),
    Fixed(View),
    Apply(Primitive, Vec<Term>),
}

impl Term {
    fn count(&self, is_counted: fn(&Primitive) -> bool) -> usize {
        let Self::Apply(primitive, operands) = self else { return 0 };
        usize::from(is_counted(primitive))
            + operands.iter().map(|operand| operand.count(is_counted)).sum::<usize>()
    }
}

impl Lowering<'_> {
    /// A scatter of scalars as a loop, if its updates are a few cheap steps on something that is gathered.
    pub(super) fn streamed(
        &mut self,
        operands: &[View],
        bounds: Bounds,
        monoid: Monoid,
    ) -> Result<Option<View>> {
        let [target, updates, index] = operands else { return Ok(None) };
        let (&[len], dtype) = (&updates.layout.shape()[..], self.graph.dtype(target)) else {
            return Ok(None);
        };
        let is_fit = len >= FEWEST_UPDATES
            && (1..=len).contains(&target.layout.shape().count())
            && [target, index].iter().all(|view| view.layout.shape().rank() == 1)
            && abaca_loops::supports(dtype)
            && abaca_loops::allows_machine_code() == Ok(true);
        let mut rows = vec![index.clone()];
        let term = is_fit.then(|| self.term(updates, &mut rows, MOST_STEPS));
        let gathers = |term: &Term| term.count(|primitive| matches!(primitive, Primitive::Gather { .. })) > 0;
        let Some(term) = term.filter(|term| gathers(term) && term.count(|_| true) <= MOST_STEPS) else {
            return Ok(None);
        };

        let working = if (monoid, dtype) == (Monoid::Sum, DType::F32) { DType::F64 } else { dtype };
        let first = self.convert(target, working)?;
        let types = [self.type_of(&first)];
        let totals =
            self.repeat([vec![first], rows].concat(), 1, (Some(len), false), &types, |this, parameters| {
                let update = this
                    .emit_term(&term, &parameters[1..])
                    .and_then(|update| this.convert(&update, working))?;
                Ok(vec![this.scatter(
                    parameters[0].clone(),
                    &update,
                    0,
                    &parameters[1..2],
                    bounds,
                    Some(monoid),
                )?])
            })?;
        self.convert(&totals[0], dtype).map(Some)
    }

    /// One element of a view along one axis. What is no cheap step of this scope is added to `rows`.
    fn term(&self, view: &View, rows: &mut Vec<View>, depth: usize) -> Term {
        let node = &self.graph.nodes[view.node];
        let is_own = depth > 0
            && node.scope == self.scope
            && self.graph.is_whole(view)
            && node.shape == *view.layout.shape()
            && node.operands.iter().all(|operand| abaca_loops::supports(self.graph.dtype(operand)));
        match (&node.kind, &node.operands[..]) {
            (&Kind::Map(op), operands) if is_own && cycles(op, node.dtype) == 1 => Term::Apply(
                Primitive::Map(op),
                operands.iter().map(|operand| self.term(operand, rows, depth - 1)).collect(),
            ),
            (&Kind::Gather(bounds, 0), [table, index]) if is_own && table.layout.shape().rank() == 1 => {
                Term::Apply(
                    Primitive::Gather { axis: 0, bounds },
                    vec![Term::Fixed(table.clone()), self.term(index, rows, 0)],
                )
            }
            _ => {
                rows.push(view.clone());
                Term::Row(rows.len() - 1)
            }
        }
    }

    fn emit_term(&mut self, term: &Term, rows: &[View]) -> Result<View> {
        match term {
            Term::Row(number) => Ok(rows[*number].clone()),
            Term::Fixed(view) => Ok(view.clone()),
            Term::Apply(primitive, operands) => {
                let operands =
                    operands.iter().map(|operand| self.emit_term(operand, rows)).collect::<Result<_>>()?;
                Ok(self.emit(primitive, operands)?.remove(0))
            }
        }
    }
}
