//! The stages between a program and its routines. They take several times the memory, so a plan soon lets go of them.

use abaca_program::Program;

use super::emit::{Emitted, emit};
use super::folded::Folded;
use super::fuse::{self, Task, Work};
use super::graph::{Graph, Kind};
use super::journal::journalled;
use super::live::Live;
use super::{Marks, lower};
use crate::{Array, Result};

/// A smaller argument is not worth a routine that reuses it.
const REUSED_BYTES: usize = 1024;

/// A program, lowered and fused. The same program and constants always give the same nodes.
#[derive(Debug)]
pub struct Design {
    pub graph: Graph,
    pub live: Live,
    /// Each scope's tasks.
    pub tasks: Vec<Vec<Task>>,
}

impl Design {
    /// `constants` are the program's first inputs, and `others` is what has been computed from such before.
    pub fn new(program: &Program, constants: Vec<Array>, others: &[&Folded]) -> Result<Self> {
        let graph = lower::graph(program, constants, others)?;
        let live = Live::new(&graph);
        Ok(Self { tasks: fuse::tasks(&graph, &live)?, graph, live })
    }

    /// The routine that may overwrite the arguments that `donated` marks.
    pub fn emit(&self, donated: &[bool]) -> Result<Emitted> {
        emit(&self.graph, &self.live, &self.tasks, donated)
    }

    /// Of the arguments, which are these nodes: those whose memory could hold an output; and those of them that are still
    /// read after the last task that can fail, or whose update is journalled.
    pub fn reusable(&self, arguments: std::ops::Range<usize>) -> [Marks; 2] {
        let Self { graph, live, tasks } = self;
        let computed =
            graph.outputs.iter().map(|&output| &graph.nodes[output]).filter(|node| !node.is_given());
        let sizes: rustc_hash::FxHashSet<_> =
            computed.map(|node| node.bytes()).filter(|&bytes| bytes >= REUSED_BYTES).collect();
        let reusable: Marks =
            graph.nodes[arguments].iter().map(|argument| sizes.contains(&argument.bytes())).collect();
        let mut late = Marks::from_elem(false, reusable.len());
        let sure = tasks[0].iter().rev().take_while(|task| !task.can_fail(graph, live));
        for view in sure.flat_map(|task| &task.inputs) {
            if let Kind::Argument(number) = graph.nodes[view.node].kind {
                late[number] = reusable[number];
            }
        }
        let singles = tasks[0].iter().filter(|task| matches!(task.work, Work::Single));
        singles
            .filter_map(|task| journalled(graph, live, task.members[0]))
            .for_each(|number| late[number] = true);
        [reusable, late]
    }

    /// About what its functions and a routine of its nodes take.
    pub fn emitted_bytes(&self) -> usize {
        let (node, instruction) = (256, 128);
        let functions = self.tasks.iter().flatten().map(|task| match &task.work {
            Work::Function(function) => function.compiled().function().size() * instruction,
            _ => 0,
        });
        self.graph.nodes.len() * node + functions.sum::<usize>()
    }
}
