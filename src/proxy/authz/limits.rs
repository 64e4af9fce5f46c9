//! The limits of the job, the agent and the process, as they apply to a new request.

use crate::identity::Caller;
use crate::limits::{Direction, Exhausted, GaugeGuard, JobCounters, Lease, MemoryAccount, Quota};
use crate::policy::{DenyReason, Detail, ModelService, ServiceKind, ServiceUse};
use crate::proxy::conn::Capacity;
use crate::proxy::exchange::{Admission, check_budget};
use crate::proxy::reject::Refusal;

/// How many calls one agent may make to the agent API in a minute.
const AGENT_API_CALLS_PER_MINUTE: u64 = 600;

/// What a request uses, as far as limits are concerned.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// The request counts against `network.limits`. A call to the agent API does not, so that an
    /// agent that is over its limits can still learn why.
    pub is_metered: bool,
    pub needs_connection: bool,
    pub memory: u64,
}

/// Counts a request against each limit. The memory of its connection, in `account`, becomes the
/// agent's too.
pub(super) fn acquire(
    capacity: &Capacity,
    caller: &Caller,
    account: &MemoryAccount,
    demand: Demand,
) -> Result<Admission, Refusal> {
    let (counters, limits) = (&caller.counters, &caller.rights.effective.limits);
    counters.logged.spend(0, caller.policy.settings.proxy_limits.log_per_agent).map_err(
        |wait| Refusal::new(DenyReason::BudgetExceeded, Detail::LogLimit).retry_after(wait),
    )?;
    if demand.is_metered {
        check_budget(caller, Direction::Up)?;
        check_budget(caller, Direction::Down)?;
    }
    // The job comes first, so that a job over its limits uses up none of its agent's.
    let job_connection = match caller.job.as_ref().filter(|_| demand.is_metered) {
        Some(job) => count_for_job(job, demand)?,
        None => None,
    };
    let connection_limit = limits.connections.filter(|_| demand.is_metered);
    let connection = match demand.needs_connection {
        true => Some(acquire_connection(capacity, caller, connection_limit)?),
        false => None,
    };
    let budget = caller.memory_budget();
    let memory = budget.reserve(demand.memory).map_err(Refusal::out_of_memory)?;
    if !demand.is_metered {
        counters.agent_api_calls.spend(1, AGENT_API_CALLS_PER_MINUTE).map_err(|wait| {
            Refusal::new(DenyReason::RateLimited, Detail::AgentApiRateLimit).retry_after(wait)
        })?;
    } else if let Some(rate) = limits.requests_per_minute {
        let refusal = |wait| Refusal::from(DenyReason::RateLimited).retry_after(wait);
        counters.requests.spend(1, rate).map_err(refusal)?;
    }
    account.move_to(&budget).map_err(Refusal::out_of_memory)?;
    Ok(Admission { connection, _job_connection: job_connection, memory, budget })
}

fn count_for_job(job: &JobCounters, demand: Demand) -> Result<Option<GaugeGuard>, Refusal> {
    let is_full = || Refusal::new(DenyReason::TooManyConnections, Detail::JobConnectionLimit);
    let limit = job.limits.connections.filter(|_| demand.needs_connection);
    let connection = limit.map(|limit| job.open.take(limit).ok_or_else(is_full)).transpose()?;
    if let Some(rate) = job.limits.requests_per_minute {
        let refusal =
            |wait| Refusal::new(DenyReason::RateLimited, Detail::JobRateLimit).retry_after(wait);
        job.requests.spend(1, rate).map_err(refusal)?;
    }
    Ok(connection)
}

/// Refuses inference once a budget of the service is spent.
pub(super) fn check_tokens(caller: &Caller, used: &ServiceUse) -> Result<(), Refusal> {
    let (ServiceKind::Model(ModelService { limits: Some(limits), .. }), Some(_)) =
        (&used.service.kind, &used.request.inference)
    else {
        return Ok(());
    };
    let tokens = &caller.counters.service(&used.service.name).tokens;
    let budget = tokens.budget(limits.per);
    for (limit, direction, detail) in [
        (limits.input, Direction::Up, Detail::InputTokenLimit),
        (limits.output, Direction::Down, Detail::OutputTokenLimit),
    ] {
        if limit.is_some_and(|limit| budget.used(tokens, direction) >= limit) {
            return Err(Refusal::from(used.deny_for_limit(detail)).retry_after(budget.time_left()));
        }
    }
    Ok(())
}

/// Which linked URL an agent asks for, and when, can carry data. This bounds how much.
pub(super) fn count_linked_asset(caller: &Caller) -> Result<(), Refusal> {
    let limit = caller.rights.effective.browsing.linked_per_hour.value;
    let refusal =
        |wait| Refusal::new(DenyReason::RateLimited, Detail::LinkedAssetLimit).retry_after(wait);
    caller.counters.linked_assets.requests.spend(1, limit).map_err(refusal)
}

fn acquire_connection(
    capacity: &Capacity,
    caller: &Caller,
    agent_limit: Option<u64>,
) -> Result<Lease, Refusal> {
    let quota = capacity.exchange_quota(&caller.policy.settings.proxy_limits);
    let (share, detail) = match agent_limit.filter(|&limit| limit <= quota.share) {
        Some(limit) => (limit, Detail::ConnectionLimit),
        None => (quota.share, Detail::ConnectionsPerAgentLimit),
    };
    caller.counters.open.take(1, Quota { share, ..quota }).map_err(|exhausted| match exhausted {
        Exhausted::Share => Refusal::new(DenyReason::TooManyConnections, detail),
        Exhausted::Pool => DenyReason::Overloaded.into(),
    })
}
