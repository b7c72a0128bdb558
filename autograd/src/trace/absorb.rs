//! Lists what a recorded function's results reach as the equations of a program.
//!
//! Whatever was made after the recording opened is absorbed: expressions, and the nodes that other threads
//! taped meanwhile. Older tensors are captured, in depth-first order from the results. That order decides
//! the order of cotangents, and does not depend on which thread came first.

use std::sync::Arc;

use abaca_program::{Atom, Builder, List, Primitive, Type};
use abaca_scalar::{DType, Scalar};
use abaca_shape::Layout;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::any::Base;
use super::expression::{Source, borrowers_of};
use super::{AnyTensor, Level};
use crate::{Error, Result, Value};

/// The tensors from outside that recorded functions read.
#[derive(Default)]
pub(super) struct Captures {
    pub tensors: Vec<AnyTensor>,
    positions: FxHashMap<Identity, usize>,
}

/// What makes two tensors the same one. A captured tensor is held, so its address is not used again.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// The address of a node or an expression, and one of its results.
    Result(usize, u32),
    Data(usize, DType, Layout),
}

impl Captures {
    fn position(&mut self, tensor: AnyTensor) -> usize {
        let identity = match (origin(&tensor), &tensor.base) {
            (Some((address, result)), _) => Some(Identity::Result(address, result)),
            (None, Base::Data(Value::Array(array))) => {
                array.address().map(|address| Identity::Data(address, array.dtype(), array.layout().clone()))
            }
            _ => None,
        };
        let next = self.tensors.len();
        let position = identity.map_or(next, |identity| *self.positions.entry(identity).or_insert(next));
        self.tensors.extend((position == next).then_some(tensor));
        position
    }
}

/// The address of the node or expression that made a tensor, and which of its results the tensor is.
fn origin(tensor: &AnyTensor) -> Option<(usize, u32)> {
    match (tensor.tracks.last(), &tensor.base) {
        (Some(track), _) => Some((track.node.as_ptr().addr(), track.result)),
        (None, Base::Expression(expression, result)) => Some((Arc::as_ptr(expression).addr(), *result)),
        _ => None,
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Literal(Scalar),
    /// A position among the arguments and then the captured tensors.
    Input(usize),
    /// An index into [`Walk::equations`], and one of that equation's results.
    Result(usize, u32),
}

struct Equation {
    /// It comes after all that were made before this time.
    time: Level,
    primitive: Primitive,
    operands: List<Operand>,
}

enum Visit {
    Tensor(AnyTensor),
    /// The operands of the equation that made a tensor have been visited.
    Finish(AnyTensor, Level, Primitive, usize),
}

struct Walk<'a> {
    level: Level,
    arguments: usize,
    captures: &'a mut Captures,
    equations: Vec<Equation>,
    /// Each listed equation by its origin's address, which holding one of its results reserves.
    listed: FxHashMap<usize, (usize, AnyTensor)>,
    pending: Vec<Visit>,
    /// What each visited tensor came to, until its reader takes it.
    found: Vec<Operand>,
}

/// The program of the recording at `level`, which has made about so many `expressions`. Its inputs are the arguments and
/// then all of `captures`.
pub(super) fn absorb(
    level: Level,
    arguments: &[Type],
    outputs: Vec<AnyTensor>,
    captures: &mut Captures,
    expressions: usize,
) -> Result<(Builder, Vec<Atom>)> {
    // Growing the lists would take much of a short function's time.
    let room = (expressions + outputs.len()).min(256);
    let mut walk = Walk {
        level,
        arguments: arguments.len(),
        captures,
        equations: Vec::with_capacity(room),
        listed: FxHashMap::with_capacity_and_hasher(room, FxBuildHasher),
        pending: Vec::with_capacity(room),
        found: Vec::with_capacity(room),
    };
    walk.pending.extend(outputs.into_iter().rev().map(Visit::Tensor));
    while let Some(visit) = walk.pending.pop() {
        match visit {
            Visit::Tensor(tensor) => walk.visit(tensor)?,
            Visit::Finish(tensor, time, primitive, operands) => {
                walk.finish(tensor, time, primitive, operands)
            }
        }
    }
    let Walk { captures, mut equations, found, .. } = walk;
    let mut builder = Builder::new();
    let types = arguments.iter().cloned().chain(captures.tensors.iter().map(AnyTensor::ty));
    let inputs: Vec<_> = types.map(|ty| builder.input(ty)).collect();
    let mut results: Vec<_> = equations.iter().map(|_| List::new()).collect();
    let atom = |operand: &Operand, results: &[List<Atom>]| match *operand {
        Operand::Literal(value) => Atom::Literal(value),
        Operand::Input(position) => inputs[position],
        Operand::Result(equation, result) => results[equation][result as usize],
    };
    // The order in which the function made them frees memory as early as eager code would.
    let mut order: Vec<_> = equations.iter().map(|equation| equation.time).zip(0..).collect();
    order.sort_unstable();
    for (_, index) in order {
        let Equation { primitive, operands, .. } = &mut equations[index];
        let primitive = std::mem::replace(primitive, Primitive::StopGradient);
        let operands: List<_> = operands.iter().map(|operand| atom(operand, &results)).collect();
        results[index] = builder.apply(primitive, &operands)?;
    }
    Ok((builder, found.iter().map(|output| atom(output, &results)).collect()))
}

