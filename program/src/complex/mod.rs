//! Complex arrays, as pairs of real ones. A program never holds a complex type, so it fuses, batches and differentiates as any
//! other. The gradient of a real function by `x + iy` is therefore `∂/∂x + i ∂/∂y`.
//!
//! | File | What it holds |
//! | --- | --- |
//! | here | [`Complexes`], which gives each primitive its meaning on pairs |
//! | `elementary` | quotients, magnitudes and the elementary functions |
//! | `matrices` | factorisations and solves |
//! | `fourier` | Fourier transforms of every length |

mod elementary;
pub mod fourier;
mod matrices;

use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::{Axes, Bounds, Run};

pub use self::elementary::hypot;
use crate::error::ensure;
use crate::lower::{associative_scan, reduce_with, stack, take_along_axis};
use crate::{Atom, Builder, CallKind, Emit, Error, List, Primitive, Reduction, Result, Type};

/// An array that may be complex. Its parts have one type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number {
    /// The real parts, or all of an array that is not complex.
    pub re: Atom,
    /// The imaginary parts.
    pub im: Option<Atom>,
}

impl From<Atom> for Number {
    fn from(re: Atom) -> Self {
        Self { re, im: None }
    }
}

impl From<[Atom; 2]> for Number {
    fn from([re, im]: [Atom; 2]) -> Self {
        Self { re, im: Some(im) }
    }
}

/// Emits primitives on [`Number`]s, whose type is that of their parts. So a lowering or a program that is right for complex
/// numbers as it stands needs no second form. On real operands it emits just the primitive.
pub struct Complexes<'b>(pub &'b mut Builder);

