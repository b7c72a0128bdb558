//! Loops, branches and what is left to the host.

use std::sync::Arc;

use abaca_program::{Atom, Emit, List, Primitive, Program, Type};
use abaca_scalar::{DType, Op};
use abaca_shape::{Axes, Layout, Shape};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::Lowering;
use super::order::select;
use crate::Result;
use crate::compiler::graph::{Control, Flow, Kind, NodeId, ScopeId, View};

impl Lowering<'_> {
    pub(super) fn host(
        &mut self,
        primitive: &Primitive,
        operands: List<View>,
        types: &[Type],
    ) -> Result<List<View>> {
        let frame: List<_> = match primitive {
            Primitive::Push => operands[1..].iter().map(|view| self.type_of(view)).collect(),
            Primitive::Pop(types) => types.iter().cloned().collect(),
            _ => List::new(),
        };
        let layouts = &mut self.graph.layouts;
        let layout = *self.layouts.entry(frame).or_insert_with_key(|frame| {
            layouts.push(frame[..].into());
            layouts.len() as u32 - 1
        });
        // Attention reads its operands where they lie, so a causal mask stays a view of one row.
        let is_strided = matches!(primitive, Primitive::Call { .. });
        let operand = |view| if is_strided { Ok(view) } else { self.dense(view) };
        let operands = operands.into_iter().map(operand).collect::<Result<_>>()?;
        Ok(self.control(Flow::Host(primitive.clone(), layout), operands, Vec::new(), types))
    }

    pub(super) fn cond(
        &mut self,
        arms: &[Arc<Program>],
        operands: &[View],
        types: &[Type],
    ) -> Result<List<View>> {
        let (mut index, last) = (operands[0].clone(), arms.len() as i64 - 1);
        if self.graph.dtype(&index) == DType::U64 {
            index = self.map_with(Op::Min, &index, last)?;
        }
        let index = self.convert(&index, DType::I64)?;
        match self.graph.literal(&index) {
            Some(known) => {
                Ok(arms[known.to::<i64>().clamp(0, last) as usize].eval(self, operands[1..].to_vec())?.into())
            }
            None => self.branch(index, arms, &operands[1..], types),
        }
    }

    pub(super) fn branch(
        &mut self,
        index: View,
        arms: &[Arc<Program>],
        operands: &[View],
        types: &[Type],
    ) -> Result<List<View>> {
        let (index, floor) = (self.dense(index)?, self.floor);
        let mut bodies = Vec::new();
        for arm in arms {
            bodies.push(self.body(|lowering| {
                lowering.floor = lowering.scope;
                arm.eval(lowering, operands.to_vec())
            })?);
            self.floor = floor;
        }
        Ok(self.control(Flow::Branch, vec![index], bodies, types))
    }

    pub(super) fn repeat_while(
        &mut self,
        condition: &Program,
        body: &Program,
        constants: usize,
        operands: &[View],
    ) -> Result<List<View>> {
        // The condition is one more carry, computed before the loop and at the end of each trip.
        let mut carries = operands[constants..].to_vec();
        carries.extend(condition.eval(self, operands.to_vec())?);
        let types: Vec<_> = carries.iter().map(|carry| self.type_of(carry)).collect();
        let count = carries.len();
        let mut results = self.repeat(carries, count, (None, false), &types, |lowering, parameters| {
            let arguments = |carries: &[View]| [&operands[..constants], carries].concat();
            let mut next = body.eval(lowering, arguments(&parameters[..count - 1]))?;
            next.extend(condition.eval(lowering, arguments(&next))?);
            Ok(next)
        })?;
        results.pop();
        Ok(results)
    }

    pub(super) fn scan(
        &mut self,
        body: &Arc<Program>,
        (length, reverse): (usize, bool),
        (constants, carries): (usize, usize),
        operands: &[View],
        types: &[Type],
    ) -> Result<List<View>> {
        let (fixed, moving) = operands.split_at(constants);
        if length == 0 {
            let stacked = types[carries..].iter().map(|ty| self.zeros(ty)).collect::<Result<Vec<_>>>()?;
            return Ok(moving[..carries].iter().cloned().chain(stacked).collect());
        }
        if carries == 0
            && let Some(results) = self.widened(body, length, constants, operands)?
        {
            return Ok(results);
        }
        if let Some(results) = self.deferred(body, (length, reverse), (constants, carries), operands)? {
            return Ok(results);
        }
        // A carry that the body passes on as it is has its first value throughout.
        let is_fixed = |i: usize| i < carries && body.outputs()[i] == Atom::Var(body.inputs()[constants + i]);
        let pick = |views: &[View]| -> Vec<View> {
            views
                .iter()
                .enumerate()
                .map(|(i, view)| if is_fixed(i) { &operands[constants + i] } else { view }.clone())
                .collect()
        };
        let mut known = Vec::new();
        let mut results =
            self.repeat(moving.to_vec(), carries, (Some(length), reverse), types, |lowering, parameters| {
                lowering.bound_parameters((body, length), carries, parameters, moving);
                let mut arguments = [fixed, &pick(parameters)].concat();
                // So has a row that is the same at every trip.
                for (row, rows) in arguments
                    .iter_mut()
                    .zip(operands)
                    .skip(constants + carries)
                    .filter(|(_, rows)| rows.layout.strides()[0] == 0)
                {
                    *row = View {
                        node: rows.node,
                        layout: select(&rows.layout, &(1..rows.layout.shape().rank()).collect::<Axes>())?,
                    };
                }
                let outputs = body.eval(lowering, arguments)?;
                // What every trip stacks alike, or stacks as it read it, need not be stored.
                let read: FxHashMap<_, _> = parameters.iter().zip(moving).skip(carries).collect();
                for (number, (output, ty)) in outputs.iter().zip(types).enumerate().skip(carries) {
                    if let Some(&rows) = read.get(output) {
                        known.push((number, rows.clone()));
                    } else if let Some(ty) = ty.as_array()
                        && lowering.graph.nodes[output.node].scope != lowering.scope
                    {
                        known.push((
                            number,
                            View { node: output.node, layout: output.layout.broadcast(&ty.shape)? },
                        ));
                    }
                }
                Ok(outputs)
            })?;
        known.into_iter().for_each(|(number, view)| results[number] = view);
        Ok(pick(&results).into())
    }

    fn repeat(
        &mut self,
        mut operands: Vec<View>,
        carries: usize,
        (trips, reverse): (Option<usize>, bool),
        types: &[Type],
        trip: impl FnOnce(&mut Self, &[View]) -> Result<Vec<View>>,
    ) -> Result<List<View>> {
        let mut parameters = Vec::new();
        let body = self.body(|lowering| {
            let mut views = Vec::new();
            for (i, operand) in operands.iter_mut().enumerate() {
                views.push(if i < carries {
                    lowering.given(Kind::Parameter(i), &lowering.type_of(operand))
                } else {
                    lowering.row(i, operand)?
                });
            }
            parameters = views.iter().map(|view| view.node).collect();
            trip(lowering, &views)
        })?;
        Ok(self.control(Flow::Loop { parameters, carries, trips, reverse }, operands, vec![body], types))
    }

    /// A scan's parameter for a row of `rows`, which becomes the view of where each row's span starts. The
    /// parameter is that span, so a strided row is read where it is.
    fn row(&mut self, number: usize, rows: &mut View) -> Result<View> {
        let row = select(&rows.layout, &(1..rows.layout.shape().rank()).collect::<Axes>())?;
        let (span, trips) = (row.span(), Shape::new(&rows.layout.shape()[..1])?);
        let extents = if row.is_contiguous() { &row.shape()[..] } else { &[span.len()] };
        let parameter = self.given(Kind::Parameter(number), &Type::array(self.graph.dtype(rows), extents)?);
        rows.layout =
            Layout::new(trips, &[if span.is_empty() { 0 } else { rows.layout.strides()[0] }], span.start)?;
        let offset = if span.is_empty() { 0 } else { row.offset() - span.start };
        Ok(View { node: parameter.node, layout: Layout::new(row.shape().clone(), row.strides(), offset)? })
    }

    /// Lowers a new scope, and gives each of its outputs a node of its own there.
    fn body(&mut self, lower: impl FnOnce(&mut Self) -> Result<Vec<View>>) -> Result<(ScopeId, Vec<NodeId>)> {
        self.graph.owners.push(0);
        let (outer, inner) = (self.scope, self.graph.owners.len());
        self.scope = inner;
        let mut taken = FxHashSet::default();
        let views = lower(self)?;
        let own = |mut view: View| {
            let node = &self.graph.nodes[view.node];
            if self.graph.is_whole(&view) {
                if node.scope == inner && !node.is_given() && taken.insert(view.node) {
                    return view.node;
                }
                view = self.graph.whole(view.node);
            }
            let (dtype, shape) = (node.dtype, view.layout.shape().clone());
            self.push(Kind::Copy, smallvec![view], dtype, shape)
        };
        let outputs = views.into_iter().map(own).collect();
        self.scope = outer;
        Ok((inner, outputs))
    }

    fn control(
        &mut self,
        flow: Flow,
        operands: Vec<View>,
        bodies: Vec<(ScopeId, Vec<NodeId>)>,
        types: &[Type],
    ) -> List<View> {
        let node = self.push(
            Kind::Control(self.graph.controls.len()),
            SmallVec::new(),
            DType::Bool,
            Shape::scalar(),
        );
        bodies.iter().for_each(|(scope, _)| self.graph.owners[scope - 1] = node);
        let views: List<_> =
            types.iter().enumerate().map(|(i, ty)| self.given(Kind::Result(node, i), ty)).collect();
        self.graph.controls.push(Control {
            flow,
            operands,
            results: views.iter().map(|view| view.node).collect(),
            bodies,
        });
        views
    }
}
