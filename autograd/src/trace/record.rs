//! Records functions from types alone.
//!
//! A recording holds no equations while its function runs: each result owns the expression that made it.
//! So threads that the function starts need not know of the recording, and jobs that have nothing to do
//! with it leave no trace there.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use abaca_program::{Atom, Builder, MAX_DEPTH, MAX_EQUATIONS, Program, Type};
use abaca_storage::threads::Watch;

use super::absorb::{Captures, absorb};
use super::expression::{Expression, Source};
use super::{AnyTensor, Level};
use crate::error::ensure;
use crate::{Error, Result};

/// One call of a function on symbols.
pub(super) struct Recording {
    pub level: Level,
    /// The name of its construct, if that runs the program many times.
    pub repeats: Option<&'static str>,
    /// When it opened, if it could borrow a generator.
    opened: Option<Watch>,
    is_open: AtomicBool,
    expressions: AtomicUsize,
}

impl Recording {
    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Relaxed)
    }

    /// Whether the code that is running must be its function.
    pub fn is_running_here(&self) -> bool {
        self.is_open() && self.opened.as_ref().is_some_and(Watch::is_undisturbed)
    }

    /// Counts one more expression.
    pub fn admit(&self) -> Result<()> {
        if !self.is_open() {
            return Err(Error::Escaped);
        }
        if self.expressions.fetch_add(1, Ordering::Relaxed) >= MAX_EQUATIONS {
            return Err(abaca_program::Error::TooLong.into());
        }
        Ok(())
    }
}

thread_local! {
    /// The level of the innermost recording on this thread, and how many enclose it there.
    static AMBIENT: Cell<(Level, usize)> = const { Cell::new((Level(0), 0)) };
}

/// How many recordings are open, on all threads.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// Those of them that repeat.
fn repeating() -> MutexGuard<'static, Vec<Arc<Recording>>> {
    static REPEATING: Mutex<Vec<Arc<Recording>>> = Mutex::new(Vec::new());
    REPEATING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The open recordings, on any thread, that repeat and began after `time`.
pub(super) fn repeating_since(time: Level) -> Vec<Arc<Recording>> {
    if !is_any_open() {
        return Vec::new();
    }
    repeating().iter().filter(|recording| recording.level > time).cloned().collect()
}

/// Operations on tensors below this level are deferred.
#[inline]
pub(super) fn ambient_level() -> Level {
    AMBIENT.get().0
}

/// Whether this thread is recording a function.
#[inline]
pub(crate) fn is_recording() -> bool {
    ambient_level() != Level::default()
}

/// Whether some thread is recording a function, which this one may be working for.
#[inline]
pub(super) fn is_any_open() -> bool {
    OPEN.load(Ordering::Relaxed) > 0
}

/// Puts the thread's ambient level back when it is dropped, even by a panic.
struct Restore((Level, usize));

impl Drop for Restore {
    fn drop(&mut self) {
        AMBIENT.set(self.0);
    }
}

/// Does `work` with no operation deferred.
pub(super) fn unrecorded<R>(work: impl FnOnce() -> R) -> R {
    let _restore = Restore(AMBIENT.replace((Level::default(), AMBIENT.get().1)));
    work()
}

/// Keeps a recording open, and the thread's innermost, until it is dropped.
struct Entered {
    recording: Arc<Recording>,
    _restore: Restore,
}

impl Entered {
    fn new(repeats: Option<&'static str>) -> Result<Self> {
        let depth = AMBIENT.get().1;
        if depth > MAX_DEPTH {
            return Err(abaca_program::Error::TooDeep.into());
        }
        OPEN.fetch_add(1, Ordering::Relaxed);
        let level = Level::open_recording();
        let opened = (repeats.is_some() && crate::random::is_in_use()).then(Watch::start);
        let recording =
            Arc::new(Recording { level, repeats, opened, is_open: true.into(), expressions: 0.into() });
        if repeats.is_some() {
            repeating().push(recording.clone());
        }
        Ok(Self { recording, _restore: Restore(AMBIENT.replace((level, depth + 1))) })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.recording.is_open.store(false, Ordering::Relaxed);
        if self.recording.repeats.is_some() {
            repeating().retain(|other| other.level != self.recording.level);
        }
        OPEN.fetch_sub(1, Ordering::Relaxed);
        if let Some(watch) = &self.recording.opened {
            watch.end();
        }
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
    /// Whether a function has failed.
    is_spoilt: bool,
    /// The name of the construct, if it runs each program many times.
    repeats: Option<&'static str>,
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
    /// A recorder for the construct of this name, which runs its programs many times. It refuses a function
    /// that draws from a borrowed generator, as each run would get the same numbers.
    pub fn repeating(construct: &'static str) -> Self {
        Self { repeats: Some(construct), ..Self::default() }
    }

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
        self.record_dyn(types, &mut |arguments| function.take().expect("it is called once")(arguments))
    }

    fn record_dyn(
        &mut self,
        types: &[Type],
        function: &mut dyn FnMut(Vec<AnyTensor>) -> Result<Vec<AnyTensor>>,
    ) -> Result<()> {
        let was_spoilt = std::mem::replace(&mut self.is_spoilt, true);
        let entered = Entered::new(self.repeats)?;
        let level = entered.recording.level;
        let argument = |(number, ty): (usize, &Type)| {
            let recording = Some(entered.recording.clone());
            Expression::results(Source::Argument(number), [ty.clone()].into(), level, recording)
        };
        let outputs = function(types.iter().enumerate().flat_map(argument).collect())?;
        let expressions = entered.recording.expressions.load(Ordering::Relaxed);
        drop(entered);
        let (builder, outputs) = absorb(level, types, outputs, &mut self.captures, expressions)?;
        self.functions.push((builder, outputs, types.len(), self.captures.tensors.len()));
        self.is_spoilt = was_spoilt;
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
