//! Measures the time that `egret run` adds to starting a process: `cargo bench --bench launch`. The
//! benchmark needs bubblewrap.

#![allow(clippy::unwrap_used, missing_docs)]

use std::process::Command;

use criterion::{Criterion, criterion_group, criterion_main};

fn launch(c: &mut Criterion) {
    let (folder, egret) = (tempfile::tempdir().unwrap(), env!("CARGO_BIN_EXE_egret"));
    let policy = r#"{ agents: { a: { tools: { allowed: ["exec"], sandbox: "normal" } } } }"#;
    std::fs::write(folder.path().join("egret.json5"), policy).unwrap();
    let mut group = c.benchmark_group("true");
    group.sampling_mode(criterion::SamplingMode::Flat);
    for (name, line) in [
        ("alone", &["true"][..]),
        ("no-jail", &[egret, "run", "--agent", "a", "--no-jail", "--", "true"]),
        ("jail", &[egret, "run", "--agent", "a", "--", "true"]),
    ] {
        let mut command = Command::new(line[0]);
        command.args(&line[1..]).current_dir(folder.path());
        group.bench_function(name, |b| b.iter(|| assert!(command.status().unwrap().success())));
    }
}

/// The workspace has 100 files in each of 1,000 folders.
fn workspace(c: &mut Criterion) {
    let (folder, egret) = (tempfile::tempdir().unwrap(), env!("CARGO_BIN_EXE_egret"));
    let repository = folder.path().join("app");
    for number in 0..100_000 {
        let parent = repository.join(format!("{}/{}", number / 1000, number / 100));
        std::fs::create_dir_all(&parent).unwrap();
        std::fs::write(parent.join(number.to_string()), "").unwrap();
    }
    let mut group = c.benchmark_group("workspace");
    group.sampling_mode(criterion::SamplingMode::Flat).sample_size(30);
    for (name, filesystem) in [
        ("read", r#"{ workspace: "read", hidden: [".env*"] }"#),
        ("write", r#"{ workspace: "write", hidden: [".env*"] }"#),
        (
            "every-folder",
            r#"{ workspace: "write", hidden: ["**/.env", "**/.env.local", "**/.env.*.local"] }"#,
        ),
    ] {
        let policy = format!(
            r#"{{ agents: {{ a: {{ tools: {{ allowed: ["filesystem"], filesystem: {filesystem} }} }} }} }}"#
        );
        std::fs::write(folder.path().join("egret.json5"), policy).unwrap();
        let mut command = Command::new(egret);
        command
            .args(["run", "-c", "../egret.json5", "--agent", "a", "--", "true"])
            .current_dir(&repository);
        group.bench_function(name, |b| b.iter(|| assert!(command.status().unwrap().success())));
    }
}

criterion_group!(benches, launch, workspace);
criterion_main!(benches);
