//! The error of a call to the agent API.

use http::StatusCode;

/// The status and the message for a call that failed, and that changed nothing.
pub(super) struct AgentApiError(pub StatusCode, pub String);
