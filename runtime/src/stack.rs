//! Growable stacks of frames.

use std::fmt;
use std::sync::Arc;

use abaca_loops::Tape;
use abaca_program::{List, Type};
use abaca_scalar::Scalar;

use super::{Array, Value};
use crate::Result;
use crate::error::ensure;

/// A persistent stack: a clone, a push and a pop each take constant time.
#[derive(Clone, Default)]
pub struct Stack(Top);

#[derive(Clone, Default)]
enum Top {
    #[default]
    Empty,
    Frame(Arc<Frame>),
    /// The handle of a frame that a plan pushed. It stays as bytes, which the next plan takes whole.
    Taped(Arc<Taped>, u64),
}

#[derive(Clone)]
struct Frame {
    values: Vec<Value>,
    below: Stack,
}

/// The tape of a plan's run, with the types of each kind of frame.
pub(crate) struct Taped {
    pub tape: Tape,
    pub layouts: Vec<Arc<[Type]>>,
}

/// Where each value of a frame starts, given their sizes, and the frame's size.
pub(crate) fn frame_offsets(sizes: impl Iterator<Item = usize>) -> (List<usize>, usize) {
    let mut end = 0usize;
    let starts = sizes.map(|size| {
        let next = end.saturating_add(size.next_multiple_of(8));
        std::mem::replace(&mut end, next)
    });
    (starts.collect(), end)
}

/// The stack that some bytes start with.
pub(crate) fn handle(bytes: &[u8]) -> u64 {
    bytemuck::pod_read_unaligned(&bytes[..size_of::<u64>()])
}

/// The values in a frame's bytes. `stack` gives the stack of a handle.
pub(crate) fn frame_values(
    types: &[Type],
    bytes: &[u8],
    mut stack: impl FnMut(u64) -> Result<Stack>,
) -> Result<Vec<Value>> {
    let size = |ty: &Type| ty.as_array().map_or(size_of::<u64>(), |array| array.bytes());
    let value = |(ty, start): (&Type, usize)| match ty {
        Type::Array(ty) => {
            Array::from_bytes(ty.dtype, &bytes[start..][..ty.bytes()], ty.shape.clone()).map(Value::Array)
        }
        Type::Stack => stack(handle(&bytes[start..])).map(Value::Stack),
    };
    types.iter().zip(frame_offsets(types.iter().map(size)).0).map(value).collect()
}

impl Stack {
    pub(crate) fn taped(taped: &Arc<Taped>, handle: u64) -> Self {
        Self(taped.tape.last(handle).map_or(Top::Empty, |_| Top::Taped(taped.clone(), handle)))
    }

    /// The tape that has all its frames, and its handle there.
    pub(crate) fn as_taped(&self) -> Option<(&Arc<Taped>, u64)> {
        if let Top::Taped(taped, handle) = &self.0 { Some((taped, *handle)) } else { None }
    }

    /// What tells it from all other stacks that exist.
    pub(crate) fn identity(&self) -> (usize, u64) {
        match &self.0 {
            Top::Empty => (0, 0),
            Top::Frame(frame) => (Arc::as_ptr(frame).addr(), 0),
            Top::Taped(taped, handle) => (Arc::as_ptr(taped).addr(), *handle),
        }
    }

    /// Adds a frame.
    pub fn push(&mut self, values: Vec<Value>) {
        self.0 = Top::Frame(Arc::new(Frame { values, below: std::mem::take(self) }));
    }

    /// Takes off the last frame, if there is one.
    ///
    /// # Panics
    /// If memory runs out.
    pub fn pop(&mut self) -> Option<Vec<Value>> {
        self.try_pop().unwrap_or_else(|error| panic!("{error}"))
    }

    pub(crate) fn try_pop(&mut self) -> Result<Option<Vec<Value>>> {
        let Frame { values, below } = match std::mem::take(&mut self.0) {
            Top::Empty => return Ok(None),
            Top::Frame(frame) => Arc::unwrap_or_clone(frame),
            Top::Taped(taped, handle) => {
                let (below, layout, bytes) = taped.tape.last(handle).expect("the stack is not empty");
                let values = frame_values(&taped.layouts[layout as usize], bytes, |inner| {
                    Ok(Self::taped(&taped, inner))
                })?;
                Frame { values, below: Self::taped(&taped, below) }
            }
        };
        *self = below;
        Ok(Some(values))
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
        let Some(values) = self.try_pop()? else { return types.iter().map(zero).collect() };
        ensure!(
            values.iter().map(Value::ty).eq(types.iter().cloned()),
            "pop",
            "the last frame has other types"
        );
        Ok(values)
    }

    /// Whether there is no frame.
    pub fn is_empty(&self) -> bool {
        matches!(self.0, Top::Empty)
    }
}

impl Drop for Stack {
    // The default would recurse once for each frame.
    #[inline]
    fn drop(&mut self) {
        while let Top::Frame(frame) = std::mem::take(&mut self.0)
            && let Some(mut frame) = Arc::into_inner(frame)
        {
            self.0 = std::mem::take(&mut frame.below.0);
        }
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.clone();
        write!(f, "Stack({} frames)", std::iter::from_fn(|| rest.try_pop().ok()?).count())
    }
}
