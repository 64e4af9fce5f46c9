//! The running proxy. Each module uses only those listed after it.
//!
//! | Module | Job |
//! |---|---|
//! | [`server`] | builds the parts, starts them and stops them |
//! | [`supervisor`] | makes the proxy refuse everything if a background task stalls or dies |
//! | [`enforcer`], [`housekeeping`], [`admin`] | timeouts and re-authorization; periodic clean-up; health and metrics |
//! | [`overload`] | closes connections of the agents that hold the most, when another needs its share |
//! | [`listener`] | accepts a client, and detects its protocol |
//! | [`tunnel`] | connects a tunnel, sniffs its first bytes, and relays or intercepts it |
//! | [`http`] | serves HTTP/1 and HTTP/2 through one handler and its filters |
//! | [`agent_api`] | answers requests to `egret.internal` |
//! | [`authz`] | authenticates, authorizes, applies limits, resolves and records |
//! | [`exchange`] | tracks an allowed request or tunnel until its `close` record |
//! | [`record`] | writes decisions to the audit log |
//! | [`conn`] | the state machine, idle timer and interrupts of a client connection |
//! | [`reject`] | explains a refusal or a failure to the client |

mod admin;
mod agent_api;
mod authz;
mod conn;
mod enforcer;
mod exchange;
mod housekeeping;
mod http;
mod listener;
mod overload;
mod record;
mod reject;
mod server;
mod supervisor;
#[cfg(test)]
mod testing;
mod tunnel;

pub(crate) use conn::ListenerMode;
pub(crate) use http::fuzzing::process_head;
pub(crate) use listener::{AttachHandshake, Listener, Listeners};
pub(crate) use reject::Refusal;
pub(crate) use server::{Server, ServerOptions, runtime};
