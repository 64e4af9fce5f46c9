//! `proxy.api`: the listener for the API and the console.

use std::net::SocketAddr;

use super::proxy_tls::TlsListenerConfig;
use crate::config::syntax::address::parse_listen_address;
use crate::config::syntax::document::Node;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ApiConfig {
    pub listen: SocketAddr,
    pub tls: Option<TlsListenerConfig>,
}

impl ApiConfig {
    pub(in crate::config) fn read(node: Node<'_>) -> Option<Self> {
        let listen = node.get("listen").unwrap_or(node).parse(parse_listen_address)?;
        let tls = match (node.get("cert"), node.get("key")) {
            (Some(certificate), Some(key)) => Some(TlsListenerConfig {
                listen: vec![listen],
                certificate: certificate.path()?,
                key: key.path()?,
                client_roots: None,
                requires_certificate: false,
            }),
            (None, None) if listen.ip().to_canonical().is_loopback() => None,
            (None, None) => {
                node.error("off loopback, the API needs TLS: write { listen, cert, key }");
                return None;
            }
            _ => {
                node.error("set both cert and key");
                return None;
            }
        };
        Some(Self { listen, tls })
    }
}
