//! Tests the console's API and its access control. `tests/programs` tests the page in a browser.

use std::net::TcpStream;

use crate::harness::*;

pub(super) struct Console {
    address: String,
    secret: String,
    _process: BackgroundCommand,
}

impl Console {
    pub(super) fn start(dir: &TestDir) -> Self {
        let (_process, link) = BackgroundCommand::console(dir);
        let (address, secret) =
            link.strip_prefix("http://").unwrap().split_once("/#login=").unwrap();
        Self { address: address.to_owned(), secret: secret.to_owned(), _process }
    }

    pub(super) fn send(&self, request: &str, fields: &str, body: &str) -> Message {
        let head = format!("{request} HTTP/1.1\r\n{fields}Content-Length: {}\r\n\r\n", body.len());
        RawConn::new(TcpStream::connect(&self.address).unwrap()).send(head + body).message()
    }

    pub(super) fn login(&self) -> String {
        format!("Host: {}\r\nAuthorization: Bearer {}\r\n", self.address, self.secret)
    }

    #[track_caller]
    pub(super) fn call(&self, request: &str) -> Value {
        let answer = self.send(request, &self.login(), "");
        assert_eq!(answer.status(), 200, "{}", answer.body);
        answer.json()
    }
}

#[test]
fn nothing_is_shown_or_changed_without_the_login_or_from_another_site() {
    let (proxy, _, a) = start(json!({}));
    let (console, other) = (Console::start(&proxy), Console::start(&proxy));
    let (login, host) = (console.login(), format!("Host: {}\r\n", console.address));
    for (fields, status) in [
        (host.clone(), 401),
        (login.replace(&console.secret, &a.secret), 401),
        (login.replace(&console.secret, &other.secret), 401),
        (format!("{host}Cookie: login={}\r\n", console.secret), 401),
        (login.replace("127.0.0.1", "rebound.test"), 403),
        (login.replace("127.0.0.1", "localhost.rebound.test"), 403),
        (login.replace(&host, ""), 403),
        (format!("{login}Origin: http://evil.test\r\n"), 403),
        (format!("{login}Origin: http://{}\r\n", other.address), 403),
        (format!("{login}Origin: null\r\n"), 403),
        (format!("{login}Sec-Fetch-Site: same-site\r\n"), 403),
        (format!("{login}Via: 1.1 proxy\r\n"), 403),
    ] {
        for request in ["GET /v1/status", "POST /v1/agents/a/suspend"] {
            let answer = console.send(request, &fields, "");
            assert_eq!(answer.status(), status, "{request} {fields}");
            assert_eq!(answer.header("access-control-allow-origin"), None);
        }
    }
    assert_eq!(console.send("GET /v1/agents/a/suspend", &login, "").status(), 405);
    let preflight = console.send(
        "OPTIONS /v1/agents/a/suspend",
        &format!("{host}Origin: http://evil.test\r\n"),
        "",
    );
    assert_eq!((preflight.status(), preflight.header("access-control-allow-origin")), (405, None));
    assert_eq!(
        console.call("GET /v1/status")["agents"],
        json!([{ "name": "a", "suspended": false }])
    );
    assert_eq!(console.send("GET /", "Host: rebound.test\r\n", "").status(), 403);
    let page = console.send("GET /", "Host: localhost:1\r\n", "");
    assert_contains(page.header("content-security-policy").unwrap(), "default-src 'none'");
    assert!(!page.body.contains(&console.secret) && !proxy.log().contains(&console.secret));
    assert_eq!(console.send("POST /v1/explain", &login, &"x".repeat(65 << 10)).status(), 413);
    proxy.egret("console --listen 192.0.2.1:0").failed(2, "loopback only");
}

