//! Which nodes are small enough to dissolve, and about how many scalar instructions each comes to.

use abaca_kernels::threads::Cost;
use abaca_loops::{VECTOR_BYTES, supports};
use abaca_program::Primitive;

use crate::compiler::graph::{Flow, Graph, Kind, Node, NodeId};
use crate::compiler::live::Live;

/// Starting a kernel costs about what 64 vector instructions do, and a fused one does several nodes. In a loop,
/// where code is run often enough to pay for its length, an array of half that many vectors is small.
const VECTORS_IN_A_LOOP: usize = 32;
const VECTORS_ELSEWHERE: usize = 8;
/// The interpreter does about this many scalars, with their loads and stores, in the time that a kernel takes to start.
const INTERPRETED_SCALARS: usize = 8;
/// A product's kernel takes several times as long to start.
const PRODUCT_FACTOR: usize = 8;
/// The most elements of a small array.
pub const MOST_SCALARS: usize = VECTORS_IN_A_LOOP * VECTOR_BYTES / 4 * PRODUCT_FACTOR;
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
    /// For each scope, whether it is in a loop.
    is_repeated: Vec<bool>,
    has_machine_code: bool,
}

impl Sizes {
    pub fn new(graph: &Graph, live: &Live, has_machine_code: bool) -> Self {
        let mut sizes =
            Self { instructions: vec![None; graph.nodes.len()], is_repeated: vec![false], has_machine_code };
        for &owner in &graph.owners {
            let is_loop = matches!(graph.control(owner).flow, Flow::Loop { .. });
            sizes.is_repeated.push(is_loop || sizes.is_repeated[graph.nodes[owner].scope]);
        }
        for (id, node) in graph.nodes.iter().enumerate().filter(|&(id, _)| live.needed[id]) {
            sizes.instructions[id] = sizes.count(graph, live, id, node);
        }
        sizes
    }

    pub fn instructions(&self, node: NodeId) -> Option<usize> {
        self.instructions[node]
    }

    pub fn total(&self, nodes: &[NodeId]) -> Option<usize> {
        nodes.iter().map(|&node| self.instructions[node]).sum()
    }

    /// Whether a node's elements can be held as values.
    pub fn is_small(&self, node: &Node) -> bool {
        node.shape.count() * node.dtype.size().max(4) <= VECTORS_IN_A_LOOP * VECTOR_BYTES
    }

    /// Whether a node can be in a function beside others, which nothing that holds scopes or a large array is.
    pub fn can_join(&self, graph: &Graph, id: NodeId) -> bool {
        let node = &graph.nodes[id];
        let is_plain =
            !matches!(node.kind, Kind::Control(_)) || matches!(graph.control(id).flow, Flow::Host(..));
        let most = if self.has_machine_code { usize::MAX } else { 1 };
        self.instructions[id].is_some_and(|instructions| instructions <= most)
            && is_plain
            && self.is_small(node)
    }

    /// Whether a function of these nodes is quicker than their kernels. The interpreter takes as long to start as a few do.
    pub fn is_gain(&self, graph: &Graph, nodes: &[NodeId]) -> bool {
        let first = &graph.nodes[nodes[0]];
        let is_alike =
            |node: &Node| node.is_elementwise() && node.shape == first.shape && node.dtype == first.dtype;
        let is_one_map = nodes.iter().all(|&node| is_alike(&graph.nodes[node]));
        let has_scopes = matches!(first.kind, Kind::Control(_)) && !graph.control(nodes[0]).bodies.is_empty();
        // Its kernel updates a large array in place, where a function would copy it.
        let is_update = matches!(first.kind, Kind::Scatter(..)) && !self.is_small(first);
        !is_one_map && !is_update && (self.has_machine_code || has_scopes || nodes.len() >= 8)
    }

    fn count(&self, graph: &Graph, live: &Live, id: NodeId, node: &Node) -> Option<usize> {
        let vectors = if self.is_repeated[node.scope] { VECTORS_IN_A_LOOP } else { VECTORS_ELSEWHERE };
        let widest = node
            .operands
            .iter()
            .map(|view| graph.dtype(view))
            .chain([node.dtype])
            .map(|dtype| dtype.size().max(4));
        let most =
            if self.has_machine_code { vectors * VECTOR_BYTES / widest.max()? } else { INTERPRETED_SCALARS };
        let (count, read) = (node.shape.count(), |operand: usize| node.operands[operand].layout.shape());
        let is_plain = |node: &Node| supports(node.dtype) && node.shape.count() > 0;
        live.reads(graph, id)
            .all(|read| is_plain(&graph.nodes[read]))
            .then_some(())
            .filter(|()| is_plain(node))?;
        let factor = if self.has_machine_code { PRODUCT_FACTOR } else { 1 };
        let (work, most) = match node.kind {
            // The function passes a table on as it is.
            Kind::Copy if graph.is_whole(&node.operands[0]) && !self.is_small(node) => (0, 0),
            Kind::Copy | Kind::Map(_) | Kind::Assemble(_) => (count, most),
            Kind::Reduce(..) => (read(0).count(), most),
            Kind::Cumulative(..) => (count, most.min(BLOCK)),
            Kind::Dot { inner, columns } => {
                let terms: usize = read(1).iter().rev().skip(columns).take(inner).product();
                (
                    count.saturating_mul(terms),
                    if terms <= BLOCK && self.is_small(node) { most * factor } else { 0 },
                )
            }
            Kind::Matrix(op) if self.is_small(node) => {
                (super::matrices::instructions(op, node)?, most * factor)
            }
            Kind::Gather(..) => (count, most),
            Kind::Scatter(..) if crate::compiler::journal::journalled(graph, live, id).is_some() => {
                return None;
            }
            Kind::Scatter(..) => (read(1).count(), most),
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
        let is_fit = match control.flow {
            Flow::Host(Primitive::EmptyStack | Primitive::Push | Primitive::Pop(_), _) => {
                let nodes =
                    control.operands.iter().map(|view| view.node).chain(control.results.iter().copied());
                return nodes
                    .map(|node| {
                        Some(&graph.nodes[node])
                            .filter(|node| self.is_small(node) && supports(node.dtype))
                            .map(|node| node.shape.count())
                    })
                    .sum();
            }
            Flow::Host(..) => false,
            Flow::Branch => true,
            Flow::Loop { carries, trips, .. } => {
                let (scope, outputs) = &control.bodies[0];
                let has_loop = live.scopes[*scope]
                    .iter()
                    .any(|&node| matches!(graph.nodes[node].kind, Kind::Control(_)));
                let is_shared = results().all(|(number, _)| number >= carries)
                    && (inner >= SHARED_TRIP || has_loop)
                    && Cost::cycles(trips.unwrap_or(0).saturating_mul(inner.max(SHARED_TRIP)))
                        .is_worth_sharing();
                !is_shared
                    && results()
                        .all(|(number, _)| number < carries || self.is_small(&graph.nodes[outputs[number]]))
            }
        };
        (is_fit && inner <= MOST_INSTRUCTIONS).then_some(inner)
    }
}
