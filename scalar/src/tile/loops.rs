//! The loops that turn a function of lanes or of elements into a tile function.

use std::marker::PhantomData;
use std::sync::atomic::{Ordering, compiler_fence};

use super::{Tile, TileFn};
use crate::lanes::{Job, Lanes, Real, Simd};

/// A loop over a tile.
pub trait Loop {
    /// # Safety
    /// As for [`TileFn`].
    unsafe fn run<S: Simd>(tile: Tile);
}

/// `L` compiled for back end `S`.
pub fn compiled<S: Simd, L: Loop>() -> TileFn {
    struct Call<'a, L>(&'a Tile, PhantomData<L>);
    impl<L: Loop> Job for Call<'_, L> {
        type Output = ();
        #[inline(always)]
        fn run<S: Simd>(self) {
            // SAFETY: only the tile function below makes a `Call`, and this is its contract.
            unsafe { L::run::<S>(*self.0) }
        }
    }
    |tile| S::enter(Call::<L>(tile, PhantomData))
}

/// A function of up to three vectors. Its last operand stands in for those that it lacks.
pub trait OfLanes {
    const ARITY: usize;
    fn apply<V: Lanes>(x: V, y: V, z: V) -> V;
}

/// Runs `F` on vectors of `T`.
pub struct Vectors<F, T>(PhantomData<(F, T)>);

impl<F: OfLanes, T: Real> Loop for Vectors<F, T> {
    #[inline(always)]
    unsafe fn run<S: Simd>(Tile { result, operands, len }: Tile) {
        let (result, [x, y, z]) =
            (result.cast::<T>(), [0, 1, 2].map(|i| operands[i.min(F::ARITY - 1)].cast::<T>()));
        let lanes = T::Vector::<S>::LANES;
        let whole = len - len % lanes;
        // SAFETY: every access is within the `len` elements that the caller promises.
        unsafe {
            let mut at = 0;
            while at < whole {
                F::apply(T::Vector::<S>::load(x.add(at)), Lanes::load(y.add(at)), Lanes::load(z.add(at)))
                    .store(result.add(at));
                at += lanes;
            }
            if let rest @ 1.. = len - whole {
                let (x, y) =
                    (T::Vector::<S>::load_first(x.add(at), rest), Lanes::load_first(y.add(at), rest));
                let z = if F::ARITY > 2 { Lanes::load_first(z.add(at), rest) } else { y };
                F::apply(x, y, z).store_first(result.add(at), rest);
            }
        }
    }
}

/// Runs `F` on `f32` elements in vectors of `f64`.
pub struct Widened<F>(PhantomData<F>);

impl<F: OfLanes> Loop for Widened<F> {
    #[inline(always)]
    unsafe fn run<S: Simd>(Tile { result, operands, len }: Tile) {
        const CHUNK: usize = 128;
        let (widen, narrow) = (super::casts::pair::<S, f32, f64>(), super::casts::pair::<S, f64, f32>());
        let mut buffers = [[0.0f64; CHUNK]; 2];
        let [x, y] = buffers.each_mut().map(|buffer| buffer.as_mut_ptr().cast::<u8>());
        for at in (0..len).step_by(CHUNK) {
            let len = CHUNK.min(len - at);
            // SAFETY: `at + len` is within the caller's tile, and `len` within the buffers.
            unsafe {
                for (operand, result) in operands.into_iter().zip([x, y]).take(F::ARITY) {
                    widen(&Tile { result, operands: [operand.add(4 * at); 3], len });
                }
                // Whole vectors, so that the function is compiled once.
                let lanes = S::F64::LANES;
                for at in (0..len).step_by(lanes) {
                    let (x, y) = (x.cast::<f64>().add(at), y.cast::<f64>().add(at));
                    F::apply(S::F64::load(x), Lanes::load(y), Lanes::load(y)).store(x);
                }
                narrow(&Tile { result: result.add(4 * at), operands: [x.cast_const(); 3], len });
            }
        }
    }
}

