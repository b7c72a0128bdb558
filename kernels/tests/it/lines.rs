//! Cumulative operations and sorts, which work along lines, against their plain meaning.

use std::cmp::Ordering;

use abaca_kernels::{Cumulative, DType, Monoid, Operand, Sort, launch};
use abaca_scalar::Scalar;

use crate::arrays::{Array, Random, beats, check, combine, computed, monoid_for, row_major};

/// Applies `line` to the row-major positions of each line along `axis`, and puts its results there.
fn by_lines(extents: &[usize], axis: usize, line: impl Fn(&[usize]) -> Vec<Scalar>) -> Vec<Scalar> {
    let order: Vec<usize> = (0..extents.len()).filter(|&other| other != axis).chain([axis]).collect();
    let positions: Vec<usize> = row_major(extents).transpose(&order).unwrap().offsets().collect();
    let mut results = vec![Scalar::from(false); positions.len()];
    for positions in positions.chunks(extents[axis].max(1)) {
        positions.iter().zip(line(positions)).for_each(|(&at, result)| results[at] = result);
    }
    results
}

fn check_cumulative(random: &mut Random, extents: &[usize], axis: usize) {
    let dtype = random.dtype();
    let (input, output, monoid) =
        (random.input(dtype, extents), random.output(dtype, extents), monoid_for(random, dtype));
    let values = input.values();
    let after = |before: Option<Scalar>, x| before.map_or(x, |before| combine(monoid, before, x));
    let expected = by_lines(extents, axis, |line| {
        let mut results = Vec::new();
        for block in line.chunks(Cumulative::BLOCK) {
            let (carry, mut local) = (results.last().copied(), None);
            for &at in block {
                let next = after(local, values[at].convert(computed(dtype)));
                results.push(after(carry, *local.insert(next)));
            }
        }
        results.iter().map(|x| x.convert(dtype)).collect()
    });
    check(|| Cumulative::new(monoid, input.operand(), axis, output.operand()), &[&input], &output, &expected);
}

fn check_sorts(random: &mut Random, extents: &[usize], axis: usize) {
    let keys: Vec<Array> = (0..random.pick(&[1, 1, 2, 3]))
        .map(|_| {
            let dtype = random.dtype();
            random.input(dtype, extents)
        })
        .collect();
    let (values, output): (Vec<_>, _) =
        (keys.iter().map(Array::values).collect(), random.output(DType::I64, extents));
    let above = |a: Scalar, b: Scalar| beats(Monoid::Max, a, b) && (a.to::<bool>() || b.to::<bool>());
    let order = |line: &[usize], keys: &[Vec<Scalar>]| {
        let mut order: Vec<usize> = (0..line.len()).collect();
        order.sort_by(|&i, &j| {
            let pairs = keys.iter().map(|key| (key[line[i]], key[line[j]]));
            pairs.fold(Ordering::Equal, |order, (a, b)| order.then(above(a, b).cmp(&above(b, a))))
        });
        order.into_iter()
    };
    let expected =
        by_lines(extents, axis, |line| order(line, &values).map(|at| (at as i64).into()).collect());
    let operands: Vec<Operand> = keys.iter().map(Array::operand).collect();
    check(
        || Sort::positions(&operands, axis, output.operand()),
        &keys.iter().collect::<Vec<_>>(),
        &output,
        &expected,
    );

    let expected =
        by_lines(extents, axis, |line| order(line, &values[..1]).map(|at| values[0][line[at]]).collect());
    let output = random.output(operands[0].dtype, extents);
    check(|| Sort::values(operands[0].clone(), axis, output.operand()), &[&keys[0]], &output, &expected);
}

fn for_random_lines(count: u64, most: usize, check: fn(&mut Random, &[usize], usize)) {
    for seed in 0..count {
        let random = &mut Random::new(seed);
        let rank = 1 + random.below(3);
        let (extents, axis) = (random.extents(rank, most), random.below(rank));
        check(random, &extents, axis);
    }
}

#[test]
fn cumulative_operations_match_the_oracle() {
    for_random_lines(1500, 6000, check_cumulative);
}

#[test]
fn long_cumulative_operations_match_on_any_threads() {
    let random = &mut Random::new(1);
    for (extents, axis) in
        [(&[100_003][..], 0), (&[20_480, 3], 0), (&[30, 2100, 2], 1), (&[300, 1100], 0), (&[70, 1000], 1)]
    {
        (0..4).for_each(|_| check_cumulative(random, extents, axis));
    }
}

#[test]
fn sorts_match_the_oracle() {
    for_random_lines(500, 5000, check_sorts);
    check_sorts(&mut Random::new(1), &[5, 4500], 1);
    (0..8).for_each(|seed| check_sorts(&mut Random::new(seed), &[20_011], 0));
}

#[test]
fn patterns_that_trouble_quicksort_are_sorted() {
    const LEN: i32 = 40_000;
    let patterns: [fn(i32) -> i32; 7] = [
        |i| i,
        |i| -i,
        |i| i.min(LEN - i),
        |i| i % (LEN / 9),
        |_| i32::MAX,
        |_| i32::MIN,
        |i| [i32::MIN, 0, i32::MAX][i as usize % 3],
    ];
    let line = || Operand { dtype: DType::I32, layout: row_major(&[LEN as usize]) };
    for pattern in patterns {
        let (keys, mut sorted): (Vec<_>, _) = ((0..LEN).map(pattern).collect(), vec![0i32; LEN as usize]);
        let sort = Sort::values(line(), 0, line()).unwrap();
        launch(&sort, &[bytemuck::cast_slice(&keys)], &mut [bytemuck::cast_slice_mut(&mut sorted)]).unwrap();
        let mut expected = keys;
        expected.sort();
        assert!(sorted == expected);
    }
}

#[test]
fn bad_plans_are_refused() {
    let array = |dtype, extents: &[usize]| Operand { dtype, layout: row_major(extents) };
    let refusal =
        Cumulative::new(Monoid::Sum, array(DType::F32, &[3]), 1, array(DType::F32, &[3])).unwrap_err();
    assert_eq!(refusal.to_string(), "cumulative: shape [3] along axis 1 does not give shape [3]");
    assert!(Cumulative::new(Monoid::Sum, array(DType::Bool, &[3]), 0, array(DType::Bool, &[3])).is_err());
    assert!(Sort::positions(&[], 0, array(DType::I64, &[3])).is_err());
    assert!(
        Sort::positions(&[array(DType::F32, &[3]), array(DType::F32, &[2])], 0, array(DType::I64, &[3]))
            .is_err()
    );
}
