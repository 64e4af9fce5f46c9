//! The audit log is written before the proxy acts, contains no secret, and survives failures.

use std::fs;

use crate::harness::*;

/// Verifies one process's hash chain as the manual describes, and returns the number of lines.
fn verify_chain(dir: &TestDir, instance: &Value) -> u64 {
    let (mut previous, mut count) = (String::new(), 0);
    for line in dir.log().lines() {
        let record: Value = serde_json::from_str(line).unwrap();
        if record["instance"] == *instance {
            count += 1;
            let hashed = previous + line.rsplit_once(",\"hash\"").unwrap().0;
            previous = const_hex::encode(aws_lc_rs::digest::digest(
                &aws_lc_rs::digest::SHA256,
                hashed.as_bytes(),
            ));
            assert_has(&record, json!({ "v": 1, "seq": count, "hash": previous }));
        }
    }
    count
}

#[test]
fn a_decision_is_in_the_file_before_the_origin_is_dialled_and_survives_a_kill() {
    for sync in ["interval", "always"] {
        let (proxy, origin, a) = start(json!({ "audit": { "sync": sync } }));
        let mut client = proxy.client();
        client.send(a.head("CONNECT", &origin.target(), ""));
        origin.accept();
        let dir = TestDir::clone(&proxy);
        drop(proxy);
        let records = dir.records(json!({ "event": "decision" }));
        assert_has(
            &records[0],
            json!({ "agent": "a", "credential": a.id, "port": origin.port, "sandbox": "strict", "session": null, "path": null }),
        );
        assert_eq!(records[0]["client"], client.stream().local_addr().unwrap().to_string());
        assert_eq!(records[0]["policy"], dir.json("config validate")["policy"]);
    }
}

#[test]
fn the_chain_runs_through_every_segment_under_parallel_load() {
    let (proxy, origin, a) = start(json!({ "audit": { "segmentSize": "16KiB" } }));
    origin.serve();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                (0..25).for_each(|_| assert_eq!(proxy.get(&a, &origin.url("/")).status(), 200))
            });
        }
    });
    let dir = proxy.stop();
    assert!(
        dir.segments().len() > 5
            && dir.segments().iter().all(|file| file.metadata().unwrap().len() <= 16 << 10)
    );
    let instance = &dir.record(json!({ "event": "stop" }))["instance"];
    let checkpoints = dir.records(json!({ "event": "checkpoint", "instance": instance })).len();
    assert_eq!(verify_chain(&dir, instance), 1 + 2 * 200 + 1 + checkpoints as u64);
    assert_eq!(dir.egret("audit list --json").succeeded().stdout.lines().count(), 200);
    assert_eq!(dir.egret("audit tail -n 3 --json").succeeded().stdout.lines().count(), 3);
}

#[test]
fn no_query_header_or_wrong_password_is_ever_logged_or_shown() {
    let (proxy, origin, a) = start(json!({}));
    origin.serve();
    let fields = "Authorization: Bearer MARKER\r\nCookie: MARKER\r\nContent-Length: 6\r\n";
    let answers = [
        a.head("POST", &origin.url("/p?token=MARKER"), fields) + "MARKER",
        a.head("POST", "http://no.test/p?token=MARKER#MARKER", fields) + "MARKER",
        a.head("GET", "http://user:MARKER@ok.test/", ""),
        a.head("CONNECT", "user:MARKER@ok.test:443", ""),
        a.head("GET", "/?MARKER", "Bad Field: MARKER\r\n"),
        Token::of("MARKER").head("GET", &origin.url("/"), ""),
        format!("GET http://ok.test/ HTTP/1.1\r\n{}\r\n", Token::of("x").auth_header_as("MARKER")),
    ];
    let answers = answers.map(|request| proxy.send_raw(request));
    let said = format!("{answers:?}{}{}", proxy.stderr(), proxy.stop().log());
    assert!(!said.to_uppercase().contains("MARKER") && !said.contains(&a.secret), "{said}");
}

#[test]
fn paths_can_be_left_out() {
    let (proxy, _, a) = start(json!({ "audit": { "paths": false } }));
    proxy.get(&a, "http://no.test/private");
    proxy.record(json!({ "host": "no.test", "path": null }));
}

