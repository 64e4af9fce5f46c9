//! Serving a tunnel, whether it came from a CONNECT, from SOCKS or from a jail's listener.
//!
//! [`connect`] authorizes the tunnel and connects to the origin. [`sniff`] finds the protocol that
//! the client speaks. The tunnel is then passed through by the [`relay`], or its requests go to the
//! HTTP handler: directly for plain HTTP, and after [`intercept`] for TLS.

mod connect;
mod intercept;
mod refused;
mod relay;
mod sniff;

pub(super) use connect::TunnelService;
pub(super) use relay::PipePool;
