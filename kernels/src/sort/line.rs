//! Sorts one line of any type, through signed integers that have its order.

use abaca_scalar::DType;
use abaca_scalar::lanes::{Job, Simd, dispatch};
use num_traits::Float;

use super::quick::{Key, sort};
use crate::leaf::{Mover, Plane};

/// Evenly spaced elements.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub dtype: DType,
    pub first: *mut u8,
    pub stride: isize,
}

impl Line {
    /// The type of `K`'s size that holds every element.
    pub fn carrier<K: Key>(self) -> DType {
        match self.dtype {
            dtype if dtype.is_float() => <K::Float as abaca_scalar::Element>::DTYPE,
            dtype if dtype.size() == size_of::<K>() => dtype,
            _ => K::DTYPE,
        }
    }

    /// Fills `words` with the bits of the elements, in their carrier.
    ///
    /// # Safety
    /// The line has as many readable elements, and they are no wider than `K`.
    pub unsafe fn read<K: Key>(self, words: &mut [K]) {
        let (to, size) = (words.as_mut_ptr().cast(), size_of::<K>() as isize);
        let plane = Plane::row(words.len(), self.first, self.stride, to, size);
        // SAFETY: the line has an element for each word, and a word has room for the carrier.
        unsafe { Mover::new(self.dtype, self.carrier::<K>()).run(plane) }
    }

    /// Undoes [`read`](Self::read).
    ///
    /// # Safety
    /// As for `read`, and the elements are writable.
    unsafe fn write<K: Key>(self, words: &[K]) {
        let (from, size) = (words.as_ptr().cast(), size_of::<K>() as isize);
        let plane = Plane::row(words.len(), from, size, self.first, self.stride);
        // SAFETY: the line has a writable element for each word.
        unsafe { Mover::new(self.carrier::<K>(), self.dtype).run(plane) }
    }
}

/// Replaces the bits of a carrier by keys. It tells whether it met `-0.0`, which gets the key of `+0.0`.
pub(super) struct Encode<'a, K>(pub &'a mut [K], pub DType);

impl<K: Key> Job for Encode<'_, K> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self) -> bool {
        let (Self(words, carrier), sign) = (self, K::min_value());
        let mut has_negative_zero = false;
        if carrier.is_float() {
            let [infinity, nan] = [K::Float::infinity(), Float::nan()].map(bytemuck::cast::<_, K>);
            for word in words {
                let magnitude = *word & !sign;
                let number = if *word < K::zero() { K::zero() - magnitude } else { magnitude };
                has_negative_zero |= *word == sign;
                *word = if magnitude > infinity { nan & !sign } else { number };
            }
        } else if !carrier.is_signed() {
            words.iter_mut().for_each(|word| *word = *word ^ sign);
        }
        has_negative_zero
    }
}

/// Replaces keys by the bits of a carrier.
struct Decode<'a, K>(&'a mut [K], DType);

impl<K: Key> Job for Decode<'_, K> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        let (Self(keys, carrier), sign) = (self, K::min_value());
        if carrier.is_float() {
            for key in keys {
                *key = if *key < K::zero() { (K::zero() - *key) | sign } else { *key };
            }
        } else if !carrier.is_signed() {
            keys.iter_mut().for_each(|key| *key = *key ^ sign);
        }
    }
}

/// Sorts the elements of a line into another. `room` has three words for each.
///
/// # Safety
/// The lines have one type, which is no wider than `K`, and are readable and writable respectively.
pub(super) unsafe fn values<K: Key>(from: Line, to: Line, room: &mut [K]) {
    let (keys, rest) = room.split_at_mut(room.len() / 3);
    let (spare, sorted) = rest.split_at_mut(keys.len());
    // SAFETY: both lines have as many elements as `keys` has words.
    unsafe {
        from.read(keys);
        let has_negative_zero = dispatch(Encode(keys, from.carrier::<K>()));
        sort(keys, spare, sorted);
        let first_zero = has_negative_zero.then(|| sorted.partition_point(|&key| key < K::zero()));
        dispatch(Decode(sorted, from.carrier::<K>()));
        if let Some(first_zero) = first_zero {
            // The zeros are equal, so they keep their order.
            from.read(keys);
            let zeros = keys.iter().filter(|&&word| word & K::max_value() == K::zero());
            sorted[first_zero..].iter_mut().zip(zeros).for_each(|(word, &zero)| *word = zero);
        }
        to.write(sorted);
    }
}

/// Writes the positions that sort `len` elements by the lines of keys. `room` has `len` words for each
/// key, and three times `len` more.
///
/// An entry is the leading bits of an element's first key, above its position. Sorting the entries does
/// all but break the ties between those bits.
///
/// # Safety
/// The keys are readable, there is one and an element, and `to` is a writable line of `i64`.
pub(super) unsafe fn positions(lines: impl Iterator<Item = Line>, to: Line, len: usize, room: &mut [i64]) {
    let (entries, rest) = room.split_at_mut(len);
    let (spare, rest) = rest.split_at_mut(len);
    let (sorted, keys) = rest.split_at_mut(len);
    for (line, keys) in lines.zip(keys.chunks_mut(len)) {
        // SAFETY: each line has `len` elements, as its chunk has words.
        unsafe { line.read(keys) };
        dispatch(Encode(keys, line.carrier::<i64>()));
    }
    let position_bits = len.next_power_of_two().ilog2();
    let is_whole = dispatch(Entries { keys: &keys[..len], entries, position_bits }) && keys.len() == len;
    sort(entries, spare, sorted);

    let position = |entry: i64| entry & ((1 << position_bits) - 1);
    if !is_whole {
        let all_keys = |entry: i64| keys[position(entry) as usize..].iter().step_by(len);
        for tied in sorted.chunk_by_mut(|a, b| (a ^ b) >> position_bits == 0).filter(|run| run.len() > 1) {
            tied.sort_unstable_by(|&a, &b| all_keys(a).cmp(all_keys(b)).then(a.cmp(&b)));
        }
    }
    sorted.iter_mut().for_each(|entry| *entry = position(*entry));
    // SAFETY: `to` has `len` elements, as `sorted` has.
    unsafe { to.write(sorted) };
}

/// Makes the entries, and tells whether they hold all that differs between the keys.
struct Entries<'a> {
    keys: &'a [i64],
    entries: &'a mut [i64],
    position_bits: u32,
}

impl Job for Entries<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self) -> bool {
        let (mut least, mut greatest, mut used) = (i64::MAX, i64::MIN, 0);
        for &key in self.keys {
            (least, greatest, used) = (least.min(key), greatest.max(key), used | key);
        }
        let dropped = (self.position_bits + 1).saturating_sub(greatest.abs_diff(least).leading_zeros());
        for (position, (entry, key)) in self.entries.iter_mut().zip(self.keys).enumerate() {
            let leading = key.wrapping_sub(least) as u64 >> dropped;
            *entry = (leading << self.position_bits) as i64 | position as i64;
        }
        dropped <= used.trailing_zeros()
    }
}
