//! Turns work on small arrays into one function of `abaca-loops`, in place of a kernel for each node.
//!
//! For `scan(|y, x| y + h * stack([y[1], -y[0] * x]))`:
//!
//! | File | What it does | For the example |
//! | --- | --- | --- |
//! | `size` | finds what is small enough | every node, and so the loop |
//! | `control` | loops, branches and stacks | `for i in 0..n` with two carries |
//! | `arrays` | a scalar for each element, in each operation's documented order | `stack` and `y[1]` are no instruction at all |
//! | `index` | gathers and scatters, in place where a table is carried | |
//! | `matrices`, `sort` | Cholesky, LU, triangular solves and sorts | |

mod arrays;
mod control;
mod index;
mod matrices;
mod size;
mod sort;

use std::rc::Rc;

use abaca_kernels::Operand;
use abaca_kernels::routine::Function;
use abaca_loops::{Address, Builder, Storage, Value};
use abaca_scalar::{DType, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::size::Sizes;
use super::fuse::{Task, Work};
use super::graph::{Graph, Kind, NodeId, View};
use super::live::Live;
use crate::Result;

/// The most elements that a function copies. Each takes an instruction to load and one to store.
const MOST_COPIED: usize = 2048;

/// A node's elements: as values, in memory, or both.
#[derive(Clone, Default)]
struct Array {
    elements: Option<Rc<[Value]>>,
    memory: Option<Memory>,
}

#[derive(Clone)]
struct Memory {
    start: Address,
    /// If the function may overwrite it: an index into [`Dissolver::tables`], and the version that this is.
    table: Option<(usize, u32)>,
}

/// A buffer that is updated in place. Only its latest version can be read.
#[derive(Clone, Copy)]
struct Table {
    version: u32,
    /// How many loops enclose it. A loop further in would update it once for each trip.
    loops: usize,
}

/// A method gives `None` where the function would have to copy a large array, or read a version that is gone.
struct Dissolver<'a> {
    graph: &'a Graph,
    live: &'a Live,
    sizes: &'a Sizes,
    b: Builder,
    arrays: FxHashMap<NodeId, Array>,
    /// The start of each node that the function stores.
    outputs: FxHashMap<NodeId, Address>,
    tables: Vec<Table>,
    versions: u32,
    /// Whether small arrays are updated in place too. If that fails, they can always be copied.
    updates_small: bool,
    loops: usize,
    /// In an unrolled loop, which of the rows of a trip the current step is at.
    rank: u32,
    groups: FxHashMap<(NodeId, usize), u32>,
}

