//! Builds a program one checked equation at a time.

use std::sync::Arc;

use abaca_scalar::Scalar;

use crate::error::ensure;
use crate::{Atom, Emit, Equation, Error, List, MAX_EQUATIONS, Primitive, Program, Result, Type, Var};

/// A program under construction. It infers each result's type, so what it finishes is well typed.
///
/// ```
/// use abaca_program::{Builder, Emit, Type};
/// use abaca_scalar::{DType, Op};
///
/// let mut builder = Builder::new();
/// let x = builder.input(Type::array(DType::F32, &[3])?);
/// let square = builder.map(Op::Mul, &[&x, &x])?;
/// let total = builder.sum(&square, &[0])?;
/// assert_eq!(builder.finish(&[total])?.output_types(), [Type::scalar(DType::F32)]);
/// # Ok::<(), abaca_program::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Builder {
    pub(crate) types: Vec<Type>,
    pub(crate) inputs: Vec<Var>,
    pub(crate) equations: Vec<Equation>,
}

impl Builder {
    /// A builder with no inputs or equations.
    pub fn new() -> Self {
        Self::default()
    }

    /// Builds a program whose inputs have these types and whose outputs `body` returns.
    ///
    /// # Errors
    /// Those of `body` and of [`Builder::finish`].
    pub fn build(
        inputs: &[Type],
        body: impl FnOnce(&mut Self, &[Atom]) -> Result<Vec<Atom>>,
    ) -> Result<Arc<Program>> {
        let mut builder = Self::new();
        let inputs: Vec<_> = inputs.iter().map(|ty| builder.input(ty.clone())).collect();
        let outputs = body(&mut builder, &inputs)?;
        builder.finish(&outputs)
    }

    /// Adds an input after the others. It may be called between equations.
    pub fn input(&mut self, ty: Type) -> Atom {
        let var = self.variable(ty);
        self.inputs.push(var);
        var.into()
    }

    /// Moves the first `count` inputs to the end.
    pub fn rotate_inputs(&mut self, count: usize) {
        let count = count.min(self.inputs.len());
        self.inputs.rotate_left(count);
    }

    /// A variable that nothing binds yet.
    pub(crate) fn variable(&mut self, ty: Type) -> Var {
        self.types.push(ty);
        Var(self.types.len() as u32 - 1)
    }

    /// Adds an equation and returns its results.
    ///
    /// # Errors
    /// If the operands do not fit the primitive.
    pub fn apply(&mut self, primitive: Primitive, operands: &[Atom]) -> Result<List<Atom>> {
        if self.equations.len() >= MAX_EQUATIONS {
            return Err(Error::TooLong);
        }
        let types = primitive.infer(&self.types_of(operands)?)?;
        let results = types.into_iter().map(|ty| self.variable(ty)).collect();
        let equation = Equation { primitive, operands: operands.into(), results };
        let atoms = equation.results.iter().map(|&result| result.into()).collect();
        self.equations.push(equation);
        Ok(atoms)
    }

    /// Adds a program's equations, with these arguments for its inputs, and returns its outputs.
    ///
    /// # Errors
    /// If the arguments do not have the inputs' types.
    pub fn inline(&mut self, program: &Program, arguments: &[Atom]) -> Result<Vec<Atom>> {
        program.eval(self, arguments.to_vec())
    }

    /// The program that returns `outputs`.
    ///
    /// # Errors
    /// If it is past [`MAX_DEPTH`](crate::MAX_DEPTH) or [`MAX_EQUATIONS`].
    pub fn finish(self, outputs: &[Atom]) -> Result<Arc<Program>> {
        self.types_of(outputs)?;
        Program::assemble(self.types, self.inputs, self.equations, outputs.to_vec())
    }

    /// The type of each atom.
    ///
    /// # Errors
    /// If one belongs to another program.
    pub fn types_of(&self, atoms: &[Atom]) -> Result<List<Type>> {
        let known = atoms.iter().filter_map(|atom| atom.var()).all(|var| var.index() < self.types.len());
        ensure!(known, "build", "a variable belongs to another program");
        Ok(atoms.iter().map(|atom| atom.type_in(&self.types)).collect())
    }
}

impl Emit for Builder {
    type Value = Atom;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, operands: List<Atom>) -> Result<List<Atom>> {
        self.apply(primitive.clone(), &operands)
    }

    fn literal(&mut self, value: Scalar) -> Result<Atom> {
        Ok(Atom::Literal(value))
    }

    fn type_of(&self, value: &Atom) -> Type {
        value.type_in(&self.types)
    }
}
