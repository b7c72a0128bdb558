//! Products against their plain meaning.

use abaca_kernels::{Chains, DType, Dot, Layout, Monoid, Operand, Shape};
use abaca_scalar::lanes::{Lanes, OneLane, Real};
use abaca_scalar::{Scalar, bf16};

use crate::arrays::{Array, Random, check, combine, computed, everywhere, row_major};

pub fn multiply_add(a: Scalar, b: Scalar, sum: Scalar) -> Scalar {
    match sum.dtype() {
        DType::F32 => OneLane(a.to::<f32>()).mul_add(OneLane(b.to()), OneLane(sum.to())).0.into(),
        DType::F64 => OneLane(a.to::<f64>()).mul_add(OneLane(b.to()), OneLane(sum.to())).0.into(),
        _ => combine(Monoid::Sum, combine(Monoid::Product, a, b), sum),
    }
}

/// Checks a product, and gives its output a random layout unless it is `plain`.
fn check_product(random: &mut Random, lhs: &Array, rhs: &Array, [batch, inner]: [usize; 2], plain: bool) {
    check_scaled(random, [lhs, rhs], None, [batch, inner], plain);
}

/// The same with a factor for each run of the right operand's buffer. Operands of two types give `f32`, and so may two of `bf16`.
fn check_scaled(
    random: &mut Random,
    [lhs, rhs]: [&Array; 2],
    run: Option<usize>,
    [batch, inner]: [usize; 2],
    plain: bool,
) {
    let (left, right) = (lhs.operand.shape(), rhs.operand.shape());
    let widens =
        lhs.operand.dtype != rhs.operand.dtype || lhs.operand.dtype == DType::BF16 && !random.one_in(3);
    let dtype = if widens { DType::F32 } else { lhs.operand.dtype };
    let factors =
        run.map(|run| finite(random, dtype, row_major(&[rhs.operand.layout.span().end.div_ceil(run)])));
    let (outer, columns) = (&left[..left.len() - inner], &right[batch + inner..]);
    let extents = [outer, columns].concat();
    let output =
        if plain { random.array(dtype, row_major(&extents)) } else { random.output(dtype, &extents) };
    let [m, k, n] =
        [&outer[batch..], &left[outer.len()..], columns].map(|axes| axes.iter().product::<usize>());
    let widened =
        |array: &Array| array.values().iter().map(|value| value.convert(computed(dtype))).collect::<Vec<_>>();
    let (a, mut b, zero) = (widened(lhs), widened(rhs), Scalar::zero(computed(dtype)));
    if let Some((factors, run)) = factors.as_ref().map(Array::values).zip(run) {
        for (value, offset) in b.iter_mut().zip(rhs.operand.layout.offsets()) {
            *value = combine(Monoid::Product, *value, factors[offset / run]);
        }
    }
    let cell = |cell: usize| {
        let (row, column) = (cell / n, cell % n);
        let step = |sum, i: usize| multiply_add(a[row * k + i], b[(row / m * k + i) * n + column], sum);
        let blocks =
            (0..k).step_by(Dot::BLOCK).map(|first| (first..k.min(first + Dot::BLOCK)).fold(zero, step));
        blocks.reduce(|total, block| combine(Monoid::Sum, total, block)).unwrap_or(zero).convert(dtype)
    };
    let expected: Vec<Scalar> = (0..extents.iter().product()).map(cell).collect();
    let plan = || match factors.as_ref().zip(run) {
        None => Dot::new(lhs.operand(), rhs.operand(), output.operand(), batch, inner),
        Some((factors, run)) => {
            Dot::scaled([lhs.operand(), rhs.operand()], (factors.operand(), run), output.operand(), inner)
        }
    };
    check(plan, &[lhs, rhs].into_iter().chain(&factors).collect::<Vec<_>>(), &output, &expected);
}

