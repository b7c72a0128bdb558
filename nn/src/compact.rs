//! A model whose matrices are stored in fewer bits.

use std::collections::BTreeSet;

use abaca_autograd::parameters::{Part, Place, Visit, VisitMut};
use abaca_autograd::{
    AnyTensor, Array, DType, Element, Error, Float, Integer, Parameters, Result, Scalar, Tensor, bf16,
    compile, f16,
};

use crate::ensure;

/// How a matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As `f16`, which holds nothing beyond 65,504.
    F16,
    /// As `bf16`.
    Bf16,
    /// As bytes from -127 to 127, with an `f32` factor for each block of a row. The factor is the block's greatest
    /// magnitude over 127. A row that the block does not divide has one factor.
    #[doc(alias("quantise", "quantize", "Q8_0"))]
    Int8 {
        /// The elements that share a factor. 32 is usual.
        block: usize,
    },
}

/// One tensor of a [`Compact`] model, as it is stored.
#[derive(Clone, Debug, Parameters)]
pub struct Narrow {
    /// In the tensor's shape, or with factors `[rows, blocks, block]`.
    #[abaca(rename = "")]
    values: AnyTensor,
    /// `[rows, blocks, 1]`.
    factors: Option<Tensor<f32>>,
    shape: Vec<usize>,
}

impl Narrow {
    /// Errors call it `name`.
    pub(crate) fn new(name: &str, tensor: &AnyTensor, precision: Option<Precision>) -> Result<Self> {
        let shape = tensor.shape().to_vec();
        let Some(precision) = precision else {
            return Ok(Self { values: tensor.clone(), factors: None, shape });
        };
        // Compiled, the steps share a few rows at a time, and so hold no wide copy of a large table.
        let (values, factors, is_finite) =
            compile(|x: &AnyTensor| narrowed(x, precision)).call(tensor.stop_gradient()?)?;
        // A constructor that is only recorded has no elements to check.
        let is_finite = is_finite
            .item()
            .or_else(|error| if matches!(error, Error::Recording) { Ok(true) } else { Err(error) });
        ensure!(is_finite?, "compact", "`{name}` is not finite when it is stored as {}", values.dtype());
        Ok(Self { values, factors, shape })
    }

    fn widened(&self, dtype: DType) -> Result<AnyTensor> {
        let Some(factors) = &self.factors else { return self.values.convert(dtype) };
        let blocks = self.values.convert(DType::F32)?.typed::<f32>()?.try_mul(factors)?;
        blocks.reshape(&self.shape[..])?.into_any().convert(dtype)
    }

    /// Some of its rows, and no others, widened: the lookup of an [`Embedding`](crate::Embedding).
    ///
    /// # Errors
    /// If it has no such row.
    pub fn rows<T: Float, I: Integer>(&self, rows: &Tensor<I>) -> Result<Tensor<T>> {
        let rows = rows.astype::<u64>();
        let values = match self.values.dtype() {
            DType::I8 => picked::<i8>(&self.values, &rows),
            DType::F16 => picked::<f16>(&self.values, &rows),
            DType::BF16 => picked::<bf16>(&self.values, &rows),
            DType::F64 => picked::<f64>(&self.values, &rows),
            _ => picked::<f32>(&self.values, &rows),
        }?;
        let factors = self.factors.as_ref().map(|factors| factors.get(&rows)).transpose()?;
        let shape = [rows.shape(), &self.shape[1..]].concat();
        Self { values, factors, shape }.widened(T::DTYPE)?.typed()
    }
}

fn picked<T: Element>(table: &AnyTensor, rows: &Tensor<u64>) -> Result<AnyTensor> {
    Ok(table.clone().typed::<T>()?.get(rows)?.into_any())
}

/// The values, any factors, and whether all are finite.
fn narrowed(x: &AnyTensor, precision: Precision) -> Result<(AnyTensor, Option<Tensor<f32>>, Tensor<bool>)> {
    let (values, factors) = match precision {
        Precision::F16 => (x.convert(DType::F16)?, None),
        Precision::Bf16 => (x.convert(DType::BF16)?, None),
        Precision::Int8 { block } => {
            ensure!(block > 0, "compact", "a block has no elements");
            let (rows, row) = (x.shape()[0], x.shape()[1..].iter().product::<usize>());
            let block = if row.is_multiple_of(block) { block } else { row };
            let blocks = x.convert(DType::F32)?.typed::<f32>()?.reshape([rows, row / block, block])?;
            let factors = blocks.abs().max_keepdims(2)? / 127.0;
            let scaled = blocks / factors.maximum(f32::MIN_POSITIVE)?;
            (scaled.round().astype::<i8>().into_any(), Some(factors))
        }
    };
    let stored = factors.clone().map_or_else(|| values.convert(DType::F32)?.typed(), Ok)?;
    Ok((values, factors, stored.is_finite().flatten().all([0])?))
}

