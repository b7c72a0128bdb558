//! Groups the nodes whose rows depend only on the same rows of each other.

use abaca_kernels::Reduction;
use abaca_kernels::routine::Grid;
use abaca_kernels::threads::Cost;
use abaca_scalar::Monoid;
use abaca_shape::{Axes, Layout, Loops, Shape};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::cluster::{Item, cluster};
use super::cuts::{self, Cuts};
use super::{Task, Work, escaping, maps};
use crate::Result;
use crate::compiler::graph::{Graph, Kind, Node, NodeId, View};
use crate::compiler::live::Live;

/// A block's largest array is about this size, so that all of them stay in the L2 cache.
const BLOCK_BYTES: usize = 32 << 10;
/// A row past this size is too large for a block.
const LONGEST_ROW: usize = 1 << 17;
/// A product reads all of its right operand for each block, so that must stay in the L2 cache too.
const SHARED_BYTES: usize = 512 << 10;
/// One this small is laid out once, and then read where it is.
pub const LAID_OUT_BYTES: usize = 64 << 10;
/// A product needs this many rows to reuse what it reads.
pub const PRODUCT_ROWS: usize = 48;
/// With longer rows, as many as a product needs would not stay in the cache.
const PRODUCT_ROW_BYTES: usize = 4096;
/// A reduction down the columns of an array reads this many neighbours from each line of it, so that the prefetchers get going.
const COLUMN_CELLS: usize = 512;
/// A scatter of longer rows is quicker by itself, where each thread has some of the target.
const SCATTERED_ROW_BYTES: usize = 32;
const MOST_NODES: usize = 2000;

/// How a node is computed row by row.
pub struct Rows {
    /// The axes that can be cut into blocks: the node's first ones, for a fold its fiber's, and for a scatter its indices'.
    pub extents: Axes,
    /// Each operand, with the number of its first axes that are those.
    pub operands: SmallVec<[(View, usize); 2]>,
    /// What combines the rows, if the node reduces across them.
    pub fold: Option<Monoid>,
}

impl Rows {
    pub fn of(graph: &Graph, node: &Node) -> Self {
        let rank = |i: usize| node.operands[i].layout.shape().rank();
        let all = node.shape.rank();
        let (lead, first, others) = match node.kind {
            Kind::Reduce(reduction, fiber) => match Self::fold(graph, node, reduction, fiber) {
                Some(fold) => return fold,
                None => (all, all, 0),
            },
            Kind::Copy | Kind::Map(_) => (all, all, all),
            Kind::Cumulative(_, after) | Kind::Sort(after) | Kind::Argsort(after) => {
                (all - after - 1, all - after - 1, all - after - 1)
            }
            Kind::Dot { inner, columns } => {
                let batch = rank(1) - inner - columns;
                let (shared, row) = (shared_bytes(node, inner + columns), shared_bytes(node, columns));
                let has_long_rows =
                    shared > LAID_OUT_BYTES && row.max(shared / row * node.dtype.size()) > PRODUCT_ROW_BYTES;
                let lead = if shared <= SHARED_BYTES && !has_long_rows { all - columns } else { batch };
                (lead, lead, batch)
            }
            // An error names a matrix by its place in the whole batch.
            Kind::Matrix(op) if !op.can_fail() => (all - 2, all - 2, all - 2),
            Kind::Gather(_, after) => match rank(0) - after - (node.operands.len() - 1) {
                0 => (rank(1), 0, rank(1)),
                axis => (axis, axis, 0),
            },
            Kind::Scatter(_, after, _) if is_streamed(node, after) => (rank(2), 0, rank(2)),
            // One part is a transposition, which needs whole tiles.
            Kind::Assemble(ref parts) if parts.len() > 1 => {
                let lead = (0..all)
                    .take_while(|&axis| parts.iter().all(|part| part.shape()[axis] == node.shape[axis]))
                    .count();
                (lead, lead, lead)
            }
            _ => (0, 0, 0),
        };
        let operand = |(i, view): (usize, &View)| (view.clone(), if i == 0 { first } else { others });
        Self {
            extents: rowed(node)[..lead].into(),
            operands: node.operands.iter().enumerate().map(operand).collect(),
            fold: None,
        }
    }

