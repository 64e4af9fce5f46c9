//! `proxy.tls`: the listener for `https://` proxy URLs.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::config::syntax::address::read_addresses;
use crate::config::syntax::document::Node;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TlsListenerConfig {
    pub listen: Vec<SocketAddr>,
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The CAs that issue client certificates.
    pub client_roots: Option<PathBuf>,
    pub requires_certificate: bool,
}

impl TlsListenerConfig {
    pub(in crate::config) fn read(node: Node<'_>) -> Option<Self> {
        let client_roots = node.get("clientCa").and_then(Node::path);
        let required = node.get("requireClientCert").filter(|flag| flag.boolean() == Some(true));
        if let Some(flag) = required.filter(|_| client_roots.is_none()) {
            flag.error("set clientCa too");
        }
        Some(Self {
            listen: read_addresses(node.get("listen")?),
            certificate: node.get("cert")?.path()?,
            key: node.get("key")?.path()?,
            client_roots,
            requires_certificate: required.is_some(),
        })
    }
}
