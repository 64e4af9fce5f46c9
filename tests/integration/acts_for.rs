//! An agent's right to obtain tokens for the agents that its `actsFor` names.

use crate::harness::*;

const SESSIONS: &str = "http://egret.internal/sessions";

/// Agent `gateway` acts for `a`, which may reach `ok.test`, and for `b`, which may reach `no.test`.
fn start_gateway(changes: Value) -> (Proxy, Origin, Token) {
    let base = json!({
        "agents": { "gateway": { "actsFor": ["a", "b"] }, "b": web(["no.test"]), "c": web(["ok.test"]) },
        "sessions": { "s": { "agent": "gateway" } },
    });
    let (proxy, origin, _) = start(merged(base, changes));
    let gateway = proxy.token("--agent gateway --label site=home");
    (proxy, origin, gateway)
}

fn ask(proxy: &Proxy, caller: &Token, request: Value) -> Message {
    proxy.post(caller, SESSIONS, &merged(json!({ "ttl": "1h" }), request).to_string())
}

#[track_caller]
fn obtain(proxy: &Proxy, caller: &Token, request: Value) -> Token {
    let created = ask(proxy, caller, request);
    assert_eq!(created.status(), 201, "{}", created.body);
    Token::from(&created.json())
}

#[test]
fn a_token_has_the_rights_of_its_own_agent_and_each_record_names_the_actor() {
    let (proxy, origin, gateway) = start_gateway(json!({}));
    let a =
        obtain(&proxy, &gateway, json!({ "agent": "a", "tool": "web", "labels": { "chat": "7" } }));
    let b = obtain(&proxy, &gateway, json!({ "agent": "b" }));
    let as_browser = obtain(&proxy, &gateway, json!({ "agent": "a", "tool": "browser" }));
    let child = obtain(&proxy, &a, json!({ "allowedDomains": ["*"] }));
    let verdicts =
        [&a, &child, &b, &as_browser, &gateway].map(|token| proxy.connect(token, &origin.target()));
    let no_tool = "403 tool_not_allowed";
    assert_eq!(verdicts, ["200", "200", "403 domain_not_listed", no_tool, no_tool]);

    let common = json!({ "agent": "a", "tool": "web", "host": "ok.test", "actor": "gateway",
        "actorCredential": gateway.id, "labels": { "chat": "7", "site": "home" } });
    proxy.record(merged(common.clone(), json!({ "credential": a.id })));
    proxy.record(merged(common, json!({ "credential": child.id, "lineage": [a.id] })));
    proxy.record(json!({ "event": "token", "credential": b.id, "agent": "b", "actor": "gateway", "by": gateway.id }));
    let listed = proxy.json_lines(&format!("audit list --agent b --credential {}", gateway.id));
    assert_eq!(listed.len(), 1);

    let policy = |token| proxy.get(token, "http://egret.internal/policy").json();
    assert_has(&policy(&gateway), json!({ "actsFor": ["a", "b"], "actor": null }));
    assert_has(&policy(&b), json!({ "agent": "b", "actsFor": null, "actor": "gateway" }));
    assert_eq!(proxy.json("agent info gateway")["actsFor"], json!(["a", "b"]));
}

#[test]
fn only_a_credential_that_nothing_narrows_has_the_right_and_it_does_not_chain() {
    let (proxy, _, gateway) = start_gateway(json!({ "agents": { "b": { "actsFor": ["a"] } } }));
    for agent in ["c", "gateway", "nobody"] {
        let refused = ask(&proxy, &gateway, json!({ "agent": agent }));
        assert_eq!(refused.status(), 403);
        assert_contains(&refused.body, "agents.gateway.actsFor");
    }
    let narrowed = ["--session s", "--tool web", "--tools {}"]
        .map(|flag| proxy.token(&format!("--agent gateway {flag}")));
    let obtained = [json!({ "allowedDomains": ["*"] }), json!({ "agent": "b" })]
        .map(|request| obtain(&proxy, &gateway, request));
    for token in narrowed.iter().chain(&obtained) {
        assert_eq!(ask(&proxy, token, json!({ "agent": "a" })).status(), 403, "{token:?}");
    }
    obtain(&proxy, &proxy.token("--agent b"), json!({ "agent": "a" }));

    for request in [
        json!({ "agent": "a", "allowedDomains": [] }),
        json!({ "agent": "a", "name": "n" }),
        json!({ "agent": "a", "tool": "hammer" }),
        json!({ "agent": "a", "labels": { "site": "elsewhere" } }),
        json!({ "allowedDomains": [], "tool": "web" }),
    ] {
        assert_eq!(ask(&proxy, &gateway, request.clone()).status(), 400, "{request}");
    }
}

