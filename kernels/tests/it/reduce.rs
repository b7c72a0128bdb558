//! Reductions against their plain meaning.

use abaca_kernels::{
    Accumulator, DType, Monoid, Operand, Order, Reduce, Reducer, Reduction, Rounding, Shape, Tree, View,
};
use abaca_scalar::{Scalar, f16};
use abaca_storage::Geometry;

use crate::arrays::{
    Array, Random, assert_same, beats, check, combine, computed, everywhere, monoid_for, row_major,
};

/// [`Order::Tree`], as its docs word it.
pub fn tree_fold(monoid: Monoid, dtype: DType, fiber: &[Scalar]) -> Scalar {
    fn balanced(monoid: Monoid, stripe: &[Scalar]) -> Scalar {
        if let [only] = stripe {
            return *only;
        }
        let (low, high) = stripe.split_at(1 << (stripe.len() - 1).ilog2());
        combine(monoid, balanced(monoid, low), balanced(monoid, high))
    }
    let identity = monoid.identity(dtype);
    let mut stripes: [Scalar; 16] = std::array::from_fn(|j| {
        let stripe: Vec<Scalar> = fiber.iter().skip(j).step_by(16).map(|x| x.convert(dtype)).collect();
        if stripe.is_empty() { identity } else { balanced(monoid, &stripe) }
    });
    for w in [8, 4, 2, 1] {
        (0..w).for_each(|j| stripes[j] = combine(monoid, stripes[j], stripes[j + w]));
    }
    combine(monoid, identity, stripes[0])
}

