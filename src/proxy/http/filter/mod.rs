//! Filters carry out the obligations of an allowed request.
//!
//! The handler runs a flat list of them: in order on the request, and in reverse order on the
//! response. A filter may edit a head, fail the exchange, or add a [`BodyFilter`](api::BodyFilter).
//! To add a filter, implement [`Filter`](api::Filter) and give it a place in [`chain`].

mod api;
mod assets;
mod body;
mod chain;
mod cors;
mod decode;
mod inject;
mod meter;
mod range;
mod redact;
mod service;
mod sign;
mod strip;
mod url;

pub(super) use api::HttpError;
pub(crate) use api::{BodyError, BodyFilters};
pub(super) use body::FilteredBody;
pub(super) use chain::FilterChain;
pub(super) use range::{RANGE_HEADERS, remove_range};
pub(super) use redact::redact_body;
