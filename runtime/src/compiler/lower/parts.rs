//! Views that are boxes of their nodes, and so can be read from wherever else those elements lie.
//!
//! | Program | What is read |
//! | --- | --- |
//! | `stack([i, j], -1)[..., 0]` | `i`, and the stack is never made |
//! | `f(x)[1:]`, after `y = pad(f(x), 1)` | `y[2:-1]`, so that `f` writes only `y` |
//! | `a + outer(u, v).T` | `outer(v, u)`, which joins the sum's loop |

use abaca_shape::{Axes, Layout, List, Shape, Strides};
use rustc_hash::FxHashMap;

use super::Lowering;
use crate::Result;
use crate::compiler::graph::{Kind, View};
use crate::compiler::live;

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
    pub fn within(&self, shape: &Shape, other: &Layout, start: impl Fn(usize) -> usize) -> Result<Layout> {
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

impl Lowering<'_> {
    /// The same elements from one piece of an assembly, if they are all in one.
    pub(super) fn in_piece(&self, view: &View) -> Option<View> {
        let node = &self.graph.nodes[*self.woven.get(&view.node).unwrap_or(&view.node)];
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
            |operand: &View| self.graph.nodes[operand.node].shape.count() <= node.shape.count() / 3;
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

    /// Has what reads a box of a map's result read it in the assembly that the map will write it to.
    pub(super) fn read_in_assemblies(&mut self) {
        let graph = &mut self.graph;
        if !graph.nodes.iter().any(|node| graph.computed_pieces(node).next().is_some()) {
            return;
        }
        let (needed, mut places) = (live::needed(graph), FxHashMap::<_, View>::default());
        for id in (0..needed.len()).filter(|&id| needed[id]) {
            for position in 0..graph.nodes[id].operands.len() {
                let view = &graph.nodes[id].operands[position];
                // A reader of all of it may join the map's own loop.
                let is_free = graph.nodes[id].takes_any_layout(position) && !graph.is_whole(view);
                let moved = places.get(&view.node).filter(|_| is_free).and_then(|place| {
                    let part = Part::of(&view.layout, place.layout.shape())?;
                    let layout = part.within(view.layout.shape(), &place.layout, |axis| part.starts[axis]);
                    Some(View { node: place.node, layout: layout.ok()? })
                });
                moved.into_iter().for_each(|moved| graph.nodes[id].operands[position] = moved);
            }
            for (view, part) in graph.computed_pieces(&graph.nodes[id]) {
                if let Some(layout) = part.reshape(&graph.nodes[view.node].shape) {
                    places.entry(view.node).or_insert(View { node: id, layout });
                }
            }
        }
    }
}
