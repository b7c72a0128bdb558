//! A plan as text: its kernels, what each reads and stores, and its memory.

use std::fmt::{self, Formatter};

use super::emit::Writable;
use super::fuse::{Task, Work};
use super::graph::{Flow, Graph, Kind, NodeId, ScopeId};
use super::{Design, Plan};

/// The width of the space before each line, and what it holds for a scope's task of some number.
type Margin<'a> = (usize, &'a dyn Fn(ScopeId, usize) -> String);

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.redesign() {
            Ok(design) => design.list(f, 0, 0, (0, &|_, _| String::new())),
            Err(error) => writeln!(f, "the steps cannot be listed: {error}"),
        }?;
        let (workspace, outputs) = self.memory();
        write!(
            f,
            "peak memory: {} bytes ({workspace} of workspace and {outputs} of outputs)",
            workspace.saturating_add(outputs)
        )
    }
}

impl Plan {
    /// The bytes that a run takes for its own use, and for its outputs.
    fn memory(&self) -> (usize, usize) {
        let bytes = |writable: &Writable| {
            if let Writable::New(bytes) = *writable { bytes } else { 0 }
        };
        (self.plain.routine.workspace(), self.plain.writable.iter().map(bytes).fold(0, usize::saturating_add))
    }

    /// The bytes that a run allocates, outputs included, if no argument is donated. A `while` loop's
    /// tape and the kernels' scratch, which is the size of a cache, are extra.
    pub fn peak_bytes(&self) -> usize {
        let (workspace, outputs) = self.memory();
        workspace.saturating_add(outputs)
    }
}

impl Design {
    pub(super) fn list(
        &self,
        f: &mut Formatter<'_>,
        scope: ScopeId,
        depth: usize,
        margin: Margin<'_>,
    ) -> fmt::Result {
        let (graph, indent) = (&self.graph, margin.0 + 2 * depth);
        for (number, task) in self.tasks[scope].iter().enumerate() {
            write!(f, "{:indent$}", margin.1(scope, number))?;
            self.describe(f, task, indent + 2)?;
            if let (Work::Single, Kind::Control(_)) = (&task.work, &graph.nodes[task.members[0]].kind) {
                for (inner, _) in &graph.control(task.members[0]).bodies {
                    writeln!(f, "{:indent$}  body:", "")?;
                    self.list(f, *inner, depth + 2, margin)?;
                }
            }
        }
        Ok(())
    }

    /// A task's line, and those of its parts.
    fn describe(&self, f: &mut Formatter<'_>, task: &Task, indent: usize) -> fmt::Result {
        let graph = &self.graph;
        let stored = task.outputs.iter().filter(|&&node| self.live.needed[node]);
        let typed = |&node: &NodeId| {
            format!("{}:{}{}", name(graph, node), graph.nodes[node].dtype, graph.nodes[node].shape)
        };
        write!(f, "{} = ", stored.map(typed).collect::<Vec<_>>().join(" "))?;
        let mut inputs: Vec<_> = task.inputs.iter().map(|view| name(graph, view.node)).collect();
        inputs.dedup();
        let inputs = inputs.join(" ");
        let names = task.members.iter().map(|&member| operation(graph, member));
        match &task.work {
            Work::Fused(..) => writeln!(f, "map({}) {inputs}", names.collect::<Vec<_>>().join(" ")),
            Work::Single => writeln!(f, "{} {inputs}", names.collect::<String>()),
            Work::Function(function) => {
                let compiled = function.compiled();
                let engine = compiled
                    .machine_code()
                    .map_or("the interpreter".into(), |code| format!("{} bytes of machine code", code.len()));
                writeln!(f, "function of {inputs}, on {engine}:")?;
                compiled
                    .function()
                    .to_string()
                    .lines()
                    .try_for_each(|line| writeln!(f, "{:indent$}{line}", ""))
            }
            Work::Blocks(grid, stages, _) => {
                writeln!(f, "blocks of {} rows in {}:", grid.step, grid.shape)?;
                stages.iter().try_for_each(|stage| {
                    write!(f, "{:indent$}", "")?;
                    self.describe(f, stage, indent + 2)
                })
            }
        }
    }
}

fn name(graph: &Graph, node: NodeId) -> String {
    match graph.nodes[node].kind {
        Kind::Argument(number) => format!("arg{number}"),
        Kind::Constant(index) => format!("const{index}"),
        Kind::Literal(value) => value.to_string(),
        Kind::Parameter(number) => format!("param{number}"),
        _ => format!("t{node}"),
    }
}

fn operation(graph: &Graph, node: NodeId) -> String {
    match &graph.nodes[node].kind {
        Kind::Map(op) => op.to_string(),
        Kind::Reduce(abaca_kernels::Reduction::Fold(monoid), _) => format!("{monoid:?}").to_lowercase(),
        Kind::Reduce(reduction, _) => format!("{reduction:?}").to_lowercase(),
        Kind::Control(index) => match &graph.controls[*index].flow {
            Flow::Loop { trips: Some(trips), .. } => format!("scan[{trips}]"),
            Flow::Loop { .. } => "while".into(),
            Flow::Branch => "branch".into(),
            Flow::Host(abaca_program::Primitive::Call { .. }, _) => "attention".into(),
            Flow::Host(primitive, _) => primitive.name().into(),
        },
        Kind::Cumulative(..) => "cumulative".into(),
        Kind::Sort(_) => "sort".into(),
        Kind::Argsort(_) => "argsort".into(),
        Kind::Dot { .. } => "dot".into(),
        Kind::Depthwise(..) => "depthwise".into(),
        Kind::Matrix(op) => op.name().into(),
        Kind::Gather(..) => "gather".into(),
        Kind::Scatter(..) => "scatter".into(),
        Kind::GatherScatter(..) => "gather and scatter".into(),
        Kind::Assemble(_) => "assemble".into(),
        _ => "copy".into(),
    }
}
