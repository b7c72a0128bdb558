//! Programs that once gave a plausible wrong number, with the right number or an error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abaca_autograd::combinators::foreign;
use abaca_autograd::parameters::check_no_hidden_tensor;
use abaca_autograd::{
    AnyTensor, Indices, Maybe, Parameters, Result, Sliding, Tensor, compile, custom_jvp, custom_vjp, f16,
    fori_loop, grad, jacobian, jvp, vjp, while_loop,
};

use crate::oracle::{T, assert_fails, assert_near};

/// Solves `x = x / 2 + b` by iterating until nothing changes.
fn solve(b: &T) -> Result<T> {
    while_loop(T::scalar(0.0), |x| (x / 2.0 + b - x).abs().greater(1e-14), |x| Ok(x / 2.0 + b))
}

#[test]
fn a_custom_rule_that_iterates_is_run_and_its_other_mode_refused() -> Result<()> {
    let doubled = |b: &T| foreign("double", b, b, |b| Ok(b * 2.0));
    let normalised = |b: &T| Ok(b / b.abs() * 2.0 * b.abs());
    let (b, one) = (T::scalar(3.0), T::scalar(1.0));
    for linear in [&solve as &dyn Fn(&T) -> Result<T>, &doubled, &normalised] {
        let forward = custom_jvp(solve, |_, _, tangent| linear(tangent));
        assert_near(&jvp(&forward, &b, &one)?.1, [2.0]);
        assert_fails(grad(&forward).call(&b), &["linear", "reverse rule"]);
        let reverse = custom_vjp(solve, |_, _, cotangent| linear(cotangent));
        assert_near(&grad(&reverse).call(&b)?, [2.0]);
        assert_fails(jvp(&reverse, &b, &one), &["linear", "forward rule"]);
    }
    let fixed = custom_jvp(solve, |_, _, t| fori_loop(60, T::scalar(0.0), |_, x| Ok(x / 2.0 + t)));
    assert_near(&grad(&fixed).call(&b)?, [2.0]);
    assert_near(&jvp(custom_jvp(solve, |_, _, t| Ok(t + 1.0)), &b, &one)?.1, [2.0]);
    Ok(())
}

#[test]
fn a_tape_that_grad_cannot_see_through_is_an_error() -> Result<()> {
    let penalty = |w: &T| {
        let x = T::scalar(3.0).tracked();
        Ok(((w * &x * &x).backward()?.wrt(&x)? - 1.0).square())
    };
    assert_fails(grad(penalty).call(T::scalar(1.0)), &["enclosing `grad`"]);
    assert_fails(compile(grad(penalty)).call(T::scalar(1.0)), &["enclosing `grad`"]);
    let nested = |w: &T| Ok((grad(|x: &T| Ok(w * x * x)).call(T::scalar(3.0))? - 1.0).square());
    assert_near(&grad(nested).call(T::scalar(1.0))?, [60.0]);
    Ok(())
}

#[test]
fn a_derivative_by_plain_numbers_is_an_error() {
    let squares = |a: &Vec<f64>| Ok(Tensor::from_vec(a.clone(), [2])?.square().sum_all());
    let (numbers, words) = (vec![1.0, 2.0], ["only tensors of floats"]);
    assert_fails(grad(squares).call(&numbers), &words);
    assert_fails(jacobian(squares).call(&numbers), &words);
    assert_fails(vjp(squares, &numbers), &words);
    assert_fails(jvp(squares, &numbers, &numbers), &words);
    assert_fails(grad(|(x, a): &(T, f64)| Ok(x * *a)).call((T::scalar(1.0), 2.0)), &words);
    assert_fails(grad(|n: &Tensor<i32>| Ok(n.astype::<f64>())).call(Tensor::scalar(1)), &words);
}

#[test]
fn a_sums_derivative_keeps_its_arm() -> Result<()> {
    let read = |m: &Maybe<T>| m.unwrap_or(T::scalar(0.0));
    let (triple, two) = (|m: &Maybe<T>| Ok(read(m)? * 3.0), Maybe::right(&(), T::scalar(2.0)));
    assert_near(&read(&grad(triple).call(&two)?)?, [3.0]);
    let wrapped = |x: &T| Maybe::when(&x.greater(0.0)?, || Ok(x * x));
    assert_near(&read(&jvp(wrapped, &T::scalar(2.0), &T::scalar(1.0))?.1)?, [4.0]);
    let with_rule = custom_vjp(wrapped, |x, _, cotangent| Ok(read(cotangent)? * x * 2.0));
    assert_near(&grad(|x: &T| triple(&with_rule(x)?)).call(T::scalar(2.0))?, [12.0]);
    let from_sum = custom_jvp(triple, |_, _, tangent| triple(tangent));
    assert_near(&read(&grad(from_sum).call(&two)?)?, [3.0]);
    Ok(())
}

#[derive(Clone, Parameters)]
struct Model {
    w: T,
    any: AnyTensor,
    #[abaca(constant)]
    table: Vec<T>,
}

