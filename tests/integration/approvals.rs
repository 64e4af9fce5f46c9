//! Tests requests that are held for approval under `network.mode: "ask"`.

use super::console::Console;
use crate::harness::*;

pub fn start_in_ask_mode(settings: Value) -> (Proxy, Origin, Token) {
    let changes = json!({ "proxy": { "timeouts": { "ask": "1h" } } });
    start(merged(merged(changes, tools(json!({ "network": { "mode": "ask" } }))), settings))
}

pub fn send_connect(proxy: &Proxy, token: &Token, target: &str) -> RawConn {
    let mut client = proxy.client();
    client.send(token.head("CONNECT", target, ""));
    client
}

pub fn pending_approval(proxy: &Proxy, pattern: Value) -> Value {
    eventually(&pattern, || {
        proxy.json("approvals list").as_array()?.iter().find(|q| has(q, &pattern)).cloned()
    })
}

#[test]
fn repeated_requests_share_one_approval_and_no_dns_lookup_precedes_it() {
    let (proxy, origin, a) = start_in_ask_mode(json!({}));
    proxy.dns.set("new.test", &["127.0.0.1"], 60);
    let target = format!("new.test:{}", origin.port);
    let held = [(); 3].map(|()| send_connect(&proxy, &a, &target));
    let id =
        &pending_approval(&proxy, json!({ "agent": "a", "host": "new.test", "requests": 3 }))["id"];
    assert!(proxy.dns.asked().is_empty());

    proxy.json(&format!("approvals approve {id}"));
    for mut client in held {
        assert_eq!(client.head().verdict(), "200");
    }
    proxy.record(json!({ "host": "new.test", "reason": "granted" }));
    proxy.record(json!({ "event": "approval", "action": "approve", "approval": id }));
    proxy.egret(&format!("approvals deny {id}")).failed(2, "is pending");

    let mut again = send_connect(&proxy, &a, &target);
    proxy.json(&format!(
        "approvals deny {}",
        pending_approval(&proxy, json!({ "requests": 1 }))["id"]
    ));
    let refusal = again.message();
    assert_eq!(refusal.verdict(), "403 domain_not_listed");
    assert_contains(&refusal.body, "the operator denied the request");
}

#[test]
fn an_approval_with_a_lifetime_is_a_grant() {
    let (proxy, origin, a) = start_in_ask_mode(json!({}));
    let target = format!("no.test:{}", origin.port);
    let mut held = send_connect(&proxy, &a, &target);
    proxy
        .json(&format!("approvals approve --ttl 1h {}", pending_approval(&proxy, json!({}))["id"]));
    assert_eq!([held.head().verdict(), proxy.connect(&a, &target)], ["200"; 2]);
    proxy.json(&format!("grant revoke {}", proxy.json("grant list")[0]["id"]));
    held.expect_end();
}

#[test]
fn a_grant_names_the_port_unless_that_would_admit_more() {
    let listless = json!({ "web": { "allowedDomains": [] } });
    let session = json!({ "s": { "agent": "a", "tools": { "sandbox": "normal" } } });
    for (level, sessions, rule) in [
        ("normal", json!({}), "new.test:443"),
        ("strict", json!({}), "new.test"),
        ("strict", session, "new.test:443"),
    ] {
        let block = json!({ "allowed": ["web"], "sandbox": level, "network": { "mode": "ask" } });
        let dir = TestDir::new(merged(
            tools(merged(listless.clone(), block)),
            json!({ "sessions": sessions }),
        ));
        let (a, proxy) = (dir.token("--agent a"), dir.serve());
        let _held = send_connect(&proxy, &a, "new.test:443");
        let approve =
            format!("approvals approve --ttl 1h {}", pending_approval(&proxy, json!({}))["id"]);
        assert_contains(
            &proxy.egret(&approve).succeeded().stdout,
            &format!("a is granted {rule} until"),
        );
        assert_eq!(proxy.json("grant list")[0]["rule"], rule);
    }
}

#[test]
fn an_approved_tunnel_carries_requests_and_survives_a_reload_but_not_the_address_guard() {
    let (proxy, origin, a) = start_in_ask_mode(json!({}));
    let mut client = send_connect(&proxy, &a, &format!("no.test:{}", origin.port));
    proxy.json(&format!("approvals approve {}", pending_approval(&proxy, json!({}))["id"]));
    client.head();
    proxy.change_policy(tools(json!({ "web": { "allowedDomains": [] } })));
    client.send("GET / HTTP/1.1\r\nHost: no.test\r\n\r\n");
    origin.accept().answer();
    assert_eq!(client.message().body, "hello");
    proxy.change_policy(tools(json!({ "network": { "allowPrivate": [] } })));
    client.expect_end();
}

