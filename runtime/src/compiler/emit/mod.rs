//! From tasks to a routine: a kernel for each task, and a place for each value.
//!
//! For `t1 = dot x w1; t2 = map(add tanh) t1 b; t3 = dot t2 w2`, `t1` gets a range of the workspace, `t2` overwrites it, since
//! the map reads each element for the last time, and `t3` is written straight to the caller's output.

mod arena;
mod blocks;
mod control;
mod kernel;
mod memory;

use abaca_kernels::Kernel;
use abaca_kernels::routine::{Routine, Slot, Step};
use abaca_scalar::Scalar;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub use self::memory::{Given, Writable};
use self::memory::{Hint, Memory, Owner};
use super::fuse::{Task, Work};
use super::graph::{Flow, Graph, Kind, NodeId, ScopeId, View};
use super::journal::journalled;
use super::live::Live;
use crate::Result;

/// A routine, and what its caller passes and gets.
#[derive(Debug)]
pub struct Emitted {
    pub routine: Routine,
    pub given: Vec<Given>,
    pub writable: Vec<Writable>,
    pub outputs: Vec<Output>,
    /// For each output, whether it is the last that is in a new buffer, and so can take that.
    pub is_last: Vec<bool>,
    /// How many steps come after the last task that can fail.
    pub sure_steps: usize,
    /// For each task of each scope, how many of the scope's steps are done after it.
    pub task_ends: Vec<Vec<usize>>,
}

/// Where an output of the graph is after a run.
#[derive(Clone, Copy, Debug)]
pub enum Output {
    Writable(usize),
    Argument(usize),
    Constant(usize),
    Literal(Scalar),
}

struct Emitter<'a> {
    graph: &'a Graph,
    live: &'a Live,
    /// Each scope's tasks.
    tasks: &'a [Vec<Task>],
    memory: Memory<'a>,
    donated: &'a [bool],
    /// The results that functions write afresh, although they are loops' carries.
    fresh: FxHashSet<NodeId>,
    /// The steps of the top level up to the last task that can fail.
    unsure_steps: usize,
    task_ends: Vec<Vec<usize>>,
}

/// The routine that may overwrite the arguments that `donated` marks.
pub fn emit(graph: &Graph, live: &Live, tasks: &[Vec<Task>], donated: &[bool]) -> Result<Emitted> {
    let fresh = tasks.iter().flatten().flat_map(|task| match &task.work {
        Work::Function(function) => &task.outputs[task.inputs.len() - function.inputs().len()..],
        _ => &[],
    });
    let mut emitter = Emitter {
        graph,
        live,
        tasks,
        fresh: fresh.copied().collect(),
        memory: Memory::new(graph, donated),
        donated,
        unsure_steps: 0,
        task_ends: vec![Vec::new(); tasks.len()],
    };
    let hints: Vec<_> = graph.outputs.iter().map(|&output| (output, Hint::Writable)).collect();
    let steps = emitter.scope(0, &hints)?;
    let sure_steps = steps.len() - emitter.unsure_steps;
    let Memory { slots, given, writable, allocations, .. } = emitter.memory;
    let output = |&node: &NodeId| match (
        allocations[node].as_ref().map(|held| &held.owner),
        &graph.nodes[node].kind,
    ) {
        (Some(&Owner::Writable(number)), _) => Output::Writable(number),
        (_, &Kind::Argument(number)) => Output::Argument(number),
        (_, &Kind::Constant(index)) => Output::Constant(index),
        (_, &Kind::Literal(value)) => Output::Literal(value),
        _ => unreachable!("a computed output has a buffer"),
    };
    let outputs: Vec<_> = graph.outputs.iter().map(output).collect();
    let mut is_free: Vec<_> = writable.iter().map(|buffer| matches!(buffer, Writable::New(_))).collect();
    let takes =
        |output: &Output| matches!(*output, Output::Writable(buffer) if std::mem::take(&mut is_free[buffer]));
    let mut is_last: Vec<_> = outputs.iter().rev().map(takes).collect();
    is_last.reverse();
    Ok(Emitted {
        routine: Routine::new(slots, steps)?,
        given,
        writable,
        outputs,
        is_last,
        sure_steps,
        task_ends: emitter.task_ends,
    })
}

