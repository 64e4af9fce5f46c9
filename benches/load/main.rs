//! Compares Egret with haproxy and Squid, and measures how Egret scales and how
//! it withstands abuse: `cargo bench --bench load`.
//!
//! The proxies have one core. The load generator and the origins share another core, and
//! all traffic is on loopback. Arguments after `--` select the measurements whose names start with
//! one of them. `soak`, `shared-requests`, `shared-queries` and `training` run only if they are
//! named. `EGRET_BENCH_BINARY` names another binary to measure, and `EGRET_BENCH_BASELINE` a binary
//! to compare with. `docs/speed.md` describes the method.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]
#![allow(missing_docs)]

#[cfg(target_os = "linux")]
#[path = "../../tests/harness/mod.rs"]
mod harness;

#[cfg(target_os = "linux")]
mod abuses;
#[cfg(target_os = "linux")]
mod body;
#[cfg(target_os = "linux")]
mod churn;
#[cfg(target_os = "linux")]
mod clients;
#[cfg(target_os = "linux")]
mod growth;
#[cfg(target_os = "linux")]
mod http_client;
#[cfg(target_os = "linux")]
mod latency;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod neighbour;
#[cfg(target_os = "linux")]
mod origins;
#[cfg(target_os = "linux")]
mod paired;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod proxies;
#[cfg(target_os = "linux")]
mod shared_log;
#[cfg(target_os = "linux")]
mod soak;
#[cfg(target_os = "linux")]
mod testbed;
#[cfg(target_os = "linux")]
mod workloads;

#[cfg(target_os = "linux")]
fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted =
        |name: &str| words.is_empty() || words.iter().any(|word| name.starts_with(word));
    let machine = process::Machine::claim();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let bench = proxies::Bench::new(machine);
        let before = process::stolen_and_all_time();
        paired::run(&bench, is_wanted).await;
        if is_wanted("latency") {
            latency::run(&bench).await;
        }
        growth::run(&bench, is_wanted).await;
        churn::run(&bench, is_wanted);
        neighbour::run(&bench, is_wanted).await;
        memory::run(&bench, is_wanted).await;
        let after = process::stolen_and_all_time();
        let stolen = 100.0 * (after[0] - before[0]) / (after[1] - before[1]).max(1.0);
        println!("\nother guests of this machine's host took {stolen:.1}% of its time");
        if words.iter().any(|word| word == "shared-requests") {
            shared_log::requests(&bench).await;
        }
        if words.iter().any(|word| word == "shared-queries") {
            shared_log::queries(&bench);
        }
        if words.iter().any(|word| word == "training") {
            paired::train(&bench).await;
        }
        if words.iter().any(|word| word == "soak") {
            soak::run(&bench).await;
        }
    });
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("this benchmark reads /proc, so it needs Linux");
}
