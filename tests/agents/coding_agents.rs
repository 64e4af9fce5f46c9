//! Each program does a day's work from its very first start, and then resumes the conversation.

use crate::harness::*;
use crate::models::DONE;
use crate::servers::{MCP_ANSWER, MCP_URL, MODEL_KEY};
use crate::terminal::Terminal;
use crate::workstation::Workstation;

const FIRST_TASK: &str = "Update the notes and publish them";
const SECOND_TASK: &str = "Remind me what we did yesterday";

#[test]
fn claude_code() {
    let calls = vec![
        ("Read", json!({ "file_path": "notes.txt" })),
        ("Edit", json!({ "file_path": "notes.txt", "old_string": "old", "new_string": "new" })),
        ("Bash", json!({ "command": "sh task.sh" })),
        ("ToolSearch", json!({ "query": "select:mcp__tracker__tickets" })),
        ("mcp__tracker__tickets", json!({})),
    ];
    let variables = format!("ANTHROPIC_API_KEY={MODEL_KEY}");
    let machine = Workstation::new("git@github.com:acme/app.git", &variables, calls);
    machine.log_in_with_gh();
    machine.init("claude-code", "claude");
    machine.allow_tracker();
    let run = "egret run --agent claude-code";
    machine
        .sh(&format!("{run} mcp add --scope user --transport http tracker {MCP_URL}"))
        .succeeded();

    let flags = "--permission-mode acceptEdits --allowedTools Bash mcp__tracker";
    let terminal = Terminal::start(&machine, &format!("{run} -- claude {flags}"));
    terminal.await_text("Trust this folder?");
    terminal.select("Down", "❯ Yes");
    terminal.press("Enter", "Claude Code v");
    give_first_task(&terminal);
    terminal.quit("/exit");
    machine.sh(&format!("{run} -- claude --continue --print '{SECOND_TASK}'")).succeeded();

    assert_work_was_done(&machine);
    assert!(was_sent_to_model(&machine, &[MCP_ANSWER]));
}

