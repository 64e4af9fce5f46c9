//! Input that exceeds a limit in `docs/reference/limits.md` is refused with an error that names the limit.
//! Egret runs under caps on memory and CPU time.

use std::process::Command;

use crate::harness::*;

fn with_ulimits(dir: &TestDir, arguments: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    let script = format!("ulimit -d 1048576; ulimit -t 30; exec \"$0\" {arguments}");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_egret")]).current_dir(dir.path(""));
    command
}

#[test]
fn an_oversized_too_deep_or_invalid_policy_is_rejected() {
    let dir = TestDir::empty();
    let listing = |rule: String| json!({ "agents": { "a": web([rule]) } }).to_string();
    for (policy, cause) in [
        (" ".repeat(33 << 20), "larger than 32 MiB"),
        ("[".repeat(1 << 20), "nest"),
        ("{a:".repeat(1 << 20), "nest"),
        (format!("{{ other: [{}] }}", "0,".repeat(15 << 20)), "more than 2,000,000 values"),
        (format!("{{ tools: {{ allowed: [{}] }} }}", "0,".repeat(100_000)), "tools.allowed[0]"),
        (listing("a".repeat(1 << 20)), "not a rule"),
        (json!({ "agents": { "a".repeat(257): {} } }).to_string(), "256 bytes"),
    ] {
        dir.write("egret.json5", policy);
        let run = CommandOutput::from(with_ulimits(&dir, "config validate").output().unwrap());
        assert!(run.stderr.len() < 64 << 10, "{cause}: {} bytes of errors", run.stderr.len());
        run.failed(2, cause);
    }
    let endless = with_ulimits(&dir, "config validate -c /dev/zero").output().unwrap();
    CommandOutput::from(endless).failed(2, "larger than 32 MiB");
}

#[test]
fn endless_client_input_is_refused() {
    let origin = Origin::new();
    let dir = TestDir::new(policy_for(&origin));
    let (token, proxy) = (dir.token("--agent a"), Proxy::start(&dir, with_ulimits(&dir, "serve")));
    let tunnel = token.head("CONNECT", &origin.target(), "").into_bytes();
    let order =
        token.head("POST", "http://egret.internal/sessions", "Content-Length: 999999999\r\n");
    let handshake = [0x16, 3, 1, 0, 4, 1, 0, 0xFF, 0xF0];
    for (start, piece, record) in [
        (
            b"GET http://ok.test/".to_vec(),
            &b"a"[..],
            json!({ "detail": "the request head is over 64 KiB or 512 fields" }),
        ),
        (order.into_bytes(), b" ", json!({ "event": "close", "status": 413 })),
        (
            [&tunnel, &handshake[..]].concat(),
            &[0x16, 3, 1, 0, 1, 0],
            json!({ "reason": "protocol_not_allowed" }),
        ),
        (
            [&tunnel, &b"GET /"[..]].concat(),
            b"a",
            json!({ "via": "tunnel", "reason": "bad_request" }),
        ),
    ] {
        let mut client = proxy.client();
        let _ = client.try_send([start, piece.repeat((8 << 20) / piece.len())].concat());
        proxy.record(record);
    }
    assert_eq!(proxy.connect(&token, &origin.target()), "200");
}

#[test]
fn an_overlong_secret_or_log_line_is_rejected() {
    let secret = json!({ "from": { "file": "key" }, "domains": ["ok.test"] });
    let dir = TestDir::new(json!({ "secrets": { "KEY": secret } }));
    dir.write("key", "k".repeat(17 << 10));
    CommandOutput::from(with_ulimits(&dir, "serve").output().unwrap())
        .failed(2, "longer than 16 KiB");
    dir.write("long.jsonl", "x".repeat(8 << 20) + "\n");
    let run =
        CommandOutput::from(with_ulimits(&dir, "audit list --from long.jsonl").output().unwrap());
    assert_contains(&run.stderr, "long.jsonl:1");
}
