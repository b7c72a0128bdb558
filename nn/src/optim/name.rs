//! Finds the optimisers within a value, so that a checkpoint can name their rules.

use std::any::Any;

use abaca_autograd::Parameters;
use abaca_autograd::parameters::{Part, Place, Visit, VisitMut};

/// An optimiser's field `rule`, which a walk over any value can recognise.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RuleName(pub &'static str);

impl Parameters for RuleName {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        visit(place, Part::Constant(self));
    }

    fn visit_mut(&mut self, _: Place<'_>, _: VisitMut<'_>) {}
}

/// For each optimiser: what the names of its tensors start with, such as `optimizer.`, and the name of its rule.
pub(crate) fn optimizers(value: &impl Parameters) -> Vec<(String, &'static str)> {
    let mut found = Vec::new();
    value.visit(Place::ROOT, &mut |place, part| {
        if let Part::Constant(constant) = part
            && let Some(&RuleName(rule)) = (constant as &dyn Any).downcast_ref()
        {
            found.extend(place.to_string().strip_suffix("rule").map(|prefix| (prefix.to_owned(), rule)));
        }
    });
    found
}
