//! Tests `audit.export`. `tests/programs` checks the messages against OTLP's definitions.

use crate::harness::*;

const LAG: &str = r#"egret_audit_lag_records{destination="otlp"}"#;
const LAG_CHAINS: &str = r#"egret_audit_lag_chains{destination="otlp"}"#;

fn exporting(collector: &Collector) -> Value {
    json!({ "audit": { "export": { "otlp": collector.url } }, "proxy": { "admin": "127.0.0.1:0" } })
}

fn exporting_over_tls(collector: &Origin, trusted: &tls::Identity) -> TestDir {
    let changes = json!({
        "audit": { "export": { "otlp": format!("https://ok.test:{}", collector.port) } },
        "proxy": { "admin": "127.0.0.1:0", "upstreamCaFile": "collector.pem" },
        "agents": { "a": {} },
    });
    let dir = TestDir::new(merged(policy_for(collector), changes));
    dir.write("collector.pem", &trusted.ca_pem);
    dir
}

#[track_caller]
fn assert_each_record_arrived_once(collector: &Collector, dir: &TestDir) {
    let [mut received, mut written] = [collector.records(), dir.records(json!({}))];
    received.sort_by_key(Value::to_string);
    written.sort_by_key(Value::to_string);
    assert_eq!(received, written);
}

#[test]
fn commands_and_runs_export_their_records_with_no_proxy_running() {
    let collector = Collector::start();
    let headers = json!({ "Authorization": { "file": "key" }, "x-team": "web" });
    let changes = json!({ "audit": { "export": { "headers": headers } }, "agents": { "a": web(["ok.test"]) } });
    let dir = TestDir::new(merged(merged(exporting(&collector), normal()), changes));
    dir.write("key", "Bearer made-up\r\n");
    dir.egret("token create --agent a").failed(2, "name it with -c");
    let a = dir.token("--agent a -c egret.json5");
    for command in
        [&format!("token revoke {}", a.id), "run --agent a --no-jail -- /bin/true", "ca rotate"]
    {
        dir.egret(&format!("-c egret.json5 {command}")).succeeded();
        assert_each_record_arrived_once(&collector, &dir);
    }
    let request = collector.requests().remove(0);
    assert_eq!(request.line, "POST /v1/logs HTTP/1.1");
    assert_eq!(
        ["authorization", "x-team", "content-type"].map(|name| request.header(name).unwrap()),
        ["Bearer made-up", "web", "application/x-protobuf"]
    );
}

#[test]
fn nothing_is_lost_to_a_failing_collector_or_a_killed_proxy() {
    let collector = Collector::start();
    let (proxy, origin, a) =
        start(merged(exporting(&collector), json!({ "audit": { "segmentSize": 4096 } })));
    origin.serve();
    let send_requests = || (0..30).for_each(|_| drop(proxy.get(&a, &origin.url("/"))));
    collector.answer_with(401);
    send_requests();
    proxy.await_stderr("answered 401");
    assert!(proxy.metric(LAG) >= 59);
    collector.answer_with(200);
    eventually("the backlog", || (proxy.metric(LAG) == 0).then_some(()));

    collector.answer_with(503);
    send_requests();
    proxy.await_stderr("answered 503");
    proxy.egret("token create --agent a").succeeded();
    eventually("the command's chain to count", || (proxy.metric(LAG_CHAINS) > 0).then_some(()));
    let dir = proxy.kill();
    dir.egret("agent suspend a").failed(0, "some records have not reached the collector");
    dir.egret("audit ship").failed(2, "answered 503");
    collector.answer_with(200);
    let next = dir.serve();
    eventually("the ended chains", || {
        (collector.records().len() >= dir.records(json!({})).len()).then_some(())
    });
    assert_each_record_arrived_once(&collector, &next.stop());
}

