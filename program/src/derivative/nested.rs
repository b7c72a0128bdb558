//! Picks the rule of each equation that holds programs.

use std::sync::Arc;

use super::arms::Arms;
use super::body::{Body, Splitter};
use super::calls::{Checkpoint, Custom, opaque};
use super::loops::Loop;
use super::split::{Rule, Split};
use crate::flow::Marks;
use crate::{Builder, CallKind, Primitive, Program, Result, Type};

impl Split {
    /// Splits an equation whose `varied` operands are differentiated, and whose results all may be.
    ///
    /// # Errors
    /// If the operands do not fit, or a derivative would pass through something that has none.
    pub fn new(primitive: &Primitive, operands: &[Type], varied: &[bool]) -> Result<Arc<Self>> {
        let seeded = vec![true; primitive.infer(operands)?.len()];
        split(&mut splitter(), primitive, operands, varied, &seeded).map(Arc::new)
    }
}

/// The state of a new reverse-mode transformation.
pub(super) fn splitter() -> Splitter {
    Splitter::new(split)
}

/// Splits an equation whose results have cotangents only where `seeded` marks them.
fn split(
    splitter: &mut Splitter,
    primitive: &Primitive,
    operands: &[Type],
    varied: &[bool],
    seeded: &[bool],
) -> Result<Split> {
    let results = primitive.infer(operands)?;
    let reached = splitter.flow.results(primitive, varied, results.len());
    let varied_results: Marks =
        reached.iter().zip(&results).map(|(&reached, ty)| reached && ty.is_differentiable()).collect();
    let seeded: Marks =
        seeded.iter().zip(&varied_results).map(|(&seeded, &varied)| seeded && varied).collect();

    let unchanged = |rule: Box<dyn Rule>| -> Result<(Box<dyn Rule>, Arc<Program>)> {
        Ok((rule, Builder::build(operands, |b, inputs| Ok(b.apply(primitive.clone(), inputs)?.to_vec()))?))
    };
    let (rule, primal) = match primitive {
        Primitive::Call { body, kind: CallKind::Checkpoint } => {
            unchanged(Box::new(Checkpoint(Body::new(splitter, body, varied, &seeded)?)))
        }
        Primitive::Call { kind: CallKind::Opaque { name, why }, .. } => {
            unchanged(Box::new(opaque(name, why)))
        }
        Primitive::Call { kind: CallKind::Custom(rule), .. } => {
            unchanged(Custom::rule(splitter, rule, [operands, &results], varied, &seeded)?)
        }
        Primitive::Call { body, kind: CallKind::Solve(solve) } => unchanged(match solve.rule(body, varied) {
            Ok(rule) => Box::new(Custom { rule, forward: None }),
            Err(error) => Box::new(error),
        }),
        Primitive::While { .. } | Primitive::Scan { .. } => Loop::new(splitter, primitive, varied, &seeded)
            .map(|(rule, primal)| (Box::new(rule) as _, primal)),
        _ => Arms::new(splitter, primitive, operands, varied, &seeded)
            .map(|(rule, primal)| (Box::new(rule) as _, primal)),
    }?;
    Ok(Split { primal, varied: varied_results, rule })
}
