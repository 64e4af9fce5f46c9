//! The thread that ships records to one destination.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::LogDestination;
use super::lag::{Lag, OwnChain};
use super::worker::Worker;
use crate::sys::diagnostics::{info, warn};
use crate::sys::priority::lower_thread_priority;

/// The pause once everything is shipped. Records that arrive meanwhile share one batch.
const POLL: Duration = Duration::from_millis(100);

/// The pause after a failure doubles, from the first of these to the second.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(8)];

/// The thread ends when this is dropped, once it has shipped what is waiting or has failed.
pub(crate) struct Shipper {
    pub lag: Arc<Lag>,
    is_stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Shipper {
    pub(crate) fn start(
        destination: Box<dyn LogDestination>,
        dir: &Path,
        own: Option<OwnChain>,
    ) -> io::Result<Self> {
        let lag = Arc::new(Lag::new(destination.name(), own.as_ref()));
        let (worker, is_stopping) =
            (Worker::new(destination, dir, own, lag.clone()), Arc::default());
        let thread = thread::Builder::new().name(format!("audit-{}", lag.destination)).spawn({
            let (lag, is_stopping) = (Arc::clone(&lag), Arc::clone(&is_stopping));
            move || run(worker, &lag, &is_stopping)
        })?;
        Ok(Self { lag, is_stopping, thread })
    }

    pub(crate) fn stop(&self) {
        self.is_stopping.store(true, Release);
        self.thread.thread().unpark();
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.thread.is_finished()
    }

    /// Stops the threads, and waits until they have shipped what is waiting or `limit` has passed.
    pub(crate) fn finish_all(shippers: &[Self], limit: Duration) {
        let deadline = Instant::now() + limit;
        shippers.iter().for_each(Self::stop);
        while !shippers.iter().all(Self::has_stopped) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        for lag in shippers.iter().map(|shipper| &shipper.lag).filter(|lag| lag.records() > 0) {
            warn!(
                "some records have not reached {}: a proxy on this machine, or `egret audit ship`, will send them",
                describe(lag)
            );
        }
    }
}

impl Drop for Shipper {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(mut worker: Worker, lag: &Lag, is_stopping: &AtomicBool) {
    lower_thread_priority();
    let (mut last_error, mut retry_delay) = (None, RETRY_DELAYS[0]);
    loop {
        let is_last = is_stopping.load(Acquire);
        if lag.records() == 0 {
            lag.set_oldest(Timestamp::now());
        }
        let shipped = lag.shipped.load(Relaxed);
        let pause = match worker.step() {
            Ok(has_more) => {
                if lag.shipped.load(Relaxed) > shipped && last_error.take().is_some() {
                    info!("the audit log reaches {} again", describe(lag));
                    retry_delay = RETRY_DELAYS[0];
                }
                if has_more {
                    continue;
                }
                POLL
            }
            Err(error) => {
                lag.failures.fetch_add(1, Relaxed);
                let cause = format!("{error:#}");
                if last_error.as_ref() != Some(&cause) {
                    warn!("cannot send the audit log to {}: {cause}", describe(lag));
                }
                last_error = Some(cause);
                let longer = RETRY_DELAYS[1].min(2 * retry_delay);
                std::mem::replace(&mut retry_delay, longer)
            }
        };
        if is_last {
            return;
        }
        // A wait inside the step may have used up the signal of `unpark`.
        if !is_stopping.load(Acquire) {
            thread::park_timeout(pause);
        }
    }
}

fn describe(lag: &Lag) -> &'static str {
    if lag.destination == "store" { "the store" } else { "the collector" }
}
