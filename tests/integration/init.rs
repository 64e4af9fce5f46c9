//! Tests `egret init --for`. `cargo test --test agents` adds real logins and programs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::*;

const POLICY: &str = "home/.config/egret/egret.json5";

fn with_repository(remote: &str) -> TestDir {
    let dir = TestDir::empty();
    set_remote(&dir, "app", remote);
    dir
}

fn set_remote(dir: &TestDir, folder: &str, url: &str) {
    dir.write(&format!("{folder}/.git/config"), format!("[remote \"origin\"]\n\turl = {url}\n"));
}

fn egret(dir: &TestDir, folder: &str, arguments: &str) -> CommandOutput {
    let mut command = dir.command(arguments);
    command.current_dir(dir.path(folder)).env("PATH", dir.path("bin"));
    command.env("GH_TOKEN", SECRET).env("OPENAI_API_KEY", SECRET);
    command.output().unwrap().into()
}

fn verdict(dir: &TestDir, agent: &str, url: &str) -> Value {
    let url = format!("{url}.git/info/refs?service=git-receive-pack");
    egret(dir, "", &format!("--json check --agent {agent} {url}")).json()["decision"].take()
}

#[test]
fn each_recipe_gives_an_agent_with_no_open_way_and_a_second_call_changes_nothing() {
    let dir = with_repository("git@github.com:acme/app.git");
    for name in ["claude-code", "codex", "gemini", "aider"] {
        let run = egret(&dir, "app", &format!("init --for {name}")).succeeded();
        assert_contains(&run.stderr, &format!("Start the agent with: egret run --agent {name}"));
        egret(&dir, "app", &format!("agent exposure {name}")).succeeded();
        assert_eq!(verdict(&dir, name, "https://github.com/acme/app"), "allow");

        let (policy, settings) =
            (dir.read(POLICY), format!("home/.config/egret/.egret/homes/{name}/.gitconfig"));
        assert_contains(&dir.read(&settings), "default = current");
        dir.write(&settings, "the agent's own");
        let again = egret(&dir, "app", &format!("init --for {name}")).succeeded();
        assert_contains(&again.stdout, "needs no change");
        assert_eq!((dir.read(POLICY), &*dir.read(&settings)), (policy, "the agent's own"));
    }
    assert!(!dir.read(POLICY).contains(SECRET));
    assert_eq!(egret(&dir, "app", "--json config validate").json()["warnings"], json!([]));
    let info = egret(&dir, "app", "agent info aider").succeeded().stdout;
    assert_contains(&info, "openai");
}

