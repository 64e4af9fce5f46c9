//! A client connection: what is known of it, the state that it is in, and how another task ends it.

mod capacity;
mod drain;
mod idle_timer;
mod info;
mod interrupt;
mod io;
mod lifecycle;
mod state;

pub(super) use capacity::Capacity;
pub(super) use drain::Drain;
pub(super) use info::ConnectionInfo;
pub(crate) use info::ListenerMode;
pub(super) use info::RefusedTunnel;
pub(super) use interrupt::Interrupt;
pub(super) use io::{HALF_CLOSE_MS, MAX_READ, SMALL_READ, Teardown, poll_read_with, read_some};
pub(super) use lifecycle::Lifecycle;
pub(super) use state::{ConnectionEvent, ConnectionState};
