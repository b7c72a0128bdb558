//! Which variables depend on which, through branches, loops and calls.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Atom, CallKind, Primitive, Program, Type, Var};

/// One flag for each item of a list: operands, results, inputs, outputs or variables.
pub(crate) type Marks = Vec<bool>;

/// The items that are marked.
pub(crate) fn marked<T: Clone>(items: &[T], marks: &[bool]) -> Vec<T> {
    items.iter().zip(marks).filter(|(_, mark)| **mark).map(|(item, _)| item.clone()).collect()
}

/// Undoes [`marked`]: the next item for each mark, and `None` between them.
pub(crate) fn spread<T>(items: impl IntoIterator<Item = T>, marks: &[bool]) -> Vec<Option<T>> {
    let mut items = items.into_iter();
    marks.iter().map(|&mark| if mark { items.next() } else { None }).collect()
}

/// Marks the items that are there.
pub(crate) fn present<T>(items: &[Option<T>]) -> Marks {
    items.iter().map(Option::is_some).collect()
}

/// The marks of some atoms, given each variable's.
pub(crate) fn marks_of(atoms: &[impl Into<Atom> + Copy], variables: &[bool]) -> Marks {
    atoms.iter().map(|&atom| atom.into().is_in(variables)).collect()
}

/// How many are marked.
pub(crate) fn count(marks: &[bool]) -> usize {
    marks.iter().filter(|&&mark| mark).count()
}

/// Marks in `marks` what `more` marks, and says whether that changed any.
pub(crate) fn include(marks: &mut [bool], more: &[bool]) -> bool {
    marks
        .iter_mut()
        .zip(more)
        .fold(false, |changed, (mark, &more)| (more && !std::mem::replace(mark, true)) | changed)
}

/// What is followed from one variable to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dependence {
    /// Any influence, a predicate's included.
    Value,
    /// Only what a derivative passes through.
    Derivative,
}

type Memo = FxHashMap<(Arc<Program>, Marks), Arc<[bool]>>;

/// A dependence analysis. It remembers its answers, so nested loops do not multiply its work.
#[derive(Debug)]
pub(crate) struct Flow {
    dependence: Dependence,
    forward: Memo,
    backward: Memo,
}

impl Flow {
    pub fn new(dependence: Dependence) -> Self {
        Self { dependence, forward: Memo::default(), backward: Memo::default() }
    }

    fn carries(&self, ty: &Type) -> bool {
        self.dependence == Dependence::Value || ty.is_differentiable()
    }

    /// The variables that the marked inputs reach.
    pub fn reached(&mut self, program: &Arc<Program>, inputs: &[bool]) -> Arc<[bool]> {
        let key = (program.clone(), inputs.to_vec());
        if let Some(known) = self.forward.get(&key) {
            return known.clone();
        }
        let mut marks = vec![false; program.types.len()];
        for input in marked(&program.inputs, inputs) {
            marks[input.index()] = self.carries(&program.types[input.index()]);
        }
        for equation in &program.equations {
            if equation.reads().any(|var| marks[var.index()]) {
                let results = self.results(
                    &equation.primitive,
                    &marks_of(&equation.operands, &marks),
                    equation.results.len(),
                );
                for result in marked(&equation.results, &results) {
                    marks[result.index()] = self.carries(&program.types[result.index()]);
                }
            }
        }
        self.forward.entry(key).or_insert(marks.into()).clone()
    }

    /// The outputs that the marked inputs reach.
    pub fn outputs(&mut self, program: &Arc<Program>, inputs: &[bool]) -> Marks {
        marks_of(&program.outputs, &self.reached(program, inputs))
    }

    /// The results, of `count`, that the marked operands reach; their types are not looked at.
    pub fn results(&mut self, primitive: &Primitive, operands: &[bool], count: usize) -> Marks {
        match primitive {
            Primitive::Cond(branches) => {
                let mut results = vec![operands[0]; count];
                for branch in branches.iter() {
                    include(&mut results, &self.outputs(branch, &operands[1..]));
                }
                results
            }
            Primitive::While { condition, body, constants } => {
                let inputs = self.loop_inputs(body, *constants, count, operands);
                if self.outputs(condition, &inputs)[0] {
                    vec![true; count]
                } else {
                    inputs[*constants..].to_vec()
                }
            }
            &Primitive::Scan { ref body, constants, carries, .. } => {
                let inputs = self.loop_inputs(body, constants, carries, operands);
                [&inputs[constants..][..carries], &self.outputs(body, &inputs)[carries..]].concat()
            }
            Primitive::Call {
                body,
                kind: CallKind::Plain | CallKind::Checkpoint | CallKind::Attention(_),
            } => self.outputs(body, operands),
            Primitive::StopGradient if self.dependence == Dependence::Derivative => vec![false],
            _ => vec![operands.contains(&true); count],
        }
    }

    /// The inputs of a loop's body that the marked operands reach in any step.
    pub fn loop_inputs(
        &mut self,
        body: &Arc<Program>,
        constants: usize,
        carries: usize,
        operands: &[bool],
    ) -> Marks {
        let mut inputs = operands.to_vec();
        loop {
            let marks = self.reached(body, &inputs);
            if !include(&mut inputs[constants..][..carries], &marks_of(&body.outputs, &marks)) {
                return inputs;
            }
            let marks = self.followed(body, &marks, self.edges(body, constants, carries).collect());
            include(&mut inputs[constants..][..carries], &marks_of(&body.outputs, &marks));
        }
    }

