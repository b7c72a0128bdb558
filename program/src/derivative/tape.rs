//! The backward sweep, which turns a list of equations into their dual.

use std::sync::Arc;

use abaca_scalar::Scalar;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cotangents::Cotangents;
use super::split::{Pull, Split};
use super::{arrays, transpose::transpose};
use crate::flow::present;
use crate::{Atom, Builder, Emit, Equation, List, Primitive, Program, Result, Type, Var};

/// The equations that a derivative passes through, with the type of every variable.
///
/// Eager code lists one from its tensors, and a program has one for each of its bodies. Both then take
/// the same sweep, so their gradients have the same bits.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Tape {
    pub(super) types: Vec<Type>,
    /// Whether each variable depends on what is differentiated.
    pub(super) varied: Vec<bool>,
    pub(super) steps: Vec<Step>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Step {
    /// With a split, its results go on to include the subtape.
    pub equation: Equation,
    pub split: Option<Arc<Split>>,
}

/// Which dual of a tape is wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    /// The values whose cotangents are given.
    pub seeds: Vec<Atom>,
    /// Whether each seed is a scalar whose cotangent is 1, and so is not an input of the dual.
    pub unit: bool,
    /// The inputs whose cotangents are wanted.
    pub targets: Vec<Var>,
    /// Those of the targets whose cotangents are added onto a running sum, which the dual takes.
    pub accumulated: Vec<Var>,
}

/// The backward half of a derivative.
#[derive(Clone, Debug)]
pub struct Dual {
    /// Takes the values of `reads`, the seeds' cotangents and the running sums. Returns the cotangents
    /// that `gives` marks.
    pub program: Arc<Program>,
    /// The variables of the tape whose values it needs.
    pub reads: Vec<Var>,
    /// For each target, whether its cotangent is returned. The others are zero.
    pub gives: Vec<bool>,
}

impl Tape {
    /// Adds a variable that no equation binds: one that is differentiated, or a constant.
    pub fn input(&mut self, ty: Type, varied: bool) -> Var {
        self.varied.push(varied && ty.is_differentiable());
        self.types.push(ty);
        Var(self.types.len() as u32 - 1)
    }

    /// Adds an equation and returns its results. If it holds programs it needs its split, and the
    /// results are those of [`Split::primal`].
    ///
    /// # Errors
    /// If the operands do not fit the primitive.
    pub fn push(
        &mut self,
        primitive: &Primitive,
        operands: &[Atom],
        split: Option<&Arc<Split>>,
    ) -> Result<List<Var>> {
        let types = match split {
            Some(split) => split.primal().output_types().into(),
            None => primitive
                .infer(&operands.iter().map(|operand| operand.type_in(&self.types)).collect::<List<_>>())?,
        };
        let result = |(position, ty)| self.input(ty, split.is_none_or(|split| split.is_varied(position)));
        let results: List<_> = types.into_iter().enumerate().map(result).collect();
        let equation =
            Equation { primitive: primitive.clone(), operands: operands.into(), results: results[..].into() };
        self.steps.push(Step { equation, split: split.cloned() });
        Ok(results)
    }

    /// The program that pulls cotangents back through the tape.
    ///
    /// # Errors
    /// If a cotangent reaches something that has no derivative.
    pub fn dual(&self, request: &Request) -> Result<Dual> {
        // The dual starts out with the tape's variables, unbound. Those that it comes to read are taped.
        let builder = Builder { types: self.types.clone(), ..Builder::default() };
        let mut sweep =
            Sweep { sums: Cotangents::new(builder), tangents: FxHashMap::default(), varied: &self.varied };
        let b = &mut sweep.sums.builder;
        let seed = |seed: &Atom| {
            if request.unit { Atom::Literal(Scalar::one(b.dtype(seed))) } else { b.input(b.type_of(seed)) }
        };
        let seeds: Vec<_> = request.seeds.iter().map(seed).collect();
        let sums: Vec<_> = request
            .accumulated
            .iter()
            .map(|var| (Atom::Var(*var), b.input(self.types[var.index()].clone())))
            .collect();
        for (value, cotangent) in sums.into_iter().chain(request.seeds.iter().copied().zip(seeds)) {
            if let Some(tangent) = sweep.tangent(value) {
                sweep.sums.add(tangent, cotangent)?;
            }
        }
        for &step in self.depth_first(&request.seeds).iter().rev() {
            sweep.pull(&self.steps[step])?;
        }
        let cotangents =
            request.targets.iter().map(|&target| sweep.take(target)).collect::<Result<Vec<_>>>()?;
        let (program, reads) =
            sweep.sums.builder.finish_open(&cotangents.iter().flatten().copied().collect::<Vec<_>>())?;
        Ok(Dual { program, reads, gives: present(&cotangents) })
    }

