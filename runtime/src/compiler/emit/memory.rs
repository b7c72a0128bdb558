//! The memory plan: where each node lives, and when its place is free again.

use std::ops::Range;

use abaca_kernels::routine::{Slot, Storage};

use super::arena::Arena;
use crate::compiler::graph::{Graph, Kind, NodeId};

/// What a routine reads from its caller.
#[derive(Clone, Copy, Debug)]
pub enum Given {
    Argument(usize),
    Constant(usize),
    Literal(u64),
}

/// A buffer that a routine writes, and that can become an output.
#[derive(Clone, Copy, Debug)]
pub enum Writable {
    /// The argument of this number, which the caller has donated.
    Argument(usize),
    /// A new buffer of this many bytes.
    New(usize),
}

#[derive(Clone, Debug)]
pub struct Allocation {
    pub slot: Slot,
    pub owner: Owner,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The place is not the node's to pass on.
    Lent,
    Workspace(Range<usize>),
    /// An index into [`Memory::writable`].
    Writable(usize),
}

/// Where a node should be computed, to save a copy later.
#[derive(Clone, Copy, Debug, Default)]
pub enum Hint {
    #[default]
    Anywhere,
    /// In a buffer that the caller can keep.
    Writable,
    Slot(Slot),
    /// Over a loop's `parameter` if that is finished with, or else in the slot that it is swapped with.
    Carry {
        parameter: NodeId,
        slot: Slot,
        spare: Option<Slot>,
    },
}

pub struct Memory<'a> {
    graph: &'a Graph,
    pub slots: Vec<(Storage, usize)>,
    pub given: Vec<Given>,
    pub writable: Vec<Writable>,
    pub allocations: Vec<Option<Allocation>>,
    pub hints: Vec<Hint>,
    /// How many reads of each node its scope has yet to make.
    pub reads_left: Vec<usize>,
    arena: Arena,
    /// In the body of a parallel loop: the arena outside it, and the slots that each thread has to itself.
    outside: Option<(Arena, Vec<Slot>)>,
    /// Writable buffers that hold nothing needed.
    vacant: Vec<Allocation>,
}

impl<'a> Memory<'a> {
    /// A plan in which the arguments that `donated` marks may be overwritten.
    pub fn new(graph: &'a Graph, donated: &[bool]) -> Self {
        let count = graph.nodes.len();
        let mut memory = Self {
            graph,
            slots: Vec::new(),
            given: Vec::new(),
            writable: Vec::new(),
            allocations: vec![None; count],
            hints: vec![Hint::Anywhere; count],
            reads_left: vec![0; count],
            arena: Arena::default(),
            outside: None,
            vacant: Vec::new(),
        };
        for (id, node) in graph.nodes.iter().enumerate() {
            if let Kind::Argument(number) = node.kind
                && donated[number]
            {
                memory.allocations[id] = Some(memory.new_writable(Writable::Argument(number), node.bytes()));
            }
        }
        memory
    }

    pub fn new_slot(&mut self, storage: Storage, bytes: usize) -> Slot {
        self.slots.push((storage, bytes));
        self.slots.len() - 1
    }

    fn new_writable(&mut self, writable: Writable, bytes: usize) -> Allocation {
        self.writable.push(writable);
        let number = self.writable.len() - 1;
        Allocation { slot: self.new_slot(Storage::Output(number), bytes), owner: Owner::Writable(number) }
    }

    pub fn temporary(&mut self, bytes: usize) -> Allocation {
        let range = self.arena.take(bytes);
        let storage = if self.is_parallel() { Storage::Private } else { Storage::Workspace };
        let slot = self.new_slot(storage(range.start), bytes);
        self.outside.iter_mut().for_each(|(_, private)| private.push(slot));
        Allocation { slot, owner: Owner::Workspace(range) }
    }

    pub fn is_parallel(&self) -> bool {
        self.outside.is_some()
    }

    /// Makes temporaries private to a thread, until [`Memory::join`] lists their slots.
    pub fn fork(&mut self) {
        self.outside = Some((std::mem::take(&mut self.arena), Vec::new()));
    }

    pub fn join(&mut self) -> Vec<Slot> {
        let (arena, private) = self.outside.take().expect("a fork comes first");
        self.arena = arena;
        private
    }

    /// The slot of a node that has been computed, or is given.
    pub fn slot(&mut self, id: NodeId) -> Slot {
        if let Some(allocation) = &self.allocations[id] {
            return allocation.slot;
        }
        let node = &self.graph.nodes[id];
        self.given.push(match node.kind {
            Kind::Argument(number) => Given::Argument(number),
            Kind::Constant(index) => Given::Constant(index),
            Kind::Literal(value) => Given::Literal(value.word()),
            _ => unreachable!("a node is computed before it is read"),
        });
        let slot = self.new_slot(Storage::Input(self.given.len() - 1), node.bytes());
        self.allocations[id].insert(Allocation { slot, owner: Owner::Lent }).slot
    }

    /// Finds `node` a place. It may be that of one of `finished`, which are read for the last time by
    /// the step that computes it. `can_overwrite` tells whether that step may write over a node.
    pub fn place(
        &mut self,
        node: NodeId,
        finished: &[NodeId],
        can_overwrite: impl Fn(NodeId) -> bool,
    ) -> Slot {
        let (hint, bytes) = (self.hints[node], self.graph.nodes[node].bytes());
        let lent = |slot| Allocation { slot, owner: Owner::Lent };
        let reused = finished.iter().copied().find(|&old| self.suits(old, node) && can_overwrite(old));
        let allocation = match (reused, hint) {
            (Some(old), _) => self.allocations[old].take().expect("what suits has a allocation"),
            (_, Hint::Slot(slot)) => lent(slot),
            (_, Hint::Carry { parameter, slot, .. }) if self.allocations[parameter].is_none() => lent(slot),
            (_, Hint::Carry { spare: Some(spare), .. }) => lent(spare),
            (_, Hint::Writable) => {
                match self.vacant.iter().rposition(|allocation| self.slots[allocation.slot].1 == bytes) {
                    Some(vacant) => self.vacant.swap_remove(vacant),
                    None => self.new_writable(Writable::New(bytes), bytes),
                }
            }
            _ => self.temporary(bytes),
        };
        self.allocations[node].insert(allocation).slot
    }

    /// Whether the place of `old` is one that `new` could have and would hint for.
    pub fn suits(&self, old: NodeId, new: NodeId) -> bool {
        let Some(allocation) = self.allocations[old]
            .as_ref()
            .filter(|allocation| self.slots[allocation.slot].1 == self.graph.nodes[new].bytes())
        else {
            return false;
        };
        match self.hints[new] {
            Hint::Anywhere => allocation.owner != Owner::Lent,
            Hint::Writable => matches!(allocation.owner, Owner::Writable(_)),
            Hint::Slot(slot) => allocation.slot == slot,
            Hint::Carry { slot, spare, .. } => allocation.slot == slot || Some(allocation.slot) == spare,
        }
    }

    /// Frees the place of a node that nothing reads any more, unless another has taken it.
    pub fn finish(&mut self, node: NodeId) {
        if let Some(allocation) = self.allocations[node].take() {
            self.free(allocation);
        }
    }

    pub fn free(&mut self, allocation: Allocation) {
        match allocation.owner {
            Owner::Lent => {}
            Owner::Workspace(range) => self.arena.give(range),
            Owner::Writable(_) => self.vacant.push(allocation),
        }
    }
}
