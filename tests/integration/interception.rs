//! Tests TLS interception, with HTTP/1.1 on both sides.

use crate::harness::*;

fn read_only() -> Value {
    let entry =
        json!({ "domains": ["ok.test"], "allow": ["GET /acme/**"], "deny": ["* /acme/keys"] });
    json!({ "requestRules": [entry] })
}

#[test]
fn each_request_is_authorized_and_logged_under_its_tunnel() {
    let mitm = InterceptingProxy::with_network(read_only());
    let (mut client, mut origin) = mitm.http1();
    for line in ["DELETE /acme/a", "GET /acme/../other", "GET /acme/keys"] {
        assert_eq!(client.send(mitm.head(line, "")).message().verdict(), "403 request_not_allowed");
    }
    client.send(mitm.head("GET /acme/a?q=1", ""));
    assert_eq!(origin.answer().line, "GET /acme/a?q=1 HTTP/1.1");
    assert_eq!(client.message().body, "hello");
    drop(client);

    let tunnel = mitm.close_of(json!({ "via": "connect" }));
    assert_has(&tunnel, json!({ "sni": "ok.test", "opened": true }));
    let inside = |more| merged(json!({ "via": "tls", "tunnel": tunnel["id"], "agent": "a" }), more);
    mitm.record(inside(json!({ "path": "/acme/keys", "requestRule": "* /acme/keys" })));
    let close = mitm.close_of(inside(json!({ "method": "GET", "path": "/acme/a" })));
    assert_has(&close, json!({ "status": 200, "outcome": "completed" }));
}

#[test]
fn long_requests_pass_and_those_past_a_limit_are_told_which() {
    let mitm = InterceptingProxy::with_network(read_only());
    let long = "Zm9v".repeat(15_000);
    for line in [format!("GET /acme/{long}"), format!("GET /acme/a%2Fb?sig={long}")] {
        // An upstream connection is not reused after a head of this size.
        let (mut client, mut origin) = mitm.http1();
        client.send(mitm.head(&line, ""));
        assert_eq!(origin.answer().line, format!("{line} HTTP/1.1"));
        assert_eq!(client.message().body, "hello");
    }
    let (mut client, _origin) = mitm.http1();
    let many_readings = format!("GET /acme/{}/b%2Fc;d%5Ce%20", "a".repeat(32_000));
    let overrides = format!("X-HTTP-Method-Override: {}\r\n", ["GET"; 8000].join(","));
    for (fields, code) in [("", "path_too_long"), (&overrides, "too_many_method_overrides")] {
        let response = client.send(mitm.head(&many_readings, fields)).message();
        assert_eq!(response.verdict(), "403 request_not_allowed");
        mitm.record(json!({ "decision": "deny", "code": code }));
    }
}

#[test]
fn request_rules_apply_however_a_request_arrives_and_at_every_level() {
    let changes = tools(json!({ "sandbox": "none", "network": read_only() }));
    let mitm = InterceptingProxy::start(changes, tls::Identity::new());
    for scheme in ["http", "https"] {
        let url = format!("{scheme}://{}/other", mitm.origin.target());
        assert_eq!(mitm.get(&mitm.token, &url).verdict(), "403 request_not_allowed");
    }
    mitm.origin.assert_no_connection();
    let (mut client, _origin) = mitm.raw_tunnel();
    let response = client.send(mitm.head("GET /other", "")).message();
    assert_eq!(response.verdict(), "403 request_not_allowed");

    let (mut client, mut origin) = mitm.raw_tunnel();
    client.send("SSH-2.0-test\r\n").expect_end();
    origin.expect_end();
    let (client, _origin) = mitm.raw_tunnel();
    assert!(tls::connect(client, "ok.test", tls::client_config(&mitm.ca_pem, "imap")).is_err());
    let refusals = || mitm.records(json!({ "reason": "protocol_not_allowed" })).len();
    eventually("both refusals", || (refusals() == 2).then_some(()));
}

#[test]
fn a_request_must_name_the_tunnels_own_authority() {
    let mitm = InterceptingProxy::inspected();
    let port = mitm.origin.port;
    for head in [
        format!("GET / HTTP/1.1\r\nHost: no.test:{port}\r\n\r\n"),
        "GET / HTTP/1.1\r\nHost: ok.test:1\r\n\r\n".to_owned(),
        mitm.head(&format!("GET https://no.test:{port}/"), ""),
    ] {
        let (mut client, mut origin) = mitm.http1();
        assert_eq!(client.send(head).message().verdict(), "403 host_mismatch");
        drop(client);
        origin.expect_end();
    }
}

