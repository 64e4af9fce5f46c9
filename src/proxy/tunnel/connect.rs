//! The stages of a tunnel, from its request to its end.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use tokio::io::AsyncWriteExt;

use super::intercept::intercept;
use super::refused::BlockPage;
use super::relay::{PipePool, Relay, finish_relay};
use super::sniff::{Sniffed, sniff};
use crate::audit::{Outcome, Via};
use crate::limits::cost;
use crate::policy::Protocol;
use crate::protocol::socks;
use crate::proxy::authz::{Credentials, ProxyRequest};
use crate::proxy::conn::{ConnectionEvent, HALF_CLOSE_MS, Teardown};
use crate::proxy::exchange::{Downstream, Exchange, Interrupted, Meter, Registry};
use crate::proxy::http::h1::{self, NextStage};
use crate::proxy::http::{BodyFilters, Handler, UpstreamHttp, WebSocket, h2};
use crate::proxy::reject::{ErrorResponse, TLS_ACCESS_DENIED};
use crate::sys::clock::monotonic_ms;
use crate::tls::{LeafCache, MaybeTls};
use crate::upstream::{ParentMode, UpstreamConn, UpstreamErrorKind, UpstreamSocket};

const HTTP_ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";
const SOCKS_ESTABLISHED: &[u8] = &socks::Reply::Succeeded.to_bytes();

pub(crate) struct TunnelService {
    pub handler: Arc<Handler>,
    pub leaf_cache: Arc<LeafCache>,
    pub registry: Arc<Registry>,
    pub pipes: PipePool,
}

/// How far a tunnel came before any byte was relayed.
#[allow(clippy::large_enum_variant, reason = "a box would add to the memory of every tunnel")]
enum TunnelSetup<'a> {
    PassThrough(Arc<Exchange>, Relay<'a>),
    Ended(Teardown),
}

impl TunnelService {
    pub(crate) async fn serve(
        &self,
        downstream: &Downstream,
        client: &mut MaybeTls,
        request: Box<ProxyRequest>,
        read_ahead: Bytes,
    ) -> Result<Teardown, Interrupted> {
        // This is boxed, so that an idle tunnel holds no memory for the stages that it has passed.
        let mut setup = Box::pin(self.set_up(downstream, client, request, read_ahead)).await?;
        match setup {
            TunnelSetup::PassThrough(ref tunnel, ref mut relay) => {
                Ok(finish_relay(tunnel, relay.run().await))
            }
            TunnelSetup::Ended(teardown) => Ok(teardown),
        }
    }

