//! Chooses which operand fills the lanes, and what is packed.

use abaca_scalar::lanes::MAX_LANES;
use abaca_scalar::{Backend, DType};
use abaca_shape::{Loop, Loops};

use super::BLOCK;
use super::micro::Block;
use super::reader::Reader;
use super::small::Small;
use super::transposing;
use crate::Operand;
use crate::leaf::{LINE, Mover, byte_loops, enter, origin};

/// A right operand this small stays in an L1 cache however it lies.
const RESIDENT_BYTES: usize = 32 << 10;
/// Rows of the right operand that are at most this far apart prefetch as well as packed ones.
const NEAR_BYTES: usize = 512;
/// With at most this many rows, a packed copy of the right operand is read too seldom to pay.
const FEW_ROWS: usize = 24;

/// How the right operand reaches the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feed {
    /// Each block of it is copied into panels.
    Packed,
    /// It is read where it lies.
    InPlace,
    /// The same, a few of its long rows at a time, with the chains paused in between.
    Streamed,
    /// It is read where it lies, and transposed in registers.
    Transposed,
}

/// A product in which "left" and "right" are the operands that are broadcast and that fill the lanes.
/// Strides are in bytes.
#[derive(Debug)]
pub(super) struct Product {
    /// Whether the left operand here is the caller's right.
    pub swapped: bool,
    pub origins: [isize; 3],
    /// With strides in the left, the right and the output.
    pub batch: Loops<3>,
    /// With strides in the left and the output.
    pub rows: Loops<2>,
    /// With strides in the left and the right.
    pub inner: Loops<2>,
    /// With strides in the right and the output.
    pub columns: Loops<2>,
    /// The numbers of rows, inner positions and columns.
    pub extents: [usize; 3],
    /// The inner positions in one chain.
    pub block: usize,
    /// If each inner position is a word of two [halves](super::halves), the loops over those.
    pub unpaired: Option<Loops<2>>,
    pub working: DType,
    /// For the left operand and the right.
    pub readers: [Reader; 2],
    /// If the right operand has factors, the elements that share one.
    pub run: Option<usize>,
    pub writer: Mover,
    pub multiply: unsafe fn(&Block<'_>),
    pub feed: Feed,
    /// The columns in a panel.
    pub panel: usize,
    pub packs_left: bool,
    /// The operand that may come from memory, and is fetched while tiles are multiplied.
    pub prefetched: Option<usize>,
    /// Whether results are collected in scratch memory and then copied out.
    pub stages_output: bool,
    /// About how many cycles it all takes on one core.
    pub cycles: usize,
    pub small: Option<Small>,
}

/// # Safety
/// As for [`Block`].
unsafe fn multiply<F>(block: &Block<'_>)
where
    for<'a> Block<'a>: crate::leaf::Leaf<F>,
{
    // SAFETY: the leaf asks of the block what this function does.
    unsafe { enter::<F, _>(block) }
}

impl Product {
    /// The shapes fit, and the output is not empty.
    #[inline]
    pub fn new(
        [lhs, rhs, out]: [&Operand; 3],
        batch_axes: usize,
        inner_axes: usize,
        run: Option<usize>,
    ) -> Self {
        let dtype = out.dtype;
        let (working, multiply): (_, unsafe fn(&Block<'_>)) = match dtype {
            DType::F64 => (dtype, multiply::<[f64; 1]>),
            _ if dtype.is_float() => (DType::F32, multiply::<[f32; 1]>),
            _ if dtype.size() == 8 => (DType::U64, multiply::<(u64,)>),
            _ => (DType::U32, multiply::<(u32,)>),
        };
        let first_inner = lhs.shape().rank() - inner_axes;
        let first_column = batch_axes + inner_axes;
        let mut product = Self {
            swapped: false,
            origins: [lhs, rhs, out].map(origin),
            batch: byte_loops([(lhs, 0), (rhs, 0), (out, 0)], batch_axes),
            rows: byte_loops([(lhs, batch_axes), (out, batch_axes)], first_inner - batch_axes),
            inner: byte_loops([(lhs, first_inner), (rhs, batch_axes)], inner_axes),
            columns: byte_loops([(rhs, first_column), (out, first_inner)], rhs.shape().rank() - first_column),
            extents: [0; 3],
            block: BLOCK,
            unpaired: None,
            working,
            readers: [lhs, rhs].map(|input| Reader::new(input.dtype, working)),
            run,
            writer: Mover::new(working, dtype),
            multiply,
            feed: Feed::Packed,
            panel: 0,
            packs_left: false,
            prefetched: None,
            stages_output: false,
            cycles: 0,
            small: None,
        };
        product.orient(dtype.size());
        product.regroup();
        product.choose_feed(Mover::keeps_bits(dtype, working));
        product.small = Small::new(&product);
        product
    }

    /// Swaps the operands if the rows fill the lanes more cheaply than the columns do.
    #[inline]
    fn orient(&mut self, out_size: usize) {
        let lanes_log = (Backend::active().vector_bytes() / self.working.size()).ilog2();
        let (inner, inner_strides) = (self.inner.count(), self.inner.inner().strides);
        // In quarters of a cycle: multiplying, packing the lanes' operand, and writing the output.
        let cost = |broadcast: &Loops<2>, lanes: &Loops<2>, inner_stride: isize, size: usize| {
            let (rows, columns, step) = (broadcast.count(), lanes.count(), lanes.inner());
            // Enough columns to decide, and too few to overflow.
            let columns = columns.min(usize::MAX >> 8);
            let vectors = columns.div_ceil(1 << lanes_log);
            let moving = |stride: isize, other: isize, size: usize| match size as isize {
                size if stride == size || columns == 1 => 4 * vectors.max(columns / step.extent),
                size if other == size => 16 * vectors.max(columns / step.extent),
                _ => 4 * columns,
            };
            // A tile of one vector waits for its broadcasts.
            let multiplying = rows
                .saturating_mul(2 * vectors)
                .saturating_add(if vectors == 1 { rows / 2 } else { 0 })
                .max(16);
            let per_position = multiplying.saturating_add(moving(step.strides[0], inner_stride, size));
            let writing =
                rows.saturating_mul(moving(step.strides[1], broadcast.inner().strides[1], out_size));
            per_position.saturating_mul(inner).saturating_add(writing)
        };
        let (kept, swapped) = (
            cost(&self.rows, &self.columns, inner_strides[1], self.readers[1].stored.size()),
            cost(&self.columns, &self.rows, inner_strides[0], self.readers[0].stored.size()),
        );
        self.cycles = (kept.min(swapped) / 4).saturating_add(100).saturating_mul(self.batch.count());
        // A few rows would leave lanes empty, or tiles one vector wide.
        let is_for_transposing = self.rows.count() <= transposing::most_rows()
            && self.columns.len() == 1
            && self.columns.count() >= 4 * MAX_LANES
            && self.columns.inner().strides[1] == out_size as isize
            && self.can_transpose();
        if swapped < kept && self.run.is_none() && !is_for_transposing {
            self.swapped = true;
            self.readers.swap(0, 1);
            self.origins.swap(0, 1);
            std::mem::swap(&mut self.rows, &mut self.columns);
            self.inner = self
                .inner
                .iter()
                .map(|&Loop { extent, strides: [a, b] }| Loop { extent, strides: [b, a] })
                .collect();
            self.batch = self
                .batch
                .iter()
                .map(|&Loop { extent, strides: [a, b, c] }| Loop { extent, strides: [b, a, c] })
                .collect();
        }
    }

    /// Makes rows of batch axes that share the right operand, and batch axes of outer column axes.
    #[inline]
    fn regroup(&mut self) {
        if self.batch.iter().any(|step| step.strides[1] == 0) {
            let shared = self.batch.iter().filter(|step| step.strides[1] == 0);
            let shared =
                shared.map(|&Loop { extent, strides: [left, _, out] }| Loop { extent, strides: [left, out] });
            self.rows = shared.chain(self.rows.iter().copied()).collect();
            self.batch = self.batch.iter().copied().filter(|step| step.strides[1] != 0).collect();
        }
        let bytes = self.columns.inner().extent.saturating_mul(self.working.size());
        if self.columns.len() > 1 && (bytes.is_multiple_of(LINE) || bytes >= 4 * LINE) {
            let innermost = self.columns.pop();
            for &Loop { extent, strides: [right, out] } in self.columns.iter() {
                self.batch.push(Loop { extent, strides: [0, right, out] });
            }
            self.columns = [innermost].into_iter().collect();
        }
        self.extents = [self.rows.count(), self.inner.count(), self.columns.count()];
    }

    /// Whether the transposing leaf can read the right operand: its inner axis is contiguous, and no vector has
    /// two factors.
    #[inline]
    fn can_transpose(&self) -> bool {
        let (Loop { extent, strides: [_, step] }, stored) = (self.inner.inner(), self.readers[1].stored);
        let keeps_runs = |run: usize| {
            let starts = [self.origins[1], self.columns.inner().strides[0]];
            stored == DType::I8
                && run.is_multiple_of(transposing::LEAST_RUN)
                && starts.iter().all(|start| start % run as isize == 0)
        };
        self.working.is_float()
            && self.inner.len() == 1
            && step == stored.size() as isize
            && extent >= 8
            && self.run.is_none_or(|run| keeps_runs(run) && self.batch.is_empty())
    }

    #[inline]
    fn choose_feed(&mut self, is_output_native: bool) {
        let ([rows, inner, columns], size, float) =
            (self.extents, self.working.size(), self.working.is_float());
        let (column, [left_step, right_step]) = (self.columns.inner(), self.inner.inner().strides);
        let adjacent = |operand: usize| {
            [self.readers[1].is_native, is_output_native][operand]
                && self.columns.len() <= 1
                && (columns == 1 || column.strides[operand] == size as isize)
        };
        let vector = Backend::active().vector_bytes();
        let panel_bytes = match rows {
            _ if !float => LINE,
            1 => 8 * vector,
            2 => 4 * vector,
            _ if vector == LINE => 4 * vector,
            _ => LINE,
        };
        self.panel = panel_bytes >> size.ilog2();
        self.stages_output = !adjacent(1);

        let resident = inner.saturating_mul(columns).saturating_mul(size) <= RESIDENT_BYTES;
        let near = right_step.unsigned_abs() <= NEAR_BYTES && right_step % LINE as isize == 0;
        self.feed = if adjacent(0) && columns >= LINE / size {
            if resident && rows <= 4 * FEW_ROWS
                || near
                || columns <= self.panel && right_step % LINE as isize == 0 && rows <= 4 * FEW_ROWS
            {
                Feed::InPlace
            } else if rows <= FEW_ROWS && float {
                if columns >= 4 * self.panel { Feed::Streamed } else { Feed::InPlace }
            } else {
                Feed::Packed
            }
        } else if self.can_transpose()
            && rows <= transposing::most_rows()
            && self.columns.len() == 1
            && columns >= MAX_LANES
        {
            Feed::Transposed
        } else {
            Feed::Packed
        };
        // A tile would use a few bytes of each line, and the lines would not all stay in the L1 cache.
        let Loop { extent, strides: [row_step, _] } = self.rows.inner();
        let is_across = left_step.unsigned_abs() >= 16 * LINE
            && row_step == size as isize
            && extent >= 32
            && columns * size >= 4 * LINE;
        // Rows that share their sets leave narrow panels no room in an L1 cache.
        let crowded = row_step != 0 && row_step % 4096 == 0 && vector < LINE && columns >= 8 * self.panel;
        let is_strided = self.feed == Feed::Transposed && left_step != size as isize;
        self.packs_left = !self.readers[0].is_native
            || is_strided
            || (is_across && rows > FEW_ROWS || crowded && self.feed == Feed::Packed) && inner >= BLOCK / 2;
        // Windows overlap, and so are few bytes.
        let own_batch = |operand: usize| {
            self.batch.iter().filter(move |step| step.strides[operand] != 0).map(|step| step.extent)
        };
        let [left, right] = [(0, rows), (1, columns)]
            .map(|(operand, len)| own_batch(operand).fold(len, usize::saturating_mul));
        let is_left = left > right && self.inner.len() == 1;
        let is_large = inner.saturating_mul(if is_left { left } else { right }) > 1 << 17;
        self.prefetched = (is_large && self.feed != Feed::Streamed).then_some(usize::from(!is_left));
    }
}
