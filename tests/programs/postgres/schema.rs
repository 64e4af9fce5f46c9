//! Tests the schema and data that Egret keeps in PostgreSQL.

use std::fs;

use crate::harness::postgres::Cluster;
use crate::harness::*;

fn dir_with_store(database: &str) -> TestDir {
    let url = Cluster::shared().url("open", database);
    TestDir::new(json!({ "agents": { "a": web(["ok.test"]) }, "store": { "url": url } }))
}

#[test]
fn a_newer_format_and_another_programs_schema_are_refused() {
    let cluster = Cluster::shared();
    let [newer, foreign] = [(); 2].map(|()| cluster.new_database());
    dir_with_store(&newer).token("--agent a");
    cluster.sql(&newer, "UPDATE egret.format SET n = n + 1");
    dir_with_store(&newer).egret("serve").failed(2, "upgrade Egret");
    cluster.sql(&foreign, "CREATE SCHEMA egret; CREATE TABLE egret.theirs ()");
    dir_with_store(&foreign).egret("serve").failed(2, "another program's");
}

#[test]
fn a_schema_of_its_own_is_all_that_a_user_needs() {
    let cluster = Cluster::shared();
    cluster.sql("postgres", "CREATE DATABASE lent");
    cluster.sql("lent", "CREATE SCHEMA egret AUTHORIZATION open");
    let a = dir_with_store("lent").token("--agent a");
    let kept = cluster.sql("lent", "SELECT * FROM egret.tokens");
    assert!(kept.contains(&a.id) && !kept.contains(&a.secret), "{kept}");
}

#[test]
fn a_change_is_announced_to_listeners() {
    let cluster = Cluster::shared();
    let database = cluster.new_database();
    dir_with_store(&database).token("--agent a");
    let heard = cluster.sql(&database, "LISTEN egret; UPDATE egret.tokens SET revoked = 0");
    assert_contains(&heard, r#"notification "egret""#);
}

#[test]
fn a_token_lasts_for_the_requested_lifetime_whatever_the_servers_clock_says() {
    let cluster = Cluster::shared();
    let database = cluster.new_database();
    let dir = dir_with_store(&database);
    dir.json("token list");
    let tomorrow = "(extract(epoch FROM clock_timestamp() + '24h') * 1000)::BIGINT";
    cluster
        .sql(&database, &format!("CREATE OR REPLACE VIEW egret.clock AS SELECT {tomorrow} AS now"));

    let (proxy, a) = (dir.serve(), dir.token("--agent a --ttl 1h"));
    assert_eq!(proxy.connect(&a, "no.test:443"), "403 domain_not_listed");
    let left = "SELECT round((expires - now) / 60000.0) FROM egret.tokens, egret.clock";
    assert_eq!(cluster.sql(&database, left), "60");
    let ahead = dir.json("replicas")[0]["clockAheadMs"].as_f64().unwrap();
    assert_eq!((ahead / 3_600_000.0).round(), -24.0);
}

#[test]
fn verify_reports_a_missing_log_of_its_own_machine_but_not_of_another() {
    let database = Cluster::shared().new_database();
    let [own, other] = [(); 2].map(|()| dir_with_store(&database));
    for dir in [&own, &own, &other] {
        dir.token("--agent a");
    }
    own.egret("audit verify").failed(0, "not looked for here: 1 chain");
    assert_contains(
        &own.egret("audit verify --complete").failed(1, "").stdout,
        "partial: records from",
    );
    fs::remove_file(&own.segments()[0]).unwrap();
    assert_eq!([own, other].map(|dir| dir.egret("audit verify").code), [1, 0]);
}
