//! Fills in a recipe for this user and this repository, and adds the result to a policy.

mod git_service;
mod openclaw;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::init::env_files::EnvFiles;
use crate::init::host_tools::{HostTools, variable};
use crate::init::policy_text::{PolicyText, key};
use crate::init::recipes::{NEW_POLICY, OPENCLAW, Recipe, WORKSPACE};
use crate::init::template::{Fields, list, quoted};
use crate::launch::workspace_folders;
use crate::sys::files::{create_private_folder, new_private_file};
use crate::sys::program::locate;

const CHROMIUM_PROGRAMS: [&str; 3] = ["chromium", "chromium-browser", "google-chrome"];

/// The most `.env` files that one call adds by name.
const MAX_NAMED_FILES: usize = 100;

/// Nothing is written until the caller has checked [`Setup::policy`].
pub(crate) struct Setup {
    recipe: &'static Recipe,
    text: PolicyText,
    fields: Fields,
    tools: HostTools,
    /// A file that the policy makes read-only, and that may not exist yet.
    protected_file: Option<PathBuf>,
    /// What was added to the policy.
    pub added: Vec<String>,
    /// What the user must still do, or should know.
    pub warnings: Vec<String>,
}

impl Setup {
    /// `policy` is the text of a valid policy, or `None` if there is none yet.
    pub(crate) fn new(
        recipe: &'static Recipe,
        policy: Option<String>,
        folder: &Path,
    ) -> anyhow::Result<Self> {
        let workspace = match recipe.branches {
            [] => Vec::new(),
            _ => workspace_folders(folder).context("the agent could not work in this folder")?,
        };
        let mut setup = Self {
            recipe,
            text: PolicyText(policy.unwrap_or_else(|| NEW_POLICY.to_owned())),
            fields: Fields::default(),
            tools: HostTools::new(workspace.clone())?,
            protected_file: None,
            added: Vec::new(),
            warnings: Vec::new(),
        };
        if locate(recipe.program.as_ref(), folder).is_none() {
            setup.warnings.push(format!("{} is not on PATH: install it", recipe.program));
        }
        let env_files = workspace.first().map(|root| EnvFiles::find(root)).unwrap_or_default();
        setup.fields.set("hidden", list(env_files.usual_patterns()));
        setup.fields.set("workspace", setup.fields.fill(WORKSPACE));
        setup.fields.set("branches", recipe.branches.join(" or "));
        if let Some(browser) =
            CHROMIUM_PROGRAMS.iter().find_map(|name| locate(name.as_ref(), folder))
        {
            setup.fields.set("browserPath", quoted(&browser.to_string_lossy()));
        }
        setup.choose_provider();
        if recipe.name == OPENCLAW {
            setup.add_openclaw_agents()?;
        }
        setup.add_agent()?;
        if let Some(root) = workspace.first() {
            setup.hide(&env_files)?;
            setup.add_repository(root)?;
        }
        Ok(setup)
    }

    pub(crate) fn policy(&self) -> &str {
        &self.text.0
    }

