//! The one interface through which primitives are used, whether they are recorded or run.

use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::{Axes, Bounds, Run, Shape};
use smallvec::SmallVec;

use crate::error::ensure;
use crate::{Error, Primitive, Reduction, Type};

/// The operands or results of one equation.
pub type List<T> = abaca_shape::List<T, 3>;

/// One value that an emitter made, or its error.
pub type Emitted<E> = Result<<E as Emit>::Value, <E as Emit>::Error>;

/// Something that primitives can be applied to: a [`Builder`](crate::Builder), an executor, a tape.
///
/// The provided methods are shorthand for single primitives, and emit nothing where the operand is
/// already the result. They fail where the primitive's typing rule does. Larger compositions are in
/// [`lower`](crate::lower).
#[allow(clippy::missing_errors_doc, reason = "the trait's docs cover them")]
pub trait Emit: Sized {
    /// An array or a stack.
    type Value: Clone;
    /// What emitting can fail with.
    type Error: From<Error>;

    /// Applies a primitive. It owns the operands, so an executor may reuse their memory.
    fn emit(
        &mut self,
        primitive: &Primitive,
        operands: List<Self::Value>,
    ) -> Result<List<Self::Value>, Self::Error>;

    /// An array of rank 0.
    fn literal(&mut self, value: Scalar) -> Emitted<Self>;

    /// A value's type.
    fn type_of(&self, value: &Self::Value) -> Type;

    /// Whether a value has this type. An emitter may know without making one.
    fn has_type(&self, value: &Self::Value, ty: &Type) -> bool {
        self.type_of(value) == *ty
    }

    /// The conjugate. Only the values of [`Complexes`](crate::complex::Complexes) are not their own.
    fn conjugate(&mut self, x: &Self::Value) -> Emitted<Self> {
        Ok(x.clone())
    }

    /// The real part, if it is complex.
    fn real(&self, _: &Self::Value) -> Option<Self::Value> {
        None
    }

    /// An array's shape. A stack has no axes.
    fn shape(&self, x: &Self::Value) -> Shape {
        match self.type_of(x) {
            Type::Array(array) => array.shape,
            Type::Stack => Shape::scalar(),
        }
    }

    /// An array's element type. It is `bool` for a stack, which array primitives then refuse.
    fn dtype(&self, x: &Self::Value) -> DType {
        self.type_of(x).as_array().map_or(DType::Bool, |array| array.dtype)
    }

    /// The extent of an axis, or an error that names `operation`.
    fn extent(&self, operation: &str, x: &Self::Value, axis: usize) -> Result<usize, Self::Error> {
        let shape = self.shape(x);
        ensure!(shapes: axis < shape.rank(), operation, "shape {shape} has no axis {axis}");
        Ok(shape[axis])
    }

    /// Applies a primitive that has one result.
    fn one(&mut self, primitive: Primitive, operands: &[&Self::Value]) -> Emitted<Self> {
        let mut results = self.emit(&primitive, operands.iter().map(|&operand| operand.clone()).collect())?;
        ensure!(results.len() == 1, primitive.name(), "it has {} results, not one", results.len());
        Ok(results.swap_remove(0))
    }

    /// An elementwise operation.
    fn map(&mut self, op: Op, operands: &[&Self::Value]) -> Emitted<Self> {
        self.one(Primitive::Map(op), operands)
    }

    /// An elementwise operation whose second operand is a number, taken in the type of the first.
    fn map_with(&mut self, op: Op, x: &Self::Value, y: impl Into<Scalar>) -> Emitted<Self> {
        let y = self.literal(y.into().convert(self.dtype(x)))?;
        self.map(op, &[x, &y])
    }

    /// `x` where `mask` holds, and zero elsewhere.
    fn masked(&mut self, mask: &Self::Value, x: &Self::Value) -> Emitted<Self> {
        let zero = self.literal(Scalar::zero(self.dtype(x)))?;
        self.map(Op::Select, &[mask, x, &zero])
    }

    /// `x` in another element type.
    fn convert(&mut self, x: &Self::Value, dtype: DType) -> Emitted<Self> {
        if self.dtype(x) == dtype { Ok(x.clone()) } else { self.map(Op::Convert(dtype), &[x]) }
    }

    /// An array whose elements are all `value`.
    fn full(&mut self, value: Scalar, extents: &[usize]) -> Emitted<Self> {
        let value = self.literal(value)?;
        self.broadcast(&value, extents)
    }

    /// The zero of a type.
    fn zeros(&mut self, ty: &Type) -> Emitted<Self> {
        match ty {
            Type::Array(array) => self.full(Scalar::zero(array.dtype), &array.shape),
            Type::Stack => self.one(Primitive::EmptyStack, &[]),
        }
    }

