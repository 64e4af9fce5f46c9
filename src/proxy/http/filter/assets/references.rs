//! Remembers the references of one response for its credential.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use url::{Position, Url};

use crate::identity::Caller;
use crate::limits::{AssetKey, LinkedAsset};
use crate::policy::{Scheme, Target};
use crate::protocol::assets::{AssetKind, Reference};

/// So that one response cannot push out all that the agent remembers.
const MAX_PER_RESPONSE: usize = 5000;

pub(super) struct References {
    caller: Arc<Caller>,
    source: Arc<Target>,
    /// A browser upgrades the plain URLs of a secure page.
    is_secure: bool,
    /// The hashes of the references and the hosts that were remembered already.
    seen: HashSet<u64>,
}

impl References {
    pub(super) fn new(caller: Arc<Caller>, source: Arc<Target>, scheme: Scheme) -> Self {
        Self { caller, source, is_secure: scheme == Scheme::Https, seen: HashSet::default() }
    }

    pub(super) fn add(&mut self, Reference { mut url, kind }: Reference) {
        if self.seen.len() >= MAX_PER_RESPONSE || !self.is_new((url.as_str(), kind)) {
            return;
        }
        self.remember(&url, kind);
        if self.is_secure && url.scheme() == "http" && url.set_scheme("https").is_ok() {
            self.remember(&url, kind);
        }
    }

    fn remember(&mut self, url: &Url, kind: AssetKind) {
        let (origin, path) = (&url[..Position::BeforePath], &url[Position::BeforePath..]);
        let (Ok(target), Ok(parsed)) = (origin.parse::<Target>(), path.parse()) else { return };
        let scheme = if url.scheme() == "https" { Scheme::Https } else { Scheme::Http };
        let (key, is_new_host) =
            (AssetKey::new(&self.caller.id, scheme, &target, path), self.is_new(origin));
        let assets = &self.caller.counters.linked_assets;
        let asset = assets
            .remember(&key, LinkedAsset { path: parsed, kind, source: Arc::clone(&self.source) });
        if is_new_host {
            assets.remember_host(&key, asset);
        }
    }

    fn is_new(&mut self, value: impl std::hash::Hash) -> bool {
        let hash = self.seen.hasher().hash_one(value);
        self.seen.insert(hash)
    }
}
