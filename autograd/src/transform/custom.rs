//! Calls that are differentiated in a way of their own.

use std::sync::Arc;

use abaca_program::{CallKind, CustomRule, Mode, Primitive};

use super::{Arguments, Function, Traced, Transformed, apply, trace};
use crate::parameters::{check_alike, derivative_like};
use crate::{AnyTensor, Parameters, Recorded, Recorder, Result};

/// The transformation of [`checkpoint`].
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint;

/// The function that does what `function` does, but tapes only its arguments, and runs again in the
/// backward pass. Around each stretch of `√n` steps of a loop, it cuts the tape from `n` to `2√n` states.
///
/// The function is recorded, so it must branch and loop on values with `cond` and `while_loop`.
pub fn checkpoint<F: Function<Args>, Args: Arguments>(function: F) -> Transformed<Checkpoint, F, Args> {
    Transformed::new(Checkpoint, function)
}

#[diagnostic::do_not_recommend]
impl<F: Function<Args>, Args: Arguments> Function<Args> for Transformed<Checkpoint, F, Args> {
    type Output = F::Output;

    fn apply(&self, arguments: &Args) -> Result<F::Output> {
        let Traced { program: body, captured, result } =
            trace(arguments, |arguments| self.function.consume(arguments))?;
        apply(&Primitive::Call { body, kind: CallKind::Checkpoint }, captured, arguments.clone(), result)
    }
}

/// `function` with a forward rule of its own, from which reverse mode is derived.
///
/// `rule(argument, result, tangent)` returns the result's tangent, and must be linear in `tangent`. A rule
/// that branches on `tangent`, loops until it converges or hands it to a foreign kernel serves forward mode
/// only, and reverse mode is then an error. Both closures are recorded. Pass them whatever is to be differentiated: a derivative through a tensor that
/// they capture is an error.
///
/// ```
/// use abaca_autograd::{Tensor, custom_jvp, grad};
///
/// // Rounds, and lets the gradient straight through.
/// let quantise = custom_jvp(|x: &Tensor<f32>| Ok(x.round()), |_, _, tangent| Ok(tangent.clone()));
/// assert_eq!(grad(quantise).call(Tensor::scalar(0.3))?.item()?, 1.0);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
pub fn custom_jvp<P: Parameters, R: Parameters, F: Fn(&P) -> Result<R>>(
    function: F,
    rule: impl Fn(&P, &R, &P) -> Result<R>,
) -> impl Fn(&P) -> Result<R> {
    move |argument| {
        with_rule(Mode::Forward, argument, &function, &rule, |argument, result| {
            (argument.clone(), result.clone())
        })
    }
}

/// `function` with a reverse rule of its own, from which forward mode is derived.
///
/// `rule(argument, result, cotangent)` returns the argument's cotangent. Forward mode is an error unless it is
/// linear in `cotangent`. Otherwise it is as [`custom_jvp`].
pub fn custom_vjp<P: Parameters, R: Parameters, F: Fn(&P) -> Result<R>>(
    function: F,
    rule: impl Fn(&P, &R, &R) -> Result<P>,
) -> impl Fn(&P) -> Result<R> {
    move |argument| {
        with_rule(Mode::Reverse, argument, &function, &rule, |argument, result| {
            (result.clone(), argument.clone())
        })
    }
}

/// The tensors that have a derivative.
fn floats(value: &impl Parameters) -> Vec<AnyTensor> {
    value.tensors().into_iter().filter(|tensor| tensor.dtype().is_float()).collect()
}

/// `ends` gives values like the derivative that the rule takes, and like the one that it returns.
fn with_rule<P: Parameters, R: Parameters, From: Parameters, To: Parameters, F: Fn(&P) -> Result<R>>(
    mode: Mode,
    argument: &P,
    function: &F,
    rule: impl Fn(&P, &R, &From) -> Result<To>,
    ends: impl Fn(&P, &R) -> (From, To),
) -> Result<R> {
    let (name, mut recorder) = (std::any::type_name::<F>(), Recorder::default());
    let result = recorder.record_like(argument, |argument| function(&argument))?;
    let (from, to) = ends(argument, &result);
    recorder.record_like(
        &(argument.clone(), result.clone(), floats(&from)),
        |(argument, result, derivatives)| {
            let mut derivatives = derivatives.into_iter();
            let from = derivative_like(ends(&argument, &result).0, |_, _| derivatives.next());
            let derivative = rule(&argument, &result, &from)?;
            check_alike(name, "a value and the derivative that its rule returns", &to, &derivative)?;
            Ok(floats(&derivative))
        },
    )?;
    let Recorded { programs, captured } = recorder.finish()?;
    let rule =
        CustomRule { name: name.into(), mode, program: programs[1].clone(), constants: captured.len() };
    apply(
        &Primitive::Call { body: programs[0].clone(), kind: CallKind::Custom(Arc::new(rule)) },
        captured,
        argument.clone(),
        result,
    )
}
