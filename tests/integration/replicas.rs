//! Tests two replicas that share only a store, as they would on two machines.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::*;

/// Each replica has its own directory, log and signing key. Both have the same policy.
pub(super) fn start_replicas(changes: Value) -> ([Proxy; 2], Origin) {
    let origin = Origin::new();
    let first = TestDir::new(merged(merged(policy_for(&origin), normal()), changes));
    let file =
        json!({ "store": { "url": format!("sqlite:{}", first.path("store.db").display()) } });
    let (policy, second) = (merged(file, first.policy()), TestDir::empty());
    let proxies = [first, second].map(|dir| {
        dir.write_policy(policy.clone());
        dir.serve()
    });
    (proxies, origin)
}

#[test]
fn a_change_made_on_one_replica_applies_on_the_other() {
    let ([first, second], origin) = start_replicas(json!({}));
    let (a, unlisted) = (first.token("--agent a"), format!("no.test:{}", origin.port));
    assert_eq!(second.connect(&a, &origin.target()), "200");

    let order = r#"{ "allowedDomains": ["ok.test"], "ttl": "1h" }"#;
    let child = second.post(&a, "http://egret.internal/sessions", order);
    assert_eq!(first.connect(&Token::from(&child.json()), &origin.target()), "200");

    first.json("grant add --agent a --ttl 1h no.test");
    second.await_verdict(&a, &unlisted, "200");
    second.json("agent suspend a");
    first.await_verdict(&a, &unlisted, "403 agent_suspended");
}

#[test]
fn an_approval_pending_on_both_replicas_is_answered_once() {
    let ask = json!({ "proxy": { "timeouts": { "ask": "1h" } } });
    let (proxies, origin) =
        start_replicas(merged(ask, tools(json!({ "network": { "mode": "ask" } }))));
    let request =
        proxies[0].token("--agent a").head("CONNECT", &format!("no.test:{}", origin.port), "");
    let mut held = proxies.each_ref().map(Proxy::client);
    for client in &mut held {
        client.send(&request);
    }
    let question = eventually("both requests", || {
        Some(proxies[0].json("approvals list")[0].clone()).filter(|asked| asked["requests"] == 2)
    });
    proxies[1].json(&format!("approvals approve {}", question["id"]));
    assert_eq!(held.map(|mut client| client.head().verdict()), ["200"; 2]);
}

#[test]
fn a_revocation_closes_tunnels_on_both_within_a_second() {
    let (proxies, origin) = start_replicas(json!({}));
    let a = proxies[0].token("--agent a");
    let tunnels = proxies.each_ref().map(|proxy| proxy.tunnel(&a, &origin));
    proxies[1].json(&format!("token revoke {}", a.id));
    let revoked = Instant::now();
    for (mut client, mut server) in tunnels {
        client.expect_end();
        server.expect_end();
    }
    assert!(revoked.elapsed() < Duration::from_secs(1), "it took {:?}", revoked.elapsed());
}

#[test]
fn a_budget_is_spent_by_both_and_then_refused_by_both() {
    let limits = json!({ "uploadBytes": 1000, "per": "90years" });
    let (proxies, origin) = start_replicas(tools(json!({ "network": { "limits": limits } })));
    let a = proxies[0].token("--agent a");
    for proxy in &proxies {
        let (mut client, mut server) = proxy.tunnel(&a, &origin);
        client.send([0; 600]);
        server.expect([0; 600]);
    }
    for proxy in &proxies {
        proxy.await_verdict(&a, &origin.target(), "429 budget_exceeded");
        assert_eq!(proxy.get(&a, "http://egret.internal/policy").json()["uploadedBytes"], 1200);
    }
}

#[test]
fn killing_one_replica_loses_no_decision_and_both_logs_read_as_one() {
    let ([first, mut second], origin) = start_replicas(json!({}));
    let a = first.token("--agent a");
    origin.serve();
    let mut paths: Vec<_> = (0..40).map(|n| format!("/{n}")).collect();
    for (path, proxy) in paths.iter().zip([&first, &second].into_iter().cycle()) {
        assert_eq!(proxy.get(&a, &origin.url(path)).verdict(), "200");
    }
    second.signal(Signal::KILL);
    second.exit_code();
    assert_eq!(first.get(&a, &origin.url("/after")).verdict(), "200");
    paths.push("/after".into());

    let state = second.path(".egret").display().to_string();
    let both = format!("--from .egret/audit --from {state}/audit");
    let listed = first.json_lines(&format!("audit list {both}"));
    assert!(listed.is_sorted_by_key(|decision| {
        decision["ts"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    }));
    let mut listed: Vec<_> = listed.iter().map(|d| d["path"].as_str().unwrap()).collect();
    listed.sort_unstable();
    paths.sort_unstable();
    assert_eq!(listed, paths);
    first.json(&format!("audit verify {both} --key .egret/audit.pub --key {state}/audit.pub"));
}

#[test]
fn a_replica_with_another_policy_shows_as_drifted() {
    let ([first, second], _) = start_replicas(json!({}));
    let states = || {
        let run = first.egret("replicas --json");
        let state = |proxy: &Proxy| {
            let pattern = json!({ "listen": [proxy.address] });
            let shown = run.json().as_array().unwrap().iter().find(|r| has(r, &pattern)).cloned();
            shown.unwrap()["state"].clone()
        };
        json!([run.code, state(&first), state(&second)])
    };
    assert_eq!(states(), json!([0, "ok", "ok"]));
    let change = json!({ "agents": { "b": {} } });
    second.change_policy(change.clone());
    eventually("drift", || (states() == json!([1, "ok", "drifted"])).then_some(()));
    first.change_policy(change);
    eventually("agreement", || (states() == json!([0, "ok", "ok"])).then_some(()));
    second.stop();
    assert_eq!(first.json("replicas").as_array().unwrap().len(), 1);
}

#[test]
fn commands_that_start_concurrently_create_one_store() {
    let dir = TestDir::new(json!({ "agents": { "a": {} } }));
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| dir.token("--agent a"));
        }
    });
    assert_eq!(dir.json("token list").as_array().unwrap().len(), 6);
}
