//! Activations. Each is one fused pass, with the right derivative at its kinks and in its tails.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::fused::{Formula, formula, fused};
use super::{Float, Operand, Tensor};
use crate::error::OrPanic;
use crate::example::example;
use crate::{AnyTensor, Error, Op, Result};

#[derive(Clone, Copy)]
enum Activation {
    Relu,
    LeakyRelu(f64),
    Elu(f64),
    Silu,
    Gelu,
    GeluTanh,
    Softplus,
    LogSigmoid,
}

fn softplus<T: Float>(x: &Tensor<T>) -> Result<Tensor<T>> {
    Ok(x.maximum(0.0)? + (-x.abs()).exp().log1p())
}

fn activate(activation: Activation, x: &AnyTensor) -> Result<AnyTensor> {
    let call = |name, parameter: f64, body: Formula<'_>, tangent: Option<Formula<'_>>| {
        fused(name, &[parameter.to_bits()], &[x], body, tangent)
    };
    match activation {
        Activation::Relu => x.map(Op::Relu),
        Activation::LeakyRelu(slope) => {
            call("leaky_relu", slope, formula!(|x| x.greater(0.0)?.select(x, x * slope)?), None)
        }
        Activation::Elu(alpha) => {
            call("elu", alpha, formula!(|x| x.greater(0.0)?.select(x, x.expm1() * alpha)?), None)
        }
        Activation::Silu => call("silu", 0.0, formula!(|x| x * x.sigmoid()), None),
        Activation::Gelu => call("gelu", 0.0, formula!(|x| x * x.ndtr()), None),
        Activation::GeluTanh => {
            // `(1 + tanh u) / 2` is `sigmoid(2u)`, which does not cancel for a negative `u`.
            const SCALE: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            call(
                "gelu_tanh",
                0.0,
                formula!(|x| x * (x * (x * x * (0.044715 * SCALE) + SCALE)).sigmoid()),
                None,
            )
        }
        Activation::Softplus => {
            call("softplus", 0.0, formula!(|x| softplus(x)?), Some(formula!(|x, _, t| t * x.sigmoid())))
        }
        Activation::LogSigmoid => call(
            "log_sigmoid",
            0.0,
            formula!(|x| -softplus(&-x)?),
            Some(formula!(|x, _, t| t * (-x).sigmoid())),
        ),
    }
}

macro_rules! activations {
    ($(
        $(#[$doc:meta])+
        $name:ident($($parameter:ident)?) $activation:ident,
        $input:tt $arguments:tt $relation:tt $expected:tt;
    )*) => {
        impl<T: Float> Tensor<T> {$(
            $(#[$doc])+
            ///
            #[doc = example!($input.[$name $arguments] $relation $expected)]
            #[track_caller]
            pub fn $name(&self $(, $parameter: f64)?) -> Self {
                Self::wrap(activate(Activation::$activation $(($parameter))?, &self.any).or_panic())
            }
        )*}
    };
}

activations! {
    /// `max(x, 0)`. Its derivative at 0 is 0.
    relu() Relu,
        [-1.0, 2.0] () == [0.0, 2.0];
    /// `x` if it is positive, and otherwise `slope * x`.
    leaky_relu(slope) LeakyRelu,
        [-1.0, 2.0] (0.1) == [-0.1, 2.0];
    /// `x` if it is positive, and otherwise `alpha * (exp(x) - 1)`.
    elu(alpha) Elu,
        [-1.0, 2.0] (1.0) ~ [-0.6321, 2.0];
    /// `x * sigmoid(x)`.
    silu() Silu,
        [-1.0, 2.0] () ~ [-0.2689, 1.7616];
    /// `x` times the normal distribution's share below it.
    gelu() Gelu,
        [-1.0, 2.0] () ~ [-0.1587, 1.9545];
    /// The approximation of [`gelu`](Self::gelu) by `tanh`, which GPT-2 and JAX use.
    gelu_tanh() GeluTanh,
        [-1.0, 2.0] () ~ [-0.1588, 1.9546];
    /// `log(1 + exp(x))`, without overflow.
    softplus() Softplus,
        [0.0, 1000.0] () ~ [0.6931, 1000.0];
    /// `log(sigmoid(x))`, without overflow.
    #[doc(alias = "logsigmoid")]
    log_sigmoid() LogSigmoid,
        [-1000.0, 0.0] () ~ [-1000.0, -0.6931];
}

impl<T: Float> Tensor<T> {
    /// `log(exp(self) + exp(other))`, without overflow.
    ///
    /// ```
    /// # use abaca_autograd::Tensor;
    /// assert!(Tensor::from([0.0, 1000.0]).logaddexp(0.0)?.allclose(&Tensor::from([0.6931, 1000.0]), 0.0, 1e-4)?);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not broadcast.
    pub fn logaddexp(&self, other: impl Operand<T>) -> Result<Self> {
        logaddexp(&self.any, &other.operand(T::DTYPE)).map(Self::wrap)
    }
}

/// `x - y`, with 0 for equal infinities.
fn gap<T: Float>(x: &Tensor<T>, y: &Tensor<T>) -> Result<Tensor<T>> {
    (x.equal(y)? & x.is_infinite()).select(0.0, x - y)
}

fn logaddexp(x: &AnyTensor, y: &AnyTensor) -> Result<AnyTensor> {
    x.shape().broadcast(y.shape()).map_err(|error| Error::shapes("logaddexp", error))?;
    let tangent = formula!(|x, y, _, tx, ty| tx * gap(x, y)?.sigmoid() + ty * gap(y, x)?.sigmoid());
    fused(
        "logaddexp",
        &[],
        &[x, y],
        formula!(|x, y| x.maximum(y)? + (-gap(x, y)?.abs()).exp().log1p()),
        Some(tangent),
    )
}
