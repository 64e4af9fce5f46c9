//! Sending an allowed request to its origin, on a pooled or a new connection.

use std::sync::Arc;

use http::header::EXPECT;
use http::{Request, Response, Version, request};
use hyper::body::Body;

use super::headers::{self, ViaHeader};
use super::request_body::RequestBody;
use crate::flow_control::IncomingBody;
use crate::policy::Scheme;
use crate::proxy::authz::Authorized;
use crate::proxy::exchange::Exchange;
use crate::upstream::{
    Alpn, Connector, ParentMode, Pool, PoolKey, SendError, UpstreamConn, UpstreamError,
    UpstreamErrorKind, UpstreamSocket,
};

const MAX_ATTEMPTS: usize = 5;

/// Hyper keeps the buffers that a head needed, so an HTTP/1 connection is not reused after a head
/// that cost more than this.
const MAX_POOLED_HEAD_COST: u64 = 64 << 10;

pub(crate) type UpstreamHttp = UpstreamConn<RequestBody>;

pub(crate) struct Forwarder {
    pub connector: Arc<Connector>,
    pub pool: Arc<Pool<RequestBody>>,
    pub(super) via: ViaHeader,
}

/// An upstream connection that a request is using. Dropping it closes the connection.
pub(super) struct Checkout {
    pub conn: UpstreamHttp,
    key: PoolKey,
    /// `None` if the connection must not be reused.
    pool: Option<Arc<Pool<RequestBody>>>,
}

impl Checkout {
    pub(super) fn note_head(&mut self, memory_cost: u64) {
        self.pool.take_if(|_| memory_cost > MAX_POOLED_HEAD_COST);
    }

    pub(super) fn return_to_pool(self) {
        if let Some(pool) = self.pool {
            pool.put(self.key, self.conn);
        }
    }
}

/// A tunnel's entry in the pool, which is removed however the tunnel ends.
pub(crate) struct TunnelPoolEntry<'a> {
    pool: &'a Pool<RequestBody>,
    key: PoolKey,
}

impl Drop for TunnelPoolEntry<'_> {
    fn drop(&mut self) {
        self.pool.remove(&self.key);
    }
}

impl Forwarder {
    pub(crate) fn new(connector: Arc<Connector>, max_idle: u64) -> Self {
        Self { connector, pool: Arc::new(Pool::new(max_idle)), via: ViaHeader::random() }
    }

    /// Connects to the origin of a request or a tunnel.
    pub(crate) async fn connect(
        &self,
        authorized: &Authorized,
        mode: ParentMode,
    ) -> Result<UpstreamSocket, UpstreamError> {
        let via = || self.via.for_connect(authorized.exchange.request.received_via.as_deref());
        self.connector.connect(&authorized.destination, mode, via).await
    }