#[test]
fn a_weight_keeps_its_role() -> Result<()> {
    let mut model = Model { w: T::ones([2]), any: T::ones([3]).into_any(), table: vec![T::ones([5])] };
    assert_eq!((model.parameter_count(), model.named_tensors()[2].0.as_str()), (5, "table.0"));
    model.freeze(|_| true);
    let updates: [fn(&T) -> Result<T>; 5] = [
        |w| Ok(w + 0.5),
        |w| Ok(0.9 * w + T::ones([2])),
        |w| w.clip(0.0, 1.0),
        |w| w.clone().set(0, 2.0),
        |w| Ok(w.relu()),
    ];
    for update in updates {
        model.w = update(&model.w)?;
        model = compile(|model: &Model| Ok(Model { w: update(&model.w)?, ..model.clone() })).call(model)?;
        assert_eq!(model.parameter_count(), 0);
    }
    // What is computed from a frozen weight is differentiated like anything else.
    assert_near(&grad(|h: &T| Ok(h.sum_all())).call(&model.w * T::ones([2]))?, [1.0, 1.0]);
    Ok(())
}

#[test]
fn a_tensor_that_a_constant_hides_is_found() {
    #[derive(Clone, PartialEq)]
    struct Opaque(T);
    #[derive(Clone, Parameters)]
    struct Holder(#[abaca(constant)] Option<Opaque>);
    assert_fails(check_no_hidden_tensor(&Holder(Some(Opaque(T::ones([1]))))), &["`0` holds a tensor"]);
    assert_eq!(check_no_hidden_tensor(&Holder(None)), Ok(()));
}

#[test]
fn each_zero_in_a_constant_gets_its_own_plan() -> Result<()> {
    #[derive(Clone, Debug, PartialEq)]
    struct Opaque(f64);
    #[derive(Clone, Parameters)]
    struct Settings<G>(#[abaca(constant)] f64, #[abaca(constant)] Opaque, #[abaca(constant)] G);
    let signs = compile(|s: &Settings<f64>, x: &T| T::stack(&[x / s.0, x / s.1.0, x / s.2], 0));
    for zeros in [[0.0, 0.0, 0.0], [-0.0, 0.0, 0.0], [0.0, -0.0, 0.0], [0.0, 0.0, -0.0]] {
        let found = signs.call(Settings(zeros[0], Opaque(zeros[1]), zeros[2]), T::scalar(1.0))?;
        assert_eq!(found.to_vec()?, zeros.map(f64::recip));
    }
    Ok(())
}

#[test]
fn a_number_beside_a_half_is_not_rounded_first() -> Result<()> {
    let thousand = Tensor::scalar(f16::from_f32(1000.0));
    let mut assigned = thousand.clone();
    assigned /= 1e5;
    let compiled = compile(|x: &Tensor<f16>| Ok(x / 1e5)).call(&thousand)?;
    for quotient in [&thousand / 1e5, assigned, compiled] {
        assert_eq!(quotient.item()?, f16::from_f32(0.01));
    }
    assert_eq!((1e5 / &thousand).item()?, f16::from_f32(100.0));
    assert!(Tensor::scalar(f16::INFINITY).greater(1e5)?.item()?);
    assert!(Tensor::scalar(f16::from_f32(0.1)).equal(0.1)?.item()?);
    Ok(())
}

#[test]
fn a_negative_position_wraps_only_where_that_is_documented() -> Result<()> {
    let x = Tensor::from([1, 2, 3]);
    assert_fails(Tensor::from([5, 7]).segment_sum(&Tensor::from([0, -1]), 2), &["index -1"]);
    assert_fails(x.delay().backpermute([3], |[i]| Ok([i - 1]))?.compute(), &["index -1"]);
    let to_last = |_: [Tensor<i64>; 1]| Ok(Maybe::right(&(), [Tensor::scalar(-1i64)]));
    assert_fails(x.delay().permute(&x, to_last, |old, new| Ok(old + new)), &["index -1"]);

    let places = Tensor::from([-1, -4, 3]);
    assert_eq!(x.get((&places).at().clamp())?.to_vec()?, [1, 1, 3]);
    assert_eq!(x.get((&places).at().wrap().clamp())?.to_vec()?, [3, 1, 3]);
    assert_eq!(x.get_or((&places).at().wrap(), 9)?.to_vec()?, [3, 9, 9]);
    assert_eq!(x.clone().set((&places).at().wrap().drop(), 0)?.to_vec()?, [1, 2, 0]);
    assert_eq!(x.dynamic_slice((-2).at().wrap(), 2, 0)?.to_vec()?, [2, 3]);
    assert_eq!(x.reshape([1, 3])?.get((0, 7.at().clamp()))?.item()?, 3);
    Ok(())
}

#[test]
fn an_assignment_that_does_not_fit_fails_and_keeps_its_target() -> Result<()> {
    for shape in [&[2, 3][..], &[4], &[1, 3]] {
        let mut y = T::arange(3)?.exp();
        let before = y.to_vec()?;
        assert!(catch_unwind(AssertUnwindSafe(|| y += T::ones(shape))).is_err());
        assert_eq!(y.to_vec()?, before);
    }
    Ok(())
}

#[test]
fn sizes_that_make_no_sense_are_errors() -> Result<()> {
    let (x, sliding) = (T::ones([1, 1, 3]), Sliding::new());
    assert_fails(x.conv(&T::ones([1, 1, 4]), &sliding), &["window of 4"]);
    assert_fails(x.conv(&T::ones([1, 1, 2]), &sliding.clone().dilation([3])), &["window of 4"]);
    assert_fails(x.conv_transpose(&T::ones([1, 1, 1]), &sliding.clone().padding([2])), &["does not fit"]);
    assert_fails(x.max_pool([4], &sliding), &["window of 4"]);
    assert_fails(T::zeros([1 << 44]).unstack(0), &["unstack", "rows"]);
    Ok(())
}
