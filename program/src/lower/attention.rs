//! Scaled dot-product attention and its reverse derivative, as equations.
//!
//! Each query's row is computed by itself, and the keys' and values' cotangents are products along the queries. So an
//! executor may run these same equations on a block of queries at a time, and get the same bits.

use std::sync::Arc;

use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::Shape;

use super::{expand_dims, move_axis, sum_to_shape};
use crate::error::ensure;
use crate::{Builder, CallKind, CustomRule, Emit, Emitted, Mode, Primitive, Reduction, Result, Type};

/// With no more keys, all the scores of a head fit the cache and too few can be skipped to pay for blocks.
const MOST_KEYS_AT_ONCE: usize = 128;

/// One pass of `softmax(scale · queries · keysᵀ) · values`.
///
/// Its operands have one rank, and the axes before their last two broadcast. They are the queries, keys and values,
/// of any float types; a `bool` mask `[…, queries, keys]` if it is masked; a `u64` seed `[…, queries, 1]` if it drops
/// weights; and for the backward pass the result's cotangent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// What the queries are multiplied by.
    pub scale: Scalar,
    /// The probability that a weight is dropped.
    pub dropout: Scalar,
    /// Whether there is a mask. A query sees a key where it is true.
    pub is_masked: bool,
    /// Whether it gives the cotangents of the queries, keys and values, each for the whole batch.
    pub is_backward: bool,
}

/// How a pass applies its mask. Both ways give the same bits whenever the second's results are all finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Masking {
    /// What is masked stays out of the results even if it is not finite.
    Guarded,
    /// The scores alone are masked, and the mask leaves out this many first keys, which every query sees.
    After(usize),
}

impl Attention {
    /// The call of this forward pass on operands of these types, with the backward pass as its rule.
    ///
    /// # Errors
    /// If the operands do not fit.
    pub fn call(self, types: &[Type]) -> Result<Primitive> {
        let pass = |pass: Self, b: &mut Builder, operands: &[crate::Atom]| {
            if b.shape(&operands[1]).iter().nth_back(1).is_none_or(|&keys| keys <= MOST_KEYS_AT_ONCE) {
                return pass.equations(b, operands, Masking::Guarded);
            }
            let body = Builder::build(&b.types_of(operands)?, |b, inputs| {
                pass.equations(b, inputs, Masking::Guarded)
            })?;
            Ok(b.apply(Primitive::Call { body, kind: CallKind::Attention(pass) }, operands)?.to_vec())
        };
        let body = Builder::build(types, |b, inputs| pass(self, b, inputs))?;
        let result = body.output_types();
        let program = Builder::build(&[types, &result[..], &result[..]].concat(), |b, inputs| {
            let operands = [&inputs[..types.len()], &inputs[types.len() + 1..]].concat();
            let cotangents = pass(Self { is_backward: true, ..self }, b, &operands)?;
            let fitted = |(cotangent, operand)| {
                let sum = sum_to_shape(b, cotangent, &b.shape(operand))?;
                b.convert(&sum, b.dtype(operand))
            };
            cotangents.iter().zip(inputs).map(fitted).collect()
        })?;
        let rule = CustomRule { name: "attention".into(), mode: Mode::Reverse, program, constants: 0 };
        Ok(Primitive::Call { body, kind: CallKind::Custom(Arc::new(rule)) })
    }

