//! A cache of leaf certificates, with one for each host whose TLS is intercepted.
//!
//! An agent chooses how many new hosts it names, and a CA with an RSA key takes milliseconds to sign
//! for each. So signing runs off the worker threads, and each agent waits only for its own hosts.

use std::sync::Arc;
use std::time::SystemTime;

use foldhash::HashMap;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use tokio::sync::Mutex;

use super::authority::LEAF_LIFETIME;
use super::{CaFiles, CertificateAuthority, ServerConfigs};
use crate::policy::{Detail, Host};
use crate::sys::clock::monotonic_ms;
use crate::sys::diagnostics::error;
use crate::sys::files::WatchedFiles;
use crate::sys::pki::{HTTP_1, HTTP_2, provider, to_pem};

const MAX_LEAVES: usize = 1024;

/// How often the CA's files are checked for changes while the CA is in use.
const RECHECK_MS: u64 = 500;

pub(crate) struct LeafCache {
    /// `None` if the CA is never reloaded.
    ca_files: Option<CaFiles>,
    state: Mutex<State>,
    /// A lock for each agent that is waiting for a certificate. It is held during the signing.
    queues: parking_lot::Mutex<HashMap<Arc<str>, Arc<Mutex<()>>>>,
}

#[derive(Default)]
struct State {
    signer: Option<Arc<LeafSigner>>,
    /// The CA's files as they were last read, and the time of the last check for changes.
    last_check: Option<(WatchedFiles, u64)>,
}

struct LeafSigner {
    authority: CertificateAuthority,
    /// All leaves share one key, which never leaves this process.
    key: (KeyPair, Arc<dyn SigningKey>),
    /// Each host's configuration, and the time at which its certificate was signed.
    leaves: parking_lot::Mutex<HashMap<Host, (Arc<ServerConfigs>, SystemTime)>>,
}

impl LeafCache {
    /// A cache that reads the CA on first use, and again when the CA's files change.
    pub(crate) fn reloading(ca_files: CaFiles) -> Self {
        Self { ca_files: Some(ca_files), state: Mutex::default(), queues: Default::default() }
    }

    /// A cache that keeps one CA, for a launched process that trusts only that CA.
    pub(crate) fn fixed(authority: CertificateAuthority) -> anyhow::Result<Self> {
        let state = State { signer: Some(LeafSigner::new(authority)?.into()), last_check: None };
        Ok(Self { ca_files: None, state: Mutex::new(state), queues: Default::default() })
    }

    /// The TLS configuration with which to accept a client of `agent` that is connecting to `host`.
    pub(crate) async fn server_config(
        &self,
        host: &Host,
        agent: &Arc<str>,
    ) -> Result<Arc<ServerConfigs>, Detail> {
        if let Some(config) = self.signer().await?.cached(host)? {
            return Ok(config);
        }
        let turn = self.queue_of(agent).lock_owned().await;
        // During the wait the CA may have changed, or another connection may have named this host.
        let (signer, host) = (self.signer().await?, host.clone());
        if let Some(config) = signer.cached(&host)? {
            return Ok(config);
        }
        let signing = tokio::task::spawn_blocking(move || {
            // The turn lasts until the signing ends, even if the client leaves before then.
            let _turn = turn;
            signer.sign(host)
        });
        signing.await.unwrap_or(Err(Detail::CaSigningFailed))
    }

    pub(crate) async fn ca_certificate_pem(&self) -> Result<String, Detail> {
        Ok(to_pem(&self.signer().await?.authority.roots()))
    }

    fn queue_of(&self, agent: &Arc<str>) -> Arc<Mutex<()>> {
        let mut queues = self.queues.lock();
        queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        Arc::clone(queues.entry(Arc::clone(agent)).or_default())
    }

    async fn signer(&self) -> Result<Arc<LeafSigner>, Detail> {
        let mut state = self.state.lock().await;
        if let Some(ca_files) = self.ca_files.clone()
            && state
                .last_check
                .as_ref()
                .is_none_or(|(_, checked_ms)| monotonic_ms() >= checked_ms + RECHECK_MS)
        {
            let successor = state.signer.as_ref().and_then(|own| own.authority.successor.as_ref());
            let is_replaced = successor.is_some_and(|next| next.from <= jiff::Timestamp::now());
            let known = state.last_check.as_ref().filter(|_| !is_replaced);
            let known = known.map(|(sources, _)| sources.clone());
            let reload = tokio::task::spawn_blocking(move || reload_if_changed(&ca_files, known));
            if let Ok((sources, signer)) = reload.await {
                state.last_check = Some((sources, monotonic_ms()));
                state.signer = signer.map(Arc::new).or(state.signer.take());
            }
        }
        state.signer.clone().ok_or(Detail::CaUnreadable)
    }
}

