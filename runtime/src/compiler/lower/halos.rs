//! A stencil's pads and rolls of one array, as views of one copy that has a halo.
//!
//! | Program | What is read |
//! | --- | --- |
//! | `pad(x, (0, 2)) + pad(x, (2, 0))` | two views of `pad(x, (2, 2))` |
//! | `roll(x, 1) + roll(x, -1)` | two views of `x` between its last element and its first |

use abaca_program::{ArrayType, Padding};
use abaca_shape::{Axes, Layout, Run, Shape, Strides};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowering;
use super::arrays::Piece;
use super::parts::Part;
use crate::Result;
use crate::compiler::graph::{Kind, NodeId, View};

/// The widest border of a stencil.
const WIDEST_HALO: usize = 8;
/// A smaller array may dissolve, and then a roll is free. A larger one leaves the caches, so that it is quicker to roll a
/// block at a time than to copy it whole.
const ROLLED_BYTES: std::ops::RangeInclusive<usize> = 2 << 10..=4 << 20;
/// Each axis that is rolled triples the pieces.
const MOST_ROLLED_AXES: usize = 3;

/// A node that is a box of what an array becomes when it is continued past its ends.
#[derive(Clone)]
pub(super) struct Shifted {
    source: View,
    /// What continues it. With none, it repeats.
    fill: Option<View>,
    /// The position in the source of the node's first element.
    starts: Strides,
    shape: Shape,
}

/// A node, the position of one of its operands, and the box that this reads.
type Reader = (NodeId, usize, Part);

