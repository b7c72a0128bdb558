//! A tensor whose element type is known at run time.

use std::sync::Arc;

use abaca_program::{Emit, Primitive, Type};
use abaca_scalar::{DType, Scalar};
use abaca_shape::Shape;
use smallvec::SmallVec;

use super::expression::Expression;
use super::node::{Node, Track};
use super::{Level, Tensors, record};
use crate::{Array, Error, Result, Stack, Value};

/// A tensor of any element type: what a [`Tensor`](crate::Tensor) wraps, and what files, jaxprs and
/// lists of parameters hold.
pub struct AnyTensor {
    pub(super) base: Base,
    /// Its place on the tape of each derivative that it belongs to, outermost first.
    pub(super) tracks: SmallVec<[Track; 1]>,
    pub(crate) role: Role,
}

impl Clone for AnyTensor {
    // Most tensors are on no tape, and a `SmallVec` takes as long to clone when it is empty.
    #[inline]
    fn clone(&self) -> Self {
        let tracks = if self.tracks.is_empty() { SmallVec::new() } else { self.tracks.clone() };
        Self { base: self.base.clone(), tracks, role: self.role }
    }
}

/// Whether a tensor of floats is trained where it stands among some parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Trained,
    Frozen,
    /// It is a frozen weight's next value, such as `&w + 0.5`. It is frozen as a struct's field, so that
    /// assigning it does not thaw the weight. Elsewhere it may be an activation, and is trained.
    Updated,
}

#[derive(Clone)]
pub(super) enum Base {
    Data(Value),
    /// A number written in a function that is being recorded. It goes into the program's text.
    Literal(Array),
    /// One result of a primitive that has not run.
    Expression(Arc<Expression>, u32),
}

impl AnyTensor {
    #[inline]
    pub(super) fn new(base: Base) -> Self {
        Self { base, tracks: SmallVec::new(), role: Role::Trained }
    }

    /// The tensor of rank 0 with this element.
    #[inline]
    pub fn scalar(value: impl Into<Scalar>) -> Self {
        let array = Array::scalar(value.into());
        Self::new(if record::is_recording() { Base::Literal(array) } else { Base::Data(array.into()) })
    }

    /// The element type and shape, unless it is a loop's tape.
    #[inline]
    fn array_type(&self) -> Option<(DType, &Shape)> {
        match &self.base {
            Base::Data(Value::Array(array)) | Base::Literal(array) => Some((array.dtype(), array.shape())),
            Base::Expression(expression, result) => {
                expression.types[*result as usize].as_array().map(|ty| (ty.dtype, &ty.shape))
            }
            _ => None,
        }
    }

    /// Its type in a program.
    #[inline]
    pub fn ty(&self) -> Type {
        self.array_type().map_or(Type::Stack, |(dtype, shape)| {
            abaca_program::ArrayType { dtype, shape: shape.clone() }.into()
        })
    }

    #[inline]
    pub(crate) fn has_type(&self, ty: &Type) -> bool {
        match (self.array_type(), ty) {
            (Some((dtype, shape)), Type::Array(ty)) => dtype == ty.dtype && shape.iter().eq(ty.shape.iter()),
            (own, ty) => own.is_none() && *ty == Type::Stack,
        }
    }

    /// The type of each element.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.array_type().map_or(DType::Bool, |(dtype, _)| dtype)
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &Shape {
        static SCALAR: std::sync::LazyLock<Shape> = std::sync::LazyLock::new(Shape::scalar);
        self.array_type().map_or_else(|| &*SCALAR, |(_, shape)| shape)
    }

    #[inline]
    pub(crate) fn is_differentiable(&self) -> bool {
        self.array_type().is_none_or(|(dtype, _)| dtype.is_float())
    }

    /// Its elements, as they lie in memory.
    ///
    /// # Errors
    /// If it stands for a type in a function that is being recorded.
    #[inline]
    pub fn array(&self) -> Result<&Array> {
        match &self.base {
            Base::Data(value) => value.as_array(),
            Base::Literal(array) => Ok(array),
            Base::Expression(expression, result) => {
                expression.check_readable()?;
                expression.force()?[*result as usize].array()
            }
        }
    }

    /// Its array, if that is in one buffer and an operation on it would run at once.
    pub(crate) fn dense(&self) -> Option<&Array> {
        match &self.base {
            Base::Data(Value::Array(array)) if array.tree().is_none() && !record::is_recording() => {
                Some(array)
            }
            _ => None,
        }
    }

