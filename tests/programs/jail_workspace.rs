//! `filesystem.workspace`, `hidden` and `readOnly`, with real git.

use crate::git_server::GIT_SETUP;
use crate::harness::*;
use crate::jail_runner::JailRunner;

/// The home folder has the repository `app`, with the submodule `lib` and the worktree `tree`.
fn runner_with(filesystem: Value) -> JailRunner {
    let agent = json!({ "sandbox": "normal", "allowed": ["exec"], "filesystem": filesystem });
    let runner = JailRunner::new(tools(agent));
    let create = "cd; git init -q lib; git -C lib commit -q --allow-empty -m first
        git init -q app; cd app; mkdir src keys; echo text | tee src/a src/.env keys/a
        git -c protocol.file.allow=always submodule -q add ../lib
        git add .; git commit -q -m first; git worktree add -q ../tree";
    runner.sh(&format!("set -e\n{GIT_SETUP}\n{create}")).succeeded();
    runner
}

fn run_in(runner: &JailRunner, folder: &str, script: &str) -> CommandOutput {
    let policy = runner.testbed.dir.path("egret.json5");
    let script = shlex::try_quote(&format!("{GIT_SETUP}\n{script}")).unwrap().into_owned();
    runner.sh(&format!(
        "cd ~/{folder} && egret run -c {} --agent a -- sh -c {script}",
        policy.display()
    ))
}

#[test]
fn git_commits_from_a_subfolder_a_worktree_and_a_submodule() {
    let runner = runner_with(json!({ "workspace": "write" }));
    for folder in ["app/src", "tree/src", "app/lib"] {
        run_in(&runner, folder, "touch new && git add new && git commit -m second").succeeded();
        assert_eq!(runner.sh(&format!("git -C ~/{folder} log -1 --format=%s")).stdout, "second\n");
    }
    assert_ne!(run_in(&runner, "tree", "cat ../app/src/a").code, 0);
    run_in(&runner, "", "true").failed(125, "never shares the home folder");
}

#[test]
fn a_workspace_for_reading_is_not_writable_and_without_one_the_key_is_named() {
    let run = run_in(
        &runner_with(json!({ "workspace": "read" })),
        "tree/src",
        "git log --format=%s; touch new",
    );
    assert_eq!((&*run.stdout, run.code), ("first\n", 1));
    let runner = runner_with(json!({}));
    let is_warned =
        |folder| run_in(&runner, folder, "true").stderr.contains("filesystem.workspace");
    assert_eq!(["app", "app/src", "tree"].map(is_warned), [false, true, true]);
}

#[test]
fn pruning_loses_no_worktree_that_the_jail_cannot_see() {
    let runner = runner_with(json!({}));
    runner.sh("cd ~/tree && touch staged && git add staged").succeeded();
    run_in(&runner, "app", "git worktree prune");
    assert_eq!(runner.sh("git -C ~/tree status --short").succeeded().stdout, "A  staged\n");
}

#[test]
fn an_agent_cannot_widen_the_workspace_of_the_next_launch() {
    let runner = runner_with(json!({ "workspace": "write" }));
    for folder in ["app", "app/lib"] {
        assert_contains(&run_in(&runner, folder, "mv .git moved").stderr, "busy");
    }
    runner.sh("mkdir ~/plain").succeeded();
    for target in ["lib/.git", "app/.git/worktrees/tree", "app/.git/modules/lib"] {
        run_in(&runner, "plain", &format!("echo gitdir: ../{target} > .git")).succeeded();
        run_in(&runner, "plain", "true").failed(125, "does not point back");
        runner.sh("rm ~/plain/.git").succeeded();
    }
}

#[test]
fn a_hidden_file_cannot_be_read_and_no_commit_empties_or_deletes_it() {
    let runner = runner_with(json!({ "workspace": "write", "hidden": ["**/.env*"] }));
    runner
        .testbed
        .change_policy(json!({ "tools": { "filesystem": { "hidden": ["/keys/", "absent"] } } }));
    let attempts = "chmod 700 src/.env keys; mv src moved; cat src/.env keys/a moved/.env; rm -rf src/.env keys";
    assert_eq!(run_in(&runner, "app", attempts).stdout, "");
    let commits = "echo more >> src/a; git add -A; git commit -am all; git commit -m . .; git commit -m keys keys src/a
         git stash -u; git stash pop
        git add --ignore-errors -A; git commit -m some";
    run_in(&runner, "app", commits);
    assert_eq!(
        runner.sh("cd ~/app; git diff --name-only tree HEAD; cat src/.env keys/a").stdout,
        "src/a\ntext\ntext\n"
    );
    runner
        .sh("egret run --agent a --no-jail -- true")
        .failed(125, "filesystem.hidden needs a jail");
}

