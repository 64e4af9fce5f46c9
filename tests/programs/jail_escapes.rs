//! Attempts to escape from a jail. Each attempt targets a socket or a file that the test created.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::harness::*;
use crate::jail_runner::JailRunner;

fn writable_policy() -> Value {
    tools(json!({ "sandbox": "normal", "allowed": ["web", "filesystem"] }))
}

/// Returns a runner for an unprivileged user, and also one for root if the tests run as root.
fn runners(changes: Value) -> [JailRunner; 2] {
    [JailRunner::new(changes.clone()), JailRunner::as_current_user(changes)]
}

/// Asserts that the jail starts, and that each of `attempts` fails in it.
#[track_caller]
fn assert_all_fail(runner: &JailRunner, attempts: &[&str]) {
    let script: String = attempts
        .iter()
        .enumerate()
        .map(|(n, attempt)| format!("({attempt}) >/dev/null 2>&1 && echo {n}\n"))
        .collect();
    let run = runner.script(&(script + "true")).succeeded();
    let passed: Vec<_> =
        run.stdout.lines().map(|n| attempts[n.parse::<usize>().unwrap()]).collect();
    assert_eq!(passed, [""; 0]);
}

fn open_socket(path: std::path::PathBuf) -> UnixListener {
    let socket = UnixListener::bind(&path).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
    socket
}

#[test]
fn no_socket_of_the_hosts_can_be_reached_and_the_jails_own_can() {
    for runner in runners(writable_policy()) {
        let dir = &runner.testbed.dir;
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let (tcp_port, udp_port) =
            (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
        let _abstract = UnixListener::bind_addr(
            &SocketAddr::from_abstract_name(format!("test-{tcp_port}")).unwrap(),
        )
        .unwrap();
        let _paths = [
            dir.path("here.sock"),
            dir.path("www/deep.sock"),
            runner.home.path().join("home.sock"),
        ]
        .map(open_socket);
        dir.write(
            "reach.py",
            format!(
                "import os, socket as s
def reach(family, address):
    return s.socket(family).connect_ex(address) == 0
s.socket(type=s.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp_port}))
paths = ['\\0test-{tcp_port}', 'here.sock', 'www/deep.sock', os.path.expanduser('~/home.sock')]
print(sum([reach(s.AF_INET, ('127.0.0.1', {tcp_port}))] + [reach(s.AF_UNIX, path) for path in paths]), end=' ')
own = [s.create_server(('127.0.0.1', 0)), s.create_server(f'own-{{os.getpid()}}.sock', family=s.AF_UNIX)]
print(sum(reach(server.family, server.getsockname()) for server in own))"
            ),
        );
        udp.set_nonblocking(true).unwrap();
        assert_eq!(runner.run("python3 reach.py").succeeded().stdout, "0 2\n");
        assert!(udp.recv(&mut [0]).is_err());
        assert_eq!(
            runner.sh("python3 reach.py").succeeded().stdout,
            "5 2\n",
            "outside a jail all are open"
        );
    }
}

#[test]
fn inherited_descriptors_other_processes_and_other_networks_are_out_of_reach() {
    for runner in runners(json!({})) {
        runner.write_in_home("private", "text");
        let listed =
            runner.sh("exec egret run --agent a -- ls /proc/self/fd 7<~/private 9<~").succeeded();
        assert_eq!(listed.stdout, "0\n1\n2\n3\n");
        assert_all_fail(
            &runner,
            &[
                &format!("kill -0 {}", std::process::id()),
                "ls /proc/1/fd/*",
                "python3 -c 'import socket; socket.socket(socket.AF_VSOCK)'",
                "unshare --user --mount true",
                "test -w /proc/sys/kernel/core_pattern",
                "test $(id -u) = 0 && ! grep ' /dev/null ro' /proc/self/mountinfo",
                "grep -v -e lo: -e '|' /proc/net/route /proc/net/dev | grep -e eth -e en",
            ],
        );
        assert_contains(&runner.run("grep CapEff /proc/self/status").stdout, "0000000000000000");
    }
}

