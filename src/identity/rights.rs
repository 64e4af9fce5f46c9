//! The rights that come from the store: grants, suspensions and the addresses of proxies.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::Timestamp;

use super::caller::ActiveGrant;
use crate::config::Policy;
use crate::policy::{EffectivePolicy, Floor, ProxyAddresses, Rights};
use crate::store::{Grant, StoredState};

/// One agent's suspension and compiled grants.
#[derive(Debug, Default)]
pub(super) struct CompiledAgent {
    pub suspended: bool,
    /// Each grant, with the one session that it is for.
    grants: Vec<(Option<String>, ActiveGrant)>,
}

impl CompiledAgent {
    /// A grant that the policy or the floor would not accept has no effect.
    pub(super) fn compile<'a>(
        policy: &Policy,
        raised_floor: Option<&Floor>,
        suspended: bool,
        grants: impl IntoIterator<Item = &'a Grant>,
    ) -> Self {
        let compile = |grant: &Grant| {
            let (rules, _) = policy.layers.definitions.read_grant(&grant.rule).ok()?;
            let is_forbidden = raised_floor.is_some_and(|floor| floor.forbids_rules(&rules));
            let active = ActiveGrant { rules: Arc::new(rules), expires: grant.expires };
            (!is_forbidden).then(|| (grant.session.clone(), active))
        };
        Self { suspended, grants: grants.into_iter().filter_map(compile).collect() }
    }

    /// The grants for `session` that have not expired.
    pub(super) fn grants(&self, session: Option<&str>) -> impl Iterator<Item = &ActiveGrant> {
        let now = Timestamp::now();
        let grants = self.grants.iter().filter(move |(only, grant)| {
            grant.expires > now && (only.is_none() || only.as_deref() == session)
        });
        grants.map(|(_, grant)| grant)
    }
}

/// The addresses that the policy configures, that this process has bound, and that the store lists.
pub(super) fn proxy_addresses(
    policy: &Policy,
    bound: &[SocketAddr],
    stored: &[SocketAddr],
    local_addresses: &[IpAddr],
) -> Arc<ProxyAddresses> {
    let sockets = policy.listen_addresses().chain(bound.iter().chain(stored).copied());
    Arc::new(ProxyAddresses::new(sockets, local_addresses.into()))
}

/// Adds the store's state to an effective policy, for commands that have no snapshot.
pub(crate) struct RightsBuilder<'a> {
    policy: &'a Policy,
    stored: &'a StoredState,
    proxy_addresses: Arc<ProxyAddresses>,
}

impl<'a> RightsBuilder<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        stored: &'a StoredState,
        bound: &[SocketAddr],
        local_addresses: &[IpAddr],
    ) -> Self {
        let proxy_addresses = proxy_addresses(policy, bound, &stored.listeners, local_addresses);
        Self { policy, stored, proxy_addresses }
    }

    pub(crate) fn rights(
        &self,
        agent: &str,
        session: Option<&str>,
        effective: Arc<EffectivePolicy>,
    ) -> Rights {
        let grants = self.stored.grants.iter().filter(|grant| grant.agent == agent);
        let state = CompiledAgent::compile(
            self.policy,
            None,
            self.stored.suspended.contains(agent),
            grants,
        );
        Rights {
            suspended: state.suspended,
            grants: state.grants(session).map(|grant| Arc::clone(&grant.rules)).collect(),
            ..Rights::new(effective, Arc::clone(&self.proxy_addresses))
        }
    }
}
