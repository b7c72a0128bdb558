//! One-line checks of a function against finite differences and the reference executor.

use std::fmt::Debug;

use abaca_autograd::compiler::Plan;
use abaca_autograd::{
    AnyTensor, Parameters, Recorder, Result, Rng, Tensor, Value, check_gradient, compile, eager, reference,
    value_and_grad, vmap,
};

pub type T = Tensor<f64>;

/// Seeded normal numbers, which differ with the shape and the seed.
pub fn noise(seed: u64, shape: &[usize]) -> T {
    Tensor::randn(&mut Rng::new(seed), shape)
}

/// Each tensor's type and bits, with one NaN for all.
pub fn bits(value: &impl Parameters) -> Vec<(String, Vec<u64>)> {
    let words = |tensor: &AnyTensor| {
        tensor.convert(abaca_autograd::DType::F64)?.typed::<f64>()?.bitcast::<u64>()?.to_vec()
    };
    value.tensors().iter().map(|tensor| (tensor.ty().to_string(), words(tensor).unwrap())).collect()
}

#[track_caller]
pub fn assert_near(found: &T, expected: impl Into<T>) {
    let expected = expected.into();
    assert!(
        found.size() == expected.size()
            && found.flatten().allclose(&expected.flatten(), 1e-12, 1e-12).unwrap(),
        "{found} is not {expected}"
    );
}

#[track_caller]
pub fn assert_fails<V: Debug>(result: Result<V>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "`{message}` lacks one of {words:?}");
}

/// A scalar that depends on each element with a weight of its own.
fn weighed(y: &T) -> Result<T> {
    Ok((y.flatten() * T::arange(y.size())?.cos()).sum_all())
}

/// The value and the gradient have the same bits from the tape, from `compile`, from each row of a
/// `vmap`, and from the program's derivative on all three executors.
pub fn same_bits(function: &dyn Fn(&Vec<T>) -> Result<T>, xs: &Vec<T>) -> Result<()> {
    let loss = |xs: &Vec<T>| weighed(&function(xs)?);
    let taped = value_and_grad(loss).call(xs)?;
    assert_eq!(bits(&compile(value_and_grad(loss)).call(xs)?), bits(&taped), "compiled");

    let mut recorder = Recorder::default();
    let _ = recorder.record_like(xs, |xs| loss(&xs))?;
    let recorded = recorder.finish()?;
    let wrt: Vec<_> = (recorded.captured.len()..).take(xs.len()).collect();
    let program = abaca_program::value_and_grad(&recorded.programs[0], &wrt)?;
    program.check()?;
    let arguments = recorded
        .captured
        .into_iter()
        .chain(xs.tensors())
        .map(AnyTensor::into_value)
        .collect::<Result<Vec<_>>>()?;
    let tensors = |values: Vec<Value>| values.into_iter().map(AnyTensor::from).collect::<Vec<_>>();
    assert_eq!(bits(&tensors(reference::run(&program, arguments.clone())?)), bits(&taped), "reference");
    assert_eq!(bits(&tensors(eager::run(&program, arguments.clone())?)), bits(&taped), "eager");
    assert_eq!(bits(&tensors(Plan::new(&program)?.run(arguments)?)), bits(&taped), "planned");

    let others: Vec<_> = xs.iter().map(|x| x * 0.9375).collect();
    let pairs =
        xs.iter().zip(&others).map(|(x, other)| T::stack(&[other, x], 0)).collect::<Result<Vec<_>>>()?;
    assert_eq!(
        bits(&vmap(function).call(&pairs)?.unstack(0)?),
        bits(&[function(&others)?, function(xs)?]),
        "batched"
    );
    let (values, gradients) = vmap(value_and_grad(loss)).call(&pairs)?;
    let rows = [values].iter().chain(&gradients).map(|rows| rows.get(1)).collect::<Result<Vec<_>>>()?;
    assert_eq!(bits(&rows), bits(&taped), "batched gradient");
    Ok(())
}

/// [`same_bits`], and both modes against finite differences to second order.
#[track_caller]
pub fn check(xs: &[T], function: impl Fn(&[T]) -> Result<T>) {
    let (function, xs) = (|xs: &Vec<T>| function(xs), xs.to_vec());
    check_gradient(function, &xs, 2).and_then(|()| same_bits(&function, &xs)).unwrap();
}

/// [`check`] at seeded arguments of these shapes.
#[track_caller]
pub fn check_at(shapes: &[&[usize]], function: impl Fn(&[T]) -> Result<T>) {
    check(&shapes.iter().zip(1..).map(|(shape, seed)| noise(seed, shape)).collect::<Vec<_>>(), function);
}
