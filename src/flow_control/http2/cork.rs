//! Joining the small writes of one round.
//!
//! `h2` writes and flushes each DATA frame by itself, which costs a TLS record and a system call for
//! every small response. Here the first write of a round goes out at once, and the small ones after
//! it go out together in the next round.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use crate::limits::{Lease, MemoryBudget};

/// This fills one TLS record.
const CAPACITY: usize = 16 << 10;

/// A larger write gains too little to pay for its copy.
const MAX_JOINED: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Cork {
    held: Vec<u8>,
    /// Pays for `held`.
    loan: Option<Lease>,
    /// The last round in which anything was sent.
    sent_in: Option<u64>,
}

impl Cork {
    /// Keeps `slices` for the next round if this round has sent something already, and they fit.
    /// Returns their length if so.
    pub(super) fn hold(
        &mut self,
        slices: &[IoSlice<'_>],
        round: u64,
        budget: &MemoryBudget,
    ) -> Option<usize> {
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        let is_first_of_round = self.sent_in != Some(round) && self.held.is_empty();
        let fits = length <= MAX_JOINED && self.held.len() + length <= CAPACITY;
        if is_first_of_round || !fits || !budget.borrow(&mut self.loan, CAPACITY as u64) {
            return None;
        }
        self.held.reserve_exact(CAPACITY - self.held.len());
        slices.iter().for_each(|slice| self.held.extend_from_slice(slice));
        Some(length)
    }

    /// Whether a flush must wait for the next round, which the caller must then bring about.
    pub(super) fn defers_flush(&self, round: u64) -> bool {
        self.sent_in == Some(round) && !self.held.is_empty()
    }

    /// Sends what is held, and then `slices`.
    pub(super) fn poll_write(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
        round: u64,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send_held(stream, cx, round))?;
        let written = ready!(Pin::new(stream).poll_write_vectored(cx, slices));
        self.sent_in = Some(round);
        Poll::Ready(written)
    }

    pub(super) fn poll_send_held(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        cx: &mut Context<'_>,
        round: u64,
    ) -> Poll<io::Result<()>> {
        while !self.held.is_empty() {
            match ready!(Pin::new(&mut *stream).poll_write(cx, &self.held))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count if count < self.held.len() => _ = self.held.drain(..count),
                _ => *self = Self { sent_in: Some(round), ..Self::default() },
            }
        }
        Poll::Ready(Ok(()))
    }
}
