//! Reads the credentials that a policy declares. Only the digest of a secret is kept in memory.

use std::sync::Arc;

use foldhash::HashMap;

use super::caller::CredentialKey;
use crate::config::{CredentialSource, Policy};
use crate::sys::diagnostics::warn;
use crate::sys::digest::Digest;
use crate::sys::files::{SecretSource, WatchedFiles};

/// A credential that is declared in the policy, unlike a token, which is kept in the store.
#[derive(Clone, Debug)]
pub(crate) struct StaticCredential {
    pub id: Arc<str>,
    pub agent: Arc<str>,
    pub key: CredentialKey,
}

/// What happens when a credential's file does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MissingFile {
    FailsLoad,
    /// The credential is left out, so deleting its file revokes the credential in a running proxy.
    RevokesCredential,
}

/// Reads every agent's `credentials`. On failure, returns one message for each credential that
/// cannot be read or that another agent also has.
pub(crate) fn read_credentials(
    policy: &Policy,
    sources: &mut WatchedFiles,
    absent: MissingFile,
) -> Result<Vec<StaticCredential>, Vec<String>> {
    let (mut secrets, mut errors) = (Vec::new(), Vec::new());
    let mut owners = HashMap::default();
    for (agent, entry) in &policy.layers.agents {
        for credential in &entry.credentials {
            let key = read(agent, &credential.source, sources).and_then(|key| {
                match owners.insert(key.clone(), agent).filter(|&owner| owner != agent) {
                    Some(owner) => Err(format!("agent {owner:?} has the same credential")),
                    None => Ok(key),
                }
            });
            let id = credential.id.as_str();
            match key {
                Ok(key) => {
                    secrets.push(StaticCredential { id: id.into(), agent: agent.clone(), key })
                }
                Err(_)
                    if absent == MissingFile::RevokesCredential
                        && credential
                            .source
                            .secret_source()
                            .and_then(SecretSource::file)
                            .is_some_and(|path| !path.exists()) =>
                {
                    warn!("credential {id:?} of agent {agent:?} is revoked: its file was deleted");
                }
                Err(cause) => errors.push(format!("credential {id:?} of agent {agent:?}: {cause}")),
            }
        }
    }
    if errors.is_empty() { Ok(secrets) } else { Err(errors) }
}

fn read(
    agent: &str,
    source: &CredentialSource,
    sources: &mut WatchedFiles,
) -> Result<CredentialKey, String> {
    match source {
        CredentialSource::Sha256(digest) => Ok(CredentialKey::Secret(*digest)),
        CredentialSource::Certificate(name) => Ok(CredentialKey::Certificate(Arc::clone(name))),
        CredentialSource::Oidc(oidc) => Ok(CredentialKey::oidc(agent, &oidc.fingerprint)),
        _ => source
            .read(sources)
            .map(|secret| CredentialKey::Secret(Digest::of(&[secret.as_bytes()]))),
    }
}