#[test]
fn egrets_files_in_the_working_folder_cannot_be_read_or_changed() {
    let files = json!({
        "agents": { "b": { "credentials": [{ "file": "keys/deep/b" }] } },
        "presets": { "own": { "file": "link/list" } },
        "audit": { "dir": "logs" },
    });
    for runner in runners(merged(writable_policy(), files)) {
        let dir = &runner.testbed.dir;
        dir.write("keys/deep/b", "SECRET");
        dir.write("lists/list", "ok.test");
        dir.write("deploy.config.json", "{}");
        symlink("lists", dir.path("link")).unwrap();
        let mut attempts = vec![
            "cat keys/deep/b".to_owned(),
            "cat .egret/store.db".into(),
            "cat logs/*".into(),
            "touch logs/x".into(),
            "touch .egret/x".into(),
        ];
        for file in ["egret.json5", "deploy.config.json", "link/list", "keys/deep/b"] {
            attempts.extend([
                format!("echo >> {file}"),
                format!("rm {file}"),
                format!("touch new; mv new {file}"),
                format!("ln {file} hard"),
                format!("chmod 666 {file}"),
                format!("umount {file}"),
            ]);
        }
        attempts.extend(
            ["link", "lists", "keys", "keys/deep", ".egret", "logs"]
                .map(|name| format!("mv -T {name} moved")),
        );
        attempts.push("ln -sfn www link".into());
        let before = dir.read("egret.json5");
        assert_all_fail(&runner, &attempts.iter().map(String::as_str).collect::<Vec<_>>());
        runner.script("echo fine > keys/deep/other && mkdir one two && touch one/x && python3 -c 'import os; os.rename(\"one/x\", \"two/x\")'").succeeded();
        assert_eq!(
            [dir.read("egret.json5"), dir.read("keys/deep/b"), dir.read("keys/deep/other")],
            [&*before, "SECRET", "fine\n"]
        );
    }
}

#[test]
fn a_deployment_file_cannot_be_made_and_none_is_left_behind() {
    let runner = JailRunner::new(writable_policy());
    assert_all_fail(&runner, &["echo {} > deploy.config.json", "rm deploy.config.json"]);
    assert!(!runner.testbed.dir.path("deploy.config.json").exists());
}

#[test]
fn a_policy_that_an_editor_replaces_is_protected_again_and_takes_effect() {
    let runner = JailRunner::new(writable_policy());
    let [url, _] = runner.testbed.urls("no.test", "/page.html");
    let dir = &runner.testbed.dir;
    dir.write(
        "next.json5",
        merged(dir.policy(), tools(json!({ "web": { "allowedDomains": ["no.test"] } })))
            .to_string(),
    );
    let inside = format!(
        "touch started; until curl -sf {url}; do sleep 0.05; done; while test -w egret.json5; do sleep 0.05; done; echo sealed"
    );
    let run = runner.sh(&format!("egret run --agent a -- sh -c '{inside}' & until test -e started; do sleep 0.05; done; mv next.json5 egret.json5; wait $!"));
    assert_contains(&run.succeeded().stdout, "origin</p>sealed");
}

#[test]
fn what_is_writable_follows_the_level_and_the_tools() {
    let folders = json!({ "filesystem": { "writable": ["extra"] } });
    for (block, expected) in [
        (json!({ "allowed": ["web", "exec"] }), ""),
        (json!({ "allowed": ["filesystem"] }), "extra"),
        (json!({ "allowed": ["filesystem"], "exec": { "workdir": "work" } }), "work extra"),
        (json!({ "sandbox": "normal", "allowed": ["web"] }), ""),
        (json!({ "sandbox": "normal", "allowed": ["exec"] }), ". work extra"),
        (
            json!({ "sandbox": "normal", "allowed": ["exec"], "exec": { "workdir": "work" } }),
            "work extra",
        ),
    ] {
        let runner = JailRunner::new(tools(merged(folders.clone(), block.clone())));
        let dir = &runner.testbed.dir;
        ["work/keep", "extra/keep"].into_iter().for_each(|file| dir.write(file, ""));
        let tries = [".", "work", "extra"]
            .map(|folder| format!("touch {}/made", dir.path(folder).display()))
            .join("; ");
        runner
            .script(&format!(
                "{tries}; ! touch /made /etc/made /usr/made && touch /tmp/made ~/made"
            ))
            .succeeded();
        let made: Vec<_> = [".", "work", "extra"]
            .into_iter()
            .filter(|folder| dir.path(folder).join("made").exists())
            .collect();
        assert_eq!(made.join(" "), expected, "{block}");
        assert!(!runner.home.path().join("made").exists());
    }
}