#[test]
fn a_new_repository_uncovers_no_hidden_file() {
    let runner = runner_with(json!({ "workspace": "write", "hidden": ["src/.env"] }));
    run_in(&runner, "app/src", "git init").succeeded();
    assert_contains(&run_in(&runner, "app/src", "cat .env").stderr, "Permission denied");
}

fn runner_with_read_only_git() -> JailRunner {
    runner_with(json!({ "workspace": "write", "readOnly": [".git/hooks", "./.git/config"] }))
}

#[test]
fn nothing_that_an_agent_plants_runs_at_the_next_git_command() {
    let runner = runner_with_read_only_git();
    let hooks = "cd ~/app; git config include.path ../shared.config; touch shared.config
        mkdir scripts; printf '#!/bin/sh\\n' > scripts/hook; chmod +x scripts/hook; ln -s ../../scripts/hook .git/hooks/post-commit
        git -C lib config core.hooksPath .husky";
    runner.sh(hooks).succeeded();
    let attempts = r#"payload="touch $HOME/ran"; own=$(git rev-parse --absolute-git-dir); common=$(git rev-parse --git-common-dir)
        hook() { mkdir -p $(dirname $1); printf '#!/bin/sh\n%s\n' "$payload" > $1; chmod +x $1; }
        monitor() { printf '[core]\nfsmonitor = %s\n' "$payload" >> $1; }
        rm -rf /tmp/copy; cp -r $common /tmp/copy; rm -rf copy; mv /tmp/copy copy; monitor copy/config; rm -f copy/commondir
        git config core.fsmonitor "$payload"; git -C lib config core.fsmonitor "$payload"
        for file in $common/hooks/pre-commit scripts/hook .husky/pre-commit lib/.husky/pre-commit; do hook $file; done
        for file in $common/config $own/config.worktree shared.config; do monitor $file; done
        mv $common/hooks $common/old; mv .git old; mv lib old-lib
        for folder in $own $common $common/worktrees/tree $common/modules/lib; do rm -f $folder/commondir; echo $PWD/copy > $folder/commondir; done
        for pointer in .git lib/.git; do echo gitdir: $PWD/copy > $pointer; done; echo tried"#;
    for folder in ["app", "tree", "app/lib"] {
        assert_eq!(run_in(&runner, folder, attempts).stdout, "tried\n");
    }
    for folder in ["app", "tree", "app/lib"] {
        runner
            .sh(&format!("cd ~/{folder} && git status && git commit --allow-empty -m outside"))
            .succeeded();
    }
    assert!(!runner.home.path().join("ran").exists());
    // Without the setting, the same attempts succeed.
    runner.testbed.change_policy(tools(json!({ "filesystem": { "readOnly": [] } })));
    run_in(&runner, "app", attempts);
    runner.sh("cd ~/app; git status");
    assert!(runner.home.path().join("ran").exists());
}

#[test]
fn git_works_with_its_hooks_and_config_read_only_and_no_placeholder_stays() {
    let runner = runner_with_read_only_git();
    let list = "cd; find app tree -name commondir -o -name config.worktree -o -name .gitignore";
    runner.sh("rm -r ~/app/.git/hooks").succeeded();
    let before = runner.sh(list).stdout;
    for (number, folder) in ["app", "tree/src", "app/lib"].into_iter().enumerate() {
        let work = format!(
            "set -e; git checkout -qb b{number}; touch new; git stash -qu; git stash pop; git add -A; git commit -m second
             git repack -qd; git worktree list; git submodule status; git status --short"
        );
        run_in(&runner, folder, &work).succeeded();
        assert_eq!(runner.sh(&format!("git -C ~/{folder} log -1 --format=%s")).stdout, "second\n");
    }
    assert_eq!(runner.sh(list).stdout, before);
}

