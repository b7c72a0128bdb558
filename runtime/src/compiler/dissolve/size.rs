//! Which nodes are small enough to dissolve, and about how many scalar instructions each comes to.

use abaca_kernels::Reduction;
use abaca_kernels::threads::Cost;
use abaca_loops::{Target, supports, weight};
use abaca_program::Primitive;

use crate::compiler::graph::{Flow, Graph, Kind, Node, NodeId, View};
use crate::compiler::live::Live;

/// An array of this many bytes is small. In a loop, where code is run often enough to pay for its length, it dissolves
/// whatever is done to it. Elsewhere a quarter as many bytes do.
const SMALL_BYTES: usize = 1024;
/// Starting a kernel costs about what this many vector instructions do. So an array of as many of the CPU's vectors dissolves
/// too, where its work fills them and its loop stays short enough to compile.
const MOST_VECTORS: usize = 64;
/// The interpreter does about this many scalars, with their loads and stores, in the time that a kernel takes to start.
const INTERPRETED_SCALARS: usize = 8;
/// A product's kernel takes several times as long to start.
const PRODUCT_FACTOR: usize = 8;
/// So does a sort's, which in a loop is the quicker from 26 elements on.
const SORT_FACTOR: usize = 5;
/// A loop with more would take over ten milliseconds to compile.
const MOST_INSTRUCTIONS: usize = 24_000;
/// A product and a running total start afresh after this many terms.
const BLOCK: usize = 256;
/// A trip of this many instructions is worth a call of its own, so that threads can share the trips.
const SHARED_TRIP: usize = 200;

#[derive(Debug)]
pub struct Sizes {
    /// For each node that can dissolve, its instructions.
    instructions: Vec<Option<usize>>,
    /// For each scope, the most bytes of an array that dissolves there.
    limits: Vec<usize>,
    /// The most that any scope could have.
    most_bytes: usize,
    stays_in_memory: Vec<bool>,
    has_machine_code: bool,
}

impl Sizes {
    /// With no `target` there is no machine code.
    pub fn new(graph: &Graph, live: &Live, target: Option<Target>) -> Self {
        let most_bytes = target.map_or(SMALL_BYTES, |target| MOST_VECTORS * target.vector_bytes());
        let is_loop = |owner: NodeId| matches!(graph.control(owner).flow, Flow::Loop { .. });
        // For each scope, that of the outermost loop which it is in, or 0.
        let mut nests = vec![0];
        for (scope, &owner) in (1..).zip(&graph.owners) {
            let outer = nests[graph.nodes[owner].scope];
            nests.push(if is_loop(owner) && outer == 0 { scope } else { outer });
        }
        let mut limits: Vec<_> =
            nests.iter().map(|&nest| if nest == 0 { SMALL_BYTES / 4 } else { most_bytes }).collect();
        // Beside an inner loop, kernels take little of the time.
        for node in graph.owners.iter().filter(|&&owner| is_loop(owner)).map(|&owner| &graph.nodes[owner]) {
            limits[node.scope] = limits[node.scope].min(SMALL_BYTES);
        }
        let mut sizes = Self {
            instructions: vec![None; graph.nodes.len()],
            limits,
            most_bytes,
            stays_in_memory: vec![false; graph.nodes.len()],
            has_machine_code: target.is_some(),
        };
        sizes.count_all(graph, live);
        let mut totals = vec![0; nests.len()];
        for (node, instructions) in graph.nodes.iter().zip(&sizes.instructions) {
            // A maths function's steps are written out for each vector of a few scalars.
            let length = if let Kind::Map(op) = node.kind { weight(op, node.dtype).div_ceil(4) } else { 1 };
            totals[nests[node.scope]] +=
                instructions.filter(|_| !has_scopes(graph, node)).unwrap_or(0) * length as usize;
        }
        let long: Vec<_> = (1..nests.len())
            .filter(|&scope| nests[scope] > 0 && totals[nests[scope]] > MOST_INSTRUCTIONS)
            .collect();
        if !long.is_empty() {
            long.into_iter().for_each(|scope| sizes.limits[scope] = SMALL_BYTES);
            sizes.count_all(graph, live);
        }
        sizes
    }

