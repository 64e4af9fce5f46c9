//! Following a client's choice of key exchange.
//!
//! A rustls server takes a post-quantum group if the client has one, and otherwise P-384, wherever the
//! client lists it. For a client that prefers X25519, that costs a second hello and a slower exchange.

use std::sync::{Arc, LazyLock};

use rustls::NamedGroup::{X25519, secp256r1, secp384r1};
use rustls::crypto::CryptoProvider;
use rustls::server::{ClientHello, NoServerSessionStorage};
use rustls::{ConfigBuilder, ServerConfig, WantsVerifier};

use crate::sys::pki::provider;

static WITHOUT_P384: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = Arc::unwrap_or_clone(provider());
    provider.kx_groups.retain(|group| group.name() != secp384r1);
    provider.into()
});

/// One server's configuration, with and without P-384.
#[derive(Clone)]
pub(crate) struct ServerConfigs {
    with_p384: Arc<ServerConfig>,
    without_p384: Arc<ServerConfig>,
}

impl ServerConfigs {
    /// No session is resumed, because that would skip the check of a client's certificate.
    pub(super) fn new(
        protocols: &[&[u8]],
        build: impl Fn(ConfigBuilder<ServerConfig, WantsVerifier>) -> ServerConfig,
    ) -> Result<Self, rustls::Error> {
        let with_provider = |provider| {
            let builder = ServerConfig::builder_with_provider(provider);
            let mut config = build(builder.with_safe_default_protocol_versions()?);
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok::<_, rustls::Error>(Arc::new(config))
        };
        let without_p384 = with_provider(Arc::clone(&WITHOUT_P384))?;
        Ok(Self { with_p384: with_provider(provider())?, without_p384 })
    }

    pub(crate) fn with_only_protocol(mut self, protocol: &[u8]) -> Self {
        for config in [&mut self.with_p384, &mut self.without_p384] {
            Arc::make_mut(config).alpn_protocols = vec![protocol.to_vec()];
        }
        self
    }

    pub(super) fn select(&self, hello: &ClientHello<'_>) -> Arc<ServerConfig> {
        let mut offered = hello.named_groups().unwrap_or_default().iter();
        match offered.find(|group| [X25519, secp256r1, secp384r1].contains(group)) {
            Some(X25519 | secp256r1) => Arc::clone(&self.without_p384),
            _ => Arc::clone(&self.with_p384),
        }
    }
}