    /// If a read-only path is missing, a jail puts a folder there, which the program cannot read as
    /// its file.
    pub(crate) fn create_protected_file(&self) -> anyhow::Result<()> {
        let Some(file) = &self.protected_file else { return Ok(()) };
        file.parent().map(create_private_folder).transpose()?;
        match new_private_file().open(file) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(error).with_context(|| format!("cannot create {}", file.display()))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether `home` was created. An agent may have left links in a home that exists, so
    /// nothing is written there.
    pub(crate) fn create_home(&mut self, home: &Path) -> anyhow::Result<bool> {
        if self.recipe.home.is_empty() || home.symlink_metadata().is_ok() {
            return Ok(false);
        }
        self.read_identity();
        let homes = home.parent().context("the home has no parent folder")?;
        create_private_folder(homes)?;
        // The home appears whole or not at all.
        let draft = tempfile::tempdir_in(homes)?;
        let files = draft.path().join("home");
        for (name, template) in self.recipe.home {
            let file = files.join(name);
            create_private_folder(file.parent().unwrap_or(&files))?;
            fs::write(file, self.fields.fill(template))?;
        }
        fs::rename(files, home)?;
        Ok(true)
    }

    fn read_identity(&mut self) {
        for (field, name, setting) in [
            ("userName", "GIT_AUTHOR_NAME", "user.name"),
            ("userEmail", "GIT_AUTHOR_EMAIL", "user.email"),
        ] {
            match variable(name).or_else(|| self.tools.git_setting(setting)) {
                Some(value) => self.fields.set(field, quoted(&value)),
                None if self.recipe.branches.is_empty() => {}
                None => self.warnings.push(format!(
                    "git has no global {setting}: unless the repository sets one, run `egret run --agent {} -- git config --global {setting} VALUE`",
                    self.recipe.name
                )),
            }
        }
    }

    fn choose_provider(&mut self) {
        let providers = self.recipe.providers;
        let with_key = providers.iter().find(|own| variable(own.key_variable).is_some());
        let Some(provider) = with_key.or(providers.first()) else { return };
        self.fields.set("modelType", quoted(provider.kind));
        self.fields.set("keyVariable", quoted(provider.key_variable));
        let mut urls =
            provider.url_variables.iter().filter_map(|&name| Some((name, variable(name)?)));
        if let Some((name, url)) = urls.next() {
            self.fields.set("urlVariable", name);
            self.fields.set("modelUrl", quoted(url.trim()));
        }
        if with_key.is_none() && !self.text.has(&["agents", self.recipe.name]) {
            self.warnings.push(format!(
                "{} is not set: set it before you run the agent. For a subscription, see docs/guides/coding-agent.md",
                provider.key_variable
            ));
        }
    }

    fn add_agent(&mut self) -> anyhow::Result<()> {
        let Recipe { name, agent, services, .. } = *self.recipe;
        if self.text.has(&["agents", name]) {
            let listed = self.text.names(&self.setting("network.services"));
            ensure!(
                services.is_empty()
                    || listed.iter().any(|own| own.starts_with(&format!("{name}-"))),
                "the policy has an agent {name:?} that `egret init` did not write: rename that agent, or name another file with -c"
            );
            return Ok(());
        }
        self.text.add_entry(&["agents"], &format!("{}: {}", key(name), self.fields.fill(agent)))?;
        self.added.push(format!("the agent {name}"));
        for (suffix, template) in services {
            self.add_service(&format!("{name}-{suffix}"), &self.fields.fill(template))?;
        }
        Ok(())
    }

    /// Defines the service unless it exists, and lets the agent use it.
    fn add_service(&mut self, name: &str, settings: &str) -> anyhow::Result<()> {
        let is_new = !self.text.has(&["services", name]);
        if is_new {
            self.text.add_entry(&["services"], &format!("{}: {settings}", key(name)))?;
        }
        let path = self.setting("network.services");
        let is_listed = self.text.names(&path).iter().any(|own| own == name);
        if !is_listed {
            self.text.add_item(&path, name)?;
        }
        if is_new || !is_listed {
            self.added.push(format!("the service {name}"));
        }
        Ok(())
    }

    fn hide(&mut self, files: &EnvFiles) -> anyhow::Result<()> {
        let path = self.setting("filesystem.hidden");
        let patterns = self.text.names(&path);
        if let Some(file) = files.wrongly_hidden(&patterns) {
            self.warnings.push(format!(
                "filesystem.hidden matches {file}, which is tracked or is a folder, so git or a build can fail here: narrow the pattern"
            ));
        } else if let Some(file) = files.exception() {
            self.warnings.push(format!(
                "{file} is tracked or is a folder, so it is not hidden, and other files of that name are hidden only if they exist now"
            ));
        }
        // A name that is not plain could be read as a pattern.
        let is_plain = |file: &str| !file.contains(|c: char| c == '*' || c.is_control());
        let mut left_out = Vec::new();
        for (index, file) in files.left_visible(&patterns).enumerate() {
            if index >= MAX_NAMED_FILES || !is_plain(file) || !self.text.has(&path) {
                left_out.push(file);
                continue;
            }
            self.text.add_item(
                &path,
                &if file.starts_with('~') { format!("./{file}") } else { file.clone() },
            )?;
            self.added.push(format!("{file} to the hidden files"));
        }
        if let [first, others @ ..] = &left_out[..] {
            self.warnings.push(format!(
                "the agent can read {first} and {} more such files: add a pattern to filesystem.hidden",
                others.len()
            ));
        }
        Ok(())
    }

    /// The path of a key in the agent's `tools`.
    fn setting(&self, name: &'static str) -> Vec<&'static str> {
        ["agents", self.recipe.name, "tools"].into_iter().chain(name.split('.')).collect()
    }
}
