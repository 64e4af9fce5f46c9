//! What `tools.run`, `~` and symbolic links give a jail.

use crate::harness::*;
use crate::jail_runner::JailRunner;

fn with_run(run: Value) -> JailRunner {
    JailRunner::new(tools(json!({ "run": run })))
}

#[test]
fn only_the_listed_variables_are_passed_in_and_layers_add_to_those_that_are_set() {
    let runner = with_run(
        json!({ "inheritEnv": ["KEPT_*"], "env": { "A": 1, "XDG_CACHE_HOME": "/tmp/c" } }),
    );
    runner
        .testbed
        .change_policy(json!({ "tools": { "run": { "env": { "A": "low", "B": true } } } }));
    let shown = "echo $KEPT_A,$OTHER,$LANG,$A,$B,$XDG_CACHE_HOME";
    let run = runner.sh(&format!("KEPT_A=k OTHER=o LANG=C egret run --agent a -- sh -c '{shown}'"));
    assert_eq!(run.succeeded().stdout, "k,,C,1,true,/tmp/c\n");
}

#[test]
fn each_agent_and_session_keeps_its_own_home_with_the_users_toolchains() {
    let runner = JailRunner::new(json!({
        "tools": { "run": { "home": "persistent" } },
        "agents": { "../b": web(["ok.test"]) },
        "sessions": { "s": { "agent": "a" } },
    }));
    runner.write_in_home(".local/bin/tool", "#!/bin/sh\necho tool");
    let visit = |who: &str| {
        let script = "echo visit >> ~/log; wc -l < ~/log; ~/.local/bin/tool; ls -A .egret";
        runner.sh(&format!("egret run --agent {who} -- sh -c '{script}'")).succeeded().stdout
    };
    let counts = ["a", "a", "a --session s", "../b", "a"].map(visit);
    assert_eq!(counts, [1, 2, 1, 1, 3].map(|count| format!("{count}\ntool\n")));
    assert!(!runner.home.path().join("log").exists());
}

#[test]
fn a_link_that_a_run_leaves_in_its_home_creates_nothing_outside_the_jail() {
    let runner = with_run(json!({ "home": "persistent" }));
    runner.write_in_home(".local/bin/tool", "");
    runner.write_in_home("outside/file", "");
    let outside = runner.home.path().join("outside");
    // Bubblewrap has the host's root at `/oldroot` while it creates mount points.
    for root in ["", "/oldroot"] {
        runner
            .script(&format!("rm -r ~/.local; ln -s {root}{} ~/.local", outside.display()))
            .succeeded();
        runner.run("true").succeeded();
    }
    assert_eq!(outside.read_dir().unwrap().count(), 1);
}

#[test]
fn an_attached_sub_agent_or_narrowed_token_gets_a_private_home() {
    let runner = with_run(json!({ "home": "persistent" }));
    runner.script("echo kept > ~/file").succeeded();
    let proxy = Proxy::start(&runner.testbed.dir, runner.shell("exec egret serve"));
    let create = |flags| {
        Token::from(&runner.sh(&format!("egret token create --agent a --json {flags}")).json())
    };
    let (own, narrowed) =
        (create(""), create("--session t --tools '{ web: { allowedDomains: [] } }'"));
    let request = json!({ "allowedDomains": ["ok.test"], "ttl": "1h" }).to_string();
    let sub_agent =
        Token::from(&proxy.post(&own, "http://egret.internal/sessions", &request).json());
    let read = |token| {
        runner
            .sh(&format!(
                "egret run --proxy {} -- sh -c 'cat ~/file || echo none'",
                proxy.url_for(&token)
            ))
            .stdout
    };
    assert_eq!([own, narrowed, sub_agent].map(read), ["kept\n", "none\n", "none\n"]);

    runner.write_in_home(".config/egret/egret.json5", &runner.testbed.dir.read("egret.json5"));
    let line = format!("egret run --proxy {} -- true", proxy.url_for(&create("")));
    runner.sh(&line).failed(125, "two policies define");
}

#[test]
fn no_jail_can_write_the_users_own_policy() {
    let filesystem = json!({ "writable": ["~"] });
    let runner =
        JailRunner::new(tools(json!({ "allowed": ["filesystem"], "filesystem": filesystem })));
    let home = runner.home.path().display();
    let attempts =
        "touch other; mv .config moved; mkdir -p .config/egret; touch .config/egret/egret.json5";
    runner.script(&format!("cd {home}; {attempts}"));
    let exists = |name| runner.home.path().join(name).exists();
    assert_eq!(["other", "moved", ".config/egret/egret.json5"].map(exists), [true, false, false]);
}

#[test]
fn a_linked_folder_is_present_under_its_name_and_a_named_login_is_shown() {
    let filesystem = json!({ "writable": ["~/link", "~/.netrc"] });
    let runner =
        JailRunner::new(tools(json!({ "allowed": ["filesystem"], "filesystem": filesystem })));
    runner.write_in_home("real/file", "linked ");
    runner.write_in_home(".netrc", "login");
    std::os::unix::fs::symlink("real", runner.home.path().join("link")).unwrap();
    let run = runner.script("cat ~/link/file ~/.netrc").succeeded();
    assert_eq!(run.stdout, "linked login");
    assert_contains(&run.stderr, ".netrc can be changed in place");
}

#[test]
fn a_program_with_an_empty_environment_trusts_the_proxy() {
    let runner = JailRunner::new(tools(json!({ "network": { "inspectDomains": ["ok.test"] } })));
    let url = runner.testbed.allow_origin(runner.testbed.secure.port);
    let run = runner.run(&format!("env -i curl --silent --show-error {url}/page.html"));
    assert_contains(&run.succeeded().stdout, "hello from the origin");
}

#[test]
fn a_missing_writable_path_stays_only_if_something_is_put_in_it() {
    let filesystem = json!({ "writable": ["~/new/settings.json", "~/cache"] });
    let runner =
        JailRunner::new(tools(json!({ "allowed": ["filesystem"], "filesystem": filesystem })));
    let run = runner.script("touch ~/cache/file").succeeded();
    assert_contains(&run.stderr, "settings.json does not exist, so the jail gets a folder");
    assert_eq!(
        ["new", "cache/file"].map(|name| runner.home.path().join(name).exists()),
        [false, true]
    );
}

#[test]
fn a_command_that_links_elsewhere_in_its_prefix_runs() {
    let runner = JailRunner::new(json!({}));
    runner.write_in_home(
        "brew/Cellar/tool/1/bin/tool",
        "#!/bin/sh\ncat ~/brew/opt/tool/share ~/brew/etc/key",
    );
    runner.write_in_home("brew/Cellar/tool/1/share", "shared");
    runner.write_in_home("brew/etc/key", "key");
    let links = "cd ~/brew; mkdir bin opt; ln -s ../Cellar/tool/1/bin/tool ../etc/key bin; ln -s ../Cellar/tool/1 opt/tool";
    runner.sh(links).succeeded();
    assert_eq!(
        runner.sh("PATH=$PATH:~/brew/bin egret run --agent a -- sh -c tool").stdout,
        "shared"
    );
}
