//! Programs made ready to run many times.

use std::fmt;
use std::sync::Arc;

use abaca_program::Program;

use crate::{Result, Value, eager};

/// A program and how to run it.
#[derive(Debug)]
pub struct Plan {
    program: Arc<Program>,
}

impl Plan {
    /// Plans a program.
    ///
    /// # Errors
    /// If the program cannot be planned.
    pub fn new(program: &Arc<Program>) -> Result<Self> {
        Ok(Self { program: program.pruned()? })
    }

    /// Runs the program. It may reuse the memory of an argument that nothing else holds.
    ///
    /// # Errors
    /// If the arguments do not have the inputs' types, or an equation fails.
    pub fn run(&self, arguments: Vec<Value>) -> Result<Vec<Value>> {
        eager::run(&self.program, arguments)?.into_iter().map(Value::into_dense).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} equations, each one kernel", self.program.size())
    }
}
