//! `audit verify` reports how a log was altered, and distinguishes tampering from a crash.

use std::fs;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};

use crate::harness::*;

/// Returns a stopped proxy's directory and the segments of its chain. There are at least four
/// segments, of at least three lines each.
fn stopped_proxy_log() -> (TestDir, Vec<PathBuf>) {
    let (proxy, _, a) =
        start(json!({ "audit": { "segmentSize": "2KiB", "checkpointEvery": "1h" } }));
    for n in 0..16 {
        proxy.connect(&a, &format!("h{n}.test:443"));
    }
    let dir = proxy.stop();
    let files = chain_of_proxy(&dir);
    (dir, files)
}

fn chain_of_proxy(dir: &TestDir) -> Vec<PathBuf> {
    let instance = dir.record(json!({ "event": "start" }))["instance"].as_str().unwrap().to_owned();
    dir.segments().into_iter().filter(|file| file.to_str().unwrap().contains(&instance)).collect()
}

fn edit_lines(file: &Path, edit: impl FnOnce(&mut Vec<String>)) {
    let mut lines = fs::read_to_string(file).unwrap().lines().map(str::to_owned).collect();
    edit(&mut lines);
    fs::write(file, lines.iter().map(|line| line.clone() + "\n").collect::<String>()).unwrap();
}

/// Recomputes every hash in the chain, as an attacker without the signing key could.
fn rehash(files: &[PathBuf]) {
    let mut hash = String::new();
    for file in files {
        edit_lines(file, |lines| {
            for line in lines {
                let body = line.rsplit_once(",\"hash\"").unwrap().0;
                hash = const_hex::encode(digest(&SHA256, format!("{hash}{body}").as_bytes()));
                *line = format!("{body},\"hash\":\"{hash}\"}}");
            }
        });
    }
}

/// Returns each problem's kind, file name and line number.
#[track_caller]
fn problems(dir: &TestDir, flags: &str) -> Vec<String> {
    let run = dir.egret(&format!("audit verify --json {flags}"));
    let problems = run.json()["problems"].as_array().unwrap().clone();
    assert_eq!(run.code, i32::from(!problems.is_empty()));
    let found = problems.iter().map(|p| match (p["kind"].as_str().unwrap(), p["file"].as_str()) {
        (kind, Some(file)) => problem_at(kind, file.as_ref(), p["line"].as_u64().unwrap()),
        (kind, None) => kind.to_owned(),
    });
    found.collect()
}

fn problem_at(kind: &str, file: &Path, line: u64) -> String {
    format!("{kind} {}:{line}", file.file_name().unwrap().display())
}

#[test]
fn each_edit_to_a_line_is_reported_with_its_location_and_few_other_problems() {
    type Case = (fn(&mut Vec<String>), &'static [(&'static str, u64)]);
    let cases: [Case; 9] = [
        (|_| {}, &[]),
        (|lines| lines[1] = lines[1].replace("deny", "allow"), &[("edited", 2)]),
        (|lines| lines[1].push(' '), &[("edited", 2), ("edited", 3)]),
        (|lines| drop(lines.remove(1)), &[("removed", 2)]),
        (|lines| lines.insert(2, lines[0].clone()), &[("misplaced", 3)]),
        (|lines| lines.swap(1, 2), &[("removed", 2), ("misplaced", 3)]),
        (|lines| lines[1].truncate(50), &[("damaged", 2)]),
        (|lines| lines.insert(1, String::new()), &[("damaged", 2)]),
        (
            |lines| lines[1] = lines[1].replace("\"seq\":", "\"seq\":9"),
            &[("removed", 2), ("misplaced", 3)],
        ),
    ];
    let (dir, files) = stopped_proxy_log();
    let original = fs::read(&files[1]).unwrap();
    for (edit, expected) in cases {
        edit_lines(&files[1], edit);
        let expected: Vec<_> =
            expected.iter().map(|&(kind, line)| problem_at(kind, &files[1], line)).collect();
        assert_eq!(problems(&dir, ""), expected);
        fs::write(&files[1], &original).unwrap();
    }
    edit_lines(&files[1], cases[1].0);
    assert_contains(
        &dir.egret("audit verify").stdout,
        &format!("{}:2: ", files[1].file_name().unwrap().display()),
    );
}

#[test]
fn a_missing_segment_tail_or_whole_log_is_detected() {
    let (dir, files) = stopped_proxy_log();
    for gone in [0, 1] {
        fs::rename(&files[gone], dir.path("aside")).unwrap();
        assert_eq!(problems(&dir, ""), [problem_at("missing_segment", &files[gone + 1], 1)]);
        fs::rename(dir.path("aside"), &files[gone]).unwrap();
    }
    let last = files.last().unwrap();
    edit_lines(last, |lines| drop(lines.pop()));
    assert!(problems(&dir, "")[0].starts_with("truncated"));
    files.iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(problems(&dir, ""), ["missing_log"]);
    fs::remove_dir_all(dir.path(".egret/audit")).unwrap();
    assert_eq!(problems(&dir, ""), ["missing_log", "missing_log"]);
}

