//! Parsers that turn bytes into the facts that the policy reads. They do no I/O, and each has a
//! fuzz target.

pub(crate) mod assets;
mod case_folding;
pub(crate) mod coding;
pub(crate) mod credential_names;
pub(crate) mod git;
pub(crate) mod graphql;
pub(crate) mod json;
pub(crate) mod jwt;
pub(crate) mod mcp;
pub(crate) mod model;
pub(crate) mod query;
pub(crate) mod request_line;
pub(crate) mod response_coding;
pub(crate) mod socks;
pub(crate) mod sse;
pub(crate) mod tls_hello;

/// The largest HTTP request head that the proxy reads.
pub(crate) const MAX_HEAD: usize = 64 << 10;