#[test]
fn other_tunnels_are_not_intercepted_until_a_reload_gives_their_host_a_rule() {
    let mitm = InterceptingProxy::with_network(json!({ "inspectDomains": ["no.test"] }));
    let (near, far) = mitm.raw_tunnel();
    let identity = mitm.identity.clone();
    let origin = std::thread::spawn(move || identity.accept(far.0.into_inner()));
    let own_roots = tls::client_config(&mitm.identity.ca_pem, "http/1.1");
    let mut client = tls::connect(near, "ok.test", own_roots).unwrap();
    let mut origin = origin.join().unwrap();
    client.send("anything");
    origin.expect("anything");

    mitm.change_policy(tools(json!({ "network": read_only() })));
    assert_eq!(client.read_to_end(), (Vec::new(), false));
    mitm.record(json!({ "reason": "request_not_allowed", "sni": "ok.test" }));
}

#[test]
fn a_reload_ends_an_open_response_only_if_its_request_is_now_refused() {
    let mitm = InterceptingProxy::inspected();
    let [mut kept, mut cut] = ["GET /acme/events", "GET /events"].map(|line| {
        let (mut client, mut origin) = mitm.http1();
        client.send(mitm.head(line, ""));
        origin.head();
        origin.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
        client.head();
        (client, origin)
    });
    mitm.change_policy(tools(json!({ "network": read_only() })));
    assert_eq!(cut.0.read_to_end(), (Vec::new(), false));
    kept.1.send("9\r\ndata: a\n\n\r\n");
    kept.0.expect("9\r\ndata: a\n\n\r\n");
}

#[test]
fn a_bad_certificate_at_the_origin_is_a_502_that_names_the_cause() {
    let expired = tls::Identity::with(|leaf| leaf.not_after = rcgen::date_time_ymd(2001, 1, 1));
    let misnamed = tls::Identity::with(|leaf| drop(leaf.subject_alt_names.remove(0)));
    let common_name_only = tls::Identity::named("ok.test");
    for (trusted, shown, cause) in [
        (expired.clone(), expired, "expired"),
        (misnamed.clone(), misnamed, "another name"),
        (common_name_only.clone(), common_name_only, "no subjectAltName"),
        // The two issuers have the same name.
        (tls::Identity::new(), tls::Identity::new(), "does not match the expected key"),
    ] {
        let mitm =
            InterceptingProxy::start(tools(json!({ "network": { "secrets": ["KEY"] } })), trusted);
        let (near, far) = mitm.raw_tunnel();
        let mut client = mitm.http1_client(near);
        client.send(mitm.head("GET /", ""));
        shown.accept(far.0.into_inner());
        assert!(shown.accept(mitm.origin.accept().0.into_inner()).try_message().is_none());
        let response = client.message();
        assert_eq!(response.verdict(), "502 upstream_tls_error");
        assert_contains(&response.body, cause);
    }
}

#[test]
fn a_client_that_does_not_trust_the_ca_is_logged_with_that_cause() {
    let mitm = InterceptingProxy::inspected();
    let (client, _origin) = mitm.raw_tunnel();
    let own_roots = tls::client_config(&mitm.identity.ca_pem, "http/1.1");
    assert!(tls::connect(client, "ok.test", own_roots).is_err());
    assert_eq!(mitm.close_of(json!({ "via": "connect" }))["outcome"], "ca_not_trusted");
}

#[test]
fn a_websocket_works_even_where_the_origin_prefers_http_2() {
    let mitm = InterceptingProxy::inspected();
    let (near, far) = mitm.raw_tunnel();
    let (mut client, _first) = (mitm.http1_client(near), mitm.http2_origin(far));
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    client.send(mitm.head("GET /chat", upgrade));
    let mut origin = mitm.http1_origin(mitm.origin.accept());
    assert_eq!(origin.head().header("upgrade"), Some("websocket"));
    origin.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\nfirst"));
    assert_eq!(client.head().status(), 101);
    client.expect("first");
    client.send("up");
    origin.expect("up");
    let bulk = "d".repeat(4 << 20);
    std::thread::scope(|scope| {
        scope.spawn(|| origin.try_send(&bulk));
        client.expect(&bulk);
    });
}

