//! Lets a scatter update an argument in place although a later step may fail.
//!
//! A decoding step writes one position of each cache, and then attends and looks tokens up. To keep the caller's caches on
//! an error without copying them, the elements that each scatter overwrites are saved first, and put back if the run fails.

use abaca_kernels::{Gather, Kernel, Operand, Scatter, launch};
use abaca_program::List;
use abaca_storage::Buffer;

use super::graph::{Graph, Kind, NodeId};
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

/// How to save what one scatter overwrites in an argument, and how to put it back.
#[derive(Debug)]
pub struct Journalled {
    argument: usize,
    save: Gather,
    restore: Scatter,
}

impl Journalled {
    /// There is one for each node that is [`journalled`].
    pub fn new(graph: &Graph, live: &Live, scatter: NodeId) -> Option<Self> {
        let (argument, node) = (journalled(graph, live, scatter)?, &graph.nodes[scatter]);
        let Kind::Scatter(bounds, after, _) = node.kind else { return None };
        let (target, indices) = (
            graph.operand(&node.operands[0]),
            node.operands[2..].iter().map(|view| graph.operand(view)).collect::<List<_>>(),
        );
        let old = Operand::contiguous(node.dtype, node.operands[1].layout.shape().clone());
        let (axis, fits) =
            (target.shape().rank() - after - indices.len(), "the scatter itself takes these operands");
        let save = Gather::new(target.clone(), &indices, axis, bounds, old.clone()).expect(fits);
        Some(Self {
            argument,
            save,
            restore: Scatter::new(old, &indices, axis, bounds, None, target).expect(fits),
        })
    }

    /// `inputs` are the bytes of the scatter's target and of its indices.
    pub fn save(&self, inputs: &[&[u8]]) -> Result<Entry<'_>> {
        let mut operands = List::from([Buffer::new(self.save.outputs()[0].bytes())?]);
        launch(&self.save, inputs, &mut [operands[0].bytes_mut()])?;
        for bytes in &inputs[1..] {
            operands.push(Buffer::from_slice(bytes)?);
        }
        Ok(Entry { scatter: self, operands })
    }
}

/// What one run of a scatter overwrote.
pub struct Entry<'a> {
    scatter: &'a Journalled,
    /// The old elements, and then each index.
    operands: List<Buffer>,
}

impl Entry<'_> {
    /// Puts the old elements back.
    pub fn undo(&self, arguments: &mut [Value]) {
        let Value::Array(array) = &mut arguments[self.scatter.argument] else {
            unreachable!("a scatter's target is an array")
        };
        let inputs: List<_> = self.operands.iter().map(Buffer::bytes).collect();
        launch(&self.scatter.restore, &inputs, &mut [array.fresh().2])
            .expect("the gather took these indices");
    }
}
