//! Matrix products of any layouts, and through windows, convolutions.

/// Repeats a block for each value of an index below a constant of at most 16, so that the arrays it
/// indexes stay in registers whatever the optimiser thinks of unrolling.
macro_rules! unrolled {
    ($index:ident < $bound:expr, $body:block) => {
        unrolled!(@each $index, $bound, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@each $index:ident, $bound:expr, $body:block, $($value:literal)*) => {{
        $(if const { $value < $bound } {
            let $index: usize = std::convert::identity($value);
            $body
        })*
    }};
}

mod micro;
mod plan;
mod small;
mod split;
mod table;
mod task;
mod transposing;

use abaca_scalar::DType;

use self::plan::Product;
use crate::leaf::check_output;
use crate::{Bases, Error, Kernel, Operand, Result};

const NAME: &str = "dot";
/// The inner positions in one chain of fused multiply-adds.
const BLOCK: usize = 256;

/// `[batch…, rows…, inner…] × [batch…, inner…, columns…] → [batch…, rows…, columns…]`.
///
/// The inputs may have any strides, so a convolution is the product of a [`Layout::windows`] view of
/// a padded image and its weights, with no copy of the windows.
///
/// # Order
/// The inner axes are flattened in row-major order and cut into blocks of 256. A block's sum starts at
/// `+0.0` and takes `sum = fma(lhs, rhs, sum)` for each position in order. The result is the first
/// block's sum, to which each later block's is added in order; with no positions it is `+0.0`. Halves
/// are computed in `f32` and rounded once. Integers wrap.
///
/// [`Layout::windows`]: abaca_shape::Layout::windows
#[derive(Debug)]
pub struct Dot {
    operands: [Operand; 3],
    /// There is none if the output is empty.
    product: Option<Product>,
}

impl Dot {
    /// The inner positions in one block.
    pub const BLOCK: usize = BLOCK;

    /// The plan, given the number of batch axes and of inner axes.
    ///
    /// # Errors
    /// If the shapes do not fit, the types differ or are `bool`, or the output overlaps itself.
    pub fn new(lhs: Operand, rhs: Operand, out: Operand, batch: usize, inner: usize) -> Result<Self> {
        if lhs.dtype != rhs.dtype || lhs.dtype != out.dtype || out.dtype == DType::Bool {
            return Err(Error::operands(
                NAME,
                format_args!("cannot multiply {} by {} into {}", lhs.dtype, rhs.dtype, out.dtype),
            ));
        }
        if shapes_fit(lhs.shape(), rhs.shape(), out.shape(), batch, inner) != Some(true) {
            let (lhs, rhs, out) = (lhs.shape(), rhs.shape(), out.shape());
            return Err(Error::operands(
                NAME,
                format_args!(
                    "{lhs} by {rhs}, with {batch} batch and {inner} inner axes, does not give {out}"
                ),
            ));
        }
        check_output(NAME, &out)?;
        let product = (out.shape().count() > 0).then(|| Product::new([&lhs, &rhs, &out], batch, inner));
        Ok(Self { operands: [lhs, rhs, out], product })
    }
}

fn shapes_fit(lhs: &[usize], rhs: &[usize], out: &[usize], batch: usize, inner: usize) -> Option<bool> {
    let (outer, lhs_inner) = lhs.split_at(lhs.len().checked_sub(inner)?);
    let (rhs_batch, rest) = rhs.split_at_checked(batch)?;
    let (rhs_inner, columns) = rest.split_at_checked(inner)?;
    Some(
        outer.get(..batch)?.iter().eq(rhs_batch)
            && lhs_inner.iter().eq(rhs_inner)
            && outer.iter().chain(columns).eq(out),
    )
}

// SAFETY: the loops are made from the operands' layouts, and `new` checked the output for overlap.
unsafe impl Kernel for Dot {
    fn inputs(&self) -> &[Operand] {
        &self.operands[..2]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[2..]
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        self.product.as_ref().map_or(Ok(()), |product| unsafe { product.run(bases) })
    }
}
