//! The transformations, alone and inside each other.

use std::panic::{AssertUnwindSafe, catch_unwind};

use abaca_autograd::{
    Jaxpr, Parameters, Result, Tensor, check_gradient, checkpoint, compile, custom_jvp, custom_vjp, grad,
    hessian, hvp, jacobian, jvp, value_and_grad, vmap,
};

use crate::oracle::{T, assert_fails, assert_near, bits, check_at, noise};

#[test]
fn nested_derivatives_do_not_confuse_their_variables() -> Result<()> {
    let one = T::scalar(1.0);
    let reverse = |x: &T| Ok(x * grad(|y: &T| Ok(x + y)).call(x)?);
    let forward = |x: &T| Ok(x * jvp(|y| Ok(x + y), x, &one)?.1);
    for slope in [
        grad(reverse).call(&one)?,
        grad(forward).call(&one)?,
        jvp(reverse, &one, &one)?.1,
        jvp(forward, &one, &one)?.1,
    ] {
        assert_near(&slope, [1.0]);
    }
    assert_near(&grad(grad(grad(grad(|x: &T| x.powi(5))))).call(T::scalar(2.0))?, [240.0]);
    Ok(())
}

#[test]
fn a_gradient_can_be_part_of_a_tracked_loss() -> Result<()> {
    let w = T::scalar(3.0).tracked();
    let slope = grad(|x: &T| Ok((&w * x).square())).call(T::scalar(2.0))?;
    assert_near(&slope.backward()?.wrt(&w)?, [24.0]);
    assert!(!grad(|x: &T| Ok(x.sin())).call(T::scalar(2.0))?.is_tracked());
    Ok(())
}

#[test]
fn a_differentiated_function_may_read_values_and_return_more() -> Result<()> {
    let function = |x: &T| Ok((if x.item()? > 0.0 { x.square() } else { -x }, (x * 5.0, "note")));
    let ((value, (extra, note)), gradient) = value_and_grad(function).call(T::scalar(3.0))?;
    assert_eq!((value.item()?, extra.item()?, note, gradient.item()?), (9.0, 15.0, "note", 6.0));
    assert!(!extra.is_tracked());
    check_gradient(function, &T::scalar(3.0), 2)?;
    assert_fails(grad(|x: &T| Ok(x.sin())).call(T::ones([2])), &["grad", "f64[2]"]);
    Ok(())
}

#[test]
fn jacobians_and_hessians() -> Result<()> {
    let (a, x, v) = (noise(1, &[3, 2]), noise(2, &[2]), noise(3, &[2]));
    let (by_a, by_x) = jacobian(|(a, x): &(T, T)| a.matmul(x)).call((a.clone(), x.clone()))?;
    assert_near(&by_x, a.clone());
    assert_near(&by_a, T::eye(3)?.outer(&x)?);
    assert_eq!(by_a.shape(), [3, 3, 2]);
    let energy = |x: &T| Ok(a.matmul(x)?.square().sum_all() * 0.5);
    assert_near(&hessian(energy).call(&x)?, a.t().matmul(&a)?);
    assert_near(&hvp(energy, &x, &v)?, a.t().matmul(&a.matmul(&v)?)?);
    Ok(())
}

#[test]
fn vmap_takes_rows_from_any_axis_and_nests() -> Result<()> {
    let (a, b) = (noise(1, &[3, 4]), noise(2, &[4, 5]));
    let dot = |x: &T, y: &T| x.dot(y);
    let product = vmap(vmap(dot).in_axes([None, Some(-1)])).in_axes([Some(0), None]);
    assert_eq!(bits(&product.call(&a, &b)?), bits(&a.matmul(&b)?));
    assert_fails(vmap(dot).call(&a, &b), &["vmap", "[3, 4]", "[4, 5]"]);
    assert_fails(vmap(dot).in_axes([None]).call(&a, &b), &["vmap", "2 arguments"]);
    Ok(())
}

#[test]
fn vmap_batches_either_operand_alone() -> Result<()> {
    let rows = Tensor::from([[2, 0], [1, 1]]);
    type Indexed = fn(&T, &T, &Tensor<i32>) -> Result<T>;
    let functions: [Indexed; 6] = [
        |x, y, _| T::einsum("bij,bkj->bik", &[x, y]),
        |x, y, _| x.conv(y, &abaca_autograd::Sliding::new().same()),
        |x, y, _| x.pad([(1, 0), (0, 0), (0, 2)], y.sum_all()),
        |x, y, i| Ok(x.take(i, 1)? + y.take(i, -1)?.swapaxes(1, 2)?),
        |x, y, i| x.clone().scatter_add((1, i), y.get(0)?.get(0)?),
        |x, y, i| x.clone().set(abaca_autograd::Indices::at(i).axis(2), y.narrow(2, 0, 2)?),
    ];
    let (x, y) = (noise(1, &[2, 2, 3, 3]), noise(2, &[2, 2, 3, 3]));
    for (function, batched) in functions
        .into_iter()
        .flat_map(|function| (1..8).map(move |bits| (function, [1, 2, 4].map(|bit| bits & bit != 0))))
    {
        let pick = |position: usize, row: usize| if batched[position] { row } else { 0 };
        let alone = (0..2)
            .map(|row| function(&x.get(pick(0, row))?, &y.get(pick(1, row))?, &rows.get(pick(2, row))?))
            .collect::<Result<Vec<_>>>()?;
        let arguments = (
            if batched[0] { x.clone() } else { x.get(0)? },
            if batched[1] { y.clone() } else { y.get(0)? },
            if batched[2] { rows.clone() } else { rows.get(0)? },
        );
        let together = vmap(function).in_axes(batched.map(|batched| batched.then_some(0))).call(
            arguments.0,
            arguments.1,
            arguments.2,
        )?;
        assert_eq!(bits(&together.unstack(0)?), bits(&alone), "{batched:?}");
    }
    Ok(())
}