    /// The reduction as a stream, if its operand is a whole node whose first axes are a long fiber.
    fn fold(graph: &Graph, node: &Node, reduction: Reduction, fiber: usize) -> Option<Self> {
        let (Reduction::Fold(monoid), kept) = (reduction, node.shape.rank()) else { return None };
        let order: Axes = (kept..kept + fiber).chain(0..kept).collect();
        let stream =
            View { node: node.operands[0].node, layout: node.operands[0].layout.transpose(&order).ok()? };
        let extents = Axes::from(&stream.layout.shape()[..fiber]);
        let is_stream = graph.is_whole(&stream) && extents.iter().product::<usize>() >= 64;
        is_stream.then(|| Self {
            extents,
            operands: [(stream, fiber)].into_iter().collect(),
            fold: Some(monoid),
        })
    }

    /// The cuts that give rows of a fit size, before any axis that an operand walks backward.
    fn cuts(&self, node: &Node) -> Option<Cuts> {
        let forward = |&axis: &usize| {
            self.operands.iter().all(|(view, seen)| axis >= *seen || view.layout.strides()[axis] >= 0)
        };
        let axes = (0..self.extents.len()).take_while(forward).count();
        let widest = match node.kind {
            Kind::Reduce(..) => node.operands[0].layout.shape().count(),
            _ => rowed(node).count(),
        };
        Cuts::new(
            &self.extents,
            cuts::of(&self.extents[..axes])
                .filter(|&rows| rows > 1 && (1..=LONGEST_ROW).contains(&(widest / rows))),
        )
    }
}

/// The shape whose first axes number a node's rows.
fn rowed(node: &Node) -> &Shape {
    if let Kind::Scatter(..) = node.kind { node.operands[1].layout.shape() } else { &node.shape }
}

/// Whether a scatter can take its updates a block at a time: its rows are short, and its sums stay in the cache. They
/// are also few beside the updates, since the target may have to be copied, and moves from thread to thread.
fn is_streamed(scatter: &Node, after: usize) -> bool {
    let (shape, indexed) = (&scatter.shape, scatter.operands.len() - 2);
    indexed > 0
        && shape.rank() == indexed + after
        && shape[indexed..].iter().product::<usize>() * scatter.dtype.size() <= SCATTERED_ROW_BYTES
        && shape.count() <= (rowed(scatter).count() / 4).min(SHARED_BYTES / size_of::<f64>())
}

/// The size of the last `axes` of a product's right operand.
fn shared_bytes(node: &Node, axes: usize) -> usize {
    node.operands[1]
        .layout
        .shape()
        .iter()
        .rev()
        .take(axes)
        .fold(node.dtype.size(), |bytes, &extent| bytes.saturating_mul(extent))
}

/// The cuts, within its first `seen` axes, at which each row of a view lies in that row of its node.
fn local_cuts(layout: &Layout, seen: usize, node: &Node) -> Option<Cuts> {
    let (count, shape) = (node.shape.count(), layout.shape());
    let cuts = cuts::of(&shape[..seen]).enumerate();
    let in_step = cuts.take_while(|&(axis, rows)| {
        shape[axis] == 1 || (count.is_multiple_of(rows) && layout.strides()[axis] == (count / rows) as isize)
    });
    let fits = |&(axis, rows): &(usize, usize)| {
        let reach =
            (axis + 1..shape.rank()).map(|axis| (shape[axis] - 1) * layout.strides()[axis].max(0) as usize);
        layout.offset() + reach.sum::<usize>() < count / rows
    };
    Cuts::new(&[], in_step.filter(fits).map(|(_, rows)| rows))
}

