//! Loops, branches and stacks.

use abaca_loops::{Address, DEAR, Outside, Position, Storage, VECTOR_BYTES, Value, weight};
use abaca_program::Primitive;
use abaca_scalar::Op;

use super::size::has_computed_index;
use super::{Dissolver, Memory, Sizes, at};
use crate::compiler::graph::{Control, Flow, Graph, Kind, NodeId, ScopeId, View};
use crate::compiler::live::Live;
use crate::stack::frame_offsets;

/// Two arms that weigh no more together are both computed, which costs less than one jump that is mispredicted.
const SELECTED_WEIGHT: usize = 32;
/// A step this short gains from sharing a trip with others, and one with a dear function up to the greater length.
const UNROLLED_INSTRUCTIONS: [usize; 2] = [48, 300];
/// A carry of no more elements is quicker in registers, however it is indexed.
const FEW_ELEMENTS: usize = 8;

/// A loop's results that are too large for values, each with its first contents.
pub fn large_carries(graph: &Graph, live: &Live, sizes: &Sizes, node: NodeId) -> Vec<(NodeId, View)> {
    let Kind::Control(index) = graph.nodes[node].kind else { return Vec::new() };
    let Control { flow: Flow::Loop { carries, .. }, results, operands, bodies } = &graph.controls[index]
    else {
        return Vec::new();
    };
    let is_large = |&carry: &usize| live.needed[results[carry]] && sizes.stays_in_memory(bodies[0].1[carry]);
    (0..*carries).filter(is_large).map(|carry| (results[carry], operands[carry].clone())).collect()
}

/// An array that a loop takes one row of in each step.
struct Rows {
    node: NodeId,
    start: Address,
    stride: isize,
}

struct Loop<'a> {
    scope: ScopeId,
    /// The parameter and the output of each carry in values, and of each in a table.
    values: Vec<[NodeId; 2]>,
    tables: Vec<([NodeId; 2], Memory)>,
    read: Vec<Rows>,
    written: Vec<Rows>,
    flow: &'a Flow,
    frees: bool,
}

impl<'a> Dissolver<'a> {
    pub(super) fn control(&mut self, id: NodeId) -> Option<()> {
        let control = self.graph.control(id);
        match control.flow {
            Flow::Loop { .. } => self.repeat(control),
            Flow::Branch => self.branch(control),
            Flow::Host(ref primitive, layout) => self.stack(control, primitive, layout),
        }
    }

