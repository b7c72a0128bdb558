//! The methods of `Lanes` that no tile function covers.

use std::array::from_fn;

use abaca_scalar::lanes::{Job, Lanes, OneLane, Simd, dispatch};
use abaca_scalar::{Backend, Convert, Element};

use crate::words;

fn shuffles<V: Lanes>() {
    let n = V::LANES;
    let counting = |from: usize| V::from_array(&from_fn(|i| Convert::from_u64((from + i) as u64)));
    let numbers = |v: V| v.to_array()[..n].iter().map(|x| x.convert::<u64>() as usize).collect::<Vec<_>>();
    let expect = |v: V, f: &dyn Fn(usize) -> usize| assert_eq!(numbers(v), (0..n).map(f).collect::<Vec<_>>());

    let (low, high) = counting(0).interleave(counting(100));
    expect(low, &|i| i / 2 + i % 2 * 100);
    expect(high, &|i| n / 2 + i / 2 + i % 2 * 100);
    let (even, odd) = low.deinterleave(high);
    expect(even, &|i| i);
    expect(odd, &|i| 100 + i);
    expect(counting(5).permute(V::from_array(&from_fn(|i| Element::from_word(3 * i as u64 + 1)))), &|i| {
        5 + (3 * i + 1) % n
    });
    let mut rows = from_fn(|row| counting(100 * row));
    V::transpose(&mut rows);
    (0..n).for_each(|row| expect(rows[row], &|i| 100 * i + row));
    (0..=n).for_each(|len| assert_eq!(V::mask_bits(V::first(len)), (1 << len) - 1));

    for wanted in words(1).take(200).map(|word| word as usize % (1 << n)) {
        let signs =
            V::from_array(&from_fn(|i| Element::from_word(((wanted >> i & 1) as u64).wrapping_neg())));
        let (mask, held) = (signs.lt_bits(V::from_word(0)), (0..n).filter(|i| wanted >> i & 1 == 1));
        assert!(held.zip(numbers(counting(0).compress(mask))).all(|(lane, found)| lane == found));
        // SAFETY: the array has every lane.
        let loaded = unsafe { V::load_where(counting(1).to_array().as_ptr(), mask) };
        expect(loaded, &|i| (i + 1) * (wanted >> i & 1));
    }
}

#[test]
fn shuffles_move_the_right_lanes() {
    struct Check;
    impl Job for Check {
        type Output = ();
        fn run<S: Simd>(self) {
            shuffles::<S::F32>();
            shuffles::<S::F64>();
        }
    }
    Backend::for_each(|_| dispatch(Check));
}

#[test]
fn multiply_add_rounds_once_without_the_instruction() {
    let fused = |bits: [u32; 3]| {
        let [a, b, c] = bits.map(|bits| OneLane(f32::from_bits(bits)));
        a.mul_add(b, c).0
    };
    // The plain sum in `f64` falls on a tie between two subnormals here.
    assert_eq!(fused([0x9700_0800, 0x1cff_f001, 0x0001_0002]).to_bits(), 0x0001_0001);
    for word in words(0).take(20_000) {
        let [a, b] = [word as u32, (word >> 32) as u32].map(f32::from_bits);
        let (product, error) = (a * b, f64::from(a) * f64::from(b) - f64::from(a * b));
        if product.is_finite() {
            assert_eq!(fused([a, b, -product].map(f32::to_bits)), error as f32);
        }
    }
}
