//! The routes of the agent API.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Response, StatusCode};
use serde_json::{Value, json};

use super::error::AgentApiError;
use super::sessions::Sessions;
use super::{policy, token_exchange};
use crate::audit::Outcome;
use crate::flow_control::{IncomingBody, charge_until_written};
use crate::limits::Direction;
use crate::proxy::exchange::{Exchange, Meter};
use crate::proxy::record::Recorder;
use crate::tls::LeafCache;

/// The method, path and description of each route.
const ROUTES: [(&str, &str, &str); 6] = [
    ("GET", "/", "this list"),
    ("GET", "/policy", "where you may go"),
    ("GET", "/denials", "your recent refusals, and why"),
    ("GET", "/ca", "the certificate to trust where TLS is intercepted, in PEM"),
    (
        "POST",
        "/sessions",
        r#"start a sub-agent: {"allowedDomains": ["example.org"], "ttl": "10m"}"#,
    ),
    ("POST", "/token", "exchange your OIDC identity token for a token that lasts longer"),
];

pub(crate) struct AgentApi {
    pub recorder: Arc<Recorder>,
    pub leaf_cache: Arc<LeafCache>,
    pub sessions: Sessions,
}

impl AgentApi {
    pub(crate) async fn respond(
        &self,
        exchange: &Arc<Exchange>,
        head: &Parts,
        body: IncomingBody,
    ) -> Response<Bytes> {
        let result = self.route(exchange, head, body).await;
        let mut response = result.unwrap_or_else(|AgentApiError(status, error)| {
            json_response(status, &json!({ "error": error }))
        });
        if response.status() == StatusCode::METHOD_NOT_ALLOWED
            && let Some(method) = method_of(head.uri.path())
        {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static(method));
        }
        let _ = Meter::new(exchange).add(Direction::Down, response.body().len());
        exchange.set_status(response.status());
        exchange.set_outcome(Outcome::Completed);
        response.map(|body| charge_until_written(body, &exchange.admission.budget))
    }

    async fn route(
        &self,
        exchange: &Arc<Exchange>,
        head: &Parts,
        body: IncomingBody,
    ) -> Result<Response<Bytes>, AgentApiError> {
        check_route(head)?;
        let caller = exchange.caller();
        let ok = |value| Ok(json_response(StatusCode::OK, &value));
        match head.uri.path() {
            "/policy" => ok(policy::to_json(&caller)),
            "/denials" => ok(self.recorder.recent_denials.to_json(&caller)),
            "/ca" if !caller.needs_ca() => {
                Err(AgentApiError(StatusCode::NOT_FOUND, "none of your TLS is intercepted".into()))
            }
            "/ca" => match self.leaf_cache.ca_certificate_pem().await {
                Ok(pem) => Ok(response(StatusCode::OK, "application/x-pem-file", pem)),
                Err(detail) => {
                    Err(AgentApiError(StatusCode::SERVICE_UNAVAILABLE, detail.to_string()))
                }
            },
            "/sessions" => {
                Ok(json_response(StatusCode::CREATED, &self.sessions.create(exchange, body).await?))
            }
            "/token" => {
                let created = token_exchange::create(&self.sessions, exchange, body).await?;
                Ok(json_response(StatusCode::CREATED, &created))
            }
            _ => {
                let routes =
                    ROUTES.map(|(method, path, about)| (format!("{method} {path}"), about));
                ok(routes.into_iter().collect())
            }
        }
    }
}

fn check_route(head: &Parts) -> Result<(), AgentApiError> {
    // A page in an agent's browser could otherwise call the API with the agent's identity.
    if head.headers.contains_key(header::ORIGIN) {
        return Err(AgentApiError(
            StatusCode::FORBIDDEN,
            "web pages may not call this endpoint".into(),
        ));
    }
    let path = head.uri.path();
    let used = if head.method == Method::HEAD { "GET" } else { head.method.as_str() };
    match method_of(path) {
        Some(method) if method == used => Ok(()),
        Some(method) => {
            Err(AgentApiError(StatusCode::METHOD_NOT_ALLOWED, format!("use {method} {path}")))
        }
        None => {
            let advice = "use GET /policy, GET /denials, GET /ca, POST /sessions or POST /token";
            Err(AgentApiError(StatusCode::NOT_FOUND, advice.into()))
        }
    }
}

fn method_of(path: &str) -> Option<&'static str> {
    ROUTES.iter().find(|(_, known, _)| *known == path).map(|(method, ..)| *method)
}

fn json_response(status: StatusCode, value: &Value) -> Response<Bytes> {
    response(status, "application/json", format!("{value:#}\n"))
}

fn response(status: StatusCode, content_type: &'static str, text: String) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from(text));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