/// A function of up to three elements. An operand that it lacks has the type `()`.
pub trait OfElements {
    /// The types of the operands. Any bits are a valid one.
    type X: bytemuck::Pod;
    type Y: bytemuck::Pod;
    type Z: bytemuck::Pod;
    type Result: Copy + Default;
    /// How many elements to do at once: enough to fill a vector, or 1 if none would help.
    const CHUNK: usize = if size_of::<Self::X>() > 2 || size_of::<Self::Y>() > 2 { 16 } else { 32 };
    fn apply(x: Self::X, y: Self::Y, z: Self::Z) -> Self::Result;
}

/// Runs `F` on chunks of a fixed size, which the compiler turns into vectors.
pub struct Elements<F>(PhantomData<F>);

impl<F: OfElements> Loop for Elements<F> {
    #[inline(always)]
    unsafe fn run<S: Simd>(Tile { result, operands: [x, y, z], len }: Tile) {
        let result = result.cast::<F::Result>();
        let (x, y, z) = (x.cast::<F::X>(), y.cast::<F::Y>(), z.cast::<F::Z>());
        let mut at = 0;
        // SAFETY: every access is within the `len` elements that the caller promises, or has no size.
        unsafe {
            while F::CHUNK > 1 && at + F::CHUNK <= len {
                // A chunk is read before it is written, so the vectors need no test for overlap.
                let mut chunk = [F::Result::default(); 32];
                for (i, slot) in chunk[..F::CHUNK].iter_mut().enumerate() {
                    *slot = F::apply(
                        x.add(at + i).read_unaligned(),
                        y.add(at + i).read_unaligned(),
                        z.add(at + i).read_unaligned(),
                    );
                }
                result.add(at).copy_from_nonoverlapping(chunk.as_ptr(), F::CHUNK);
                at += F::CHUNK;
                // No instruction, but it stops LLVM from vectorising across chunks, with gathers.
                compiler_fence(Ordering::SeqCst);
            }
            for at in at..len {
                // Volatile, so that the compiler does not spend code on vectorising the remainder too.
                result.add(at).write_volatile(F::apply(
                    x.add(at).read_unaligned(),
                    y.add(at).read_unaligned(),
                    z.add(at).read_unaligned(),
                ));
            }
        }
    }
}

/// Runs a function that has no vector form, the same way on every back end.
pub fn serial<F: OfElements>() -> TileFn {
    // SAFETY: this is the tile function's own contract.
    |tile| unsafe { Elements::<F>::run::<crate::lanes::Single>(*tile) }
}

/// The tile function of a closure over elements, vectorised for `S`.
pub fn vectorised<S: Simd, F: OfElements>() -> TileFn {
    if const { S::F32::LANES == 1 } { serial::<F>() } else { compiled::<S, Elements<F>>() }
}

/// The tile function of a closure over elements, given the back end or `serial`, and its generics.
macro_rules! elements {
    (serial, |$x:ident: $X:ty $(, $y:ident: $Y:ty)?| -> $R:ty { $body:expr }) => {{
        elements!(@type [] [], [const CHUNK: usize = 1;], $x: $X, $($y: $Y,)? _: (), _: () => $R, $body);
        $crate::tile::loops::serial::<Function>()
    }};
    ($S:ty $(, <$($T:ident: $bound:path),*>)?, |$($x:ident: $X:ty),*| -> $R:ty { $body:expr }) => {{
        elements!(@type [$($($T: $bound),*)?] [$($($T),*)?], [], $($x: $X,)* _: (), _: () => $R, $body);
        $crate::tile::loops::vectorised::<$S, Function<$($($T),*)?>>()
    }};
    (@type [$($generics:tt)*] [$($T:ident),*], [$($chunk:item)?],
        $x:tt: $X:ty, $y:tt: $Y:ty, $z:tt: $Z:ty $(, _: ())* => $R:ty, $body:expr) => {
        struct Function<$($T),*>(std::marker::PhantomData<($($T,)*)>);
        impl<$($generics)*> $crate::tile::loops::OfElements for Function<$($T),*> {
            type X = $X;
            type Y = $Y;
            type Z = $Z;
            type Result = $R;
            $($chunk)?
            #[inline(always)]
            fn apply($x: $X, $y: $Y, $z: $Z) -> $R { $body }
        }
    };
}
pub(super) use elements;