    /// Authorizes a tunnel and detects its protocol. A tunnel whose requests are read is served to its end.
    async fn set_up<'a>(
        &'a self,
        downstream: &Downstream,
        client: &'a mut MaybeTls,
        request: Box<ProxyRequest>,
        read_ahead: Bytes,
    ) -> Result<TunnelSetup<'a>, Interrupted> {
        let via = request.info.via;
        let authorization = match &request.credentials {
            Credentials::Header(header) => header.clone(),
            Credentials::Conflicting | Credentials::Tunnel(_) => None,
        };
        let connected = tokio::select! {
            biased;
            connected = Box::pin(self.authorize_and_connect(downstream, request)) => connected,
            true = has_client_left(client) => return Ok(TunnelSetup::Ended(Teardown::Drop)),
        };
        let (tunnel, origin) = match connected {
            Ok(connected) => connected,
            Err(response) => {
                let refusing =
                    self.refuse(downstream, client, via, authorization, response, read_ahead);
                return Box::pin(refusing).await.map(TunnelSetup::Ended);
            }
        };
        // The header may keep a whole read buffer alive.
        drop(authorization);
        if let Via::Connect | Via::Socks5 = via {
            tunnel.set_status(StatusCode::OK);
        }
        if establish(downstream, client, via).await.is_err() {
            return Ok(TunnelSetup::Ended(Teardown::Drop));
        }
        let Some(origin) = origin else {
            let serving = self.serve_plain(downstream, &tunnel, client, None, read_ahead);
            return Box::pin(serving).await.map(TunnelSetup::Ended);
        };

        tunnel.set_upstream(&origin.reset_handle);
        let no_filters = BodyFilters::default();
        let mut relay = Relay::new(Meter::new(&tunnel), &self.pipes, client, origin, no_filters);
        let sniffed = sniff(&tunnel, &mut relay, read_ahead.into()).await;
        Ok(TunnelSetup::Ended(match sniffed {
            Sniffed::PassThrough => return Ok(TunnelSetup::PassThrough(tunnel, relay)),
            Sniffed::Http(first_bytes) => {
                let (client, origin) = relay.into_ends();
                Box::pin(self.serve_plain(downstream, &tunnel, client, origin, first_bytes)).await?
            }
            Sniffed::Intercept(hello) => {
                let (client, origin) = relay.into_ends();
                Box::pin(self.serve_intercepted(downstream, &tunnel, client, origin, hello)).await?
            }
            Sniffed::Ended(teardown) => teardown,
        }))
    }

    /// Tells the client why it gets no tunnel to the origin.
    async fn refuse(
        &self,
        downstream: &Downstream,
        client: &mut MaybeTls,
        via: Via,
        authorization: Option<HeaderValue>,
        response: Box<ErrorResponse>,
        read_ahead: Bytes,
    ) -> Result<Teardown, Interrupted> {
        let page = BlockPage::prepare(
            &self.handler,
            &self.leaf_cache,
            downstream,
            authorization,
            &response,
        );
        let Some(page) = page.await else {
            let reply =
                if via == Via::Sni { TLS_ACCESS_DENIED.into() } else { response.to_bytes() };
            return Ok(Teardown::SendAndClose(reply));
        };
        if establish(downstream, client, via).await.is_err() {
            return Ok(Teardown::Drop);
        }
        let next_stage = page.serve(&self.handler, downstream, client, read_ahead.into()).await?;
        Ok(self.finish_http1(client, next_stage).await)
    }

    /// Relays a connection that was upgraded to a WebSocket.
    pub(crate) async fn serve_websocket(
        &self,
        client: &mut MaybeTls,
        websocket: Box<WebSocket>,
        from_client: Bytes,
    ) -> Teardown {
        let WebSocket { exchange, origin, read_ahead: from_origin, filters } = *websocket;
        exchange.lifecycle.apply(ConnectionEvent::RelayStarted);
        let mut relay = Relay::new(Meter::new(&exchange), &self.pipes, client, origin, filters);
        let result = match relay.queue_up(from_client).and(relay.queue_down(from_origin)) {
            Ok(()) => relay.run().await,
            failed => failed,
        };
        finish_relay(&exchange, result)
    }

    /// There is no socket if the target is the agent API, or if the tunnel carries plain HTTP that
    /// a parent proxy accepts only request by request.
    async fn authorize_and_connect(
        &self,
        downstream: &Downstream,
        request: Box<ProxyRequest>,
    ) -> Result<(Arc<Exchange>, Option<UpstreamSocket>), Box<ErrorResponse>> {
        let authorized = self.handler.authorizer.authorize(downstream, *request, None).await?;
        if authorized.exchange.is_for_agent_api() {
            return Ok((authorized.exchange, None));
        }
        let connected = self.handler.forwarder.connect(&authorized, ParentMode::Tunnel).await;
        let tunnel = authorized.exchange;
        match connected {
            Ok(origin) => Ok((tunnel, Some(origin))),
            Err(error)
                if error.kind == UpstreamErrorKind::ParentProxyRefused
                    && tunnel.target().port() == 80
                    && tunnel.authorize_protocol(Protocol::Http).is_ok() =>
            {
                Ok((tunnel, None))
            }
            Err(error) => Err(tunnel.fail(&error)),
        }
    }

    async fn serve_plain(
        &self,
        downstream: &Downstream,
        tunnel: &Arc<Exchange>,
        client: &mut MaybeTls,
        origin: Option<UpstreamSocket>,
        read_ahead: Bytes,
    ) -> Result<Teardown, Interrupted> {
        // The tunnel's own connection to the origin is counted with the tunnel.
        let _memory = downstream.reserve(cost::HTTP1);
        let upstream = match origin {
            Some(origin) => UpstreamConn::handshake(origin, &tunnel.caller()).await.ok(),
            None => None,
        };
        self.serve_http1(downstream, tunnel, client, upstream, read_ahead).await
    }

    async fn serve_intercepted(
        &self,
        downstream: &Downstream,
        tunnel: &Arc<Exchange>,
        client: &mut MaybeTls,
        origin: Option<UpstreamSocket>,
        hello: Bytes,
    ) -> Result<Teardown, Interrupted> {
        // This is for TLS on both sides, and for the tunnel's own connection to the origin.
        let _memory = downstream.reserve(2 * cost::TLS + cost::HTTP1);
        let Handler { authorizer, forwarder, .. } = &*self.handler;
        let (leaf_cache, tls) = (&self.leaf_cache, &forwarder.connector.tls);
        let handshakes =
            intercept(leaf_cache, tls, &authorizer.recorder, tunnel, client, origin, hello);
        let upstream = match handshakes.await {
            Ok(upstream) => upstream,
            Err(teardown) => return Ok(teardown),
        };
        if client.speaks_http2() {
            let _pooled = forwarder.pool_for_tunnel(tunnel, upstream);
            Ok(Box::pin(h2::serve(&self.handler, &self.registry, downstream, tunnel, client)).await)
        } else {
            Box::pin(self.serve_http1(downstream, tunnel, client, upstream, Bytes::new())).await
        }
    }

    async fn serve_http1(
        &self,
        downstream: &Downstream,
        tunnel: &Arc<Exchange>,
        client: &mut MaybeTls,
        upstream: Option<UpstreamHttp>,
        read_ahead: Bytes,
    ) -> Result<Teardown, Interrupted> {
        let _pooled = self.handler.forwarder.pool_for_tunnel(tunnel, upstream);
        downstream.lifecycle.apply(ConnectionEvent::Http1Started);
        let next_stage =
            h1::serve(&self.handler, downstream, client, read_ahead, Some(tunnel)).await?;
        let teardown = self.finish_http1(client, next_stage).await;
        tunnel.set_outcome(Outcome::Completed);
        Ok(teardown)
    }

    async fn finish_http1(&self, client: &mut MaybeTls, next_stage: NextStage) -> Teardown {
        match next_stage {
            NextStage::WebSocket(websocket, read_ahead) => {
                Box::pin(self.serve_websocket(client, websocket, read_ahead)).await
            }
            // Inside a tunnel, a CONNECT is refused like any other request, and is never an upgrade.
            NextStage::Tunnel(..) => Teardown::Reset,
            NextStage::Close(teardown) => teardown,
        }
    }
}

/// Tells a client that asked for the tunnel that it is open.
async fn establish(
    downstream: &Downstream,
    client: &mut MaybeTls,
    via: Via,
) -> std::io::Result<()> {
    downstream.lifecycle.apply(ConnectionEvent::RelayStarted);
    let reply = match via {
        Via::Connect => HTTP_ESTABLISHED,
        Via::Socks5 => SOCKS_ESTABLISHED,
        _ => return Ok(()),
    };
    client.write_all(reply).await?;
    client.flush().await
}

/// Waits until the client sends more or closes its side. A close that comes with the request is
/// only a half-close.
async fn has_client_left(client: &mut MaybeTls) -> bool {
    let requested_ms = monotonic_ms();
    match poll_fn(|cx| client.poll_is_eof(cx)).await {
        Ok(is_eof) => is_eof && monotonic_ms() > requested_ms + HALF_CLOSE_MS,
        Err(_) => true,
    }
}
