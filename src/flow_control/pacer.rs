//! Limiting the data of one body that has been handed to a connection, and is not yet written.
//!
//! Hyper would queue 400 KiB of it, and `h2` any amount. Each drops a chunk once it has written the
//! chunk, so a chunk that notices its own drop tells how much is waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::task::AtomicWaker;

use crate::limits::{Lease, MemoryBudget};

/// A smaller chunk still has a place in a queue, and may keep a whole read buffer alive.
const MIN_CHUNK_COST: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Pacer(Option<Arc<Unwritten>>);

#[derive(Default)]
struct Unwritten {
    bytes: AtomicUsize,
    chunks: AtomicUsize,
    reader: AtomicWaker,
}

/// A chunk may outlive its request, so it holds its own lease.
struct Chunk {
    data: Bytes,
    lease: Lease,
    unwritten: Option<Arc<Unwritten>>,
}

impl Pacer {
    /// Waits until fewer than two chunks, or fewer than `limit` bytes, are unwritten.
    pub(crate) fn poll_ready(&self, cx: &Context<'_>, limit: usize) -> Poll<()> {
        self.poll_until(cx, |own| own.chunks.load(Relaxed) < 2 || own.bytes.load(Relaxed) < limit)
    }

    /// Waits until every chunk is written. The body must have ended, because only one task can wait.
    pub(crate) fn poll_written(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll_until(cx, Unwritten::is_empty)
    }

    pub(crate) fn is_written(&self) -> bool {
        self.0.as_deref().is_none_or(Unwritten::is_empty)
    }

    /// Another handle on the same count.
    pub(crate) fn share(&mut self) -> Self {
        Self(Some(Arc::clone(self.0.get_or_insert_default())))
    }

    fn poll_until(&self, cx: &Context<'_>, is_ready: impl Fn(&Unwritten) -> bool) -> Poll<()> {
        if let Some(unwritten) = self.0.as_deref().filter(|own| !is_ready(own)) {
            unwritten.reader.register(cx.waker());
            if !is_ready(unwritten) {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Counts `data` as unwritten until every clone of the returned bytes has been dropped.
    pub(crate) fn track(&mut self, data: Bytes, budget: &MemoryBudget) -> Bytes {
        let (unwritten, cost) = (self.0.get_or_insert_default(), data.len().max(MIN_CHUNK_COST));
        unwritten.chunks.fetch_add(1, Relaxed);
        unwritten.bytes.fetch_add(cost, Relaxed);
        let (lease, unwritten) = (budget.force_reserve(cost as u64), Some(Arc::clone(unwritten)));
        Bytes::from_owner(Chunk { data, lease, unwritten })
    }
}

impl Unwritten {
    fn is_empty(&self) -> bool {
        self.chunks.load(Relaxed) == 0
    }
}

/// Charges the last chunk of a body to `budget`. No later chunk has to wait for it.
pub(crate) fn charge_until_written(data: Bytes, budget: &MemoryBudget) -> Bytes {
    // The cost of a connection includes this much for each stream that it can have.
    const FREE: usize = 256;
    if data.len() <= FREE {
        return data;
    }
    let lease = budget.force_reserve(data.len().max(MIN_CHUNK_COST) as u64);
    Bytes::from_owner(Chunk { data, lease, unwritten: None })
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if let Some(unwritten) = &self.unwritten {
            unwritten.bytes.fetch_sub(self.lease.amount() as usize, Relaxed);
            unwritten.chunks.fetch_sub(1, Relaxed);
            unwritten.reader.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn a_body_waits_for_its_writer_and_is_charged_until_written() {
        let (budget, cx) = (MemoryBudget::for_test(1 << 20), Context::from_waker(Waker::noop()));
        for (chunk_size, expected_chunks) in [(1, 4), (10_000, 2), (100_000, 2)] {
            let (mut pacer, mut queued) = (Pacer::default(), Vec::new());
            while pacer.poll_ready(&cx, 16 << 10).is_ready() {
                queued.push(pacer.track(vec![0; chunk_size].into(), &budget));
            }
            assert_eq!(queued.len(), expected_chunks);
            queued.pop();
            assert!(pacer.poll_ready(&cx, 16 << 10).is_ready());
            drop(pacer);
            assert!(budget.used()[0] >= chunk_size as u64);
            drop(queued);
            assert_eq!(budget.used(), [0, 0]);
        }
    }
}
