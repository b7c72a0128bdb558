//! Untyped values.

use abaca_program::Type;

use crate::{Array, Error, Result, Stack};

/// What a variable holds while a program runs.
#[derive(Clone, Debug)]
pub enum Value {
    /// An array.
    Array(Array),
    /// The tape of a loop.
    Stack(Stack),
}

impl Value {
    /// Its type.
    pub fn ty(&self) -> Type {
        match self {
            Self::Array(array) => array.ty().into(),
            Self::Stack(_) => Type::Stack,
        }
    }

    /// The array that it is.
    ///
    /// # Errors
    /// If it is a stack.
    pub fn as_array(&self) -> Result<&Array> {
        match self {
            Self::Array(array) => Ok(array),
            Self::Stack(_) => Err(not_an_array()),
        }
    }

    /// The array that it is.
    ///
    /// # Errors
    /// If it is a stack.
    pub fn into_array(self) -> Result<Array> {
        match self {
            Self::Array(array) => Ok(array),
            Self::Stack(_) => Err(not_an_array()),
        }
    }

    /// The stack that it is.
    ///
    /// # Errors
    /// If it is an array.
    pub fn into_stack(self) -> Result<Stack> {
        match self {
            Self::Array(array) => {
                Err(Error::invalid("run", format_args!("expected a stack, got {}", array.ty())))
            }
            Self::Stack(stack) => Ok(stack),
        }
    }

    /// The same value, with an array's elements side by side in row-major order.
    ///
    /// # Errors
    /// If there is no memory for a copy.
    pub fn into_dense(self) -> Result<Self> {
        match self {
            Self::Array(array) => array.into_contiguous().map(Self::Array),
            stack => Ok(stack),
        }
    }
}

fn not_an_array() -> Error {
    Error::invalid("run", "expected an array, got a stack")
}

impl From<Array> for Value {
    #[inline]
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl From<Stack> for Value {
    fn from(stack: Stack) -> Self {
        Self::Stack(stack)
    }
}
