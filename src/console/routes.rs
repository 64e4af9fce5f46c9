//! Routes a request to a static file or to an API call.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::ConsoleState;
use super::api::Api;
use super::auth::{ConsoleAuth, HttpError};
use crate::config::parse_duration;
use crate::store::ApprovalScope;

const MAX_BODY: usize = 64 << 10;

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

const JSON: &str = "application/json";
const SCRIPT: &str = "text/javascript; charset=utf-8";

fn static_file(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("page/index.html")),
        "/style.css" => ("text/css; charset=utf-8", include_str!("page/style.css")),
        "/icon.svg" => ("image/svg+xml", include_str!("page/icon.svg")),
        "/activity.js" => (SCRIPT, include_str!("page/activity.js")),
        "/agent.js" => (SCRIPT, include_str!("page/agent.js")),
        "/api.js" => (SCRIPT, include_str!("page/api.js")),
        "/chart.js" => (SCRIPT, include_str!("page/chart.js")),
        "/dialogs.js" => (SCRIPT, include_str!("page/dialogs.js")),
        "/dom.js" => (SCRIPT, include_str!("page/dom.js")),
        "/format.js" => (SCRIPT, include_str!("page/format.js")),
        "/main.js" => (SCRIPT, include_str!("page/main.js")),
        "/runs.js" => (SCRIPT, include_str!("page/runs.js")),
        "/waiting.js" => (SCRIPT, include_str!("page/waiting.js")),
        _ => return None,
    })
}

pub(super) async fn handle(
    console_state: Arc<ConsoleState>,
    request: Request<Incoming>,
) -> Response<Full<Bytes>> {
    let (status, (content_type, body)) = match route(console_state, request).await {
        Ok(found) => (StatusCode::OK, found),
        Err((status, error)) => (status, (JSON, json!({ "error": error }).to_string().into())),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some(("www-authenticate", "Bearer"));
    for (name, value) in
        HEADERS.into_iter().chain([("content-type", content_type)]).chain(challenge)
    {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn route(
    console_state: Arc<ConsoleState>,
    request: Request<Incoming>,
) -> Result<(&'static str, Bytes), HttpError> {
    let (request, body) = request.into_parts();
    ConsoleAuth::check_host_and_proxy(&request)?;
    if let Some((content_type, text)) =
        static_file(request.uri.path()).filter(|_| request.method == Method::GET)
    {
        return Ok((content_type, text.into()));
    }
    console_state.auth.check_login(&request.headers)?;
    let body = Limited::new(body, MAX_BODY).collect().await;
    let body =
        body.map_err(|_| (StatusCode::PAYLOAD_TOO_LARGE, "the body is over 64 KiB".into()))?;
    let result = tokio::task::spawn_blocking(move || {
        let (uri, body) = (&request.uri, body.to_bytes());
        call_api(
            &console_state.api,
            &request.method,
            uri.path(),
            uri.query().unwrap_or_default(),
            &body,
        )
    });
    match result.await {
        Ok(Ok(Some(value))) => Ok((JSON, value.to_string().into())),
        Ok(Ok(None)) => Err((StatusCode::NOT_FOUND, "there is no such page or action".into())),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, format!("{error:#}"))),
        Err(failure) => Err((StatusCode::INTERNAL_SERVER_ERROR, failure.to_string())),
    }
}

/// Only POST requests change state. Returns `None` for an unknown route.
fn call_api(
    api: &Api,
    method: &Method,
    path: &str,
    query: &str,
    body: &[u8],
) -> anyhow::Result<Option<Value>> {
    let optional = |name: &str| {
        form_urlencoded::parse(query.as_bytes())
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
    };
    let required = |name| optional(name).with_context(|| format!("{name} is missing"));
    let operator = &api.operator;
    Ok(Some(match (method.as_str(), path) {
        ("GET", "/api/overview") => api.overview()?,
        ("GET", "/api/feed") => api.feed(query)?,
        ("GET", "/api/agent") => api.agent(&required("name")?, optional("session").as_deref())?,
        ("GET", "/api/runs") => api.runs()?,
        ("GET", "/api/run") => api.run(&required("id")?)?,
        ("POST", "/api/stop-run") => json!(operator.stop_run(&required("id")?)?),
        ("POST", "/api/explain") => api.explain(body)?,
        ("POST", "/api/approve") => {
            let ttl = optional("ttl").map(|ttl| parse_duration(&ttl)).transpose();
            let ttl = ttl.map_err(|error| anyhow!(error))?;
            let scope = match optional("through") {
                Some(last) => {
                    ApprovalScope::Through(last.parse().context("through is not a number")?)
                }
                None => ApprovalScope::Listed,
            };
            json!(operator.approve(&required("id")?, scope, ttl, api.policy().ok().as_deref())?)
        }
        ("POST", "/api/deny") => json!(operator.deny(&required("id")?)?),
        ("POST", "/api/revoke-token") => json!(operator.revoke_token(&required("id")?)?.len()),
        ("POST", "/api/revoke-grant") => json!(operator.revoke_grant(&required("id")?)?),
        ("POST", "/api/suspend") => {
            operator.suspend(&required("agent")?, api.policy().ok().as_deref())?;
            Value::Null
        }
        ("POST", "/api/resume") => {
            operator.resume(&required("agent")?, &*api.policy()?)?;
            Value::Null
        }
        _ => return Ok(None),
    }))
}
