//! What `egret init` needs to know of the user's OpenClaw. Loading a policy reads none of this.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::agents::{DEFAULT_AGENT, INVALID_ID, agent_list, with_invalid_ids};
use super::files::{self, expand_home};
use super::plugins::Plugins;
use super::providers::Providers;
use super::tree::{EnvLookup, Item};
use crate::config::syntax::diagnostic::{Diagnostic, LoadError};
use crate::sys::files::WatchedFiles;

const DEFAULT_PORT: u16 = 18789;

pub(crate) struct OpenClawInstallation {
    pub config_file: PathBuf,
    pub state_folder: PathBuf,
    /// The configuration file and its includes.
    pub files: Vec<PathBuf>,
    /// Each agent, and the folder that the file sets for its workspace.
    pub agents: BTreeMap<String, Option<PathBuf>>,
    pub providers: Providers,
    pub port: u16,
    pub has_channels: bool,
    /// Whether Egret's plugin is enabled, and its `web_fetch` replaces OpenClaw's.
    pub has_plugin: bool,
}

impl OpenClawInstallation {
    /// Looks where OpenClaw would, given this process's environment.
    pub(crate) fn find() -> anyhow::Result<Self> {
        let env = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let path = |name| env(name).map(|path| expand_home(path.trim(), &env));
        let in_home = || Some(path("OPENCLAW_HOME").or(path("HOME"))?.join(".openclaw"));
        let state = path("OPENCLAW_STATE_DIR").or_else(in_home).context("HOME is not set")?;
        let file = path("OPENCLAW_CONFIG_PATH").unwrap_or_else(|| state.join("openclaw.json"));
        anyhow::ensure!(
            file.exists(),
            "{} does not exist: run `openclaw onboard`, or set OPENCLAW_CONFIG_PATH",
            file.display()
        );
        let (file, state) = (std::path::absolute(file)?, std::path::absolute(state)?);
        Ok(Self::read(file, state, &env).map_err(LoadError::from)?)
    }

    fn read(
        config_file: PathBuf,
        state_folder: PathBuf,
        env: EnvLookup<'_>,
    ) -> Result<Self, Diagnostic> {
        let (root, files) = files::read(&config_file, &mut WatchedFiles::default(), env)?;
        let (_, entries) = agent_list(&root, env)?;
        if let Some(entry) = with_invalid_ids(&entries).first() {
            return Err(entry.error(INVALID_ID));
        }

        let workspace = |owner: Option<&Item>| {
            let text = owner.map(|owner| owner.at("workspace")).transpose()?.flatten();
            text.map(|text| Ok(expand_home(text.text(env)?.trim(), env))).transpose()
        };
        let defaults = root.at("agents.defaults")?;
        let mut agents = BTreeMap::new();
        let listed = entries.iter().map(|(id, entry)| (id.clone(), Some(*entry)));
        for (name, entry) in listed.chain(entries.is_empty().then(|| (DEFAULT_AGENT.into(), None)))
        {
            let folder = workspace(entry)?.or(workspace(defaults)?);
            agents.insert(name, folder.filter(|folder| Path::is_absolute(folder)));
        }

        let owners = Vec::from_iter(entries.iter().map(|&(_, entry)| entry));
        let with_defaults = Vec::from_iter(owners.iter().copied().chain(defaults));
        let providers = Providers::read(&root, &with_defaults, env)?;

        let port = root.at("gateway.port")?.map(Item::port).transpose()?;
        Ok(Self {
            port: port.unwrap_or(DEFAULT_PORT),
            has_channels: root.at("channels")?.is_some(),
            has_plugin: Plugins::read(&root, &owners, env)?.egret
                && root.flag_at("tools.web.fetch.enabled")? == Some(false),
            config_file,
            state_folder,
            files,
            agents,
            providers,
        })
    }
}
