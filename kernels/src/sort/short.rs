//! Sorts many short lines at once, one in each lane. An element's place is the number of those that go before it.

use abaca_scalar::lanes::{Job, Simd, dispatch};

use super::line::{Encode, Line};
use crate::leaf::Step;

/// The comparisons grow as the square of the length, and beyond this they cost more than a network for each line.
pub(super) const LONGEST: usize = 16;
/// The lines that are sorted at once.
pub(super) const LINES: usize = 64;

type Columns = [[i64; LINES]];

/// Sorts `count` lines of `len` elements that start `spacing` bytes apart, or gives the positions that would.
///
/// # Safety
/// - `len` is at most [`LONGEST`], and `count` at most [`LINES`].
/// - The lines from `from` are readable, and those from `to` writable and apart from them.
/// - `to` has `i64` if it `gives_positions`, and otherwise the type of `from`.
pub(super) unsafe fn sort(
    [from, to]: [Line; 2],
    spacing: [isize; 2],
    [count, len]: [usize; 2],
    gives_positions: bool,
) {
    let [mut keys, mut places] = [[[0; LINES]; LONGEST]; 2];
    for (i, column) in keys[..len].iter_mut().enumerate() {
        // SAFETY: these are element `i` of each of the lines.
        unsafe {
            Line { first: from.first.step(i, from.stride), stride: spacing[0], ..from }
                .read(&mut column[..count])
        };
    }
    dispatch(Encode(keys[..len].as_flattened_mut(), from.carrier::<i64>()));
    dispatch(Places { keys: &keys[..len], places: &mut places[..len] });
    for (i, column) in places[..len].iter().enumerate() {
        let pairs = column[..count].iter().enumerate().map(|(line, &place)| {
            let source = from.first.step(line, spacing[0]).step(i, from.stride);
            (source, to.first.step(line, spacing[1]).step(place as usize, to.stride))
        });
        // SAFETY: a place counts other elements of its line, so it is below `len`.
        unsafe {
            match to.dtype.size() {
                _ if gives_positions => pairs.for_each(|(_, target)| target.cast::<i64>().write(i as i64)),
                4 => pairs.for_each(|(source, target)| target.copy_from_nonoverlapping(source, 4)),
                8 => pairs.for_each(|(source, target)| target.copy_from_nonoverlapping(source, 8)),
                size => pairs.for_each(|(source, target)| target.copy_from_nonoverlapping(source, size)),
            }
        }
    }
}

struct Places<'a> {
    keys: &'a Columns,
    /// They start as zeros.
    places: &'a mut Columns,
}

impl Job for Places<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self) {
        for later in 1..self.keys.len() {
            let (before, own) = self.places.split_at_mut(later);
            for (earlier, keys) in before.iter_mut().zip(self.keys) {
                for line in 0..LINES {
                    let is_inverted = i64::from(keys[line] > self.keys[later][line]);
                    earlier[line] += is_inverted;
                    own[0][line] += 1 - is_inverted;
                }
            }
        }
    }
}
