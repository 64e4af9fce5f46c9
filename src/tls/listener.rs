//! TLS between a client and the proxy itself.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_parser::prelude::GeneralName;

use super::ServerConfigs;
use crate::config::TlsListenerConfig;
use crate::sys::digest::Digest;
use crate::sys::files::WatchedFiles;
use crate::sys::pki::{HTTP_1, provider, read_certificates, read_key, root_store};

pub(crate) struct ListenerTls {
    pub configs: ServerConfigs,
    verifier: Arc<dyn ClientCertVerifier>,
    /// A digest of the root certificates that the verifier trusts.
    roots: Digest,
    has_constraints: bool,
}

/// A certificate for which a client has proved that it holds the private key.
#[derive(Debug)]
pub(crate) struct ClientCertificate {
    /// The certificate's DNS names and URIs, or its common name if it has neither.
    pub names: Vec<Arc<str>>,
    pub expires: Timestamp,
    chain: Vec<CertificateDer<'static>>,
    verified_by: Digest,
}

impl ListenerTls {
    pub(crate) fn read(
        settings: &TlsListenerConfig,
        sources: &mut WatchedFiles,
    ) -> anyhow::Result<Self> {
        // Every file is read before any error is returned, so that every file is watched.
        let chain = read_certificates(&settings.certificate, sources);
        let key = read_key(&settings.key, sources);
        let roots = settings.client_roots.as_ref().map(|path| read_certificates(path, sources));
        let roots = roots.transpose()?.unwrap_or_default();
        let verifier = if roots.is_empty() {
            WebPkiClientVerifier::no_client_auth()
        } else {
            let store = root_store(roots.clone());
            let builder = WebPkiClientVerifier::builder_with_provider(store.into(), provider());
            if settings.requires_certificate { builder } else { builder.allow_unauthenticated() }
                .build()
                .context("clientCa cannot be used")?
        };
        let (certificate, key_file) = (settings.certificate.display(), settings.key.display());
        let certified = CertifiedKey::from_der(chain?, key?, &provider())
            .map_err(|error| anyhow!("{key_file} and {certificate} do not go together: {error}"))?;
        let certified = Arc::new(SingleCertAndKey::from(certified));
        let configs = ServerConfigs::new(&[HTTP_1, b"http/1.0"], |builder| {
            builder
                .with_client_cert_verifier(verifier.clone())
                .with_cert_resolver(certified.clone())
        })?;
        let has_constraints = roots.iter().any(has_constraints);
        let roots = Digest::of(&roots.iter().map(|root| &root[..]).collect::<Vec<_>>());
        Ok(Self { configs, verifier, roots, has_constraints })
    }

    /// Reads the chain of a client with which this listener's handshake has succeeded.
    pub(crate) fn parse_client(
        &self,
        chain: &[CertificateDer<'static>],
    ) -> Option<ClientCertificate> {
        let leaf = x509_parser::parse_x509_certificate(chain.first()?).ok()?.1;
        // Name constraints on DNS names do not restrict URIs or common names.
        let is_unconstrained = !self.has_constraints && !chain.iter().any(has_constraints);
        let alt_names = leaf.subject_alternative_name().ok()?;
        let alt_names = alt_names.iter().flat_map(|found| &found.value.general_names);
        let mut names: Vec<_> = alt_names
            .filter_map(|name| match name {
                GeneralName::DNSName(name) if !name.contains(':') => Some(Arc::from(*name)),
                GeneralName::URI(name) if name.contains(':') && is_unconstrained => {
                    Some(Arc::from(*name))
                }
                _ => None,
            })
            .collect();
        if names.is_empty() && is_unconstrained {
            names.extend(leaf.subject().iter_common_name().flat_map(|n| n.as_str().map(Arc::from)));
        }
        let expires = Timestamp::from_second(leaf.validity().not_after.timestamp()).ok()?;
        Some(ClientCertificate { names, expires, chain: chain.into(), verified_by: self.roots })
    }

    /// Whether a certificate that was accepted earlier, possibly before a reload, is still trusted.
    pub(crate) fn trusts(&self, certificate: &ClientCertificate) -> bool {
        certificate.verified_by == self.roots
            || self.verifier.offer_client_auth()
                && certificate.chain.split_first().is_some_and(|(leaf, intermediates)| {
                    self.verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).is_ok()
                })
    }
}

fn has_constraints(certificate: &CertificateDer<'_>) -> bool {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    !parsed.is_ok_and(|(_, parsed)| parsed.name_constraints().is_ok_and(|found| found.is_none()))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, GeneralSubtree, KeyPair, NameConstraints, SanType};

    use super::*;

    fn certificate(change: impl FnOnce(&mut CertificateParams)) -> CertificateDer<'static> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "common.test");
        change(&mut params);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    #[test]
    fn under_name_constraints_only_the_names_that_they_bind_count() {
        let resolver = Arc::new(rustls::server::ResolvesServerCertUsingSni::new());
        let configs = ServerConfigs::new(&[], |builder| {
            builder.with_no_client_auth().with_cert_resolver(resolver.clone())
        });
        let listener = ListenerTls {
            configs: configs.unwrap(),
            verifier: WebPkiClientVerifier::no_client_auth(),
            roots: Digest::of(&[]),
            has_constraints: false,
        };
        let constrained = certificate(|issuer| {
            let permitted_subtrees = vec![GeneralSubtree::DnsName("dev.test".into())];
            issuer.name_constraints =
                Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        });
        let uri = |text: &str| SanType::URI(text.try_into().unwrap());
        let named = vec![
            SanType::DnsName("a.dev.test".try_into().unwrap()),
            uri("spiffe://a"),
            uri("b.test"),
        ];
        for (names, free, bound) in
            [(named, "a.dev.test spiffe://a", "a.dev.test"), (Vec::new(), "common.test", "")]
        {
            let leaf = certificate(|leaf| leaf.subject_alt_names = names);
            let names = |chain: &[_]| listener.parse_client(chain).unwrap().names.join(" ");
            assert_eq!(names(std::slice::from_ref(&leaf)), free);
            assert_eq!(names(&[leaf, constrained.clone()]), bound);
        }
    }
}
