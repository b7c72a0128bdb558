//! Splits the packs that do not pay for their shuffles.
//!
//! Costs are in quarters of a simple instruction. A shuffle counts for more than its share of the CPU's ports,
//! because it also lengthens the chain that a small loop waits for.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{DEAR, Pack, Packs, weight};
use crate::ir::{Control, Flow, Kind};
use crate::{Function, Value};

const SIMPLE: i64 = 4;
/// Moving lanes within each half of a vector, or blending two vectors.
const NEAR_SHUFFLE: i64 = 5;
/// Moving lanes between the halves.
const FAR_SHUFFLE: i64 = 8;
const LOAD: i64 = 2;
/// Splitting one pack can make its neighbours losers, so they are weighed again, this many times at most.
const SWEEPS: usize = 6;

const NOWHERE: u32 = u32::MAX;

struct Node {
    members: Pack,
    /// For each operand, that of each member, with how many packs share the vector of them.
    operands: SmallVec<[(Pack, u32); 3]>,
    cost: i64,
    /// The innermost loop's body that it is in, or 0.
    body: u32,
    is_vector: bool,
    /// Its [own cost](Model::own_cost), unless it or an operand has been split since that was found.
    known_cost: Option<i64>,
}

struct Model<'a> {
    function: &'a Function,
    widths: &'a [u8],
    nodes: Vec<Node>,
    /// Each value's node and lane.
    locations: Vec<(u32, u8)>,
    /// For each node, those that read it.
    readers: Vec<SmallVec<[u32; 4]>>,
    /// For each value, how many scalar instructions read it.
    scalar_reads: Vec<u32>,
    /// For each block, the innermost loop's body that holds it, or 0.
    bodies: Vec<u32>,
}

pub fn split_losers(function: &Function, packs: &mut Packs) {
    let mut model = Model::new(function, packs);
    let waiting = waiting_loops(function);
    for _ in 0..SWEEPS {
        let mut has_split = false;
        for node in (0..model.nodes.len() as u32).chain((0..model.nodes.len() as u32).rev()) {
            has_split |= model.nodes[node as usize].is_vector && model.try_split(&[node]);
        }
        // Each pack of a chain can be worth keeping, given the others, while the chain as a whole is not.
        for component in model.components() {
            has_split |= model.try_split(&component) || model.split_if_waited_for(&component, &waiting);
        }
        if !has_split {
            break;
        }
    }
    let Model { nodes, locations, .. } = model;
    for list in packs.blocks.iter_mut().flatten().chain(&mut packs.phis) {
        let mut split = Vec::with_capacity(list.len());
        for pack in list.drain(..) {
            match nodes[locations[pack[0].index()].0 as usize].is_vector {
                true => split.push(pack),
                false => split.extend(pack.into_iter().map(|value| smallvec![value])),
            }
        }
        *list = split;
    }
}

/// The bodies of the loops whose trips wait for their carries longer than it takes to start all their scalars. Vectors
/// save those no time, and shuffles add to the wait.
fn waiting_loops(function: &Function) -> Vec<u32> {
    /// A simple instruction takes about 3 cycles, in which this many can start.
    const STARTED: u32 = 6;
    let mut depths = FxHashMap::<Value, u32>::default();
    let mut waits = |control: &&Control| {
        let ((body, next), mut total) = (&control.bodies[0], 0);
        depths = control.phis.iter().map(|&phi| (phi, 0)).collect();
        for &value in &function.blocks[*body] {
            let own = match function[value].kind {
                Kind::Control(_) => return false,
                Kind::Apply(op) => weight(op, function[function[value].operands[0]].dtype),
                _ => 0,
            };
            // A long operation's steps partly overlap.
            let depth = function
                .reads(value)
                .filter_map(|read| depths.get(&read))
                .max()
                .map(|depth| depth + own.div_ceil(2));
            depths.extend(depth.map(|depth| (value, depth)));
            total += own;
        }
        next.iter().filter_map(|next| depths.get(next)).any(|&depth| total <= STARTED * depth)
    };
    let loops = function.controls.iter().filter(|control| matches!(control.flow, Flow::Loop { .. }));
    loops.filter(&mut waits).map(|control| control.bodies[0].0 as u32).collect()
}

