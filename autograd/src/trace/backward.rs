//! The backward pass of eager code.

use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use abaca_program::derivative::{Dual, Request, Tape};
use abaca_program::{Atom, Emit, List, Var};
use rustc_hash::FxHashMap;

use super::node::{Input, Node, Track};
use super::{AnyTensor, Level, Tensors, is_recording};
use crate::cache::{Cache, remembered};
use crate::compiler::Plan;
use crate::error::ensure;
use crate::{Error, Result, eager};

/// How many tapes each thread keeps the duals of, and the most equations that such a tape has.
const REMEMBERED: usize = 32;
const LONGEST_REMEMBERED: usize = 20_000;

thread_local! {
    static DUALS: RefCell<Cache<(Tape, Request), Rc<Derived>>> = RefCell::new(Cache::new(REMEMBERED));
}

/// A tape's dual. It is planned when it is seen again: a tape that repeats is likely to go on repeating.
struct Derived {
    dual: Dual,
    plan: OnceCell<Option<Plan>>,
}

/// A tape that has been listed and differentiated. It holds only the values that its dual reads.
pub(crate) struct Listing {
    level: Level,
    derived: Rc<Derived>,
    is_repeat: bool,
    reads: Vec<AnyTensor>,
    leaves: Vec<Arc<Node>>,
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
    leaves: Vec<(Var, Arc<Node>)>,
}

impl<'a> Lister<'a> {
    fn var(&self, track: &Track) -> Option<Var> {
        self.listed.get(&Arc::as_ptr(&track.node).addr()).map(|first| Var(first.0 + track.result))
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

    fn list(&mut self, node: &'a Arc<Node>) -> Result<()> {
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
        self.listed.insert(Arc::as_ptr(node).addr(), first);
        Ok(())
    }
}

impl Listing {
    /// Lists the tape at `level` behind some outputs. With `unit`, each is a scalar whose cotangent is 1.
    pub fn new(level: Level, outputs: &[AnyTensor], unit: bool) -> Result<Self> {
        let (mut lister, tracks) = (Lister::default(), outputs.iter().map(|output| output.track_at(level)));
        let seeds = tracks.clone().flatten().map(|track| lister.walk(track)).collect::<Result<_>>()?;
        let (targets, leaves) = lister.leaves.into_iter().unzip();
        let (key, mut is_repeat) =
            ((lister.tape, Request { seeds, unit, targets, accumulated: Vec::new() }), true);
        let mut derive = |(tape, request): &(Tape, Request)| {
            is_repeat = false;
            Ok(Rc::new(Derived { dual: tape.dual(request)?, plan: OnceCell::new() }))
        };
        let derived = if lister.listed.len() <= LONGEST_REMEMBERED {
            remembered(&DUALS, key, derive)
        } else {
            derive(&key)
        }?;
        let value = |var| {
            lister
                .values
                .get(var)
                .map(|&value| value.clone())
                .ok_or_else(|| Error::invalid("backward", "the tape lacks a value"))
        };
        let reads = derived.dual.reads.iter().map(value).collect::<Result<_>>()?;
        Ok(Self {
            level,
            derived,
            is_repeat,
            reads,
            leaves,
            seeded: tracks.map(|track| track.is_some()).collect(),
        })
    }

    /// Runs the dual, given a cotangent for each output unless they are units.
    pub fn run(self, cotangents: Vec<AnyTensor>) -> Result<Gradients> {
        let (Derived { dual, plan }, mut arguments) = (&*self.derived, self.reads);
        arguments.extend(
            cotangents
                .into_iter()
                .zip(self.seeded)
                .filter_map(|(cotangent, seeded)| seeded.then_some(cotangent)),
        );
        let results = if is_recording() || !arguments.iter().all(AnyTensor::is_plain) {
            dual.program.eval(&mut Tensors, arguments)?
        } else {
            // A plan's outputs are dense, so a sparse gradient is left to the eager executor.
            let planned =
                || if eager::makes_trees(&dual.program) { None } else { Plan::new(&dual.program).ok() };
            match self.is_repeat.then(|| plan.get_or_init(planned).as_ref()).flatten() {
                Some(plan) => plan
                    .run(arguments.into_iter().map(AnyTensor::into_value).collect::<Result<_>>()?)?
                    .into_iter()
                    .map(AnyTensor::from)
                    .collect(),
                None => dual.program.eval(&mut Tensors, arguments)?,
            }
        };
        let given =
            self.leaves.into_iter().zip(&dual.gives).filter_map(|(leaf, &gives)| gives.then_some(leaf));
        Ok(Gradients {
            level: self.level,
            found: given
                .zip(results)
                .map(|(leaf, gradient)| (Arc::as_ptr(&leaf).addr(), (leaf, gradient)))
                .collect(),
        })
    }
}

/// The gradients that [`backward`](crate::Tensor::backward) found.
#[derive(Clone)]
pub struct Gradients {
    level: Level,
    /// By each leaf's address, which holding the leaf reserves.
    found: FxHashMap<usize, (Arc<Node>, AnyTensor)>,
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
            return Err(Error::invalid(
                "wrt",
                format_args!("this {} is not a variable that `tracked` returned", variable.ty()),
            ));
        };
        self.found
            .get(&Arc::as_ptr(&leaf.node).addr())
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
        let level = self.tracks.iter().map(|track| track.node.level).rfind(|level| *level == level.marked());
        let level = level.ok_or_else(|| {
            Error::invalid("backward", "the value depends on no tensor that `tracked` returned")
        })?;
        Listing::new(level, std::slice::from_ref(self), true)?.run(Vec::new())
    }

    pub(crate) fn check_is_loss(&self, operation: &str) -> Result<()> {
        ensure!(
            self.dtype().is_float() && self.shape().is_empty(),
            operation,
            "the value must be one float, not {}",
            self.ty()
        );
        Ok(())
    }
}
