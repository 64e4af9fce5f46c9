//! Tests `egret audit events` and `egret audit jobs`.

use crate::harness::*;

#[test]
fn events_are_listed_and_filtered() {
    let (proxy, origin, a) = start(json!({ "agents": { "b": {} } }));
    let mut create = proxy.command("--json token create --agent b --label job=7");
    let b = Token::from(&CommandOutput::from(create.env("USER", "alice").output().unwrap()).json());
    proxy.connect(&a, &origin.target());
    let child = proxy.post(
        &a,
        "http://egret.internal/sessions",
        r#"{ "allowedDomains": [], "ttl": "1h" }"#,
    );
    assert_eq!(child.status(), 201);
    proxy.json("grant add --agent a --ttl 1h new.test");
    proxy.json(&format!("token revoke {}", b.id));
    proxy.json("agent suspend b");

    let actions = |flags: &str| {
        let events = proxy.json_lines(&format!("audit events {flags}"));
        let name = |event: &Value| {
            event["action"].as_str().or(event["event"].as_str()).unwrap().to_owned()
        };
        Vec::from_iter(events.iter().map(name)).join(" ")
    };
    for (flags, expected) in [
        ("", "create start create delegate add revoke suspend"),
        ("-n 2", "revoke suspend"),
        ("--event grant --event agent", "add suspend"),
        ("--event token --action REVOKE", "revoke"),
        ("--agent b", "create revoke suspend"),
        ("--label job=7", "create revoke"),
        ("--by alice", "create"),
        (&format!("--credential {}", a.id), "create delegate"),
        ("--until 1h", ""),
    ] {
        assert_eq!(actions(flags), expected, "{flags}");
    }
    let table = proxy.egret("audit events --by alice").stdout;
    assert_contains(&table, &format!(r#"credential={} labels={{"job":"7"}}"#, b.id));
    proxy.egret("audit events --event tokens").failed(2, r#"did you mean "token""#);
    proxy.egret("audit events --event decision").failed(2, "egret audit list");
    proxy.egret("audit events --since soon").failed(2, "--since: ");
}

#[test]
fn a_job_includes_its_sub_agents_and_is_ranked_by_what_it_sent() {
    let (proxy, origin, small) = start(json!({}));
    origin.serve();
    let large = proxy.token("--agent a --label job=large");
    let order = r#"{ "allowedDomains": ["ok.test"], "ttl": "1h", "labels": { "step": "2" } }"#;
    let child = Token::from(&proxy.post(&large, "http://egret.internal/sessions", order).json());
    proxy.post(&small, &origin.url("/"), "x");
    proxy.post(&child, &origin.url("/"), &"x".repeat(5000));
    proxy.connect(&large, "no.test:443");
    let dir = proxy.stop();

    let report = dir.json("audit jobs --host ok.test --top 1");
    assert_eq!((&report["jobCount"], report["jobs"].as_array().unwrap().len()), (&json!(2), 1));
    let job = &report["jobs"][0];
    assert_has(job, json!({ "credential": large.id, "labels": { "job": "large" } }));
    assert_has(&job["matched"], json!({ "requests": 1, "refusals": 0 }));
    assert_has(&job["traffic"], json!({ "requests": 3, "refusals": 1 }));
    assert_contains(job["createdBy"].as_str().unwrap(), "uid=");
}
