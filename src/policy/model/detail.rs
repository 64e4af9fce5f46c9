//! The precise cause of a refusal, where its reason has several.

use std::fmt;

use strum::{EnumString, IntoStaticStr, VariantArray};

/// A record holds the variant's name as `code`, which is stable, and its sentence as `detail`,
/// which may be reworded. The sentences are fixed, so none can repeat what a client sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Detail {
    // The target.
    InvalidHost,
    InvalidIpv4,
    InvalidIpv6,
    InvalidPort,
    MissingPort,
    UnsupportedScheme,
    UserinfoInTarget,

    // HTTP syntax.
    HeadTooLarge,
    HeadTimeout,
    HeadIncomplete,
    InvalidHttp1,
    InvalidHttp2,
    RejectedStream,
    ResetFlood,
    InvalidBody,
    InvalidPath,
    UrlRequired,
    ConnectWithUrl,
    ConnectWithBody,
    NestedTunnel,
    MissingHost,
    RepeatedHost,
    NonAsciiHost,
    UnsupportedTransferCoding,
    ViaLoop,
    ClosedBeforeDecision,

    // SOCKS.
    InvalidSocks,
    SocksIncomplete,
    SocksNoAuthMethod,
    SocksLoginRejected,
    SocksAddressType,
    SocksCommand,

    // The handshake of `egret run --proxy`.
    InvalidAttachHandshake,

    // A load balancer.
    InvalidProxyHeader,

    // TLS.
    TlsRequired,
    TlsListenerRemoved,
    TlsHandshakeFailed,
    UnreadableClientHello,
    MissingSni,
    AlpnNotHttp,
    NoCommonCipher,
    CaUnreadable,
    CaExpired,
    CaNameConstraints,
    CaSigningFailed,

    // Credentials.
    RepeatedCredentials,
    MalformedCredentials,
    UnknownSecret,
    UnknownToken,
    ExpiredToken,
    UserNameMismatch,
    PortRemoved,
    ClientNotInAllowFrom,
    MissingCertificate,
    MalformedCertificate,
    UnsupportedCertificate,
    UntrustedCertificate,
    LapsedCertificate,
    CertificateNamesNoAgent,
    CertificateNamesSeveralAgents,

    // Identity tokens.
    UnknownIssuer,
    IssuerUnavailable,
    BadSignature,
    IdentityNotCurrent,
    WrongAudience,
    ClaimsMatchNoAgent,
    ClaimsMatchSeveralAgents,

    // Request rules and secrets.
    DenyRuleMatched,
    NoAllowRuleMatched,
    AmbiguousPath,
    PathTooLong,
    MethodOverride,
    TooManyMethodOverrides,
    TraceWithSecret,
    SecretWithdrawn,
    InterceptionRequired,
    UnreadableRequests,
    CleartextHttp2,

    // The query and the body.
    NotInspected,
    QueryMismatch,
    JsonMismatch,
    GraphqlMismatch,
    MaxBody,
    InspectedBodyLimit,
    BodyTimeout,
    BodyTooComplex,
    AmbiguousQuery,
    InvalidJson,
    RepeatedKey,
    AmbiguousKey,
    ParameterInTwoPlaces,
    InvalidGraphql,
    StoredGraphql,
    UnsupportedContentCoding,
    InvalidContentCoding,
    UnsupportedContentType,
    UnreadableUpgrade,

    // Pinned accounts.
    PinnedHost,
    ExclusiveSecretDropped,
    PathWithoutSecret,
    AwsSignatureRequired,
    AwsPresignedRequest,
    AwsSigv4a,
    AwsSignedChunks,
    AwsCredentialService,
    AwsServiceNotListed,
    AwsRegionNotListed,

    // The value of a secret.
    SecretCommandFailed,
    SecretCommandTimeout,
    SecretCommandOutputTooLarge,
    SecretCommandOutputInvalid,
    SecretExpired,

    // Services.
    UnknownOperation,
    ServiceProtocol,
    ServiceDropped,
    OverrideNotAllowed,
    RepositoryNotListed,
    RepositoryUnknown,
    RepositoryReadOnly,
    RefNotListed,
    DeleteNotAllowed,
    InvalidPush,
    UnsupportedPush,
    WriteNotListed,
    ForeignWrite,
    SearchNotConfined,
    ToolNotListed,
    ResourceNotListed,
    PromptNotListed,
    ArgumentMismatch,
    McpHeaderMismatch,
    ModelNotListed,
    ProviderToolNotListed,
    UsageNotReported,
    PathNotListed,
    ParameterNotListed,
    BodyNotAllowed,
    InputTokenLimit,
    OutputTokenLimit,

    // Approvals.
    ApprovalRequired,
    ApprovalDenied,
    ApprovalTimeout,
    TooManyApprovals,

    // Limits.
    ConnectionLimit,
    ConnectionsPerAgentLimit,
    MemoryLimit,
    MemoryPerAgentLimit,
    OverFairShare,
    UploadLimit,
    DownloadLimit,
    LogLimit,
    AgentApiRateLimit,

    // A minted token's own list and limits.
    NotInJobList,
    JobRateLimit,
    JobConnectionLimit,
    JobUploadLimit,
    JobDownloadLimit,
    LinkedAssetLimit,
    LinkedHostProtocol,
}

