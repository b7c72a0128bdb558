//! Faults that users have met in other array libraries.

use abaca_autograd::runtime::foreign;
use abaca_autograd::{
    Indices, Parameters, Result, Rng, Sliding, Tensor, Tensors, bf16, compile, cond, f16, grad, hessian, s,
    scan, value_and_grad,
};
use abaca_program::{ArrayType, Emit};

use crate::oracle::{T, assert_fails, assert_near, bits, noise};

type F = Tensor<f32>;

#[test]
fn long_sums_and_scatters_do_not_stall() -> Result<()> {
    assert_eq!(F::ones([20_000_000, 2]).contiguous()?.mean([0])?.to_vec()?, [1.0, 1.0]);
    assert_eq!(F::ones([20_000_000]).segment_sum(&Tensor::<u8>::zeros([20_000_000]), 1)?.to_vec()?, [2e7]);
    Ok(())
}

#[test]
fn narrow_types_accumulate_widely() -> Result<()> {
    assert_eq!(Tensor::from([200u8, 100]).sum_all().item()?, 300);
    assert_eq!(Tensor::<f16>::ones([100_000]).mean_all().item()?, f16::ONE);
    let ones = Tensor::<bf16>::ones([1000]);
    assert_eq!(ones.dot(&ones)?.item()?, bf16::from_f32(1000.0));
    assert_eq!(Tensor::<f16>::full([70_000], f16::MAX).var([0])?.item()?, f16::ZERO);
    Ok(())
}

#[test]
fn variance_does_not_cancel() -> Result<()> {
    assert_eq!(F::from([[100.0, -100.0]]).tile([1_000_000, 1])?.std([0])?.to_vec()?, [0.0, 0.0]);
    let normed = F::from([2000.0, 2001.0, 2002.0, 2003.0]).layer_norm(&F::ones([4]), &F::zeros([4]), 1e-5)?;
    assert!(normed.allclose(&F::from([-1.3416, -0.4472, 0.4472, 1.3416]), 0.0, 1e-4)?);
    Ok(())
}

#[test]
fn empty_axes() -> Result<()> {
    assert_eq!((F::ones([1]) + F::ones([0])).shape(), [0]);
    let (x, y) = (F::ones([3, 0]).tracked(), F::ones([0, 2]).tracked());
    let product = x.matmul(&y)?;
    assert_eq!(product, F::zeros([3, 2]));
    assert_eq!(product.sum_all().backward()?.wrt(&(x, y))?, (F::zeros([3, 0]), F::zeros([0, 2])));
    let empty = F::ones([2, 0]);
    assert_eq!((empty.sum([1])?, empty.prod([1])?), (F::zeros([2]), F::ones([2])));
    assert!(empty.mean([1])?.is_nan().all_true()?);
    assert_fails(empty.max([1]), &["max", "[2, 0]"]);
    assert_fails(empty.argmax(1), &["empty", "[2, 0]"]);
    assert_eq!(empty.softmax(1)?.shape(), [2, 0]);
    Ok(())
}

#[test]
fn a_view_gives_the_bits_of_its_copy() -> Result<()> {
    for side in [5, 150] {
        let whole = noise(1, &[2 * side, 2 * side]).astype::<f32>();
        let corner = whole.slice(s![1..=side, 2..side + 2])?;
        for view in [
            corner.t(),
            corner.flip([0, 1])?,
            whole.slice(s![..;2, 1..;2])?,
            corner.slice(s![3])?.broadcast_to([side, side])?,
            corner,
        ] {
            let results = |x: &F| -> Result<_> {
                let rows = Tensor::from([3, 0, 3]);
                let image = x.reshape([1, 1, side, side])?;
                let moved = [
                    x.get(&rows)?,
                    x.clone().scatter_add(&rows, x.get(1)?)?,
                    x.pad([(1, 0), (0, 2)], 7.0)?,
                    x.sort(0)?,
                    x.cumsum(0)?,
                ];
                let windowed = [
                    image.conv(&image.slice(s![.., .., ..3, ..3])?, &Sliding::new())?,
                    x.max_pool([2, 2], &Sliding::new())?,
                ];
                Ok(bits(&(
                    [x.exp() * x, x.sum([0])?, x.sum_all(), x.matmul(x)?, x.softmax(1)?],
                    moved,
                    windowed,
                    x.argmax(1)?,
                )))
            };
            assert_eq!(results(&view)?, results(&F::from_vec(view.to_vec()?, view.shape())?)?);
        }
    }
    Ok(())
}