impl Walk<'_> {
    fn visit(&mut self, mut tensor: AnyTensor) -> Result<()> {
        let borrower = tensor.borrowers().iter().find(|recording| recording.level == self.level);
        if let Some(construct) = borrower.and_then(|recording| recording.repeats) {
            return Err(Error::BorrowedGenerator { construct });
        }
        if let Some(deferred) = tensor.deferred()
            && (deferred.computed().is_some() || deferred.level > self.level)
        {
            let borrowers = borrowers_of(std::slice::from_ref(&tensor));
            tensor = tensor.forced()?.borrowed_by(borrowers);
        }
        let tensor = tensor.below(self.level);
        if let Some((address, result)) = origin(&tensor)
            && let Some(&(equation, _)) = self.listed.get(&address)
        {
            self.found.push(Operand::Result(equation, result));
            return Ok(());
        }
        let (time, source) = match (tensor.tracks.last(), &tensor.base) {
            (Some(track), _) => match track.node.equation().filter(|_| track.node.born > self.level) {
                Some((primitive, operands)) => (track.node.born, Source::Equation(primitive, operands)),
                None => return self.capture(tensor),
            },
            (None, Base::Literal(array)) => {
                self.found.push(Operand::Literal(array.item()?));
                return Ok(());
            }
            (None, Base::Expression(expression, _)) if expression.born > self.level => {
                let mut source = expression.source();
                let source = match *source {
                    _ if expression.level > self.level => return Err(Error::Escaped),
                    // Nothing else can use it, and letting go frees what the function's results hold.
                    Source::Equation(..) if expression.level == self.level => {
                        std::mem::replace(&mut *source, Source::Spent)
                    }
                    _ => source.clone(),
                };
                (expression.born, source)
            }
            _ => return self.capture(tensor),
        };
        match source {
            Source::Argument(number) if tensor.level() == self.level => {
                self.found.push(Operand::Input(number))
            }
            Source::Equation(primitive, operands) => {
                self.pending.push(Visit::Finish(tensor, time, primitive, operands.len()));
                self.pending.extend(operands.into_iter().rev().map(Visit::Tensor));
            }
            Source::Drawn(inner, _) if inner.level() == self.level => self.pending.push(Visit::Tensor(inner)),
            // Captured whole, it takes its borrowers to the recordings around this one.
            Source::Drawn(..) => return self.capture(tensor),
            // Another thread has just computed it.
            Source::Spent if tensor.deferred().is_some() => self.pending.push(Visit::Tensor(tensor)),
            Source::Argument(_) | Source::Spent => return Err(Error::Escaped),
        }
        Ok(())
    }

    fn capture(&mut self, tensor: AnyTensor) -> Result<()> {
        self.found.push(Operand::Input(self.arguments + self.captures.position(tensor)));
        Ok(())
    }

    fn finish(&mut self, tensor: AnyTensor, born: Level, primitive: Primitive, operands: usize) {
        let operands: List<_> = self.found.drain(self.found.len() - operands..).collect();
        // A deferred operand that has been computed since is younger than its reader.
        let time = operands.iter().fold(born, |time, operand| match *operand {
            Operand::Result(equation, _) => time.max(self.equations[equation].time),
            _ => time,
        });
        let (address, result) = origin(&tensor).expect("a node or an expression made it");
        self.found.push(Operand::Result(self.equations.len(), result));
        self.listed.insert(address, (self.equations.len(), tensor));
        self.equations.push(Equation { time, primitive, operands });
    }
}