fn check_random(seed: u64, most: usize) {
    let random = &mut Random::new(seed);
    let dtype = Some(random.dtype()).filter(|&dtype| dtype != DType::Bool).unwrap_or(DType::F32);
    let [batch, rows, inner, columns] =
        [&[0, 0, 1, 2], &[0, 1, 1, 2], &[1, 1, 1, 3], &[0, 1, 1, 2]].map(|ranks| random.pick(ranks));
    let inner = if random.one_in(30) { 0 } else { inner };
    let extents = random.extents(batch + rows + inner + columns, most);
    let lhs = random.input(dtype, &extents[..batch + rows + inner]);
    let rhs = random.input(dtype, &[&extents[..batch], &extents[batch + rows..]].concat());
    check_product(random, &lhs, &rhs, [batch, inner], false);
}

#[test]
fn small_products_match_the_oracle() {
    (0..2500).for_each(|seed| check_random(seed, 8000));
}

#[test]
fn large_products_match_the_oracle_on_any_threads() {
    (0..60).for_each(|seed| check_random(1 << 32 | seed, 1_000_000));
}

fn finite(random: &mut Random, dtype: DType, layout: Layout) -> Array {
    Array::from_fn(dtype, layout, || random.value(dtype, usize::MAX))
}

fn matrix(random: &mut Random, dtype: DType, [rows, columns]: [usize; 2], transposed: bool) -> Array {
    finite(
        random,
        dtype,
        if transposed {
            row_major(&[columns, rows]).transpose(&[1, 0]).unwrap()
        } else {
            row_major(&[rows, columns])
        },
    )
}

#[test]
fn every_tile_size_matches() {
    let random = &mut Random::new(1);
    for (rows, columns) in
        (1..=17).flat_map(|rows| [3, 16, 24, 33, 48, 64, 70, 150].map(|columns| (rows, columns)))
    {
        for (dtype, transposed) in
            [(DType::F32, false), (DType::F32, true), (DType::F64, false), (DType::F64, true)]
        {
            let (lhs, rhs) =
                (matrix(random, dtype, [rows, 19], false), matrix(random, dtype, [19, columns], transposed));
            check_product(random, &lhs, &rhs, [0, 1], true);
        }
    }
}

#[test]
fn long_products_of_few_results_match_however_their_blocks_end() {
    let random = &mut Random::new(5);
    let inners = [128, 256, 257, 500, 512, 513, 1024, 1025, 1800, 30_001];
    for (inner, columns) in inners.into_iter().zip([3, 6, 7, 3, 2, 5, 8, 16, 17, 30]) {
        for (rows, dtype) in
            [(1, DType::F32), (2, DType::F32), (7, DType::F32), (1, DType::F64), (3, DType::F64)]
        {
            let (few, tall) =
                (matrix(random, dtype, [rows, inner], false), matrix(random, dtype, [inner, columns], false));
            check_product(random, &few, &tall, [0, 1], true);
            let (wide, few) =
                (matrix(random, dtype, [columns, inner], true), matrix(random, dtype, [inner, rows], true));
            check_product(random, &wide, &few, [0, 1], true);
        }
        let [lhs, rhs] =
            [[3, 2, 700], [3, 700, columns]].map(|extents| finite(random, DType::F32, row_major(&extents)));
        check_product(random, &lhs, &rhs, [1, 1], true);
    }
}

#[test]
fn every_way_to_feed_the_lanes_matches() {
    let random = &mut Random::new(2);
    for ([m, k, n], dtype, [left, right]) in [
        ([1, 530, 1700], DType::F32, [false, false]),
        ([5, 300, 333], DType::F64, [false, false]),
        ([2, 700, 2501], DType::F32, [false, false]),
        ([1, 777, 531], DType::F32, [false, true]),
        ([7, 515, 130], DType::F32, [false, true]),
        ([600, 515, 1], DType::F64, [false, false]),
        ([20, 260, 450], DType::F32, [false, false]),
        ([520, 130, 260], DType::F32, [true, false]),
        ([9, 20_000, 16], DType::F32, [true, false]),
        ([3, 30_000, 5], DType::BF16, [false, true]),
        ([3, 30_000, 5], DType::I16, [false, false]),
        ([210, 300, 20], DType::F16, [false, false]),
    ] {
        let (lhs, rhs) = (matrix(random, dtype, [m, k], left), matrix(random, dtype, [k, n], right));
        check_product(random, &lhs, &rhs, [0, 1], true);
    }
}

