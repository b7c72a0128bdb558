//! Every primitive against finite differences, in both modes and to second order.

use abaca_autograd::{
    AnyTensor, Boundary, DType, Indices, Op, Result, Sliding, Tensor, Tensors, grad, hessian, s,
};
use abaca_program::lower::{self, SignedPadding};
use abaca_program::{Emit, List, Primitive};

use crate::oracle::{T, assert_near, check, check_at, noise};

#[test]
fn every_operation_on_floats() {
    for &op in Op::PLAIN.iter().filter(|op| op.result(&vec![DType::F64; op.arity()]) == Some(DType::F64)) {
        let x = if op == Op::Acosh { T::from([1.2, 2.3, 4.1]) } else { T::from([0.21, 0.43, 0.87]) };
        let operands = [x.reshape([1, 3]).unwrap(), T::from([[0.33], [1.62]]), T::from([[0.7]])];
        println!("{op}");
        check(&operands[..op.arity()], |xs| {
            Tensors
                .emit(&Primitive::Map(op), xs.iter().map(|x| x.as_any().clone()).collect::<List<_>>())?
                .remove(0)
                .typed()
        });
    }
}

#[test]
fn operations_on_negative_numbers_and_on_one_operand_twice() {
    for op in [Op::Abs, Op::Cbrt, Op::Lgamma, Op::Digamma, Op::Asinh, Op::Erfc] {
        check(&[T::from([-0.3, -2.6, 7.5])], |x| x[0].as_any().map(op)?.typed());
    }
    for op in [Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Max, Op::Pow] {
        check(&[T::from([0.3, 2.6])], |x| x[0].as_any().zip(op, x[0].as_any())?.typed());
    }
    check_at(&[&[2, 3], &[3], &[]], |x| x[0].greater(0.0)?.select(&x[1], &x[2]));
    check_at(&[&[4]], |x| Ok(x[0].powi(-3)? + x[0].powi(0)? + x[0].abs().pow(2.5)?));
}

#[test]
fn conversions_between_floats_pass_gradients() -> Result<()> {
    let gradient = grad(|x: &T| Ok(x.astype::<f32>().square().sum_all())).call(T::from([1.5, -2.0]))?;
    assert_near(&gradient, [3.0, -4.0]);
    Ok(())
}

#[test]
fn views() {
    check_at(&[&[3, 1]], |x| Ok(x[0].broadcast_to([2, 3, 4])?.sin()));
    check_at(&[&[2, 3, 4]], |x| Ok(x[0].transpose([2, 0, 1])?.reshape([8, -1])?.sin()));
    check_at(&[&[5, 7]], |x| Ok(x[0].slice(s![1..;2, 5..0;-2])?.sin()));
    check_at(&[&[9]], |x| Ok(x[0].slice(s![..3])? * x[0].slice(s![5..8])? * x[0].slice(s![2..5])?));
    check_at(&[&[4, 3]], |x| Ok(x[0].roll(1, 0)? * x[0].roll(-1, 1)?));
    check_at(&[&[65, 64]], |x| Ok(x[0].slice(s![3, 9..2;-3])?.sin() * x[0].slice(s![7..8])?.sum_all()));
}

#[test]
fn windows_that_overlap_touch_or_leave_gaps() {
    for (size, step, dilation) in
        [(3, 1, 1), (2, 2, 1), (2, 5, 2), (3, 2, 3), (18, 2, 1), (23, 9, 1), (30, 1, 1), (1, 3, 4)]
    {
        check_at(&[&[2, 23]], |x| {
            Ok(Tensors
                .one(Primitive::Windows { axis: 1, size, step, dilation }, &[x[0].as_any()])?
                .typed::<f64>()?
                .sin())
        });
    }
}