#[test]
fn a_large_upload_streams_and_spends_the_budget() {
    let limits = json!({ "uploadBytes": "12MiB" });
    let mitm =
        InterceptingProxy::with_network(json!({ "inspectDomains": ["ok.test"], "limits": limits }));
    let (mut client, mut origin) = mitm.http1();
    let part = "u".repeat(32 << 10);
    client.send(mitm.head("PUT /", &format!("Content-Length: {}\r\n", 16 << 20)));
    origin.head();
    for _ in 0..256 {
        client.send(&part);
        origin.expect(&part);
    }
    std::thread::scope(|scope| {
        scope.spawn(|| (0..256).try_for_each(|_| client.try_send(&part)));
        assert!(origin.read_to_end().0.len() < 5 << 20);
    });
    mitm.record(json!({ "reason": "budget_exceeded" }));
}

#[test]
fn a_tunnel_outlives_the_origins_connection() {
    let mitm = InterceptingProxy::inspected();
    let (mut client, mut origin) = mitm.http1();
    client.send(mitm.head("GET /", ""));
    origin.head();
    origin.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(client.message().status(), 200);
    client.send(mitm.head("POST /", "Content-Length: 1\r\n") + "x");
    assert_eq!(mitm.http1_origin(mitm.origin.accept()).answer().body, "x");
    assert_eq!(client.message().body, "hello");
}

#[test]
fn check_explains_a_method_and_a_path() {
    let mitm = InterceptingProxy::with_network(read_only());
    let check = |flags: &str| mitm.egret(&format!("check --agent a {flags}"));
    check("https://ok.test/acme/a").succeeded();
    check("ok.test:443").succeeded();
    assert_contains(
        &check("--method post https://ok.test/acme/a").failed(1, "").stdout,
        "no allow rule",
    );
    let denied = check("--json https://ok.test/acme/keys").failed(1, "").json();
    assert_has(&denied, json!({ "reason": "request_not_allowed", "requestRule": "* /acme/keys" }));
}

#[test]
fn replay_checks_methods_and_paths_and_reports_records_without_them() {
    let mitm = InterceptingProxy::with_network(json!({ "inspectDomains": [] }));
    let (mut client, mut origin) = mitm.raw_tunnel();
    client.send(tls::client_hello("ok.test"));
    origin.expect([0x16]);
    drop((client, origin));
    mitm.close_of(json!({ "via": "connect" }));

    let entry = json!({ "domains": ["ok.test"], "deny": ["GET /acme/b"] });
    mitm.change_policy(tools(json!({ "network": { "requestRules": [entry] } })));
    let (mut client, mut origin) = mitm.http1();
    for line in ["GET /acme/a", "GET /other"] {
        client.send(mitm.head(line, ""));
        origin.answer();
        client.message();
    }
    client.send(mitm.head("GET /acme/b", "")).message();
    drop(client);
    mitm.record(json!({ "event": "close", "opened": true }));

    let candidate = merged(mitm.policy(), tools(json!({ "network": read_only() })));
    mitm.write("candidate.json5", candidate.to_string());
    let changes = mitm.json_lines("audit replay candidate.json5");
    let changes: Vec<_> =
        changes.iter().map(|c| json!([c["path"], c["candidate"]["decision"]])).collect();
    assert_eq!(
        json!(changes),
        json!([[null, "unknown"], ["/other", "deny"], ["/acme/b", "allow"]])
    );
}

#[test]
fn a_client_gets_its_first_post_quantum_key_exchange_or_else_its_first() {
    use rustls::crypto::aws_lc_rs::kx_group::*;
    let mitm = InterceptingProxy::with_network(read_only());
    for (offered, expected) in [
        (&[X25519MLKEM768, X25519, SECP384R1][..], X25519MLKEM768),
        (&[SECP256R1MLKEM768, SECP256R1], SECP256R1MLKEM768),
        (&[SECP384R1, SECP384R1MLKEM1024], SECP384R1MLKEM1024),
        (&[MLKEM1024], MLKEM1024),
        (&[X25519, SECP256R1, SECP384R1], X25519),
        (&[SECP256R1, SECP384R1], SECP256R1),
        (&[SECP384R1, X25519], SECP384R1),
    ] {
        let (client_end, origin_end) = mitm.raw_tunnel();
        let config = tls::client_config_with_groups(&mitm.ca_pem, offered);
        let client = tls::connect(client_end, "ok.test", config.into()).unwrap();
        let origin = mitm.http1_origin(origin_end);
        let (client, origin) = (&client.0.get_ref().conn, &origin.0.get_ref().conn);
        let agreed =
            [client.negotiated_key_exchange_group(), origin.negotiated_key_exchange_group()];
        assert_eq!(
            agreed.map(|group| group.unwrap().name()),
            [expected.name(), X25519MLKEM768.name()]
        );
    }
}
