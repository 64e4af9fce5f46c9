//! The reasons that `audit suggest` gives for suggesting no rule for a destination.

use serde_with::SerializeDisplay;
use strum::Display;

/// Serialized as its message, which is the `why` field of the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, SerializeDisplay)]
pub(crate) enum SkipReason {
    #[strum(to_string = "a request rule refuses the method and path")]
    RequestRule,
    #[strum(to_string = "a request rule reads the query or the body, which are not recorded")]
    RequestConditions,
    #[strum(
        to_string = "a request rule refused the request, and the record holds too little to check it again"
    )]
    RequestNotRecorded,
    #[strum(to_string = "TRACE to a host that has a secret is never allowed")]
    TraceWithSecret,
    #[strum(
        to_string = "the host has an exclusive secret, and the request could not be held to its account"
    )]
    PinnedAccount,
    #[strum(
        to_string = "the host belongs to a service, and no setting of that service is known to allow the request"
    )]
    NoServiceSetting,
    #[strum(to_string = "a job's or a sub-agent's own list refused the request")]
    SubAgentList,
    #[strum(
        to_string = "the token's own --tools override the policy, so the rule belongs in a new token"
    )]
    TokenTools,
    #[strum(
        to_string = "the session no longer exists, or the token's own --tools are no longer valid"
    )]
    ScopeRemoved,
    #[strum(to_string = "a setting that the session no longer has refused the request")]
    SessionChanged,
    #[strum(to_string = "the agent API is served only on port 80")]
    AgentApiPort,
    #[strum(to_string = "the host has a private or metadata address: see network.allowPrivate")]
    AddressGuard,
    #[strum(to_string = "the host is listed for a tool that is not in tools.allowed")]
    ToolNotEnabled,
    #[strum(to_string = "the destination is one of the proxy's own listeners")]
    ProxyLoop,
    #[strum(to_string = "the host, or one of its addresses, is in deniedDomains")]
    HostDenied,
    #[strum(
        to_string = "the tool has no list to add to: see network.allowedPorts and the sandbox level"
    )]
    ToolHasNoList,
    #[strum(to_string = "the credential is bound to a tool that has no list")]
    BoundToolHasNoList,
    #[strum(to_string = "the tunnel's TLS server name is in deniedDomains")]
    ServerNameDenied,
    #[strum(to_string = "the session removes the agent's network tools")]
    SessionRemovesTools,

    // Signs that the name carries encoded data.
    #[strum(to_string = "the name contains a long run of hex digits")]
    HexName,
    #[strum(to_string = "the name contains a long random-looking run of letters and digits")]
    RandomName,
    #[strum(to_string = "the name contains a long run of punycode")]
    PunycodeName,
    #[strum(to_string = "the name is unusually long")]
    LongName,
}