    /// The variables that reach the marked outputs.
    pub fn reaching(&mut self, program: &Arc<Program>, outputs: &[bool]) -> Arc<[bool]> {
        let key = (program.clone(), outputs.to_vec());
        if let Some(known) = self.backward.get(&key) {
            return known.clone();
        }
        let mut marks = vec![false; program.types.len()];
        self.mark(program, &marked(&program.outputs, outputs), &mut marks);
        for equation in program.equations.iter().rev() {
            if equation.results.iter().any(|result| marks[result.index()]) {
                let operands = self.operands(
                    &equation.primitive,
                    &marks_of(&equation.results, &marks),
                    equation.operands.len(),
                );
                self.mark(program, &marked(&equation.operands, &operands), &mut marks);
            }
        }
        self.backward.entry(key).or_insert(marks.into()).clone()
    }

    fn mark(&self, program: &Program, atoms: &[Atom], marks: &mut [bool]) {
        for var in atoms.iter().filter_map(|atom| atom.var()) {
            marks[var.index()] = self.carries(&program.types[var.index()]);
        }
    }

    /// The inputs that reach the marked outputs.
    pub fn inputs(&mut self, program: &Arc<Program>, outputs: &[bool]) -> Marks {
        marks_of(&program.inputs, &self.reaching(program, outputs))
    }

    /// The operands, of `count`, that reach the marked results; their types are not looked at.
    pub fn operands(&mut self, primitive: &Primitive, results: &[bool], count: usize) -> Marks {
        let mut operands = vec![false; count];
        match primitive {
            Primitive::Cond(branches) => {
                operands[0] = true;
                for branch in branches.iter() {
                    include(&mut operands[1..], &self.inputs(branch, results));
                }
            }
            Primitive::While { condition, body, constants } => {
                operands = self.inputs(condition, &[true]);
                include(&mut operands[*constants..], results);
                let carries = self.loop_outputs(body, *constants, results.len(), &operands[*constants..]);
                include(&mut operands, &self.inputs(body, &carries));
                include(&mut operands[*constants..], &carries);
            }
            &Primitive::Scan { ref body, constants, carries, .. } => {
                let outputs = self.loop_outputs(body, constants, carries, results);
                operands = self.inputs(body, &outputs);
                include(&mut operands[constants..], &outputs[..carries]);
            }
            Primitive::Call { body, kind: CallKind::Plain | CallKind::Checkpoint } => {
                operands = self.inputs(body, results)
            }
            Primitive::StopGradient if self.dependence == Dependence::Derivative => {}
            _ => operands.fill(true),
        }
        operands
    }

    /// The outputs of a loop's body that reach the marked results from any step.
    pub fn loop_outputs(
        &mut self,
        body: &Arc<Program>,
        constants: usize,
        carries: usize,
        results: &[bool],
    ) -> Marks {
        let mut outputs = results.to_vec();
        loop {
            let marks = self.reaching(body, &outputs);
            if !include(&mut outputs[..carries], &marks_of(&body.inputs[constants..], &marks)) {
                return outputs;
            }
            let backward = self.edges(body, constants, carries).map(|[from, to]| [to, from]);
            let marks = self.followed(body, &marks, backward.collect());
            include(&mut outputs[..carries], &marks_of(&body.inputs[constants..], &marks));
        }
    }

    /// Which variables of a loop's body feed which, through equations that hold no program and from one step to the next.
    fn edges<'a>(
        &self,
        body: &'a Program,
        constants: usize,
        carries: usize,
    ) -> impl Iterator<Item = [Var; 2]> + use<'a> {
        let passes_stops = self.dependence == Dependence::Value;
        let plain = body.equations.iter().filter(move |equation| {
            !equation.primitive.is_nested() && (passes_stops || equation.primitive != Primitive::StopGradient)
        });
        let within = plain.flat_map(|equation| {
            equation.reads().flat_map(|from| equation.results.iter().map(move |&to| [from, to]))
        });
        let carried = body.outputs.iter().zip(&body.inputs[constants..][..carries]);
        within.chain(carried.filter_map(|(output, &input)| Some([output.var()?, input])))
    }

    /// `marks`, and all that edges lead to from them. A pass over the body for each link of a long chain of
    /// carries would be quadratic.
    fn followed(&self, body: &Program, marks: &[bool], mut edges: Vec<[Var; 2]>) -> Marks {
        edges.sort_unstable_by_key(|[from, _]| from.index());
        let (mut marks, mut pending) =
            (marks.to_vec(), Vec::from_iter((0..marks.len()).filter(|&var| marks[var])));
        while let Some(var) = pending.pop() {
            let first = edges.partition_point(|[from, _]| from.index() < var);
            for [_, to] in edges[first..].iter().take_while(|[from, _]| from.index() == var) {
                if self.carries(&body.types[to.index()]) && !std::mem::replace(&mut marks[to.index()], true) {
                    pending.push(to.index());
                }
            }
        }
        marks
    }
}
