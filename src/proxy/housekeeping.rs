//! The background task that records throttled refusals and the progress of long exchanges, and frees
//! what is no longer used.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::exchange::Registry;
use super::http::Forwarder;
use super::record::Recorder;
use crate::control::{ControlPlane, Task};
use crate::sys::memory;

const PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Housekeeping {
    pub control: Arc<ControlPlane>,
    pub recorder: Arc<Recorder>,
    pub forwarder: Arc<Forwarder>,
    pub registry: Arc<Registry>,
}

impl Housekeeping {
    pub(super) async fn run(self) {
        let heartbeat = self.control.liveness.register(Task::Housekeeping);
        loop {
            heartbeat.beat();
            tokio::time::sleep(PERIOD).await;
            self.recorder.record_suppressed();
            self.record_progress();
            self.recorder.recent_denials.prune(&self.control.snapshot());
            self.forwarder.pool.prune();
            memory::release();
            if self.registry.shrink_after_peak() {
                memory::release_on_workers();
            }
        }
    }

    /// While the log is down, its queue must not grow.
    fn record_progress(&self) {
        if !self.recorder.log.is_down() {
            let now = Instant::now();
            for downstream in self.registry.all() {
                downstream.exchanges().for_each(|exchange| exchange.record_progress(now));
            }
        }
    }
}
