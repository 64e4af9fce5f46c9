//! Measures what `audit.shared` costs requests, and how fast a large shared log answers. PostgreSQL
//! has its default settings, and shares both cores with the proxy and the load.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, setpriority_process};

use crate::clients::Route;
use crate::harness::postgres::Cluster;
use crate::harness::*;
use crate::process::{median, percentile};
use crate::proxies::{Bench, RunningProxy, Scenario};

const ROUNDS: usize = 7;

/// Each of these clients sends a request every `PERIOD`, and each request is two records.
const CLIENTS: usize = 55;
const PERIOD: Duration = Duration::from_millis(5);

const DAYS: u64 = 10;
const AGENTS: u64 = 200;
const HOSTS: u64 = 500;

pub async fn requests(bench: &Bench) {
    let cluster = bench.machine.on_cores(2, Cluster::stock);
    let scenario = Scenario::relayed(bench.origins.http, "strict");
    let pair = [false, true].map(|shared| {
        let settings = json!({
            "store": { "url": cluster.new_url() },
            "audit": { "shared": shared },
            "proxy": { "admin": "127.0.0.1:0" },
        });
        bench.serve(&bench.dir(scenario, settings), scenario, 1)
    });
    compare("at its usual priority", &pair).await;
    lower_priority(&cluster);
    compare("at the lowest priority", &pair).await;
}

/// Each of PostgreSQL's processes has a session of its own, and Linux may schedule sessions as groups.
fn lower_priority(cluster: &Cluster) {
    for pid in cluster
        .sql("postgres", "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
        .lines()
    {
        setpriority_process(Pid::from_raw(pid.parse().unwrap()), 19).unwrap();
        let group = format!("/proc/{pid}/autogroup");
        if fs::exists(&group).unwrap() {
            // The kernel limits how often a user may do this.
            eventually("a lower priority", || fs::write(&group, "19").ok());
        }
    }
}

async fn compare(priority: &str, pair: &[RunningProxy; 2]) {
    println!("\nshared-requests, with PostgreSQL {priority}\n  {:40} {:>9} {:>9}", "", "off", "on");
    let (mut paced, mut saturated) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        paced.push([paced_round(&pair[0]).await, paced_round(&pair[1]).await]);
        let off = pair[0].cost(40_000, Route::requests).await;
        let began = Instant::now();
        let on = pair[1].cost(40_000, Route::requests).await;
        await_no_lag(&pair[1]);
        saturated.push([[off[1], 2.0 * off[1]], [on[1], 80_000.0 / began.elapsed().as_secs_f64()]]);
    }
    print_rows(
        &paced,
        ["paced: records a second", "paced: p50, µs", "paced: p99, µs", "paced: proxy's CPU, µs"],
    );
    print_rows(
        &saturated,
        ["unpaced: requests a second", "unpaced: records a second, to the last"],
    );
}

/// Returns the records that reached their destination each second, two percentiles of latency, and
/// the proxy's CPU time for each request.
async fn paced_round(running: &RunningProxy) -> [f64; 4] {
    let (cpu, began) = (running.process.cpu(), Instant::now());
    let client = async |number: usize| {
        tokio::time::sleep(PERIOD.mul_f64(number as f64 / CLIENTS as f64)).await;
        running.route.paced_latencies(600, PERIOD).await
    };
    let mut times = join_all((0..CLIENTS).map(client)).await.concat();
    await_no_lag(running);
    let (count, seconds) = (times.len() as f64, began.elapsed().as_secs_f64());
    let [p50, p99] = [50, 99].map(|rank| percentile(&mut times, rank));
    [2.0 * count / seconds, p50, p99, (running.process.cpu() - cpu) / count * 1e6]
}

fn await_no_lag(running: &RunningProxy) {
    eventually("the store to catch up", || {
        let page = running.egret.as_ref()?.admin("/metrics").body;
        let mut lags = page.lines().filter(|line| line.starts_with("egret_audit_lag_records"));
        lags.all(|line| line.ends_with(" 0")).then_some(())
    });
}

fn print_rows<const N: usize>(rounds: &[[[f64; N]; 2]], names: [&str; N]) {
    for (row, name) in names.into_iter().enumerate() {
        let [off, on] = [0, 1].map(|own| median(rounds.iter().map(|r| r[own][row]).collect()));
        let ratio = median(rounds.iter().map(|[off, on]| on[row] / off[row]).collect());
        println!("  {name:40} {off:9.0} {on:9.0} {ratio:.2}×");
    }
}

