//! Agents and their tools come from OpenClaw's config file, and all other settings from the policy.

use crate::harness::*;

/// An OpenClaw config with the agents `a` and `b`, and an API key.
const OPENCLAW_CONFIG: &str = "{
  models: { apiKey: 'SECRET' },
  tools: { $include: 'tools.json' },
  agents: { list: [{ id: 'A' }, { id: 'b', tools: { deny: ['group:web'] } }] },
}";

fn new_dir(changes: Value) -> TestDir {
    let base = json!({
        "openclaw": "claw/openclaw.json",
        "tools": { "allowed": ["skills"], "web": { "allowedDomains": ["ok.test"] } },
    });
    let dir = TestDir::new(merged(base, changes));
    dir.write("claw/openclaw.json", OPENCLAW_CONFIG);
    dir.write("claw/tools.json", "{ profile: 'coding' }");
    dir
}

#[test]
fn openclaw_tools_override_the_global_layer_and_yield_to_the_agents_own_entry() {
    let dir = new_dir(json!({
        "agents": { "b": { "tools": { "extend": true, "allowed": ["skills"] } }, "gateway": {} },
        "sessions": { "s": { "agent": "a", "tools": { "allowed": ["exec"] } } },
    }));
    for (who, tools) in [
        ("a", json!(["web", "exec", "filesystem"])),
        ("a --session s", json!(["exec"])),
        ("b", json!(["exec", "skills", "filesystem"])),
        ("gateway", json!(["skills"])),
    ] {
        let info = dir.json(&format!("agent info {who}"));
        assert_has(&info, json!({ "tools": tools, "sandbox": "strict" }));
    }
    assert_eq!(dir.json("agent info a")["settings"][0]["layer"], "openclaw");
    assert_contains(&dir.egret("agent info a").stdout, "openclaw");
    assert_eq!(dir.egret("check --agent a ok.test").code, 0);
    assert_eq!(dir.egret("check --agent a no.test").code, 1);
}

#[test]
fn a_change_takes_effect_in_a_running_proxy_and_a_broken_file_does_not() {
    let origin = Origin::new();
    let dir = new_dir(json!({
        "tools": { "sandbox": "normal" },

    }));
    let (a, target) = (dir.token("--agent a"), format!("ok.test:{}", origin.port));
    let proxy = dir.serve();
    let (mut tunnel, _far) = proxy.tunnel(&a, &origin);

    dir.write("claw/tools.json", "{ profile: 'minimal' }");
    assert!(!tunnel.read_to_end().1);
    dir.record(json!({ "reason": "tool_not_allowed", "layer": "openclaw" }));

    dir.write("claw/tools.json", "{ profile: 'SECRET' }");
    proxy.await_stderr("reload failed");
    assert_eq!(proxy.connect(&a, &target), "403 tool_not_allowed");
    assert!(!(proxy.stderr() + &dir.log()).contains("SECRET"));

    dir.write("claw/openclaw.json", "{ agents: { entries: { b: {} } } }");
    proxy.await_verdict(&a, &target, "407 credentials_invalid");
}

#[test]
fn the_digest_follows_agents_and_tools_and_no_other_key() {
    let dir = new_dir(json!({}));
    let digest = || dir.json("config validate")["policy"].clone();
    let before = digest();
    dir.write("claw/openclaw.json", OPENCLAW_CONFIG.replace("SECRET", "another"));
    assert_eq!(digest(), before);
    dir.write("claw/tools.json", "{}");
    assert_ne!(digest(), before);
}

#[test]
fn mismatches_between_the_two_files_are_reported() {
    new_dir(json!({ "agents": { "A": {} } })).egret("config validate").failed(2, "write \"a\"");
    new_dir(json!({ "openclaw": "gone.json" }))
        .egret("serve")
        .failed(2, "gone.json: error: cannot");
    let dir = new_dir(json!({}));
    dir.write("egret.json5", "{ openclaw: 'claw/openclaw.json' }");
    dir.egret("config validate").failed(0, "openclaw: agent \"a\": can reach any name");
}

#[test]
fn settings_that_would_mislead_the_operator_cause_a_warning() {
    let dir = new_dir(json!({}));
    for (config, warning) in [
        (
            "{ agents: { coder: {} } }",
            "openclaw.json:1:20: warning: agents.coder: this is not read",
        ),
        ("{ secrets: { egressProxy: { enabled: true } } }", "bypassHosts directly, past Egret"),
        ("{ tools: { gatewayPolicy: { allow: [] } } }", "Egret does not read this setting"),
    ] {
        dir.write("claw/openclaw.json", config);
        dir.egret("config validate").failed(0, warning);
    }
    dir.write("claw/openclaw.json", "{ secrets: { egressProxy: { enabled: false } } }");
    assert_eq!(dir.egret("config validate").succeeded().stderr, "");
}

