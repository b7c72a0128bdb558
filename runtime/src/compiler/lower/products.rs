//! Products. Either operand can take either side with the same bits, so each takes the one that suits
//! its layout: lanes run along the right operand's columns.

use std::sync::Arc;

use abaca_kernels::Dot;
use abaca_program::lower::{conv_as_dot, inverse};
use abaca_program::{ArrayType, ConvAxis};
use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::{Axes, Layout, Shape};
use smallvec::smallvec;

use super::Lowering;
use super::order::{extents, select, stored_as};
use super::stored::Stored;
use crate::compiler::fuse::rows::{LAID_OUT_BYTES, PRODUCT_ROWS};
use crate::compiler::graph::{Kind, NodeId, View};
use crate::compiler::live;
use crate::{Result, depthwise};

/// The columns of a panel: the widest register tile of several rows on any back end.
const PANEL_BYTES: usize = 256;

/// The most terms of a product that is elementwise: if it has many rows and many columns, which register tiles suit; if it
/// has few of either; and if it slides one filter along rows, as one of 9 by 9 does.
const CHAINED_TERMS: [usize; 3] = [2, 4, 81];
/// A result no larger than this may dissolve.
const CHAINED_BYTES: usize = 1024;

/// An operand as `[batch…, inner…, own…]`, which is how the right one stands.
#[derive(Clone)]
struct Side {
    view: View,
    /// How many axes it has to itself.
    own: usize,
}

impl Side {
    fn shared(&self) -> usize {
        self.view.layout.shape().rank() - self.own
    }

    fn extents(&self) -> &[usize] {
        &self.view.layout.shape()[self.shared()..]
    }

    fn count(&self) -> usize {
        self.extents().iter().product()
    }

    /// Whether lanes can read its own axes where they are.
    fn fills_lanes(&self) -> bool {
        let own: Axes = (self.shared()..self.view.layout.shape().rank()).collect();
        self.count() > 1 && select(&self.view.layout, &own).is_ok_and(|own| own.is_contiguous())
    }
}

/// A right operand with its columns cut into several panels, if they divide evenly.
fn panels(right: &Side, inner: usize, dtype: DType) -> Option<Layout> {
    let (layout, width) = (&right.view.layout, PANEL_BYTES / dtype.size());
    (dtype.is_float() && inner > 0 && right.count() > width && right.count().is_multiple_of(width))
        .then_some(())?;
    layout.reshape(
        &Shape::new(&[&layout.shape()[..right.shared()], &[right.count() / width, width]].concat()).ok()?,
    )
}

/// The order that exchanges the last `after` axes with the `before` that precede them.
fn exchange(rank: usize, before: usize, after: usize) -> Axes {
    let (first, middle) = (rank - after - before, rank - after);
    (0..first).chain(middle..rank).chain(first..middle).collect()
}

fn exchanged(view: &View, before: usize, after: usize) -> Result<View> {
    Ok(View {
        node: view.node,
        layout: view.layout.transpose(&exchange(view.layout.shape().rank(), before, after))?,
    })
}

