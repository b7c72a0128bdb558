//! Attention with several heads, and its projections.

use abaca_autograd::{Float, Parameters, Result, Rng, Tensor};

use super::attention::{active, attend};
use super::linear::affine;
use crate::{Dropout, KeyValueCache, Linear, Mode, all_or_nothing, ensure, init};

/// Multi-head attention over `[batch, positions, width]`, as PyTorch's with `batch_first=True`.
///
/// A mask is true where a query may see a key, and broadcasts to `[batch, heads, queries, keys]`. A position that
/// no query sees is padding: NaN and infinities there are read as zeros.
///
/// A layer of halves rounds its keys and values, as a cache does, and its result.
#[derive(Clone, Debug, Parameters)]
pub struct MultiheadAttention<T = f32> {
    /// `[3 * width, width]`: the projections to queries, keys and values.
    pub in_proj_weight: Tensor<T>,
    /// `[3 * width]`.
    pub in_proj_bias: Option<Tensor<T>>,
    /// Mixes the heads' results.
    pub out_proj: Linear<T>,
    /// On the attention weights. By default none.
    pub dropout: Dropout,
    heads: usize,
}

impl<T: Float> MultiheadAttention<T> {
    /// A layer that splits `width` among its heads.
    ///
    /// # Errors
    /// If their number does not divide it.
    pub fn new(rng: &mut Rng, width: usize, heads: usize) -> Result<Self> {
        ensure!(
            width.checked_rem(heads) == Some(0),
            "attention",
            "{heads} heads do not divide a width of {width}"
        );
        all_or_nothing(rng, |rng| {
            Ok(Self {
                in_proj_weight: init::xavier_uniform(rng, [width.saturating_mul(3), width], 1.0)?,
                in_proj_bias: Some(Tensor::zeros([3 * width])),
                out_proj: Linear { bias: Some(Tensor::zeros([width])), ..Linear::new(rng, width, width)? },
                dropout: Dropout(0.0),
                heads,
            })
        })
    }

    /// The same layer with this dropout.
    pub fn with_dropout(self, probability: f64) -> Self {
        Self { dropout: Dropout(probability), ..self }
    }

    /// The same layer with no biases.
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Attends from a sequence to itself.
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn forward(
        &self,
        x: &Tensor<T>,
        mask: Option<&Tensor<bool>>,
        mode: &mut Mode<'_>,
    ) -> Result<Tensor<T>> {
        let x = match mask {
            // Padding is a query too, and finite padding gives the output that it does in PyTorch.
            Some(mask) => {
                let [sees_any, is_seen] = self.active(mask, x, x)?;
                (x.is_finite() & sees_any | is_seen).select(x, 0.0)?
            }
            None => x.clone(),
        };
        let [queries, keys, values] = self.project(&x, 0)?;
        self.attend(&queries, [&keys.astype(), &values.astype()], mask, mode)
    }

    /// Attends from queries to the keys and values of other sequences.
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn cross(
        &self,
        [queries, keys, values]: [&Tensor<T>; 3],
        mask: Option<&Tensor<bool>>,
        mode: &mut Mode<'_>,
    ) -> Result<Tensor<T>> {
        let [queries, keys, values] = match mask {
            Some(mask) => {
                let [sees_any, is_seen] = self.active(mask, queries, keys)?;
                [sees_any.select(queries, 0.0)?, is_seen.select(keys, 0.0)?, is_seen.select(values, 0.0)?]
            }
            None => [queries, keys, values].map(Tensor::clone),
        };
        let ([queries], [keys], [values]) =
            (self.project(&queries, 0)?, self.project(&keys, 1)?, self.project(&values, 2)?);
        self.attend(&queries, [&keys.astype(), &values.astype()], mask, mode)
    }

    /// An empty cache for [`decode`](Self::decode), with room for `capacity` positions.
    ///
    /// # Errors
    /// If it is too large.
    pub fn cache(&self, batch: usize, capacity: usize) -> Result<KeyValueCache<T>> {
        KeyValueCache::new([batch, self.heads, capacity, self.width()? / self.heads])
    }

    /// Attends from the next positions of a sequence to themselves and those before. The result equals
    /// that part of [`forward`](Self::forward) on the whole sequence with a causal mask.
    ///
    /// # Errors
    /// If the shapes do not fit, or the cache is full.
    pub fn decode(&self, x: &Tensor<T>, cache: KeyValueCache<T>) -> Result<(Tensor<T>, KeyValueCache<T>)> {
        let [queries, keys, values] = self.project(x, 0)?;
        let (cache, mask) = cache.append(&keys.astype(), &values.astype())?;
        Ok((self.attend(&queries, [cache.keys(), cache.values()], Some(&mask), &mut Mode::Eval)?, cache))
    }

    fn width(&self) -> Result<usize> {
        self.in_proj_weight.extent(1)
    }

    /// Which positions see a key, and which are seen, in any head. Each is shaped to mask an input.
    fn active(
        &self,
        mask: &Tensor<bool>,
        queries: &Tensor<T>,
        keys: &Tensor<T>,
    ) -> Result<[Tensor<bool>; 2]> {
        let ([ours, queries, _], [theirs, keys, _]) = (queries.dims()?, keys.dims()?);
        let [sees_any, is_seen] =
            active(mask, &[if ours == 1 { theirs } else { ours }, self.heads, queries, keys])?;
        Ok([sees_any.any([1])?, is_seen.any([1])?])
    }

    /// `N` of the three projections as one product, each as `[batch, heads, positions, width of a head]`.
    fn project<const N: usize>(&self, x: &Tensor<T>, first: usize) -> Result<[Tensor<T::Working>; N]> {
        let ([batch, len, _], width) = (x.dims()?, self.width()?);
        let part =
            |stacked: &Tensor<T>| stacked.narrow(0, first * width, N * width).map(|part| part.astype());
        let bias = self.in_proj_bias.as_ref().map(part).transpose()?;
        let projected = affine(&x.astype(), &part(&self.in_proj_weight)?, bias.as_ref())?;
        projected.reshape([batch, len, N * self.heads, width / self.heads])?.swapaxes(1, 2)?.chunks(1)
    }

    fn attend(
        &self,
        queries: &Tensor<T::Working>,
        [keys, values]: [&Tensor<T>; 2],
        mask: Option<&Tensor<bool>>,
        mode: &mut Mode<'_>,
    ) -> Result<Tensor<T>> {
        mode.all_or_nothing(|mode| {
            let mixed = attend(queries, [keys, values], mask, self.dropout, mode)?;
            let [batch, _, len, _] = mixed.dims()?;
            let joined = mixed.swapaxes(1, 2)?.reshape([batch, len, self.width()?])?;
            let Linear { weight, bias } = &self.out_proj;
            Ok(affine(&joined, &weight.astype(), bias.as_ref().map(Tensor::astype).as_ref())?.astype())
        })
    }
}