/// A task for each group that gains from blocks, and for each other node, in order.
pub fn group(graph: &Graph, live: &Live, nodes: &[NodeId]) -> Result<Vec<Task>> {
    let single = |&node: &NodeId| Task::single(graph, live, node);
    let total = nodes.iter().map(|&node| cycles(graph, &graph.nodes[node])).fold(0, usize::saturating_add);
    if !Cost::cycles(total).is_worth_sharing()
        && nodes.iter().all(|&node| graph.nodes[node].bytes() <= BLOCK_BYTES)
    {
        return Ok(nodes.iter().map(single).collect());
    }
    let places: FxHashMap<NodeId, usize> = nodes.iter().enumerate().map(|(i, &node)| (node, i)).collect();
    // Nothing in its own group can read what is complete only after the last block.
    let mut is_total = Vec::with_capacity(nodes.len());
    let item = |&id: &NodeId| {
        let (node, mut item) = (&graph.nodes[id], Item::default());
        let rows = Rows::of(graph, node);
        is_total.push(rows.fold.is_some() || matches!(node.kind, Kind::Scatter(..)));
        item.cuts = rows.cuts(node);
        for (i, read) in live.reads(graph, id).enumerate() {
            let operand = rows.operands.get(i).filter(|_| item.cuts.is_some());
            let local = operand.and_then(|(view, seen)| local_cuts(&view.layout, *seen, &graph.nodes[read]));
            item.affinities.extend(local.is_some().then_some(read));
            if let Some(&source) = places.get(&graph.maker(read)) {
                item.reads.push((source, local.filter(|_| !is_total[source])));
            }
        }
        let can_wait = node.is_elementwise() || matches!(node.kind, Kind::Assemble(_) | Kind::Gather(..));
        Item { bytes: node.bytes(), can_wait, ..item }
    };
    let mut tasks = Vec::new();
    for group in cluster(nodes.iter().map(item).collect(), MOST_NODES) {
        let members: Vec<NodeId> = group.members.iter().map(|&member| nodes[member]).collect();
        let is_one_loop = members.len() == 1;
        match group.cuts.filter(|_| !is_one_loop).and_then(|cuts| grid(graph, &members, &cuts)) {
            Some((grid, cycles)) => tasks.push(blocks(graph, live, members, grid, cycles)?),
            None => tasks.extend(members.iter().map(single)),
        }
    }
    // A group that is a single fused loop needs no blocks.
    let unwrapped = |task: Task| match &task.work {
        Work::Blocks(_, stages, _) if stages.len() == 1 => task.members.iter().map(single).collect(),
        _ => vec![task],
    };
    Ok(tasks.into_iter().flat_map(unwrapped).collect())
}

fn blocks(graph: &Graph, live: &Live, members: Vec<NodeId>, grid: Grid, cycles: usize) -> Result<Task> {
    let mut stages =
        maps::fuse(graph, live, members.iter().map(|&node| Task::single(graph, live, node)).collect())?;
    let mut known: FxHashSet<NodeId> = members.iter().copied().collect();
    let reads = stages.iter().flat_map(|stage| &stage.inputs[stage.scatters(graph)..]);
    let inputs: Vec<_> =
        reads.filter(|view| known.insert(view.node)).map(|view| graph.whole(view.node)).collect();
    let (scatters, outputs): (Vec<_>, Vec<_>) = escaping(graph, live, &members)
        .into_iter()
        .partition(|&node| matches!(graph.nodes[node].kind, Kind::Scatter(..)));
    // An output that can overwrite an input is not fetched, since that would count as its first use.
    let reads_of = |node| {
        members.iter().flat_map(|&member| &graph.nodes[member].operands).filter(move |view| view.node == node)
    };
    let is_spent = |&node: &NodeId| {
        graph.nodes[node].bytes() > 2 * SHARED_BYTES
            && !graph.nodes[node].is_given()
            && reads_of(node).count() == live.uses[node]
    };
    let mut spent: Vec<_> =
        inputs.iter().map(|view| view.node).filter(is_spent).map(|node| graph.nodes[node].bytes()).collect();
    let is_new = |&node: &NodeId| {
        spent
            .iter()
            .position(|&bytes| bytes == graph.nodes[node].bytes())
            .map(|at| spent.swap_remove(at))
            .is_none()
    };
    prefetch(graph, &grid, &mut stages, &inputs, &outputs.iter().copied().filter(is_new).collect::<Vec<_>>());
    let inputs = scatters.iter().map(|&node| graph.nodes[node].operands[0].clone()).chain(inputs).collect();
    Ok(Task {
        work: Work::Blocks(grid, stages, cycles),
        members,
        inputs,
        outputs: [scatters, outputs].concat(),
    })
}

