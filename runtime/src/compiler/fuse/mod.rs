//! Fusion, at three levels.
//!
//! - `rows` groups nodes that can be computed a block of rows at a time. What only passes between them
//!   is never stored whole.
//! - `small` groups what is left of the nodes of a few elements, and their loops, into functions.
//! - `maps` groups elementwise nodes into fused loops, inside those groups and outside. A loop whose result is padded or
//!   concatenated writes it there.
//!
//! For `sum(relu(x @ w + b)) / n + penalty` on 4,096 rows, `rows` makes `blocks { dot; add; max; sum }`, and `maps` makes
//! one loop of its `add` and `max`. The last two steps are on scalars, and become one more loop.

mod cluster;
pub mod cuts;
mod maps;
pub mod rows;
mod small;

use std::sync::Arc;

use abaca_kernels::machine::Formula;
use abaca_kernels::routine::{Function, Grid};
use abaca_shape::{Layout, Shape};
use rustc_hash::FxHashMap;

use super::dissolve::Sizes;
use super::graph::{Graph, Kind, NodeId, View};
use super::live::Live;
use crate::Result;

/// What becomes one kernel, or one control.
#[derive(Debug)]
pub struct Task {
    pub work: Work,
    /// The nodes that it computes.
    pub members: Vec<NodeId>,
    /// What it reads, in the order of its kernel's inputs.
    pub inputs: Vec<View>,
    /// The nodes that it stores, in the order of its kernel's outputs.
    pub outputs: Vec<NodeId>,
}

#[derive(Debug)]
pub enum Work {
    /// Whatever its one member says.
    Single,
    /// A fused loop over this shape. If it writes parts of assemblies, they are as `Assemble::computing` takes them.
    Fused(Formula, Shape, Vec<(usize, Layout)>),
    /// Its members as scalars. Any first inputs that are not the function's are the first contents of its first outputs.
    Function(Arc<Function>),
    /// Tasks that run block by block, and about how many cycles they take.
    Blocks(Grid, Vec<Task>, usize),
}

/// The tasks of each scope, in order. A scope that a function holds has none.
pub fn tasks(graph: &Graph, live: &Live) -> Result<Vec<Vec<Task>>> {
    let has_machine_code = abaca_loops::allows_machine_code().map_err(abaca_kernels::Error::from)?;
    let sizes = Sizes::new(graph, live, abaca_loops::Target::active().filter(|_| has_machine_code));
    let (mut tasks, mut pending) = (Vec::from_iter(live.scopes.iter().map(|_| Vec::new())), vec![0]);
    while let Some(scope) = pending.pop() {
        let grouped = small::dissolve(graph, live, &sizes, rows::group(graph, live, &live.scopes[scope])?)?;
        tasks[scope] = maps::fuse(graph, live, grouped)?;
        for task in tasks[scope].iter().filter(|task| matches!(task.work, Work::Single)) {
            if let Kind::Control(index) = graph.nodes[task.members[0]].kind {
                pending.extend(graph.controls[index].bodies.iter().map(|(inner, _)| *inner));
            }
        }
    }
    Ok(tasks)
}

/// The task that stores each node.
fn makers(tasks: &[Task]) -> FxHashMap<NodeId, usize> {
    tasks.iter().enumerate().flat_map(|(i, task)| task.outputs.iter().map(move |&node| (node, i))).collect()
}

impl Task {
    /// Whether it can meet a bad index, be cancelled, or need scratch memory that grows with its operands.
    pub fn can_fail(&self, graph: &Graph, live: &Live) -> bool {
        use Kind::*;
        self.members.iter().any(|&member| match graph.nodes[member].kind {
            Copy | Map(_) | Assemble(_) | Reduce(..) | Cumulative(..) | Depthwise(..) | Dot { .. } => false,
            Gather(bounds, _) => bounds.can_fail(),
            Scatter(..) if super::journal::journalled(graph, live, member).is_some() => true,
            Scatter(bounds, _, combine) => bounds.can_fail() || combine == Some(abaca_scalar::Monoid::Sum),
            _ => true,
        })
    }

    /// How many of its members are scatters. In a group or alone, those are its first outputs, and their targets its first inputs.
    pub fn scatters(&self, graph: &Graph) -> usize {
        self.members.iter().filter(|&&member| matches!(graph.nodes[member].kind, Kind::Scatter(..))).count()
    }

    fn single(graph: &Graph, live: &Live, node: NodeId) -> Self {
        let (inputs, outputs) = match graph.nodes[node].kind {
            Kind::Control(_) => (
                live.reads(graph, node).map(|read| graph.whole(read)).collect(),
                graph.control(node).results.clone(),
            ),
            _ => (graph.nodes[node].operands.to_vec(), vec![node]),
        };
        Self { work: Work::Single, members: vec![node], inputs, outputs }
    }
}

/// The members that something else reads too.
fn escaping(graph: &Graph, live: &Live, members: &[NodeId]) -> Vec<NodeId> {
    let mut inner_uses = FxHashMap::<NodeId, usize>::default();
    members
        .iter()
        .flat_map(|&member| &graph.nodes[member].operands)
        .for_each(|view| *inner_uses.entry(view.node).or_default() += 1);
    members
        .iter()
        .copied()
        .filter(|member| live.uses[*member] > inner_uses.get(member).copied().unwrap_or(0))
        .collect()
}
