//! Programs made ready to run many times, with exactly the eager executor's bits.
//!
//! The folders follow the pipeline. For `sum(exp(x - max(x, 1)), 1)` on `[4096, 1024]`:
//!
//! | Stage | What it does | For the example |
//! | --- | --- | --- |
//! | `lower` | inlines, folds views and constants, shares equal nodes, hoists out of loops | `m = max x; d = sub x m; e = exp d; s = sum e` |
//! | `live` | drops what no output needs | |
//! | `fuse` | groups nodes into blocks of rows, and maps into loops | `blocks of 8 rows { max; map(sub exp); sum }` |
//! | `emit` | plans each kernel and each buffer | one kernel, 32 KB of scratch for `e` |

mod emit;
mod explain;
mod fuse;
mod graph;
mod host;
mod live;
mod lower;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, PoisonError};

use abaca_program::Program;
use abaca_shape::Layout;
use smallvec::SmallVec;

use self::emit::{Emitted, Given, Writable};
use self::fuse::Task;
use self::graph::{Graph, Kind};
use self::host::Host;
use self::live::Live;
use crate::{Array, Result, Value};

/// A plan keeps a routine for at most this many sets of arguments that callers give up.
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
        let (fixed, types) = (constants.len(), program.input_types());
        let given: Vec<_> = constants
            .iter()
            .map(|array| array.ty().into())
            .chain(types.iter().skip(fixed).cloned())
            .collect();
        program.check_arguments(given.into_iter())?;
        let graph = lower::graph(
            &*program.pruned()?,
            constants.into_iter().map(Array::into_contiguous).collect::<Result<_>>()?,
        )?;
        let live = Live::new(&graph);
        let tasks =
            live.scopes.iter().map(|nodes| fuse::tasks(&graph, &live, nodes)).collect::<Result<Vec<_>>>()?;

        let computed =
            graph.outputs.iter().map(|&output| &graph.nodes[output]).filter(|node| !node.is_given());
        let sizes: rustc_hash::FxHashSet<_> =
            computed.map(|node| node.bytes()).filter(|&bytes| bytes >= REUSED_BYTES).collect();
        let reusable: Marks = graph.nodes[fixed..types.len()]
            .iter()
            .map(|argument| sizes.contains(&argument.bytes()))
            .collect();
        let plain = emit::emit(&graph, &live, &tasks, &vec![false; reusable.len()])?;
        Ok(Self {
            program: program.clone(),
            fixed,
            graph,
            live,
            tasks,
            plain,
            reusable,
            reusing: Mutex::default(),
        })
    }

    /// Runs the program. It may reuse the memory of an argument that nothing else holds.
    ///
    /// # Errors
    /// If the arguments do not have the inputs' types, an equation fails, or memory runs out.
    pub fn run(&self, arguments: Vec<Value>) -> Result<Vec<Value>> {
        let ty = |i: usize| {
            i.checked_sub(self.fixed)
                .map_or_else(|| self.graph.constants[i].ty().into(), |i| arguments[i].ty())
        };
        self.program.check_arguments((0..self.fixed + arguments.len()).map(ty))?;
        let mut host = Host { graph: &self.graph, stacks: Vec::new() };
        let dense = |(argument, &is_needed): (Value, &bool)| match argument {
            Value::Array(array) if is_needed => array.into_contiguous().map(Some),
            Value::Array(_) => Ok(None),
            Value::Stack(stack) => Ok(Some(Array::scalar(host.keep(stack).into()))),
        };
        let mut arguments = arguments
            .into_iter()
            .zip(&self.live.needed[self.fixed..])
            .map(dense)
            .collect::<Result<Vec<_>>>()?;
        self.execute(&mut arguments, host)
    }

    /// Whether a step may fail once others have run: it checks an index, holds a loop or a user's kernel, or takes
    /// scratch memory that grows with its operands.
    pub(crate) fn can_fail_midway(&self) -> bool {
        let is_sure = |node: &graph::Node| {
            node.is_given()
                || node.is_elementwise()
                || matches!(node.kind, Kind::Reduce(..) | Kind::Assemble(_))
        };
        !self.graph.stacks.is_empty()
            || !self.live.scopes[0].iter().all(|&node| is_sure(&self.graph.nodes[node]))
    }

    /// [`run`](Self::run) for a plan that cannot fail midway. On an error every argument is still there.
    pub(crate) fn run_or_keep(&self, arguments: &mut [Option<Array>]) -> Result<Vec<Value>> {
        debug_assert!(!self.can_fail_midway());
        for (argument, _) in
            arguments.iter_mut().zip(&self.live.needed[self.fixed..]).filter(|(_, is_needed)| **is_needed)
        {
            *argument = argument.clone().map(Array::into_contiguous).transpose()?;
        }
        self.execute(arguments, Host { graph: &self.graph, stacks: Vec::new() })
    }

    /// Runs on contiguous arguments. It takes those whose memory it reuses, and on an error puts them back.
    fn execute(&self, arguments: &mut [Option<Array>], mut host: Host<'_>) -> Result<Vec<Value>> {
        let reusing = self.routine_for(arguments)?;
        let Emitted { routine, given, writable, outputs } = reusing.as_deref().unwrap_or(&self.plain);

        let mut buffers = Vec::with_capacity(writable.len());
        let mut run = || {
            for writable in writable {
                buffers.push(match *writable {
                    Writable::Argument(number) => {
                        arguments[number].take().expect("it is needed, and given up once")
                    }
                    Writable::New(node) => {
                        Array::allocate(self.graph.nodes[node].dtype, self.graph.nodes[node].shape.clone())?
                    }
                });
            }
            let mut inputs = SmallVec::<[&[u8]; 16]>::new();
            for given in given {
                inputs.push(match given {
                    Given::Argument(number) => {
                        let argument = arguments[*number].as_ref().expect("it is needed, and not given up");
                        argument.contiguous_bytes()?.expect("it was made contiguous")
                    }
                    Given::Constant(index) => self.graph.constant_bytes(*index),
                    Given::Literal(word) => bytemuck::bytes_of(word),
                });
            }
            routine.run(
                &inputs,
                &mut buffers.iter_mut().map(|buffer| buffer.fresh().2).collect::<SmallVec<[_; 16]>>(),
                &mut host,
            )
        };
        if let Err(error) = run() {
            for (writable, buffer) in writable.iter().zip(buffers) {
                if let Writable::Argument(number) = *writable {
                    arguments[number] = Some(buffer);
                }
            }
            return Err(error);
        }

        let argument = |number: usize| arguments[number].as_ref().expect("it is needed, and not given up");
        let output = |((&id, &buffer), &atom): ((&usize, &Option<usize>), &abaca_program::Atom)| {
            let node = &self.graph.nodes[id];
            let array = match (buffer, &node.kind) {
                (Some(buffer), _) => &buffers[buffer],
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
                None => host.stack(array.bytes()?).into(),
            })
        };
        self.graph.outputs.iter().zip(outputs).zip(self.program.outputs()).map(output).collect()
    }

    /// The routine that overwrites the arguments that nothing else holds, if there are any.
    fn routine_for(&self, arguments: &[Option<Array>]) -> Result<Option<Arc<Emitted>>> {
        let is_given_up = |(argument, &reusable): (&Option<Array>, &bool)| {
            reusable && argument.as_ref().is_some_and(Array::is_reusable)
        };
        let marks: Marks = arguments.iter().zip(&self.reusable).map(is_given_up).collect();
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
