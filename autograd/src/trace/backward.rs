//! The backward pass of eager code.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use abaca_program::derivative::{Dual, Request, Tape};
use abaca_program::{Atom, CallKind, Emit, List, Primitive, Program, Type, Var};
use abaca_scalar::DType;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::node::{Input, Node, Track};
use super::{AnyTensor, Level, Tensors, is_recording};
use crate::cache::{Cache, EQUATION_BYTES};
use crate::compiler::Plan;
use crate::error::ensure;
use crate::{Error, Result, eager};

pub(super) static DUALS: Cache<(Tape, Request), Derived> = Cache::new(128 << 20);

/// In nanoseconds: what planning an equation costs, and what a plan saves each time that the equation runs,
/// beside a nanosecond for every 16 bytes that fusion keeps out of memory.
const PLANNING_COST: usize = 20_000;
const DISPATCH_COST: usize = 250;

/// A tape's dual, and its plan once running without one has cost as much as making it does. So however few
/// times a tape comes again, planning at most doubles its cost.
pub(super) struct Derived {
    dual: Dual,
    plan: Option<Plan>,
    /// How many more runs it takes to earn a plan. At 0 there is one, or none can be made.
    runs_to_plan: AtomicUsize,
}

impl Derived {
    fn of(key: (Tape, Request), equations: usize) -> Result<Arc<Self>> {
        let hash = FxBuildHasher.hash_one(&key);
        let count = |runs: usize| runs.checked_sub(1);
        let derived = match DUALS.find(hash, |old| *old == key) {
            None => {
                let dual = key.0.dual(&key.1)?;
                Self { runs_to_plan: runs_to_plan(&dual.program).into(), dual, plan: None }
            }
            Some(old) if is_recording() => return Ok(old),
            Some(old)
                if old.runs_to_plan.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count) == Ok(1) =>
            {
                // A plan's arguments and outputs are dense. That would spoil a sparse gradient, and a mask that is a view.
                let program = &old.dual.program;
                let attends = |primitive: &Primitive| {
                    matches!(primitive, Primitive::Call { kind: CallKind::Attention(_), .. })
                };
                let has_long_mask = program.holds(&attends) && program.input_types().iter().any(is_long_mask);
                let plan = (!eager::makes_trees(program) && !has_long_mask)
                    .then(|| Plan::new(program))
                    .transpose()?;
                Self { dual: old.dual.clone(), plan, runs_to_plan: 0.into() }
            }
            Some(old) => return Ok(old),
        };
        let bytes = (equations + derived.dual.program.size()) * EQUATION_BYTES
            + derived.plan.as_ref().map_or(0, Plan::bytes);
        let derived = Arc::new(derived);
        DUALS.insert(hash, key, derived.clone(), bytes);
        Ok(derived)
    }
}

fn is_long_mask(ty: &Type) -> bool {
    ty.as_array().is_some_and(|array| array.dtype == DType::Bool && array.bytes() > 1 << 20)
}

fn runs_to_plan(dual: &Program) -> usize {
    let bytes = dual.types().iter().filter_map(|ty| ty.as_array()).map(|array| array.bytes());
    let saving = bytes.fold(0, usize::saturating_add) / 16 + DISPATCH_COST * dual.equations().len();
    (PLANNING_COST * dual.size()).div_ceil(saving.max(1)).max(1)
}

/// A tape that has been listed and differentiated. It holds only the values that its dual reads.
pub(crate) struct Listing {
    level: Level,
    derived: Arc<Derived>,
    reads: Vec<AnyTensor>,
    leaves: Vec<triomphe::Arc<Node>>,
    /// Which of the outputs are on the tape.
    seeded: Vec<bool>,
}

/// Lists nodes as the equations of a [`Tape`].
#[derive(Default)]
struct Lister<'a> {
    tape: Tape,
    /// The first result of each node that has been listed, by the node's address.
    listed: FxHashMap<usize, Var>,
    values: FxHashMap<Var, &'a AnyTensor>,
    leaves: Vec<(Var, triomphe::Arc<Node>)>,
}

impl<'a> Lister<'a> {
    fn var(&self, track: &Track) -> Option<Var> {
        self.listed.get(&track.node.as_ptr().addr()).map(|first| Var(first.0 + track.result))
    }

    /// Lists all that `root` depends on, depth first in operand order.
    fn walk(&mut self, root: &'a Track) -> Result<Atom> {
        let mut pending = vec![(root, false)];
        while let Some((track, sources_listed)) = pending.pop() {
            if sources_listed {
                self.list(&track.node)?;
            } else if self.var(track).is_none() {
                pending.push((track, true));
                pending.extend(track.node.sources().rev().map(|source| (source, false)));
            }
        }
        Ok(self.var(root).expect("the root was listed last").into())
    }

    fn list(&mut self, node: &'a triomphe::Arc<Node>) -> Result<()> {
        let mut vars = List::new();
        for input in &node.inputs {
            vars.push(match input {
                Input::Tracked(track) => self.var(track).expect("a node is listed after its sources"),
                Input::Constant(ty) => self.tape.input(ty.clone(), node.primitive.is_none()),
            });
        }
        let first = match &node.primitive {
            Some(primitive) => {
                let results = self.tape.push(
                    primitive,
                    &vars.iter().map(|&var| var.into()).collect::<List<_>>(),
                    node.split.as_ref(),
                )?;
                vars.extend_from_slice(&results);
                results[0]
            }
            None => {
                self.leaves.push((vars[0], node.clone()));
                vars[0]
            }
        };
        self.values.extend(node.kept.iter().map(|(position, value)| (vars[*position], value)));
        self.listed.insert(node.as_ptr().addr(), first);
        Ok(())
    }
}

