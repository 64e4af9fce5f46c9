//! Authorizing past requests again under a candidate policy, with the call that the proxy makes.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::recorded;
use crate::audit::event::Outcome;
use crate::audit::read::{Entry, Field};
use crate::config::Policy;
use crate::policy::{
    Allow, AllowReason, Denial, DenyReason, Facts, Host, HostMatch, Layer, OngoingObligations,
    Protocol, Rights, Rule, SandboxLevel, Target,
};
use crate::store::Token;

/// How many credentials have their rights cached at one time.
const MAX_CACHED: usize = 10_000;

/// What the candidate would do with a request, where that differs from what was done.
#[skip_serializing_none]
#[derive(Debug, Default, Serialize)]
pub(crate) struct ReplayResult {
    /// `allow`, `deny`, `ask` or `unknown`.
    pub decision: &'static str,
    pub reason: Option<&'static str>,
    pub rule: Option<Rule>,
    pub layer: Option<Layer>,
    /// What the record does not hold.
    pub note: Option<&'static str>,
}

pub(crate) struct Replayer<'a> {
    candidate: &'a Policy,
    /// The policy in force, which tells a session that was removed from one that a token defined.
    current: Option<&'a Policy>,
    tokens: HashMap<&'a str, &'a Token>,
    cache: HashMap<[Option<String>; 4], CandidateRights>,
}

#[derive(Clone)]
enum CandidateRights {
    Known(Rights),
    /// The credential would not be valid under the candidate.
    Gone,
    Unknown(&'static str),
}

impl<'a> Replayer<'a> {
    pub(crate) fn new(
        candidate: &'a Policy,
        current: Option<&'a Policy>,
        tokens: &'a [Token],
    ) -> Self {
        let tokens = tokens.iter().map(|token| (token.id.as_str(), token)).collect();
        Self { candidate, current, tokens, cache: HashMap::default() }
    }

    /// Whether the candidate sets other rates or budgets for `agent`, which are not replayed.
    pub(crate) fn changes_limits(&self, agent: &str, session: Option<&str>) -> bool {
        let limits = |policy: &Policy| {
            let layers = &policy.layers;
            let effective =
                layers.effective(agent, session).or_else(|_| layers.effective(agent, None));
            effective.map(|effective| effective.limits).unwrap_or_default()
        };
        self.current.map(limits).unwrap_or_default() != limits(self.candidate)
    }

    fn changes_token_limits(&self, entry: &Entry) -> bool {
        let limits = |policy: &Policy| {
            Some(policy.layers.definitions.services.get(entry.get(Field::Service)?)?.settings["limits"].clone())
        };
        self.current.and_then(limits) != limits(self.candidate)
    }

    /// Whether the candidate would allow this request as a linked asset, where the log could not show that.
    fn adds_linked_assets(&self, entry: &Entry, rights: &Rights) -> bool {
        let agent = entry.get(Field::Agent).unwrap_or_default();
        let current =
            self.current.and_then(|policy| policy.rights(agent, entry.get(Field::Session)).ok());
        rights.loads_linked_assets()
            && matches!(entry.get(Field::Method), None | Some("CONNECT" | "GET" | "HEAD"))
            && (entry.get(Field::Reason) == Some("domain_listed")
                || !current.is_some_and(|own| own.loads_linked_assets()))
    }

