//! Tests of `abaca-scalar`.

mod accuracy;
mod conversions;
mod lanes;
mod operations;

use abaca_scalar::tile::{self, Tile};
use abaca_scalar::{Element, Op};

/// SplitMix64 from a seed.
fn words(mut state: u64) -> impl Iterator<Item = u64> {
    std::iter::repeat_with(move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    })
}

/// Runs the tile function of a unary or binary `op`, whose result has its operands' type.
fn tiled<T: Element>(op: Op, x: &[T], y: &[T]) -> Vec<T> {
    assert_eq!((x.len(), op.result(&[T::DTYPE; 2][..op.arity()])), (y.len(), Some(T::DTYPE)));
    let mut result = x.to_vec();
    let operands = [x, y, y].map(|operand| operand.as_ptr().cast());
    let function = tile::function(op, T::DTYPE).unwrap();
    // SAFETY: the three arrays are distinct, with the asserted length and type.
    unsafe { function(&Tile { result: result.as_mut_ptr().cast(), operands, len: x.len() }) };
    result
}
