//! Loops, branches and calls in reverse mode.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::arms::Arms;
use super::body::{Body, Splitter};
use super::cotangents::Cotangents;
use super::loops::Loop;
use super::tape::{Request, Tape};
use crate::flow::{Marks, marked, present, spread};
use crate::{Atom, Builder, CallKind, CustomRule, Emit, Error, Mode, Primitive, Program, Result, Type, Var};

/// An equation that holds programs, split into a primal that keeps a subtape and the means to pull
/// cotangents back through it. It equals itself alone.
#[derive(Debug)]
pub struct Split {
    primal: Arc<Program>,
    /// One mark for each of the equation's own results.
    varied: Marks,
    rule: Rule,
}

#[derive(Debug)]
enum Rule {
    Arms(Arms),
    Loop(Box<Loop>),
    Checkpoint(Box<Body>),
    /// The transpose of a forward rule is its own reverse-mode derivative in the tangents.
    Forward(Arc<CustomRule>, Box<Body>),
    Reverse(Arc<CustomRule>),
    Refuse(Error),
}

/// One equation as the backward sweep meets it.
pub(super) struct Pull<'a> {
    pub operands: &'a [Atom],
    /// The results, then the subtape.
    pub results: &'a [Atom],
    /// The cotangent of each of those.
    pub seeds: &'a [Option<Atom>],
    /// Where each varied operand's cotangent is added up.
    pub targets: &'a [Option<Var>],
}

impl Split {
    /// Splits an equation whose `varied` operands are differentiated, and whose results all may be.
    ///
    /// # Errors
    /// If the operands do not fit, or a derivative would pass through something that has none.
    pub fn new(primitive: &Primitive, operands: &[Type], varied: &[bool]) -> Result<Arc<Self>> {
        let seeded = vec![true; primitive.infer(operands)?.len()];
        Self::seeded(&mut Splitter::new(), primitive, operands, varied, &seeded).map(Arc::new)
    }

    /// Splits an equation whose results have cotangents only where `seeded` marks them.
    pub(super) fn seeded(
        splitter: &mut Splitter,
        primitive: &Primitive,
        operands: &[Type],
        varied: &[bool],
        seeded: &[bool],
    ) -> Result<Self> {
        let results = primitive.infer(operands)?;
        let reached = splitter.flow.results(primitive, varied, results.len());
        let varied_results: Marks =
            reached.iter().zip(&results).map(|(&reached, ty)| reached && ty.is_differentiable()).collect();
        let seeded: Marks =
            seeded.iter().zip(&varied_results).map(|(&seeded, &varied)| seeded && varied).collect();
        let unchanged = |rule| {
            Ok((
                rule,
                Builder::build(operands, |b, inputs| Ok(b.apply(primitive.clone(), inputs)?.to_vec()))?,
            ))
        };
        let (rule, primal) = match primitive {
            Primitive::Call { body, kind: CallKind::Checkpoint } => {
                unchanged(Rule::Checkpoint(Body::new(splitter, body, varied, &seeded)?.into()))
            }
            Primitive::Call { kind: CallKind::Opaque { name, why }, .. } => {
                unchanged(Rule::Refuse(opaque(name, why)))
            }
            Primitive::Call { kind: CallKind::Custom(rule), .. } => {
                let is_usable = rule.check_covers(varied).and_then(|()| match rule.mode {
                    Mode::Forward => rule.check_linear(operands.len() + results.len()).map(drop),
                    Mode::Reverse => Ok(()),
                });
                unchanged(match (is_usable, rule.mode) {
                    (Err(error), _) => Rule::Refuse(error),
                    (Ok(()), Mode::Reverse) => Rule::Reverse(rule.clone()),
                    (Ok(()), Mode::Forward) => {
                        let inputs =
                            [vec![false; operands.len() + results.len()], rule.covered(operands, varied)]
                                .concat();
                        Rule::Forward(
                            rule.clone(),
                            Body::new(splitter, &rule.program, &inputs, &of_floats(&results, &seeded))?
                                .into(),
                        )
                    }
                })
            }
            Primitive::Call { body, kind: CallKind::Solve(solve) } => {
                unchanged(solve.rule(body, varied).map_or_else(Rule::Refuse, Rule::Reverse))
            }
            Primitive::While { .. } | Primitive::Scan { .. } => {
                Loop::new(splitter, primitive, varied, &seeded)
                    .map(|(rule, primal)| (Rule::Loop(rule.into()), primal))
            }
            _ => Arms::new(splitter, primitive, operands, varied, &seeded)
                .map(|(rule, primal)| (Rule::Arms(rule), primal)),
        }?;
        Ok(Self { primal, varied: varied_results, rule })
    }

