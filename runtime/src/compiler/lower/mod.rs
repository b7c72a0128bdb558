//! From a program to a graph, with the simplifications that change no bit.
//!
//! Equal nodes are made once. A node goes in the outermost scope that has its operands, which hoists
//! what a loop does not change, but never out of a branch's arm and never if it can fail.
//!
//! For `scan(|y, x| y * exp(a) + transpose(x) * 1.0)`, `exp(a)` goes before the loop, the product by 1 is dropped, and the
//! transpose becomes the strides with which the sum reads its row. The body is then `t1 = mul y t0; t2 = add t1 x`.

mod affine;
mod arrays;
mod control;
mod deferred;
mod division;
mod elementwise;
mod halos;
mod intervals;
mod order;
mod parts;
mod products;
mod recompute;
mod reductions;
mod stored;
#[cfg(test)]
mod tests;
mod widen;

use abaca_program::{ArrayType, CallKind, Emit, List, Primitive, Program, Type, lower};
use abaca_scalar::{DType, Scalar};
use abaca_shape::{Layout, Run, Shape};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

pub(crate) use self::order::pad_order;
pub(super) use self::order::select;
use super::folded::Folded;
use super::graph::{Graph, Kind, Node, NodeId, ScopeId, View};
use crate::{Array, Error, Result};

/// To copy no more than this part of an array costs little beside what keeping all of it may.
const COPIED_PART: usize = 16;

#[derive(Default)]
struct Lowering<'a> {
    /// What other plans have folded.
    shared: &'a [&'a Folded],
    graph: Graph,
    made: FxHashMap<Node, NodeId>,
    /// The node of `0, 1, …` for each length.
    counts: FxHashMap<usize, NodeId>,
    /// Those nodes and their conversions, each of whose elements is its own offset.
    counters: FxHashSet<NodeId>,
    /// Those of the nodes of integers that are narrower than their types'.
    intervals: FxHashMap<NodeId, intervals::Interval>,
    /// For each remainder that may be negative, its dividend and its positive divisor.
    remainders: FxHashMap<View, (View, Scalar)>,
    /// The nodes that are cheap to recompute and have a reader.
    read: FxHashSet<NodeId>,
    /// Each product that is another's transpose, with that view of the other.
    duplicates: Vec<(NodeId, View)>,
    shifts: FxHashMap<NodeId, halos::Shifted>,
    /// For each map that picks its columns from several arrays, the assembly that it stands for.
    woven: FxHashMap<NodeId, NodeId>,
    /// The constants that those select by.
    masks: FxHashMap<(u16, usize), NodeId>,
    /// The number of each kind of frame.
    layouts: FxHashMap<List<Type>, u32>,
    /// Whether the rows of a scan are being turned into lanes, which is done once.
    is_widening: bool,
    scope: ScopeId,
    /// The outermost scope that nodes may be hoisted to.
    floor: ScopeId,
}

/// The graph of `program`, whose first inputs are `constants`.
pub fn graph(program: &Program, constants: Vec<Array>, shared: &[&Folded]) -> Result<Graph> {
    let (fixed, mut lowering) = (constants.len(), Lowering { shared, ..Lowering::default() });
    for constant in constants {
        let constant = if constant.layout().is_contiguous() {
            constant.into_contiguous()
        } else {
            lowering.graph.folded.fold(shared, &Kind::Copy, constant.dtype(), vec![constant])
        };
        lowering.graph.constants.push(constant?);
    }
    let kind = |i: usize| i.checked_sub(fixed).map_or(Kind::Constant(i), Kind::Argument);
    let inputs =
        program.input_types().iter().enumerate().map(|(i, ty)| lowering.given(kind(i), ty)).collect();
    let outputs = program.eval(&mut lowering, inputs)?;
    for output in outputs {
        let dense = lowering.dense(output)?;
        lowering.graph.outputs.push(dense.node);
    }
    lowering.merge_duplicates();
    lowering.merge_halos()?;
    lowering.read_in_assemblies();
    Ok(lowering.graph)
}

