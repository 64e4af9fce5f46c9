//! What to run, in which folder and under which confinement, and the checks that may forbid the
//! launch.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;

use super::command::{BOTH_FORMS, CommandLine};
use super::folders::Folders;
use super::{EgretFiles, RemoteProxy, Sharing, TrustConfig};
use crate::config::Policy;
use crate::policy::{Rights, RunLimits, SandboxLevel};
use crate::sys::program::{is_same_program, locate};
use crate::sys::resolved_path::ResolvedPath;
use crate::sys::text::notice;

/// What the operator asked for, from which a [`Plan`] is built.
pub(crate) struct PlanInputs<'a> {
    pub command: CommandLine,
    pub persistent_home: Option<PathBuf>,
    pub sharing: Sharing,
    /// `None` if the credential belongs to a remote proxy and no local policy describes it.
    pub rights: Option<Rights>,
    pub policy: Option<Arc<Policy>>,
    pub files: EgretFiles,
    pub confinement: Confinement,
    pub remote: Option<&'a RemoteProxy>,
    pub trust: Option<TrustConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub(crate) enum Confinement {
    #[strum(serialize = "jail")]
    Jail,
    /// The sandbox level is `none`.
    #[strum(serialize = "variables")]
    None,
    /// The operator passed `--no-jail`.
    #[strum(serialize = "no-jail")]
    NoJail,
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a jail reads some fields"))]
pub(crate) struct Plan {
    pub command: Vec<OsString>,
    /// The end of `command`, if that was appended to `run.command`.
    pub task: Vec<OsString>,
    /// `None` if the program was not found.
    pub program: Option<PathBuf>,
    pub folders: Folders,
    pub readable: Vec<PathBuf>,
    /// The folder that is kept as the command's home.
    pub persistent_home: Option<PathBuf>,
    pub sharing: Sharing,
    pub(super) limits: RunLimits,
    pub confinement: Confinement,
    pub checks: Vec<LaunchCheck>,
    pub(super) files: EgretFiles,
    pub(super) environment: super::Environment,
    /// `None` if none of the command's TLS is intercepted.
    pub(super) trust: Option<TrustConfig>,
}

#[derive(Serialize)]
pub(crate) struct LaunchCheck {
    pub check: &'static str,
    pub passed: bool,
    pub detail: String,
}

impl Plan {
    pub(crate) fn new(inputs: PlanInputs<'_>) -> anyhow::Result<Self> {
        let PlanInputs {
            command,
            persistent_home,
            sharing,
            rights,
            policy,
            mut files,
            confinement,
            remote,
            trust,
        } = inputs;
        let CommandLine { argv: command, task, may_be_task } = command;
        let name = command.first().context("name the command to run")?;
        let effective = rights.as_ref().map(|rights| &*rights.effective);
        let current_dir = std::env::current_dir().context("cannot find the current folder")?;
        let mut folders = Folders::find(effective, &current_dir, confinement == Confinement::Jail)?;
        if remote
            .zip(effective)
            .is_some_and(|(remote, effective)| !remote.policy.matches_local(effective))
        {
            notice(
                "warning: nothing is writable, as the policy here gives other tools than the proxy's does",
            );
            folders.writable.clear();
        }
        let workdir = &folders.workdir;
        let program = locate(name, workdir);

        let policy_folder = files.policy.parent().unwrap_or(Path::new(""));
        let mut checks = Vec::new();
        let mut check =
            |check, passed, detail: String| checks.push(LaunchCheck { check, passed, detail });
        let found = program.as_ref().map(|program| program.display().to_string());
        let hint = if may_be_task { format!(". {BOTH_FORMS}") } else { String::new() };
        check(
            "program",
            program.is_some(),
            found.unwrap_or_else(|| format!("{name:?} is not found, or not executable{hint}")),
        );
        if let Some(rights) = &rights {
            check(
                "agent",
                !rights.suspended,
                if rights.suspended { "the agent is suspended" } else { "active" }.into(),
            );
            if let Some(tool) = rights.tool {
                let is_enabled = rights.effective.has_tool(tool);
                check(
                    "tool",
                    is_enabled,
                    format!("{tool} is {} tools.allowed", if is_enabled { "in" } else { "not in" }),
                );
            }
            let verdict = rights
                .check_command_list(|entry| is_same_program(entry, policy_folder, name, workdir));
            let detail = match verdict.rule {
                Some(rule) => format!("matches {rule:?} in exec.allowedCommands"),
                None if verdict.allowed => "exec.allowedCommands is not set".to_owned(),
                None => format!("{name:?} is not in exec.allowedCommands ({})", verdict.reason),
            };
            check("command", verdict.allowed, detail);
        }
        if let Some(listed) = remote.and_then(|remote| remote.policy.commands.as_ref()) {
            let is_listed =
                listed.iter().any(|entry| is_same_program(entry, policy_folder, name, workdir));
            check(
                "command",
                is_listed,
                format!(
                    "{name:?} is {} the credential's exec.allowedCommands",
                    if is_listed { "in" } else { "not in" }
                ),
            );
        }
        if confinement == Confinement::NoJail {
            let is_allowed = policy
                .as_ref()
                .is_none_or(|policy| policy.layers.definitions.floor.sandbox == SandboxLevel::None);
            let detail = if is_allowed {
                "the deployment allows --no-jail"
            } else {
                "the deployment's forceSandbox forbids --no-jail"
            };
            check("no-jail", is_allowed, detail.into());
        }
        let mut environment =
            super::Environment::inherit(policy.as_deref(), remote.map(|remote| &*remote.secret));
        if let Some(effective) = effective {
            environment.apply(
                &effective.run,
                sharing.sockets.iter().filter_map(|(_, variable)| variable.as_deref()),
            );
        }
        let placeholders = match remote {
            Some(remote) => remote.policy.placeholders.clone(),
            None => rights
                .iter()
                .flat_map(Rights::secrets)
                .flat_map(|secret| secret.placeholders())
                .chain(rights.iter().flat_map(Rights::service_placeholders))
                .collect(),
        };
        // The secret from the highest layer comes first, and its placeholder must stand.
        placeholders
            .iter()
            .rev()
            .for_each(|(name, placeholder)| environment.set_var(name, placeholder));
        let readable: Vec<_> = effective
            .into_iter()
            .flat_map(|effective| effective.readable.items().cloned())
            .collect();
        // OpenClaw's files contain API keys, so they are hidden. To run OpenClaw itself in a jail,
        // the policy lists each file in `filesystem.readable`.
        let readable_targets: Vec<_> =
            readable.iter().map(|path| ResolvedPath::resolve(path).real_path).collect();
        let openclaw_files = policy.iter().flat_map(|policy| &policy.layers.openclaw.files);
        files.secret.extend(
            openclaw_files
                .filter(|file| !readable_targets.contains(&ResolvedPath::resolve(file).real_path))
                .cloned(),
        );
        if let Some(openclaw) = policy.as_ref().map(|policy| &policy.layers.openclaw)
            && openclaw.has_proxy_url
            && confinement == Confinement::Jail
            && openclaw.files.iter().any(|file| !files.secret.contains(file))
        {
            notice(
                "warning: OpenClaw's file sets proxy.proxyUrl, which cannot be reached from a jail: \
                 move that URL to OPENCLAW_PROXY_URL in OpenClaw's .env file",
            );
        }
        Ok(Self {
            command,
            task,
            program,
            folders,
            readable,
            persistent_home,
            sharing,
            limits: effective.map(|effective| effective.run.limits.value).unwrap_or_default(),
            confinement,
            checks,
            files,
            environment,
            trust,
        })
    }

    /// Removes each inherited variable that holds one of `secrets`.
    pub(crate) fn hide(&mut self, secrets: &[String]) {
        self.environment.remove_secrets(secrets);
    }

    /// The message of the first check that failed.
    pub(crate) fn first_failure(&self) -> Option<String> {
        self.checks
            .iter()
            .find(|check| !check.passed)
            .map(|failed| format!("{}: {}", failed.check, failed.detail))
    }

    pub(super) fn program(&self) -> anyhow::Result<&Path> {
        self.program.as_deref().context("the program was not found")
    }

    /// The environment that the command would get, with a placeholder instead of the token.
    pub(crate) fn preview(&self) -> anyhow::Result<super::Environment> {
        match self.confinement {
            Confinement::Jail => super::jail::preview(self),
            Confinement::None | Confinement::NoJail => {
                let environment = self.environment.clone().redact_java_options();
                self.configure_environment(
                    environment,
                    "http://AGENT:TOKEN@127.0.0.1:PORT",
                    "TMP".as_ref(),
                )
            }
        }
    }

    /// Points `environment` at the proxy and, if TLS is intercepted, at the trust files in
    /// `folder`.
    pub(super) fn configure_environment(
        &self,
        environment: super::Environment,
        proxy_url: &str,
        folder: &Path,
    ) -> anyhow::Result<super::Environment> {
        let mut environment = environment.with_proxy(proxy_url);
        if self.trust.is_some() {
            super::trust::set_variables(&mut environment, folder);
        }
        environment.check_requested()?;
        Ok(environment)
    }
}
