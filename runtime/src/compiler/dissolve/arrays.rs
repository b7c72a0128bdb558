//! Maps, reductions and products as scalars, in the order that `docs/numerics.md` gives each.

use abaca_kernels::Reduction;
use abaca_loops::Value;
use abaca_scalar::{DType, Monoid, Op, Scalar};
use smallvec::SmallVec;

use super::Dissolver;
use crate::compiler::graph::{Kind, NodeId};

const STRIPES: usize = 16;

impl Dissolver<'_> {
    /// A node's elements in row-major order.
    pub(super) fn compute(&mut self, id: NodeId) -> Option<Vec<Value>> {
        let node = &self.graph.nodes[id];
        if let Kind::Gather(bounds, after) = node.kind {
            return self.gather(id, bounds, after);
        }
        let mut operands =
            node.operands.iter().map(|view| self.operand(view)).collect::<Option<SmallVec<[_; 3]>>>()?;
        let (count, last) = (node.shape.count(), |operand: usize, axes: usize| -> usize {
            node.operands[operand].layout.shape().iter().rev().take(axes).product()
        });
        self.stage(id, 1);
        Some(match node.kind {
            Kind::Copy => operands.swap_remove(0),
            Kind::Map(op) => {
                let element = |i: usize| {
                    self.b.apply(op, &operands.iter().map(|operand| operand[i]).collect::<SmallVec<[_; 3]>>())
                };
                (0..count).map(element).collect()
            }
            Kind::Assemble(ref parts) => {
                let mut elements = vec![operands[0][0]; count];
                let pieces =
                    parts.iter().zip(&operands).flat_map(|(part, values)| part.offsets().zip(values));
                pieces.for_each(|(offset, &value)| elements[offset] = value);
                elements
            }
            Kind::Reduce(reduction, axes) => {
                let fibers = operands[0].chunks(last(0, axes)).map(<[_]>::to_vec).collect();
                // Lanes run along the fibers if those are long and their elements side by side.
                let is_along =
                    node.operands[0].layout.strides().last() == Some(&1) && last(0, axes) >= STRIPES / 2;
                self.reduce(id, reduction, fibers, is_along)
            }
            Kind::Cumulative(monoid, after) => {
                let (mut elements, stride) = (operands.swap_remove(0), last(0, after));
                let len = last(0, after + 1) / stride;
                for step in 1..len {
                    self.stage(id, step);
                    for i in (0..count).filter(|i| i / stride % len == step) {
                        elements[i] = self.b.apply(monoid.op(), &[elements[i - stride], elements[i]]);
                    }
                }
                elements
            }
            Kind::Dot { inner, columns } => {
                let (terms, columns) = (last(0, inner), last(1, columns));
                let rows = count / (operands[1].len() / terms);
                let mut sums = vec![self.b.constant(Scalar::zero(node.dtype)); count];
                for term in 0..terms {
                    self.stage(id, term + 1);
                    for (i, sum) in sums.iter_mut().enumerate() {
                        let (row, column) = (i / columns, i % columns);
                        let right = operands[1][(row / rows * terms + term) * columns + column];
                        *sum = self.b.mul_add(operands[0][row * terms + term], right, *sum);
                    }
                }
                sums
            }
            Kind::Matrix(op) => self.matrices(id, op, &operands)?,
            _ => unreachable!("{:?} does not dissolve", node.kind),
        })
    }

    fn reduce(
        &mut self,
        id: NodeId,
        reduction: Reduction,
        fibers: Vec<Vec<Value>>,
        is_along: bool,
    ) -> Vec<Value> {
        let monoid = match reduction {
            Reduction::Fold(monoid) => monoid,
            Reduction::ArgMin => Monoid::Min,
            Reduction::ArgMax => Monoid::Max,
        };
        let (len, dtype) = (fibers[0].len(), self.b.dtype(fibers[0][0]));
        // A stripe's balanced tree joins elements that are 16, 32, 64, … apart, and the stripes then fold in halves.
        // The empty stripes would change only the sign of a zero, as the identity does at the end.
        let trees =
            std::iter::successors(Some(STRIPES), |width| Some(2 * width)).take_while(|&width| width < len);
        let (mut partial, mut stages) = (fibers.clone(), 1..);
        for width in trees.chain([8, 4, 2, 1]) {
            let is_left = |&i: &usize| if width < STRIPES { i < width } else { i % (2 * width) < STRIPES };
            let lefts: Vec<_> = (0..len.saturating_sub(width)).filter(is_left).collect();
            let mut pairs: Vec<_> =
                lefts.iter().flat_map(|&left| (0..fibers.len()).map(move |cell| (cell, left))).collect();
            if is_along {
                pairs.sort_unstable();
            }
            self.stage(id, stages.next().unwrap_or_default());
            for (cell, left) in pairs {
                partial[cell][left] =
                    self.b.apply(monoid.op(), &[partial[cell][left], partial[cell][left + width]]);
            }
        }
        let identity = self.b.constant(monoid.identity(dtype));
        self.stage(id, stages.next().unwrap_or_default());
        let totals = partial.iter().map(|fiber| self.b.apply(monoid.op(), &[fiber[0], identity])).collect();
        if matches!(reduction, Reduction::Fold(_)) {
            totals
        } else {
            self.first_winners(id, &fibers, &totals, stages.start)
        }
    }

    /// Where each fiber first has its total. Equal bits find the winner among zeros and NaNs too.
    fn first_winners(
        &mut self,
        id: NodeId,
        fibers: &[Vec<Value>],
        totals: &[Value],
        stage: usize,
    ) -> Vec<Value> {
        let (len, dtype) = (fibers[0].len(), self.b.dtype(totals[0]));
        let cast = if dtype == DType::Bool { Op::Convert(dtype) } else { Op::Bitcast(dtype.unsigned()) };
        let mut positions = vec![self.b.constant((len as i64 - 1).into()); fibers.len()];
        for earlier in (0..len - 1).rev() {
            self.stage(id, stage + earlier);
            let number = self.b.constant((earlier as i64).into());
            for ((fiber, &total), position) in fibers.iter().zip(totals).zip(&mut positions) {
                let bits = [fiber[earlier], total].map(|value| self.b.apply(cast, &[value]));
                let wins = self.b.apply(Op::Eq, &bits);
                *position = self.b.apply(Op::Select, &[wins, number, *position]);
            }
        }
        positions
    }
}
