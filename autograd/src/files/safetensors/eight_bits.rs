//! The values of 8-bit floats.

use abaca_scalar::bf16;
use safetensors::tensor::Dtype;

/// The value of each byte, if this is a type of 8-bit floats.
pub(super) fn values(dtype: Dtype) -> Option<[bf16; 256]> {
    let value: fn(u8) -> f32 = match dtype {
        // The high byte of an `f16`, infinities and all.
        Dtype::F8_E5M2 => |byte| abaca_scalar::f16::from_bits(u16::from(byte) << 8).to_f32(),
        Dtype::F8_E4M3 => |byte| if byte & 0x7f == 0x7f { f32::NAN } else { finite(byte, 3, 7) },
        // These two have NaN in place of -0.
        Dtype::F8_E4M3FNUZ => |byte| if byte == 0x80 { f32::NAN } else { finite(byte, 3, 8) },
        Dtype::F8_E5M2FNUZ => |byte| if byte == 0x80 { f32::NAN } else { finite(byte, 2, 16) },
        // Powers of two, from 2⁻¹²⁷, which is subnormal.
        Dtype::F8_E8M0 => |byte| match byte {
            0 => f32::from_bits(1 << 22),
            0xff => f32::NAN,
            _ => f32::from_bits(u32::from(byte) << 23),
        },
        _ => return None,
    };
    Some(std::array::from_fn(|byte| bf16::from_f32(value(byte as u8))))
}

/// A sign, an exponent with this bias, and this many bits of fraction.
fn finite(byte: u8, fraction_bits: u32, bias: u32) -> f32 {
    let (exponent, fraction) = (u32::from(byte & 0x7f) >> fraction_bits, byte & ((1 << fraction_bits) - 1));
    let significand = fraction | u8::from(exponent > 0) << fraction_bits;
    let unit = f32::from_bits((127 + exponent.max(1) - bias - fraction_bits) << 23);
    f32::from(significand) * if byte < 0x80 { unit } else { -unit }
}
