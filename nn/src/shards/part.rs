//! What one shard adds to a step.

use abaca_autograd::{
    AnyTensor, DType, Element, Float, Op, Parameters, Recorder, Result, Tensor, value_and_grad,
};

use crate::training::check_trains;
use crate::{Optimizer, Rule, ensure};

/// The types that sums are kept in.
const WIDE: [DType; 3] = [DType::F32, DType::F64, DType::I64];

/// The loss, the gradients and the changed tensors of some shards, summed. Those of one type lie end to end in one
/// vector, so that adding or sending them is one operation.
#[derive(Clone, Parameters)]
pub(super) struct Part {
    /// One for each of [`WIDE`].
    pub vectors: Vec<AnyTensor>,
    /// The type of the loss, as an index into [`WIDE`].
    loss: usize,
    /// Which of the model's tensors the loss changes.
    changed: Vec<usize>,
}

impl Part {
    pub fn of<M: Parameters, T: Float>(
        model: &M,
        loss: impl Fn(&mut M) -> Result<Tensor<T>>,
    ) -> Result<Self> {
        let forward = |given: &M| {
            let mut model = given.clone();
            let loss = loss(&mut model)?;
            check_trains(&loss)?;
            let (before, after) = (given.tensors(), model.tensors());
            let is_alike = before.iter().map(AnyTensor::ty).eq(after.iter().map(AnyTensor::ty));
            ensure!(
                is_alike,
                "shards",
                "the loss changes the type or the shape of one of the model's tensors"
            );
            let changed = changed(&before, &after)?;
            let changes = changed.iter().map(|&index| change(&before[index], &after[index]));
            Ok((loss, changes.collect::<Result<Vec<_>>>()?, changed))
        };
        let ((loss, changes, changed), gradients) = value_and_grad(forward).call(model)?;
        let tensors = [vec![loss.into_any()], gradients.trainable(), changes].concat();
        let vectors = vec![joined::<f32>(&tensors)?, joined::<f64>(&tensors)?, joined::<i64>(&tensors)?];
        Ok(Self { vectors, loss: wide(T::DTYPE), changed })
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        ensure!(self.changed == other.changed, "shards", "two shards change different tensors of the model");
        let sums =
            self.vectors.into_iter().zip(other.vectors).map(|(ours, theirs)| ours.into_zip(Op::Add, theirs));
        Ok(Self { vectors: sums.collect::<Result<_>>()?, ..self })
    }

    /// Takes the step for the sum of all the shards, and returns the loss. On an error nothing is changed.
    pub fn apply<M: Parameters>(
        self,
        shards: usize,
        model: &mut M,
        optimizer: &mut Optimizer<impl Rule>,
    ) -> Result<f64> {
        let means = self.vectors.into_iter().map(|sum| Ok((sum.into_zip(Op::Div, shards as f64)?, 0)));
        let mut means = means.collect::<Result<Vec<_>>>()?;
        let mut next = |kind: usize, shape: &[usize]| {
            let (vector, start) = &mut means[kind];
            let len: usize = shape.iter().product();
            *start += len;
            piece(vector, *start - len, shape)
        };
        let loss = next(self.loss, &[])?.convert(DType::F64)?.typed()?.item()?;
        let gradients = model
            .clone()
            .map_trainable(|weight| next(wide(weight.dtype()), weight.shape())?.convert(weight.dtype()))?;
        let (mut changes, tensors) = (Vec::new(), model.tensors());
        for index in self.changed {
            let old = &tensors[index];
            let mean = next(wide(old.dtype()), old.shape())?;
            let new =
                if old.dtype().is_float() { mean } else { mean.into_zip(Op::Add, old.convert(DType::I64)?)? };
            // A view would keep the whole vector alive.
            changes.push((index, new.convert(old.dtype())?.array()?.copied()?.into()));
        }
        // The step reuses a weight's memory only if nothing else holds it.
        drop(tensors);
        swap(model, &mut changes)?;
        optimizer.step(model, &gradients).or_else(|error| swap(model, &mut changes).and(Err(error)))?;
        Ok(loss)
    }
}

/// Exchanges some of a model's tensors, each given with its index, for these.
fn swap(model: &mut impl Parameters, others: &mut [(usize, AnyTensor)]) -> Result<()> {
    let mut tensors = model.tensors();
    others.iter_mut().for_each(|(index, other)| std::mem::swap(&mut tensors[*index], other));
    model.set_tensors(tensors)
}

/// Where two lists do not have the very same tensor. Elements cannot be compared while a function is recorded, but
/// a program that returns one tensor twice names it twice.
fn changed(before: &[AnyTensor], after: &[AnyTensor]) -> Result<Vec<usize>> {
    let mut recorder = Recorder::default();
    recorder.record(&[], |_| Ok([before, after].concat()))?;
    let program = recorder.finish()?.programs.remove(0);
    let (before, after) = program.outputs().split_at(before.len());
    Ok((0..before.len()).filter(|&index| before[index] != after[index]).collect())
}

/// What is averaged for a changed tensor. For integers it is the difference, since a sum could wrap.
fn change(before: &AnyTensor, after: &AnyTensor) -> Result<AnyTensor> {
    if after.dtype().is_float() {
        Ok(after.clone())
    } else {
        after.convert(DType::I64)?.into_zip(Op::Sub, before.convert(DType::I64)?)
    }
}

/// The index into [`WIDE`] of the type that sums of `dtype` are kept in.
fn wide(dtype: DType) -> usize {
    match dtype {
        DType::F64 => 1,
        _ if dtype.is_float() => 0,
        _ => 2,
    }
}

/// Those of `tensors` whose sums are kept in `T`, end to end.
fn joined<T: Element>(tensors: &[AnyTensor]) -> Result<AnyTensor> {
    let own = tensors.iter().filter(|tensor| WIDE[wide(tensor.dtype())] == T::DTYPE);
    let vectors = own
        .map(|tensor| Ok(tensor.convert(T::DTYPE)?.typed::<T>()?.flatten()))
        .collect::<Result<Vec<_>>>()?;
    Ok(if vectors.is_empty() { Tensor::<T>::zeros([0]) } else { Tensor::concatenate(&vectors, 0)? }
        .into_any())
}

/// The elements of a vector from `start` on, in some shape.
pub(super) fn piece(vector: &AnyTensor, start: usize, shape: &[usize]) -> Result<AnyTensor> {
    fn typed<T: Element>(vector: AnyTensor, start: usize, shape: &[usize]) -> Result<AnyTensor> {
        Ok(vector.typed::<T>()?.narrow(0, start, shape.iter().product())?.reshape(shape)?.into_any())
    }
    [typed::<f32>, typed::<f64>, typed::<i64>][wide(vector.dtype())](vector.clone(), start, shape)
}
