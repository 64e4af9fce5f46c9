//! Compares the CPU time of Egret with that of another proxy. Both run at the same moment on one
//! core, each with its own load, so that the machine's noise affects both alike.

use crate::clients::{Route, hello};
use crate::harness::Value;
use crate::http_client::KeyExchange::{PostQuantum, X25519};
use crate::http_client::Transport::{Http1Tls, Http2Tls};
use crate::origins::Origins;
use crate::process::median;
use crate::proxies::ProxyKind::{Baseline, Egret, Haproxy, Squid};
use crate::proxies::{Bench, ProxyKind, RunningProxy, Scenario};
use crate::workloads::{Workload, intercepted_service_hosts, services};

const ROUNDS: usize = 6;
const IDLE_TUNNELS: usize = 4000;
const TRANSFER_MIB: usize = 768;

/// Squid does not speak HTTP/2.
const BOTH: &[ProxyKind] = &[Haproxy, Squid];
const HAPROXY: &[ProxyKind] = &[Haproxy];

/// The figures of two proxies in each round.
type Rounds = Vec<[f64; 2]>;

/// A name, a load, the number of operations in a round, and the proxies to compare with.
type Row = (&'static str, Scenario, Workload, usize, &'static [ProxyKind]);

const SERVICE_ROWS: [(&str, Workload, usize); 2] =
    [("service-model", Workload::ModelRequests, 1000), ("service-push", Workload::Pushes, 15)];

fn rows(origins: &Origins) -> Vec<Row> {
    use Workload::*;
    let http = Scenario::relayed(origins.http, "strict");
    let [echo, bulk] = [origins.echo, origins.bulk].map(|own| Scenario::relayed(own, "normal"));
    let sniffed = Scenario::relayed(origins.echo, "strict");
    let [https, http1, http2] =
        [origins.https, origins.site_http1, origins.site_http2].map(Scenario::intercepted);
    vec![
        ("request-64", http, Requests, 30_000, BOTH),
        ("request-one", http, RequestsOnOneConnection, 15_000, HAPROXY),
        ("tunnel-plain", echo, Tunnels, 5000, BOTH),
        ("tunnel-tls", sniffed, TlsTunnels, 5000, HAPROXY),
        ("bulk", bulk, Bulk, 2, BOTH),
        ("intercepted-request-h1", https, InterceptedHttp1, 25_600, BOTH),
        ("intercepted-request-h2", http2, InterceptedHttp2, 25_600, HAPROXY),
        ("intercepted-connection-x25519", https, InterceptedConnections(X25519), 800, BOTH),
        ("intercepted-connection-pq", https, InterceptedConnections(PostQuantum), 800, HAPROXY),
        ("intercepted-download-h1", http1, Download(Http1Tls), TRANSFER_MIB, HAPROXY),
        ("intercepted-download-h2", http2, Download(Http2Tls), TRANSFER_MIB, HAPROXY),
        ("intercepted-upload-h1", http1, Upload(Http1Tls), TRANSFER_MIB, HAPROXY),
        ("intercepted-upload-h2", http2, Upload(Http2Tls), TRANSFER_MIB, HAPROXY),
    ]
}

pub async fn run(bench: &Bench, is_wanted: impl Fn(&str) -> bool) {
    let peers = |usual| if bench.baseline.is_some() { &[Baseline][..] } else { usual };
    for (name, scenario, workload, count, usual) in rows(&bench.origins) {
        for &peer in peers(usual) {
            let name = format!("{name}/{peer}");
            if is_wanted(&name) {
                let start = || [Egret, peer].map(|kind| bench.start(kind, scenario));
                print_row(&name, "µs", &measure_cpu(start, workload, count).await);
            }
        }
    }
    for (name, workload, count) in SERVICE_ROWS {
        if is_wanted(name) {
            let policies = [services(bench.origins.site_http1), intercepted_service_hosts()];
            let start = || policies.clone().map(|own| serve_service_hosts(bench, own));
            print_row(
                &format!("{name}/intercepted"),
                "µs",
                &measure_cpu(start, workload, count).await,
            );
        }
    }
    let sniffed = Scenario::relayed(bench.origins.echo, "strict");
    for &peer in peers(BOTH) {
        let name = format!("idle/{peer}");
        if is_wanted(&name) {
            print_row(&name, "KiB", &measure_idle(bench, [Egret, peer], sniffed).await);
        }
    }
}

/// Applies each load once to Egret alone, for profile-guided optimisation. An instrumented binary
/// writes its profile when it exits, so each proxy is stopped and not killed.
pub async fn train(bench: &Bench) {
    let apply = async |mut running: RunningProxy, workload: Workload, count| {
        workload.apply(&running.route, count).await;
        running.egret.take().unwrap().stop();
    };
    for (_, scenario, workload, count, _) in rows(&bench.origins) {
        apply(bench.start(Egret, scenario), workload, count).await;
    }
    for (_, workload, count) in SERVICE_ROWS {
        apply(serve_service_hosts(bench, services(bench.origins.site_http1)), workload, count)
            .await;
    }
}

fn serve_service_hosts(bench: &Bench, changes: Value) -> RunningProxy {
    let scenario = Scenario::intercepted(bench.origins.site_http1);
    bench.serve(&bench.dir(scenario, changes), scenario, 1)
}

/// Returns the CPU microseconds of one operation. Each round has new processes, and the two proxies
/// take turns to go first.
async fn measure_cpu(
    start: impl Fn() -> [RunningProxy; 2],
    workload: Workload,
    count: usize,
) -> Rounds {
    let load = async |route: &Route, count| workload.apply(route, count).await;
    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        let mut pair = start();
        pair.rotate_left(round % 2);
        let warm_up = count.div_ceil(10);
        tokio::join!(pair[0].cost(warm_up, &load), pair[1].cost(warm_up, &load));
        let costs = tokio::join!(pair[0].cost(count, &load), pair[1].cost(count, &load));
        rounds.push([costs.0[0] * 1e6, costs.1[0] * 1e6]);
        rounds[round].rotate_left(round % 2);
    }
    rounds
}

/// Returns the resident KiB of one open tunnel, without the kernel's.
async fn measure_idle(bench: &Bench, kinds: [ProxyKind; 2], scenario: Scenario) -> Rounds {
    let (count, hello) = (IDLE_TUNNELS.min(bench.machine.max_tunnels / 2), hello());
    let mut rounds = vec![[0.0; 2]; ROUNDS];
    for round in &mut rounds {
        for (kind, each) in kinds.into_iter().zip(round) {
            let running = bench.start(kind, scenario);
            running.route.tunnels(500, &hello).await;
            let before = running.process.memory();
            let _open = running.route.open_tunnels(count, &hello).await;
            *each = (running.process.memory() - before) / count as f64;
        }
    }
    rounds
}

/// Prints each proxy's median, and the median and the range of their ratio.
fn print_row(name: &str, unit: &str, rounds: &Rounds) {
    let [egret, peer] = [0, 1].map(|which| median(rounds.iter().map(|r| r[which]).collect()));
    let mut ratios: Vec<_> = rounds.iter().map(|[egret, peer]| egret / peer).collect();
    ratios.sort_by(f64::total_cmp);
    let (lowest, highest) = (ratios[0], ratios[ROUNDS - 1]);
    let ratio = f64::midpoint(ratios[(ROUNDS - 1) / 2], ratios[ROUNDS / 2]);
    println!(
        "{name:40} {egret:9.1} ÷ {peer:9.1} {unit:3} = {ratio:.2} ({lowest:.2} to {highest:.2})"
    );
}