#[test]
fn an_id_that_openclaw_refuses_keeps_its_name_and_stops_init() {
    let dir = new_dir(json!({}));
    dir.write("claw/openclaw.json", "{ agents: { list: [{ id: 'A.b' }] } }");
    dir.egret("config validate").failed(0, "rename the agent");
    assert_eq!(dir.egret("check --agent a.b ok.test").code, 0);
    let mut init = dir.command("init --for openclaw");
    init.env("OPENCLAW_CONFIG_PATH", dir.path("claw/openclaw.json"));
    run_to_completion(&mut init).failed(2, "rename the agent");
}

#[test]
fn an_include_may_come_from_a_folder_in_openclaw_include_roots() {
    let dir = new_dir(json!({}));
    dir.write("home/shared/tools.json", "{ allow: ['exec'] }");
    dir.write("claw/tools.json", "{ $include: '../home/shared/tools.json' }");
    dir.egret("agent info a").failed(2, "OPENCLAW_INCLUDE_ROOTS");
    let mut command = dir.command("--json agent info a");
    let info = run_to_completion(command.env("OPENCLAW_INCLUDE_ROOTS", "/nowhere:~/shared"));
    assert_eq!(info.succeeded().json()["tools"], json!(["exec"]));
}

#[test]
fn an_agent_that_runs_commands_beside_the_gateway_is_exposed_to_its_rights() {
    let dir = new_dir(json!({ "agents": { "gateway": { "actsFor": ["main"] } } }));
    let plugin = json!({ "enabled": true, "config": { "hostCommands": ["Main"] } });
    dir.write(
        "claw/openclaw.json",
        json!({ "plugins": { "entries": { "egret": plugin } } }).to_string(),
    );
    let ways = dir.egret("--json agent exposure main").json()["waysOut"].take();
    let way = json!({ "class": "open", "kind": "host_commands", "target": "gateway" });
    assert!(ways.as_array().unwrap().iter().any(|own| has(own, &way)), "{ways}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_launch_of_openclaw_warns_of_a_proxy_url_that_its_jail_cannot_reach() {
    let readable = json!({ "filesystem": { "readable": ["claw/openclaw.json"] } });
    let dir = new_dir(json!({ "agents": { "main": { "tools": readable }, "other": {} } }));
    dir.write("claw/openclaw.json", "{ proxy: { proxyUrl: 'http://127.0.0.1:3128' } }");
    let warnings = |agent| dir.egret(&format!("run --agent {agent} --dry-run -- /bin/true")).stderr;
    assert_contains(&warnings("main"), "OPENCLAW_PROXY_URL");
    assert!(!warnings("other").contains("OPENCLAW_PROXY_URL"));
}

#[test]
fn env_prints_the_settings_of_the_gateway_a_sandbox_and_the_browser() {
    let dir = new_dir(json!({
        "agents": { "b": { "listen": "127.0.0.1:3201" }, "g": { "actsFor": ["a"] } },
        "proxy": { "listen": "127.0.0.1:3128" },
    }));
    let env = |flags: &str| dir.egret(&format!("env --format openclaw --agent {flags}"));
    let gateway = env("a --host ::1").json();
    assert_eq!(gateway["proxy"]["enabled"], true);
    let url = gateway["proxy"]["proxyUrl"].as_str().unwrap();
    assert!(url.starts_with("http://a:egret_") && url.ends_with("@[::1]:3128"), "{url}");

    assert_eq!(gateway["tools"], Value::Null);
    assert_eq!(env("g").json()["tools"], json!({ "web": { "fetch": { "enabled": false } } }));

    env("a --tool exec --host egret").failed(0, "cannot merge into agents.list");
    env("a --tool exec").failed(2, "--host");
    env("a --tool exec --host egret:3128").failed(2, "with no port");
    env("a --tool web").failed(2, "leave --tool out");
    let entry = &env("a --tool exec --host egret").json()["agents"]["list"][0];
    assert_eq!(entry["id"], "a");
    assert_contains(
        entry["sandbox"]["docker"]["env"]["HTTPS_PROXY"].as_str().unwrap(),
        "@egret:3128",
    );

    env("a --tool browser").failed(2, "a dedicated listener for the agent");
    dir.write_policy(merged(
        dir.policy(),
        json!({ "agents": { "b": { "listen": { "address": "127.0.0.1:3201", "tool": "browser" } } } }),
    ));
    let browser = &env("b --tool browser").json()["browser"];
    assert_eq!(browser["extraArgs"][0], "--proxy-server=http://127.0.0.1:3201");

    dir.write("claw/openclaw.json", "{ agents: { entries: { a: {} } } }");
    assert!(env("a --tool exec --host egret").json()["agents"]["entries"]["a"].is_object());
}
