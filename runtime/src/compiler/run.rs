//! Runs a plan on arrays. For small ones this takes longer than the kernels do, so it builds no type or layout.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};

use abaca_program::{List, Type};
use abaca_shape::Layout;
use smallvec::SmallVec;

use super::emit::{Emitted, Given, Output, Writable};
use super::host::Host;
use super::{Design, Marks, Plan};
use crate::{Array, Result, Value};

/// A plan keeps a routine for at most this many sets of arguments that callers donate.
const MOST_ROUTINES: usize = 4;

impl Plan {
    /// Runs the program. It may reuse the memory of an argument that nothing else holds.
    ///
    /// # Errors
    /// If the arguments do not have the inputs' types, an equation fails, or memory runs out.
    pub fn run(&self, mut arguments: Vec<Value>) -> Result<Vec<Value>> {
        let mut results = List::new();
        self.run_with(&mut arguments, &mut results).map(|()| results.into_vec())
    }

    /// [`run`](Self::run), which adds the results to a list of the caller's. It leaves arguments that are good only to drop.
    #[inline]
    pub fn run_with(&self, arguments: &mut [Value], results: &mut List<Value>) -> Result<()> {
        self.run_on(arguments, results, false, &mut Host::new(&self.duties))
    }

    /// [`run`](Self::run), which leaves the arguments as they were if it fails. It reuses only those that are
    /// last read after all that can fail, and those of which it changes a few elements.
    pub fn run_or_keep(&self, arguments: &mut [Value]) -> Result<List<Value>> {
        let mut host = Host::new(&self.duties);
        host.journal = Some(Vec::new());
        let mut results = List::new();
        let outcome =
            catch_unwind(AssertUnwindSafe(|| self.run_on(arguments, &mut results, true, &mut host)));
        if !matches!(outcome, Ok(Ok(_))) {
            host.journal.iter().flatten().for_each(|entry| entry.undo(arguments));
        }
        outcome.unwrap_or_else(|payload| resume_unwind(payload)).map(|()| results)
    }

    fn check(&self, arguments: &[Value]) -> Result<()> {
        let fits = |pair: (&Value, &Type)| match pair {
            (Value::Array(array), Type::Array(ty)) => {
                array.dtype() == ty.dtype && array.shape().iter().eq(ty.shape.iter())
            }
            (argument, ty) => argument.ty() == *ty,
        };
        if arguments.len() == self.parameters.len() && arguments.iter().zip(&self.parameters).all(fits) {
            return Ok(());
        }
        let constants = self.constants[..self.fixed].iter().map(|constant| constant.ty().into());
        let types: Vec<_> = constants.chain(arguments.iter().map(Value::ty)).collect();
        Ok(self.program.check_arguments(types.into_iter())?)
    }

    pub(super) fn run_on(
        &self,
        arguments: &mut [Value],
        results: &mut List<Value>,
        keeps: bool,
        host: &mut Host<'_>,
    ) -> Result<()> {
        self.check(arguments)?;
        let (needed, mut handles) = (&self.needed[..], Vec::new());
        for (argument, _) in arguments.iter_mut().zip(needed).filter(|pair| *pair.1) {
            match argument {
                Value::Array(array) if array.tree().is_none() && array.layout().is_contiguous() => {}
                Value::Array(array) => *array = array.clone().into_contiguous()?,
                Value::Stack(stack) => handles.push(Array::scalar(host.import(stack)?.into())),
            }
        }
        // The lists are filled in place, since collecting one would copy all its room.
        let (mut handles, mut arrays) = (handles.iter_mut(), SmallVec::<[Option<&mut Array>; 16]>::new());
        for (argument, &is_needed) in arguments.iter_mut().zip(needed) {
            arrays.push(match argument {
                _ if !is_needed => None,
                Value::Array(array) => Some(array),
                Value::Stack(_) => handles.next(),
            });
        }
        let reusing = self.routine_for(&arrays, &self.reusable[usize::from(keeps)])?;
        host.committed_steps = reusing.as_ref().filter(|_| keeps).map_or(0, |emitted| emitted.sure_steps);
        let Emitted { routine, given, writable, outputs, is_last, .. } =
            reusing.as_deref().unwrap_or(&self.plain);

        let mut allocated = SmallVec::<[Array; 4]>::new();
        for writable in writable {
            if let Writable::New(bytes) = *writable {
                allocated.push(Array::blank(bytes)?);
            }
        }
        let (mut allocated, mut buffers) = (allocated.iter_mut(), SmallVec::<[&mut Array; 16]>::new());
        for writable in writable {
            let buffer = match *writable {
                Writable::Argument(number) => arrays[number].take(),
                Writable::New(_) => allocated.next(),
            };
            buffers.push(buffer.expect("an argument is donated once, and each new buffer was allocated"));
        }
        let argument = |number: usize| arrays[number].as_deref().expect("it is needed, and not donated");
        let mut inputs = SmallVec::<[&[u8]; 16]>::new();
        for given in given {
            inputs.push(match given {
                Given::Argument(number) => argument(*number).bytes_from_first()?,
                Given::Constant(index) => self.constant_bytes(*index),
                Given::Literal(word) => bytemuck::bytes_of(word),
            });
        }
        host.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.restart());
        {
            let mut targets = SmallVec::<[&mut [u8]; 16]>::new();
            buffers.iter_mut().for_each(|buffer| targets.push(buffer.fresh().2));
            routine.run(&inputs, &mut targets, host)?;
        }

