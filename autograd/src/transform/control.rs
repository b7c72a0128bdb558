//! Branches and loops that depend on tensors.
//!
//! Each records its closures and is then one equation, so it works inside `compile`, `vmap` and `jvp`,
//! where Rust's own `if` and `while` cannot read a value. The closures may capture any tensor.

use std::ops::Range;

use abaca_program::{Emit, Primitive};
use abaca_scalar::{DType, Element, Op};

use super::batch::common_rows;
use super::{Traced, apply};
use crate::error::ensure;
use crate::parameters::{check_alike, refilled};
use crate::tensor::Integer;
use crate::{AnyTensor, Error, Parameters, Recorded, Recorder, Result, Tensor, Tensors};

/// `if condition { yes() } else { no() }`. The arm that is not taken does not run, raises no error and
/// adds nothing to a gradient.
///
/// ```
/// use abaca_autograd::{Tensor, cond};
///
/// let x = Tensor::scalar(-4.0).tracked();
/// let y = cond(&x.greater(0.0)?, || Ok(x.sqrt()), || Ok(-&x))?;
/// assert_eq!(y.backward()?.wrt(&x)?.item()?, -1.0);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// Those of the arms; or if `condition` is not one `bool`, or the arms return different types.
pub fn cond<R: Parameters>(
    condition: &Tensor<bool>,
    yes: impl FnOnce() -> Result<R>,
    no: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let mut recorder = Recorder::default();
    let results = vec![recorder.record_like(&(), |()| no())?, recorder.record_like(&(), |()| yes())?];
    branch("cond", condition, recorder, results)
}

/// `arm(index)`, for an index that is clamped into `0..count`.
///
/// # Errors
/// As for [`cond`], or if `count` is 0.
pub fn switch<I: Integer, R: Parameters>(
    index: &Tensor<I>,
    count: usize,
    mut arm: impl FnMut(usize) -> Result<R>,
) -> Result<R> {
    if count <= MOST_ARMS {
        return arms(index, count, &mut arm);
    }
    let mut index = index.as_any().clone();
    if index.dtype() == DType::U64 {
        index = index.into_zip(Op::Min, AnyTensor::scalar(count as u64))?;
    }
    tree_of_arms(&index.convert(DType::I64)?.typed()?.clip(0, count as i64 - 1)?, 0..count, &mut arm)
}

/// Each arm of a branch takes all that any of them captures, so more arms than this make a tree of branches.
const MOST_ARMS: usize = 32;

type Arm<'a, R> = &'a mut dyn FnMut(usize) -> Result<R>;

fn tree_of_arms<R: Parameters>(index: &Tensor<i64>, range: Range<usize>, arm: Arm<'_, R>) -> Result<R> {
    if range.len() == 1 {
        return arm(range.start);
    }
    let width = range.len().div_ceil(MOST_ARMS);
    arms(&((index - range.start as i64) / width as i64), range.len().div_ceil(width), &mut |part| {
        let start = range.start + part * width;
        tree_of_arms(index, start..range.end.min(start + width), arm)
    })
}

fn arms<I: Element, R: Parameters>(index: &Tensor<I>, count: usize, arm: Arm<'_, R>) -> Result<R> {
    let mut recorder = Recorder::default();
    let results =
        (0..count).map(|position| recorder.record_like(&(), |()| arm(position))).collect::<Result<_>>()?;
    branch("switch", index, recorder, results)
}

fn branch<I: Element, R: Parameters>(
    operation: &str,
    index: &Tensor<I>,
    recorder: Recorder,
    mut results: Vec<R>,
) -> Result<R> {
    ensure!(
        shapes: index.rank() == 0,
        operation,
        "the arm is picked by one element, not by shape {:?}",
        index.shape()
    );
    let last = results.pop().ok_or_else(|| Error::invalid(operation, "there must be an arm"))?;
    results.iter().try_for_each(|result| check_alike(operation, "the arms' results", result, &last))?;
    let Recorded { programs, captured } = recorder.finish()?;
    apply(&Primitive::Cond(programs.into()), vec![index.as_any().clone()], captured, last)
}

