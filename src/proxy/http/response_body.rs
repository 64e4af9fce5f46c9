//! A response body on its way to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, SizeHint};

use super::filter::{BodyError, FilteredBody};
use super::forward::Checkout;
use super::request_body::UploadWatch;
use crate::audit::Outcome;
use crate::flow_control::{Pacer, charge_until_written};
use crate::proxy::conn::{ConnectionEvent, ConnectionState, Lifecycle};
use crate::proxy::exchange::Exchange;

/// The body of every response to a client. While it exists, the connection or stream is in the
/// `SendingResponse` state.
pub(super) struct ResponseBody {
    content: Content,
    lifecycle: Arc<Lifecycle>,
}

/// The proxy's own bytes, or the origin's body.
pub(super) type Content = Either<Full<Bytes>, OriginBody>;

pub(super) fn local(bytes: Bytes) -> Content {
    Either::Left(Full::new(bytes))
}

impl ResponseBody {
    pub(super) fn new(content: Content, lifecycle: &Arc<Lifecycle>) -> Self {
        lifecycle.apply(ConnectionEvent::ResponseStarted);
        Self { content, lifecycle: Arc::clone(lifecycle) }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = <Content as Body>::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Pin::new(&mut self.content).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.content.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.content.size_hint()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.lifecycle.apply(ConnectionEvent::ResponseEnded);
    }
}

/// The body of an origin's response. Dropping it after its end completes the exchange, and returns
/// the upstream connection to the pool.
pub(super) struct OriginBody {
    body: FilteredBody,
    /// An error that hyper is given at the next poll.
    error: Option<BodyError>,
    /// `None` once the body has failed, which closes the upstream connection.
    checkout: Option<Checkout>,
    exchange: Arc<Exchange>,
    upload: UploadWatch,
    status: StatusCode,
    pacer: Pacer,
}

impl OriginBody {
    pub(super) fn new(
        body: FilteredBody,
        checkout: Checkout,
        exchange: &Arc<Exchange>,
        upload: UploadWatch,
        status: StatusCode,
    ) -> Self {
        let (exchange, pacer) = (Arc::clone(exchange), Pacer::default());
        Self { body, error: None, checkout: Some(checkout), exchange, upload, status, pacer }
    }

    fn track(&mut self, data: Bytes) -> Bytes {
        let budget = &self.exchange.admission.budget;
        match self.body.has_all_data() {
            true => charge_until_written(data, budget),
            false => self.pacer.track(data, budget),
        }
    }
}

impl Body for OriginBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if self.checkout.is_none() {
            return Poll::Ready(Some(Err(self.error.take().unwrap_or(BodyError::Source))));
        }
        ready!(self.pacer.poll_ready(cx, self.body.source().write_ahead()));
        let error = match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            Some(Ok(frame)) => {
                return Poll::Ready(Some(Ok(frame.map_data(|data| self.track(data)))));
            }
            Some(Err(error)) => error,
            None => return Poll::Ready(None),
        };
        if let BodyError::Source = error {
            self.exchange.set_outcome(Outcome::OriginAborted);
        }
        // On an error hyper discards the data that it has buffered, so it is given a turn to flush.
        (self.error, self.checkout) = (Some(error), None);
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn is_end_stream(&self) -> bool {
        self.checkout.is_some() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for OriginBody {
    fn drop(&mut self) {
        let Some(checkout) = self.checkout.take().filter(|_| self.body.has_all_data()) else {
            return;
        };
        let (exchange, is_written) = (&self.exchange, self.upload.is_written());
        if checkout.conn.is_http2() {
            exchange.set_outcome(Outcome::Completed);
        }
        if !is_written && self.status.is_success() {
            let upload = std::mem::take(&mut self.upload);
            tokio::spawn(finish_upload(checkout, Arc::clone(exchange), upload));
        } else if exchange.set_outcome(Outcome::Completed) == Outcome::Completed
            && is_written
            && !checkout.conn.is_http2()
        {
            checkout.return_to_pool();
        }
    }
}

/// An origin that accepts an upload before it has read all of it still expects the rest.
async fn finish_upload(mut checkout: Checkout, exchange: Arc<Exchange>, upload: UploadWatch) {
    let idle_timeout = exchange.caller().policy.settings.timeouts.idle;
    checkout.conn.reset_handle.note_response_complete();
    // While the client is connected, the enforcer times the upload. After that, only this does.
    let stalled = async {
        while exchange.lifecycle.state() != ConnectionState::Closing {
            tokio::time::sleep(idle_timeout).await;
        }
        tokio::time::sleep(idle_timeout).await;
    };
    // Dropping the checkout may close the connection, and with it all that is not yet in the socket.
    let sent = async {
        checkout.conn.ready().await;
        if upload.is_uploading() {
            return Outcome::OriginAborted;
        }
        upload.written().await;
        checkout.conn.flushed().await;
        Outcome::Completed
    };
    let outcome = tokio::select! {
        outcome = sent => outcome,
        interrupt = exchange.lifecycle.interrupt.wait() => interrupt.outcome(),
        () = stalled => Outcome::Timeout,
    };
    exchange.set_outcome(outcome);
}
