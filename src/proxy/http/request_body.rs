//! A request body on its way to the origin. It can be sent again if the origin asks for a retry.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, StatusCode};
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::filter::{BodyError, FilteredBody};
use crate::audit::Outcome;
use crate::flow_control::Pacer;
use crate::limits::Lease;
use crate::proxy::exchange::Exchange;

/// How much of a body is buffered for a retry, if the agent can borrow the memory.
const MAX_REPLAY: usize = 1 << 20;

/// The cost of a request covers this much of it.
const RESERVED_REPLAY: usize = 16 << 10;

/// How long an origin has to answer `Expect: 100-continue`. Some origins never do.
const CONTINUE_TIMEOUT: Duration = Duration::from_millis(500);

/// The body of one attempt to send a request.
#[derive(Default)]
pub(crate) struct RequestBody {
    /// `None` is an empty body.
    source: Option<Arc<Mutex<Source>>>,
    attempt: u32,
    /// How many of the buffered frames this attempt has sent.
    sent: usize,
    awaiting_continue: Option<BoxFuture<'static, ()>>,
}

/// The client's body, which all attempts share.
struct Source {
    body: FilteredBody,
    exchange: Arc<Exchange>,
    /// Only the latest attempt may read.
    attempt: u32,
    buffered: Vec<Frame<Bytes>>,
    /// How many more bytes may be buffered. `None` once a frame was sent without being buffered.
    room: Option<usize>,
    loan: Option<Lease>,
    pacer: Pacer,
}

/// Frames are buffered for as long as one of these exists, so that the body can be sent again.
pub(super) struct Replay(Option<Arc<Mutex<Source>>>);

/// Tells whether a request body is still being sent.
#[derive(Default)]
pub(super) struct UploadWatch {
    source: Weak<Mutex<Source>>,
    pacer: Pacer,
}

impl RequestBody {
    pub(super) fn new(body: FilteredBody, exchange: &Arc<Exchange>) -> Self {
        let source = (!body.is_end_stream()).then(|| {
            let (exchange, buffered, room) = (Arc::clone(exchange), Vec::new(), Some(MAX_REPLAY));
            let (loan, pacer) = Default::default();
            let source = Source { body, exchange, attempt: 0, buffered, room, loan, pacer };
            Arc::new(Mutex::new(source))
        });
        Self { source, ..Self::default() }
    }

    pub(super) fn replay(&self) -> Replay {
        Replay(self.source.clone())
    }

    pub(super) fn watch(&self) -> UploadWatch {
        self.source.as_ref().map_or_else(UploadWatch::default, |source| UploadWatch {
            source: Arc::downgrade(source),
            pacer: source.lock().pacer.share(),
        })
    }

    /// Delays reading the body until the origin sends a 100 response. Hyper sends the client its own
    /// 100 response at the first read.
    pub(super) fn await_continue(request: &mut Request<Self>) {
        let received = Arc::new(Notify::new());
        let waiter = Arc::clone(&received);
        hyper::ext::on_informational(request, move |response| {
            if response.status() == StatusCode::CONTINUE {
                received.notify_one();
            }
        });
        request.body_mut().awaiting_continue = Some(Box::pin(async move {
            let _ = tokio::time::timeout(CONTINUE_TIMEOUT, waiter.notified()).await;
        }));
    }

    /// The frames that an earlier attempt read, and that this attempt has not sent yet.
    fn unsent<'a>(&self, source: &'a Source) -> &'a [Frame<Bytes>] {
        source.buffered.get(self.sent..).unwrap_or_default()
    }
}

impl Replay {
    /// The body for the next attempt, or `None` if too much was sent to be sent again.
    pub(super) fn into_body(self) -> Option<RequestBody> {
        let Some(shared) = self.0 else { return Some(RequestBody::default()) };
        let attempt = {
            let mut source = shared.lock();
            source.room?;
            source.attempt += 1;
            source.attempt
        };
        Some(RequestBody { source: Some(shared), attempt, ..RequestBody::default() })
    }
}

impl UploadWatch {
    /// Whether the connection to the origin has yet to take the end of the body.
    pub(super) fn is_uploading(&self) -> bool {
        self.source.strong_count() > 0
    }

    /// Whether that connection has also written all that it took.
    pub(super) fn is_written(&self) -> bool {
        !self.is_uploading() && self.pacer.is_written()
    }

    /// The upload must have ended.
    pub(super) async fn written(&self) {
        poll_fn(|cx| self.pacer.poll_written(cx)).await;
    }
}

impl Source {
    /// Buffers a frame if it fits and a [`Replay`] exists. Otherwise no retry is possible any more.
    fn buffer(&mut self, frame: &Frame<Bytes>, replays: usize) {
        let size = size_of_val(frame) + frame.data_ref().map_or(0, Bytes::len);
        let room = self.room.filter(|_| replays > 0).and_then(|room| room.checked_sub(size));
        self.room = room.filter(|room| {
            let borrowed = (MAX_REPLAY - room).saturating_sub(RESERVED_REPLAY);
            self.exchange.admission.budget.borrow(&mut self.loan, borrowed as u64)
        });
        match (self.room, frame.data_ref()) {
            // A chunk may keep a whole read buffer alive, and a copy does not.
            (Some(_), Some(data)) => self.buffered.push(Frame::data(Bytes::copy_from_slice(data))),
            (Some(_), None) => self.buffered.push(copy_of(frame)),
            (None, _) => (self.buffered, self.loan) = (Vec::new(), None),
        }
    }
}

fn copy_of(frame: &Frame<Bytes>) -> Frame<Bytes> {
    let trailers = || Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default());
    frame.data_ref().cloned().map_or_else(trailers, Frame::data)
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        if let Some(awaiting) = &mut this.awaiting_continue {
            ready!(awaiting.as_mut().poll(cx));
            this.awaiting_continue = None;
        }
        let Some(shared) = &this.source else { return Poll::Ready(None) };
        let source = &mut *shared.lock();
        if source.attempt != this.attempt {
            return Poll::Ready(Some(Err(BodyError::Source)));
        }
        ready!(source.pacer.poll_ready(cx, source.body.source().write_ahead()));
        let frame = if let Some(frame) = this.unsent(source).first() {
            this.sent += 1;
            copy_of(frame)
        } else {
            let next = ready!(Pin::new(&mut source.body).poll_frame(cx));
            if let Some(Err(BodyError::Source)) = next {
                source.exchange.set_outcome(Outcome::ClientAborted);
            }
            let Some(Ok(frame)) = next else { return Poll::Ready(next) };
            source.buffer(&frame, Arc::strong_count(shared) - 1);
            this.sent = source.buffered.len();
            frame
        };
        let budget = &source.exchange.admission.budget;
        Poll::Ready(Some(Ok(frame.map_data(|data| source.pacer.track(data, budget)))))
    }

    fn is_end_stream(&self) -> bool {
        let source = self.source.as_ref().map(|source| source.lock());
        source.is_none_or(|source| source.body.is_end_stream() && self.unsent(&source).is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        let Some(source) = self.source.as_ref().map(|source| source.lock()) else {
            return SizeHint::with_exact(0);
        };
        let unsent = self.unsent(&source).iter().filter_map(Frame::data_ref).map(Bytes::len);
        let (unsent, rest) = (unsent.sum::<usize>() as u64, source.body.size_hint().exact());
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + unsent))
    }
}