#[test]
fn a_gradient_is_never_missing_in_silence() -> Result<()> {
    assert_near(&grad(|x: &T| x.softmax(0)?.get(0)).call(T::zeros([2]))?, [0.25, -0.25]);
    let scalar = vec![ArrayType::scalar(abaca_autograd::DType::F64)];
    let opaque = foreign("mystery", scalar.clone(), scalar, Ok);
    let through = |x: &T| Tensors.one(opaque.clone(), &[x.as_any()])?.typed::<f64>();
    assert_eq!(through(&T::scalar(2.0))?.item()?, 2.0);
    assert_fails(grad(through).call(T::scalar(2.0)), &["differentiate", "mystery"]);
    assert_fails(T::scalar(1.0).backward(), &["backward", "tracked"]);
    let x = T::scalar(1.0).tracked();
    assert_fails(x.sin().backward()?.wrt(&x.cos()), &["wrt", "tracked"]);
    assert_fails(x.sin().backward()?.wrt(&T::scalar(1.0)), &["wrt", "tracked"]);
    Ok(())
}

#[test]
fn zeros_in_products() -> Result<()> {
    let (product, running) = (|x: &T| Ok(x.prod_all()), |x: &T| Ok(x.cumprod(0)?.sum_all()));
    assert_near(&grad(product).call(T::from([5.0, 0.0, 2.0]))?, [0.0, 10.0, 0.0]);
    assert_near(
        &hessian(product).call(T::from([5.0, 0.0, 2.0]))?,
        [[0.0, 2.0, 0.0], [2.0, 0.0, 5.0], [0.0, 5.0, 0.0]],
    );
    assert_near(&grad(running).call(T::from([3.0, 0.0, 2.0]))?, [1.0, 9.0, 0.0]);
    assert_near(
        &hessian(running).call(T::from([3.0, 0.0, 2.0]))?,
        [[0.0, 3.0, 0.0], [3.0, 0.0, 3.0], [0.0, 3.0, 0.0]],
    );
    Ok(())
}

#[test]
fn the_untaken_side_adds_nothing() -> Result<()> {
    assert_eq!(grad(|x: &F| Ok(x.silu())).call(F::scalar(0.0))?.item()?, 0.5);
    assert_eq!(grad(|x: &F| Ok(x.elu(1.0))).call(F::scalar(100.0))?.item()?, 1.0);
    assert_eq!(
        grad(|x: &F| cond(&x.greater(0.0)?, || Ok(x.sqrt()), || Ok(-x))).call(F::scalar(-4.0))?.item()?,
        -1.0
    );
    Ok(())
}

#[test]
fn scatters() -> Result<()> {
    assert_eq!(F::zeros([2]).scatter_add(Tensor::from([1, 1, 1, 0]), 1.0)?.to_vec()?, [1.0, 3.0]);
    let written =
        |updates: &T| Ok(T::zeros([3]).set(Tensor::from([1, 1, 9, 0]).at().drop(), updates)?.sum_all());
    let (total, gradient) = value_and_grad(written).call(T::from([1.0, 2.0, 4.0, 8.0]))?;
    assert_near(&total, [10.0]);
    assert_near(&gradient, [0.0, 1.0, 0.0, 1.0]);
    Ok(())
}

#[test]
fn a_bad_index_is_an_error_unless_the_caller_chose() -> Result<()> {
    let x = Tensor::from([1, 2, 3, 4]);
    assert_fails(x.get(9), &["index 9", "extent 4"]);
    assert_fails(x.clone().set(9, 0), &["index 9", "extent 4"]);
    assert_fails(compile(|x: &Tensor<i32>| x.get(9)).call(&x), &["index 9", "extent 4"]);
    assert_eq!([x.get(9.at().clamp())?.item()?, x.get_or(9, -1)?.item()?, x.get(-1)?.item()?], [4, -1, 4]);
    Ok(())
}

#[test]
fn nan_and_infinity() -> Result<()> {
    assert_eq!(F::from([f32::NAN, 4.0, f32::NAN]).argmax(0)?.item()?, 0);
    assert_eq!(F::full([2], f32::NEG_INFINITY).logsumexp([0])?.item()?, f32::NEG_INFINITY);
    assert_eq!(F::full([], f32::NEG_INFINITY).logaddexp(f32::NEG_INFINITY)?.item()?, f32::NEG_INFINITY);
    Ok(())
}

#[test]
fn a_scan_keeps_its_operands_in_order() -> Result<()> {
    let matrices = Tensor::from([[[1, 1], [0, 1]], [[1, 0], [1, 1]], [[2, 0], [0, 1]]]);
    let (product, ()) = scan(Tensor::eye(2)?, &matrices, |product, next| Ok((product.matmul(&next)?, ())))?;
    assert_eq!(product, Tensor::from([[4, 1], [2, 1]]));
    let mut multiply =
        |_: &mut Tensors, p: Vec<abaca_autograd::AnyTensor>, q: Vec<abaca_autograd::AnyTensor>| {
            Ok(vec![p[0].clone().typed::<i32>()?.matmul(&q[0].clone().typed()?)?.into_any()])
        };
    let prefixes =
        abaca_program::lower::associative_scan(&mut Tensors, &matrices.tensors(), 0, &mut multiply)?;
    assert_eq!(prefixes[0].clone().typed()?.get(2)?, product);
    Ok(())
}

