//! Several vectors that act as one.

use super::{Pack, Step};

/// Packs side by side. Prefetchers follow a leaf that reads whole cache lines, but not one that returns
/// for their other halves.
#[derive(Clone, Copy)]
pub(crate) struct Wide<P, const N: usize>(pub [P; N]);

impl<P: Pack, const N: usize> Wide<P, N> {
    #[inline(always)]
    pub fn from_fn(part: impl Fn(usize) -> P) -> Self {
        let mut parts = [P::identity(); N];
        unrolled!(i < N, { parts[i] = part(i) });
        Self(parts)
    }

    /// How many of the first `len` lanes a part has.
    #[inline(always)]
    pub fn lanes_in(part: usize, len: usize) -> usize {
        len.saturating_sub(part * P::LANES).min(P::LANES)
    }
}

impl<P: Pack, const N: usize> Pack for Wide<P, N> {
    type Elem = P::Elem;
    const LANES: usize = N * P::LANES;
    const ORDERED: bool = P::ORDERED;

    #[inline(always)]
    fn identity() -> Self {
        Self([P::identity(); N])
    }

    #[inline(always)]
    fn combine(self, other: Self) -> Self {
        Self::from_fn(
            #[inline(always)]
            |i| self.0[i].combine(other.0[i]),
        )
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: part `i < N` is within the `N` readable vectors.
        Self::from_fn(
            #[inline(always)]
            |i| unsafe { P::load(from.step(i, P::BYTES)) },
        )
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: part `i < N` is within the `N` writable vectors.
        unsafe { unrolled!(i < N, { self.0[i].store(to.step(i, P::BYTES)) }) }
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u8, len: usize) -> Self {
        // SAFETY: `lanes_in` keeps each part within the `len` readable lanes.
        Self::from_fn(
            #[inline(always)]
            |i| unsafe { P::load_first(from.step(i, P::BYTES), Self::lanes_in(i, len)) },
        )
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, len: usize) {
        // SAFETY: `lanes_in` keeps each part within the `len` writable lanes.
        unsafe { unrolled!(i < N, { self.0[i].store_first(to.step(i, P::BYTES), Self::lanes_in(i, len)) }) }
    }
}

/// Evaluates an expression with a constant bound to the number of vectors that hold sixteen lanes.
macro_rules! with_row_parts {
    ($lanes:expr, $N:ident => $body:expr) => {
        $crate::leaf::with_row_parts!($lanes, $N, $body, 1 2 4 8)
    };
    ($lanes:expr, $N:ident, $body:expr, $($parts:literal)*) => {
        $(if const { $lanes * $parts == 16 } {
            const $N: usize = $parts;
            $body
        } else)* {
            unreachable!("a vector has 2, 4, 8 or 16 lanes")
        }
    };
}
pub(crate) use with_row_parts;
