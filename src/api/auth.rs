//! Finds the key of a request, and checks its role.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::extract::{Extension, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::{HeaderMap, StatusCode};

use super::error::{ApiError, ApiResult};
use super::guard::{check_same_site, single_header};
use super::state::{Api, Call, Principal};
use crate::store::ApiRole;
use crate::sys::diagnostics::warn;
use crate::sys::digest::Digest;

/// The connection of a request.
pub(super) struct Client {
    pub address: IpAddr,
    /// Whether any of the connection's requests has had a valid key.
    pub is_known: AtomicBool,
}

/// Lets a request through, with a [`Call`] for its handler, if its key has one of the `roles`.
pub(super) async fn authorize(
    State((api, roles)): State<(Arc<Api>, &'static [ApiRole])>,
    Extension(client): Extension<Arc<Client>>,
    mut request: Request,
    next: Next,
) -> ApiResult<Response> {
    check_same_site(api.reach, request.headers())?;
    let digest = presented_key(request.headers())?;
    let principal = if api.login == Some(digest) {
        Principal::of_login(&api.operator.by)
    } else {
        let checked = api.throttle.lock().check(client.address, digest, Instant::now());
        if let Err(wait) = checked {
            return Ok(too_many_tries(wait));
        }
        look_up(&api, digest, client.address).await?
    };
    client.is_known.store(true, Relaxed);
    if !roles.contains(&principal.role) {
        let role = principal.role;
        return Err(ApiError::forbidden(format_args!(
            "a key with the role {role} may not do this"
        )));
    }
    request.extensions_mut().insert(Call { api, principal });
    Ok(next.run(request).await)
}

/// Only digests are compared, so that no timing reveals anything about a key.
fn presented_key(headers: &HeaderMap) -> ApiResult<Digest> {
    let value = single_header(headers, AUTHORIZATION.as_str()).and_then(|own| own.split_once(' '));
    let (_, key) =
        value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(|| {
            ApiError::new(
                StatusCode::UNAUTHORIZED,
                "send a key from `egret api-key create` as Authorization: Bearer KEY",
            )
        })?;
    Ok(Digest::of(&[key.trim().as_bytes()]))
}

/// Reads the store for every request, so that a revocation holds at once.
async fn look_up(api: &Arc<Api>, digest: Digest, client: IpAddr) -> ApiResult<Principal> {
    let shared = Arc::clone(api);
    let read = move || Ok(shared.read_store(|store| store.live_api_key(digest))?);
    // The client is not authenticated yet, so it is not told the cause.
    let found = api.lookups.run(read).await.map_err(|error| {
        tracing::debug!("cannot look up an API key: {error:?}");
        ApiError::unavailable("the store is unavailable")
    })?;
    let Some(key) = found else {
        if api.throttle.lock().note_failure(client, digest, Instant::now()) {
            warn!("{client} presented an API key that is unknown or revoked");
        }
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "the key is unknown or revoked"));
    };
    api.throttle.lock().note_success(digest);
    Ok(Principal::of_key(key))
}

fn too_many_tries(wait: Duration) -> Response {
    let seconds = wait.as_secs() + 1;
    let message = format!("too many wrong keys came from this address: try again in {seconds} s");
    ([(RETRY_AFTER, seconds.to_string())], ApiError::new(StatusCode::TOO_MANY_REQUESTS, message))
        .into_response()
}
