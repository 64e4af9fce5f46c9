//! Counting what each agent uses, against `network.limits` and `proxy.limits`, and sharing the
//! process's connections, memory and worker threads among agents.

mod account;
mod budget;
mod counters;
mod job;
mod linked_assets;
mod memory;
mod run_queue;
mod service_state;
mod share;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::policy::Limits;

pub(crate) use account::{MemoryAccount, Reservation};
pub(crate) use budget::{Budget, sync_budgets};
pub(crate) use counters::{AgentCounters, Direction, Gauge, GaugeGuard, ResourcePools};
pub(crate) use job::JobCounters;
pub(crate) use linked_assets::{AssetKey, LinkedAsset, PendingRead};
pub(crate) use memory::{MemoryBudget, MemoryShares, cost};
pub(crate) use run_queue::{RunQueue, is_slice_over, run_queued};
pub(crate) use service_state::ServiceState;
pub(crate) use share::{Exhausted, Lease, Quota, ResourcePool, Share};
pub(crate) use window::RateWindow;

/// The counters of every agent and job. They outlive reloads, so a reload resets no count.
#[derive(Default)]
pub(crate) struct CounterRegistry {
    agents: Mutex<BTreeMap<Arc<str>, Arc<AgentCounters>>>,
    /// By the id of the job's token. [`sync_budgets`] removes those that nothing else holds.
    jobs: Mutex<BTreeMap<String, Arc<JobCounters>>>,
    pub pools: ResourcePools,
}

impl CounterRegistry {
    pub(crate) fn of(&self, agent: &Arc<str>) -> Arc<AgentCounters> {
        let new = || Arc::new(AgentCounters::new(Arc::clone(agent), &self.pools));
        Arc::clone(self.agents.lock().entry(Arc::clone(agent)).or_insert_with(new))
    }

    pub(crate) fn of_job(&self, token_id: &str, limits: Limits) -> Arc<JobCounters> {
        let new = || Arc::new(JobCounters::new(token_id, limits));
        Arc::clone(self.jobs.lock().entry(token_id.to_owned()).or_insert_with(new))
    }

    pub(crate) fn all(&self) -> Vec<Arc<AgentCounters>> {
        self.agents.lock().values().cloned().collect()
    }
}
