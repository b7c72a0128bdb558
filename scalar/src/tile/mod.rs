//! Tile functions: each operation as a loop over consecutive elements.
//!
//! Eager maps, fused loops and [`Op::apply`] all go through these, so each operation is written once.

mod casts;
mod floats;
mod integers;
mod loops;

pub use floats::{on_double_lanes, on_lanes};

use crate::lanes::{Job, Simd, Single, dispatch};
use crate::{DType, Op, Scalar};

/// What a tile function works on.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// Where the results go.
    pub result: *mut u8,
    /// Where each operand starts. Those past the operation's arity are not read.
    pub operands: [*const u8; 3],
    /// The number of elements.
    pub len: usize,
}

/// Applies one operation to a tile.
///
/// # Safety
/// - Each operand has `len` readable elements and the result `len` writable ones, all aligned.
/// - The result is apart from each operand, or is that operand and has its element size.
///
/// A `bool` may be any byte; all but zero are true.
pub type TileFn = unsafe fn(&Tile);

/// The tile function of `op` on the active back end, for operands of type `dtype` (a select's
/// condition aside). There is none if `op` does not take `dtype`, or is not its [`Op::working_type`].
#[inline]
pub fn function(op: Op, dtype: DType) -> Option<TileFn> {
    struct Find(Op, DType);
    impl Job for Find {
        type Output = Option<TileFn>;
        #[inline(always)]
        fn run<S: Simd>(self) -> Self::Output {
            find::<S>(self.0, self.1)
        }
    }
    #[inline(never)]
    fn active(op: Op, dtype: DType) -> Option<TileFn> {
        dispatch(Find(op, dtype))
    }
    active(op, dtype)
}

/// [`function`] with its lane code one lane wide, which suits a tile of one element.
pub fn scalar_function(op: Op, dtype: DType) -> Option<TileFn> {
    find::<Single>(op, dtype)
}

fn find<S: Simd>(op: Op, dtype: DType) -> Option<TileFn> {
    let lane_code = match dtype {
        DType::F32 => floats::find::<S, f32>(op),
        DType::F64 => floats::find::<S, f64>(op),
        _ => None,
    };
    lane_code.or_else(|| find_other::<S>(op, dtype))
}

#[inline(never)]
fn find_other<S: Simd>(op: Op, dtype: DType) -> Option<TileFn> {
    op.result(&[op.first_type(dtype), dtype, dtype][..op.arity()])?;
    match (op, dtype) {
        (Op::Convert(to), _) => Some(casts::convert::<S>(dtype, to)),
        (Op::Bitcast(_), _) => Some(casts::bitcast::<S>(dtype)),
        (Op::Select, _) => integers::find::<S>(op, dtype.unsigned()),
        (_, DType::F32) => floats::find_double::<S>(op, dtype),
        (_, DType::F64) => floats::rare_f64(op).or_else(|| floats::find_double::<S>(op, dtype)),
        (_, DType::F16 | DType::BF16) => None,
        _ => integers::find::<S>(op, dtype),
    }
}

impl Op {
    /// The type in which the operation is computed on operands of type `dtype`: `f32` for a half,
    /// unless it only moves or converts.
    #[inline]
    pub fn working_type(self, dtype: DType) -> DType {
        let moves = matches!(self, Self::Select | Self::Convert(_) | Self::Bitcast(_));
        if dtype.is_half() && !moves { DType::F32 } else { dtype }
    }

    /// Applies the operation to single elements, with its lane code one lane wide.
    ///
    /// ```
    /// use abaca_scalar::Op;
    /// assert_eq!(Op::Div.apply(&[7i32.into(), 0i32.into()]), (-1i32).into());
    /// ```
    ///
    /// # Panics
    /// If the operation does not take such operands; [`Op::result`] tells.
    pub fn apply(self, operands: &[Scalar]) -> Scalar {
        let mut types = [DType::Bool; 3];
        types.iter_mut().zip(operands).for_each(|(dtype, operand)| *dtype = operand.dtype());
        let result = types.get(..operands.len()).and_then(|types| self.result(types));
        let result = result.unwrap_or_else(|| panic!("{self} does not take {operands:?}"));
        let dtype = types[operands.len() - 1];
        let working = self.working_type(dtype);
        if working != dtype {
            let widened = [0, 1, 2].map(|i| operands[i.min(operands.len() - 1)].convert(working));
            return self.apply(&widened[..operands.len()]).convert(result);
        }
        let mut words = [0u64; 3];
        words.iter_mut().zip(operands).for_each(|(word, operand)| *word = operand.word());
        let mut word = 0u64;
        let tile = Tile {
            result: (&raw mut word).cast(),
            operands: words.each_ref().map(|w| std::ptr::from_ref(w).cast()),
            len: 1,
        };
        let function = scalar_function(self, dtype).expect("every working type has a tile function");
        let _mode = crate::DefaultFloatMode::enter();
        // SAFETY: each word is aligned, and holds one element in its first bytes on a little-endian CPU.
        unsafe { function(&tile) };
        Scalar::from_word(result, word)
    }
}
