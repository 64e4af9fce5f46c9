//! `egret init --for` reads what real git writes, and never runs what a repository names.

use crate::harness::*;
use crate::workstation::{ENV_SECRET, Workstation};

#[test]
fn only_untracked_env_files_are_hidden_in_each_format_of_the_index() {
    let machine =
        Workstation::new("https://github.com/acme/app.git", "OPENAI_API_KEY=made-up", Vec::new());
    for (version, format) in [(2, "sha1"), (3, "sha1"), (4, "sha1"), (4, "sha256")] {
        let script = format!(
            "set -e; mkdir ~/{version}{format}; cd ~/{version}{format}; git init --quiet --object-format {format}
            long=$(printf %0200d 0); mkdir api $long; touch .env .env.test $long/a api/.env.production; git add .
            git commit --quiet -m first; touch new; git add --intent-to-add new; git update-index --index-version {version}
            echo {ENV_SECRET} | tee api/.env .env.production >/dev/null
            export EGRET_CONFIG=~/.config/egret/{version}{format}.json5
            egret --json init --for codex >/dev/null
            egret run --agent codex -- sh -c 'cat api/.env .env.production; git commit --quiet -am second'
            git show --format= --name-status"
        );
        assert_eq!(
            machine.sh(&script).succeeded().stdout,
            "A\tnew\n",
            "version {version}, {format}"
        );
    }
}

#[test]
fn a_worktree_gets_the_remote_of_its_repository_whose_commands_are_not_run() {
    let machine =
        Workstation::new("git@github.com:acme/app.git", "OPENAI_API_KEY=made-up", Vec::new());
    machine.log_in_with_git("github.com");
    let script = "set -e; git worktree add --quiet ~/other
        git config core.fsmonitor 'touch ~/ran'; git config credential.helper '!touch ~/ran'
        cd ~/other; egret init --for codex; egret run --agent codex -- git ls-remote origin main";
    assert_contains(&machine.sh(script).succeeded().stdout, "refs/heads/main");
    assert!(!machine.home("ran").exists());
}
