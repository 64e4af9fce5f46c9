//! The latency that each proxy adds to a request. The proxies take turns, because two on one core
//! would delay each other.

use crate::clients::Route;
use crate::process::percentile;
use crate::proxies::{Bench, ProxyKind, Scenario};

const ROUNDS: usize = 7;

pub async fn run(bench: &Bench) {
    println!("\nlatency: what is added to a request, at 1,000 a second");
    let scenario = Scenario::relayed(bench.origins.http, "strict");
    let all = [ProxyKind::Egret, ProxyKind::Haproxy, ProxyKind::Squid]
        .map(|kind| (kind, bench.start(kind, scenario)));
    let address = ([127, 0, 0, 1], scenario.origin).into();
    let direct = Route { address, origin: scenario.origin, login: None, authority: String::new() };
    let ways: Vec<_> = all.iter().map(|(_, running)| &running.route).chain([&direct]).collect();
    let mut times = vec![Vec::new(); ways.len()];
    for _ in 0..ROUNDS {
        for (route, times) in ways.iter().zip(&mut times) {
            times.extend(route.latencies(500).await);
        }
    }
    let ranks: Vec<_> =
        times.iter_mut().map(|own| [50, 99].map(|rank| percentile(own, rank))).collect();
    for ((kind, _), own) in all.iter().zip(&ranks) {
        let [p50, p99] = [0, 1].map(|which| own[which] - ranks[all.len()][which]);
        println!("  {:8} {p50:7.0} µs at p50 {p99:7.0} µs at p99", format!("{kind:?}"));
    }
}
