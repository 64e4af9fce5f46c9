//! A refused request: its status, why it was refused, and what to do about it.

use std::time::Duration;

use http::StatusCode;

use super::advice::advice;
use super::explanation::{Explanation, ProxyStatusError};
use super::request_line::RequestLine;
use super::service::ServiceReply;
use crate::control::StoreUnavailable;
use crate::identity::AuthnError;
use crate::limits::Exhausted;
use crate::policy::{Denial, DenyReason, Detail, Facts, Host, Layer, Remedy, Rights};

/// A denial by the policy or by the proxy, and how long it will last if that is known.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub denial: Denial,
    retry_after: Option<Duration>,
}

impl Refusal {
    pub(crate) fn new(reason: DenyReason, detail: Detail) -> Self {
        Denial::with_detail(reason, detail).into()
    }

    pub(crate) fn bad_request(detail: Detail) -> Self {
        Denial::bad_request(detail).into()
    }

    pub(crate) fn out_of_memory(exhausted: Exhausted) -> Self {
        match exhausted {
            Exhausted::Share => {
                Self::new(DenyReason::TooManyConnections, Detail::MemoryPerAgentLimit)
            }
            Exhausted::Pool => Self::new(DenyReason::Overloaded, Detail::MemoryLimit),
        }
    }

    pub(crate) fn with_detail(self, detail: Detail) -> Self {
        Self { denial: Denial { detail: Some(detail), ..self.denial }, ..self }
    }

