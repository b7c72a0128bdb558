//! Programs: flat lists of typed equations.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use abaca_scalar::{DType, Scalar};
use abaca_shape::Shape;
use rustc_hash::FxBuildHasher;

use crate::{Error, Primitive, Result};

/// How deep loops, branches and calls may nest.
pub const MAX_DEPTH: usize = 100;

/// How many equations a program may have, with a nested program counted at each of its uses.
pub const MAX_EQUATIONS: usize = 1 << 25;

/// The element type and shape of an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayType {
    /// The type of each element.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Shape,
}

impl ArrayType {
    /// An array of rank 0.
    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: Shape::scalar() }
    }

    /// The size of a dense array of this type.
    pub fn bytes(&self) -> usize {
        self.shape.count().saturating_mul(self.dtype.size())
    }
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

impl Type {
    /// The type of an array.
    ///
    /// # Errors
    /// If the shape has more elements than can be addressed.
    pub fn array(dtype: DType, extents: &[usize]) -> Result<Self> {
        Ok(Self::Array(ArrayType { dtype, shape: Shape::new(extents)? }))
    }

    /// The type of an array of rank 0.
    pub fn scalar(dtype: DType) -> Self {
        Self::Array(ArrayType::scalar(dtype))
    }

    /// The array's type, unless this is a stack.
    #[inline]
    pub fn as_array(&self) -> Option<&ArrayType> {
        match self {
            Self::Array(array) => Some(array),
            Self::Stack => None,
        }
    }

    /// Whether its values have derivatives. Integers and booleans have none.
    #[inline]
    pub fn is_differentiable(&self) -> bool {
        self.as_array().is_none_or(|array| array.dtype.is_float())
    }

    /// The type of `rows` such arrays along a new first axis.
    ///
    /// # Errors
    /// If this is a stack, or the result is too large.
    pub fn stacked(&self, rows: usize) -> Result<Self> {
        let array = self.as_array().ok_or_else(|| Error::invalid("stack", "only arrays have rows"))?;
        Self::array(array.dtype, &[&[rows], &array.shape[..]].concat())
    }

    /// The type of one row, if there is a first axis.
    pub fn row(&self) -> Option<Self> {
        let array = self.as_array()?;
        Self::array(array.dtype, array.shape.get(1..)?).ok()
    }
}

impl From<ArrayType> for Type {
    fn from(array: ArrayType) -> Self {
        Self::Array(array)
    }
}

/// A variable: an index into its program's table of types. It is bound once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

impl Var {
    /// Its position in tables that have an entry for each variable.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// An input, or the result of an earlier equation.
    Var(Var),
    /// An array of rank 0 with this element.
    Literal(Scalar),
}

impl Atom {
    /// The variable, unless this is a literal.
    #[inline]
    pub fn var(self) -> Option<Var> {
        match self {
            Self::Var(var) => Some(var),
            Self::Literal(_) => None,
        }
    }

    /// Its type, given each variable's.
    #[inline]
    pub fn type_in(self, types: &[Type]) -> Type {
        match self {
            Self::Var(var) => types[var.index()].clone(),
            Self::Literal(value) => Type::scalar(value.dtype()),
        }
    }

    /// Whether it is a variable that `marks` marks.
    #[inline]
    pub(crate) fn is_in(self, marks: &[bool]) -> bool {
        self.var().is_some_and(|var| marks[var.index()])
    }
}

impl From<Var> for Atom {
    fn from(var: Var) -> Self {
        Self::Var(var)
    }
}

/// One use of a primitive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Equation {
    /// What is computed.
    pub primitive: Primitive,
    /// What it reads.
    pub operands: crate::List<Atom>,
    /// The variables that it binds.
    pub results: crate::List<Var>,
}

impl Equation {
    /// The operands that are variables.
    pub fn reads(&self) -> impl DoubleEndedIterator<Item = Var> {
        self.operands.iter().filter_map(|operand| operand.var())
    }
}

/// A closed, well-typed function: all that it reads is an input or a literal.
///
/// Programs are equal when their structure is, and hashing one takes constant time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    hash: u64,
    depth: usize,
    size: usize,
    pub(crate) types: Vec<Type>,
    pub(crate) inputs: Vec<Var>,
    pub(crate) equations: Vec<Equation>,
    pub(crate) outputs: Vec<Atom>,
}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Program {
    /// A program from parts that are known to be well typed.
    pub(crate) fn assemble(
        types: Vec<Type>,
        inputs: Vec<Var>,
        equations: Vec<Equation>,
        outputs: Vec<Atom>,
    ) -> Result<Arc<Self>> {
        let (mut depth, mut size) = (0, equations.len());
        for nested in equations.iter().flat_map(|equation| equation.primitive.programs()) {
            depth = depth.max(nested.depth + 1);
            size = size.saturating_add(nested.size);
        }
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        if size > MAX_EQUATIONS {
            return Err(Error::TooLong);
        }
        let hash = FxBuildHasher.hash_one((&types, &inputs, &equations, &outputs));
        Ok(Arc::new(Self { hash, depth, size, types, inputs, equations, outputs }))
    }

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

    /// The type of an operand.
    pub fn type_of(&self, atom: impl Into<Atom>) -> Type {
        atom.into().type_in(&self.types)
    }

    /// The types of the arguments.
    pub fn input_types(&self) -> Vec<Type> {
        self.inputs.iter().map(|&input| self.type_of(input)).collect()
    }

    /// The types of what it returns.
    pub fn output_types(&self) -> Vec<Type> {
        self.outputs.iter().map(|&output| self.type_of(output)).collect()
    }

    /// How deep its loops, branches and calls nest: 0 if it has none.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The number of equations, with a nested program counted at each of its uses.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether it has such a primitive, however deep.
    pub fn holds(&self, is_it: &dyn Fn(&Primitive) -> bool) -> bool {
        let mut primitives = self.equations.iter().map(|equation| &equation.primitive);
        primitives.any(|primitive| {
            is_it(primitive) || primitive.programs().iter().any(|nested| nested.holds(is_it))
        })
    }
}
