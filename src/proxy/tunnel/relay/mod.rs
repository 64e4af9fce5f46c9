//! Moving bytes both ways between a client and an origin. Each direction closes on its own.

mod copy;
#[cfg_attr(not(target_os = "linux"), path = "no_pipe.rs")]
mod pipe;
mod turn;

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::Bytes;

use crate::audit::Outcome;
use crate::limits::Direction;
use crate::proxy::conn::{SMALL_READ, Teardown, poll_read_with};
use crate::proxy::exchange::{Exchange, Meter};
use crate::proxy::http::BodyFilters;
use crate::tls::MaybeTls;
use crate::upstream::UpstreamSocket;
pub(super) use copy::RelayError;
use copy::{Copier, Shared};
pub(crate) use pipe::PipePool;

pub(super) struct Relay<'a> {
    shared: Shared<'a>,
    client: &'a mut MaybeTls,
    origin: UpstreamSocket,
    up: Copier,
    down: Copier,
}

impl<'a> Relay<'a> {
    /// `down_filters` apply to the bytes that the origin sends.
    pub(super) fn new(
        meter: Meter,
        pipes: &'a PipePool,
        client: &'a mut MaybeTls,
        origin: UpstreamSocket,
        down_filters: BodyFilters,
    ) -> Self {
        let up = Copier::new(Direction::Up, BodyFilters::default());
        let down = Copier::new(Direction::Down, down_filters);
        Self { shared: Shared { meter, pipes }, client, origin, up, down }
    }

    /// Relays until both directions have ended.
    pub(super) async fn run(&mut self) -> Result<(), RelayError> {
        poll_fn(|cx| self.poll_both(cx)).await
    }

    /// Appends the client's next bytes to `bytes` without forwarding them, while the origin's bytes
    /// keep flowing to the client. Cancelling this loses no data.
    pub(super) async fn read_client(&mut self, bytes: &mut Vec<u8>) -> Result<usize, RelayError> {
        let Self { shared, client, origin, up, down } = self;
        let mut append = |read: &[u8]| {
            bytes.extend_from_slice(read);
            read.len()
        };
        poll_fn(|cx| {
            let _ = down.poll(cx, shared, &mut origin.transport, client)?;
            ready!(up.poll_flush(cx, shared, &mut origin.transport))?;
            poll_read_with(client, cx, SMALL_READ, &mut append)
                .map_err(|_| RelayError::Read(Direction::Up))
        })
        .await
    }

    /// Queues bytes that were already read from the client.
    pub(super) fn queue_up(&mut self, bytes: Bytes) -> Result<(), RelayError> {
        self.up.queue(&self.shared, bytes)
    }

    /// Queues bytes that were already read from the origin.
    pub(super) fn queue_down(&mut self, bytes: Bytes) -> Result<(), RelayError> {
        self.down.queue(&self.shared, bytes)
    }

    /// The client's socket, and the origin's if no byte has crossed it in either direction.
    pub(super) fn into_ends(self) -> (&'a mut MaybeTls, Option<UpstreamSocket>) {
        (self.client, (self.up.is_unused() && self.down.is_unused()).then_some(self.origin))
    }

    fn poll_both(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), RelayError>> {
        let Self { shared, client, origin, up, down } = self;
        // A side that can no longer be written to may have sent a reply, so it is read to its end.
        // Any other error ends the relay at once.
        let is_fatal = |result: &Poll<_>| {
            matches!(result, Poll::Ready(Err(RelayError::Read(_) | RelayError::Aborted)))
        };
        let upward = up.poll(cx, shared, client, &mut origin.transport);
        if is_fatal(&upward) {
            return upward;
        }
        let downward = down.poll(cx, shared, &mut origin.transport, client);
        match (upward, downward) {
            _ if is_fatal(&downward) => downward,
            (Poll::Ready(upward), Poll::Ready(downward)) => Poll::Ready(upward.and(downward)),
            _ => Poll::Pending,
        }
    }
}

/// Sets the outcome of a relayed exchange. After an error both sides are reset, so that neither
/// mistakes the error for a clean end.
pub(super) fn finish_relay(exchange: &Exchange, result: Result<(), RelayError>) -> Teardown {
    let Err(error) = result else {
        exchange.set_outcome(Outcome::Completed);
        return Teardown::Drop;
    };
    exchange.set_outcome(match error {
        RelayError::Read(Direction::Up) | RelayError::Write(Direction::Down) => {
            Outcome::ClientAborted
        }
        RelayError::Read(Direction::Down) | RelayError::Write(Direction::Up) => {
            Outcome::OriginAborted
        }
        RelayError::Aborted => Outcome::Refused,
    });
    exchange.reset_upstream();
    Teardown::Reset
}
