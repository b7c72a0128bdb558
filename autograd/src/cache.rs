//! A map that forgets what has not been used for a while.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Holds at most `capacity` entries, dropping the one that was used longest ago.
#[derive(Debug)]
pub(crate) struct Cache<K, V> {
    entries: FxHashMap<K, (V, u64)>,
    capacity: usize,
    clock: u64,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: FxHashMap::default(), capacity, clock: 0 }
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        let (value, used) = self.entries.get_mut(key)?;
        self.clock += 1;
        *used = self.clock;
        Some(value.clone())
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.clock += 1;
        self.entries.insert(key, (value, self.clock));
        if self.entries.len() > self.capacity {
            let oldest = self.entries.values().map(|entry| entry.1).min();
            self.entries.retain(|_, entry| Some(entry.1) != oldest);
        }
    }
}

/// A cache that belongs to one thread, so that no lock is needed.
pub(crate) type Local<K, V> = std::thread::LocalKey<std::cell::RefCell<Cache<K, V>>>;

/// The value for `key`, made if it is not there. `make` may use the same cache.
pub(crate) fn remembered<K: Hash + Eq, V: Clone>(
    cache: &'static Local<K, V>,
    key: K,
    make: impl FnOnce(&K) -> crate::Result<V>,
) -> crate::Result<V> {
    // A thread that is shutting down remembers nothing.
    if let Ok(Some(value)) = cache.try_with(|cache| cache.borrow_mut().get(&key)) {
        return Ok(value);
    }
    let value = make(&key)?;
    let _ = cache.try_with(|cache| cache.borrow_mut().insert(key, value.clone()));
    Ok(value)
}
