//! Matrix products of any layouts, and through windows, convolutions.

mod ahead;
mod batched;
mod chains;
mod halves;
mod micro;
mod pairs;
mod plan;
mod reader;
mod recent;
mod small;
mod split;
mod stored;
mod table;
mod task;
mod thin;
mod tiny;
mod transposing;

use abaca_scalar::DType;
use smallvec::SmallVec;

use self::batched::Batched;
pub use self::chains::Chains;
use self::pairs::Pairs;
use self::plan::Product;
use self::thin::Thin;
use self::tiny::Tiny;
use crate::leaf::check_output;
use crate::{Bases, Error, Kernel, Operand, Result};

const NAME: &str = "dot";
/// The inner positions in one chain of fused multiply-adds.
const BLOCK: usize = 256;

/// `[batch…, rows…, inner…] × [batch…, inner…, columns…] → [batch…, rows…, columns…]`.
///
/// The inputs may have any strides, so a convolution is the product of a [`Layout::windows`] view of
/// a padded image and its weights, with no copy of the windows. An input of an `f32` product may be stored as
/// `f16`, `bf16` or `i8`. The bits are those of converting it first, and no converted copy is made.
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
    /// The left and right operands, any factors of the right one, and the output.
    operands: SmallVec<[Operand; 4]>,
    /// There is none if the output is empty.
    loops: Option<Loops>,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "the larger one is the usual one")]
enum Loops {
    /// Lanes run along the columns or the rows. Any second plan is tried first.
    Product(Product, Option<Box<Product>>),
    /// Lanes run across the batch.
    Batched(Box<Batched>),
    /// The same, once small items have been transposed.
    Tiny(Box<Tiny>),
    /// Lanes run across the blocks of a few results.
    Pairs(Pairs),
    /// Several blocks of a few vectors of results go at once.
    Thin(Thin),
}

impl Dot {
    /// The inner positions in one block.
    pub const BLOCK: usize = BLOCK;

    /// The plan, given the number of batch axes and of inner axes.
    ///
    /// # Errors
    /// If the shapes or the types do not fit, or the output overlaps itself.
    pub fn new(lhs: Operand, rhs: Operand, out: Operand, batch: usize, inner: usize) -> Result<Self> {
        Self::plan([lhs, rhs], None, out, batch, inner)
    }

    /// [`new`](Self::new) for quantised weights. The element at offset `i` of the right operand's buffer is multiplied
    /// by element `i / run` of a third input, `factors`, and rounded, before the product reads it.
    ///
    /// # Errors
    /// As for `new`, or if the output and the factors are not `f32`, or the factors are not a contiguous array with
    /// one for each run.
    pub fn scaled(
        [lhs, rhs]: [Operand; 2],
        (factors, run): (Operand, usize),
        out: Operand,
        inner: usize,
    ) -> Result<Self> {
        let fits = [factors.dtype, out.dtype] == [DType::F32; 2]
            && Self::widens(rhs.dtype)
            && factors.layout.is_contiguous()
            && factors.layout.offset() == 0
            && run > 0
            && rhs.layout.span().end.div_ceil(run) <= factors.shape().count();
        if !fits {
            return Err(Error::operands(NAME, "the factors do not fit the right operand"));
        }
        Self::plan([lhs, rhs], Some((factors, run)), out, 0, inner)
    }

    /// Whether an input of an `f32` product can be stored in this narrower type.
    pub fn widens(dtype: DType) -> bool {
        dtype.is_half() || dtype == DType::I8
    }

    fn plan(
        [lhs, rhs]: [Operand; 2],
        factors: Option<(Operand, usize)>,
        out: Operand,
        batch: usize,
        inner: usize,
    ) -> Result<Self> {
        let fits = |input: &Operand| {
            input.dtype == out.dtype || out.dtype == DType::F32 && Self::widens(input.dtype)
        };
        if !fits(&lhs) || !fits(&rhs) || out.dtype == DType::Bool {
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
        let ((factors, run), three) = (factors.unzip(), [&lhs, &rhs, &out]);
        let loops = (out.shape().count() > 0).then(|| {
            let batched = Batched::new(three, batch, inner).map(|batched| Loops::Batched(batched.into()));
            batched
                .or_else(|| Tiny::new(three, batch, inner).map(Loops::Tiny))
                .or_else(|| Pairs::new(three, batch, inner).map(Loops::Pairs))
                .or_else(|| Thin::new(three, batch, inner).filter(|_| run.is_none()).map(Loops::Thin))
                .unwrap_or_else(|| {
                    let product = Product::new(three, batch, inner, run);
                    let paired = product.paired();
                    Loops::Product(product, paired)
                })
        });
        Ok(Self { operands: [lhs, rhs].into_iter().chain(factors).chain([out]).collect(), loops })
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
        &self.operands[..self.operands.len() - 1]
    }

    fn outputs(&self) -> &[Operand] {
        &self.operands[self.operands.len() - 1..]
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        // SAFETY: the loops were planned for the operands that `bases` are of.
        unsafe {
            match &self.loops {
                Some(Loops::Product(_, Some(paired))) if paired.run(bases).is_ok() => Ok(()),
                Some(Loops::Product(product, _)) => product.run(bases),
                Some(Loops::Batched(batched)) => batched.run(bases),
                Some(Loops::Tiny(tiny)) => tiny.run(bases),
                Some(Loops::Pairs(pairs)) => pairs.run(bases),
                Some(Loops::Thin(thin)) => thin.run(bases),
                None => Ok(()),
            }
        }
    }
}