    /// Lets the requests in `tunnel` use the tunnel's own upstream connection while that lasts.
    pub(crate) fn pool_for_tunnel(
        &self,
        tunnel: &Exchange,
        conn: Option<UpstreamHttp>,
    ) -> TunnelPoolEntry<'_> {
        let (id, scheme) = (tunnel.request.id, tunnel.inner_scheme());
        let key = PoolKey { tunnel: Some(id), scheme, ..pool_key(tunnel) };
        if let Some(conn) = conn {
            self.pool.put(key.clone(), conn);
        }
        TunnelPoolEntry { pool: &self.pool, key }
    }

    /// Sends a request, and returns the head of its response.
    ///
    /// An origin may close a connection just as it is reused. The request is then retried, but only
    /// if it was not sent, or the origin says that it did nothing, or it is safe and has no body.
    pub(super) async fn send(
        &self,
        authorized: &Authorized,
        mut request: Request<RequestBody>,
        client_version: Version,
    ) -> Result<(Response<IncomingBody>, Checkout), UpstreamError> {
        let (key, mut alpn) = (pool_key(&authorized.exchange), alpn_for(&request));
        let mut may_reuse = true;
        for _ in 0..MAX_ATTEMPTS {
            let pooled = may_reuse.then(|| self.pool.take(&key, &authorized.destination, alpn));
            let (mut conn, is_reused) = match pooled.flatten() {
                Some(conn) => (conn, true),
                None => (Box::pin(self.open(authorized, &key, alpn)).await?, false),
            };
            authorized.exchange.set_upstream(&conn.reset_handle);

            let has_body = !request.body().is_end_stream();
            let is_safe_to_repeat = is_reused && request.method().is_safe() && !has_body;
            let copy = (is_safe_to_repeat || conn.is_http2())
                .then(|| (copy_head(&request), request.body().replay()));
            let is_all_http1 = !conn.is_http2() && client_version != Version::HTTP_2;
            if is_all_http1 && has_body && request.headers().contains_key(EXPECT) {
                RequestBody::await_continue(&mut request);
            }
            let SendError { error, unsent, retry_alpn } = match conn.send(request).await {
                Ok(response) => {
                    let pool = Some(Arc::clone(&self.pool));
                    return Ok((response, Checkout { conn, key, pool }));
                }
                Err(failed) if failed.error.kind == UpstreamErrorKind::Closed => failed,
                Err(failed) => return Err(failed.error),
            };

            let was_unprocessed = retry_alpn.is_some();
            let unsent = unsent.filter(|_| is_reused || conn.is_http2());
            let retry = unsent.map(|request| *request).or_else(|| {
                let (head, replay) = copy.filter(|_| is_safe_to_repeat || was_unprocessed)?;
                Some(Request::from_parts(head, replay.into_body()?))
            });
            request = retry.ok_or(error)?;
            (alpn, may_reuse) = (retry_alpn.unwrap_or(alpn), was_unprocessed);
        }
        Err(UpstreamErrorKind::Closed.into())
    }

    /// Opens a new connection. An HTTP/2 connection is pooled at once, for other requests to share.
    async fn open(
        &self,
        authorized: &Authorized,
        key: &PoolKey,
        alpn: Alpn,
    ) -> Result<UpstreamHttp, UpstreamError> {
        let is_ordinary_http = key.scheme == Scheme::Http && alpn == Alpn::Http1OrHttp2;
        let mode = if is_ordinary_http { ParentMode::AbsoluteUrls } else { ParentMode::Tunnel };
        let socket = self.connect(authorized, mode).await?;
        let caller = authorized.exchange.caller();
        let conn = match key.scheme {
            Scheme::Http => UpstreamConn::handshake(socket, &caller).await?,
            Scheme::Https => {
                let (host, tls) = (key.target.host(), &self.connector.tls);
                UpstreamConn::handshake_tls(socket, &caller, host, tls, alpn).await?
            }
        };
        if let Some(shared) = conn.share() {
            self.pool.put(key.clone(), shared);
        }
        Ok(conn)
    }
}

fn pool_key(exchange: &Exchange) -> PoolKey {
    PoolKey {
        credential: exchange.caller().key.clone(),
        tunnel: exchange.request.tunnel,
        scheme: exchange.request.scheme,
        target: exchange.target().clone(),
    }
}

/// A WebSocket needs HTTP/1.1 with the origin itself. So does TRACE, because a parent proxy that
/// answered it could echo its own credentials.
fn alpn_for(request: &Request<RequestBody>) -> Alpn {
    let is_trace = request.method().as_str().eq_ignore_ascii_case("TRACE");
    if is_trace || headers::upgrades_to_websocket(request.headers()) {
        Alpn::Http1
    } else {
        Alpn::Http1OrHttp2
    }
}

fn copy_head(request: &Request<RequestBody>) -> request::Parts {
    let mut head = Request::new(()).into_parts().0;
    (head.method, head.uri) = (request.method().clone(), request.uri().clone());
    head.headers.clone_from(request.headers());
    head
}
