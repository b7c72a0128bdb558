//! The functions of plain slices, against the plain meaning and against the planned kernels.

use abaca_kernels::{Cumulative, DType, Element, Monoid, Operand, Shape, cumsum, dot, launch, mean, sum};
use abaca_scalar::{Op, Scalar, bf16, f16};
use abaca_storage::Buffer;

use crate::arrays::{Random, assert_same, computed, everywhere};
use crate::reduce::tree_fold;

fn check<T: Element>(len: usize) {
    let (random, wide) = (&mut Random::new(len as u64), computed(T::DTYPE));
    let [a, b] = [(); 2].map(|()| (0..len).map(|_| random.value(T::DTYPE, 20 * len + 1)).collect::<Vec<_>>());
    let [left, right] = [&a, &b].map(|values| values.iter().map(|x| x.to::<T>()).collect::<Vec<_>>());
    let total = tree_fold(Monoid::Sum, wide, &a);
    let products: Vec<_> = a.iter().zip(&b).map(|(&a, &b)| Op::Mul.apply(&[a, b])).collect();
    let inner = tree_fold(Monoid::Sum, wide, &products);
    let scalars = |elements: &[T]| elements.iter().copied().map(Scalar::from).collect::<Vec<_>>();

    let (vector, mut sums) =
        (Operand::contiguous(T::DTYPE, Shape::new(&[len]).unwrap()), Buffer::from_slice(&left).unwrap());
    let plan = Cumulative::new(Monoid::Sum, vector.clone(), 0, vector).unwrap();
    launch(&plan, &[bytemuck::cast_slice(&left)], &mut [sums.bytes_mut()]).unwrap();
    everywhere(len > 10_000, || {
        let is = |found: T, expected: Scalar| {
            assert_same(&[found.into()], &[expected.convert(T::DTYPE)], &(T::DTYPE, len));
        };
        is(sum(&left).unwrap(), total);
        assert_same(&scalars(&cumsum(&left).unwrap()), &scalars(sums.as_slice().unwrap()), &len);
        if T::DTYPE.is_float() {
            is(mean(&left).unwrap(), Op::Div.apply(&[total, Scalar::from_f64(wide, len as f64)]));
        }
        if matches!(T::DTYPE, DType::F32 | DType::F64) {
            is(dot(&left, &right).unwrap(), inner);
        }
    });
}

#[test]
fn every_length_has_the_documented_bits() {
    for len in (0..70).chain([255, 256, 257, 529, 1000, 2047, 2048, 5003]) {
        for check in [check::<f32>, check::<f64>, check::<f16>, check::<bf16>, check::<i8>, check::<u64>] {
            check(len);
        }
    }
    check::<f32>(150_001);
    check::<f64>(5 << 14);
}

#[test]
fn misfits_are_refused() {
    assert!(dot(&[1.0], &[1.0, 2.0]).unwrap_err().to_string().contains("lengths 1 and 2"));
    assert!(
        dot(&[1], &[1]).is_err() && mean(&[1]).is_err() && sum(&[true]).is_err() && cumsum(&[true]).is_err()
    );
}