/// Reads the CA if its files have changed. If the read fails, the previous CA stays in use.
fn reload_if_changed(
    ca_files: &CaFiles,
    known: Option<WatchedFiles>,
) -> (WatchedFiles, Option<LeafSigner>) {
    if let Some(known) = known.filter(|k| k.paths().next().is_some() && k.refreshed() == *k) {
        return (known, None);
    }
    let mut sources = WatchedFiles::default();
    let signer = ca_files.open(&mut sources).and_then(LeafSigner::new);
    (sources, signer.inspect_err(|error| error!("{error:#}")).ok())
}

impl LeafSigner {
    fn new(authority: CertificateAuthority) -> anyhow::Result<Self> {
        // This key signs in every handshake, and P-384, the default, takes several times as long.
        let pair = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let der = rustls::pki_types::PrivatePkcs8KeyDer::from(pair.serialize_der());
        let key = provider().key_provider.load_private_key(der.into())?;
        Ok(Self { authority, key: (pair, key), leaves: Default::default() })
    }

    fn cached(&self, host: &Host) -> Result<Option<Arc<ServerConfigs>>, Detail> {
        if self.authority.expires <= jiff::Timestamp::now() {
            return Err(Detail::CaExpired);
        }
        // This uses the wall clock, as clients do. The monotonic clock stops while a machine sleeps.
        let is_fresh =
            |signed_at: &SystemTime| signed_at.elapsed().is_ok_and(|age| age < LEAF_LIFETIME / 4);
        let leaves = self.leaves.lock();
        let leaf = leaves.get(host).filter(|(_, signed_at)| is_fresh(signed_at));
        Ok(leaf.map(|(config, _)| Arc::clone(config)))
    }

    fn sign(&self, host: Host) -> Result<Arc<ServerConfigs>, Detail> {
        if !self.authority.covers(&host) {
            return Err(Detail::CaNameConstraints);
        }
        let config = self.build_config(&host).map_err(|_| Detail::CaSigningFailed)?;
        let mut leaves = self.leaves.lock();
        if leaves.len() >= MAX_LEAVES {
            leaves.retain(|_, _| fastrand::bool());
        }
        leaves.insert(host, (Arc::clone(&config), SystemTime::now()));
        Ok(config)
    }

    fn build_config(&self, host: &Host) -> anyhow::Result<Arc<ServerConfigs>> {
        let (pair, key) = &self.key;
        // Chromium's flag for a trusted key looks for the CA in the chain.
        let chain = [&[self.authority.sign(host, pair)?], &self.authority.chain[..]].concat();
        let certified = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, Arc::clone(key))));
        let configs = ServerConfigs::new(&[HTTP_2, HTTP_1, b"http/1.0"], |builder| {
            builder.with_no_client_auth().with_cert_resolver(certified.clone())
        });
        Ok(Arc::new(configs?))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use rustls::pki_types::pem::PemObject;

    use super::*;

    fn cache() -> LeafCache {
        let [certificate, key] = CertificateAuthority::generate(&[]).unwrap();
        let chain = vec![PemObject::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PemObject::from_pem_slice(key.as_bytes()).unwrap();
        LeafCache::fixed(CertificateAuthority::new(chain, key).unwrap()).unwrap()
    }

    async fn config(cache: &LeafCache, host: &str, agent: &str) -> Arc<ServerConfigs> {
        cache.server_config(&Host::parse(host).unwrap(), &agent.into()).await.unwrap()
    }

    #[tokio::test]
    async fn a_signing_delays_only_the_new_hosts_of_the_same_agent() {
        let cache = cache();
        config(&cache, "known.test", "busy").await;
        let signing = cache.queue_of(&"busy".into()).lock_owned().await;
        let mut waiting = Box::pin(config(&cache, "new.test", "busy"));
        assert!(waiting.as_mut().now_or_never().is_none());

        assert!(config(&cache, "known.test", "busy").now_or_never().is_some());
        let for_neighbour = config(&cache, "new.test", "neighbour").await;
        drop(signing);
        assert!(Arc::ptr_eq(&waiting.await, &for_neighbour));
    }

    #[tokio::test]
    async fn many_connections_to_a_new_host_cost_one_signature() {
        let cache = cache();
        let configs = join_all((0..20).map(|_| config(&cache, "new.test", "a"))).await;
        assert!(configs.iter().all(|config| Arc::ptr_eq(config, &configs[0])));
    }

    #[tokio::test]
    async fn new_hosts_and_agents_do_not_make_the_cache_grow_without_bound() {
        let cache = cache();
        for number in 0..=MAX_LEAVES {
            config(&cache, &format!("h{number}.test"), &number.to_string()).await;
        }
        assert!(cache.signer().await.unwrap().leaves.lock().len() <= MAX_LEAVES);
        assert_eq!(cache.queues.lock().len(), 1);
    }
}