#[test]
fn an_unanswered_request_is_refused_and_a_late_approval_still_grants() {
    let (proxy, origin, a) = start_in_ask_mode(json!({ "proxy": { "timeouts": { "ask": "2s" } } }));
    let target = format!("no.test:{}", origin.port);
    let refusal = send_connect(&proxy, &a, &target).message();
    assert_contains(&refusal.body, "nobody approved the request in time");
    let id = &pending_approval(&proxy, json!({ "requests": 0 }))["id"];
    proxy.egret(&format!("approvals approve {id}")).failed(2, "--ttl 1h");
    proxy.json(&format!("approvals approve {id} --ttl 1h"));
    assert_eq!(proxy.connect(&a, &target), "200");
    // If the request arrived before the proxy had read the grant, it was held for a moment.
    eventually("no approval", || (proxy.json("approvals list") == json!([])).then_some(()));
}

#[test]
fn an_approval_whose_client_left_does_not_count_and_a_retry_joins_it() {
    let (proxy, origin, a) =
        start_in_ask_mode(json!({ "proxy": { "limits": { "questions": 1 } } }));
    let target = format!("no.test:{}", origin.port);
    let ids = [&target, "two.test:443"].map(|target| {
        let held = send_connect(&proxy, &a, target);
        let id = pending_approval(&proxy, json!({ "requests": 1 }))["id"].clone();
        rustix::net::sockopt::set_socket_linger(held.stream(), Some(std::time::Duration::ZERO))
            .unwrap();
        drop(held);
        pending_approval(&proxy, json!({ "id": id, "requests": 0 }));
        id
    });
    let mut retry = send_connect(&proxy, &a, &target);
    pending_approval(&proxy, json!({ "id": ids[0], "requests": 1 }));
    proxy.json(&format!("approvals approve {}", ids[0]));
    assert_eq!(retry.head().verdict(), "200");
}

#[test]
fn a_denial_is_remembered_and_a_grant_overrides_it() {
    let (proxy, origin, a) = start_in_ask_mode(json!({}));
    let target = format!("no.test:{}", origin.port);
    let mut held = send_connect(&proxy, &a, &target);
    proxy.json(&format!("approvals deny {}", pending_approval(&proxy, json!({}))["id"]));
    assert_eq!(held.message().status(), 403);
    let again = send_connect(&proxy, &a, &target).message();
    assert_contains(&again.body, "the operator denied the request");
    assert_eq!(proxy.json("approvals list"), json!([]));
    proxy.json("grant add --agent a --ttl 1h no.test");
    proxy.await_verdict(&a, &target, "200");
}

#[test]
fn an_approval_is_dropped_when_a_grant_passes_its_requests() {
    let (proxy, origin, a) = start_in_ask_mode(json!({}));
    let mut held = send_connect(&proxy, &a, &format!("no.test:{}", origin.port));
    pending_approval(&proxy, json!({}));
    proxy.json("grant add --agent a --ttl 1h no.test");
    assert_eq!(held.head().verdict(), "200");
    eventually("an empty list", || (proxy.json("approvals list") == json!([])).then_some(()));
}

#[test]
fn pending_approvals_are_bounded_and_only_for_unlisted_names() {
    let (proxy, _, a) = start_in_ask_mode(
        json!({ "proxy": { "limits": { "questions": 1 } }, "tools": { "network": { "deniedDomains": ["bad.test"] } } }),
    );
    let mut held = send_connect(&proxy, &a, "one.test:443");
    pending_approval(&proxy, json!({}));
    assert_contains(
        &proxy.get(&a, "http://two.test/").body,
        "too many of this agent's requests await approval",
    );
    assert_eq!(
        ["bad.test:443", "new.test:22", "127.0.0.1:443"].map(|t| proxy.connect(&a, t)),
        ["403 domain_denied", "403 port_not_allowed", "403 ip_literal"]
    );
    proxy.json(&format!("token revoke {}", a.id));
    assert_eq!(held.message().verdict(), "407 credentials_invalid");
}