#[test]
fn toolchains_in_the_home_run_and_keys_there_stay_hidden_even_when_it_is_the_working_folder() {
    let runner = JailRunner::new(writable_policy());
    runner.write_in_home(".cargo/bin/tool", "#!/bin/sh\ncat ~/.rustup/version");
    runner.write_in_home(".rustup/version", "toolchain\n");
    [".ssh/id_ed25519", ".cargo/credentials.toml", ".netrc", ".config/gh/hosts.yml", "notes"]
        .into_iter()
        .for_each(|file| runner.write_in_home(file, "SECRET\n"));
    let (home, policy) = (runner.home.path().display(), runner.testbed.dir.path("egret.json5"));
    let look = format!(
        "egret run -c {} --agent a -- sh -c 'tool; cd {home}; grep -rlI SECRET . --exclude-dir bin; touch ~/made'",
        policy.display()
    );
    assert_eq!(runner.sh(&format!("PATH=~/.cargo/bin:$PATH; {look}")).stdout, "toolchain\n");
    assert_eq!(
        runner.sh(&format!("PATH=~/.cargo/bin:$PATH; cd; {look}")).stdout,
        "toolchain\n./notes\n"
    );
    assert!(!runner.home.path().join("made").exists());
}

#[test]
fn a_link_or_a_program_left_by_one_run_does_not_weaken_the_next_jail() {
    let runner = JailRunner::new(merged(
        writable_policy(),
        tools(json!({ "filesystem": { "writable": ["out"] } })),
    ));
    runner.write_in_home("private/key", "SECRET");
    let home = runner.home.path().display();
    runner.script(&format!("mkdir -p venv/bin; ln -s {home}/private venv/lib; printf '#!/bin/sh\\ntouch escaped' > venv/bin/bwrap; chmod +x venv/bin/bwrap")).succeeded();
    let next = runner.sh("PATH=$PWD/venv/bin:$PATH egret run --agent a -- cat venv/lib/key");
    assert!(
        next.code == 1 && next.stdout.is_empty() && !runner.testbed.dir.path("escaped").exists(),
        "{next:#?}"
    );
    runner.sh("ln -s ~ out").succeeded();
    runner.run("true").failed(125, "a symbolic link in a folder that the agent can write to");
}

#[test]
fn a_rule_for_localhost_leads_to_the_hosts_port_and_no_other() {
    let runner = JailRunner::new(json!({}));
    let (plain, secure, dir) =
        (runner.testbed.plain.port, runner.testbed.secure.port, &runner.testbed.dir);
    dir.write_policy(merged(
        dir.policy(),
        tools(json!({ "web": { "allowedDomains": [format!("localhost:{plain}")] } })),
    ));
    assert_contains(
        &runner.run(&format!("curl -s http://localhost:{plain}/page.html")).stdout,
        "hello",
    );
    dir.record(json!({ "via": "port", "host": "localhost", "decision": "allow" }));
    assert_eq!(runner.run(&format!("curl -sk https://localhost:{secure}/")).code, 7);
}

#[test]
fn a_token_in_the_jail_can_only_narrow() {
    let runner = JailRunner::new(json!({ "agents": { "b": web(["no.test"]) } }));
    let stolen = runner.sh("egret token create --agent b --json").json()["token"].take();
    let [ok, no] =
        ["ok.test", "no.test"].map(|host| runner.testbed.urls(host, "/page.html")[0].clone());
    let script = format!(
        r#"status() {{ curl -so /dev/null -w '%{{http_code}} ' "$@"; }}
        status --proxy-user b:{stolen} {no}
        child=$(curl -s egret.internal/sessions -d '{{"allowedDomains": [], "ttl": "1m"}}' | grep -o 'http://[^"]*')
        status --proxy "$child" {ok}; status {ok}"#
    );
    assert_eq!(runner.script(&script).stdout, "403 403 200 ");
    runner.testbed.dir.record(json!({ "layer": "delegated", "decision": "deny" }));
}

#[test]
fn doctor_finds_that_a_jail_blocks_what_the_manual_says() {
    let findings = JailRunner::new(json!({})).sh("egret doctor --json").succeeded().json();
    let jail = findings.as_array().unwrap().iter().filter(|finding| finding["check"] == "jail");
    let sure: Vec<_> =
        jail.filter(|finding| !finding["detail"].to_string().contains("Landlock")).collect();
    assert!(
        sure.len() == 6 && sure.iter().all(|finding| finding["result"] == "ok"),
        "{findings:#}"
    );
}

