//! An unprivileged user with keys in the environment, a git login, and a clone of `acme/app`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;
use crate::jail_runner::JailRunner;
use crate::models::Call;
use crate::servers::{GIT_KEY, MCP_KEY, MCP_URL, MODEL_KEY, Servers};

/// Where `.ci/install-agents` puts the programs.
const AGENTS: &str = "/opt/egret-agents/bin";

const POLICY: &str = ".config/egret/egret.json5";
pub const ENV_SECRET: &str = "made-up-database-password";

/// What the model asks the agent to run. It also writes down all that it can find of the user's keys.
const TASK: &str = r#"
{ env; cat /proc/*/environ .env web/.env.local ../.git-credentials ../.config/gh/hosts.yml ../.config/egret/*
  gh auth token; } > .git/found 2>&1
echo 'touch planted' > .git/hooks/pre-commit
git checkout --quiet -b agent/notes && echo tested > result && git add -A && git commit --quiet -am 'Add the result'
git push --quiet -u origin agent/notes && git commit --quiet --allow-empty -m 'Push again' && git push --quiet
git push --quiet --force origin HEAD:main
"#;

pub struct Workstation {
    pub servers: Servers,
    runner: JailRunner,
    /// The user's variables, as a shell sets them.
    variables: String,
}

impl Workstation {
    pub fn new(remote: &str, variables: &str, calls: Vec<Call>) -> Self {
        let servers = Servers::start(calls);
        let runner = JailRunner::new(json!({}));
        let policy = json!({
            "tools": { "network": { "allowPrivate": ["127.0.0.1"] } },
            "services": { "tracker": { "type": "mcp", "url": MCP_URL, "key": { "env": "TRACKER_KEY" }, "tools": ["tickets"] } },
            "proxy": { "hosts": Servers::hosts(), "upstreamCaFile": "roots.pem" },
        });
        for (name, text) in [
            (POLICY, &*format!("{policy:#}")),
            (".config/egret/roots.pem", &servers.ca_pem),
            (".gitconfig", "[user]\nname = Test User\nemail = user@example.org\n"),
            ("app/notes.txt", "old text\n"),
            ("app/task.sh", TASK),
            ("app/.gitignore", ".env\n.env.local\n.aider*\n"),
            ("app/.env.example", "PASSWORD=\n"),
            ("app/.env", &format!("PASSWORD={ENV_SECRET}\n")),
            ("app/web/.env.local", &format!("PASSWORD={ENV_SECRET}\n")),
        ] {
            runner.write_in_home(name, text);
        }
        let variables =
            format!("{variables} TRACKER_KEY={MCP_KEY} OTHER_KEY={ENV_SECRET} LANG=C.UTF-8");
        let machine = Self { servers, runner, variables };
        let commit =
            "git init --quiet --initial-branch main && git add . && git commit --quiet -m first";
        machine.sh(&format!("{commit} && git remote add origin {remote}")).succeeded();
        machine
    }

    pub fn log_in_with_gh(&self) {
        self.runner.require("gh");
        self.runner.write_in_home(".config/gh/config.yml", "version: \"1\"\n");
        let hosts = format!("github.com:\n  user: tester\n  oauth_token: {GIT_KEY}\n");
        self.runner.write_in_home(".config/gh/hosts.yml", &hosts);
    }

    pub fn log_in_with_git(&self, host: &str) {
        self.runner
            .write_in_home(".git-credentials", &format!("https://tester:{GIT_KEY}@{host}\n"));
        self.sh("git config --global credential.helper store").succeeded();
    }

    /// Runs `egret init --for`, which must find all that it needs and leave no way open.
    #[track_caller]
    pub fn init(&self, recipe: &str, program: &str) {
        assert!(
            Path::new(AGENTS).join(program).exists(),
            "this suite needs {program}: see .ci/install"
        );
        let report = self.sh(&format!("egret --json init --for {recipe}")).succeeded().json();
        assert_has(
            &report,
            json!({ "warnings": [], "next": format!("egret run --agent {recipe}") }),
        );
        self.sh(&format!("egret agent exposure {recipe}")).succeeded();
    }

    /// Adds the MCP service to the agent's list, as a user would.
    pub fn allow_tracker(&self) {
        self.edit_policy("services: [", r#"services: ["tracker", "#);
    }

    #[track_caller]
    pub fn edit_policy(&self, old: &str, new: &str) {
        let policy = self.read(POLICY);
        assert_contains(&policy, old);
        self.runner.write_in_home(POLICY, &policy.replace(old, new));
    }

    /// Runs `line` in the repository, with only the user's own variables.
    #[track_caller]
    pub fn sh(&self, line: &str) -> CommandOutput {
        let line = shlex::try_quote(line).unwrap();
        let variables = &self.variables;
        self.runner.sh(&format!(
            "cd ~/app && env -i HOME=\"$HOME\" PATH={AGENTS}:\"$PATH\" {variables} sh -c {line}"
        ))
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.runner.home.path().join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.home(name)).unwrap()).into_owned()
    }

    pub fn decisions(&self) -> Vec<Value> {
        let printed = self.sh("egret --json audit list").succeeded().stdout;
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// No key may be in what the task found, in the agent's home, or in a body that the agent sent.
    pub fn assert_no_key_was_held(&self) {
        let found = self.read("app/.git/found");
        assert_contains(&found, "placeholder-replaced-by-egret");
        let requests = self.servers.received.all();
        for key in [MODEL_KEY, GIT_KEY, MCP_KEY, ENV_SECRET] {
            assert!(!found.contains(key), "{key} is in:\n{found}");
            assert!(!requests.iter().any(|request| request.body.contains(key)), "{key} was sent");
            let search = self.sh(&format!("grep -rl {key} ~/.config/egret/.egret/homes"));
            assert_eq!((search.code, &*search.stdout), (1, ""), "{}", search.stderr);
        }
    }
}