    fn count_all(&mut self, graph: &Graph, live: &Live) {
        for (id, node) in graph.nodes.iter().enumerate().filter(|&(id, _)| live.needed[id]) {
            let is_table = || self.stays_in_memory[node.operands[0].node];
            let is_updated = match node.kind {
                Kind::Copy => graph.is_whole(&node.operands[0]) && is_table(),
                Kind::Scatter(..) => has_computed_index(graph, &node.operands[2..]) || is_table(),
                _ => matches!(node.kind, Kind::Result(..)),
            };
            self.stays_in_memory[id] = !self.is_small(node) && (is_updated || !self.fits(node));
            self.instructions[id] = self.count(graph, live, id, node);
        }
    }

    pub fn instructions(&self, node: NodeId) -> Option<usize> {
        self.instructions[node]
    }

    pub fn total(&self, nodes: &[NodeId]) -> Option<usize> {
        nodes.iter().map(|&node| self.instructions[node]).sum()
    }

    /// Whether a node's elements are few enough to copy for the sake of one.
    pub fn is_small(&self, node: &Node) -> bool {
        lane_bytes(node) <= SMALL_BYTES
    }

    /// Whether a node's elements can be held as values.
    pub fn fits(&self, node: &Node) -> bool {
        lane_bytes(node) <= self.most_bytes
    }

    /// Whether the carry with this next value is updated in its result's memory: it is not small, and no trip computes all of it.
    pub fn stays_in_memory(&self, next: NodeId) -> bool {
        self.stays_in_memory[next]
    }

    /// Whether a node can be in a function beside others, which nothing that holds scopes or a large array is.
    pub fn can_join(&self, graph: &Graph, id: NodeId) -> bool {
        let node = &graph.nodes[id];
        let is_plain =
            !matches!(node.kind, Kind::Control(_)) || matches!(graph.control(id).flow, Flow::Host(..));
        let most = if self.has_machine_code { usize::MAX } else { 1 };
        self.instructions[id].is_some_and(|instructions| instructions <= most)
            && is_plain
            && self.fits(node)
            && !(matches!(node.kind, Kind::Copy | Kind::Scatter(..)) && self.stays_in_memory[id])
    }

    /// Whether a function of these nodes is quicker than their kernels. The interpreter takes as long to start as a few do.
    pub fn is_gain(&self, graph: &Graph, nodes: &[NodeId]) -> bool {
        let first = &graph.nodes[nodes[0]];
        let is_alike = |node: &Node| {
            node.is_elementwise()
                && node.shape == first.shape
                && (node.dtype == first.dtype || !self.is_small(node))
        };
        let is_one_map = nodes.iter().all(|&node| is_alike(&graph.nodes[node]));
        // Its kernel updates a large array in place, where a function would copy it.
        let is_update = matches!(first.kind, Kind::Scatter(..)) && !self.is_small(first);
        !is_one_map && !is_update && (self.has_machine_code || has_scopes(graph, first) || nodes.len() >= 8)
    }