pub fn queries(bench: &Bench) {
    let records = std::env::var("EGRET_BENCH_RECORDS").map_or(10_000_000, |n| n.parse().unwrap());
    bench.machine.on_cores(2, || {
        let cluster = Cluster::stock();
        let database = cluster.new_database();
        let policy = json!({ "store": { "url": cluster.url("open", &database) }, "audit": { "shared": true } });
        let machine = || TestDir::new(policy.clone()).with_binary(&bench.binary);
        let disk = machine();
        write_log(&disk, records);
        let began = Instant::now();
        assert_eq!(disk.json("audit ship")["store"], records);
        let rate = records as f64 / began.elapsed().as_secs_f64();
        drop(disk);
        // Autovacuum would do this within a minute.
        cluster.sql(&database, "ANALYZE egret.records");
        let size = cluster.sql(&database, "SELECT pg_size_pretty(pg_total_relation_size('egret.records'))");
        println!("\nshared-queries: {records} records over {DAYS} days went in at {rate:.0} a second, and take {size}");
        let (reviewer, day) = (machine(), "--since 3d --until 2d");
        let job = (DAYS * 24 - 60) * AGENTS + 7;
        for query in [
            format!("list --json --host h7.example.org {day}"),
            format!("list --json --label job={job} {day}"),
            format!("list --json --label team=7 {day}"),
            format!("list --json --credential tok_{job:012x} {day}"),
            format!("list --json --host absent.example.org {day}"),
            "list --json --host h7.example.org".to_owned(),
            format!("jobs --host h7.example.org {day}"),
            "tail".to_owned(),
            format!("summary {day}"),
        ] {
            let [(first, lines), (again, _)] = [(); 2].map(|()| {
                let began = Instant::now();
                let printed = reviewer.egret(&format!("audit {query}")).succeeded();
                assert!(!printed.stderr.contains("partial"), "{}", printed.stderr);
                (began.elapsed().as_secs_f64(), printed.stdout.lines().count())
            });
            println!("  {query:72} {first:6.2} s, again {again:6.2} s, {lines} lines");
        }
    });
}

/// Each agent starts a new job every hour, and belongs to one of twenty teams.
fn write_log(dir: &TestDir, records: u64) {
    const INSTANCE: &str = "5f0c2a9e41b7d3c8";
    let period = SignedDuration::from_hours(24 * DAYS.cast_signed());
    let (mut random, start) = (fastrand::Rng::with_seed(1), Timestamp::now() - period);
    let name = format!("{}-{INSTANCE}-{:012}.jsonl", start.strftime("%Y%m%dT%H%M%SZ"), 1);
    fs::create_dir_all(dir.path(".egret/audit")).unwrap();
    let mut file = BufWriter::new(File::create(dir.path(".egret/audit").join(name)).unwrap());
    let mut id = 0;
    for seq in 1..=records {
        let elapsed = period.mul_f64(seq as f64 / records as f64);
        let event = if seq % 2 == 0 {
            let (up, down) = (random.u32(..9000), random.u32(..900_000));
            format!(
                r#""close","id":"{id:016x}","status":200,"bytesUp":{up},"bytesDown":{down},"ms":70,"outcome":"completed""#
            )
        } else {
            id = random.u64(..);
            let (agent, host) = (random.u64(..AGENTS), random.u64(..HOSTS));
            let (job, team) = (elapsed.as_hours().unsigned_abs() * AGENTS + agent, agent % 20);
            format!(
                r#""decision","id":"{id:016x}","agent":"agent{agent}","credential":"tok_{job:012x}","labels":{{"job":"{job}","team":"{team}"}},"client":"127.0.0.1:50000","via":"connect","method":"CONNECT","host":"h{host}.example.org","port":443,"decision":"allow","reason":"domain_listed","rule":"*.example.org","layer":"global","sandbox":"strict","addresses":["203.0.113.7"],"policy":"9e41b7d3c85f0c2a""#
            )
        };
        let (ts, hash) = (start + elapsed, [(); 2].map(|()| random.u128(..)));
        writeln!(
            file,
            r#"{{"v":1,"seq":{seq},"ts":"{ts:.6}","instance":"{INSTANCE}","event":{event},"hash":"{:032x}{:032x}"}}"#,
            hash[0], hash[1]
        )
        .unwrap();
    }
    file.flush().unwrap();
}
