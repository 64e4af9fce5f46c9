//! What a client is told about a failed request, in any format.

use std::time::Duration;

use http::StatusCode;

use super::request_line::RequestLine;
use super::service::ServiceReply;
use crate::policy::Detail;

/// All of its text is printable ASCII. Of what the client sent, it quotes only the target, and a
/// bounded, escaped method and path.
#[derive(Clone, Debug)]
pub(crate) struct Explanation {
    pub status: StatusCode,
    /// The reason code of a refusal, or the outcome of an upstream error.
    pub reason: &'static str,
    pub(super) proxy_status: ProxyStatusError,
    pub why: &'static str,
    pub detail: Option<Detail>,
    pub remedy: String,
    /// Present if the request was refused for its method or path.
    pub request: Option<RequestLine>,
    pub retry_after: Option<Duration>,
    /// The target is in `quietDomains`.
    pub quiet: bool,
    /// A refused tunnel is accepted all the same, so that a browser can be shown why.
    pub has_block_page: bool,
    pub service: Option<Box<ServiceReply>>,
}

/// The `error` parameter of the `Proxy-Status` header (RFC 9209).
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum ProxyStatusError {
    ConnectionLimitReached,
    ConnectionRefused,
    ConnectionTerminated,
    ConnectionTimeout,
    DestinationIpProhibited,
    DestinationUnavailable,
    DnsError,
    DnsTimeout,
    HttpProtocolError,
    HttpRequestDenied,
    HttpRequestError,
    HttpResponseContentCoding,
    HttpResponseTimeout,
    ProxyInternalError,
    ProxyLoopDetected,
    TlsCertificateError,
    TlsProtocolError,
}
