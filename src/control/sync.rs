//! The thread that owns the proxy's connection to the store.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use arc_swap::ArcSwap;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::ControlPlane;
use super::job_queue::{JobQueue, Owner};
use crate::audit::{self, AuditLog, Event};
use crate::config::{NotifyEvent, Policy};
use crate::identity::{SnapshotBuilder, SnapshotInputs};
use crate::limits::{CounterRegistry, sync_budgets};
use crate::notify::{Notification, Notifier};
use crate::store::{Follower, HEARTBEAT, Polled, Replica, Restore, RunEnd, StateScope, Store};
use crate::sys::clock::monotonic_ms;
use crate::sys::diagnostics::{error, info, warn};
use crate::sys::memory;

/// How often the store is polled. PostgreSQL also sends change notifications, but only polling
/// shows that the server is still reachable.
pub(super) const POLL: Duration = Duration::from_millis(100);

/// The pause after a sync that ran jobs. This pause rate-limits look-ups of unknown tokens. One
/// sync serves all the waiting look-ups, so a flood of invalid tokens cannot starve a valid one.
const MIN_SYNC_INTERVAL: Duration = Duration::from_millis(10);

/// Agents can queue many jobs, and a revocation must not wait behind them. No job starts later than
/// this after a sync.
const JOB_SLICE: Duration = Duration::from_millis(50);

/// A `restore` record names at most this many revoked tokens and grants.
const MAX_RECORDED_IDS: usize = 1000;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Agents cause store jobs, so at most one failed job in this interval is reported as an error.
/// The others are debug events.
const JOB_ERROR_INTERVAL: Duration = Duration::from_secs(10);

/// Called after the next sync, with the result of that sync's read of the store.
type Reply = Box<dyn FnOnce(&anyhow::Result<()>) + Send>;

type Work = Box<dyn FnOnce(&Store) -> Reply + Send>;

pub(super) enum SyncMessage {
    Run(Owner, Work),
    /// The store sent a change notification.
    Changed,
    Stop(Option<Box<RunEnd>>, oneshot::Sender<()>),
}

#[derive(Debug)]
pub(crate) struct StoreUnavailable;

impl ControlPlane {
    /// Builds the first snapshot, and starts the thread that polls `store` for changes in `scope`.
    pub(crate) fn start(
        inputs: SnapshotInputs,
        store: Store,
        scope: StateScope,
        mut replica: Replica,
        log: Arc<AuditLog>,
    ) -> anyhow::Result<Arc<Self>> {
        let (store_jobs, receiver) = mpsc::channel();
        let notifications = store_jobs.clone();
        store.watch(move || drop(notifications.send(SyncMessage::Changed)))?;
        update_replica(&mut replica, &inputs.policy);
        store.heartbeat(&replica)?;
        let agent_counters = Arc::<CounterRegistry>::default();
        let mut builder = SnapshotBuilder::new(inputs, Arc::clone(&agent_counters));
        let mut follower = Follower::new(scope);
        let Polled::Changed(everything) = follower.poll(&store)? else {
            bail!("the first read of the store gave nothing");
        };
        let run_stopped = watch::Sender::new(everything.stops_run());
        builder.apply(everything);
        sync_budgets(&agent_counters, &store, follower.scope().agent())?;
        let control = Arc::new(Self {
            agent_counters,
            reloads: Default::default(),
            liveness: Arc::default(),
            notifier: Notifier::new(Handle::try_current()?),
            run_stopped,
            snapshot: ArcSwap::from_pointee(builder.snapshot()),
            builder: builder.into(),
            changes: watch::Sender::new(()),
            store_jobs,
            last_sync: monotonic_ms().into(),
            last_tick: monotonic_ms().into(),
            job_error_reported: None.into(),
        });
        let store_sync = StoreSync {
            control: Arc::clone(&control),
            store,
            follower,
            replica,
            log,
            next_heartbeat: Instant::now() + HEARTBEAT,
            has_read_suspension: true,
        };
        thread::Builder::new().name("store".into()).spawn(move || store_sync.run(&receiver))?;
        Ok(control)
    }

    /// Runs `job` on the store, and returns once the snapshot reflects the job's changes. The cause
    /// of a failure is reported to the operator, and is not returned. `agent` is the agent that
    /// caused the job, if it is known.
    pub(crate) async fn with_store<T: Send + 'static>(
        &self,
        agent: Option<&Arc<str>>,
        job: impl FnOnce(&Store) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, StoreUnavailable> {
        let (reply, replied) = oneshot::channel();
        let _ = self.store_jobs.send(SyncMessage::Run(
            agent.cloned(),
            Box::new(move |store| {
                if reply.is_closed() {
                    return Box::new(|_| {});
                }
                let result = job(store);
                Box::new(move |read| {
                    let _ = reply.send(match (result, read) {
                        (Ok(_), Err(error)) => Err(anyhow!("{error:#}")),
                        (result, _) => result,
                    });
                })
            }),
        ));
        let result = match tokio::time::timeout(TIMEOUT, replied).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(anyhow!("the store thread has stopped")),
            Err(_) => Err(anyhow!("no response within {TIMEOUT:?}")),
        };
        result.map_err(|cause| {
            self.report_job_error(&cause);
            StoreUnavailable
        })
    }

    /// Queues `job` without waiting for it. The job's failure must be harmless.
    pub(crate) fn queue_store_job(
        &self,
        agent: &Arc<str>,
        job: impl FnOnce(&Store) -> anyhow::Result<()> + Send + 'static,
    ) {
        let work: Work = Box::new(move |store| {
            if let Err(cause) = job(store) {
                tracing::debug!("a job in the store failed: {cause:#}");
            }
            Box::new(|_| {})
        });
        let _ = self.store_jobs.send(SyncMessage::Run(Some(Arc::clone(agent)), work));
    }

    fn report_job_error(&self, cause: &anyhow::Error) {
        let message = format!("a request was refused because the store failed: {cause:#}");
        let mut reported = self.job_error_reported.lock();
        if reported.is_some_and(|at| at.elapsed() < JOB_ERROR_INTERVAL) {
            tracing::debug!("{message}");
        } else {
            *reported = Some(Instant::now());
            error!("{message}");
        }
    }

    /// Saves the remaining usage and the end of a launch, and removes this proxy from the store's list of replicas.
    pub(crate) async fn stop(&self, run_end: Option<Box<RunEnd>>) {
        let (done, stopped) = oneshot::channel();
        let _ = self.store_jobs.send(SyncMessage::Stop(run_end, done));
        let _ = tokio::time::timeout(TIMEOUT, stopped).await;
    }
}

struct StoreSync {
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
    fn run(mut self, receiver: &mpsc::Receiver<SyncMessage>) {
        let _heartbeat = self.control.liveness.register(super::Task::Store);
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

    fn record_restore(&self, restore: &Restore) {
        let Restore { known_revision, found_revision, revoked, suspended } = restore;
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

/// Copies the policy's digest and `max_stale` to `replica`. Returns whether the digest changed.
fn update_replica(replica: &mut Replica, policy: &Policy) -> bool {
    replica.max_stale = policy.settings.max_stale;
    replica.policy.replace(policy.digest.clone()).as_ref() != Some(&policy.digest)
}
