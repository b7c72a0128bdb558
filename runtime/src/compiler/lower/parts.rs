//! Views that are boxes of their nodes, and so can be read from wherever else those elements lie.
//!
//! | Program | What is read |
//! | --- | --- |
//! | `stack([i, j], -1)[..., 0]` | `i`, and the stack is never made |
//! | `pad(x, (0, 2)) + pad(x, (2, 0))` | two views of `pad(x, (2, 2))` |
//! | `a + outer(u, v).T` | `outer(v, u)`, which joins the sum's loop |

use abaca_program::{ArrayType, Padding};
use abaca_shape::{Axes, Layout, List, Shape, Strides};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowering;
use crate::Result;
use crate::compiler::graph::{Kind, NodeId, View};
use crate::compiler::live;

/// The widest border of pads that share one array, as a stencil's are.
const WIDEST_HALO: usize = 8;

/// Where a view is in a row-major array.
pub(super) struct Part {
    /// For each axis of the array, the first position and how many are reached.
    pub starts: Axes,
    pub lens: Axes,
    /// For each axis of the view, the array's that it steps along, if it moves.
    axes: List<Option<usize>, 4>,
}

impl Part {
    /// There is none unless each axis of the view takes single steps forward along one of the array's, or stays.
    pub fn of(layout: &Layout, shape: &Shape) -> Option<Self> {
        let whole = Layout::contiguous(shape.clone());
        (whole.contiguous_count().is_some() && layout.shape().count() > 0).then_some(())?;
        let start = |(&extent, &stride): (&usize, &isize)| layout.offset() / stride as usize % extent;
        let starts: Axes = shape.iter().zip(whole.strides()).map(start).collect();
        let (mut lens, mut axes) = (Axes::from_elem(1, shape.rank()), List::new());
        for (&extent, &stride) in layout.shape().iter().zip(layout.strides()) {
            let is_it = |&axis: &usize| shape[axis] > 1 && whole.strides()[axis] == stride;
            let axis = if extent == 1 || stride == 0 { None } else { Some((0..shape.rank()).find(is_it)?) };
            axis.into_iter().for_each(|axis| lens[axis] += extent - 1);
            axes.push(axis);
        }
        (0..shape.rank()).all(|axis| starts[axis] + lens[axis] <= shape[axis]).then_some(Self {
            starts,
            lens,
            axes,
        })
    }

    /// The view of `shape` in another array of the same rank, where the part starts at `start(axis)`.
    fn within(&self, shape: &Shape, other: &Layout, start: impl Fn(usize) -> usize) -> Result<Layout> {
        let strides: Strides =
            self.axes.iter().map(|axis| axis.map_or(0, |axis| other.strides()[axis])).collect();
        let shift = other.strides().iter().enumerate().map(|(axis, &stride)| start(axis) as isize * stride);
        Ok(Layout::new(shape.clone(), &strides, other.offset().wrapping_add_signed(shift.sum()))?)
    }

    /// A layout of the view's shape, with its axes put as the array has them. The view must have no element twice.
    pub fn upright(&self, layout: &Layout) -> Result<Layout> {
        let mut strides = Strides::from_elem(0, self.lens.len());
        for (axis, &stride) in self.axes.iter().zip(layout.strides()) {
            axis.iter().for_each(|&axis| strides[axis] = stride);
        }
        Ok(Layout::new(Shape::new(&self.lens)?, &strides, layout.offset())?)
    }
}

/// A pad with a thin border.
pub(super) struct Halo {
    node: NodeId,
    /// What is padded, and with what.
    operands: [View; 2],
    paddings: List<Padding, 4>,
}

