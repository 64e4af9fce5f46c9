//! A function for each route. Its doc comment and its types become the route's OpenAPI description.

pub(super) mod agents;
pub(super) mod approvals;
pub(super) mod grants;
pub(super) mod log;
mod mint_request;
pub(super) mod runs;
pub(super) mod status;
pub(super) mod tokens;
