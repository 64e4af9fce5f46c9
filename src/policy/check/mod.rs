//! The checks, one in each file. Each looks at one kind of fact, and none calls the next.

pub(super) mod address;
mod command;
pub(super) mod host;
mod linked;
pub(super) mod protocol;
mod request;
mod secret;
pub(super) mod service;
