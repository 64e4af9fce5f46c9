//! Runs ten minutes of every kind of traffic, services included, with refusals, reloads, revocations and client
//! disconnects.

use std::time::{Duration, Instant};

use crate::clients::{Route, hello};
use crate::harness::*;
use crate::proxies::{Bench, Scenario};
use crate::workloads::{Workload, services};

const MINUTES: u64 = 10;

pub async fn run(bench: &Bench) {
    println!("\nsoak: mixed traffic for {MINUTES} minutes");
    let (origins, hello) = (&bench.origins, hello());
    let scenario = Scenario::intercepted(origins.https);
    let network = json!({
        "allowedPorts": [origins.http, origins.https, origins.echo, origins.site_http2],
        "inspectDomains": [format!("ok.test:{}", origins.https)],
    });
    let audit = json!({ "retain": { "size": "512MiB" } });
    let settings = json!({ "tools": { "network": network }, "audit": audit });
    let dir = bench.dir(scenario, merged(services(origins.site_http2), settings));
    let running = bench.serve(&dir, scenario, 1);
    let proxy = running.egret.as_ref().unwrap();
    let route = |origin| Route { origin, ..running.route.clone() };
    let holdings = || {
        let (memory, descriptors) =
            (running.process.memory() / 1024.0, running.process.descriptors());
        format!("{memory:5.1} MiB, {descriptors:4} descriptors")
    };
    println!("  at first:  {}", holdings());
    let (began, mut rounds) = (Instant::now(), 0);
    for minute in 1..=MINUTES {
        while began.elapsed() < Duration::from_secs(60 * minute) {
            let token = dir.token("--agent a");
            let doomed = Route { login: Some(token.auth_header_as("a")), ..route(origins.echo) };
            let _revoked = doomed.open_tunnels(200, &hello).await;
            let [plain, echo, site] = [origins.http, origins.echo, origins.site_http2].map(route);
            tokio::join!(
                plain.requests(5000),
                echo.tunnels(500, &hello),
                running.route.requests_in_tls(2000),
                Workload::ModelRequests.apply(&site, 49),
                Workload::Pushes.apply(&site, 1)
            );
            for _ in 0..50 {
                assert_eq!(proxy.connect(&token, "no.test:443"), "403 domain_not_listed");
                proxy.client().send("GET http://ok.test/ HT");
            }
            dir.egret(&format!("token revoke {}", token.id)).succeeded();
            proxy.await_verdict(&token, "no.test:443", "407 credentials_invalid");
            rounds += 1;
            let list = ["ok.test".to_owned(), format!("round{rounds}.test")];
            dir.write_policy(merged(dir.policy(), json!({ "agents": { "a": web(list) } })));
        }
        println!("  minute {minute:2}: {}, {rounds} rounds of 7,850", holdings());
    }
    // This wait exceeds both the idle timeout of pooled connections and the duration of a retention
    // pass.
    tokio::time::sleep(Duration::from_secs(45)).await;
    println!("  at rest:   {}", holdings());
    dir.egret("audit verify").succeeded();
    println!("  every reply was right, and the log verifies");
}
