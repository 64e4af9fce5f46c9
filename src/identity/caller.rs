//! An authenticated caller: the agent, session and rights that one credential stands for.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::audit::CallerFields;
use crate::config::Policy;
use crate::limits::{AgentCounters, Budget, Direction, JobCounters, MemoryBudget};
use crate::policy::{Rights, RuleSet};
use crate::store::Labels;
use crate::sys::digest::Digest;

/// The key under which a snapshot holds a caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CredentialKey {
    Secret(Digest),
    /// The agent's own port.
    Port(Arc<str>),
    /// A name in a client's certificate.
    Certificate(Arc<str>),
    /// An agent, and the fingerprint of one of its `oidc` credentials.
    Oidc(Arc<(Arc<str>, Arc<str>)>),
    Workload(Arc<Workload>),
}

/// What was learned from an identity token that has been verified.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Workload {
    pub id: Arc<str>,
    pub agent: Arc<str>,
    /// That of the `oidc` credential which accepted the token.
    pub fingerprint: Arc<str>,
    pub labels: Labels,
    pub expires: Timestamp,
    pub max_ttl: Duration,
}

impl CredentialKey {
    pub(super) fn oidc(agent: &str, fingerprint: &str) -> Self {
        Self::Oidc(Arc::new((agent.into(), fingerprint.into())))
    }

    /// The form in which a sub-agent's token names its parent.
    pub(crate) fn to_stored(&self) -> String {
        match self {
            Self::Secret(digest) => digest.to_string(),
            Self::Port(_) => "port".to_owned(),
            Self::Certificate(name) => format!("certificate:{name}"),
            // This names no parent, because another process could not find it again.
            Self::Oidc(_) | Self::Workload(_) => "oidc".to_owned(),
        }
    }

    pub(super) fn from_stored(stored: &str, agent: &str) -> Option<Self> {
        match stored.strip_prefix("certificate:") {
            Some(name) => Some(Self::Certificate(name.into())),
            None if stored == "port" => Some(Self::Port(agent.into())),
            None => stored.parse().ok().map(Self::Secret),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub key: CredentialKey,
    /// The credential's id.
    pub id: Arc<str>,
    pub agent: Arc<str>,
    pub session: Option<Arc<str>>,
    /// For a sub-agent, the ids of its agent's credentials above it, the topmost first.
    pub lineage: Vec<Arc<str>>,
    /// Set if another agent obtained this credential, or the one at the top of its lineage.
    pub actor: Option<Actor>,
    /// The key of the operator's credential from which this one descends, which may be this one.
    pub root: CredentialKey,
    /// The name that its parent gave a sub-agent.
    pub name: Option<Arc<str>>,
    pub labels: Labels,
    pub expires: Option<Timestamp>,
    pub rights: Rights,
    /// The grants in `rights`, with their expiry.
    pub(super) grants: Vec<ActiveGrant>,
    pub counters: Arc<AgentCounters>,
    pub budget: Option<Arc<Budget>>,
    /// Set if the token at the root has limits of its own.
    pub job: Option<Arc<JobCounters>>,
    /// The policy and the generation of the snapshot that this caller belongs to.
    pub policy: Arc<Policy>,
    pub generation: u64,
}

/// An agent that acts for another, and the credential with which it does so.
#[derive(Clone, Debug)]
pub(crate) struct Actor {
    pub agent: Arc<str>,
    pub credential: Arc<str>,
}

/// A grant's compiled rule, and the time at which the grant ends.
#[derive(Clone, Debug)]
pub(super) struct ActiveGrant {
    pub rules: Arc<RuleSet>,
    pub expires: Timestamp,
}

impl Caller {
    /// The agents for which this credential may obtain tokens. The right does not chain.
    pub(crate) fn acts_for(&self) -> &[Arc<str>] {
        match self.actor {
            Some(_) => &[],
            None => {
                self.policy.layers.acted_for(&self.agent, self.session.as_deref(), &self.rights)
            }
        }
    }

    /// Whether a process with this credential may be shown a certificate from Egret's CA.
    pub(crate) fn needs_ca(&self) -> bool {
        let mut others = self.acts_for().iter().flat_map(|agent| self.policy.rights(agent, None));
        self.rights.intercepts_any() || others.any(|rights| rights.intercepts_any())
    }

    pub(super) fn descends_from(&self, credential: &Arc<str>) -> bool {
        self.lineage.contains(credential)
            || self.actor.as_ref().is_some_and(|actor| actor.credential == *credential)
    }

    /// Whether the credential or one of its grants has expired, so that the caller must be looked
    /// up again before any decision.
    pub(crate) fn is_outdated(&self) -> bool {
        self.has_expired() || self.has_expired_grant()
    }

    pub(super) fn has_expired_grant(&self) -> bool {
        let first = self.grants.iter().map(|grant| grant.expires).min();
        first.is_some_and(|expires| expires <= Timestamp::now())
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    pub(crate) fn memory_budget(&self) -> MemoryBudget {
        self.counters.memory_budget(self.policy.settings.proxy_limits.memory)
    }

    /// If the byte budget for `direction` is spent, the error is the time until it is renewed.
    pub(crate) fn check_budget(&self, direction: Direction) -> Result<(), Duration> {
        let limits = &self.rights.effective.limits;
        self.budget
            .as_ref()
            .map_or(Ok(()), |budget| budget.check(&self.counters.bytes, limits, direction))
    }

    pub(crate) fn record_fields(&self) -> CallerFields<'_> {
        CallerFields {
            agent: Some(&self.agent),
            session: self.session.as_deref(),
            tool: self.rights.tool.map(Into::into),
            credential: Some(&self.id),
            subagent: self.name.as_deref(),
            labels: self.labels.if_any(),
            ..ancestor_fields(&self.lineage, self.actor.as_ref())
        }
    }
}

pub(super) fn ancestor_fields<'a>(
    lineage: &'a [Arc<str>],
    actor: Option<&'a Actor>,
) -> CallerFields<'a> {
    CallerFields {
        parent: lineage.last().map(|parent| &**parent),
        lineage: Some(lineage).filter(|lineage| !lineage.is_empty()),
        actor: actor.map(|actor| &*actor.agent),
        actor_credential: actor.map(|actor| &*actor.credential),
        ..CallerFields::default()
    }
}