impl Lowering<'_> {
    pub(super) fn note_pad(&mut self, padded: &View, [x, fill]: [&View; 2], paddings: &[Padding]) {
        if paddings
            .iter()
            .all(|padding| padding.interior == 0 && padding.low.max(padding.high) <= WIDEST_HALO)
        {
            let starts = paddings.iter().map(|padding| -(padding.low as isize)).collect();
            let shape = padded.layout.shape().clone();
            self.note(padded, Shifted { source: x.clone(), fill: Some(fill.clone()), starts, shape });
        }
    }

    /// Notes a concatenation, if it is the end of an array and then its start.
    pub(super) fn note_roll(&mut self, joined: &View, operands: &[View], axis: usize) -> Option<()> {
        let ([end, start], shape) = (operands, joined.layout.shape()) else { return None };
        let (cut, len) = (start.layout.shape()[axis], shape[axis]);
        let step = (end.layout.offset() as isize - start.layout.offset() as isize) / cut.max(1) as isize;
        let mut strides = Strides::from(if 2 * cut > len { start } else { end }.layout.strides());
        strides[axis] = step;
        let source = View {
            node: start.node,
            layout: Layout::new(shape.clone(), &strides, start.layout.offset()).ok()?,
        };
        let is_part = |view: &View, first: usize| {
            let moves = |axis: &usize| view.layout.shape()[*axis] > 1;
            view.layout.offset() == source.layout.offset().wrapping_add_signed(first as isize * step)
                && (0..shape.rank()).filter(moves).all(|axis| view.layout.strides()[axis] == strides[axis])
        };
        let bytes = shape.count() * self.graph.dtype(start).size();
        (end.node == start.node && is_part(start, 0) && is_part(end, cut) && ROLLED_BYTES.contains(&bytes))
            .then_some(())?;
        let rolled = self
            .shifts
            .get(&source.node)
            .filter(|old| old.fill.is_none() && old.shape == *shape && self.graph.is_whole(&source));
        let mut roll = rolled.cloned().unwrap_or_else(|| Shifted {
            source,
            fill: None,
            starts: Strides::from_elem(0, shape.rank()),
            shape: shape.clone(),
        });
        let first = (roll.starts[axis] + cut as isize).rem_euclid(len as isize);
        roll.starts[axis] = if 2 * first > len as isize { first - len as isize } else { first };
        (roll.starts[axis].unsigned_abs() <= WIDEST_HALO).then(|| self.note(joined, roll))
    }

    fn note(&mut self, view: &View, shifted: Shifted) {
        if view.node > shifted.source.node && self.is_copy(view) {
            self.shifts.entry(view.node).or_insert(shifted);
        }
    }

    /// Whether a view is all of a node that only moves elements, axis for axis, but for axes of one element.
    fn is_copy(&self, view: &View) -> bool {
        let node = &self.graph.nodes[view.node];
        matches!(node.kind, Kind::Assemble(_) | Kind::Gather(..))
            && self.graph.is_whole(view)
            && view.layout.shape().iter().filter(|&&extent| extent > 1).eq(node.shape.iter())
    }

    /// Makes the shifts of one array views of one node, which has the widest border of each side.
    pub(super) fn merge_halos(&mut self) -> Result<()> {
        let shifts = std::mem::take(&mut self.shifts);
        let needed =
            if shifts.len() < 2 { return Ok(()) } else { crate::compiler::live::needed(&self.graph) };
        let graph = &self.graph;
        // What a control or the caller reads must stay whole, and so must what is itself shifted or is read as no box.
        let mut fixed: FxHashSet<NodeId> = graph.outputs.iter().copied().collect();
        fixed.extend(shifts.values().map(|shifted| shifted.source.node));
        for control in &graph.controls {
            fixed.extend(control.operands.iter().map(|view| view.node));
            fixed.extend(control.bodies.iter().flat_map(|body| &body.1));
        }
        let mut readers: FxHashMap<NodeId, Vec<Reader>> =
            shifts.keys().map(|&node| (node, Vec::new())).collect();
        for (reader, node) in graph.nodes.iter().enumerate().filter(|(reader, _)| needed[*reader]) {
            for (position, view) in node.operands.iter().enumerate() {
                let Some(readers) = readers.get_mut(&view.node) else { continue };
                match Part::of(&view.layout, &graph.nodes[view.node].shape)
                    .filter(|_| node.takes_any_layout(position))
                {
                    Some(part) => readers.push((reader, position, part)),
                    None => _ = fixed.insert(view.node),
                }
            }
        }
        let mut groups = FxHashMap::<_, Vec<_>>::default();
        for (&node, shifted) in shifts.iter().filter(|(node, _)| needed[**node] && !fixed.contains(node)) {
            groups
                .entry((&shifted.source, &shifted.fill, graph.nodes[node].scope))
                .or_default()
                .push((node, shifted));
        }
        let mut groups: Vec<_> = groups.into_values().filter(|group| group.len() > 1).collect();
        groups.iter_mut().for_each(|group| group.sort_unstable_by_key(|member| member.0));
        groups.sort_unstable_by_key(|group| group[0].0);
        groups.into_iter().try_for_each(|group| self.merge(&group, &readers))
    }

    fn merge(
        &mut self,
        group: &[(NodeId, &Shifted)],
        readers: &FxHashMap<NodeId, Vec<Reader>>,
    ) -> Result<()> {
        let (first, Shifted { source, fill, .. }) = group[0];
        let inner = source.layout.shape();
        let widest = |axis: usize| {
            let most = |side: &dyn Fn(&Shifted) -> isize| {
                group.iter().map(|member| side(member.1)).fold(0, isize::max) as usize
            };
            let high = most(&|own| own.starts[axis] + own.shape[axis] as isize - inner[axis] as isize);
            Padding { low: most(&|own| -own.starts[axis]), high, interior: 0 }
        };
        let paddings: Vec<_> = (0..inner.rank()).map(widest).collect();
        let extents: Axes = inner
            .iter()
            .zip(&paddings)
            .map(|(extent, padding)| padding.low + extent + padding.high)
            .collect();
        let ty = ArrayType { dtype: self.graph.dtype(source), shape: Shape::new(&extents)? };
        let pieces = match fill {
            Some(fill) => super::arrays::padded(source, fill, &paddings, &ty.shape)?,
            None if paddings.iter().filter(|padding| padding.low + padding.high > 0).count()
                > MOST_ROLLED_AXES =>
            {
                return Ok(());
            }
            None => wrapped(source, &paddings)?,
        };
        let all = self.copied_pieces(pieces, &ty)?;
        if all.node == source.node || !self.is_copy(&all) {
            return Ok(());
        }
        // It takes the place of the first, which comes before every reader.
        let mut node = self.graph.nodes[all.node].clone();
        node.scope = self.graph.nodes[first].scope;
        for &(id, Shifted { starts, shape, .. }) in group {
            let strides = all.layout.strides();
            let shift = |axis: usize| (paddings[axis].low as isize + starts[axis]) * strides[axis];
            let own: Strides =
                (0..shape.rank()).filter(|&axis| shape[axis] > 1).map(|axis| strides[axis]).collect();
            let offset = (0..shape.rank()).map(shift).sum::<isize>() as usize;
            let place = Layout::new(self.graph.nodes[id].shape.clone(), &own, offset)?;
            for (reader, position, part) in &readers[&id] {
                let view = &mut self.graph.nodes[*reader].operands[*position];
                let layout = part.within(view.layout.shape(), &place, |axis| part.starts[axis])?;
                *view = View { node: first, layout };
            }
        }
        self.graph.nodes[first] = node;
        Ok(())
    }
}

/// The pieces of an array that has its own other ends for borders.
fn wrapped(source: &View, paddings: &[Padding]) -> Result<Vec<Piece>> {
    let mut pieces = vec![(source.clone(), super::arrays::everything(source.layout.shape()))];
    for (axis, &Padding { low, high, .. }) in paddings.iter().enumerate() {
        let extent = source.layout.shape()[axis];
        // Where each run is read and written, and its length.
        let runs = [(extent - low, 0, low), (0, low, extent), (0, low + extent, high)];
        let cut = |((view, place), (from, to, len)): (&Piece, (usize, usize, usize))| {
            let (mut read, mut place) = (super::arrays::everything(view.layout.shape()), place.clone());
            (read[axis], place[axis]) = (Run { start: from, len, step: 1 }, Run { start: to, len, step: 1 });
            Ok((View { node: view.node, layout: view.layout.slice(&read)? }, place))
        };
        let pairs = pieces
            .iter()
            .flat_map(|piece| runs.into_iter().filter(|run| run.2 > 0).map(move |run| (piece, run)));
        pieces = pairs.map(cut).collect::<Result<_>>()?;
    }
    Ok(pieces)
}