    /// `0, 1, …, len - 1` along `axis` of an array of this rank, whose other extents are 1.
    fn iota(&mut self, dtype: DType, len: usize, axis: usize, rank: usize) -> Emitted<Self> {
        ensure!(shapes: axis < rank, "iota", "there is no axis {axis} in {rank} axes");
        let line = self.one(Primitive::Iota { dtype, len }, &[])?;
        self.reshape(&line, &(0..rank).map(|a| if a == axis { len } else { 1 }).collect::<Axes>())
    }

    /// Stretches an array of this rank, or a scalar.
    fn broadcast(&mut self, x: &Self::Value, extents: &[usize]) -> Emitted<Self> {
        if *self.shape(x) == *extents {
            return Ok(x.clone());
        }
        self.one(Primitive::Broadcast(Shape::new(extents).map_err(Error::from)?), &[x])
    }

    /// The same elements in another shape.
    fn reshape(&mut self, x: &Self::Value, extents: &[usize]) -> Emitted<Self> {
        if *self.shape(x) == *extents {
            return Ok(x.clone());
        }
        self.one(Primitive::Reshape(Shape::new(extents).map_err(Error::from)?), &[x])
    }

    /// Axis `i` of the result is axis `axes[i]` of `x`.
    fn transpose(&mut self, x: &Self::Value, axes: &[usize]) -> Emitted<Self> {
        if axes.iter().copied().eq(0..self.shape(x).rank()) {
            return Ok(x.clone());
        }
        self.one(Primitive::Transpose(axes.into()), &[x])
    }

    /// One run of positions along each axis.
    fn slice(&mut self, x: &Self::Value, runs: &[Run]) -> Emitted<Self> {
        if runs.iter().copied().eq(self.shape(x).iter().map(|&len| Run { start: 0, len, step: 1 })) {
            return Ok(x.clone());
        }
        self.one(Primitive::Slice(runs.into()), &[x])
    }

    /// A run of positions along one axis.
    fn slice_axis(&mut self, x: &Self::Value, axis: usize, run: Run) -> Emitted<Self> {
        self.extent("slice", x, axis)?;
        let mut runs: SmallVec<[_; 4]> =
            self.shape(x).iter().map(|&len| Run { start: 0, len, step: 1 }).collect();
        runs[axis] = if run.len == 0 { Run { start: 0, len: 0, step: 1 } } else { run };
        self.slice(x, &runs)
    }

    /// `len` neighbouring positions along one axis.
    fn narrow(&mut self, x: &Self::Value, axis: usize, start: usize, len: usize) -> Emitted<Self> {
        self.slice_axis(x, axis, Run { start, len, step: 1 })
    }

    /// Joins arrays along an axis.
    fn concat(&mut self, parts: &[Self::Value], axis: usize) -> Emitted<Self> {
        match parts {
            [only] => self.extent("concat", only, axis).map(|_| only.clone()),
            _ => self.one(Primitive::Concat(axis), &parts.iter().collect::<Vec<_>>()),
        }
    }

    /// Reduces the fibers over increasing axes.
    fn reduce(&mut self, reduction: Reduction, x: &Self::Value, axes: &[usize]) -> Emitted<Self> {
        if axes.is_empty() && !matches!(reduction, Reduction::ArgMin | Reduction::ArgMax) {
            return Ok(x.clone());
        }
        self.one(Primitive::Reduce { reduction, axes: axes.into() }, &[x])
    }

    /// Adds the fibers over increasing axes.
    fn sum(&mut self, x: &Self::Value, axes: &[usize]) -> Emitted<Self> {
        self.reduce(Reduction::Fold(Monoid::Sum), x, axes)
    }

    /// Reads `x` at indices along the axes from `axis`.
    fn gather(
        &mut self,
        x: &Self::Value,
        axis: usize,
        indices: &[Self::Value],
        bounds: Bounds,
    ) -> Emitted<Self> {
        self.one(Primitive::Gather { axis, bounds }, &[x].into_iter().chain(indices).collect::<List<_>>())
    }

    /// Combines updates into `x` at indices along the axes from `axis`.
    fn scatter(
        &mut self,
        x: Self::Value,
        updates: &Self::Value,
        axis: usize,
        indices: &[Self::Value],
        bounds: Bounds,
        combine: Option<Monoid>,
    ) -> Emitted<Self> {
        let mut operands: List<_> = [x, updates.clone()].into();
        operands.extend(indices.iter().cloned());
        Ok(self.emit(&Primitive::Scatter { axis, bounds, combine }, operands)?.swap_remove(0))
    }
}
