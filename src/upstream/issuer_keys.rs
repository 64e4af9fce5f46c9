//! Fetches and caches the signing keys of OpenID Connect issuers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;

use super::connector::Connector;
use crate::config::{OidcCredential, WebhookUrl, parse_issuer_url};
use crate::identity::Snapshot;
use crate::protocol::jwt::{Jwk, Jwt};
use crate::sys::clock::{millis, uptime_ms};
use crate::sys::diagnostics::warn;

/// Older keys are still used, while new ones are fetched in the background.
const REFRESH_AGE: Duration = Duration::from_secs(5 * 60);
const MAX_AGE: Duration = Duration::from_secs(60 * 60);

/// Anyone can present a token with an unknown key, so this bounds the requests to the issuer.
const FETCH_INTERVAL: Duration = Duration::from_secs(2);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT: usize = 512 << 10;

pub(crate) struct IssuerKeys {
    connector: Arc<Connector>,
    issuers: Mutex<HashMap<Arc<str>, Arc<Issuer>>>,
}

#[derive(Default)]
struct Issuer {
    /// With the time of their fetch, in [`uptime_ms`].
    keys: Mutex<Option<(Arc<[Jwk]>, u64)>>,
    /// Locked during a fetch.
    attempt: Arc<tokio::sync::Mutex<Attempt>>,
}

#[derive(Default)]
struct Attempt {
    next_allowed: u64,
    has_failed: bool,
}

enum CachedKeys {
    Fresh(Arc<[Jwk]>),
    /// These may be used while new ones are fetched.
    Stale(Arc<[Jwk]>),
    Missing,
}

impl IssuerKeys {
    pub(crate) fn new(connector: Arc<Connector>) -> Self {
        Self { connector, issuers: Mutex::default() }
    }

    /// The keys of the credential's issuer, which are fetched again if `token` names none of them. Returns `None`
    /// if no recent keys can be had.
    pub(crate) async fn get(
        &self,
        credential: &Arc<OidcCredential>,
        token: &Jwt<'_>,
        snapshot: &Arc<Snapshot>,
    ) -> Option<Arc<[Jwk]>> {
        let issuer = Arc::clone(self.issuers.lock().entry(credential.issuer.clone()).or_default());
        let known = match issuer.keys_for(token, uptime_ms()) {
            CachedKeys::Fresh(keys) => return Some(keys),
            CachedKeys::Stale(keys) => Some(keys),
            CachedKeys::Missing => None,
        };
        if let Ok(mut attempt) = Arc::clone(&issuer.attempt).try_lock_owned()
            && attempt.next_allowed <= uptime_ms()
        {
            let (connector, issuer) = (Arc::clone(&self.connector), Arc::clone(&issuer));
            let (credential, snapshot) = (Arc::clone(credential), Arc::clone(snapshot));
            // The fetch has its own task, so that a client that hangs up cannot cancel it for the others.
            tokio::spawn(async move {
                let keys =
                    tokio::time::timeout(FETCH_TIMEOUT, fetch(&connector, &credential, &snapshot));
                let keys = keys.await.unwrap_or_else(|_| Err(anyhow!("it did not answer in time")));
                if let Some(error) = keys.as_ref().err().filter(|_| !attempt.has_failed) {
                    warn!("cannot fetch the keys of {}: {error:#}", credential.issuer);
                }
                let now = uptime_ms();
                *attempt = Attempt {
                    next_allowed: now + millis(FETCH_INTERVAL),
                    has_failed: keys.is_err(),
                };
                if let Ok(keys) = keys {
                    *issuer.keys.lock() = Some((keys, now));
                }
            });
        }
        if known.is_some() {
            return known;
        }
        drop(issuer.attempt.lock().await);
        issuer.keys(MAX_AGE, uptime_ms())
    }
}

impl Issuer {
    fn keys_for(&self, token: &Jwt<'_>, now: u64) -> CachedKeys {
        match self.keys(MAX_AGE, now).filter(|keys| keys.iter().any(|key| token.names(key))) {
            Some(keys) if self.keys(REFRESH_AGE, now).is_some() => CachedKeys::Fresh(keys),
            Some(keys) => CachedKeys::Stale(keys),
            None => CachedKeys::Missing,
        }
    }

    fn keys(&self, max_age: Duration, now: u64) -> Option<Arc<[Jwk]>> {
        let (keys, fetched) = self.keys.lock().clone()?;
        (now < fetched + millis(max_age)).then_some(keys)
    }
}

async fn fetch(
    connector: &Connector,
    credential: &OidcCredential,
    snapshot: &Snapshot,
) -> anyhow::Result<Arc<[Jwk]>> {
    let discovery = &credential.discovery;
    let metadata = get_json(connector, discovery, snapshot).await?;
    ensure!(metadata["issuer"] == *credential.issuer, "its metadata names another issuer");
    let url = metadata["jwks_uri"].as_str().and_then(parse_issuer_url);
    let url = url.filter(|url| url.is_tls || !discovery.is_tls);
    let url = url.context("its metadata has no jwks_uri with https")?;
    let set = get_json(connector, &url, snapshot).await?;
    let keys = set["keys"].as_array().context("its key set has no keys")?;
    Ok(keys.iter().flat_map(|key| serde_json::from_value(key.clone())).collect())
}

async fn get_json(
    connector: &Connector,
    url: &WebhookUrl,
    snapshot: &Snapshot,
) -> anyhow::Result<Value> {
    let parent = snapshot.vault.parent().map(Arc::as_ref);
    let response = connector.get(url, MAX_DOCUMENT, parent, &snapshot.policy.settings).await?;
    ensure!(response.status().is_success(), "{} answered {}", url.path, response.status());
    serde_json::from_slice(response.body()).with_context(|| format!("{} is not JSON", url.path))
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_are_refreshed_after_five_minutes_and_not_used_after_an_hour() {
        let key = json!({ "kty": "OKP", "crv": "Ed25519", "x": "", "kid": "known" });
        let issuer = Issuer::default();
        *issuer.keys.lock() = Some(([serde_json::from_value(key).unwrap()].into(), 0));
        let state = |key_id: &str, minutes: u64| {
            let header = json!({ "alg": "EdDSA", "kid": key_id }).to_string();
            let token =
                [&header, "{}", ""].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
            match issuer.keys_for(&Jwt::parse(token.as_bytes()).unwrap(), minutes * 60_000) {
                CachedKeys::Fresh(_) => "fresh",
                CachedKeys::Stale(_) => "stale",
                CachedKeys::Missing => "missing",
            }
        };
        assert_eq!(
            [4, 5, 59, 60].map(|age| state("known", age)),
            ["fresh", "stale", "stale", "missing"]
        );
        assert_eq!(state("other", 0), "missing");
    }
}