#[test]
fn a_rehashed_chain_fails_signature_verification_with_the_public_key_alone() {
    let (dir, files) = stopped_proxy_log();
    let elsewhere = TestDir::empty();
    let from = format!("--from {}", dir.path(".egret/audit").display());
    elsewhere.egret(&format!("audit verify {from}")).failed(2, "--key");
    let flags = format!("{from} --key {}", dir.read(".egret/audit.pub"));
    assert!(problems(&elsewhere, &flags).is_empty());
    let (other, _) = stopped_proxy_log();
    let stranger = format!("{from} --key {}", other.path(".egret/audit.pub").display());
    assert!(problems(&elsewhere, &stranger).contains(&problem_at("forged", &files[0], 1)));

    edit_lines(&files[1], |lines| lines[1] = lines[1].replace("deny", "allow"));
    rehash(&files);
    assert_eq!(problems(&elsewhere, &flags), [problem_at("forged", &files[0], 3)]);
}

#[test]
fn a_forged_chain_is_rejected() {
    let (dir, _) = stopped_proxy_log();
    let line = r#"{"v":1,"seq":1,"ts":"2020-01-01T00:00:00Z","instance":"ff","event":"decision","hash":""}"#;
    dir.write(".egret/audit/extra.jsonl", line);
    rehash(&[dir.path(".egret/audit/extra.jsonl")]);
    assert_eq!(problems(&dir, ""), ["forged extra.jsonl:1"]);
}

#[test]
fn a_pruned_chain_may_begin_with_a_checkpoint_but_not_continue_unsigned() {
    let dir = TestDir::new(json!({ "agents": { "a": {} }, "audit": { "segmentSize": 1 } }));
    dir.token("--agent a");
    let last = dir.segments().pop().unwrap();
    let checkpoint = fs::read_to_string(&last).unwrap();
    dir.write_policy(json!({ "audit": { "retain": { "age": "1ns" } } }));
    dir.json("audit prune");
    fs::write(&last, &checkpoint).unwrap();
    assert_has(&dir.json("audit verify --from .egret/audit"), json!({ "ok": true, "unsigned": 0 }));

    let before =
        dir.record(json!({ "event": "prune", "through": 1 }))["head"].as_str().unwrap().to_owned();
    let body = checkpoint.split_once("\"event\"").unwrap().0.to_owned() + r#""event":"decision""#;
    let hash = const_hex::encode(digest(&SHA256, format!("{before}{body}").as_bytes()));
    fs::write(&last, format!("{body},\"hash\":\"{hash}\"}}\n")).unwrap();
    assert_eq!(problems(&dir, "--from .egret/audit"), [problem_at("forged", &last, 1)]);
}

