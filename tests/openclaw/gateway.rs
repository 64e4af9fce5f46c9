//! A running gateway, and the checks that apply to it wherever it runs.

use crate::harness::*;
use crate::installation::Installation;
use crate::model;

const URL: &str = "http://127.0.0.1:18789";

pub struct Gateway<'a> {
    installation: &'a Installation,
    _process: BackgroundCommand,
}

impl<'a> Gateway<'a> {
    #[track_caller]
    pub fn start(installation: &'a Installation, command: &str) -> Self {
        let process = BackgroundCommand::spawn(
            &mut installation.shell(&format!("exec {command} >gateway.log 2>&1")),
        );
        let retry = "--retry 110 --retry-delay 1 --retry-max-time 110 --retry-all-errors";
        let ready = installation.sh(&format!("curl --silent --fail {retry} {URL}/readyz"));
        assert_eq!(ready.code, 0, "{}", installation.dir.read("gateway.log"));
        Self { installation, _process: process }
    }

    /// Has `agent` make these calls in its session `chat`, and returns what the model was told of each.
    #[track_caller]
    pub fn turn<const N: usize>(&self, agent: &str, calls: [(&str, Value); N]) -> [String; N] {
        let dir = &self.installation.dir;
        let messages = json!([{ "role": "user", "content": model::prompt(&calls) }]);
        dir.write(
            "turn.json",
            json!({ "model": format!("openclaw/{agent}"), "messages": messages }).to_string(),
        );
        let answer = self.installation.sh(&format!(
            "curl --silent {URL}/v1/chat/completions --json @turn.json \
             -H 'Authorization: Bearer made-up' -H 'x-openclaw-session-key: agent:{agent}:chat'"
        ));
        let content = answer.json()["choices"][0]["message"]["content"].take();
        let results: Vec<String> = serde_json::from_str(content.as_str().unwrap_or_default())
            .unwrap_or_else(|_| panic!("{answer:?}\n{}", dir.read("gateway.log")));
        results.try_into().unwrap()
    }
}

/// What must hold wherever the gateway runs. `analyst` may reach `ok.test`, and `coder` may reach
/// `no.test`. Leaves `analyst` suspended.
pub fn check_each_agent_has_its_own_identity(gateway: &Gateway<'_>) {
    let claw = gateway.installation;
    let dir = &claw.dir;
    let by = |agent: &str, host: &str, reason: &str| {
        json!({ "agent": agent, "host": host, "reason": reason, "tool": "web", "actor": "openclaw",
            "labels": { "openclaw.session": format!("agent:{agent}:chat") } })
    };

    let [page, redirect] =
        gateway.turn("analyst", [claw.fetch("ok.test", "/"), claw.fetch("ok.test", "/away")]);
    assert_contains(&page, "hello from the site");
    assert_contains(&redirect, &format!("Egret refused no.test:{}", claw.site_port));
    assert_contains(&redirect, "the host is not in this agent's allowedDomains");
    assert!(!claw.site.contains("/moved"));
    dir.record(by("analyst", "ok.test", "domain_listed"));
    dir.record(by("analyst", "no.test", "domain_not_listed"));

    // OpenClaw's own tool would answer the first of these from a cache that all agents share.
    let [refused, page] =
        gateway.turn("coder", [claw.fetch("ok.test", "/"), claw.fetch("no.test", "/")]);
    assert_contains(&refused, "(domain_not_listed). The operator could add");
    assert_contains(&page, "hello from the site");
    dir.record(by("coder", "ok.test", "domain_not_listed"));
    dir.record(by("coder", "no.test", "domain_listed"));

    dir.json("agent suspend analyst");
    let [page] = gateway.turn("coder", [claw.fetch("no.test", "/")]);
    assert_contains(&page, "hello from the site");
    for result in gateway.turn("analyst", [claw.fetch("ok.test", "/late"), ("ls", json!({}))]) {
        assert_contains(&result, "agent_suspended");
    }
    assert!(!claw.site.contains("/late"));
    dir.record(json!({ "agent": "analyst", "reason": "agent_suspended", "actor": "openclaw" }));

    dir.record(json!({ "agent": "openclaw", "host": "model.test", "decision": "allow" }));
    assert_eq!(
        dir.records(json!({ "agent": "openclaw", "port": claw.site_port })),
        [Value::Null; 0]
    );
}
