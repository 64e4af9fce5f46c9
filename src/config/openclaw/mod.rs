//! Reads the agents and their tools from OpenClaw's configuration.
//!
//! [`files`] merges that file and its includes into one [`tree`], and [`tools`] applies OpenClaw's
//! precedence rules. The files contain API keys, so error messages never quote a value.

mod agents;
mod files;
mod installation;
mod plugins;
mod providers;
mod tools;
mod tree;
mod warnings;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::syntax::diagnostic::Diagnostic;
use crate::config::syntax::label::check_label;
use crate::policy::Tool;
use crate::sys::files::WatchedFiles;
pub(crate) use agents::AgentListKey;
use agents::{DEFAULT_AGENT, INVALID_ID, agent_list, with_invalid_ids};
pub(crate) use installation::OpenClawInstallation;
use plugins::Plugins;
pub(crate) use providers::ProviderServer;
use tree::EnvLookup;

/// OpenClaw's agents. Empty if the policy does not set `openclaw`.
#[derive(Debug, Default)]
pub(crate) struct OpenClaw {
    pub agents: BTreeMap<String, Arc<[Tool]>>,
    pub spelling: AgentListKey,
    /// The configuration file and every file that it includes.
    pub files: Vec<PathBuf>,
    /// The agents that Egret's plugin lets run commands outside OpenClaw's sandbox.
    pub host_commands: Vec<String>,
    /// Whether the file sets `proxy.proxyUrl`, which wins over OpenClaw's environment.
    pub has_proxy_url: bool,
    pub warnings: Vec<Diagnostic>,
}

impl OpenClaw {
    pub(super) fn read(path: &Path, watched: &mut WatchedFiles) -> Result<Self, Diagnostic> {
        Self::read_with(path, watched, &|name| std::env::var(name).ok())
    }

    fn read_with(
        path: &Path,
        watched: &mut WatchedFiles,
        env: EnvLookup<'_>,
    ) -> Result<Self, Diagnostic> {
        let (root, files) = files::read(path, watched, env)?;
        let (spelling, agent_list) = agent_list(&root, env)?;
        let entries: Vec<_> = agent_list.iter().map(|&(_, entry)| entry).collect();
        let plugins = Plugins::read(&root, &entries, env)?;
        let mut warnings = warnings::check(&root)?;
        warnings
            .extend(with_invalid_ids(&agent_list).iter().map(|entry| entry.warning(INVALID_ID)));
        let mut agents = BTreeMap::new();
        for (id, entry) in agent_list {
            if check_label(&id).is_err() {
                return Err(
                    entry.error("an id is 1 to 256 bytes, with no ':' or control character")
                );
            }
            if agents.insert(id, tools::agent_tools(&root, Some(entry), &plugins, env)?).is_some() {
                return Err(entry.error("another agent has this id (ids ignore case)"));
            }
        }
        if agents.is_empty() {
            agents
                .insert(DEFAULT_AGENT.to_owned(), tools::agent_tools(&root, None, &plugins, env)?);
        }
        Ok(Self {
            agents,
            spelling,
            files,
            host_commands: plugins.host_commands,
            has_proxy_url: root.at("proxy.proxyUrl")?.is_some()
                && root.flag_at("proxy.enabled")?.unwrap_or(true),
            warnings,
        })
    }

    /// Appends only the agents and their tools, so that other keys do not affect the policy's
    /// digest.
    pub(super) fn fingerprint(&self, out: &mut String) {
        for (id, tools) in &self.agents {
            let _ = write!(out, "{id}:");
            tools.iter().for_each(|&tool| out.extend([tool.into(), ","]));
            out.push('\n');
        }
    }
}

#[cfg(test)]
mod tests;
