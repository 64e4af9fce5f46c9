//! What is known of a client connection from the moment that it is accepted.

use std::net::SocketAddr;

use http::HeaderValue;
use tokio::sync::mpsc;

use crate::identity::Peer;
use crate::policy::{Scheme, Target};

/// All the streams of an HTTP/2 connection share one of these.
pub(crate) struct ConnectionInfo {
    pub peer: Peer,
    /// The client's address, formatted once for all of its records.
    pub client: Box<str>,
    /// The address that the client connected to.
    pub local: SocketAddr,
    pub mode: ListenerMode,
    /// On an attached connection, takes a line about each refusal to the launcher's terminal.
    pub denials: Option<mpsc::Sender<String>>,
    /// The requests arrive in this tunnel.
    pub refused_tunnel: Option<Box<RefusedTunnel>>,
}

/// A tunnel that was refused, and that ends at the proxy.
pub(crate) struct RefusedTunnel {
    pub target: Target,
    pub scheme: Scheme,
    /// The value of `Proxy-Authorization` with which the tunnel was asked for.
    pub authorization: Option<HeaderValue>,
}

/// What the clients of a listener speak.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ListenerMode {
    /// The HTTP proxy protocol, or SOCKS5.
    Proxy,
    /// The HTTP proxy protocol or SOCKS5, inside TLS.
    SecureProxy,
    /// TLS or HTTP that was meant for an origin. The SNI or `Host` gives the host, and the
    /// port is this one, to which the client connected.
    ByName(u16),
    /// Like `ByName`, except that a client that names no host goes to this target.
    ByNameOr(Target),
    /// Any protocol, to this one target.
    To(Target),
}

impl ListenerMode {
    /// The origin's port, if clients name their origin by SNI or `Host`.
    pub(crate) fn origin_port(&self) -> Option<u16> {
        match self {
            Self::ByName(port) => Some(*port),
            Self::ByNameOr(target) => Some(target.port()),
            Self::Proxy | Self::SecureProxy | Self::To(_) => None,
        }
    }
}

impl ConnectionInfo {
    pub(crate) fn new(peer: Peer, local: SocketAddr, mode: ListenerMode) -> Self {
        Self {
            client: peer.client.to_string().into(),
            peer,
            local,
            mode,
            denials: None,
            refused_tunnel: None,
        }
    }
}