#[test]
fn a_token_ends_with_its_agent_its_actor_or_the_right() {
    let (proxy, origin, gateway) = start_gateway(json!({ "agents": { "b": web(["ok.test"]) } }));
    let [a, b] = ["a", "b"].map(|agent| obtain(&proxy, &gateway, json!({ "agent": agent })));
    let target = origin.target();
    let (mut tunnel, _far) = proxy.tunnel(&b, &origin);

    proxy.json("agent suspend a");
    proxy.await_verdict(&a, &target, "403 agent_suspended");
    assert_eq!(proxy.connect(&b, &target), "200");
    proxy.json("agent resume a");
    proxy.json("agent suspend gateway");
    tunnel.read_to_end();
    assert_eq!(proxy.connect(&b, &target), "403 agent_suspended");
    assert_eq!(proxy.connect(&proxy.token("--agent b"), &target), "200");
    proxy.json("agent resume gateway");

    proxy.change_policy(json!({ "agents": { "gateway": { "actsFor": ["a"] } } }));
    assert_eq!(proxy.connect(&b, &target), "407 credentials_invalid");
    proxy.await_verdict(&a, &target, "200");
    proxy.json(&format!("token revoke {}", gateway.id));
    proxy.await_verdict(&a, &target, "407 credentials_invalid");
}

#[test]
fn a_token_does_not_outlive_its_actor_and_their_number_is_limited() {
    let (proxy, _, _) = start_gateway(json!({ "proxy": { "limits": { "subAgents": 1 } } }));
    let created = proxy.json("token create --agent gateway --ttl 5m");
    let gateway = Token::from(&created);
    assert_eq!(
        ask(&proxy, &gateway, json!({ "agent": "a" })).json()["expires"],
        created["expires"]
    );
    assert_eq!(ask(&proxy, &gateway, json!({ "agent": "a" })).status(), 429);
    obtain(&proxy, &gateway, json!({ "agent": "b" }));
}

#[test]
fn a_listener_can_be_the_actor() {
    let (proxy, origin, _) =
        start_gateway(json!({ "agents": { "gateway": { "listen": "127.0.0.1:0" } } }));
    let body = r#"{ "agent": "a", "ttl": "1h" }"#;
    let request =
        format!("POST {SESSIONS} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let listener = std::net::TcpStream::connect(proxy.address_after("its own port at ")).unwrap();
    let a = Token::from(&RawConn::new(listener).send(request).message().json());
    assert_eq!(proxy.connect(&a, &origin.target()), "200");
}

#[test]
fn the_exposure_of_an_actor_includes_that_of_its_agents() {
    let (proxy, ..) =
        start_gateway(json!({ "agents": { "gateway": { "actsFor": ["a", "gone"] } } }));
    let report = proxy.egret("--json agent exposure gateway").failed(1, "");
    let ways = report.json()["waysOut"].take();
    assert_eq!(ways.as_array().unwrap().len(), 1, "{ways}");
    assert_has(&ways[0], json!({ "class": "open", "target": "ok.test", "through": "a" }));
    assert_eq!(proxy.json("agent exposure gateway --session s")["waysOut"], json!([]));
    assert_contains(&proxy.egret("agent exposure a").stdout, "Another agent acts for this one");
    proxy.egret("config validate").failed(0, "warning: agents.gateway.actsFor[1]");
}
