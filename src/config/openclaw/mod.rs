//! Reads the agents and their tools from OpenClaw's configuration.
//!
//! [`files`] merges that file and its includes into one [`tree`], and [`tools`] applies OpenClaw's
//! precedence rules. The files contain API keys, so error messages never quote a value.

mod files;
mod plugins;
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
use plugins::Plugins;
use tree::{Item, Variables};

/// The id of the only agent when the file lists none.
const DEFAULT_AGENT: &str = "main";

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum AgentListKey {
    /// `agents.entries.<id>`
    #[default]
    Entries,
    /// `agents.list[]`
    List,
}

impl OpenClaw {
    pub(super) fn read(path: &Path, watched: &mut WatchedFiles) -> Result<Self, Diagnostic> {
        Self::read_with(path, watched, &|name| std::env::var(name).ok())
    }

    fn read_with(
        path: &Path,
        watched: &mut WatchedFiles,
        env: Variables<'_>,
    ) -> Result<Self, Diagnostic> {
        let (root, files) = files::read(path, watched, env)?;
        let (spelling, agent_list) = agent_list(&root, env)?;
        let entries: Vec<_> = agent_list.iter().map(|&(_, entry)| entry).collect();
        let plugins = Plugins::read(&root, &entries, env)?;
        let mut agents = BTreeMap::new();
        for (id, entry) in agent_list {
            let id = id.trim().to_lowercase();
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
            warnings: warnings::check(&root)?,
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

type AgentList<'a> = Vec<(String, &'a Item)>;

/// As in OpenClaw, `agents.list` is ignored if `agents.entries` is present.
fn agent_list<'a>(
    root: &'a Item,
    env: Variables<'_>,
) -> Result<(AgentListKey, AgentList<'a>), Diagnostic> {
    if let Some(entries) = root.at("agents.entries")? {
        let entries = entries.fields()?.iter().map(|(id, entry)| (id.clone(), entry));
        return Ok((AgentListKey::Entries, entries.collect()));
    }
    let Some(list) = root.at("agents.list")? else { return Ok(Default::default()) };
    let named = |entry: &'a Item| {
        let id = entry.at("id")?.ok_or_else(|| entry.error("this agent has no id"))?;
        Ok((id.text(env)?, entry))
    };
    Ok((AgentListKey::List, list.items()?.iter().map(named).collect::<Result<_, _>>()?))
}

#[cfg(test)]
mod tests;
