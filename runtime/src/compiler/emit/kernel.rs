//! The kernel that does a task, on whole arrays or on one block of them.

use std::sync::Arc;

use abaca_kernels::machine::Formula;
use abaca_kernels::{Kernel, Operand};
use abaca_program::lower::inverse;
use abaca_program::{Primitive, Reduction};
use abaca_shape::Layout;

use crate::Result;
use crate::compiler::fuse::{Task, Work};
use crate::compiler::graph::{Graph, Kind, NodeId};
use crate::kernel::{self, shared};

/// The kernel of a task over whole arrays. A scatter's target is its output, and not among its inputs.
pub fn whole(graph: &Graph, task: &Task) -> Result<Arc<dyn Kernel>> {
    if let Work::Blocks(grid, stages, cycles) = &task.work {
        return super::blocks::blocks(graph, task, grid, stages, *cycles);
    }
    let inputs = task.inputs.iter().map(|view| graph.operand(view));
    of_parts(graph, task, inputs.collect(), &Layout::clone)
}

/// The kernel of a task that is no group. `part` takes the layout of an output to that of its part.
pub fn of_parts(
    graph: &Graph,
    task: &Task,
    mut inputs: Vec<Operand>,
    part: &dyn Fn(&Layout) -> Layout,
) -> Result<Arc<dyn Kernel>> {
    if let Work::Fused(formula, shape, parts) = &task.work {
        let output = |&id: &NodeId| {
            let node = &graph.nodes[id];
            let shape = if node.is_elementwise() { shape } else { &node.shape };
            Operand { dtype: node.dtype, layout: part(&Layout::contiguous(shape.clone())) }
        };
        inputs.extend(task.outputs.iter().map(output));
        let is_compiled = abaca_loops::allows_machine_code().map_err(abaca_kernels::Error::from)?;
        let parts = parts.iter().map(|(output, layout)| (*output, part(layout))).collect();
        return shared(kernel::Work::Map(formula.clone(), is_compiled, parts), inputs);
    }
    let node = &graph.nodes[task.members[0]];
    let (rank, arity) = (inputs[0].shape().rank(), inputs.len());
    let primitive = kernel::Work::Primitive;
    let work = match node.kind {
        Kind::Copy => return copy(inputs.remove(0)),
        Kind::Assemble(ref parts) => kernel::Work::Map(
            Formula::default(),
            false,
            parts.iter().map(|layout| (0, part(layout))).collect(),
        ),
        Kind::Reduce(reduction, fiber) => {
            let reduction = match reduction {
                abaca_kernels::Reduction::Fold(monoid) => Reduction::Fold(monoid),
                abaca_kernels::Reduction::ArgMin => Reduction::ArgMin,
                abaca_kernels::Reduction::ArgMax => Reduction::ArgMax,
            };
            primitive(Primitive::Reduce { reduction, axes: (rank - fiber..rank).collect() })
        }
        Kind::Cumulative(monoid, after) => {
            primitive(Primitive::Cumulative { monoid, axis: rank - after - 1 })
        }
        Kind::Argsort(after) => primitive(Primitive::Argsort(rank - after - 1)),
        Kind::Sort(after) => primitive(Primitive::Sort(rank - after - 1)),
        Kind::Dot { inner, .. } if arity == 3 => {
            let count = |operand: usize| graph.nodes[node.operands[operand].node].shape.count();
            kernel::Work::ScaledDot { inner, run: count(1) / count(2) }
        }
        Kind::Dot { inner, columns } => {
            primitive(Primitive::Dot { batch: inputs[1].shape().rank() - inner - columns, inner })
        }
        Kind::Depthwise(ref axes, ref order) => {
            let layout = part(&Layout::contiguous(node.shape.clone())).transpose(&inverse(order))?;
            inputs.push(Operand { dtype: node.dtype, layout });
            return shared(primitive(Primitive::Conv(axes.clone())), inputs);
        }
        Kind::Matrix(op) => primitive(Primitive::Matrix(op)),
        Kind::Gather(bounds, after) => {
            primitive(Primitive::Gather { axis: rank - after - (arity - 1), bounds })
        }
        Kind::Scatter(bounds, after, combine) => {
            primitive(Primitive::Scatter { axis: rank - after - (arity - 2), bounds, combine })
        }
        Kind::GatherScatter(bounds, combine) => kernel::Work::GatherScatter(bounds, combine),
        _ => unreachable!("{:?} has no kernel of its own", node.kind),
    };
    inputs.push(Operand { dtype: node.dtype, layout: part(&Layout::contiguous(node.shape.clone())) });
    shared(work, inputs)
}

/// The kernel that copies an array to a contiguous one.
pub fn copy(input: Operand) -> Result<Arc<dyn Kernel>> {
    let (output, mut formula) = (Operand::contiguous(input.dtype, input.shape().clone()), Formula::default());
    let element = formula.input(input.dtype);
    formula.output(element)?;
    shared(kernel::Work::Map(formula, false, Vec::new()), vec![input, output])
}
