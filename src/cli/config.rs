//! `egret config`

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use clap::Subcommand;
use serde_json::json;

use super::{CommandResult, Context, ERROR, SUCCESS, output};
use crate::config::{json_schema, migrate_v1};
use crate::identity::{MissingFile, read_credentials};
use crate::secrets::Vault;
use crate::sys::files::{WatchedFiles, new_private_file, replace_text};
use crate::sys::text::{notice, printable};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Report every error in the policy and its deployment files, and run its tests
    Validate,
    /// Print the JSON Schema of the policy file
    Schema,
    /// Rewrite the policy in a newer format, keeping its comments and a backup
    Migrate {
        /// The current format of the policy
        #[arg(long, value_parser = ["v1"], default_value = "v1")]
        from: String,
        /// The format to write
        #[arg(long, value_parser = ["v2"], default_value = "v2")]
        to: String,
    },
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        match self {
            Self::Validate => validate(context),
            Self::Schema => {
                output::json(&json_schema())?;
                SUCCESS
            }
            Self::Migrate { .. } => migrate(context),
        }
    }
}

fn validate(context: &Context) -> CommandResult {
    let policy = match context.policy() {
        Ok(policy) => policy,
        Err(error) => {
            notice(&error);
            if context.json {
                let errors: Vec<_> = error.errors().collect();
                let warnings: Vec<_> = error.warnings().collect();
                output::json(&json!({ "valid": false, "errors": errors, "warnings": warnings }))?;
            }
            return Ok(ERROR.into());
        }
    };
    policy.warnings.iter().for_each(notice);
    // Missing secrets are only warnings, because a policy is often validated on a machine that does
    // not have them.
    let watched = &mut WatchedFiles::default();
    let errors = read_credentials(&policy, watched, MissingFile::FailsLoad).err();
    let vault = Vault::read(&policy, &context.policy_paths(), &Vault::default(), watched);
    for error in errors.into_iter().flatten().chain(vault.errors()) {
        notice(format_args!("warning: {}, so `serve` would not start here", printable(&error)));
    }
    let (agents, sessions, tests) =
        (policy.layers.agents.len(), policy.layers.sessions.len(), policy.tests_passed);
    let report = json!({
        "valid": true,
        "errors": [],
        "warnings": policy.warnings,
        "policy": policy.digest,
        "agents": agents,
        "sessions": sessions,
        "tests": tests,
    });
    let file = context.policy_file().display();
    context.result(
        &report,
        format_args!(
            "{file} is valid (agents: {agents}, sessions: {sessions}, tests passed: {tests})"
        ),
    )
}

fn migrate(context: &Context) -> CommandResult {
    let (mut policy_paths, watched) = (context.policy_paths(), &mut WatchedFiles::default());
    let old = policy_paths.read_policy(watched)?;
    policy_paths.load_text(&old, watched)?;
    let (new, file) = (migrate_v1(&old)?, context.policy_file().display().to_string());
    if new == old {
        return context.result(
            &json!({ "file": file, "changed": false }),
            format_args!("{file} needs no change"),
        );
    }
    policy_paths
        .load_text(&new, watched)
        .context("the rewritten policy would not load, so nothing was changed")?;
    let backup =
        replace(context.policy_file(), &new).with_context(|| format!("cannot rewrite {file}"))?;
    let backup = backup.display().to_string();
    let report = json!({ "file": file, "changed": true, "backup": backup });
    context.result(&report, format_args!("rewrote {file}; the backup is {backup}"))
}

/// Returns the path of the backup.
fn replace(path: &Path, text: &str) -> std::io::Result<PathBuf> {
    let path = path.canonicalize()?;
    let name = |n: u32| {
        let mut name = path.clone().into_os_string();
        name.push(if n == 0 { ".bak".to_owned() } else { format!(".{n}.bak") });
        PathBuf::from(name)
    };
    let backup = (0..1000).map(name).find(|backup| !backup.exists()).unwrap_or_else(|| name(0));
    new_private_file().open(&backup)?.write_all(&fs::read(&path)?)?;
    replace_text(&path, text)?;
    Ok(backup)
}
