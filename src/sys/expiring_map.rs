//! A map whose entries expire, and which drops the oldest to stay within a size.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::clock::{millis, uptime_ms};
use super::digest::Digest;

/// About what an entry takes, apart from what its value points to.
const ENTRY_SIZE: usize = 200;

/// What is left of an entry after its key was inserted again.
const REPLACED_SIZE: usize = size_of::<(Digest, usize)>();

#[derive(Debug)]
pub(crate) struct ExpiringMap<V> {
    capacity: usize,
    lifetime: u64,
    entries: Mutex<Entries<V>>,
}

#[derive(Debug)]
struct Entries<V> {
    /// Each value has the number of its insertion, and the time at which it expires.
    values: HashMap<Digest, (V, u64, u64)>,
    /// The key and the size of each insertion, oldest first.
    order: VecDeque<(Digest, usize)>,
    /// The number of the first insertion in `order`.
    first: u64,
    size: usize,
}

impl<V: Clone> ExpiringMap<V> {
    /// `capacity` is in bytes.
    pub(crate) fn new(capacity: usize, lifetime: Duration) -> Self {
        let entries =
            Entries { values: HashMap::default(), order: VecDeque::new(), first: 0, size: 0 };
        Self { capacity, lifetime: millis(lifetime), entries: entries.into() }
    }

    pub(crate) fn get(&self, key: &[&str]) -> Option<V> {
        let key = digest(key);
        let entries = self.entries.lock();
        entries
            .values
            .get(&key)
            .filter(|(.., expires)| uptime_ms() < *expires)
            .map(|(value, ..)| value.clone())
    }

    /// `size` is that of the memory that `value` points to.
    pub(crate) fn insert(&self, key: &[&str], value: V, size: usize) {
        let (key, size) = (digest(key), size + ENTRY_SIZE);
        let entries = &mut *self.entries.lock();
        let number = entries.first + entries.order.len() as u64;
        let replaced = entries.values.insert(key, (value, number, uptime_ms() + self.lifetime));
        if let Some((_, earlier, _)) = replaced
            && let Some((_, size)) = entries.order.get_mut((earlier - entries.first) as usize)
        {
            entries.size -= std::mem::replace(size, REPLACED_SIZE) - REPLACED_SIZE;
        }
        entries.order.push_back((key, size));
        entries.size += size;
        while entries.size > self.capacity
            && let Some((oldest, size)) = entries.order.pop_front()
        {
            if entries.values.get(&oldest).is_some_and(|(_, number, _)| *number == entries.first) {
                entries.values.remove(&oldest);
            }
            (entries.first, entries.size) = (entries.first + 1, entries.size - size);
        }
    }
}

fn digest(key: &[&str]) -> Digest {
    Digest::of(&Vec::from_iter(key.iter().flat_map(|part| [part.as_bytes(), b"\xff"])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_entry_gives_way_and_an_expired_one_is_gone() {
        let map = ExpiringMap::new(3 * ENTRY_SIZE, Duration::from_secs(3600));
        for (value, key) in ["a", "b", "a", "c", "d"].into_iter().enumerate() {
            map.insert(&[key], value, 0);
        }
        assert_eq!(
            ["a", "b", "c", "d"].map(|key| map.get(&[key])),
            [Some(2), None, Some(3), Some(4)]
        );
        let roomy = ExpiringMap::new(4 * ENTRY_SIZE, Duration::from_secs(3600));
        ["a"].into_iter().chain(["b"; 8]).for_each(|key| roomy.insert(&[key], (), 0));
        assert_eq!(roomy.get(&["a"]), Some(()));
        let expired = ExpiringMap::new(3 * ENTRY_SIZE, Duration::ZERO);
        expired.insert(&["a"], (), 0);
        assert_eq!(expired.get(&["a"]), None);
    }
}
