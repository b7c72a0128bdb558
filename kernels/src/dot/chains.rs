//! A product whose inner axis arrives a few positions at a time, so that its left operand never exists whole.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use abaca_scalar::lanes::Real;
use abaca_scalar::{Backend, DefaultFloatMode};
use abaca_storage::Buffer;

use super::ahead::Ahead;
use super::micro::{Block, End, Runs, SPARE_ROWS};
use super::table::{Spacing, fill};
use super::task::STRIP;
use super::{BLOCK, NAME};
use crate::leaf::{LINE, enter};
use crate::{Error, Result};

/// The chains of fused multiply-adds of one of [`Dot`](super::Dot)'s blocks, paused between positions.
///
/// ```
/// let mut chains = abaca_kernels::Chains::<f32>::new(2, 1)?;
/// chains.feed(&[1.0, 2.0], 1, &[10.0])?;
/// chains.feed(&[3.0], 1, &[100.0])?; // The second row takes nothing.
/// let mut sums = [0.5; 2];
/// chains.add_to(&mut sums)?;
/// assert_eq!(sums, [310.5, 20.5]);
/// # Ok::<(), abaca_kernels::Error>(())
/// ```
#[derive(Debug)]
pub struct Chains<T> {
    rows: usize,
    columns: usize,
    /// The columns, rounded up to whole cache lines.
    width: usize,
    /// The rows that have taken a position. The others are `+0.0`.
    started: usize,
    paused: Buffer,
    element: PhantomData<T>,
}

impl<T: Real> Chains<T> {
    /// Chains at `+0.0`, for a result of this size.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        let width = columns.checked_next_multiple_of(LINE / size_of::<T>()).unwrap_or(usize::MAX);
        let bytes = rows.saturating_add(SPARE_ROWS).saturating_mul(width).saturating_mul(size_of::<T>());
        Ok(Self { rows, columns, width, started: 0, paused: Buffer::zeroed(bytes)?, element: PhantomData })
    }

    /// Continues the first rows' chains, by a position for each row of `rhs`. Each row of `lhs` has `stride` elements,
    /// and starts with its factors.
    ///
    /// # Errors
    /// If the operands are not whole rows that fit, there are over 256 positions, or memory runs out.
    pub fn feed(&mut self, lhs: &[T], stride: usize, rhs: &[T]) -> Result<()> {
        let (rows, inner) = (lhs.len() / stride.max(1), rhs.len() / self.columns.max(1));
        let are_whole = (rows * stride, inner * self.columns) == (lhs.len(), rhs.len());
        if !are_whole || rows > self.rows || inner > stride.min(BLOCK) {
            let why = format_args!("{} by {} elements do not fit the chains", lhs.len(), rhs.len());
            return Err(Error::operands(NAME, why));
        }
        if inner == 0 {
            return Ok(());
        }
        let (size, _mode) = (size_of::<T>(), DefaultFloatMode::enter());
        let mut right = Buffer::zeroed(inner * self.width * size)?;
        for (to, from) in right.as_mut_slice::<T>()?.chunks_mut(self.width).zip(rhs.chunks(self.columns)) {
            to[..self.columns].copy_from_slice(from);
        }
        let [left_stride, row_bytes] = [stride, self.width].map(|len| len * size);
        let mut rooms = [[MaybeUninit::uninit(); BLOCK + SPARE_ROWS]; 3];
        let [rows_room, left_room, right_room] = &mut rooms;
        let steps = [size, row_bytes].map(|step| step as isize);
        let lefts = &fill(left_room, Spacing::Packed(steps[0]), 0..inner)[..inner];
        let rights = fill(right_room, Spacing::Packed(steps[1]), 0..inner);

        // The last tile writes up to `SPARE_ROWS` past its rows, where other chains wait.
        let paused = &mut self.paused.bytes_mut()[..(rows + SPARE_ROWS) * row_bytes];
        let waiting = Buffer::from_slice(&paused[rows * row_bytes..])?;
        let panel = if Backend::active().vector_bytes() == LINE { 4 * LINE } else { LINE } / size;
        for first in (0..rows).step_by(STRIP) {
            let height = STRIP.min(rows - first);
            let offsets = fill(rows_room, Spacing::Packed(left_stride as isize), 0..height);
            let sums = paused[first * row_bytes..].as_mut_ptr();
            let block = Block {
                lhs: lhs[first * stride..].as_ptr().cast(),
                rhs: right.bytes().as_ptr(),
                out: sums,
                height,
                rows: [offsets; 2],
                inner: [lefts, rights],
                runs: Runs { first: BLOCK, len: BLOCK, steps },
                columns: self.width,
                panel,
                panel_stride: (panel * size) as isize,
                resume: true,
                end: End::Pause,
                paused: sums,
                paused_stride: row_bytes as isize,
                ahead: &Cell::new(Ahead::NOTHING),
            };
            // SAFETY: the tables are of the rows that were checked above, both `right` and `paused` are rows of whole
            // lines, `paused` has its spare rows, and chains that pause never touch `out`.
            unsafe { enter::<[T; 1], _>(&block) };
        }
        paused[rows * row_bytes..].copy_from_slice(waiting.bytes());
        self.started = self.started.max(rows);
        Ok(())
    }

    /// Adds each chain that took a position to its element of a row-major result, and starts all again.
    ///
    /// # Errors
    /// If the result has too few rows.
    pub fn add_to(&mut self, sums: &mut [T]) -> Result<()> {
        let Some(sums) = sums.get_mut(..self.started * self.columns) else {
            return Err(Error::operands(
                NAME,
                format_args!("{} elements are too few for the chains", sums.len()),
            ));
        };
        let _mode = DefaultFloatMode::enter();
        let paused = self.paused.as_mut_slice::<T>()?;
        for row in 0..std::mem::take(&mut self.started) {
            let chains = &mut paused[row * self.width..][..self.width];
            for (sum, &chain) in sums[row * self.columns..][..self.columns].iter_mut().zip(&*chains) {
                *sum = *sum + chain;
            }
            chains.fill(T::zero());
        }
        Ok(())
    }
}