    /// Returns `None` if the request would be allowed, held or refused just as it was.
    pub(crate) fn replay(&mut self, entry: &Entry) -> Option<ReplayResult> {
        let (agent, reason) = (entry.get(Field::Agent)?, recorded::deny_reason(&entry.decision));
        let (was_allowed, via) = (entry.decision.is_allowed(), entry.get(Field::Via));
        let was_bad_plain_request = via == Some("tunnel")
            && matches!(reason, Some(DenyReason::HostMismatch | DenyReason::BadRequest));
        let was_misdirected = reason == Some(DenyReason::HostMismatch) && via == Some("tls");
        let was_refused_by_delegation =
            !was_allowed && entry.get(Field::Layer) == Some("delegated");
        if reason.is_some_and(is_independent_of_policy) && !was_bad_plain_request
            || was_misdirected
            || was_refused_by_delegation
        {
            return None;
        }
        let Some(target) = entry.decision.target() else {
            let note = "the record does not name the destination";
            return (!was_bad_plain_request).then(|| unknown(note));
        };
        let rights = match self.cached_rights(entry, agent) {
            CandidateRights::Known(rights) => rights,
            CandidateRights::Gone => {
                return was_allowed.then(|| refused(DenyReason::CredentialsInvalid.into()));
            }
            CandidateRights::Unknown(note) => return Some(unknown(note)),
        };
        if was_bad_plain_request {
            return replay_bad_plain_request(entry, &rights, &target);
        }
        let addresses = recorded::addresses(&entry.decision, &target, self.candidate);
        let request = recorded::request(&entry.decision, &rights);
        let request = request.as_ref().map(recorded::RecordedRequest::facts);
        let scheme = recorded::scheme(&entry.decision, &target, &rights);
        let source =
            entry.get(Field::LinkedFrom).and_then(|source| Target::from_connect(source).ok());
        let facts = Facts {
            scheme,
            request,
            linked_from: source.as_ref(),
            addresses: Some(&addresses),
            ..Facts::new(&target)
        };
        let allow = match rights.authorize(&facts) {
            Ok(allow) => allow,
            Err(denial) if denial.needs_inspection() => {
                return Some(unknown(
                    "the decision needs the query, headers or body, which are not recorded",
                ));
            }
            Err(denial)
                if source.is_none()
                    && denial.reason == DenyReason::DomainNotListed
                    && self.adds_linked_assets(entry, &rights) =>
            {
                return Some(unknown("a page may have linked it, which is not recorded"));
            }
            Err(denial) => return replay_denial(entry, denial),
        };
        if let Some(note) = why_requests_are_unknown(entry, &rights, &target) {
            return Some(unknown(note));
        }
        match replay_protocol(entry, &rights, facts, &allow) {
            Ok(()) if was_allowed => return None,
            Ok(()) => {}
            Err(Some(denial)) => return was_allowed.then(|| refused(denial)),
            Err(None) => {
                return Some(unknown("what the client said in the tunnel is not recorded"));
            }
        }
        match reason {
            Some(
                DenyReason::RateLimited
                | DenyReason::BudgetExceeded
                | DenyReason::TooManyConnections,
            ) => {
                let may_differ = self.changes_limits(agent, entry.get(Field::Session))
                    || self.changes_token_limits(entry);
                return may_differ
                    .then(|| unknown("a limit refused it, and limits are not replayed"));
            }
            None => return Some(unknown("this version does not know the reason for the refusal")),
            Some(_) => {}
        }
        let was_resolved = entry.get(Field::Addresses).is_some();
        if entry.get(Field::Parent).is_some() && !was_resolved {
            return Some(unknown(
                "the parent would be allowed, but the sub-agent's list is not recorded",
            ));
        }
        let note = "the name was never looked up, so the address guard could still refuse it";
        let HostMatch { reason, rule, layer, .. } = allow.matched;
        Some(ReplayResult {
            decision: "allow",
            reason: Some(reason.into()),
            rule,
            layer: Some(layer),
            note: addresses.is_empty().then_some(note),
        })
    }

    fn cached_rights(&mut self, entry: &Entry, agent: &str) -> CandidateRights {
        let key = [Field::Agent, Field::Session, Field::Tool, Field::Credential];
        let key = key.map(|field| entry.get(field).map(str::to_owned));
        if let Some(rights) = self.cache.get(&key) {
            return rights.clone();
        }
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        let rights = self.compute_rights(entry, agent);
        self.cache.insert(key, rights.clone());
        rights
    }

