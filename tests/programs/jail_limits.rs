//! `run.limits`

use crate::harness::*;
use crate::jail_runner::JailRunner;

/// Prints how many of 100 children could be started.
const FORK: &str = "perl -e 'for (1..100) { $pid = fork; last unless defined $pid; sleep 60, exit unless $pid; $n++ } print $n'";

fn limited(limits: Value) -> Value {
    tools(json!({ "run": { "limits": limits } }))
}

#[test]
fn each_private_folder_has_the_size_of_tmp() {
    let runner = JailRunner::new(limited(json!({ "tmp": "2MiB" })));
    let fill = "for folder in /tmp /var/tmp ~ /dev/shm; do head -c 5M /dev/zero > $folder/file; wc -c < $folder/file; done";
    assert_eq!(runner.script(fill).stdout, "2097152\n".repeat(4));
    assert_contains(&runner.script("cd /tmp; seq 5000 | xargs touch").stderr, "No space left");
    runner.sh("egret run --agent a --no-jail -- true").failed(125, "run.limits needs a jail");
    runner.testbed.change_policy(limited(json!({ "tmp": 0 })));
    runner.run("true").failed(125, "at least 1MiB");
}

#[test]
fn a_jail_has_its_own_number_of_processes_for_a_user_and_for_root() {
    for create in [JailRunner::new, JailRunner::as_current_user] {
        let runner = create(limited(json!({ "processes": 20 })));
        let started: u32 = runner.run(FORK).succeeded().stdout.parse().unwrap();
        assert!((19..=20).contains(&started), "{started}");
    }
}

/// Whether a user may create a control group depends on the machine. Root always may.
#[test]
fn a_memory_limit_is_enforced_or_stops_the_launch() {
    let allocate = |mebibytes| format!("perl -e '$text = q(x); $text x= {mebibytes} << 20'");
    for (create, is_root) in [
        (JailRunner::new as fn(_) -> _, false),
        (JailRunner::as_current_user, rustix::process::getuid().is_root()),
    ] {
        let runner = create(limited(json!({ "memory": "100MiB" })));
        let small = runner.run(&allocate(10));
        if small.code == 125 && !is_root {
            assert_contains(&small.stderr, "cannot enforce run.limits.memory");
            continue;
        }
        small.succeeded();
        runner
            .script(&format!("{}; exit $?", allocate(300)))
            .failed(137, "reached run.limits.memory");
    }
}
