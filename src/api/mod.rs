//! The API under `/v1`, and the console's page. `egret serve` serves them at `proxy.api`, and
//! `egret console` serves the same routes on loopback.
//!
//! [`server`] accepts a request, [`guard`] checks where it comes from, [`routes`] says which roles
//! may make it, and [`auth`] finds its key. One of the [`handlers`] then answers, for the key's
//! agents only. [`openapi`] completes the document that is generated from those handlers.

mod auth;
mod error;
mod guard;
mod handlers;
mod local_console;
mod log;
mod openapi;
mod policy_source;
mod request;
mod routes;
mod server;
mod state;
mod throttle;

pub(crate) use local_console::LocalConsole;
pub(crate) use server::ApiServer;
