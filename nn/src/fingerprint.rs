//! One number that tells whether two runs ended with the same bits.

use abaca_autograd::parameters::{Part, Place};
use abaca_autograd::{DType, Op, Parameters, Result};

/// A hash of the types, shapes and bits of all the tensors in a value. Every NaN counts as one NaN.
///
/// It is the same on every platform and in every release. It finds accidents, not forgeries.
///
/// ```
/// use abaca_autograd::Tensor;
/// use abaca_nn::fingerprint;
///
/// assert_ne!(fingerprint(&Tensor::from([0.0f32]))?, fingerprint(&Tensor::from([-0.0f32]))?);
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
///
/// # Errors
/// If a function is being recorded.
pub fn fingerprint(value: &impl Parameters) -> Result<u64> {
    let mut hash = Hash(MULTIPLIER);
    for tensor in value.tensors() {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        hash.bytes(format!("{dtype}{:?}", &shape[..]).as_bytes());
        let bits = match dtype {
            DType::F16 | DType::BF16 => tensor.map(Op::Bitcast(DType::U16))?,
            DType::F32 => tensor.map(Op::Bitcast(DType::U32))?,
            DType::F64 => tensor.map(Op::Bitcast(DType::U64))?,
            _ => tensor,
        };
        hash.bytes(bits.array()?.clone().into_contiguous()?.contiguous_bytes()?.unwrap_or_default());
    }
    Ok(hash.0)
}

/// A hash of a value's names, types, shapes and numbers, which reads no tensor's elements.
pub(crate) fn outline(value: &impl Parameters) -> u64 {
    let mut hash = Hash(MULTIPLIER);
    value.visit(Place::ROOT, &mut |place, part| match part {
        Part::Tensor(tensor) => {
            hash.bytes(format!("{place} {} {}", tensor.ty(), place.trains(tensor)).as_bytes())
        }
        Part::Word(word) | Part::Float(word) => hash.bytes(&word.to_le_bytes()),
        Part::Constant(_) => {}
    });
    hash.0
}

/// 2⁶⁴ over the golden ratio.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Each round is a bijection, so a change to one word always changes the hash.
struct Hash(u64);

impl Hash {
    fn bytes(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        for word in words.iter().chain([&last]) {
            let product = (self.0 ^ u64::from_le_bytes(*word)).wrapping_mul(MULTIPLIER);
            self.0 = product ^ (product >> 32);
        }
    }
}
