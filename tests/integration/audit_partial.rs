//! Tests that no answer presents part of the log as the whole.

use std::fs;

use super::console::Console;
use super::replicas::start_replicas;
use crate::harness::*;

fn this_machine() -> Value {
    json!([whoami::hostname().unwrap()])
}

#[test]
fn every_review_command_names_the_machine_whose_log_it_lacks() {
    let ([first, second], origin) = start_replicas(json!({}));
    let a = first.token("--agent a");
    assert_eq!([&first, &second].map(|own| own.connect(&a, &origin.target())), ["200"; 2]);
    let warning = format!("partial: records from {} are missing", whoami::hostname().unwrap());
    for command in [
        "list",
        "list --json",
        "list --csv",
        "tail",
        "summary",
        "suggest --agent a",
        "replay egret.json5",
        "events",
        "events -n 1",
        "jobs",
    ] {
        first.egret(&format!("audit {command}")).failed(0, &warning);
    }
    assert_eq!(first.json_lines("audit list").len(), 1);
    for command in ["summary", "suggest --agent a", "jobs"] {
        assert_eq!(first.json(&format!("audit {command}"))["partial"], this_machine());
    }
    assert_contains(&first.egret("audit summary").stdout, &warning);
    let console = Console::start(&first);
    for route in ["status", "tunnels", "feed", "summary", "decisions", "events", "jobs"] {
        assert_eq!(console.call(&format!("GET /v1/{route}"))["partial"], this_machine(), "{route}");
    }
    let export = console.send("GET /v1/decisions.csv", &console.login(), "");
    assert_eq!(export.header("egret-partial"), Some(&*this_machine().to_string()));
    assert_contains(export.header("content-disposition").unwrap(), "decisions-partial.csv");
}

#[test]
fn copies_are_whole_only_if_they_have_every_chain_to_its_end() {
    let ([first, second], origin) = start_replicas(json!({}));
    let (state, a) = (second.path(".egret").display().to_string(), first.token("--agent a"));
    let segment = second.segments().remove(0);
    let copy = format!("early/{}", segment.file_name().unwrap().display());
    first.write(&copy, fs::read(&segment).unwrap());
    second.connect(&a, &origin.target());
    let _kept = second.stop();

    let verify =
        format!("audit verify --key .egret/audit.pub --key {state}/audit.pub --from .egret/audit");
    for (more, code) in
        [(format!("--from {state}/audit"), 0), ("--from early".into(), 1), (String::new(), 1)]
    {
        assert_eq!(first.egret(&format!("{verify} {more}")).code, 0);
        assert_eq!(first.egret(&format!("{verify} {more} --complete")).code, code, "{more}");
        let listed = first.egret(&format!("audit list --from .egret/audit {more}"));
        assert_eq!(listed.stderr.contains("partial"), code == 1, "{listed:?}");
    }
}

#[test]
fn a_whole_answer_says_nothing_and_neither_does_a_period_that_the_missing_chain_is_not_in() {
    let dir = TestDir::new(json!({ "agents": { "a": {} } }));
    dir.token("--agent a");
    assert_eq!(dir.egret("audit events").stderr, "");
    assert_eq!(dir.json("audit verify --complete")["partial"], Value::Null);
    fs::remove_file(&dir.segments()[0]).unwrap();
    dir.egret("audit events --since 1h").failed(0, "partial");
    for period in ["--until 1h", "--since 2999-01-01"] {
        assert_eq!(dir.egret(&format!("audit events --json {period}")).stderr, "");
    }
}

#[test]
fn a_run_on_another_machine_is_shown_as_partial() {
    let ([first, second], _) = start_replicas(json!({}));
    second.egret("run --agent a --no-jail -- /bin/true").succeeded();
    let show = format!("runs show {}", first.json("runs list")[0]["id"]);
    assert_eq!(first.json(&show)["partial"], this_machine());
    assert_eq!(second.json(&show)["partial"], Value::Null);
}

#[test]
fn the_bytes_of_an_open_tunnel_outlive_its_proxy_and_are_shown_as_a_minimum() {
    const CHUNK: usize = 20_000;
    let (proxy, origin, a) = start(normal());
    let (mut client, mut server) = proxy.tunnel(&a, &origin);
    for _ in 0..1000 {
        client.send([0; CHUNK]);
        server.expect([0; CHUNK]);
    }
    proxy.record(json!({ "event": "progress", "bytesUp": 1000 * CHUNK }));
    let dir = proxy.kill();

    let summary = dir.json("audit summary");
    assert_has(&summary["agents"][0], json!({ "bytesUp": 1000 * CHUNK, "unclosed": 1 }));
    let entry = json!({ "bytesUp": 1000 * CHUNK, "unclosed": true, "outcome": null });
    assert_has(&summary["largestUploads"][0], entry.clone());
    assert_has(&dir.json_lines("audit list")[0], entry.clone());
    assert_has(&dir.json_lines("audit tail")[0], entry);
    for command in ["list", "summary", "jobs"] {
        assert_contains(&dir.egret(&format!("audit {command}")).stdout, "19.1 MiB+");
    }
    dir.json("audit verify");
}

#[test]
fn progress_is_counted_once_even_if_it_comes_long_after_its_decision() {
    let dir = TestDir::new(json!({ "agents": { "a": {} } }));
    let mut log = LogBuilder::new(&dir, "aa");
    let ids = [(); 2].map(|()| log.open("a", "ok.test", json!({})));
    for bytes in [100, 200] {
        for id in &ids {
            log.record(json!({ "event": "progress", "id": id, "bytesUp": bytes, "bytesDown": 0 }));
        }
        (0..9000).for_each(|_| drop(log.deny("a", "no.test", json!({}))));
    }
    log.close(&ids[1], 300);
    drop(log);
    let listed = dir.json_lines("audit list");
    assert_has(&listed[0], json!({ "bytesUp": 200, "unclosed": true }));
    assert_has(&listed[1], json!({ "bytesUp": 300, "unclosed": null }));
    assert_has(&dir.json("audit summary")["agents"][0], json!({ "bytesUp": 500, "unclosed": 1 }));
}
