//! Reads machine code with others' decoders.

use abaca_loops::Target;
use yaxpeax_arch::{Decoder, U8Reader};

/// Decodes every byte, and checks that each CPU of the target has each instruction.
pub fn mnemonics(target: Target, code: &[u8]) -> Vec<String> {
    use iced_x86::CpuidFeature::*;
    if target == Target::Neon {
        let decode = |word: &[u8]| {
            let decoded = yaxpeax_arm::armv8::a64::InstDecoder::default().decode(&mut U8Reader::new(word));
            let text = decoded.unwrap_or_else(|error| panic!("{word:02x?}: {error}")).to_string();
            text.split([' ', '(']).next().unwrap().to_owned()
        };
        return code.chunks(4).map(decode).collect();
    }
    let wider = if target == Target::Avx512 { &[AVX512F, AVX512VL, AVX512DQ, AVX512BW][..] } else { &[] };
    let allowed = [
        &[INTEL8086, INTEL186, INTEL386, X64, CMOV, CET_IBT, SSE, AVX, AVX2, FMA, F16C, BMI2, LZCNT, POPCNT],
        wider,
    ]
    .concat();
    let check = |instruction: iced_x86::Instruction| {
        let is_known = instruction.cpuid_features().iter().all(|feature| allowed.contains(feature));
        assert!(!instruction.is_invalid() && is_known, "{:?} at {}", instruction.code(), instruction.ip());
        format!("{:?}", instruction.mnemonic()).to_lowercase()
    };
    iced_x86::Decoder::new(64, code, iced_x86::DecoderOptions::NONE).into_iter().map(check).collect()
}
