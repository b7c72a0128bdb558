//! Gives out ranges of one buffer, and reuses those that come back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct Arena {
    /// The length of each free range, by its start. No two touch.
    free: BTreeMap<usize, usize>,
    /// The same ranges, as length and start.
    by_length: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Arena {
    /// The start of the tightest free range for `bytes`. It is on a cache line.
    pub fn take(&mut self, bytes: usize) -> Range<usize> {
        // Arrays that stream together stall each other if they are whole pages apart.
        let bytes = bytes
            .saturating_add(if bytes >= 4096 { 5 * 64 } else { 0 })
            .max(1)
            .checked_next_multiple_of(64)
            .unwrap_or(usize::MAX);
        let last = self
            .free
            .last_key_value()
            .map(|(&start, &len)| (len, start))
            .filter(|(len, start)| start + len == self.end);
        let (len, start) =
            self.by_length.range((bytes, 0)..).next().copied().or(last).unwrap_or((0, self.end));
        self.remove(start);
        let end = start.saturating_add(bytes);
        if len > bytes {
            self.insert(end, len - bytes);
        }
        self.end = self.end.max(end);
        start..end
    }

    pub fn give(&mut self, Range { mut start, mut end }: Range<usize>) {
        if let Some((&before, &len)) = self.free.range(..start).next_back()
            && before + len == start
        {
            start -= self.remove(before);
        }
        end += self.remove(end);
        self.insert(start, end - start);
    }

    fn insert(&mut self, start: usize, len: usize) {
        self.free.insert(start, len);
        self.by_length.insert((len, start));
    }

    fn remove(&mut self, start: usize) -> usize {
        self.free.remove(&start).inspect(|&len| _ = self.by_length.remove(&(len, start))).unwrap_or(0)
    }
}
