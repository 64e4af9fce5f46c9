//! Every open connection and stream, for the tasks that act on all of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::active::Exchange;
use super::downstream::{Downstream, OpenExchanges};
use crate::config::MemoryLimits;
use crate::limits::{Gauge, MemoryAccount, MemoryBudget, MemoryShares, cost};
use crate::proxy::conn::{ConnectionInfo, ConnectionState, Interrupt, Lifecycle};

/// A downstream stays registered until it and all of its exchanges are dropped, so an upload that
/// outlives its client is still re-authorized. Ended entries are removed lazily.
#[derive(Default)]
pub(crate) struct Registry {
    /// Oldest first.
    entries: Mutex<Vec<Registration>>,
    connections: Arc<Gauge>,
    peak: AtomicU64,
    /// The memory of the connections on which no request has been allowed.
    anonymous: MemoryShares,
}

struct Registration {
    lifecycle: Weak<Lifecycle>,
    exchanges: Arc<OpenExchanges>,
    is_stream: bool,
}

/// A downstream as other tasks see it.
pub(crate) struct Registered {
    pub lifecycle: Arc<Lifecycle>,
    exchanges: Arc<OpenExchanges>,
    is_stream: bool,
}

impl Registry {
    pub(crate) fn add_connection(
        &self,
        connection: ConnectionInfo,
        limits: MemoryLimits,
    ) -> Downstream {
        let budget = MemoryBudget::anonymous(&self.anonymous, limits);
        let (memory, counted) =
            (MemoryAccount::new(budget, cost::CONNECTION), self.connections.take(u64::MAX));
        let lifecycle = Lifecycle::new(ConnectionState::Accepted, memory, counted);
        let downstream = Downstream {
            connection: Arc::new(connection),
            lifecycle: Arc::new(lifecycle),
            is_concurrent: false,
            exchanges: Arc::default(),
        };
        self.peak.fetch_max(self.connection_count(), Relaxed);
        self.insert(Registration::new(&downstream));
        downstream
    }

    /// Adds an HTTP/2 stream whose request has arrived while `open_streams` others are open.
    pub(crate) fn add_stream(
        &self,
        connection: &Arc<ConnectionInfo>,
        memory: MemoryAccount,
        open_streams: usize,
    ) -> Downstream {
        let downstream = Downstream {
            connection: Arc::clone(connection),
            lifecycle: Arc::new(Lifecycle::new(ConnectionState::AwaitingResponse, memory, None)),
            is_concurrent: open_streams > 0,
            exchanges: Arc::default(),
        };
        self.insert(Registration { is_stream: true, ..Registration::new(&downstream) });
        downstream
    }

    fn insert(&self, entry: Registration) {
        let mut entries = self.entries.lock();
        // Pruning only when the list is full keeps it within a multiple of its live entries, at a
        // constant cost for each insertion.
        if entries.len() == entries.capacity() {
            entries.retain(Registration::is_live);
            let live = entries.len();
            entries.reserve(live);
        }
        entries.push(entry);
    }

    /// The number of client connections, without their streams.
    pub(crate) fn connection_count(&self) -> u64 {
        self.connections.get()
    }

    pub(crate) fn anonymous_memory(&self) -> u64 {
        self.anonymous.reserved.used()
    }

    /// Every live downstream, oldest first.
    pub(crate) fn all(&self) -> Vec<Registered> {
        let mut entries = self.entries.lock();
        entries.retain(Registration::is_live);
        let upgrade = |entry: &Registration| {
            let (lifecycle, exchanges) = (entry.lifecycle.upgrade()?, Arc::clone(&entry.exchanges));
            Some(Registered { lifecycle, exchanges, is_stream: entry.is_stream })
        };
        entries.iter().filter_map(upgrade).collect()
    }

    /// Frees spare capacity if fewer than half of the peak number of connections are open, and
    /// returns whether it did. The peak is then halved, so a large burst is released in steps.
    pub(crate) fn shrink_after_peak(&self) -> bool {
        let peak = self.peak.load(Relaxed);
        let has_fallen = self.connection_count() < peak / 2;
        if has_fallen {
            self.peak.store(peak / 2, Relaxed);
            self.entries.lock().shrink_to_fit();
        }
        has_fallen
    }

    /// Evicts some connections that have no request in progress. Those that never had a request
    /// allowed go first, oldest first. Many go at once, so that a flood does not cost a scan each.
    pub(crate) fn evict_idle(&self) {
        self.evict(|_| true);
    }

    /// Like [`Self::evict_idle`], but spares the connections whose memory an agent pays for.
    pub(crate) fn evict_anonymous(&self) {
        self.evict(|downstream| !downstream.exchanges.was_ever_used());
    }

    fn evict(&self, is_candidate: impl Fn(&Registered) -> bool) {
        let mut idle = self.all();
        idle.retain(|downstream| {
            !downstream.is_stream
                && !matches!(downstream.lifecycle.interrupt.get(), Some(Interrupt::Evicted))
                && is_candidate(downstream)
                && downstream.lifecycle.state() != ConnectionState::AwaitingResponse
                && downstream.exchanges().next().is_none()
        });
        idle.sort_by_cached_key(|downstream| downstream.exchanges.was_ever_used());
        for downstream in &idle[..idle.len().div_ceil(8)] {
            downstream.lifecycle.send(Interrupt::Evicted);
        }
    }
}

impl Registration {
    fn new(downstream: &Downstream) -> Self {
        let lifecycle = Arc::downgrade(&downstream.lifecycle);
        Self { lifecycle, exchanges: Arc::clone(&downstream.exchanges), is_stream: false }
    }

    fn is_live(&self) -> bool {
        self.lifecycle.strong_count() > 0
    }
}

impl Registered {
    /// The open exchanges, outermost first.
    pub(crate) fn exchanges(&self) -> impl Iterator<Item = Arc<Exchange>> + use<> {
        self.exchanges.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::conn::ConnectionEvent;
    use crate::proxy::testing::connection_info;

    #[test]
    fn ended_connections_do_not_accumulate() {
        let registry = Registry::default();
        let _open = registry.add_connection(connection_info(), MemoryLimits::default());
        for _ in 0..1000 {
            registry.add_connection(connection_info(), MemoryLimits::default());
        }
        assert!(registry.entries.lock().len() <= 8);
        assert_eq!((registry.connection_count(), registry.all().len()), (1, 1));
    }

    #[test]
    fn the_oldest_connection_without_a_request_is_evicted() {
        let registry = Registry::default();
        let connections =
            [(); 3].map(|()| registry.add_connection(connection_info(), MemoryLimits::default()));
        connections[0].lifecycle.apply(ConnectionEvent::RequestReceived);
        registry.evict_idle();
        let evicted = connections.each_ref().map(|c| c.lifecycle.interrupt.initialized());
        assert_eq!(evicted, [false, true, false]);
    }
}