#[test]
fn a_second_repository_is_added_for_that_agent_alone_and_the_users_text_stays() {
    let dir = with_repository("git@github.com:acme/app.git");
    let own = "// Mine.\r\n{\r\n\tagents: {\r\n\t\tmine: {} // No comma.\r\n\t}\r\n}\r\n";
    dir.write("dotfiles/egret.json5", own);
    fs::create_dir_all(dir.path(POLICY).parent().unwrap()).unwrap();
    symlink(dir.path("dotfiles/egret.json5"), dir.path(POLICY)).unwrap();
    egret(&dir, "app", "init --for gemini").succeeded();
    egret(&dir, "app", "init --for codex").succeeded();
    dir.write("dotfiles/egret.json5", dir.read(POLICY).replace("codex/*", "mine/*"));
    let before = dir.read(POLICY);

    for (folder, url) in
        [("a", "https://github.com/ACME/app"), ("b", "https://github.com/acme/lib")]
    {
        set_remote(&dir, folder, url);
        egret(&dir, folder, "init --for codex").succeeded();
    }
    let after = dir.read("dotfiles/egret.json5");
    let added = after.lines().filter(|line| !before.contains(line)).map(str::trim);
    assert_eq!(Vec::from_iter(added), [r#""acme/lib": { push: ["agent/*", "codex/*"] },"#]);
    assert!(
        after.starts_with("// Mine.\r\n{\r\n\tagents: {\r\n\t\tmine: {}, // No comma.\r\n"),
        "{after}"
    );
    assert!(after.contains("mine/*") && !after.replace("\r\n", "").contains('\n'));
    assert_eq!(verdict(&dir, "codex", "https://github.com/acme/lib"), "allow");
    assert_eq!(verdict(&dir, "gemini", "https://github.com/acme/lib"), "deny");

    set_remote(&dir, "c", "ssh://git@git.example.org:2222/team/tools/app.git");
    let run = egret(&dir, "c", "init --for codex").succeeded();
    assert_contains(&run.stderr, "found no login for https://git.example.org");
    assert_eq!(verdict(&dir, "codex", "https://git.example.org/team/tools/app"), "allow");
    for line in
        [r#"GIT_CONFIG_COUNT: "2""#, r#"GIT_CONFIG_VALUE_1: "ssh://git@git.example.org:2222/""#]
    {
        assert_contains(&dir.read(POLICY), line);
    }
}

#[test]
fn a_remote_that_cannot_be_used_is_left_out_with_its_cause() {
    for (url, cause) in [
        ("https://github.com/acme/*", "unusual characters"),
        ("https://github.com/acme/app\\\": {}, \\\"a/b", "unusual characters"),
        ("http://git.example.org/acme/app", "plain HTTP"),
        ("/srv/app.git", "local path"),
    ] {
        let dir = with_repository(url);
        assert_contains(&egret(&dir, "app", "init --for codex").succeeded().stderr, cause);
        assert!(!dir.read(POLICY).contains("repos:"));
    }
    let dir = with_repository("https://me:password@github.com/acme/app");
    let run = egret(&dir, "app", "init --for codex").succeeded();
    assert_contains(&run.stderr, "holds a credential");
    assert!(![run.stdout, run.stderr, dir.read(POLICY)].concat().contains("password"));
}

#[test]
fn a_policy_that_is_broken_or_has_another_agent_of_that_name_is_left_alone() {
    let dir = with_repository("https://github.com/acme/app");
    for (policy, cause) in
        [("{ agents: { codex: {} } }", "did not write"), ("{ agents: ", "not JSON5")]
    {
        dir.write(POLICY, policy);
        egret(&dir, "app", "init --for codex").failed(2, cause);
        assert_eq!(dir.read(POLICY), policy);
    }
    dir.write(POLICY, "");
    egret(&dir, "home", "init --for codex").failed(2, "launch from a project's folder");
    egret(&dir, "app", "init --for other").failed(2, "claude-code");

    // `run` would take the policy of the current folder.
    dir.write("app/egret.json5", "{}");
    let report = egret(&dir, "app", "--json init --for codex").succeeded().json();
    assert_eq!(
        report["next"],
        format!("egret run -c {} --agent codex", dir.path(POLICY).display())
    );
    assert_eq!(dir.read("app/egret.json5"), "{}");
}

#[test]
fn env_files_are_hidden_but_not_examples_or_a_folder_of_that_name() {
    let dir = with_repository("https://github.com/acme/app");
    for name in
        [".env.example", ".env.production", "api/.env", "api/.env.local", "tools/.env/pyvenv.cfg"]
    {
        dir.write(&format!("app/{name}"), "");
    }
    let run = egret(&dir, "app/api", "init --for codex").succeeded();
    assert_contains(&run.stderr, "tools/.env is tracked or is a folder, so it is not hidden");
    let expected = r#"hidden: ["**/.env.local", "**/.env.*.local", ".env.production", "api/.env"]"#;
    assert_contains(&dir.read(POLICY), expected);
}

#[test]
fn openclaws_agents_get_entries_that_reach_only_their_models() {
    const CONFIG: &str = "home/.openclaw/openclaw.json";
    let dir = TestDir::empty();
    egret(&dir, "", "init --for openclaw").failed(2, "run `openclaw onboard`");
    let config = json!({
        "gateway": { "port": 19000 },
        "models": { "providers": { "own": { "baseUrl": format!("https://user:{SECRET}@llm.test:8443/v1") } } },
        "agents": {
            "defaults": { "model": { "primary": "anthropic/a", "fallbacks": ["google/b", "rare/c"] } },
            "entries": { "Analyst": { "tools": { "allow": ["web_fetch"] }, "workspace": "~/notes" }, "coder": { "workspace": "~" } },
        },
    });
    dir.write(CONFIG, config.to_string());
    let warnings = egret(&dir, "", "init --for openclaw").succeeded().stderr;
    for words in ["the provider rare", "agent coder holds your home", "plugin is not set up"] {
        assert_contains(&warnings, words);
    }
    let policy = dir.read(POLICY);
    assert!(
        policy.contains("publish: [19000]")
            && policy.contains("home/notes")
            && !policy.contains(SECRET)
    );
    assert_eq!(dir.json("config validate")["warnings"], json!([]));
    assert_eq!(dir.json("agent info analyst")["tools"], json!(["web", "filesystem"]));
    for agent in ["analyst", "coder", "openclaw"] {
        let hosts =
            ["api.anthropic.com", "generativelanguage.googleapis.com", "llm.test:8443", "ok.test"];
        let codes = hosts.map(|host| dir.egret(&format!("check --agent {agent} {host}")).code);
        assert_eq!(codes, [0, 0, 0, 1], "{agent}");
    }

    assert_contains(&egret(&dir, "", "init --for openclaw").stdout, "needs no change");
    dir.write(
        CONFIG,
        merged(config, json!({ "agents": { "entries": { "new": {} } } })).to_string(),
    );
    egret(&dir, "", "init --for openclaw").succeeded();
    assert_eq!(dir.json("agent info openclaw")["actsFor"], json!(["analyst", "coder", "new"]));
}

#[test]
fn every_model_of_openclaw_gets_its_host_or_a_warning() {
    let dir = TestDir::empty();
    let config = json!({
        "env": { "vars": { "OWN_URL": "https://llm.test/v1" } },
        "models": { "providers": {
            "own": { "baseUrl": "${OWN_URL}" }, "empty": { "baseUrl": "" },
            "openai": { "baseUrl": "${UNSET_URL}" }, "bare": { "baseUrl": "llm.test:8000" },
        } },
        "agents": { "defaults": {
            "model": "Quick", "models": { "anthropic/a": { "alias": "quick" } }, "pdfModel": "plain",
            "imageModel": { "primary": "google/b" }, "subagents": { "model": "rare/c" },
        } },
    });
    dir.write("home/.openclaw/openclaw.json", config.to_string());
    let warnings = egret(&dir, "", "init --for openclaw").succeeded().stderr;
    for name in ["empty", "openai", "bare", "rare"] {
        assert_contains(&warnings, &format!("the hosts of the provider {name}"));
    }
    assert_contains(&warnings, "`pdfModel`");
    assert!(!warnings.contains("`model`"), "{warnings}");
    let hosts =
        ["llm.test", "api.anthropic.com", "generativelanguage.googleapis.com", "api.openai.com"];
    assert_eq!(
        hosts.map(|host| dir.egret(&format!("check --agent main {host}")).code),
        [0, 0, 0, 1]
    );
}

#[test]
fn openclaws_env_file_is_created_only_if_it_is_missing() {
    const FILE: &str = "home/.openclaw/.env";
    let dir = TestDir::empty();
    dir.write("home/.openclaw/openclaw.json", "{}");
    egret(&dir, "", "init --for openclaw").succeeded();
    assert_eq!(dir.read(FILE), "");
    assert_eq!(fs::metadata(dir.path(FILE)).unwrap().permissions().mode() & 0o777, 0o600);
    dir.write(FILE, "A=1");
    egret(&dir, "", "init --for openclaw").succeeded();
    assert_eq!(dir.read(FILE), "A=1");
}
