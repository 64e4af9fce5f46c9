//! The counters of every agent and job, and keeping their budgets in step with the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::sync_tallies;
use super::counters::{AgentCounters, ResourcePools};
use super::job::JobCounters;
use crate::policy::Limits;
use crate::store::{Store, UsageTable};

/// The counters outlive reloads, so a reload resets no count.
#[derive(Default)]
pub(crate) struct CounterRegistry {
    agents: Mutex<BTreeMap<Arc<str>, Arc<AgentCounters>>>,
    /// By the id of the job's token. [`sync_budgets`] removes those that nothing else holds.
    pub(super) jobs: Mutex<BTreeMap<String, Arc<JobCounters>>>,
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

/// Adds this process's counts since the last call to the store, and reads the totals of all processes.
/// With an `agent`, the other agents' budgets are left alone.
///
/// A window's total never falls unless the store has been restored. Such a total is raised again,
/// and the result names its agent or job.
pub(crate) fn sync_budgets(
    registry: &CounterRegistry,
    store: &Store,
    agent: Option<&str>,
) -> anyhow::Result<Vec<String>> {
    let mut agent_counters = registry.all();
    agent_counters.retain(|counters| agent.is_none_or(|agent| *counters.agent == *agent));
    let tallies = agent_counters.iter().flat_map(|own| {
        own.services()
            .into_values()
            .map(|service| Arc::clone(&service.tokens))
            .chain([Arc::clone(&own.bytes)])
    });
    let mut raised = sync_tallies(&tallies.collect::<Vec<_>>(), store, UsageTable::Agents)?;

    // A job that only the registry holds can count nothing more, so this sync is its last.
    let (mut tallies, mut ended) = (Vec::new(), Vec::new());
    for (id, job) in &mut *registry.jobs.lock() {
        ended.extend(Arc::get_mut(job).map(|_| id.clone()));
        tallies.push(Arc::clone(&job.bytes));
    }
    raised.extend(sync_tallies(&tallies, store, UsageTable::Jobs)?);
    ended.iter().for_each(|id| drop(registry.jobs.lock().remove(id)));
    Ok(raised)
}
