//! Scaled dot-product attention.

use abaca_program::Emit;
use abaca_program::lower::Attention;

use super::fused::remembered;
use super::{Float, Tensor};
use crate::error::ensure;
use crate::{AnyTensor, Result, Rng, Tensors};

impl<T: Float> Tensor<T> {
    /// `softmax(self · keysᵀ / sqrt(width)) · values`, in memory that is linear in the lengths, gradients included.
    ///
    /// The operands are `[…, positions, width]`, and their other axes broadcast. Keys and values may be stored in a
    /// narrower type. A query sees a key where `mask` is true, and the mask broadcasts to `[…, queries, keys]`.
    /// A masked key adds nothing, whatever it and its value hold, and masked keys at the end cost no time. A query that
    /// sees no key gives zeros, and with a mask one that sees a value that is not finite gives NaN. `dropout` is the
    /// probability with which each weight is dropped, and its generator.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// let (keys, values) = (Tensor::<f32>::zeros([3, 4]), Tensor::from([[1f32], [3.0], [f32::NAN]]));
    /// let mixed = Tensor::<f32>::ones([1, 4]).attention(&keys, &values, Some(&Tensor::from([true, true, false])), None)?;
    /// assert_eq!(mixed.item()?, 2.0);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit, or the probability is not in `0..=1`.
    #[doc(alias("scaled_dot_product_attention", "dot_product_attention"))]
    pub fn attention<S: Float>(
        &self,
        keys: &Tensor<S>,
        values: &Tensor<S>,
        mask: Option<&Tensor<bool>>,
        dropout: Option<(f64, &mut Rng)>,
    ) -> Result<Self> {
        let probability = dropout.as_ref().map_or(0.0, |dropout| dropout.0);
        ensure!((0.0..=1.0).contains(&probability), "dropout", "{probability} is not a probability");
        let scale = (self.shape().last().map_or(1, |&width| width.max(1)) as f64).sqrt().recip();
        let pass = Attention {
            scale: scale.into(),
            dropout: probability.into(),
            is_masked: mask.is_some(),
            is_backward: false,
        };
        let given = [&self.any, &keys.any, &values.any].into_iter().chain(mask.map(|mask| &mask.any));
        let rank = given.clone().take(3).map(|x| x.shape().rank()).fold(0, usize::max);
        let padded = |(number, x): (usize, &AnyTensor)| {
            let missing =
                if number < 3 && x.shape().rank() < 2 { 0 } else { rank.saturating_sub(x.shape().rank()) };
            Tensors.reshape(x, &[&vec![1; missing][..], x.shape()].concat())
        };
        let mut operands = given.enumerate().map(padded).collect::<Result<Vec<_>>>()?;
        let batch = pass.batch(&operands.iter().map(|x| x.shape().clone()).collect::<Vec<_>>())?;
        if let Some((_, rng)) = dropout.filter(|_| probability > 0.0) {
            operands.push(rng.bits([&batch[..], &[operands[0].shape()[rank - 2], 1]].concat())?.any);
        }
        let key = [probability.to_bits(), pass.is_masked.into()];
        let mixed = remembered("attention", &key, &operands.iter().collect::<Vec<_>>(), &|types| {
            Ok(pass.call(types)?)
        })?;
        mixed.convert(T::DTYPE).map(Self::wrap)
    }
}