impl Listing {
    /// Lists the tape at `level` behind some outputs. With `unit`, each is a scalar whose cotangent is 1.
    pub fn new(level: Level, outputs: &[AnyTensor], unit: bool) -> Result<Self> {
        let (mut lister, tracks) = (Lister::default(), outputs.iter().map(|output| output.track_at(level)));
        let seeds = tracks.clone().flatten().map(|track| lister.walk(track)).collect::<Result<_>>()?;
        let (targets, leaves) = lister.leaves.into_iter().unzip();
        let request = Request { seeds, unit, targets, accumulated: Vec::new() };
        let derived = Derived::of((lister.tape, request), lister.listed.len())?;
        let value = |var| {
            lister
                .values
                .get(var)
                .map(|&value| value.clone())
                .ok_or_else(|| Error::invalid("backward", "the tape lacks a value"))
        };
        let reads = derived.dual.reads.iter().map(value).collect::<Result<_>>()?;
        Ok(Self { level, derived, reads, leaves, seeded: tracks.map(|track| track.is_some()).collect() })
    }

    /// Runs the dual, given a cotangent for each output unless they are units.
    pub fn run(self, cotangents: Vec<AnyTensor>) -> Result<Gradients> {
        let (Derived { dual, plan, .. }, mut arguments) = (&*self.derived, self.reads);
        arguments.extend(
            cotangents
                .into_iter()
                .zip(self.seeded)
                .filter_map(|(cotangent, seeded)| seeded.then_some(cotangent)),
        );
        let results = match plan {
            Some(plan) if !is_recording() && arguments.iter().all(AnyTensor::is_plain) => plan
                .run(arguments.into_iter().map(AnyTensor::into_value).collect::<Result<_>>()?)?
                .into_iter()
                .map(AnyTensor::from)
                .collect(),
            _ => dual.program.eval(&mut Tensors, arguments)?,
        };
        let given =
            self.leaves.into_iter().zip(&dual.gives).filter_map(|(leaf, &gives)| gives.then_some(leaf));
        Ok(Gradients {
            level: self.level,
            outer: None,
            found: given
                .zip(results)
                .map(|(leaf, gradient)| (leaf.as_ptr().addr(), (leaf, gradient)))
                .collect(),
        })
    }
}

/// The gradients that [`backward`](crate::Tensor::backward) found.
#[derive(Clone)]
pub struct Gradients {
    level: Level,
    /// By each leaf's address, which holding the leaf reserves.
    found: FxHashMap<usize, (triomphe::Arc<Node>, AnyTensor)>,
    /// The value on the tapes of variables that were tracked further out, and its gradients by those.
    outer: Option<Arc<(AnyTensor, OnceLock<Result<Self>>)>>,
}

impl Gradients {
    /// The gradient with respect to a tensor that [`tracked`](AnyTensor::tracked) returned. It is zero if
    /// the value does not depend on it.
    ///
    /// # Errors
    /// If the tensor is not such a variable.
    pub fn of(&self, variable: &AnyTensor) -> Result<AnyTensor> {
        let leaf = variable.track_at(self.level).filter(|track| track.node.primitive.is_none());
        let Some(leaf) = leaf else {
            if let Some((value, gradients)) = self.outer.as_deref()
                && variable.level() < self.level
            {
                return gradients
                    .get_or_init(|| value.backward())
                    .as_ref()
                    .map_err(Error::clone)?
                    .of(variable);
            }
            return Err(Error::invalid(
                "wrt",
                format_args!("this {} is not a variable that `tracked` returned", variable.ty()),
            ));
        };
        self.found
            .get(&leaf.node.as_ptr().addr())
            .map_or_else(|| Tensors.zeros(&variable.ty()), |(_, gradient)| Ok(gradient.clone()))
    }
}

impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gradients({} variables)", self.found.len())
    }
}

impl AnyTensor {
    /// The gradients of this scalar with respect to the tracked tensors that it depends on.
    ///
    /// # Errors
    /// If it is not one float, depends on no tracked tensor, or depends on one through something that has
    /// no derivative.
    pub fn backward(&self) -> Result<Gradients> {
        self.check_is_loss("backward")?;
        let is_hidden =
            self.deferred().is_some() && self.tracks.iter().all(|track| !track.node.level.is_marked());
        let value = if is_hidden { self.clone().forced()? } else { self.clone() };
        let level = value.tracks.iter().map(|track| track.node.level).rfind(|level| level.is_marked());
        let level = level.ok_or_else(|| {
            Error::invalid("backward", "the value depends on no tensor that `tracked` returned")
        })?;
        ensure!(
            value.level() == level,
            "backward",
            "the value depends on the argument of an enclosing `grad`, which cannot see through these \
             gradients; find them with `grad` too"
        );
        let gradients = Listing::new(level, std::slice::from_ref(&value), true)?.run(Vec::new())?;
        let outer =
            Some(value.below(level)).filter(|outer| !outer.is_plain() && !outer.level().is_recording());
        Ok(Gradients { outer: outer.map(|value| Arc::new((value, OnceLock::new()))), ..gradients })
    }

    pub(crate) fn check_is_loss(&self, operation: &str) -> Result<()> {
        ensure!(
            types: self.dtype().is_float() && self.shape().is_empty(),
            operation,
            "the value must be one float, not {}",
            self.ty()
        );
        Ok(())
    }
}