    /// The pass's results, in `f32` or `f64`.
    ///
    /// # Errors
    /// If the operands do not fit.
    pub fn equations<E: Emit>(
        self,
        e: &mut E,
        operands: &[E::Value],
        masking: Masking,
    ) -> Result<Vec<E::Value>, E::Error> {
        let (probability, rank) = (self.dropout.to::<f64>(), e.shape(&operands[0]).rank());
        let open = if let Masking::After(open) = masking { open } else { 0 };
        let shapes: Vec<_> = operands.iter().map(|operand| e.shape(operand)).collect();
        let batch = Self { is_masked: self.is_masked && open == 0, ..self }.batch(&shapes)?;
        let dtype = if e.dtype(&operands[0]) == DType::F64 { DType::F64 } else { DType::F32 };
        let m = &mut Matrices { e, batch: &batch, dtype };
        let [queries, keys, values] = [0, 1, 2].map(|operand| m.e.convert(&operands[operand], dtype));
        let (queries, keys, values) = (m.e.map_with(Op::Mul, &queries?, self.scale)?, keys?, values?);
        let mask = self.is_masked.then(|| &operands[3]);
        let guard = mask.filter(|_| masking == Masking::Guarded);

        let scores = m.transposed(&keys).and_then(|keys| m.product(&queries, &keys))?;
        let weights = m.softmax(scores, mask, open)?;
        let weights = m.masked(guard, weights)?;
        let kept = match probability > 0.0 {
            false => None,
            true => {
                let columns = m.e.iota(DType::U64, m.e.shape(&keys)[rank - 2], rank - 1, rank)?;
                let bits = m.e.map(Op::Threefry, &[&operands[3 + usize::from(self.is_masked)], &columns])?;
                let least = m.e.literal(((probability * u64::MAX as f64) as u64).into())?;
                Some(m.e.map(Op::Lt, &[&least, &bits])?)
            }
        };
        let drop = |m: &mut Matrices<'_, E>, x: E::Value| match &kept {
            Some(kept) => m.e.map_with(Op::Div, &x, 1.0 - probability).and_then(|x| m.e.masked(kept, &x)),
            None => Ok(x),
        };
        let mixed = drop(m, weights.clone())?;
        // A weight of 0 times NaN is NaN. So such a value counts as 0, and spoils only the queries that see it.
        let spoiled = guard.map(|mask| m.spoiled(mask, &values)).transpose()?;
        let finite = |m: &mut Matrices<'_, E>, x: E::Value| match guard {
            Some(_) => m.is_finite(&x).and_then(|is_finite| m.e.masked(&is_finite, &x)),
            None => Ok(x),
        };
        let spoil = |m: &mut Matrices<'_, E>, x: E::Value| match &spoiled {
            Some(factors) => m.e.map(Op::Mul, &[&x, factors]),
            None => Ok(x),
        };
        let values = finite(m, values)?;
        if !self.is_backward {
            let result = m.mix(&mixed, &values)?;
            return Ok(vec![spoil(m, result)?]);
        }

        let sees_any = guard.map(|mask| m.along_rows(Monoid::Max, mask)).transpose()?;
        let cotangent = m.masked(sees_any.as_ref(), operands[operands.len() - 1].clone())?;
        let of_values = m.transposed(&mixed).and_then(|mixed| m.mix(&mixed, &cotangent))?;
        let (cotangent, values) = (spoil(m, cotangent)?, m.transposed(&values)?);
        let of_mixed = m.product(&cotangent, &values)?;
        let of_weights = drop(m, of_mixed).and_then(|x| m.masked(guard, x))?;
        let terms = m.e.map(Op::Mul, &[&weights, &of_weights])?;
        let mean = m.along_rows(Monoid::Sum, &terms)?;
        let centred = m.e.map(Op::Sub, &[&of_weights, &mean])?;
        let of_scores = m.e.map(Op::Mul, &[&weights, &centred]).and_then(|x| m.masked(guard, x))?;
        let (queries, keys) = (finite(m, queries)?, finite(m, keys)?);
        let of_queries = m.mix(&of_scores, &keys).and_then(|x| m.e.map_with(Op::Mul, &x, self.scale))?;
        let of_keys = m.transposed(&of_scores).and_then(|of_scores| m.mix(&of_scores, &queries))?;
        Ok(vec![of_queries, of_keys, of_values])
    }

    /// The axes before the last two, as operands of these shapes broadcast them.
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn batch(self, shapes: &[Shape]) -> Result<Shape> {
        let listed = || shapes[..3].iter().map(Shape::to_string).collect::<Vec<_>>().join(", ");
        let (rank, last) = (shapes[0].rank(), |operand: usize| shapes[operand].last_chunk::<2>().copied());
        let (Some([queries, width]), Some([keys, key_width]), Some([values, _])) =
            (last(0), last(1), last(2))
        else {
            return Err(crate::Error::shapes(
                "attention",
                format_args!("shapes {} are not all […, positions, width]", listed()),
            ));
        };
        ensure!(
            shapes: (width, keys) == (key_width, values) && shapes.iter().all(|shape| shape.rank() == rank),
            "attention",
            "queries, keys and values of shapes {} do not fit",
            listed()
        );
        let mut batch = Shape::scalar();
        for shape in &shapes[..3] {
            batch = batch.broadcast(&Shape::new(&shape[..rank - 2])?)?;
        }
        let scores = Shape::new(&[&batch[..], &[queries, keys]].concat())?;
        ensure!(
            shapes: !self.is_masked || shapes[3].broadcast(&scores).is_ok_and(|both| both == scores),
            "attention",
            "a mask of shape {} does not fit scores of {scores}",
            shapes[3]
        );
        Ok(batch)
    }
}