#[test]
fn joins_and_pads() {
    check_at(&[&[2, 3], &[2, 0], &[2, 1]], |x| {
        Ok(T::concatenate(&[&x[0], &x[1], &T::ones([2, 2]), &x[2], &x[0]], 1)?.sin())
    });
    let paddings =
        [SignedPadding { low: 1, high: -1, interior: 2 }, SignedPadding { low: 0, high: 2, interior: 0 }];
    check_at(&[&[3, 2], &[]], |x| {
        Ok(lower::pad(&mut Tensors, x[0].as_any(), Some(x[1].as_any()), &paddings)?.typed::<f64>()?.sin())
    });
    check_at(&[&[3]], |x| Ok(x[0].pad_with([(4, 2)], Boundary::Reflect)?.sin()));
}

#[test]
fn reductions() {
    for axes in [&[0][..], &[2, 0], &[0, 1, 2], &[]] {
        check_at(&[&[2, 3, 4]], |x| {
            Ok(x[0].sum(axes)? * x[0].prod(axes)? + x[0].max(axes)? * x[0].min(axes)?)
        });
        check_at(&[&[2, 3, 4]], |x| Ok(x[0].var(axes)? + x[0].logsumexp(axes)? + x[0].norm(axes)?));
    }
    check(&[T::from([[5.0, 0.0, 2.0], [0.0, 3.0, 0.0]])], |x| x[0].prod([1]));
    check_at(&[&[2, 0]], |x| Ok(x[0].sum([1])? + x[0].prod([1])?));
}

#[test]
fn cumulative_operations_and_sorts() {
    for len in [1, 2, 5, 6] {
        check_at(
            &[&[2, len]],
            |x| Ok(x[0].cumsum(1)? * x[0].cumprod(1)? + x[0].cummax(1)? * x[0].cummin(0)?),
        );
    }
    check(&[T::from([3.0, 0.0, 2.0, 0.0, 1.5])], |x| x[0].cumprod(0));
    check_at(&[&[3, 5]], |x| Ok(x[0].sort(0)?.narrow(1, 0, 2)? * x[0].top_k(2, 1)?.0));
}

#[test]
fn products() {
    let shapes: [[&[usize]; 2]; 6] = [
        [&[3, 4], &[4, 2]],
        [&[4], &[4, 2]],
        [&[3, 4], &[4]],
        [&[4], &[4]],
        [&[2, 1, 3, 2], &[2, 2, 2]],
        [&[3, 0], &[0, 2]],
    ];
    for shapes in shapes {
        check_at(&shapes, |x| Ok(x[0].matmul(&x[1])?.sin()));
    }
    check_at(&[&[2, 3, 4], &[4, 3, 2], &[2, 2]], |x| T::einsum("ijk,kjl,ll->li", x));
}

#[test]
fn convolutions_and_pools() {
    let options = [
        Sliding::new(),
        Sliding::new().same().stride([2, 1]),
        Sliding::new().padding_each_end([(3, 0), (0, 1)]).dilation([1, 2]).stride([3]),
    ];
    for sliding in &options {
        check_at(&[&[2, 2, 5, 4], &[3, 2, 2, 2]], |x| Ok(x[0].conv(&x[1], sliding)?.sin()));
    }
    check_at(&[&[1, 4, 5], &[6, 2, 3]], |x| x[0].conv(&x[1], &Sliding::new().groups(2)));
    check_at(&[&[1, 4, 3], &[4, 1, 2]], |x| {
        x[0].conv_transpose(&x[1], &Sliding::new().groups(2).stride([3]).padding([2]))
    });
    for sliding in &options[..2] {
        check_at(&[&[2, 5, 4]], |x| Ok(x[0].max_pool([2, 3], sliding)? * x[0].avg_pool([2, 3], sliding)?));
    }
}

#[test]
fn gathers() {
    let (rows, columns) = (Tensor::from([[2], [0], [2]]), Tensor::from([1, -1]));
    check_at(&[&[3, 4]], |x| Ok(x[0].get((&rows, &columns))?.sin()));
    check_at(&[&[3, 4]], |x| {
        Ok(x[0].get((&columns * 7).at().axis(1).clamp())? * x[0].get(columns.clone().at().axis(1).drop())?)
    });
    check_at(&[&[6, 2]], |x| Ok(x[0].dynamic_slice(5, 3, 0)?.sin()));
}