#[test]
fn panels_of_a_wide_matrix_match() {
    let random = &mut Random::new(3);
    for rows in [7, 200] {
        let (lhs, panels) = (matrix(random, DType::F32, [rows, 300], false), row_major(&[3, 300, 32]));
        let rhs = finite(random, DType::F32, panels.transpose(&[1, 0, 2]).unwrap());
        check_product(random, &lhs, &rhs, [0, 1], true);
    }
}

#[test]
fn windows_make_a_convolution_and_its_weight_gradient() {
    let random = &mut Random::new(3);
    for (channels, outputs, step) in [(1, 16, 1), (5, 32, 2), (16, 3, 1), (33, 70, 4)] {
        let mut image = finite(random, DType::F32, row_major(&[6, 20, 21, channels]));
        // [n, oh, kh, ow, kw, c]
        let windows = image.operand.layout.windows(2, 3, step, 1).unwrap().windows(1, 3, step, 2).unwrap();
        image.operand.layout = windows.transpose(&[0, 1, 3, 2, 4, 5]).unwrap();
        let weights = finite(random, DType::F32, row_major(&[3, 3, channels, outputs]));
        check_product(random, &image, &weights, [0, 3], true);

        let cotangent = row_major(&[&image.operand.shape()[..3], &[outputs]].concat());
        let cotangent = finite(random, DType::F32, cotangent.transpose(&[1, 2, 0, 3]).unwrap());
        image.operand.layout = windows.transpose(&[2, 4, 5, 1, 3, 0]).unwrap();
        check_product(random, &image, &cotangent, [0, 3], true);
    }
}

#[test]
fn narrow_operands_have_the_bits_of_their_conversion() {
    let random = &mut Random::new(4);
    for [m, k, n] in
        [[1, 544, 70], [1, 864, 40], [3, 96, 33], [8, 301, 20], [11, 320, 70], [40, 288, 50], [5, 32, 1]]
    {
        for (stored, transposed) in
            [DType::F16, DType::BF16, DType::I8].into_iter().flat_map(|t| [(t, false), (t, true)])
        {
            let (lhs, rhs) =
                (matrix(random, DType::F32, [m, k], false), matrix(random, stored, [k, n], transposed));
            for run in [None, Some(32), Some(96), Some(k), Some(7)] {
                check_scaled(random, [&lhs, &rhs], run, [0, 1], true);
            }
            let narrow = matrix(random, stored, [m, k], !transposed);
            let wide = matrix(random, DType::F32, [k, n], transposed);
            check_product(random, &narrow, &wide, [0, 1], false);
            check_product(random, &narrow, &rhs, [0, 1], false);
        }
    }
    let [x, w, y] = [(DType::F32, [1, 64]), (DType::I8, [64, 32]), (DType::F32, [1, 32])];
    let [x, mut w, y] = [x, w, y].map(|(dtype, extents)| Operand { dtype, layout: row_major(&extents) });
    w.layout = row_major(&[32, 64]).transpose(&[1, 0]).unwrap();
    let factors = |count| (Operand { dtype: DType::F32, layout: row_major(&[count]) }, 32);
    let plan = |count| Dot::scaled([x.clone(), w.clone()], factors(count), y.clone(), 1);
    assert!(format!("{:?}", plan(64)).contains("feed: Transposed") && plan(63).is_err());
}