impl Emitter<'_> {
    /// The steps of a scope, which leave each of its outputs where it is hinted, if they can.
    fn scope(&mut self, scope: ScopeId, outputs: &[(NodeId, Hint)]) -> Result<Vec<Step>> {
        let (graph, tasks) = (self.graph, &self.tasks[scope]);
        let own_reads = |task: &'_ Task| -> SmallVec<[NodeId; 4]> {
            task.inputs
                .iter()
                .map(|view| view.node)
                .filter(|&node| graph.nodes[node].scope == scope)
                .collect()
        };
        tasks.iter().flat_map(own_reads).for_each(|node| self.memory.reads_left[node] += 1);
        for &(output, hint) in outputs {
            self.memory.reads_left[output] += 1;
            for node in std::iter::successors(Some(output), |&node| self.updated(node)).collect::<Vec<_>>() {
                self.memory.hints[node] = hint;
            }
        }
        for &(_, hint) in outputs {
            if let Hint::Carry { parameter, .. } = hint
                && self.memory.reads_left[parameter] == 0
            {
                self.memory.finish(parameter);
            }
        }

        let mut steps = Vec::new();
        for task in tasks {
            let mut finished = own_reads(task);
            finished.retain(|&mut node| {
                self.memory.reads_left[node] -= 1;
                self.memory.reads_left[node] == 0
            });
            match (&task.work, &graph.nodes[task.members[0]].kind) {
                (Work::Single, Kind::Control(_)) => self.control(task, &finished, &mut steps)?,
                _ => self.launch(task, &finished, &mut steps)?,
            }
            if scope == 0 && task.can_fail(graph, self.live) {
                self.unsure_steps = steps.len();
            }
            self.task_ends[scope].push(steps.len());
            let unread: SmallVec<[_; 4]> =
                task.outputs.iter().copied().filter(|&node| self.memory.reads_left[node] == 0).collect();
            finished.into_iter().chain(unread).for_each(|node| self.memory.finish(node));
        }
        Ok(steps)
    }

    /// The first contents of a node that is then updated in place: a scatter's target or a loop's carry.
    fn start(&self, node: NodeId) -> Option<&View> {
        match self.graph.nodes[node].kind {
            _ if self.fresh.contains(&node) => None,
            Kind::Scatter(..) | Kind::GatherScatter(..) => Some(&self.graph.nodes[node].operands[0]),
            Kind::Result(control, number) => {
                let control = self.graph.control(control);
                matches!(control.flow, Flow::Loop { carries, .. } if number < carries)
                    .then(|| &control.operands[number])
            }
            _ => None,
        }
    }

    /// The node that becomes `node` by being updated in place, and has no other use.
    fn updated(&self, node: NodeId) -> Option<NodeId> {
        let start = self.start(node)?;
        let is_local = self.graph.nodes[start.node].scope == self.graph.nodes[node].scope;
        (is_local && self.graph.is_whole(start) && self.live.uses[start.node] == 1).then_some(start.node)
    }

    fn launch(&mut self, task: &Task, finished: &[NodeId], steps: &mut Vec<Step>) -> Result<()> {
        let step = match &task.work {
            Work::Function(function) => {
                Step::Call(function.clone(), self.operands(task, &**function, finished, steps)?)
            }
            _ => {
                let kernel = kernel::whole(self.graph, task)?;
                let node = task.members[0];
                let argument = matches!(task.work, Work::Single)
                    .then(|| journalled(self.graph, self.live, node))
                    .flatten();
                let target = argument
                    .filter(|&number| self.donated[number])
                    .map(|_| self.memory.slot(task.inputs[0].node));
                let slots = self.operands(task, &*kernel, finished, steps)?;
                if let Some(target) = target {
                    assert_eq!(slots.last(), Some(&target), "a donated argument is updated in place");
                    steps.push(Step::Host(
                        node,
                        [target].iter().chain(&slots[1..slots.len() - 1]).copied().collect(),
                        Vec::new(),
                    ));
                }
                Step::Launch(kernel, slots)
            }
        };
        steps.push(step);
        Ok(())
    }

    /// The slots of a kernel's operands. The task's other inputs are the first contents of what it updates in place.
    fn operands(
        &mut self,
        task: &Task,
        kernel: &dyn Kernel,
        finished: &[NodeId],
        steps: &mut Vec<Step>,
    ) -> Result<Vec<Slot>> {
        let updated = task.inputs.len() - kernel.inputs().len();
        let inputs = &task.inputs[updated..];
        let mut slots: Vec<Slot> = inputs.iter().map(|view| self.memory.slot(view.node)).collect();
        for (number, &output) in task.outputs.iter().enumerate() {
            slots.push(if number < updated {
                self.claim(output, task, finished, steps)?
            } else {
                let in_time = |old| {
                    task.inputs[..updated].iter().all(|view| view.node != old)
                        && inputs
                            .iter()
                            .enumerate()
                            .all(|(i, view)| view.node != old || kernel.may_overwrite(i, number))
                };
                self.memory.place(output, finished, in_time)
            });
        }
        Ok(slots)
    }

    /// Places a node that is updated in place, with its first contents there.
    fn claim(
        &mut self,
        node: NodeId,
        task: &Task,
        finished: &[NodeId],
        steps: &mut Vec<Step>,
    ) -> Result<Slot> {
        let start = self.start(node).expect("the node is updated in place").clone();
        let from = self.memory.slot(start.node);
        let is_alone = self.graph.is_whole(&start)
            && task.inputs.iter().filter(|view| view.node == start.node).count() == 1;
        let slot = self.memory.place(node, finished, |old| old == start.node && is_alone);
        if slot != from {
            steps.push(self.copy(&start, from, slot)?);
        }
        Ok(slot)
    }

    fn copy(&self, view: &View, from: Slot, to: Slot) -> Result<Step> {
        Ok(Step::Launch(kernel::copy(self.graph.operand(view))?, vec![from, to]))
    }
}