#[test]
fn records_go_over_tls_only_to_a_collector_whose_certificate_verifies() {
    let (origin, identity) = (Origin::new(), tls::Identity::new());
    let received = origin.mock(&identity, |_| Reply::new(200, ""));
    let dir = exporting_over_tls(&origin, &tls::Identity::new());
    let a = dir.token("--agent a");
    dir.egret("audit ship").failed(2, "certificate");
    assert!(received.all().is_empty());

    dir.write("collector.pem", &identity.ca_pem);
    assert_eq!(dir.json("audit ship"), json!({ "otlp": 2 }));
    assert_eq!(received.last().line, "POST /v1/logs HTTP/1.1");
    assert!(received.contains(&a.id));
}

#[test]
fn a_collector_is_left_alone_for_as_long_as_it_asks() {
    let (origin, identity) = (Origin::new(), tls::Identity::new());
    let received = origin.mock(&identity, |_| Reply::new(429, "").with("Retry-After", 120));
    let proxy = exporting_over_tls(&origin, &identity).serve();
    let failures = r#"egret_audit_ship_failures_total{destination="otlp"}"#;
    eventually("three attempts", || (proxy.metric(failures) >= 3).then_some(()));
    assert_eq!(received.all().len(), 1);
}

#[test]
fn records_that_a_collector_drops_are_counted_and_not_sent_again() {
    // An ExportLogsServiceResponse whose partial_success has a count of 1, and a message.
    const PARTIAL_SUCCESS: &[u8] = b"\x0a\x0b\x08\x01\x12\x07too old";
    let (origin, identity) = (Origin::new(), tls::Identity::new());
    let received = origin.mock(&identity, |_| Reply::new(200, PARTIAL_SUCCESS));
    let proxy = exporting_over_tls(&origin, &identity).serve();
    proxy.await_stderr("dropped 1 record of the audit log: too old");
    let rejected = r#"egret_audit_rejected_total{destination="otlp"}"#;
    eventually("one for each batch", || {
        (proxy.metric(LAG) == 0 && proxy.metric(rejected) as usize == received.all().len())
            .then_some(())
    });
}

#[test]
fn a_success_counts_even_if_its_body_never_arrives() {
    let origin = Origin::new();
    let dir = TestDir::new(json!({ "agents": { "a": {} } }));
    dir.token("--agent a");
    let export = json!({ "otlp": format!("http://127.0.0.1:{}", origin.port) });
    dir.write_policy(merged(dir.policy(), json!({ "audit": { "export": export } })));
    origin.serve_with(|stream| {
        let mut conn = RawConn::new(stream);
        conn.message();
        conn.send("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n").read_to_end();
    });
    assert_eq!(dir.json("audit ship"), json!({ "otlp": 2 }));
}

#[test]
fn retention_waits_for_the_collector() {
    let collector = Collector::start();
    let changes = json!({ "audit": { "retain": { "age": "1ms" } }, "agents": { "a": {} } });
    let dir = TestDir::new(merged(exporting(&collector), changes));
    collector.answer_with(503);
    dir.token("--agent a");
    assert_has(&dir.json("audit prune"), json!({ "removed": [], "unshipped": 1 }));
    collector.answer_with(200);
    assert_eq!(dir.json("audit ship"), json!({ "otlp": 2 }));
    assert_eq!(dir.json("audit prune")["removed"].as_array().unwrap().len(), 1);
    assert_eq!(collector.records().pop().unwrap()["final"], true);
    assert_eq!(collector.records()[2]["event"], "prune");
}

#[test]
fn mistakes_in_the_settings_are_named_without_their_secrets() {
    let with_header = |name: &str, value: Value| json!({ "export": { "otlp": "https://collector.test", "headers": { name: value } } });
    for (audit, message) in [
        (json!({ "shared": true }), "needs a PostgreSQL store"),
        (json!({ "export": {} }), "otlp"),
        (json!({ "export": { "otlp": "https://u:SECRET@collector.test" } }), "no user or password"),
        (with_header("Host", json!("SECRET")), "a header that may be set"),
        (with_header("x-key", json!("SECRET\nmore")), "control characters"),
        (with_header("x-key", json!({ "env": "UNSET" })), "x-key: the variable is not set"),
    ] {
        let printed = TestDir::new(json!({ "audit": audit }))
            .egret("serve -c egret.json5")
            .failed(2, message);
        assert!(!printed.stderr.contains("SECRET"), "{printed:?}");
    }
}