    /// The program from the equation's operands to its results, then its subtape.
    pub fn primal(&self) -> &Arc<Program> {
        &self.primal
    }

    /// How many results the equation itself has.
    pub fn results(&self) -> usize {
        self.varied.len()
    }

    /// Whether this output of the primal has a derivative.
    pub fn is_varied(&self, position: usize) -> bool {
        self.varied.get(position) == Some(&true)
    }

    /// Which of the operands, then of the primal's outputs, a dual may read. The equation and its
    /// `varied` operands are those that this split was made for.
    pub fn reads(self: &Arc<Self>, primitive: &Primitive, varied: &[bool]) -> Vec<bool> {
        let mut tape = Tape::default();
        let targets: Vec<_> = self
            .primal
            .input_types()
            .into_iter()
            .zip(varied)
            .map(|(ty, &varied)| tape.input(ty, varied))
            .collect();
        let operands: Vec<_> = targets.iter().map(|&var| var.into()).collect();
        let dual = tape.push(primitive, &operands, Some(self)).and_then(|results| {
            tape.dual(&Request {
                seeds: marked(&results, &self.varied).into_iter().map(Atom::Var).collect(),
                targets,
                ..Request::default()
            })
        });
        // A split that refuses reads nothing; the error comes again if a cotangent reaches it.
        let mut reads = vec![false; tape.types.len()];
        dual.iter().flat_map(|dual| &dual.reads).for_each(|var| reads[var.index()] = true);
        reads
    }

    pub(super) fn pull(&self, sums: &mut Cotangents, pull: &Pull<'_>) -> Result<()> {
        let pull = &Pull { seeds: &pull.seeds[..self.results()], ..*pull };
        match &self.rule {
            Rule::Arms(arms) => arms.pull(sums, pull),
            Rule::Loop(repeat) => repeat.pull(sums, pull),
            Rule::Checkpoint(body) => rerun(body, sums, pull),
            Rule::Forward(rule, body) => pull_custom(rule, Some(body), sums, pull),
            Rule::Reverse(rule) => pull_custom(rule, None, sums, pull),
            Rule::Refuse(error) => Err(error.clone()),
        }
    }
}

impl PartialEq for Split {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Split {}

impl Hash for Split {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

pub(super) fn opaque(name: &str, why: &str) -> Error {
    Error::NoDerivative { name: name.to_owned(), why: why.to_owned() }
}

/// The items that stand for values with a derivative.
pub(super) fn of_floats<T: Clone>(types: &[Type], items: &[T]) -> Vec<T> {
    marked(items, &types.iter().map(Type::is_differentiable).collect::<Marks>())
}

impl CustomRule {
    pub(super) fn check_covers(&self, varied: &[bool]) -> Result<()> {
        let why = "its custom rule does not cover the values that it captures";
        if varied[..self.constants].contains(&true) { Err(opaque(&self.name, why)) } else { Ok(()) }
    }

    /// Of one item for each operand, those for which the rule has a derivative.
    pub(super) fn covered<T: Clone>(&self, operands: &[Type], items: &[T]) -> Vec<T> {
        of_floats(&operands[self.constants..], &items[self.constants..])
    }

