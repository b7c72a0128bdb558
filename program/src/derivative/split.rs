//! What the backward sweep knows of a loop, a branch or a call.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::cotangents::Cotangents;
use crate::flow::Marks;
use crate::{Atom, Error, Program, Result, Var};

/// An equation that holds programs, split into a primal that keeps a subtape and the means to pull
/// cotangents back through it. It equals itself alone.
#[derive(Debug)]
pub struct Split {
    pub(super) primal: Arc<Program>,
    /// One mark for each of the equation's own results.
    pub(super) varied: Marks,
    pub(super) rule: Box<dyn Rule>,
}

/// How cotangents pass back through one equation that holds programs.
pub(super) trait Rule: Debug + Send + Sync {
    /// Emits the equation's dual, and adds what it gives to the operands' sums.
    fn pull(&self, sums: &mut Cotangents, pull: &Pull<'_>) -> Result<()>;
}

/// An equation with no derivative fails only if a cotangent reaches it.
impl Rule for Error {
    fn pull(&self, _: &mut Cotangents, _: &Pull<'_>) -> Result<()> {
        Err(self.clone())
    }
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

    pub(super) fn pull(&self, sums: &mut Cotangents, pull: &Pull<'_>) -> Result<()> {
        self.rule.pull(sums, &Pull { seeds: &pull.seeds[..self.results()], ..*pull })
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