    fn needed(&self, control: &'a Control) -> impl Iterator<Item = (usize, NodeId)> + use<'a> {
        let live = self.live;
        control.results.iter().copied().enumerate().filter(move |&(_, result)| live.needed[result])
    }

    fn whole(&mut self, node: NodeId) -> Option<Vec<Value>> {
        self.elements(&self.graph.whole(node))
    }

    /// Some nodes' elements in one list, each with the group of the node that it is to become.
    fn listed(&mut self, pairs: impl Iterator<Item = (NodeId, View)>) -> Option<Vec<(u32, Value)>> {
        let mut values = Vec::new();
        for (node, view) in pairs {
            let group = self.stage(node, 0);
            values.extend(self.elements(&view)?.into_iter().map(|value| (group, value)));
        }
        Some(values)
    }

    /// Undoes `listed`.
    fn bind(&mut self, nodes: impl Iterator<Item = NodeId>, mut values: &[Value]) {
        for node in nodes {
            let elements =
                values.split_off(..self.graph.nodes[node].shape.count()).expect("each element is listed");
            self.arrays.insert(node, elements.to_vec().into());
        }
    }

    /// Leaves a node's elements in a table, where an update in place has them already.
    fn put(&mut self, node: NodeId, table: &Memory) -> Option<()> {
        if self
            .array(node)
            .memory
            .is_none_or(|memory| memory.start != table.start || !self.is_current(&memory))
        {
            let elements = self.whole(node)?;
            self.renewed(table);
            self.store(&table.start, &elements);
        }
        Some(())
    }

    fn repeat(&mut self, control: &'a Control) -> Option<()> {
        let (graph, flow @ Flow::Loop { parameters, carries, trips, .. }, (scope, outputs)) =
            (self.graph, &control.flow, &control.bodies[0])
        else {
            unreachable!("it is a loop")
        };
        let (values, tables, read, written) = Default::default();
        let frees =
            !self.needed(control).any(|(_, result)| graph.stacks.contains(&result)) && self.pushes(*scope);
        let mut this = Loop { scope: *scope, values, tables, read, written, flow, frees };
        let is_table = |number: usize| {
            let node = &graph.nodes[parameters[number]];
            self.sizes.stays_in_memory(outputs[number])
                || self.updates_small
                    && node.shape.count() > FEW_ELEMENTS
                    && self.is_indexed(outputs[number], parameters[number])
        };
        let (carried, stacked): (Vec<_>, Vec<_>) =
            self.needed(control).partition(|&(number, _)| number < *carries);
        let (in_tables, in_values): (Vec<_>, Vec<_>) =
            carried.into_iter().partition(|&(number, _)| is_table(number));
        this.values.extend(in_values.iter().map(|&(number, _)| [parameters[number], outputs[number]]));
        let mut state = self.listed(
            in_values.iter().map(|&(number, _)| (parameters[number], control.operands[number].clone())),
        )?;
        let mut versions = Vec::new();
        for (&parameter, view) in parameters
            .iter()
            .zip(&control.operands)
            .skip(*carries)
            .filter(|(parameter, _)| self.live.needed[**parameter])
        {
            let (start, dtype) = (self.start(view.node)?, graph.dtype(view));
            let stride = if *trips == Some(1) { 0 } else { view.layout.strides()[0] * dtype.size() as isize };
            this.read.push(Rows {
                node: parameter,
                start: at(&start, view.layout.offset() as isize, dtype),
                stride,
            });
            versions.extend(self.array(view.node).memory.filter(|memory| memory.start == start));
        }
        for &(number, result) in &in_tables {
            let table =
                match self.outputs.get(&result).filter(|_| self.sizes.stays_in_memory(outputs[number])) {
                    Some(start) => self.table_at(start.clone()),
                    None => self.table_of(&control.operands[number])?,
                };
            this.tables.push(([parameters[number], outputs[number]], table));
        }
        // A table that the loop updates cannot also give it rows.
        versions.iter().all(|memory| self.is_current(memory)).then_some(())?;
        for &(number, result) in &stacked {
            let start = self
                .outputs
                .get(&result)
                .cloned()
                .unwrap_or_else(|| self.b.buffer(Storage::Scratch, graph.nodes[result].bytes()));
            this.written.push(Rows {
                node: outputs[number],
                start,
                stride: graph.nodes[outputs[number]].bytes() as isize,
            });
        }

        let own =
            |this: &Loop<'_>| this.tables.iter().filter_map(|(_, memory)| memory.table).collect::<Vec<_>>();
        own(&this).iter().for_each(|&(table, _)| self.tables[table].loops += 1);
        self.loops += 1;
        match *trips {
            Some(trips) => {
                let unroll = self.unroll(&this, trips);
                for (first, count, steps) in
                    [(0, trips / unroll, unroll), (trips - trips % unroll, trips % unroll, 1)]
                {
                    if count > 0 {
                        self.trips(&this, &mut state, Some(count), first, steps)?;
                    }
                }
            }
            None => self.trips(&this, &mut state, None, 0, 1)?,
        }
        self.loops -= 1;
        own(&this).iter().for_each(|&(table, _)| self.tables[table].loops -= 1);

        self.bind(
            in_values.iter().map(|&(_, result)| result),
            &state.iter().map(|carry| carry.1).collect::<Vec<_>>(),
        );
        for (&(_, result), (_, table)) in in_tables.iter().zip(&this.tables) {
            let last = self.renewed(table);
            self.arrays.insert(result, last.into());
        }
        for (&(_, result), rows) in stacked.iter().zip(this.written) {
            let table = self.table_at(rows.start);
            self.arrays.insert(result, table.into());
        }
        Some(())
    }

    /// One loop of the function, whose trips each do some steps, from the step numbered `first`.
    fn trips(
        &mut self,
        this: &Loop<'_>,
        state: &mut [(u32, Value)],
        count: Option<usize>,
        first: usize,
        steps: usize,
    ) -> Option<()> {
        let Flow::Loop { trips, reverse, .. } = *this.flow else { unreachable!("it is a loop") };
        let (trip, carries) = self.b.begin_loop(count, state);
        let (mut values, outer_rank) = (carries.clone(), self.rank);
        for step in 0..steps {
            let row = |rows: &Rows, trip: Position| {
                let (row, direction) =
                    if reverse { (trips.unwrap_or(0) - 1 - first - step, -1) } else { (first + step, 1) };
                rows.start
                    .plus(row as isize * rows.stride)
                    .stepped(trip, direction * steps as isize * rows.stride)
            };
            self.rank = if reverse { steps - 1 - step } else { step } as u32;
            self.bind(this.values.iter().map(|&[parameter, _]| parameter), &values);
            for ([parameter, _], table) in &this.tables {
                let current = self.renewed(table);
                self.arrays.insert(*parameter, current.into());
            }
            for rows in &this.read {
                self.arrays.insert(rows.node, Memory { start: row(rows, trip?), table: None }.into());
            }
            self.nodes(&self.live.scopes[this.scope])?;
            values = this
                .values
                .iter()
                .map(|&[_, output]| self.whole(output))
                .collect::<Option<Vec<_>>>()?
                .concat();
            for rows in &this.written {
                let elements = self.whole(rows.node)?;
                self.store(&row(rows, trip?), &elements);
            }
            this.tables.iter().try_for_each(|([_, output], table)| self.put(*output, table))?;
        }
        self.b.end_loop(&values, this.frees);
        state.iter_mut().zip(carries).for_each(|(carry, value)| carry.1 = value);
        self.rank = outer_rank;
        Some(())
    }

    /// How many steps a trip does: a vector's worth, if what they do beside the recurrence can then share vectors.
    fn unroll(&self, this: &Loop<'_>, trips: usize) -> usize {
        let ids = &self.live.scopes[this.scope];
        let nodes = || ids.iter().map(|&id| &self.graph.nodes[id]);
        let lanes = VECTOR_BYTES
            / nodes().filter(|node| node.dtype.is_float()).map(|node| node.dtype.size()).max().unwrap_or(8);
        let has_dear = nodes().any(|node| matches!(node.kind, Kind::Map(op) if weight(op, node.dtype) >= DEAR && !node.shape.count().is_multiple_of(lanes)));
        let is_straight = ids.iter().all(|&id| match self.graph.nodes[id].kind {
            Kind::Control(_) => self.is_selected(self.graph.control(id)),
            Kind::Scatter(..) => false,
            _ => true,
        });
        let is_short =
            self.sizes.total(ids).is_some_and(|size| size <= UNROLLED_INSTRUCTIONS[usize::from(has_dear)]);
        if is_straight && is_short && trips >= 4 * lanes && this.tables.is_empty() { lanes } else { 1 }
    }

    /// Whether a carry's next value is the carry itself, scattered into at computed indices.
    fn is_indexed(&self, output: NodeId, parameter: NodeId) -> bool {
        let node = &self.graph.nodes[output];
        matches!(node.kind, Kind::Scatter(..))
            && (node.operands[0].node == parameter && has_computed_index(self.graph, &node.operands[2..])
                || self.is_indexed(node.operands[0].node, parameter))
    }

    fn pushes(&self, scope: ScopeId) -> bool {
        let controls = self.live.scopes[scope]
            .iter()
            .filter(|&&id| matches!(self.graph.nodes[id].kind, Kind::Control(_)));
        controls.map(|&id| self.graph.control(id)).any(|control| {
            matches!(control.flow, Flow::Host(Primitive::Push, _))
                || control.bodies.iter().any(|(inner, _)| self.pushes(*inner))
        })
    }

    /// Whether a branch is better done by computing its arms and selecting.
    fn is_selected(&self, control: &Control) -> bool {
        let weight = |&id: &NodeId| {
            let node = &self.graph.nodes[id];
            match node.kind {
                Kind::Map(op) => weight(op, node.dtype) as usize * node.shape.count(),
                Kind::Copy | Kind::Assemble(_) | Kind::Reduce(..) if self.sizes.is_small(node) => {
                    self.sizes.instructions(id).unwrap_or(0)
                }
                _ => SELECTED_WEIGHT + 1,
            }
        };
        let total = || {
            control.bodies.iter().flat_map(|(scope, _)| &self.live.scopes[*scope]).map(weight).sum::<usize>()
        };
        matches!(control.flow, Flow::Branch) && control.bodies.len() == 2 && total() <= SELECTED_WEIGHT
    }

    fn branch(&mut self, control: &'a Control) -> Option<()> {
        let (index, needed) =
            (self.elements(&control.operands[0])?[0], self.needed(control).collect::<Vec<_>>());
        if control.bodies.len() == 1 || self.is_selected(control) {
            control.bodies.iter().try_for_each(|(scope, _)| self.nodes(&self.live.scopes[*scope]))?;
            let zero = self.b.constant(0i64.into());
            let is_second = self.b.apply(Op::Lt, &[zero, index]);
            for (number, result) in needed {
                let array = match &control.bodies[..] {
                    [(_, only)] => self.array(only[number]),
                    arms => {
                        let (no, yes) = (self.whole(arms[0].1[number])?, self.whole(arms[1].1[number])?);
                        self.stage(result, 0);
                        yes.into_iter()
                            .zip(no)
                            .map(|(yes, no)| self.b.apply(Op::Select, &[is_second, yes, no]))
                            .collect::<Vec<_>>()
                            .into()
                    }
                };
                self.arrays.insert(result, array);
            }
            return Some(());
        }
        let arm = self.b.position(index, control.bodies.len(), Outside::Clamps);
        self.b.begin_branch(arm);
        let (before, mut written, mut tables, mut phis) =
            (self.tables.clone(), Vec::new(), Vec::<Option<Memory>>::new(), None);
        for (scope, outputs) in &control.bodies {
            self.nodes(&self.live.scopes[*scope])?;
            // A result that the first arm leaves in an older table stays there, whichever arm is taken.
            for &(number, _) in &needed[tables.len()..] {
                let is_only_there = self.array(outputs[number]).elements.is_none();
                let table = self.writable(&self.graph.whole(outputs[number]));
                let is_free = |new: &Memory| tables.iter().flatten().all(|old| old.start != new.start);
                tables.push(table.filter(|new| {
                    is_only_there && is_free(new) && new.table.is_some_and(|(table, _)| table < before.len())
                }));
            }
            let in_values = needed.iter().zip(&tables).filter(|(_, table)| table.is_none());
            let graph = self.graph;
            let values =
                self.listed(in_values.map(|(&(number, result), _)| (result, graph.whole(outputs[number]))))?;
            for (&(number, _), table) in needed.iter().zip(&tables) {
                table.as_ref().map_or(Some(()), |table| self.put(outputs[number], table))?;
            }
            phis = self.b.end_arm(&values);
            written.extend(
                (0..before.len()).filter(|&table| self.tables[table].version != before[table].version),
            );
            self.tables[..before.len()].copy_from_slice(&before);
        }
        for table in written {
            self.versions += 1;
            self.tables[table].version = self.versions;
        }
        self.bind(
            needed.iter().zip(&tables).filter(|(_, table)| table.is_none()).map(|(&(_, result), _)| result),
            &phis?,
        );
        for (&(_, result), Memory { start, table }) in
            needed.iter().zip(tables).filter_map(|(needed, table)| Some((needed, table?)))
        {
            let table = table.map(|(table, _)| (table, self.tables[table].version));
            self.arrays.insert(result, Memory { start, table }.into());
        }
        Some(())
    }

    fn stack(&mut self, control: &'a Control, primitive: &Primitive, layout: u32) -> Option<()> {
        let graph = self.graph;
        let stack = match control.operands.first() {
            Some(stack) => self.elements(stack)?[0],
            None => self.b.constant(0u64.into()),
        };
        let nodes: Vec<_> = control
            .operands
            .iter()
            .skip(1)
            .map(|view| view.node)
            .chain(control.results[1..].iter().copied())
            .collect();
        let (starts, bytes) = frame_offsets(nodes.iter().map(|&node| graph.nodes[node].bytes()));
        let elements = nodes.iter().zip(starts).flat_map(|(&node, start)| {
            let node = &graph.nodes[node];
            (0..node.shape.count()).map(move |offset| (start + offset * node.dtype.size(), node.dtype))
        });
        let values = match primitive {
            Primitive::Push => {
                let values = control.operands[1..]
                    .iter()
                    .map(|view| self.elements(view))
                    .collect::<Option<Vec<_>>>()?;
                let frame: Vec<_> = elements.map(|(offset, _)| offset).zip(values.concat()).collect();
                vec![self.b.push(stack, layout, bytes, &frame)]
            }
            Primitive::Pop(_) => {
                let (below, frame) = self.b.pop(stack, bytes, &elements.collect::<Vec<_>>());
                [vec![below], frame].concat()
            }
            _ => vec![stack],
        };
        self.bind(control.results.iter().copied(), &values);
        Some(())
    }
}
