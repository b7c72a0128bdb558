//! A plan as text: its kernels, what each reads and stores, its memory, and the time of each step.

use std::fmt::{self, Formatter};
use std::time::Duration;

use super::emit::Writable;
use super::fuse::{Task, Work};
use super::graph::{Flow, Graph, Kind, NodeId};
use super::host::Host;
use super::{Design, Plan};
use crate::Value;

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.redesign() {
            Ok(design) => design.list(f, &design.tasks[0], 0),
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

    /// Runs the program a few times, and lists each outermost step with the least time that it took.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn profile(&self, arguments: &[Value]) -> crate::Result<String> {
        const RUNS: usize = 5;
        let (ends, mut least) = (&self.plain.task_ends, vec![Duration::MAX; self.plain.task_ends.len()]);
        let design = self.redesign()?;
        // Arguments that are shared are not donated, so the plain routine runs.
        let dense = |value: &Value| {
            value
                .as_array()
                .map_or(Ok(value.clone()), |array| array.clone().into_contiguous().map(Value::from))
        };
        let arguments = arguments.iter().map(dense).collect::<crate::Result<Vec<_>>>()?;
        for _ in 0..RUNS {
            let mut host = Host::new(&self.duties);
            host.times = Some(Vec::new());
            self.run_on(&mut arguments.clone(), false, &mut host)?;
            let (times, starts) = (host.times.unwrap_or_default(), [0].iter().chain(ends));
            least
                .iter_mut()
                .zip(starts.zip(ends))
                .for_each(|(least, (&start, &end))| *least = (times[end] - times[start]).min(*least));
        }
        let total: Duration = least.iter().sum();
        let line = |(task, time): (&Task, &Duration)| {
            let text = fmt::from_fn(|f| design.list(f, std::slice::from_ref(task), 0)).to_string();
            let (micros, share) =
                (time.as_secs_f64() * 1e6, 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1))));
            format!(
                "{micros:10.1} µs {share:3.0}%  {}\n",
                text.trim_end().replace('\n', &format!("\n{:20}", ""))
            )
        };
        Ok(design.tasks[0].iter().zip(&least).map(line).collect::<String>()
            + &format!("{:10.1} µs in all", total.as_secs_f64() * 1e6))
    }
}

impl Design {
    fn list(&self, f: &mut Formatter<'_>, tasks: &[Task], depth: usize) -> fmt::Result {
        let graph = &self.graph;
        for task in tasks {
            let stored = task.outputs.iter().filter(|&&node| self.live.needed[node]);
            let typed = |&node: &NodeId| {
                format!("{}:{}{}", name(graph, node), graph.nodes[node].dtype, graph.nodes[node].shape)
            };
            write!(
                f,
                "{:indent$}{} = ",
                "",
                stored.map(typed).collect::<Vec<_>>().join(" "),
                indent = 2 * depth
            )?;
            let mut inputs: Vec<_> = task.inputs.iter().map(|view| name(graph, view.node)).collect();
            inputs.dedup();
            let inputs = inputs.join(" ");
            let names = task.members.iter().map(|&member| operation(graph, member));
            match &task.work {
                Work::Fused(..) => writeln!(f, "map({}) {inputs}", names.collect::<Vec<_>>().join(" "))?,
                Work::Single => writeln!(f, "{} {inputs}", names.collect::<String>())?,
                Work::Function(function) => {
                    let compiled = function.compiled();
                    let engine = compiled.machine_code().map_or("the interpreter".into(), |code| {
                        format!("{} bytes of machine code", code.len())
                    });
                    writeln!(f, "function of {inputs}, on {engine}:")?;
                    let text = compiled.function().to_string();
                    text.lines()
                        .try_for_each(|line| writeln!(f, "{:indent$}{line}", "", indent = 2 * depth + 2))?;
                }
                Work::Blocks(grid, stages, _) => {
                    writeln!(f, "blocks of {} rows in {}:", grid.step, grid.shape)?;
                    self.list(f, stages, depth + 1)?;
                }
            }
            if let (Work::Single, Kind::Control(_)) = (&task.work, &graph.nodes[task.members[0]].kind) {
                for (scope, _) in &graph.control(task.members[0]).bodies {
                    writeln!(f, "{:indent$}body:", "", indent = 2 * depth + 2)?;
                    self.list(f, &self.tasks[*scope], depth + 2)?;
                }
            }
        }
        Ok(())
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
        Kind::Matrix(op) => op.name().into(),
        Kind::Gather(..) => "gather".into(),
        Kind::Scatter(..) => "scatter".into(),
        Kind::GatherScatter(..) => "gather and scatter".into(),
        Kind::Assemble(_) => "assemble".into(),
        _ => "copy".into(),
    }
}
