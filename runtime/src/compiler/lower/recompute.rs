//! Recomputes a cheap value for each map that reads it, where storing it would cost more.
//!
//! An outer difference such as `x[:, None] - y` is large, and made of operands that are not. Each reader
//! gets a copy, which fuses with it. Copies that land in one loop are merged again there.

use abaca_kernels::machine::cycles;

use super::Lowering;
use crate::compiler::graph::{Kind, Node, View};

/// A smaller value stays in the L1 cache, where storing it costs little.
const LEAST_BYTES: usize = 1 << 15;
const MOST_OPERATIONS: usize = 3;

impl Lowering<'_> {
    /// `node`, reading its own copy of each cheap operand that something else reads.
    pub(super) fn with_own_copies(&mut self, node: &Node) -> Node {
        let mut node = node.clone();
        if matches!(node.kind, Kind::Map(_)) && node.bytes() >= LEAST_BYTES {
            for i in 0..node.operands.len() {
                let view = &node.operands[i];
                if self.is_fusable(view, &node)
                    && self.is_cheap(view, &node, &mut { MOST_OPERATIONS }, &mut 1)
                    && !self.read.insert(view.node)
                {
                    node.operands[i] = self.copied(view, &node);
                }
            }
        }
        node
    }

    fn is_fusable(&self, view: &View, reader: &Node) -> bool {
        let node = &self.graph.nodes[view.node];
        matches!(node.kind, Kind::Map(_)) && node.scope == reader.scope && self.graph.is_whole(view)
    }

    /// Whether a view takes no more cheap operations, and reads of whole arguments, than are allowed.
    fn is_cheap(&self, view: &View, reader: &Node, operations: &mut usize, arguments: &mut usize) -> bool {
        let node = &self.graph.nodes[view.node];
        let spend = |allowance: &mut usize| allowance.checked_sub(1).map(|left| *allowance = left).is_some();
        match node.kind {
            Kind::Map(op) if self.is_fusable(view, reader) => {
                cycles(op, node.dtype) == 1
                    && spend(operations)
                    && node.operands.iter().all(|view| self.is_cheap(view, reader, operations, arguments))
            }
            _ if node.shape.count() <= reader.shape.count() / 3 => true,
            Kind::Argument(_) => spend(arguments),
            _ => false,
        }
    }

    fn copied(&mut self, view: &View, reader: &Node) -> View {
        if !self.is_fusable(view, reader) {
            return view.clone();
        }
        let mut copy = self.graph.nodes[view.node].clone();
        copy.operands = copy.operands.iter().map(|operand| self.copied(operand, reader)).collect();
        self.graph.nodes.push(copy);
        let node = self.graph.nodes.len() - 1;
        self.read.insert(node);
        View { node, layout: view.layout.clone() }
    }
}
