//! Machine code against the interpreter, which applies `Op::apply` to one scalar at a time.

mod decode;
mod maps;
mod operations;
mod programs;

use abaca_loops::{Compiled, Function, Result, Storage, Tape, Target};
use abaca_scalar::{DType, Scalar};
use fastrand::Rng;

const TYPES: [DType; 11] = [
    DType::Bool,
    DType::I8,
    DType::U8,
    DType::I16,
    DType::U16,
    DType::I32,
    DType::U32,
    DType::I64,
    DType::U64,
    DType::F32,
    DType::F64,
];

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

/// Runs a function both ways, and gives the instructions of its code for AVX2, NEON and AVX-512, which any CPU can write.
fn agree(function: Function, inputs: &[Vec<u8>], what: &str) -> [Vec<String>; 3] {
    let mnemonics = [Target::Avx2, Target::Neon, Target::Avx512]
        .map(|target| decode::mnemonics(target, &function.machine_code(target).unwrap()));
    let (interpreted, compiled) = (Compiled::interpreted(function.clone()), Compiled::new(function).unwrap());
    assert_eq!(compiled.machine_code().is_some(), abaca_loops::allows_machine_code().unwrap());
    let expected = outputs(&interpreted, inputs);
    // A first run that meets a NaN switches to other code.
    for _ in 0..2 {
        assert!(outputs(&compiled, inputs) == expected, "{what}:\n{:#}", compiled.function());
    }
    mnemonics
}

#[test]
fn machine_code_runs_on_every_cpu_that_has_a_back_end() {
    match Target::active() {
        Some(target) if std::env::var_os("ABACA_MACHINE_CODE").is_none() => {
            let code = Compiled::new(abaca_loops::Builder::default().finish()).unwrap();
            // An indirect call must land on one of these where the system guards it.
            let first = decode::mnemonics(target, code.machine_code().unwrap()).remove(0);
            assert!(["endbr64", "bti", "hint"].contains(&&*first), "{first}");
        }
        _ => eprintln!("skipped: there is no machine code here"),
    }
}

fn bytes(numbers: impl Iterator<Item = Scalar>) -> Vec<u8> {
    numbers.flat_map(|number| number.word().to_le_bytes().into_iter().take(number.dtype().size())).collect()
}
