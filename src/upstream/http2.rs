//! An HTTP/2 connection to an origin, which many requests share.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::Reason;
use h2::client::{Builder, Connection, SendRequest};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use hyper::body::Body;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinHandle};

use super::alpn::Alpn;
use super::error::{SendError, UpstreamError, UpstreamErrorKind};
use super::ping::{Liveness, Observation, Pinger};
use super::socket::UpstreamSocket;
use crate::flow_control::IncomingBody;
use crate::flow_control::http2::{
    CONNECTION_WINDOW, Http2Io, IoMonitor, Receiver, ReceiverGuard, prepare_headers, send_body,
};
use crate::limits::{MemoryBudget, RunQueue};

/// RFC 9113 advises an origin to accept at least this many. `h2` would silently queue the streams
/// that exceed an origin's limit.
pub(super) const MAX_STREAMS: usize = 100;

const MAX_HEAD: u32 = 256 << 10;

/// One request's handle on the connection. Dropping it cancels an upload that has not ended.
pub(super) struct Http2Sender {
    requests: SendRequest<Bytes>,
    shared: Arc<Shared>,
    upload: Option<JoinHandle<()>>,
}

struct Shared {
    receiver: Arc<Receiver>,
    run_queue: Arc<RunQueue>,
    /// The connection gets no more requests, though some may be in flight.
    is_retired: AtomicBool,
    flush_requests: mpsc::UnboundedSender<FlushRequest>,
}

/// The connection's task drops this after a round that has left nothing unwritten.
type FlushRequest = oneshot::Sender<()>;

impl Http2Sender {
    /// Also returns the task that drives the connection. `timeout` sets the pace of its pings.
    pub(super) async fn handshake(
        socket: UpstreamSocket,
        budget: MemoryBudget,
        run_queue: &Arc<RunQueue>,
        timeout: Duration,
    ) -> Result<(Self, AbortHandle), UpstreamError> {
        let (io, monitor) = Http2Io::client(socket, budget.clone(), MAX_HEAD);
        let handshake = Builder::new()
            .initial_max_send_streams(MAX_STREAMS)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEAD)
            .enable_push(false)
            .handshake(io);
        let (requests, connection) =
            handshake.await.map_err(|error| UpstreamErrorKind::Closed.caused_by(error))?;
        let (receiver, run_queue) = (Receiver::new(budget), Arc::clone(run_queue));
        let guard = ReceiverGuard(Arc::clone(&receiver));
        let (flush_requests, to_flush) = mpsc::unbounded_channel();
        let shared =
            Arc::new(Shared { receiver, run_queue, is_retired: false.into(), flush_requests });
        let driver = drive(connection, monitor, Arc::clone(&shared), guard, to_flush, timeout);
        let driver = shared.run_queue.spawn(driver).abort_handle();
        Ok((Self { requests, shared, upload: None }, driver))
    }

    pub(super) async fn send<B>(
        &mut self,
        request: Request<B>,
    ) -> Result<Response<IncomingBody>, SendError<B>>
    where
        B: Body<Data = Bytes> + Unpin + Send + 'static,
    {
        if let Err(error) = poll_fn(|cx| self.requests.poll_ready(cx)).await {
            return Err(SendError { unsent: Some(Box::new(request)), ..self.failure(error) });
        }
        let (mut head, mut body) = request.into_parts();
        prepare_headers(&mut head.headers, &body);
        let has_body = !body.is_end_stream();
        // Some origins answer 411 to these methods unless a length is given.
        if !has_body && [Method::POST, Method::PUT, Method::PATCH].contains(&head.method) {
            head.headers.entry(CONTENT_LENGTH).or_insert(0.into());
        }
        let opened = self.requests.send_request(Request::from_parts(head, ()), !has_body);
        let (response, stream) = opened.map_err(|error| self.failure(error))?;
        let upload = async move { send_body(stream, &mut body).await };
        self.upload = has_body.then(|| self.shared.run_queue.spawn(upload));
        match self.shared.receiver.receive_response(response).await {
            Ok(response) => Ok(response.map(IncomingBody::Http2)),
            Err(error) => Err(self.failure(error)),
        }
    }

    /// An origin can say that it did not process a request (RFC 9113, sections 7 and 8.7). The
    /// request may then be retried on another connection.
    fn failure<B>(&self, error: h2::Error) -> SendError<B> {
        let retry_alpn = match (error.reason().filter(|_| error.is_remote()), error.is_go_away()) {
            (Some(Reason::NO_ERROR), true) | (Some(Reason::REFUSED_STREAM), false) => {
                Some(Alpn::Http1OrHttp2)
            }
            (Some(Reason::HTTP_1_1_REQUIRED), _) => Some(Alpn::Http1),
            _ => None,
        };
        self.shared.is_retired.fetch_or(retry_alpn.is_some(), Relaxed);
        SendError { error: UpstreamErrorKind::Closed.caused_by(error), unsent: None, retry_alpn }
    }

    pub(super) async fn upload_ended(&mut self) {
        if let Some(upload) = &mut self.upload {
            let _ = upload.await;
            self.upload = None;
        }
    }

    pub(super) async fn flushed(&self) {
        let (request, done) = oneshot::channel();
        let _ = self.shared.flush_requests.send(request);
        let _ = done.await;
    }

    /// A handle for another request.
    pub(super) fn share(&self) -> Self {
        Self { requests: self.requests.clone(), shared: Arc::clone(&self.shared), upload: None }
    }

    pub(super) fn takes_requests(&self) -> bool {
        let is_open = || self.requests.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        !self.shared.is_retired.load(Relaxed) && matches!(is_open(), Poll::Ready(Ok(())))
    }
}

impl Drop for Http2Sender {
    fn drop(&mut self) {
        self.upload.iter().for_each(JoinHandle::abort);
    }
}

/// Runs the connection until it closes, or until its origin has been silent for too long.
async fn drive(
    mut connection: Connection<Http2Io<UpstreamSocket>>,
    monitor: IoMonitor,
    shared: Arc<Shared>,
    guard: ReceiverGuard,
    mut to_flush: mpsc::UnboundedReceiver<FlushRequest>,
    timeout: Duration,
) {
    let (receiver, mut pinger) = (&guard.0, Pinger::new(connection.ping_pong(), timeout));
    let mut flushing = Vec::new();
    poll_fn(|cx| {
        while let Poll::Ready(Some(request)) = to_flush.poll_recv(cx) {
            flushing.push(request);
        }
        monitor.begin_round();
        receiver.announce_window(|size| connection.set_initial_window_size(size));
        let polled = Pin::new(&mut connection).poll(cx).map(drop);
        flushing.retain(|request| !monitor.is_flushed() && !request.is_closed());
        receiver.collect(cx);
        let (is_awaiting_origin, streams) = receiver.streams();
        let observe = || Observation {
            signs_of_life: monitor.signs_of_life(),
            message_frames: monitor.message_frames(),
            streams,
        };
        match is_awaiting_origin.then(|| pinger.poll(cx, observe)) {
            None | Some(Liveness::Alive) => {}
            Some(Liveness::Suspect) => shared.is_retired.store(true, Relaxed),
            Some(Liveness::Dead) => {
                tracing::debug!("an HTTP/2 origin did not answer a ping");
                return Poll::Ready(());
            }
        }
        polled
    })
    .await;
    // The requests that fail next must not find this connection again when they are retried.
    shared.is_retired.store(true, Relaxed);
}
