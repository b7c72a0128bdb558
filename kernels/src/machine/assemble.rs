//! The kernel that builds an array from pieces: a concatenation or a pad.

use abaca_scalar::lanes::{Job, Simd, dispatch};
use abaca_shape::{Layout, Loops};

use super::{Formula, Map};
use crate::leaf::Plane;
use crate::{Bases, Error, Kernel, Operand, Result};

/// A piece of more elements than this gets a plan of its own, which can use threads.
const INLINE_ELEMENTS: usize = 1 << 15;

/// Copies each input to its own part of one output, in order.
#[derive(Debug)]
pub struct Assemble {
    inputs: Vec<Operand>,
    output: Operand,
    pieces: Vec<Piece>,
}

#[derive(Debug)]
enum Piece {
    /// Runs of 32-bit words: offset and row stride in the input and the output. A fill repeats one word.
    Rows {
        from: (usize, isize),
        to: (usize, isize),
        rows: usize,
        words: usize,
        fill: bool,
    },
    Planned(Box<Map>),
}

impl Assemble {
    /// Plans the copy of each input to a layout of its shape in the contiguous `output`'s buffer.
    ///
    /// # Errors
    /// If types or shapes differ, or a part leaves the output or overlaps itself.
    pub fn new(parts: Vec<(Operand, Layout)>, output: Operand) -> Result<Self> {
        let (dtype, whole) = (output.dtype, output.layout.span());
        let mut formula = Formula::default();
        let element = formula.input(dtype);
        formula.output(element)?;
        let piece = |(input, part): &(Operand, Layout)| {
            let inside = part.shape().count() == 0
                || (whole.start <= part.span().start && part.span().end <= whole.end);
            if !(inside
                && output.layout.is_contiguous()
                && part.has_no_overlap()
                && (input.dtype, input.shape()) == (dtype, part.shape()))
            {
                return Err(Error::operands(
                    "assemble",
                    format_args!("{input:?} does not fit {part:?} of {output:?}"),
                ));
            }
            Piece::rows(input, part).map_or_else(
                || {
                    Ok(Piece::Planned(Box::new(Map::new(
                        &formula,
                        vec![input.clone(), Operand { dtype, layout: part.clone() }],
                    )?)))
                },
                Ok,
            )
        };
        let pieces = parts.iter().map(piece).collect::<Result<_>>()?;
        Ok(Self { inputs: parts.into_iter().map(|part| part.0).collect(), output, pieces })
    }
}

impl Piece {
    fn rows(input: &Operand, part: &Layout) -> Option<Self> {
        let words = input.dtype.size() / 4;
        let mut loops = Loops::over([&input.layout, part], 0..part.shape().rank());
        let is_run =
            matches!(loops.inner().strides, [1, 1]) || (words == 1 && loops.inner().strides == [0, 1]);
        let run = is_run.then(|| loops.pop());
        let rows = loops.pop();
        let plane =
            |layout: &Layout, side: usize| (layout.offset() * words, rows.strides[side] * words as isize);
        (words > 0 && loops.is_empty() && (1..=INLINE_ELEMENTS).contains(&part.shape().count())).then(|| {
            Self::Rows {
                from: plane(&input.layout, 0),
                to: plane(part, 1),
                rows: rows.extent,
                words: words * run.map_or(1, |run| run.extent),
                fill: run.is_some_and(|run| run.strides[0] == 0),
            }
        })
    }
}

// SAFETY: `new` keeps each part within the output, all of whose span is its elements.
unsafe impl Kernel for Assemble {
    fn inputs(&self) -> &[Operand] {
        &self.inputs
    }

    fn outputs(&self) -> &[Operand] {
        std::slice::from_ref(&self.output)
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        dispatch(Copies(&self.pieces, bases))
    }
}

/// Made only by `Assemble::run`, whose contract it leans on.
struct Copies<'a>(&'a [Piece], Bases<'a>);

impl Job for Copies<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self) -> Result<()> {
        let Self(pieces, bases) = self;
        for (input, piece) in pieces.iter().enumerate() {
            // SAFETY: each piece covers just its input's elements and its part's.
            unsafe {
                match *piece {
                    Piece::Planned(ref map) => {
                        map.run(Bases(&[bases.get(input), bases.get(pieces.len())]))?
                    }
                    Piece::Rows { from, to, rows, words, fill } => {
                        let start = |operand, offset| bases.get::<f32>(operand).wrapping_add(offset).cast();
                        let (from_strides, to_strides) =
                            ([4 * from.1, if fill { 0 } else { 4 }], [4 * to.1, 4]);
                        let (from, to): (*mut u8, _) = (start(input, from.0), start(pieces.len(), to.0));
                        Plane { extents: [rows, words], from, from_strides, to, to_strides }
                            .copy_rows::<S::F32>();
                    }
                }
            }
        }
        Ok(())
    }
}
