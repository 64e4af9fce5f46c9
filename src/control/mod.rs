//! Keeps a running proxy's [`Snapshot`] up to date.
//!
//! One thread watches the policy's files, and another polls the store. Each thread tells the
//! [`SnapshotBuilder`] what has changed, and swaps in the new snapshot. Requests only load the
//! current snapshot.

mod collector;
mod grant_request;
mod job_queue;
mod liveness;
mod load;
mod operator;
mod reload;
mod shipping;
mod startup_settings;
mod sync;
mod token_view;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use collector::{Collector, CommandExport};
pub(crate) use grant_request::GrantRequest;
pub(crate) use liveness::{Liveness, Task};
pub(crate) use load::{LoadedPolicy, Role};
pub(crate) use operator::{Approved, NotAnswerable, Operator};
pub(crate) use reload::{ReloadStats, Reloader};
pub(crate) use shipping::start_shippers;
pub(crate) use sync::StoreUnavailable;
pub(crate) use token_view::TokenView;

use crate::identity::{Applied, Snapshot, SnapshotBuilder, SnapshotInputs};
use crate::limits::CounterRegistry;
use crate::notify::{Notification, Notifier};
use crate::store::StoreUpdate;
use crate::sys::clock::{millis, monotonic_ms};

pub(crate) struct ControlPlane {
    pub agent_counters: Arc<CounterRegistry>,
    pub reloads: ReloadStats,
    pub liveness: Arc<Liveness>,
    pub notifier: Notifier,
    /// Becomes true when an operator stops the launch that this process serves.
    pub run_stopped: watch::Sender<bool>,
    snapshot: ArcSwap<Snapshot>,
    builder: Mutex<SnapshotBuilder>,
    changes: watch::Sender<()>,
    store_jobs: mpsc::Sender<sync::SyncMessage>,
    /// When the last successful sync with the store began, in [`monotonic_ms`].
    last_sync: AtomicU64,
    /// When the process was last known to be running, in [`monotonic_ms`].
    last_tick: AtomicU64,
    /// When a failed store job was last reported as an error.
    job_error_reported: Mutex<Option<Instant>>,
}

impl ControlPlane {
    pub(crate) fn snapshot(&self) -> Guard<Arc<Snapshot>> {
        self.snapshot.load()
    }

    /// Returns a receiver that is notified after each new snapshot that may affect a request in
    /// progress.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Tells the receivers in the current `proxy.notify`, without waiting for them.
    pub(crate) fn notify(&self, notification: &Notification<'_>) {
        self.notifier.send(&self.snapshot(), notification);
    }

    /// Changes the inputs and publishes the resulting snapshot.
    pub(crate) fn update(&self, change: impl FnOnce(&mut SnapshotInputs)) {
        let mut builder = self.builder.lock();
        builder.change_inputs(change);
        self.snapshot.store(Arc::new(builder.snapshot()));
        self.changes.send_replace(());
    }

    fn apply(&self, update: StoreUpdate) {
        let mut builder = self.builder.lock();
        let stops_run = update.stops_run();
        let applied = builder.apply(update);
        // After a full read, freeing the old snapshot takes a while, so that comes last.
        let _previous = self.snapshot.swap(Arc::new(builder.snapshot()));
        drop(builder);
        if stops_run {
            self.run_stopped.send_replace(true);
        }
        if applied == Applied::MayAffectRequests {
            self.changes.send_replace(());
        }
    }

    /// Whether the store has missed several polls. The proxy still serves requests until the
    /// snapshot is also stale.
    pub(crate) fn is_store_down(&self) -> bool {
        self.ms_since_sync() > millis(10 * sync::POLL) || self.is_stale()
    }

    /// Records that the process is running. Call this several times a second. Time during which the
    /// process was stopped, as by Ctrl-Z, does not count towards staleness, because the store is
    /// read again within one poll of resuming.
    pub(crate) fn tick(&self) {
        let (now, before) = (monotonic_ms(), self.last_tick.load(Relaxed));
        if now > before + millis(10 * sync::POLL) {
            let _ = self
                .last_sync
                .fetch_update(Relaxed, Relaxed, |seen| Some(now.min(seen + now - before)));
        }
        self.last_tick.store(now, Relaxed);
    }

    fn ms_since_sync(&self) -> u64 {
        self.last_tick.load(Relaxed).saturating_sub(self.last_sync.load(Relaxed))
    }

    /// Whether the store has been unreachable for so long that a revocation may have been missed.
    pub(crate) fn is_stale(&self) -> bool {
        self.ms_since_sync() > millis(self.snapshot().policy.settings.max_stale.max(3 * sync::POLL))
    }
}