/// One task for some small nodes of a scope, in order, unless they must stay kernels after all.
pub fn task(graph: &Graph, live: &Live, sizes: &Sizes, members: &[NodeId]) -> Result<Option<Task>> {
    let results = |&member: &NodeId| match graph.nodes[member].kind {
        Kind::Control(_) => graph.control(member).results.clone(),
        _ => vec![member],
    };
    let own: FxHashSet<_> = members.iter().flat_map(results).collect();
    let (mut inner_uses, mut reads) = (FxHashMap::<NodeId, usize>::default(), Vec::new());
    for read in members.iter().flat_map(|&member| live.reads(graph, member)) {
        if own.contains(&read) { *inner_uses.entry(read).or_default() += 1 } else { reads.push(read) }
    }
    let escapes =
        |node: &NodeId| live.needed[*node] && live.uses[*node] > inner_uses.get(node).copied().unwrap_or(0);
    // A large carry is updated where its result is, so it has a place even if only the loop reads it.
    let updated =
        if let [only] = *members { control::large_carries(graph, live, sizes, only) } else { Vec::new() };
    for (_, start) in &updated {
        reads.iter().position(|&read| read == start.node).map(|first| reads.swap_remove(first));
    }
    reads.retain(|&read| !matches!(graph.nodes[read].kind, Kind::Literal(_)));
    reads.sort_unstable();
    reads.dedup();
    let others = members
        .iter()
        .flat_map(results)
        .filter(|node| escapes(node) && updated.iter().all(|(result, _)| result != node));
    let outputs: Vec<_> = updated.iter().map(|(result, _)| *result).chain(others).collect();

    let build = |updates_small| {
        let mut dissolver = Dissolver::new(graph, live, sizes, updates_small);
        reads.iter().for_each(|&node| dissolver.declare_input(node));
        for (number, &node) in outputs.iter().enumerate() {
            let storage = if number < updated.len() { Storage::Updated } else { Storage::Output };
            dissolver.outputs.insert(node, dissolver.b.buffer(storage, graph.nodes[node].bytes()));
        }
        dissolver.nodes(members)?;
        outputs.iter().try_for_each(|&node| dissolver.store_output(node))?;
        Some(dissolver.b.finish())
    };
    let Some(function) = build(true).or_else(|| build(false)) else { return Ok(None) };
    let operand =
        |&node: &NodeId| Operand::contiguous(graph.nodes[node].dtype, graph.nodes[node].shape.clone());
    let keeps_frames = outputs.iter().any(|node| graph.stacks.contains(node));
    let function =
        Function::new(function, reads.iter().chain(&outputs).map(operand).collect(), keeps_frames)?;
    let inputs = updated
        .into_iter()
        .map(|(_, start)| start)
        .chain(reads.iter().map(|&node| graph.whole(node)))
        .collect();
    Ok(Some(Task { work: Work::Function(function.into()), members: members.to_vec(), inputs, outputs }))
}

impl<'a> Dissolver<'a> {
    fn new(graph: &'a Graph, live: &'a Live, sizes: &'a Sizes, updates_small: bool) -> Self {
        let (arrays, outputs, groups) = Default::default();
        let (b, tables) = (Builder::default(), Vec::new());
        Self {
            graph,
            live,
            sizes,
            b,
            arrays,
            outputs,
            tables,
            versions: 0,
            updates_small,
            loops: 0,
            rank: 0,
            groups,
        }
    }

    fn declare_input(&mut self, id: NodeId) {
        let node = &self.graph.nodes[id];
        let elements = match node.kind {
            Kind::Constant(index) if self.sizes.is_small(node) => {
                let number = |bytes: &[u8]| {
                    Scalar::from_word(
                        node.dtype,
                        bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
                    )
                };
                Some(
                    self.graph
                        .constant_bytes(index)
                        .chunks(node.dtype.size())
                        .map(|bytes| self.b.constant(number(bytes)))
                        .collect(),
                )
            }
            _ => None,
        };
        let start = self.b.buffer(Storage::Input, node.bytes());
        self.arrays.insert(id, Array { elements, memory: Some(Memory { start, table: None }) });
    }

    fn store_output(&mut self, node: NodeId) -> Option<()> {
        let start = self.outputs[&node].clone();
        if self.array(node).memory.is_none_or(|memory| memory.start != start) {
            let elements = self.elements(&self.graph.whole(node))?;
            self.store(&start, &elements);
        }
        Some(())
    }

    fn nodes(&mut self, nodes: &[NodeId]) -> Option<()> {
        for &id in nodes {
            self.stage(id, 0);
            let array = match self.graph.nodes[id].kind {
                Kind::Control(_) => {
                    self.control(id)?;
                    continue;
                }
                Kind::Scatter(bounds, after, combine) => self.scatter(id, bounds, after, combine)?,
                Kind::Sort(after) | Kind::Argsort(after) => self.sort(id, after)?,
                Kind::Copy if self.graph.is_whole(&self.graph.nodes[id].operands[0]) => {
                    self.array(self.graph.nodes[id].operands[0].node)
                }
                _ => self.compute(id)?.into(),
            };
            self.arrays.insert(id, array);
        }
        Some(())
    }

    /// Starts one step of a node's work, whose scalars may share vectors, also with those of other steps of a loop.
    fn stage(&mut self, node: NodeId, stage: usize) -> u32 {
        let next = self.groups.len() as u32 + 1;
        let group = *self.groups.entry((node, stage)).or_insert(next);
        self.b.group(group, self.rank);
        group
    }

