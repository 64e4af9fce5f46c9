//! The caller, and the state of the fleet.

use axum::Json;
use axum::extract::Extension;
use serde::Serialize;
use utoipa::ToSchema;

use super::agents::{AgentState, visible_agents};
use super::approvals::visible_approvals;
use crate::api::error::ApiResult;
use crate::api::log::Tunnels;
use crate::api::state::Call;
use crate::api::state::Principal;
use crate::audit::read::Partial;
use crate::store::{ApprovalRecord, Replica, Store};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(in crate::api) struct Status {
    agents: Vec<AgentState>,
    approvals: Vec<ApprovalRecord>,
    /// The number of running proxies.
    proxies: usize,
    /// The number of open tunnels and requests, or null while the log is being read.
    tunnels: Option<usize>,
    /// The machines whose tunnels are not counted.
    #[schema(value_type = Vec<String>)]
    partial: Partial,
    /// Why the policy's files do not load.
    policy_error: Option<String>,
}

/// The key's name, role and agents.
#[utoipa::path(get, path = "/v1/me", responses((status = 200, description = "The caller", body = Principal)))]
pub(in crate::api) async fn get_me(Extension(call): Extension<Call>) -> Json<Principal> {
    Json(call.principal)
}

/// What a page that shows the whole fleet polls for.
#[utoipa::path(get, path = "/v1/status", responses((status = 200, description = "The status", body = Status)))]
pub(in crate::api) async fn get_status(
    Extension(call): Extension<Call>,
) -> ApiResult<Json<Status>> {
    call.poll(|call| {
        let (proxies, Tunnels { count, reading, partial, .. }) = proxies_and_tunnels(call)?;
        // The error may quote any agent's settings.
        let disclose = |error| match call.principal.scope.is_everything() {
            true => error,
            false => "only a key for every agent is told why".to_owned(),
        };
        Ok(Status {
            agents: visible_agents(call)?,
            approvals: visible_approvals(call)?,
            proxies,
            tunnels: (!reading).then_some(count),
            partial,
            policy_error: call.api.policy.current().error.map(disclose),
        })
    })
    .await
}

/// The tunnels and requests that are open.
#[utoipa::path(get, path = "/v1/tunnels", responses((status = 200, description = "The open exchanges", body = Tunnels)))]
pub(in crate::api) async fn list_tunnels(
    Extension(call): Extension<Call>,
) -> ApiResult<Json<Tunnels>> {
    call.poll(|call| Ok(proxies_and_tunnels(call)?.1)).await
}

fn proxies_and_tunnels(Call { api, principal }: &Call) -> anyhow::Result<(usize, Tunnels)> {
    let running = api.read_store(Store::replicas)?.into_iter().filter(Replica::is_proxy);
    let proxies: Vec<_> = running.map(|replica| replica.instance).collect();
    Ok((proxies.len(), api.tunnels.lock().poll(&api.log, &proxies, &principal.scope)?))
}
