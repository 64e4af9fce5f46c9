//! Generating tokens, and recognising one by its form.

use anyhow::Context;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rand::TryRng;
use rand::rngs::SysRng;

use crate::config::ProxyUrl;
use crate::sys::digest::Digest;

pub(super) const TOKEN_PREFIX: &str = "egret_";
const TOKEN_BYTES: usize = 24;

/// A new token. This type has no `Debug` or `Display`, so a token cannot slip into a log.
pub(crate) struct TokenSecret(String);

impl TokenSecret {
    pub(crate) fn generate() -> anyhow::Result<Self> {
        let mut bytes = [0; TOKEN_BYTES];
        SysRng.try_fill_bytes(&mut bytes).context("the system gave no random bytes")?;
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

/// Whether anything in `text` has the form of a token.
pub(crate) fn contains_token(text: &str) -> bool {
    let is_encoded = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    text.match_indices(TOKEN_PREFIX).any(|(start, prefix)| {
        text.as_bytes()[start + prefix.len()..].iter().take_while(|byte| is_encoded(byte)).count()
            == TOKEN_BYTES / 3 * 4
    })
}