impl Detail {
    pub(crate) fn code(self) -> &'static str {
        self.into()
    }

    /// Whether a request was read, and does not meet the conditions of an `allow` entry.
    pub(crate) fn is_mismatch(self) -> bool {
        matches!(
            self,
            Self::QueryMismatch | Self::JsonMismatch | Self::GraphqlMismatch | Self::MaxBody
        )
    }

    /// Whether an operation was refused for something that its record does not show.
    pub(crate) fn is_fault_of_operation(self) -> bool {
        use Detail::*;
        matches!(
            self,
            UnsupportedPush
                | ForeignWrite
                | SearchNotConfined
                | McpHeaderMismatch
                | UsageNotReported
                | AmbiguousKey
                | UnknownOperation
                | BodyTooComplex
        )
    }

    pub(crate) fn is_about_pinned_account(self) -> bool {
        use Detail::*;
        matches!(
            self,
            PinnedHost
                | ExclusiveSecretDropped
                | PathWithoutSecret
                | AwsSignatureRequired
                | AwsPresignedRequest
                | AwsSigv4a
                | AwsSignedChunks
                | AwsCredentialService
                | AwsServiceNotListed
                | AwsRegionNotListed
        )
    }

    pub(crate) fn message(self) -> &'static str {
        match self {
            Self::InvalidHost => "the host is not a valid name or address",
            Self::InvalidIpv4 => "an IPv4 address must be four decimal numbers, like 203.0.113.7",
            Self::InvalidIpv6 => "brackets must hold an IPv6 address, with no zone",
            Self::InvalidPort => "the port must be a number from 1 to 65535",
            Self::MissingPort => "the port is missing",
            Self::UnsupportedScheme => "the scheme must be http, https, ws or wss",
            Self::UserinfoInTarget => "a user name or password is not allowed before the host",

            Self::HeadTooLarge => "the request head is over 64 KiB or 512 fields",
            Self::HeadTimeout => "the request head did not arrive in time",
            Self::HeadIncomplete => "the connection ended within the request head",
            Self::InvalidHttp1 => {
                "the request head is not valid HTTP/1, or the URL needs percent-encoding"
            }
            Self::InvalidHttp2 => "the client sent invalid HTTP/2",
            Self::RejectedStream => {
                "an HTTP/2 stream was malformed, had too large a head, or was one too many"
            }
            Self::ResetFlood => "the client cancelled too many HTTP/2 streams",
            Self::InvalidBody => "the request body is cut short or badly framed",
            Self::InvalidPath => "the path must begin with /",
            Self::UrlRequired => "this is a proxy, so the target must be a whole URL",
            Self::ConnectWithUrl => "CONNECT takes host:port, not a URL",
            Self::ConnectWithBody => "CONNECT takes no body",
            Self::NestedTunnel => "a tunnel cannot carry another CONNECT",
            Self::MissingHost => "the Host header is missing",
            Self::RepeatedHost => "the Host header is repeated",
            Self::NonAsciiHost => "the Host header is not ASCII",
            Self::UnsupportedTransferCoding => "the only supported transfer coding is chunked",
            Self::ViaLoop => "the Via header already names this proxy",
            Self::ClosedBeforeDecision => "the connection ended before a decision",

            Self::InvalidSocks => "the client sent invalid SOCKS5",
            Self::SocksIncomplete => "the connection ended within the SOCKS handshake",
            Self::SocksNoAuthMethod => "the SOCKS greeting offers no password",
            Self::SocksLoginRejected => "the SOCKS login was not accepted",
            Self::SocksAddressType => "the SOCKS address is of an unknown type",
            Self::SocksCommand => "the only supported SOCKS command is CONNECT",

            Self::InvalidAttachHandshake => "the handshake of `egret run --proxy` is malformed",
            Self::InvalidProxyHeader => {
                "the client is in proxy.proxyProtocolFrom, and sent no valid PROXY header"
            }

            Self::TlsRequired => {
                "this port requires TLS, so the proxy URL must begin with https://"
            }
            Self::TlsListenerRemoved => "proxy.tls was removed from the policy",
            Self::TlsHandshakeFailed => {
                "the TLS handshake failed: the client may not trust proxy.tls.cert"
            }
            Self::UnreadableClientHello => {
                "the ClientHello is incomplete, malformed or older than TLS 1.2"
            }
            Self::MissingSni => "the ClientHello names no server",
            Self::AlpnNotHttp => "TLS to this host is intercepted, so it must carry HTTP",
            Self::NoCommonCipher => "the client has no cipher in common with the proxy",
            Self::CaUnreadable => "the CA cannot be read or created",
            Self::CaExpired => "the CA has expired",
            Self::CaNameConstraints => "the host is outside the CA's name constraints",
            Self::CaSigningFailed => "the CA cannot sign a certificate for this host",

            Self::RepeatedCredentials => "the request has several different credentials",
            Self::MalformedCredentials => "expected Basic with a password, or Bearer",
            Self::UnknownSecret => "the secret is unknown",
            Self::UnknownToken => {
                "the credential is unknown, revoked or expired, or its agent or session is gone"
            }
            Self::ExpiredToken => "the token has expired",
            Self::UserNameMismatch => "the user name belongs to another agent",
            Self::PortRemoved => "this port was removed from the policy",
            Self::ClientNotInAllowFrom => "the client is not in this port's allowFrom",
            Self::MissingCertificate => "the client sent no certificate",
            Self::MalformedCertificate => "the client's certificate is malformed",
            Self::UnsupportedCertificate => {
                "the client's certificate must be X.509 version 3, and must not be a CA certificate"
            }
            Self::UntrustedCertificate => "the client's certificate is not trusted",
            Self::LapsedCertificate => "the certificate has expired, or is no longer trusted",
            Self::CertificateNamesNoAgent => "the certificate names no agent",
            Self::CertificateNamesSeveralAgents => "the certificate names several agents",

            Self::UnknownIssuer => "no credential has the identity token's issuer",
            Self::IssuerUnavailable => "the keys of the identity token's issuer cannot be fetched",
            Self::BadSignature => {
                "no key of the issuer has signed the identity token with an accepted algorithm"
            }
            Self::IdentityNotCurrent => {
                "the identity token has expired, is not valid yet, or has no expiry"
            }
            Self::WrongAudience => "the identity token is for another audience",
            Self::ClaimsMatchNoAgent => "the identity token's claims match no agent",
            Self::ClaimsMatchSeveralAgents => "the identity token's claims match several agents",

            Self::DenyRuleMatched => "the request matches a deny rule",
            Self::NoAllowRuleMatched => "the request matches no allow rule",
            Self::AmbiguousPath => "a server could read the path as one that is not allowed",
            Self::MethodOverride => "the request overrides its method with one that is not allowed",
            Self::PathTooLong => "the path is too long to be checked against the request rules",
            Self::TooManyMethodOverrides => "the request overrides its method more than four times",
            Self::TraceWithSecret => "TRACE would echo a secret",
            Self::SecretWithdrawn => "the policy no longer gives this request its secret",
            Self::InterceptionRequired => {
                "this tunnel's TLS was passed through, and the policy now intercepts it"
            }
            Self::UnreadableRequests => {
                "this host has requestRules, so its requests must be readable"
            }
            Self::CleartextHttp2 => "the proxy does not read HTTP/2 that is sent without TLS",

            Self::NotInspected => "a rule needs a part of the request that was not read",
            Self::QueryMismatch => {
                "the query has a parameter or a value that the rule does not allow"
            }
            Self::JsonMismatch => "the JSON body lacks a value that the rule requires",
            Self::GraphqlMismatch => {
                "the GraphQL document has a root field that the rule does not allow"
            }
            Self::MaxBody => "the body is larger than the rule's maxBody",
            Self::InspectedBodyLimit => "the body is larger than proxy.limits.inspectedBody",
            Self::BodyTimeout => "the request body did not arrive in time",
            Self::BodyTooComplex => {
                "the body is nested too deeply, or has too many keys, tokens or requests"
            }
            Self::AmbiguousQuery => {
                "the query repeats a parameter, or has a semicolon that could split one"
            }
            Self::InvalidJson => "the body is not valid JSON in UTF-8",
            Self::RepeatedKey => "an object in the body repeats a key",
            Self::AmbiguousKey => {
                "a server could take another key in the body for one that a rule reads"
            }
            Self::ParameterInTwoPlaces => {
                "a server could take a value that a rule reads from the query or from a form"
            }
            Self::InvalidGraphql => {
                "the request has no GraphQL document that can be read in exactly one way"
            }
            Self::StoredGraphql => {
                "the GraphQL request could name a stored document, which cannot be checked"
            }
            Self::UnsupportedContentCoding => "the body has a content coding that cannot be read",
            Self::InvalidContentCoding => "the compressed body is corrupt, or more follows its end",
            Self::UnsupportedContentType => {
                "the body's Content-Type or charset gives it another reading"
            }
            Self::UnreadableUpgrade => "after an upgrade, messages would pass unread",

            Self::PinnedHost => {
                "this host has an exclusive secret, so it takes only HTTPS that the proxy can read"
            }
            Self::ExclusiveSecretDropped => {
                "this credential does not have the exclusive secret that its agent has for the host"
            }
            Self::PathWithoutSecret => {
                "the path does not begin with the place of this host's exclusive secret"
            }
            Self::AwsSignatureRequired => {
                "the request has no AWS Signature Version 4 in its Authorization header"
            }
            Self::AwsPresignedRequest => "a presigned URL or form carries a credential of its own",
            Self::AwsSigv4a => "the request is signed with SigV4A, which the proxy cannot sign",
            Self::AwsSignedChunks => {
                "the payload is signed chunk by chunk, which the proxy cannot sign"
            }
            Self::AwsCredentialService => "STS and IAM respond with real keys",
            Self::AwsServiceNotListed => "the AWS service is not in the secret's aws.services",
            Self::AwsRegionNotListed => "the AWS region is not in the secret's aws.regions",

            Self::SecretCommandFailed => "the secret's command failed",
            Self::SecretCommandTimeout => "the secret's command timed out",
            Self::SecretCommandOutputTooLarge => "the secret's command printed too much",
            Self::SecretCommandOutputInvalid => "the secret's command did not print a usable value",
            Self::SecretExpired => "the secret has expired",

            Self::UnknownOperation => "the service has no such operation, or no setting allows it",
            Self::ServiceProtocol => {
                "the host of a service takes only the service's own protocol and port"
            }
            Self::ServiceDropped => {
                "this credential does not have the service that its agent has for the host"
            }
            Self::OverrideNotAllowed => "the request overrides its method or its path",
            Self::SearchNotConfined => {
                "the search could reach more than the repositories that it names"
            }
            Self::RepositoryNotListed => "the repository is not in the service's repos",
            Self::RepositoryUnknown => "the repository of a GraphQL node could not be found",
            Self::RepositoryReadOnly => {
                "no ref may be pushed to the repository, so neither may an LFS object"
            }
            Self::RefNotListed => "the ref is not in the repository's push list",
            Self::DeleteNotAllowed => {
                "deleting a ref needs a push list that has it, and delete: true"
            }
            Self::InvalidPush => "the commands of the push cannot be read in exactly one way",
            Self::UnsupportedPush => {
                "the push is signed or has push options, which could do more than its commands show"
            }
            Self::WriteNotListed => "this kind of write is not in the repository's write list",
            Self::ForeignWrite => {
                "the write has a field that could reach another repository or start a merge"
            }
            Self::ToolNotListed => "the tool is not in the service's tools",
            Self::ResourceNotListed => "the resource is not in the service's resources",
            Self::PromptNotListed => "the prompt is not in the service's prompts",
            Self::ArgumentMismatch => "the arguments do not meet the service's conditions",
            Self::McpHeaderMismatch => {
                "Mcp-Method, Mcp-Name or Mcp-Param-* does not agree with the body"
            }
            Self::ModelNotListed => "the model is not in the service's models",
            Self::ProviderToolNotListed => {
                "the request would make the provider reach out, in a way that is not in providerTools"
            }
            Self::UsageNotReported => "the provider would not report the tokens of this request",
            Self::PathNotListed => "the path is not in the service's paths",
            Self::ParameterNotListed => {
                "the query has a parameter that is not in the service's query"
            }
            Self::BodyNotAllowed => "this operation takes no body",
            Self::InputTokenLimit => "the service's limits.inputTokens is reached",
            Self::OutputTokenLimit => "the service's limits.outputTokens is reached",

            Self::ApprovalRequired => "the proxy would first hold the request for approval",
            Self::ApprovalDenied => "the operator denied the request",
            Self::ApprovalTimeout => "nobody approved the request in time",
            Self::TooManyApprovals => "too many of this agent's requests await approval",

            Self::ConnectionLimit => "network.limits.connections is reached",
            Self::ConnectionsPerAgentLimit => "proxy.limits.connectionsPerAgent is reached",
            Self::MemoryLimit => "proxy.limits.memory is reached",
            Self::MemoryPerAgentLimit => "proxy.limits.memoryPerAgent is reached",
            Self::OverFairShare => {
                "the proxy is full, and another agent needed a part of what this agent holds"
            }
            Self::UploadLimit => "network.limits.uploadBytes is reached",
            Self::DownloadLimit => "network.limits.downloadBytes is reached",
            Self::LogLimit => "proxy.limits.logPerAgent is reached",
            Self::LinkedAssetLimit => "browser.linkedAssetsPerHour is reached",
            Self::LinkedHostProtocol => {
                "the host is not listed, so only the assets that a page links pass"
            }
            Self::AgentApiRateLimit => "the limit on calls to egret.internal is reached",

            Self::NotInJobList => "the destination is not in the token's allowedDomains",
            Self::JobRateLimit => "the token's limits.requestsPerMinute is reached",
            Self::JobConnectionLimit => "the token's limits.connections is reached",
            Self::JobUploadLimit => "the token's limits.uploadBytes is reached",
            Self::JobDownloadLimit => "the token's limits.downloadBytes is reached",
        }
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The codes are a public format, so a renamed variant must not go unnoticed.
    #[test]
    fn the_manual_lists_exactly_these_codes() {
        let manual = include_str!("../../../docs/reference/audit.md");
        let section = manual.split("\n### Detail codes\n").nth(1).unwrap();
        let table = section.split("\n#").next().unwrap().lines().filter(|l| l.starts_with('|'));
        let cells = table.filter_map(|row| row.split('|').nth(2));
        let listed: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        assert_eq!(listed, Detail::VARIANTS.iter().map(|d| d.code()).collect::<Vec<_>>());
    }
}
