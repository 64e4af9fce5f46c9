//! Decides whether a refused or reported destination should get a rule, and in which list.

use std::net::IpAddr;
use std::sync::Arc;

use super::recorded::{self, RecordedRequest};
use super::recorded_rights::{CredentialScope, RecordedRights};
use super::skip_reason::SkipReason;
use crate::audit::read::{Field, Record};
use crate::policy::{
    AGENT_API_HOST, AllowReason, DenyReason, Detail, EffectivePolicy, Facts, Host, Layer, Remedy,
    Rights, Rule, RuleList, RuleSet, Target, Tool,
};

/// The reason codes of the decisions that a new rule might change.
const SUGGESTIBLE_REASONS: [&str; 9] = [
    "domain_not_listed",
    "reported",
    "ip_literal",
    "port_not_allowed",
    "tool_not_allowed",
    "domain_denied",
    "private_address",
    "metadata_address",
    "request_not_allowed",
];

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Candidate<'a> {
    pub target: Target,
    scope: CredentialScope<'a>,
    /// The TLS server name that caused a tunnel to be closed.
    sni: Option<Host>,
    /// A setting of the session, or of the token, caused the decision.
    by_session: bool,
    /// A reason to suggest no rule that is evident from the record alone.
    skip_reason: Option<SkipReason>,
}

pub(super) enum Assessment {
    AlreadyAllowed,
    /// The destination should not be added to any list.
    Skipped(SkipReason),
    NeedsRule(ListLocation, Rule),
}

/// Identifies a list in the policy of the agent or of one of its sessions.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListLocation {
    pub session: Option<String>,
    pub block: &'static str,
    pub list: &'static str,
    pub extend: bool,
    pub inherited: Vec<String>,
}

impl<'a> Candidate<'a> {
    pub(super) fn of(decision: &Record, credentials: &mut RecordedRights<'a>) -> Option<Self> {
        let reason =
            decision.get(Field::Reason).filter(|reason| SUGGESTIBLE_REASONS.contains(reason))?;
        let (target, scope) = (decision.target()?, credentials.scope_of(decision));
        let skip_reason = match reason {
            _ if decision.is(Field::Layer, "delegated") => Some(SkipReason::SubAgentList),
            "request_not_allowed" => credentials
                .get(&scope)
                .and_then(|rights| why_request_is_refused(decision, &target, &rights)),
            // No addresses were recorded to check again, so assume that the address guard still
            // refuses.
            "private_address" | "metadata_address" if decision.get(Field::Addresses).is_none() => {
                Some(SkipReason::AddressGuard)
            }
            _ => None,
        };
        Some(Self {
            target,
            scope,
            sni: decision.get(Field::Sni).and_then(|sni| Host::parse(sni).ok()),
            by_session: decision.is(Field::Layer, "session"),
            skip_reason,
        })
    }

    pub(super) fn assess(
        &self,
        addresses: &[IpAddr],
        credentials: &mut RecordedRights<'a>,
    ) -> Assessment {
        let target = &self.target;
        let rights = match (self.skip_reason, credentials.get(&self.scope)) {
            (Some(skip_reason), _) => return Assessment::Skipped(skip_reason),
            (None, None) => return Assessment::Skipped(SkipReason::ScopeRemoved),
            (None, Some(rights)) => rights,
        };
        let is_denied = |sni: &Host| {
            let result = rights.authorize(&Facts::new(&Target::new(sni.clone(), target.port())));
            result.is_err_and(|denial| denial.reason == DenyReason::DomainDenied)
        };
        if self.sni.as_ref().is_some_and(is_denied) {
            return Assessment::Skipped(SkipReason::ServerNameDenied);
        }
        if is_listed(&rights, target, addresses) {
            return Assessment::AlreadyAllowed;
        }
        if let Some(why) = reason_not_to_list(&rights, target, addresses) {
            return Assessment::Skipped(why);
        }
        match self.locate_list(&rights, addresses, credentials) {
            Ok(location) => {
                let port = Some(target.port()).filter(|&port| !rights.effective.allows_port(port));
                Assessment::NeedsRule(location, Rule::naming(target.host(), port))
            }
            Err(why) => Assessment::Skipped(why),
        }
    }