impl Lowering<'_> {
    /// The same elements from one piece of an assembly, if they are all in one.
    pub(super) fn in_piece(&self, view: &View) -> Option<View> {
        let node = &self.graph.nodes[view.node];
        let Kind::Assemble(pieces) = &node.kind else { return None };
        let part = Part::of(&view.layout, &node.shape).filter(|_| pieces.len() > 1)?;
        // Later pieces overwrite earlier ones.
        for (piece, source) in pieces.iter().zip(&node.operands).rev() {
            let piece = Part::of(piece, &node.shape)?;
            let ends = |part: &Part, axis: usize| (part.starts[axis], part.starts[axis] + part.lens[axis]);
            let mut pairs = (0..node.shape.rank()).map(|axis| (ends(&part, axis), ends(&piece, axis)));
            if pairs.clone().all(|(own, other)| own.0 < other.1 && other.0 < own.1) {
                pairs.all(|(own, other)| other.0 <= own.0 && own.1 <= other.1).then_some(())?;
                let start = |axis: usize| part.starts[axis] - piece.starts[axis];
                let layout = part.within(view.layout.shape(), &piece.upright(&source.layout).ok()?, start);
                return Some(View { node: source.node, layout: layout.ok()? });
            }
        }
        None
    }

    /// A map of small operands that is read in another order than it is stored, computed again in that order.
    pub(super) fn reordered(&mut self, view: &View) -> Result<Option<View>> {
        let node = &self.graph.nodes[view.node];
        let is_small =
            |operand: &View| self.graph.nodes[operand.node].shape.count() <= node.shape.count() / 8;
        let is_turned = view.layout.shape().count() == node.shape.count() && !view.layout.is_contiguous();
        let (Kind::Map(op), true) = (node.kind.clone(), is_turned && view.layout.has_no_overlap()) else {
            return Ok(None);
        };
        let is_cheap =
            abaca_kernels::machine::cycles(op, node.dtype) == 1 && node.operands.iter().all(is_small);
        let Some(part) = Part::of(&view.layout, &node.shape).filter(|_| is_cheap) else { return Ok(None) };
        let shape = view.layout.shape();
        let turn = |operand: &View| {
            Ok(View { node: operand.node, layout: part.within(shape, &operand.layout, |_| 0)? })
        };
        let (operands, dtype) = (node.operands.iter().map(turn).collect::<Result<_>>()?, node.dtype);
        let node = self.node(Kind::Map(op), operands, dtype, shape.clone())?;
        Ok(Some(self.graph.whole(node)))
    }

    /// Notes a pad, if it could share its array.
    pub(super) fn note_halo(&mut self, padded: &View, operands: [&View; 2], paddings: &[Padding]) {
        let is_thin =
            |padding: &Padding| padding.interior == 0 && padding.low.max(padding.high) <= WIDEST_HALO;
        if paddings.iter().all(is_thin) && padded.node != operands[0].node && self.is_assembly(padded) {
            self.halos.push(Halo {
                node: padded.node,
                operands: operands.map(View::clone),
                paddings: paddings.into(),
            });
        }
    }

    /// Whether a view is all of an assembly, axis for axis, but for axes of one element.
    fn is_assembly(&self, view: &View) -> bool {
        let node = &self.graph.nodes[view.node];
        matches!(node.kind, Kind::Assemble(_))
            && self.graph.is_whole(view)
            && view.layout.shape().iter().filter(|&&extent| extent > 1).eq(node.shape.iter())
    }

    /// Makes the pads of one array views of one that has the widest border of each side.
    pub(super) fn merge_halos(&mut self) -> Result<()> {
        let mut halos = std::mem::take(&mut self.halos);
        let needed = if halos.len() < 2 { return Ok(()) } else { live::needed(&self.graph) };
        let graph = &self.graph;
        // What a control or the caller reads must stay whole, and so must what is read as no box.
        let mut fixed: FxHashSet<NodeId> = graph.outputs.iter().copied().collect();
        for control in &graph.controls {
            fixed.extend(
                control
                    .operands
                    .iter()
                    .map(|view| view.node)
                    .chain(control.bodies.iter().flat_map(|body| body.1.clone())),
            );
        }
        let mut readers: FxHashMap<NodeId, Vec<(NodeId, usize, Part)>> =
            halos.iter().map(|halo| (halo.node, Vec::new())).collect();
        for (reader, node) in graph.nodes.iter().enumerate().filter(|(reader, _)| needed[*reader]) {
            for (position, view) in node.operands.iter().enumerate() {
                let Some(readers) = readers.get_mut(&view.node) else { continue };
                let takes_views = matches!(node.kind, Kind::Copy | Kind::Map(_) | Kind::Reduce(..))
                    || matches!(node.kind, Kind::Dot { .. }) && position == 0;
                match Part::of(&view.layout, &graph.nodes[view.node].shape).filter(|_| takes_views) {
                    Some(part) => readers.push((reader, position, part)),
                    None => _ = fixed.insert(view.node),
                }
            }
        }
        halos.sort_by_key(|halo| halo.node);
        halos.dedup_by_key(|halo| halo.node);
        halos.retain(|halo| needed[halo.node] && !fixed.contains(&halo.node));
        let mut groups = FxHashMap::<_, Vec<&Halo>>::default();
        halos.iter().for_each(|halo| {
            groups.entry((&halo.operands, graph.nodes[halo.node].scope)).or_default().push(halo)
        });
        let mut groups: Vec<_> = groups.into_values().filter(|group| group.len() > 1).collect();
        groups.sort_unstable_by_key(|group| group[0].node);
        groups.into_iter().try_for_each(|group| self.merge(&group, &readers))
    }

    fn merge(
        &mut self,
        group: &[&Halo],
        readers: &FxHashMap<NodeId, Vec<(NodeId, usize, Part)>>,
    ) -> Result<()> {
        let (first, [x, fill]) = (group[0].node, &group[0].operands);
        let widest = |axis: usize| {
            let most = |side: fn(&Padding) -> usize| {
                group.iter().map(|halo| side(&halo.paddings[axis])).fold(0, usize::max)
            };
            Padding { low: most(|padding| padding.low), high: most(|padding| padding.high), interior: 0 }
        };
        let paddings: Vec<_> = (0..x.layout.shape().rank()).map(widest).collect();
        let padded = |paddings: &[Padding]| -> Axes {
            x.layout
                .shape()
                .iter()
                .zip(paddings)
                .map(|(extent, padding)| padding.low + extent + padding.high)
                .collect()
        };
        let ty = ArrayType { dtype: self.graph.dtype(x), shape: Shape::new(&padded(&paddings))? };
        let all = self.padded(x, fill, &paddings, &ty)?;
        if !self.is_assembly(&all) {
            return Ok(());
        }
        // It takes the place of the first, which comes before every reader.
        let (mut node, scope) = (self.graph.nodes[all.node].clone(), self.graph.nodes[first].scope);
        node.scope = scope;
        for halo in group {
            let own = padded(&halo.paddings);
            let axes: Axes = (0..own.len()).filter(|&axis| own[axis] > 1).collect();
            let shift = |axis: usize| {
                (paddings[axis].low - halo.paddings[axis].low) * all.layout.strides()[axis] as usize
            };
            let strides: Strides = axes.iter().map(|&axis| all.layout.strides()[axis]).collect();
            let shape = self.graph.nodes[halo.node].shape.clone();
            let place = Layout::new(shape, &strides, (0..own.len()).map(shift).sum())?;
            for (reader, position, part) in &readers[&halo.node] {
                let view = &mut self.graph.nodes[*reader].operands[*position];
                *view = View {
                    node: first,
                    layout: part.within(view.layout.shape(), &place, |axis| part.starts[axis])?,
                };
            }
        }
        self.graph.nodes[first] = node;
        Ok(())
    }
}