#[test]
fn a_torn_tail_is_not_tampering_unless_the_chain_had_ended() {
    let tear = |file: &PathBuf| {
        fs::write(file, fs::read_to_string(file).unwrap() + r#"{"v":1,"se"#).unwrap()
    };
    let (proxy, _, a) = start(json!({}));
    proxy.connect(&a, "no.test:443");
    assert_has(&proxy.json("audit verify"), json!({ "ok": true, "notes": [] }));
    let dir = TestDir::clone(&proxy);
    drop(proxy);
    tear(&chain_of_proxy(&dir)[0]);
    let notes = &dir.json("audit verify")["notes"];
    assert_eq!([&notes[0]["kind"], &notes[1]["kind"]], ["torn_tail", "unfinished"]);

    let (dir, files) = stopped_proxy_log();
    tear(files.last().unwrap());
    assert!(problems(&dir, "")[0].starts_with("damaged"));
}

#[test]
fn a_running_proxy_signs_its_log_and_saves_the_head_in_the_store() {
    let (proxy, _, a) = start(json!({ "audit": { "checkpointEvery": "10ms" } }));
    proxy.connect(&a, "no.test:443");
    proxy.record(json!({ "event": "checkpoint", "seq": 4, "final": null }));
    assert_eq!(proxy.json("audit verify")["unsigned"], 0);
    edit_lines(&chain_of_proxy(&proxy)[0], |lines| lines.truncate(2));
    eventually("a heartbeat", || problems(&proxy, "").pop().filter(|p| p.starts_with("truncated")));
}

#[test]
fn saved_heads_reveal_a_truncation_that_the_store_no_longer_does() {
    let (dir, files) = stopped_proxy_log();
    let printed = dir.egret("audit verify").succeeded().stdout.clone();
    dir.write("heads.txt", printed.replace('\n', "\r\n"));
    dir.write("heads-cr.txt", printed.replace('\n', "\r"));
    // Windows PowerShell's `>` writes UTF-16.
    let utf16 =
        format!("\u{feff}{printed}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    dir.write("heads-utf16.txt", utf16);
    dir.write("heads.json", dir.json("audit verify").to_string());
    dir.token("--agent a");
    assert!(problems(&dir, "--heads heads.txt --heads heads.json").is_empty());
    fs::remove_file(files.last().unwrap()).unwrap();
    dir.write_policy(merged(dir.policy(), json!({ "store": { "url": "sqlite:new.db" } })));
    assert!(problems(&dir, "").is_empty());
    for heads in ["heads.txt", "heads-cr.txt", "heads-utf16.txt", "heads.json"] {
        assert!(problems(&dir, &format!("--heads {heads}"))[0].starts_with("truncated"));
    }
    dir.write("heads.txt", "");
    dir.egret("audit verify --heads heads.txt").failed(2, "contains no chain heads");
}

#[test]
fn a_checkpoint_is_signed_as_the_manual_says_by_a_private_key() {
    use std::os::unix::fs::PermissionsExt;
    let (dir, files) = stopped_proxy_log();
    let text = fs::read_to_string(&files[0]).unwrap();
    let lines: Vec<_> = text.lines().collect();
    let field =
        |line, key| serde_json::from_str::<Value>(line).unwrap()[key].as_str().unwrap().to_owned();
    let signed = lines[1].split_once(",\"signature\"").unwrap().0;
    let message = format!("egret-checkpoint-v1\n{}{signed}", field(lines[0], "hash"));
    let key = const_hex::decode(dir.read(".egret/audit.pub").trim()).unwrap();
    aws_lc_rs::signature::UnparsedPublicKey::new(&aws_lc_rs::signature::ED25519, key)
        .verify(message.as_bytes(), &const_hex::decode(field(lines[1], "signature")).unwrap())
        .unwrap();
    assert_eq!(
        dir.path(".egret/audit.key").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    fs::remove_file(dir.path(".egret/audit.key")).unwrap();
    dir.token("--agent a");
    assert!(problems(&dir, "").is_empty());
    dir.write(".egret/audit.key", "spoilt");
    dir.egret("serve").failed(2, "cannot use the signing key");
}

#[test]
fn a_misleading_file_name_or_empty_file_is_detected() {
    let (dir, files) = stopped_proxy_log();
    let name = files[1].file_name().unwrap().to_str().unwrap();
    let (rest, seq) = name.strip_suffix(".jsonl").unwrap().rsplit_once('-').unwrap();
    let next = format!("{rest}-{:012}.jsonl", seq.parse::<u64>().unwrap() + 1);
    for other in [&next, &format!("2001{}", &next[4..]), &format!("2099{}", &name[4..])] {
        let other = files[1].with_file_name(other);
        fs::rename(&files[1], &other).unwrap();
        assert_eq!(problems(&dir, ""), [problem_at("misnamed", &other, 1)]);
        fs::rename(&other, &files[1]).unwrap();
    }
    for empty in [next, format!("{rest}-000000009999.jsonl")] {
        let empty = files[1].with_file_name(empty);
        fs::write(&empty, "").unwrap();
        assert_eq!(problems(&dir, ""), [problem_at("empty_segment", &empty, 1)]);
        fs::remove_file(empty).unwrap();
    }
}

#[test]
fn a_process_killed_while_starting_a_segment_is_not_tampering() {
    let (proxy, _, _) = start(json!({}));
    let dir = TestDir::clone(&proxy);
    drop(proxy);
    let file = chain_of_proxy(&dir).remove(0);
    let next = format!("{:012}.", fs::read_to_string(&file).unwrap().lines().count() + 1);
    fs::write(file.to_str().unwrap().replace("000000000001.", &next), "").unwrap();
    assert_eq!(dir.json("audit verify")["notes"][0]["kind"], "torn_tail");
}

#[test]
fn an_ignored_duplicate_segment_must_be_a_prefix_of_the_copy_that_is_read() {
    let (dir, files) = stopped_proxy_log();
    let text = fs::read_to_string(&files[1]).unwrap();
    let name = format!("copy/{}", files[1].file_name().unwrap().display());
    let flags = "--from .egret/audit --from copy";
    let first_line = text.split_inclusive('\n').next().unwrap();
    for beginning in [&text, first_line, &text[..first_line.len() + 9], ""] {
        dir.write(&name, beginning);
        assert!(problems(&dir, flags).is_empty());
    }
    dir.write(&name, text.replacen("deny", "ok", 1));
    assert_eq!(problems(&dir, flags), [problem_at("conflicting_copy", &files[1], 1)]);

    let short = zstd::encode_all(first_line.as_bytes(), 0).unwrap();
    fs::write(files[1].with_extension("jsonl.zst"), short).unwrap();
    assert_eq!(problems(&dir, "")[0], problem_at("conflicting_copy", &files[1], 2));
}

#[test]
fn a_count_of_one_is_printed_in_the_singular() {
    let dir = TestDir::new(json!({ "agents": { "a": {} } }));
    dir.token("--agent a");
    assert_contains(&dir.egret("audit verify").succeeded().stdout, "in 1 chain and 1 file\n");
}
