//! Tests that the shared log gets every record once, and answers for the whole fleet.

use std::fs;

use super::console::Console;
use crate::harness::postgres::Cluster;
use crate::harness::*;

const LAG: &str = r#"egret_audit_lag_records{destination="store"}"#;

/// Machines that share only a database.
pub(super) struct Fleet<'a> {
    cluster: &'a Cluster,
    pub database: String,
    pub origin: Origin,
    policy: Value,
}

impl<'a> Fleet<'a> {
    pub(super) fn new(cluster: &'a Cluster, changes: Value) -> Self {
        let (database, origin) = (cluster.new_database(), Origin::new());
        let settings = json!({
            "store": { "url": cluster.url("open", &database), "maxStale": "1h" },
            "audit": { "shared": true },
            "proxy": { "admin": "127.0.0.1:0", "hosts": { "drop.test": ["127.0.0.1"] } },
            "agents": { "a": web(["ok.test", "drop.test"]) },
        });
        let policy = merged(merged(merged(policy_for(&origin), settings), normal()), changes);
        Self { cluster, database, origin, policy }
    }

    /// A machine with an empty disk.
    pub(super) fn machine(&self) -> TestDir {
        TestDir::new(self.policy.clone())
    }

    pub(super) fn sql(&self, statements: &str) -> String {
        self.cluster.sql(&self.database, &format!("SET search_path = egret; {statements}"))
    }

    /// Waits until the store has exactly the lines that are on these disks.
    #[track_caller]
    pub(super) fn await_copy_of(&self, disks: &[&TestDir]) {
        eventually("the store to have each line once", || {
            let written: String = disks.iter().map(|disk| disk.log()).collect();
            let stored = self.sql("SELECT convert_from(line, 'UTF8') FROM records");
            let [mut written, mut stored] =
                [&written, &stored].map(|own| Vec::from_iter(own.lines()));
            written.sort_unstable();
            stored.sort_unstable();
            (written == stored).then_some(())
        });
    }

    pub(super) fn request(&self, proxy: &Proxy, token: &Token, count: usize) {
        for number in 0..count {
            assert_eq!(proxy.get(token, &self.origin.url(&format!("/{number}"))).status(), 200);
        }
    }
}

#[test]
fn after_a_replica_and_its_disk_are_lost_one_command_explains_the_incident() {
    const CHUNK: usize = 1 << 16;
    let fleet = Fleet::new(Cluster::shared(), json!({}));
    let [kept, lost] = [(); 2].map(|()| fleet.machine().serve());
    let mut create = lost.command("--json token create --agent a --label job=nightly-7");
    let job =
        Token::from(&CommandOutput::from(create.env("USER", "alice").output().unwrap()).json());
    let bystander = kept.token("--agent a --label job=other");
    let (mut client, mut server) = lost.tunnel_to("drop.test", &job, &fleet.origin);
    for _ in 0..140 {
        client.send([0; CHUNK]);
        server.expect([0; CHUNK]);
    }
    fleet.origin.serve();
    fleet.request(&kept, &job, 2);
    fleet.request(&lost, &bystander, 3);
    assert_eq!(lost.connect(&job, "no.test:443"), "403 domain_not_listed");
    lost.record(json!({ "event": "progress", "bytesUp": 140 * CHUNK }));
    fleet.await_copy_of(&[&kept, &lost]);
    fs::remove_dir_all(lost.kill().path(".egret")).unwrap();

    let report = kept.json("audit jobs --host drop.test");
    assert_has(&report, json!({ "jobCount": 1, "partial": null }));
    let found = &report["jobs"][0];
    assert_has(found, json!({ "credential": job.id, "labels": { "job": "nightly-7" } }));
    assert!(found["createdBy"].as_str().unwrap().starts_with("alice uid="));
    assert_has(&found["matched"], json!({ "bytesUp": 140 * CHUNK, "unclosed": 1 }));
    let hosts = found["traffic"]["hosts"].as_array().unwrap().iter();
    let hosts: Value =
        hosts.map(|own| json!([own["host"], own["requests"], own["refusals"]])).collect();
    assert_eq!(hosts, json!([["ok.test", 2, 0], ["drop.test", 1, 0], ["no.test", 1, 1]]));
    let table = kept.egret("audit jobs --host drop.test").stdout;
    for text in ["job=nightly-7", "by alice", "8.8 MiB+ up", "no.test: 1 request, 1 refused"] {
        assert_contains(&table, text);
    }
    fleet.machine().json("audit verify --complete");

    // Once the replica counts as silent, nothing can say that its last records were shipped.
    let _kept = kept.stop();
    fleet.sql("UPDATE chains SET seen = seen - 60000");
    assert_eq!(fleet.machine().egret("audit verify --complete").code, 1);
    fleet.machine().egret("audit list").failed(0, "partial");
}

