//! Tile functions against `Op::apply`, and the documented special cases.

use abaca_scalar::tile::{self, Tile};
use abaca_scalar::{Backend, DType, Op, Scalar, f16};

use crate::words;

fn draw(dtype: DType, word: u64) -> Scalar {
    const SPECIALS: [f64; 8] = [0.0, -0.0, 1.0, -1.0, 2.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    match word % 4 {
        0 => Scalar::from_f64(dtype, SPECIALS[(word >> 8) as usize % 8]),
        1 => Scalar::from_word(dtype, word.rotate_right(2)),
        _ => Scalar::from_f64(dtype, f64::from((word >> 8) as i16) / 4096.0),
    }
}

fn same(a: Scalar, b: Scalar) -> bool {
    a == b || (a.to::<f64>().is_nan() && b.to::<f64>().is_nan())
}

#[test]
fn every_tile_function_equals_its_one_lane_form() {
    const LEN: usize = 157;
    let casts = DType::ALL.into_iter().flat_map(|to| [Op::Convert(to), Op::Bitcast(to)]);
    let ops: Vec<Op> = Op::PLAIN.iter().copied().chain(casts).collect();
    Backend::for_each(|backend| {
        for (&op, dtype) in ops.iter().flat_map(|op| DType::ALL.map(|dtype| (op, dtype))) {
            let types = &Vec::from_iter(op.operand_types(dtype));
            let Some(result) = op.result(types).filter(|_| op.working_type(dtype) == dtype) else {
                assert!(tile::function(op, dtype).is_none());
                continue;
            };
            let columns: Vec<Vec<Scalar>> = (0..)
                .zip(types)
                .map(|(seed, &t)| words(seed).take(LEN).map(|w| draw(t, w)).collect())
                .collect();
            // The last buffer is the result's, and its spare elements must stay untouched.
            let mut buffers = [[0u64; LEN + 16]; 4];
            for (buffer, column) in buffers.iter_mut().zip(&columns) {
                let slots = bytemuck::cast_slice_mut::<_, u8>(buffer).chunks_mut(column[0].dtype().size());
                slots
                    .zip(column)
                    .for_each(|(slot, x)| slot.copy_from_slice(&x.word().to_le_bytes()[..slot.len()]));
            }
            let [x, y, z, out] = buffers.each_mut().map(|buffer| buffer.as_mut_ptr().cast::<u8>());
            let function = tile::function(op, dtype).unwrap();
            // SAFETY: each buffer has room for `LEN` elements of any type.
            unsafe {
                function(&Tile { result: out, operands: [x, y, z].map(<*mut u8>::cast_const), len: LEN })
            };

            for (i, bytes) in bytemuck::cast_slice::<_, u8>(&buffers[3]).chunks(result.size()).enumerate() {
                let got =
                    Scalar::from_word(result, bytes.iter().rfold(0, |word, &b| word << 8 | u64::from(b)));
                let operands: Option<Vec<_>> = columns.iter().map(|column| column.get(i).copied()).collect();
                let want = operands.as_ref().map_or(Scalar::zero(result), |operands| op.apply(operands));
                assert!(same(got, want), "{backend}: {op}{operands:?} gave {got:?}, not {want:?}");
            }
        }
    });
}

fn binary<T: Into<Scalar>>(op: Op, x: T, y: T) -> Scalar {
    op.apply(&[x.into(), y.into()])
}

#[test]
fn integers_never_panic() {
    assert_eq!(binary(Op::Div, 7u8, 0), 255u8.into());
    assert_eq!(binary(Op::Div, -7, 2), (-3).into());
    assert_eq!(binary(Op::Div, i32::MIN, -1), i32::MIN.into());
    assert_eq!(binary(Op::Rem, -7i64, 0), (-7i64).into());
    assert_eq!(binary(Op::Rem, i32::MIN, -1), 0.into());
    assert_eq!(binary(Op::ShiftLeft, 1, 32), 0.into());
    assert_eq!(binary(Op::ShiftLeft, 1, -1), 0.into());
    assert_eq!(binary(Op::ShiftRightLogical, -1i8, 7), 1i8.into());
    assert_eq!(binary(Op::ShiftRightArithmetic, -9i16, 99), (-1i16).into());
    assert_eq!(binary(Op::Add, 200u8, 100), 44u8.into());
    assert_eq!(Op::Abs.apply(&[i8::MIN.into()]), i8::MIN.into());
    assert_eq!(Op::Sign.apply(&[(-5i64).into()]), (-1i64).into());
    assert_eq!(Op::Not.apply(&[true.into()]), false.into());
}

#[test]
fn a_float_remainder_is_exact_next_to_each_multiple_of_the_divisor() {
    let mut words = words(7);
    for (dtype, bits) in [(DType::F32, 26), (DType::F64, 55)].repeat(30_000) {
        let [first, second, third] = [(); 3].map(|()| words.next().unwrap());
        let (y, quotient) = (draw(dtype, first), (second >> (63 - second % bits)) as f64);
        let multiple = Scalar::from_f64(dtype, quotient * y.to::<f64>());
        for x in [
            Scalar::from_word(dtype, multiple.word().wrapping_add(third % 3).wrapping_sub(1)),
            draw(dtype, third),
        ] {
            let want = Scalar::from_f64(dtype, x.to::<f64>() % y.to::<f64>());
            assert!(same(Op::Rem.apply(&[x, y]), want), "{x:?} % {y:?}");
        }
    }
}

#[test]
fn a_multiply_add_rounds_once() {
    let (x, y) = (1.0 + f32::EPSILON, 1.0 - f32::EPSILON);
    assert_eq!(
        Op::MulAdd.apply(&[x.into(), y.into(), (-1f32).into()]),
        (-f32::EPSILON * f32::EPSILON).into()
    );
    let halves = [3.0, 5.0, -1.0].map(|x| f16::from_f32(x).into());
    assert_eq!(Op::MulAdd.apply(&halves), f16::from_f32(14.0).into());
    assert_eq!(Op::MulAdd.result(&[DType::Bool, DType::F32, DType::F32]), None);
}

#[test]
fn nan_wins_and_zeros_are_ordered() {
    for (x, y) in [(0.0f32, -0.0), (-0.0, 0.0)] {
        assert_eq!(binary(Op::Max, x, y), 0.0f32.into());
        assert_eq!(binary(Op::Min, x, y), (-0.0f32).into());
    }
    for op in [Op::Min, Op::Max] {
        assert!(
            binary(op, f64::NAN, 1.0).to::<f64>().is_nan() && binary(op, 1.0, f64::NAN).to::<f64>().is_nan()
        );
    }
    assert_eq!(binary(Op::Max, -3.0, -2.0), (-2.0).into());
    assert_eq!(Op::Bitcast(DType::U32).apply(&[f32::from_bits(0xffc0_1234).into()]), 0x7fc0_0000u32.into());
}

#[test]
fn halves_round_after_each_operation() {
    assert_eq!(binary(Op::Add, f16::from_f32(2048.0), f16::ONE), f16::from_f32(2048.0).into());
    assert_eq!(binary(Op::Lt, f16::ZERO, f16::ONE), true.into());
}

#[test]
fn threefry_gives_the_published_answers() {
    assert_eq!(binary(Op::Threefry, 0u64, 0), 0x99ba_4efe_6b20_0159u64.into());
    assert_eq!(
        binary(Op::Threefry, 0x0370_7344_1319_8a2eu64, 0x85a3_08d3_243f_6a88),
        0x483d_f7a0_c492_3a9cu64.into()
    );
}