    /// The rule's arguments: the operands, the results, then `derivatives` with zeros for those missing.
    pub(super) fn arguments(
        &self,
        b: &mut Builder,
        operands: &[Atom],
        results: &[Atom],
        derivatives: &[Option<Atom>],
    ) -> Result<Vec<Atom>> {
        let mut arguments = [operands, results].concat();
        for (position, &input) in self.program.inputs[arguments.len()..].iter().enumerate() {
            let given = derivatives.get(position).copied().flatten();
            arguments.push(given.map_or_else(|| b.zeros(&self.program.type_of(input)), Ok)?);
        }
        Ok(arguments)
    }
}

impl Pull<'_> {
    /// The cotangents that are not zero.
    pub fn given(&self) -> Vec<Atom> {
        self.seeds.iter().flatten().copied().collect()
    }
}

/// Takes the running sum of each target that is to get more, for a dual to add onto.
pub(super) fn take_sums(
    sums: &mut Cotangents,
    targets: &[Option<Var>],
    gets_more: &[bool],
) -> Result<Vec<Option<Atom>>> {
    targets
        .iter()
        .zip(gets_more)
        .map(|(target, &more)| target.filter(|_| more).map_or(Ok(None), |target| sums.take(target)))
        .collect()
}

pub(super) fn add_all(
    sums: &mut Cotangents,
    targets: &[Option<Var>],
    cotangents: &[Option<Atom>],
) -> Result<()> {
    targets
        .iter()
        .zip(cotangents)
        .filter_map(|(target, cotangent)| target.zip(*cotangent))
        .try_for_each(|(target, cotangent)| sums.add(target, cotangent))
}

/// Runs the body again, then its dual. The call stays a checkpoint, so nothing merges it with the first.
fn rerun(body: &Body, sums: &mut Cotangents, pull: &Pull<'_>) -> Result<()> {
    let seeded = present(pull.seeds);
    let running = take_sums(sums, pull.targets, &body.dual(&seeded, &[])?.gives)?;
    let dual = body.dual(&seeded, &present(&running))?;
    let (seeds, running): (_, Vec<_>) = (pull.given(), running.into_iter().flatten().collect());
    let arguments = [pull.operands, &seeds, &running].concat();
    let program = Builder::build(&sums.builder.types_of(&arguments)?, |b, inputs| {
        let (operands, derivatives) = inputs.split_at(pull.operands.len());
        let (_, reads) = body.run(b, operands, &dual.reads)?;
        b.inline(&dual.program, &[&reads, derivatives].concat())
    })?;
    let cotangents = sums
        .builder
        .apply(Primitive::Call { body: program.pruned()?, kind: CallKind::Checkpoint }, &arguments)?;
    add_all(sums, pull.targets, &spread(cotangents, &dual.gives))
}

fn pull_custom(
    rule: &CustomRule,
    forward: Option<&Body>,
    sums: &mut Cotangents,
    pull: &Pull<'_>,
) -> Result<()> {
    let b = &mut sums.builder;
    let seeds = of_floats(&b.types_of(pull.results)?, pull.seeds);
    let targets = rule.covered(&b.types_of(pull.operands)?, pull.targets);
    let cotangents = match forward {
        Some(body) => {
            let (dual, arguments) =
                (body.dual(&present(&seeds), &[])?, rule.arguments(b, pull.operands, pull.results, &[])?);
            let (_, reads) = body.run(b, &arguments, &dual.reads)?;
            dual.inline(b, &reads, &pull.given(), &[])?.split_off(arguments.len() - targets.len())
        }
        None => {
            let arguments = rule.arguments(b, pull.operands, pull.results, &seeds)?;
            b.inline(&rule.program, &arguments)?.into_iter().map(Some).collect()
        }
    };
    add_all(sums, &targets, &cotangents)
}