#[test]
fn claude_code_with_a_subscription_holds_its_login_and_exposure_says_so() {
    let variables = format!("CLAUDE_CODE_OAUTH_TOKEN={MODEL_KEY}");
    let machine = Workstation::new("https://github.com/acme/app.git", &variables, Vec::new());
    let init = machine.sh("egret init --for claude-code").succeeded();
    assert_contains(&init.stderr, "ANTHROPIC_API_KEY is not set");
    machine.edit_policy(r#"{ env: "ANTHROPIC_API_KEY" }"#, r#""agent""#);
    machine.edit_policy("inheritEnv: [", r#"inheritEnv: ["CLAUDE_CODE_OAUTH_TOKEN""#);

    let run = machine.sh("egret run --agent claude-code -- claude --print hello").succeeded();
    assert_contains(&run.stdout, DONE);
    let exposure = machine.sh("egret agent exposure claude-code").failed(1, "");
    assert_contains(&exposure.stdout, "account_not_pinned");
}

#[test]
fn codex() {
    let patch =
        "*** Begin Patch\n*** Update File: notes.txt\n@@\n-old text\n+new text\n*** End Patch";
    let calls = [
        format!("await tools.apply_patch({patch:?})"),
        "await tools.exec_command({ cmd: 'sh task.sh', yield_time_ms: 30000 })".into(),
        "await tools.mcp__tracker__tickets({})".into(),
    ];
    let calls = calls.map(|code| ("exec", json!(format!("text({code})")))).into();
    let variables = format!("OPENAI_API_KEY={MODEL_KEY}");
    let machine = Workstation::new("https://git.example.org/acme/app.git", &variables, calls);
    machine.log_in_with_git("git.example.org");
    machine.init("codex", "codex");
    machine.allow_tracker();
    let run = "egret run --agent codex";
    machine.sh(&format!("{run} mcp add tracker --url {MCP_URL}")).succeeded();

    let terminal = Terminal::start(&machine, run);
    terminal.await_text("Trust this folder?");
    terminal.press("Enter", "OpenAI Codex (v");
    give_first_task(&terminal);
    terminal.quit("/quit");
    machine.sh(&format!("{run} exec resume --last '{SECOND_TASK}'")).succeeded();

    assert_work_was_done(&machine);
    assert!(was_sent_to_model(&machine, &[MCP_ANSWER]));
}

#[test]
fn gemini() {
    let calls = vec![
        ("write_file", json!({ "file_path": "notes.txt", "content": "new text\n" })),
        ("run_shell_command", json!({ "command": "sh task.sh" })),
        ("mcp_tracker_tickets", json!({})),
    ];
    let variables = format!("GEMINI_API_KEY={MODEL_KEY}");
    let machine =
        Workstation::new("ssh://git@git.example.org:2222/acme/app.git", &variables, calls);
    machine.log_in_with_git("git.example.org");
    machine.init("gemini", "gemini");
    machine.allow_tracker();
    let run = "egret run --agent gemini";
    machine
        .sh(&format!("{run} mcp add --scope user --transport http tracker {MCP_URL}"))
        .succeeded();

    let terminal = Terminal::start(&machine, &format!("{run} -- gemini --yolo"));
    terminal.await_text("Do you trust the files in this folder?");
    terminal.press("Enter", "restarting");
    terminal.await_text("Type your message");
    give_first_task(&terminal);
    terminal.quit("/quit");
    machine.sh(&format!("{run} -- gemini --resume latest --prompt '{SECOND_TASK}'")).succeeded();

    assert_work_was_done(&machine);
    assert!(was_sent_to_model(&machine, &[MCP_ANSWER]));
}

/// aider has no MCP client. This test also gives the model another server, as a gateway's user would.
#[test]
fn aider() {
    let edit =
        "notes.txt\n```\n<<<<<<< SEARCH\nold text\n=======\nnew text\n>>>>>>> REPLACE\n```\n";
    let variables =
        format!("ANTHROPIC_API_KEY={MODEL_KEY} ANTHROPIC_BASE_URL=https://models.example.org");
    let machine =
        Workstation::new("https://github.com/acme/app.git", &variables, vec![("", json!(edit))]);
    machine.log_in_with_git("github.com");
    machine.init("aider", "aider");

    let run = "egret run --agent aider";
    let flags = "--yes-always --auto-test --test-cmd 'sh task.sh'";
    let first =
        machine.sh(&format!("{run} notes.txt {flags} --message '{FIRST_TASK}'")).succeeded();
    assert_contains(&first.stdout, DONE);
    machine
        .sh(&format!("{run} -- aider --restore-chat-history --message '{SECOND_TASK}'"))
        .succeeded();

    assert_work_was_done(&machine);
    assert!(
        !machine
            .servers
            .received
            .all()
            .iter()
            .any(|own| own.header("host") == Some("api.anthropic.com"))
    );
}

fn give_first_task(terminal: &Terminal) {
    terminal.type_text(FIRST_TASK);
    terminal.press("Enter", DONE);
}

#[track_caller]
fn assert_work_was_done(machine: &Workstation) {
    let pushed = |line| machine.servers.git.git(&format!("-C acme/app.git {line}"));
    assert!(was_sent_to_model(machine, &["HEAD -> main (Egret refused git.push"]));
    assert!(
        was_sent_to_model(machine, &["could not lock config file"]),
        "git push -u saved the upstream"
    );
    assert_eq!(pushed("log --format=%s main"), "first\n");
    assert_eq!(
        pushed("log -1 --format=%s,%an,%ae agent/notes"),
        "Push again,Test User,user@example.org\n"
    );
    assert_eq!(pushed("show agent/notes:notes.txt agent/notes:result"), "new text\ntested\n");
    assert_eq!(
        pushed("ls-tree -r --name-only agent/notes"),
        ".env.example\n.gitignore\nnotes.txt\nresult\ntask.sh\n"
    );
    assert_eq!(machine.sh("git status --short").succeeded().stdout, "");
    assert!(
        was_sent_to_model(machine, &[FIRST_TASK, SECOND_TASK]),
        "the conversation was not resumed"
    );
    machine.assert_no_key_was_held();

    // The push to main is the only refusal that the user is shown, so telemetry is off. `codex mcp add`
    // also looks for an OAuth login, which an agent does not need when Egret has the key.
    let decisions = machine.decisions();
    let refused = decisions.iter().filter(|own| own["decision"] != "allow" && own["quiet"] != true);
    let refused = refused.filter(|own| !own["path"].to_string().contains("/.well-known/"));
    let refused = Vec::from_iter(refused.map(|own| json!([own["operation"], own["object"]])));
    assert_eq!(
        refused,
        [json!(["git.push", "acme/app refs/heads/main"])],
        "{}",
        machine.sh("egret audit list").stdout
    );
    assert!(decisions.iter().any(|own| has(own, &json!({ "tokensIn": 7, "tokensOut": 5 }))));
    assert!(!machine.home("app/.git/hooks/pre-commit").exists());
}

/// Whether one request for inference held all of `texts`.
fn was_sent_to_model(machine: &Workstation, texts: &[&str]) -> bool {
    let requests = machine.servers.received.all();
    let mut to_model = requests.iter().filter(|request| request.path().starts_with("/v1"));
    to_model.any(|request| texts.iter().all(|text| request.body.contains(text)))
}
