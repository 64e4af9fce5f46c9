//! Tests how the proxy identifies the agent that sent a request.

use std::net::TcpStream;

use crate::harness::*;

#[test]
fn one_connection_may_carry_requests_of_two_agents_and_unauthenticated_ones() {
    let (proxy, origin, a) = start(json!({ "agents": { "b": web(["no.test"]) } }));
    origin.serve();
    let (b, url, mut client) = (proxy.token("--agent b"), origin.url("/"), proxy.client());
    assert_eq!(client.send(a.head("GET", &url, "")).message().body, "hello");
    assert_eq!(client.send(b.head("GET", &url, "")).message().verdict(), "403 domain_not_listed");
    let challenge = client.send(format!("GET {url} HTTP/1.1\r\n\r\n")).message();
    assert_eq!(challenge.verdict(), "407 credentials_missing");
    assert_eq!(challenge.header("proxy-authenticate"), Some(r#"Basic realm="Egret""#));
    assert_eq!(client.send(a.head("GET", &url, "")).message().body, "hello");
    let agents: Vec<_> =
        proxy.records(json!({ "event": "decision" })).iter().map(|r| r["agent"].clone()).collect();
    assert_eq!(agents, [json!("a"), json!("b"), Value::Null, json!("a")]);
}

#[test]
fn the_token_alone_decides_but_another_agents_name_is_refused() {
    let (proxy, origin, a) = start(json!({ "agents": { "b": web(["ok.test"]) } }));
    let with = |field: String| {
        proxy.send_raw(format!("CONNECT {} HTTP/1.1\r\n{field}\r\n", origin.target())).verdict()
    };
    for good in [
        a.auth_header_as("a"),
        a.auth_header_as(""),
        a.auth_header_as("x").replace("Basic", "bAsIc"),
        format!("Proxy-Authorization: bearer {}\r\n", a.secret),
    ] {
        assert_eq!(with(good), "200");
    }
    for bad in [
        a.auth_header_as("b"),
        Token::of("egret_unknown").auth_header_as("a"),
        Token::of("").auth_header_as("a"),
        a.auth_header_as("a") + &Token::of("other").auth_header_as("a"),
        "Proxy-Authorization: Basic !!!\r\n".to_owned(),
        format!("Proxy-Authorization: Digest {}\r\n", a.secret),
    ] {
        assert_eq!(with(bad), "407 credentials_invalid");
    }
    assert_eq!(with(format!("Authorization: Bearer {}\r\n", a.secret)), "407 credentials_missing");
}

#[test]
fn a_new_token_works_at_once_and_is_stored_only_as_a_hash() {
    let (proxy, origin, _) = start(
        json!({ "agents": { "爬虫 @/": web(["ok.test"]) }, "store": { "url": "sqlite:store.db" } }),
    );
    let created = proxy.json("token create --agent '爬虫 @/'");
    let token = Token::from(&created);
    assert_eq!(proxy.connect(&token, &origin.target()), "200");
    assert_eq!(
        created["proxyUrl"],
        format!("http://{}:{}@{}", token.id, token.secret, proxy.address)
    );
    assert!(token.secret.starts_with("egret_") && token.secret.len() >= 6 + 22);

    let dir = proxy.stop();
    let store = std::fs::read(dir.path("store.db")).unwrap();
    let kept = [
        String::from_utf8_lossy(&store).into_owned(),
        dir.log(),
        dir.json("token list").to_string(),
    ];
    assert!(kept.iter().all(|text| text.contains(&token.id) && !text.contains(&token.secret)));
}

#[test]
fn credentials_come_from_a_variable_a_file_or_a_digest() {
    let digest = const_hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, b"third"));
    let credentials = json!([{ "env": "A_SECRET" }, { "file": "secret" }, { "sha256": digest }]);
    let origin = Origin::new();
    let dir = TestDir::new(merged(
        policy_for(&origin),
        json!({ "agents": { "a": { "credentials": credentials } } }),
    ));
    dir.write("secret", "\u{feff}sec:ond\r\n");
    dir.egret("serve")
        .failed(2, r#"credential "env:A_SECRET" of agent "a": the variable is not set"#);

    let mut command = dir.command("serve");
    command.env("A_SECRET", "first");
    let proxy = Proxy::start(&dir, command);
    for secret in ["first", "sec:ond", "third"] {
        assert_eq!(proxy.connect(&Token::of(secret), &origin.target()), "200");
    }
    assert_eq!(proxy.connect(&Token::of(&digest), &origin.target()), "407 credentials_invalid");
    proxy.record(json!({ "credential": "file:secret", "agent": "a" }));

    dir.write("secret", "rotated\n");
    proxy.await_verdict(&Token::of("sec:ond"), &origin.target(), "407 credentials_invalid");
    assert_eq!(proxy.connect(&Token::of("rotated"), &origin.target()), "200");
}

#[test]
fn a_per_agent_port_needs_no_credentials_and_is_scoped_to_its_tool_and_clients() {
    let port = json!({ "address": "127.0.0.1:0", "tool": "browser" });
    let browser =
        json!({ "allowed": ["web", "browser"], "browser": { "allowedDomains": ["no.test"] } });
    let (proxy, origin, _) =
        start(json!({ "agents": { "a": { "listen": port, "tools": browser } } }));
    let connect = |host: &str| {
        let mut client =
            RawConn::new(TcpStream::connect(proxy.address_after("own port at ")).unwrap());
        client.send(format!("CONNECT {host}:{} HTTP/1.1\r\n\r\n", origin.port)).message().verdict()
    };
    assert_eq!([connect("no.test"), connect("ok.test")], ["200", "403 domain_not_listed"]);
    proxy.record(json!({ "agent": "a", "tool": "browser", "decision": "allow" }));

    proxy.change_policy(json!({ "agents": { "a": { "listen": { "allowFrom": ["127.0.0.2"] } } } }));
    assert_eq!(connect("no.test"), "407 credentials_invalid");
}

#[test]
fn a_token_is_scoped_to_its_session_and_never_falls_back() {
    let session = json!({ "agent": "a", "tools": { "web": { "allowedDomains": ["no.test"] } } });
    let (proxy, origin, _) = start(json!({ "sessions": { "s": session } }));
    let (ok, no) = (origin.target(), format!("no.test:{}", origin.port));
    let declared = proxy.token("--agent a --session s");
    let laid_over = proxy.token(
        r#"--agent a --session s --tools '{ extend: true, web: { allowedDomains: ["ok.test"] } }'"#,
    );
    let own = proxy
        .token(r#"--agent a --session new --tools '{ web: { allowedDomains: ["no.test"] } }'"#);
    let verdicts = |token| [&ok, &no].map(|target| proxy.connect(token, target)[..3].to_owned());
    assert_eq!(
        [&declared, &laid_over, &own].map(verdicts),
        [["403", "200"], ["200", "200"], ["403", "200"]]
    );
    proxy.record(json!({ "session": "new", "layer": "session", "decision": "allow" }));

    proxy.write_policy(policy_for(&origin));
    proxy.await_verdict(&declared, &ok, "407 credentials_invalid");
    assert_eq!([&laid_over, &own].map(verdicts), [["407", "407"], ["403", "200"]]);
}

#[test]
fn dev_tokens_are_printed_shown_live_and_end_with_the_process() {
    let origin = Origin::new();
    let dir = TestDir::new(policy_for(&origin));
    let proxy = Proxy::start(&dir, dir.command("serve --dev"));
    let printed = proxy.stdout();
    let token = Token::of(
        printed.split_once("HTTPS_PROXY=http://a:").unwrap().1.split('@').next().unwrap(),
    );
    assert_eq!(proxy.connect(&token, &origin.target()), "200");
    assert_eq!(proxy.connect(&token, "no.test:443"), "403 domain_not_listed");
    proxy.await_stderr("domain_not_listed    CONNECT no.test:443");
    assert_eq!(proxy.stop().serve().connect(&token, &origin.target()), "407 credentials_invalid");
}
