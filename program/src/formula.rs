//! Elementwise formulas written with operators.

use std::cell::{OnceCell, RefCell};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use abaca_scalar::{DType, Op, Scalar};

use crate::{Atom, Builder, Emit, Error, Primitive, Result};

/// A builder on loan to [`Term`]s. It holds their first error back until the formula is done.
pub struct Formula {
    builder: RefCell<Builder>,
    error: OnceCell<Error>,
}

impl Builder {
    /// Adds the equations that `write` spells with terms.
    ///
    /// # Errors
    /// If the operands of one do not fit.
    pub fn formula<R>(&mut self, write: impl FnOnce(&Formula) -> R) -> Result<R> {
        let formula = Formula { builder: RefCell::new(std::mem::take(self)), error: OnceCell::new() };
        let result = write(&formula);
        *self = formula.builder.into_inner();
        formula.error.into_inner().map_or(Ok(result), Err)
    }
}

impl Formula {
    /// The term for an atom of the builder.
    pub fn term(&self, atom: Atom) -> Term<'_> {
        Term { formula: self, atom }
    }
}

/// An atom whose operators add equations. A number beside it takes its element type.
#[derive(Clone, Copy)]
pub struct Term<'f> {
    formula: &'f Formula,
    /// What the term stands for.
    pub atom: Atom,
}

/// A term, or a number that can become one.
pub trait Beside<'f>: Copy {
    /// Itself as a term, in the element type of `other`.
    fn beside(self, other: Term<'f>) -> Term<'f>;
}

impl<'f> Beside<'f> for Term<'f> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'f> Beside<'f> for f64 {
    fn beside(self, other: Term<'f>) -> Term<'f> {
        other.formula.term(Atom::Literal(Scalar::from_f64(other.dtype(), self)))
    }
}

impl<'f> Term<'f> {
    /// The type of its elements.
    pub fn dtype(self) -> DType {
        self.formula.builder.borrow().dtype(&self.atom)
    }

    /// A literal of this term's element type.
    pub fn number(self, value: f64) -> Self {
        value.beside(self)
    }

    fn emit(self, op: Op, operands: &[Atom]) -> Self {
        self.apply(Primitive::Map(op), operands)
    }

    fn apply(self, primitive: Primitive, operands: &[Atom]) -> Self {
        match self.formula.builder.borrow_mut().apply(primitive, operands) {
            Ok(results) => self.formula.term(results[0]),
            Err(error) => {
                self.formula.error.get_or_init(|| error);
                self
            }
        }
    }

    /// An operation on this term alone.
    pub fn map(self, op: Op) -> Self {
        self.emit(op, &[self.atom])
    }

    /// An operation on this term and another.
    pub fn zip(self, op: Op, other: impl Beside<'f>) -> Self {
        self.emit(op, &[self.atom, other.beside(self).atom])
    }

    /// The same value, with no derivative.
    pub fn constant(self) -> Self {
        self.apply(Primitive::StopGradient, &[self.atom])
    }

    /// The product, in which a zero wins.
    pub fn times(self, other: Self) -> Self {
        self.zip(if other.is_ordinary_number() { Op::Mul } else { Op::StrongMul }, other)
    }

    /// The quotient, in which a zero over anything, and anything over an infinity, is zero.
    pub fn over(self, other: Self) -> Self {
        self.zip(if other.is_ordinary_number() { Op::Div } else { Op::StrongDiv }, other)
    }

    fn is_ordinary_number(self) -> bool {
        matches!(self.atom, Atom::Literal(value) if value.to::<f64>().is_normal())
    }

    /// `self == other`.
    pub fn equals(self, other: impl Beside<'f>) -> Self {
        self.zip(Op::Eq, other)
    }

    /// `self < other`.
    pub fn below(self, other: impl Beside<'f>) -> Self {
        self.zip(Op::Lt, other)
    }

    /// `self > other`.
    pub fn above(self, other: impl Beside<'f>) -> Self {
        other.beside(self).below(self)
    }

    /// Where it is NaN.
    pub fn is_nan(self) -> Self {
        self.zip(Op::Ne, self)
    }

    /// `yes` where this term holds, and `no` elsewhere.
    pub fn select(self, yes: Self, no: impl Beside<'f>) -> Self {
        self.emit(Op::Select, &[self.atom, yes.atom, no.beside(yes).atom])
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'f, T: Beside<'f>> $trait<T> for Term<'f> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.zip(Op::$op, other)
            }
        }

        impl<'f> $trait<Term<'f>> for f64 {
            type Output = Term<'f>;
            fn $method(self, other: Term<'f>) -> Term<'f> {
                other.number(self).zip(Op::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(Op::Neg)
    }
}
