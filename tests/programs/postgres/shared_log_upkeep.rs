//! Tests verification, retention and restores of the shared log.

use super::shared_log::Fleet;
use crate::harness::postgres::Cluster;
use crate::harness::*;

fn problem_kinds(report: CommandOutput) -> Value {
    report.json()["problems"].as_array().unwrap().iter().map(|own| own["kind"].clone()).collect()
}

#[test]
fn the_database_alone_is_verified_and_tampering_with_it_shows() {
    let fleet = Fleet::new(Cluster::shared(), json!({}));
    fleet.origin.serve();
    let proxy = fleet.machine().serve();
    let a = proxy.token("--agent a");
    fleet.request(&proxy, &a, 3);
    let (disk, auditor) = (proxy.stop(), fleet.machine());
    let records = disk.records(json!({})).len();
    for machine in [&disk, &auditor] {
        let report = machine.json("audit verify --complete");
        assert_has(
            &report,
            json!({ "ok": true, "records": records, "shared": records, "chains": 2 }),
        );
    }
    let keys = auditor.egret("audit keys").succeeded().stdout;
    assert_eq!(keys, disk.read(".egret/audit.pub"));
    auditor.write("keys", keys);
    auditor.write("heads", auditor.egret("audit verify").stdout);
    let dump = Cluster::shared().dump(&fleet.database);
    let private = disk.read(".egret/audit.key");
    let dumped = std::fs::read_to_string(&dump).unwrap();
    assert!(
        !dumped.contains(private.trim()) && !dumped.contains(&const_hex::encode(private.trim()))
    );
    let stranger = auditor.egret(&format!("audit verify --json --key {}", "ab".repeat(32)));
    assert_eq!(problem_kinds(stranger), json!(["forged", "forged"]));

    for (change, kinds) in [
        (
            "UPDATE records SET line = convert_to(replace(convert_from(line, 'UTF8'), '\"/0\"', '\"/x\"'), 'UTF8')",
            json!(["edited"]),
        ),
        ("DELETE FROM records WHERE seq = 4", json!(["removed"])),
        ("DELETE FROM records WHERE seq > 4", json!(["truncated"])),
        ("UPDATE records SET terms = '{}' WHERE seq = 3", json!(["misindexed"])),
        ("UPDATE records SET time = 0 WHERE seq = 3", json!(["misindexed"])),
        ("UPDATE shared_chains SET pruned_seq = 2 WHERE seq > 2", json!(["removed"])),
        (
            "DELETE FROM shared_chains WHERE seq > 2; DELETE FROM chains WHERE seq > 2",
            json!(["missing_log"]),
        ),
    ] {
        fleet.sql(change);
        let report = auditor.egret("audit verify --json --key keys --heads heads").failed(1, "");
        assert_eq!(problem_kinds(report), kinds, "{change}");
        Cluster::shared().run_file(&fleet.database, &dump);
    }
}

#[test]
fn retention_removes_the_old_records_of_every_machine_and_the_rest_verifies() {
    let fleet = Fleet::new(Cluster::shared(), json!({ "audit": { "checkpointEvery": "50ms" } }));
    fleet.origin.serve();
    let (proxy, janitor) = (fleet.machine().serve(), fleet.machine());
    let a = fleet.machine().token("--agent a");
    let prune = |retain: Value, flags: &str| {
        janitor.write_policy(merged(
            merged(janitor.policy(), json!({ "audit": { "retain": null } })),
            json!({ "audit": { "retain": retain } }),
        ));
        janitor.json(&format!("audit prune {flags}"))["sharedRemoved"].as_u64().unwrap()
    };
    let count = || fleet.sql("SELECT count(*) FROM records").parse::<u64>().unwrap();
    let request_and_sign = || {
        fleet.request(&proxy, &a, 5);
        eventually("a shipped checkpoint", || {
            let last = proxy.records(json!({})).pop()?;
            let shipped: u64 = fleet.sql("SELECT max(seq) FROM shared_chains").parse().ok()?;
            (last["event"] == "checkpoint" && last["seq"] == shipped).then_some(())
        });
    };
    (0..4).for_each(|_| request_and_sign());
    assert_eq!(prune(json!({ "age": "1h" }), ""), 0);
    let (before, expected) = (count(), prune(json!({ "size": 9000 }), "--dry-run"));
    assert!(expected > 10 && count() == before);
    assert_eq!(prune(json!({ "size": 9000 }), ""), expected);
    assert!((5..20).contains(&janitor.json_lines("audit list").len()));
    assert_eq!(
        fleet.sql("SELECT sum(bytes) FROM shared_chains"),
        fleet.sql("SELECT sum(length(line)) FROM records")
    );

    // The second pass removes the first one's records, and the third has to repeat a boundary.
    for has_traffic in [true, true, false] {
        has_traffic.then(request_and_sign);
        assert!(prune(json!({ "age": "1ms" }), "") > 0);
        for machine in [&proxy, &janitor, &fleet.machine()] {
            machine.json("audit verify --complete");
        }
    }
    let disk = proxy.stop();
    prune(json!({ "age": "1ms" }), "");
    assert_eq!(disk.json("audit ship")["store"], 0);
    assert!(fleet.machine().json_lines("audit list").is_empty());
    fleet.machine().json("audit verify --complete");
}

