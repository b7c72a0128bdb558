//! Maps: exact identities, constant folding, and no work along axes where nothing changes.

use abaca_loops::{unchanged_operand, weakened};
use abaca_program::{ArrayType, Emit, Primitive};
use abaca_scalar::{DType, Op, Scalar};
use abaca_shape::{Layout, Shape};
use smallvec::{SmallVec, smallvec};

use super::Lowering;
use super::order::{extents, memory_order, select, stored_as};
use crate::compiler::graph::{Kind, Node, NodeId, View};
use crate::{Array, Result, eager};

/// A folded constant may be this large, or as large as the largest constant that it comes from.
const FOLDED_BYTES: usize = 1 << 18;

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, op: Op, operands: &[View], result: &ArrayType) -> Result<View> {
        let shape = &result.shape;
        let stretch = |view: &View| Ok(View { node: view.node, layout: view.layout.broadcast(shape)? });
        let mut operands = operands.iter().map(stretch).collect::<Result<SmallVec<[View; 2]>>>()?;
        let literals: SmallVec<[_; 3]> = operands.iter().map(|view| self.graph.literal(view)).collect();
        if let Some(values) = literals.iter().copied().collect::<Option<SmallVec<[_; 3]>>>() {
            return self.filled(op.apply(&values), shape);
        }
        let op = weakened(op, &literals);
        if let Some(kept) = unchanged_operand(op, &literals, self.graph.dtype(&operands[0])) {
            return Ok(operands.swap_remove(kept));
        }
        if op == Op::Select && operands[1] == operands[2] {
            return Ok(operands.swap_remove(1));
        }
        if let Some(value) = self.decided(op, &operands, result.dtype) {
            return self.filled(value, shape);
        }
        if let (Op::Select, [is_short, raised, rest]) = (op, &operands[..])
            && let Some(modulus) = self.floored(is_short, raised, rest)?
        {
            return Ok(modulus);
        }
        if let (Op::Div, [_, Some(divisor)]) = (op, &literals[..])
            && let Some(factor) = exact_reciprocal(*divisor)
        {
            operands[1] = self.filled(factor, shape)?;
            return self.elementwise(Op::Mul, &operands, result);
        }
        if let (Op::Div | Op::Rem, &[_, Some(divisor)]) = (op, &literals[..])
            && divisor.dtype().is_integer()
            && divisor.word() != 0
        {
            return self.divided(op, &operands[0], divisor);
        }

        let varies =
            |&axis: &usize| shape[axis] > 1 && operands.iter().any(|view| view.layout.strides()[axis] != 0);
        // Where orders differ, a computed operand's wins: more nodes share that.
        let mut leaders: SmallVec<[&View; 3]> = operands.iter().collect();
        leaders.sort_by_key(|view| self.graph.nodes[view.node].is_given());
        let axes =
            memory_order(leaders.iter().map(|view| &view.layout), (0..shape.rank()).filter(varies).collect());
        drop(leaders);
        for view in &mut operands {
            view.layout = select(&view.layout, &axes)?;
        }
        if let Some(narrow) = self.before_widening(op, &operands[0]) {
            return Ok(View { node: narrow, layout: stored_as(shape, &axes)? });
        }
        if let Some(choice) = self.converted_choice(op, &operands[0])? {
            return Ok(View { node: choice, layout: stored_as(shape, &axes)? });
        }
        let has_short_rows = axes.len() > 2 && shape[axes[axes.len() - 1]] * shape[axes[axes.len() - 2]] < 16;
        for view in &mut operands {
            if let Some(reordered) = self.reordered(view)? {
                *view = reordered;
            }
            // What the loop would read across its rows is transposed first, if that is done less often, or if its tiles would be
            // too narrow for the other operands.
            let stride = view.layout.strides().last().copied().unwrap_or(0);
            let source = &self.graph.nodes[view.node];
            if stride > 1
                && (matches!(source.kind, Kind::Constant(_))
                    || source.shape.count() <= view.layout.shape().count() / 2)
            {
                *view = self.in_order(view)?;
            } else if has_short_rows && stride >= 64 && source.bytes() > FOLDED_BYTES {
                // Unlike a copy, an assembly does not join the loop.
                let (layout, dtype) = (Layout::contiguous(view.layout.shape().clone()), source.dtype);
                let kind = Kind::Assemble([layout.clone()].into());
                *view = View {
                    node: self.node(kind, smallvec![view.clone()], dtype, layout.shape().clone())?,
                    layout,
                };
            }
        }
        let (op, operands) = self.canonical(op, operands);
        let node = self.node(Kind::Map(op), operands, result.dtype, extents(shape, &axes)?)?;
        Ok(View { node, layout: stored_as(shape, &axes)? })
    }

    /// The integers that `op` would convert back to, after a conversion that lost nothing.
    fn before_widening(&self, op: Op, view: &View) -> Option<NodeId> {
        let wide = &self.graph.nodes[view.node];
        let narrow = wide.operands.first().filter(|_| wide.kind == Kind::Map(Op::Convert(DType::I64)))?;
        let dtype = self.graph.dtype(narrow);
        (op == Op::Convert(dtype)
            && dtype.is_integer()
            && self.graph.is_whole(view)
            && self.graph.is_whole(narrow))
        .then_some(narrow.node)
    }

    /// A choice between two numbers that `op` would convert, as a choice between the converted ones.
    fn converted_choice(&mut self, op: Op, view: &View) -> Result<Option<NodeId>> {
        let Node { kind, operands, shape, .. } = &self.graph.nodes[view.node];
        let (Op::Convert(dtype), Kind::Map(Op::Select), true) = (op, kind, self.graph.is_whole(view)) else {
            return Ok(None);
        };
        let [Some(yes), Some(no)] = [1, 2].map(|arm| self.graph.literal(&operands[arm])) else {
            return Ok(None);
        };
        let (condition, shape) = (operands[0].clone(), shape.clone());
        let arms = [self.filled(yes.convert(dtype), &shape)?, self.filled(no.convert(dtype), &shape)?];
        self.node(Kind::Map(Op::Select), [condition].into_iter().chain(arms).collect(), dtype, shape)
            .map(Some)
    }

    /// A view's distinct elements, stored in the order of its axes.
    fn in_order(&mut self, view: &View) -> Result<View> {
        let axes: abaca_shape::Axes =
            (0..view.layout.shape().rank()).filter(|&axis| view.layout.strides()[axis] != 0).collect();
        let copy = self.dense(View { node: view.node, layout: select(&view.layout, &axes)? })?;
        Ok(View { node: copy.node, layout: stored_as(view.layout.shape(), &axes)? })
    }

    /// Folds a negation into a sum or difference, and orders the operands of what commutes.
    fn canonical(&self, op: Op, mut operands: SmallVec<[View; 2]>) -> (Op, SmallVec<[View; 2]>) {
        let negated = |view: &View| {
            let node = &self.graph.nodes[view.node];
            let is_negation = node.kind == Kind::Map(Op::Neg)
                && node.shape == *view.layout.shape()
                && self.graph.is_whole(view);
            is_negation.then(|| node.operands[0].clone())
        };
        if matches!(op, Op::Add | Op::Sub)
            && let Some(y) = negated(&operands[1])
        {
            operands[1] = y;
            return self.canonical(if op == Op::Add { Op::Sub } else { Op::Add }, operands);
        }
        if op == Op::Add
            && let Some(x) = negated(&operands[0])
        {
            return (Op::Sub, smallvec![operands[1].clone(), x]);
        }
        if matches!(
            op,
            Op::Add
                | Op::Mul
                | Op::StrongMul
                | Op::Min
                | Op::Max
                | Op::And
                | Op::Or
                | Op::Xor
                | Op::Eq
                | Op::Ne
        ) {
            operands.sort_by_key(|view| view.node);
        }
        (op, operands)
    }

    /// The constant that an elementwise node of constants comes to.
    pub(super) fn folded(&mut self, node: &Node) -> Result<Option<NodeId>> {
        let sources = node.operands.iter().map(|view| &self.graph.nodes[view.node]);
        let is_known =
            sources.clone().all(|source| matches!(source.kind, Kind::Literal(_) | Kind::Constant(_)));
        let has_array = sources.clone().any(|source| matches!(source.kind, Kind::Constant(_)));
        if !(node.is_elementwise() && is_known && has_array)
            || node.bytes() > sources.map(Node::bytes).fold(FOLDED_BYTES, usize::max)
        {
            return Ok(None);
        }
        let operand = |view: &View| match self.graph.nodes[view.node].kind {
            Kind::Constant(index) => {
                let (constant, layout) = (&self.graph.constants[index], &view.layout);
                let offset = constant.layout().offset() + layout.offset();
                Ok(constant.sharing(Layout::new(layout.shape().clone(), layout.strides(), offset)?))
            }
            _ => Array::full(self.graph.literal(view).expect("the others are literals"), &node.shape),
        };
        let operands = node.operands.iter().map(operand).collect::<Result<_>>()?;
        let array = self.graph.folded.fold(self.shared, &node.kind, node.dtype, operands)?;
        self.constant(array).map(Some)
    }

    /// `0, 1, …, len - 1`.
    pub(super) fn counting(&mut self, dtype: DType, len: usize) -> Result<View> {
        let shape = Shape::new(&[len])?;
        if len > FOLDED_BYTES {
            // A long count is not kept, but made of two short ones at each run.
            let width = 1 << (len.ilog2() / 2);
            let (rows, columns) =
                (self.iota(DType::I64, len.div_ceil(width), 0, 2)?, self.iota(DType::I64, width, 1, 2)?);
            let starts = self.map_with(Op::Mul, &rows, width as u64)?;
            let table = self.map(Op::Add, &[&starts, &columns])?;
            let line = self.reshape(&table, &[table.layout.shape().count()])?;
            let line = self.narrow(&line, 0, 0, len)?;
            return self.convert(&line, dtype);
        }
        let node = match self.counts.get(&len) {
            Some(&node) => node,
            None => {
                let counting =
                    eager::apply(&Primitive::Iota { dtype: DType::I64, len }, Default::default())?.remove(0);
                self.constant(counting.into_dense()?.into_array()?)?
            }
        };
        self.counts.insert(len, node);
        self.elementwise(Op::Convert(dtype), &[self.graph.whole(node)], &ArrayType { dtype, shape })
    }
}

/// `1 / divisor` for a float that is a power of two, if that is one too.
fn exact_reciprocal(divisor: Scalar) -> Option<Scalar> {
    let (value, dtype) = (divisor.to::<f64>(), divisor.dtype());
    let reciprocal = Scalar::from_f64(dtype, 1.0 / value);
    (dtype.is_float() && value.to_bits() << 12 == 0 && reciprocal.to::<f64>() * value == 1.0)
        .then_some(reciprocal)
}
