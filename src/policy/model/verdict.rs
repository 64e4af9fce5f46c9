//! The results of authorization.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Serialize;
use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray, VariantNames};

use super::detail::Detail;
use super::layered::Layer;
use super::rule::Rule;
use super::service::request::ServiceDenial;
use super::target::TargetError;

/// Why a request is allowed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, EnumCount, IntoStaticStr, VariantArray, VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum AllowReason {
    DomainListed,
    NoDomainList,
    Granted,
    Reported,
    /// The target is the agent API.
    Internal,
    ServiceAllowed,
    /// A listed page links the asset.
    Linked,
}

/// Why a request is refused, by the policy or by the proxy around it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Display,
    EnumCount,
    EnumString,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum DenyReason {
    CredentialsMissing,
    CredentialsInvalid,
    AgentSuspended,
    BadRequest,
    DomainDenied,
    ToolNotAllowed,
    DomainNotListed,
    IpLiteral,
    PortNotAllowed,
    RequestNotAllowed,
    OperationNotAllowed,
    BodyTooLarge,
    RateLimited,
    BudgetExceeded,
    TooManyConnections,
    ProxyLoop,
    MetadataAddress,
    PrivateAddress,
    SniMismatch,
    HostMismatch,
    ProtocolNotAllowed,
    AuditUnavailable,
    StoreUnavailable,
    EnforcementUnavailable,
    CaUnavailable,
    SecretUnavailable,
    Overloaded,
}

/// The rule or setting that allows a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostMatch {
    pub reason: AllowReason,
    pub rule: Option<Rule>,
    pub layer: Layer,
    /// A matching rule names the port, which allows any protocol in a strict tunnel.
    pub(in crate::policy) names_port: bool,
    /// A matching rule exempts the target from the private-address guard.
    pub(in crate::policy) allows_private: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Denial {
    pub reason: DenyReason,
    pub rule: Option<Rule>,
    /// The `deny` pattern that matched, or the `allow` pattern whose conditions were not met.
    pub request_rule: Option<Arc<str>>,
    pub detail: Option<Detail>,
    /// The address that was refused. A client is not told what a name resolved to.
    pub address: Option<IpAddr>,
    /// The layer in which a change would lift this denial, if there is one.
    pub layer: Option<Layer>,
    /// The mode is `ask`, and a person's approval would lift this denial.
    pub askable: bool,
    pub service: Option<Arc<ServiceDenial>>,
}

impl HostMatch {
    pub(in crate::policy) fn new(reason: AllowReason, layer: Layer) -> Self {
        Self { reason, rule: None, layer, names_port: false, allows_private: false }
    }
}

impl Denial {
    pub(crate) fn with_detail(reason: DenyReason, detail: Detail) -> Self {
        Self { detail: Some(detail), ..reason.into() }
    }

    pub(crate) fn bad_request(detail: Detail) -> Self {
        Self::with_detail(DenyReason::BadRequest, detail)
    }

    /// The denial for a request that does not meet a condition, or that cannot be read.
    pub(crate) fn of_content(detail: Detail) -> Self {
        match detail {
            Detail::InspectedBodyLimit => Self::with_detail(DenyReason::BodyTooLarge, detail),
            _ => Self::with_detail(DenyReason::RequestNotAllowed, detail),
        }
    }

    /// Whether the decision depends on an [`Inspection`](super::inspection::Inspection) that has not
    /// been made.
    pub(crate) fn needs_inspection(&self) -> bool {
        self.detail == Some(Detail::NotInspected)
    }

    pub(in crate::policy) fn by(reason: DenyReason, layer: Layer) -> Self {
        Self { layer: Some(layer), ..reason.into() }
    }
}

impl From<DenyReason> for Denial {
    fn from(reason: DenyReason) -> Self {
        Self {
            reason,
            rule: None,
            request_rule: None,
            detail: None,
            address: None,
            layer: None,
            askable: false,
            service: None,
        }
    }
}

impl From<TargetError> for Denial {
    fn from(error: TargetError) -> Self {
        Self::bad_request(error.detail())
    }
}

/// The policy's answer for one target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict(pub(crate) Result<HostMatch, Denial>);

impl Verdict {
    /// Whether the request may go ahead.
    pub fn is_allowed(&self) -> bool {
        self.0.is_ok()
    }

    /// The reason code as the audit log spells it, such as `domain_not_listed`.
    pub fn reason(&self) -> &'static str {
        self.0.as_ref().map_or_else(|denial| denial.reason.into(), |allow| allow.reason.into())
    }

    pub(crate) fn decision(&self) -> &'static str {
        if self.is_allowed() { "allow" } else { "deny" }
    }

    pub(crate) fn rule(&self) -> Option<&Rule> {
        self.0.as_ref().map_or_else(|denial| denial.rule.as_ref(), |allow| allow.rule.as_ref())
    }

    pub(crate) fn denial(&self) -> Option<&Denial> {
        self.0.as_ref().err()
    }

    pub(crate) fn layer(&self) -> Option<Layer> {
        self.0.as_ref().map_or_else(|denial| denial.layer, |allow| Some(allow.layer))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.decision(), self.reason())
    }
}