#[test]
fn a_held_client_that_disconnects_frees_its_slot() {
    let (proxy, origin, a) =
        start_in_ask_mode(tools(json!({ "network": { "limits": { "connections": 1 } } })));
    let held = send_connect(&proxy, &a, "new.test:443");
    pending_approval(&proxy, json!({}));
    rustix::net::sockopt::set_socket_linger(held.stream(), Some(std::time::Duration::ZERO))
        .unwrap();
    drop(held);
    proxy.record(json!({ "host": "new.test", "reason": "domain_not_listed", "detail": "the connection ended before a decision" }));
    proxy.await_verdict(&a, &origin.target(), "200");
}

/// Holds one more request for the origin. Returns the client and the approval's id once the request
/// is the last of `count` pending ones. The console's API is used, because it marks nothing as
/// listed.
fn hold(proxy: &Proxy, console: &Console, request: &str, count: u32) -> (RawConn, String) {
    let mut client = proxy.client();
    client.send(request);
    let approval = eventually(count, || {
        let pending = console.send("GET /v1/approvals", &console.login(), "").json();
        Some(pending["approvals"][0].clone()).filter(|approval| approval["requests"] == count)
    });
    (client, approval["id"].as_str().unwrap().to_owned())
}

#[test]
fn only_the_listed_requests_pass_and_later_ones_stay_pending() {
    let (proxy, origin, a) = start_in_ask_mode(json!({}));
    let console = Console::start(&proxy);
    let request = a.head("CONNECT", &format!("no.test:{}", origin.port), "");
    let listed = [1, 2].map(|count| hold(&proxy, &console, &request, count).0);
    let id = &pending_approval(&proxy, json!({ "requests": 2 }))["id"];
    let later: Vec<_> = (3..=7).map(|count| hold(&proxy, &console, &request, count).0).collect();

    let said = proxy.egret(&format!("approvals approve {id}")).succeeded().stdout;
    assert_contains(&said, "2 times; 5 later requests are still pending");
    assert_eq!(listed.map(|mut client| client.head().verdict()), ["200"; 2]);
    proxy.record(json!({ "event": "approval", "action": "approve", "requests": 2 }));

    pending_approval(&proxy, json!({ "id": id, "requests": 5 }));
    proxy.json(&format!("approvals deny {id}"));
    for mut client in later {
        assert_contains(&client.message().body, "the operator denied the request");
    }
}

#[test]
fn without_a_listing_the_oldest_request_passes_unless_a_number_or_a_lifetime_is_given() {
    let (proxy, origin, a) = start_in_ask_mode(json!({}));
    let console = Console::start(&proxy);
    let request = a.head("CONNECT", &format!("no.test:{}", origin.port), "");
    let held: Vec<_> = (1..=5).map(|count| hold(&proxy, &console, &request, count)).collect();
    let id = held[0].1.clone();
    let mut clients = held.into_iter().map(|(client, _)| client);
    for (flags, passing, still_pending) in [("", 1, 4), ("--requests 2", 2, 2), ("--ttl 1h", 2, 0)]
    {
        let approved = proxy.json(&format!("approvals approve {id} {flags}"));
        assert_eq!([&approved["requests"], &approved["stillPending"]], [passing, still_pending]);
        for mut client in clients.by_ref().take(passing) {
            assert_eq!(client.head().verdict(), "200");
        }
    }
    assert_eq!(proxy.json("approvals list"), json!([]));
}

#[test]
fn the_console_approves_only_the_requests_that_it_showed_and_a_second_click_adds_none() {
    let (proxy, origin, a) = start_in_ask_mode(json!({}));
    let console = Console::start(&proxy);
    let request = a.head("CONNECT", &format!("no.test:{}", origin.port), "");
    let [(mut shown, id), (mut later, _)] =
        [1, 2].map(|count| hold(&proxy, &console, &request, count));
    pending_approval(&proxy, json!({ "requests": 2 }));

    let click = || {
        console.send(
            &format!("POST /v1/approvals/{id}/approve"),
            &console.login(),
            r#"{"through": 1}"#,
        )
    };
    assert_eq!(click().json()["stillPending"], 1);
    assert_eq!(shown.head().verdict(), "200");
    assert_eq!(click().status(), 409);
    proxy.json(&format!("approvals deny {id}"));
    assert_eq!(later.message().verdict(), "403 domain_not_listed");
}
