//! The fixed advice for each reason and detail. It is given where the policy offers no
//! [`Remedy`](crate::policy::Remedy), or where the caller is not known.

use crate::policy::{DenyReason, Detail};

pub(super) fn advice(reason: DenyReason, detail: Option<Detail>) -> &'static str {
    match (reason, detail) {
        // The connection was closed to make room, or to shut down, whatever it was doing.
        (DenyReason::Overloaded, Some(Detail::ClosedBeforeDecision)) => {
            "Connect again, and send the request at once."
        }
        (_, Some(detail)) => for_detail(detail),
        (_, None) => for_reason(reason),
    }
}

/// Whether the same request may succeed later, although its status says that it was refused.
pub(super) fn is_transient(detail: Detail) -> bool {
    use Detail::*;
    matches!(
        detail,
        HeadTimeout
            | BodyTimeout
            | NotInspected
            | SecretWithdrawn
            | InterceptionRequired
            | ApprovalTimeout
            | TooManyApprovals
    )
}

fn for_reason(reason: DenyReason) -> &'static str {
    use DenyReason::*;
    match reason {
        CredentialsMissing => "Use a proxy URL from `egret token create`.",
        CredentialsInvalid => "The operator can create new ones with `egret token create`.",
        AgentSuspended => "The operator can undo that with `egret agent resume`.",
        BadRequest => "Send an absolute URL, or CONNECT host:port.",
        DomainDenied => {
            "The operator could remove the rule for the host or its address from deniedDomains. \
             `egret audit list --json` shows the rule."
        }
        ToolNotAllowed => {
            "The operator could enable a network tool in tools.allowed, and give it allowedDomains."
        }
        DomainNotListed => "The operator could add the host to that list.",
        IpLiteral => "Use a name, or the operator could add the address to allowedDomains.",
        PortNotAllowed => "The operator could add a rule that names both the host and the port.",
        RequestNotAllowed => "The operator could change tools.network.requestRules.",
        OperationNotAllowed => for_detail(Detail::UnknownOperation),
        BodyTooLarge => for_detail(Detail::InspectedBodyLimit),
        RateLimited => "The operator could raise tools.network.limits.requestsPerMinute.",
        BudgetExceeded => "The operator could raise the budget in tools.network.limits.",
        TooManyConnections => {
            "Close one, or the operator could raise tools.network.limits.connections."
        }
        ProxyLoop => "No setting allows this.",
        MetadataAddress => "Only the exact address in tools.network.allowPrivate would allow it.",
        PrivateAddress => "The operator could add the host to tools.network.allowPrivate.",
        SniMismatch => "CONNECT to the name that the ClientHello carries.",
        HostMismatch => "Open a tunnel for each host.",
        ProtocolNotAllowed => "Use TLS or HTTP/1.1, or the operator could name the port in a rule.",
        AuditUnavailable => "The operator must make the audit folder writable, or free its disk.",
        StoreUnavailable => "The operator must restore the store. `egret doctor` tests it.",
        EnforcementUnavailable => {
            "The proxy's diagnostics name the task. If it does not recover, restart the proxy."
        }
        CaUnavailable => {
            "The operator can inspect the CA with `egret ca show`, and replace it with `egret ca rotate`."
        }
        SecretUnavailable => {
            "The operator must restore the secret's source, which the proxy's standard error names."
        }
        Overloaded => "The operator could raise proxy.limits.connections.",
    }
}