    fn count(&self, graph: &Graph, live: &Live, id: NodeId, node: &Node) -> Option<usize> {
        let widest = node
            .operands
            .iter()
            .map(|view| graph.dtype(view))
            .chain([node.dtype])
            .map(|dtype| dtype.size().max(4));
        // The most instructions that can share vectors, and the most that cannot.
        let (limit, widest) = (self.limits[node.scope], widest.max()?);
        let [most, most_lone] = [limit, limit.min(SMALL_BYTES)]
            .map(|bytes| if self.has_machine_code { bytes / widest } else { INTERPRETED_SCALARS });
        let (count, read) = (node.shape.count(), |operand: usize| node.operands[operand].layout.shape());
        let is_plain = |node: &Node| supports(node.dtype) && node.shape.count() > 0;
        live.reads(graph, id)
            .all(|read| is_plain(&graph.nodes[read]))
            .then_some(())
            .filter(|()| is_plain(node))?;
        let factor = if self.has_machine_code { PRODUCT_FACTOR } else { 1 };
        let at = |indices: &[View]| {
            let picks = indices.first().map_or(1, |index| index.layout.shape().count());
            if picks > most_lone && has_computed_index(graph, indices) { most_lone } else { most }
        };
        let (work, most) = match node.kind {
            // The function passes a table on as it is.
            Kind::Copy if graph.is_whole(&node.operands[0]) && self.stays_in_memory[id] => (0, 0),
            Kind::Copy | Kind::Map(_) | Kind::Assemble(_) => (count, most),
            Kind::Reduce(Reduction::Fold(_), _) => (read(0).count(), most),
            Kind::Reduce(..) => (read(0).count(), most.min(count * most_lone / 4).max(most_lone)),
            Kind::Cumulative(..) => (count, most_lone.min(BLOCK)),
            // Each pair of a line is compared by each key.
            Kind::Sort(after) | Kind::Argsort(after) => {
                let each = node.shape[node.shape.rank() - 1 - after].saturating_mul(node.operands.len());
                (count.saturating_mul(each), SORT_FACTOR * most_lone * widest / 8)
            }
            Kind::Dot { inner, columns } => {
                let terms: usize = read(1).iter().rev().skip(columns).take(inner).product();
                (
                    count.saturating_mul(terms),
                    if terms <= BLOCK && self.fits(node) { most * factor } else { 0 },
                )
            }
            Kind::Matrix(op) if self.is_small(node) => {
                (super::matrices::instructions(op, node)?, most_lone * factor)
            }
            Kind::Gather(..) => (count, at(&node.operands[1..])),
            Kind::Scatter(..) if crate::compiler::journal::journalled(graph, live, id).is_some() => {
                return None;
            }
            Kind::Scatter(..) => (read(1).count(), at(&node.operands[2..])),
            Kind::Control(_) => return self.count_control(graph, live, id),
            _ => return None,
        };
        (work <= most).then_some(work)
    }

    fn count_control(&self, graph: &Graph, live: &Live, id: NodeId) -> Option<usize> {
        let control = graph.control(id);
        let results = || control.results.iter().enumerate().filter(|&(_, &result)| live.needed[result]);
        results()
            .all(|(_, &result)| supports(graph.nodes[result].dtype) && graph.nodes[result].shape.count() > 0)
            .then_some(())?;
        let inner: usize =
            control.bodies.iter().map(|(scope, _)| self.total(&live.scopes[*scope])).sum::<Option<_>>()?;
        let scope = control.bodies.first().map_or(graph.nodes[id].scope, |body| body.0);
        let is_held = |node: &Node| lane_bytes(node) <= self.limits[scope].max(SMALL_BYTES);
        let is_fit = match control.flow {
            Flow::Host(Primitive::EmptyStack | Primitive::Push | Primitive::Pop(_), _) => {
                let nodes =
                    control.operands.iter().map(|view| view.node).chain(control.results.iter().copied());
                return nodes
                    .map(|node| {
                        Some(&graph.nodes[node])
                            .filter(|node| is_held(node) && supports(node.dtype))
                            .map(|node| node.shape.count())
                    })
                    .sum();
            }
            Flow::Host(..) => false,
            Flow::Branch => true,
            Flow::Loop { carries, trips, .. } => {
                let outputs = &control.bodies[0].1;
                let has_loop =
                    live.scopes[scope].iter().any(|&node| matches!(graph.nodes[node].kind, Kind::Control(_)));
                let is_shared = results().all(|(number, _)| number >= carries)
                    && (inner >= SHARED_TRIP || has_loop)
                    && Cost::cycles(trips.unwrap_or(0).saturating_mul(inner.max(SHARED_TRIP)))
                        .is_worth_sharing();
                !is_shared
                    && results().all(|(number, _)| number < carries || is_held(&graph.nodes[outputs[number]]))
            }
        };
        (is_fit && inner <= MOST_INSTRUCTIONS).then_some(inner)
    }
}

/// The bytes that a node's elements take in vectors.
fn lane_bytes(node: &Node) -> usize {
    node.shape.count() * node.dtype.size().max(4)
}

fn has_scopes(graph: &Graph, node: &Node) -> bool {
    matches!(node.kind, Kind::Control(index) if !graph.controls[index].bodies.is_empty())
}

/// Whether a function would find any of these indices as it runs. It reads a constant that is not small from memory.
pub fn has_computed_index(graph: &Graph, indices: &[View]) -> bool {
    let is_known = |node: &Node| {
        matches!(node.kind, Kind::Literal(_) | Kind::Constant(_)) && lane_bytes(node) <= SMALL_BYTES
    };
    !indices.iter().all(|index| is_known(&graph.nodes[index.node]))
}