/// Operations on the last two axes of arrays whose other axes broadcast to `batch`.
struct Matrices<'a, E> {
    e: &'a mut E,
    batch: &'a [usize],
    dtype: DType,
}

impl<E: Emit> Matrices<'_, E> {
    fn transposed(&mut self, x: &E::Value) -> Emitted<E> {
        move_axis(self.e, x, self.batch.len(), self.batch.len() + 1)
    }

    fn product(&mut self, x: &E::Value, y: &E::Value) -> Emitted<E> {
        let batch = self.batch;
        let [x, y] = [x, y].map(|z| self.e.broadcast(z, &[batch, &self.e.shape(z)[batch.len()..]].concat()));
        self.e.one(Primitive::Dot { batch: batch.len(), inner: 1 }, &[&x?, &y?])
    }

    /// A product whose zeros are all positive, so that no bit depends on whether zero weights were skipped.
    fn mix(&mut self, weights: &E::Value, rows: &E::Value) -> Emitted<E> {
        let product = self.product(weights, rows)?;
        self.e.map_with(Op::Add, &product, 0.0)
    }

    fn along_rows(&mut self, monoid: Monoid, x: &E::Value) -> Emitted<E> {
        let last = [self.batch.len() + 1];
        let folded = self.e.reduce(Reduction::Fold(monoid), x, &last)?;
        expand_dims(self.e, &folded, &last)
    }

    fn masked(&mut self, mask: Option<&E::Value>, x: E::Value) -> Emitted<E> {
        mask.map_or(Ok(x.clone()), |mask| self.e.masked(mask, &x))
    }

    fn or(&mut self, mask: Option<&E::Value>, x: E::Value, otherwise: f64) -> Emitted<E> {
        let otherwise = self.e.literal(Scalar::from_f64(self.dtype, otherwise))?;
        mask.map_or(Ok(x.clone()), |mask| self.e.map(Op::Select, &[mask, &x, &otherwise]))
    }

    fn is_finite(&mut self, x: &E::Value) -> Emitted<E> {
        let size = self.e.map(Op::Abs, &[x])?;
        self.e.map_with(Op::Lt, &size, f64::INFINITY)
    }

    /// A row that sees no key gets zeros. The mask starts after `open` keys.
    fn softmax(&mut self, scores: E::Value, mask: Option<&E::Value>, open: usize) -> Emitted<E> {
        let sees_any =
            mask.filter(|_| open == 0).map(|mask| self.along_rows(Monoid::Max, mask)).transpose()?;
        let axis = self.batch.len() + 1;
        let mut parts = vec![scores.clone()];
        if open > 0 {
            let rest = self.e.shape(&scores)[axis].saturating_sub(open);
            parts = vec![self.e.narrow(&scores, axis, open, rest)?, self.e.narrow(&scores, axis, 0, open)?];
        }
        parts[0] = self.or(mask, parts[0].clone(), f64::NEG_INFINITY)?;
        let peak = |m: &mut Self, part: &E::Value| {
            let fixed = m.e.one(Primitive::StopGradient, &[part])?;
            m.along_rows(Monoid::Max, &fixed)
        };
        let mut peaks = peak(self, &parts[0]).and_then(|x| self.or(sees_any.as_ref(), x, 0.0))?;
        if let Some(part) = parts.get(1) {
            peaks = peak(self, part).and_then(|own| self.e.map(Op::Max, &[&peaks, &own]))?;
        }
        let power = |part| self.e.map(Op::Sub, &[part, &peaks]).and_then(|x| self.e.map(Op::Exp, &[&x]));
        let powers = parts.iter().rev().map(power).collect::<Result<Vec<_>, _>>()?;
        let powers = self.e.concat(&powers, axis)?;
        let totals =
            self.along_rows(Monoid::Sum, &powers).and_then(|x| self.or(sees_any.as_ref(), x, 1.0))?;
        self.e.map(Op::Div, &[&powers, &totals])
    }

    /// For each query, NaN if it sees a value that is not finite, and otherwise 1.
    fn spoiled(&mut self, mask: &E::Value, values: &E::Value) -> Emitted<E> {
        let is_finite = self.is_finite(values).and_then(|x| self.along_rows(Monoid::Min, &x))?;
        let is_finite = self.transposed(&is_finite)?;
        let is_harmless = self.e.map(Op::Le, &[mask, &is_finite])?;
        let is_sound = self.along_rows(Monoid::Min, &is_harmless)?;
        let one = self.e.literal(Scalar::one(self.dtype))?;
        self.or(Some(&is_sound), one, f64::NAN)
    }
}
