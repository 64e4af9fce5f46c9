//! Opens `tests/fixtures/v2`: a store of format 2, with its log and its export cursors. The same steps
//! made the fixtures for SQLite and for PostgreSQL, so these tests run on both.

use crate::harness::*;

/// The fixture's policy is changed only to name this test's own collector and DNS server.
pub(super) fn version_2() -> (TestDir, Collector) {
    let (dir, collector) = (TestDir::from_fixture("v2"), Collector::start());
    let policy = dir
        .read("egret.json5")
        .replace("http://127.0.0.1:4318", &collector.url)
        .replace("\"127.0.0.1:1\"", &format!("\"{}\"", dir.dns.address));
    dir.write("egret.json5", policy);
    (dir, collector)
}

fn token(dir: &TestDir, name: &str) -> Token {
    let secrets: Value = serde_json::from_str(&dir.read("tokens.json")).unwrap();
    Token::of(secrets[name].as_str().unwrap())
}

#[track_caller]
fn assert_rows(rows: impl Into<Value>, patterns: Value) {
    let rows = rows.into();
    let (found, patterns) = (rows.as_array().unwrap(), patterns.as_array().unwrap());
    assert_eq!(found.len(), patterns.len(), "{rows:#}");
    for (row, pattern) in found.iter().zip(patterns) {
        assert_has(row, pattern.clone());
    }
}

#[test]
fn the_log_verifies_and_keeps_its_decisions() {
    let (dir, _collector) = version_2();
    assert_has(
        &dir.json("audit verify"),
        json!({ "ok": true, "records": dir.log().lines().count() }),
    );
    assert_rows(
        dir.json_lines("audit list"),
        json!([
            { "path": "/sessions", "labels": { "job": "7" }, "status": 201 },
            { "path": "/sessions", "agent": "gateway" },
            { "path": "/token", "labels": { "repo": "repo:acme/app" } },
            { "service": "model", "operation": "model.inference", "object": "large", "code": "model_not_listed" },
            { "subagent": "helper", "secret": "service:model", "tokensIn": 7, "tokensCached": 2, "tokensOut": 40 },
            { "path": "/slow", "actor": "gateway", "bytesDown": 103 },
            { "path": "/page", "navigation": true },
            { "reason": "linked", "linkedFrom": "ok.test:18080", "referrer": "ok.test", "parameters": ["v"] },
            { "labels": { "job": "10" }, "outcome": "refused" },
            { "labels": { "job": "10" }, "code": "job_download_limit" },
            { "agent": "coder", "labels": { "job": "11" }, "status": 200 },
        ]),
    );
    let job = &dir.json("audit jobs --label job=7")["jobs"][0];
    assert_rows(job["traffic"]["tokens"].clone(), json!([{ "model": "small-1", "tokensOut": 40 }]));
}

#[test]
fn the_log_keeps_its_events() {
    let (dir, _collector) = version_2();
    let events = |kind: &str| dir.json_lines(&format!("audit events --event {kind}"));
    assert_rows(
        events("ca"),
        json!([{ "action": "init" }, { "action": "rotate", "permitted": [".test"] }]),
    );
    assert_has(&events("restore")[0], json!({ "revocations": 1, "suspended": ["idle"] }));
    assert_rows(
        events("api_key"),
        json!([
            { "action": "create", "name": "ci", "role": "mint", "agents": ["a"] },
            { "action": "create", "name": "dana", "role": "review" },
            { "action": "create", "name": "old", "role": "admin" },
            { "action": "revoke", "name": "old" },
        ]),
    );
    assert_rows(
        events("run"),
        json!([
            { "action": "launch", "published": [18099] },
            { "action": "exit", "status": 3 },
            { "action": "launch" },
            { "action": "stop" },
            { "action": "exit", "status": 143 },
        ]),
    );
}

#[test]
fn only_the_records_after_the_export_cursors_are_sent() {
    let (dir, collector) = version_2();
    dir.json("audit ship");
    assert_rows(collector.records(), json!([{ "rule": "late.test" }, { "event": "checkpoint" }]));
}

#[test]
fn the_store_keeps_its_runs_grants_and_approvals() {
    let (dir, _collector) = version_2();
    let files = json!({ "count": 1, "paths": ["Makefile"], "incomplete": false });
    assert_rows(
        dir.json("runs list"),
        json!([
            { "state": "stopped", "status": 143, "stoppedBy": "operator uid=0", "program": "/usr/bin/sleep" },
            { "state": "exited", "status": 3, "labels": { "job": "11" }, "host": "machine-1",
              "workdir": "/srv/app", "changedFiles": files },
        ]),
    );
    assert_rows(
        dir.json("grant list"),
        json!([{ "rule": "granted.test" }, { "rule": "late.test" }]),
    );
    assert_rows(
        dir.json("approvals list"),
        json!([{ "agent": "asker", "host": "new.test", "labels": { "job": "8" }, "requests": 1 }]),
    );
}

#[test]
fn the_store_keeps_each_kind_of_token_and_its_usage() {
    let (dir, _collector) = version_2();
    let proxy = dir.serve();
    let policy_of = |name| proxy.get(&token(&dir, name), "http://egret.internal/policy").json();
    for (name, expected) in [
        (
            "labelled",
            json!({ "labels": { "job": "7" }, "uploadedBytes": 387, "downloadedBytes": 429 }),
        ),
        ("subAgent", json!({ "allowedDomains": ["model.test:18443", "ok.test"] })),
        ("actedFor", json!({ "agent": "a", "actor": "gateway", "labels": { "chat": "9" } })),
        ("exchanged", json!({ "agent": "a", "labels": { "repo": "repo:acme/app" } })),
        (
            "minted",
            json!({ "allowedDomains": ["ok.test"], "jobLimits": { "downloadBytes": 50, "per": "99years" } }),
        ),
    ] {
        assert_has(&policy_of(name), expected);
    }
    assert_rows(
        policy_of("subAgent")["services"].clone(),
        json!([{ "name": "model", "used": { "inputTokens": 7, "outputTokens": 40 } }]),
    );
    let origin = Origin::new();
    dir.write("egret.json5", dir.read("egret.json5").replace("18080", &origin.port.to_string()));
    for (name, verdict) in [
        ("labelled", "200"),
        ("minted", "429 budget_exceeded"),
        ("revoked", "407 credentials_invalid"),
        ("suspended", "403 agent_suspended"),
    ] {
        proxy.await_verdict(&token(&dir, name), &origin.target(), verdict);
    }
    proxy.stop().egret("audit verify").succeeded();
}

#[test]
fn the_store_keeps_its_api_keys_with_their_roles_and_tokens() {
    let (dir, _collector) = version_2();
    let proxy = dir.serve();
    let address = proxy.address_after("API at ");
    let [mint, review, revoked] = ["mintKey", "reviewKey", "revokedKey"]
        .map(|name| ApiClient { address, key: token(&dir, name).secret });
    assert_rows(mint.get("/v1/tokens")["tokens"].clone(), json!([{ "labels": { "job": "10" } }]));
    assert_rows(review.get("/v1/agents")["agents"].clone(), json!([{ "name": "coder" }]));
    assert_eq!(mint.send("GET /v1/runs", Value::Null).status(), 403);
    assert_eq!(revoked.send("GET /v1/runs", Value::Null).status(), 401);
}
