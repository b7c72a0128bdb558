//! Every operation on every type, on each number of lanes.

use abaca_loops::{Builder, Storage, Value};
use abaca_scalar::{DType, Op, Scalar};
use fastrand::Rng;

use crate::{TYPES, agree, bytes, number};

/// A value whose bits are defined: every NaN reads as one.
pub fn canonical(b: &mut Builder, value: Value) -> Value {
    let dtype = b.dtype(value);
    if dtype.is_float() { b.apply(Op::Bitcast(dtype.unsigned()), &[value]) } else { value }
}

pub fn all(types: &[DType]) -> impl Iterator<Item = (Op, Vec<DType>)> {
    let ops =
        Op::PLAIN.iter().copied().chain(types.iter().flat_map(|&to| [Op::Convert(to), Op::Bitcast(to)]));
    let typed =
        ops.flat_map(|op| types.iter().map(move |&dtype| (op, Vec::from_iter(op.operand_types(dtype)))));
    typed.filter(|(op, types)| op.result(types).is_some())
}

#[test]
fn every_operation_has_the_interpreters_bits() {
    const ROWS: usize = 40;
    let rng = &mut Rng::with_seed(0);
    for ((op, types), lanes) in
        all(&TYPES).flat_map(|case| [1, 2, 3, 4, 7, 8, 13, 16].map(|lanes| (case.clone(), lanes)))
    {
        let mut b = Builder::default();
        let starts: Vec<_> =
            types.iter().map(|dtype| b.buffer(Storage::Input, ROWS * lanes * dtype.size())).collect();
        let size = op.result(&types).unwrap().size();
        let result = b.buffer(Storage::Output, ROWS * lanes * size);
        let row = b.begin_loop(Some(ROWS), &[]).0.unwrap();
        for lane in 0..lanes {
            let at = |start: &abaca_loops::Address, size: usize| {
                start.stepped(row, (lanes * size) as isize).plus((lane * size) as isize)
            };
            let operands: Vec<_> = types
                .iter()
                .zip(&starts)
                .map(|(&dtype, start)| b.load(dtype, &at(start, dtype.size())))
                .collect();
            b.group(1, 0);
            let value = b.apply(op, &operands);
            b.group(2, 0);
            let value = canonical(&mut b, value);
            b.store(&at(&result, size), value);
        }
        b.end_loop(&[], false);
        let inputs: Vec<_> =
            types.iter().map(|&dtype| bytes((0..ROWS * lanes).map(|_| number(rng, dtype)))).collect();
        agree(b.finish(), &inputs, &format!("{op} of {types:?} on {lanes} lanes"));
    }
}

#[test]
fn long_integers_round_once_and_take_no_call() {
    for (from, to) in [DType::U32, DType::I64, DType::U64]
        .into_iter()
        .flat_map(|from| [(from, DType::F32), (from, DType::F64)])
    {
        // Around each tie of either float, at each magnitude and of either sign.
        let ties = (24..8 * from.size()).flat_map(|top| {
            [24, 53].map(|digits| [1u64, 3].map(|odd| (1 << top | odd << top.saturating_sub(digits)) as i64))
        });
        let near = ties.flatten().flat_map(|tie| [-1, 0, 1].map(|step| tie.wrapping_add(step)));
        let numbers: Vec<_> =
            near.flat_map(|x| [x, x.wrapping_neg()]).map(|x| Scalar::from(x).convert(from)).collect();
        let mut b = Builder::default();
        let [x, y] = [(Storage::Input, from), (Storage::Output, to)]
            .map(|(storage, dtype)| b.buffer(storage, numbers.len() * dtype.size()));
        for (lane, _) in (0..).zip(&numbers) {
            let value = b.load(from, &x.plus(lane * from.size() as isize));
            let value = b.apply(Op::Convert(to), &[value]);
            b.store(&y.plus(lane * to.size() as isize), value);
        }
        let codes = agree(b.finish(), &[bytes(numbers.into_iter())], &format!("{from} to {to}"));
        assert!(!has_call(&codes), "{from} to {to}");
    }
}

#[test]
fn lone_integers_divide_shift_and_count_with_no_call() {
    use Op::*;
    let ops = [
        Div,
        Rem,
        ShiftLeft,
        ShiftRightLogical,
        ShiftRightArithmetic,
        CountOnes,
        LeadingZeros,
        TrailingZeros,
    ];
    for (op, types) in all(&TYPES).filter(|(op, types)| ops.contains(op) && types[0].is_integer()) {
        let (dtype, size) = (types[0], types[0].size());
        let small = [0, 1, -1, 2, -7, 8, 31, 32, 63, 64, 65].map(|x: i64| Scalar::from(x).convert(dtype));
        let edges = [&small[..], &[Scalar::lowest(dtype), Scalar::highest(dtype)]].concat();
        let mut b = Builder::default();
        let (x, y) = (
            b.buffer(Storage::Input, edges.len() * size),
            b.buffer(Storage::Output, edges.len().pow(2) * size),
        );
        let trips = [0, 1].map(|_| b.begin_loop(Some(edges.len()), &[]).0.unwrap());
        let operands = trips.map(|trip| b.load(dtype, &x.stepped(trip, size as isize)));
        let value = b.apply(op, &operands[..op.arity()]);
        b.store(&y.stepped(trips[0], (edges.len() * size) as isize).stepped(trips[1], size as isize), value);
        trips.iter().for_each(|_| b.end_loop(&[], false));
        let codes = agree(b.finish(), &[bytes(edges.into_iter())], &format!("{op} of {dtype}"));
        assert!(!has_call(&codes), "{op} of {dtype}");
    }
}

fn has_call(codes: &[Vec<String>; 3]) -> bool {
    codes.iter().flatten().any(|mnemonic| ["call", "bl"].contains(&&**mnemonic))
}

#[test]
fn the_exponentials_of_different_scalars_share_a_vector() {
    let mut b = Builder::default();
    let (x, y) = (b.buffer(Storage::Input, 32), b.buffer(Storage::Output, 32));
    for lane in 0..4 {
        b.group(lane as u32, 0);
        let value = b.load(DType::F64, &x.plus(8 * lane));
        let value = b.apply(Op::Exp, &[value]);
        b.store(&y.plus(24 - 8 * lane), value);
    }
    let [x86, arm, _] = agree(b.finish(), &[bytes([0.5, 1.0, -2.0, 9.0].into_iter().map(f64::into))], "exp");
    assert!(x86.len() < 50 && x86.contains(&"vmulpd".into()), "{x86:?}");
    assert!(arm.len() < 120 && arm.contains(&"fmla".into()), "{arm:?}");
}
