//! Making tokens, and reading the secrets that a policy points to. Only digests are kept.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use foldhash::HashMap;
use ring::rand::{SecureRandom, SystemRandom};

use super::Key;
use crate::config::{CredentialSource, Policy, ProxyUrl};
use crate::digest::Digest;
use crate::files::{Sources, Stash};
use crate::text::notice;

pub(super) const TOKEN_PREFIX: &str = "egret_";
const TOKEN_BYTES: usize = 24;

/// A new token. It has no `Debug` or `Display`, so it cannot slip into a log.
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn generate() -> anyhow::Result<Self> {
        let mut bytes = [0; TOKEN_BYTES];
        let random = SystemRandom::new().fill(&mut bytes);
        random.map_err(|_| anyhow::anyhow!("the system gave no random bytes"))?;
        Ok(Self(format!("{TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))))
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&[self.0.as_bytes()])
    }

    /// A URL that every client can parse. Its user name is the agent's if that needs no escaping,
    /// and else the credential's `id`, which the proxy ignores.
    pub(crate) fn proxy_url(&self, agent: &str, id: &str, proxy: &ProxyUrl) -> String {
        let is_plain = agent.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
        let user = if is_plain { agent } else { id };
        format!("{}://{user}:{}@{}", proxy.scheme(), self.0, proxy.address)
    }
}

/// An address at which a client on this machine finds `listener`.
pub(crate) fn reachable(mut listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => listener.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => listener.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    listener
}

/// Whether anything in `text` has the form of a token.
pub(crate) fn holds_token(text: &str) -> bool {
    let is_encoded = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    text.match_indices(TOKEN_PREFIX).any(|(start, prefix)| {
        text.as_bytes()[start + prefix.len()..].iter().take_while(|byte| is_encoded(byte)).count()
            == TOKEN_BYTES / 3 * 4
    })
}

/// A credential that is not in the store.
#[derive(Clone, Debug)]
pub(crate) struct KnownSecret {
    pub id: Arc<str>,
    pub agent: Arc<str>,
    pub key: Key,
}

/// What it means that a credential's file is not there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AbsentFile {
    IsAnError,
    /// Deleting the file is how such a credential is revoked in a running proxy.
    EndsIt,
}

/// Reads every agent's `credentials`, or says what is wrong with each that cannot be used.
pub(crate) fn read_credentials(
    policy: &Policy,
    sources: &mut Sources,
    absent: AbsentFile,
) -> Result<Vec<KnownSecret>, Vec<String>> {
    let (mut secrets, mut errors) = (Vec::new(), Vec::new());
    let mut owners = HashMap::default();
    for (agent, entry) in &policy.layers.agents {
        for credential in &entry.credentials {
            let key = read(&credential.source, sources).and_then(|key| {
                match owners.insert(key.clone(), agent).filter(|&owner| owner != agent) {
                    Some(owner) => Err(format!("it is the same as one of agent {owner:?}")),
                    None => Ok(key),
                }
            });
            let id = credential.id.as_str();
            match key {
                Ok(key) => secrets.push(KnownSecret { id: id.into(), agent: agent.clone(), key }),
                Err(_)
                    if absent == AbsentFile::EndsIt
                        && credential
                            .source
                            .stash()
                            .and_then(Stash::file)
                            .is_some_and(|path| !path.exists()) =>
                {
                    notice(format_args!(
                        "warning: credential {id:?} of agent {agent:?} has ended: its file is gone"
                    ));
                }
                Err(cause) => errors.push(format!("credential {id:?} of agent {agent:?}: {cause}")),
            }
        }
    }
    if errors.is_empty() { Ok(secrets) } else { Err(errors) }
}

fn read(source: &CredentialSource, sources: &mut Sources) -> Result<Key, String> {
    match source {
        CredentialSource::Sha256(digest) => Ok(Key::Secret(*digest)),
        CredentialSource::Certificate(name) => Ok(Key::Certificate(Arc::clone(name))),
        _ => source.read(sources).map(|secret| Key::Secret(Digest::of(&[secret.as_bytes()]))),
    }
}