        for ((&output, result), &is_last) in outputs.iter().zip(&self.results).zip(is_last) {
            if let (Output::Writable(buffer), Some((dtype, layout)), true) = (output, result, is_last) {
                results.push(buffers[buffer].take_as(*dtype, layout.clone()).into());
                continue;
            }
            let array = match output {
                Output::Writable(buffer) => &*buffers[buffer],
                Output::Argument(number) => argument(number),
                Output::Constant(index) => &self.constants[index],
                Output::Literal(value) => &Array::scalar(value),
            };
            results.push(match result {
                Some((dtype, layout)) if matches!(output, Output::Writable(_)) => {
                    array.retyped(*dtype, layout.clone()).into()
                }
                Some((dtype, layout)) => {
                    let own = array.layout().reshape(layout.shape()).filter(|_| array.dtype() == *dtype);
                    array.retyped(*dtype, own.map_or_else(|| layout.clone(), Layout::into)).into()
                }
                None => host.finish(crate::stack::handle(array.bytes()?))?.into(),
            });
        }
        Ok(())
    }

    /// The routine that overwrites the arguments that nothing else holds, if there are any.
    fn routine_for(
        &self,
        arguments: &[Option<&mut Array>],
        reusable: &[bool],
    ) -> Result<Option<Arc<Emitted>>> {
        let is_donated = |(argument, &reusable): (&Option<&mut Array>, &bool)| {
            reusable && argument.as_deref().is_some_and(Array::is_reusable)
        };
        let marks = arguments.iter().zip(reusable).map(is_donated);
        if !self.has_design.load(Relaxed) && !marks.clone().any(|is_donated| is_donated) {
            return Ok(None);
        }
        self.reusing(marks.collect())
    }

    fn reusing(&self, marks: Marks) -> Result<Option<Arc<Emitted>>> {
        let (design, routines) =
            (self.take_design(), || self.reusing.lock().unwrap_or_else(PoisonError::into_inner));
        let find = |routines: &[(Marks, Arc<Emitted>)]| {
            routines.iter().find(|(known, _)| *known == marks).map(|(_, routine)| routine.clone())
        };
        let (known, is_full) = {
            let routines = routines();
            (find(&routines), routines.len() >= MOST_ROUTINES)
        };
        if known.is_some() || is_full || !marks.contains(&true) {
            return Ok(known);
        }
        // Lowering can run kernels on threads, which can be handed a call of this plan. So the lock is free meanwhile.
        let emitted = Arc::new(design.map_or_else(|| self.redesign(), Ok)?.emit(&marks)?);
        let mut routines = routines();
        if routines.len() < MOST_ROUTINES && find(&routines).is_none() {
            routines.push((marks, emitted.clone()));
        }
        Ok(Some(emitted))
    }

    pub(super) fn take_design(&self) -> Option<Design> {
        (self.has_design.load(Relaxed) && self.has_design.swap(false, Relaxed))
            .then(|| self.design.lock().unwrap_or_else(PoisonError::into_inner).take())?
    }
}