    /// The steps that `roots` depend on, each after its operands' in order. This fixes the order in
    /// which cotangents are added, however the steps were listed.
    fn depth_first(&self, roots: &[Atom]) -> Vec<usize> {
        let mut producers = vec![None; self.types.len()];
        for (index, step) in self.steps.iter().enumerate() {
            step.equation
                .results
                .iter()
                .for_each(|result| producers[result.index()] = self.varied[result.index()].then_some(index));
        }
        let visit = |var: Var| Some((producers[var.index()]?, false));
        let mut pending: Vec<_> = roots.iter().rev().filter_map(|root| visit(root.var()?)).collect();
        let (mut entered, mut order) = (vec![false; self.steps.len()], Vec::new());
        while let Some((step, operands_done)) = pending.pop() {
            if operands_done {
                order.push(step);
            } else if !std::mem::replace(&mut entered[step], true) {
                pending.push((step, true));
                pending.extend(self.steps[step].equation.reads().rev().filter_map(visit));
            }
        }
        order
    }
}

struct Sweep<'t> {
    /// Sums are kept under tangents, the unbound variables that forward rules are applied to.
    sums: Cotangents,
    tangents: FxHashMap<Var, Var>,
    varied: &'t [bool],
}

impl Sweep<'_> {
    fn tangent(&mut self, value: Atom) -> Option<Var> {
        let (var, b) = (value.var().filter(|var| self.varied[var.index()])?, &mut self.sums.builder);
        Some(*self.tangents.entry(var).or_insert_with(|| b.variable(b.type_of(&value))))
    }

    fn take(&mut self, value: Var) -> Result<Option<Atom>> {
        self.tangents.remove(&value).map_or(Ok(None), |tangent| self.sums.take(tangent))
    }

    fn pull(&mut self, Step { equation, split }: &Step) -> Result<()> {
        let seeds = equation.results.iter().map(|&result| self.take(result)).collect::<Result<List<_>>>()?;
        if seeds.iter().all(Option::is_none) {
            return Ok(());
        }
        let targets: List<_> = equation.operands.iter().map(|&operand| self.tangent(operand)).collect();
        let results: List<_> = equation.results.iter().map(|&result| result.into()).collect();
        let pull = Pull { operands: &equation.operands, results: &results, seeds: &seeds, targets: &targets };
        match split {
            Some(split) => split.pull(&mut self.sums, &pull),
            None => pull_primitive(&mut self.sums, &equation.primitive, &pull),
        }
    }
}

/// Emits a primitive's forward rule, keeps the equations that compute coefficients, and transposes the
/// others: those that read a tangent.
fn pull_primitive(sums: &mut Cotangents, primitive: &Primitive, pull: &Pull<'_>) -> Result<()> {
    let b = &mut sums.builder;
    let first_equation = b.equations.len();
    let tangents: List<_> = pull.targets.iter().map(|target| target.map(Atom::Var)).collect();
    let tangents = arrays::tangents(b, primitive, pull.operands, pull.results, &tangents)?;
    let mut is_linear: FxHashSet<Var> = pull.targets.iter().flatten().copied().collect();
    let mut linear_equations = Vec::new();
    for equation in b.equations.split_off(first_equation) {
        let linear: List<_> = equation
            .operands
            .iter()
            .map(|operand| operand.var().filter(|var| is_linear.contains(var)))
            .collect();
        if linear.iter().any(Option::is_some) {
            is_linear.extend(&equation.results);
            linear_equations.push((equation, linear));
        } else {
            b.equations.push(equation);
        }
    }
    for (tangent, seed) in tangents.iter().zip(pull.seeds) {
        if let (Some(Atom::Var(tangent)), Some(seed)) = (tangent, seed) {
            sums.add(*tangent, *seed)?;
        }
    }
    linear_equations.iter().rev().try_for_each(|(equation, linear)| transpose(sums, equation, linear))
}
