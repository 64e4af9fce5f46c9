//! Measures the time that `egret run` adds to starting a process: `cargo bench --bench launch`. The
//! benchmark needs bubblewrap.

#![allow(clippy::unwrap_used, missing_docs)]

use std::fs;
use std::path::Path;
use std::process::Command;

use divan::Bencher;

const EGRET: &str = env!("CARGO_BIN_EXE_egret");

fn main() {
    divan::main();
}

fn time(bencher: Bencher, folder: &Path, line: &[&str]) {
    let mut command = Command::new(line[0]);
    command.args(&line[1..]).current_dir(folder);
    bencher.bench_local(|| assert!(command.status().unwrap().success()));
}

#[divan::bench(args = ["alone", "no-jail", "jail"])]
fn launch(bencher: Bencher, mode: &str) {
    let folder = tempfile::tempdir().unwrap();
    let policy = r#"{ agents: { a: { tools: { allowed: ["exec"], sandbox: "normal" } } } }"#;
    fs::write(folder.path().join("egret.json5"), policy).unwrap();
    let line: &[_] = match mode {
        "alone" => &["true"],
        "no-jail" => &[EGRET, "run", "--agent", "a", "--no-jail", "--", "true"],
        _ => &[EGRET, "run", "--agent", "a", "--", "true"],
    };
    time(bencher, folder.path(), line);
}

/// The workspace has 100 files in each of 1,000 folders.
#[divan::bench(args = ["read", "write", "every-folder"], sample_count = 30)]
fn workspace(bencher: Bencher, access: &str) {
    let folder = tempfile::tempdir().unwrap();
    let repository = folder.path().join("app");
    for number in 0..100_000 {
        let parent = repository.join(format!("{}/{}", number / 1000, number / 100));
        fs::create_dir_all(&parent).unwrap();
        fs::write(parent.join(number.to_string()), "").unwrap();
    }
    let filesystem = match access {
        "read" => r#"{ workspace: "read", hidden: [".env*"] }"#,
        "write" => r#"{ workspace: "write", hidden: [".env*"] }"#,
        _ => r#"{ workspace: "write", hidden: ["**/.env", "**/.env.local", "**/.env.*.local"] }"#,
    };
    let policy = format!(
        r#"{{ agents: {{ a: {{ tools: {{ allowed: ["filesystem"], filesystem: {filesystem} }} }} }} }}"#
    );
    fs::write(folder.path().join("egret.json5"), policy).unwrap();
    time(
        bencher,
        &repository,
        &[EGRET, "run", "-c", "../egret.json5", "--agent", "a", "--", "true"],
    );
}
