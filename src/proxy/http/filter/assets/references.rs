//! Remembers the references of one response for its credential.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use url::{Position, Url};

use crate::identity::Caller;
use crate::limits::{AssetKey, LinkedAsset};
use crate::policy::{Scheme, Target};
use crate::protocol::assets::{AssetKind, Reference};

/// So that one response cannot push out all that the agent remembers. It applies to the page's own host, and
/// to all other hosts together.
const MAX_PER_RESPONSE: usize = 5000;

pub(super) struct References {
    caller: Arc<Caller>,
    source: Arc<Target>,
    /// A browser upgrades the plain URLs of a secure page.
    is_secure: bool,
    /// The hashes of the references and the hosts that were remembered already.
    seen: HashSet<u64>,
    own_count: usize,
    other_count: usize,
}

impl References {
    pub(super) fn new(caller: Arc<Caller>, source: Arc<Target>, scheme: Scheme) -> Self {
        Self {
            caller,
            source,
            is_secure: scheme == Scheme::Https,
            seen: HashSet::default(),
            own_count: 0,
            other_count: 0,
        }
    }

    pub(super) fn add(&mut self, Reference { mut url, kind }: Reference) {
        let is_own = url.host_str().is_some_and(|host| self.source.host().is_named(host));
        let count = if is_own { &mut self.own_count } else { &mut self.other_count };
        let hash = self.seen.hasher().hash_one((url.as_str(), kind));
        if *count >= MAX_PER_RESPONSE || !self.seen.insert(hash) {
            return;
        }
        *count += 1;
        self.remember(&url, kind);
        if self.is_secure && url.scheme() == "http" && url.set_scheme("https").is_ok() {
            self.remember(&url, kind);
        }
    }

    fn remember(&mut self, url: &Url, kind: AssetKind) {
        let (origin, path) = (&url[..Position::BeforePath], &url[Position::BeforePath..]);
        let (Ok(target), Ok(parsed)) = (origin.parse::<Target>(), path.parse()) else { return };
        let scheme = if url.scheme() == "https" { Scheme::Https } else { Scheme::Http };
        let key = AssetKey::new(&self.caller.id, scheme, &target, path);
        let is_new_host = self.seen.insert(self.seen.hasher().hash_one(origin));
        let assets = &self.caller.counters.linked_assets;
        let asset = assets
            .remember(&key, LinkedAsset { path: parsed, kind, source: Arc::clone(&self.source) });
        if is_new_host {
            assets.remember_host(&key, asset);
        }
    }
}
