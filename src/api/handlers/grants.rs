//! Temporary rules.

use axum::Json;
use axum::extract::{Extension, Path};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::error::{ApiError, ApiResult};
use crate::api::request::JsonObject;
use crate::api::state::Call;
use crate::config::parse_duration;
use crate::control::GrantRequest;
use crate::store::{Grant, Store};

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct GrantList {
    grants: Vec<Grant>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct NewGrant {
    agent: String,
    /// By default, the grant is for all sessions.
    session: Option<String>,
    /// A rule, as in `allowedDomains`.
    #[schema(example = "docs.example.org")]
    rule: String,
    #[schema(example = "10m")]
    ttl: String,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct CreatedGrant {
    #[serde(flatten)]
    grant: Grant,
    /// Why the grant may have no effect.
    warnings: Vec<String>,
}

/// The active grants.
#[utoipa::path(get, path = "/v1/grants", responses((status = 200, description = "The grants", body = GrantList)))]
pub(in crate::api) async fn list_grants(
    Extension(call): Extension<Call>,
) -> ApiResult<Json<GrantList>> {
    call.answer(|call| Ok(GrantList { grants: visible_grants(call)? })).await
}

fn visible_grants(call: &Call) -> anyhow::Result<Vec<Grant>> {
    let mut grants = call.api.read_store(Store::live_grants)?;
    grants.retain(|grant| call.sees(&grant.agent));
    Ok(grants)
}

/// Add a rule to an agent's lists for a time.
#[utoipa::path(
    post, path = "/v1/grants", request_body = NewGrant,
    responses((status = 201, description = "The grant", body = CreatedGrant))
)]
pub(in crate::api) async fn create_grant(
    Extension(call): Extension<Call>,
    JsonObject(NewGrant { agent, session, rule, ttl }): JsonObject<NewGrant>,
) -> ApiResult<(StatusCode, Json<CreatedGrant>)> {
    let created = call.answer(move |call| {
        let policy = call.policy_of(&agent)?;
        let ttl = parse_duration(&ttl).map_err(ApiError::in_field("ttl"))?;
        let tokens = call.api.read_store(|store| store.live_tokens_with_tools(&agent))?;
        let request = GrantRequest { agent, session, rule, ttl };
        let (grant, warnings) = request.check(&policy, &tokens).map_err(ApiError::bad_request)?;
        call.operator().add_grant(&grant)?;
        Ok(CreatedGrant { grant, warnings })
    });
    Ok((StatusCode::CREATED, created.await?))
}

/// End a grant, and close the connections that only it allowed.
#[utoipa::path(
    delete, path = "/v1/grants/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The grant that was revoked", body = Grant))
)]
pub(in crate::api) async fn revoke_grant(
    Extension(call): Extension<Call>,
    Path(id): Path<String>,
) -> ApiResult<Json<Grant>> {
    call.answer(move |call| {
        if !visible_grants(call)?.iter().any(|grant| grant.id == id) {
            return Err(ApiError::not_found("grant", &id));
        }
        Ok(call.operator().revoke_grant(&id)?)
    })
    .await
}
