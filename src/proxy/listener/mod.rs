//! Accepting clients, and handing each to the stage that serves its protocol.
//!
//! [`bind`] opens the sockets. [`accept`] takes each connection, and [`serve`] runs it from its first
//! byte to its close, once [`detect`] has found out what the client speaks. [`attach`] turns a
//! connection from `egret run --proxy` into the jail's connection that it carries, and
//! [`proxy_protocol`] turns a load balancer's connection into its client's.

mod accept;
mod attach;
mod bind;
mod detect;
mod proxy_protocol;
mod serve;
mod socks;
mod tls;

pub(super) use accept::accept_loop;
pub(crate) use attach::AttachHandshake;
pub(crate) use bind::{Listener, Listeners};
pub(super) use serve::ConnectionService;
