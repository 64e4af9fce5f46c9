//! Adds an entry for each of OpenClaw's agents, and sets the fields of the gateway's entry.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::Setup;
use crate::config::{OpenClawInstallation, ProviderServer};
use crate::init::policy_text::key;
use crate::init::recipes::{OPENCLAW, OPENCLAW_AGENT, OPENCLAW_FILES, OPENCLAW_VARIABLES};
use crate::init::template::{list, quoted};

/// OpenClaw's built-in providers that have a preset of the same name. Its `google` is `gemini`.
const PRESETS: [&str; 9] = [
    "anthropic",
    "cohere",
    "deepseek",
    "groq",
    "mistral",
    "openai",
    "openrouter",
    "together",
    "xai",
];

/// The paths in OpenClaw's state folder that hold plugins, hooks and variables.
const CODE: [&str; 5] = ["extensions", "npm", "git", "hooks", ENV_FILE];

const ENV_FILE: &str = ".env";

const ACTS_FOR: [&str; 3] = ["agents", OPENCLAW, "actsFor"];

impl Setup {
    pub(super) fn add_openclaw_agents(&mut self) -> anyhow::Result<()> {
        let claw = OpenClawInstallation::find()?;
        ensure!(
            !claw.agents.contains_key(OPENCLAW)
                && (self.text.has(&ACTS_FOR) || !self.text.has(&ACTS_FOR[..2])),
            "there is an agent {OPENCLAW:?} that is not OpenClaw's gateway: rename that agent"
        );
        self.name_openclaw_file(&claw.config_file)?;
        let hosts = self.model_hosts(&claw);
        self.fields.set("modelHosts", list(hosts));
        self.fields.set("configFile", quoted(&claw.config_file.to_string_lossy()));
        self.fields.set("stateFolder", quoted(&claw.state_folder.to_string_lossy()));
        self.fields.set("configFiles", paths(&claw.files));
        self.fields.set("codeFolders", paths(&CODE.map(|name| claw.state_folder.join(name))));
        self.protected_file = Some(claw.state_folder.join(ENV_FILE));
        self.fields.set("openclawVariables", self.fields.fill(OPENCLAW_VARIABLES));
        self.fields.set("port", claw.port.to_string());
        self.fields.set("agents", list(claw.agents.keys()));

        let mut workspaces = BTreeSet::new();
        for (name, workspace) in &claw.agents {
            let workspace = workspace.as_ref().filter(|folder| self.may_share(name, folder, &claw));
            workspaces.extend(workspace);
            self.set_files(workspace);
            self.add_openclaw_agent(name)?;
        }
        self.set_files(workspaces);

        if !claw.has_plugin {
            self.warnings.push("Egret's plugin is not set up in OpenClaw, so the gateway's agents cannot fetch: see docs/guides/openclaw.md".into());
        }
        if claw.has_channels && !self.text.has(&ACTS_FOR) {
            self.warnings.push(format!(
                "add the hosts of your chat channels to the serviceDomains of agent {OPENCLAW}: after a first run, `egret audit suggest --agent {OPENCLAW}` lists them"
            ));
        }
        Ok(())
    }

    fn name_openclaw_file(&mut self, file: &Path) -> anyhow::Result<()> {
        let Some(named) = self.text.text(&["openclaw"]) else {
            self.added.push(format!("the agents and tools of {}", file.display()));
            return self.text.set_text(&["openclaw"], &file.to_string_lossy());
        };
        ensure!(
            file.ends_with(named.trim_start_matches("~/").trim_start_matches("./")),
            "the policy names {named}, and OpenClaw would read {}: set OPENCLAW_CONFIG_PATH, or change `openclaw` in the policy",
            file.display()
        );
        Ok(())
    }

    /// An entry that exists is the user's, and so is its absence from an `actsFor` that exists.
    fn add_openclaw_agent(&mut self, name: &str) -> anyhow::Result<()> {
        if self.text.has(&["agents", name]) {
            if !self.text.has(&["agents", name, "tools", "run"]) {
                self.warnings.push(format!(
                    "the policy's entry for agent {name} is unchanged, so `egret run --agent {name}` cannot run a task"
                ));
            }
            return Ok(());
        }
        self.fields.set("agent", quoted(name));
        self.text.add_entry(
            &["agents"],
            &format!("{}: {}", key(name), self.fields.fill(OPENCLAW_AGENT)),
        )?;
        if self.text.has(&ACTS_FOR) && !self.text.names(&ACTS_FOR).iter().any(|own| own == name) {
            self.text.add_item(&ACTS_FOR, name)?;
        }
        self.added.push(format!("the agent {name}, which may reach only its model so far"));
        Ok(())
    }

    fn set_files<'a>(&mut self, workspaces: impl IntoIterator<Item = &'a PathBuf>) {
        self.fields.set("workspaces", paths(workspaces));
        self.fields.set("openclawFiles", self.fields.fill(OPENCLAW_FILES));
    }

    /// The state folder is shared anyway, and a folder that holds the home is too much to share.
    fn may_share(&mut self, agent: &str, workspace: &Path, claw: &OpenClawInstallation) -> bool {
        let holds_home = std::env::home_dir().is_some_and(|home| home.starts_with(workspace));
        if holds_home {
            self.warnings.push(format!(
                "the workspace of agent {agent} holds your home folder, so it is not shared with the jail"
            ));
        }
        !holds_home && !workspace.starts_with(&claw.state_folder)
    }

    fn model_hosts(&mut self, claw: &OpenClawInstallation) -> BTreeSet<String> {
        let mut hosts = BTreeSet::new();
        for (name, server) in &claw.providers.servers {
            let Some(host) = provider_host(name, server) else {
                self.warnings.push(format!(
                    "Egret does not know the hosts of the provider {name}: add them to each agent's serviceDomains"
                ));
                continue;
            };
            hosts.insert(host);
        }
        for key in &claw.providers.unclear_keys {
            self.warnings.push(format!(
                "Egret cannot tell the provider of a model in OpenClaw's `{key}`: see that its host is in each agent's serviceDomains"
            ));
        }
        if claw.providers.servers.is_empty() && claw.providers.unclear_keys.is_empty() {
            self.warnings.push(
                "OpenClaw's file names no model: add its host to each agent's serviceDomains"
                    .into(),
            );
        }
        hosts
    }
}

fn provider_host(name: &str, server: &ProviderServer) -> Option<String> {
    match server {
        ProviderServer::Url(url) => {
            let host = url.host_str()?;
            Some(url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}")))
        }
        ProviderServer::BuiltIn if name == "google" => Some("preset:gemini".to_owned()),
        ProviderServer::BuiltIn if PRESETS.contains(&name) => Some(format!("preset:{name}")),
        ProviderServer::BuiltIn | ProviderServer::Unreadable => None,
    }
}

fn paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    list(paths.into_iter().map(|path| path.to_string_lossy()))
}
