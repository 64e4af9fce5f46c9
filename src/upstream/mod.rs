//! Reaching origins: DNS, TCP and TLS connections, and a pool of HTTP connections.
//!
//! The [`Resolver`] requires an [`AllowedName`](crate::policy::AllowedName), and the [`Connector`]
//! requires a [`Permit`](crate::policy::Permit) whose decision is in the audit log. The only
//! exceptions are the hosts that the operator chose: the parent proxy, webhooks and the collector.

mod alpn;
mod conn;
mod connector;
mod dns_cache;
mod dns_config;
mod error;
mod happy_eyeballs;
mod http1;
mod http2;
mod issuer_keys;
mod name_servers;
mod parent_proxy;
mod ping;
mod pool;
mod resolver;
mod socket;
mod tcp;
mod tls_client;
mod webhook;

pub(crate) use alpn::Alpn;
pub(crate) use conn::UpstreamConn;
pub(crate) use connector::{Connector, Destination, ParentMode};
pub(crate) use error::{SendError, UpstreamError, UpstreamErrorKind};
pub(crate) use http1::take_upgraded_socket;
pub(crate) use issuer_keys::IssuerKeys;
pub(crate) use name_servers::Addresses;
pub(crate) use pool::{Pool, PoolKey};
pub(crate) use resolver::Resolver;
pub(crate) use socket::{ResetHandle, UpstreamSocket};
pub(crate) use tcp::set_socket_options;
pub(crate) use tls_client::TlsClient;