/// Any model, with its matrices in half or a quarter of the memory.
///
/// Call [`model`](Self::model) inside a compiled function. Products there read the stored bytes, so no wide copy is
/// made, and give the bits that the widened model gives. The narrowed tensors are frozen, and the others train.
///
/// ```
/// use abaca_autograd::{Rng, Tensor, compile};
/// use abaca_nn::{Compact, Linear, Precision};
///
/// let layer = Linear::<f32>::new(&mut Rng::new(0), 64, 8)?;
/// let small = Compact::new(layer.clone(), Precision::Int8 { block: 32 }, |_| true)?;
/// let forward = compile(|small: &Compact<Linear>, x: &Tensor<f32>| small.model()?.forward(x));
/// let x = Tensor::ones([64]);
/// assert!(forward.call(&small, &x)?.allclose(&layer.forward(&x)?, 0.0, 0.02)?);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Compact<M> {
    /// The model, with zeros that take no memory for its tensors.
    outline: M,
    tensors: Vec<Named>,
}

#[derive(Clone, Debug)]
struct Named {
    name: String,
    trains: bool,
    tensor: Narrow,
}

/// How a model's tensor is stored: a picked one of floats with two axes or more in `precision`, and the rest as they are.
pub(crate) fn precision_of(own: &AnyTensor, precision: Precision, is_picked: bool) -> Option<Precision> {
    let is_matrix = own.dtype().is_float() && own.shape().rank() >= 2 && own.shape().count() > 0;
    (is_matrix && is_picked).then_some(precision)
}

impl<M: Parameters> Compact<M> {
    /// Narrows the tensors of floats that have two axes or more and whose names are picked.
    /// [`Weights::load_compact`](crate::Weights::load_compact) does so without ever holding the wide model.
    ///
    /// # Errors
    /// If a block is empty, or a narrowed weight is not finite.
    pub fn new(model: M, precision: Precision, is_picked: impl Fn(&str) -> bool) -> Result<Self> {
        let narrow = |(name, own): &(String, AnyTensor)| {
            Narrow::new(name, own, precision_of(own, precision, is_picked(name)))
        };
        let tensors = model.named_tensors().iter().map(narrow).collect::<Result<_>>()?;
        Self::from_parts(model, tensors, precision, is_picked)
    }

    /// `tensors` take the place of the model's own.
    pub(crate) fn from_parts(
        mut outline: M,
        tensors: Vec<Narrow>,
        precision: Precision,
        is_picked: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let trained: BTreeSet<_> = outline.named_trainable().into_iter().map(|(name, _)| name).collect();
        let named = |((name, own), tensor): ((String, AnyTensor), _)| {
            let trains = trained.contains(&name) && precision_of(&own, precision, is_picked(&name)).is_none();
            Named { name, trains, tensor }
        };
        let tensors = outline.named_tensors().into_iter().zip(tensors).map(named).collect();
        let zeros = |own: AnyTensor| Ok(Array::full(Scalar::zero(own.dtype()), own.shape())?.into());
        outline.set_tensors(outline.tensors().into_iter().map(zeros).collect::<Result<_>>()?)?;
        Ok(Self { outline, tensors })
    }

    /// The model with its tensors widened again. Outside a compiled function this takes all its memory.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn model(&self) -> Result<M> {
        let (mut model, own) = (self.outline.clone(), self.outline.tensors());
        let widened = self.tensors.iter().zip(own).map(|(stored, own)| stored.tensor.widened(own.dtype()));
        model.set_tensors(widened.collect::<Result<_>>()?)?;
        Ok(model)
    }

    /// The tensor of this name. Look up a large table through it: a lookup in [`model`](Self::model) widens it all.
    ///
    /// # Errors
    /// If the model has none.
    pub fn tensor(&self, name: &str) -> Result<&Narrow> {
        let found = self.tensors.iter().find(|stored| stored.name == name).map(|stored| &stored.tensor);
        found.ok_or_else(|| Error::invalid("compact", format_args!("the model has no tensor named `{name}`")))
    }
}

/// Its tensors have the model's names. The factors of `x.weight` are `x.weight.factors`.
impl<M: Parameters> Parameters for Compact<M> {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        // The model's options and types tell two of these apart, but its zeros are no data.
        self.outline.visit(place, &mut |place, part| match part {
            Part::Tensor(zeros) => visit(place, Part::Word(zeros.dtype() as u64)),
            option => visit(place, option),
        });
        for Named { name, trains, tensor } in &self.tensors {
            let place = place.field(name);
            tensor.visit(if *trains { place } else { place.frozen() }, visit);
        }
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        for Named { name, trains, tensor } in &mut self.tensors {
            let place = place.field(name);
            tensor.visit_mut(if *trains { place } else { place.frozen() }, visit);
        }
    }
}
