//! Fuses elementwise nodes that walk the same elements into single loops.

use std::collections::hash_map::Entry;

use abaca_kernels::machine::{Formula, Term};
use abaca_shape::{Layout, Shape};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cluster::{Item, cluster};
use super::cuts::{self, Cuts};
use super::{Task, Work, escaping};
use crate::Result;
use crate::compiler::graph::{Graph, Kind, NodeId, View};
use crate::compiler::live::Live;

/// A longer loop would have more values than the L1 cache holds.
const MOST_NODES: usize = 200;
/// Loops over this few elements cost mostly their start, so any two of one size gain by joining.
const SHORT_LOOP: usize = 512;

/// `tasks`, with the elementwise ones fused.
pub fn fuse(graph: &Graph, live: &Live, tasks: Vec<Task>) -> Result<Vec<Task>> {
    let makers = super::makers(&tasks);
    let item = |task: &Task| {
        let node = &graph.nodes[task.members[0]];
        if let (Work::Single, Some((_, part))) = (&task.work, graph.computed_pieces(node).next()) {
            let cuts = Cuts::new(part.shape(), [part.shape().count()].into_iter());
            let computed: SmallVec<[_; 4]> = graph.computed_pieces(node).map(|piece| piece.0).collect();
            let read = |view: &View| {
                let joins = computed.iter().any(|&piece| std::ptr::eq(piece, view));
                Some((*makers.get(&view.node)?, cuts.clone().filter(|_| joins)))
            };
            let reads = node.operands.iter().filter_map(read).collect();
            return Item { reads, bytes: node.bytes(), cuts, ..Item::default() };
        }
        let count = node.shape.count();
        let is_map = matches!(task.work, Work::Single) && node.is_elementwise() && count > 0;
        let cuts = if is_map { Cuts::new(&node.shape, [count].into_iter()) } else { None };
        let read =
            |view: &View| Some((*makers.get(&view.node)?, cuts.clone().filter(|_| graph.is_whole(view))));
        let shared = task.inputs.iter().filter(|view| is_map && graph.is_whole(view)).map(|view| view.node);
        let short = (is_map && count <= SHORT_LOOP).then_some(usize::MAX - count);
        let reads = task.inputs.iter().filter_map(read).collect();
        Item { reads, affinities: shared.chain(short).collect(), bytes: node.bytes(), can_wait: is_map, cuts }
    };
    let groups = cluster(tasks.iter().map(item).collect(), MOST_NODES);
    let firsts: Vec<_> = tasks.iter().map(|task| task.members[0]).collect();
    let mut tasks: Vec<_> = tasks.into_iter().map(Some).collect();
    let task = |group: super::cluster::Group| {
        let mut members = group.members.iter().filter_map(|&member| tasks[member].take());
        let is_assembly = |member: usize| !graph.nodes[firsts[member]].is_elementwise();
        match group.cuts.filter(|_| !group.members.iter().all(|&member| is_assembly(member))) {
            Some(cuts) => fused(
                graph,
                live,
                members.map(|task| task.members[0]).collect(),
                Shape::new(&cuts.extents(cuts.rows()))?,
            ),
            None => Ok(members.next().expect("a group has a member")),
        }
    };
    groups.into_iter().map(task).collect()
}

fn fused(graph: &Graph, live: &Live, members: Vec<NodeId>, shape: Shape) -> Result<Task> {
    let (mut formula, mut inputs) = (Formula::default(), Vec::new());
    let (mut terms, mut input_terms) = (FxHashMap::<NodeId, Term>::default(), FxHashMap::default());
    let mut applied = FxHashMap::default();
    for &member in members.iter().filter(|&&member| graph.nodes[member].is_elementwise()) {
        let term = |view: &View| match (terms.get(&view.node), graph.literal(view)) {
            (Some(&term), _) => term,
            (_, Some(value)) => *terms.entry(view.node).or_insert(formula.constant(value)),
            _ => {
                let view = View { node: view.node, layout: cuts::split(&view.layout, &shape) };
                *input_terms.entry(view).or_insert_with_key(|view| {
                    inputs.push(view.clone());
                    formula.input(graph.dtype(view))
                })
            }
        };
        let operands: SmallVec<[Term; 3]> = graph.nodes[member].operands.iter().map(term).collect();
        let result = match graph.nodes[member].kind {
            Kind::Map(op) => match applied.entry((op, operands)) {
                Entry::Occupied(equal) => *equal.get(),
                Entry::Vacant(new) => {
                    let term = formula.apply(op, &new.key().1)?;
                    *new.insert(term)
                }
            },
            _ => operands[0],
        };
        terms.insert(member, result);
    }
    let outputs = escaping(graph, live, &members);
    let (mut copied, mut copies, mut results) = (Vec::new(), Vec::new(), Vec::new());
    for (number, output) in outputs.iter().enumerate() {
        let Kind::Assemble(parts) = &graph.nodes[*output].kind else {
            formula.output(terms[output])?;
            results.push((number, Layout::contiguous(shape.clone())));
            continue;
        };
        for (view, part) in graph.nodes[*output].operands.iter().zip(parts.iter()) {
            if members.contains(&view.node) {
                formula.output(terms[&view.node])?;
                results.push((number, cuts::split(part, &shape)));
            } else {
                copied.push(view.clone());
                copies.push((number, part.clone()));
            }
        }
    }
    let has_assembly = outputs.iter().any(|&output| !graph.nodes[output].is_elementwise());
    let parts = if has_assembly { [copies, results].concat() } else { Vec::new() };
    Ok(Task { work: Work::Fused(formula, shape, parts), members, inputs: [copied, inputs].concat(), outputs })
}
