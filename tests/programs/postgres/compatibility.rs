//! Every later release must be able to read all the data that an earlier release stored in
//! PostgreSQL. The fixture is the output of `pg_dump --no-owner --no-privileges --inserts`, with the
//! policy, the tokens and the audit log that belong to it. Never change a fixture: add a new one.

use std::fs;

use super::compatibility_v2::version_2;
use crate::harness::postgres::Cluster;
use crate::harness::*;

pub(super) fn version_1() -> TestDir {
    TestDir::from_fixture("v1")
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn the_store_of_version_1_keeps_its_tokens_suspensions_and_usage() {
    let dir = version_1();
    assert_eq!(dir.json("token list --all").as_array().unwrap().len(), 10);
    let tokens: Value = serde_json::from_str(&dir.read("tokens.json")).unwrap();
    let token = |name: &str| Token::of(tokens[name].as_str().unwrap());
    let proxy = dir.serve();
    for (name, target, verdict) in [
        ("live", "no.test:443", "403 domain_not_listed"),
        ("session", "ok.test:443", "403 domain_not_listed"),
        ("ownTools", "ok.test:443", "403 domain_not_listed"),
        ("subAgent", "granted.test:443", "403 domain_not_listed"),
        ("nestedSubAgent", "granted.test:443", "403 domain_not_listed"),
        ("revoked", "no.test:443", "407 credentials_invalid"),
        ("subAgentOfRevoked", "no.test:443", "407 credentials_invalid"),
        ("expired", "no.test:443", "407 credentials_invalid"),
        ("suspended", "no.test:443", "403 agent_suspended"),
    ] {
        assert_eq!(proxy.connect(&token(name), target), verdict, "{name}");
    }
    let standing = proxy.get(&token("live"), "http://egret.internal/policy").json();
    assert!(standing["downloadedBytes"].as_u64().unwrap() >= 186, "{standing}");

    let revoked = dir.egret("token revoke tok_7d3aae7a6e98").succeeded().stdout;
    assert_contains(&revoked, "tok_4ddb93f460f6");
    eventually("the revocation to reach the nested sub-agent", || {
        let verdict = proxy.connect(&token("nestedSubAgent"), "no.test:443");
        (verdict == "407 credentials_invalid").then_some(())
    });
    proxy.stop().egret("audit verify").succeeded();
}

#[test]
fn the_store_of_version_1_keeps_its_grants_approvals_and_replicas() {
    let dir = version_1();
    assert_eq!(column(&dir.json("grant list"), "rule"), json!(["granted.test", "session.test"]));
    assert_eq!(dir.json("check --agent a granted.test")["reason"], "granted");
    assert_eq!(dir.json("check --agent a --session s session.test")["reason"], "granted");

    let pending = dir.json("approvals list");
    assert_eq!(column(&pending, "host"), json!(["pending.test"]));
    assert_eq!(pending[0]["requests"], 2);
    dir.egret(&format!("approvals deny {}", pending[0]["id"].as_str().unwrap())).succeeded();
    assert_eq!(dir.json("approvals list"), json!([]));

    assert_eq!(column(&dir.egret("--json replicas").json(), "host"), json!(["replica-1"]));
}

#[test]
fn the_store_of_version_1_keeps_its_chains() {
    let dir = version_1();
    dir.egret("audit verify").succeeded();
    fs::remove_file(&dir.segments()[0]).unwrap();
    dir.egret("audit verify").failed(1, "");
}

#[test]
fn migrating_the_store_of_version_1_changes_no_value() {
    let (cluster, dir) = (Cluster::shared(), version_1());
    let url = dir.read("store.url");
    let sql = |statements: &str| cluster.sql(url.rsplit('/').next().unwrap(), statements);
    let queries = sql("SELECT format('SELECT %s FROM egret.%I ORDER BY 1;', string_agg(quote_ident(column_name), ', '), table_name)
         FROM information_schema.columns
         WHERE table_schema = 'egret' AND table_name NOT IN ('format', 'clock') GROUP BY table_name");
    let values = || queries.lines().map(sql).collect::<Vec<_>>();
    let before = values();
    assert_eq!(before.iter().filter(|rows| !rows.is_empty()).count(), 8);
    dir.json("token list");
    assert_eq!((sql("SELECT n FROM egret.format"), values()), ("2".to_owned(), before));
    let revocations = "SELECT count(*) FROM egret.changes WHERE kind = 'revocation'";
    assert_eq!(sql(revocations), "2");

    // A proxy of version 1 that is still running polls this number.
    let revision = || sql("SELECT n FROM egret.revision").parse::<u64>().unwrap();
    let before = revision();
    dir.json("token revoke tok_7d3aae7a6e98");
    assert_eq!(revision(), before + 1);
}

#[test]
fn the_sub_agents_of_version_1_count_against_the_limit() {
    let dir = version_1();
    dir.write(
        "egret.json5",
        dir.read("egret.json5").replace("proxy: {", "proxy: { limits: { subAgents: 3 },"),
    );
    let tokens: Value = serde_json::from_str(&dir.read("tokens.json")).unwrap();
    let (proxy, live) = (dir.serve(), Token::of(tokens["live"].as_str().unwrap()));
    let body = r#"{ "allowedDomains": ["ok.test"], "ttl": "1h" }"#;
    let delegate = |()| proxy.post(&live, "http://egret.internal/sessions", body).status();
    assert_eq!([(); 2].map(delegate), [201, 429]);
}

#[test]
fn the_shared_log_of_version_2_answers_without_the_disk() {
    let (dir, _collector) = version_2();
    let review = || ["audit list", "audit events"].map(|command| dir.json_lines(command));
    let (with_disk, lines) = (review(), dir.log().lines().count());
    fs::remove_dir_all(dir.path(".egret")).unwrap();
    assert_eq!(review(), with_disk);
    assert_has(&dir.json("audit verify"), json!({ "ok": true, "records": lines }));
    // Each of these filters is answered from the stored terms.
    for (filter, count) in [("--label job=7", 3), ("--host cdn.test", 1), ("--agent coder", 1)] {
        assert_eq!(dir.json_lines(&format!("audit list {filter}")).len(), count, "{filter}");
    }
    let pruned = Value::from(dir.json_lines("audit events --event prune_shared"));
    assert_eq!(column(&pruned, "through"), json!([2, 2]));
}

#[test]
fn a_jail_finds_the_persistent_home_of_version_2() {
    let (dir, _collector) = version_2();
    dir.write("work/file", "");
    let mut run = dir.command("-c ../egret.json5 run --agent coder -- sh -c 'cat ~/note'");
    run.current_dir(dir.path("work")).env("PATH", "/usr/bin:/bin");
    assert_eq!(CommandOutput::from(run.output().unwrap()).succeeded().stdout, "kept\n");
}
