//! The socket as `h2` sees it.
//!
//! `h2` reads for as long as there is data, and does not report the streams that it rejects. So this
//! ends each round after a limited number of frames, and notes each stream that a client opens.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::cork::Cork;
use super::scanner::{Boundary, FrameScanner};
use crate::flow_control::poll_read_at_most;
use crate::limits::{Lease, MemoryBudget};

const CLIENT_PREFACE_LENGTH: usize = 24;

const FRAMES_PER_ROUND: usize = 64;
const BYTES_PER_ROUND: usize = 256 << 10;

/// How far a read may go past the end of the current frame. This bounds the frames in one read.
const READ_AHEAD: usize = 1 << 10;

/// What `h2` can hold of a head, as a multiple of the limit on the head's size.
const HEAD_OVERHEAD: u64 = 4;

pub(crate) struct Http2Io<T> {
    stream: T,
    cork: Cork,
    scanner: FrameScanner,
    monitor: IoMonitor,
    budget: MemoryBudget,
    max_head: u32,
    /// Reserved once a head has needed more than one frame, since the rest may never arrive.
    large_head: Option<Lease>,
    is_server: bool,
}

/// What the connection's task knows of the socket.
#[derive(Clone, Default)]
pub(crate) struct IoMonitor(Arc<Mutex<Activity>>);

#[derive(Default)]
struct Activity {
    round: u64,
    frames_in_round: usize,
    bytes_in_round: usize,
    signs_of_life: u64,
    message_frames: u64,
    is_write_blocked: bool,
    /// The last flush of this round left nothing in the cork or in TLS, and no write has followed it.
    is_flushed: bool,
    /// The streams that the client has opened and that are not accounted for, oldest first.
    opened: VecDeque<u32>,
    last_opened: u32,
    /// The last stream whose head was read whole, and the last whose head `h2` has processed.
    last_read: u32,
    last_processed: u32,
}

impl<T> Http2Io<T> {
    pub(crate) fn server(stream: T, budget: MemoryBudget, max_head: u32) -> (Self, IoMonitor) {
        let (io, monitor) = Self::client(stream, budget, max_head);
        (Self { scanner: FrameScanner::new(CLIENT_PREFACE_LENGTH), is_server: true, ..io }, monitor)
    }

    pub(crate) fn client(stream: T, budget: MemoryBudget, max_head: u32) -> (Self, IoMonitor) {
        let (scanner, monitor) = (FrameScanner::new(0), IoMonitor::default());
        let io = Self {
            stream,
            cork: Cork::default(),
            scanner,
            monitor: monitor.clone(),
            budget,
            max_head,
            large_head: None,
            is_server: false,
        };
        (io, monitor)
    }

    /// Returns the number of the round.
    fn begin_write(&self) -> u64 {
        let mut activity = self.monitor.0.lock();
        activity.is_flushed = false;
        activity.round
    }

    fn note_write<R>(&self, result: Poll<R>) -> Poll<R> {
        let mut activity = self.monitor.0.lock();
        // A full send buffer gains room only when the peer acknowledges data.
        activity.signs_of_life += u64::from(activity.is_write_blocked && result.is_ready());
        activity.is_write_blocked = result.is_pending();
        result
    }
}

impl IoMonitor {
    pub(crate) fn begin_round(&self) {
        let mut activity = self.0.lock();
        activity.round += 1;
        activity.is_flushed = false;
        (activity.frames_in_round, activity.bytes_in_round) = (0, 0);
    }

    /// A count that changes whenever the peer shows that it is there.
    pub(crate) fn signs_of_life(&self) -> u64 {
        self.0.lock().signs_of_life
    }

    /// The number of HEADERS and DATA frames that have arrived.
    pub(crate) fn message_frames(&self) -> u64 {
        self.0.lock().message_frames
    }

    pub(crate) fn is_write_blocked(&self) -> bool {
        self.0.lock().is_write_blocked
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.0.lock().is_flushed
    }

    pub(crate) fn note_accepted(&self, stream: u32) {
        self.0.lock().opened.retain(|&opened| opened != stream);
    }

    /// Counts and forgets the streams that `h2` has processed without offering them. Every stream
    /// that it did offer must have been accepted first.
    pub(crate) fn take_rejected(&self) -> usize {
        let mut activity = self.0.lock();
        let count = activity.opened.partition_point(|&stream| stream <= activity.last_processed);
        activity.opened.drain(..count).len()
    }

    /// Counts and forgets every stream that was opened and not accepted.
    pub(crate) fn take_unaccepted(&self) -> usize {
        self.0.lock().opened.drain(..).len()
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Http2Io<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let activity = &mut *this.monitor.0.lock();
        // `h2` reads only when it has processed every whole frame in its buffer.
        activity.last_processed = activity.last_read;
        if activity.frames_in_round >= FRAMES_PER_ROUND
            || activity.bytes_in_round >= BYTES_PER_ROUND
        {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let limit = this.scanner.payload_left() + READ_AHEAD;
        let count = ready!(poll_read_at_most(&mut this.stream, cx, buffer, limit))?;
        activity.bytes_in_round += count;
        activity.signs_of_life += 1;

        let mut has_large_head = false;
        let read = &buffer.filled()[buffer.filled().len() - count..];
        this.scanner.scan(read, |boundary| match boundary {
            Boundary::Start(frame) => {
                activity.frames_in_round += 1;
                activity.message_frames += u64::from(frame.is_message());
                has_large_head |= frame.begins_head() && !frame.ends_head();
                if this.is_server && frame.begins_head() && frame.stream > activity.last_opened {
                    activity.last_opened = frame.stream;
                    activity.opened.push_back(frame.stream);
                }
            }
            Boundary::End(frame) if frame.ends_head() => activity.last_read = activity.last_opened,
            Boundary::End(_) => {}
        });
        if has_large_head {
            let cost = HEAD_OVERHEAD * u64::from(this.max_head);
            let reserved = this.budget.raise(&mut this.large_head, cost);
            reserved.map_err(|error| io::Error::new(io::ErrorKind::OutOfMemory, error))?;
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Http2Io<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (round, this) = (self.begin_write(), self.get_mut());
        if let Some(length) = this.cork.hold(slices, round, &this.budget) {
            return Poll::Ready(Ok(length));
        }
        let written = this.cork.poll_write(&mut this.stream, cx, slices, round);
        this.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// `h2` flushes each time that it is polled.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (round, this) = (self.begin_write(), self.get_mut());
        if this.cork.defers_flush(round) {
            cx.waker().wake_by_ref();
            return Poll::Ready(Ok(()));
        }
        let flushed = match this.cork.poll_send_held(&mut this.stream, cx, round) {
            Poll::Ready(Ok(())) => Pin::new(&mut this.stream).poll_flush(cx),
            unsent => unsent,
        };
        this.monitor.0.lock().is_flushed = flushed.is_ready();
        this.note_write(flushed)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (round, this) = (self.begin_write(), self.get_mut());
        ready!(this.cork.poll_send_held(&mut this.stream, cx, round))?;
        Pin::new(&mut this.stream).poll_shutdown(cx)
    }
}
