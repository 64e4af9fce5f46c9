//! Measures how the costs of a decision and of loading a policy grow with the number of rules.
//! It also measures the slowest requests that are known.
//! Compare the sizes within one run: `cargo bench --bench policy`.

#![allow(clippy::unwrap_used, missing_docs)]

use std::fs;
use std::hint::black_box;
use std::net::IpAddr;

use divan::Bencher;
use divan::counter::BytesCount;
use egret::fuzzing::{allows_body, expand, process_request};
use egret::{Policy, Target};

const SIZES: [usize; 3] = [10, 1_000, 100_000];
const SEEDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.fuzz/seeds/request");

fn main() {
    divan::main();
}

/// Half of the rules are exact names, and half are wildcards.
fn policy_text(rules: usize) -> String {
    let rule = |n: usize| format!("{}site{n}.example", if n.is_multiple_of(2) { "" } else { "*." });
    let web = serde_json::json!({ "allowedDomains": (0..rules).map(rule).collect::<Vec<_>>() });
    serde_json::json!({ "agents": { "a": { "tools": { "allowed": ["web"], "web": web } } } })
        .to_string()
}

#[divan::bench(consts = SIZES, args = ["site4.example", "a.b.site5.example", "a.b.other.example"])]
fn decide<const RULES: usize>(bencher: Bencher, host: &str) {
    let public: [IpAddr; 1] = ["8.8.8.8".parse().unwrap()];
    let rights = Policy::parse(&policy_text(RULES)).unwrap().rights("a", None).unwrap();
    let target: Target = format!("{host}:443").parse().unwrap();
    assert_eq!(rights.decide(&target, &public).is_allowed(), host.contains("site"));
    bencher.bench_local(|| rights.decide(black_box(&target), &public));
}

#[divan::bench(args = ["API.Example.org.:443", "bücher.example:443"])]
fn normalise(text: &str) -> Target {
    black_box(text).parse().unwrap()
}

fn seed_names() -> impl Iterator<Item = String> {
    fs::read_dir(SEEDS).unwrap().map(|seed| seed.unwrap().file_name().into_string().unwrap())
}

/// Parses, authorizes twice and rewrites each seed of the `request` fuzzer, under 49 patterns.
#[divan::bench(args = seed_names())]
fn request(bencher: Bencher, seed: &str) {
    let head = expand(&fs::read(format!("{SEEDS}/{seed}")).unwrap());
    bencher.bench_local(|| process_request(black_box(&head)).unwrap());
}

/// Checks a JSON body against a rule. The throughput stays level if the time is linear in the size.
#[divan::bench(consts = [1, 8, 31], args = ["messages", "small-objects"], sample_count = 10)]
fn body<const MIB: usize>(bencher: Bencher, shape: &str) {
    let message =
        format!(r#"{{"role":"user","text":"{}"}}"#, r#"A line of \"text\".\n"#.repeat(20));
    let item = if shape == "messages" { &message } else { r#"{"a":1,"b":[true]}"# };
    let filler = vec![item; (MIB << 20) / (item.len() + 1)].join(",");
    let body = format!(r#"{{"other":[{filler}],"items":[{{"kind":1}}],"to":"me"}}"#);
    bencher
        .counter(BytesCount::of_str(&body))
        .bench_local(|| assert!(allows_body("/json", black_box(body.as_bytes()))));
}

#[divan::bench(args = SIZES, sample_count = 10)]
fn load(bencher: Bencher, rules: usize) {
    let text = policy_text(rules);
    bencher.bench_local(|| Policy::parse(&text).unwrap());
}
