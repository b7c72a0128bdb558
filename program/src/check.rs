//! The checker, for programs that are given whole.

use std::sync::Arc;

use crate::error::ensure;
use crate::print::Listed;
use crate::{Atom, Equation, Error, List, Program, Result, Type, Var};

impl Program {
    /// A program from its parts. [`Builder`](crate::Builder) is the easier way to make one.
    ///
    /// # Errors
    /// If a variable is read before it is bound, is bound twice, or has another type than its
    /// equation gives it. The error names the equation.
    pub fn new(
        types: Vec<Type>,
        inputs: Vec<Var>,
        equations: Vec<Equation>,
        outputs: Vec<Atom>,
    ) -> Result<Arc<Self>> {
        check(&types, &inputs, &equations, &outputs)?;
        Self::assemble(types, inputs, equations, outputs)
    }

    /// Checks this program and those nested in it again, as a test of what built them.
    ///
    /// # Errors
    /// As for [`Program::new`].
    pub fn check(&self) -> Result<()> {
        check(&self.types, &self.inputs, &self.equations, &self.outputs)?;
        self.equations
            .iter()
            .flat_map(|equation| equation.primitive.programs())
            .try_for_each(|nested| nested.check())
    }
}

fn check(types: &[Type], inputs: &[Var], equations: &[Equation], outputs: &[Atom]) -> Result<()> {
    let mut scope = Scope { types, bound: vec![false; types.len()] };
    scope.bind(inputs)?;
    for (index, equation) in equations.iter().enumerate() {
        scope.enter(equation).map_err(|cause| Error::Equation {
            index,
            text: equation.to_string(),
            cause: cause.into(),
        })?;
    }
    scope.read(outputs).map(drop)
}

struct Scope<'a> {
    types: &'a [Type],
    bound: Vec<bool>,
}

impl Scope<'_> {
    fn enter(&mut self, equation: &Equation) -> Result<()> {
        let inferred = equation.primitive.infer(&self.read(&equation.operands)?)?;
        self.bind(&equation.results)?;
        let declared: List<_> =
            equation.results.iter().map(|result| self.types[result.index()].clone()).collect();
        ensure!(
            types: inferred == declared,
            equation.primitive.name(),
            "it gives ({}), not ({})",
            Listed(&inferred),
            Listed(&declared)
        );
        Ok(())
    }

    fn bind(&mut self, vars: &[Var]) -> Result<()> {
        for var in vars {
            ensure!(var.index() < self.types.len(), "check", "{var} has no type");
            ensure!(!std::mem::replace(&mut self.bound[var.index()], true), "check", "{var} is bound twice");
        }
        Ok(())
    }

    fn read(&self, atoms: &[Atom]) -> Result<List<Type>> {
        for var in atoms.iter().filter_map(|atom| atom.var()) {
            ensure!(self.bound.get(var.index()) == Some(&true), "check", "{var} is read before it is bound");
        }
        Ok(atoms.iter().map(|atom| atom.type_in(self.types)).collect())
    }
}
