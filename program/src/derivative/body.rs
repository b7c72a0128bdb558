//! A program made ready for reverse mode.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::split::Split;
use super::tape::{Dual, Request, Step, Tape};
use crate::flow::{Dependence, Flow, Marks, marked, marks_of, spread};
use crate::{Atom, Builder, Equation, List, Primitive, Program, Result, Type, Var};

/// Splits an equation, given its operands' types, which of them vary, and which results have cotangents.
type MakeSplit = fn(&mut Splitter, &Primitive, &[Type], &[bool], &[bool]) -> Result<Split>;

/// What one reverse-mode transformation has worked out, so that a shared program is split once.
pub(super) struct Splitter {
    pub flow: Flow,
    /// The rules are made of bodies, so a body is handed them.
    make: MakeSplit,
    splits: FxHashMap<(Primitive, Marks, Marks), Arc<Split>>,
}

impl Splitter {
    pub fn new(make: MakeSplit) -> Self {
        Self { make, flow: Flow::new(Dependence::Derivative), splits: FxHashMap::default() }
    }

    fn split(
        &mut self,
        program: &Program,
        equation: &Equation,
        varied: Marks,
        seeded: Marks,
    ) -> Result<Arc<Split>> {
        let key = (equation.primitive.clone(), varied, seeded);
        if let Some(split) = self.splits.get(&key) {
            return Ok(split.clone());
        }
        let types: Vec<_> = equation.operands.iter().map(|&operand| program.type_of(operand)).collect();
        let split = Arc::new((self.make)(self, &key.0, &types, &key.1, &key.2)?);
        Ok(self.splits.entry(key).or_insert(split).clone())
    }
}

/// A program whose loops, branches and calls keep their subtapes, and the duals that can read it.
#[derive(Debug)]
pub(super) struct Body {
    /// It has the inputs and outputs of the original.
    pub primal: Arc<Program>,
    /// Its equations that have a derivative.
    pub tape: Tape,
    duals: Mutex<FxHashMap<(Marks, Marks), Arc<Dual>>>,
}

impl Body {
    /// Prepares to differentiate with respect to the `varied` inputs, from any of the `seeded` outputs.
    pub fn new(
        splitter: &mut Splitter,
        program: &Arc<Program>,
        varied: &[bool],
        seeded: &[bool],
    ) -> Result<Self> {
        let (varied, useful) =
            (splitter.flow.reached(program, varied), splitter.flow.reaching(program, seeded));
        let (mut b, mut steps) = (Builder::new(), Vec::new());
        let mut renamed = vec![Atom::Literal(false.into()); program.types.len()];
        for &input in &program.inputs {
            renamed[input.index()] = b.input(program.type_of(input));
        }
        let rename = |renamed: &[Atom], atoms: &[Atom]| -> List<Atom> {
            atoms.iter().map(|&atom| atom.var().map_or(atom, |var| renamed[var.index()])).collect()
        };
        for equation in &program.equations {
            let (primitive, operands) = (&equation.primitive, rename(&renamed, &equation.operands));
            let seeded: Marks = equation
                .results
                .iter()
                .map(|result| varied[result.index()] && useful[result.index()])
                .collect();
            let is_split = primitive.is_nested() && seeded.contains(&true);
            let split = is_split
                .then(|| splitter.split(program, equation, marks_of(&equation.operands, &varied), seeded))
                .transpose()?;
            let results = match &split {
                Some(split) => b.inline(split.primal(), &operands)?.into(),
                None => b.apply(primitive.clone(), &operands)?,
            };
            equation.results.iter().zip(&results).for_each(|(old, &new)| renamed[old.index()] = new);
            if equation.results.iter().any(|result| varied[result.index()]) {
                let results = results.iter().filter_map(|result| result.var()).collect();
                steps.push(Step {
                    equation: Equation { primitive: primitive.clone(), operands, results },
                    split,
                });
            }
        }
        let mut tape = Tape { types: b.types.clone(), varied: vec![false; b.types.len()], steps };
        marked(&renamed, &varied)
            .iter()
            .filter_map(|atom| atom.var())
            .for_each(|var| tape.varied[var.index()] = true);
        Ok(Self { primal: b.finish(&rename(&renamed, &program.outputs))?, tape, duals: Mutex::default() })
    }

    /// The dual from the `seeded` outputs to every input, adding onto running sums for the `accumulated`.
    /// Marks may stop short of the end of their list.
    pub fn dual(&self, seeded: &[bool], accumulated: &[bool]) -> Result<Arc<Dual>> {
        let accumulated =
            &accumulated[..accumulated.iter().rposition(|&mark| mark).map_or(0, |last| last + 1)];
        let key = (seeded.to_vec(), accumulated.to_vec());
        let mut duals = self.duals.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(dual) = duals.get(&key) {
            return Ok(dual.clone());
        }
        let Program { inputs, outputs, .. } = &*self.primal;
        let request = Request {
            seeds: marked(outputs, seeded),
            unit: false,
            targets: inputs.clone(),
            accumulated: marked(inputs, accumulated),
        };
        Ok(duals.entry(key).or_insert(Arc::new(self.tape.dual(&request)?)).clone())
    }

    /// Emits the primal. Returns its outputs, and the values of `wanted`.
    pub fn run(&self, b: &mut Builder, arguments: &[Atom], wanted: &[Var]) -> Result<(Vec<Atom>, Vec<Atom>)> {
        let mut values = vec![None; self.primal.types.len()];
        self.primal
            .inputs
            .iter()
            .zip(arguments)
            .for_each(|(input, &argument)| values[input.index()] = Some(argument));
        self.compute(b, &mut values, &vec![true; self.primal.types.len()])?;
        Ok((look_up(&values, &self.primal.outputs), look_up(&values, wanted)))
    }

    /// The variables that computing `wanted` touches, if those that `is_known` marks need no computing.
    pub fn needs(&self, wanted: &[Var], is_known: &[bool]) -> Marks {
        let mut needed = vec![false; is_known.len()];
        wanted.iter().for_each(|var| needed[var.index()] = true);
        for equation in self.primal.equations.iter().rev() {
            if equation.results.iter().any(|result| needed[result.index()] && !is_known[result.index()]) {
                equation.reads().for_each(|var| needed[var.index()] = true);
            }
        }
        needed
    }

    /// Emits the equations of the `needed` variables that have no value yet.
    pub fn compute(&self, b: &mut Builder, values: &mut [Option<Atom>], needed: &[bool]) -> Result<()> {
        for equation in &self.primal.equations {
            if equation
                .results
                .iter()
                .any(|result| needed[result.index()] && values[result.index()].is_none())
            {
                let results = b.apply(equation.primitive.clone(), &look_up(values, &equation.operands))?;
                equation
                    .results
                    .iter()
                    .zip(results)
                    .for_each(|(var, value)| values[var.index()] = Some(value));
            }
        }
        Ok(())
    }
}

pub(super) fn look_up(values: &[Option<Atom>], atoms: &[impl Into<Atom> + Copy]) -> Vec<Atom> {
    let value = |atom: Atom| {
        atom.var()
            .map_or(atom, |var| values[var.index()].expect("a needed value is computed before it is read"))
    };
    atoms.iter().map(|&atom| value(atom.into())).collect()
}

impl Dual {
    /// Emits the dual. Returns each target's cotangent.
    pub(super) fn inline(
        &self,
        b: &mut Builder,
        reads: &[Atom],
        seeds: &[Atom],
        sums: &[Atom],
    ) -> Result<Vec<Option<Atom>>> {
        Ok(spread(b.inline(&self.program, &[reads, seeds, sums].concat())?, &self.gives))
    }
}