#[test]
fn an_outage_and_a_killed_replica_lose_and_repeat_nothing() {
    let cluster = Cluster::new();
    let fleet = Fleet::new(&cluster, json!({ "audit": { "segmentSize": 8192 } }));
    fleet.origin.serve();
    let [patient, killed] = [(); 2].map(|()| fleet.machine().serve());
    let a = patient.token("--agent a");
    [&patient, &killed].iter().for_each(|proxy| fleet.request(proxy, &a, 20));
    cluster.stop();
    [&patient, &killed].iter().for_each(|proxy| fleet.request(proxy, &a, 30));
    assert!(patient.metric(LAG) >= 59);
    eventually("the lag to show in seconds", || {
        (patient.metric(r#"egret_audit_lag_seconds{destination="store"}"#) > 0).then_some(())
    });
    let meanwhile = patient.egret("audit summary --json").failed(0, "partial").json();
    assert_eq!(
        (&meanwhile["partial"], &meanwhile["agents"][0]["requests"]),
        (&json!(["(unknown)"]), &json!(50))
    );
    let disk = killed.kill();

    cluster.start();
    let restarted = disk.serve();
    fleet.await_copy_of(&[&patient, &restarted]);
    eventually("no lag", || (patient.metric(LAG) == 0).then_some(()));
    for machine in [&patient, &restarted, &fleet.machine()] {
        assert_eq!(machine.json_lines("audit list --host ok.test").len(), 100);
        machine.json("audit verify --complete");
    }
}

#[test]
fn the_store_gives_the_same_answers_as_the_files() {
    let fleet = Fleet::new(Cluster::shared(), json!({}));
    let disk = fleet.machine();
    let hosts = ["a.test", "x.a.test", "y.x.a.test", "z.y.x.a.test", "b.test", "10.1.2.3"];
    for (instance, minutes) in [("aa", 300), ("bb", 290), ("cc", 5)] {
        let (mut log, mut open) = (LogBuilder::new(&disk, instance).ago(minutes), Vec::new());
        for number in 0..3500_usize {
            let (agent, host) = (["a", "b"][number % 2], hosts[number / 2 % hosts.len()]);
            let host = if minutes == 5 && number == 9 { "new.test" } else { host };
            let job = json!({
                "credential": format!("tok_{}", number % 7), "lineage": [format!("run_{}", number % 3)],
                "labels": { "job": (number % 5).to_string(), "team": "é\"" },
            });
            match number % 11 {
                0 => drop(log.deny(agent, host, job)),
                _ => open.push(log.open(agent, host, job)),
            }
            if open.len() > 3 {
                log.close(&open.remove(1), number as u64);
            }
            log.now += jiff::SignedDuration::from_micros(minutes);
        }
        log.close(&open[0], 9000);
    }
    assert!(disk.json("audit ship")["store"].as_u64().unwrap() > 16_384);
    assert_eq!(disk.json("audit ship")["store"], 0);

    let (elsewhere, copy) = (fleet.machine(), disk.path(".egret/audit").display().to_string());
    for query in [
        "list",
        "list --host .a.test --decision deny",
        "list --host '*.y.x.a.test' --agent b",
        "list --host 10.0.0.0/8 --host b.test",
        "list --host .test --since 1h",
        "list --label job=1 --label job=2 --label 'team=é\"' --until 295m",
        "list --credential tok_3 --run run_1",
        "list --id AA2",
        "tail -n 7 --agent a",
        "tail -n 3000 --label job=4",
        "summary --since 1h --top 1",
        "jobs --host new.test",
    ] {
        let expected =
            elsewhere.egret(&format!("--json audit {query} --from {copy}")).succeeded().stdout;
        assert!(!expected.is_empty(), "{query}");
        for machine in [&elsewhere, &disk] {
            let printed = machine.egret(&format!("--json audit {query}")).succeeded();
            assert!(
                printed.stdout == expected && printed.stderr.is_empty(),
                "{query}: {}",
                printed.stderr
            );
        }
    }
}

#[test]
fn a_search_by_host_warns_of_the_refusals_that_another_machine_only_counted() {
    let limits = json!({ "proxy": { "limits": { "refusalsPerSecond": 1 } } });
    let fleet = Fleet::new(Cluster::shared(), limits);
    let (proxy, a) = (fleet.machine().serve(), fleet.machine().token("--agent a"));
    let mut client = proxy.client();
    client.send(a.head("GET", "http://no.test/", "").repeat(50));
    (0..50).for_each(|_| assert_eq!(client.message().status(), 403));
    let counted = 50 - proxy.stop().records(json!({ "decision": "deny" })).len();
    let search = fleet.machine().egret("audit list --host drop.test").succeeded();
    assert_contains(&search.stderr, &format!("{counted} more refusals may match"));
}

#[test]
fn tail_the_console_and_runs_follow_every_machine() {
    let fleet = Fleet::new(Cluster::shared(), json!({}));
    let [near, far] = [(); 2].map(|()| fleet.machine().serve());
    let a = near.token("--agent a");
    let _tunnel = far.tunnel(&a, &fleet.origin);
    let (tail, console) =
        (BackgroundCommand::start(&near, "audit tail -f --json"), Console::start(&near));
    tail.await_output("ok.test");
    for (number, proxy) in [&near, &far, &near, &far].into_iter().enumerate() {
        proxy.connect(&a, &format!("n{number}.test:443"));
        assert_eq!(tail.await_output(&format!("n{number}.test")).lines().count(), number + 2);
        eventually("the feed", || {
            (console.call("GET /v1/feed")["totals"]["requests"] == number + 2).then_some(())
        });
    }
    let status = console.call("GET /v1/status");
    assert_eq!((&status["tunnels"], &status["partial"]), (&json!(1), &json!([])));

    let laptop = fleet.machine();
    laptop.egret("run --agent a --no-jail -- /bin/true").succeeded();
    drop(laptop);
    let id = near.json("runs list")[0]["id"].clone();
    let shown = near.json(&format!("runs show {id}"));
    assert_eq!((&shown["traffic"]["requests"], &shown["partial"]), (&json!(0), &Value::Null));
    assert_eq!(near.json_lines(&format!("audit events --run {id}")).len(), 2);
}

#[test]
fn a_token_is_not_created_unless_its_record_is_shared_but_is_revoked_regardless() {
    let fleet = Fleet::new(Cluster::shared(), json!({}));
    let dir = fleet.machine();
    let a = dir.token("--agent a");
    fleet.sql("ALTER TABLE records ADD CHECK (false) NOT VALID");
    dir.egret("token create --agent a").failed(2, "cannot write to the store");
    dir.egret(&format!("token revoke {}", a.id)).failed(2, "took effect");
    assert_eq!(dir.json("token list"), json!([]));
    fleet.machine().egret("audit events").failed(0, "partial");
}

#[test]
fn an_older_copy_of_a_disk_hides_no_record_of_the_real_one() {
    let fleet = Fleet::new(Cluster::shared(), json!({}));
    let disk_with = |records| {
        let disk = fleet.machine();
        let mut log = LogBuilder::new(&disk, "aa");
        (0..records).for_each(|_| drop(log.deny("a", "no.test", json!({}))));
        drop(log);
        disk
    };
    let is_complete = || fleet.sql("SELECT complete FROM shared_chains WHERE instance = 'aa'");
    assert_eq!(disk_with(2).json("audit ship")["store"], 2);
    assert_eq!(disk_with(5).json("audit ship")["store"], 3);
    fleet.sql("UPDATE shared_chains SET complete = 0");
    disk_with(2).egret("audit ship").failed(0, "an old copy of chain aa");
    assert_eq!(is_complete(), "0");
}