/// Has the busiest loop fetch the next block of the large arrays, while it computes this one.
fn prefetch(graph: &Graph, grid: &Grid, stages: &mut [Task], inputs: &[View], outputs: &[NodeId]) {
    let work = |task: &&mut Task| {
        if let Work::Fused(formula, shape, _) = &task.work { formula.cost() * shape.count() } else { 0 }
    };
    let Some(Task { work: Work::Fused(formula, shape, _), inputs: reads, outputs: writes, .. }) =
        stages.iter_mut().max_by_key(work)
    else {
        return;
    };
    for node in inputs.iter().map(|view| view.node).chain(outputs.iter().copied()) {
        let array = &graph.nodes[node];
        if !writes.contains(&node)
            && array.shape.count() == shape.count()
            && array.dtype.size() >= 4
            && array.bytes() > 2 * SHARED_BYTES
        {
            formula.prefetch(array.dtype, array.bytes() / grid.shape.count() * grid.step);
            reads.push(View { node, layout: Layout::contiguous(shape.clone()) });
        }
    }
}

/// Blocks deal out evenly to at most this many threads. Rounding hundreds of blocks up further would only shrink them.
const EVENLY_DEALT: usize = 32;

/// How to deal a group's rows into blocks, and their cost; `None` if one block would do.
fn grid(graph: &Graph, members: &[NodeId], cuts: &Cuts) -> Option<(Grid, usize)> {
    let (rows, nodes) = (cuts.rows(), members.iter().map(|&member| &graph.nodes[member]));
    let widest = nodes.clone().map(|node| match node.kind {
        Kind::Reduce(..) => {
            node.operands[0].layout.shape().count().saturating_mul(graph.dtype(&node.operands[0]).size())
        }
        _ => rowed(node).count().saturating_mul(node.dtype.size()),
    });
    let widest = widest.max()?;
    // Reading and writing the rows counts too.
    let total = nodes.clone().map(|node| cycles(graph, node)).fold(widest / 8, usize::saturating_add);
    let (mut fewest_rows, mut product_rows, mut most_wanted) = (1, 0.0, 0f64);
    for node in nodes {
        if let Kind::Matrix(_) = node.kind {
            // Its lanes hold different rows.
            fewest_rows = fewest_rows.max(abaca_scalar::lanes::MAX_LANES);
        }
        if let Kind::Reduce(..) = node.kind
            && Rows::of(graph, node).fold.is_none()
        {
            let (cells, (kept, fiber)) =
                (node.shape.count() / rows, node.operands[0].layout.strides().split_at(node.shape.rank()));
            if kept.last() == Some(&1) && fiber.iter().any(|stride| stride.unsigned_abs() > cells) {
                fewest_rows = fewest_rows.max(COLUMN_CELLS.div_ceil(cells.max(1)));
            }
        }
        if let Kind::Dot { inner, columns } = node.kind {
            let own_rows: usize = node.shape[..node.shape.rank() - columns].iter().product();
            // Each block packs the right operand again, unless that is small.
            let is_packed = shared_bytes(node, inner + columns) > LAID_OUT_BYTES;
            let wanted = (PRODUCT_ROWS * if is_packed { 4 } else { 1 }) as f64 / (own_rows / rows) as f64;
            // A product that is a small part of the work can afford to be inefficient.
            product_rows += wanted * (4.0 * cycles(graph, node) as f64 / total as f64).min(1.0);
            most_wanted = wanted.max(most_wanted);
        }
    }
    let (fewest_rows, cycles) = (
        fewest_rows
            .max((most_wanted.ceil() as usize).min((product_rows.ceil() as usize).next_power_of_two())),
        total,
    );
    let blocks = rows.div_ceil((BLOCK_BYTES / widest.div_ceil(rows)).max(fewest_rows));
    // A plan runs on any number of threads, so its blocks deal out evenly to a power of two of them. That at
    // most doubles their count, and beyond two threads it leaves a product the rows that it needs.
    let threads =
        Cost::cycles(cycles).threads().min(blocks.min(rows / fewest_rows / 2).clamp(2, EVENLY_DEALT));
    let per_block = rows.div_ceil(blocks.next_multiple_of(1 << threads.ilog2()));
    if per_block >= rows {
        return None;
    }
    let operands: Vec<_> =
        members.iter().flat_map(|&member| Rows::of(graph, &graph.nodes[member]).operands).collect();
    let is_needed =
        |&cut: &usize| cut == rows || operands.iter().any(|(view, seen)| breaks_at(&view.layout, *seen, cut));
    let needed: Axes =
        cuts.all.iter().copied().filter(|&cut| cut > 1 && cut <= rows).filter(is_needed).collect();
    let cut = *needed.iter().find(|&&cut| rows / cut <= per_block)?;
    let shape = Shape::new(&cuts::between(needed.into_iter().take_while(|&coarser| coarser <= cut))).ok()?;
    let last = shape[shape.rank() - 1];
    let even = last.div_ceil(last.div_ceil(per_block / (rows / cut)));
    // Whole vectors of rows suit the kernels that put rows in lanes.
    let step = if even > 8 && last > 4 * even { even.next_multiple_of(16) } else { even };
    Some((Grid { shape, step }, cycles))
}

