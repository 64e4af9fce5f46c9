//! The response that tells a client why it got nothing from the origin.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use hyper::ext::ReasonPhrase;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::advice::is_transient;
use super::explanation::Explanation;
use super::page;
use super::request_line::RequestLine;
use super::service::{RefusalText, ServiceBody};
use super::socks;
use crate::audit::ExchangeId;
use crate::identity::Caller;
use crate::policy::{DenyReason, Detail, Host, Target};
use crate::protocol::socks::Step;

const REASON: HeaderName = HeaderName::from_static("egret-reason");
const REQUEST_ID: HeaderName = HeaderName::from_static("egret-request-id");
const QUIET: HeaderName = HeaderName::from_static("egret-quiet");
/// The SDKs of model providers obey this header.
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

const HELP: &str = "Through this proxy, http://egret.internal/policy says where you may go, \
                    and http://egret.internal/denials lists your recent refusals.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorFormat {
    Text,
    Json,
    Html,
    Socks(Step),
}

impl ErrorFormat {
    pub(crate) fn accepted_by(headers: &HeaderMap) -> Self {
        let mut accepted = headers.get_all(header::ACCEPT).iter().filter_map(|v| v.to_str().ok());
        let is_json = |types: &str| types.contains("/json") || types.contains("+json");
        if accepted.any(is_json) { Self::Json } else { Self::Text }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ErrorResponse {
    pub explanation: Explanation,
    pub id: ExchangeId,
    pub target: Option<Target>,
    /// Only a page shows the path.
    pub path: Option<Box<str>>,
    pub format: ErrorFormat,
    /// The request was a HEAD, so the response gives the body's length but omits the body.
    pub is_head_only: bool,
    /// Whose request the authorizer refused, if it was authenticated.
    pub caller: Option<Arc<Caller>>,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonBody<'a> {
    error: &'a str,
    reason: &'a str,
    code: Option<&'a str>,
    host: Option<&'a Host>,
    port: Option<u16>,
    #[serde(flatten)]
    request: Option<&'a RequestLine>,
    retry: &'a str,
    retry_after: Option<u64>,
    remedy: &'a str,
    help: Option<&'a str>,
    request_id: ExchangeId,
}

impl ErrorResponse {
    pub(crate) fn to_http(&self) -> Response<Bytes> {
        let Explanation { status, reason, proxy_status, remedy, .. } = &self.explanation;
        let headline = self.headline();
        let ServiceBody { status, content_type, bytes: body } =
            self.service_body().unwrap_or_else(|| {
                let (content_type, text) = self.body();
                ServiceBody { status: *status, content_type, bytes: text.into() }
            });
        let is_for_model = self.explanation.service.as_ref().is_some_and(|own| own.is_for_model());
        let is_final = is_for_model && *reason == <&str>::from(DenyReason::BudgetExceeded);
        // For printable ASCII, Rust's quoting is that of a structured field.
        let proxy_status = format!("egret; error={proxy_status}; details={remedy:?}");
        let challenge = status == StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        let fields = [
            (REASON, Some((*reason).to_owned())),
            (REQUEST_ID, Some(self.id.to_string())),
            (QUIET, self.explanation.quiet.then(|| "?1".to_owned())),
            (PROXY_STATUS, Some(proxy_status)),
            (header::PROXY_AUTHENTICATE, challenge.then(|| r#"Basic realm="Egret""#.to_owned())),
            (header::RETRY_AFTER, self.retry_after().map(|seconds| seconds.to_string())),
            (SHOULD_RETRY, is_final.then(|| "false".to_owned())),
            (header::CACHE_CONTROL, Some("no-store".to_owned())),
            (header::X_CONTENT_TYPE_OPTIONS, Some("nosniff".to_owned())),
            (
                header::CONTENT_SECURITY_POLICY,
                (self.format == ErrorFormat::Html)
                    .then(|| page::CONTENT_SECURITY_POLICY.to_owned()),
            ),
            (header::CONTENT_TYPE, Some(content_type.to_owned())),
            (header::CONTENT_LENGTH, Some(body.len().to_string())),
        ];
        let mut response =
            Response::new(if self.is_head_only { Bytes::new() } else { body.into() });
        *response.status_mut() = status;
        let fields = fields
            .into_iter()
            .filter_map(|(name, v)| Some((name, HeaderValue::try_from(v?).ok()?)));
        response.headers_mut().extend(fields);
        if let Ok(phrase) = ReasonPhrase::try_from(headline) {
            response.extensions_mut().insert(phrase);
        }
        response
    }

    /// The whole response as bytes, for a connection that hyper is not serving. The connection must
    /// be closed afterwards.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        if let ErrorFormat::Socks(step) = self.format {
            return socks::error_reply(step, &self.explanation);
        }
        let response = self.to_http();
        let mut head = format!("HTTP/1.1 {} {}\r\n", response.status().as_str(), self.headline());
        for (name, value) in response.headers() {
            let words = name.as_str().split_inclusive('-');
            words.for_each(|word| head.extend([&word[..1].to_ascii_uppercase(), &word[1..]]));
            let _ = write!(head, ": {}\r\n", value.to_str().unwrap_or_default());
        }
        [head.as_bytes(), b"Connection: close\r\n\r\n", response.body()].concat()
    }

    /// The reason phrase. Many clients show nothing else.
    pub(crate) fn headline(&self) -> String {
        let (Explanation { reason, why, .. }, verb) = (&self.explanation, self.verb());
        let operation = self.explanation.service.as_ref().and_then(|own| own.operation());
        match (
            &self.target,
            operation.or_else(|| self.explanation.request.as_ref().map(RequestLine::to_string)),
        ) {
            (Some(target), Some(request)) => {
                format!("Egret {verb} {request} on {target}: {why} ({reason})")
            }
            (Some(target), None) => format!("Egret {verb} {target}: {why} ({reason})"),
            (None, _) => format!("Egret {verb} the request: {why} ({reason})"),
        }
    }

    fn verb(&self) -> &'static str {
        let failed = matches!(
            self.explanation.status,
            StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT
        );
        if failed { "could not reach" } else { "refused" }
    }

    /// The headline as a sentence, with the detail if there is one.
    pub(crate) fn message(&self) -> String {
        match self.explanation.detail {
            Some(detail) => format!("{}: {detail}.", self.headline()),
            None => format!("{}.", self.headline()),
        }
    }

    /// The message and the remedy, for the terminal of `egret run`.
    pub(crate) fn terminal_line(&self) -> String {
        format!("{} {}", self.message(), self.explanation.remedy)
    }

    fn retry_after(&self) -> Option<u64> {
        self.explanation.retry_after.map(|wait| wait.as_millis().div_ceil(1000).max(1) as u64)
    }

    fn service_body(&self) -> Option<ServiceBody> {
        let Explanation { status, reason, remedy, why, detail, service, .. } = &self.explanation;
        let service = service.as_ref()?;
        let text =
            &format!("{} {} {remedy} Request id: {}", self.message(), self.retry_advice(), self.id);
        service.body(&RefusalText {
            status: *status,
            reason,
            text,
            detail: detail.map_or(why, Detail::message),
        })
    }

    fn retry_advice(&self) -> String {
        let Explanation { status, detail, .. } = &self.explanation;
        let may_recover = *status == StatusCode::TOO_MANY_REQUESTS
            || status.is_server_error()
            || detail.is_some_and(is_transient);
        match self.retry_after() {
            Some(seconds) => format!("Retrying will not help for {seconds} seconds."),
            None if may_recover => "Retrying later may help.".to_owned(),
            None => "Retrying will not help.".to_owned(),
        }
    }

    fn body(&self) -> (&'static str, String) {
        let Explanation { status, reason, remedy, .. } = &self.explanation;
        let (error, retry) = (self.message(), self.retry_advice());
        let is_limited = *status == StatusCode::TOO_MANY_REQUESTS;
        let help = (is_limited || *status == StatusCode::FORBIDDEN).then_some(HELP);
        if self.format == ErrorFormat::Html {
            let target = self.target.as_ref().map(Target::to_string).unwrap_or_default();
            let facts = [
                ("Host", &*target),
                ("Path", self.path.as_deref().unwrap_or_default()),
                ("Reason", reason),
                ("Remedy", &format!("{retry} {remedy}")),
                ("Request id", &self.id.to_string()),
            ];
            return (
                "text/html; charset=utf-8",
                page::render(&format!("Egret {} this page", self.verb()), &error, &facts),
            );
        }
        if self.format != ErrorFormat::Json {
            let help = help.map(|help| format!("{help}\n")).unwrap_or_default();
            let text = format!("{error}\n{retry} {remedy}\n{help}Request id: {}\n", self.id);
            return ("text/plain; charset=utf-8", text);
        }
        let json = JsonBody {
            error: &error,
            reason,
            code: self.explanation.detail.map(Detail::code),
            host: self.target.as_ref().map(Target::host),
            port: self.target.as_ref().map(Target::port),
            request: self.explanation.request.as_ref(),
            retry: &retry,
            retry_after: self.retry_after(),
            remedy,
            help,
            request_id: self.id,
        };
        ("application/json", serde_json::to_string(&json).unwrap_or_default() + "\n")
    }
}
