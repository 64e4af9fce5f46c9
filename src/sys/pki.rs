//! Shared TLS utilities: the single crypto provider, and certificate and key files.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::aws_lc_rs::kx_group::{
    MLKEM768, MLKEM1024, SECP256R1, SECP256R1MLKEM768, SECP384R1, SECP384R1MLKEM1024, X25519,
    X25519MLKEM768,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::files::WatchedFiles;

pub(crate) const HTTP_1: &[u8] = b"http/1.1";
pub(crate) const HTTP_2: &[u8] = b"h2";

/// As a client, this offers the post-quantum key exchanges first, and P-384, which is slow, last.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let post_quantum =
            [X25519MLKEM768, SECP256R1MLKEM768, SECP384R1MLKEM1024, MLKEM768, MLKEM1024];
        let kx_groups = [&post_quantum[..], &[X25519, SECP256R1, SECP384R1]].concat();
        Arc::new(CryptoProvider { kx_groups, ..default_provider() })
    });
    Arc::clone(&PROVIDER)
}

pub(crate) fn read_certificates(
    path: &Path,
    watched_files: &mut WatchedFiles,
) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read(path, watched_files)?.as_bytes()).collect();
    let is_usable = |der: &CertificateDer<'_>| x509_parser::parse_x509_certificate(der).is_ok();
    found
        .ok()
        .filter(|found| !found.is_empty() && found.iter().all(is_usable))
        .ok_or_else(|| anyhow!("{} is not a valid PEM certificate file", path.display()))
}

pub(crate) fn read_key(
    path: &Path,
    watched_files: &mut WatchedFiles,
) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(read(path, watched_files)?.as_bytes()).map_err(|_| {
        anyhow!("{} does not hold a private key in PEM, without a passphrase", path.display())
    })
}

fn read(path: &Path, watched_files: &mut WatchedFiles) -> anyhow::Result<String> {
    watched_files.read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn to_pem(certificates: &[CertificateDer<'_>]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let block = |der: &CertificateDer<'_>| pem::Pem::new("CERTIFICATE", der.to_vec());
    certificates.iter().map(|der| pem::encode_config(&block(der), config)).collect()
}

/// The system's root certificates followed by `others`, without duplicates.
pub(crate) fn bundle(
    others: impl IntoIterator<Item = CertificateDer<'static>>,
) -> Vec<CertificateDer<'static>> {
    let mut seen = foldhash::HashSet::default();
    let all = rustls_native_certs::load_native_certs().certs.into_iter().chain(others);
    all.filter(|der| seen.insert(der.to_vec())).collect()
}

/// Skips root certificates that rustls cannot parse, which some systems have.
pub(crate) fn root_store(roots: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots);
    store
}
