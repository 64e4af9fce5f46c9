//! The proxy, `check`, the console and `audit suggest` give the same remedy, and following it works.

use crate::console::Console;
use crate::harness::*;

fn explained_by_console(dir: &TestDir, record: &Value) -> Value {
    let console = Console::start(dir);
    console.send("POST /v1/explain", &console.login(), &record.to_string()).json()
}

fn latest_denial(proxy: &Proxy, token: &Token) -> Value {
    proxy.get(token, "http://egret.internal/denials").json()["denials"][0].take()
}

fn request_rules(entry: Value) -> Value {
    tools(json!({ "network": { "requestRules": [entry] } }))
}

#[test]
fn a_refused_request_is_named_with_the_pattern_that_allows_it() {
    let (proxy, origin, a) = start(request_rules(
        json!({ "domains": ["ok.test"], "allow": [], "deny": ["* /keys/**"] }),
    ));
    origin.serve();
    let url = origin.url("/repos/7?token=hidden");
    let send = || proxy.send_raw(a.head("DELETE", &url, "Accept: application/json\r\n"));
    let remedy = "The operator could add \"DELETE /repos/7\" to the allow list for \"ok.test\" \
                  in this agent's tools.network.requestRules.";
    let refusal = send();
    assert_contains(&refusal.line, &format!("refused DELETE /repos/7 on {}", origin.target()));
    assert!(!format!("{refusal:?}").contains("hidden"));
    let expected = json!({ "method": "DELETE", "path": "/repos/7", "remedy": remedy });
    assert_has(&refusal.json(), expected.clone());
    assert_has(&latest_denial(&proxy, &a), expected.clone());
    let check = format!("check --json --agent a --method DELETE '{url}'");
    assert_has(&proxy.egret(&check).json(), expected);
    let record = proxy.record(json!({ "reason": "request_not_allowed" }));
    assert_eq!(explained_by_console(&proxy, &record)["remedy"], remedy);

    let denied = proxy.get(&a, &origin.url("/keys/1"));
    assert_contains(&denied.body, "remove \"* /keys/**\" from the deny list for \"ok.test\"");
    let suggest = || proxy.json("audit suggest --agent a");
    let remedies = suggest()["leftOut"][0]["remedies"].take();
    assert_eq!((&remedies[0], remedies.as_array().unwrap().len()), (&json!(remedy), 2));
    assert_contains(&proxy.egret("audit suggest --agent a").stdout, &format!("//     {remedy}\n"));

    let allow = ["DELETE /repos/7", "GET /keys/1"];
    proxy.change_policy(request_rules(json!({ "domains": ["ok.test"], "allow": allow })));
    assert_eq!(send().status(), 200);
    assert_has(&suggest(), json!({ "leftOut": [], "allowedByNow": 2 }));
}

#[test]
fn check_and_the_proxy_agree_on_ssh_to_a_host_with_request_rules() {
    let (proxy, origin, a) = start(request_rules(json!({ "domains": ["ok.test"], "allow": [] })));
    let list = |target: &str| tools(json!({ "web": { "allowedDomains": [target] } }));
    let web_ports = json!({ "tools": { "network": { "allowedPorts": [80, 443] } } });
    proxy.change_policy(merged(list(&origin.target()), web_ports));
    let remedy = "The operator could replace \"ok.test\" with \"ok.test:80\", \"ok.test:443\" \
                  in this agent's tools.network.requestRules.";
    let banner = "SSH-2.0-test\r\n";
    proxy.tunnel(&a, &origin).0.send(banner).read_to_end();
    let record = proxy.record(json!({ "reason": "protocol_not_allowed" }));
    assert_eq!(latest_denial(&proxy, &a)["remedy"], remedy);
    assert_eq!(explained_by_console(&proxy, &record)["remedy"], remedy);

    let on_port_22 = TestDir::new(merged(proxy.policy(), list("ok.test:22")));
    let checked = on_port_22.egret("check --json --agent a ok.test:22");
    assert_eq!((checked.code, &checked.json()["remedy"]), (1, &json!(remedy)));
    for field in ["reason", "code", "rule", "layer"] {
        assert_eq!(checked.json()[field], record[field], "{field}");
    }
    // `check` cannot know the protocol of the origin's port, so it gives both answers.
    let check_origin = || proxy.egret(&format!("check --agent a {}", origin.target())).succeeded();
    assert_contains(&check_origin().stdout, &format!("only TLS and HTTP. For any other: {remedy}"));

    let narrowed = json!({ "domains": ["ok.test:80", "ok.test:443"], "allow": [] });
    proxy.change_policy(request_rules(narrowed));
    let (mut client, mut server) = proxy.tunnel(&a, &origin);
    client.send(banner);
    server.expect(banner);
    on_port_22.write_policy(merged(proxy.policy(), list("ok.test:22")));
    on_port_22.egret("check --agent a ok.test:22").succeeded();
    assert!(!check_origin().stdout.contains("only TLS"));
}

