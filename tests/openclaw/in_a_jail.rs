//! OpenClaw inside `egret run`, under the policy that `egret init --for openclaw` writes.

use crate::gateway::{Gateway, check_each_agent_has_its_own_identity};
use crate::harness::*;
use crate::installation::{CONFIG, Installation, with_openclaw};
use crate::model;

/// Runs `init`, and then gives each agent its site, as the user would.
fn init(claw: &Installation) {
    claw.write_policy(json!({}));
    claw.sh("$EGRET init --for openclaw").succeeded();
    let mut policy = claw.dir.read("egret.json5");
    for host in ["ok.test", "no.test"] {
        let listed = format!("web: {{ allowedDomains: [{host:?}]");
        policy = policy.replacen("web: { allowedDomains: []", &listed, 1);
    }
    // The first agent's TLS is intercepted, although the gateway's is not.
    let rules = r#"network: { requestRules: [{ domains: ["ok.test"], deny: ["GET /private"] }], "#;
    claw.dir.write("egret.json5", policy.replacen("network: { ", rules, 1));
}

#[test]
fn each_agent_of_a_gateway_has_its_own_identity() {
    with_openclaw(|claw| {
        claw.install_plugin();
        claw.change_config(json!({
            "tools": { "web": { "fetch": { "enabled": false } } },
            "plugins": { "entries": { "egret": { "config": { "hostCommands": ["coder"] } } } },
        }));
        init(&claw);
        let gateway = Gateway::start(&claw, "$EGRET run --agent openclaw");

        let [refused] = gateway.turn("analyst", [claw.fetch("ok.test", "/private")]);
        assert_contains(&refused, "request_not_allowed");
        check_what_a_command_can_touch(&claw, &gateway);
        check_each_agent_has_its_own_identity(&gateway);
    });
}

fn check_what_a_command_can_touch(claw: &Installation, gateway: &Gateway<'_>) {
    let exec = |command: String| ("exec", json!({ "command": command }));
    let [store, config] = [".egret/store.db", CONFIG].map(|name| claw.dir.path(name));
    let plugin = config.with_file_name("extensions/egret/dist/index.js");
    assert!(store.exists() && plugin.exists());
    let [read, written, fetched] = gateway.turn(
        "coder",
        [
            exec(format!("wc -c {store:?}; grep -c apiKey {config:?}")),
            exec(format!("touch {config:?} {plugin:?} 2>&1 | grep -c Read-only")),
            exec(format!("curl -sS {}", claw.url("no.test", "/command"))),
        ],
    );
    assert!(read.contains("No such file") && read.lines().any(|line| line == "1"), "{read}");
    assert_eq!(written.trim(), "2");
    assert_contains(&fetched, "403");
    claw.dir
        .record(json!({ "agent": "coder", "tool": "exec", "host": "no.test", "decision": "deny" }));
}

#[test]
fn a_task_runs_as_one_agent_with_no_plugin() {
    with_openclaw(|claw| {
        claw.change_config(json!({ "agents": { "entries": { "analyst": { "tools": { "allow": ["web_fetch"] } } } } }));
        init(&claw);
        let task = model::prompt(&[claw.fetch("ok.test", "/"), claw.fetch("ok.test", "/away")]);
        let run = claw
            .sh(&format!("$EGRET run --agent analyst {}", shlex::try_quote(&task).unwrap()))
            .succeeded();
        assert_contains(&run.stdout, "hello from");
        assert_contains(&run.stderr, &format!("Egret refused no.test:{}", claw.site_port));
        assert!(!claw.site.contains("/moved"));
        for (host, decision) in [("model.test", "allow"), ("ok.test", "allow"), ("no.test", "deny")]
        {
            claw.dir.record(
                json!({ "agent": "analyst", "actor": null, "host": host, "decision": decision }),
            );
        }
    });
}