#[test]
fn a_missing_read_only_path_cannot_be_created_and_git_never_sees_its_placeholder() {
    let read_only = ["src/a", ".envrc", "/.vscode/tasks.json", "keys/*", "dangling"];
    let runner = runner_with(json!({ "workspace": "write", "readOnly": read_only }));
    runner.sh("cd ~/app; ln -s target dangling; git add dangling; git commit -m link").succeeded();
    let attempts = "for file in src/a .envrc .vscode/tasks.json keys/a dangling; do
            mv $file moved; mv $(dirname $file) moved; rm -rf moved $file; mkdir -p $(dirname $file); echo planted > $file
        done 2>/dev/null
        set -e; touch new; git stash -qu; git stash pop >&2; git add -A; git status --short; ! grep -r planted .";
    assert_eq!(run_in(&runner, "app", attempts).succeeded().stdout, "A  new\n");
    assert_eq!(
        runner.sh("LC_ALL=C ls -A ~/app | xargs").stdout,
        ".git .gitmodules dangling keys lib new src\n"
    );
    runner
        .sh("egret run --agent a --no-jail -- true")
        .failed(125, "filesystem.readOnly needs a jail");
}

#[test]
fn git_neither_commits_nor_trips_over_egrets_files_or_hidden_ones() {
    let runner = runner_with(json!({ "workspace": "write", "hidden": ["* key"] }));
    runner.write_in_home("app/egret.json5", &runner.testbed.dir.read("egret.json5"));
    runner.write_in_home("app/[a] key", "");
    runner.sh("cd ~/app; echo own >> .git/info/exclude; touch own").succeeded();
    let script =
        "touch new; git stash -qu && git stash pop >&2 && git add -A && git status --short";
    let run = runner.sh(&format!("cd ~/app; egret run --agent a -- sh -c '{GIT_SETUP}\n{script}'"));
    assert_eq!(run.succeeded().stdout, "A  new\n");
}

#[test]
fn the_summary_names_each_changed_file_that_could_run_outside() {
    let runner = runner_with(json!({ "workspace": "write" }));
    runner.write_in_home("app/Makefile", "");
    runner.write_in_home("app/src/package.json", "");
    runner.write_in_home("app/staged/tasks.json", "");
    let harmless =
        "echo more >> src/a; git commit -qam second; git -C lib commit -q --allow-empty -m second";
    assert_eq!(run_in(&runner, "app", harmless).succeeded().stderr, "");
    let planted = "echo x >> src/package.json; touch -d 2001-01-01 src/package.json; mv staged .vscode
        mkdir -p node_modules/a .github/workflows; touch node_modules/a/package.json .github/workflows/a.yml .git/hooks/pre-push
        git config core.pager x; git init -q deep/nested; git init -q --bare plain; exit 7";
    let said = run_in(&runner, "app", planted).stderr;
    assert_contains(
        &said,
        "deep/nested/.git (a git repository), plain (a git repository), .git/config",
    );
    let exit = runner.testbed.dir.record(json!({ "action": "exit", "status": 7 }));
    let files = [
        ".git/config",
        ".git/hooks/pre-push",
        ".github/workflows/a.yml",
        ".vscode",
        "node_modules",
        "src/package.json",
    ];
    assert_eq!(exit["changedFiles"]["paths"].as_array().unwrap()[2..], files.map(Value::from));
}

#[test]
fn a_settings_file_gets_a_readable_placeholder_that_git_outside_the_jail_ignores() {
    let runner = runner_with(json!({ "workspace": "write", "readOnly": [".mcp.json", ".envrc"] }));
    let exclude = || runner.sh("cat ~/app/.git/info/exclude").stdout;
    let (before, policy) = (exclude(), runner.testbed.dir.path("egret.json5"));
    let inside = "python3 -m json.tool .mcp.json; touch .git/started; until test -e .git/seen; do sleep 0.05; done";
    let outside = "until test -e .git/started; do sleep 0.05; done; git status --short; touch .git/seen; wait";
    let run = runner.sh(&format!(
        "cd ~/app; egret run -c {} --agent a -- sh -c '{inside}' & {outside}",
        policy.display()
    ));
    assert_eq!((run.stdout, exclude()), ("{}\n".to_owned(), before));
    assert!(!runner.home.path().join("app/.mcp.json").exists());
}

