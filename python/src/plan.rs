//! A compiled function that Python calls.

use std::collections::HashSet;

use abaca_autograd::{Array, Jaxpr, Value, compiler};
use abaca_program::{ArrayType, Primitive, Program, Type};
use pyo3::prelude::*;

use crate::buffers::{Elements, Loan};
use crate::{error, read};

/// A program that computes fewer elements ends within about a tenth of a second, even one at a time.
const BRIEF: usize = 1 << 22;

#[pyclass(frozen, module = "abaca._native")]
pub struct Plan {
    plan: compiler::Plan,
    inputs: Vec<ArrayType>,
    /// Whether a call is sure to end before anyone could want to interrupt it.
    #[pyo3(get)]
    is_brief: bool,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(py: Python<'_>, text: &str, elements: &[u8]) -> PyResult<Self> {
        py.detach(|| {
            let function = Jaxpr::with_elements(read(text)?, elements).map_err(error)?;
            Ok(Self {
                plan: compiler::Plan::with_constants(function.program(), function.stored().to_vec())
                    .map_err(error)?,
                inputs: function.input_types().iter().filter_map(Type::as_array).cloned().collect(),
                is_brief: work(function.program()) < BRIEF,
            })
        })
    }

    /// Runs the program on objects that lend their elements, and lets other Python threads run meanwhile.
    fn run(
        &self,
        py: Python<'_>,
        arguments: Vec<Bound<'_, PyAny>>,
        interruptible: bool,
    ) -> PyResult<Vec<Elements>> {
        let loans = arguments.iter().map(Loan::new).collect::<PyResult<Vec<_>>>()?;
        let outputs = loop {
            let arrays = loans.iter().zip(&self.inputs).map(|(loan, ty)| loan.array(ty).map(Value::Array));
            let arrays = arrays.collect::<PyResult<_>>()?;
            let run = || self.dense_outputs(arrays);
            #[cfg(unix)]
            let outputs =
                py.detach(
                    || if interruptible { crate::interrupt::until_interrupted(run) } else { Some(run()) },
                );
            #[cfg(not(unix))]
            let outputs = Some(py.detach(run));
            match outputs {
                Some(outputs) => break outputs.map_err(error)?,
                // A handler that raises nothing wants the call to go on, and a program has no effects to repeat.
                None => py.check_signals()?,
            }
        };
        // An argument may change or go after the call, so an output that is a part of one is copied.
        let lent: HashSet<_> = loans.iter().filter_map(Loan::lent).collect();
        let owned =
            |array: Array| if lent.contains(&array.bytes()?.as_ptr()) { array.copied() } else { Ok(array) };
        outputs.into_iter().map(|array| owned(array).map(Elements).map_err(error)).collect()
    }
}

impl Plan {
    fn dense_outputs(&self, arguments: Vec<Value>) -> abaca_autograd::Result<Vec<Array>> {
        self.plan.run(arguments)?.into_iter().map(|output| output.into_array()?.into_contiguous()).collect()
    }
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
