//! The batching rule of each array primitive. The batch is always the first axis.

use abaca_scalar::{Op, Scalar};
use abaca_shape::{Axes, Run};

use super::{Batcher, Lanes};
use crate::lower::{conv_as_dot, index_dtype, move_axis};
use crate::{Atom, ConvAxis, Emit, Error, Padding, Primitive, Result};

impl Batcher {
    /// Applies a primitive with one result to operands of which some are batched.
    pub(super) fn array(&mut self, primitive: &Primitive, operands: &[Lanes]) -> Result<Atom> {
        use Primitive::*;
        let (rows, x) = (self.rows, operands[0].atom);
        let after_batch = |axes: &[usize]| axes.iter().map(|axis| axis + 1).collect::<Axes>();
        let shifted = match primitive {
            &Map(op) => {
                let operands = self.aligned(operands, 0)?;
                return self.b.map(op, &operands.iter().collect::<Vec<_>>());
            }
            Broadcast(shape) => {
                let x = self.aligned(operands, shape.rank())?[0];
                return self.b.broadcast(&x, &[&[rows], &shape[..]].concat());
            }
            Reshape(shape) => return self.b.reshape(&x, &[&[rows], &shape[..]].concat()),
            Pad(_) if operands[1].is_batched => return self.pad_with_rows(primitive, operands),
            Pad(paddings) => {
                let paddings = [Padding::default()].into_iter().chain(paddings.iter().copied()).collect();
                return self.b.one(Pad(paddings), &[&x, &operands[1].atom]);
            }
            &Dot { batch, inner } if operands[0].is_batched && operands[1].is_batched => {
                Dot { batch: batch + 1, inner }
            }
            &Dot { batch, inner } => return self.dot_with_shared(batch, inner, operands),
            Conv(axes) => return self.conv(axes, operands),
            &Gather { axis, .. } => return self.indexed(primitive, axis, &operands[..1], &operands[1..]),
            &Scatter { axis, .. } => return self.indexed(primitive, axis, &operands[..2], &operands[2..]),
            Transpose(axes) => Transpose([0].into_iter().chain(after_batch(axes)).collect()),
            Slice(runs) => Slice(
                [Run { start: 0, len: rows, step: 1 }].into_iter().chain(runs.iter().copied()).collect(),
            ),
            &Windows { axis, size, step, dilation } => Windows { axis: axis + 1, size, step, dilation },
            Concat(axis) => Concat(axis + 1),
            Reduce { reduction, axes } => Reduce { reduction: *reduction, axes: after_batch(axes) },
            &Cumulative { monoid, axis } => Cumulative { monoid, axis: axis + 1 },
            Sort(axis) => Sort(axis + 1),
            Argsort(axis) => Argsort(axis + 1),
            StopGradient | Matrix(_) => primitive.clone(),
            _ => {
                return Err(Error::invalid(
                    "vmap",
                    format_args!("`{}` does not take rows", primitive.name()),
                ));
            }
        };
        let operands = self.atoms(operands, &vec![true; operands.len()])?;
        Ok(self.b.apply(shifted, &operands)?[0])
    }

    /// Gives operands that broadcast together one rank, of at least `rank` after the batch axis. A shared
    /// scalar stays one.
    fn aligned(&mut self, operands: &[Lanes], rank: usize) -> Result<Vec<Atom>> {
        let rank = operands.iter().map(|operand| self.shape(operand).rank()).fold(rank, usize::max);
        let align = |operand: &Lanes| {
            let mut extents = Axes::from_slice(&self.shape(operand));
            if extents.is_empty() && !operand.is_batched {
                return Ok(operand.atom);
            }
            extents.resize(rank, 1);
            extents.insert(0, if operand.is_batched { self.rows } else { 1 });
            self.b.reshape(&operand.atom, &extents)
        };
        operands.iter().map(align).collect()
    }

    fn pad_with_rows(&mut self, pad: &Primitive, operands: &[Lanes]) -> Result<Atom> {
        let (zero, outside) =
            (self.literal(Scalar::zero(self.dtype(&operands[0])))?, self.literal(false.into())?);
        let inside = self.full(true.into(), &self.shape(&operands[0]))?;
        let (inside, padded) =
            (self.one(pad.clone(), &[&inside, &outside])?, self.one(pad.clone(), &[&operands[0], &zero])?);
        Ok(self.map(Op::Select, &[&inside, &padded, &operands[1]])?.atom)
    }

    /// The batch becomes more rows, or more columns, of one product.
    fn dot_with_shared(&mut self, batch: usize, inner: usize, operands: &[Lanes]) -> Result<Atom> {
        let (mut x, mut y) = (operands[0].atom, operands[1].atom);
        let landing = if operands[0].is_batched {
            x = move_axis(&mut self.b, &x, 0, batch)?;
            batch
        } else {
            y = move_axis(&mut self.b, &y, 0, batch + inner)?;
            self.b.shape(&x).rank() - inner
        };
        let product = self.b.one(Primitive::Dot { batch, inner }, &[&x, &y])?;
        move_axis(&mut self.b, &product, landing, 0)
    }

    fn conv(&mut self, axes: &[ConvAxis], operands: &[Lanes]) -> Result<Atom> {
        if operands[1].is_batched {
            return Ok(conv_as_dot(self, axes, &operands[0], &operands[1])?.atom);
        }
        let shape = self.shape(&operands[0]);
        let images = self.b.reshape(&operands[0].atom, &[&[self.rows * shape[0]], &shape[1..]].concat())?;
        let result = self.b.one(Primitive::Conv(axes.into()), &[&images, &operands[1].atom])?;
        self.b.reshape(&result, &[&[self.rows, shape[0]], &self.b.shape(&result)[1..]].concat())
    }

    /// A gather from one array, or a scatter of a second into it.
    fn indexed(
        &mut self,
        primitive: &Primitive,
        axis: usize,
        arrays: &[Lanes],
        indices: &[Lanes],
    ) -> Result<Atom> {
        let reads_shared = arrays.len() == 1 && !arrays[0].is_batched;
        let mut operands = self.atoms(arrays, &[!reads_shared; 2])?;
        if !indices.iter().any(|index| index.is_batched) {
            operands.extend(indices.iter().map(|index| index.atom));
            let mut shifted = primitive.clone();
            if let Primitive::Gather { axis, .. } | Primitive::Scatter { axis, .. } = &mut shifted {
                *axis += 1;
            }
            return Ok(self.b.apply(shifted, &operands)?[0]);
        }
        let mut indices = indices.to_vec();
        if !reads_shared {
            // Each row reaches its own part of the array: the batch is one more indexed axis.
            operands =
                operands.iter().map(|array| move_axis(&mut self.b, array, 0, axis)).collect::<Result<_>>()?;
            indices.insert(0, Lanes::batched(self.b.iota(index_dtype(self.rows), self.rows, 0, 1)?));
        }
        operands.extend(self.aligned(&indices, 0)?);
        let result = self.b.apply(primitive.clone(), &operands)?[0];
        move_axis(&mut self.b, &result, axis, 0)
    }
}
