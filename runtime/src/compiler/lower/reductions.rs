//! Reductions. One over a small window becomes elementwise, and so fuses with its neighbours.

use abaca_kernels as kernels;
use abaca_program::{ArrayType, Emit, Reduction};
use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::{Axes, Layout};
use smallvec::smallvec;

use super::Lowering;
use super::order::{extents, memory_order, select, stored_as};
use crate::Result;
use crate::compiler::graph::{Kind, View};

/// The longest fiber that is unrolled, and the longest if fibers overlap, as windows of 9 by 9 do.
const UNROLLED_FIBER: [usize; 2] = [9, 81];
const STRIPES: usize = 16;

impl Lowering<'_> {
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
        let fiber = select(&x.layout, axes)?;
        let has_long_runs = cells.loops().iter().any(|run| run.strides == [1] && run.extent >= 8);
        let overlaps = fiber.strides().contains(&1) && cells.strides().contains(&1);
        if fiber.shape().count() <= UNROLLED_FIBER[usize::from(overlaps)]
            && has_long_runs
            && self.graph.dtype(x).size() >= 4
        {
            let element = |offset| {
                Ok(View { node: x.node, layout: Layout::new(shape.clone(), cells.strides(), offset)? })
            };
            return self.unrolled(reduction, &fiber.offsets().map(element).collect::<Result<Vec<_>>>()?);
        }
        let fiber = axes.iter().copied().filter(|&axis| extent(axis) > 1);
        let all: Axes = order.iter().map(|&axis| kept[axis]).chain(fiber).collect();
        let operand = View { node: x.node, layout: select(&x.layout, &all)? };
        let kind = Kind::Reduce(reduction, all.len() - order.len());
        let node = self.node(kind, smallvec![operand], *dtype, extents(shape, &order)?)?;
        Ok(View { node, layout: stored_as(shape, &order)? })
    }

    fn balanced(&mut self, monoid: Monoid, elements: &[&View]) -> Result<View> {
        let [_, _, ..] = elements else { return Ok(elements[0].clone()) };
        let (left, right) = elements.split_at(1 << (elements.len() - 1).ilog2());
        let (left, right) = (self.balanced(monoid, left)?, self.balanced(monoid, right)?);
        self.map(monoid.op(), &[&left, &right])
    }

    /// Reduces a fiber whose elements are each given as a view of all the cells.
    fn unrolled(&mut self, reduction: kernels::Reduction, fiber: &[View]) -> Result<View> {
        let monoid = match reduction {
            kernels::Reduction::Fold(monoid) => monoid,
            kernels::Reduction::ArgMin => Monoid::Min,
            kernels::Reduction::ArgMax => Monoid::Max,
        };
        // The empty stripes change only the sign of a zero, as the last step does.
        let mut stripes = Vec::new();
        for first in 0..fiber.len().min(STRIPES) {
            stripes.push(self.balanced(monoid, &fiber[first..].iter().step_by(STRIPES).collect::<Vec<_>>())?);
        }
        for width in [8, 4, 2, 1] {
            for (stripe, other) in stripes.split_off(width.min(stripes.len())).iter().enumerate() {
                stripes[stripe] = self.map(monoid.op(), &[&stripes[stripe], other])?;
            }
        }
        let dtype = self.graph.dtype(&fiber[0]);
        let total = self.map_with(monoid.op(), &stripes[0], monoid.identity(dtype))?;
        if matches!(reduction, kernels::Reduction::Fold(_)) {
            return Ok(total);
        }
        // Equal bits find the winner among zeros and NaNs too. Positions are as wide as the elements.
        let integer = if dtype.size() == 8 { DType::I64 } else { DType::I32 };
        let winner = self.map(Op::Bitcast(integer), &[&total])?;
        let mut position = self.literal(Scalar::from_i64(integer, fiber.len() as i64 - 1))?;
        for (earlier, element) in fiber[..fiber.len() - 1].iter().enumerate().rev() {
            let (bits, earlier) = (
                self.map(Op::Bitcast(integer), &[element])?,
                self.literal(Scalar::from_i64(integer, earlier as i64))?,
            );
            let wins = self.map(Op::Eq, &[&bits, &winner])?;
            position = self.map(Op::Select, &[&wins, &earlier, &position])?;
        }
        self.convert(&position, DType::I64)
    }
}
