//! Forward mode.

use std::sync::Arc;

use abaca_scalar::Scalar;
use rustc_hash::FxHashMap;

use super::arrays;
use super::calls::opaque;
use super::reverse::{check_varied, pull_back};
use crate::flow::{Dependence, Flow, Marks, count, marked, present, spread};
use crate::{Atom, Builder, CallKind, CustomRule, Emit, Error, List, Mode, Primitive, Program, Result, Type};

/// The program that takes the inputs of `program` and a tangent for each that `varied` marks. It returns
/// the outputs, then the tangent of each that is a float.
///
/// # Errors
/// If a marked input is no float, or the derivative passes through something that has none.
pub fn jvp(program: &Arc<Program>, varied: &[bool]) -> Result<Arc<Program>> {
    check_varied("jvp", program, varied)?;
    let floats: Marks = program.output_types().iter().map(Type::is_differentiable).collect();
    let mut forward = Forward { flow: Flow::new(Dependence::Derivative), done: FxHashMap::default() };
    forward.program(&program.pruned()?, &[varied], &[&floats])?.pruned()
}

/// A value and its tangent, unless that is zero.
#[derive(Clone, Copy)]
struct Pair(Atom, Option<Atom>);

/// A list in groups, with a mark for each item that has a tangent. It is laid out group by group: the
/// values, then their tangents.
type Groups<'a> = &'a [&'a [bool]];

/// A program, with the groups of its inputs and of its outputs.
type Signature = (Arc<Program>, [Vec<Marks>; 2]);

struct Forward {
    flow: Flow,
    done: FxHashMap<Signature, Arc<Program>>,
}

impl Forward {
    fn program(
        &mut self,
        program: &Arc<Program>,
        inputs: Groups<'_>,
        outputs: Groups<'_>,
    ) -> Result<Arc<Program>> {
        let key = (
            program.clone(),
            [inputs, outputs].map(|groups| groups.iter().map(|marks| marks.to_vec()).collect()),
        );
        if let Some(done) = self.done.get(&key) {
            return Ok(done.clone());
        }
        let (mut b, mut types, mut atoms) = (Builder::new(), program.input_types().into_iter(), Vec::new());
        for marks in inputs {
            let values: Vec<_> = types.by_ref().take(marks.len()).collect();
            atoms.extend(values.iter().chain(&marked(&values, marks)).map(|ty| b.input(ty.clone())));
        }
        let results = program.eval(&mut Pairs { forward: self, b: &mut b }, paired(&atoms, inputs))?;
        let results = laid_out(&mut b, &results, outputs)?;
        Ok(self.done.entry(key).or_insert(b.finish(&results)?).clone())
    }
}

fn laid_out(b: &mut Builder, mut pairs: &[Pair], groups: Groups<'_>) -> Result<Vec<Atom>> {
    let mut atoms = Vec::new();
    for marks in groups {
        let group;
        (group, pairs) = pairs.split_at(marks.len());
        atoms.extend(group.iter().map(|pair| pair.0));
        for Pair(value, tangent) in marked(group, marks) {
            atoms.push(tangent.map_or_else(|| b.zeros(&b.type_of(&value)), Ok)?);
        }
    }
    Ok(atoms)
}

fn paired(atoms: &[Atom], groups: Groups<'_>) -> Vec<Pair> {
    let (mut atoms, mut pairs) = (atoms.iter().copied(), Vec::new());
    for marks in groups {
        let values: Vec<_> = atoms.by_ref().take(marks.len()).collect();
        pairs.extend(
            values
                .into_iter()
                .zip(spread(atoms.by_ref(), marks))
                .map(|(value, tangent)| Pair(value, tangent)),
        );
    }
    pairs
}

/// Emits each primitive together with its forward rule.
struct Pairs<'a> {
    forward: &'a mut Forward,
    b: &'a mut Builder,
}

impl Emit for Pairs<'_> {
    type Value = Pair;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, operands: List<Pair>) -> Result<List<Pair>> {
        let (values, tangents): (List<_>, List<_>) =
            operands.iter().map(|&Pair(value, tangent)| (value, tangent)).unzip();
        let is_varied = tangents.iter().any(Option::is_some);
        let has_rule = matches!(
            primitive,
            Primitive::Call { kind: CallKind::Custom(_) | CallKind::Solve(_) | CallKind::Opaque { .. }, .. }
        );
        if is_varied && primitive.is_nested() && !has_rule {
            return self.nested(primitive, &operands, &present(&tangents)).map(List::from);
        }
        let results = self.b.apply(primitive.clone(), &values)?;
        let tangents = match primitive {
            _ if !is_varied || !results.iter().any(|result| self.b.type_of(result).is_differentiable()) => {
                List::from_elem(None, results.len())
            }
            Primitive::Call { kind: CallKind::Opaque { name, why }, .. } => return Err(opaque(name, why)),
            Primitive::Call { kind: CallKind::Custom(rule), .. } => {
                self.custom(rule, &values, &results, &tangents)?.into()
            }
            Primitive::Call { body, kind: CallKind::Solve(solve) } => {
                self.custom(&*solve.rule(body, &present(&tangents))?, &values, &results, &tangents)?.into()
            }
            _ => arrays::tangents(self.b, primitive, &values, &results, &tangents)?,
        };
        Ok(results.into_iter().zip(tangents).map(|(value, tangent)| Pair(value, tangent)).collect())
    }

    fn literal(&mut self, value: Scalar) -> Result<Pair> {
        Ok(Pair(Atom::Literal(value), None))
    }

    fn type_of(&self, pair: &Pair) -> Type {
        self.b.type_of(&pair.0)
    }
}

