//! The protocols that are offered to an origin in the TLS handshake.

/// The versions of HTTP that an origin may choose from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alpn {
    Http1,
    Http1OrHttp2,
}
