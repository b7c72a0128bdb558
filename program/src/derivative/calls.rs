//! Reverse mode through checkpoints and custom rules.

use std::sync::Arc;

use super::body::{Body, Splitter};
use super::cotangents::Cotangents;
use super::split::{Pull, Rule, add_all, take_sums};
use crate::flow::{Marks, marked, present, spread};
use crate::{Atom, Builder, CallKind, CustomRule, Emit, Error, Mode, Primitive, Result, Type};

/// Runs the body again, then its dual. The call stays a checkpoint, so nothing merges it with the first.
#[derive(Debug)]
pub(super) struct Checkpoint(pub Body);

impl Rule for Checkpoint {
    fn pull(&self, sums: &mut Cotangents, pull: &Pull<'_>) -> Result<()> {
        let Self(body) = self;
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
}

#[derive(Debug)]
pub(super) struct Custom {
    pub rule: Arc<CustomRule>,
    /// The transpose of a forward rule is its own reverse-mode derivative in the tangents.
    pub forward: Option<Body>,
}

impl Custom {
    /// The rule of a call with these operands and results, or else why it has no derivative.
    pub fn rule(
        splitter: &mut Splitter,
        rule: &Arc<CustomRule>,
        [operands, results]: [&[Type]; 2],
        varied: &[bool],
        seeded: &[bool],
    ) -> Result<Box<dyn Rule>> {
        let (is_forward, values) = (rule.mode == Mode::Forward, operands.len() + results.len());
        let is_linear = |()| if is_forward { rule.check_linear(values).map(drop) } else { Ok(()) };
        if let Err(error) = rule.check_covers(varied).and_then(is_linear) {
            return Ok(Box::new(error));
        }
        let inputs = [vec![false; values], rule.covered(operands, varied)].concat();
        let forward =
            is_forward.then(|| Body::new(splitter, &rule.program, &inputs, &of_floats(results, seeded)));
        Ok(Box::new(Self { rule: rule.clone(), forward: forward.transpose()? }))
    }
}

impl Rule for Custom {
    fn pull(&self, sums: &mut Cotangents, pull: &Pull<'_>) -> Result<()> {
        let Self { rule, forward } = self;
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
