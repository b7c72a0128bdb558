//! Machine code against the interpreter, which applies `Op::apply` to one scalar at a time.

mod operations;
mod programs;

use abaca_loops::{Compiled, Function, Result, Storage, Tape};
use abaca_scalar::{DType, Scalar};
use fastrand::Rng;

const TYPES: [DType; 7] =
    [DType::Bool, DType::I32, DType::U32, DType::I64, DType::U64, DType::F32, DType::F64];

/// Mostly everyday numbers, with edges and random bits among them.
fn number(rng: &mut Rng, dtype: DType) -> Scalar {
    let edges =
        [0.0, -0.0, 1.0, -1.0, 0.5, 31.0, 64.0, 2147483648.0, -2147483649.0, 1e12, f64::INFINITY, f64::NAN];
    match rng.u8(..10) {
        _ if dtype == DType::Bool => rng.bool().into(),
        0 => Scalar::from_word(dtype, rng.u64(..)),
        1 => Scalar::from_f64(dtype, rng.choice(edges).unwrap()),
        2 => rng.choice([Scalar::lowest(dtype), Scalar::highest(dtype)]).unwrap(),
        _ => Scalar::from_f64(dtype, rng.f64() * 20.0 - 8.0),
    }
}

/// The bytes of the function's writable buffers after a run.
fn outputs(compiled: &Compiled, inputs: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
    let writable = compiled.function().parameters().filter(|(storage, _)| *storage != Storage::Input);
    let mut outputs: Vec<_> = writable.map(|(_, bytes)| vec![0; bytes]).collect();
    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    let mut buffers: Vec<_> = outputs.iter_mut().map(Vec::as_mut_slice).collect();
    compiled.run(&inputs, &mut buffers, &mut Tape::default(), &false.into()).map(|()| outputs)
}

/// Runs a function both ways, and gives the mnemonics of its machine code, if the CPU has any.
fn agree(function: Function, inputs: &[Vec<u8>], what: &str) -> Vec<iced_x86::Mnemonic> {
    let (interpreted, compiled) = (Compiled::interpreted(function.clone()), Compiled::new(function).unwrap());
    assert_eq!(compiled.machine_code().is_some(), abaca_loops::allows_machine_code().unwrap());
    let mnemonics = decode(compiled.machine_code().unwrap_or_default());
    let expected = outputs(&interpreted, inputs);
    // A first run that meets a NaN switches to other code.
    for _ in 0..2 {
        assert!(outputs(&compiled, inputs) == expected, "{what}:\n{:#}", compiled.function());
    }
    mnemonics
}

/// Decodes every byte with another's decoder, and checks that a CPU with AVX2 and FMA has each instruction.
fn decode(code: &[u8]) -> Vec<iced_x86::Mnemonic> {
    use iced_x86::CpuidFeature::*;
    let decoder = iced_x86::Decoder::new(64, code, iced_x86::DecoderOptions::NONE);
    let check = |instruction: iced_x86::Instruction| {
        let allowed = [INTEL8086, INTEL186, INTEL386, X64, CMOV, CET_IBT, AVX, AVX2, FMA];
        let is_known = instruction.cpuid_features().iter().all(|feature| allowed.contains(feature));
        assert!(!instruction.is_invalid() && is_known, "{:?} at {}", instruction.code(), instruction.ip());
        instruction.mnemonic()
    };
    decoder.into_iter().map(check).collect()
}

fn bytes(numbers: impl Iterator<Item = Scalar>) -> Vec<u8> {
    numbers.flat_map(|number| number.word().to_le_bytes().into_iter().take(number.dtype().size())).collect()
}
