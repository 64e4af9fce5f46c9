//! Serving HTTP/1 to a client, on its connection or inside a tunnel.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::header::{CONNECTION, HeaderValue};
use http::{Method, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1::{Builder, Connection};
use hyper::service::{HttpService, service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;

use super::h1_io::{H1Io, LatestRequest};
use super::handler::{Handled, Handler, HandlerError, WebSocket};
use super::parse::{self, MAX_HEADERS};
use super::response_body::ResponseBody;
use crate::flow_control::IncomingBody;
use crate::limits::cost;
use crate::policy::Detail;
use crate::protocol::MAX_HEAD;
use crate::proxy::authz::ProxyRequest;
use crate::proxy::conn::{ConnectionEvent, ConnectionState, Teardown};
use crate::proxy::exchange::{Downstream, Exchange, Interrupted};
use crate::proxy::reject::Refusal;
use crate::tls::MaybeTls;

/// What becomes of a connection when HTTP/1 ends on it. The `Bytes` were read ahead from the client.
pub(crate) enum NextStage {
    Tunnel(Box<ProxyRequest>, Bytes),
    WebSocket(Box<WebSocket>, Bytes),
    Close(Teardown),
}

/// `read_ahead` holds the bytes that were already read from `stream`.
pub(crate) async fn serve(
    handler: &Handler,
    downstream: &Downstream,
    stream: &mut MaybeTls,
    read_ahead: Bytes,
    tunnel: Option<&Arc<Exchange>>,
) -> Result<NextStage, Interrupted> {
    let (state, latest) = Default::default();
    let service = H1Service { handler, downstream, tunnel, state, latest };
    let _memory = downstream.reserve(cost::HTTP1);
    let io = H1Io::new(stream, downstream, &service.latest, read_ahead);
    let connection = builder()
        .serve_connection(TokioIo::new(io), service_fn(|request| Box::pin(service.call(request))));
    let (result, read_ahead) = RunningConnection(Some(connection), &service).run().await;

    let state = downstream.lifecycle.state();
    let ServiceState { exit, version } = service.state.into_inner();
    let error = match (exit, result) {
        (Some(Exit::Connect(request)), _) => return Ok(NextStage::Tunnel(request, read_ahead)),
        (Some(Exit::Interrupted(interrupted)), _) => return Err(interrupted),
        (Some(Exit::WebSocket(origin)), Ok(())) => {
            return Ok(NextStage::WebSocket(origin, read_ahead));
        }
        (None, Ok(())) => return Ok(NextStage::Close(Teardown::Close)),
        (_, Err(error)) => error,
    };
    let Some(detail) = head_error(&error, state, &read_ahead) else {
        // An HTTP/1.0 client would take a plain close for the end of the body.
        let teardown = if version == Version::HTTP_10 { Teardown::Reset } else { Teardown::Close };
        return Ok(NextStage::Close(teardown));
    };
    let (tunnel, refusal) = (tunnel.map(|tunnel| &**tunnel), Refusal::bad_request(detail));
    let response = handler.authorizer.refuse_unparsed(downstream, tunnel, &refusal).await;
    Ok(NextStage::Close(match state.is_between_requests() {
        true => Teardown::SendAndClose(response.to_bytes()),
        false => Teardown::Close,
    }))
}

pub(super) fn builder() -> Builder {
    let mut builder = Builder::new();
    builder
        .half_close(true)
        .header_read_timeout(None)
        .max_header_size(MAX_HEAD)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .title_case_headers(true);
    builder
}

/// Hyper's connection, until it ends. If an interrupt drops the connection first, this records a
/// request that had begun to arrive behind the last one.
struct RunningConnection<'a, S: HttpService<Incoming, ResBody = ResponseBody, Error = Exited>>(
    Option<Connection<TokioIo<H1Io<'a>>, S>>,
    &'a H1Service<'a>,
);

impl<S: HttpService<Incoming, ResBody = ResponseBody, Error = Exited>> RunningConnection<'_, S> {
    /// Returns hyper's result, and the bytes that it read and did not use.
    async fn run(&mut self) -> (hyper::Result<()>, Bytes)
    where
        S: Unpin,
        S::Future: Unpin,
    {
        let result = match &mut self.0 {
            Some(connection) => poll_fn(|cx| connection.poll_without_shutdown(cx)).await,
            None => Ok(()),
        };
        (result, self.take_read_ahead())
    }

    /// The bytes are copied, so that a tunnel does not keep hyper's buffer alive.
    fn take_read_ahead(&mut self) -> Bytes {
        let Some(parts) = self.0.take().map(Connection::into_parts) else { return Bytes::new() };
        Bytes::from([parts.read_buf, parts.io.into_inner().read_ahead].concat())
    }
}

