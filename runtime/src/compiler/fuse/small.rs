//! Makes a function of each loop and branch that is small throughout, and of each group of other small nodes.

use super::cluster::{Item, cluster};
use super::cuts::Cuts;
use super::{Task, Work, makers};
use crate::Result;
use crate::compiler::dissolve::{self, Sizes};
use crate::compiler::graph::{Graph, NodeId};
use crate::compiler::live::Live;

/// This keeps the time to compile a function, and its frame, bounded however long the program is.
const MOST_NODES: usize = 2000;

/// `tasks`, with functions in place of the small ones.
pub fn dissolve(graph: &Graph, live: &Live, sizes: &Sizes, tasks: Vec<Task>) -> Result<Vec<Task>> {
    let single = |task: &Task| matches!(task.work, Work::Single).then(|| task.members[0]);
    if !tasks.iter().filter_map(single).any(|node| sizes.instructions(node).is_some()) {
        return Ok(tasks);
    }
    let makers = makers(&tasks);
    let item = |task: &Task| {
        let cuts = single(task)
            .filter(|&node| sizes.can_join(graph, node))
            .and_then(|_| Cuts::new(&[], [1].into_iter()));
        let reads =
            task.inputs.iter().filter_map(|view| Some((*makers.get(&view.node)?, cuts.clone()))).collect();
        Item { reads, affinities: cuts.iter().map(|_| 0).collect(), bytes: 0, can_wait: cuts.is_some(), cuts }
    };
    let groups = cluster(tasks.iter().map(item).collect(), MOST_NODES);
    let (mut tasks, mut dissolved): (Vec<_>, _) = (tasks.into_iter().map(Some).collect(), Vec::new());
    for group in groups {
        let members: Vec<_> = group.members.iter().filter_map(|&member| tasks[member].take()).collect();
        let nodes: Option<Vec<NodeId>> = members
            .iter()
            .map(|task| single(task).filter(|&node| sizes.instructions(node).is_some()))
            .collect();
        let function = nodes
            .filter(|nodes| sizes.is_gain(graph, nodes))
            .map(|nodes| dissolve::task(graph, live, sizes, &nodes));
        match function.transpose()?.flatten() {
            Some(function) => dissolved.push(function),
            None => dissolved.extend(members),
        }
    }
    Ok(dissolved)
}
