//! Detecting what a new client speaks: the HTTP proxy protocol or SOCKS5, either of which may be
//! inside TLS, or the protocol of its origin, if the client does not know of the proxy.
//! `egret run --proxy` begins with a handshake of its own, after which detection starts again.

use std::net::Ipv6Addr;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::{attach, socks, tls};
use crate::audit::Via;
use crate::limits::cost;
use crate::policy::{Denial, Detail, Protocol, Target};
use crate::protocol::request_line::RequestLineParser;
use crate::protocol::tls_hello::{ClientHelloParser, may_be_tls};
use crate::proxy::authz::{Authorizer, ProxyRequest};
use crate::proxy::conn::{ConnectionEvent, ConnectionInfo, ListenerMode, Teardown, read_some};
use crate::proxy::exchange::Downstream;
use crate::tls::MaybeTls;

/// A client that is silent for this long is waiting for its server to speak first, as with MySQL.
const SILENCE: Duration = Duration::from_millis(250);

/// The `Bytes` were read during detection, and the next stage has yet to consume them.
pub(super) enum Detected {
    Http(Bytes),
    Tunnel(Box<ProxyRequest>, Bytes),
    /// The stream now carries this connection from a jail.
    Attached(Box<ConnectionInfo>),
    Ended(Teardown),
}

pub(super) async fn detect(
    authorizer: &Authorizer,
    downstream: &Downstream,
    stream: &mut MaybeTls,
) -> Detected {
    let Downstream { connection, lifecycle, .. } = downstream;
    let tunnel = |request, bytes: Vec<u8>| {
        lifecycle.apply(ConnectionEvent::RequestReceived);
        Detected::Tunnel(Box::new(request), bytes.into())
    };
    let mut bytes = Vec::new();
    let to_target = |target: &Target| ProxyRequest::implicit_tunnel(Via::Port, Ok(target.clone()));
    let first_read = match &connection.mode {
        ListenerMode::To(target) => return tunnel(to_target(target), bytes),
        ListenerMode::ByNameOr(target) => {
            match timeout(SILENCE, read_some(stream, &mut bytes)).await {
                Ok(read) if bytes.is_empty() || may_name_host(&bytes) => read,
                _ => return tunnel(to_target(target), bytes),
            }
        }
        _ => read_some(stream, &mut bytes).await,
    };
    if first_read.unwrap_or(0) == 0 {
        return Detected::Ended(Teardown::Drop);
    }
    if connection.mode == ListenerMode::SecureProxy {
        let hello = std::mem::take(&mut bytes).into();
        if let Err(refusal) =
            Box::pin(tls::accept(&authorizer.control, downstream, stream, hello)).await
        {
            let response = authorizer.refuse_unparsed(downstream, None, &refusal).await;
            return Detected::Ended(Teardown::SendAndClose(response.to_bytes()));
        }
        if read_some(stream, &mut bytes).await.unwrap_or(0) == 0 {
            return Detected::Ended(Teardown::Drop);
        }
    }

    match connection.mode.origin_port() {
        Some(port) if may_be_tls(&bytes) != Some(false) => {
            lifecycle.apply(ConnectionEvent::HeadStarted);
            let protocol = Box::pin(read_client_hello(downstream, stream, &mut bytes)).await;
            let target = match (protocol, &connection.mode) {
                (Protocol::Tls(Some(name)), _) => Ok(Target::new(name, port)),
                (_, ListenerMode::ByNameOr(target)) => return tunnel(to_target(target), bytes),
                _ => Err(Denial::bad_request(Detail::MissingSni)),
            };
            tunnel(ProxyRequest::implicit_tunnel(Via::Sni, target), bytes)
        }
        Some(_) => Detected::Http(bytes.into()),
        _ if bytes.starts_with(&[crate::protocol::socks::VERSION]) => {
            lifecycle.apply(ConnectionEvent::HeadStarted);
            let request = socks::handshake(authorizer, &connection.peer, stream, &mut bytes);
            tunnel(Box::pin(request).await, bytes)
        }
        _ if attach::is_handshake(&connection.peer, &bytes) => {
            let _memory = downstream.reserve(u16::MAX.into());
            match Box::pin(attach::accept(authorizer, downstream, stream, &bytes)).await {
                Ok(attached) => Detected::Attached(Box::new(attached)),
                Err(teardown) => Detected::Ended(teardown),
            }
        }
        _ => {
            bracket_ipv6_target(&mut bytes);
            Detected::Http(bytes.into())
        }
    }
}

/// Whether a client's first bytes are TLS or HTTP. A wrong `false` is harmless, because the protocol in a
/// tunnel is checked too.
fn may_name_host(bytes: &[u8]) -> bool {
    may_be_tls(bytes) != Some(false)
        || RequestLineParser::default().parse(bytes) == Some(Protocol::Http)
}

/// Reads into `bytes` until they hold a whole ClientHello, or until that is impossible.
async fn read_client_hello(
    downstream: &Downstream,
    stream: &mut MaybeTls,
    bytes: &mut Vec<u8>,
) -> Protocol {
    let mut parser = ClientHelloParser::default();
    loop {
        if let Some(protocol) = parser.parse(bytes) {
            return protocol;
        }
        let has_room = downstream.lifecycle.memory.fit_head(cost::head_bytes(bytes.len())).is_ok();
        if !has_room || read_some(stream, bytes).await.unwrap_or(0) == 0 {
            return Protocol::UnreadableTls;
        }
    }
}

/// httpx sends `CONNECT ::1:443`, which hyper would not parse. The port is after the last colon.
fn bracket_ipv6_target(bytes: &mut Vec<u8>) {
    const METHOD: &[u8] = b"CONNECT ";
    let host_length = bytes.strip_prefix(METHOD).and_then(|rest| {
        let target = str::from_utf8(rest.split(|&byte| byte == b' ').next()?).ok()?;
        let (host, _) = target.rsplit_once(':')?;
        host.parse::<Ipv6Addr>().ok().map(|_| host.len())
    });
    if let Some(length) = host_length {
        bytes.insert(METHOD.len() + length, b']');
        bytes.insert(METHOD.len(), b'[');
    }
}