    /// Its value, which leaves any tape behind.
    ///
    /// # Errors
    /// If it stands for a type in a function that is being recorded.
    #[inline]
    pub fn into_value(self) -> Result<Value> {
        match self.base {
            Base::Data(value) => Ok(value),
            Base::Literal(array) => Ok(array.into()),
            Base::Expression(ref expression, _) if !expression.is_deferred() => Err(Error::Recording),
            Base::Expression(ref expression, _) => {
                expression.check_readable()?;
                self.forced()?.into_value()
            }
        }
    }

    /// [`into_value`](Self::into_value) where the tensor lies, since moving one takes as long as a small operation does.
    #[inline]
    pub(crate) fn value_mut(&mut self) -> Result<&mut Value> {
        if !matches!(self.base, Base::Data(_)) {
            *self = self.take().into_value()?.into();
        }
        let Base::Data(value) = &mut self.base else { unreachable!("it was just made data") };
        Ok(value)
    }

    /// The same tensor in another element type.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn convert(&self, dtype: DType) -> Result<Self> {
        Tensors.convert(self, dtype)
    }

    /// The same value as a new variable, whose gradient [`backward`](Self::backward) will find. Integers
    /// and booleans stay untracked.
    pub fn tracked(self) -> Self {
        let level = self.level().max(record::ambient_level()).marked();
        Self { role: Role::Trained, ..self.untracked().tracked_at(level) }
    }

    /// Whether it depends on a tracked tensor, or on the argument of an enclosing derivative.
    pub fn is_tracked(&self) -> bool {
        let is_hidden = || self.deferred().is_some_and(|deferred| deferred.level != Level::default());
        !self.tracks.is_empty()
            || is_hidden() && self.clone().forced().is_ok_and(|forced| forced.is_tracked())
    }

    /// The same value, with no derivative.
    ///
    /// # Errors
    /// If it has outlived the recording that made it.
    pub fn stop_gradient(&self) -> Result<Self> {
        Tensors.one(Primitive::StopGradient, &[self])
    }

    /// The same value, off the tape that [`tracked`](Self::tracked) starts. Unlike with
    /// [`stop_gradient`](Self::stop_gradient), an enclosing transformation still follows it.
    pub fn untracked(self) -> Self {
        let ambient = record::ambient_level();
        let level = self.level().max(ambient).marked();
        // A tensor that cannot be computed stays deferred, and fails where it is read.
        if ambient < level
            && let Ok(shown) = self.clone().shown_to(level)
        {
            return shown.below(level);
        }
        self.below(level)
    }

    /// The same tensor, on the same tapes, with its elements side by side in row-major order.
    pub(crate) fn into_contiguous(self) -> Result<Self> {
        if self.deferred().is_some() && !record::is_recording() {
            return self.forced()?.into_contiguous();
        }
        Ok(match self.base {
            Base::Data(value) => Self { base: Base::Data(value.into_dense()?), ..self },
            _ => self,
        })
    }

    /// Moves the tensor out, and leaves one that stands for nothing.
    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Value::Stack(Stack::default()).into())
    }

    /// A leaf of the tape at `level`, which must be above this tensor's.
    pub(crate) fn tracked_at(mut self, level: Level) -> Self {
        if self.is_differentiable() {
            self.tracks.push(Track { node: Node::leaf(level, self.ty()).into(), result: 0 });
        }
        self
    }

    /// The innermost transformation that it belongs to.
    #[inline]
    pub(crate) fn level(&self) -> Level {
        match (self.tracks.last(), &self.base) {
            (Some(track), _) => track.node.level,
            (None, Base::Expression(expression, _)) => expression.level,
            _ => Level::default(),
        }
    }

    /// Whether it is data that no transformation is following.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.level() == Level::default()
    }

    /// The tensor with its place on the tape at `level` in sight, which a deferred one hides.
    #[inline]
    pub(crate) fn shown_to(self, level: Level) -> Result<Self> {
        if self.deferred().is_some_and(|deferred| deferred.level >= level) { self.forced() } else { Ok(self) }
    }

    /// The tensor as the transformations outside `level` see it.
    #[inline]
    pub(crate) fn below(mut self, level: Level) -> Self {
        while self.tracks.last().is_some_and(|track| track.node.level >= level) {
            self.tracks.pop();
        }
        self
    }

    #[inline]
    pub(super) fn track_at(&self, level: Level) -> Option<&Track> {
        self.tracks.iter().rfind(|track| track.node.level == level)
    }
}

impl From<Value> for AnyTensor {
    #[inline]
    fn from(value: Value) -> Self {
        Self::new(Base::Data(value))
    }
}

impl From<Array> for AnyTensor {
    #[inline]
    fn from(array: Array) -> Self {
        Value::Array(array).into()
    }
}
