//! What models lean on, against plain loops: grouped and transposed convolutions, narrow weights, `top_k` and `einsum`.

use abaca_autograd::{Result, Rng, Sliding, Tensor, bf16, compile, value_and_grad};

use crate::oracle::{T, assert_near, bits, noise};

/// Small integers, whose sums are exact in any order.
fn whole(seed: u64, shape: &[usize]) -> T {
    (noise(seed, shape) * 2.0).floor()
}

/// A convolution along one axis, or its transpose, as a list of `[result, input, kernel]` positions that it multiplies.
fn terms(
    x: &[usize],
    kernel: &[usize],
    y: &[usize],
    [step, dilation, low, groups]: [usize; 4],
) -> Vec<[usize; 3]> {
    let mut terms = Vec::new();
    for (position, number) in
        (0..y.iter().product()).flat_map(|i| (0..kernel[1] * kernel[2]).map(move |j| (i, j)))
    {
        let (image, feature, place) = (position / y[2] / y[1], position / y[2] % y[1], position % y[2]);
        let channel = feature / (y[1] / groups) * kernel[1] + number / kernel[2];
        if let Some(read) =
            (place * step + number % kernel[2] * dilation).checked_sub(low).filter(|&read| read < x[2])
        {
            terms.push([
                position,
                (image * x[1] + channel) * x[2] + read,
                feature * kernel[1] * kernel[2] + number,
            ]);
        }
    }
    terms
}

#[test]
fn convolutions_and_their_transposes_are_exact_at_every_stride() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for seed in 0..150 {
        let [step, dilation, size, channels, features] = [5, 3, 6, 2, 3].map(|most| random.usize(1..=most));
        let (low, groups) = (random.usize(0..7), [1, 2, 5, 19][random.usize(..4)]);
        let len = (size - 1) * dilation + 1 + random.usize(0..9) + if seed % 3 == 0 { 150 } else { 0 };
        let sliding = Sliding::new().stride([step]).dilation([dilation]).padding([low]).groups(groups);
        let (x, kernel) = (
            whole(seed, &[2, groups * channels, len]),
            whole(seed + 1, &[groups * features, channels, size]),
        );
        let y = whole(seed + 2, x.conv(&kernel, &sliding)?.shape());
        let terms = terms(x.shape(), kernel.shape(), y.shape(), [step, dilation, low, groups]);
        let elements = [y.to_vec()?, x.to_vec()?, kernel.to_vec()?];
        let [of_y, of_x, of_kernel] = [(0, &y), (1, &x), (2, &kernel)].map(|(which, like)| {
            let (mut sums, [a, b]) = (vec![0.0; like.size()], [(which + 1) % 3, (which + 2) % 3]);
            terms.iter().for_each(|term| sums[term[which]] += elements[a][term[a]] * elements[b][term[b]]);
            T::from(sums).reshape(like.shape()).unwrap()
        });
        assert_eq!(x.conv(&kernel, &sliding)?, of_y);
        let form = |(x, kernel): &(T, T), y: &T| Ok((x.conv(kernel, &sliding)? * y).sum_all());
        let pair = (x.clone(), kernel.clone());
        assert_eq!(compile(value_and_grad(form)).call(&pair, &y)?.1, (of_x.clone(), of_kernel.clone()));
        // The input's gradient is a transposed convolution, whose own gradients are the other two sums.
        let transposed = |(y, kernel): &(T, T)| {
            let gradient = value_and_grad(form).call((x.clone(), kernel.clone()), y)?.1.0;
            assert_eq!(gradient.shape(), of_x.shape());
            Ok((gradient * &x).sum_all())
        };
        assert_eq!(value_and_grad(transposed).call((y, kernel))?.1, (of_y, of_kernel), "{sliding:?}");
    }
    Ok(())
}