impl Lowering<'_> {
    /// Adds a node to the current scope, even if there is an equal one.
    fn push(&mut self, kind: Kind, operands: SmallVec<[View; 2]>, dtype: DType, shape: Shape) -> NodeId {
        self.graph.nodes.push(Node { kind, operands, dtype, shape, scope: self.scope });
        self.graph.nodes.len() - 1
    }

    /// Adds a node that has no operands.
    fn given(&mut self, kind: Kind, ty: &Type) -> View {
        let ArrayType { dtype, shape } = ty.as_array().cloned().unwrap_or(ArrayType::scalar(DType::U64));
        let node = self.push(kind, SmallVec::new(), dtype, shape);
        if *ty == Type::Stack {
            self.graph.stacks.insert(node);
        }
        self.graph.whole(node)
    }

    /// Finds or adds a node.
    fn node(
        &mut self,
        kind: Kind,
        operands: SmallVec<[View; 2]>,
        dtype: DType,
        shape: Shape,
    ) -> Result<NodeId> {
        let scope = match kind {
            Kind::Literal(_) | Kind::Constant(_) => 0,
            Kind::Gather(bounds, _) | Kind::Scatter(bounds, ..) if bounds.can_fail() => self.scope,
            Kind::GatherScatter(bounds, _) if bounds.iter().any(|bounds| bounds.can_fail()) => self.scope,
            Kind::Matrix(op) if op.can_fail() => self.scope,
            _ => operands.iter().map(|view| self.graph.nodes[view.node].scope).fold(self.floor, usize::max),
        };
        let node = Node { kind, operands, dtype, shape, scope };
        if let Some(&old) = self.made.get(&node) {
            return Ok(old);
        }
        let id = match self.folded(&node)? {
            Some(constant) => constant,
            None => {
                let own = self.with_own_copies(&node);
                self.graph.nodes.push(own);
                self.infer_interval(self.graph.nodes.len() - 1, &node);
                self.graph.nodes.len() - 1
            }
        };
        self.made.insert(node, id);
        Ok(id)
    }

    fn constant(&mut self, array: Array) -> Result<NodeId> {
        let ArrayType { dtype, shape } = array.ty();
        self.graph.constants.push(array);
        self.node(Kind::Constant(self.graph.constants.len() - 1), SmallVec::new(), dtype, shape)
    }

    /// The same elements as all of some node, which is a copy if it must be.
    fn dense(&mut self, view: View) -> Result<View> {
        if self.graph.is_whole(&view) {
            return Ok(view);
        }
        let (dtype, shape) = (self.graph.dtype(&view), view.layout.shape().clone());
        let node = self.node(Kind::Copy, smallvec![view], dtype, shape.clone())?;
        Ok(View { node, layout: Layout::contiguous(shape) })
    }

    fn filled(&mut self, value: Scalar, shape: &Shape) -> Result<View> {
        let node = self.node(Kind::Literal(value), SmallVec::new(), value.dtype(), Shape::scalar())?;
        Ok(View { node, layout: Layout::contiguous(Shape::scalar()).broadcast(shape)? })
    }

    /// Lowers a primitive that has one result, of type `result`.
    fn array(&mut self, primitive: &Primitive, operands: &[View], result: &ArrayType) -> Result<View> {
        let ArrayType { dtype, shape } = result;
        if shape.count() == 0 {
            return self.filled(Scalar::zero(*dtype), shape);
        }
        let layout = match primitive {
            Primitive::Broadcast(_) => operands[0].layout.broadcast(shape)?,
            Primitive::Transpose(axes) => {
                return self.transposed_product(View {
                    node: operands[0].node,
                    layout: operands[0].layout.transpose(axes)?,
                });
            }
            Primitive::Slice(runs) => return self.sliced(&operands[0], runs),
            &Primitive::Windows { axis, size, step, dilation } => {
                operands[0].layout.windows(axis, size, step, dilation)?
            }
            Primitive::Reshape(_) => return self.reshaped(&operands[0], shape),
            &Primitive::Map(op) => return self.elementwise(op, operands, result),
            &Primitive::Iota { len, .. } => {
                let count = self.counting(*dtype, len)?;
                let is_exact = dtype.is_integer() && len as u64 - 1 <= Scalar::highest(*dtype).word();
                self.counters.extend(is_exact.then_some(count.node));
                return Ok(count);
            }
            &Primitive::Concat(axis) => return self.joined(operands, axis, result),
            Primitive::Pad(paddings) => {
                return match pad_order(&operands[0].layout, paddings) {
                    Some(order) => lower::pad_in_order(self, [&operands[0], &operands[1]], paddings, &order),
                    None => {
                        let pieces = arrays::padded(&operands[0], &operands[1], paddings, shape)?;
                        let padded = self.assembled(pieces, result)?;
                        self.note_pad(&padded, [&operands[0], &operands[1]], paddings);
                        Ok(padded)
                    }
                };
            }
            Primitive::Reduce { reduction, axes } => {
                return self.reduced(*reduction, &operands[0], axes, result);
            }
            &Primitive::Dot { batch, inner } => {
                return self.product(&operands[0], &operands[1], batch, inner, result);
            }
            Primitive::Conv(axes) => return self.convolved(axes, &operands[0], &operands[1], result),
            &Primitive::Gather { axis, .. } => {
                match self.strided(&operands[0].layout, &operands[1..], axis, shape) {
                    Some(layout) => layout,
                    None => return self.indexed(primitive, operands, result),
                }
            }
            &Primitive::Scatter { axis, combine, .. } => {
                let assembly = self.boxed(operands, axis, combine, result)?;
                return assembly.map_or_else(|| self.indexed(primitive, operands, result), Ok);
            }
            _ => return self.indexed(primitive, operands, result),
        };
        Ok(View { node: operands[0].node, layout })
    }

    /// A small slice of an array that is updated again and again is copied at once. As a view, which a gradient
    /// reads much later, it would keep each version of the array.
    fn sliced(&mut self, view: &View, runs: &[Run]) -> Result<View> {
        let (slice, source) =
            (View { node: view.node, layout: view.layout.slice(runs)? }, &self.graph.nodes[view.node]);
        if let Some(piece) = self.in_piece(&slice) {
            return Ok(piece);
        }
        let is_version =
            matches!(source.kind, Kind::Scatter(..) | Kind::GatherScatter(..)) && source.scope == self.scope;
        if is_version && slice.layout.shape().count() <= source.shape.count() / COPIED_PART {
            self.dense(slice)
        } else {
            Ok(slice)
        }
    }

    fn reshaped(&mut self, view: &View, shape: &Shape) -> Result<View> {
        Ok(match view.layout.reshape(shape) {
            Some(layout) => View { node: view.node, layout },
            None => View { node: self.dense(view.clone())?.node, layout: Layout::contiguous(shape.clone()) },
        })
    }
}