impl Complexes<'_> {
    /// The real parts and the imaginary ones, which are zeros if it is real.
    ///
    /// # Errors
    /// If the program is too long.
    pub fn parts(&mut self, z: Number) -> Result<[Atom; 2]> {
        Ok([z.re, z.im.map_or_else(|| self.0.zeros(&self.0.type_of(&z.re)), Ok)?])
    }

    /// The parts along a last axis, as files and other libraries hold them.
    ///
    /// # Errors
    /// If that has too many elements.
    pub fn interleaved(&mut self, z: Number) -> Result<Atom> {
        let (parts, rank) = (self.parts(z)?, self.shape(&z).rank());
        stack(self.0, &parts, rank)
    }

    /// Undoes [`interleaved`](Self::interleaved), at no cost if that made it.
    ///
    /// # Errors
    /// If the last axis does not have two elements.
    pub fn deinterleaved(&mut self, both: Atom) -> Result<Number> {
        let shape = self.0.shape(&both);
        let Some((2, rest)) = shape.split_last() else {
            return Err(Error::invalid("complex", format_args!("shape {shape} does not end with 2")));
        };
        let Number { re, im } = self.unstacked(both, rest.len())?;
        let e = &mut self.0.forwarding();
        Ok([e.reshape(&re, rest)?, e.reshape(&im.unwrap_or(re), rest)?].into())
    }

    /// The two halves of an axis, as the parts.
    pub(crate) fn unstacked(&mut self, both: Atom, axis: usize) -> Result<Number> {
        let len = self.0.extent("complex", &both, axis)? / 2;
        let mut half = |start| self.0.forwarding().slice_axis(&both, axis, Run { start, len, step: 1 });
        Ok([half(0)?, half(len)?].into())
    }

    /// Applies a primitive to the real parts and to the imaginary ones of the operands that `carries` picks.
    fn partwise(
        &mut self,
        primitive: &Primitive,
        operands: &[Number],
        carries: impl Fn(usize) -> bool,
    ) -> Result<Number> {
        let mut sides = [List::new(), List::new()];
        for (position, &z) in operands.iter().enumerate() {
            ensure!(types: carries(position) || z.im.is_none(), primitive.name(), "operand {position} must be real");
            let parts = if carries(position) { self.parts(z)? } else { [z.re; 2] };
            sides.iter_mut().zip(parts).for_each(|(side, part)| side.push(part));
        }
        let [re, im] = sides.map(|side| self.0.apply(primitive.clone(), &side));
        Ok([re?[0], im?[0]].into())
    }

    /// A product that is linear in each of two operands.
    fn bilinear(&mut self, primitive: &Primitive, x: Number, y: Number) -> Result<Number> {
        let (Some(b), Some(d)) = (x.im, y.im) else {
            return self.partwise(primitive, &[x, y], |position| [x, y][position].im.is_some());
        };
        let mut pair = |op: Op, terms: [[Atom; 2]; 2]| {
            let [left, right] = terms.map(|factors| self.0.apply(primitive.clone(), &factors));
            self.0.map(op, &[&left?[0], &right?[0]])
        };
        Ok([pair(Op::Sub, [[x.re, y.re], [b, d]])?, pair(Op::Add, [[x.re, d], [b, y.re]])?].into())
    }

    fn elementwise(&mut self, op: Op, operands: &[Number]) -> Result<Number> {
        let primitive = &Primitive::Map(op);
        match (op, operands) {
            (Op::Add | Op::Sub | Op::Neg, _) => self.partwise(primitive, operands, |_| true),
            (Op::Convert(to), _) if to.is_float() => self.partwise(primitive, operands, |_| true),
            (Op::Convert(DType::Bool), [z]) => self.map_with(Op::Ne, z, 0.0),
            (Op::Convert(_), [z]) => self.0.map(op, &[&z.re]).map(Number::from),
            (Op::Select, _) => self.partwise(primitive, operands, |position| position > 0),
            (Op::Mul | Op::StrongMul, &[x, y]) => self.bilinear(primitive, x, y),
            (Op::MulAdd, [x, y, z]) => {
                let product = self.map(Op::Mul, &[x, y])?;
                self.map(Op::Add, &[&product, z])
            }
            (Op::Div | Op::StrongDiv, [_, Number { im: None, .. }]) => {
                self.partwise(primitive, operands, |position| position == 0)
            }
            (Op::Min | Op::Max, [x, y]) => {
                let is_less = self.map(Op::Lt, &if op == Op::Min { [x, y] } else { [y, x] })?;
                self.map(Op::Select, &[&is_less, x, y])
            }
            (_, &[x, y]) => {
                let (x, y) = (self.parts(x)?, self.parts(y)?);
                elementary::binary(self.0, op, x, y)
            }
            (_, &[z]) => {
                let z = self.parts(z)?;
                elementary::unary(self.0, op, z)
            }
            _ => Err(unsupported(op.name())),
        }
    }

    fn array(&mut self, primitive: &Primitive, operands: &[Number]) -> Result<Number> {
        use Primitive::*;
        let combined = |monoid: Monoid| {
            move |e: &mut Self, p: Vec<Number>, q: Vec<Number>| Ok(vec![e.map(monoid.op(), &[&p[0], &q[0]])?])
        };
        match (primitive, operands) {
            (&Map(op), _) => self.elementwise(op, operands),
            (Dot { .. } | Conv(_), &[x, y]) => self.bilinear(primitive, x, y),
            (&Matrix(op), _) => self.matrix(op, operands),
            (Gather { .. }, _) => self.partwise(primitive, operands, |position| position == 0),
            (Scatter { combine: None | Some(Monoid::Sum), .. }, _) => {
                self.partwise(primitive, operands, |position| position < 2)
            }
            (
                Reduce { reduction: Reduction::Fold(Monoid::Sum), .. }
                | Cumulative { monoid: Monoid::Sum, .. },
                _,
            )
            | (Concat(_) | Pad(_) | Call { kind: CallKind::Opaque { .. }, .. }, _) => {
                self.partwise(primitive, operands, |_| true)
            }
            (&Reduce { reduction: Reduction::Fold(monoid), ref axes }, [z]) => {
                let seed = [self.literal(monoid.identity(self.dtype(z)))?];
                let seed = (self.shape(z).count() == 0).then_some(&seed[..]);
                Ok(reduce_with(self, &[*z], seed, axes, &mut combined(monoid))?[0])
            }
            (&Cumulative { monoid, axis }, [z]) => {
                Ok(associative_scan(self, &[*z], axis, &mut combined(monoid))?[0])
            }
            (Argsort(_), keys) => {
                let keys: Vec<_> = keys.iter().flat_map(|key| [Some(key.re), key.im]).flatten().collect();
                Ok(self.0.apply(primitive.clone(), &keys)?[0].into())
            }
            (&Sort(axis), [z]) => {
                let order = self.one(Argsort(axis), &[z])?;
                take_along_axis(self, z, &order, axis, Bounds::Clamp)
            }
            _ if primitive.is_view() => self.partwise(primitive, operands, |_| true),
            _ => Err(unsupported(primitive.name())),
        }
    }
}

fn unsupported(operation: &str) -> Error {
    Error::invalid(operation, "it does not take complex numbers")
}

impl Emit for Complexes<'_> {
    type Value = Number;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, operands: List<Number>) -> Result<List<Number>> {
        match primitive {
            _ if operands.iter().all(|z| z.im.is_none()) => {
                let operands: List<_> = operands.iter().map(|z| z.re).collect();
                Ok(self.0.apply(primitive.clone(), &operands)?.into_iter().map(Number::from).collect())
            }
            // A rule of its own is for real operands.
            Primitive::Call { body, kind } if !matches!(kind, CallKind::Opaque { .. }) => {
                Ok(body.eval(self, operands.into_vec())?.into())
            }
            _ => Ok([self.array(primitive, &operands)?].into()),
        }
    }

    fn literal(&mut self, value: Scalar) -> Result<Number> {
        Ok(Atom::Literal(value).into())
    }

    fn type_of(&self, z: &Number) -> Type {
        self.0.type_of(&z.re)
    }

    fn conjugate(&mut self, z: &Number) -> Result<Number> {
        Ok(Number { im: z.im.map(|im| self.0.map(Op::Neg, &[&im])).transpose()?, ..*z })
    }

    fn real(&self, z: &Number) -> Option<Number> {
        z.im.map(|_| z.re.into())
    }
}

/// A shape with other extents in place of its last `count`.
fn ending(shape: &[usize], count: usize, last: &[usize]) -> Axes {
    shape[..shape.len() - count].iter().chain(last).copied().collect()
}
