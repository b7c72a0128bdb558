//! Whether a custom rule is linear in its derivatives by its very structure.
//!
//! Such a rule is its own derivative at zero, which is how the other mode is derived. One that only computes
//! a linear function, such as a solver that loops until it converges, takes another path at zero.

use std::sync::Arc;

use abaca_scalar::{Monoid, Op};
use abaca_shape::MatrixOp;
use rustc_hash::FxHashSet;

use super::reverse::pull_back;
use crate::flow::{Dependence, Flow, Marks, marks_of};
use crate::{
    Atom, Builder, CallKind, CustomRule, Emit, Equation, Error, Mode, Primitive, Program, Reduction, Result,
};

struct Checker {
    flow: Flow,
    checked: FxHashSet<(Arc<Program>, Marks)>,
    /// Whether a derivative is added to something that is not one, and not seen to be zero.
    is_affine: bool,
}

impl CustomRule {
    /// Checks that only linear primitives read the inputs from `first` on. Returns whether it is certain that
    /// nothing else is added to them.
    pub(super) fn check_linear(&self, first: usize) -> Result<bool> {
        let mut checker =
            Checker { flow: Flow::new(Dependence::Value), checked: FxHashSet::default(), is_affine: false };
        let marks: Marks = (0..self.program.inputs.len()).map(|input| input >= first).collect();
        if checker.program(&self.program.pruned()?, &marks, &vec![true; self.program.outputs.len()]) {
            return Ok(!checker.is_affine);
        }
        let why = match self.mode {
            Mode::Forward => "its forward rule is not made of linear steps; give it a reverse rule",
            Mode::Reverse => "its reverse rule is not made of linear steps; give it a forward rule",
        };
        Err(Error::NoDerivative { name: self.name.to_string(), why: why.into() })
    }
}

/// The transpose of a program that is linear in its inputs from `first` on. It takes the others, and then a cotangent for each
/// output.
///
/// # Errors
/// If the program is not made of linear steps.
pub fn transposed(program: &Arc<Program>, first: usize) -> Result<Arc<Program>> {
    CustomRule { name: "transpose".into(), mode: Mode::Reverse, program: program.clone(), constants: 0 }
        .check_linear(first)?;
    let (types, varied) =
        (program.input_types(), Marks::from_iter((0..program.inputs.len()).map(|input| input >= first)));
    Builder::build(&[&types[..first], &program.output_types()].concat(), |b, inputs| {
        let zeros = types[first..].iter().map(|ty| b.zeros(ty)).collect::<Result<Vec<_>>>()?;
        let seeds: Vec<_> = inputs[first..].iter().copied().map(Some).collect();
        let cotangents = pull_back(b, program, &[&inputs[..first], &zeros].concat(), &varied, &seeds)?.1;
        Ok(cotangents[first..]
            .iter()
            .zip(zeros)
            .map(|(cotangent, zeros)| cotangent.unwrap_or(zeros))
            .collect())
    })?
    .pruned()
}

impl Checker {
    /// `derivatives` marks the outputs that are used as such.
    fn program(&mut self, program: &Arc<Program>, inputs: &[bool], derivatives: &[bool]) -> bool {
        let marks = self.flow.reached(program, inputs);
        self.note_constants(&program.outputs, derivatives, &marks);
        let is_read = |equation: &&Equation| equation.reads().any(|var| marks[var.index()]);
        !self.checked.insert((program.clone(), inputs.to_vec()))
            || program.equations.iter().filter(is_read).all(|equation| self.equation(equation, &marks))
    }

    fn equation(&mut self, equation: &Equation, marks: &[bool]) -> bool {
        use Primitive::*;
        let (linear, results) = (marks_of(&equation.operands, marks), marks_of(&equation.results, marks));
        let none_from = |first: usize| !linear[first..].contains(&true);
        // The operands that the result is a sum of, and whether the others are what they must be.
        let (terms, fits) = match &equation.primitive {
            Map(Op::Add | Op::Sub) | Concat(_) | Pad(_) => (vec![true; linear.len()], true),
            Map(Op::Select) => (vec![false, true, true], !linear[0]),
            Map(Op::Mul | Op::StrongMul) | Dot { .. } | Conv(_) => (vec![], linear[0] != linear[1]),
            Map(Op::Div | Op::StrongDiv) | Gather { .. } => (vec![], none_from(1)),
            Matrix(MatrixOp::Solve { .. }) => (vec![], !linear[0]),
            Matrix(MatrixOp::Fourier(_)) => (vec![true; linear.len()], true),
            Call { kind: CallKind::Solve(_), .. } => {
                (vec![], !linear[..linear.len() - results.len()].contains(&true))
            }
            Map(Op::Convert(to)) => (vec![], to.is_float()),
            Scatter { combine: None | Some(Monoid::Sum), .. } => (vec![true; 2], none_from(2)),
            Map(Op::Neg)
            | Reduce { reduction: Reduction::Fold(Monoid::Sum), .. }
            | Cumulative { monoid: Monoid::Sum, .. }
            | Call { kind: CallKind::Custom(_), .. }
            | Push
            | Pop(_)
            | AddStacks => (vec![], true),
            Cond(arms) => {
                (vec![], !linear[0] && arms.iter().all(|arm| self.program(arm, &linear[1..], &results)))
            }
            Call { body, kind: CallKind::Plain | CallKind::Checkpoint | CallKind::Attention(_) } => {
                (vec![], self.program(body, &linear, &results))
            }
            &Scan { ref body, constants, carries, .. } => {
                let inputs = self.flow.loop_inputs(body, constants, carries, &linear);
                let fits = self.program(body, &inputs, &results);
                (inputs, fits)
            }
            While { condition, body, constants } => {
                let inputs = self.flow.loop_inputs(body, *constants, results.len(), &linear);
                let fits = !self.flow.outputs(condition, &inputs)[0] && self.program(body, &inputs, &results);
                (inputs, fits)
            }
            primitive => (vec![], primitive.is_view() && *primitive != StopGradient),
        };
        self.note_constants(&equation.operands, &terms, marks);
        fits
    }

    /// Notes if one of the atoms that `should` marks is neither a derivative nor a zero.
    fn note_constants(&mut self, atoms: &[Atom], should: &[bool], marks: &[bool]) {
        let is_constant = |atom: &Atom| match *atom {
            Atom::Literal(value) => value.to::<bool>(),
            Atom::Var(var) => !marks[var.index()],
        };
        self.is_affine |= atoms.iter().zip(should).any(|(atom, &should)| should && is_constant(atom));
    }
}