fn oracle(what: Reduction, rounding: Rounding, input: &Array, axes: &[usize], to: DType) -> Vec<Scalar> {
    let shape = input.operand.shape();
    let order: Vec<usize> =
        (0..shape.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let values = input.values_at(&input.operand.layout.transpose(&order).unwrap());
    let len: usize = axes.iter().map(|&axis| shape[axis]).product();
    let working = rounding.accumulator.unwrap_or(computed(to));
    let reduce = |fiber: &[Scalar]| match (what, rounding.order) {
        (Reduction::Fold(monoid), Order::Tree) => tree_fold(monoid, working, fiber).convert(to),
        (Reduction::Fold(monoid), Order::Sequential) => fiber
            .iter()
            .fold(monoid.identity(working), |total, x| combine(monoid, total, x.convert(working)))
            .convert(to),
        _ => {
            let monoid = if what == Reduction::ArgMin { Monoid::Min } else { Monoid::Max };
            ((1..len).fold(0, |best, i| if beats(monoid, fiber[i], fiber[best]) { i } else { best }) as i64)
                .into()
        }
    };
    (0..shape.without(axes).unwrap().count()).map(|cell| reduce(&values[cell * len..][..len])).collect()
}

/// A reduction that suits the input, how it rounds, and its result's type.
fn any_reduction(random: &mut Random, dtype: DType, empty: bool) -> (Reduction, Rounding, DType) {
    let mut rounding = Rounding::default();
    if !empty && random.one_in(5) {
        return (random.pick(&[Reduction::ArgMin, Reduction::ArgMax]), rounding, DType::I64);
    }
    let (monoid, mut to) = (monoid_for(random, DType::F32), dtype);
    if matches!(monoid, Monoid::Sum | Monoid::Product) {
        while to == DType::Bool || dtype.is_float() && !to.is_float() || random.one_in(6) {
            to = random.pick(&DType::ALL);
        }
        rounding.order = if random.one_in(6) { Order::Sequential } else { Order::Tree };
        rounding.accumulator =
            (to.is_float() && random.one_in(8)).then(|| random.pick(&[DType::F32, DType::F64]));
    }
    (monoid.into(), rounding, to)
}

fn check_reduction(
    random: &mut Random,
    input: &Array,
    axes: &[usize],
    (what, rounding, to): (Reduction, Rounding, DType),
) {
    let output = random.output(to, &input.operand.shape().without(axes).unwrap());
    let expected = oracle(what, rounding, input, axes, to);
    check(
        || Reduce::with(what, rounding, input.operand(), axes, output.operand()),
        &[input],
        &output,
        &expected,
    );
}

fn any_axes(random: &mut Random, rank: usize) -> Vec<usize> {
    (0..rank).filter(|_| random.one_in(2)).collect()
}

fn check_random(seed: u64, most: usize) {
    let random = &mut Random::new(seed);
    let (rank, dtype) = (random.below(6), random.dtype());
    let (extents, axes) = (random.extents(rank, most), any_axes(random, rank));
    let input = random.input(dtype, &extents);
    let how = any_reduction(random, dtype, axes.iter().any(|&axis| extents[axis] == 0));
    check_reduction(random, &input, &axes, how);
}

#[test]
fn small_reductions_match_the_oracle() {
    (0..4000).for_each(|seed| check_random(seed, 5000));
}

#[test]
fn large_reductions_match_the_oracle_on_any_threads() {
    (0..150).for_each(|seed| check_random(1 << 32 | seed, 300_000));
}

#[test]
fn every_short_length_matches_along_and_across() {
    let random = &mut Random::new(1);
    for (len, dtype) in (1..70).flat_map(|len| [(len, DType::F32), (len, DType::F64)]) {
        for (extents, axes) in [(&[37, len][..], &[1][..]), (&[len, 37], &[0]), (&[5, 3, len], &[0, 2])] {
            let input = random.array(dtype, row_major(extents));
            let monoid = monoid_for(random, dtype);
            check_reduction(random, &input, axes, (monoid.into(), Rounding::default(), dtype));
        }
    }
}

#[test]
fn transposed_fibers_match_the_oracle() {
    let random = &mut Random::new(7);
    let cases: [(&[usize], &[usize], &[usize]); 4] = [
        (&[37, 50], &[1, 0], &[0, 1]),
        (&[401, 333], &[1, 0], &[0, 1]),
        (&[3, 19, 21, 130], &[0, 3, 1, 2], &[1, 2, 3]),
        (&[5, 90, 301], &[0, 2, 1], &[0, 1, 2]),
    ];
    for (extents, order, axes) in cases {
        let layout = row_major(extents).transpose(order).unwrap();
        let input = Array::from_fn(DType::F32, layout, || random.value(DType::F32, usize::MAX));
        check_reduction(random, &input, axes, (Monoid::Sum.into(), Rounding::default(), DType::F32));
    }
}

#[test]
fn halves_that_are_read_in_place_match_the_oracle() {
    let shapes = [[128, 16], [131, 17], [300, 200], [129, 260], [3, 4100], [150, 1030], [70, 143]];
    for (seed, extents) in (0..).zip(shapes) {
        let (random, dtype) = (&mut Random::new(seed), [DType::F16, DType::BF16][seed as usize % 2]);
        let mut value = || Scalar::from_f64(dtype, random.below(2001) as f64 / 300.0 - 3.0);
        let input = Array::from_fn(dtype, row_major(&extents), &mut value);
        for axis in 0..2 {
            check_reduction(random, &input, &[axis], (Monoid::Sum.into(), Rounding::default(), DType::F32));
        }
    }
}

#[test]
fn windows_of_an_image_match_the_oracle() {
    let random = &mut Random::new(9);
    for (side, size, step) in [(28, 2, 2), (29, 3, 2), (9, 2, 1), (700, 4, 3)] {
        let windows =
            row_major(&[3, side, side]).windows(1, size, step, 1).unwrap().windows(3, size, step, 1);
        let input = random.array(DType::F32, windows.unwrap());
        for monoid in [Monoid::Sum, Monoid::Max] {
            check_reduction(random, &input, &[2, 4], (monoid.into(), Rounding::default(), DType::F32));
        }
    }
}

#[test]
fn a_short_slice_has_the_sum_of_the_planned_reduction() {
    let random = &mut Random::new(8);
    for len in (0..70).chain([2049, 98_303, 98_304]) {
        let fiber: Vec<Scalar> = (0..len).map(|_| random.value(DType::F32, usize::MAX)).collect();
        let elements: Vec<f32> = fiber.iter().map(|x| x.to()).collect();
        let expected = tree_fold(Monoid::Sum, DType::F32, &fiber);
        everywhere(false, || {
            assert_same(&[abaca_kernels::sum(&elements).unwrap().into()], &[expected], &len)
        });
    }
}

#[test]
fn threads_can_share_a_fiber_in_every_regime() {
    let random = &mut Random::new(2);
    let cases: [(&[usize], &[usize]); 7] = [
        (&[300_007], &[0]),
        (&[531, 700], &[0]),
        (&[70_001, 3], &[0]),
        (&[1001, 300], &[0]),
        (&[3, 70_001], &[1]),
        (&[2001, 2, 49], &[0, 2]),
        (&[9001, 3, 9], &[0, 2]),
    ];
    for (extents, axes) in cases {
        let input = Array::from_fn(DType::F32, row_major(extents), || random.value(DType::F32, usize::MAX));
        for (what, to) in [
            (Monoid::Sum.into(), DType::F32),
            (Monoid::Max.into(), DType::F32),
            (Reduction::ArgMin, DType::I64),
        ] {
            check_reduction(random, &input, axes, (what, Rounding::default(), to));
        }
    }
}

#[test]
fn a_stream_cut_anywhere_gives_the_one_shot_bits() {
    for seed in 0..400 {
        let random = &mut Random::new(seed);
        let (dtype, cells) = (random.dtype(), random.pick(&[1, 1, 2, 3, 16, 37, 400]));
        let (len, monoid) = (random.below(20_000 / cells), monoid_for(random, dtype));
        let input = random.array(dtype, row_major(&[len, cells]));
        let wider = if dtype.is_float() { [DType::F32, DType::F64] } else { [DType::I64, DType::F32] };
        let widens = seed % 3 == 0 && matches!(monoid, Monoid::Sum | Monoid::Product);
        let to = if widens { random.pick(&wider) } else { dtype };
        let expected = oracle(monoid.into(), Rounding::default(), &input, &[0], to);
        let (bytes, size) = (input.buffer.bytes(), dtype.size());
        everywhere(false, || {
            let random = &mut Random::new(seed);
            let mut feed = |accumulator: &mut Accumulator, mut rest: &[u8]| {
                while !rest.is_empty() {
                    let most = random.pick(&[5, 300, 9000]);
                    let chunk = rest.split_off(..(random.below(most) * size).min(rest.len())).unwrap();
                    accumulator.feed(chunk).unwrap();
                }
            };
            // Three parts, the last of which stops anywhere and leaves the rest to the whole.
            let random = &mut Random::new(!seed);
            let second = random.below(len / 16 + 1) * 16;
            let first = random.below(second / 16 + 1) * 16;
            let stop = second * cells + random.below((len - second) * cells + 1);
            let [mut a, mut b, mut c] =
                [(0, first * cells), (first, second * cells), (second, stop)].map(|(start, end)| {
                    let mut part =
                        Accumulator::widening(monoid, dtype, to, cells).unwrap().starting_at(start).unwrap();
                    feed(&mut part, &bytes[start * cells * size..end * size]);
                    part
                });
            if seed % 2 == 0 {
                b.append(&c).unwrap();
                std::mem::swap(&mut b, &mut c);
            } else {
                a.append(&b).unwrap();
            }
            a.append(&c).unwrap();
            feed(&mut a, &bytes[stop * size..]);
            let mut output = random.array(to, row_major(&[cells]));
            a.finish(output.buffer.bytes_mut()).unwrap();
            output.assert_holds(&expected, &(seed, monoid, dtype, len, cells));
        });
    }
}

#[test]
fn a_stream_refuses_what_it_cannot_finish() {
    let new = || Accumulator::new(Monoid::Sum, DType::F32, 2).unwrap();
    assert!(new().starting_at(8).is_err());
    assert!(new().starting_at(16).unwrap().finish_vec::<f32>().is_err());
    assert!(new().append(&new().starting_at(16).unwrap()).is_err());
    assert!(new().feed(&[0; 3]).is_err());
    assert!(new().feed_slice(&[1u32]).is_err());
    let mut ragged = new();
    ragged.feed_slice(&[1f32; 3]).unwrap();
    assert_eq!(
        ragged.finish_vec::<f32>().unwrap_err().to_string(),
        "accumulator: the stream ends after 1 of 2 cells"
    );
    assert!(Accumulator::new(Monoid::Sum, DType::F32, usize::MAX).is_err());
    assert_eq!(Accumulator::new(Monoid::Min, DType::Bool, 1).unwrap().finish_vec::<bool>().unwrap(), [true]);
}

#[test]
fn a_tree_reduces_to_the_bits_of_its_dense_copy() {
    for seed in 0..300 {
        let random = &mut Random::new(seed);
        let rank = 1 + random.below(4);
        let (extents, axes) =
            (random.extents(rank, if seed < 10 { 200_000 } else { 4000 }), any_axes(random, rank));
        let len = extents.iter().product();
        let mut tree =
            Tree::with_geometry(0.7f32, Geometry::new(len, 1 << random.below(11)).unwrap()).unwrap();
        for _ in 0..random.below(len + 1).min(200) {
            tree.set(random.below(len), random.value(DType::F32, 500)).unwrap();
        }
        let dense = Array::new(&tree.to_vec::<f32>().unwrap(), &extents);
        let signed: Vec<isize> = axes.iter().map(|&axis| axis as isize).collect();
        let view = View::tree(&tree, &extents).unwrap();
        let sums = oracle(Monoid::Sum.into(), Rounding::default(), &dense, &axes, DType::F32);
        let places =
            (len > 0).then(|| oracle(Reduction::ArgMax, Rounding::default(), &dense, &axes, DType::I64));
        everywhere(seed < 10, || {
            let found = Reducer::sum().over(&signed).to_vec::<f32>(&view).unwrap();
            assert_same(&found.into_iter().map(Scalar::from).collect::<Vec<_>>(), &sums, &seed);
            if let Some(places) = &places {
                let found = Reducer::argmax().over(&signed).to_vec::<i64>(&view).unwrap();
                assert_same(&found.into_iter().map(Scalar::from).collect::<Vec<_>>(), places, &seed);
            }
        });
    }
}

#[test]
fn a_long_fiber_of_dense_and_uniform_pages_gives_the_dense_bits() {
    let random = &mut Random::new(0);
    for (len, page) in [(5000, 16), (5003, 64), (70_001, 1024), (70_001, 8)] {
        let mut tree = Tree::with_geometry(0.7f32, Geometry::new(len, page).unwrap()).unwrap();
        for index in (0..len / page).map(|_| random.below(len)).chain([len - 1]).collect::<Vec<_>>() {
            tree.set(index, random.value(DType::F32, usize::MAX)).unwrap();
        }
        let dense = tree.to_vec::<f32>().unwrap();
        everywhere(true, || {
            for reducer in [Reducer::sum(), Reducer::min()] {
                let [paged, plain] = [reducer.value::<f32>(&tree), reducer.value(&dense)].map(Result::unwrap);
                assert_eq!(paged.to_bits(), plain.to_bits());
            }
        });
    }
}

#[cfg(feature = "ndarray")]
#[test]
fn an_ndarray_view_gives_the_bits_of_a_copy() {
    let mut array = ndarray::Array::from_shape_fn((40, 50), |(i, j)| 1.0 / (i * 50 + j + 1) as f32);
    let (view, _gaps) = array.multi_slice_mut((ndarray::s![..;-1, ..;2], ndarray::s![.., 1..;2]));
    let copy: Vec<f32> = view.iter().copied().collect();
    for axes in [&[0][..], &[1], &[0, 1]] {
        let sums = Reducer::sum().over(axes);
        assert_eq!(sums.to_vec::<f32>(&view), sums.to_vec::<f32>(&View::new(&copy, &[40, 25]).unwrap()));
    }
}

#[test]
fn long_sums_of_f32_do_not_stick() {
    let stretched = row_major(&[2]).broadcast(&Shape::new(&[20_000_000, 2]).unwrap()).unwrap();
    let ones = vec![1f32; 40_000_000];
    for view in [View::new(&ones, &[20_000_000, 2]), View::strided(&ones, stretched)] {
        assert_eq!(Reducer::sum().over(&[0]).to_vec::<f32>(&view.unwrap()).unwrap(), [2e7; 2]);
    }
    assert_eq!(Reducer::sum().order(Order::Sequential).value::<f32>(&ones[..20_000_000]), Ok(16_777_216.0));
}

#[test]
fn narrow_types_sum_in_wider_ones() {
    assert_eq!(Reducer::sum().value::<u64>(&[200u8, 100]), Ok(300));
    assert_eq!(Reducer::sum().value::<i64>(&[true, false, true]), Ok(2));
    assert_eq!(Reducer::sum().value::<f32>(&vec![f16::ONE; 100_000]), Ok(100_000.0));
    assert_eq!(abaca_kernels::sum(&vec![f16::ONE; 60_000]), Ok(f16::from_f32(60_000.0)));
}

#[test]
fn empty_fibers_give_the_identity_or_an_error() {
    let empty = View::new::<f32>(&[], &[2, 0]).unwrap();
    assert_eq!(Reducer::sum().over(&[1]).to_vec(&empty), Ok(vec![0f32; 2]));
    assert_eq!(Reducer::product().over(&[-1]).to_vec(&empty), Ok(vec![1f32; 2]));
    assert_eq!(Reducer::max().over(&[0]).to_vec::<f32>(&empty), Ok(vec![]));
    let refusal = Reducer::max().over(&[1]).to_vec::<f32>(&empty).unwrap_err();
    assert_eq!(refusal.to_string(), "reduce: shape [2, 0] has no extreme over axes [1]");
    assert!(Reducer::argmax().over(&[1]).to_vec::<i64>(&empty).is_err());
    assert_eq!((Reducer::all().value(&[true; 0]), Reducer::any().value(&[true; 0])), (Ok(true), Ok(false)));
}

#[test]
fn nan_wins_and_zeros_are_ordered() {
    assert_eq!(Reducer::argmax().value(&[f32::NAN, 4.0, f32::NAN]), Ok(0i64));
    assert_eq!(Reducer::argmin().value(&[0.0f32, -0.0, -0.0]), Ok(1i64));
    assert_eq!(Reducer::max().value(&[-0.0f32, 0.0]).map(f32::to_bits), Ok(0));
    assert_eq!(abaca_kernels::sum(&[-0.0f32; 32]).map(f32::to_bits), Ok(0));
}

#[test]
fn bad_plans_are_refused() {
    let array = |dtype, extents: &[usize]| Operand { dtype, layout: row_major(extents) };
    let plan = |axes, output| {
        Reduce::new(Monoid::Sum, array(DType::F32, &[2, 3]), axes, output).unwrap_err().to_string()
    };
    assert_eq!(plan(&[2], array(DType::F32, &[2])), "axis 2 is out of range for shape [2, 3]");
    assert_eq!(
        plan(&[1], array(DType::F32, &[3])),
        "reducing shape [2, 3] over axes [1] does not give shape [3]"
    );
    assert_eq!(plan(&[1], array(DType::I32, &[2])), "reduce: Fold(Sum) cannot take f32 to i32");
    let stretched = row_major(&[1]).broadcast(&Shape::new(&[2]).unwrap()).unwrap();
    assert!(plan(&[1], Operand { dtype: DType::F32, layout: stretched }).contains("overlaps"));
    assert!(Reducer::sum().write(&[1f32], &mut [0f32; 2]).is_err());
    assert!(View::strided(&[1f32; 5], row_major(&[2, 3])).is_err());
}