#[test]
fn an_agent_that_may_reach_loopback_cannot_reach_the_console() {
    let open = tools(json!({ "sandbox": "none", "web": { "allowedDomains": ["*"] } }));
    let dir = TestDir::new(merged(json!({ "agents": { "a": web(["*"]) } }), open.clone()));
    let (console, a) = (Console::start(&dir), dir.token("--agent a"));
    assert_eq!(dir.serve().connect(&a, &console.address), "403 proxy_loop");

    // A proxy on another store does not know the console's address, so only the login protects the
    // console.
    let stranger = TestDir::new(merged(json!({ "agents": { "a": web(["*"]) } }), open));
    let (b, proxy) = (stranger.token("--agent a"), stranger.serve());
    assert_eq!(proxy.get(&b, &format!("http://{}/v1/status", console.address)).status(), 403);
    let mut tunnel = proxy.client();
    assert_eq!(tunnel.send(b.head("CONNECT", &console.address, "")).head().verdict(), "200");
    tunnel.send(format!("POST /v1/agents/a/resume HTTP/1.1\r\nHost: {}\r\n\r\n", console.address));
    assert_eq!(tunnel.message().status(), 401);
}

#[test]
fn idle_connections_do_not_lock_the_operator_out() {
    let dir = TestDir::new(json!({}));
    let console = Console::start(&dir);
    let _idle: Vec<_> = (0..140).map(|_| TcpStream::connect(&console.address).unwrap()).collect();
    assert_eq!(console.call("GET /v1/status")["proxies"], 0);
}

#[test]
fn the_feed_follows_the_log_and_takes_the_filters_of_the_command_line() {
    let limits =
        tools(json!({ "network": { "limits": { "uploadBytes": "1MiB", "per": "100y" } } }));
    let (proxy, origin, a) = start(merged(normal(), limits));
    let console = Console::start(&proxy);
    let (mut client, mut server) = proxy.tunnel(&a, &origin);
    client.send("12345");
    server.expect("12345");
    proxy.connect(&a, "no.test:443");
    let feed = || console.call("GET /v1/feed?since=1h");
    assert_has(&feed()["entries"][1], json!({ "host": "ok.test", "outcome": null }));
    assert_eq!(console.call("GET /v1/tunnels")["oldest"][0]["host"], "ok.test");
    drop((client, server));
    let closed =
        eventually("the close", || Some(feed()).filter(|feed| feed["totals"]["bytesUp"] == 5));
    assert_eq!(closed["entries"][1]["bytesUp"], 5);
    let bars = closed["timeline"]["bars"].as_array().unwrap();
    assert_eq!(
        [0, 1].map(|kind| bars.iter().map(|bar| bar[kind].as_u64().unwrap()).sum::<u64>()),
        [1, 1]
    );
    assert_eq!(console.call("GET /v1/status")["tunnels"], 0);
    eventually("the budget", || {
        (console.call("GET /v1/agents/a")["spent"]["up"] == 5).then_some(())
    });

    let refusals = console.call("GET /v1/feed?host=.test&decision=deny")["entries"].take();
    assert_eq!(refusals, json!(proxy.json_lines("audit list --host .test --decision deny")));
    assert_contains(
        &console.send("GET /v1/feed?since=soon", &console.login(), "").body,
        "is not a time",
    );
    let explain =
        || console.send("POST /v1/explain", &console.login(), &refusals[0].to_string()).json();
    assert_contains(explain()["snippet"].as_str().unwrap(), "\"no.test\",");
    proxy.change_policy(tools(json!({ "web": { "allowedDomains": ["no.test"] } })));
    assert_has(&explain(), json!({ "snippet": null, "allowedNow": true }));
    proxy.change_policy(tools(json!({ "network": { "deniedDomains": ["127.0.0.1"] } })));
    assert_has(&explain(), json!({ "snippet": null, "allowedNow": false }));
}

#[test]
fn an_agent_can_be_stopped_while_the_policy_is_broken_and_the_action_is_logged() {
    let (proxy, _, a) = start(json!({}));
    let console = Console::start(&proxy);
    proxy.write("egret.json5", "{ agents: ");
    assert_contains(console.call("GET /v1/status")["policyError"].as_str().unwrap(), "egret.json5");
    console.call("POST /v1/agents/a/suspend");
    proxy.await_verdict(&a, "no.test:443", "403 agent_suspended");
    assert_contains(
        proxy.record(json!({ "action": "suspend" }))["by"].as_str().unwrap(),
        "(console)",
    );
    assert_eq!(
        console.send("POST /v1/approvals/ask_0/approve", &console.login(), "").status(),
        404
    );
    proxy.egret("audit verify").succeeded();
}
