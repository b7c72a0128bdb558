//! The steps of loops, branches and calls to the host.

use abaca_kernels::routine::{Row, Slot, Step, Storage, Trips};
use abaca_kernels::threads::Cost;
use abaca_shape::{Layout, Shape};

use super::Emitter;
use super::memory::{Allocation, Hint, Owner};
use crate::Result;
use crate::compiler::fuse::Task;
use crate::compiler::fuse::rows;
use crate::compiler::graph::{Control, Flow, Kind, NodeId, ScopeId};

/// What a node costs however small it is.
const STEP_CYCLES: usize = 20;
/// A guess at the trips of a `while` loop.
const LIKELY_TRIPS: usize = 100;
const FEW_TRIPS: usize = 64;

impl Emitter<'_> {
    pub(super) fn control(&mut self, task: &Task, finished: &[NodeId], steps: &mut Vec<Step>) -> Result<()> {
        let (owner, control) = (task.members[0], self.graph.control(task.members[0]));
        let step = match &control.flow {
            Flow::Loop { .. } => self.repeat(task, finished, steps)?,
            Flow::Host(..) => {
                let inputs = control.operands.iter().map(|view| self.memory.slot(view.node)).collect();
                Step::Host(
                    owner,
                    inputs,
                    control.results.iter().map(|&result| self.place_apart(result)).collect(),
                )
            }
            Flow::Branch => {
                let needed =
                    control.results.iter().enumerate().filter(|&(_, &result)| self.live.needed[result]);
                let slots: Vec<_> =
                    needed.map(|(number, &result)| (number, self.place_apart(result))).collect();
                let arm = |(scope, outputs): &(usize, Vec<NodeId>)| {
                    self.scope(
                        *scope,
                        &slots
                            .iter()
                            .map(|&(number, slot)| (outputs[number], Hint::Slot(slot)))
                            .collect::<Vec<_>>(),
                    )
                };
                let arms = control.bodies.iter().map(arm).collect::<Result<_>>()?;
                Step::Branch(self.memory.slot(control.operands[0].node), arms)
            }
        };
        steps.push(step);
        Ok(())
    }

    /// A rough cost of a scope, unless it needs the host.
    fn cycles(&self, scope: ScopeId) -> Option<usize> {
        let cost = |&node: &NodeId| {
            let Kind::Control(index) = self.graph.nodes[node].kind else {
                return Some(STEP_CYCLES + rows::cycles(self.graph, &self.graph.nodes[node]));
            };
            let control = &self.graph.controls[index];
            let trips = match control.flow {
                Flow::Host(..) => return None,
                Flow::Branch => 1,
                Flow::Loop { trips, .. } => trips.unwrap_or(LIKELY_TRIPS),
            };
            control
                .bodies
                .iter()
                .try_fold(0, |most, (scope, _)| Some(self.cycles(*scope)?.saturating_mul(trips).max(most)))
        };
        self.live.scopes[scope].iter().try_fold(0usize, |total, node| Some(total.saturating_add(cost(node)?)))
    }

    fn place_apart(&mut self, node: NodeId) -> Slot {
        self.memory.place(node, &[], |_| false)
    }

    fn repeat(&mut self, task: &Task, finished: &[NodeId], steps: &mut Vec<Step>) -> Result<Step> {
        let (graph, live, control) = (self.graph, self.live, self.graph.control(task.members[0]));
        let (Flow::Loop { parameters, carries, trips, reverse }, [(scope, outputs)]) =
            (&control.flow, &control.bodies[..])
        else {
            unreachable!("a loop has one body")
        };
        let (mut hints, mut spares, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        let mut row =
            |emitter: &mut Self, of: Slot, bytes: usize, start: usize, stride: isize| -> Result<Slot> {
                let (slot, trips) = (emitter.memory.new_slot(Storage::Row, bytes), trips.unwrap_or_default());
                let (start, stride) = if *reverse {
                    (start.wrapping_add_signed(stride * (trips as isize - 1)), -stride)
                } else {
                    (start, stride)
                };
                rows.push(Row { slot, of, offsets: Layout::new(Shape::new(&[trips])?, &[stride], start)? });
                Ok(slot)
            };
        for (number, &result) in
            control.results.iter().enumerate().filter(|&(_, &result)| live.needed[result])
        {
            let (output, bytes) = (outputs[number], graph.nodes[outputs[number]].bytes());
            if number < *carries {
                let (parameter, slot) = (parameters[number], self.claim(result, task, finished, steps)?);
                self.memory.allocations[parameter] = Some(Allocation { slot, owner: Owner::Lent });
                // A carry that is only scattered into needs no second buffer.
                let origin = std::iter::successors(Some(output), |&node| self.updated(node)).last();
                let is_updated = origin.is_some_and(|node| {
                    node == parameter || self.start(node).is_some_and(|start| start.node == parameter)
                });
                let spare = (!is_updated).then(|| self.memory.temporary(bytes));
                hints.push((
                    output,
                    Hint::Carry { parameter, slot, spare: spare.as_ref().map(|allocation| allocation.slot) },
                ));
                spares.extend(spare);
            } else {
                let stack = self.place_apart(result);
                hints.push((output, Hint::Slot(row(self, stack, bytes, 0, bytes as isize)?)));
            }
        }
        let stacked = hints.len();
        for (&parameter, view) in
            parameters.iter().zip(&control.operands).skip(*carries).filter(|&(&p, _)| live.needed[p])
        {
            let (of, size) = (self.memory.slot(view.node), graph.dtype(view).size());
            let (start, stride) =
                (view.layout.offset() * size, view.layout.strides()[0].wrapping_mul(size as isize));
            let slot = row(
                self,
                of,
                graph.nodes[parameter].bytes(),
                start,
                if *trips == Some(1) { 0 } else { stride },
            )?;
            self.memory.allocations[parameter] = Some(Allocation { slot, owner: Owner::Lent });
        }

        let is_carried = hints.iter().any(|(_, hint)| matches!(hint, Hint::Carry { .. }));
        if let Some(trips @ 2..) = *trips
            && !is_carried
            && !self.memory.is_parallel()
            && let Some(cost) = self.cycles(*scope).map(|cycles| Cost::cycles(cycles.saturating_mul(trips)))
            && cost.is_worth_sharing()
        {
            // A `while` may run far longer than the guess, and a few long trips would be over before that showed.
            let is_while = |control: &Control| matches!(control.flow, Flow::Loop { trips: None, .. });
            let cost =
                if trips < FEW_TRIPS && graph.controls.iter().any(is_while) { Cost::UNBOUNDED } else { cost };
            self.memory.fork();
            let body = self.scope(*scope, &hints)?;
            return Ok(Step::Parallel {
                cost,
                trips,
                rows: [rows.split_off(stacked), rows],
                private: self.memory.join(),
                body,
            });
        }

        let (mut body, mut swaps) = (self.scope(*scope, &hints)?, Vec::new());
        for &(output, hint) in &hints {
            let Hint::Carry { slot, spare, .. } = hint else { continue };
            match self.memory.slot(output) {
                allocation if allocation == slot => {}
                allocation if Some(allocation) == spare => swaps.push([slot, allocation]),
                allocation => body.push(self.copy(&graph.whole(output), allocation, slot)?),
            }
            self.memory.finish(output);
        }
        spares.into_iter().for_each(|spare| self.memory.free(spare));
        let trips = match *trips {
            Some(trips) => Trips::Count(trips, rows),
            None => Trips::While(self.memory.slot(control.results[carries - 1])),
        };
        let frees =
            !control.results.iter().any(|result| live.needed[*result] && graph.stacks.contains(result));
        Ok(Step::Loop { trips, swaps, frees, trial: Default::default(), body })
    }
}
