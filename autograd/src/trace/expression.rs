//! Primitives that have not run.
//!
//! An expression that depends on a recorded function's argument is *symbolic*, and only ever becomes an
//! equation. Any other is *deferred*: it was put off because its thread was recording, so that nothing in
//! an arm runs unless the arm is taken. A recording absorbs it if the function's results reach it.
//! Otherwise it belongs to something else, such as a job that rayon gave the waiting thread, and it is
//! computed when it is read.
//!
//! A random number from a generator that a loop's body only borrows would be the same at each step. So a draw lists its
//! *borrowers*, the repeating recordings that opened after its generator was made, and all that is computed from it
//! inherits them, on any thread. A recording fails if its results list it, or if its function reads one.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use abaca_program::{Emit, List, Primitive, Type};

use super::any::Base;
use super::record::{Recording, repeating_since, unrecorded};
use super::{AnyTensor, Level, Tensors};
use crate::{Error, Result};

pub(super) struct Expression {
    /// When it was made, which tells whether a recording may absorb it.
    pub born: Level,
    /// The highest level among its operands.
    pub level: Level,
    /// The recording at that level, if it is symbolic.
    pub recording: Option<Arc<Recording>>,
    pub borrowers: Vec<Arc<Recording>>,
    pub types: List<Type>,
    source: Mutex<Source>,
    values: OnceLock<Box<[AnyTensor]>>,
}

#[derive(Clone)]
#[allow(
    clippy::large_enum_variant,
    reason = "nearly all are equations, which a box would give a second allocation"
)]
pub(super) enum Source {
    /// The recorded function's argument of this number.
    Argument(usize),
    Equation(Primitive, List<AnyTensor>),
    /// This tensor, which has these borrowers.
    Drawn(AnyTensor, Vec<Arc<Recording>>),
    /// It has been computed, or its recording has absorbed it.
    Spent,
}

impl Source {
    fn into_operands(self) -> List<AnyTensor> {
        match self {
            Self::Equation(_, operands) => operands,
            Self::Drawn(tensor, _) => [tensor].into(),
            Self::Argument(_) | Self::Spent => List::new(),
        }
    }
}

impl Expression {
    /// The tensors that stand for the results of `source`.
    pub fn results(
        source: Source,
        types: List<Type>,
        level: Level,
        recording: Option<Arc<Recording>>,
    ) -> List<AnyTensor> {
        let borrowers = match &source {
            Source::Equation(_, operands) => borrowers_of(operands),
            Source::Drawn(_, borrowers) => borrowers.clone(),
            Source::Argument(_) | Source::Spent => Vec::new(),
        };
        let (born, source, values) = (Level::open(), Mutex::new(source), OnceLock::new());
        let expression = Arc::new(Self { born, level, recording, borrowers, types, source, values });
        (0..expression.types.len() as u32)
            .map(|result| AnyTensor::new(Base::Expression(expression.clone(), result)))
            .collect()
    }

    pub fn is_deferred(&self) -> bool {
        self.recording.is_none()
    }

    pub fn source(&self) -> MutexGuard<'_, Source> {
        self.source.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its results, if they have been computed.
    pub fn computed(&self) -> Option<&[AnyTensor]> {
        self.values.get().map(|values| &values[..])
    }

    /// Fails if the function of one of its borrowers is reading it, and so would keep one number for every run.
    pub fn check_readable(&self) -> Result<()> {
        let reader = self.borrowers.iter().find(|recording| recording.is_running_here());
        let construct = reader.and_then(|recording| recording.repeats);
        construct.map_or(Ok(()), |construct| Err(Error::BorrowedGenerator { construct }))
    }

    /// Its results, computed and taped as if nothing had put them off.
    pub fn force(self: &Arc<Self>) -> Result<&[AnyTensor]> {
        if !self.is_deferred() {
            return Err(Error::Recording);
        }
        let mut pending = vec![self.clone()];
        while let Some(next) = pending.pop() {
            let source = next.source().clone();
            if next.computed().is_some() {
                continue;
            }
            let waiting = pending.len();
            let operands = source.clone().into_operands();
            pending.extend(
                operands.iter().filter_map(AnyTensor::deferred).filter(|e| e.computed().is_none()).cloned(),
            );
            if pending.len() > waiting {
                pending.insert(waiting, next);
                continue;
            }
            let operands = operands.into_iter().map(AnyTensor::forced).collect::<Result<List<_>>>()?;
            let values = match source {
                Source::Equation(primitive, _) => unrecorded(|| Tensors.emit(&primitive, operands))?,
                _ => operands,
            };
            // Threads that race here have equal bits, and all go on with the first one's tape.
            next.values.get_or_init(|| values.into_vec().into());
            let spent = std::mem::replace(&mut *next.source(), Source::Spent);
            drop(spent);
        }
        Ok(self.computed().expect("the loop ends with this expression"))
    }