impl Pairs<'_> {
    fn nested(&mut self, primitive: &Primitive, operands: &[Pair], varied: &[bool]) -> Result<Vec<Pair>> {
        let forward = &mut *self.forward;
        let results = forward.flow.results(
            primitive,
            varied,
            primitive.programs().last().map_or(0, |body| body.outputs.len()),
        );
        let total = |marks: &[bool]| marks.len() + count(marks);
        let (primitive, inputs, outputs): (_, Vec<&[bool]>, Vec<&[bool]>) = match primitive {
            Primitive::Cond(branches) => {
                let branches = branches
                    .iter()
                    .map(|branch| forward.program(branch, &[&varied[1..]], &[&results]))
                    .collect::<Result<_>>()?;
                (Primitive::Cond(branches), vec![varied], vec![&results])
            }
            Primitive::While { condition, body, constants } => {
                let inputs = vec![&varied[..*constants], &results];
                let (condition, body) = (
                    forward.program(condition, &inputs, &[&[false]])?,
                    forward.program(body, &inputs, &[&results])?,
                );
                (Primitive::While { condition, body, constants: total(inputs[0]) }, inputs, vec![&results])
            }
            &Primitive::Scan { ref body, length, constants, carries, reverse } => {
                let inputs = vec![&varied[..constants], &results[..carries], &varied[constants + carries..]];
                let outputs = vec![&results[..carries], &results[carries..]];
                let body = forward.program(body, &inputs, &outputs)?;
                (
                    Primitive::Scan {
                        body,
                        length,
                        constants: total(inputs[0]),
                        carries: total(inputs[1]),
                        reverse,
                    },
                    inputs,
                    outputs,
                )
            }
            Primitive::Call { body, kind } => (
                Primitive::Call {
                    body: forward.program(body, &[varied], &[&results])?,
                    kind: kind.transformed(),
                },
                vec![varied],
                vec![&results],
            ),
            _ => return Err(Error::invalid(primitive.name(), "it holds no program")),
        };
        let operands = laid_out(self.b, operands, &inputs)?;
        Ok(paired(&self.b.apply(primitive, &operands)?, &outputs))
    }

    /// A rule that is made of linear steps is its own forward derivative, which skips the tangents that are
    /// zero, and its reverse derivative is the rule for the other mode. Any other forward rule is simply run.
    fn custom(
        &mut self,
        rule: &CustomRule,
        operands: &[Atom],
        results: &[Atom],
        tangents: &[Option<Atom>],
    ) -> Result<Vec<Option<Atom>>> {
        rule.check_covers(&present(tangents))?;
        let tangents = rule.covered(&self.b.types_of(operands)?, tangents);
        let (arguments, values) =
            (rule.arguments(self.b, operands, results, &[])?, operands.len() + results.len());
        let is_linear = rule.check_linear(values);
        let tangents = match rule.mode {
            Mode::Forward if is_linear != Ok(true) => {
                let arguments = rule.arguments(self.b, operands, results, &tangents)?;
                self.b.inline(&rule.program, &arguments)?.into_iter().map(Some).collect()
            }
            Mode::Forward => {
                let tangents = std::iter::repeat_n(None, values).chain(tangents);
                let pairs = arguments
                    .into_iter()
                    .zip(tangents)
                    .map(|(value, tangent)| Pair(value, tangent))
                    .collect();
                rule.program.eval(self, pairs)?.into_iter().map(|pair| pair.1).collect()
            }
            Mode::Reverse => {
                is_linear?;
                let varied: Marks = (0..arguments.len()).map(|position| position >= values).collect();
                pull_back(self.b, &rule.program, &arguments, &varied, &tangents)?.1.split_off(values)
            }
        };
        let floats: Marks = self.b.types_of(results)?.iter().map(Type::is_differentiable).collect();
        Ok(spread(tangents, &floats).into_iter().map(Option::flatten).collect())
    }
}
