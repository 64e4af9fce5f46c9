//! The PROXY protocol, with which a load balancer names the client of a connection.

use std::net::SocketAddr;

use ppp::{HeaderResult, v1, v2};
use tokio::io::AsyncReadExt;

use super::bind::canonical;
use crate::identity::Peer;
use crate::policy::Detail;
use crate::proxy::authz::Authorizer;
use crate::proxy::conn::{ConnectionInfo, Teardown};
use crate::proxy::exchange::Downstream;
use crate::proxy::reject::Refusal;
use crate::tls::MaybeTls;

const MAX_V1: usize = 107;

/// The fixed part of version 2, which ends with the length of the rest.
const V2_START: usize = 16;
const MAX_V2: usize = 4096;

/// Reads the header, and returns the description of the client's own connection. The specification forbids
/// guessing whether a header is there, because a client could then send its own.
pub(super) async fn accept(
    authorizer: &Authorizer,
    downstream: &Downstream,
    stream: &mut MaybeTls,
) -> Result<ConnectionInfo, Teardown> {
    let first = stream.read_u8().await.or(Err(Teardown::Drop))?;
    let ConnectionInfo { peer, local, mode, .. } = &*downstream.connection;
    let header = read_header(first, stream).await;
    let Some(client) = header.and_then(|header| client_in(&header, peer.client)) else {
        let refusal = Refusal::bad_request(Detail::InvalidProxyHeader);
        let response = authorizer.refuse_unparsed(downstream, None, &refusal).await;
        return Err(Teardown::SendAndClose(response.to_bytes()));
    };
    let peer = Peer { client: canonical(client), ..peer.clone() };
    Ok(ConnectionInfo::new(peer, *local, mode.clone()))
}

/// Reads no byte past the header, because those belong to the next stage.
async fn read_header(first: u8, stream: &mut MaybeTls) -> Option<Vec<u8>> {
    let mut header = vec![first];
    if first == b'\r' {
        header.resize(V2_START, 0);
        stream.read_exact(&mut header[1..]).await.ok()?;
        let length = V2_START + usize::from(u16::from_be_bytes(*header.last_chunk()?));
        header.resize(Some(length).filter(|length| *length <= MAX_V2)?, 0);
        stream.read_exact(&mut header[V2_START..]).await.ok()?;
        return Some(header);
    }
    while first == b'P' && header.len() < MAX_V1 && !header.ends_with(b"\n") {
        header.push(stream.read_u8().await.ok()?);
    }
    Some(header)
}

/// A header that names no client, as in a health check, leaves the connection the balancer's own.
fn client_in(header: &[u8], balancer: SocketAddr) -> Option<SocketAddr> {
    Some(match HeaderResult::parse(header) {
        HeaderResult::V1(header) => match header.ok()?.addresses {
            v1::Addresses::Tcp4(own) => (own.source_address, own.source_port).into(),
            v1::Addresses::Tcp6(own) => (own.source_address, own.source_port).into(),
            v1::Addresses::Unknown => balancer,
        },
        HeaderResult::V2(header) => match header.ok().map(|own| (own.command, own.addresses))? {
            (v2::Command::Proxy, v2::Addresses::IPv4(own)) => {
                (own.source_address, own.source_port).into()
            }
            (v2::Command::Proxy, v2::Addresses::IPv6(own)) => {
                (own.source_address, own.source_port).into()
            }
            _ => balancer,
        },
    })
}
