//! Lane code one lane wide: the meaning of each operation, with no vector instructions.

use super::{Job, Lanes, Simd, fma, memory, methods, negation, operators};

/// The back end whose vectors have one lane.
#[derive(Clone, Copy, Debug)]
pub struct Single;

// SAFETY: a back end has no lanes of its own, and its vectors are sealed.
unsafe impl super::Sealed for Single {}

impl Simd for Single {
    type F32 = OneLane<f32>;
    type F64 = OneLane<f64>;
    const REGISTERS: usize = 16;

    #[inline(never)]
    fn enter<J: Job>(job: J) -> J::Output {
        job.run::<Self>()
    }
}

/// A float as a vector of one lane.
#[derive(Clone, Copy, Debug)]
pub struct OneLane<T>(pub T);

macro_rules! one_lane {
    ($t:ident, $fma:path) => {
        operators! { OneLane<$t>, |a, b|
            Add add a + b; Sub sub a - b; Mul mul a * b; Div div a / b;
            BitAnd bitand $t::from_bits(a.to_bits() & b.to_bits());
            BitOr bitor $t::from_bits(a.to_bits() | b.to_bits());
            BitXor bitxor $t::from_bits(a.to_bits() ^ b.to_bits());
        }
        negation!(OneLane<$t>);

        // SAFETY: there is one lane, which a partial load or store of length 0 leaves alone.
        unsafe impl super::Sealed for OneLane<$t> {}

        impl Lanes for OneLane<$t> {
            type Elem = $t;
            type Mask = bool;
            const LANES: usize = 1;

            memory!(|v, at, len| at.read(), at.write(v), if len > 0 { at.read() } else { 0.0 }, if len > 0 { at.write(v) });

            methods! {
                fn splat(value: $t) -> Self = Self(value);
                fn mul_add(self, b: Self, c: Self) -> Self = Self($fma([self.0], [b.0], [c.0])[0]);
                fn sqrt(self) -> Self = Self(self.0.sqrt());
                fn lt(self, b: Self) -> bool = self.0 < b.0;
                fn le(self, b: Self) -> bool = self.0 <= b.0;
                fn eq(self, b: Self) -> bool = self.0 == b.0;
                fn select(mask: bool, yes: Self, no: Self) -> Self = if mask { yes } else { no };
                fn mask_bits(mask: bool) -> u32 = mask.into();
                fn add_bits(self, b: Self) -> Self = Self($t::from_bits(self.0.to_bits().wrapping_add(b.0.to_bits())));
                fn sub_bits(self, b: Self) -> Self = Self($t::from_bits(self.0.to_bits().wrapping_sub(b.0.to_bits())));
                fn lt_bits(self, b: Self) -> bool = self.0.to_bits().cast_signed() < b.0.to_bits().cast_signed();
                fn shift_left(self, count: u32) -> Self = Self($t::from_bits(self.0.to_bits() << count));
                fn shift_right(self, count: u32) -> Self = Self($t::from_bits(self.0.to_bits() >> count));
                fn permute(self, _: Self) -> Self = self;
                fn interleave(self, b: Self) -> (Self, Self) = (self, b);
                fn deinterleave(self, b: Self) -> (Self, Self) = (self, b);
            }
        }
    };
}

one_lane!(f32, fma::narrow);
one_lane!(f64, fma::wide);
