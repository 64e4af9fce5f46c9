//! How far a destination is behind the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use jiff::Timestamp;

/// A chain that this process writes.
#[derive(Clone)]
pub(crate) struct OwnChain {
    pub instance: String,
    /// The last record that is in a segment.
    pub written: Arc<AtomicU64>,
}

#[derive(Default)]
pub(crate) struct Lag {
    pub destination: &'static str,
    written: Arc<AtomicU64>,
    /// The last record of the process's own chain that the destination has.
    pub(super) seq: AtomicU64,
    /// No waiting record of that chain is older than this, in milliseconds since 1970.
    oldest: AtomicI64,
    /// The chains of other processes that have ended, and that the destination lacks.
    pub ended_chains: AtomicU64,
    pub shipped: AtomicU64,
    pub rejected: AtomicU64,
    pub failures: AtomicU64,
}

impl Lag {
    pub(super) fn new(destination: &'static str, own: Option<&OwnChain>) -> Self {
        let written = own.map(|own| Arc::clone(&own.written)).unwrap_or_default();
        let oldest = Timestamp::now().as_millisecond().into();
        Self { destination, written, oldest, ..Self::default() }
    }

    /// The process's own records that the destination lacks.
    pub(crate) fn records(&self) -> u64 {
        self.written.load(Relaxed).saturating_sub(self.seq.load(Relaxed))
    }

    /// How long the oldest of those records has waited.
    pub(crate) fn seconds(&self) -> u64 {
        let waited = Timestamp::now().as_millisecond().saturating_sub(self.oldest.load(Relaxed));
        if self.records() == 0 { 0 } else { waited.max(0).unsigned_abs() / 1000 }
    }

    pub(super) fn set_oldest(&self, time: Timestamp) {
        self.oldest.store(time.as_millisecond(), Relaxed);
    }
}