#[test]
fn bits_do_not_depend_on_position_or_batch() -> Result<()> {
    let alone = F::scalar(0.37).softplus().item()?;
    for len in [15, 16, 17, 100_003] {
        assert!(F::from(vec![0.37; len]).softplus().equal(alone)?.all_true()?);
    }
    let [w1, w2, x] = [[300, 40], [40, 10], [70, 300]].map(|shape| noise(1, &shape).astype::<f32>());
    let network = |x: &F| x.matmul(&w1)?.standardize([-1], 1e-5)?.gelu().matmul(&w2)?.log_softmax(-1);
    assert_eq!(bits(&network(&x)?.get(33)?), bits(&network(&x.get(33)?)?));
    Ok(())
}

#[test]
fn masked_padding_changes_no_value() -> Result<()> {
    let attend = |x: &F, len: usize| {
        let is_real = Tensor::<u64>::arange(x.extent(0)?)?.less(len as u64)?;
        is_real.select(x.matmul(&x.t())?, f32::NEG_INFINITY)?.softmax(-1)?.matmul(x)?.narrow(0, 0, len)
    };
    for (len, padding) in [(5, 3), (37, 300)] {
        let x = noise(1, &[len, 8]).astype::<f32>();
        assert_eq!(attend(&x.pad([(0, padding), (0, 0)], 0.0)?, len)?, attend(&x, len)?);
    }
    Ok(())
}

#[test]
fn the_order_of_recording_changes_no_bit() -> Result<()> {
    use rayon::prelude::*;

    let loss = |w: &F, in_parallel: &bool| {
        let term = |i: u8| (w * f32::from(i)).sin().sum_all();
        let terms: Vec<_> = if *in_parallel {
            (0..200).into_par_iter().map(term).collect()
        } else {
            (0..200).map(term).collect()
        };
        Ok(terms.iter().fold(F::scalar(0.0), |sum, term| sum + term))
    };
    let w = noise(1, &[9]).astype::<f32>();
    let expected = bits(&grad(loss).call(&w, false)?);
    for _ in 0..3 {
        assert_eq!(bits(&grad(loss).call(&w, true)?), expected);
    }
    assert_eq!(bits(&compile(grad(loss)).call(&w, true)?), expected);
    Ok(())
}

#[derive(Clone, Parameters)]
struct Training {
    weights: F,
    moments: [F; 2],
    steps: F,
    rng: Rng,
}

fn adam_with_dropout(state: &Training, x: &F) -> Result<Training> {
    let mut rng = state.rng.clone();
    let kept = rng.bernoulli(0.5, x.shape())?.select(x * 2.0, 0.0)?;
    let gradient = grad(|w: &F| Ok(kept.matmul(w)?.tanh().square().mean_all())).call(&state.weights)?;
    let steps = &state.steps + 1.0;
    let moments =
        [&state.moments[0] * 0.9 + &gradient * 0.1, &state.moments[1] * 0.999 + gradient.square() * 0.001];
    let corrected = |moment: &F, decay: f32| F::scalar(decay).pow(&steps).map(|power| moment / (1.0 - power));
    let weights =
        &state.weights - 0.01 * corrected(&moments[0], 0.9)? / (corrected(&moments[1], 0.999)?.sqrt() + 1e-8);
    Ok(Training { weights, moments, steps, rng })
}

fn training() -> (Training, F) {
    let [weights, x] = [[6, 3], [4, 6]].map(|shape| noise(1, &shape).astype());
    (
        Training {
            moments: [weights.zeros_like(), weights.zeros_like()],
            weights,
            steps: F::scalar(0.0),
            rng: Rng::new(3),
        },
        x,
    )
}

#[test]
fn a_compiled_step_freezes_no_state() -> Result<()> {
    let ((mut eager, x), step) = (training(), compile(adam_with_dropout));
    let mut compiled = eager.clone();
    for _ in 0..3 {
        (eager, compiled) = (adam_with_dropout(&eager, &x)?, step.call(compiled, &x)?);
        assert_eq!(bits(&compiled), bits(&eager));
    }
    assert_eq!(step.misses(), 1);
    Ok(())
}

#[test]
fn too_large_is_an_error() {
    assert_fails(F::try_full([1 << 32, 1 << 32], 0.0), &["too many elements"]);
    let huge = F::ones([1 << 28, 1 << 28]);
    assert_fails(huge.contiguous(), &["cannot allocate"]);
    assert_fails(huge.to_vec(), &["cannot allocate"]);
    assert_fails(F::arange(1 << 58), &["cannot allocate"]);
    assert_fails(Rng::new(0).normal::<f32>([1 << 58]), &["cannot allocate"]);
    assert_fails(huge.tile([1 << 28, 1]), &["too many elements"]);
}

#[test]
fn a_long_tape_overflows_no_stack() -> Result<()> {
    let x = T::scalar(1.0).tracked();
    let chain = || (0..200_000).fold(x.clone(), |y, _| &y + 1e-6 * &y);
    drop(chain());
    assert!((chain().backward()?.wrt(&x)?.item()? - 1.2214).abs() < 1e-4);
    Ok(())
}
