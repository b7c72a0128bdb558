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
mod live;
mod lower;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, PoisonError};

use abaca_kernels::routine;
use abaca_program::Program;
use abaca_shape::Layout;
use smallvec::SmallVec;

pub use self::attention::attention_alone;
use self::emit::{Emitted, Given, Writable};
use self::fuse::Task;
use self::graph::{Graph, Kind};
use self::host::Host;
use self::live::Live;
use crate::{Array, Result, Value};

/// A plan keeps a routine for at most this many sets of arguments that callers donate.
const MOST_ROUTINES: usize = 4;
/// A smaller argument is not worth a routine that reuses it.
const REUSED_BYTES: usize = 1024;

type Marks = SmallVec<[bool; 16]>;

/// A program, fused and with its memory planned. Any number of threads can run one at once.
#[derive(Debug)]
pub struct Plan {
    program: Arc<Program>,
    /// How many of the program's first inputs are fixed.
    fixed: usize,
    graph: Graph,
    live: Live,
    tasks: Vec<Vec<Task>>,
    /// The routine that leaves every argument intact.
    plain: Emitted,
    /// The arguments whose memory could hold an output.
    reusable: Marks,
    /// Those of them that are still read after the last task that can fail.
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
        // A kernel's machine code takes a page.
        let (node, kernel, instruction) = (512, 6 << 10, 128);
        let kernels: usize = self.tasks.iter().flatten().map(|task| task.members.len().min(4)).sum();
        let functions = self.tasks.iter().flatten().map(|task| match &task.work {
            fuse::Work::Function(function) => function.compiled().function().size() * instruction,
            _ => 0,
        });
        (self.graph.nodes.len() + self.program.size()) * node
            + kernels * kernel
            + functions.sum::<usize>()
            + self.graph.folded.bytes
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
        let late = tasks[0].iter().rev().take_while(|task| !task.can_fail(&graph));
        for view in late.flat_map(|task| &task.inputs) {
            if let Kind::Argument(number) = graph.nodes[view.node].kind {
                reusable_late[number] = reusable[number];
            }
        }
        let plain = emit::emit(&graph, &live, &tasks, &vec![false; reusable.len()])?;
        Ok(Self {
            program: program.clone(),
            fixed,
            graph,
            live,
            tasks,
            plain,
            reusable,
            reusable_late,
            reusing: Mutex::default(),
        })
    }

    /// Runs the program. It may reuse the memory of an argument that nothing else holds.
    ///
    /// # Errors
    /// If the arguments do not have the inputs' types, an equation fails, or memory runs out.
    pub fn run(&self, mut arguments: Vec<Value>) -> Result<Vec<Value>> {
        self.run_on(&mut arguments, false, &mut Host::new(&self.graph))
    }

    /// [`run`](Self::run), which leaves the arguments as they were if it fails. It reuses only those that are
    /// last read after all that can fail.
    pub fn run_or_keep(&self, arguments: &mut [Value]) -> Result<Vec<Value>> {
        self.run_on(arguments, true, &mut Host::new(&self.graph))
    }

    fn run_on(&self, arguments: &mut [Value], keeps: bool, host: &mut Host<'_>) -> Result<Vec<Value>> {
        let ty = |i: usize| {
            i.checked_sub(self.fixed)
                .map_or_else(|| self.graph.constants[i].ty().into(), |i| arguments[i].ty())
        };
        self.program.check_arguments((0..self.fixed + arguments.len()).map(ty))?;
        let mut handles = Vec::new();
        for (argument, _) in arguments.iter_mut().zip(&self.live.needed[self.fixed..]).filter(|pair| *pair.1)
        {
            match argument {
                Value::Array(array) if array.tree().is_none() && array.layout().is_contiguous() => {}
                Value::Array(array) => *array = array.clone().into_contiguous()?,
                Value::Stack(stack) => handles.push(Array::scalar(host.import(stack)?.into())),
            }
        }
        let mut handles = handles.iter_mut();
        let mut arguments: SmallVec<[Option<&mut Array>; 16]> =
            (arguments.iter_mut().zip(&self.live.needed[self.fixed..]))
                .map(|(argument, &is_needed)| match argument {
                    _ if !is_needed => None,
                    Value::Array(array) => Some(array),
                    Value::Stack(_) => handles.next(),
                })
                .collect();
        let reusing =
            self.routine_for(&arguments, if keeps { &self.reusable_late } else { &self.reusable })?;
        host.committed_steps = reusing.as_ref().filter(|_| keeps).map_or(0, |emitted| emitted.sure_steps);
        let Emitted { routine, given, writable, outputs, .. } = reusing.as_deref().unwrap_or(&self.plain);

        let mut allocated = SmallVec::<[Array; 4]>::new();
        for writable in writable {
            if let Writable::New(node) = *writable {
                allocated.push(Array::allocate(
                    self.graph.nodes[node].dtype,
                    self.graph.nodes[node].shape.clone(),
                )?);
            }
        }
        let mut allocated = allocated.iter_mut();
        let buffer = |writable: &Writable| {
            match *writable {
                Writable::Argument(number) => arguments[number].take(),
                Writable::New(_) => allocated.next(),
            }
            .expect("an argument is donated once, and each new buffer was allocated")
        };
        let mut buffers: SmallVec<[&mut Array; 16]> = writable.iter().map(buffer).collect();
        let argument = |number: usize| arguments[number].as_deref().expect("it is needed, and not donated");
        let mut inputs = SmallVec::<[&[u8]; 16]>::new();
        for given in given {
            inputs.push(match given {
                Given::Argument(number) => {
                    argument(*number).contiguous_bytes()?.expect("it was made contiguous")
                }
                Given::Constant(index) => self.graph.constant_bytes(*index),
                Given::Literal(word) => bytemuck::bytes_of(word),
            });
        }
        routine::Host::stepped(host);
        routine.run(
            &inputs,
            &mut buffers.iter_mut().map(|buffer| buffer.fresh().2).collect::<SmallVec<[_; 16]>>(),
            host,
        )?;

        let output = |((&id, &buffer), &atom): ((&usize, &Option<usize>), &abaca_program::Atom)| {
            let node = &self.graph.nodes[id];
            let array = match (buffer, &node.kind) {
                (Some(buffer), _) => &*buffers[buffer],
                (_, &Kind::Argument(number)) => argument(number),
                (_, &Kind::Constant(index)) => &self.graph.constants[index],
                (_, &Kind::Literal(value)) => &Array::scalar(value),
                _ => unreachable!("a computed output has a buffer"),
            };
            Ok(match self.program.type_of(atom).as_array() {
                Some(ty) => {
                    let layout = array.layout().reshape(&ty.shape).filter(|_| array.dtype() == ty.dtype);
                    array
                        .clone()
                        .retyped(ty.dtype, layout.unwrap_or_else(|| Layout::contiguous(ty.shape.clone())))
                        .into()
                }
                None => host.finish(crate::stack::handle(array.bytes()?))?.into(),
            })
        };
        self.graph.outputs.iter().zip(outputs).zip(self.program.outputs()).map(output).collect()
    }

    /// The routine that overwrites the arguments that nothing else holds, if there are any.
    fn routine_for(
        &self,
        arguments: &[Option<&mut Array>],
        reusable: &[bool],
    ) -> Result<Option<Arc<Emitted>>> {
        let is_donated = |(argument, &reusable): (&Option<&mut Array>, &bool)| {
            reusable && argument.as_deref().is_some_and(Array::is_reusable)
        };
        let marks: Marks = arguments.iter().zip(reusable).map(is_donated).collect();
        if !marks.contains(&true) {
            return Ok(None);
        }
        let mut routines = self.reusing.lock().unwrap_or_else(PoisonError::into_inner);
        if routines.len() < MOST_ROUTINES && routines.iter().all(|(known, _)| *known != marks) {
            routines
                .push((marks.clone(), Arc::new(emit::emit(&self.graph, &self.live, &self.tasks, &marks)?)));
        }
        Ok(routines.iter().find(|(known, _)| *known == marks).map(|(_, routine)| routine.clone()))
    }
}