impl<'a> Model<'a> {
    fn new(function: &'a Function, packs: &'a Packs) -> Self {
        let count = function.instructions.len();
        let mut model = Self {
            function,
            widths: &packs.widths,
            nodes: Vec::new(),
            locations: vec![(NOWHERE, 0); count],
            readers: Vec::new(),
            scalar_reads: vec![0; count],
            bodies: vec![0; function.blocks.len()],
        };
        // A block is numbered after the one that holds it.
        for (block, stretches) in packs.blocks.iter().enumerate() {
            for pack in stretches.iter().flatten() {
                let (instruction, body) = (&function[pack[0]], model.bodies[block]);
                let Kind::Control(index) = instruction.kind else {
                    let operand =
                        |number| pack.iter().map(|&member| function[member].operands[number]).collect();
                    model.add(pack, (0..instruction.operands.len()).map(operand), body);
                    continue;
                };
                let control = &function.controls[index];
                let is_loop = matches!(control.flow, Flow::Loop { .. });
                control
                    .bodies
                    .iter()
                    .for_each(|(inner, _)| model.bodies[*inner] = if is_loop { *inner as u32 } else { body });
                model.add(pack, [].into_iter(), body);
                let mut first = 0;
                for phis in &packs.phis[index] {
                    let given = control
                        .bodies
                        .iter()
                        .map(|(_, given)| Pack::from_slice(&given[first..][..phis.len()]));
                    model.add(phis, given, model.bodies[control.bodies[0].0]);
                    first += phis.len();
                }
            }
        }
        let mut shares = FxHashMap::<Pack, u32>::default();
        for node in model.nodes.iter().filter(|node| node.is_vector) {
            node.operands.iter().for_each(|(operand, _)| *shares.entry(operand.clone()).or_default() += 1);
        }
        model.readers = vec![SmallVec::new(); model.nodes.len()];
        for (node, number) in model.nodes.iter_mut().zip(0..) {
            for (operand, share) in &mut node.operands {
                *share = if node.is_vector { shares[operand] } else { 1 };
                for value in operand.iter() {
                    model.scalar_reads[value.index()] += u32::from(!node.is_vector);
                    if let Some(readers) = model.readers.get_mut(model.locations[value.index()].0 as usize) {
                        readers.extend((readers.last() != Some(&number)).then_some(number));
                    }
                }
            }
        }
        model
    }

    fn add(&mut self, members: &Pack, operands: impl Iterator<Item = Pack>, body: u32) {
        let instruction = &self.function[members[0]];
        let cost = match instruction.kind {
            Kind::Apply(op) => SIMPLE * i64::from(weight(op, self.function[instruction.operands[0]].dtype)),
            // A carry costs a register, which is scarce.
            Kind::Phi | Kind::Load(_) => LOAD,
            _ => SIMPLE,
        };
        members
            .iter()
            .zip(0..)
            .for_each(|(member, lane)| self.locations[member.index()] = (self.nodes.len() as u32, lane));
        let operands = operands.map(|operand| (operand, 1)).collect();
        self.nodes.push(Node {
            members: members.clone(),
            operands,
            cost,
            body,
            is_vector: members.len() > 1,
            known_cost: None,
        });
    }

    /// The node and lane of a value that is in a vector.
    fn lane(&self, value: Value) -> Option<(u32, u8)> {
        Some(self.locations[value.index()])
            .filter(|(node, _)| self.nodes.get(*node as usize).is_some_and(|node| node.is_vector))
    }

    /// Whether a value is the same in every trip of the loop with this body.
    fn is_invariant(&self, value: Value, body: u32) -> bool {
        match self.nodes.get(self.locations[value.index()].0 as usize) {
            Some(node) => node.body < body,
            None if self.function.constant_load(value).is_some() => {
                body > 0 && self.function.reads(value).all(|position| self.is_invariant(position, body))
            }
            None => {
                self.bodies[self.function[value].block as usize] < body
                    || matches!(self.function[value].kind, Kind::Constant(_))
            }
        }
    }

    /// What it costs to bring some values into the lanes of one vector.
    fn gathering(&self, values: &[Value], body: u32) -> i64 {
        if values.iter().all(|&value| self.is_invariant(value, body)) {
            return 0;
        }
        let width = self.widths[values[0].index()];
        let half = |lane: u8| lane * width / 16;
        // Each source, and what moving its lanes costs.
        let mut sources = SmallVec::<[((u32, isize), i64); 8]>::new();
        let is_splat = values.iter().all(|&value| value == values[0]);
        for (&value, to) in values.iter().zip(0u8..) {
            let (source, cost) = match (self.function.constant_load(value), self.lane(value)) {
                _ if matches!(self.function[value].kind, Kind::Constant(_)) => ((NOWHERE, 0), 0),
                (Some(place), _) => {
                    let size = if is_splat { 0 } else { self.function[value].dtype.size() as isize };
                    let start = place.offset - isize::from(to) * size;
                    ((NOWHERE - 1 - place.base, start), LOAD)
                }
                (None, lane) => {
                    let (source, from) =
                        lane.map_or(((0, value.0 as isize + 1), 0), |(node, from)| ((node, 0), from));
                    let moving = if half(from) == half(to) || lane.is_none() && !is_splat {
                        NEAR_SHUFFLE
                    } else {
                        FAR_SHUFFLE
                    };
                    (source, if from == to { 0 } else { moving })
                }
            };
            match sources.iter_mut().find(|old| old.0 == source) {
                Some(old) => old.1 = old.1.max(cost),
                None => sources.push((source, cost)),
            }
        }
        // Inserting a scalar moves and blends it at once.
        let blends =
            sources[1..].iter().filter(|(source, cost)| source.0 != 0 || source.1 == 0 || *cost == 0).count();
        sources.iter().map(|source| source.1).sum::<i64>() + blends as i64 * SIMPLE
    }

