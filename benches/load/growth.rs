//! Measures how Egret scales, at two sizes of each quantity that grows with a deployment.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use rustix::process::Signal;
use tokio::io::AsyncReadExt;

use crate::clients::{Route, hello};
use crate::harness::*;
use crate::process::median;
use crate::proxies::{Bench, RunningProxy, Scenario};

const ROUNDS: usize = 7;

const IDLE_PERIOD: Duration = Duration::from_secs(4);

pub async fn run(bench: &Bench, is_wanted: impl Fn(&str) -> bool) {
    let scenario = Scenario::relayed(bench.origins.http, "strict");
    let dir = |changes| bench.dir(scenario, changes);
    if is_wanted("growth-rules") {
        println!("\ngrowth-rules: rules in the agent's list");
        let dirs =
            [10, 10_000, 100_000].map(|n| (n, dir(json!({ "agents": { "a": web(rules(n)) } }))));
        compare(bench, scenario, &dirs).await;
    }
    if is_wanted("growth-agents") {
        println!("\ngrowth-agents: agents, which each extend a global list of 10,000 rules");
        compare(bench, scenario, &[1000, 10_000].map(|count| (count, dir(agents(count))))).await;
    }
    if is_wanted("growth-tokens") {
        println!("\ngrowth-tokens: live tokens");
        let dirs = [10_000, 100_000].map(|count| (count, with_tokens(dir(json!({})), count)));
        compare(bench, scenario, &dirs).await;
    }
    if is_wanted("growth-tunnels") {
        let most = bench.machine.max_tunnels.min(20_000);
        println!("\ngrowth-tunnels: open tunnels, and a reload that forbids them all");
        if most < 20_000 {
            println!("  the limit on descriptors allows only {most}: 20,000 take ulimit -n 51000");
        }
        for count in [most / 10, most] {
            tunnels(bench, Scenario { origin: bench.origins.echo, ..scenario }, count).await;
        }
    }
    if is_wanted("growth-workers") {
        println!("\ngrowth-workers: worker threads. The second shares its core with the load");
        let all = [1, 2].map(|cores| bench.serve(&dir(json!({})), scenario, cores));
        for (workers, cost) in [1, 2].iter().zip(request_costs(&all).await) {
            println!("  {workers:7} {cost}");
        }
    }
    if is_wanted("growth-dns") {
        println!("\ngrowth-dns: a name from proxy.hosts, and from the cache of DNS");
        let dirs = [(); 2].map(|()| dir(json!({})));
        let mut policy = dirs[1].policy();
        policy["proxy"]["hosts"] = json!({});
        dirs[1].write("egret.json5", policy.to_string());
        dirs[1].dns.set("ok.test", &["127.0.0.1"], 300);
        let all = dirs.each_ref().map(|dir| bench.serve(dir, scenario, 1));
        for (source, cost) in ["hosts", "DNS"].iter().zip(request_costs(&all).await) {
            println!("  {source:>7} {cost}");
        }
    }
}

fn rules(count: usize) -> Vec<String> {
    let rule =
        |n| if n % 2 == 0 { format!("host{n}.example.org") } else { format!("*.site{n}.example") };
    (1..count).map(rule).chain(["ok.test".to_owned()]).collect()
}

fn agents(count: usize) -> Value {
    let own = |n| json!({ "tools": { "extend": true, "web": { "allowedDomains": [format!("own{n}.example")] } } });
    let agents: Value = (1..count).map(|n| (format!("agent{n}"), own(n))).collect();
    merged(
        merged(web(rules(10_000)), json!({ "agents": agents })),
        tools(json!({ "extend": true })),
    )
}

/// Copies one token's row, because running `token create` for every token would take minutes.
fn with_tokens(dir: TestDir, count: usize) -> TestDir {
    dir.token("--agent a");
    let copy = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
         INSERT INTO tokens (id, digest, agent, session_declared, created)
         SELECT 'tok_' || n, lower(hex(randomblob(32))), agent, 0, created FROM numbers, (SELECT * FROM tokens LIMIT 1)"
    );
    rusqlite::Connection::open(dir.path(".egret/store.db")).unwrap().execute(&copy, []).unwrap();
    dir
}

fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}

/// Measures each proxy's cost per request, and the median over the rounds of its ratio to the first
/// proxy's cost. The rounds are many and short, so that noise on the machine affects all proxies
/// equally.
async fn request_costs(all: &[RunningProxy]) -> Vec<String> {
    let mut rounds = vec![Vec::new(); all.len()];
    for _ in 0..3 * ROUNDS {
        for (running, rounds) in all.iter().zip(&mut rounds) {
            rounds.push(running.cost(10_000, Route::requests).await[0] * 1e6);
        }
    }
    let describe = |own: &Vec<f64>| {
        let ratio = median(own.iter().zip(&rounds[0]).map(|(own, first)| own / first).collect());
        format!("{:5.1} µs a request ({ratio:.2}×)", median(own.clone()))
    };
    rounds.iter().map(describe).collect()
}

async fn compare(bench: &Bench, scenario: Scenario, dirs: &[(usize, TestDir)]) {
    let all: Vec<_> = dirs.iter().map(|(_, dir)| bench.serve(dir, scenario, 1)).collect();
    let costs = request_costs(&all).await;
    // By now, the proxy has released the memory that it needed only during start-up.
    let memories: Vec<_> = all.iter().map(|running| running.process.memory() / 1024.0).collect();
    for (number, (size, dir)) in dirs.iter().enumerate() {
        let proxy = all[number].egret.as_ref().unwrap();
        let start = median((0..ROUNDS).map(|_| millis(|| drop(dir.serve()))).collect());
        let revocations = (0..ROUNDS).map(|_| {
            let token = dir.token("--agent a");
            proxy.await_verdict(&token, "no.test:1", "403 domain_not_listed");
            dir.egret(&format!("token revoke {}", token.id)).succeeded();
            millis(|| proxy.await_verdict(&token, "no.test:1", "407 credentials_invalid"))
        });
        println!(
            "  {size:7} {}, {:5.1} MiB, starts in {start:4.0} ms, revokes in {:4.0} ms",
            costs[number],
            memories[number],
            median(revocations.collect())
        );
    }
}

async fn tunnels(bench: &Bench, scenario: Scenario, count: usize) {
    let running = bench.serve(&bench.dir(scenario, json!({})), scenario, 1);
    let (proxy, before) = (running.egret.as_ref().unwrap(), running.process.memory());
    let mut open = running.route.open_tunnels(count, &hello()).await;
    let memory = (running.process.memory() - before) / 1024.0;

    let cpu = running.process.cpu();
    tokio::time::sleep(IDLE_PERIOD).await;
    let at_rest = (running.process.cpu() - cpu) / IDLE_PERIOD.as_secs_f64() * 100.0;

    proxy.write_policy(merged(proxy.policy(), json!({ "agents": { "a": web(["no.test"]) } })));
    let (began, signalled) = (Instant::now(), Timestamp::now());
    proxy.signal(Signal::HUP);
    let closing = join_all(open.iter_mut().map(|stream| stream.read_u8()));
    assert!(tokio::time::timeout(DEADLINE, closing).await.unwrap().iter().all(Result::is_err));
    let closed = began.elapsed().as_millis();

    tokio::time::sleep(IDLE_PERIOD).await;
    let kept = (running.process.memory() - before) / 1024.0;
    let refusals = proxy.records(json!({ "reason": "domain_not_listed" }));
    assert_eq!(refusals.len(), count);
    let last: Timestamp = refusals[count - 1]["ts"].as_str().unwrap().parse().unwrap();
    let authorized = last.duration_since(signalled).as_millis();
    println!(
        "  {count:7} {memory:5.1} MiB, {at_rest:3.1}% of a core at rest; all re-authorized in {authorized} ms, \
         closed in {closed} ms; {kept:.1} MiB kept"
    );
}