impl<S: HttpService<Incoming, ResBody = ResponseBody, Error = Exited>> Drop
    for RunningConnection<'_, S>
{
    fn drop(&mut self) {
        let H1Service { handler, downstream, tunnel, .. } = self.1;
        if downstream.lifecycle.state() == ConnectionState::KeepAlive
            && !self.take_read_ahead().trim_ascii().is_empty()
        {
            let refusal = Refusal::bad_request(Detail::HeadIncomplete);
            handler.authorizer.record_unparsed(
                downstream,
                tunnel.map(|tunnel| &**tunnel),
                &refusal,
            );
        }
    }
}

struct H1Service<'a> {
    handler: &'a Handler,
    downstream: &'a Downstream,
    tunnel: Option<&'a Arc<Exchange>>,
    state: Mutex<ServiceState>,
    latest: LatestRequest,
}

#[derive(Default)]
struct ServiceState {
    exit: Option<Exit>,
    /// The version of the latest request.
    version: Version,
}

/// Why the connection leaves hyper.
enum Exit {
    Connect(Box<ProxyRequest>),
    WebSocket(Box<WebSocket>),
    Interrupted(Interrupted),
}

/// The service's error. It makes hyper return the connection without writing a response.
#[derive(Debug, thiserror::Error)]
#[error("the connection leaves HTTP/1")]
struct Exited;

impl H1Service<'_> {
    async fn call(&self, request: Request<Incoming>) -> Result<Response<ResponseBody>, Exited> {
        let Downstream { connection, lifecycle, .. } = self.downstream;
        lifecycle.apply(ConnectionEvent::RequestReceived);
        let (via, (head, body)) = (&self.handler.forwarder.via, request.into_parts());
        let request = match (self.tunnel, &connection.refused_tunnel, connection.mode.origin_port())
        {
            (Some(tunnel), ..) => parse::in_tunnel(tunnel, &head, via),
            (_, Some(tunnel), _) => parse::in_refused_tunnel(tunnel, &head, via),
            (.., Some(port)) => parse::origin_form(&head, port, via),
            // If hyper refused a CONNECT, it would read the tunnel's first bytes as a request.
            _ if head.method == Method::CONNECT => {
                return Err(self.exit(Exit::Connect(Box::new(parse::connect(&head, via)))));
            }
            _ => parse::absolute_form(&head, via),
        };
        let version = head.version;
        self.state.lock().version = version;
        self.latest.has_body.store(!body.is_end_stream(), Relaxed);
        // After an unread body or a malformed head, the next bytes may not be a request.
        // A refused tunnel is not kept, so that the next attempt can be held for approval again.
        let must_close_if_rejected =
            !body.is_end_stream() || request.fault.is_some() || connection.refused_tunnel.is_some();

        let result =
            self.handler.handle(self.downstream, request, head, IncomingBody::Http1(body)).await;
        let (Handled { mut response, websocket, is_early }, must_close) = match result {
            Ok(handled) => (handled, false),
            Err(HandlerError::Rejected(error)) => (error.to_http().into(), must_close_if_rejected),
            Err(HandlerError::Interrupted(interrupted)) => {
                return Err(self.exit(Exit::Interrupted(interrupted)));
            }
        };
        self.state.lock().exit = websocket.map(Exit::WebSocket);
        self.latest.is_last.store(is_early, Relaxed);
        if version == Version::HTTP_10 {
            *response.version_mut() = version;
        }
        let is_last = must_close
            || is_early
            || version == Version::HTTP_10
            || self.handler.authorizer.drain.has_begun();
        if is_last && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response.map(|content| ResponseBody::new(content, lifecycle)))
    }

    fn exit(&self, exit: Exit) -> Exited {
        self.state.lock().exit = Some(exit);
        Exited
    }
}

/// What was wrong with a request head, if that is why hyper ended the connection.
fn head_error(error: &hyper::Error, state: ConnectionState, read_ahead: &[u8]) -> Option<Detail> {
    let is_within_head = state == ConnectionState::ReadingHead
        || state == ConnectionState::KeepAlive && !read_ahead.trim_ascii().is_empty();
    if error.is_parse_too_large() {
        Some(Detail::HeadTooLarge)
    } else if error.is_parse() {
        Some(Detail::InvalidHttp1)
    } else {
        is_within_head.then_some(Detail::HeadIncomplete)
    }
}
