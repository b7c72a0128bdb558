//! Programs: flat lists of typed equations.

use abaca_scalar::{DType, Scalar};
use abaca_shape::Shape;
use smallvec::SmallVec;

use crate::Primitive;

/// The element type and shape of an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayType {
    /// The type of each element.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Shape,
}

/// The type of a variable.
///
/// A tuple is its fields side by side, and a sum is a tag beside the fields of every arm.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// An array whose shape is fixed.
    Array(ArrayType),
    /// A growable stack of frames, each a list of values: the tape of a loop of unknown length.
    Stack,
}

/// A variable: an index into its program's table of types. It is bound once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

/// An operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// An input, or the result of an earlier equation.
    Var(Var),
    /// An array of rank 0 with this element.
    Literal(Scalar),
}

/// One use of a primitive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Equation {
    /// What is computed.
    pub primitive: Primitive,
    /// What it reads.
    pub operands: SmallVec<[Atom; 3]>,
    /// The variables that it binds.
    pub results: SmallVec<[Var; 2]>,
}

/// A closed, well-typed function: all that it reads is an input or a literal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    pub(crate) types: Vec<Type>,
    pub(crate) inputs: Vec<Var>,
    pub(crate) equations: Vec<Equation>,
    pub(crate) outputs: Vec<Atom>,
}

impl Program {
    /// The variables that the arguments bind.
    pub fn inputs(&self) -> &[Var] {
        &self.inputs
    }

    /// The equations, each after those that it reads.
    pub fn equations(&self) -> &[Equation] {
        &self.equations
    }

    /// What the program returns.
    pub fn outputs(&self) -> &[Atom] {
        &self.outputs
    }

    /// The type of each variable, by its number.
    pub fn types(&self) -> &[Type] {
        &self.types
    }
}
