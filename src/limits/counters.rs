//! One agent's counts, which its sessions and sub-agents share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::budget::Tally;
use super::linked_assets::LinkedAssets;
use super::memory::{MemoryBudget, MemoryShares};
use super::run_queue::{Contention, RunQueue};
use super::service_state::ServiceState;
use super::share::{ResourcePool, Share};
use super::window::RateWindow;
use crate::config::MemoryLimits;

/// What all agents share.
#[derive(Default)]
pub(crate) struct ResourcePools {
    /// Open requests and tunnels.
    pub connections: Arc<ResourcePool>,
    pub reserved_memory: Arc<ResourcePool>,
    pub buffers: Arc<ResourcePool>,
    workers: Arc<Contention>,
}

#[derive(Debug)]
pub(crate) struct AgentCounters {
    pub agent: Arc<str>,
    /// Open requests and tunnels.
    pub open: Arc<Share>,
    pub memory: MemoryShares,
    /// The budget for the limits that were last asked for.
    memory_budget: Mutex<MemoryBudget>,
    pub run_queue: Arc<RunQueue>,
    /// An agent has one large body parsed at a time, so that it can occupy only one thread.
    pub parsing: Arc<Semaphore>,
    pub requests: RateWindow,
    /// Calls to the agent API, which stays open to an agent that is over its limits.
    pub agent_api_calls: RateWindow,
    /// Bytes of audit records.
    pub logged: RateWindow,
    /// Decisions since the process started.
    pub allowed: AtomicU64,
    pub refused: AtomicU64,
    pub bytes: Arc<Tally>,
    pub linked_assets: LinkedAssets,
    services: Mutex<BTreeMap<Arc<str>, Arc<ServiceState>>>,
}

impl AgentCounters {
    pub(super) fn new(agent: Arc<str>, pools: &ResourcePools) -> Self {
        let memory = MemoryShares {
            reserved: Share::new(&pools.reserved_memory),
            buffers: Share::new(&pools.buffers),
        };
        Self {
            bytes: Arc::new(Tally::new(agent.to_string())),
            agent,
            open: Share::new(&pools.connections),
            memory_budget: Mutex::new(MemoryBudget::for_agent(&memory, MemoryLimits::default())),
            memory,
            run_queue: Arc::new(RunQueue::of_agent(&pools.workers)),
            parsing: Arc::new(Semaphore::new(1)),
            requests: RateWindow::minute(),
            agent_api_calls: RateWindow::minute(),
            logged: RateWindow::day(),
            allowed: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            linked_assets: LinkedAssets::default(),
            services: Mutex::default(),
        }
    }

    pub(crate) fn memory_budget(&self, limits: MemoryLimits) -> MemoryBudget {
        let mut budget = self.memory_budget.lock();
        if *budget.limits() != limits {
            *budget = MemoryBudget::for_agent(&self.memory, limits);
        }
        budget.clone()
    }

    /// The agent's counts for one of the policy's services.
    pub(crate) fn service(&self, name: &Arc<str>) -> Arc<ServiceState> {
        let new = || Arc::new(ServiceState::new(&self.agent, name));
        Arc::clone(self.services.lock().entry(Arc::clone(name)).or_insert_with(new))
    }

    pub(crate) fn services(&self) -> BTreeMap<Arc<str>, Arc<ServiceState>> {
        self.services.lock().clone()
    }
}

/// Counts things that are open.
#[derive(Debug, Default)]
pub(crate) struct Gauge(AtomicU64);

/// Counts as one open thing until it is dropped.
#[derive(Debug)]
pub(crate) struct GaugeGuard(Arc<Gauge>);

impl Gauge {
    pub(crate) fn take(self: &Arc<Self>, limit: u64) -> Option<GaugeGuard> {
        self.0.fetch_update(Relaxed, Relaxed, |open| (open < limit).then_some(open + 1)).ok()?;
        Some(GaugeGuard(Arc::clone(self)))
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}