#[test]
fn two_operands_of_bf16_keep_their_order_and_their_subnormals() {
    let (random, rng) = (&mut Random::new(9), &mut fastrand::Rng::with_seed(9));
    // The exponent fields of each operand: usual, far apart, just safe, just not, of subnormal products, subnormal, and near overflow.
    let fields = [
        [120..130, 120..130],
        [80..170, 80..170],
        [72..74, 72..74],
        [66..70, 66..70],
        [60..64, 60..64],
        [0..2, 180..190],
        [188..192, 188..191],
    ];
    for (case, fields) in fields.iter().cycle().take(56).enumerate() {
        let (rows, inner, columns) =
            (rng.usize(12..130), 2 * rng.usize(1..=300 >> (case % 5)), rng.usize(12..90));
        let [lhs, rhs] = [(0, [rows, inner]), (1, [inner, columns])].map(|(side, extents)| {
            let layout = match rng.u8(..3) {
                0 => row_major(&extents),
                1 => row_major(&[extents[1], extents[0]]).transpose(&[1, 0]).unwrap(),
                _ => random.input(DType::BF16, &extents).operand.layout,
            };
            Array::from_fn(DType::BF16, layout, || {
                let bits = rng.u16(..) & 0x807f | rng.u16(fields[side].clone()) << 7;
                bf16::from_bits(if rng.u8(..9) == 0 { bits & 0x8000 } else { bits }).into()
            })
        });
        check_product(random, &lhs, &rhs, [0, 1], case % 2 == 0);
    }
}

#[test]
fn lanes_run_across_a_batch_that_is_contiguous() {
    let random = &mut Random::new(5);
    for (rows, inner, lanes) in
        [(1, 3, 3), (4, 9, 16), (7, 25, 21), (11, 600, 40), (200, 5, 130), (5, 5000, 70)]
    {
        for dtype in [DType::F32, DType::F64] {
            let windows = row_major(&[2, rows + inner - 1, lanes]).windows(1, inner, 1, 1).unwrap();
            let lhs = random.array(dtype, windows.transpose(&[0, 1, 3, 2]).unwrap());
            let taps = row_major(&[inner, lanes]).transpose(&[1, 0]).unwrap();
            let rhs = random.array(dtype, taps.broadcast(lhs.operand.shape()).unwrap());
            check_product(random, &lhs, &rhs, [3, 1], true);
            let output = Operand { dtype, layout: row_major(&[2, rows, lanes]) };
            assert!(
                format!("{:?}", Dot::new(lhs.operand(), rhs.operand(), output, 3, 1)).contains("Batched")
            );
        }
    }
}

#[test]
fn lanes_run_across_many_tiny_products() {
    let random = &mut Random::new(7);
    for [items, m, k, n] in
        [[16, 1, 2, 1], [70, 3, 3, 1], [3001, 3, 3, 3], [33, 1, 7, 5], [129, 6, 6, 6], [40, 4, 1, 2]]
    {
        for (dtype, order) in [(DType::F32, [0, 1, 2]), (DType::F64, [0, 1, 2]), (DType::F32, [0, 2, 1])] {
            let mut array = |extents: [usize; 3]| {
                random.array(dtype, row_major(&order.map(|axis| extents[axis])).transpose(&order).unwrap())
            };
            let (lhs, rhs) = (array([items, m, k]), array([items, k, n]));
            check_product(random, &lhs, &rhs, [1, 1], true);
            let output = Operand { dtype, layout: row_major(&[items, m, n]) };
            assert!(format!("{:?}", Dot::new(lhs.operand(), rhs.operand(), output, 1, 1)).contains("Tiny"));
        }
    }
}

