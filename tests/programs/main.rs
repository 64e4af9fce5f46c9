//! Tests the real binary with real programs as its clients and its store:
//! `cargo test --test programs`. `.ci/install` installs the programs. If a program is missing, its
//! test fails and names it.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../harness/mod.rs"]
mod harness;

#[cfg(target_os = "linux")]
mod api_on_a_network;
#[cfg(target_os = "linux")]
mod aws;
#[cfg(target_os = "linux")]
mod browsers;
#[cfg(target_os = "linux")]
mod clock_jumps;
mod console;
mod console_for_teams;
mod devtools;
#[cfg(target_os = "linux")]
mod git_server;
#[cfg(target_os = "linux")]
mod incidents;
#[cfg(target_os = "linux")]
mod intercepted_clients;
#[cfg(target_os = "linux")]
mod jail_attached;
#[cfg(target_os = "linux")]
mod jail_escapes;
#[cfg(target_os = "linux")]
mod jail_limits;
#[cfg(target_os = "linux")]
mod jail_mounts;
#[cfg(target_os = "linux")]
mod jail_process;
#[cfg(target_os = "linux")]
mod jail_runner;
#[cfg(target_os = "linux")]
mod jail_settings;
#[cfg(target_os = "linux")]
mod jail_sharing;
#[cfg(target_os = "linux")]
mod jail_terminal;
#[cfg(target_os = "linux")]
mod jail_workspace;
#[cfg(target_os = "linux")]
mod jailed_clients;
#[cfg(target_os = "linux")]
mod jailed_runs;
mod json_readers;
mod many_launches;
mod masked_downloads;
#[cfg(target_os = "linux")]
mod monitoring;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod openapi;
mod postgres;
mod proxy_variables;
mod run_scope;
mod self_signed;
#[cfg(target_os = "linux")]
mod services;
mod socks_and_tls_clients;
#[cfg(target_os = "linux")]
mod system_dns;
mod testbed;
mod workloads;
