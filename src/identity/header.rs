//! Reading `Proxy-Authorization`.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use super::token_secret::TOKEN_PREFIX;
use crate::sys::digest::Digest;

pub(crate) struct PresentedCredentials {
    pub user: Option<String>,
    /// Secrets are compared by digest, so the time that a comparison takes reveals nothing about them.
    pub digest: Digest,
    pub looks_like_token: bool,
}

impl PresentedCredentials {
    pub(super) fn parse(header: &[u8]) -> Option<Self> {
        let (user, secret) = Self::split(header).filter(|(_, secret)| !secret.is_empty())?;
        let looks_like_token = secret.starts_with(TOKEN_PREFIX.as_bytes());
        Some(Self { user, digest: Digest::of(&[&secret]), looks_like_token })
    }

    /// The user name and the secret.
    pub(crate) fn split(header: &[u8]) -> Option<(Option<String>, Cow<'_, [u8]>)> {
        let (scheme, value) = str::from_utf8(header).ok()?.trim().split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some((None, value.trim().as_bytes().into()));
        }
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let mut pair = STANDARD_PAD_INDIFFERENT.decode(value.trim()).ok()?;
        let colon = pair.iter().position(|&byte| byte == b':')?;
        let user = String::from_utf8(pair[..colon].to_vec()).ok();
        pair.drain(..=colon);
        Some((user, pair.into()))
    }
}