#[test]
fn a_depthwise_convolution_has_the_bits_of_each_channel_alone() -> Result<()> {
    let (planes, kernel) = (noise(1, &[3, 20, 17, 21]), noise(2, &[20, 1, 3, 5]));
    let pixels = planes.transpose([0, 2, 3, 1])?.contiguous()?.transpose([0, 3, 1, 2])?;
    for sliding in [
        Sliding::new().same(),
        Sliding::new().stride([2, 2]).padding([1, 4]),
        Sliding::new().dilation([3, 2]),
    ] {
        let loss = |sliding: &Sliding, (x, kernel): &(T, T)| {
            let y = x.conv(kernel, sliding)?;
            Result::<_>::Ok((y.sin().sum_all(), y))
        };
        let with_gradients = |sliding: &Sliding, pair: &(T, T)| {
            let (x, kernel) = value_and_grad(|pair: &(T, T)| Ok(loss(sliding, pair)?.0)).call(pair)?.1;
            Ok([loss(sliding, pair)?.1, x, kernel.swapaxes(0, 1)?])
        };
        let alone = |channel| {
            with_gradients(&sliding, &(planes.narrow(1, channel, 1)?, kernel.narrow(0, channel, 1)?))
        };
        let alone = (0..20).map(alone).collect::<Result<Vec<_>>>()?;
        let expected = [0, 1, 2]
            .map(|part| T::concatenate(&Vec::from_iter(alone.iter().map(|own| &own[part])), 1).unwrap());
        let grouped = sliding.clone().groups(20);
        for pair in [&planes, &pixels].map(|x| (x.clone(), kernel.clone())) {
            let compiled = compile(|pair: &(T, T)| with_gradients(&grouped, pair));
            assert_eq!(bits(&with_gradients(&grouped, &pair)?), bits(&expected));
            assert_eq!(bits(&compiled.call(&pair)?), bits(&expected));
            assert!(compiled.explain(&(pair,))?.contains("= depthwise"));
        }
    }
    Ok(())
}

#[test]
fn a_transposed_convolution_multiplies_no_inserted_zero() -> Result<()> {
    let (x, kernel) = (T::ones([1, 1, 2, 2]), T::from([f64::INFINITY, 1.0, 2.0, 3.0]).reshape([1, 1, 2, 2])?);
    let y = x.conv_transpose(&kernel, &Sliding::new().stride([2]))?;
    assert_eq!(y, kernel.tile([1, 1, 2, 2])?);
    Ok(())
}

#[test]
fn compiled_products_read_narrow_weights_with_the_bits_of_their_conversion() -> Result<()> {
    type F = Tensor<f32>;
    let rng = &mut Rng::new(3);
    let (weights, factors) = (F::randn(rng, [300, 8, 32]) * 30.0, F::randn(rng, [300, 8, 1]));
    let stored = (weights.astype::<bf16>(), weights.astype::<i8>(), factors);
    let layers = |(halves, bytes, factors): &(Tensor<bf16>, Tensor<i8>, F), x: &F| {
        let [first, second] =
            [halves.astype(), bytes.astype::<f32>() * factors].map(|w| w.reshape([300, 256]));
        let (first, second) = (first?, second?);
        Ok([x.matmul(&first.t())?.matmul(&first)?, second.matmul(&x.t())?.t().matmul(&second)?])
    };
    for rows in [1, 5, 120] {
        let (x, compiled) = (F::randn(rng, [rows, 256]), compile(layers));
        assert_eq!(bits(&compiled.call(&stored, &x)?), bits(&layers(&stored, &x)?));
        let plan = compiled.explain(&(stored.clone(), x))?;
        let peak = plan
            .rsplit("peak memory: ")
            .next()
            .and_then(|rest| rest.split(' ').next()?.parse::<usize>().ok());
        assert!(rows > 5 || peak < Some(weights.size()), "{plan}");
    }
    Ok(())
}

