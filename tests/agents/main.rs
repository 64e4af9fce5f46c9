//! Drives real coding agents through `egret init --for` and `egret run`: `cargo test --test agents`.
//! `.ci/install` installs the programs. Each test needs root, for a network namespace that has only
//! loopback, and runs the programs as an unprivileged user.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../programs/git_server.rs"]
#[allow(dead_code, reason = "each suite uses its own part")]
mod git_server;
#[path = "../harness/mod.rs"]
mod harness;
#[path = "../programs/jail_runner.rs"]
#[allow(dead_code, reason = "each suite uses its own part")]
mod jail_runner;
#[path = "../programs/testbed.rs"]
#[allow(dead_code, reason = "each suite uses its own part")]
mod testbed;

mod coding_agents;
mod models;
mod repositories;
mod servers;
mod terminal;
mod workstation;
