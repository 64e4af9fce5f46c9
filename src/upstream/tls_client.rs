//! TLS to an origin, whose certificate is always verified.

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::sync::OnceCell;

use super::alpn::Alpn;
use super::error::{UpstreamError, UpstreamErrorKind};
use crate::policy::Host;
use crate::sys::cert_verifier::CertVerifier;
use crate::sys::pki;
use crate::sys::pki::{HTTP_1, HTTP_2};
use crate::tls::MaybeTls;

/// Trusts the system's roots and `proxy.upstreamCaFile`. Few processes need the roots, so they are
/// loaded at the first handshake.
pub(crate) struct TlsClient {
    extra_roots: Vec<CertificateDer<'static>>,
    /// One config for each [`Alpn`].
    configs: OnceCell<[Arc<ClientConfig>; 2]>,
}

impl TlsClient {
    pub(crate) fn new(extra_roots: Vec<CertificateDer<'static>>) -> Self {
        Self { extra_roots, configs: OnceCell::new() }
    }

    pub(crate) async fn handshake(
        &self,
        transport: &mut MaybeTls,
        host: &Host,
        alpn: Alpn,
    ) -> Result<(), UpstreamError> {
        let name = ServerName::try_from(host.to_string())
            .map_err(|error| UpstreamErrorKind::Tls.caused_by(error))?;
        let config = &self.configs.get_or_try_init(|| self.load()).await?[alpn as usize];
        transport.connect(Arc::clone(config), name).await.map_err(|error| {
            let kind = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(fault)) => {
                    UpstreamErrorKind::Certificate(fault.into())
                }
                _ => UpstreamErrorKind::Tls,
            };
            kind.caused_by(error)
        })
    }

    async fn load(&self) -> Result<[Arc<ClientConfig>; 2], UpstreamError> {
        let extra_roots = self.extra_roots.clone();
        let loading = tokio::task::spawn_blocking(|| CertVerifier::new(pki::bundle(extra_roots)));
        let verifier = loading.await.map_err(|error| UpstreamErrorKind::Tls.caused_by(error))?;
        let mut config = ClientConfig::builder_with_provider(pki::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| UpstreamErrorKind::Tls.caused_by(error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        // One agent must not resume a session that another began.
        config.resumption = rustls::client::Resumption::disabled();
        Ok([&[HTTP_1][..], &[HTTP_2, HTTP_1]].map(|protocols| {
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Arc::new(config.clone())
        }))
    }
}
