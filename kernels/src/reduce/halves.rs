//! The leaf that adds rows of `f16` or `bf16` where they lie. Through a stage, each vector would cost a store and a second load.

use std::marker::PhantomData;

use abaca_scalar::lanes::{Lanes, Simd};
use abaca_scalar::{Convert, DType, bf16, f16};

use super::STRIPES;
use super::tree::{Rows, Tree, column};
use crate::leaf::{Floats, Leaf, Pack, Step, Sum, Wide, enter, with_row_parts};

/// The leaf for a [`Tree`] whose rows are halves, and whose slot is `f32`. It is at least 16 wide.
pub(super) fn leaf(dtype: DType) -> Option<unsafe fn(&Tree)> {
    match dtype {
        DType::F16 => Some(enter::<Halves<f16>, Tree>),
        DType::BF16 => Some(enter::<Halves<bf16>, Tree>),
        _ => None,
    }
}

trait Half: Convert {
    fn widened<S: Simd>(eight: [Self; 8]) -> [f32; 8];
}

impl Half for f16 {
    #[inline(always)]
    fn widened<S: Simd>(eight: [Self; 8]) -> [f32; 8] {
        S::widen_halves(eight)
    }
}

impl Half for bf16 {
    #[inline(always)]
    fn widened<S: Simd>(eight: [Self; 8]) -> [f32; 8] {
        eight.map(|half| f32::from_bits(u32::from(half.to_bits()) << 16))
    }
}

/// Sixteen halves from each of some evenly spaced rows.
#[derive(Clone, Copy)]
struct Halves<H, S = ()> {
    first: *const [[H; 8]; 2],
    stride: isize,
    back_end: PhantomData<S>,
}

type Row<S, const N: usize> = Wide<Floats<<S as Simd>::F32, Sum>, N>;

impl<H: Half, S: Simd, const N: usize> Rows<Row<S, N>> for Halves<H, S> {
    #[inline(always)]
    unsafe fn get(self, row: usize) -> Row<S, N> {
        // SAFETY: the row exists, so it has 16 aligned halves, which make the 16 floats of a `Row`.
        unsafe {
            let [low, high] = self.first.step(row, self.stride).read();
            Wide::load([H::widened::<S>(low), H::widened::<S>(high)].as_ptr().cast())
        }
    }
}

impl<H: Half> Leaf<Halves<H>> for Tree {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self) {
        let &Self { from, rows, stride, width, groups, group_stride, slot } = self;
        debug_assert!(width >= STRIPES);
        for group in 0..groups {
            for at in (0..width).step_by(STRIPES) {
                // The last row steps back over elements that are done.
                let back = (at + STRIPES).saturating_sub(width);
                let first = from.step(group, group_stride).step(at - back, size_of::<H>() as isize).cast();
                let halves = Halves::<H, S> { first, stride, back_end: PhantomData };
                let slot = slot.shifted(group * width + at, size_of::<f32>() as isize);
                // SAFETY: each row has 16 elements from `at - back`, and the slot has those of them from `at`.
                with_row_parts!(<S::F32>::LANES, N => unsafe {
                    let sums: Row<S, N> = column(halves, rows, Pack::identity());
                    if back == 0 {
                        slot.put::<_, true>(sums, STRIPES);
                    } else {
                        let mut shifted = [0f32; 2 * STRIPES];
                        sums.store(shifted.as_mut_ptr().cast());
                        slot.put::<Row<S, N>, false>(Pack::load(shifted[back..].as_ptr().cast()), STRIPES - back);
                    }
                });
            }
        }
    }
}
