//! A loaded policy.

use std::net::SocketAddr;
use std::sync::Arc;

use super::model::credential_source::CredentialSource;
use super::model::oidc::OidcCredential;
use super::sections::agents::{Layers, LookupError};
use super::sections::proxy_notify::NotifyConfig;
use super::sections::settings::Settings;
use super::syntax::diagnostic::Diagnostic;
use crate::policy::{EffectivePolicy, ProxyAddresses, Rights};
use crate::store::Location;

/// A policy file that loaded without errors, together with its deployment floor.
///
/// ```
/// let policy = egret::Policy::parse(r#"{
///   agents: { scraper: { tools: { allowed: ["web"], web: { allowedDomains: [".example.org"] } } } },
/// }"#)?;
/// let scraper = policy.rights("scraper", None)?;
///
/// assert!(scraper.decide(&"https://www.example.org/".parse()?, &[]).is_allowed());
/// assert_eq!(scraper.decide(&"example.net:443".parse()?, &[]).reason(), "domain_not_listed");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Policy {
    /// Changes when a value in any of the files changes. Comments and layout do not affect the
    /// digest.
    pub(crate) digest: String,
    pub(crate) layers: Layers,
    pub(crate) settings: Settings,
    pub(crate) warnings: Vec<Diagnostic>,
    /// The number of entries in `tests`. All of them passed.
    pub(crate) tests_passed: usize,
    pub(super) listeners: Arc<ProxyAddresses>,
}

impl Policy {
    /// The rights of `agent`, or of one of the sessions that the policy declares for it.
    pub fn rights(&self, agent: &str, session: Option<&str>) -> Result<Rights, LookupError> {
        let effective = Arc::clone(self.layers.effective(agent, session)?);
        Ok(Rights::new(effective, Arc::clone(&self.listeners)))
    }

    /// Each `oidc` credential, with its agent.
    pub(crate) fn oidc_credentials(
        &self,
    ) -> impl Iterator<Item = (&Arc<str>, &Arc<OidcCredential>)> {
        self.layers.agents.iter().flat_map(|(agent, entry)| {
            entry.credentials.iter().filter_map(move |credential| match &credential.source {
                CredentialSource::Oidc(oidc) => Some((agent, oidc)),
                _ => None,
            })
        })
    }

    /// Where each credential and each secret comes from.
    pub(crate) fn credential_sources(&self) -> impl Iterator<Item = &CredentialSource> {
        let credentials = self.layers.agents.values().flat_map(|agent| &agent.credentials);
        let secrets =
            self.layers.definitions.secrets.values().filter_map(|secret| secret.source.stored());
        let parent = self.settings.parent.iter().flat_map(|parent| &parent.login);
        let webhooks = self.settings.notify.iter().filter_map(NotifyConfig::credential_source);
        credentials
            .map(|credential| &credential.source)
            .chain(secrets)
            .chain(parent)
            .chain(webhooks)
            .chain(self.settings.audit.export.iter().flat_map(|export| export.credential_sources()))
    }

    /// Whether the policy file contains the password of the parent proxy or of the store, a
    /// webhook's URL, or a header for the collector.
    pub(crate) fn contains_password(&self) -> bool {
        self.credential_sources().any(|source| matches!(source, CredentialSource::Inline(_)))
            || self.settings.store.as_ref().is_some_and(Location::has_password_in_policy)
    }

    /// Whether TLS is intercepted for any agent or declared session.
    pub(crate) fn intercepts_tls(&self) -> bool {
        self.effective_policies()
            .any(|effective| Rights::new(Arc::clone(effective), Arc::default()).intercepts_any())
    }

    /// The settings of each agent and each declared session.
    pub(super) fn effective_policies(&self) -> impl Iterator<Item = &Arc<EffectivePolicy>> {
        let agents = self.layers.agents.values().map(|agent| &agent.effective);
        agents.chain(self.layers.sessions.values().map(|session| &session.effective))
    }

    /// Every address that the policy says to listen on.
    pub(crate) fn listen_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        let ports = self.layers.agents.values().filter_map(|agent| agent.port.as_ref());
        let shared = self.settings.listen.iter().chain(&self.settings.admin).copied();
        let tls =
            self.settings.listener.iter().flat_map(|listener| listener.listen.iter().copied());
        let api = self.settings.api.iter().map(|api| api.listen);
        shared.chain(tls).chain(api).chain(ports.map(|port| port.address))
    }
}
