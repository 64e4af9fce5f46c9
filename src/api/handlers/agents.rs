//! Agents: their policies, and suspending them.

use axum::Json;
use axum::extract::{Extension, Path, Query};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::api::error::{ApiError, ApiResult};
use crate::api::state::Call;
use crate::config::{Effective, effective_settings};
use crate::policy::{Exposure, Limits};
use crate::store::{Grant, Store, UsageTable};
use crate::sys::clock::millis;

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct AgentState {
    name: String,
    suspended: bool,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct AgentList {
    agents: Vec<AgentState>,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct Agent {
    name: String,
    suspended: bool,
    sessions: Vec<String>,
    /// Each effective setting, with its `key`, `value` and `layer`.
    #[schema(value_type = Vec<Object>)]
    settings: Vec<Effective>,
    /// What `egret agent exposure` reports.
    #[schema(value_type = Object)]
    exposure: Exposure,
    #[schema(value_type = Object)]
    limits: Limits,
    /// Null if the agent has no byte budget.
    spent: Option<Spent>,
    grants: Vec<Grant>,
}

/// The bytes used in the current window.
#[derive(Serialize, ToSchema)]
struct Spent {
    up: u64,
    down: u64,
    renews: Timestamp,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct InSession {
    /// Show the policy in this session
    session: Option<String>,
}

/// The agents in the policy.
#[utoipa::path(get, path = "/v1/agents", responses((status = 200, description = "The agents", body = AgentList)))]
pub(in crate::api) async fn list_agents(
    Extension(call): Extension<Call>,
) -> ApiResult<Json<AgentList>> {
    call.answer(|call| Ok(AgentList { agents: visible_agents(call)? })).await
}

pub(super) fn visible_agents(call: &Call) -> anyhow::Result<Vec<AgentState>> {
    let (policy, suspended) =
        (call.api.policy.current().policy, call.api.read_store(Store::suspended)?);
    let names = policy.iter().flat_map(|policy| policy.layers.agents.keys());
    let state =
        |name: &str| AgentState { name: name.to_owned(), suspended: suspended.contains(name) };
    Ok(names.filter(|name| call.sees(name)).map(|name| state(name)).collect())
}

/// One agent's effective policy, exposure, budgets and grants.
#[utoipa::path(
    get, path = "/v1/agents/{name}", params(("name" = String, Path), InSession),
    responses((status = 200, description = "The agent", body = Agent))
)]
pub(in crate::api) async fn get_agent(
    Extension(call): Extension<Call>,
    Path(name): Path<String>,
    Query(InSession { session }): Query<InSession>,
) -> ApiResult<Json<Agent>> {
    call.answer(move |call| {
        let (policy, session) = (call.policy_of(&name)?, session.as_deref());
        let effective = policy.layers.effective(&name, session).map_err(ApiError::bad_request)?;
        let mut exposure = policy.exposure(&name, session).map_err(ApiError::bad_request)?;
        let ways = exposure.ways_out.len();
        exposure.ways_out.retain(|way| way.through.as_ref().is_none_or(|other| call.sees(other)));
        if exposure.ways_out.len() < ways {
            exposure.notes.push("Data can also leave through agents that this key may not see.");
        }
        let stored = call.api.read_store(|store| store.read_agent(&name))?;
        Ok(Agent {
            suspended: stored.suspended.contains(&name),
            sessions: policy.layers.sessions_of(&name).map(str::to_owned).collect(),
            settings: effective_settings(effective),
            exposure,
            limits: effective.limits,
            spent: call.api.read_store(|store| spent(store, &name, &effective.limits))?,
            grants: stored.grants,
            name,
        })
    })
    .await
}

fn spent(store: &Store, agent: &String, limits: &Limits) -> anyhow::Result<Option<Spent>> {
    let Some(window) = limits.budget_window() else { return Ok(None) };
    let (length, now) = (millis(window).max(1).cast_signed(), store.now());
    let usage = store.usage(UsageTable::Agents, now, [agent])?;
    let (up, down) =
        usage.iter().find(|own| own.length == length).map_or((0, 0), |own| (own.up, own.down));
    Ok(Some(Spent { up, down, renews: Timestamp::from_millisecond(now - now % length + length)? }))
}

/// Refuse the agent's requests and close its connections.
#[utoipa::path(
    post, path = "/v1/agents/{name}/suspend", params(("name" = String, Path)),
    responses((status = 200, description = "The agent is suspended", body = AgentState))
)]
pub(in crate::api) async fn suspend_agent(
    Extension(call): Extension<Call>,
    Path(name): Path<String>,
) -> ApiResult<Json<AgentState>> {
    call.answer(move |call| {
        call.check_sees(&name)?;
        // An agent can be stopped even if no policy has ever loaded here.
        if call.policy().is_ok() {
            call.policy_of(&name)?;
        }
        call.operator().suspend(&name, None)?;
        Ok(AgentState { name, suspended: true })
    })
    .await
}

/// End the agent's suspension.
#[utoipa::path(
    post, path = "/v1/agents/{name}/resume", params(("name" = String, Path)),
    responses((status = 200, description = "The agent is active", body = AgentState))
)]
pub(in crate::api) async fn resume_agent(
    Extension(call): Extension<Call>,
    Path(name): Path<String>,
) -> ApiResult<Json<AgentState>> {
    call.answer(move |call| {
        call.operator().resume(&name, &*call.policy_of(&name)?)?;
        Ok(AgentState { name, suspended: false })
    })
    .await
}
