//! Records functions from types alone.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use abaca_program::{Atom, Builder, Emit, List, MAX_DEPTH, Primitive, Program, Type, Var};
use abaca_shape::Layout;
use rustc_hash::FxHashMap;

use super::any::Base;
use super::{AnyTensor, Level};
use crate::error::ensure;
use crate::{Error, Result, Value};

/// A variable of a program that is being recorded.
pub(super) struct Symbol {
    pub recording: Arc<Recording>,
    var: Var,
    pub ty: Type,
}

impl Symbol {
    #[inline]
    pub fn level(&self) -> Level {
        self.recording.level
    }
}

/// One function's recording. Threads that the function starts add to it through their operands.
pub(super) struct Recording {
    level: Level,
    /// `None` once the function has returned.
    open: Mutex<Option<Open>>,
}

struct Open {
    builder: Builder,
    captures: Captures,
    /// The input for each captured tensor.
    inputs: Vec<Atom>,
}

/// The tensors from outside that recorded functions read.
#[derive(Default)]
struct Captures {
    tensors: Vec<AnyTensor>,
    positions: FxHashMap<Identity, usize>,
}

/// What makes two tensors the same one. A captured tensor is held, so its address is not used again.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Tracked(usize, u32),
    Symbol(Level, Var),
    Data(usize, abaca_scalar::DType, Layout),
}

fn identity(tensor: &AnyTensor) -> Option<Identity> {
    match (tensor.tracks.last(), &tensor.base) {
        (Some(track), _) => Some(Identity::Tracked(Arc::as_ptr(&track.node).addr(), track.result)),
        (None, Base::Symbol(symbol)) => Some(Identity::Symbol(symbol.level(), symbol.var)),
        (None, Base::Data(Value::Array(array))) => {
            Some(Identity::Data(array.address()?, array.dtype(), array.layout().clone()))
        }
        _ => None,
    }
}

thread_local! {
    /// The level of the innermost recording on this thread. Every operation goes into it, even one on
    /// captured tensors alone, so that nothing in an arm runs unless the arm is taken.
    static AMBIENT_LEVEL: Cell<Level> = const { Cell::new(Level(0)) };
    static AMBIENT: RefCell<Vec<Arc<Recording>>> = const { RefCell::new(Vec::new()) };
}

#[inline]
pub(super) fn ambient_level() -> Level {
    AMBIENT_LEVEL.get()
}

/// Whether this thread is recording a function.
#[inline]
pub(crate) fn is_recording() -> bool {
    ambient_level() != Level::default()
}

pub(super) fn ambient() -> Option<Arc<Recording>> {
    AMBIENT.with_borrow(|ambient| ambient.last().cloned())
}

fn escaped() -> Error {
    Error::invalid("record", "a tensor has outlived the recorded function that made it; return it instead")
}

impl Recording {
    fn lock(&self) -> MutexGuard<'_, Option<Open>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn apply(
        self: &Arc<Self>,
        primitive: &Primitive,
        operands: List<AnyTensor>,
    ) -> Result<List<AnyTensor>> {
        let mut guard = self.lock();
        let open = guard.as_mut().ok_or_else(escaped)?;
        let operands = operands
            .into_iter()
            .map(|operand| open.atom(self.level, operand))
            .collect::<Result<List<_>>>()?;
        let results = open.builder.apply(primitive.clone(), &operands)?;
        Ok(results.into_iter().map(|result| self.tensor(&open.builder, result)).collect())
    }

    fn tensor(self: &Arc<Self>, builder: &Builder, atom: Atom) -> AnyTensor {
        match atom {
            Atom::Var(var) => AnyTensor::new(Base::Symbol(Arc::new(Symbol {
                recording: self.clone(),
                var,
                ty: builder.type_of(&atom),
            }))),
            Atom::Literal(value) => AnyTensor::scalar(value),
        }
    }
}

impl Open {
    fn atom(&mut self, level: Level, tensor: AnyTensor) -> Result<Atom> {
        let tensor = tensor.below(level);
        match &tensor.base {
            Base::Symbol(symbol) if symbol.level() == level => return Ok(symbol.var.into()),
            Base::Symbol(symbol) if symbol.level() > level => return Err(escaped()),
            Base::Literal(array) if !tensor.is_tracked() => return array.item().map(Atom::Literal),
            _ => {}
        }
        let Captures { tensors, positions } = &mut self.captures;
        let position = identity(&tensor)
            .map_or(tensors.len(), |identity| *positions.entry(identity).or_insert(tensors.len()));
        if position == tensors.len() {
            self.inputs.push(self.builder.input(tensor.ty()));
            tensors.push(tensor);
        }
        Ok(self.inputs[position])
    }
}

