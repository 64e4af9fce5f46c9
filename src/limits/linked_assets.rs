//! The assets that listed pages have linked, as one agent's credentials have seen them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};

use super::window::RateWindow;
use crate::policy::{Scheme, Target};
use crate::protocol::assets::AssetKind;
use crate::sys::clock::{millis, uptime_ms};
use crate::sys::expiring_map::ExpiringMap;

/// This holds about 25,000 URLs of ordinary length.
const CAPACITY: usize = 8 << 20;
const LIFETIME: Duration = Duration::from_secs(6 * 60 * 60);

/// The longest entity tag or date that is remembered.
const MAX_VALIDATOR: usize = 256;

#[derive(Debug)]
pub(crate) struct LinkedAssets {
    entries: ExpiringMap<CachedItem>,
    /// The requests and tunnels that passed only because they were linked.
    pub requests: RateWindow,
}

#[derive(Debug)]
pub(crate) struct LinkedAsset {
    /// The page's own spelling, which is the one that is sent.
    pub path: PathAndQuery,
    pub kind: AssetKind,
    /// The listed host from which the asset was reached.
    pub source: Arc<Target>,
}

#[derive(Clone, Debug)]
enum CachedItem {
    Asset(Arc<LinkedAsset>),
    Read(PendingRead),
    Validator(HeaderValue),
}

/// When the reading of a page or a style sheet began, in [`uptime_ms`], and whether it has reached the end.
#[derive(Clone, Debug)]
pub(crate) struct PendingRead(u64, Arc<OnceLock<()>>);

impl PendingRead {
    pub(crate) fn complete(self) {
        self.1.get_or_init(|| ());
    }
}

/// A URL, as one credential knows it.
#[derive(Debug)]
pub(crate) struct AssetKey {
    /// The credential and the target.
    host: String,
    url: String,
}

impl AssetKey {
    pub(crate) fn new(credential: &str, scheme: Scheme, target: &Target, path: &str) -> Self {
        // Browsers disagree on whether to escape these characters.
        let path = path.replace('^', "%5E").replace('|', "%7C").replace('\'', "%27");
        Self { host: format!("{credential} {target}"), url: format!("{scheme:?} {path}") }
    }
}

impl Default for LinkedAssets {
    fn default() -> Self {
        Self {
            entries: ExpiringMap::new(CAPACITY, LIFETIME),
            requests: RateWindow::new(Duration::from_secs(60 * 60)),
        }
    }
}

impl LinkedAssets {
    pub(crate) fn remember(&self, key: &AssetKey, mut asset: LinkedAsset) -> Arc<LinkedAsset> {
        // A style sheet must still be read if the page also names it as something else.
        if self.find(key).is_some_and(|known| known.kind == AssetKind::Style) {
            asset.kind = AssetKind::Style;
        }
        let asset = Arc::new(asset);
        self.entries.insert(
            &[&key.host, &key.url],
            CachedItem::Asset(Arc::clone(&asset)),
            size_of::<LinkedAsset>() + key.url.len(),
        );
        asset
    }

    /// Lets a tunnel be opened to the host of `key`.
    pub(crate) fn remember_host(&self, key: &AssetKey, asset: Arc<LinkedAsset>) {
        self.entries.insert(&[&key.host], CachedItem::Asset(asset), key.url.len());
    }

    pub(crate) fn find(&self, key: &AssetKey) -> Option<Arc<LinkedAsset>> {
        self.asset(&[&key.host, &key.url])
    }

    /// Any one asset on the host of `key`.
    pub(crate) fn find_on_host(&self, key: &AssetKey) -> Option<Arc<LinkedAsset>> {
        self.asset(&[&key.host])
    }

    fn asset(&self, key: &[&str]) -> Option<Arc<LinkedAsset>> {
        if let CachedItem::Asset(asset) = self.entries.get(key)? { Some(asset) } else { None }
    }

    /// Call this before remembering what the text links, so that this entry is dropped before those.
    pub(crate) fn begin_read(&self, key: &AssetKey) -> PendingRead {
        let pending = PendingRead(uptime_ms(), Arc::default());
        self.entries.insert(&[&key.host, &key.url, "read"], CachedItem::Read(pending.clone()), 0);
        pending
    }

    /// Whether what this page or style sheet links will be remembered for a good while yet.
    pub(crate) fn was_read_lately(&self, key: &AssetKey) -> bool {
        let entry = self.entries.get(&[&key.host, &key.url, "read"]);
        matches!(entry, Some(CachedItem::Read(PendingRead(at, end))) if end.get().is_some() && uptime_ms() < at + millis(LIFETIME / 2))
    }

    /// Keeps the latest value of `ETag` or `Last-Modified`, so that a client has no values to choose from.
    pub(crate) fn set_validator(&self, key: &AssetKey, name: &HeaderName, value: &HeaderValue) {
        // The value is copied, because it may keep a whole read buffer alive.
        if let Some(copy) =
            HeaderValue::from_bytes(value.as_bytes()).ok().filter(|own| own.len() <= MAX_VALIDATOR)
        {
            self.entries.insert(
                &[&key.host, &key.url, name.as_str()],
                CachedItem::Validator(copy),
                value.len(),
            );
        }
    }

    pub(crate) fn validator(&self, key: &AssetKey, name: &HeaderName) -> Option<HeaderValue> {
        let entry = self.entries.get(&[&key.host, &key.url, name.as_str()])?;
        if let CachedItem::Validator(value) = entry { Some(value) } else { None }
    }
}