#[test]
fn a_policy_test_that_holds_only_for_tls_and_http_is_a_warning() {
    let validate = |expect: &str| {
        let policy = json!({
            "agents": { "a": web(["ok.test:22"]) },
            "tests": [{ "agent": "a", "target": "ok.test:22", "expect": expect }],
        });
        let rules = request_rules(json!({ "domains": ["ok.test"], "allow": [] }));
        TestDir::new(merged(policy, rules)).egret("config validate")
    };
    assert_contains(&validate("allow").succeeded().stderr, "holds only for TLS or HTTP");
    assert_eq!(validate("protocol_not_allowed").succeeded().stderr, "");
    assert_contains(&validate("domain_denied").stderr, "the test failed");
}

#[test]
fn the_console_gives_the_remedy_for_the_port_that_was_refused() {
    let dir = TestDir::new(json!({
        "agents": { "a": web(["ok.test"]), "open": { "tools": { "allowed": ["web"] } } },
    }));
    let (a, open, proxy) = (dir.token("--agent a"), dir.token("--agent open"), dir.serve());
    for (token, target, remedy) in [
        (&a, "ok.test:8443", "add \"ok.test:8443\" to this agent's tools.web.allowedDomains."),
        (
            &open,
            "ok.test:8443",
            "add \"ok.test:8443\" to this agent's tools.network.serviceDomains.",
        ),
        (&a, "egret.internal:443", "Use http://egret.internal/, on port 80."),
    ] {
        assert_eq!(proxy.connect(token, target), "403 port_not_allowed");
        let record = proxy.record(json!({ "reason": "port_not_allowed" }));
        let shown = explained_by_console(&proxy, &record)["remedy"].take();
        assert_contains(shown.as_str().unwrap(), remedy);
        assert_eq!(shown, latest_denial(&proxy, token)["remedy"]);
    }
}

#[test]
fn the_log_and_check_name_the_one_address_that_was_refused_and_the_client_is_not_told() {
    // The refused address comes after more addresses than a record lists.
    let mut addresses: Vec<_> = (1..=16).map(|n| format!("127.0.0.{n}")).collect();
    addresses.push("127.0.1.9".into());
    let (proxy, origin, a) = start(json!({
        "tools": { "network": { "allowPrivate": ["127.0.0.0/24"] } },
        "proxy": { "hosts": { "ok.test": addresses } },
    }));
    let refusal = proxy.get(&a, &origin.url("/"));
    assert_eq!(refusal.verdict(), "403 private_address");
    assert!(!format!("{refusal:?}{}", latest_denial(&proxy, &a)).contains("127.0."));
    let record = proxy.record(json!({ "reason": "private_address", "address": "127.0.1.9" }));
    let checked = proxy.egret(&format!("check --json --agent a {}", origin.target())).json();
    assert_eq!(checked["address"], "127.0.1.9");
    assert_contains(checked["remedy"].as_str().unwrap(), "The refused address is 127.0.1.9.");

    // Without the entry in `proxy.hosts`, the console has only the record to go by.
    let mut policy = proxy.policy();
    policy["proxy"]["hosts"] = json!({});
    proxy.write("egret.json5", policy.to_string());
    assert_eq!(explained_by_console(&proxy, &record)["remedy"], checked["remedy"]);
}

#[test]
fn a_token_with_its_own_tools_gets_a_suggestion_unless_they_hide_the_rule() {
    let (proxy, origin, _) = start(json!({}));
    let target = format!("no.test:{}", origin.port);
    let token = |tools: &str| proxy.token(&format!("--agent a --session s --tools '{tools}'"));
    let suggest = |token: &Token| {
        proxy.await_verdict(token, &target, "403 domain_not_listed");
        let record = proxy.record(json!({ "credential": token.id, "reason": "domain_not_listed" }));
        proxy.json(&format!("audit suggest --agent a --id {}", record["id"].as_str().unwrap()))
    };
    let extending = token("{ extend: true, web: { allowedDomains: [\"x.test\"] } }");
    let inheriting = [token("{}"), extending];
    let added = tools(json!({ "web": { "allowedDomains": ["no.test"] } }));
    for token in &inheriting {
        assert_has(&suggest(token), json!({ "policy": added, "leftOut": [] }));
    }
    let replacing = token("{ web: { allowedDomains: [] } }");
    let suggestion = suggest(&replacing);
    let remedy =
        "The operator could add \"no.test\" to web.allowedDomains in the --tools of a new token.";
    assert_eq!(suggestion["policy"], json!({}));
    assert_eq!(suggestion["leftOut"][0]["remedies"], json!([remedy]));
    assert_eq!(latest_denial(&proxy, &replacing)["remedy"], remedy);

    proxy.change_policy(added);
    inheriting.iter().for_each(|token| assert_eq!(proxy.connect(token, &target), "200"));
    assert_eq!(proxy.connect(&replacing, &target), "403 domain_not_listed");
    proxy.await_verdict(&token("{ web: { allowedDomains: [\"no.test\"] } }"), &target, "200");
}
