//! Reading the secrets and keys that a policy refers to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::command::CommandSecret;
use super::parent::ParentProxy;
use super::receiver::NotifyReceiver;
use super::secret::Secret;
use crate::config::{CredentialSource, Policy, PolicyPaths, SecretConfig, Settings, ValueSource};
use crate::policy::{Denial, DenyReason, Detail, SecretRule};
use crate::sys::files::WatchedFiles;
use crate::tls::ListenerTls;

/// Each secret and key that a policy refers to, or the error from reading it.
#[derive(Default)]
pub(crate) struct Vault {
    secrets: BTreeMap<Arc<str>, Result<SecretSlot, String>>,
    listener: Option<Result<ListenerTls, String>>,
    parent: Option<Result<Arc<ParentProxy>, String>>,
    receivers: Vec<Result<Arc<NotifyReceiver>, String>>,
    /// The headers of `audit.export` are read again for each request, so only an error is kept.
    export_error: Option<String>,
}

enum SecretSlot {
    Stored(Arc<Secret>),
    Command(Arc<CommandSecret>),
}

/// A secret with its current value, for one request.
#[derive(Clone)]
pub(crate) struct Injection {
    pub rule: Arc<SecretRule>,
    pub secret: Arc<Secret>,
    /// The command that can renew the value.
    pub command: Option<Arc<CommandSecret>>,
}

impl Vault {
    /// Runs no command. A command that is the same as in `previous` keeps its values.
    pub(crate) fn read(
        policy: &Policy,
        paths: &PolicyPaths,
        previous: &Self,
        sources: &mut WatchedFiles,
    ) -> Self {
        let secrets = policy.layers.definitions.secrets.iter().map(|(name, config)| {
            let entry = match &config.source {
                ValueSource::Stored(source) => SecretSlot::read(config, source, sources),
                ValueSource::Command { argv, ttl } => {
                    paths.resolve_command(policy, argv).map(|command| {
                        SecretSlot::Command(match previous.secrets.get(name) {
                            Some(Ok(SecretSlot::Command(old)))
                                if old.config.text == config.text && old.command == command =>
                            {
                                Arc::clone(old)
                            }
                            _ => Arc::new(CommandSecret::new(Arc::clone(config), command, *ttl)),
                        })
                    })
                }
            };
            (Arc::clone(name), entry.map_err(|cause| config.describe_fault(&cause)))
        });
        let secrets = secrets.collect();
        let Settings { listener, parent, .. } = &policy.settings;
        let listener = listener.as_ref().map(|spec| {
            ListenerTls::read(spec, sources).map_err(|error| format!("proxy.tls: {error:#}"))
        });
        Self {
            secrets,
            listener,
            parent: parent.as_ref().map(|spec| ParentProxy::read(spec, sources)),
            receivers: NotifyReceiver::read_all(policy, paths, sources),
            export_error: policy.settings.audit.export.as_ref().and_then(|own| own.headers().err()),
        }
    }

    /// Makes sure that the secret can be read, by running its command if it has one.
    pub(crate) async fn load(&self, name: &str) -> Result<(), String> {
        match self.secrets.get(name) {
            Some(Ok(SecretSlot::Command(command))) => {
                command.load().await.map_err(|failure| failure.message)
            }
            _ => self.check(name),
        }
    }

    /// Returns what is known to be wrong with the secret, without running any command.
    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        self.secrets.get(name).and_then(|entry| entry.as_ref().err()).cloned().map_or(Ok(()), Err)
    }

    /// Renews the secret if that is due. This waits only if `agent` has no good value meanwhile.
    pub(crate) async fn renew(&self, name: &str, agent: &str) {
        if let Some(Ok(SecretSlot::Command(command))) = self.secrets.get(name) {
            command.renew(agent).await;
        }
    }

    pub(crate) fn injection(&self, rule: &Arc<SecretRule>) -> Result<Injection, Denial> {
        let unavailable = |detail| Denial::with_detail(DenyReason::SecretUnavailable, detail);
        let (secret, command) = match self.secrets.get(&rule.name) {
            Some(Ok(SecretSlot::Stored(secret))) if secret.has_expired() => {
                return Err(unavailable(Detail::SecretExpired));
            }
            Some(Ok(SecretSlot::Stored(secret))) => (Arc::clone(secret), None),
            Some(Ok(SecretSlot::Command(command))) => {
                (command.current().map_err(unavailable)?, Some(Arc::clone(command)))
            }
            Some(Err(_)) | None => return Err(DenyReason::SecretUnavailable.into()),
        };
        Ok(Injection { rule: Arc::clone(rule), secret, command })
    }

    /// Each value of the secret that an origin may still know.
    pub(crate) fn known_values(&self, name: &str) -> Vec<Arc<Secret>> {
        match self.secrets.get(name) {
            Some(Ok(SecretSlot::Stored(secret))) => vec![Arc::clone(secret)],
            Some(Ok(SecretSlot::Command(command))) => command.known_values(),
            Some(Err(_)) | None => Vec::new(),
        }
    }

    pub(crate) fn listener(&self) -> Option<&ListenerTls> {
        self.listener.as_ref()?.as_ref().ok()
    }

    pub(crate) fn parent(&self) -> Option<&Arc<ParentProxy>> {
        self.parent.as_ref()?.as_ref().ok()
    }

    pub(crate) fn receivers(&self) -> impl Iterator<Item = &Arc<NotifyReceiver>> {
        self.receivers.iter().flatten()
    }

    /// The errors in `proxy.upstream`, `proxy.notify` and `audit.export`, which a proxy needs
    /// whichever agents it serves.
    pub(crate) fn proxy_errors(&self) -> impl Iterator<Item = &String> {
        let parent = self.parent.iter().filter_map(|read| read.as_ref().err());
        let receivers = self.receivers.iter().filter_map(|read| read.as_ref().err());
        parent.chain(receivers).chain(&self.export_error)
    }

    pub(crate) fn errors(&self) -> impl Iterator<Item = String> {
        let secrets = self.secrets.values().filter_map(|read| read.as_ref().err());
        let listener = self.listener.iter().filter_map(|read| read.as_ref().err());
        secrets.chain(listener).chain(self.proxy_errors()).cloned()
    }
}

impl SecretSlot {
    fn read(
        config: &SecretConfig,
        source: &CredentialSource,
        files: &mut WatchedFiles,
    ) -> Result<Self, String> {
        let text = source.secret_source().ok_or("it has no source")?.read_text(files)?;
        Ok(Self::Stored(Arc::new(Secret::new(config, &text)?)))
    }
}

impl fmt::Debug for Vault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.secrets.keys()).finish()
    }
}

#[cfg(test)]
impl Vault {
    pub(crate) fn for_test(policy: &Policy) -> Self {
        let paths = PolicyPaths::new("policy".into(), None);
        Self::read(policy, &paths, &Self::default(), &mut WatchedFiles::default())
    }
}