#[test]
fn a_running_proxy_removes_the_expired_records_of_a_machine_that_is_gone() {
    let fleet = Fleet::new(Cluster::shared(), json!({}));
    fleet.origin.serve();
    let (proxy, a) = (fleet.machine().serve(), fleet.machine().token("--agent a"));
    fleet.request(&proxy, &a, 3);
    drop(proxy.stop());
    let reviewer = fleet.machine();
    assert_eq!(reviewer.json_lines("audit list").len(), 3);

    let retaining = fleet.machine();
    let retain = json!({ "audit": { "retain": { "age": "1ms" } } });
    retaining.write_policy(merged(retaining.policy(), retain));
    let proxy = retaining.serve();
    eventually("the records to go", || reviewer.json_lines("audit list").is_empty().then_some(()));
    drop(proxy.stop());
    reviewer.json("audit verify");
}

#[test]
fn retention_keeps_a_chain_that_was_tampered_with() {
    let fleet = Fleet::new(Cluster::shared(), json!({ "audit": { "retain": { "age": "1ms" } } }));
    fleet.machine().token("--agent a");
    fleet.sql("UPDATE records SET line = overlay(line PLACING '2' FROM 6) WHERE seq = 1");
    fleet.machine().egret("audit prune").failed(1, "does not verify is kept");
    assert_eq!(fleet.sql("SELECT count(*) FROM records"), "2");
}

#[test]
fn a_log_that_was_pruned_before_it_was_shared_verifies() {
    let unshared = json!({ "audit": { "shared": false, "segmentSize": 4096 } });
    let fleet = Fleet::new(Cluster::shared(), unshared);
    fleet.origin.serve();
    let proxy = fleet.machine().serve();
    fleet.request(&proxy, &proxy.token("--agent a"), 40);
    let disk = proxy.stop();
    let pruning = json!({ "audit": { "retain": { "size": 4000 } } });
    disk.write_policy(merged(disk.policy(), pruning));
    assert!(disk.json("audit prune")["removed"].as_array().unwrap().len() > 2);
    fleet.machine().egret("audit list").failed(0, "partial");

    disk.write_policy(merged(disk.policy(), json!({ "audit": { "shared": true } })));
    disk.json("audit ship");
    let report = fleet.machine().json("audit verify --complete");
    assert_has(&report["notes"][0], json!({ "kind": "pruned" }));
}

#[test]
fn after_a_restore_the_disks_fill_in_what_the_backup_lacks() {
    let fleet = Fleet::new(Cluster::shared(), json!({}));
    fleet.origin.serve();
    let proxy = fleet.machine().serve();
    let a = proxy.token("--agent a");
    fleet.request(&proxy, &a, 5);
    let dump = Cluster::shared().dump(&fleet.database);
    fleet.request(&proxy, &a, 5);
    proxy.json("grant add --agent a --ttl 1h new.test");
    fleet.await_copy_of(&[&proxy]);

    Cluster::shared().run_file(&fleet.database, &dump);
    fleet.await_copy_of(&[&proxy]);
    let elsewhere = fleet.machine();
    elsewhere.json("audit verify --complete");
    assert_eq!(elsewhere.json_lines("audit events --event grant").len(), 1);
}