    /// What a node costs with its operands' gathering.
    fn own_cost(&self, node: u32) -> i64 {
        let Node { members, operands, cost, body, is_vector, .. } = &self.nodes[node as usize];
        let gathering = |(operand, share): &(Pack, u32)| self.gathering(operand, *body) / i64::from(*share);
        if *is_vector {
            cost + operands.iter().map(gathering).sum::<i64>()
        } else {
            cost * members.len() as i64
        }
    }

    /// What it costs to bring a value out of its vector for scalar readers.
    fn extraction(&self, value: Value) -> i64 {
        match self.lane(value).filter(|_| self.scalar_reads[value.index()] > 0) {
            None | Some((_, 0)) => 0,
            Some((_, lane)) if lane * self.widths[value.index()] == 16 => FAR_SHUFFLE,
            Some(_) => NEAR_SHUFFLE,
        }
    }

    fn set_vector(&mut self, node: u32, is_vector: bool) {
        self.nodes[node as usize].is_vector = is_vector;
        for value in self.nodes[node as usize].operands.iter().flat_map(|(operand, _)| operand) {
            let reads = &mut self.scalar_reads[value.index()];
            *reads = if is_vector { *reads - 1 } else { *reads + 1 };
        }
    }

    /// Splits some packs if that costs less. What is done outside their loop hardly counts.
    fn try_split(&mut self, nodes: &[u32]) -> bool {
        let body = self.nodes[nodes[0] as usize].body;
        let mut touched: SmallVec<[u32; 16]> = SmallVec::from_slice(nodes);
        let mut values = SmallVec::<[Value; 32]>::new();
        for node in nodes.iter().map(|&node| (&self.nodes[node as usize], &self.readers[node as usize])) {
            let is_near = |reader: &&u32| {
                self.nodes[**reader as usize].is_vector && self.nodes[**reader as usize].body == body
            };
            touched.extend(node.1.iter().filter(is_near).copied());
            let operands = node.0.operands.iter().flat_map(|(operand, _)| operand);
            values.extend(
                operands.filter(|&&value| !self.is_invariant(value, body)).chain(&node.0.members).copied(),
            );
        }
        touched.sort_unstable();
        touched.dedup();
        values.sort_unstable();
        values.dedup();
        let extractions = |model: &Self| values.iter().map(|&value| model.extraction(value)).sum::<i64>();
        let mut before = extractions(self);
        for &node in &touched {
            let cost = self.nodes[node as usize].known_cost.unwrap_or_else(|| self.own_cost(node));
            before += *self.nodes[node as usize].known_cost.insert(cost);
        }
        nodes.iter().for_each(|&node| self.set_vector(node, false));
        // No cost is negative, so a sum that has reached the old one need not be finished.
        let add = |sum: i64, &node: &u32| Some(sum + self.own_cost(node)).filter(|&sum| sum < before);
        let is_better = touched.iter().try_fold(extractions(self), add).is_some();
        for &node in nodes {
            if is_better { self.forget_costs(node) } else { self.set_vector(node, true) }
        }
        is_better
    }

    /// Forgets the costs that depend on a node that has been split.
    fn forget_costs(&mut self, node: u32) {
        for &changed in self.readers[node as usize].iter().chain([&node]) {
            self.nodes[changed as usize].known_cost = None;
        }
    }

    /// Splits some packs if they hold a carry of one of the `waiting` loops, and need any shuffle.
    fn split_if_waited_for(&mut self, nodes: &[u32], waiting: &[u32]) -> bool {
        let own = || nodes.iter().map(|&node| &self.nodes[node as usize]);
        let is_shuffled = |node: &Node| {
            node.operands.iter().any(|(operand, _)| self.gathering(operand, node.body) >= NEAR_SHUFFLE)
                || node.members.iter().any(|&member| self.extraction(member) > 0)
        };
        let splits = own()
            .any(|node| waiting.contains(&node.body) && self.function[node.members[0]].kind == Kind::Phi)
            && own().any(is_shuffled);
        for &node in nodes.iter().filter(|_| splits) {
            self.set_vector(node, false);
            self.forget_costs(node);
        }
        splits
    }

    /// The sets of cheap packs of one loop that feed each other.
    fn components(&self) -> Vec<Vec<u32>> {
        let is_cheap = |node: u32| {
            self.nodes
                .get(node as usize)
                .is_some_and(|node| node.is_vector && node.cost < SIMPLE * i64::from(DEAR))
        };
        let (mut is_seen, mut components) = (vec![false; self.nodes.len()], Vec::new());
        for first in (0..self.nodes.len() as u32).filter(|&node| is_cheap(node)) {
            let (mut pending, mut component, body) =
                (vec![first], Vec::new(), self.nodes[first as usize].body);
            while let Some(node) = pending.pop() {
                if is_cheap(node)
                    && self.nodes[node as usize].body == body
                    && !std::mem::replace(&mut is_seen[node as usize], true)
                {
                    component.push(node);
                    let operands = self.nodes[node as usize].operands.iter().flat_map(|(operand, _)| operand);
                    pending.extend(
                        operands
                            .map(|value| self.locations[value.index()].0)
                            .chain(self.readers[node as usize].iter().copied()),
                    );
                }
            }
            components.extend((component.len() > 1).then_some(component));
        }
        components
    }
}
