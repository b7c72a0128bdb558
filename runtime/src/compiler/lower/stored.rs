//! Finds the narrow array behind a product's operand, so that the product reads that and no converted copy exists.
//!
//! `x · (f32(w) * s)`, with `w` as `i8[4096, 128, 32]` and `s` as `f32[4096, 128, 1]`, reads `w` and one factor of `s`
//! for each run of 32 elements.

use abaca_kernels::Dot;
use abaca_scalar::{DType, Op};
use abaca_shape::{Axes, Layout};

use super::Lowering;
use super::order::select;
use crate::compiler::fuse::rows::LAID_OUT_BYTES;
use crate::compiler::graph::{Kind, View};

pub struct Stored {
    pub view: View,
    /// All of a node, whose elements each scale an equal run of the stored one's.
    pub factors: Option<View>,
}

impl Lowering<'_> {
    /// A small operand is better converted once, since each block of rows would convert it again.
    pub(super) fn stored(&self, view: &View) -> Option<Stored> {
        let node = Some(&self.graph.nodes[view.node]).filter(|node| node.bytes() > LAID_OUT_BYTES)?;
        let (source, factors) = match (&node.kind, &node.operands[..]) {
            (Kind::Map(Op::Mul), [a, b]) => {
                [[a, b], [b, a]].into_iter().find_map(|[converted, factors]| {
                    let source =
                        self.narrow_source(converted).filter(|source| self.graph.is_whole(source))?;
                    Some((source, Some(self.factors(factors).filter(|_| self.graph.is_whole(converted))?)))
                })?
            }
            _ => (self.narrow_source(view)?, None),
        };
        let (shape, offset) = (view.layout.shape().clone(), view.layout.offset() + source.layout.offset());
        let layout = Layout::new(shape, view.layout.strides(), offset).ok()?;
        Some(Stored { view: View { node: source.node, layout }, factors })
    }

    /// The contiguous elements that a view's node widens to `f32`.
    fn narrow_source(&self, view: &View) -> Option<&View> {
        let node = &self.graph.nodes[view.node];
        let source = node.operands.first().filter(|_| node.kind == Kind::Map(Op::Convert(DType::F32)))?;
        (Dot::widens(self.graph.dtype(source)) && source.layout.is_contiguous()).then_some(source)
    }

    /// A view's node, if the view repeats each of its elements in turn.
    fn factors(&self, view: &View) -> Option<View> {
        let varying =
            view.layout.strides().iter().rposition(|&stride| stride != 0).map_or(0, |axis| axis + 1);
        let own =
            View { node: view.node, layout: select(&view.layout, &(0..varying).collect::<Axes>()).ok()? };
        (varying < view.layout.shape().rank() && self.graph.is_whole(&own)).then_some(own)
    }
}
