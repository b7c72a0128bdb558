//! Concatenations, pads, reductions, products and indexing.

use abaca_kernels as kernels;
use abaca_program::{ArrayType, Padding, Primitive, Reduction};
use abaca_scalar::{DType, Monoid, Scalar};
use abaca_shape::{Axes, Run, Shape};
use smallvec::{SmallVec, smallvec};

use super::Lowering;
use super::order::{extents, memory_order, select, stored_as};
use crate::Result;
use crate::compiler::graph::{Kind, View};

type Runs = SmallVec<[Run; 4]>;

fn everything(shape: &Shape) -> Runs {
    shape.iter().map(|&extent| Run::all(extent)).collect()
}

impl Lowering {
    pub(super) fn joined(&mut self, operands: &[View], axis: usize, result: &ArrayType) -> Result<View> {
        let mut start = 0;
        let piece = |view: &View| {
            let (mut runs, len) = (everything(&result.shape), view.layout.shape()[axis]);
            runs[axis] = Run { start, len, step: 1 };
            start += len;
            (view.clone(), runs)
        };
        let pieces = operands.iter().map(piece).collect();
        self.assembled(pieces, result)
    }

    pub(super) fn padded(
        &mut self,
        x: &View,
        fill: &View,
        paddings: &[Padding],
        result: &ArrayType,
    ) -> Result<View> {
        let (shape, inner) = (&result.shape, x.layout.shape());
        if inner.count() == 0 {
            return Ok(View { node: fill.node, layout: fill.layout.broadcast(shape)? });
        }
        // Each axis adds its borders, within the part that the axes before it left.
        let (mut rest, mut borders) = (everything(shape), Vec::new());
        for (axis, padding) in paddings.iter().enumerate() {
            let ends = [
                Run::all(padding.low),
                Run { start: shape[axis] - padding.high, len: padding.high, step: 1 },
            ];
            let spread = padding.interior > 0 && inner[axis] > 1;
            for run in if spread { smallvec![Run::all(shape[axis])] } else { SmallVec::from_buf(ends) } {
                let mut border = rest.clone();
                border[axis] = run;
                borders.push(border);
            }
            let step = if spread { padding.interior as isize + 1 } else { 1 };
            rest[axis] = Run { start: padding.low, len: inner[axis], step };
        }
        let border = |runs: Runs| {
            let shape = Shape::new(&runs.iter().map(|run| run.len).collect::<Axes>())?;
            Ok((View { node: fill.node, layout: fill.layout.broadcast(&shape)? }, runs))
        };
        let pieces = borders.into_iter().map(border).chain([Ok((x.clone(), rest))]).collect::<Result<_>>()?;
        self.assembled(pieces, result)
    }

    fn assembled(
        &mut self,
        mut pieces: Vec<(View, Runs)>,
        ArrayType { dtype, shape }: &ArrayType,
    ) -> Result<View> {
        pieces.retain(|(view, _)| view.layout.shape().count() > 0);
        if pieces.len() == 1 {
            return Ok(pieces.swap_remove(0).0);
        }
        let axes: Axes = (0..shape.rank()).filter(|&axis| shape[axis] > 1).collect();
        let whole = stored_as(shape, &axes)?;
        let operands =
            pieces.iter().map(|(view, _)| Ok(View { node: view.node, layout: select(&view.layout, &axes)? }));
        let parts =
            pieces.iter().map(|(_, runs)| select(&whole.slice(runs)?, &axes)).collect::<Result<_>>()?;
        let node = self.node(
            Kind::Assemble(parts),
            operands.collect::<Result<_>>()?,
            *dtype,
            extents(shape, &axes)?,
        )?;
        Ok(View { node, layout: whole })
    }

    pub(super) fn reduced(
        &mut self,
        reduction: Reduction,
        x: &View,
        axes: &[usize],
        result: &ArrayType,
    ) -> Result<View> {
        let reduction = match reduction {
            Reduction::Fold(monoid) => kernels::Reduction::Fold(monoid),
            Reduction::FirstMax => kernels::Reduction::Fold(Monoid::Max),
            Reduction::ArgMin => kernels::Reduction::ArgMin,
            Reduction::ArgMax => kernels::Reduction::ArgMax,
        };
        let (ArrayType { dtype, shape }, extent) = (result, |axis: usize| x.layout.shape()[axis]);
        let kept: Axes = (0..x.layout.shape().rank()).filter(|axis| !axes.contains(axis)).collect();
        match (reduction, axes.iter().map(|&axis| extent(axis)).product()) {
            (kernels::Reduction::Fold(monoid), 0usize) => return self.filled(monoid.identity(*dtype), shape),
            (kernels::Reduction::Fold(monoid), 1) => {
                let only = View { node: x.node, layout: select(&x.layout, &kept)? };
                let identity = self.filled(monoid.identity(*dtype), shape)?;
                return self.elementwise(monoid.op(), &[only, identity], result);
            }
            (_, 1) => return self.filled(Scalar::zero(DType::I64), shape),
            _ => {}
        }
        let cells = select(&x.layout, &kept)?;
        let varies = |&axis: &usize| shape[axis] > 1 && cells.strides()[axis] != 0;
        let order = memory_order([&cells].into_iter(), (0..shape.rank()).filter(varies).collect());
        let fiber = axes.iter().copied().filter(|&axis| extent(axis) > 1);
        let all: Axes = order.iter().map(|&axis| kept[axis]).chain(fiber).collect();
        let operand = View { node: x.node, layout: select(&x.layout, &all)? };
        let kind = Kind::Reduce(reduction, all.len() - order.len());
        let node = self.node(kind, smallvec![operand], *dtype, extents(shape, &order)?)?;
        Ok(View { node, layout: stored_as(shape, &order)? })
    }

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
        let kind = Kind::Dot { inner, columns: y.layout.shape().rank() - batch - inner };
        let node = self.node(kind, smallvec![x.clone(), y.clone()], result.dtype, result.shape.clone())?;
        Ok(self.graph.whole(node))
    }

    /// The primitives that work along an axis, or through indices.
    pub(super) fn indexed(
        &mut self,
        primitive: &Primitive,
        operands: &[View],
        result: &ArrayType,
    ) -> Result<View> {
        let rank = operands[0].layout.shape().rank();
        let (kind, arrays) = match *primitive {
            Primitive::Cumulative { monoid, axis } => (Kind::Cumulative(monoid, rank - axis - 1), 1),
            Primitive::Argsort(axis) => (Kind::Argsort(rank - axis - 1), operands.len()),
            Primitive::Gather { axis, bounds } => {
                (Kind::Gather(bounds, rank - axis - (operands.len() - 1)), 1)
            }
            Primitive::Scatter { axis, bounds, combine } => {
                (Kind::Scatter(bounds, rank - axis - (operands.len() - 2), combine), 2)
            }
            _ => unreachable!("{} is lowered elsewhere", primitive.name()),
        };
        let mut operands: SmallVec<[View; 2]> = operands.into();
        let indices = &mut operands[arrays..];
        let shape =
            indices.iter().try_fold(Shape::scalar(), |shape, index| shape.broadcast(index.layout.shape()))?;
        for index in indices {
            index.layout = index.layout.broadcast(&shape)?;
        }
        let node = self.node(kind, operands, result.dtype, result.shape.clone())?;
        Ok(self.graph.whole(node))
    }
}
