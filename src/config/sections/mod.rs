//! A reader for each key of the policy file, named for that key.
//!
//! [`settings`] collects the sections that configure the process. [`agents`] merges the layers of
//! `tools` for each agent and session.

pub(super) mod agents;
pub(super) mod agents_listen;
pub(super) mod audit;
pub(super) mod audit_export;
mod conditions;
pub(super) mod credentials;
mod lists;
pub(super) mod presets;
pub(super) mod proxy;
pub(super) mod proxy_api;
pub(super) mod proxy_memory;
pub(super) mod proxy_notify;
pub(super) mod proxy_tls;
pub(super) mod proxy_upstream;
pub(super) mod request_rules;
mod run;
pub(super) mod secrets;
pub(super) mod services;
pub(super) mod settings;
pub(super) mod store;
pub(super) mod tests;
pub(super) mod tls;
pub(super) mod tools;
