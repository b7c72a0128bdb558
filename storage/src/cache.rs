//! Values that are dear to make, remembered within a bound in bytes.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

/// Threads take these in turn, so that a lookup rarely waits for a lock or shares a cache line.
const SHARDS: usize = 64;

/// A map in which each thread finds what it has put there, with one limit for the whole process. When it passes its limit, it drops the entries that were used longest ago.
pub struct Cache<K, V> {
    shards: [Padded<K, V>; SHARDS],
    bytes: AtomicUsize,
    limit: usize,
}

#[repr(align(128))]
struct Padded<K, V>(Mutex<Shard<K, V>>);

struct Shard<K, V> {
    /// By the key's hash, so that a lookup need not build a key. Of two keys with one hash the later stays.
    entries: FxHashMap<u64, Entry<K, V>>,
    clock: u64,
}

struct Entry<K, V> {
    key: K,
    value: Arc<V>,
    bytes: usize,
    used: u64,
}

impl<K, V> Padded<K, V> {
    fn lock(&self) -> MutexGuard<'_, Shard<K, V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K, V> Cache<K, V> {
    /// An empty cache that holds at most `limit` bytes.
    pub const fn new(limit: usize) -> Self {
        let shards = [const {
            Padded(Mutex::new(Shard { entries: FxHashMap::with_hasher(FxBuildHasher), clock: 0 }))
        }; SHARDS];
        Self { shards, bytes: AtomicUsize::new(0), limit }
    }

    #[inline]
    fn own(&self) -> MutexGuard<'_, Shard<K, V>> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHARDS);
        self.shards[SHARD.with(|shard| *shard)].lock()
    }

    /// The value of the key that has this hash and that `is_it` accepts.
    #[inline]
    pub fn find(&self, hash: u64, is_it: impl FnOnce(&K) -> bool) -> Option<Arc<V>> {
        let Shard { entries, clock } = &mut *self.own();
        let entry = entries.get_mut(&hash).filter(|entry| is_it(&entry.key))?;
        *clock += 1;
        entry.used = *clock;
        Some(entry.value.clone())
    }

    /// Keeps a value that takes this many bytes with its key, unless that is over the limit.
    pub fn insert(&self, hash: u64, key: K, value: Arc<V>, bytes: usize) {
        if bytes > self.limit {
            return;
        }
        while self.bytes.load(Ordering::Relaxed) + bytes > self.limit && self.drop_older(2) {}
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        let replaced = {
            let Shard { entries, clock } = &mut *self.own();
            *clock += 1;
            entries.insert(hash, Entry { key, value, bytes, used: *clock })
        };
        self.bytes.fetch_sub(replaced.map_or(0, |entry| entry.bytes), Ordering::Relaxed);
    }

    /// Drops every thread's entries.
    pub fn clear(&self) {
        self.drop_older(1);
    }

    /// Drops one in `one_in` of each shard's entries, the least recently used, and says if there were any.
    fn drop_older(&self, one_in: usize) -> bool {
        // They are dropped after the locks, as an entry can hold a user's kernel.
        let mut dropped = Vec::new();
        for shard in &self.shards {
            let entries = &mut shard.lock().entries;
            let mut uses: Vec<_> = entries.values().map(|entry| entry.used).collect();
            let Some(last) = uses.len().div_ceil(one_in).checked_sub(1) else { continue };
            let newest = *uses.select_nth_unstable(last).1;
            dropped.extend(entries.extract_if(|_, entry| entry.used <= newest));
            entries.shrink_to_fit();
        }
        self.bytes.fetch_sub(dropped.iter().map(|(_, entry)| entry.bytes).sum(), Ordering::Relaxed);
        !dropped.is_empty()
    }
}

impl<K: Hash + Eq, V> Cache<K, V> {
    /// The value for `key`. If it is not there, `make` gives it and its bytes, and may use the same cache.
    ///
    /// # Errors
    /// Those of `make`.
    pub fn get_or_make<E>(
        &self,
        key: K,
        make: impl FnOnce(&K) -> Result<(V, usize), E>,
    ) -> Result<Arc<V>, E> {
        let hash = FxBuildHasher.hash_one(&key);
        if let Some(value) = self.find(hash, |old| *old == key) {
            return Ok(value);
        }
        let (value, bytes) = make(&key)?;
        let value = Arc::new(value);
        self.insert(hash, key, value.clone(), bytes);
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_holds_across_threads_and_keeps_what_is_used() {
        static CACHE: Cache<usize, usize> = Cache::new(1000);
        let get = |key, value| *CACHE.get_or_make(key, |_| Ok::<_, ()>((value, 100))).unwrap();
        get(0, 7);
        for key in 1..50 {
            get(key, 0);
            assert_eq!(get(0, 8), 7, "the entry in use stays");
        }
        for key in 50..100 {
            std::thread::spawn(move || get(key, 0)).join().unwrap();
            assert!(CACHE.bytes.load(Ordering::Relaxed) <= 1000);
        }
        CACHE.clear();
        assert_eq!((CACHE.bytes.load(Ordering::Relaxed), get(99, 9)), (0, 9));
    }
}
