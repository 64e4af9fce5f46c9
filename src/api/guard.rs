//! What applies to every request and response, whatever its route.
//!
//! A key is a bearer secret, never a cookie. A browser would attach a cookie to requests from other
//! sites, and would send it to every other loopback port, where an agent may be listening.

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, ORIGIN, VIA, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::error::{ApiError, ApiResult};
use crate::policy::{Host, Target};

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

const MAX_MESSAGE: usize = 4096;

/// How clients reach the listener.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// Directly, by a loopback address: `egret console`.
    Loopback,
    /// By any name, and possibly through a load balancer: `proxy.api`.
    Network,
}

pub(super) async fn guard(State(reach): State<Reach>, request: Request, next: Next) -> Response {
    let mut response = match check_route_taken(reach, &request) {
        Ok(()) => with_json_error(next.run(request).await).await,
        Err(error) => error.into_response(),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The `Host` check stops DNS rebinding, because a page whose name was rebound to loopback still
/// sends that name.
fn check_route_taken(reach: Reach, request: &Request) -> ApiResult<()> {
    let headers = request.headers();
    let is_refused = |via: &HeaderValue| {
        reach == Reach::Loopback || String::from_utf8_lossy(via.as_bytes()).contains(" egret-")
    };
    if headers.get_all(VIA).iter().any(is_refused) {
        return Err(ApiError::forbidden("the API cannot be used through an agent's proxy"));
    }
    let target = single_header(headers, HOST.as_str()).map(|host| Target::from_authority(host, 80));
    let is_loopback = target.and_then(Result::ok).is_some_and(|target| match target.host() {
        Host::Address(address) => address.is_loopback(),
        name => name.is_named("localhost"),
    });
    if reach == Reach::Loopback && (!is_loopback || request.uri().authority().is_some()) {
        return Err(ApiError::forbidden(
            "the console answers only to a loopback address or localhost",
        ));
    }
    if request.uri().to_string().contains("%00") {
        return Err(ApiError::bad_request("the URL contains a null character"));
    }
    Ok(())
}

/// Applies to every request for data. A balancer may rewrite `Host`, so `Origin` is compared with
/// it only on loopback.
pub(super) fn check_same_site(reach: Reach, headers: &HeaderMap) -> ApiResult<()> {
    let own_origin =
        format!("http://{}", single_header(headers, HOST.as_str()).unwrap_or_default());
    let differs = |name, own: &str| headers.get_all(name).iter().any(|value| value != own);
    if differs("sec-fetch-site", "same-origin")
        || reach == Reach::Loopback && differs(ORIGIN.as_str(), &own_origin)
    {
        return Err(ApiError::forbidden("the API accepts no requests from other sites"));
    }
    Ok(())
}

pub(super) fn single_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// Gives the framework's own errors, which are plain text or empty, the form of an [`ApiError`].
async fn with_json_error(response: Response) -> Response {
    let is_json =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || response.status().is_success() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let text = to_bytes(body, MAX_MESSAGE).await.unwrap_or_default();
    let error = match &*String::from_utf8_lossy(&text) {
        "" => ApiError::new(head.status, format_args!("{}: see /v1/openapi.json", head.status)),
        text => ApiError::new(head.status, text),
    };
    let (json_head, body): (_, Body) = error.into_response().into_parts();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.extend(json_head.headers);
    Response::from_parts(head, body)
}
