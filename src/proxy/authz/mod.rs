//! Deciding on a request. Every request and tunnel, from every kind of listener, becomes a
//! [`ProxyRequest`] and passes through [`Authorizer::authorize`].

mod approval;
mod authenticate;
mod authorized;
mod authorizer;
mod handshake;
mod held_body;
mod identity_token;
mod inspect;
mod limits;
mod linked;
pub(super) mod links;
mod node_lookup;
mod request;
mod secrets;
mod unparsed;

pub(super) use authorized::Authorized;
pub(crate) use authorizer::Authorizer;
pub(crate) use inspect::PendingRequest;
pub(super) use request::{Credentials, ProxyRequest};
pub(crate) use secrets::SecretObligations;