/// Replaces `state` by `body(state)` while `condition` holds. It is differentiable in both modes, however
/// many steps it takes.
///
/// ```
/// use abaca_autograd::{Tensor, while_loop};
///
/// let x = Tensor::scalar(3.0).tracked();
/// let y = while_loop(x.clone(), |y| y.less(100.0), |y| Ok(y * &x))?;
/// assert_eq!((y.item()?, y.backward()?.wrt(&x)?.item()?), (243.0, 405.0));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// Those of the closures; or if `condition` does not give one `bool`, or `body` changes the state's types.
pub fn while_loop<S: Parameters>(
    state: S,
    condition: impl FnOnce(&S) -> Result<Tensor<bool>>,
    body: impl FnOnce(S) -> Result<S>,
) -> Result<S> {
    let mut recorder = Recorder::repeating("while_loop");
    let _ = recorder.record_like(&state, |state| condition(&state))?;
    let next = recorder.record_like(&state, body)?;
    check_alike("while_loop", "the state before and after a step", &state, &next)?;
    let Recorded { programs, captured } = recorder.finish()?;
    let primitive = Primitive::While {
        condition: programs[0].clone(),
        body: programs[1].clone(),
        constants: captured.len(),
    };
    apply(&primitive, captured, state, next)
}

/// Calls `step(state, x)` on each row `x` of the tensors in `xs`. It returns the next state and a row of
/// output; the scan returns the last state and those rows stacked.
///
/// ```
/// use abaca_autograd::{Tensor, scan};
///
/// let (total, before) = scan(Tensor::scalar(0), &Tensor::from([1, 2, 3]), |sum, x| Ok((&sum + x, sum)))?;
/// assert_eq!((total.item()?, before.to_vec()?), (6, vec![0, 1, 3]));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// Those of `step`; or if it changes the state's types, or the tensors in `xs` differ in their rows.
pub fn scan<S: Parameters, X: Parameters, Y: Parameters>(
    state: S,
    xs: &X,
    step: impl FnOnce(S, X) -> Result<(S, Y)>,
) -> Result<(S, Y)> {
    scan_rows(state, xs, false, step)
}

/// [`scan`] from the last row to the first. Each row of output keeps the position of its row of `xs`.
///
/// # Errors
/// As for [`scan`].
pub fn scan_reverse<S: Parameters, X: Parameters, Y: Parameters>(
    state: S,
    xs: &X,
    step: impl FnOnce(S, X) -> Result<(S, Y)>,
) -> Result<(S, Y)> {
    scan_rows(state, xs, true, step)
}

/// Replaces `state` by `step(i, state)` for each `i` in `0..steps`.
///
/// # Errors
/// Those of `step`, or if it changes the state's types.
pub fn fori_loop<S: Parameters>(
    steps: usize,
    state: S,
    step: impl FnOnce(Tensor<i64>, S) -> Result<S>,
) -> Result<S> {
    let counted = |(i, state): (Tensor<i64>, S), ()| Ok(((&i + 1, step(i, state)?), ()));
    Ok(scanned((Tensor::scalar(0), state), &(), (), steps, false, counted)?.0.1)
}

fn scan_rows<S: Parameters, X: Parameters, Y: Parameters>(
    state: S,
    xs: &X,
    reverse: bool,
    step: impl FnOnce(S, X) -> Result<(S, Y)>,
) -> Result<(S, Y)> {
    let tensors = xs.tensors();
    let length = common_rows("scan", &tensors)?;
    scanned(state, xs, refilled(xs.clone(), like_rows(&tensors)?), length, reverse, step)
}

/// A tensor with the type of one row of each of these.
fn like_rows(tensors: &[AnyTensor]) -> Result<Vec<AnyTensor>> {
    tensors.iter().filter_map(|tensor| tensor.ty().row()).map(|row| Tensors.zeros(&row)).collect()
}

pub(crate) fn scanned<S: Parameters, X: Parameters, Y: Parameters>(
    state: S,
    xs: &X,
    row: X,
    length: usize,
    reverse: bool,
    step: impl FnOnce(S, X) -> Result<(S, Y)>,
) -> Result<(S, Y)> {
    let arguments = (state, row);
    let Traced { program: body, captured, result } =
        Recorder::repeating("scan").trace(&arguments, |(state, x)| step(state, x))?;
    check_alike("scan", "the state before and after a step", &arguments.0, &result.0)?;
    let primitive = Primitive::Scan {
        body,
        length,
        constants: captured.len(),
        carries: result.0.tensors().len(),
        reverse,
    };
    apply(&primitive, captured, (arguments.0, xs.clone()), result)
}