impl Emit for Lowering<'_> {
    type Value = View;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, operands: List<View>) -> Result<List<View>> {
        let types = primitive.infer(&operands.iter().map(|view| self.type_of(view)).collect::<List<_>>())?;
        match primitive {
            // An arm shares no node with its surroundings, so a recomputation stays one.
            Primitive::Call { body, kind: CallKind::Checkpoint } => {
                let first = self.literal(0i64.into())?;
                self.branch(first, std::slice::from_ref(body), &operands, &types)
            }
            Primitive::Call { kind: CallKind::Attention(_), .. } => self.host(primitive, operands, &types),
            Primitive::Call { body, .. } => Ok(body.eval(self, operands.into_vec())?.into()),
            Primitive::Cond(arms) => self.cond(arms, &operands, &types),
            Primitive::While { condition, body, constants } => {
                self.repeat_while(condition, body, *constants, &operands)
            }
            &Primitive::Scan { ref body, length, constants, carries, reverse } => {
                self.scan(body, (length, reverse), (constants, carries), &operands, &types)
            }
            Primitive::StopGradient => Ok(operands),
            Primitive::Foreign(_)
            | Primitive::EmptyStack
            | Primitive::Push
            | Primitive::Pop(_)
            | Primitive::AddStacks => self.host(primitive, operands, &types),
            _ => {
                let result = types[0].as_array().expect("the other primitives give one array");
                Ok([self.array(primitive, &operands, result)?].into())
            }
        }
    }

    fn literal(&mut self, value: Scalar) -> Result<View> {
        self.filled(value, &Shape::scalar())
    }

    fn type_of(&self, view: &View) -> Type {
        if self.graph.stacks.contains(&view.node) {
            return Type::Stack;
        }
        ArrayType { dtype: self.graph.dtype(view), shape: view.layout.shape().clone() }.into()
    }
}
