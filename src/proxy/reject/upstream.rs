//! An allowed request that failed upstream: its status, its outcome and the remedy.

use http::StatusCode;

use super::explanation::{Explanation, ProxyStatusError};
use crate::audit::Outcome;
use crate::sys::cert_verifier::CertificateFault;
use crate::upstream::UpstreamErrorKind as Kind;

pub(crate) fn explain_upstream_error(kind: Kind) -> Explanation {
    let (outcome, proxy_status) = classify(kind);
    Explanation {
        status: match outcome {
            Outcome::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Outcome::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        },
        reason: outcome.into(),
        proxy_status,
        why: kind.message(),
        detail: None,
        remedy: remedy(kind).to_owned(),
        request: None,
        retry_after: None,
        quiet: false,
        has_block_page: false,
        service: None,
    }
}

pub(crate) fn outcome_of(kind: Kind) -> Outcome {
    classify(kind).0
}

fn classify(kind: Kind) -> (Outcome, ProxyStatusError) {
    use ProxyStatusError as Error;
    match kind {
        Kind::NoSuchName | Kind::NoNameServer | Kind::Dns => (Outcome::DnsError, Error::DnsError),
        Kind::DnsTimeout | Kind::TooManyLookups => (Outcome::Timeout, Error::DnsTimeout),
        Kind::OutOfDescriptors => (Outcome::Overloaded, Error::ConnectionLimitReached),
        Kind::ConnectRefused => (Outcome::ConnectFailed, Error::ConnectionRefused),
        Kind::Unreachable
        | Kind::ParentProxyDns
        | Kind::ParentProxyUnreachable
        | Kind::ParentProxyAuth
        | Kind::ParentProxyInvalidResponse
        | Kind::ParentProxyRefused
        | Kind::ParentProxyFailed => (Outcome::ConnectFailed, Error::DestinationUnavailable),
        Kind::ConnectTimeout => (Outcome::Timeout, Error::ConnectionTimeout),
        Kind::Certificate(_) | Kind::ParentProxyCertificate(_) => {
            (Outcome::UpstreamTlsError, Error::TlsCertificateError)
        }
        Kind::Tls | Kind::ParentProxyTls => (Outcome::UpstreamTlsError, Error::TlsProtocolError),
        Kind::Closed => (Outcome::UpstreamError, Error::ConnectionTerminated),
        Kind::InvalidResponse | Kind::OriginSent407 => {
            (Outcome::UpstreamError, Error::HttpProtocolError)
        }
        Kind::Unmaskable => (Outcome::UpstreamError, Error::HttpResponseContentCoding),
        Kind::SecretDoesNotFit => (Outcome::UpstreamError, Error::HttpRequestError),
        Kind::ResponseTimeout => (Outcome::Timeout, Error::HttpResponseTimeout),
    }
}

fn remedy(kind: Kind) -> &'static str {
    match kind {
        Kind::Certificate(fault) | Kind::ParentProxyCertificate(fault) => certificate_remedy(fault),
        Kind::NoNameServer => {
            "If that machine is online, the operator could set proxy.nameservers."
        }
        Kind::TooManyLookups => "Ask for fewer new names at once.",
        Kind::Unmaskable => "The operator could leave this host out of the secret's domains.",
        Kind::SecretDoesNotFit => "Send a shorter URL, and headers in UTF-8.",
        Kind::OriginSent407 => {
            "If the host is a proxy that must be used, the operator could set proxy.upstream."
        }
        Kind::OutOfDescriptors => "The operator could raise the proxy's limit on open files.",
        Kind::ParentProxyRefused => "Whoever runs the upstream proxy could allow the request.",
        Kind::ParentProxyDns
        | Kind::ParentProxyUnreachable
        | Kind::ParentProxyAuth
        | Kind::ParentProxyTls
        | Kind::ParentProxyInvalidResponse => "The operator must fix proxy.upstream.",
        _ => "The policy allows this request: check the name and the port.",
    }
}

fn certificate_remedy(fault: CertificateFault) -> &'static str {
    use CertificateFault::*;
    match fault {
        UnknownIssuer => "The operator could add the issuer to proxy.upstreamCaFile.",
        BadSignature => {
            "If the issuer has a new key, the operator could add its new certificate to \
             proxy.upstreamCaFile."
        }
        WrongName => "Use a name that the certificate lists.",
        Dates => "Whoever runs that server must renew it, unless the proxy's clock is wrong.",
        NoSubjectAltName | WrongPurpose | MarkedAsCa | OldVersion | UnsupportedAlgorithm
        | Invalid => "Whoever runs that server must replace the certificate.",
    }
}