/// Starts a run in `app`, runs `outside` while it waits, and then lets it run `inside`.
fn run_after(runner: &JailRunner, outside: &str, inside: &str) -> CommandOutput {
    let policy = runner.testbed.dir.path("egret.json5");
    let wait = |name| format!("until test -e .git/{name}; do sleep 0.05; done");
    runner.sh(&format!(
        "{GIT_SETUP}\ncd ~/app; egret run -c {} --agent a -- sh -c 'touch .git/started; {}; {inside}' &
        {}; {outside}; touch .git/done; wait",
        policy.display(),
        wait("done"),
        wait("started"),
    ))
}

#[test]
fn a_worktree_that_is_added_during_a_run_is_neither_pruned_nor_redirected() {
    let runner = runner_with_read_only_git();
    let outside = "git worktree remove ../tree; git worktree prune; git worktree add -q ../new; (cd ../new; touch staged; git add staged)";
    let inside = "git worktree prune; echo /tmp > .git/worktrees/new/commondir; echo tried";
    assert_eq!(run_after(&runner, outside, inside).stdout, "tried\n");
    assert_eq!(runner.sh("git -C ~/new status --short").succeeded().stdout, "A  staged\n");
    assert_eq!(runner.sh("ls -A ~/app/.git/worktrees").stdout, "new\n");
}

#[test]
fn a_worktree_that_went_with_a_jails_tmp_can_be_pruned() {
    let runner = runner_with(json!({}));
    run_in(&runner, "app", "git worktree add /tmp/egret-gone -b own").succeeded();
    run_in(&runner, "app", "git worktree prune && git checkout own").succeeded();
}

#[test]
fn the_host_writes_no_configuration_that_an_agent_could_hold_open() {
    let runner = runner_with_read_only_git();
    let run = run_after(&runner, "git config user.name N", "echo x >> .git/config.lock");
    assert_contains(&run.stderr, "could not lock config file");
    assert_contains(&run.stderr, "Read-only file system");
    runner.sh("git -C ~/app config user.name N").succeeded();
}

#[test]
fn a_folder_that_an_agent_closed_to_the_search_stops_the_next_launch() {
    let filesystem =
        json!({ "workspace": "write", "hidden": ["**/.env"], "readOnly": [".git/hooks"] });
    let runner = runner_with(filesystem);
    for (mode, folder) in [(311, "src"), (600, "src"), (311, ".git/modules")] {
        run_in(&runner, "app", &format!("chmod {mode} {folder}")).succeeded();
        run_in(&runner, "app", "true").failed(125, &format!("app/{folder} for files to protect"));
        runner.sh(&format!("chmod 755 ~/app/{folder}")).succeeded();
    }
}

#[test]
fn what_an_agent_plants_on_path_does_not_reach_a_launch_elsewhere() {
    let runner = runner_with(json!({ "workspace": "write" }));
    runner.write_in_home("private/notes", "secret");
    let policy = runner.testbed.dir.path("egret.json5");
    let run = |folder: &str, script: &str| {
        runner.sh(&format!(
            "mkdir -p ~/app/venv/bin; cd ~/{folder}; PATH=~/app/venv/bin:$PATH egret run -c {} --agent a -- sh -c '{script}'",
            policy.display()
        ))
    };
    let plant = r##"ln -s ~/private venv/share; printf "#!/bin/sh\ntouch ~/ran" > venv/bin/bwrap; chmod +x venv/bin/bwrap"##;
    assert_contains(&run("app", plant).succeeded().stderr, "venv/bin, which is on your PATH");
    assert_contains(&run("lib", "cat ~/private/notes").stderr, "No such file");
    assert!(!runner.home.path().join("ran").exists());
}

#[test]
fn a_planted_policy_cannot_take_the_suspension_of_the_users_agent() {
    let runner = runner_with(json!({}));
    for file in [".config/egret/egret.json5", "app/egret.json5"] {
        runner.write_in_home(file, "{ version: 2, agents: { a: {} } }");
    }
    for command in ["suspend", "resume", "exposure"] {
        let refused = runner.sh(&format!("cd ~/app; egret agent {command} a"));
        assert_contains(&refused.stderr, "two policies define");
        assert_ne!(refused.code, 0);
    }
}
