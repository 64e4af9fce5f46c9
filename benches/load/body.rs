//! A request or response body that repeats one chunk, with perhaps another before and after.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Sleep, sleep};

static BLOCK: [u8; 1 << 16] = [b'k'; 1 << 16];

#[derive(Default)]
pub struct Chunks {
    first: Bytes,
    chunk: Bytes,
    left: usize,
    last: Bytes,
    /// The number of chunks between pauses, or `None` for no pauses.
    batch: Option<usize>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Clone for Chunks {
    fn clone(&self) -> Self {
        let [first, chunk, last] = [&self.first, &self.chunk, &self.last].map(Bytes::clone);
        Self { first, chunk, last, left: self.left, batch: self.batch, pause: None }
    }
}

impl Chunks {
    pub fn once(bytes: &'static [u8]) -> Self {
        Self { chunk: Bytes::from_static(bytes), left: 1, ..Self::default() }
    }

    pub fn mebibytes(count: usize) -> Self {
        Self {
            chunk: Bytes::from_static(&BLOCK),
            left: (count << 20) / BLOCK.len(),
            ..Self::default()
        }
    }

    /// Returns a stream of events in Anthropic's format, with 200 pieces of text.
    pub fn model_answer() -> Self {
        const START: &str = "event: message_start\ndata: {\"type\":\"message_start\",\
            \"message\":{\"usage\":{\"input_tokens\":50000,\"output_tokens\":1}}}\n\n";
        const TEXT: &str = "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\
            \"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\" a few more words\"}}\n\n";
        const END: &str = "event: message_delta\ndata: {\"type\":\"message_delta\",\
            \"delta\":{\"stop_reason\":\"end_turn\"},\"usage\":{\"output_tokens\":800}}\n\n";
        Self { chunk: TEXT.into(), left: 200, ..Self::default() }.between(START, END)
    }

    pub fn between(self, first: impl Into<Bytes>, last: impl Into<Bytes>) -> Self {
        Self { first: first.into(), last: last.into(), ..self }
    }

    pub fn length(&self) -> usize {
        self.first.len() + self.left * self.chunk.len() + self.last.len()
    }

    /// Returns 64 MiB in chunks of 4 bytes. HTTP/2 sends each chunk as one frame.
    pub fn tiny_frames() -> Self {
        Self { chunk: Bytes::from_static(&BLOCK[..4]), left: 1 << 24, ..Self::default() }
    }

    /// Like [`Self::tiny_frames`], but slow enough for the proxy to forward each frame as the frame
    /// arrives. The `h2` crate ends a connection on which many tiny frames wait to be read.
    pub fn paced_tiny_frames() -> Self {
        Self { batch: Some(32), ..Self::tiny_frames() }
    }
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if !self.first.is_empty() || self.left == 0 {
            let end = if self.first.is_empty() { &mut self.last } else { &mut self.first };
            return Poll::Ready((!end.is_empty()).then(|| Ok(Frame::data(std::mem::take(end)))));
        }
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(context));
        }
        self.left -= 1;
        let is_batch_sent = self.batch.is_some_and(|batch| self.left.is_multiple_of(batch));
        self.pause = is_batch_sent.then(|| Box::pin(sleep(Duration::from_millis(1))));
        Poll::Ready(Some(Ok(Frame::data(self.chunk.clone()))))
    }

    fn is_end_stream(&self) -> bool {
        self.length() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.length() as u64)
    }
}

/// Reads a body to its end, and returns its length.
pub async fn drain(mut body: Incoming) -> hyper::Result<usize> {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        length += frame?.data_ref().map_or(0, Bytes::len);
    }
    Ok(length)
}
