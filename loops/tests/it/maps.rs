//! Each operation as a map, beside a type of the other width, on every number of lanes and for every target.

use abaca_loops::Target;
use abaca_loops::map::{Map, Node, Vector};
use abaca_scalar::{DType, Op, Scalar};
use fastrand::Rng;

use crate::{bytes, decode, number, operations};

/// `select(z < w, op(x…), c)`, where `z` and `w` have the type `beside`.
fn nodes(op: Op, operands: &[DType], beside: DType, fill: Scalar) -> (Vec<Node>, Vec<DType>) {
    let (arity, result) = (operands.len(), fill.dtype());
    let mut nodes: Vec<_> = (0..arity + 2).map(Node::Input).collect();
    nodes.extend([
        Node::Constant(fill),
        Node::Apply(op, (0..arity).collect()),
        Node::Apply(Op::Lt, [arity, arity + 1].into_iter().collect()),
        Node::Apply(Op::Select, [arity + 4, arity + 3, arity + 2].into_iter().collect()),
    ]);
    (nodes, [operands, &[beside, beside, result, result, DType::Bool, result]].concat())
}

#[test]
fn every_operation_of_a_map_is_decoded_and_has_its_bits() {
    let (rng, mut seen, mut ran) = (&mut Rng::with_seed(1), Vec::new(), 0);
    for ((op, operands), beside) in operations::all(&DType::ALL)
        .flat_map(|case| [DType::F32, DType::I64].map(|other| (case.clone(), other)))
    {
        // A formula computes on halves as `f32`.
        if op.working_type(operands[operands.len() - 1]) != operands[operands.len() - 1] {
            continue;
        }
        let fill = number(rng, op.result(&operands).unwrap());
        let (nodes, types) = nodes(op, &operands, beside, fill);
        let (inputs, last) = (operands.len() + 2, nodes.len() - 1);
        for target in [Target::Avx2, Target::Avx512, Target::Neon] {
            let lanes = Map::lanes(target, &types);
            let (tail, pattern) = (rng.usize(1..=lanes), rng.usize(..6));
            // The first input is also read as one element, as pairs, backward, and as a column.
            let place = |operand: usize, lane: usize| {
                if operand == 0 {
                    [lane, 0, lane / 2, lanes - 1 - lane, 3 * lane, 9 * lane][pattern]
                } else {
                    lane
                }
            };
            let vector = |count: usize| -> Vector {
                (0..=inputs)
                    .map(|operand| (0..count).map(|lane| place(operand, lane) as isize).collect())
                    .collect()
            };
            let strides: Vec<_> = types[..inputs]
                .iter()
                .chain([&types[last]])
                .map(|&dtype| (dtype, [0, lanes as isize]))
                .collect();
            let (order, vectors): (Vec<_>, _) = ((0..=last).collect(), [[vector(lanes)], [vector(tail)]]);
            let map = Map {
                nodes: &nodes,
                types: &types,
                order: &order,
                outputs: &[last],
                checks: None,
                prefetches: &[(0, 4096)],
                operands: &strides,
                has_rows: false,
                vectors: [&vectors[0], &vectors[1]],
                copies: 1,
            };
            let Some(code) = map.machine_code(target) else { continue };
            seen.extend(decode::mnemonics(target, &code));
            if Target::active() != Some(target) || !abaca_loops::allows_machine_code().unwrap() {
                continue;
            }
            let numbers: Vec<Vec<_>> = strides
                .iter()
                .map(|&(dtype, _)| (0..12 * lanes).map(|_| number(rng, dtype)).collect())
                .collect();
            let mut buffers: Vec<_> = numbers.iter().map(|numbers| bytes(numbers.iter().copied())).collect();
            let starts: Vec<_> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr()).collect();
            // SAFETY: each buffer has twelve vectors, of which the code reaches at most eleven.
            assert!(unsafe { map.compile().unwrap().run(|operand| starts[operand], 1, 2, true) });
            for (position, found) in buffers[inputs].chunks(fill.dtype().size()).enumerate() {
                let read = |operand: usize| {
                    numbers[operand][position / lanes * lanes + place(operand, position % lanes)]
                };
                let expected = match Op::Lt.apply(&[read(inputs - 2), read(inputs - 1)]).to() {
                    _ if position >= 2 * lanes + tail => read(inputs),
                    true => op.apply(&(0..operands.len()).map(read).collect::<Vec<_>>()),
                    false => fill,
                };
                let found = Scalar::from_word(
                    fill.dtype(),
                    found.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
                );
                let are_nan = found.to::<f64>().is_nan() && expected.to::<f64>().is_nan();
                assert!(
                    found == expected || are_nan,
                    "{op} of {operands:?} beside {beside}, at {position}: {found:?}"
                );
            }
            ran += 1;
        }
    }
    for wanted in [
        "vpmovzxbq",
        "vpshufb",
        "vpermt2ps",
        "vscalefpd",
        "kunpckbw",
        "vmovdqu8",
        "vpmovqb",
        "fmla",
        "tbl",
        "ld1r",
        "prfm",
    ] {
        assert!(seen.iter().any(|mnemonic| mnemonic == wanted), "no map used {wanted}");
    }
    assert!(ran > 400 || !abaca_loops::allows_machine_code().unwrap(), "only {ran} maps ran");
}
