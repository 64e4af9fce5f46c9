//! Requests that are held for an operator.

use std::time::Duration;

use axum::Json;
use axum::extract::{Extension, Path};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::error::{ApiError, ApiResult};
use crate::api::request::JsonObject;
use crate::api::state::Call;
use crate::config::parse_duration;
use crate::control::Approved;
use crate::store::{ApiRole, ApprovalRecord, ApprovalScope, Store};

/// A longer approval would amount to a grant, which is for `admin`.
const MAX_APPROVER_TTL: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct ApprovalList {
    approvals: Vec<ApprovalRecord>,
}

/// With neither field, the requests pass that `egret approvals list` has shown, or else the oldest.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct ApproveRequest {
    /// The `lastRequest` that the approver saw. Later requests stay pending.
    through: Option<u32>,
    /// Grant the destination to the whole agent or session for this long. The role `approve` may give up to a day.
    #[schema(example = "1h")]
    ttl: Option<String>,
}

/// The pending approvals, oldest first.
#[utoipa::path(get, path = "/v1/approvals", responses((status = 200, description = "The approvals", body = ApprovalList)))]
pub(in crate::api) async fn list_approvals(
    Extension(call): Extension<Call>,
) -> ApiResult<Json<ApprovalList>> {
    call.answer(|call| Ok(ApprovalList { approvals: visible_approvals(call)? })).await
}

pub(super) fn visible_approvals(call: &Call) -> anyhow::Result<Vec<ApprovalRecord>> {
    let mut approvals = call.api.read_store(Store::pending_approvals)?;
    approvals.retain(|approval| call.sees(&approval.question.agent));
    Ok(approvals)
}

/// Let held requests pass.
#[utoipa::path(
    post, path = "/v1/approvals/{id}/approve", params(("id" = String, Path)), request_body = ApproveRequest,
    responses((status = 200, description = "The requests that passed", body = Approved))
)]
pub(in crate::api) async fn approve(
    Extension(call): Extension<Call>,
    Path(id): Path<String>,
    JsonObject(request): JsonObject<ApproveRequest>,
) -> ApiResult<Json<Approved>> {
    let ttl = request
        .ttl
        .as_deref()
        .map(parse_duration)
        .transpose()
        .map_err(ApiError::in_field("ttl"))?;
    if ttl > Some(MAX_APPROVER_TTL) && call.principal.role != ApiRole::Admin {
        return Err(ApiError::forbidden("only the role admin may approve for more than a day"));
    }
    if ttl.is_some() && request.through.is_some() {
        return Err(ApiError::bad_request("give ttl or through: a ttl lets every request pass"));
    }
    let scope = request.through.map_or(ApprovalScope::Listed, ApprovalScope::Through);
    call.answer(move |call| {
        check_visible(call, &id)?;
        Ok(call.operator().approve(&id, scope, ttl, call.policy().ok().as_deref())?)
    })
    .await
}

/// Refuse the held requests, and for a day all of the agent's later ones to that destination.
#[utoipa::path(
    post, path = "/v1/approvals/{id}/deny", params(("id" = String, Path)),
    responses((status = 200, description = "The requests that were refused", body = ApprovalRecord))
)]
pub(in crate::api) async fn deny(
    Extension(call): Extension<Call>,
    Path(id): Path<String>,
) -> ApiResult<Json<ApprovalRecord>> {
    call.answer(move |call| {
        check_visible(call, &id)?;
        Ok(call.operator().deny(&id)?)
    })
    .await
}

fn check_visible(call: &Call, id: &str) -> ApiResult<()> {
    match call.api.read_store(|store| store.pending_approval(id))? {
        Some(approval) if call.sees(&approval.question.agent) => Ok(()),
        _ => Err(ApiError::not_found("pending approval", id)),
    }
}