    /// Whether the credential would get a service that is added to its agent.
    pub(super) fn has_agents_services(&self) -> bool {
        let CredentialScope { session, tool, tools, .. } = &self.scope;
        session.is_none() && tool.is_none() && tools.is_none()
    }

    /// Finds the list of the policy file in which a rule would reach a credential with `rights`.
    fn locate_list(
        &self,
        rights: &Rights,
        addresses: &[IpAddr],
        credentials: &mut RecordedRights<'a>,
    ) -> Result<ListLocation, SkipReason> {
        let without_own_tools =
            CredentialScope { tools: self.scope.tools.map(|_| "{}"), ..self.scope.clone() };
        let inherited = credentials.get(&without_own_tools).ok_or(SkipReason::ScopeRemoved)?;
        if is_listed(&inherited, &self.target, addresses)
            || !inherited.network_tools().eq(rights.network_tools())
        {
            return Err(SkipReason::TokenTools);
        }
        // If the session overrides no relevant setting, the rule belongs in the agent's policy.
        let session = self.scope.session.as_deref();
        let session = session.filter(|_| session_overrides_policy(&inherited.effective));
        if self.by_session && session.is_none() && self.scope.tools.is_none() {
            return Err(SkipReason::SessionChanged);
        }
        let list = self.choose_list(&inherited, &credentials.agent_rights)?;
        if is_replaced_by_token(list, &inherited.effective, &rights.effective) {
            return Err(SkipReason::TokenTools);
        }
        Ok(ListLocation::new(&inherited.effective, session, list))
    }

    fn choose_list(&self, rights: &Rights, agent_rights: &Rights) -> Result<RuleList, SkipReason> {
        match rights.list_to_extend() {
            Some(list) => Ok(list),
            None if rights.network_tools().next().is_some() => Err(SkipReason::ToolHasNoList),
            None if rights.idle_tool_for(&self.target).is_some() => Err(SkipReason::ToolNotEnabled),
            None if self.scope.tool.is_some() => Err(SkipReason::BoundToolHasNoList),
            // A rule in `serviceDomains` would bypass the session's restriction.
            None if agent_rights.network_tools().next().is_some() => {
                Err(SkipReason::SessionRemovesTools)
            }
            None => Ok(RuleList::ServiceDomains),
        }
    }

    /// The remedy for `decision`, if a request rule refuses its method and path.
    pub(super) fn request_remedy(
        &self,
        decision: &Record,
        credentials: &mut RecordedRights<'a>,
    ) -> Option<Remedy> {
        self.skip_reason.filter(|why| *why == SkipReason::RequestRule)?;
        let request = recorded::request(decision, &credentials.agent_rights)?;
        let scheme = recorded::scheme(decision, &self.target, &credentials.agent_rights);
        let facts = Facts { scheme, request: Some(request.facts()), ..Facts::new(&self.target) };
        self.remedy(&facts, credentials)
    }

    /// The remedy for a destination that was skipped because a snippet cannot express the change.
    /// None is offered for one that should stay refused, such as a denied or private host.
    pub(super) fn host_remedy(
        &self,
        why: SkipReason,
        credentials: &mut RecordedRights<'a>,
    ) -> Option<Remedy> {
        use SkipReason::*;
        let is_offered =
            matches!(why, TokenTools | ToolNotEnabled | ToolHasNoList | BoundToolHasNoList);
        is_offered.then(|| self.remedy(&Facts::new(&self.target), credentials)).flatten()
    }

    fn remedy(&self, facts: &Facts<'_>, credentials: &mut RecordedRights<'a>) -> Option<Remedy> {
        let rights = credentials.get(&self.scope)?;
        rights.remedy(&rights.authorize(facts).err()?, facts)
    }
}

