//! Small factorisations and solves as scalars, by the steps of their kernels.

use abaca_kernels::small::{self, Arithmetic};
use abaca_loops::{Outside, Value};
use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::MatrixOp;

use super::Dissolver;
use crate::compiler::graph::{Node, NodeId};

/// About how many instructions a node comes to, if it can dissolve. A check can name a pivot, but no matrix of a batch.
pub(super) fn instructions(op: MatrixOp, node: &Node) -> Option<usize> {
    let (batch, &[m, n]) = node.operands[0].layout.shape().split_last_chunk()?;
    let passes = match op {
        MatrixOp::Lu => 2 * m,
        MatrixOp::Qr => m + 8,
        _ => m.div_ceil(2),
    };
    (small::takes(op, [m, n]) && (batch.is_empty() || !op.can_fail())).then(|| node.shape.count() * passes)
}

/// Builds one matrix's steps. Each shares a vector with the same step of the others.
struct Scalars<'a, 'g> {
    dissolver: &'a mut Dissolver<'g>,
    node: NodeId,
    dtype: DType,
    steps: usize,
}

impl Scalars<'_, '_> {
    fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        self.steps += 1;
        self.dissolver.stage(self.node, self.steps);
        self.dissolver.b.apply(op, operands)
    }

    /// Fails unless the fault is -1.
    fn check(&mut self, op: MatrixOp, fault: Value) {
        let pivot = self.apply(Op::Convert(DType::I64), &[fault]);
        let [first, zero] =
            [small::first_fault(op), 0].map(|number| self.dissolver.b.constant(number.into()));
        let (code, is_fine) = (self.apply(Op::Add, &[first, pivot]), self.apply(Op::Lt, &[pivot, zero]));
        let index = self.apply(Op::Select, &[is_fine, zero, code]);
        self.dissolver.b.position(index, 1, Outside::Fails);
    }
}

impl Arithmetic for Scalars<'_, '_> {
    type Value = Value;
    type Mask = Value;

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn constant(&mut self, value: f64) -> Value {
        self.dissolver.b.constant(Scalar::from_f64(self.dtype, value))
    }

    fn negate(&mut self, x: Value) -> Value {
        self.apply(Op::Neg, &[x])
    }

    fn add(&mut self, x: Value, y: Value) -> Value {
        self.apply(Op::Add, &[x, y])
    }

    fn multiply(&mut self, x: Value, y: Value) -> Value {
        self.apply(Op::Mul, &[x, y])
    }

    fn mul_add(&mut self, x: Value, y: Value, z: Value) -> Value {
        self.steps += 1;
        self.dissolver.stage(self.node, self.steps);
        self.dissolver.b.mul_add(x, y, z)
    }

    fn divide(&mut self, x: Value, y: Value) -> Value {
        self.apply(Op::Div, &[x, y])
    }

    fn sqrt(&mut self, x: Value) -> Value {
        self.apply(Op::Sqrt, &[x])
    }

    fn abs(&mut self, x: Value) -> Value {
        self.apply(Op::Abs, &[x])
    }

    fn equal(&mut self, x: Value, y: Value) -> Value {
        self.apply(Op::Eq, &[x, y])
    }

    fn less(&mut self, x: Value, y: Value) -> Value {
        self.apply(Op::Lt, &[x, y])
    }

    fn above(&mut self, x: Value, y: Value) -> Value {
        let (is_within, is_number) = (self.apply(Op::Le, &[x, y]), self.apply(Op::Eq, &[y, y]));
        let is_beyond = self.apply(Op::Not, &[is_within]);
        self.apply(Op::And, &[is_beyond, is_number])
    }

    fn select(&mut self, mask: Value, yes: Value, no: Value) -> Value {
        self.apply(Op::Select, &[mask, yes, no])
    }

    fn may_hold(&mut self, mask: Value) -> bool {
        self.dissolver.b.known(mask) != Some(false.into())
    }
}

impl Dissolver<'_> {
    /// The result's elements, given the operands'.
    pub(super) fn matrices(
        &mut self,
        id: NodeId,
        op: MatrixOp,
        operands: &[Vec<Value>],
    ) -> Option<Vec<Value>> {
        let (node, last) = (&self.graph.nodes[id], operands.last()?);
        let (&[m, n], &[rows, width]) =
            (node.operands[0].layout.shape().last_chunk()?, node.shape.last_chunk()?);
        let given = last.len() / (node.shape.count() / width);
        let mut result: Vec<_> =
            last.chunks(given).flat_map(|row| (0..width).map(move |j| row[j.min(given - 1)])).collect();
        for (a, result) in operands[0].chunks(m * n).zip(result.chunks_mut(rows * width)) {
            let mut scalars = Scalars { dissolver: self, node: id, dtype: node.dtype, steps: 1 };
            let fault = small::apply(&mut scalars, op, [m, n], a, result);
            if op.can_fail() {
                scalars.check(op, fault);
            }
        }
        Some(result)
    }
}