/// Makes a recording the thread's innermost until it is dropped, even by a panic.
struct Entered(Arc<Recording>);

impl Entered {
    fn new(recording: Arc<Recording>) -> Result<Self> {
        if AMBIENT.with_borrow(Vec::len) > MAX_DEPTH {
            return Err(abaca_program::Error::TooDeep.into());
        }
        AMBIENT.with_borrow_mut(|ambient| ambient.push(recording.clone()));
        AMBIENT_LEVEL.set(recording.level);
        Ok(Self(recording))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        AMBIENT.with_borrow_mut(Vec::pop);
        AMBIENT_LEVEL.set(ambient().map(|outer| outer.level).unwrap_or_default());
        self.0.lock().take();
    }
}

/// Records functions as programs that all take the same captured tensors, before their own arguments.
///
/// This is how `cond`, `scan` and the other constructs that take closures are built.
#[derive(Default)]
pub struct Recorder {
    captures: Captures,
    /// Each function's builder and outputs, with how many arguments and captured tensors it has so far.
    functions: Vec<(Builder, Vec<Atom>, usize, usize)>,
    /// Whether a function has failed, and the captured tensors have gone with it.
    is_spoilt: bool,
}

/// What a [`Recorder`] has recorded.
#[derive(Debug)]
pub struct Recorded {
    /// One program for each function.
    pub programs: Vec<Arc<Program>>,
    /// The first arguments of each program.
    pub captured: Vec<AnyTensor>,
}

impl Recorder {
    /// Calls `function` on tensors that stand for these types, and records what it does.
    ///
    /// # Errors
    /// Those of `function`, or if recordings nest too deep.
    pub fn record(
        &mut self,
        types: &[Type],
        function: impl FnOnce(Vec<AnyTensor>) -> Result<Vec<AnyTensor>>,
    ) -> Result<()> {
        let mut function = Some(function);
        self.record_dyn(types, &mut |arguments| {
            function.take().map_or_else(|| Ok(Vec::new()), |function| function(arguments))
        })
    }

    fn record_dyn(
        &mut self,
        types: &[Type],
        function: &mut dyn FnMut(Vec<AnyTensor>) -> Result<Vec<AnyTensor>>,
    ) -> Result<()> {
        let was_spoilt = std::mem::replace(&mut self.is_spoilt, true);
        let entered = Entered::new(Arc::new(Recording { level: Level::open(), open: Mutex::new(None) }))?;
        let (recording, mut builder, captures) =
            (&entered.0, Builder::new(), std::mem::take(&mut self.captures));
        let arguments: Vec<_> = types.iter().map(|ty| builder.input(ty.clone())).collect();
        let arguments = arguments.into_iter().map(|atom| recording.tensor(&builder, atom)).collect();
        let inputs = captures.tensors.iter().map(|tensor| builder.input(tensor.ty())).collect();
        *recording.lock() = Some(Open { builder, captures, inputs });
        let outputs = function(arguments)?;
        let mut open = recording.lock().take().ok_or_else(escaped)?;
        let outputs =
            outputs.into_iter().map(|output| open.atom(recording.level, output)).collect::<Result<_>>()?;
        self.functions.push((open.builder, outputs, types.len(), open.inputs.len()));
        (self.captures, self.is_spoilt) = (open.captures, was_spoilt);
        Ok(())
    }

    /// The programs, in the order in which they were recorded.
    ///
    /// # Errors
    /// If one failed, or is past the limits on size and depth.
    pub fn finish(self) -> Result<Recorded> {
        ensure!(!self.is_spoilt, "record", "a function failed while it was being recorded");
        let (captured, mut programs) = (self.captures.tensors, Vec::new());
        for (mut builder, outputs, arguments, known) in self.functions {
            for tensor in &captured[known..] {
                builder.input(tensor.ty());
            }
            builder.rotate_inputs(arguments);
            programs.push(builder.finish(&outputs)?);
        }
        Ok(Recorded { programs, captured })
    }
}

/// Records one function. Returns its program, and the captured tensors that are its first arguments.
pub(crate) fn record(
    types: &[Type],
    function: impl FnOnce(Vec<AnyTensor>) -> Result<Vec<AnyTensor>>,
) -> Result<(Arc<Program>, Vec<AnyTensor>)> {
    let mut recorder = Recorder::default();
    recorder.record(types, function)?;
    let Recorded { mut programs, captured } = recorder.finish()?;
    Ok((programs.swap_remove(0), captured))
}