    pub(crate) fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// The explanation for the client, which never tells what a name resolved to. The remedy is
    /// more specific if the caller's rights and the request are known.
    pub(crate) fn explain(&self, request: Option<(&Rights, &Facts<'_>)>) -> Explanation {
        let Some((rights, facts)) = request else { return self.explanation(None) };
        let is_about_request = matches!(
            self.denial.reason,
            DenyReason::RequestNotAllowed | DenyReason::OperationNotAllowed
        );
        let explanation = self.explanation(rights.remedy_for_client(&self.denial, facts));
        let quiet = rights.effective.is_quiet(facts.target);
        let is_lasting = explanation.status == StatusCode::FORBIDDEN
            || self.denial.reason == DenyReason::BudgetExceeded;
        Explanation {
            request: facts.request.filter(|_| is_about_request).map(RequestLine::from),
            service: ServiceReply::new(rights, facts, &self.denial),
            quiet,
            has_block_page: is_lasting && !quiet && rights.shows_block_page(),
            ..explanation
        }
    }

    /// The explanation for `egret check` and the console, which names the refused address.
    pub(crate) fn explain_to_operator(&self, rights: &Rights, facts: &Facts<'_>) -> Explanation {
        let mut explanation = self.explanation(rights.remedy(&self.denial, facts));
        if let (Some(address), Host::Name(_)) = (self.denial.address, facts.target.host()) {
            explanation.remedy.insert_str(0, &format!("The refused address is {address}. "));
        }
        explanation
    }

    fn explanation(&self, remedy: Option<Remedy>) -> Explanation {
        let Denial { reason, detail, .. } = self.denial;
        let ((status, proxy_status), why) = describe(&self.denial);
        Explanation {
            status,
            reason: reason.into(),
            proxy_status,
            why,
            detail,
            remedy: remedy.map_or_else(|| advice(reason, detail).to_owned(), |r| r.to_string()),
            request: None,
            retry_after: self.retry_after,
            quiet: false,
            has_block_page: false,
            service: None,
        }
    }
}

type Status = (StatusCode, ProxyStatusError);

/// The status of a denial, and why the request was refused.
fn describe(denial: &Denial) -> (Status, &'static str) {
    use ProxyStatusError::*;
    const DENIED: Status = (StatusCode::FORBIDDEN, HttpRequestDenied);
    const PROHIBITED: Status = (StatusCode::FORBIDDEN, DestinationIpProhibited);
    const CHALLENGE: Status = (StatusCode::PROXY_AUTHENTICATION_REQUIRED, HttpRequestDenied);
    const LIMITED: Status = (StatusCode::TOO_MANY_REQUESTS, HttpRequestDenied);
    const UNAVAILABLE: Status = (StatusCode::SERVICE_UNAVAILABLE, ProxyInternalError);
    match denial.reason {
        DenyReason::CredentialsMissing => (CHALLENGE, "the request has no proxy credentials"),
        DenyReason::CredentialsInvalid => (CHALLENGE, "the proxy credentials are not valid"),
        DenyReason::AgentSuspended => (DENIED, "this agent is suspended"),
        DenyReason::BadRequest if denial.detail == Some(Detail::HeadTooLarge) => (
            (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, HttpRequestError),
            "the request head is too large",
        ),
        DenyReason::BadRequest if denial.detail == Some(Detail::HeadTimeout) => {
            ((StatusCode::REQUEST_TIMEOUT, HttpRequestError), "the request head is too slow")
        }
        DenyReason::BadRequest if denial.detail == Some(Detail::BodyTimeout) => {
            ((StatusCode::REQUEST_TIMEOUT, HttpRequestError), "the request body is too slow")
        }
        DenyReason::BadRequest if denial.detail == Some(Detail::ClosedBeforeDecision) => {
            ((StatusCode::BAD_REQUEST, HttpRequestError), "the client left")
        }
        DenyReason::BadRequest => {
            ((StatusCode::BAD_REQUEST, HttpRequestError), "the request is malformed")
        }
        _ if denial.detail == Some(Detail::NotInJobList) => {
            (DENIED, "this job has a list of its own")
        }
        DenyReason::DomainNotListed | DenyReason::IpLiteral
            if denial.layer == Some(Layer::Delegated) =>
        {
            (DENIED, "the host was not delegated to this sub-agent")
        }
        DenyReason::DomainDenied => (DENIED, "the host or its address is in deniedDomains"),
        DenyReason::ToolNotAllowed => (DENIED, "this agent has no tool that may use the network"),
        DenyReason::DomainNotListed => (DENIED, "the host is not in this agent's allowedDomains"),
        DenyReason::IpLiteral => (DENIED, "no rule of this agent names that address"),
        DenyReason::PortNotAllowed => (DENIED, "that port is not allowed"),
        DenyReason::RequestNotAllowed
            if matches!(
                denial.detail,
                Some(Detail::SecretWithdrawn | Detail::InterceptionRequired | Detail::NotInspected)
            ) =>
        {
            (DENIED, "the policy changed while the request was open")
        }
        DenyReason::RequestNotAllowed
            if denial.request_rule.is_some() && denial.detail != Some(Detail::DenyRuleMatched) =>
        {
            (DENIED, "this agent may not send that query or body there")
        }
        DenyReason::BodyTooLarge => (
            (StatusCode::PAYLOAD_TOO_LARGE, HttpRequestDenied),
            "the body is too large to be checked",
        ),
        DenyReason::RequestNotAllowed
            if denial.detail.is_some_and(Detail::is_about_pinned_account) =>
        {
            (DENIED, "this host may be used only with the account that the policy pins")
        }
        DenyReason::RequestNotAllowed => {
            (DENIED, "this agent may not send that method and path there")
        }
        DenyReason::RateLimited => (LIMITED, "this agent has made too many requests"),
        // This status makes a client that prefers a WebSocket fall back to requests.
        DenyReason::OperationNotAllowed if denial.detail == Some(Detail::UnreadableUpgrade) => {
            ((StatusCode::UPGRADE_REQUIRED, HttpRequestDenied), "a service takes no WebSocket")
        }
        DenyReason::OperationNotAllowed => {
            (DENIED, "no service of this agent allows that operation")
        }
        DenyReason::BudgetExceeded if denial.service.is_some() => {
            (LIMITED, "this agent has spent a budget of tokens")
        }
        DenyReason::BudgetExceeded => (LIMITED, "this agent has spent a byte budget"),
        DenyReason::TooManyConnections => (LIMITED, "this agent has too many connections open"),
        DenyReason::ProxyLoop => {
            ((StatusCode::FORBIDDEN, ProxyLoopDetected), "the target leads back to the proxy")
        }
        DenyReason::MetadataAddress => {
            (PROHIBITED, "the host is at a link-local or cloud metadata address")
        }
        DenyReason::PrivateAddress => {
            (PROHIBITED, "the host is at a private, loopback or reserved address")
        }
        DenyReason::SniMismatch => (DENIED, "the TLS server name is not the tunnel's target"),
        DenyReason::HostMismatch => (DENIED, "the request's host is not the tunnel's target"),
        DenyReason::ProtocolNotAllowed => (DENIED, "that protocol is not allowed in this tunnel"),
        DenyReason::AuditUnavailable => (UNAVAILABLE, "the audit log cannot be written"),
        DenyReason::StoreUnavailable => (UNAVAILABLE, "the store of credentials cannot be read"),
        DenyReason::EnforcementUnavailable => {
            (UNAVAILABLE, "a task that enforces the policy has stalled")
        }
        DenyReason::CaUnavailable => (
            UNAVAILABLE,
            "TLS to this host must be intercepted, and the certificate authority cannot be used",
        ),
        DenyReason::SecretUnavailable => (UNAVAILABLE, "a secret for this host cannot be read"),
        DenyReason::Overloaded => (
            (StatusCode::SERVICE_UNAVAILABLE, ConnectionLimitReached),
            "the proxy cannot take more work",
        ),
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self { denial, retry_after: None }
    }
}

impl From<DenyReason> for Refusal {
    fn from(reason: DenyReason) -> Self {
        Denial::from(reason).into()
    }
}

impl From<StoreUnavailable> for Refusal {
    fn from(_: StoreUnavailable) -> Self {
        DenyReason::StoreUnavailable.into()
    }
}

impl From<AuthnError> for Refusal {
    fn from(error: AuthnError) -> Self {
        let detail = match error {
            AuthnError::Missing => return DenyReason::CredentialsMissing.into(),
            AuthnError::Invalid(detail) => detail,
            AuthnError::Expired(_) => Detail::ExpiredToken,
            AuthnError::UnknownToken(_) => Detail::UnknownToken,
        };
        Self::new(DenyReason::CredentialsInvalid, detail)
    }
}
