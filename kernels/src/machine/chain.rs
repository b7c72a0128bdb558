//! Runs of cheap float arithmetic, interpreted with the running value in vector registers.
//!
//! One dispatch covers eight vectors, and a value that only the next step reads never reaches memory.

use abaca_scalar::lanes::{Job, Lanes, Simd, dispatch};
use abaca_scalar::strong;
use abaca_scalar::{DType, Op};

/// One step, on the running value `r` and the tile or scalar `m` in a slot.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub action: Action,
    pub slot: u32,
}

/// An operation on two arrays of vectors. Strong zeros differ from IEEE's results only where those are NaN, which is rare and
/// takes one test for them all.
macro_rules! combined {
    ($left:ident, $right:ident, |$r:ident, $m:ident| $ieee:expr $(, $strong:expr)?) => {{
        let mut results = $left;
        for i in 0..N {
            let ($r, $m) = ($left[i], $right[i]);
            results[i] = $ieee;
        }
        $(
            let mut nans = results[0].is_nan();
            for result in &results[1..] {
                nans = nans | result.is_nan();
            }
            if V::mask_bits(nans) != 0 {
                results = combined!($left, $right, |$r, $m| $strong);
            }
        )?
        results
    }};
}

macro_rules! actions {
    (|$r:ident, $m:ident| unary { $($unary:ident $unary_body:expr;)* } binary { $($tile:ident $uniform:ident $body:expr $(, $strong:expr)?;)* }) => {
        /// What a link does. Each binary action has a form for a tile and one for a single scalar.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Action { Store, $($unary,)* $($tile, $uniform,)* }

        impl Action {
            /// The form of this action whose slot holds one scalar.
            pub fn uniform(self) -> Self {
                match self { $(Self::$tile => Self::$uniform,)* _ => self }
            }
        }

        /// Runs the links on `N` vectors from element `at`. If `PARTIAL`, the last has `last` lanes.
        #[inline(always)]
        unsafe fn pass<V: Lanes, const N: usize, const PARTIAL: bool>(links: &[Link], slots: *const *mut u8, at: usize, last: usize) {
            let mut running = [V::constant(0.0); N];
            for link in links {
                // SAFETY: the contract of `run` covers each slot, and these vectors are within its tile.
                unsafe {
                    let slot = slots.add(link.slot as usize).read().cast::<V::Elem>();
                    match link.action {
                        Action::Store => for (i, r) in running.iter().enumerate() {
                            let to = slot.add(at + i * V::LANES);
                            if PARTIAL && i == N - 1 { r.store_first(to, last) } else { r.store(to) }
                        },
                        $(Action::$unary => for value in &mut running {
                            let $r = *value;
                            *value = $unary_body;
                        },)*
                        $(Action::$tile => {
                            let mut others = running;
                            for (i, other) in others.iter_mut().enumerate() {
                                let from = slot.add(at + i * V::LANES);
                                *other = if PARTIAL && i == N - 1 { V::load_first(from, last) } else { V::load(from) };
                            }
                            running = combined!(running, others, |$r, $m| $body $(, $strong)?);
                        }
                        Action::$uniform => {
                            let others = [V::splat(slot.read()); N];
                            running = combined!(running, others, |$r, $m| $body $(, $strong)?);
                        })*
                    }
                }
            }
        }
    };
}

actions! {
    |r, m|
    unary {
        Neg -r;
        Abs r.abs();
        Relu r.maximum(V::constant(0.0));
        Sqrt r.sqrt();
        Square r * r;
        Double r + r;
    }
    binary {
        Load LoadUniform { let _ = r; m };
        Add AddUniform r + m;
        Sub SubUniform r - m;
        SubFrom SubFromUniform m - r;
        Mul MulUniform r * m;
        Div DivUniform r / m;
        DivInto DivIntoUniform m / r;
        StrongMul StrongMulUniform r * m, strong::mul(r, m);
        StrongDiv StrongDivUniform r / m, strong::div(r, m);
        StrongDivInto StrongDivIntoUniform m / r, strong::div(m, r);
        Min MinUniform r.minimum(m);
        Max MaxUniform r.maximum(m);
    }
}

impl Action {
    /// The actions for `op` when the running value is its first operand, and when it is its last.
    pub fn of(op: Op, dtype: DType) -> Option<(Self, Self)> {
        Some(match op {
            _ if !matches!(dtype, DType::F32 | DType::F64) => return None,
            Op::Neg => (Self::Neg, Self::Neg),
            Op::Abs => (Self::Abs, Self::Abs),
            Op::Relu => (Self::Relu, Self::Relu),
            Op::Sqrt => (Self::Sqrt, Self::Sqrt),
            Op::Add => (Self::Add, Self::Add),
            Op::Sub => (Self::Sub, Self::SubFrom),
            Op::Mul => (Self::Mul, Self::Mul),
            Op::Div => (Self::Div, Self::DivInto),
            Op::StrongMul => (Self::StrongMul, Self::StrongMul),
            Op::StrongDiv => (Self::StrongDiv, Self::StrongDivInto),
            Op::Min => (Self::Min, Self::Min),
            Op::Max => (Self::Max, Self::Max),
            _ => return None,
        })
    }
}

/// Runs `links` over `len` elements of type `dtype`.
///
/// # Safety
/// - Each link's slot is an index into `slots`.
/// - It points to `len` elements, or to one for a uniform action; a store's are writable.
#[inline]
pub unsafe fn run(dtype: DType, links: &[Link], slots: *const *mut u8, len: usize) {
    struct Run<'a, const WIDE: bool>(&'a [Link], *const *mut u8, usize);
    impl<const WIDE: bool> Job for Run<'_, WIDE> {
        type Output = ();
        #[inline(always)]
        fn run<S: Simd>(self) {
            let Self(links, slots, len) = self;
            // SAFETY: only the function around this makes a `Run`.
            unsafe {
                if WIDE { passes::<S::F64>(links, slots, len) } else { passes::<S::F32>(links, slots, len) }
            }
        }
    }
    if dtype == DType::F64 {
        dispatch(Run::<true>(links, slots, len))
    } else {
        dispatch(Run::<false>(links, slots, len))
    }
}

#[inline(always)]
unsafe fn passes<V: Lanes>(links: &[Link], slots: *const *mut u8, len: usize) {
    let mut at = 0;
    // SAFETY: no pass goes past `len`.
    unsafe {
        while len - at >= 8 * V::LANES {
            pass::<V, 8, false>(links, slots, at, 0);
            at += 8 * V::LANES;
        }
        while at < len {
            let vectors = (len - at).div_ceil(V::LANES).min(4);
            let last = V::LANES.min(len - at - (vectors - 1) * V::LANES);
            match vectors {
                1 => pass::<V, 1, true>(links, slots, at, last),
                2 => pass::<V, 2, true>(links, slots, at, last),
                3 => pass::<V, 3, true>(links, slots, at, last),
                _ => pass::<V, 4, true>(links, slots, at, last),
            }
            at += vectors * V::LANES;
        }
    }
}
