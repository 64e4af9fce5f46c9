//! Every later release must be able to read all the data that an earlier release stored. Never
//! change a folder in `tests/fixtures`: add a new folder for a new format.

use std::fs;

use rusqlite::Connection;
use rusqlite::types::Value as SqlValue;

use crate::harness::*;

fn version_1() -> TestDir {
    TestDir::from_fixture("v1")
}

#[test]
fn the_log_of_version_1_reads_and_verifies() {
    let dir = version_1();
    dir.egret("audit verify").succeeded();
    let entries = dir.json_lines("audit list");
    let entries =
        entries.iter().map(|entry| json!([entry["host"], entry["reason"], entry["status"]]));
    assert_eq!(
        entries.collect::<Value>(),
        json!([
            ["ok.test", "domain_listed", 200],
            ["no.test", "domain_not_listed", null],
            ["egret.internal", "internal", 201],
        ])
    );
    let segment = dir
        .segments()
        .into_iter()
        .find(|path| fs::read_to_string(path).unwrap().contains("no.test"));
    fs::remove_file(segment.unwrap()).unwrap();
    dir.egret("audit verify").failed(1, "");
}

#[test]
fn the_store_of_version_1_keeps_its_tokens_grants_suspensions_and_usage() {
    let dir = version_1();
    let (proxy, tokens) =
        (dir.serve(), serde_json::from_str::<Value>(&dir.read("tokens.json")).unwrap());
    let token = |name: &str| Token::of(tokens[name].as_str().unwrap());
    for (name, target, verdict) in [
        ("live", "no.test:443", "403 domain_not_listed"),
        ("session", "ok.test:443", "403 domain_not_listed"),
        ("subAgent", "granted.test:443", "403 domain_not_listed"),
        ("revoked", "no.test:443", "407 credentials_invalid"),
        ("suspended", "no.test:443", "403 agent_suspended"),
    ] {
        assert_eq!(proxy.connect(&token(name), target), verdict, "{name}");
    }
    assert_eq!(dir.json("check --agent a granted.test")["reason"], "granted");
    let standing = proxy.get(&token("live"), "http://egret.internal/policy").json();
    assert!(standing["downloadedBytes"].as_u64().unwrap() > 0, "{standing}");
    proxy.stop().egret("audit verify").succeeded();
}

#[test]
fn migrating_the_store_of_version_1_changes_no_value() {
    let dir = version_1();
    let tables = "tokens grants approvals suspensions usage chains replicas".split(' ');
    let open = || Connection::open(dir.path(".egret/store.db")).unwrap();
    let columns_of = |table: &str| {
        let sql = "SELECT group_concat(name) FROM pragma_table_info(?1)";
        open().query_row(sql, [table], |row| row.get::<_, String>(0)).unwrap()
    };
    let queries: Vec<_> =
        tables.map(|table| format!("SELECT {} FROM {table}", columns_of(table))).collect();
    let values = || -> Vec<Vec<SqlValue>> {
        let (db, mut values) = (open(), Vec::new());
        for query in &queries {
            let mut statement = db.prepare(query).unwrap();
            let count = statement.column_count();
            let rows = statement.query_map([], |row| (0..count).map(|n| row.get(n)).collect());
            values.extend(rows.unwrap().map(Result::unwrap));
        }
        values
    };
    let format =
        || open().query_row("PRAGMA user_version", [], |row| row.get::<_, i64>(0)).unwrap();
    let before = values();
    assert_eq!(format(), 1);
    assert_eq!(dir.json("token list --all").as_array().unwrap().len(), 5);
    assert_eq!((format(), values()), (2, before));
}

#[test]
fn the_tokens_of_version_1_count_against_limits_and_can_be_revoked() {
    let dir = version_1();
    dir.write(
        "egret.json5",
        dir.read("egret.json5").replace("proxy: {", "proxy: { limits: { subAgents: 2 },"),
    );
    let (proxy, tokens) =
        (dir.serve(), serde_json::from_str::<Value>(&dir.read("tokens.json")).unwrap());
    let token = |name: &str| Token::of(tokens[name].as_str().unwrap());
    let body = r#"{ "allowedDomains": ["ok.test"], "ttl": "1h" }"#;
    let delegate = |()| proxy.post(&token("live"), "http://egret.internal/sessions", body).status();
    assert_eq!([(); 2].map(delegate), [201, 429]);

    dir.json("agent resume b");
    proxy.await_verdict(&token("suspended"), "no.test:443", "403 domain_not_listed");
    dir.json("token revoke tok_11c1b0333586");
    proxy.await_verdict(&token("subAgent"), "no.test:443", "407 credentials_invalid");
}