/// Returns `None` if no request rule stands in the way of the recorded request any longer.
fn why_request_is_refused(
    decision: &Record,
    target: &Target,
    rights: &Rights,
) -> Option<SkipReason> {
    match recorded::denial(decision)?.detail {
        // A change of the policy ended the exchange, and the same request would pass if sent again.
        Some(Detail::SecretWithdrawn | Detail::InterceptionRequired | Detail::NotInspected) => {
            return None;
        }
        Some(detail) if detail.is_about_pinned_account() && rights.is_pinned(target) => {
            return Some(SkipReason::PinnedAccount);
        }
        Some(Detail::TraceWithSecret) if rights.secrets_for(target).next().is_some() => {
            return Some(SkipReason::TraceWithSecret);
        }
        _ => {}
    }
    rights.request_rules(target).next()?;
    let request = recorded::request(decision, rights);
    let request = request.as_ref().map(RecordedRequest::facts);
    let result = rights.authorize(&Facts {
        scheme: recorded::scheme(decision, target, rights),
        request,
        ..Facts::new(target)
    });
    match result {
        Err(denial) if denial.needs_inspection() => return Some(SkipReason::RequestConditions),
        Err(denial) if denial.reason == DenyReason::RequestNotAllowed => {
            return Some(SkipReason::RequestRule);
        }
        _ => {}
    }
    let is_unknown = request.is_none() || recorded::may_have_had_override(decision);
    is_unknown.then_some(SkipReason::RequestNotRecorded)
}

fn is_listed(rights: &Rights, target: &Target, addresses: &[IpAddr]) -> bool {
    rights.decide(target, addresses).0.is_ok_and(|allow| allow.reason != AllowReason::Reported)
}

/// Whether a token's own `tools`, which turned `inherited` into `own`, may hide a new rule of the
/// policy file. If nothing was inherited, an extension looks the same as a replacement.
fn is_replaced_by_token(
    list: RuleList,
    inherited: &EffectivePolicy,
    own: &EffectivePolicy,
) -> bool {
    let lists = inherited.rule_list(list).zip(own.rule_list(list));
    own.is_written_in_token(list)
        && lists.is_none_or(|(inherited, own)| {
            own.replaced.len() > inherited.replaced.len() || !inherited.is_set()
        })
}

/// Returns the reason that no rule could, or should, allow `target`.
fn reason_not_to_list(
    rights: &Rights,
    target: &Target,
    addresses: &[IpAddr],
) -> Option<SkipReason> {
    let mut effective = EffectivePolicy::clone(&rights.effective);
    let rule = RuleSet::new(vec![Rule::naming(target.host(), Some(target.port()))], Vec::new());
    effective.service_domains.parts.push((Layer::Agent, Arc::new(rule)));
    let listed = Rights { effective: Arc::new(effective), tool: None, ..rights.clone() };
    match listed.decide(target, addresses).0.map_err(|denial| denial.reason) {
        Err(DenyReason::DomainDenied) => Some(SkipReason::HostDenied),
        Err(DenyReason::ProxyLoop) => Some(SkipReason::ProxyLoop),
        _ if target.host().is_named(AGENT_API_HOST) => Some(SkipReason::AgentApiPort),
        // A rule that names a local host would also exempt that host from the address guard.
        result => (result.is_err() || target.host().is_local()).then_some(SkipReason::AddressGuard),
    }
}

fn session_overrides_policy(effective: &EffectivePolicy) -> bool {
    let EffectivePolicy {
        tools,
        sandbox,
        mode,
        ports,
        web,
        browser,
        exec,
        skills,
        service_domains,
        ..
    } = effective;
    let lists = [web, browser, exec, skills, service_domains];
    [tools.layer(), sandbox.layer, mode.layer, ports.layer()].contains(&Layer::Session)
        || lists.iter().flat_map(|list| &list.parts).any(|(layer, _)| *layer == Layer::Session)
}

impl ListLocation {
    fn new(effective: &EffectivePolicy, session: Option<&str>, list: RuleList) -> Self {
        let layer = if session.is_some() { Layer::Session } else { Layer::Agent };
        let parts = effective.rule_list(list).map_or(&[][..], |list| &list.parts);
        let would_replace = !parts.is_empty() && !effective.is_written_in(layer, list);
        // `extend` applies to a whole block, so in these blocks it would also widen ports or
        // commands.
        let has_other_lists =
            matches!(list, RuleList::ServiceDomains | RuleList::AllowedDomains(Tool::Exec));
        let repeated = parts.iter().filter(|_| would_replace && has_other_lists);
        let (block, list) = list.keys();
        Self {
            session: session.map(str::to_owned),
            block,
            list,
            extend: would_replace && !has_other_lists,
            inherited: repeated.flat_map(|(_, set)| set.entries()).collect(),
        }
    }
}
