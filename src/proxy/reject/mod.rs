//! Telling a client why its request failed.
//!
//! A [`Refusal`] or an upstream error becomes an [`Explanation`], which an [`ErrorResponse`] writes
//! as text, as JSON or as a SOCKS reply.

mod advice;
mod explanation;
mod page;
mod refusal;
mod request_line;
mod response;
mod service;
mod socks;
mod upstream;

pub(super) use explanation::Explanation;
pub(crate) use refusal::Refusal;
pub(super) use request_line::RequestLine;
pub(super) use response::{ErrorFormat, ErrorResponse};
pub(super) use upstream::{explain_upstream_error, outcome_of};

/// A fatal TLS `access_denied` alert. Clients report it more usefully than a closed connection.
pub(super) const TLS_ACCESS_DENIED: &[u8] = &[0x15, 3, 3, 0, 2, 2, 49];