impl Lowering<'_> {
    pub(super) fn product(
        &mut self,
        x: &View,
        y: &View,
        batch: usize,
        inner: usize,
        result: &ArrayType,
    ) -> Result<View> {
        if y.layout.shape().count() == 0 {
            return self.filled(Scalar::zero(result.dtype), &result.shape);
        }
        let [rows, columns] = [x, y].map(|view| view.layout.shape().rank() - batch - inner);
        if let Some(chain) = self.chained([x, y], [batch, rows, inner], result)? {
            return Ok(chain);
        }
        // Lanes run across the blocks of one long dot product only if both of its vectors are contiguous.
        let copies;
        let is_long = result.shape.count() == 1 && y.layout.shape().count() > 4 * Dot::BLOCK;
        let (x, y) = if is_long && !(x.layout.is_contiguous() && y.layout.is_contiguous()) {
            copies = [self.contiguous(x)?, self.contiguous(y)?];
            (&copies[0], &copies[1])
        } else {
            (x, y)
        };
        let (left, right) =
            (Side { view: exchanged(x, rows, inner)?, own: rows }, Side { view: y.clone(), own: columns });
        // Only the right operand of a product with no batch can have factors.
        let is_scaled =
            |view: &View| batch == 0 && self.stored(view).is_some_and(|stored| stored.factors.is_some());
        let is_swapped = if is_scaled(y) || is_scaled(x) {
            !is_scaled(y)
        } else if right.count() == 1 {
            self.is_reused(x)
        } else {
            !right.fills_lanes() && left.fills_lanes() && left.count() >= 16
        };
        if is_swapped {
            exchanged(&self.sided(right, left, inner)?, columns, rows)
        } else {
            self.sided(left, right, inner)
        }
    }

    pub(super) fn convolved(
        &mut self,
        axes: &Arc<[ConvAxis]>,
        x: &View,
        kernel: &View,
        result: &ArrayType,
    ) -> Result<View> {
        if !depthwise::takes(axes, result.dtype, [&x.layout, &kernel.layout]) {
            return conv_as_dot(self, axes, x, kernel);
        }
        let order = depthwise::order(&x.layout);
        let (kind, shape) =
            (Kind::Depthwise(axes.clone(), order[..].into()), extents(&result.shape, &order)?);
        let node = self.node(kind, smallvec![x.clone(), kernel.clone()], result.dtype, shape)?;
        Ok(View { node, layout: stored_as(&result.shape, &order)? })
    }

    /// A product of few terms as elementwise multiply-adds, which fuse with their neighbours. Its kernel would gain
    /// nothing from register tiles: each result is stored after a few steps, or no other reads what it does.
    fn chained(
        &mut self,
        [x, y]: [&View; 2],
        [batch, rows, inner]: [usize; 3],
        result: &ArrayType,
    ) -> Result<Option<View>> {
        let (ArrayType { dtype, shape }, first) = (result, batch + rows);
        let range = |axes: std::ops::Range<usize>| axes.collect::<Axes>();
        let terms = [
            select(&x.layout, &range(first..first + inner))?,
            select(&y.layout, &range(batch..batch + inner))?,
        ];
        // Each operand's strides along the result's axes.
        let (left, right, still) = (x.layout.strides(), y.layout.strides(), vec![0; shape.rank()]);
        let strides = [
            [&left[..first], &still[first..]].concat(),
            [&right[..batch], &still[..rows], &right[batch + inner..]].concat(),
        ];
        let is_filter = |side: usize| {
            let (own, cells) = (
                [first..shape.rank(), batch..first][side].clone(),
                Layout::new(shape.clone(), &strides[side], [x, y][side].layout.offset()),
            );
            shape[own].iter().all(|&extent| extent == 1)
                && terms[side].strides().contains(&1)
                && cells
                    .is_ok_and(|cells| cells.loops().iter().any(|run| run.strides == [1] && run.extent >= 8))
        };
        let is_narrow = [&shape[batch..first], &shape[first..]]
            .iter()
            .any(|own| own.iter().product::<usize>() < PRODUCT_ROWS);
        if terms[0].shape().count()
            > CHAINED_TERMS[usize::from(is_narrow) + usize::from(is_filter(0) || is_filter(1))]
            || !matches!(dtype, DType::F32 | DType::F64)
            || result.bytes() <= CHAINED_BYTES
            || !abaca_loops::allows_machine_code().map_err(abaca_kernels::Error::from)?
        {
            return Ok(None);
        }
        let mut sum = self.filled(Scalar::zero(*dtype), shape)?;
        for offsets in terms[0].offsets().zip(terms[1].offsets()) {
            let factor = |node, side: usize, offset| {
                Result::<_>::Ok(View { node, layout: Layout::new(shape.clone(), &strides[side], offset)? })
            };
            sum = self.elementwise(
                Op::MulAdd,
                &[factor(x.node, 0, offsets.0)?, factor(y.node, 1, offsets.1)?, sum],
                result,
            )?;
        }
        Ok(Some(sum))
    }

    /// A view that is contiguous, unless a copy would be larger than its source.
    fn contiguous(&mut self, view: &View) -> Result<View> {
        let repeats = view.layout.shape().count() > self.graph.nodes[view.node].shape.count();
        if view.layout.is_contiguous() || repeats { Ok(view.clone()) } else { self.dense(view.clone()) }
    }

    /// Whether a view is the same for many uses of the current scope.
    fn is_reused(&self, view: &View) -> bool {
        let node = &self.graph.nodes[view.node];
        matches!(node.kind, Kind::Constant(_)) || node.scope.max(self.floor) < self.scope
    }

    fn sided(&mut self, mut left: Side, mut right: Side, inner: usize) -> Result<View> {
        let (shape, dtype) = (right.view.layout.shape().clone(), self.graph.dtype(&right.view));
        let stored =
            self.stored(&right.view).filter(|stored| stored.factors.is_none() || right.shared() == inner);
        // What every block or every trip would pack is laid out once.
        let is_shared = left.count() >= 2 * PRODUCT_ROWS && shape.count() * dtype.size() <= LAID_OUT_BYTES;
        let overlaps = shape.count() > self.graph.nodes[right.view.node].shape.count();
        let result =
            Shape::new(&[&shape[..right.shared() - inner], left.extents(), right.extents()].concat())?;
        // Neither its columns nor its positions adjoin, so packing would pick its elements one by one.
        let is_scattered = inner > 1
            && left.count() >= PRODUCT_ROWS / 2
            && right.view.layout.strides()[right.shared() - 1] > 1;
        let is_constant = matches!(self.graph.nodes[right.view.node].kind, Kind::Constant(_));
        let is_large = shape.count() * dtype.size() > LAID_OUT_BYTES;
        let is_worth_a_copy = match right.fills_lanes() {
            true => is_constant && left.count() > 1 && is_large && panels(&right, inner, dtype).is_some(),
            // Several rows repay reading a large matrix transposed, and a copy would double a captured model.
            false if is_constant && self.scope == 0 && left.count() > 1 && inner == 1 && is_large => false,
            false => is_shared || is_scattered || self.is_reused(&right.view),
        };
        if right.count() > 1 && !overlaps && stored.is_none() && is_worth_a_copy {
            right = self.laid_out(right, inner)?;
        }
        let split =
            Shape::new(&[&shape[..right.shared() - inner], left.extents(), right.extents()].concat())?;
        if let Some(Stored { view, factors: None }) = self.stored(&left.view) {
            left.view = view;
        }
        let Stored { view, factors } = stored.unwrap_or(Stored { view: right.view, factors: None });
        let operands = [exchanged(&left.view, inner, left.own)?, view].into_iter().chain(factors).collect();
        let node = self.node(Kind::Dot { inner, columns: right.own }, operands, dtype, split)?;
        Ok(View { node, layout: Layout::contiguous(result) })
    }

    /// A copy of a right operand that a product reads where it lies: one panel of columns after another, if it is large.
    fn laid_out(&mut self, right: Side, inner: usize) -> Result<Side> {
        let dtype = self.graph.dtype(&right.view);
        let is_large = right.view.layout.shape().count() * dtype.size() > LAID_OUT_BYTES;
        let Some(layout) = panels(&right, inner, dtype).filter(|_| is_large) else {
            return Ok(Side { view: self.dense(right.view)?, ..right });
        };
        let order: Axes = exchange(layout.shape().rank() - 1, inner, 1)
            .into_iter()
            .chain([layout.shape().rank() - 1])
            .collect();
        let copy = self.dense(View { node: right.view.node, layout: layout.transpose(&order)? })?;
        Ok(Side { view: View { node: copy.node, layout: copy.layout.transpose(&inverse(&order))? }, own: 2 })
    }

    /// A transposed view of a product as a product of its own, if that is as fast: a weight's gradient.
    pub(super) fn transposed_product(&mut self, view: View) -> Result<View> {
        let node = self.graph.nodes[view.node].clone();
        let Kind::Dot { inner, columns } = node.kind else { return Ok(view) };
        let rows = node.operands[0].layout.shape().rank() + columns - node.operands[1].layout.shape().rank();
        let left = Side { view: exchanged(&node.operands[0], rows, inner)?, own: rows };
        let turned = exchanged(&self.graph.whole(view.node), rows, columns)?;
        let is_stored = node.operands.iter().any(|operand| self.graph.dtype(operand) != node.dtype);
        if is_stored || view != turned || view.layout.is_contiguous() || !left.fills_lanes() {
            return Ok(view);
        }
        let duplicate = self.sided(Side { view: node.operands[1].clone(), own: columns }, left, inner)?;
        let own = &self.graph.nodes[duplicate.node];
        if duplicate.node > view.node && own.scope == node.scope && own.shape == *turned.layout.shape() {
            self.duplicates.push((duplicate.node, turned));
        }
        Ok(duplicate)
    }

    /// Where a product is needed both ways round, makes the later a copy of the earlier.
    pub(super) fn merge_duplicates(&mut self) {
        let duplicates: Vec<(NodeId, View)> = std::mem::take(&mut self.duplicates);
        let needed = if duplicates.is_empty() { return } else { live::needed(&self.graph) };
        for (duplicate, original) in duplicates.into_iter().filter(|(_, original)| needed[original.node]) {
            (self.graph.nodes[duplicate].kind, self.graph.nodes[duplicate].operands) =
                (Kind::Copy, smallvec![original]);
        }
    }
}
