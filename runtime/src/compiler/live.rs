//! Which nodes the outputs need, and what each of them reads. A loop keeps only the carries, rows and
//! stacked results that something needs.
//!
//! For `scan(|(y, n), x| ((y + x, n + 1), y))` of which only the last `y` is used, the carry `n`, its addition and the
//! stacked rows are all dropped.

use rustc_hash::FxHashMap;

use super::graph::{Flow, Graph, Kind, NodeId};

#[derive(Debug)]
pub struct Live {
    pub needed: Vec<bool>,
    /// For each scope, the nodes that it computes, in order.
    pub scopes: Vec<Vec<NodeId>>,
    /// How often each node is read by [`Live::reads`] within its own scope, or returned from it.
    pub uses: Vec<usize>,
    /// For each control, its needed operands, and then once each the outer nodes that its scopes read.
    control_reads: FxHashMap<NodeId, Vec<NodeId>>,
}

impl Live {
    pub fn new(graph: &Graph) -> Self {
        let needed = needed(graph);
        let scopes = vec![Vec::new(); graph.owners.len() + 1];
        let mut live =
            Self { needed, scopes, uses: vec![0; graph.nodes.len()], control_reads: FxHashMap::default() };
        graph.outputs.iter().for_each(|&node| live.uses[node] += 1);
        let mut captures = vec![Vec::new(); live.scopes.len()];
        for (id, node) in graph.nodes.iter().enumerate() {
            if !live.needed[id] || node.is_given() || matches!(node.kind, Kind::Result(..)) {
                continue;
            }
            if let Kind::Control(index) = node.kind {
                let control = &graph.controls[index];
                let mut captured = Vec::new();
                for (scope, outputs) in &control.bodies {
                    captured.append(&mut captures[*scope]);
                    outputs
                        .iter()
                        .filter(|&&output| live.needed[output])
                        .for_each(|&output| live.uses[output] += 1);
                }
                captured.sort_unstable();
                captured.dedup();
                let is_read = |i: usize| !matches!(&control.flow, Flow::Loop { parameters, .. } if !live.needed[parameters[i]]);
                let operands = control
                    .operands
                    .iter()
                    .enumerate()
                    .filter(|&(i, _)| is_read(i))
                    .map(|(_, view)| view.node);
                live.control_reads.insert(id, operands.chain(captured).collect());
            }
            live.scopes[node.scope].push(id);
            let controlled = live.control_reads.get(&id).into_iter().flatten().copied();
            for read in node.operands.iter().map(|view| view.node).chain(controlled) {
                if graph.nodes[read].scope == node.scope {
                    live.uses[read] += 1
                } else {
                    captures[node.scope].push(read)
                }
            }
        }
        live
    }

    pub fn reads<'a>(&'a self, graph: &'a Graph, node: NodeId) -> impl Iterator<Item = NodeId> + 'a {
        let controlled =
            matches!(graph.nodes[node].kind, Kind::Control(_)).then(|| &self.control_reads[&node]);
        graph.nodes[node]
            .operands
            .iter()
            .map(|view| view.node)
            .chain(controlled.into_iter().flatten().copied())
    }
}

pub fn needed(graph: &Graph) -> Vec<bool> {
    let (mut needed, mut pending) = (vec![false; graph.nodes.len()], graph.outputs.clone());
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut needed[id], true) {
            continue;
        }
        let node = &graph.nodes[id];
        pending.extend(node.operands.iter().map(|view| view.node));
        match node.kind {
            Kind::Result(owner, number) => {
                let control = graph.control(owner);
                pending.push(owner);
                pending.extend(control.bodies.iter().map(|(_, outputs)| outputs[number]));
                if let Flow::Loop { parameters, carries, .. } = &control.flow
                    && number < *carries
                {
                    pending.push(parameters[number]);
                }
            }
            Kind::Parameter(number) => {
                let control = graph.control(graph.owners[node.scope - 1]);
                pending.push(control.operands[number].node);
                if matches!(control.flow, Flow::Loop { carries, .. } if number < carries) {
                    pending.push(control.results[number]);
                }
            }
            Kind::Control(_) => {
                let control = graph.control(id);
                match control.flow {
                    Flow::Loop { trips: None, .. } => pending.extend(control.results.last()),
                    Flow::Loop { .. } => {}
                    Flow::Branch | Flow::Host(..) => {
                        pending.extend(control.operands.iter().map(|view| view.node))
                    }
                }
            }
            _ => {}
        }
    }
    needed
}
