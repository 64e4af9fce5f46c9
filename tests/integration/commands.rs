//! The commands that make, check and show a policy.

use crate::harness::*;

/// `text` with each run of spaces as one, so that a table can be read as sentences.
fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn the_starter_policy_loads_allows_nothing_and_is_never_overwritten() {
    let site = Site::empty();
    site.egret("agent list").failed(2, "egret init");
    site.egret("init").succeeded();
    assert_eq!(site.egret("config validate").succeeded().stderr, "");
    assert_eq!(site.egret("check --agent assistant example.org").code, 1);
    site.egret("init").failed(2, "exists already");
}

#[test]
fn the_example_policy_passes_its_tests_and_covers_every_level_and_tool() {
    let (site, example) =
        (Site::empty(), concat!(env!("CARGO_MANIFEST_DIR"), "/config/egret.json5"));
    assert!(site.json(&format!("config validate -c '{example}'"))["tests"].as_u64() > Some(0));
    let agents = site.json(&format!("-c '{example}' --state-dir . agent list")).to_string();
    for word in ["strict", "normal", "none", "web", "browser", "exec", "skills", "filesystem"] {
        assert_says(&agents, &format!("\"{word}\""));
    }
}

#[test]
fn a_bad_policy_gives_every_error_with_its_place_and_nothing_starts() {
    let site = Site::empty();
    site.write("egret.json5", "{\n  agents: { a: { tools: {\n    sandbox: 'strcit',\n    web: { alowedDomains: [] },\n    exec: { allowedDomains: ['a.test/x'] },\n  } } },\n}");
    for command in ["serve", "config validate", "token create --agent a"] {
        let said = site.egret(command).failed(2, "").stderr;
        assert_says(
            &said,
            r#"egret.json5:3:14: error: agents.a.tools.sandbox: unknown level "strcit": did you mean "strict"?"#,
        );
        assert_says(&said, r#"did you mean "allowedDomains"?"#);
        assert_says(
            &said,
            r#"egret.json5:5:30: error: agents.a.tools.exec.allowedDomains[0]: "a.test/x" has a path"#,
        );
    }
    assert_has(
        &site.egret("config validate --json").json()["errors"][0],
        json!({ "line": 3, "column": 14 }),
    );
    assert!(!site.path(".egret").exists());
}

#[test]
fn typographic_punctuation_is_named_after_any_kind_of_key() {
    let site = Site::empty();
    for text in ["{agents：{}}", "{'agents'：{}}", "{agents: {a：{}}}"] {
        site.write("egret.json5", text);
        site.egret("config validate").failed(2, "'：' is typographic punctuation");
    }
}

#[test]
fn agent_info_shows_what_was_overridden_replaced_and_raised() {
    let site = Site::new(json!({
        "tools": { "web": { "allowedDomains": ["global.test"] } },
        "agents": { "a": merged(web(["agent.test"]), json!({ "tools": { "sandbox": "strict" } })) },
        "sessions": { "s": { "agent": "a", "tools": { "sandbox": "none", "web": { "extend": true, "allowedDomains": ["more.test"] } } } },
    }));
    let info = || squeezed(&site.egret("agent info a --session s --show-tools").succeeded().stdout);
    assert_says(&info(), "sandbox session none overrode agent: strict\n");
    assert_says(
        &info(),
        "web.allowedDomains agent agent.test replaced (did not extend) global: global.test\nsession more.test added to the above\n",
    );
    assert_says(&info(), "web yes agent.test, more.test\nbrowser no (nowhere)\n");
    site.write("deploy.config.json", r#"{ "forceSandbox": "normal" }"#);
    assert_says(
        &info(),
        "sandbox deploy normal raised by forceSandbox, from session: none, agent: strict\n",
    );
    assert_has(
        &site.json("agent info a --session s"),
        json!({ "sandbox": "normal", "tools": ["web"] }),
    );
}

#[test]
fn migration_keeps_comments_meaning_and_a_backup() {
    let site = Site::empty();
    let old = "{\n  // mine\n  agents: { a: { allowedTools: ['Web'], tools: { web: { allowedDomains: ['ok.test'] } } } },\n}\n";
    site.write("egret.json5", old);
    assert_says(&site.egret("config validate").succeeded().stderr, "version 1");
    let before = site.json("agent info a");
    site.json("config migrate --from v1 --to v2");
    assert_says(&site.read("egret.json5"), "// mine");
    assert_eq!((site.read("egret.json5.bak"), site.json("agent info a")), (old.to_owned(), before));
    assert_eq!(site.egret("config validate").stderr, "");
    assert_eq!(site.json("config migrate --from v1 --to v2")["changed"], false);
}

#[test]
fn files_are_found_by_flag_or_variable_and_paths_are_relative_to_the_policy() {
    let site = Site::empty();
    site.write(
        "sub/p.json5",
        "{ agents: { a: { tools: { sandbox: 'none' } } }, audit: { dir: 'logs' } }",
    );
    site.write("floor.json", "{ forceSandbox: true }");
    let variables = [
        ("EGRET_CONFIG", "sub/p.json5"),
        ("EGRET_DEPLOY", "floor.json"),
        ("EGRET_STATE_DIR", "state"),
    ];
    let run = |arguments| {
        Run::from(site.command(arguments).envs(variables).output().unwrap()).succeeded()
    };
    assert_eq!(run("agent info a --json").json()["sandbox"], "strict");
    run("token create --agent a");
    assert!(site.path("state/store.db").exists() && site.path("sub/logs").exists());
    site.egret("agent list -c sub/p.json5 --deploy missing.json").failed(2, "missing.json");
}

#[test]
fn a_bad_token_command_makes_nothing() {
    let site = Site::new(
        json!({ "agents": { "a": web(["ok.test"]), "b": {} }, "sessions": { "s": { "agent": "b" } } }),
    );
    site.write("deploy.config.json", r#"{ "requireAllowedDomains": true }"#);
    for (flags, cause) in [
        ("--session s", r#"belongs to agent "b""#),
        ("--session s --tools {}", r#"belongs to agent "b""#),
        ("--session t", "unknown session"),
        ("--tool wbe", r#"did you mean "web"?"#),
        ("--ttl 0s", "longer than zero"),
        ("--tools '{ wbe: {} }'", "--tools:1:3"),
        (r#"--tools '{ web: { allowedDomains: ["*"] } }'"#, "requireAllowedDomains"),
    ] {
        site.egret(&format!("token create --agent a {flags}")).failed(2, cause);
    }
    assert!(
        !site.egret("token revoke egret_SECRET").failed(2, "give its id").stderr.contains("SECRET")
    );
    assert_eq!(site.json("token list --all"), json!([]));
}

#[test]
fn presets_schema_and_completions_need_no_policy() {
    let site = Site::empty();
    assert_says(&site.egret("presets show github").succeeded().stdout, "\napi.github.com\n");
    assert!(
        site.json("presets list")
            .as_array()
            .unwrap()
            .iter()
            .all(|preset| preset["uploads"].is_string())
    );
    site.egret("presets show githb").failed(2, r#"did you mean "github"?"#);
    assert!(site.json("config schema")["properties"]["agents"].is_object());
    assert_says(&site.egret("completions bash").succeeded().stdout, "approvals");
}

#[test]
fn an_agents_text_stays_text_in_a_terminal() {
    let (proxy, _, a) = start(json!({}));
    proxy.get(&a, "http://no.test/\u{9b}2J\u{202e}");
    assert_says(&proxy.egret("audit list").succeeded().stdout, r"/\u{9b}2J\u{202e}");
}
