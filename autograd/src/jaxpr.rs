//! Functions written in JAX, run on tensors.

use std::str::FromStr;
use std::sync::Arc;

pub use abaca_jaxpr::ReadError;
use abaca_program::Program;

use crate::{AnyTensor, Result, Tensors};

/// A function read from the text of `str(jax.make_jaxpr(f)(*args))`.
///
/// It is an ordinary function of tensors, so it can be differentiated, batched and compiled.
///
/// ```
/// use abaca_autograd::{AnyTensor, Jaxpr};
///
/// let square: Jaxpr = "{ lambda ; a:f32[]. let b:f32[] = mul a a in (b,) }".parse()?;
/// let x = AnyTensor::scalar(3f32).tracked();
/// let slope = square.call(&[x.clone()])?[0].backward()?.of(&x)?;
/// assert_eq!(slope.array()?.item()?, 6f32.into());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Jaxpr(abaca_jaxpr::Jaxpr);

impl FromStr for Jaxpr {
    type Err = ReadError;

    fn from_str(text: &str) -> Result<Self, ReadError> {
        abaca_jaxpr::read(text).map(Self)
    }
}

impl Jaxpr {
    /// Applies the function to its constants, then its arguments.
    ///
    /// # Errors
    /// If their number or a type is not the one that JAX traced, or an equation fails.
    pub fn call(&self, inputs: &[AnyTensor]) -> Result<Vec<AnyTensor>> {
        self.0.program.eval(&mut Tensors, inputs.to_vec())
    }

    /// The function as a program.
    pub fn program(&self) -> &Arc<Program> {
        &self.0.program
    }

    /// How many of the inputs are the constants that the JAX function closed over.
    pub fn constants(&self) -> usize {
        self.0.constants
    }
}