    fn compute_rights(&self, entry: &Entry, agent: &str) -> CandidateRights {
        let token = recorded::root_credential(&entry.decision).and_then(|id| self.tokens.get(&*id));
        let session = entry.get(Field::Session);
        let Ok(rights) = self.candidate.rights(agent, None) else { return CandidateRights::Gone };
        let layers = &self.candidate.layers;
        let declared = layers.effective(agent, session).ok().map(Arc::clone);
        let was_declared =
            || self.current.is_some_and(|p| p.layers.effective(agent, session).is_ok());
        let effective = match token.map(|token| (token.tools.as_deref(), token.session_declared)) {
            Some((Some(_), true)) if declared.is_none() => None,
            Some((Some(tools), _)) => layers.effective_with(agent, session, tools).ok(),
            None if declared.is_none() && !was_declared() => {
                return CandidateRights::Unknown(
                    "its session is not in the policy, nor its token in the store",
                );
            }
            _ => declared,
        };
        match (effective, entry.get(Field::Tool).map(str::parse).transpose()) {
            (None, _) => CandidateRights::Gone,
            (Some(effective), Ok(tool)) => {
                CandidateRights::Known(Rights { effective, tool, ..rights })
            }
            (_, Err(_)) => {
                CandidateRights::Unknown("this version does not know the credential's tool")
            }
        }
    }
}

/// Whether a refusal stands whatever the policy says about the destination.
fn is_independent_of_policy(reason: DenyReason) -> bool {
    use DenyReason::*;
    matches!(
        reason,
        CredentialsMissing
            | CredentialsInvalid
            | AgentSuspended
            | BadRequest
            | ProxyLoop
            | AuditUnavailable
            | StoreUnavailable
            | EnforcementUnavailable
            | Overloaded
            | CaUnavailable
            | SecretUnavailable
    )
}

/// The result for a request that the candidate denies.
fn replay_denial(entry: &Entry, denial: Denial) -> Option<ReplayResult> {
    let was_granted = entry.get(Field::Reason) == Some(AllowReason::Granted.into());
    if was_granted && denial.reason == DenyReason::DomainNotListed {
        // A grant or an approval would lift this denial, as it did before.
        None
    } else if denial.askable && was_refused_without_asking(entry) {
        let is_sub_agent = entry.get(Field::Parent).is_some();
        let note = "the parent would be held, but the sub-agent's list is not recorded";
        Some(if is_sub_agent { unknown(note) } else { refused(denial) })
    } else {
        entry.decision.is_allowed().then(|| refused(denial))
    }
}

/// Whether the host was refused with no request for approval. A refusal that ends an open exchange
/// never counts, because such an exchange is never held.
fn was_refused_without_asking(entry: &Entry) -> bool {
    entry.get(Field::Tunnel).is_none()
        && match recorded::deny_reason(&entry.decision) {
            Some(DenyReason::DomainNotListed) => !recorded::was_held(&entry.decision),
            Some(DenyReason::DomainDenied) => entry.get(Field::Addresses).is_none(),
            Some(DenyReason::ToolNotAllowed | DenyReason::PortNotAllowed) => true,
            _ => false,
        }
}

/// Replays a plain request in a tunnel that was refused for its form. A looser level may not parse
/// such requests at all. `target` is the host that the request named, and not the tunnel's.
fn replay_bad_plain_request(
    entry: &Entry,
    rights: &Rights,
    target: &Target,
) -> Option<ReplayResult> {
    let level = rights.effective.sandbox.value;
    let is_looser = level < entry.get(Field::Sandbox)?.parse().ok()?;
    let note = "if its tunnel is allowed, since at this level requests in it are not looked at";
    (is_looser && (level == SandboxLevel::None || target.port() != 80)).then(|| ReplayResult {
        decision: "allow",
        note: Some(note),
        ..ReplayResult::default()
    })
}

/// The candidate's `requestRules` allow what is recorded. This says why they might still refuse
/// what was sent.
fn why_requests_are_unknown(
    entry: &Entry,
    rights: &Rights,
    target: &Target,
) -> Option<&'static str> {
    if rights.request_rules(target).next().is_none() {
        rights.restricting_service(target)?;
    }
    if entry.get(Field::Method).is_none_or(|method| method == "CONNECT") {
        let was_passed_through = entry.decision.is_allowed()
            && entry.get(Field::Opened).is_none()
            && entry.number(Field::BytesUp) != Some(0);
        was_passed_through
            .then_some("the tunnel was not intercepted, so its requests are not recorded")
    } else if recorded::request(&entry.decision, rights).is_none() {
        Some("the record does not hold the whole path")
    } else {
        recorded::may_have_had_override(&entry.decision)
            .then_some("the request was refused for what may lie in its query or headers")
    }
}

