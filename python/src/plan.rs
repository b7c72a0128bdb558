//! A compiled function, which JAX's own dispatch runs as a custom call.
//!
//! The call's attribute is a plan's number. When XLA compiles the call, `instantiate` gives the executable a
//! share of that plan, so it lives as long as anything can run it.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use abaca_autograd::{Jaxpr, compiler};
use abaca_program::{ArrayType, Primitive, Program, Type};
use pyo3::prelude::*;

use crate::xla::{CallFrame, Status, TypeInfo};
use crate::{error, read};

/// A program that computes fewer elements ends within about a tenth of a second, even one at a time.
const BRIEF: usize = 1 << 22;

/// XLA writes here the number that it gives the type of our state, `Arc<Compiled>`.
pub static STATE_TYPE: AtomicI64 = AtomicI64::new(0);
pub static STATE_INFO: TypeInfo = TypeInfo::new(drop_state);

struct Compiled {
    plan: compiler::Plan,
    /// The bytes of each argument, and of each result.
    sizes: [Vec<usize>; 2],
    /// Whether a call is sure to end before anyone could want to interrupt it.
    is_brief: bool,
}

/// The plans that Python holds, by number.
fn plans() -> MutexGuard<'static, BTreeMap<u64, Arc<Compiled>>> {
    static PLANS: Mutex<BTreeMap<u64, Arc<Compiled>>> = Mutex::new(BTreeMap::new());
    PLANS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyclass(frozen, module = "abaca._native")]
pub struct Plan {
    #[pyo3(get)]
    number: u64,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(py: Python<'_>, text: &str, elements: &[u8]) -> PyResult<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        py.detach(|| {
            let function = Jaxpr::with_elements(read(text)?, elements).map_err(error)?;
            let program = function.program();
            let sizes =
                |types: Vec<Type>| types.iter().filter_map(Type::as_array).map(ArrayType::bytes).collect();
            let compiled = Compiled {
                plan: compiler::Plan::with_constants(program, function.stored().to_vec()).map_err(error)?,
                sizes: [function.input_types(), program.output_types()].map(sizes),
                is_brief: work(program) < BRIEF,
            };
            let number = NEXT.fetch_add(1, Ordering::Relaxed);
            plans().insert(number, compiled.into());
            Ok(Self { number })
        })
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        plans().remove(&self.number);
    }
}

/// # Safety
/// The call is one that `abaca.jit` made: its attribute is a plan's number.
pub unsafe extern "C" fn instantiate(call: &mut CallFrame) -> Status {
    let ty = STATE_TYPE.load(Ordering::Relaxed);
    if call.answer_query(ty) {
        return ptr::null_mut();
    }
    // SAFETY: `abaca.jit` gives a call one attribute, and `ty` is registered with `STATE_INFO`.
    unsafe {
        match plans().get(&call.attribute()) {
            Some(compiled) => call.set_state(ty, Arc::into_raw(compiled.clone()).cast_mut().cast()),
            None => call.error("a function from `abaca.jit` runs only in the process that traced it"),
        }
    }
}

/// # Safety
/// The call is one that `abaca.jit` made: its buffers have the types of its plan's program.
pub unsafe extern "C" fn execute(call: &mut CallFrame) -> Status {
    if call.answer_query(0) {
        return ptr::null_mut();
    }
    let compiled = match call.state(STATE_TYPE.load(Ordering::Relaxed)) {
        // SAFETY: `instantiate` set this state, and the executable that holds it is running.
        Ok(state) => unsafe { &*state.cast::<Compiled>() },
        Err(status) => return status,
    };
    let outcome = {
        // SAFETY: `sizes` come from that program's types, and `abaca.jit` declares no aliases.
        let (arguments, mut results) = unsafe { call.buffers(&compiled.sizes) };
        catch_unwind(AssertUnwindSafe(|| {
            let mut run = || compiled.plan.run_into(&arguments, &mut results);
            #[cfg(unix)]
            if !compiled.is_brief {
                return crate::interrupt::until_interrupted(run);
            }
            run()
        }))
    };
    match outcome {
        Ok(Ok(())) => ptr::null_mut(),
        Ok(Err(cause)) => call.error(&cause.to_string()),
        Err(_) => call.error("Abaca panicked, which is a bug"),
    }
}

unsafe extern "C" fn drop_state(state: *mut c_void) {
    // SAFETY: XLA gives back, once, what `instantiate` made with `Arc::into_raw`.
    drop(unsafe { Arc::from_raw(state.cast::<Compiled>()) });
}

/// A bound on the elements that a program's equations give.
fn work(program: &Program) -> usize {
    let of_equation = |equation: &abaca_program::Equation| {
        let trips = match equation.primitive {
            Primitive::While { .. } => return usize::MAX,
            Primitive::Scan { length, .. } => length,
            _ => 1,
        };
        let results = equation.results.iter().filter_map(|result| program.types()[result.index()].as_array());
        let nested =
            equation.primitive.programs().into_iter().map(|body| work(body).max(1).saturating_mul(trips));
        results.map(|array| array.shape.count()).chain(nested).fold(1, usize::saturating_add)
    };
    program.equations().iter().map(of_equation).fold(0, usize::saturating_add)
}
