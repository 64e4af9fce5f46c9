//! Signals and the exit status behave as they would without Egret.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::harness::*;
use crate::jail_runner::JailRunner;

/// What Egret printed before the summary.
fn refusals(run: &CommandOutput) -> String {
    run.stderr.split_once("Egret run run_").unwrap().0.to_owned()
}

fn writable_runner() -> JailRunner {
    JailRunner::new(tools(json!({ "sandbox": "normal", "allowed": ["web", "filesystem"] })))
}

#[test]
fn input_output_limits_and_status_pass_through() {
    let runner = JailRunner::new(json!({}));
    let run = runner.sh("ulimit -Sn 300; echo in | egret run --agent a -- sh -c 'cat; ulimit -Sn; echo err >&2; exit 7'");
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (7, "in\n300\n", "err\n"));
    runner
        .testbed
        .dir
        .record(json!({ "event": "run", "action": "exit", "status": 7, "confinement": "jail" }));
    let killed =
        runner.shell("exec egret run --agent a -- sh -c 'kill -TERM $$'").status().unwrap();
    assert_eq!(killed.signal(), Some(Signal::TERM.as_raw()));
    assert_eq!(
        runner.sh("nohup egret run --agent a -- sh -c 'kill -HUP $$; echo alive'").stdout,
        "alive\n"
    );
}

#[test]
fn the_status_passes_through_under_a_parent_that_ignores_its_children() {
    let runner = JailRunner::new(json!({}));
    for flag in ["", "--no-jail"] {
        let line = format!("env --ignore-signal=CHLD egret run --agent a {flag} -- sh -c 'exit 7'");
        assert_eq!(runner.sh(&line).code, 7, "{flag}");
    }
    assert_contains(&runner.sh("env --ignore-signal=CHLD egret doctor").stdout, "closes");
}

#[test]
fn the_command_may_have_huge_pages() {
    let (runner, probe) = (JailRunner::new(json!({})), "grep THP_enabled /proc/self/status");
    for flag in ["", "--no-jail"] {
        let inside = runner.sh(&format!("egret run --agent a {flag} -- {probe}")).succeeded();
        assert_eq!(inside.stdout, runner.sh(probe).stdout, "{flag}");
    }
}

#[test]
fn settings_that_a_jail_cannot_honour_cause_a_warning() {
    let ports: Vec<_> = (20_000..20_070).collect();
    let block =
        json!({ "filesystem": { "writable": ["."] }, "network": { "allowedPorts": ports } });
    let said = JailRunner::new(tools(block)).run("true").succeeded().stderr;
    assert_contains(&said, "filesystem.writable has no effect");
    assert_contains(&said, "a jail listens on 64 of the policy's ports");
}

#[test]
fn a_signal_reaches_the_command_and_a_kill_leaves_nothing_running() {
    let runner = writable_runner();
    let dir = &runner.testbed.dir;
    let script = "trap \"touch term\" TERM; trap \"touch int\" INT; touch started; while :; do sleep 0.05; done";
    // If a shell started the suite in the background, SIGINT is ignored, and the child would
    // inherit that.
    let line = format!("exec env --default-signal=INT egret run --agent a -- sh -c '{script}'");
    let mut command = runner.shell(&line);
    let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let (pid, appears) = (Pid::from_child(&child), |name| {
        eventually(name, || dir.path(name).exists().then_some(()))
    });
    appears("started");
    kill_process(pid, Signal::TERM).unwrap();
    appears("term");
    kill_process_group(pid, Signal::INT).unwrap();
    appears("int");
    child.kill().unwrap();
    // The pipe reaches EOF only when the last process in the jail has exited.
    assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(Signal::KILL.as_raw()));
}

#[test]
fn a_suspension_cuts_a_running_jail_off() {
    let runner = writable_runner();
    let [url, _] = runner.testbed.urls("ok.test", "/page.html");
    let inside = format!("while curl -sf {url} >/dev/null; do touch started; sleep 0.05; done");
    let run = runner.sh(&format!("egret run --agent a -- sh -c '{inside}' & until test -e started; do sleep 0.05; done; egret agent suspend a; wait $!"));
    assert_contains(&run.succeeded().stderr, "(agent_suspended)");
    runner.run("true").failed(125, "suspended");
}

#[test]
fn requests_that_a_rule_refuses_are_printed_one_by_one_unless_paths_are_not_recorded() {
    let rules = json!({ "network": { "requestRules": [{ "domains": ["ok.test"], "allow": [] }] } });
    let printed = |paths: bool| {
        let runner =
            JailRunner::new(merged(tools(rules.clone()), json!({ "audit": { "paths": paths } })));
        let [one, two] =
            ["/one", "/two"].map(|path| runner.testbed.urls("ok.test", path)[0].clone());
        refusals(&runner.run(&format!("sh -c 'curl -s {one} {two} {one}; curl -s -X PUT {one}'")))
    };
    let with_paths = printed(true);
    assert_eq!(with_paths.lines().count(), 3, "{with_paths}");
    for (line, request) in with_paths.lines().zip(["GET /one", "GET /two", "PUT /one"]) {
        assert_contains(line, &format!("Egret refused {request} on ok.test:"));
        assert_contains(line, &format!("add \"{request}\" to the allow list for \"ok.test\""));
    }
    let without_paths = printed(false);
    assert_contains(&without_paths, "(request_not_allowed)");
    assert!(!without_paths.contains("/one"), "{without_paths}");
}

#[test]
fn each_refusal_is_printed_once_with_the_rule_that_would_allow_it() {
    for level in ["strict", "none"] {
        let runner = JailRunner::new(tools(
            json!({ "sandbox": level, "network": { "quietDomains": ["quiet.test"] } }),
        ));
        let curl = "curl -s https://no.test/ https://no.test/again https://quiet.test/";
        assert_eq!(
            refusals(&runner.run(curl)),
            "Egret refused no.test:443: the host is not in this agent's allowedDomains (domain_not_listed). \
             The operator could add \"no.test\" to this agent's tools.web.allowedDomains.\n"
        );
        assert_eq!(runner.sh(&format!("egret run --quiet --agent a -- {curl}")).stderr, "");
        assert_eq!(runner.testbed.dir.records(json!({ "decision": "deny" })).len(), 6);
    }
}