fn for_detail(detail: Detail) -> &'static str {
    use Detail::*;
    match detail {
        InvalidHost => "Use a DNS name of letters, digits and hyphens, or an IP address.",
        InvalidIpv4 => "Write the address as four decimal numbers.",
        InvalidIpv6 => "Write the address like [2001:db8::1].",
        InvalidPort => "Use a port from 1 to 65535.",
        MissingPort | ConnectWithUrl => "Send CONNECT host:port.",
        UnsupportedScheme => "For another protocol, open a tunnel with CONNECT host:port.",
        UserinfoInTarget => "Send the origin's credentials in an Authorization header.",

        HeadTooLarge => "Send a shorter URL, or fewer or smaller headers.",
        HeadTimeout | HeadIncomplete => "Send the whole head at once.",
        InvalidHttp1 => "Send HTTP/1.1, and percent-encode the URL.",
        InvalidHttp2 => "Correct the client's HTTP/2, or use HTTP/1.1.",
        RejectedStream => {
            "Send well-formed streams, within the limits in the proxy's HTTP/2 settings."
        }
        ResetFlood => "Connect again, and cancel fewer streams.",
        InvalidBody => "Send a body that agrees with its Content-Length, or valid chunks.",
        InvalidPath => "Begin the path with /.",
        UrlRequired => "Set Egret as the client's proxy, so that the client sends a whole URL.",
        ConnectWithBody => "Send CONNECT without Content-Length or Transfer-Encoding.",
        NestedTunnel => "Send CONNECT on a new connection to the proxy.",
        MissingHost | RepeatedHost => "Send exactly one Host header.",
        NonAsciiHost => "Write the name in punycode.",
        UnsupportedTransferCoding => "Send the body with Content-Length, or as plain chunks.",
        ViaLoop => "The operator must make sure that proxy.upstream does not lead back here.",
        ClosedBeforeDecision => "Keep the connection open until the proxy answers.",

        InvalidSocks => "Use SOCKS version 5, with a socks5h:// proxy URL.",
        SocksIncomplete => "Finish the SOCKS handshake before closing the connection.",
        SocksNoAuthMethod => "Put the agent's name and token in the socks5h:// proxy URL.",
        SocksLoginRejected => "Use a proxy URL from `egret token create`.",
        SocksAddressType => "Give the target as a name, an IPv4 address or an IPv6 address.",
        SocksCommand => "Use outgoing TCP. No setting allows BIND or UDP.",

        InvalidAttachHandshake => "Use the same version of Egret for `run --proxy` and the proxy.",
        InvalidProxyHeader => {
            "Connect through the load balancer, with the PROXY protocol turned on there."
        }

        TlsRequired => "Begin the proxy URL with https://.",
        TlsListenerRemoved => "Use another listener, or the operator could restore proxy.tls.",
        TlsHandshakeFailed => "Use TLS 1.2 or later, and trust the issuer of proxy.tls.cert.",
        UnreadableClientHello => "Use TLS 1.2 or later, and send the whole ClientHello at once.",
        MissingSni => "Send the host's name as the TLS server name (SNI).",
        AlpnNotHttp => {
            "Offer h2 or http/1.1, or the operator could leave this host and port out of \
             requestRules, inspectDomains and secrets."
        }
        NoCommonCipher => "Use a client that offers TLS 1.3, or ECDHE-ECDSA with AES-GCM.",
        CaUnreadable | CaSigningFailed => for_reason(DenyReason::CaUnavailable),
        CaExpired => "The operator can replace the CA with `egret ca rotate`.",
        CaNameConstraints => {
            "The operator could run `egret ca rotate`, with a --permit for each intercepted host."
        }

        RepeatedCredentials => "Send one Proxy-Authorization header.",
        MalformedCredentials => "Send the token as the password of Basic, or as Bearer.",
        UnknownSecret | UnknownToken | ExpiredToken => for_reason(DenyReason::CredentialsInvalid),
        UserNameMismatch => "Use the name of the token's own agent as the user name.",
        PortRemoved => "Use a token on the main listener, or the operator could restore the port.",
        ClientNotInAllowFrom => "The operator could add the client's address to allowFrom.",
        MissingCertificate => "Present the agent's client certificate.",
        MalformedCertificate | UnsupportedCertificate => {
            "Present an X.509 version 3 client certificate that is not a CA certificate."
        }
        UntrustedCertificate | LapsedCertificate => {
            "Present a current certificate from an issuer in proxy.tls.clientCa."
        }
        CertificateNamesNoAgent => {
            "The operator could add a name from the certificate to an agent's credentials."
        }
        CertificateNamesSeveralAgents => "Present a certificate whose names belong to one agent.",

        UnknownIssuer | ClaimsMatchNoAgent => {
            "The operator could add an oidc credential for this workload."
        }
        IssuerUnavailable => "Try again. The proxy's standard error names the cause.",
        BadSignature | IdentityNotCurrent => "Get a new identity token from the issuer.",
        WrongAudience => "Ask the issuer for a token with the audience that the operator gave you.",
        ClaimsMatchSeveralAgents => "Use the agent's name as the user name.",

        DenyRuleMatched => {
            "The operator could remove the deny pattern from tools.network.requestRules."
        }
        NoAllowRuleMatched => {
            "The operator could add an allow pattern to tools.network.requestRules. \
             A pattern names a method in upper case, or * for any method."
        }
        AmbiguousPath => {
            "Send the path without dot segments, escaped separators, backslashes, semicolons or \
             repeated slashes, and without a header such as X-Original-URL."
        }
        MethodOverride => {
            "Send the request without a method override, such as X-HTTP-Method-Override or _method."
        }
        PathTooLong => "Send a shorter path, with fewer segments and escapes.",
        TooManyMethodOverrides => "Send the request with at most one method override.",
        TraceWithSecret => "Use another method. No setting allows TRACE to a host with a secret.",
        SecretWithdrawn => "Send the request again, and it will go without that secret.",
        InterceptionRequired => "Open a new tunnel, with a client that trusts Egret's CA.",
        UnreadableRequests => {
            "Use TLS or HTTP/1.1. No other protocol is allowed while requestRules cover this host \
             and port."
        }
        CleartextHttp2 => "Use HTTP/1.1, or HTTP/2 over TLS.",

        QueryMismatch | JsonMismatch | GraphqlMismatch | MaxBody => {
            "Change the request, or the operator could change the entry in tools.network.requestRules."
        }
        NotInspected => "Send the request again.",
        InspectedBodyLimit => {
            "Send a smaller body, or the operator could raise proxy.limits.inspectedBody."
        }
        BodyTimeout => "Send the body without pausing.",
        BodyTooComplex => "Send a simpler body, or split the request.",
        AmbiguousQuery => "Send each parameter once, and write a semicolon as %3B.",
        InvalidJson => {
            "Send one JSON value in UTF-8, with no byte order mark, comment or unpaired surrogate."
        }
        RepeatedKey => "Send each key once.",
        AmbiguousKey => "Send each key in one spelling, with the case that the API documents.",
        ParameterInTwoPlaces => {
            "Send the value only in the body, with Content-Type: application/json."
        }
        InvalidGraphql => {
            "Send a valid document, with no control character and no escape before a triple quote."
        }
        StoredGraphql => {
            "Send the document as text, with only operationName, variables and extensions."
        }
        UnsupportedContentCoding => {
            "Send the body as it is, or with one of gzip, deflate and zstd."
        }
        InvalidContentCoding => "Send the body as one whole compressed stream.",
        UnsupportedContentType => {
            "Send one Content-Type, such as application/json, with no charset but UTF-8."
        }
        UnreadableUpgrade => "Use ordinary requests in place of a WebSocket.",

        PinnedHost => {
            "Use an https:// URL. No setting allows another protocol while the account is pinned."
        }
        ExclusiveSecretDropped => "Use a credential whose network.secrets has that secret.",
        PathWithoutSecret => {
            "Begin the path as the secret's path setting does, with the placeholder."
        }
        AwsSignatureRequired => "Sign the request with any access key, as an AWS SDK does.",
        AwsPresignedRequest => {
            "Send the request with an AWS SDK, which signs it in the Authorization header."
        }
        AwsSigv4a => "Use a regional endpoint, which takes Signature Version 4.",
        AwsSignedChunks => "Turn off chunk signing in the SDK, or send UNSIGNED-PAYLOAD.",
        AwsCredentialService => {
            "Use the placeholder key as it is. No setting allows these services."
        }
        AwsServiceNotListed => "The operator could add the service to that list.",
        AwsRegionNotListed => "The operator could add the region to that list.",

        SecretCommandFailed
        | SecretCommandTimeout
        | SecretCommandOutputTooLarge
        | SecretCommandOutputInvalid => {
            "The operator must fix the secret's command. `egret doctor` tests it."
        }
        SecretExpired => "The operator must renew the secret at its source.",

        UnknownOperation => {
            "Use one of the operations of the service, which http://egret.internal/policy lists."
        }
        ServiceProtocol => {
            "Use the service's URL. No setting allows SSH, another port or another scheme there."
        }
        ServiceDropped => {
            "Use a credential whose network.services has that service, and that is not bound to a tool."
        }
        RepositoryNotListed
        | RefNotListed
        | WriteNotListed
        | ToolNotListed
        | ResourceNotListed
        | PromptNotListed
        | ProviderToolNotListed
        | PathNotListed
        | ParameterNotListed => "The operator could add it to that list.",
        RepositoryUnknown => {
            "Use the id of a repository, issue, pull request or comment that the service's key can read."
        }
        RepositoryReadOnly => {
            "The operator could give the repository a push list in the service's repos."
        }
        DeleteNotAllowed => {
            "The operator could add both to the repository's entry in the service's repos."
        }
        OverrideNotAllowed => {
            "Leave out X-HTTP-Method-Override, X-Original-URL, _method and the like."
        }
        SearchNotConfined => {
            "Add repo:OWNER/NAME to the search, and leave out OR, NOT, org: and user:."
        }
        InvalidPush => "Push with git, and with fewer refs if there are thousands.",
        UnsupportedPush => "Push without --signed and --push-option.",
        ForeignWrite => "Leave out forks, projects, parent issues, agents and approvals.",
        ArgumentMismatch => "Change the arguments, or the operator could change the conditions.",
        McpHeaderMismatch => {
            "Send the same method, name and arguments in the headers and in the body."
        }
        ModelNotListed => "Name one of those models, or the operator could add this one.",
        UsageNotReported => {
            "Leave out background, and in a stream set stream_options.include_usage."
        }
        BodyNotAllowed => "Send the request without a body.",
        InputTokenLimit => "The operator could raise inputTokens in the service's limits.",
        OutputTokenLimit => "The operator could raise outputTokens in the service's limits.",

        ApprovalDenied => {
            "Nobody is asked again for a day. The operator could grant the host, or add it to allowedDomains."
        }
        ApprovalRequired | ApprovalTimeout | TooManyApprovals => {
            "The operator could approve the next request, or add the host to allowedDomains."
        }

        ConnectionLimit => for_reason(DenyReason::TooManyConnections),
        ConnectionsPerAgentLimit => {
            "Close one, or the operator could raise proxy.limits.connectionsPerAgent."
        }
        MemoryLimit => "The operator could raise proxy.limits.memory.",
        MemoryPerAgentLimit => {
            "Close a connection, or the operator could raise proxy.limits.memoryPerAgent."
        }
        OverFairShare => {
            "Keep fewer connections open, or the operator could raise \
             proxy.limits.connections and proxy.limits.memory."
        }
        UploadLimit => "The operator could raise tools.network.limits.uploadBytes.",
        DownloadLimit => "The operator could raise tools.network.limits.downloadBytes.",
        LogLimit => "The operator could raise proxy.limits.logPerAgent.",
        LinkedAssetLimit => "The operator could raise tools.browser.linkedAssetsPerHour.",
        LinkedHostProtocol => {
            "Request the asset over HTTP or HTTPS, or ask the operator to list the host."
        }
        AgentApiRateLimit => "Call egret.internal at most 600 times a minute.",

        NotInJobList => {
            "Whoever started this job could mint a token whose allowedDomains has the host, if the agent may reach it."
        }
        JobRateLimit | JobConnectionLimit | JobUploadLimit | JobDownloadLimit => {
            "Whoever started this job could mint a token with higher limits."
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn all_advice_is_a_sentence_that_fits_in_a_header() {
        let reasons = DenyReason::VARIANTS.iter().map(|&reason| for_reason(reason));
        for text in reasons.chain(Detail::VARIANTS.iter().map(|&detail| for_detail(detail))) {
            assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{text}");
            assert!(text.ends_with('.'), "{text}");
        }
    }
}
