//! Groups the items of a graph so that the groups have no cycle.
//!
//! 1. Each item gets the earliest level that it can: its producer's, or the next after an edge that
//!    cannot be fused. A chain starts as late as its end if it can, so that it is not cut where it first
//!    needs something that was being prepared beside it.
//! 2. An item moves on to its first reader's level if that keeps no more memory waiting.
//! 3. Items of one level join along their edges, and with those that share an affinity.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cuts::Cuts;

/// Items are listed after those that they read.
#[derive(Default)]
pub struct Item {
    /// How it can be walked, if it can be in a group at all.
    pub cuts: Option<Cuts>,
    /// Each item that it reads, and how the two must be walked to share a group.
    pub reads: SmallVec<[(usize, Option<Cuts>); 2]>,
    /// Items with a number in common gain from sharing a group, though no edge joins them.
    pub affinities: SmallVec<[usize; 2]>,
    pub bytes: usize,
    /// Whether it is cheap to wait with: its result is no smaller than what it reads.
    pub can_wait: bool,
}

pub struct Group {
    /// In increasing order.
    pub members: Vec<usize>,
    pub cuts: Option<Cuts>,
}

/// Groups of at most `most` items, each after those that it reads and otherwise in the items' order.
pub fn cluster(mut items: Vec<Item>, most: usize) -> Vec<Group> {
    for i in 0..items.len() {
        let (before, [item, ..]) = items.split_at_mut(i) else { break };
        for (source, edge) in &mut item.reads {
            *edge = edge
                .take()
                .and_then(|edge| edge.meet(item.cuts.as_ref()?)?.meet(before[*source].cuts.as_ref()?));
        }
    }
    let mut sets =
        Sets { parents: (0..items.len()).collect(), sizes: vec![1; items.len()], cuts: Vec::new(), most };
    // A level has steps, for items whose producers' groups cannot all join.
    let mut ranks: Vec<(usize, usize)> = levels(&items).into_iter().map(|level| (level, 0)).collect();
    let mut kin = FxHashMap::default();
    for (i, item) in items.iter().enumerate() {
        sets.cuts.push(item.cuts.clone());
        let after = |(source, edge): &(usize, Option<Cuts>)| {
            (ranks[*source].0, ranks[*source].1 + usize::from(edge.is_none()))
        };
        let mut rank = item.reads.iter().map(after).fold(ranks[i], Ord::max);
        let edges = item.reads.iter().filter(|(source, _)| ranks[*source] == rank);
        if !sets.join(i, edges.map(|(source, edge)| (*source, edge.as_ref()))) {
            rank.1 += 1;
        }
        ranks[i] = rank;
        for &affinity in &item.affinities {
            if let Some(other) = kin.insert((rank, affinity), i) {
                sets.join(i, [(other, None)].into_iter());
            }
        }
    }
    in_order(&items, sets)
}

/// Each item's earliest level, if those that read nothing start at `starts`.
fn earliest(items: &[Item], starts: Vec<usize>) -> Vec<usize> {
    let mut levels = starts;
    for (i, item) in items.iter().enumerate() {
        levels[i] = item
            .reads
            .iter()
            .map(|(source, edge)| levels[*source] + usize::from(edge.is_none()))
            .max()
            .unwrap_or(levels[i]);
    }
    levels
}

/// Moves each item that `can_move` to the latest level that its readers allow, or to `end` if it has none.
fn delay(items: &[Item], levels: &mut [usize], end: usize, can_move: impl Fn(usize) -> bool) {
    let mut latest = vec![end; items.len()];
    for (i, item) in items.iter().enumerate().rev() {
        if can_move(i) {
            levels[i] = latest[i];
        }
        for (source, edge) in &item.reads {
            latest[*source] = latest[*source].min(levels[i] - usize::from(edge.is_none()));
        }
    }
}