/// Authorizes the protocol of a tunnel. The error is `None` if the record holds too little to tell.
fn replay_protocol(
    entry: &Entry,
    rights: &Rights,
    facts: Facts<'_>,
    allow: &Allow,
) -> Result<(), Option<Denial>> {
    let authorize =
        |protocol| rights.authorize(&Facts { protocol: Some(&protocol), ..facts }).map(drop);
    let level = rights.effective.sandbox.value;
    let old_level = entry.get(Field::Sandbox).and_then(|level| level.parse::<SandboxLevel>().ok());
    let sni = entry.get(Field::Sni).and_then(|sni| Host::parse(sni).ok());
    // A rule that names the port allows any protocol.
    let named_port = entry.get(Field::Rule).and_then(|rule| rule.parse::<Rule>().ok()?.port());
    match recorded::deny_reason(&entry.decision) {
        // The later decision that ended the tunnel has a record of its own.
        _ if entry.get(Field::Outcome) == Some(Outcome::Refused.into()) => Ok(()),
        // A reload closed the tunnel, so that its successor could be intercepted.
        Some(DenyReason::RequestNotAllowed) if sni.is_some() && allow.obligations.intercept => {
            Err(Some(DenyReason::RequestNotAllowed.into()))
        }
        Some(DenyReason::OperationNotAllowed) if entry.get(Field::Service).is_none() => {
            authorize(Protocol::Other).map_err(Some)
        }
        Some(DenyReason::ProtocolNotAllowed) => match authorize(Protocol::Other) {
            Err(denial) => Err(Some(denial)),
            Ok(()) if old_level == Some(level) && level < SandboxLevel::Strict => {
                Err(Some(DenyReason::ProtocolNotAllowed.into()))
            }
            Ok(()) => Err(None),
        },
        reason if reason == Some(DenyReason::SniMismatch) || sni.is_some() => {
            authorize(OngoingObligations::from(&allow.obligations).apply_to(Protocol::Tls(sni)))
                .map_err(Some)
        }
        _ if entry.decision.is_allowed()
            && matches!(entry.get(Field::Via), Some("connect" | "socks5" | "sni" | "port")) =>
        {
            let is_stricter = old_level.is_none_or(|old_level| level > old_level);
            let lost_port = named_port.is_some() && authorize(Protocol::Other).is_err();
            let was_silent = entry.number(Field::BytesUp) == Some(0);
            if (is_stricter || lost_port) && !was_silent { Err(None) } else { Ok(()) }
        }
        _ => Ok(()),
    }
}

fn refused(denial: Denial) -> ReplayResult {
    let Denial { reason, rule, layer, askable, .. } = denial;
    let decision = if askable { "ask" } else { "deny" };
    ReplayResult { decision, reason: Some(reason.into()), rule, layer, note: None }
}

fn unknown(why: &'static str) -> ReplayResult {
    ReplayResult { decision: "unknown", note: Some(why), ..ReplayResult::default() }
}
