//! Minting, listing and revoking tokens.

use axum::Json;
use axum::extract::{Extension, Path, Query};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::mint_request::MintRequest;
use crate::api::error::{ApiError, ApiResult};
use crate::api::log::PageParams;
use crate::api::request::JsonObject;
use crate::api::state::Call;
use crate::control::TokenView;
use crate::identity::TokenSecret;
use crate::store::{ApiRole, Token};

#[derive(Serialize, ToSchema)]
struct TokenList<'a> {
    tokens: Vec<TokenView<'a>>,
    /// The `cursor` of the next page.
    next: Option<&'a str>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(in crate::api) struct TokenQuery {
    /// Only this agent's tokens
    agent: Option<String>,
    /// The most items in the page
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000, default = 100)]
    limit: Option<String>,
    /// The `next` of the previous page
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct RevokedTokens {
    id: String,
    /// The ids of the token and its sub-agents.
    revoked: Vec<String>,
}

/// Create a token for one job.
///
/// The token has at most its agent's rights. Its secret is in this answer only.
#[utoipa::path(
    post, path = "/v1/tokens", request_body = MintRequest,
    responses((status = 201, description = "The token, with `token` and `proxyUrl`", body = TokenView))
)]
pub(in crate::api) async fn create_token(
    Extension(call): Extension<Call>,
    JsonObject(request): JsonObject<MintRequest>,
) -> ApiResult<Response> {
    let Json((token, secret, url)) = call
        .answer(move |call| {
            let (policy, secret) = (call.policy_of(&request.agent)?, TokenSecret::generate()?);
            let api_key = call.principal.id.clone();
            let token = Token { api_key, ..request.into_token(&policy, &secret)? };
            let acts_for = &policy.layers.agent(&token.agent).map_err(ApiError::bad_request)?.1.acts_for;
            if token.job.domains.is_none() && !acts_for.iter().all(|other| call.sees(other)) {
                return Err(ApiError::forbidden(
                    "the agent may act for one that this key is not for: give allowedDomains, so that the token may not",
                ));
            }
            let proxy = call.operator().add_token(&token, &policy)?;
            let url = secret.proxy_url(&token.agent, &token.id, &proxy);
            Ok((token, secret, url))
        })
        .await?;
    let view = TokenView {
        token: Some(secret.reveal()),
        proxy_url: Some(&url),
        ..TokenView::from(&token)
    };
    Ok((StatusCode::CREATED, Json(view)).into_response())
}

/// The live tokens, in the order of their ids.
///
/// A `mint` key sees only the tokens that it minted.
#[utoipa::path(
    get, path = "/v1/tokens", params(TokenQuery),
    responses((status = 200, description = "A page of tokens", body = TokenList))
)]
pub(in crate::api) async fn list_tokens(
    Extension(call): Extension<Call>,
    Query(TokenQuery { agent, limit, cursor }): Query<TokenQuery>,
) -> ApiResult<Response> {
    let limit = PageParams::parse_limit(limit.as_deref()).map_err(ApiError::bad_request)?;
    let Json(tokens) = call
        .answer(move |call| {
            let mut tokens = call.api.read_store(|store| match (only_minted_by(call), &agent) {
                (Some(key), _) => store.live_tokens_minted_by(key),
                (None, Some(agent)) => store.live_tokens_of(agent),
                (None, None) => store.live_tokens_by_page(),
            })?;
            tokens.retain(|token| {
                is_visible(call, token)
                    && agent.as_ref().is_none_or(|agent| *agent == token.agent)
                    && Some(&token.id) > cursor.as_ref()
            });
            tokens.sort_unstable_by(|a, b| a.id.cmp(&b.id));
            tokens.truncate(limit + 1);
            Ok(tokens)
        })
        .await?;
    let next = (tokens.len() > limit).then(|| &*tokens[limit - 1].id);
    let tokens = tokens.iter().take(limit).map(TokenView::from).collect();
    Ok(Json(TokenList { tokens, next }).into_response())
}

/// One token, which may have expired or been revoked.
#[utoipa::path(
    get, path = "/v1/tokens/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "The token", body = TokenView))
)]
pub(in crate::api) async fn get_token(
    Extension(call): Extension<Call>,
    Path(id): Path<String>,
) -> ApiResult<Response> {
    let Json(token) = call.answer(move |call| visible_token(call, &id)).await?;
    Ok(Json(TokenView::from(&token)).into_response())
}

/// Revoke a token and its sub-agents, and close their connections.
///
/// A `mint` key may revoke only the tokens that it minted.
#[utoipa::path(
    delete, path = "/v1/tokens/{id}", params(("id" = String, Path)),
    responses((status = 200, description = "What was revoked", body = RevokedTokens))
)]
pub(in crate::api) async fn revoke_token(
    Extension(call): Extension<Call>,
    Path(id): Path<String>,
) -> ApiResult<Json<RevokedTokens>> {
    call.answer(move |call| {
        let family = call.operator().revoke_token(&visible_token(call, &id)?.id)?;
        let visible = family.into_iter().filter(|token| call.sees(&token.agent));
        Ok(RevokedTokens { id, revoked: visible.map(|token| token.id).collect() })
    })
    .await
}

/// The caller's key, if the caller may see only the tokens of that key.
fn only_minted_by(call: &Call) -> Option<&String> {
    call.principal.id.as_ref().filter(|_| call.principal.role == ApiRole::Mint)
}

fn is_visible(call: &Call, token: &Token) -> bool {
    call.sees(&token.agent)
        && only_minted_by(call).is_none_or(|key| token.api_key.as_ref() == Some(key))
}

fn visible_token(call: &Call, id: &str) -> ApiResult<Token> {
    if id.starts_with("egret_") {
        return Err(ApiError::bad_request("the path has the token itself: give its id"));
    }
    let token = call.api.read_store(|store| store.token(id))?;
    token.filter(|token| is_visible(call, token)).ok_or_else(|| ApiError::not_found("token", id))
}
