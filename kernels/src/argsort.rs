//! The positions that sort along an axis.

use std::ops::Range;

use abaca_scalar::{Convert, DType, with_element};
use abaca_shape::{Loop, Loops};
use abaca_storage::Buffer;
use smallvec::SmallVec;

use crate::leaf::{Step, check_output, lines, origin, share_of, threads_for};
use crate::{Bases, Error, Kernel, Operand, Result, threads};

const NAME: &str = "argsort";
/// The elements that are worth a thread.
const THREAD_ELEMENTS: usize = 2048;
/// From this length, counting beats comparing.
const RADIX_LEN: usize = 256;

/// The `i64` positions that sort each line along an axis, by one or more keys of one shape.
///
/// The first key decides, then the second, and so on; elements with equal keys keep their order. The two
/// zeros are equal, and all NaNs are equal and greater than every number. Threads share lines, not
/// parts of one.
#[derive(Debug)]
pub struct Argsort {
    keys: SmallVec<[Operand; 1]>,
    output: Operand,
    /// For each key, the loops over the other axes and the loop along this one, with its and the
    /// output's strides in bytes.
    lines: SmallVec<[(Loops<2>, Loop<2>); 1]>,
}

impl Argsort {
    /// The plan along `axis`.
    ///
    /// # Errors
    /// If there is no key or no such axis, the shapes differ, or the output is not `i64` or overlaps itself.
    pub fn new(keys: &[Operand], axis: usize, output: Operand) -> Result<Self> {
        if keys.is_empty() || output.dtype != DType::I64 {
            return Err(Error::operands(
                NAME,
                format_args!("{} keys cannot give positions of {}", keys.len(), output.dtype),
            ));
        }
        check_output(NAME, &output)?;
        let lines = keys.iter().map(|key| lines(NAME, key, &output, axis)).collect::<Result<_>>()?;
        Ok(Self { keys: keys.iter().cloned().collect(), output, lines })
    }

    /// Sorts stably by each key from the last, and by each key's bits from the lowest. An entry is some
    /// of those bits above its element's rank so far, so entries are distinct and any sort is stable.
    ///
    /// # Safety
    /// As for [`Kernel::run`]; no other thread does these lines, which are not empty.
    unsafe fn sort_lines(&self, bases: Bases<'_>, numbers: Range<usize>) -> Result<()> {
        let (ref cells, Loop { extent: len, strides: [_, out_stride] }) = self.lines[0];
        let rank_bits = len.next_power_of_two().ilog2().max(1);
        let mut scratch = Buffer::new(len.saturating_mul(3 * 8))?;
        let (mut order, rest) = scratch.as_mut_slice::<u64>()?.split_at_mut(len);
        let (mut entries, mut spare) = rest.split_at_mut(len);
        for line in numbers {
            order.iter_mut().zip(0..).for_each(|(position, i)| *position = i);
            for (number, (key, (cells, along))) in self.keys.iter().zip(&self.lines).enumerate().rev() {
                let (from, bits) = (
                    bases.get::<u8>(number).step(1, origin(key)).step(1, cells.at(line)[0]),
                    8 * key.dtype.size() as u32,
                );
                for low in (0..bits).step_by(64 - rank_bits as usize) {
                    with_element!(key.dtype, T => for ((entry, &position), rank) in entries.iter_mut().zip(&*order).zip(0..) {
                        // SAFETY: the position is in the line.
                        *entry = unsafe { sort_key::<T>(from.step(position as usize, along.strides[0])) } >> low << rank_bits | rank;
                    });
                    if len < RADIX_LEN {
                        entries.sort_unstable();
                    } else {
                        radix_sort(&mut entries, &mut spare, rank_bits..64.min(rank_bits + bits - low));
                    }
                    entries
                        .iter_mut()
                        .for_each(|entry| *entry = order[(*entry & ((1 << rank_bits) - 1)) as usize]);
                    std::mem::swap(&mut order, &mut entries);
                }
            }
            let to =
                bases.get::<i64>(self.keys.len()).step(1, origin(&self.output)).step(1, cells.at(line)[1]);
            for (i, &position) in order.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { to.step(i, out_stride).write(position as i64) };
            }
        }
        Ok(())
    }
}

/// An unsigned number of the element's width that sorts as the element does.
///
/// # Safety
/// An element's bytes are readable and aligned.
#[inline(always)]
unsafe fn sort_key<T: Convert>(at: *const u8) -> u64 {
    // SAFETY: the caller's promise. A `bool` is read as the byte that it is.
    let x: T = unsafe {
        if T::DTYPE == DType::Bool { T::from_word(at.read().into()) } else { at.cast::<T>().read() }
    };
    let (word, sign) = (x.to_word(), 1 << (8 * size_of::<T>() - 1));
    if !T::DTYPE.is_float() {
        return if T::DTYPE.is_signed() { word ^ sign } else { word };
    }
    let magnitude = word & (sign - 1);
    let number = if word == magnitude { sign + magnitude } else { sign - magnitude };
    if magnitude > T::from_f32(f32::INFINITY).to_word() { sign + (sign - 1) } else { number }
}

/// Sorts stably by these bits, from the lowest digit. The two slices may change places.
fn radix_sort<'a>(entries: &mut &'a mut [u64], spare: &mut &'a mut [u64], bits: Range<u32>) {
    const WIDEST: u32 = 11;
    let total = bits.end - bits.start;
    let width = total.div_ceil(total.div_ceil(if entries.len() < 4096 { 8 } else { WIDEST }));
    let mut starts = [0; 1 << WIDEST];
    for shift in bits.step_by(width as usize) {
        let digit = |entry: u64| (entry >> shift) as usize & ((1 << width) - 1) & ((1 << WIDEST) - 1);
        starts[..1 << width].fill(0);
        entries.iter().for_each(|&entry| starts[digit(entry)] += 1);
        if starts[digit(entries[0])] == entries.len() {
            continue;
        }
        starts[..1 << width].iter_mut().fold(0, |before, start| before + std::mem::replace(start, before));
        for &entry in entries.iter() {
            spare[starts[digit(entry)]] = entry;
            starts[digit(entry)] += 1;
        }
        std::mem::swap(entries, spare);
    }
}

// SAFETY: the loops are made from the operands' layouts, and `new` checked the output for overlap.
unsafe impl Kernel for Argsort {
    fn inputs(&self) -> &[Operand] {
        &self.keys
    }

    fn outputs(&self) -> &[Operand] {
        std::slice::from_ref(&self.output)
    }

    unsafe fn run(&self, bases: Bases<'_>) -> Result<()> {
        let (lines, elements) = (self.lines[0].0.count(), self.output.shape().count());
        let shares = if elements == 0 { 0 } else { threads_for(elements, THREAD_ELEMENTS).min(lines) };
        // SAFETY: the caller's promise; shares have different lines.
        threads::try_run(shares, |share| unsafe { self.sort_lines(bases, share_of(lines, 1, share, shares)) })
    }
}
