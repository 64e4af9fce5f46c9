//! Why an allowed request got no response from its origin.

use std::error::Error;
use std::fmt;

use http::Request;

use super::alpn::Alpn;
use crate::sys::cert_verifier::CertificateFault;

/// A request that got no response on one connection.
pub(crate) struct SendError<B> {
    pub error: UpstreamError,
    /// The request, if none of it was sent.
    pub unsent: Option<Box<Request<B>>>,
    /// If the origin says that it did not process the request, the protocols to offer in a retry.
    pub retry_alpn: Option<Alpn>,
}

/// The client is told only the kind. The cause is for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{kind}")]
pub(crate) struct UpstreamError {
    pub kind: UpstreamErrorKind,
    #[source]
    cause: Option<Box<dyn Error + Send + Sync>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UpstreamErrorKind {
    NoSuchName,
    NoNameServer,
    Dns,
    TooManyLookups,
    DnsTimeout,
    ConnectRefused,
    Unreachable,
    ConnectTimeout,
    OutOfDescriptors,
    Certificate(CertificateFault),
    Tls,
    Closed,
    InvalidResponse,
    OriginSent407,
    Unmaskable,
    SecretDoesNotFit,
    ResponseTimeout,
    ParentProxyDns,
    ParentProxyUnreachable,
    ParentProxyTls,
    ParentProxyCertificate(CertificateFault),
    ParentProxyAuth,
    ParentProxyInvalidResponse,
    ParentProxyRefused,
    ParentProxyFailed,
}

impl UpstreamErrorKind {
    pub(crate) fn caused_by(self, cause: impl Into<Box<dyn Error + Send + Sync>>) -> UpstreamError {
        UpstreamError { kind: self, cause: Some(cause.into()) }
    }

    pub(crate) fn message(self) -> &'static str {
        match self {
            Self::NoSuchName => "the name has no address",
            Self::Dns => "the name could not be looked up",
            Self::NoNameServer => "the proxy's machine has no DNS server",
            Self::TooManyLookups => "too many of this agent's names are waiting for DNS",
            Self::DnsTimeout => "DNS did not answer in time",
            Self::ConnectRefused => "nothing listens there",
            Self::Unreachable => "the host is unreachable",
            Self::ConnectTimeout => "the host did not accept the connection in time",
            Self::OutOfDescriptors => "the proxy has run out of file descriptors",
            Self::Certificate(fault) => certificate_messages(fault).origin,
            Self::Tls => "the TLS handshake failed",
            Self::Closed => "the host closed the connection without a response",
            Self::InvalidResponse => "the response is not valid HTTP",
            Self::OriginSent407 => "the host answered 407, which only a proxy may do",
            Self::Unmaskable => {
                "the response has an unknown compression or range, so a secret in it could not be masked"
            }
            Self::SecretDoesNotFit => {
                "the secret could not be added to the request, which was not sent"
            }
            Self::ResponseTimeout => "the host did not respond in time",
            Self::ParentProxyDns => "the upstream proxy's name could not be looked up",
            Self::ParentProxyUnreachable => "the upstream proxy does not accept connections",
            Self::ParentProxyTls => "the TLS handshake with the upstream proxy failed",
            Self::ParentProxyCertificate(fault) => certificate_messages(fault).parent_proxy,
            Self::ParentProxyAuth => "the upstream proxy wants other credentials",
            Self::ParentProxyInvalidResponse => "the upstream proxy does not answer in HTTP",
            Self::ParentProxyRefused => "the upstream proxy refused it",
            Self::ParentProxyFailed => "the upstream proxy could not reach it",
        }
    }
}

/// The same message about the certificates of both kinds of server.
struct CertificateMessages {
    origin: &'static str,
    parent_proxy: &'static str,
}

fn certificate_messages(fault: CertificateFault) -> CertificateMessages {
    macro_rules! certificate {
        ($predicate:literal) => {
            CertificateMessages {
                origin: concat!("the host's certificate ", $predicate),
                parent_proxy: concat!("the upstream proxy's certificate ", $predicate),
            }
        };
    }
    use CertificateFault::*;
    match fault {
        UnknownIssuer => certificate!("is not from a trusted issuer"),
        BadSignature => certificate!("has a signature that does not match the expected key"),
        WrongName => certificate!("is for another name"),
        NoSubjectAltName => certificate!("has no subjectAltName, and a common name does not count"),
        Dates => certificate!("has expired, or is not valid yet"),
        WrongPurpose => certificate!("is not for TLS servers: it lacks the serverAuth usage"),
        MarkedAsCa => certificate!("is marked CA:TRUE, which a server's certificate must not be"),
        OldVersion => certificate!("is older than X.509 version 3"),
        UnsupportedAlgorithm => certificate!("uses an unsupported algorithm, such as SHA-1"),
        Invalid => certificate!("or its chain is malformed, or breaks a constraint"),
    }
}

impl fmt::Display for UpstreamErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl From<UpstreamErrorKind> for UpstreamError {
    fn from(kind: UpstreamErrorKind) -> Self {
        Self { kind, cause: None }
    }
}

impl UpstreamError {
    /// Attributes the error of a TLS handshake to the parent proxy.
    pub(super) fn in_parent_proxy_handshake(self) -> Self {
        let kind = match self.kind {
            UpstreamErrorKind::Certificate(fault) => {
                UpstreamErrorKind::ParentProxyCertificate(fault)
            }
            _ => UpstreamErrorKind::ParentProxyTls,
        };
        Self { kind, ..self }
    }

    /// The kind, followed by each of its causes.
    pub(crate) fn with_causes(&self) -> String {
        let chain = std::iter::successors(Some(self as &dyn Error), |&error| error.source());
        chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }
}