/// Whether the first `seen` axes of a layout end at a cut, or cannot be walked across it as one axis.
fn breaks_at(layout: &Layout, seen: usize, cut: usize) -> bool {
    let runs: Axes = Loops::over([layout], 0..seen).iter().map(|run| run.extent).collect();
    cuts::of(&runs).any(|end| end == cut)
}

/// A rough cost.
pub fn cycles(graph: &Graph, node: &Node) -> usize {
    let vectors = |bytes: usize| bytes / 64;
    match node.kind {
        Kind::Map(op) => vectors(node.bytes()).saturating_mul(abaca_kernels::machine::cycles(op, node.dtype)),
        Kind::Reduce(..) => vectors(
            node.operands[0].layout.shape().count().saturating_mul(graph.dtype(&node.operands[0]).size()),
        ),
        Kind::Dot { inner, .. } => {
            let left = node.operands[0].layout.shape();
            vectors(node.bytes()).saturating_mul(left[left.rank() - inner..].iter().product()) / 2
        }
        Kind::Matrix(op) => {
            let (batch, extents) =
                node.operands[0].layout.shape().split_last_chunk().expect("a matrix has two axes");
            let each = op.work(*extents, node.shape[node.shape.rank() - 1]).saturating_mul(node.dtype.size());
            vectors(each.saturating_mul(batch.iter().product())).saturating_add(16 * vectors(node.bytes()))
        }
        Kind::Depthwise(..) => {
            let kernel = node.operands[1].layout.shape();
            vectors(node.bytes()).saturating_mul(kernel.count() / kernel[0])
        }
        Kind::Gather(_, after) | Kind::Scatter(_, after, _) => {
            let (count, row) = (rowed(node).count(), node.shape.iter().rev().take(after).product::<usize>());
            (count / row.max(1)).saturating_add(4 * vectors(count.saturating_mul(node.dtype.size())))
        }
        _ => vectors(node.bytes()) * 4,
    }
}