    fn array(&mut self, node: NodeId) -> Array {
        match self.graph.nodes[node].kind {
            Kind::Literal(number) => vec![self.b.constant(number)].into(),
            _ => self.arrays[&node].clone(),
        }
    }

    fn is_current(&self, memory: &Memory) -> bool {
        memory.table.is_none_or(|(table, version)| self.tables[table].version == version)
    }

    /// A view's elements in row-major order, unless they are too many to copy.
    fn elements(&mut self, view: &View) -> Option<Vec<Value>> {
        (view.layout.shape().count() <= MOST_COPIED).then(|| self.operand(view))?
    }

    /// The same for an operand whose reader is known to be small enough.
    fn operand(&mut self, view: &View) -> Option<Vec<Value>> {
        let (array, dtype) = (self.array(view.node), self.graph.dtype(view));
        if let Some(elements) = array.elements {
            return Some(view.layout.offsets().map(|offset| elements[offset]).collect());
        }
        let start = array.memory.filter(|memory| self.is_current(memory))?.start;
        let load = |offset: usize| self.b.load(dtype, &at(&start, offset as isize, dtype));
        Some(view.layout.offsets().map(load).collect())
    }

    fn store(&mut self, start: &Address, elements: &[Value]) {
        (0..)
            .zip(elements)
            .for_each(|(offset, &element)| self.b.store(&at(start, offset, self.b.dtype(element)), element));
    }

    /// Where a node's elements are, which are stored first if they are only values.
    fn start(&mut self, node: NodeId) -> Option<Address> {
        if let Some(memory) = self.array(node).memory.filter(|memory| self.is_current(memory)) {
            return Some(memory.start);
        }
        let elements = self.elements(&self.graph.whole(node))?;
        Some(self.new_table(self.graph.nodes[node].dtype, &elements).start)
    }

    fn new_table(&mut self, dtype: DType, elements: &[Value]) -> Memory {
        let start = self.b.buffer(Storage::Scratch, elements.len() * dtype.size());
        self.store(&start, elements);
        self.table_at(start)
    }

    fn table_at(&mut self, start: Address) -> Memory {
        self.tables.push(Table { version: 0, loops: self.loops });
        Memory { start, table: Some((self.tables.len() - 1, 0)) }
    }

    /// The next version of a table, after which no earlier one can be read.
    fn renewed(&mut self, memory: &Memory) -> Memory {
        let (table, _) = memory.table.expect("only tables are written");
        self.versions += 1;
        self.tables[table].version = self.versions;
        Memory { start: memory.start.clone(), table: Some((table, self.versions)) }
    }

    /// A view's memory, if it is all of a table that may be overwritten here.
    fn writable(&mut self, view: &View) -> Option<Memory> {
        let is_allowed = self.graph.is_whole(view)
            && (self.updates_small || !self.sizes.is_small(&self.graph.nodes[view.node]));
        let memory = self.array(view.node).memory.filter(|memory| is_allowed && self.is_current(memory))?;
        (self.tables[memory.table?.0].loops == self.loops).then_some(memory)
    }

    /// A table with a view's elements, to overwrite: the view's own if it can be, or else a copy.
    fn table_of(&mut self, view: &View) -> Option<Memory> {
        match self.writable(view) {
            Some(memory) => Some(self.renewed(&memory)),
            None => {
                let elements = self.elements(view)?;
                Some(self.new_table(self.graph.dtype(view), &elements))
            }
        }
    }
}

/// The address of the element at an offset.
fn at(start: &Address, offset: isize, dtype: DType) -> Address {
    start.plus(offset * dtype.size() as isize)
}

impl From<Vec<Value>> for Array {
    fn from(elements: Vec<Value>) -> Self {
        Self { elements: Some(elements.into()), memory: None }
    }
}

impl From<Memory> for Array {
    fn from(memory: Memory) -> Self {
        Self { elements: None, memory: Some(memory) }
    }
}
