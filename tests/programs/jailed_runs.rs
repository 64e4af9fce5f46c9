//! `egret runs`, and the summary at the end of a run.

use crate::git_server::{GIT_SETUP, GitServer};
use crate::harness::*;
use crate::jail_runner::JailRunner;

#[test]
fn a_run_ends_with_its_hosts_refusals_tokens_and_pushes() {
    let (runner, git) = (JailRunner::new(json!({})), GitServer::new());
    let usage = json!({ "usage": { "input_tokens": 12, "output_tokens": 5 } });
    let (url, _) = runner
        .testbed
        .mock(move |request| git.respond(request).unwrap_or_else(|| Reply::json(usage.clone())));
    let services = json!({
        "code": { "type": "git", "url": url, "repos": { "acme/app": { "push": ["agent/*"] } } },
        "model": { "type": "anthropic", "url": url },
    });
    runner.testbed.change_policy(merged(
        json!({ "services": services }),
        tools(json!({ "network": { "services": ["code", "model"] } })),
    ));
    let script = format!(
        r#"{GIT_SETUP}; cd /tmp; git clone -q {url}/acme/app.git; git -C app push -q origin HEAD:agent/a
        curl -s {url}/v1/messages --json '{{"model": "m"}}'; curl -s https://no.test https://no.test; exit 3"#
    );
    let run = runner.sh(&format!(
        "egret run --agent a --label job=7 -- sh -c {}",
        shlex::try_quote(&script).unwrap()
    ));
    let listed = runner.sh("egret runs list --label job=7 --json").json();
    assert_has(
        &listed[0],
        json!({ "agent": "a", "state": "exited", "status": 3, "labels": { "job": "7" } }),
    );
    let id = listed[0]["id"].as_str().unwrap();
    let summary = "  hosts    ok.test\n  refused  2 requests to no.test\n  tokens   12 in (0 cached) and 5 out with m\n  \
                   pushed   refs/heads/agent/a in acme/app\n";
    assert_contains(&run.stderr, &format!("Egret run {id} has ended.\n{summary}"));

    assert_contains(
        &runner.sh(&format!("egret runs show {id}")).stdout,
        "refs/heads/agent/a in acme/app",
    );
    assert_eq!(runner.sh(&format!("egret runs show {id} --json")).json()["traffic"]["refusals"], 2);
    runner.run("curl -s https://no.test");
    assert_eq!(
        runner
            .sh(&format!("egret audit list --json --decision deny --run {id}"))
            .stdout
            .lines()
            .count(),
        2
    );
    assert_eq!(runner.sh("egret runs list --label job=8 --json").json(), json!([]));
    runner.sh("egret runs show run_0").failed(2, "there is no run");
}

#[test]
fn a_stopped_run_loses_its_network_and_then_its_command() {
    for flag in ["", "--no-jail"] {
        let runner = JailRunner::new(json!({}));
        let [url, _] = runner.testbed.urls("ok.test", "/page.html");
        let delegate = r#"curl -s http://egret.internal/sessions -d "{\"allowedDomains\": [], \"ttl\": \"1h\"}""#;
        let script = format!(
            r#"trap "curl -sf {url} || echo cut off" TERM; {delegate} > /dev/null; echo started; while :; do sleep 0.05; done"#
        );
        let start = || {
            let run = BackgroundCommand::spawn(
                &mut runner.shell(&format!("exec egret run --agent a {flag} -- sh -c '{script}'")),
            );
            run.await_output("started");
            (run, runner.sh("egret runs list --json").json()[0]["id"].as_str().unwrap().to_owned())
        };
        let [(mut stopped, id), (_other, other_id)] = [start(), start()];
        assert_has(
            &runner.sh(&format!("egret runs stop {id} --json")).json(),
            json!({ "state": "stopped", "status": 137 }),
        );
        assert_eq!(
            (stopped.await_output("cut off").lines().count(), stopped.exit_code()),
            (2, None)
        );
        runner.testbed.dir.record(json!({ "event": "run", "action": "stop", "credential": id }));
        assert_eq!(
            runner.sh(&format!("egret runs show {other_id} --json")).json()["state"],
            "running"
        );
        let tokens = runner.sh("egret token list --all --json").json();
        assert_eq!(
            tokens.as_array().unwrap().iter().map(|own| &own["parent"]).collect::<Vec<_>>(),
            [&json!(other_id)]
        );
        runner.sh(&format!("egret runs stop {other_id}")).succeeded();
    }
}
