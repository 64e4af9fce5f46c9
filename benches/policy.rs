//! Measures how the costs of a decision and of loading a policy grow with the number of rules.
//! It also measures the slowest requests that are known.
//! Compare the sizes within one run: `cargo bench --bench policy`.

#![allow(clippy::unwrap_used, missing_docs)]

use std::fs;
use std::hint::black_box;
use std::net::IpAddr;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use egret::fuzzing::{allows_body, expand, process_request};
use egret::{Policy, Target};

const SIZES: [usize; 3] = [10, 1_000, 100_000];

/// Half of the rules are exact names, and half are wildcards.
fn policy_text(rules: usize) -> String {
    let rule = |n: usize| format!("{}site{n}.example", if n.is_multiple_of(2) { "" } else { "*." });
    let web = serde_json::json!({ "allowedDomains": (0..rules).map(rule).collect::<Vec<_>>() });
    serde_json::json!({ "agents": { "a": { "tools": { "allowed": ["web"], "web": web } } } })
        .to_string()
}

fn decide(c: &mut Criterion) {
    let public: [IpAddr; 1] = ["8.8.8.8".parse().unwrap()];
    let cases = [
        ("exact", "site4.example:443", true),
        ("wildcard", "a.b.site5.example:443", true),
        ("refused", "a.b.other.example:443", false),
    ];
    let mut group = c.benchmark_group("decide");
    for size in SIZES {
        let rights = Policy::parse(&policy_text(size)).unwrap().rights("a", None).unwrap();
        for (name, target, allowed) in cases {
            let target: Target = target.parse().unwrap();
            assert_eq!(rights.decide(&target, &public).is_allowed(), allowed);
            group.bench_function(BenchmarkId::new(name, size), |b| {
                b.iter(|| rights.decide(black_box(&target), &public))
            });
        }
    }
}

fn normalise(c: &mut Criterion) {
    let mut group = c.benchmark_group("normalise");
    for (name, text) in [("ascii", "API.Example.org.:443"), ("idna", "bücher.example:443")] {
        group.bench_function(name, |b| b.iter(|| black_box(text).parse::<Target>().unwrap()));
    }
}

/// Parses, authorizes twice and rewrites each seed of the `request` fuzzer, under 49 patterns.
fn request(c: &mut Criterion) {
    let mut group = c.benchmark_group("request");
    let seeds = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.fuzz/seeds/request")).unwrap();
    for seed in seeds.map(Result::unwrap) {
        let head = expand(&fs::read(seed.path()).unwrap());
        group.bench_function(seed.file_name().to_str().unwrap(), |b| {
            b.iter(|| process_request(black_box(&head)).unwrap())
        });
    }
}

/// Checks a JSON body against a rule. The throughput stays level if the time is linear in the size.
fn body(c: &mut Criterion) {
    let message =
        format!(r#"{{"role":"user","text":"{}"}}"#, r#"A line of \"text\".\n"#.repeat(20));
    let mut group = c.benchmark_group("body");
    group.sample_size(10);
    for (shape, item) in [("messages", &*message), ("small-objects", r#"{"a":1,"b":[true]}"#)] {
        for mib in [1, 8, 31] {
            let filler = vec![item; (mib << 20) / (item.len() + 1)].join(",");
            let body = format!(r#"{{"other":[{filler}],"items":[{{"kind":1}}],"to":"me"}}"#);
            group.throughput(Throughput::Bytes(body.len() as u64));
            group.bench_function(BenchmarkId::new(shape, format!("{mib}MiB")), |b| {
                b.iter(|| assert!(allows_body("/json", black_box(body.as_bytes()))))
            });
        }
    }
}

fn load(c: &mut Criterion) {
    let mut group = c.benchmark_group("load");
    group.sample_size(10);
    for size in SIZES {
        let text = policy_text(size);
        group.bench_function(BenchmarkId::from_parameter(size), |b| {
            b.iter(|| Policy::parse(&text).unwrap())
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = decide, normalise, request, body, load
}
criterion_main!(benches);
