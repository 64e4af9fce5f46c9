//! Egret is a forward proxy for AI agents. A credential says which agent is calling, a layered
//! policy says where that agent may go, and every decision is on record before a byte leaves.
//!
//! The product is the `egret` command. This library lets a program load a [`Policy`], ask it for
//! decisions, which takes no I/O, and run a [`Proxy`] of its own.

mod api;
mod audit;
mod cli;
mod config;
mod console;
mod control;
mod embedded;
mod flow_control;
#[doc(hidden)]
pub mod fuzzing;
mod identity;
mod init;
mod inspect;
mod launch;
mod limits;
mod notify;
mod policy;
mod protocol;
mod proxy;
mod secrets;
mod steps;
mod store;
mod sys;
#[cfg(test)]
mod testing;
mod tls;
mod upstream;

#[doc(hidden)]
pub use cli::run_command_line;
pub use config::{LoadError, LookupError, Policy};
pub use embedded::{Proxy, ProxyError};
pub use policy::{Rights, Target, TargetError, Verdict};
