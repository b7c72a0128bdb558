//! The kernel of a group of rows: each task planned for one block, with scratch for what passes between.

use std::ops::Range;
use std::sync::Arc;

use abaca_kernels::routine::{Blocks, Grid, Place, Stage};
use abaca_kernels::{Kernel, Operand, Scatter};
use abaca_scalar::{DType, Monoid};
use abaca_shape::{Axes, Layout, Shape};
use rustc_hash::FxHashMap;

use super::arena::Arena;
use super::kernel;
use crate::Result;
use crate::compiler::fuse::rows::Rows;
use crate::compiler::fuse::{Task, Work, cuts};
use crate::compiler::graph::{Graph, Kind, NodeId, View};
use crate::kernel::{Work::Blocks as Group, shared_with};

pub fn blocks(
    graph: &Graph,
    group: &Task,
    grid: &Grid,
    tasks: &[Task],
    cycles: usize,
) -> Result<Arc<dyn Kernel>> {
    let inputs = &group.inputs[group.scatters(graph)..];
    let nodes: Vec<NodeId> =
        inputs.iter().map(|view| view.node).chain(group.outputs.iter().copied()).collect();
    let numbers: FxHashMap<NodeId, usize> = nodes.iter().copied().zip(0..).collect();
    // A scatter may have to wait for its turn until after the last stage.
    let (scatters, others): (Vec<_>, Vec<_>) =
        tasks.iter().enumerate().partition(|(_, task)| task.scatters(graph) > 0);
    let times = others.into_iter().chain(scatters.into_iter().map(|(_, task)| (usize::MAX, task)));
    let last_reader: FxHashMap<NodeId, usize> =
        times.flat_map(|(i, task)| task.inputs.iter().map(move |view| (view.node, i))).collect();
    // Equal kernels are shared, and a group holds its own, so their addresses tell them apart.
    let (mut words, mut scattered) = (vec![inputs.len(), cycles], Vec::new());
    let (mut arena, mut scratch) = (Arena::default(), FxHashMap::<NodeId, Range<usize>>::default());
    let (mut places, mut place_numbers, mut stages) =
        (Vec::new(), FxHashMap::default(), [Vec::new(), Vec::new()]);

    for (i, task) in tasks.iter().enumerate() {
        let rows = match &task.work {
            Work::Fused(_, shape, _) => {
                let operands =
                    task.inputs.iter().map(|view| (view.clone(), view.layout.shape().rank())).collect();
                Rows { extents: shape[..].into(), operands, fold: None }
            }
            _ => Rows::of(graph, &graph.nodes[task.members[0]]),
        };
        let row = |node: NodeId| graph.nodes[node].shape.count() / grid.shape.count();
        for &node in task.outputs.iter().filter(|node| !numbers.contains_key(node)) {
            scratch.insert(node, arena.take(row(node) * grid.step * graph.nodes[node].dtype.size()));
        }
        let mut place = |node: NodeId, strides: Axes| {
            let place = scratch.get(&node).map_or_else(
                || Place::Window(numbers[&node], strides),
                |range| Place::Scratch(range.clone()),
            );
            *place_numbers.entry(place).or_insert_with_key(|place| {
                places.push(place.clone());
                places.len() - 1
            })
        };
        let (node, operands) = (&graph.nodes[task.members[0]], &rows.operands[task.scatters(graph)..]);
        let cut: Vec<_> = operands.iter().map(|(view, seen)| Cut::new(&view.layout, *seen, grid)).collect();
        let mut used: Vec<usize> =
            operands.iter().zip(&cut).map(|((view, _), cut)| place(view.node, cut.strides())).collect();
        if rows.fold.is_none() && task.scatters(graph) == 0 {
            used.extend(task.outputs.iter().map(|&node| place(node, grid.packed(row(node)))));
        }
        for (stages, size) in stages.iter_mut().zip(grid.sizes()).filter(|&(_, size)| size > 0) {
            let block = |((view, _), cut): (&(View, usize), &Cut)| Operand {
                dtype: graph.dtype(view),
                layout: cut.block(size),
            };
            let inputs: Vec<_> = operands.iter().zip(&cut).map(block).collect();
            words.extend(&used);
            stages.push(if let Some(monoid) = rows.fold {
                let (per_row, operand) =
                    (rows.extents.iter().product::<usize>() / grid.shape.count(), numbers[&task.outputs[0]]);
                words.extend([monoid as usize, per_row, operand]);
                Stage::Fold { monoid, place: used[0], per_row, operand }
            } else if let Kind::Scatter(bounds, _, combine) = node.kind {
                let sums = if combine == Some(Monoid::Sum) && node.dtype.is_float() {
                    DType::F64
                } else {
                    node.dtype
                };
                let target = Operand::contiguous(sums, node.shape.clone());
                let (kernel, operand) = (
                    Scatter::new(inputs[0].clone(), &inputs[1..], 0, bounds, combine, target)?,
                    numbers[&task.outputs[0]],
                );
                words.push(operand);
                scattered.push((inputs, bounds, combine));
                Stage::Scatter { kernel: Box::new(kernel), places: used.clone(), operand }
            } else {
                let seen = |layout: &Layout| match task.work {
                    Work::Fused(..) => layout.shape().rank(),
                    _ => rows.extents.len(),
                };
                let part = |layout: &Layout| Cut::new(layout, seen(layout), grid).block(size);
                let kernel = kernel::of_parts(graph, task, inputs, &part)?;
                words.push(Arc::as_ptr(&kernel).addr());
                Stage::Launch(kernel, used.clone())
            });
        }
        for view in task.inputs.iter().filter(|view| last_reader[&view.node] == i) {
            scratch.remove(&view.node).into_iter().for_each(|range| arena.give(range));
        }
    }
    let operands = nodes
        .iter()
        .map(|&node| Operand::contiguous(graph.nodes[node].dtype, graph.nodes[node].shape.clone()));
    shared_with(Group(grid.clone(), places.clone(), words, scattered), operands.collect(), |_, operands| {
        Ok(Arc::new(Blocks::new(operands.to_vec(), inputs.len(), grid.clone(), places, stages, cycles)?))
    })
}

