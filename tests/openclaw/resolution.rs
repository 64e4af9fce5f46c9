//! Compares Egret's reading of `openclaw.json` with OpenClaw's own.

use crate::harness::*;
use crate::installation::{ARCHIVE, PLUGIN, with_openclaw};

/// One file on each line. `TOOL` is `exec`, and `OPENCLAW_INCLUDE_ROOTS` has the folder `shared`.
const ACCEPTED: &str = r#"
{}
{ tools: { profile: "coding" } }
{ tools: { profile: "messaging" } }
{ tools: { profile: "minimal", alsoAllow: ["browser"] }, agents: { entries: { a: { tools: { alsoAllow: ["bash"] } } } } }
{ tools: { allow: ["exec", "browser"] }, agents: { entries: { a: { tools: { allow: ["exec", "web_*"] } } } } }
{ agents: { list: [{ id: "ops", default: true }, { id: "b", tools: { deny: ["group:web", "GROUP:FS"] } }] } }
{ agents: { ownership: "explicit", entries: { a: { tools: { allow: [] } }, B: { tools: { allow: ["group:ui"] } } } } }
{ tools: { allow: ["group:openclaw"] } }
{ tools: { deny: ["group:openclaw"] } }
{ tools: { profile: "coding", alsoAllow: ["group:ui"] } }
{ tools: { profile: "full", allow: ["group:ui"] } }
{ tools: { allow: ["group:plugins"] } }
{ tools: { deny: ["group:plugins"] } }
{ tools: { allow: ["write"], deny: ["write"] } }
{ tools: { deny: ["${TOOL}"] } }
{ tools: { deny: ["$${TOOL}", "${UNSET:-exec}", "${TOOL:-browser}"] } }
{ tools: { $include: "../shared/tools.json", deny: ["browser"] } }
{ browser: { enabled: false } }
{ plugins: { enabled: false } }
{ plugins: { deny: ["browser"] } }
{ plugins: { entries: { browser: { enabled: false } } } }
{ plugins: { allow: ["openai"] } }
{ plugins: { allow: ["openai"] }, browser: { headless: true } }
{ plugins: { allow: ["openai"] }, tools: { alsoAllow: ["browser"] } }
{ tools: { web: { fetch: { enabled: false } } } }
{ tools: { web: { fetch: { enabled: false }, search: { enabled: false } } } }
{ tools: { web: { fetch: { enabled: false } }, deny: ["web_search"] } }
{ $include: "plugin.json" }
{ $include: "plugin.json", tools: { profile: "coding" } }
{ $include: "plugin.json", tools: { allow: ["group:web"] } }
{ $include: "plugin.json", tools: { allow: ["web_fetch"] } }
{ $include: "plugin.json", tools: { allow: ["egret"] } }
{ $include: "plugin.json", tools: { deny: ["group:web"] } }
{ $include: "plugin.json", tools: { deny: ["group:plugins"] } }
{ $include: "plugin.json", agents: { defaults: { sandbox: { mode: "all" } } }, tools: { sandbox: { tools: { allow: ["group:web"] } } } }
{ tools: { exec: { security: "deny" } } }
{ tools: { exec: { mode: "deny" } }, agents: { entries: { a: { tools: { exec: { ask: "off" } } } } } }
{ tools: { exec: { mode: "deny" } }, agents: { entries: { a: { tools: { exec: { security: "full" } } } } } }
{ agents: { defaults: { sandbox: { mode: "all" } } } }
{ agents: { defaults: { sandbox: { mode: "all" } } }, tools: { exec: { security: "deny" } } }
{ agents: { defaults: { sandbox: { mode: "non-main" } } }, tools: { sandbox: { tools: { alsoAllow: ["group:web", "browser"] } } } }
{ agents: { defaults: { sandbox: { mode: "all" } } }, tools: { sandbox: { tools: { alsoAllow: ["group:plugins"] } } } }
{ agents: { defaults: { sandbox: { mode: "all" } } }, tools: { sandbox: { tools: { alsoAllow: ["group:plugins"], deny: [] } } } }
{ agents: { defaults: { sandbox: { mode: "all" } } }, tools: { sandbox: { tools: { allow: [] } } } }
"#;

/// Files that OpenClaw refuses, and about which Egret warns that it does.
const REFUSED: [&str; 4] = [
    "{ agents: { a: {} } }",
    "{ agents: { list: [{ id: 'My Agent' }] } }",
    "{ agents: { entries: { 'a.b': {} } } }",
    "{ tools: { gatewayPolicy: { allow: [] } } }",
];

/// Each Egret tool, and the OpenClaw tools that enable it.
const TOOLS: [(&str, &[&str]); 4] = [
    ("web", &["web_fetch", "web_search"]),
    ("browser", &["browser"]),
    ("exec", &["exec"]),
    ("filesystem", &["write", "edit", "apply_patch"]),
];

#[test]
fn egret_finds_the_agents_and_tools_that_openclaw_finds() {
    with_openclaw(|claw| {
        let (dir, cases) = (&claw.dir, Vec::from_iter(ACCEPTED.trim().lines().chain(REFUSED)));
        let files = Vec::from_iter((0..cases.len()).map(|index| format!("cases/{index}.json")));
        files.iter().zip(&cases).for_each(|(file, text)| dir.write(file, text));
        dir.write("shared/tools.json", "{ deny: ['exec'] }");
        claw.sh(&format!("tar -xf {ARCHIVE}")).succeeded();
        let plugins = json!({ "load": { "paths": [dir.path("package")] }, "entries": { "egret": { "enabled": true } } });
        let web = json!({ "fetch": { "enabled": false }, "search": { "enabled": false } });
        dir.write(
            "cases/plugin.json",
            json!({ "plugins": plugins, "tools": { "web": web } }).to_string(),
        );
        let sh = |line: &str| {
            claw.sh(&format!("TOOL=exec OPENCLAW_INCLUDE_ROOTS=$PWD/shared {line}")).succeeded()
        };

        let printed = sh(&format!("node {PLUGIN}/test/resolve.mjs {}", files.join(" "))).stdout;
        let answers: Vec<Value> = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
        assert_eq!(answers.len(), cases.len());
        for ((file, text), answer) in files.iter().zip(cases).zip(answers) {
            dir.write_policy(json!({ "openclaw": file }));
            assert_eq!(answer.is_null(), REFUSED.contains(&text), "{text}");
            let Some(agents) = answer.as_object() else {
                assert_contains(&sh("$EGRET config validate").stderr, "refuses it");
                continue;
            };
            assert_eq!(
                sh("$EGRET --json config validate").json()["agents"],
                agents.len(),
                "{text}"
            );
            for (agent, offered) in agents {
                let is_offered = |name: &&str| offered.as_array().unwrap().contains(&json!(name));
                let expected = TOOLS.iter().filter(|(_, names)| names.iter().any(is_offered));
                let found = sh(&format!("$EGRET --json agent info {agent}")).json()["tools"].take();
                assert_eq!(
                    found,
                    expected.map(|(tool, _)| *tool).collect::<Value>(),
                    "{agent} in {text}"
                );
            }
        }
    });
}
