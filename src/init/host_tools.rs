//! Asks the user's git, gh and ssh about the user's own settings. Each runs in `/`, and never from a
//! folder that a jail can write.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::runtime::Runtime;

use super::remote::GitRemote;
use super::template::{list, quoted};
use crate::sys::host_command::HostCommand;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: usize = 64 << 10;

pub(super) struct HostTools {
    runtime: Runtime,
    writable: Vec<PathBuf>,
}

/// Where a git service gets its key.
pub(super) struct Login {
    /// The service's `key`, in JSON5.
    pub key: String,
    pub username: Option<String>,
}

impl HostTools {
    pub(super) fn new(writable: Vec<PathBuf>) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, writable })
    }

    pub(super) fn git_setting(&self, name: &str) -> Option<String> {
        self.output(&["git", "config", "--get", name])
    }

    pub(super) fn ssh_host(&self, alias: &str) -> Option<String> {
        value_after("hostname ", &self.output(&["ssh", "-G", alias])?)
    }

    /// The first source that gives a key for `remote` now. The key itself is not kept.
    pub(super) fn login(&self, remote: &GitRemote) -> Option<Login> {
        // With GH_ENTERPRISE_TOKEN set, gh would give that token for any other host that a remote named.
        if !remote.is_github() {
            return self.credential_helper(remote);
        }
        let from_gh = self.locate("gh").and_then(|gh| {
            let argv = [&*gh, "auth", "token", "--hostname", "github.com"];
            self.output(&argv).map(|_| Login { key: command_source(&argv), username: None })
        });
        from_gh.or_else(|| self.credential_helper(remote)).or_else(|| {
            let name =
                ["GH_TOKEN", "GITHUB_TOKEN"].into_iter().find(|name| variable(name).is_some())?;
            Some(Login { key: format!("{{ env: {} }}", quoted(name)), username: None })
        })
    }

    fn credential_helper(&self, remote: &GitRemote) -> Option<Login> {
        let git = self.locate("git")?.replace('\'', r"'\''");
        let fill =
            format!("echo url={} | GIT_TERMINAL_PROMPT=0 '{git}' credential fill", remote.origin);
        let answer = self.output(&["/bin/sh", "-c", &fill])?;
        let password = value_after("password=", &answer)?;
        // Some logins have the token as their user name, which must not be copied into the policy.
        if matches!(&*password, "" | "x-oauth-basic") {
            let script = format!("{fill} | command -p sed -n s/^username=//p");
            return Some(Login {
                key: command_source(&["/bin/sh", "-c", &script]),
                username: None,
            });
        }
        let script = format!("{fill} | command -p sed -n s/^password=//p");
        let username = value_after("username=", &answer).filter(|name| *name != password);
        Some(Login { key: command_source(&["/bin/sh", "-c", &script]), username })
    }

    /// The policy names each program by its path, because a later `PATH` may have a folder that an agent wrote.
    fn locate(&self, name: &str) -> Option<String> {
        let command = HostCommand::resolve(&[name.to_owned()], Path::new("/"), &self.writable);
        Some(command.ok()?.program().to_str()?.to_owned())
    }

    /// `None` if the program is missing, fails or prints nothing.
    fn output(&self, argv: &[&str]) -> Option<String> {
        let argv = Vec::from_iter(argv.iter().map(ToString::to_string));
        let command = HostCommand::resolve(&argv, Path::new("/"), &self.writable).ok()?;
        let output = self.runtime.block_on(command.output(TIMEOUT, MAX_OUTPUT)).ok()?;
        Some(String::from_utf8(output).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
    }
}

/// One of the user's variables, unless it is empty.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn command_source(argv: &[&str]) -> String {
    format!("{{ command: {} }}", list(argv))
}

fn value_after(prefix: &str, text: &str) -> Option<String> {
    text.lines().find_map(|line| line.strip_prefix(prefix)).map(str::to_owned)
}
