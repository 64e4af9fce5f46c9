//! Tests the commands that create, validate and show a policy.

use crate::harness::*;

/// Collapses each run of spaces in `text`, so that assertions do not depend on column widths.
fn collapse_spaces(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn the_starter_policy_loads_allows_nothing_and_is_never_overwritten() {
    let dir = TestDir::empty();
    dir.egret("agent list").failed(2, "egret init");
    dir.egret("init").succeeded();
    assert_eq!(dir.egret("config validate").succeeded().stderr, "");
    assert_eq!(dir.egret("check --agent assistant example.org").code, 1);
    dir.egret("init").failed(2, "exists already");
}

#[test]
fn the_example_policy_passes_its_tests_and_covers_every_level_and_tool() {
    let (dir, example) =
        (TestDir::empty(), concat!(env!("CARGO_MANIFEST_DIR"), "/config/egret.json5"));
    assert!(dir.json(&format!("config validate -c '{example}'"))["tests"].as_u64() > Some(0));
    let agents = dir.json(&format!("-c '{example}' --state-dir . agent list")).to_string();
    for word in ["strict", "normal", "none", "web", "browser", "exec", "skills", "filesystem"] {
        assert_contains(&agents, &format!("\"{word}\""));
    }
}

#[test]
fn a_bad_policy_reports_every_error_with_its_location_and_nothing_starts() {
    let dir = TestDir::empty();
    dir.write("egret.json5", "{\n  agents: { a: { tools: {\n    sandbox: 'strcit',\n    web: { alowedDomains: [] },\n    exec: { allowedDomains: ['a.test/x'] },\n  } } },\n}");
    for command in ["serve", "config validate", "token create --agent a"] {
        let said = dir.egret(command).failed(2, "").stderr;
        assert_contains(
            &said,
            r#"egret.json5:3:14: error: agents.a.tools.sandbox: unknown level "strcit": did you mean "strict"?"#,
        );
        assert_contains(&said, r#"did you mean "allowedDomains"?"#);
        assert_contains(
            &said,
            r#"egret.json5:5:30: error: agents.a.tools.exec.allowedDomains[0]: "a.test/x" has a path"#,
        );
    }
    assert_has(
        &dir.egret("config validate --json").json()["errors"][0],
        json!({ "line": 3, "column": 14 }),
    );
    assert!(!dir.path(".egret").exists());
}

#[test]
fn a_whole_number_with_a_decimal_point_is_refused_for_that() {
    let dir = TestDir::empty();
    dir.write("egret.json5", "{ tools: { network: { limits: { requestsPerMinute: 120.0 } } } }");
    dir.egret("config validate").failed(2, "with no decimal point");
}

#[test]
fn typographic_punctuation_is_named_after_any_kind_of_key() {
    let dir = TestDir::empty();
    for text in ["{agents：{}}", "{'agents'：{}}", "{agents: {a：{}}}"] {
        dir.write("egret.json5", text);
        dir.egret("config validate").failed(2, "'：' is typographic punctuation");
    }
}

#[test]
fn agent_info_shows_what_was_overridden_replaced_and_raised() {
    let dir = TestDir::new(json!({
        "tools": { "web": { "allowedDomains": ["global.test"] } },
        "agents": { "a": merged(web(["agent.test"]), json!({ "tools": { "sandbox": "strict" } })) },
        "sessions": { "s": { "agent": "a", "tools": { "sandbox": "none", "web": { "extend": true, "allowedDomains": ["more.test"] } } } },
    }));
    let info =
        || collapse_spaces(&dir.egret("agent info a --session s --show-tools").succeeded().stdout);
    assert_contains(&info(), "sandbox session none overrode agent: strict\n");
    assert_contains(
        &info(),
        "web.allowedDomains agent agent.test replaced (did not extend) global: global.test\nsession more.test added to the above\n",
    );
    assert_contains(&info(), "web yes agent.test, more.test\nbrowser no (nowhere)\n");
    dir.write("deploy.config.json", r#"{ "forceSandbox": "normal" }"#);
    assert_contains(
        &info(),
        "sandbox deploy normal raised by forceSandbox, from session: none, agent: strict\n",
    );
    assert_has(
        &dir.json("agent info a --session s"),
        json!({ "sandbox": "normal", "tools": ["web"] }),
    );
}

#[test]
fn migration_keeps_comments_meaning_and_a_backup() {
    let dir = TestDir::empty();
    let old = "{\n  // mine\n  agents: { a: { allowedTools: ['Web'], tools: { web: { allowedDomains: ['ok.test'] } } } },\n}\n";
    dir.write("egret.json5", old);
    assert_contains(&dir.egret("config validate").succeeded().stderr, "version 1");
    let before = dir.json("agent info a");
    dir.json("config migrate --from v1 --to v2");
    assert_contains(&dir.read("egret.json5"), "// mine");
    assert_eq!((dir.read("egret.json5.bak"), dir.json("agent info a")), (old.to_owned(), before));
    assert_eq!(dir.egret("config validate").stderr, "");
    assert_eq!(dir.json("config migrate --from v1 --to v2")["changed"], false);
}

#[test]
fn files_are_found_by_flag_or_variable_and_paths_are_relative_to_the_policy() {
    let dir = TestDir::empty();
    dir.write(
        "sub/p.json5",
        "{ agents: { a: { tools: { sandbox: 'none' } } }, audit: { dir: 'logs' } }",
    );
    dir.write("floor.json", "{ forceSandbox: true }");
    let variables = [
        ("EGRET_CONFIG", "sub/p.json5"),
        ("EGRET_DEPLOY", "floor.json"),
        ("EGRET_STATE_DIR", "state"),
    ];
    let run = |arguments| {
        CommandOutput::from(dir.command(arguments).envs(variables).output().unwrap()).succeeded()
    };
    assert_eq!(run("agent info a --json").json()["sandbox"], "strict");
    run("token create --agent a");
    assert!(dir.path("state/store.db").exists() && dir.path("sub/logs").exists());
    dir.egret("agent list -c sub/p.json5 --deploy missing.json").failed(2, "missing.json");
}

#[test]
fn a_bad_token_command_creates_nothing() {
    let dir = TestDir::new(
        json!({ "agents": { "a": web(["ok.test"]), "b": {} }, "sessions": { "s": { "agent": "b" } } }),
    );
    dir.write("deploy.config.json", r#"{ "requireAllowedDomains": true }"#);
    for (flags, cause) in [
        ("--session s", r#"belongs to agent "b""#),
        ("--session s --tools {}", r#"belongs to agent "b""#),
        ("--session t", "unknown session"),
        ("--tool wbe", r#"did you mean "web"?"#),
        ("--ttl 0s", "longer than zero"),
        ("--tools '{ wbe: {} }'", "--tools:1:3"),
        (r#"--tools '{ web: { allowedDomains: ["*"] } }'"#, "requireAllowedDomains"),
    ] {
        dir.egret(&format!("token create --agent a {flags}")).failed(2, cause);
    }
    assert!(
        !dir.egret("token revoke egret_SECRET").failed(2, "give its id").stderr.contains("SECRET")
    );
    assert_eq!(dir.json("token list --all"), json!([]));
}

#[test]
fn presets_schema_and_completions_need_no_policy() {
    let dir = TestDir::empty();
    assert_contains(&dir.egret("presets show github").succeeded().stdout, "\napi.github.com\n");
    assert!(
        dir.json("presets list")
            .as_array()
            .unwrap()
            .iter()
            .all(|preset| preset["uploads"].is_string())
    );
    dir.egret("presets show githb").failed(2, r#"did you mean "github"?"#);
    assert!(dir.json("config schema")["properties"]["agents"].is_object());
    assert_contains(&dir.egret("completions bash").succeeded().stdout, "approvals");
}

#[test]
fn agent_supplied_text_is_escaped_in_a_terminal() {
    let (proxy, _, a) = start(json!({}));
    proxy.get(&a, "http://no.test/\u{9b}2J\u{202e}");
    assert_contains(&proxy.egret("audit list").succeeded().stdout, r"/\u{9b}2J\u{202e}");
}