#[test]
fn top_k_of_a_long_axis_is_the_head_of_a_stable_sort() -> Result<()> {
    for (len, k) in [(5000, 1), (5003, 7), (70_001, 10)] {
        let x = whole(len as u64, &[len, 2]);
        let x = x.equal(6.0)?.select(f64::NAN, &x)?;
        let (values, positions) = x.top_k(k, 0)?;
        let (all_values, all_positions) = x.top_k(len, 0)?;
        assert_eq!(
            bits(&(values, positions)),
            bits(&(all_values.narrow(0, 0, k)?, all_positions.narrow(0, 0, k)?))
        );
    }
    Ok(())
}

#[test]
fn einsum_multiplies_the_cheapest_pair_first() -> Result<()> {
    let (a, b, v) = (noise(1, &[4, 5]), noise(2, &[5, 6]), noise(3, &[6]));
    assert_eq!(T::einsum("ij,jk,k->i", &[&a, &b, &v])?, a.matmul(&b.matmul(&v)?)?);
    let (x, y) = (noise(4, &[3, 4, 1]), noise(5, &[3, 1, 5]));
    assert_eq!(T::einsum("bik,bkj->bij", &[&x, &y])?, &x * &y);
    assert_near(&T::einsum("ij,j->i", &[&a, &T::from([2.0])])?, a.sum(1)? * 2.0);
    Ok(())
}

#[test]
fn a_pool_of_channels_last_images_transposes_nothing() -> Result<()> {
    let last = noise(1, &[2, 21, 20, 16]);
    let pool = |x: &T| x.max_pool([3, 3], &Sliding::new().stride([2]).padding([1]));
    let (x, of_last) =
        (last.transpose([0, 3, 1, 2])?, |x: &T| pool(&x.transpose([0, 3, 1, 2])?)?.transpose([0, 2, 3, 1]));
    assert!(!compile(of_last).explain(&(last.clone(),))?.contains("copy"));
    let loss = value_and_grad(|x: &T| Ok(pool(x)?.sin().sum_all()));
    let expected = bits(&loss.call(x.contiguous()?)?);
    assert_eq!(bits(&loss.call(&x)?), expected);
    assert_eq!(bits(&compile(|last: &T| loss.call(last.transpose([0, 3, 1, 2])?)).call(&last)?), expected);
    Ok(())
}

#[test]
fn a_step_on_a_large_kernel_has_the_eager_bits() -> Result<()> {
    let x = noise(1, &[1, 64, 6, 5]);
    let loss = value_and_grad(|kernel: &T| Ok(x.conv(kernel, &Sliding::new().padding([1]))?.sin().sum_all()));
    let step = |kernel: &T| Ok(kernel * 0.5 - loss.call(kernel)?.1);
    let kernel = noise(2, &[96, 64, 3, 3]);
    assert_eq!(bits(&compile(step).call(&kernel)?), bits(&step(&kernel)?));
    Ok(())
}

#[test]
fn a_bag_of_embeddings_and_its_gradient_copy_no_rows() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(2);
    let mut indices = |bound: i32| Tensor::from(Vec::from_iter((0..900).map(|_| random.i32(0..bound))));
    let (table, words, bags) = (noise(0, &[300, 12]), indices(300), indices(40));
    let loss = |table: &T, words: &Tensor<i32>, bags: &Tensor<i32>| {
        Ok(table.take(words, 0)?.segment_sum(bags, 40)?.square().sum_all())
    };
    let compiled = compile(value_and_grad(loss));
    assert_eq!(compiled.call(&table, &words, &bags)?, value_and_grad(loss).call(&table, &words, &bags)?);
    let error = compiled.call(&table, words.clone().set(7, 300)?, &bags).unwrap_err();
    assert!(matches!(error, abaca_autograd::Error::Index { index: 300, extent: 300, .. }), "{error}");
    assert_eq!(compiled.explain(&(table, words, bags))?.matches("gather and scatter").count(), 2);
    Ok(())
}
