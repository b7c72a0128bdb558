//! Programs made ready to run many times, with exactly the eager executor's bits.
//!
//! The folders follow the pipeline. For `sum(exp(x - max(x, 1)), 1)` on `[4096, 1024]`:
//!
//! | Stage | What it does | For the example |
//! | --- | --- | --- |
//! | `lower` | inlines, folds views and constants, shares equal nodes, hoists out of loops | `m = max x; d = sub x m; e = exp d; s = sum e` |
//! | `live` | drops what no output needs | |
//! | `fuse` | groups nodes into blocks of rows, and maps into loops | `blocks of 8 rows { max; map(sub exp); sum }` |
//! | `dissolve` | writes nodes of a few elements, and their loops, as functions of scalars | nothing is that small |
//! | `emit` | plans each kernel and each buffer | one kernel, 32 KB of scratch for `e` |

pub(crate) mod attention;
mod borrowed;
mod dissolve;
mod emit;
mod explain;
mod folded;
mod fuse;
mod graph;
mod host;
mod journal;
mod live;
mod lower;
mod run;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use abaca_program::{Builder, Program, Type};
use abaca_scalar::DType;
use abaca_shape::Layout;
use smallvec::SmallVec;

pub use self::attention::attention_alone;
use self::emit::Emitted;
use self::fuse::Task;
use self::graph::{Graph, Kind};
use self::live::Live;
pub(crate) use self::lower::pad_order;
use crate::{Array, Result, SharedLayout};

/// A smaller argument is not worth a routine that reuses it.
const REUSED_BYTES: usize = 1024;

type Marks = SmallVec<[bool; 16]>;

/// A program, fused and with its memory planned. Any number of threads can run one at once.
#[derive(Debug)]
pub struct Plan {
    /// The program's inputs alone, which word the error for wrong arguments.
    signature: Arc<Program>,
    /// How many of the program's first inputs are fixed.
    fixed: usize,
    /// The types of the other inputs.
    parameters: Vec<Type>,
    /// The type and layout of each output that is an array.
    results: Vec<Option<(DType, SharedLayout)>>,
    graph: Graph,
    live: Live,
    tasks: Vec<Vec<Task>>,
    /// The routine that leaves every argument intact.
    plain: Emitted,
    /// About what the kernels take that it was the first to need.
    kernel_bytes: usize,
    /// The arguments whose memory could hold an output.
    reusable: Marks,
    /// Those of them that are still read after the last task that can fail, or whose update is journalled.
    reusable_late: Marks,
    reusing: Mutex<Vec<(Marks, Arc<Emitted>)>>,
}

impl Plan {
    /// Plans a program.
    ///
    /// # Errors
    /// If memory for its constants runs out.
    pub fn new(program: &Arc<Program>) -> Result<Self> {
        Self::with_constants(program, Vec::new())
    }

    /// Plans a program whose first inputs are always `constants`. What depends on them alone, such as
    /// a matrix in the layout that a product wants, is computed once.
    ///
    /// # Errors
    /// If the constants do not have those inputs' types, or memory runs out.
    pub fn with_constants(program: &Arc<Program>, constants: Vec<Array>) -> Result<Self> {
        Self::sharing(program, constants, &[])
    }

    /// Whether it has computed constants that another plan could share.
    pub fn has_folded(&self) -> bool {
        !self.graph.folded.is_empty()
    }

    /// About how much memory the plan itself holds, less what it shares.
    pub fn bytes(&self) -> usize {
        // A node has its part of a task and of the routines.
        let (node, instruction) = (1024, 128);
        let functions = self.tasks.iter().flatten().map(|task| match &task.work {
            fuse::Work::Function(function) => function.compiled().function().size() * instruction,
            _ => 0,
        });
        self.graph.nodes.len() * node + self.kernel_bytes + functions.sum::<usize>() + self.graph.folded.bytes
    }

    /// [`with_constants`](Self::with_constants), sharing what `others` have computed from the same ones.
    pub fn sharing(program: &Arc<Program>, constants: Vec<Array>, others: &[Arc<Self>]) -> Result<Self> {
        let (fixed, types) = (constants.len(), program.input_types());
        let given: Vec<_> = constants
            .iter()
            .map(|array| array.ty().into())
            .chain(types.iter().skip(fixed).cloned())
            .collect();
        program.check_arguments(given.into_iter())?;
        let others: Vec<_> = others.iter().map(|other| &other.graph.folded).collect();
        let graph = lower::graph(&*program.pruned()?, constants, &others)?;
        let live = Live::new(&graph);
        let tasks = fuse::tasks(&graph, &live)?;

        let computed =
            graph.outputs.iter().map(|&output| &graph.nodes[output]).filter(|node| !node.is_given());
        let sizes: rustc_hash::FxHashSet<_> =
            computed.map(|node| node.bytes()).filter(|&bytes| bytes >= REUSED_BYTES).collect();
        let reusable: Marks = graph.nodes[fixed..types.len()]
            .iter()
            .map(|argument| sizes.contains(&argument.bytes()))
            .collect();
        let mut reusable_late = Marks::from_elem(false, reusable.len());
        let late = tasks[0].iter().rev().take_while(|task| !task.can_fail(&graph, &live));
        for view in late.flat_map(|task| &task.inputs) {
            if let Kind::Argument(number) = graph.nodes[view.node].kind {
                reusable_late[number] = reusable[number];
            }
        }
        let journalled = |task: &Task| {
            matches!(task.work, fuse::Work::Single)
                .then(|| journal::journalled(&graph, &live, task.members[0]))?
        };
        tasks[0].iter().filter_map(journalled).for_each(|number| reusable_late[number] = true);
        let (plain, kernel_bytes) =
            crate::kernel::counting(|| emit::emit(&graph, &live, &tasks, &vec![false; reusable.len()]));
        let result =
            |ty: &Type| ty.as_array().map(|ty| (ty.dtype, Layout::contiguous(ty.shape.clone()).into()));
        Ok(Self {
            signature: Builder::build(&types, |_, _| Ok(Vec::new()))?,
            fixed,
            parameters: types[fixed..].to_vec(),
            results: program.output_types().iter().map(result).collect(),
            graph,
            live,
            tasks,
            plain: plain?,
            kernel_bytes,
            reusable,
            reusable_late,
            reusing: Mutex::default(),
        })
    }
}