#[test]
fn while_the_log_cannot_be_written_requests_get_503_and_open_tunnels_flow() {
    let (proxy, origin, a) = start(merged(
        json!({ "proxy": { "admin": "127.0.0.1:0" } }),
        tools(json!({ "sandbox": "normal", "web": { "allowedDomains": ["*"] } })),
    ));
    let (mut client, mut server) = proxy.tunnel(&a, &origin);
    let folder = proxy.path(".egret/audit");
    fs::remove_dir_all(&folder).unwrap();
    fs::write(&folder, "a file is in the way").unwrap();

    for target in [&origin.target(), "secret.test:443", "ok.test:22"] {
        assert_eq!(proxy.connect(&a, target), "503 audit_unavailable");
    }
    origin.assert_no_connection();
    assert!(proxy.dns.asked().is_empty());
    assert_eq!(proxy.admin("/readyz").body, "audit_unavailable\n");
    client.send("still");
    server.expect("still");
    proxy.egret("token create --agent a").failed(2, "cannot write the audit log");
    assert_eq!(proxy.json("token list").as_array().unwrap().len(), 1);

    fs::remove_file(&folder).unwrap();
    proxy.await_verdict(&a, &origin.target(), "200");
    proxy.record(json!({ "event": "close", "outcome": "audit_unavailable", "status": 503 }));
    proxy.record(json!({ "event": "suppressed", "reason": "audit_unavailable", "agent": "a" }));
}

#[test]
fn nothing_starts_without_a_log() {
    let dir = TestDir::new(json!({ "audit": { "dir": "file/audit" } }));
    dir.write("file", "");
    assert!(
        !dir.egret("serve").failed(2, "cannot write the audit log").stderr.contains("listening")
    );
}

#[test]
fn a_torn_last_line_damages_no_later_record() {
    let (proxy, _, a) = start(json!({}));
    proxy.connect(&a, "first.test:443");
    let dir = TestDir::clone(&proxy);
    drop(proxy);
    for segment in dir.segments() {
        fs::write(&segment, fs::read_to_string(&segment).unwrap() + r#"{"v":1,"seq":9,"ts":"20"#)
            .unwrap();
    }
    dir.serve().connect(&a, "second.test:443");
    let listed = dir.egret("audit list").succeeded().stdout;
    assert!(listed.find("first.test").unwrap() < listed.find("second.test").unwrap());
}

#[test]
fn a_flood_of_refusals_is_aggregated_with_an_exact_count_and_allowed_requests_are_not() {
    let (proxy, origin, a) = start(json!({ "proxy": { "limits": { "refusalsPerSecond": 5 } } }));
    origin.serve();
    let mut client = proxy.client();
    client.send(
        "GET http://ok.test/ HTTP/1.1\r\n\r\n".repeat(300)
            + &a.head("GET", &origin.url("/"), "").repeat(50),
    );
    let statuses: Vec<_> = (0..350).map(|_| client.message().status()).collect();
    assert_eq!(statuses, [vec![407; 300], vec![200; 50]].concat());

    let dir = proxy.stop();
    let summaries = dir.records(
        json!({ "event": "suppressed", "source": "127.0.0.1", "reason": "credentials_missing" }),
    );
    let summed: u64 = summaries.iter().map(|record| record["count"].as_u64().unwrap()).sum();
    assert!(summed > 0);
    assert_eq!(summed + dir.records(json!({ "decision": "deny" })).len() as u64, 300);
    assert_eq!(dir.records(json!({ "decision": "allow" })).len(), 50);
}

#[test]
fn the_state_folder_is_private_and_ignored_by_git() {
    use std::os::unix::fs::PermissionsExt;
    let (proxy, ..) = start(json!({}));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [
            mode(&proxy.path(".egret")),
            mode(&proxy.path(".egret/store.db")),
            mode(&proxy.segments()[0])
        ],
        [0o700, 0o600, 0o600]
    );
    assert_eq!(proxy.read(".egret/.gitignore"), "*\n");
}
