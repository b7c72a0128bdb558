//! Growable stacks of frames.

use std::fmt;
use std::sync::Arc;

use abaca_program::Type;
use abaca_scalar::Scalar;

use super::{Array, Value};
use crate::Result;
use crate::error::ensure;

/// A persistent stack: a clone, a push and a pop each take constant time.
#[derive(Clone, Default)]
pub struct Stack(Option<Arc<Frame>>);

#[derive(Clone)]
struct Frame {
    values: Vec<Value>,
    below: Stack,
}

impl Stack {
    /// Adds a frame.
    pub fn push(&mut self, values: Vec<Value>) {
        self.0 = Some(Arc::new(Frame { values, below: std::mem::take(self) }));
    }

    /// Takes off the last frame, if there is one.
    pub fn pop(&mut self) -> Option<Vec<Value>> {
        let Frame { values, below } = Arc::unwrap_or_clone(self.0.take()?);
        *self = below;
        Some(values)
    }

    /// Takes off the last frame, or gives zeros if there is none.
    ///
    /// # Errors
    /// If the frame does not have these types.
    pub fn pop_as(&mut self, types: &[Type]) -> Result<Vec<Value>> {
        let zero = |ty: &Type| match ty {
            Type::Array(ty) => Array::full(Scalar::zero(ty.dtype), &ty.shape).map(Value::Array),
            Type::Stack => Ok(Self::default().into()),
        };
        let Some(values) = self.pop() else { return types.iter().map(zero).collect() };
        ensure!(
            values.iter().map(Value::ty).eq(types.iter().cloned()),
            "pop",
            "the last frame has other types"
        );
        Ok(values)
    }

    /// The values of each frame from the last, with an address that tells it from all others that exist.
    pub(crate) fn frames(&self) -> impl Iterator<Item = (usize, &[Value])> {
        let frames = std::iter::successors(self.0.as_deref(), |frame| frame.below.0.as_deref());
        frames.map(|frame| (std::ptr::from_ref(frame).addr(), &frame.values[..]))
    }

    /// Whether there is no frame.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Drop for Stack {
    // The default would recurse once for each frame.
    fn drop(&mut self) {
        while let Some(mut frame) = self.0.take().and_then(Arc::into_inner) {
            self.0 = frame.below.0.take();
        }
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stack({} frames)", self.frames().count())
    }
}