/// A layout whose first axes are the grid's first.
struct Cut {
    layout: Layout,
    /// How many of the grid's axes it has. It is the same all along the others.
    shared: usize,
    grid_rank: usize,
}

impl Cut {
    /// `layout`, whose first `seen` axes number rows, with the grid's cuts for its own coarse ones.
    fn new(layout: &Layout, seen: usize, grid: &Grid) -> Self {
        let (leading, trailing) = layout.shape().split_at(seen);
        let grid_cuts = cuts::of(&grid.shape).filter(|&cut| cut <= leading.iter().product());
        let finer = cuts::of(leading).filter(|&cut| cut > grid.shape.count());
        let mut extents = cuts::between(grid_cuts.clone().chain(finer));
        extents.extend_from_slice(trailing);
        Self {
            layout: cuts::split(layout, &extents),
            shared: grid_cuts.count(),
            grid_rank: grid.shape.rank(),
        }
    }

    /// How far the first element moves with each axis of the grid.
    fn strides(&self) -> Axes {
        let mut strides = Axes::from_elem(0, self.grid_rank);
        strides
            .iter_mut()
            .zip(&self.layout.strides()[..self.shared])
            .for_each(|(to, &stride)| *to = stride as usize);
        strides
    }

    /// The layout of the first block, if that has `rows` rows.
    fn block(&self, rows: usize) -> Layout {
        let first = self.shared.min(self.grid_rank - 1);
        let mut extents = Axes::from(&self.layout.shape()[first..]);
        if first < self.shared {
            extents[0] = rows;
        }
        let part = Shape::new(&extents)
            .and_then(|shape| Layout::new(shape, &self.layout.strides()[first..], self.layout.offset()));
        part.expect("a block is part of a valid layout")
    }
}