#[test]
fn lanes_run_across_the_blocks_of_few_results() {
    let random = &mut Random::new(6);
    for [items, m, k, n] in
        [[1, 1, 257, 1], [1, 1, 70_000, 1], [11, 1, 3, 1], [21, 1, 520, 1], [5, 2, 33, 1], [2, 1, 9000, 2]]
    {
        for dtype in [DType::F32, DType::F64] {
            let lhs = finite(random, dtype, row_major(&[items, m, k]));
            let rhs = finite(random, dtype, row_major(&[items, n, k]).transpose(&[0, 2, 1]).unwrap());
            check_product(random, &lhs, &rhs, [1, 1], false);
            let output = Operand { dtype, layout: row_major(&[items, m, n]) };
            assert!(format!("{:?}", Dot::new(lhs.operand(), rhs.operand(), output, 1, 1)).contains("Pairs"));
        }
    }
    // Each product underflows to `-0.0`, which the padding of the short block must keep.
    let (lhs, rhs) = (Array::new(&[-1e-30f32; 300], &[300]), Array::new(&[1e-30f32; 300], &[300]));
    check_product(random, &lhs, &rhs, [0, 1], true);
}

#[test]
fn empty_and_narrow_products_are_right() {
    let product = |lhs: Array, rhs: Array, out: Array| {
        let dot = Dot::new(lhs.operand(), rhs.operand(), out.operand(), 0, 1).unwrap();
        out.written(&dot, &[&lhs, &rhs]).unwrap().values()
    };
    let zeros = product(
        Array::new::<f32>(&[], &[3, 0]),
        Array::new::<f32>(&[], &[0, 2]),
        Array::new(&[7f32; 6], &[3, 2]),
    );
    assert_eq!(zeros, [Scalar::zero(DType::F32); 6]);
    let ones = || Array::new(&[bf16::ONE; 1000], &[1000]);
    assert_eq!(product(ones(), ones(), Array::new(&[bf16::ZERO], &[])), [bf16::from_f32(1000.0).into()]);
}

#[test]
fn bad_plans_are_refused() {
    let array = |extents: &[usize]| Operand::contiguous(DType::F32, Shape::new(extents).unwrap());
    let refusal = Dot::new(array(&[2, 3]), array(&[4, 5]), array(&[2, 5]), 0, 1).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "dot: [2, 3] by [4, 5], with 0 batch and 1 inner axes, does not give [2, 5]"
    );
    for (batch, inner) in [(3, 0), (0, 3), (2, 1), (usize::MAX, usize::MAX)] {
        assert!(Dot::new(array(&[2, 2]), array(&[2, 2]), array(&[2, 2]), batch, inner).is_err());
    }
    assert!(Dot::new(array(&[2]), Operand { dtype: DType::F64, ..array(&[2]) }, array(&[]), 0, 1).is_err());
}

#[test]
fn chains_that_pause_have_the_bits_of_one_product() {
    fn drawn<T: Real>(random: &mut Random) {
        let (rows, columns) = (1 + random.below(220), 1 + random.below(90));
        let mut chains = Chains::<T>::new(rows, columns).unwrap();
        let (mut found, mut expected) = (vec![T::one(); rows * columns], vec![T::one(); rows * columns]);
        for _ in 0..2 {
            let mut sums = vec![T::zero(); rows * columns];
            for _ in 0..3 {
                let (height, inner) = (random.below(rows + 1), random.below(12));
                let stride = inner + 1 + random.below(3);
                let [lhs, rhs] = [height * stride, inner * columns].map(|len| {
                    (0..len).map(|_| T::from_f64(random.below(999) as f64 / 7.0 - 70.0)).collect::<Vec<_>>()
                });
                chains.feed(&lhs, stride, &rhs).unwrap();
                for (at, sum) in sums[..height * columns].iter_mut().enumerate() {
                    for position in 0..inner {
                        let left = lhs[at / columns * stride + position];
                        *sum = left.mul_add(rhs[position * columns + at % columns], *sum);
                    }
                }
            }
            chains.add_to(&mut found).unwrap();
            expected.iter_mut().zip(sums).for_each(|(total, sum)| *total = *total + sum);
        }
        assert!(found == expected, "{rows} by {columns}");
        assert!(chains.feed(&vec![T::one(); rows + 1], 1, &vec![T::one(); columns]).is_err());
    }
    everywhere(false, || {
        for seed in 0..8 {
            drawn::<f32>(&mut Random::new(seed));
            drawn::<f64>(&mut Random::new(seed));
        }
    });
}
