//! The kernel that does a task, on whole arrays or on one block of them.

use abaca_kernels::machine::{Assemble, Formula, Map};
use abaca_kernels::{Cumulative, Dot, Gather, Kernel, Matrices, Operand, Reduce, Scatter, Sort};
use abaca_shape::{Axes, Layout};

use crate::Result;
use crate::compiler::fuse::{Task, Work};
use crate::compiler::graph::{Graph, Kind};

/// The kernel of a task over whole arrays. A scatter's target is its output, and not among its inputs.
pub fn whole(graph: &Graph, task: &Task) -> Result<Box<dyn Kernel>> {
    if let Work::Blocks(grid, stages, cycles) = &task.work {
        return Ok(Box::new(super::blocks::blocks(graph, task, grid, stages, *cycles)?));
    }
    let inputs =
        task.inputs.iter().map(|view| Operand { dtype: graph.dtype(view), layout: view.layout.clone() });
    of_parts(graph, task, inputs.collect(), &Layout::clone)
}

/// The kernel of a task that is no group. `part` takes the layout of an output to that of its part.
pub fn of_parts(
    graph: &Graph,
    task: &Task,
    mut inputs: Vec<Operand>,
    part: &dyn Fn(&Layout) -> Layout,
) -> Result<Box<dyn Kernel>> {
    if let Work::Fused(formula, shape) = &task.work {
        let layout = part(&Layout::contiguous(shape.clone()));
        inputs.extend(
            task.outputs
                .iter()
                .map(|&node| Operand { dtype: graph.nodes[node].dtype, layout: layout.clone() }),
        );
        return Ok(Box::new(Map::compiled(formula, inputs)?));
    }
    let node = &graph.nodes[task.members[0]];
    let output = Operand { dtype: node.dtype, layout: part(&Layout::contiguous(node.shape.clone())) };
    let rank = inputs[0].shape().rank();
    Ok(match node.kind {
        Kind::Copy => copy(inputs.remove(0))?,
        Kind::Assemble(ref parts) => {
            Box::new(Assemble::new(inputs.into_iter().zip(parts.iter().map(part)).collect(), output)?)
        }
        Kind::Reduce(reduction, fiber) => Box::new(Reduce::new(
            reduction,
            inputs.remove(0),
            &(rank - fiber..rank).collect::<Axes>(),
            output,
        )?),
        Kind::Cumulative(monoid, after) => {
            Box::new(Cumulative::new(monoid, inputs.remove(0), rank - after - 1, output)?)
        }
        Kind::Argsort(after) => Box::new(Sort::positions(&inputs, rank - after - 1, output)?),
        Kind::Sort(after) => Box::new(Sort::values(inputs.remove(0), rank - after - 1, output)?),
        Kind::Dot { inner, .. } if inputs.len() == 3 => {
            let count = |operand: usize| graph.nodes[node.operands[operand].node].shape.count();
            let factors = (inputs.remove(2), count(1) / count(2));
            Box::new(Dot::scaled([inputs.remove(0), inputs.remove(0)], factors, output, inner)?)
        }
        Kind::Dot { inner, columns } => {
            let batch = inputs[1].shape().rank() - inner - columns;
            Box::new(Dot::new(inputs.remove(0), inputs.remove(0), output, batch, inner)?)
        }
        Kind::Matrix(op) => Box::new(Matrices::new(op, &inputs)?),
        Kind::Gather(bounds, after) => {
            let (table, axis) = (inputs.remove(0), rank - after - inputs.len());
            Box::new(Gather::new(table, &inputs, axis, bounds, output)?)
        }
        Kind::Scatter(bounds, after, combine) => {
            let indices = inputs.split_off(2);
            let axis = rank - after - indices.len();
            Box::new(Scatter::new(inputs.remove(1), &indices, axis, bounds, combine, output)?)
        }
        _ => unreachable!("{:?} has no kernel of its own", node.kind),
    })
}

/// The kernel that copies an array to a contiguous one.
pub fn copy(input: Operand) -> Result<Box<dyn Kernel>> {
    let (output, mut formula) = (Operand::contiguous(input.dtype, input.shape().clone()), Formula::default());
    let element = formula.input(input.dtype);
    formula.output(element)?;
    Ok(Box::new(Map::new(&formula, vec![input, output])?))
}