#[test]
fn scatters_with_repeated_and_dropped_indices() {
    type Write = fn(T, abaca_autograd::At, &T) -> Result<T>;
    let writes: [Write; 5] = [
        |x, i, u| x.set(i, u),
        |x, i, u| x.scatter_add(i, u),
        |x, i, u| x.scatter_mul(i, u),
        |x, i, u| x.scatter_min(i, u),
        |x, i, u| x.scatter_max(i, u),
    ];
    for (write, extent) in writes.into_iter().flat_map(|write| [(write, 3), (write, 30)]) {
        let at = Tensor::from([1, 99, 1, 0, 1]).at().axis(1);
        check_at(&[&[2, extent], &[2, 5]], |x| Ok(write(x[0].sin(), at.clone().drop(), &x[1])?.sin()));
        check_at(&[&[2, extent], &[]], |x| {
            Ok(write(x[0].sin(), Tensor::from([-1, extent as i32 - 1]).at().axis(1), &x[1])?.sin())
        });
    }
    check(&[noise(1, &[3]), T::from([0.0, 2.0, 0.0, 0.0, 3.0])], |x| {
        x[0].clone().scatter_mul(Tensor::from([0, 0, 1, 1, 1]), &x[1])
    });
    check_at(&[&[4, 5], &[2]], |x| Ok(x[0].clone().set_slice(s![1..3, ..;3], &x[1])?.sin()));
}

#[test]
fn fused_functions() {
    check_at(&[&[7]], |x| Ok(x[0].relu() * x[0].leaky_relu(0.1) + x[0].elu(1.5) * x[0].silu()));
    check_at(&[&[7]], |x| Ok(x[0].gelu() * x[0].gelu_tanh() + x[0].softplus() * x[0].log_sigmoid()));
    check_at(&[&[2, 3], &[3]], |x| Ok(x[0].softmax(0)? * x[0].log_softmax(1)? + x[0].logaddexp(&x[1])?));
    check_at(&[&[2, 3], &[3], &[3]], |x| {
        Ok(x[0].layer_norm(&x[1], &x[2], 1e-5)? + x[0].rms_norm(&x[1], 1e-5)?)
    });
    check(&[T::from([0.0]), T::from([0.0])], |x| Ok(x[0].logaddexp(&x[1])? + x[0].softplus() + x[1].silu()));
}

#[test]
fn ties_share_a_gradient_except_in_pooling() -> Result<()> {
    let x = T::from([1.0, 4.0, 4.0, 2.0]);
    assert_near(&grad(|x: &T| x.max_all()).call(&x)?, [0.0, 0.5, 0.5, 0.0]);
    assert_near(&grad(|x: &T| Ok(x.maximum(2.0)?.sum_all())).call(&x)?, [0.0, 1.0, 1.0, 0.5]);
    assert_near(&grad(|x: &T| Ok(x.cummax(0)?.sum_all())).call(&x)?, [1.0, 2.0, 1.0, 0.0]);
    assert_near(
        &grad(|x: &T| Ok(x.max_pool([4], &Sliding::new())?.sum_all())).call(&x)?,
        [0.0, 1.0, 0.0, 0.0],
    );
    assert_near(&grad(|x: &T| Ok(x.relu())).call(T::scalar(0.0))?, [0.0]);
    Ok(())
}

#[test]
fn powers_of_zero() -> Result<()> {
    let (dx, dy) =
        grad(|(x, y): &(T, T)| Ok(x.pow(y)?.sum_all())).call((T::zeros([3]), T::from([0.0, 1.0, 2.0])))?;
    assert_near(&dx, [0.0, 1.0, 0.0]);
    assert_near(&dy, [0.0; 3]);
    Ok(())
}

#[test]
fn a_stopped_gradient_is_stopped_at_every_order() -> Result<()> {
    let curvature = hessian(|x: &T| Ok(x * x * x.stop_gradient())).call(T::scalar(3.0))?;
    assert_near(&curvature, [6.0]);
    assert!(!AnyTensor::scalar(1.0).tracked().stop_gradient()?.is_tracked());
    Ok(())
}
