//! The store thread's loop: it runs jobs, reads what has changed, and writes usage and heartbeats.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use tokio::sync::oneshot;

use super::{POLL, Reply, SyncMessage, Work, update_replica};
use crate::audit::{self, AuditLog, Event};
use crate::config::NotifyEvent;
use crate::control::job_queue::JobQueue;
use crate::control::{ControlPlane, Task};
use crate::limits::sync_budgets;
use crate::notify::Notification;
use crate::store::{Follower, HEARTBEAT, Polled, Replica, RestoreReport, RunEnd, Store};
use crate::sys::clock::monotonic_ms;
use crate::sys::diagnostics::{error, info, warn};
use crate::sys::memory;

/// The pause after a sync that ran jobs. This pause rate-limits look-ups of unknown tokens. One
/// sync serves all the waiting look-ups, so a flood of invalid tokens cannot starve a valid one.
const MIN_SYNC_INTERVAL: Duration = Duration::from_millis(10);

/// Agents can queue many jobs, and a revocation must not wait behind them. No job starts later than
/// this after a sync.
const JOB_SLICE: Duration = Duration::from_millis(50);

/// A `restore` record names at most this many revoked tokens and grants.
const MAX_RECORDED_IDS: usize = 1000;

pub(super) struct StoreSync {
    control: Arc<ControlPlane>,
    store: Store,
    follower: Follower,
    replica: Replica,
    log: Arc<AuditLog>,
    next_heartbeat: Instant,
    /// Whether a suspension may have been read since the last notification of one.
    has_read_suspension: bool,
}

impl StoreSync {
    pub(super) fn new(
        control: Arc<ControlPlane>,
        store: Store,
        follower: Follower,
        replica: Replica,
        log: Arc<AuditLog>,
    ) -> Self {
        let next_heartbeat = Instant::now() + HEARTBEAT;
        Self { control, store, follower, replica, log, next_heartbeat, has_read_suspension: true }
    }

    pub(super) fn run(mut self, receiver: &mpsc::Receiver<SyncMessage>) {
        let _heartbeat = self.control.liveness.register(Task::Store);
        let (mut queue, mut last_error) = (JobQueue::new(), None);
        loop {
            let first = queue.is_empty().then(|| receiver.recv_timeout(POLL).ok()).flatten();
            let had_jobs = first.is_some() || !queue.is_empty();
            for job in first.into_iter().chain(receiver.try_iter()) {
                match job {
                    SyncMessage::Run(agent, work) => queue.push(agent, work),
                    SyncMessage::Changed => {}
                    SyncMessage::Stop(run_end, done) => {
                        run_jobs(&mut queue, &self.store);
                        return self.stop(run_end.as_deref(), done);
                    }
                }
            }
            let (replies, writing) = run_jobs(&mut queue, &self.store);
            // The snapshot's age counts from the start of the read, however late the response
            // arrives.
            let (as_of, read) = (monotonic_ms(), self.read());
            replies.into_iter().for_each(|reply| reply(&read));
            match read.and_then(|()| self.write()) {
                Ok(()) => {
                    self.control.last_sync.fetch_max(as_of, Relaxed);
                    if last_error.take().is_some() {
                        info!("the store can be used again");
                    }
                }
                // Report each different error: a lost connection may become a rejected password.
                Err(error) => {
                    let text = Some(format!("{error:#}"));
                    if last_error != text {
                        self.report_error(&error);
                        last_error = text;
                    }
                }
            }
            // Commands wait for the write lock by polling, so it must be free half of the time.
            if had_jobs {
                thread::sleep(writing.clamp(MIN_SYNC_INTERVAL, JOB_SLICE));
            }
        }
    }

    fn read(&mut self) -> anyhow::Result<()> {
        let refreshed = self.store.refresh();
        if !matches!(refreshed, Ok(false)) {
            self.follower.request_full_read();
            self.next_heartbeat = Instant::now();
        }
        refreshed?;
        // After a restore, the second poll reads the repaired store.
        for _ in 0..2 {
            match self.follower.poll(&self.store)? {
                Polled::Unchanged => return Ok(()),
                Polled::Changed(update) => {
                    self.has_read_suspension |= update.has_suspension();
                    self.control.apply(update);
                    return Ok(());
                }
                Polled::Restored(restore) => {
                    self.record_restore(&restore);
                    self.next_heartbeat = Instant::now();
                }
            }
        }
        bail!("it keeps losing changes")
    }

    fn record_restore(&self, restore: &RestoreReport) {
        let RestoreReport { known_revision, found_revision, revoked, suspended } = restore;
        self.log.append(&Event::Restore(audit::Restore {
            known_revision: Some(*known_revision),
            found_revision: Some(*found_revision),
            revocations: Some(revoked.len()),
            revoked: &revoked[..revoked.len().min(MAX_RECORDED_IDS)],
            suspended,
            budgets: &[],
        }));
        warn!(
            "the store {} has lost changes, as it does when a backup is restored. Revocations \
             that this process repeated: {}. Suspensions: {}",
            self.store.location(),
            revoked.len(),
            suspended.len()
        );
    }

    fn write(&mut self) -> anyhow::Result<()> {
        let has_new_policy = update_replica(&mut self.replica, &self.control.snapshot().policy);
        if has_new_policy || Instant::now() >= self.next_heartbeat {
            self.store.heartbeat(&self.replica)?;
            self.next_heartbeat = Instant::now() + HEARTBEAT;
            memory::release();
        }
        self.sync_budgets()?;
        self.notify_of_suspensions()
    }

    /// Every proxy reads a suspension, and the first one that claims it in the store notifies.
    fn notify_of_suspensions(&mut self) -> anyhow::Result<()> {
        if self.has_read_suspension
            && self.control.snapshot().policy.settings.notifies(NotifyEvent::Suspend)
        {
            for agent in &self.store.claim_suspensions(self.follower.scope().agent())? {
                self.control.notify(&Notification::Suspend { agent });
            }
            self.has_read_suspension = false;
        }
        Ok(())
    }

    fn sync_budgets(&self) -> anyhow::Result<()> {
        let agent = self.follower.scope().agent();
        let budgets = &sync_budgets(&self.control.agent_counters, &self.store, agent)?;
        if !budgets.is_empty() {
            self.log.append(&Event::Restore(audit::Restore { budgets, ..Default::default() }));
            warn!(
                "the store has lost counts of bytes, as it does when a backup is restored: they were put back"
            );
        }
        Ok(())
    }

    fn stop(self, run_end: Option<&RunEnd>, done: oneshot::Sender<()>) {
        let saved = self
            .sync_budgets()
            .and_then(|()| run_end.map_or(Ok(()), |end| self.store.end_run(end)));
        if let Err(error) = saved.and_then(|()| self.store.deregister_replica(&self.replica)) {
            self.report_error(&error);
        }
        drop(self);
        let _ = done.send(());
    }

    fn report_error(&self, error: &anyhow::Error) {
        error!("cannot use the store {}: {error:#}", self.store.location());
    }
}

/// Runs jobs for one slice of time. Returns their replies, and the time that agents' jobs took.
/// Only those jobs write.
fn run_jobs(queue: &mut JobQueue<Work>, store: &Store) -> (Vec<Reply>, Duration) {
    let (slice_began, mut replies, mut writing) = (Instant::now(), Vec::new(), Duration::ZERO);
    while slice_began.elapsed() < JOB_SLICE
        && let Some((agent, work)) = queue.pop()
    {
        let began = Instant::now();
        replies.push(work(store));
        if agent.is_some() {
            writing += began.elapsed();
        }
    }
    (replies, writing)
}
