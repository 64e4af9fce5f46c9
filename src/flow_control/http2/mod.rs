//! The parts of an HTTP/2 connection that are the same towards clients and origins.
//!
//! The proxy uses the `h2` crate directly. Hyper has one fixed window for all streams, and leaves
//! received frames in `h2`, where a frame of one byte costs some hundreds.
//!
//! The task that drives a connection works in rounds. It polls `h2`, which reads a limited number of
//! frames through [`Http2Io`]. Then its [`Receiver`] moves their data to each stream's own queue.

mod cork;
mod io;
mod receiver;
mod scanner;
mod send;
mod stream;
#[cfg(test)]
mod tests;

pub(crate) use io::{Http2Io, IoMonitor};
pub(crate) use receiver::{Receiver, ReceiverGuard};
pub(crate) use send::{prepare_headers, send_body};
pub(crate) use stream::Http2Body;

/// The window with which every stream starts (RFC 9113, section 6.9.2).
pub(crate) const INITIAL_WINDOW: u32 = 65_535;

/// The streams' windows bound memory. This one is large, so that a stalled stream delays no other.
pub(crate) const CONNECTION_WINDOW: u32 = 1 << 30;
