//! The global flags, and the policy and state that they locate.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{anyhow, ensure};
use clap::{ArgAction, Args};

use crate::config::{AuditSettings, LoadError, Policy, PolicyPaths};
use crate::config::{StatePaths, default_state_folder, user_policy_file};
use crate::control::{CommandExport, Operator};
use crate::store::{Replica, Store};
use crate::sys::files::WatchedFiles;
use crate::sys::text::notice;

const DEFAULT_POLICY: &str = "egret.json5";

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Context {
    /// The policy file [default: egret.json5 if it exists, else ~/.config/egret/egret.json5]
    #[arg(short, long, global = true, env = "EGRET_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The deployment floor [default: deploy.config.json beside the policy]
    #[arg(long, global = true, env = "EGRET_DEPLOY", value_name = "FILE")]
    deploy: Option<PathBuf>,
    /// The folder for the store and the audit log [default: .egret beside the policy]
    #[arg(long, global = true, env = "EGRET_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print debug diagnostics, or trace diagnostics if repeated. EGRET_LOG sets levels by module, as in egret::proxy=debug,h2=trace
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// The user's own policy, if that is the one in use. The choice is made once.
    #[arg(skip)]
    user_policy: OnceLock<Option<PathBuf>>,
    /// Kept here, so that the command waits for the collector only when it has done all else.
    #[arg(skip)]
    export: OnceLock<Arc<CommandExport>>,
}

impl Context {
    pub(super) fn policy_file(&self) -> &Path {
        self.user_policy().unwrap_or(self.named_or_local_policy())
    }

    pub(super) fn named_or_local_policy(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(DEFAULT_POLICY))
    }

    fn user_policy(&self) -> Option<&Path> {
        let find = || {
            let own = user_policy_file().filter(|own| self.config.is_none() && own.exists())?;
            let local = Path::new(DEFAULT_POLICY);
            let is_same = || local.canonicalize().ok() == own.canonicalize().ok();
            (local.symlink_metadata().is_err() || is_same()).then_some(own)
        };
        self.user_policy.get_or_init(find).as_deref()
    }

    /// The user's own policy, if one in the current folder is used in its place.
    fn shadowed_user_policy(&self) -> Option<PathBuf> {
        user_policy_file().filter(|own| self.policy_paths().was_found && own.exists())
    }

    /// A policy in the current folder may be a stranger's, so it must not stand in for the user's agent.
    pub(super) fn check_one_policy_defines(
        &self,
        agent: &str,
        found: Option<&Policy>,
    ) -> anyhow::Result<()> {
        let Some(own) = self.shadowed_user_policy() else { return Ok(()) };
        let choose = format!("choose between ./{DEFAULT_POLICY} and {} with -c", own.display());
        let policy = PolicyPaths::new(own, None).load(&mut WatchedFiles::default());
        let policy = policy.map_err(|_| {
            anyhow!("your own policy does not load, and may define {agent:?}: {choose}")
        })?;
        ensure!(
            !policy.layers.agents.contains_key(agent),
            "{} {agent:?}: {choose}",
            if found.is_some_and(|found| found.layers.agents.contains_key(agent)) {
                "two policies define"
            } else {
                "only your own policy defines"
            }
        );
        Ok(())
    }

    pub(super) fn has_explicit_policy(&self) -> bool {
        self.config.is_some()
    }

    pub(super) fn policy_paths(&self) -> PolicyPaths {
        let mut paths = PolicyPaths::new(self.policy_file().to_owned(), self.deploy.clone());
        paths.was_found = !self.has_explicit_policy() && self.user_policy().is_none();
        paths
    }

    pub(super) fn policy(&self) -> Result<Policy, LoadError> {
        self.policy_paths().load(&mut WatchedFiles::default())
    }

    /// The policy, unless it could be standing in for the one that has the user's `agent`.
    pub(super) fn policy_for(&self, agent: &str) -> anyhow::Result<Policy> {
        let policy = self.policy()?;
        self.check_one_policy_defines(agent, Some(&policy))?;
        Ok(policy)
    }

    pub(super) fn paths(&self, policy: Option<&Policy>) -> StatePaths {
        StatePaths::new(self.state_folder(), policy.map(|policy| &policy.settings))
    }

    pub(super) fn state(&self, policy: &Policy) -> Operator {
        self.operator_or_default(Some(policy))
    }

    /// With no policy, the default paths and audit settings apply.
    pub(super) fn operator_or_default(&self, policy: Option<&Policy>) -> Operator {
        let audit = policy.map_or_else(AuditSettings::default, |p| p.settings.audit.clone());
        let start_export = || Arc::new(CommandExport::new(self.policy_paths()));
        let export =
            audit.export.as_ref().map(|_| Arc::clone(self.export.get_or_init(start_export)));
        Operator { export, ..Operator::new(self.paths(policy), audit) }
    }

    /// For commands that only read state or remove rights. A revocation must work even if the
    /// policy is invalid or now names a different store, so these commands use the running proxy's
    /// store.
    pub(super) fn operator_with_fallback(&self) -> Result<(Operator, Option<Policy>), LoadError> {
        let in_use = self.paths(None).in_use().filter(|paths| paths.store.exists());
        let file = self.policy_file().display();
        if let Some(own) = self.shadowed_user_policy() {
            notice(format_args!(
                "warning: using ./{file}, and not {}: choose with -c",
                own.display()
            ));
        }
        match self.policy() {
            Ok(policy) => {
                let mut operator = self.state(&policy);
                if let Some(paths) =
                    in_use.filter(|paths| !paths.store.is_same(&operator.paths.store))
                {
                    match is_served(&paths) {
                        Ok(true) => {
                            notice(format_args!(
                                "warning: using {}, which a running proxy still uses: the store.url in {file} needs a restart",
                                paths.store
                            ));
                            operator.paths = paths;
                        }
                        Ok(false) => {}
                        Err(error) => notice(format_args!(
                            "warning: a running proxy may still use the previous store: {error:#}"
                        )),
                    }
                }
                Ok((operator, Some(policy)))
            }
            Err(error) => {
                let paths = in_use
                    .or(Some(self.paths(None)).filter(|paths| paths.store.exists()))
                    .ok_or(error)?;
                notice(format_args!(
                    "warning: {file} does not load, so no name is checked: using {}",
                    paths.store
                ));
                Ok((Operator::new(paths, AuditSettings::default()), None))
            }
        }
    }

    pub(super) fn state_folder(&self) -> PathBuf {
        self.state_dir.clone().unwrap_or_else(|| default_state_folder(self.policy_file()))
    }

    /// Makes the user's own policy the one in use, unless one was named. It need not exist.
    pub(super) fn prefer_user_policy(&self) -> anyhow::Result<()> {
        if !self.has_explicit_policy() {
            let own =
                user_policy_file().ok_or(anyhow!("HOME is not set: name a policy with -c"))?;
            self.user_policy.get_or_init(|| Some(own));
        }
        Ok(())
    }
}

fn is_served(paths: &StatePaths) -> anyhow::Result<bool> {
    let running =
        Store::open_if_present(&paths.store)?.map(|store| store.replicas()).transpose()?;
    Ok(running.iter().flatten().any(Replica::is_proxy))
}