    fn release(&mut self, orphans: &mut Vec<Arc<Self>>) {
        let source = self.source.get_mut().unwrap_or_else(PoisonError::into_inner);
        for operand in std::mem::replace(source, Source::Spent).into_operands() {
            if let Base::Expression(expression, _) = operand.base {
                orphans.push(expression);
            }
        }
    }
}

impl Drop for Expression {
    // The default would recurse once for each equation.
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.release(&mut orphans);
        while let Some(expression) = orphans.pop() {
            if let Some(mut expression) = Arc::into_inner(expression) {
                expression.release(&mut orphans);
            }
        }
    }
}

/// The borrowers of any of these tensors that are still open.
pub(super) fn borrowers_of(tensors: &[AnyTensor]) -> Vec<Arc<Recording>> {
    if tensors.iter().all(|tensor| tensor.borrowers().is_empty()) {
        return Vec::new();
    }
    let all = tensors.iter().flat_map(AnyTensor::borrowers);
    let mut open: Vec<_> = all.filter(|recording| recording.is_open()).cloned().collect();
    open.sort_by_key(|recording| recording.level);
    open.dedup_by_key(|recording| recording.level);
    open
}

/// The borrowers of a compiled call's arguments, which its results inherit. The call may be no part of their functions.
#[derive(Default)]
pub(crate) struct Borrowers(Vec<Arc<Recording>>);

impl Borrowers {
    #[inline]
    pub fn include(&mut self, argument: &AnyTensor) {
        for recording in argument.borrowers().iter().filter(|recording| recording.is_open()) {
            if !self.0.iter().any(|known| known.level == recording.level) {
                self.0.push(recording.clone());
            }
        }
    }

    #[inline]
    pub fn mark(&self, result: &mut AnyTensor) {
        if !self.0.is_empty() {
            *result = result.take().borrowed_by(self.0.clone());
        }
    }
}

impl AnyTensor {
    pub(super) fn borrowers(&self) -> &[Arc<Recording>] {
        match &self.base {
            Base::Expression(expression, _) => &expression.borrowers,
            _ => &[],
        }
    }

    pub(super) fn deferred(&self) -> Option<&Arc<Expression>> {
        match &self.base {
            Base::Expression(expression, _) if expression.is_deferred() => Some(expression),
            _ => None,
        }
    }

    /// The same tensor, computed if it was deferred.
    pub(crate) fn forced(mut self) -> Result<Self> {
        if let Base::Expression(expression, result) = &self.base
            && expression.is_deferred()
        {
            let Self { base, mut tracks, .. } = expression.force()?[*result as usize].clone();
            tracks.append(&mut self.tracks);
            (self.base, self.tracks) = (base, tracks);
        }
        Ok(self)
    }

    /// The key of a generator that was made at the time `made`, for one draw.
    pub(crate) fn drawn_from(&self, made: Level) -> Self {
        let mut borrowers = repeating_since(made.max(self.level()));
        borrowers.extend_from_slice(self.borrowers());
        self.clone().borrowed_by(borrowers)
    }

    /// The same tensor, on the same tapes, with these borrowers.
    pub(super) fn borrowed_by(self, borrowers: Vec<Arc<Recording>>) -> Self {
        if borrowers.is_empty() {
            return self;
        }
        let inner = Self::new(self.base);
        let (types, level, recording) = ([inner.ty()].into(), inner.level(), inner.recording().cloned());
        let drawn = Expression::results(Source::Drawn(inner, borrowers), types, level, recording);
        Self { base: drawn[0].base.clone(), ..self }
    }

    /// The recording whose arguments it depends on, unless a derivative inside that follows it.
    pub(super) fn recording(&self) -> Option<&Arc<Recording>> {
        match &self.base {
            Base::Expression(expression, _) if self.tracks.is_empty() => expression.recording.as_ref(),
            _ => None,
        }
    }
}
