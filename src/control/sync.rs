//! Starting the thread that owns the proxy's connection to the store, and giving it jobs.

mod store_thread;

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use arc_swap::ArcSwap;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use super::ControlPlane;
use super::job_queue::Owner;
use crate::audit::AuditLog;
use crate::config::Policy;
use crate::identity::{SnapshotBuilder, SnapshotInputs};
use crate::limits::{CounterRegistry, sync_budgets};
use crate::notify::Notifier;
use crate::store::{Follower, Polled, Replica, RunEnd, StateScope, Store};
use crate::sys::clock::monotonic_ms;
use crate::sys::diagnostics::error;
use store_thread::StoreSync;

/// How often the store is polled. PostgreSQL also sends change notifications, but only polling
/// shows that the server is still reachable.
pub(super) const POLL: Duration = Duration::from_millis(100);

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
        let store_sync = StoreSync::new(Arc::clone(&control), store, follower, replica, log);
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

/// Copies the policy's digest and `max_stale` to `replica`. Returns whether the digest changed.
fn update_replica(replica: &mut Replica, policy: &Policy) -> bool {
    replica.max_stale = policy.settings.max_stale;
    replica.policy.replace(policy.digest.clone()).as_ref() != Some(&policy.digest)
}