fn levels(items: &[Item]) -> Vec<usize> {
    let mut wanted = earliest(items, vec![0; items.len()]);
    let (mut latest, end) = (wanted.clone(), wanted.iter().copied().max().unwrap_or(0));
    delay(items, &mut latest, end, |_| true);
    for (i, item) in items.iter().enumerate().rev() {
        for &(source, _) in item.reads.iter().filter(|(_, edge)| edge.is_some()) {
            wanted[source] = wanted[source].max(wanted[i]).min(latest[source]);
        }
    }
    let mut levels = earliest(items, wanted);

    let (mut readers, mut kept) = (vec![0usize; items.len()], vec![None; items.len()]);
    items.iter().flat_map(|item| &item.reads).for_each(|(source, _)| readers[*source] += 1);
    for (i, item) in items.iter().enumerate() {
        let mut sources: SmallVec<[usize; 3]> = item.reads.iter().map(|read| read.0).collect();
        let reads = sources.clone();
        sources.dedup();
        // A source that only this item reads waits with it. One that cannot be fused is stored anyway.
        let keeps = |&source: &usize| match kept[source] {
            Some(bytes) if reads.iter().filter(|&&read| read == source).count() == readers[source] => bytes,
            _ if levels[source] < levels[i] => 0,
            _ => items[source].bytes,
        };
        let waiting =
            if item.can_wait { sources.iter().map(keeps).fold(0, usize::saturating_add) } else { usize::MAX };
        kept[i] = (waiting <= item.bytes.saturating_add(item.bytes / 4)).then_some(waiting);
    }
    delay(items, &mut levels, end, |i| kept[i].is_some() && readers[i] > 0);
    levels
}

/// Disjoint sets of items.
struct Sets {
    parents: Vec<usize>,
    sizes: Vec<usize>,
    cuts: Vec<Option<Cuts>>,
    most: usize,
}

impl Sets {
    fn root(&mut self, mut item: usize) -> usize {
        while self.parents[item] != item {
            self.parents[item] = self.parents[self.parents[item]];
            item = self.parents[item];
        }
        item
    }

    /// Joins the set of `item` with those of all the others, or of none.
    fn join<'a>(&mut self, item: usize, others: impl Iterator<Item = (usize, Option<&'a Cuts>)>) -> bool {
        let mut roots: SmallVec<[usize; 4]> = [self.root(item)].into_iter().collect();
        let mut cuts = self.cuts[roots[0]].clone();
        for (other, edge) in others {
            let root = self.root(other);
            cuts = cuts.and_then(|cuts| cuts.meet(self.cuts[root].as_ref()?));
            cuts = cuts.and_then(|cuts| edge.map_or(Some(cuts.clone()), |edge| cuts.meet(edge)));
            if cuts.is_none() {
                return false;
            }
            if !roots.contains(&root) {
                roots.push(root);
            }
        }
        let size = roots.iter().map(|&root| self.sizes[root]).sum();
        if size > self.most {
            return false;
        }
        let leader = roots[roots.len() - 1];
        roots.iter().for_each(|&root| self.parents[root] = leader);
        (self.sizes[leader], self.cuts[leader]) = (size, cuts);
        true
    }
}

fn in_order(items: &[Item], mut sets: Sets) -> Vec<Group> {
    let roots: Vec<usize> = (0..items.len()).map(|item| sets.root(item)).collect();
    let (mut members, mut readers) =
        (vec![Vec::new(); items.len()], vec![SmallVec::<[usize; 2]>::new(); items.len()]);
    let mut awaited = vec![0usize; items.len()];
    for (i, item) in items.iter().enumerate() {
        members[roots[i]].push(i);
        for source in item.reads.iter().map(|read| roots[read.0]).filter(|&source| source != roots[i]) {
            readers[source].push(roots[i]);
            awaited[roots[i]] += 1;
        }
    }
    let turn = |members: &[Vec<usize>], root: usize| Reverse((members[root].last().copied(), root));
    let mut ready: BinaryHeap<_> =
        (0..items.len()).filter(|&i| roots[i] == i && awaited[i] == 0).map(|i| turn(&members, i)).collect();
    let mut groups = Vec::new();
    while let Some(Reverse((_, root))) = ready.pop() {
        for &reader in &readers[root] {
            awaited[reader] -= 1;
            if awaited[reader] == 0 {
                ready.push(turn(&members, reader));
            }
        }
        groups.push(Group { members: std::mem::take(&mut members[root]), cuts: sets.cuts[root].take() });
    }
    groups
}
