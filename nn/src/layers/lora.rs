//! Low-rank adaptation.

use abaca_autograd::{Float, Parameters, Result, Rng, Tensor};

use super::linear::affine;
use crate::{Linear, ensure, init};

/// A low-rank change to a [`Linear`] layer's weight: `scale · b · a`.
///
/// It is kept apart from the layer. So adapters alone are trained and saved, and one model serves many.
///
/// ```
/// use abaca_autograd::{Rng, Tensor};
/// use abaca_nn::{Linear, Lora};
///
/// let (rng, x) = (&mut Rng::new(0), Tensor::<f32>::ones([3, 64]));
/// let layer = Linear::new(rng, 64, 32)?;
/// let adapter = Lora::new(rng, &layer, 4, 8.0)?;
/// assert_eq!(adapter.forward(&layer, &x)?, layer.forward(&x)?);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug, Parameters)]
#[doc(alias = "LoRA")]
pub struct Lora<T = f32> {
    /// `[rank, inputs]`, under the name that PEFT gives it.
    #[abaca(rename = "lora_A.weight")]
    pub a: Tensor<T>,
    /// `[outputs, rank]`. It starts as zeros, so that nothing changes at first.
    #[abaca(rename = "lora_B.weight")]
    pub b: Tensor<T>,
    /// `alpha / rank`.
    pub scale: f64,
}

impl<T: Float> Lora<T> {
    /// An adapter for a layer of this shape.
    ///
    /// # Errors
    /// If the rank is 0 or too large.
    pub fn new(rng: &mut Rng, layer: &Linear<T>, rank: usize, alpha: f64) -> Result<Self> {
        ensure!(rank > 0, "lora", "the rank is 0");
        let [outputs, inputs] = layer.weight.dims()?;
        let b = Tensor::try_full([outputs, rank], T::default())?;
        Ok(Self {
            a: init::layer_default(rng, [rank, inputs], inputs as f64)?,
            b,
            scale: alpha / rank as f64,
        })
    }

    /// What `layer` gives with the change, through two thin products.
    ///
    /// # Errors
    /// If the adapter is for another shape, or the last axis has another extent.
    pub fn forward(&self, layer: &Linear<T>, x: &Tensor<T>) -> Result<Tensor<T>> {
        self.check(layer)?;
        let [x, weight, a, b] = [x, &layer.weight, &self.a, &self.b].map(Tensor::astype::<T::Working>);
        let change = affine(&(affine(&x, &a, None)? * self.scale), &b, None)?;
        Ok((affine(&x, &weight, layer.bias.as_ref().map(Tensor::astype).as_ref())? + change).astype())
    }

    /// The layer with the change in its weight. It then costs nothing, but rounds differently.
    ///
    /// # Errors
    /// If the adapter is for another shape.
    pub fn merged(&self, layer: &Linear<T>) -> Result<Linear<T>> {
        self.check(layer)?;
        let [weight, a, b] = [&layer.weight, &self.a, &self.b].map(Tensor::astype::<T::Working>);
        Ok(Linear { weight: (weight + b.matmul(&a)? * self.scale).astype(), bias: layer.bias.clone() })
    }

    fn check(&self, layer: &Linear<T>) -> Result<()> {
        let (ours, theirs) = ([self.b.extent(0)?, self.a.extent(1)?], layer.weight.shape());
        ensure!(shapes: ours == theirs, "lora", "an adapter for a weight of {ours:?} does not fit one of {theirs:?}");
        Ok(())
    }
}
