//! The settings that a proxy reads only at start-up. Changing one of them needs a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;

use crate::config::{ApiConfig, AuditSettings, Policy, TlsSettings};
use crate::store::Location;

/// A copy of the values, so that the first policy can be freed after a reload.
pub(super) struct StartupSettings {
    listen: Vec<SocketAddr>,
    tls_listen: Option<Vec<SocketAddr>>,
    admin: Option<SocketAddr>,
    api: Option<ApiConfig>,
    nameservers: Vec<SocketAddr>,
    extra_roots: Vec<CertificateDer<'static>>,
    tls: TlsSettings,
    audit: AuditSettings,
    store: Option<Location>,
    agent_ports: BTreeMap<Arc<str>, SocketAddr>,
}

impl StartupSettings {
    pub(super) fn of(policy: &Policy) -> Self {
        let settings = &policy.settings;
        let agent_ports = policy.layers.agents.iter().filter_map(|(name, agent)| {
            agent.port.as_ref().map(|port| (Arc::clone(name), port.address))
        });
        Self {
            listen: settings.listen.clone(),
            tls_listen: settings.listener.as_ref().map(|listener| listener.listen.clone()),
            admin: settings.admin,
            api: settings.api.clone(),
            nameservers: settings.nameservers.clone(),
            extra_roots: settings.extra_roots.clone(),
            tls: settings.tls.clone(),
            audit: settings.audit.clone(),
            store: settings.store.clone(),
            agent_ports: agent_ports.collect(),
        }
    }

    /// The policy keys whose values differ in `new`, sorted.
    pub(super) fn changed_keys(&self, new: &Self) -> Vec<String> {
        let comparisons = [
            ("proxy.listen", self.listen != new.listen),
            ("proxy.tls.listen", self.tls_listen != new.tls_listen),
            ("proxy.admin", self.admin != new.admin),
            ("proxy.api", self.api != new.api),
            ("proxy.nameservers", self.nameservers != new.nameservers),
            ("proxy.upstreamCaFile", self.extra_roots != new.extra_roots),
            ("tls", self.tls != new.tls),
            ("audit.dir", self.audit.dir != new.audit.dir),
            ("audit.sync", self.audit.durability != new.audit.durability),
            ("audit.segmentSize", self.audit.segment_size != new.audit.segment_size),
            ("audit.stallTimeout", self.audit.stall_timeout != new.audit.stall_timeout),
            (
                "audit.checkpointEvery",
                self.audit.checkpoint_interval != new.audit.checkpoint_interval,
            ),
            ("audit.retain", self.audit.retain != new.audit.retain),
            ("audit.stdout", self.audit.stdout != new.audit.stdout),
            ("audit.shared", self.audit.shared != new.audit.shared),
            ("audit.export", self.audit.export != new.audit.export),
            ("store.url", self.store != new.store),
        ];
        let mut keys = BTreeSet::new();
        for (key, has_changed) in comparisons {
            if has_changed {
                keys.insert(key.to_owned());
            }
        }
        for agent in self.agent_ports.keys().chain(new.agent_ports.keys()) {
            if self.agent_ports.get(agent) != new.agent_ports.get(agent) {
                keys.insert(format!("agents.{agent}.listen"));
            }
        }
        keys.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed_keys(old: &str, new: &str) -> Vec<String> {
        let [old, new] = [old, new].map(|text| StartupSettings::of(&Policy::parse(text).unwrap()));
        old.changed_keys(&new)
    }

    #[test]
    fn an_agent_port_needs_a_restart_when_it_is_added_moved_or_removed() {
        let old = "{ agents: { gone: { listen: '127.0.0.1:1' }, moved: { listen: '127.0.0.1:2' },
                               same: { listen: '127.0.0.1:3' } } }";
        let new = "{ agents: { added: { listen: '127.0.0.1:1' }, moved: { listen: '127.0.0.1:4' },
                               same: { listen: '127.0.0.1:3' }, portless: {} } }";
        assert_eq!(
            changed_keys(old, new),
            ["agents.added.listen", "agents.gone.listen", "agents.moved.listen"]
        );
    }

    #[test]
    fn a_store_url_in_the_policy_needs_a_restart_even_if_only_its_password_changes() {
        let policy = |login| format!("{{ store: {{ url: 'postgres://{login}@localhost/e' }} }}");
        assert!(changed_keys(&policy("u:old"), &policy("u:old")).is_empty());
        assert_eq!(changed_keys(&policy("u:old"), &policy("u:new")), ["store.url"]);
    }
}
