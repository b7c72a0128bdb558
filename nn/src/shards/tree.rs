//! The one binary tree in which shards add.
//!
//! Of `n` shards, part `i` of `k` starts at shard `⌊n·i/k⌋`. The nodes at depth `d` are the parts of `2ᵈ`, and `p`
//! processes own the parts of `p`. So with a power of two of processes each owns one whole subtree, whatever `n`.
//! Six shards add as `(0 + (1 + 2)) + (3 + (4 + 5))`, and the second of three processes owns the leaves 2 and 3.

use std::ops::Range;

use abaca_autograd::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Node {
    shards: usize,
    part: usize,
    parts: usize,
}

impl Node {
    pub fn root(shards: usize) -> Self {
        Self { shards, part: 0, parts: 1 }
    }

    /// Its one shard, if it is a leaf.
    pub fn shard(self) -> Option<usize> {
        Some(self.range()).filter(|range| range.len() == 1).map(|range| range.start)
    }

    /// Its sum. `known` gives that of each leaf, or of a node above it.
    pub fn sum<T>(
        self,
        known: &mut impl FnMut(Self) -> Option<Result<T>>,
        plus: &impl Fn(T, T) -> Result<T>,
    ) -> Result<T> {
        let [left, right] = self.children();
        known(self).unwrap_or_else(|| plus(left.sum(known, plus)?, right.sum(known, plus)?))
    }

    fn range(self) -> Range<usize> {
        part_of(self.shards, self.part, self.parts)
    }

    fn children(self) -> [Self; 2] {
        [0, 1].map(|side| Self { part: 2 * self.part + side, parts: 2 * self.parts, ..self })
    }

    /// The largest subtrees within some shards, in order.
    fn within(self, shards: &Range<usize>) -> Vec<Self> {
        match self.range() {
            own if own.end <= shards.start || shards.end <= own.start => vec![],
            own if shards.start <= own.start && own.end <= shards.end => vec![self],
            _ => self.children().into_iter().flat_map(|child| child.within(shards)).collect(),
        }
    }
}

/// The subtrees that one of `count` processes sums.
pub(super) fn owned(shards: usize, rank: usize, count: usize) -> Vec<Node> {
    Node::root(shards).within(&part_of(shards, rank, count))
}

/// One of `parts` nearly equal parts of `0..len`.
pub(super) fn part_of(len: usize, part: usize, parts: usize) -> Range<usize> {
    let edge = |part: usize| (len as u128 * part as u128 / parts as u128) as usize;
    edge(part)..edge(part + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_add_in_the_documented_order() {
        let mut leaf = |node: Node| node.shard().map(|shard| Ok(shard.to_string()));
        let sum = Node::root(6).sum(&mut leaf, &|left, right| Ok(format!("({left} + {right})")));
        assert_eq!(sum.unwrap(), "((0 + (1 + 2)) + (3 + (4 + 5)))");
    }

    #[test]
    fn processes_own_every_shard_once_and_a_power_of_two_own_one_subtree_each() {
        for (shards, count) in (1..70).flat_map(|shards| (1..=shards).map(move |count| (shards, count))) {
            let nodes: Vec<_> = (0..count).flat_map(|rank| owned(shards, rank, count)).collect();
            assert!(nodes.iter().flat_map(|node| node.range()).eq(0..shards));
            assert!(!count.is_power_of_two() || nodes.len() == count);
        }
    }
}
