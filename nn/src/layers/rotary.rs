//! Rotary position embeddings.

use abaca_autograd::{Float, Integer, Parameters, Result, Tensor};

use crate::ensure;

/// Turns pairs of a query's or key's features by angles in proportion to its position, so that their products depend
/// on distance alone. Pair `i` turns by `position · base^(-2i / width)`, which is computed in `f64`.
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_nn::Rotary;
///
/// let x = Tensor::from([[1.0, 0.0], [1.0, 0.0]]);
/// let turned = Rotary::new(2, 10_000.0).forward(&x, &Tensor::from([0, 1]))?;
/// assert!(turned.allclose(&Tensor::from([[1.0, 0.0], [1f64.cos(), 1f64.sin()]]), 1e-12, 0.0)?);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Parameters)]
#[doc(alias = "RoPE")]
pub struct Rotary {
    /// How many of a head's first features turn. The others pass through.
    pub width: usize,
    /// The `rope_theta` of a model's configuration.
    pub base: f64,
    /// Whether a pair is two neighbours, as in GPT-J. By default it is features `i` and `i + width / 2`, as in Llama
    /// on Hugging Face.
    pub interleaved: bool,
}

impl Rotary {
    /// The embedding whose pairs are half its width apart.
    pub fn new(width: usize, base: f64) -> Self {
        Self { width, base, interleaved: false }
    }

    /// Turns `[…, len, features]` at `[len]` positions, or `[batch, heads, len, features]` at `[batch, len]`.
    ///
    /// # Errors
    /// If the width is odd or more than the features, the base is not positive, or the positions do not fit.
    pub fn forward<T: Float, I: Integer>(&self, x: &Tensor<T>, positions: &Tensor<I>) -> Result<Tensor<T>> {
        let (Self { width, base, interleaved }, shape) = (*self, x.shape());
        ensure!(
            width.is_multiple_of(2) && base > 0.0,
            "rotary",
            "{self:?} needs an even width and a positive base"
        );
        let fits = match (shape, positions.shape()) {
            (&[.., len, features], &[count]) => len == count && width <= features,
            (&[batch, _, len, features], &[rows, count]) => {
                (batch, len) == (rows, count) && width <= features
            }
            _ => false,
        };
        ensure!(
            shapes: fits,
            "rotary",
            "positions of shape {:?} and a width of {width} do not fit shape {shape:?}",
            positions.shape()
        );
        let (half, features) = (width / 2, x.extent(-1)?);
        let rates = (Tensor::<f64>::arange(half)? * Tensor::scalar(base).log() / -(half as f64)).exp();
        let positions = if positions.rank() == 2 { positions.expand_dims(1)? } else { positions.clone() };
        let angles = positions.astype::<f64>().expand_dims(-1)? * rates;
        let [cos, sin] = [angles.cos(), angles.sin()].map(|x| x.astype::<T::Working>());

        let (pairs, axis) = if interleaved { ([half, 2], -1) } else { ([2, half], -2) };
        let leading = &shape[..shape.len() - 1];
        let pairs = x.narrow(-1, 0, width)?.astype::<T::Working>().reshape([leading, &pairs].concat())?;
        let (a, b) = (pairs.narrow(axis, 0, 1)?.squeeze(axis)?, pairs.narrow(axis, 1, 1)?.squeeze(axis)?);
        let turned = Tensor::stack(&[&a * &cos - &b * &sin, b * cos + a * sin], axis)?;
        let turned = turned.reshape([leading, &[width]].concat())?.astype();
        if width == features {
            Ok(turned)
        } else {
            Tensor::concatenate(&[turned, x.narrow(-1, width, features - width)?], -1)
        }
    }
}
