//! Lets a scatter update an argument in place although a later step may fail.
//!
//! A decoding step writes one position of each cache, and then attends and looks tokens up. To keep the caller's caches on
//! an error without copying them, the elements that each scatter overwrites are saved first, and put back if the run fails.

use abaca_kernels::{Gather, Operand, Scatter, launch};
use abaca_program::List;
use abaca_storage::Buffer;

use super::graph::{Graph, Kind, NodeId, View};
use super::live::Live;
use crate::{Result, Value};

/// A smaller argument is copied sooner than it is journalled.
const LEAST_BYTES: usize = 16 << 10;

/// The argument that a node updates, if it is a scatter into a small part of one that nothing else reads, and is an output.
pub fn journalled(graph: &Graph, live: &Live, id: NodeId) -> Option<usize> {
    let node = &graph.nodes[id];
    let (Kind::Scatter(..), [target, updates, ..]) = (&node.kind, &node.operands[..]) else { return None };
    let Kind::Argument(number) = graph.nodes[target.node].kind else { return None };
    let is_small_part =
        node.bytes() >= LEAST_BYTES && updates.layout.shape().count() <= node.shape.count() / 4;
    (is_small_part && graph.is_whole(target) && live.uses[target.node] == 1 && graph.outputs.contains(&id))
        .then_some(number)
}

/// What one scatter overwrites.
pub struct Entry {
    argument: usize,
    restore: Scatter,
    /// The old elements, and then each index.
    operands: List<Buffer>,
}

impl Entry {
    /// `inputs` are the bytes of the scatter's target and of its indices.
    pub fn new(graph: &Graph, scatter: NodeId, inputs: &[&[u8]]) -> Result<Self> {
        let node = &graph.nodes[scatter];
        let (&Kind::Scatter(bounds, after, _), &Kind::Argument(argument)) =
            (&node.kind, &graph.nodes[node.operands[0].node].kind)
        else {
            unreachable!("only scatters into arguments are journalled")
        };
        let operand = |view: &View| Operand { dtype: graph.dtype(view), layout: view.layout.clone() };
        let (target, indices) =
            (operand(&node.operands[0]), node.operands[2..].iter().map(operand).collect::<List<_>>());
        let old = Operand::contiguous(node.dtype, node.operands[1].layout.shape().clone());
        let (axis, mut operands) =
            (target.shape().rank() - after - indices.len(), List::from([Buffer::new(old.bytes())?]));
        launch(
            &Gather::new(target.clone(), &indices, axis, bounds, old.clone())?,
            inputs,
            &mut [operands[0].bytes_mut()],
        )?;
        for bytes in &inputs[1..] {
            let mut copy = Buffer::new(bytes.len())?;
            copy.bytes_mut().copy_from_slice(bytes);
            operands.push(copy);
        }
        Ok(Self { argument, restore: Scatter::new(old, &indices, axis, bounds, None, target)?, operands })
    }

    /// Puts the old elements back.
    pub fn undo(&self, arguments: &mut [Value]) {
        let Value::Array(array) = &mut arguments[self.argument] else {
            unreachable!("a scatter's target is an array")
        };
        let inputs: List<_> = self.operands.iter().map(Buffer::bytes).collect();
        launch(&self.restore, &inputs, &mut [array.fresh().2]).expect("the gather took these indices");
    }
}
