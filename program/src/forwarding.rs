//! Takes apart what has just been put together, by naming the part.

use abaca_scalar::Scalar;
use abaca_shape::Run;

use crate::{Atom, Builder, Emit, Equation, Error, List, Primitive, Result, Type};

/// A builder for which a slice that is one whole part of a concatenation is that part, and a reshape that undoes another is
/// that one's operand. It leaves what it skips as dead code.
pub struct Forwarding<'b>(&'b mut Builder);

impl Builder {
    /// Lends it as a [`Forwarding`].
    pub fn forwarding(&mut self) -> Forwarding<'_> {
        Forwarding(self)
    }

    /// The equation whose first result this is. Variables are mostly numbered in the order of their equations, and where they
    /// are not it may be missed.
    pub fn producer(&self, atom: Atom) -> Option<&Equation> {
        let var = atom.var()?;
        let is_earlier =
            |equation: &Equation| equation.results.first().is_none_or(|first| first.index() < var.index());
        self.equations
            .get(self.equations.partition_point(is_earlier))
            .filter(|equation| equation.results[0] == var)
    }

    fn forwarded(&self, primitive: &Primitive, operand: Atom) -> Option<Atom> {
        let Equation { primitive: made_by, operands, .. } = self.producer(operand)?;
        match (primitive, made_by) {
            (Primitive::Reshape(shape), Primitive::Reshape(_)) => {
                Some(operands[0]).filter(|x| self.shape(x) == *shape)
            }
            (Primitive::Slice(runs), &Primitive::Concat(axis)) => {
                let mut start = 0;
                operands.iter().copied().find(|part| {
                    let mut own: Vec<_> = self.shape(part).iter().map(|&len| Run::all(len)).collect();
                    (own[axis].start, start) = (start, start + own[axis].len);
                    own[..] == runs[..]
                })
            }
            _ => None,
        }
    }
}

impl Emit for Forwarding<'_> {
    type Value = Atom;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, operands: List<Atom>) -> Result<List<Atom>> {
        match operands[..] {
            [x] => self.0.forwarded(primitive, x),
            _ => None,
        }
        .map_or_else(|| self.0.emit(primitive, operands), |part| Ok([part].into()))
    }

    fn literal(&mut self, value: Scalar) -> Result<Atom> {
        self.0.literal(value)
    }

    fn type_of(&self, value: &Atom) -> Type {
        self.0.type_of(value)
    }
}