#[test]
fn custom_rules_serve_both_modes_at_any_order() {
    let forward = custom_jvp(
        |(x, y): &(T, T)| Ok(x.exp() * y),
        |(x, _), result, (tx, ty)| Ok(result * tx + x.exp() * ty),
    );
    let reverse = custom_vjp(
        |(x, y): &(T, T)| Ok(x.exp() * y),
        |(x, _), result, cotangent| Ok((cotangent * result, cotangent * x.exp())),
    );
    check_at(&[&[3], &[3]], |x| {
        Ok(forward(&(x[0].clone(), x[1].clone()))? * reverse(&(x[1].clone(), T::ones([3])))?)
    });
    check_at(&[&[3]], |x| checkpoint(|y: &T| reverse(&(y.sin(), x[0].clone()))).call(&x[0]));
}

#[test]
fn a_custom_rule_is_used_and_covers_only_its_argument() -> Result<()> {
    let clipped = custom_vjp(|x: &T| Ok(x.clone()), |_, _, cotangent| cotangent.clip(-1.0, 1.0));
    assert_near(&vmap(grad(|x: &T| Ok(clipped(x)?.square()))).call(T::from([0.25, 3.0]))?, [0.5, 1.0]);
    let captures = |w: &T| custom_jvp(|x: &T| Ok(x * w), |_, _, tangent| Ok(tangent * w))(&T::scalar(1.0));
    assert_fails(grad(captures).call(T::scalar(2.0)), &["captures"]);
    assert_fails(
        custom_vjp(|x: &T| Ok(x.sum_all()), |_, _, cotangent| Ok(cotangent.clone()))(&T::ones([2])),
        &["rule", "f64[2]"],
    );
    Ok(())
}

#[test]
fn compile_composes_and_keeps_the_bits() -> Result<()> {
    let (function, x) = (|x: &T| Ok((x.sin() * x).softmax(0)?.get(0)?.log()), noise(1, &[4]));
    let expected = bits(&hessian(function).call(&x)?);
    let compiled = compile(function);
    assert_eq!(bits(&hessian(&compiled).call(&x)?), expected);
    assert_eq!(bits(&compile(jacobian(compile(grad(&compiled)))).call(&x)?), expected);
    let inside = compile(|x: &T| {
        let x = x.clone().tracked();
        function(&x)?.backward()?.wrt(&x)
    });
    assert_eq!(bits(&inside.call(&x)?), bits(&grad(function).call(&x)?));
    Ok(())
}

#[test]
fn compile_keeps_a_bounded_number_of_plans() -> Result<()> {
    let total = compile(|x: &T| Ok(x.sum_all())).with_capacity(2);
    for len in [1, 2, 1, 3, 1, 2] {
        assert_near(&total.call(T::ones([len]))?, [len as f64]);
    }
    assert_eq!(total.misses(), 4);
    Ok(())
}

#[test]
fn compile_bakes_in_no_stale_value() {
    let w = T::scalar(1.0).tracked();
    assert_fails(compile(|x: &T| Ok(x * &w)).call(T::scalar(1.0)), &["compile", "tracked"]);
    assert_fails(compile(|x: &T| Ok(x * x.item()?)).call(T::scalar(1.0)), &["cond", "while_loop"]);
}

#[test]
fn threads_share_a_compiled_function_and_survive_its_panic() -> Result<()> {
    let double = compile(|x: &T| Ok(x + T::ones([2]) * x));
    assert!(catch_unwind(AssertUnwindSafe(|| double.call(T::ones([3])))).is_err());
    assert_near(&(T::ones([2]) + 1.0), [2.0, 2.0]);
    std::thread::scope(|scope| {
        for value in [1.0, 2.0, 3.0] {
            let double = &double;
            scope.spawn(move || {
                (0..20)
                    .for_each(|_| assert_near(&double.call(T::full([2], value)).unwrap(), [2.0 * value; 2]))
            });
        }
    });
    Ok(())
}

#[test]
fn a_repeated_tape_gives_the_bits_of_the_first() -> Result<()> {
    let (function, x) = (|x: &T| Ok((x.matmul(x)?.gelu() * x).mean_all()), noise(1, &[5, 5]));
    let first = bits(&grad(function).call(&x)?);
    assert!((0..3).all(|_| bits(&grad(function).call(&x).unwrap()) == first));
    Ok(())
}

#[test]
fn a_jaxpr_is_a_function_like_any_other() -> Result<()> {
    let relu = "{ lambda ; a:f64[]. let b:f64[] = custom_call[name=relu
        call_jaxpr={ lambda ; x:f64[]. let y:f64[] = max x 0.0:f64[] in (y,) }
        jvp_jaxpr={ lambda ; x:f64[] y:f64[] t:f64[]. let s:f64[] = sign y; u:f64[] = mul s t in (u,) }
    ] a in (b,) }";
    let slopes = |text: &str| {
        let function: Jaxpr = text.parse().unwrap();
        compile(vmap(grad(|x: &T| function.call(&x.tensors())))).call(T::from([-1.0, 0.0, 1.0]))
    };
    assert_near(&slopes(relu)?, [0.0, 0.0, 1.0]);
    assert_fails(slopes(&relu.replace("sign", "eig")), &["differentiate", "relu", "eig"]);
    Ok(())
}
