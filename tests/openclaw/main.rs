//! Tests Egret and its plugin with the released OpenClaw: `cargo test --test openclaw`. `.ci/install`
//! installs OpenClaw. It runs only in namespaces with no network but loopback, against a mock model.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../programs/namespaces.rs"]
mod namespaces;
#[allow(dead_code, reason = "this suite only locates programs")]
#[path = "../programs/testbed.rs"]
mod testbed;

mod beside_serve;
mod gateway;
mod in_a_jail;
mod installation;
mod model;
mod resolution;
