//! One HTTP connection to an origin.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::{self, Uri};
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Body;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::alpn::Alpn;
use super::error::{SendError, UpstreamError, UpstreamErrorKind};
use super::http1::Http1Sender;
use super::http2::{Http2Sender, MAX_STREAMS};
use super::socket::{NextHop, ResetHandle, UpstreamSocket};
use super::tls_client::TlsClient;
use crate::flow_control::IncomingBody;
use crate::identity::Caller;
use crate::limits::cost;
use crate::policy::{Host, Target};
use crate::secrets::ParentProxy;

/// A handle on a connection. Dropping the last handle closes the connection, even in mid-request.
pub(crate) struct UpstreamConn<B> {
    sender: Sender<B>,
    pub reset_handle: ResetHandle,
    pub(super) next_hop: NextHop,
    /// How many idle connections like this one fit in the memory that the pool may hold.
    pub(super) max_pooled: u64,
    driver: Arc<Driver>,
}

enum Sender<B> {
    Http1(Http1Sender<B>),
    Http2(Http2Sender),
}

struct Driver(AbortHandle);

impl<B> UpstreamConn<B>
where
    B: Body<Data = Bytes> + Unpin + Send + 'static,
    B::Error: Into<Box<dyn Error + Send + Sync>>,
{
    /// Starts TLS with `host`, and then HTTP, on a connected socket.
    pub(crate) async fn handshake_tls(
        mut socket: UpstreamSocket,
        caller: &Caller,
        host: &Host,
        tls: &TlsClient,
        alpn: Alpn,
    ) -> Result<Self, UpstreamError> {
        let time_limit = caller.policy.settings.timeouts.connect;
        let handshake =
            Box::pin(timeout(time_limit, tls.handshake(&mut socket.transport, host, alpn)));
        handshake.await.map_err(|_| UpstreamErrorKind::ConnectTimeout)??;
        Self::handshake(socket, caller).await
    }

    /// The connection's memory and time are charged to the agent of `caller`.
    pub(crate) async fn handshake(
        socket: UpstreamSocket,
        caller: &Caller,
    ) -> Result<Self, UpstreamError> {
        let (next_hop, reset_handle) = (socket.next_hop.clone(), socket.reset_handle.clone());
        let (budget, run_queue) = (caller.memory_budget(), &caller.counters.run_queue);
        let pool_memory = budget.limits().pooled();
        let tls_cost = socket.transport.tls().map_or(0, |_| cost::TLS);
        let (sender, driver, http_cost) = if socket.transport.speaks_http2() {
            let timeout = caller.policy.settings.timeouts.connect;
            let handshake = Http2Sender::handshake(socket, budget, run_queue, timeout);
            let (sender, driver) = Box::pin(handshake).await?;
            (Sender::Http2(sender), driver, cost::HTTP2)
        } else {
            let (sender, driver) = Http1Sender::handshake(socket, budget, run_queue).await?;
            (Sender::Http1(sender), driver, cost::HTTP1)
        };
        let (max_pooled, driver) = (pool_memory / (tls_cost + http_cost), Arc::new(Driver(driver)));
        let mut conn = Self { sender, reset_handle, next_hop, max_pooled, driver };
        if conn.ready().await { Ok(conn) } else { Err(UpstreamErrorKind::Closed.into()) }
    }

    /// Sends a request that is in HTTP/1.1 form. If nothing was sent, the error returns the request in
    /// the same form.
    pub(crate) async fn send(
        &mut self,
        request: Request<B>,
    ) -> Result<Response<IncomingBody>, SendError<B>> {
        let sent = match (&mut self.sender, &self.next_hop) {
            (Sender::Http1(sender), NextHop::ParentProxy(parent, origin)) => {
                sender.send(for_parent(request, parent, origin)).await
            }
            (Sender::Http1(sender), _) => sender.send(request).await,
            (Sender::Http2(sender), _) => sender.send(to_http2(request)).await,
        };
        sent.map_err(|failed| {
            let unsent = failed.unsent.map(|request| Box::new(for_origin(*request)));
            SendError { unsent, ..failed }
        })
    }

    /// Waits until the connection has taken this handle's last request whole, so that the handle can
    /// take another. Returns false if an HTTP/1 connection closes first.
    pub(crate) async fn ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.requests.ready().await.is_ok(),
            Sender::Http2(sender) => {
                sender.upload_ended().await;
                true
            }
        }
    }
}

impl<B> UpstreamConn<B> {
    /// Waits until all that an HTTP/2 connection is able to send is in its socket, or until it closes.
    /// An HTTP/1 connection has sent its request when it is [ready](Self::ready).
    pub(crate) async fn flushed(&mut self) {
        if let Sender::Http2(sender) = &self.sender {
            sender.flushed().await;
        }
    }

    /// The parent proxy, if the responses on this connection come from it and not from the origin.
    pub(crate) fn responding_parent_proxy(&self) -> Option<&Arc<ParentProxy>> {
        if let NextHop::ParentProxy(parent, _) = &self.next_hop { Some(parent) } else { None }
    }

    pub(crate) fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    /// Another handle on the connection, if it is HTTP/2.
    pub(crate) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self {
            sender: Sender::Http2(sender.share()),
            reset_handle: self.reset_handle.clone(),
            next_hop: self.next_hop.clone(),
            max_pooled: self.max_pooled,
            driver: Arc::clone(&self.driver),
        })
    }

    pub(super) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.driver) > 1
    }

    pub(super) fn is_ready(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.requests.is_ready(),
            Sender::Http2(sender) => {
                Arc::strong_count(&self.driver) <= MAX_STREAMS && sender.takes_requests()
            }
        }
    }

    /// Whether the connection will never take another request.
    pub(super) fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.requests.is_closed(),
            Sender::Http2(sender) => !sender.takes_requests(),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// `Host` becomes `:authority` (RFC 9113, section 8.3.1).
fn to_http2<B>(mut request: Request<B>) -> Request<B> {
    let host = request.headers_mut().remove(HOST);
    make_absolute(
        &mut request,
        uri::Scheme::HTTPS,
        host.as_ref().map_or(&[], HeaderValue::as_bytes),
    );
    *request.version_mut() = Version::HTTP_2;
    request
}

/// The URL names the target that was authorized. In a tunnel, `Host` may name another port.
fn for_parent<B>(mut request: Request<B>, parent: &ParentProxy, origin: &Target) -> Request<B> {
    make_absolute(&mut request, uri::Scheme::HTTP, origin.authority(80).as_bytes());
    let login = parent.login.iter().map(|login| (PROXY_AUTHORIZATION, login.value.clone()));
    request.headers_mut().extend(login);
    request
}

fn make_absolute<B>(request: &mut Request<B>, scheme: uri::Scheme, authority: &[u8]) {
    let mut parts = std::mem::take(request.uri_mut()).into_parts();
    parts.scheme = Some(scheme);
    parts.authority = authority.try_into().ok();
    *request.uri_mut() = Uri::from_parts(parts).unwrap_or_default();
}

/// Undoes `to_http2` and `for_parent`.
fn for_origin<B>(mut request: Request<B>) -> Request<B> {
    let parts = std::mem::take(request.uri_mut()).into_parts();
    let host = parts.authority.and_then(|host| HeaderValue::from_str(host.as_str()).ok());
    if let Some(host) = host {
        request.headers_mut().entry(HOST).or_insert(host);
    }
    request.headers_mut().remove(PROXY_AUTHORIZATION);
    *request.uri_mut() = parts.path_and_query.map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;
    request
}
