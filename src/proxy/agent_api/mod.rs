//! The agent API at `http://egret.internal/`, where an agent asks about itself and starts
//! sub-agents. No call to it widens any rights.

mod error;
mod policy;
mod routes;
mod sessions;
mod token_exchange;

pub(super) use routes::AgentApi;
pub(super) use sessions::Sessions;
