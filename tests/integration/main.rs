//! Black-box tests of the real binary over loopback. They need no network, root or other program.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../harness/mod.rs"]
mod harness;

mod acts_for;
mod admin;
mod agent_api;
mod api;
mod api_roles;
mod api_tokens;
mod approvals;
#[cfg(target_os = "linux")]
mod approvals_watch;
mod attach;
mod audit_events;
mod audit_export;
mod audit_list;
mod audit_log;
mod audit_partial;
mod audit_retention;
mod audit_suggest_replay;
mod audit_summary;
mod audit_verify;
mod authentication;
mod bad_requests;
mod block_page;
mod body_rules;
mod ca;
mod check;
mod compatibility;
mod compatibility_policy;
mod compatibility_v2;
mod console;
mod diagnostics;
mod dns_and_pool;
mod fail_closed;
#[cfg(target_os = "linux")]
mod fair_share;
mod faults;
mod forwarding;
mod grants;
mod http2;
mod http2_guards;
mod inheritance;
mod init;
mod input_limits;
mod interception;
mod labels;
mod layers;
mod limits;
mod linked_assets;
mod manual;
mod masking;
mod notify;
mod oidc;
mod openclaw;
mod policy_commands;
mod proxy_protocol;
mod refusals;
mod reload;
mod remedies;
mod replicas;
mod revocation;
mod run;
mod run_settings;
mod secret_commands;
mod secret_placement;
mod secrets;
mod services;
mod shutdown;
mod sigv4;
mod socks;
mod store_files;
mod store_restore;
mod store_url;
mod streaming;
mod tls_listener;
mod tunnel_sniffing;
mod tunnels;
mod upstream_proxy;