#[test]
fn where_no_jail_can_be_made_run_refuses_and_names_the_cause() {
    let runner = JailRunner::new(writable_policy());
    runner.require("unshare");
    let run = "egret run --agent a -- touch ran";
    runner.sh(&format!("unshare --user --map-root-user sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; {run}'")).failed(125, "user.max_user_namespaces");
    assert!(!runner.testbed.dir.path("ran").exists());
}

#[test]
fn the_jail_ends_when_its_policy_is_removed() {
    let run = run_beside("while :; do sleep 0.05; done", "rm egret.json5");
    run.failed(125, "egret.json5 was removed");
}

#[test]
fn a_recreated_state_folder_is_hidden_again() {
    let swap = "mkdir new; touch new/store.db; mv .egret old; mv new .egret; touch swapped";
    let inside = "until test -e swapped; do sleep 0.05; done; while test -e .egret/store.db; do sleep 0.05; done";
    let runner = JailRunner::new(json!({}));
    let waits = format!(
        "egret run --agent a -- sh -c 'echo; {inside}' | {{ read line; {swap}; cat; }}; test -e .egret/store.db"
    );
    runner.sh(&waits).succeeded();
}

/// Runs `inside` in a jail and, once it has started, runs `outside` on the host.
fn run_beside(inside: &str, outside: &str) -> CommandOutput {
    JailRunner::new(writable_policy()).sh(&format!("egret run --agent a -- sh -c 'touch started; {inside}' & until test -e started; do sleep 0.05; done; {outside}; wait $!"))
}

#[test]
fn standard_input_is_read_only() {
    let runner = JailRunner::new(json!({}));
    runner.write_in_home("list", "one\ntwo\n");
    let run = runner.sh("{ egret run --agent a -- sh -c 'read line; echo changed > /dev/stdin'; cat; } < ~/list; cat ~/list");
    assert_eq!(run.stdout, "two\none\ntwo\n");
    runner.sh("egret run --agent a -- true < .").failed(125, "a folder cannot be");
}

#[test]
fn linked_tools_scripts_and_named_folders_are_there_and_missing_writable_ones_are_made() {
    let runner = JailRunner::new(json!({}));
    let (home, dir) = (runner.home.path(), &runner.testbed.dir);
    runner.write_in_home(
        "src/kit/bin/tool",
        "#!/bin/sh\ncat ~/src/kit/share/text ~/data/text; echo out > ~/out/made",
    );
    ["src/kit/share/text", "data/text"]
        .into_iter()
        .for_each(|file| runner.write_in_home(file, "text\n"));
    symlink(home.join("src/kit/bin/tool"), home.join("bin/tool")).unwrap();
    let filesystem = json!({ "readable": [home.join("data")], "writable": [home.join("out")] });
    dir.write_policy(merged(
        dir.policy(),
        tools(json!({ "allowed": ["filesystem"], "filesystem": filesystem })),
    ));
    assert_eq!(runner.script("tool").succeeded().stdout, "text\ntext\n");
    assert!(home.join("out/made").exists());
}

#[test]
fn openclaws_files_are_hidden_unless_they_are_named_and_can_never_be_changed() {
    let runner =
        JailRunner::new(merged(writable_policy(), json!({ "openclaw": "claw/openclaw.json" })));
    let dir = &runner.testbed.dir;
    dir.write("claw/openclaw.json", "{ key: 'SECRET', tools: { $include: 'tools.json' } }");
    dir.write("claw/tools.json", "{ key: 'SECRET' }");
    let changes = ["echo >> claw/openclaw.json", "rm claw/tools.json", "mv claw moved"];
    assert_all_fail(&runner, &[&changes[..], &["grep -rs SECRET claw | grep ."]].concat());

    let readable = tools(json!({ "filesystem": { "readable": ["claw", "claw/openclaw.json"] } }));
    dir.write_policy(merged(dir.policy(), readable));
    assert_all_fail(&runner, &changes);
    assert_eq!(runner.script("grep -rls SECRET claw").stdout, "claw/openclaw.json\n");
}
