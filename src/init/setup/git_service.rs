//! Adds a repository's remote to the policy, as a service.

use std::path::Path;

use anyhow::Context;

use super::Setup;
use crate::init::host_tools::Login;
use crate::init::remote::GitRemote;
use crate::init::repository::{self, RemoteDirection};
use crate::init::template::{list, quoted};

impl Setup {
    pub(super) fn add_repository(&mut self, root: &Path) -> anyhow::Result<()> {
        let Some((name, urls)) = repository::remote(root) else {
            self.warnings.push(
                "there is no git remote here, so the agent cannot push: add one, and run this command again".into(),
            );
            return Ok(());
        };
        for (url, access) in urls {
            match GitRemote::parse(&url, |alias| self.tools.ssh_host(alias)) {
                Ok(remote) => self.add_remote(&remote, access)?,
                Err(cause) => {
                    self.warnings.push(format!(
                        "the agent cannot reach the remote {name:?}, because {cause}"
                    ));
                }
            }
        }
        self.warnings.dedup();
        Ok(())
    }

    fn add_remote(&mut self, remote: &GitRemote, access: RemoteDirection) -> anyhow::Result<()> {
        let GitRemote { origin, repository, .. } = remote;
        let name = format!("{}-{}", self.recipe.name, remote.address().replace(':', "-"));
        let settings = if remote.is_github() {
            "{\n  type: \"github\",\n}".to_owned()
        } else {
            format!("{{\n  type: \"git\",\n  url: {},\n}}", quoted(origin))
        };
        self.add_service(&name, &settings)?;
        if !self.text.has(&["services", &name, "key"]) {
            self.add_login(&name, remote)?;
        }
        let repos = ["services", &name, "repos"];
        let is_same = |own: &String| {
            let own = own.trim_end_matches(".git");
            own == repository || remote.is_github() && own.eq_ignore_ascii_case(repository)
        };
        if !self.text.names(&repos).iter().any(is_same) {
            let branches = self.recipe.branches;
            let (rights, shown) = match access {
                RemoteDirection::Fetch => ("{}".to_owned(), "fetch".to_owned()),
                RemoteDirection::Push => (
                    format!("{{ push: {} }}", list(branches)),
                    format!("fetch, and to push {}", branches.join(" and ")),
                ),
            };
            self.text.add_entry(&repos, &format!("{}: {rights}", quoted(repository)))?;
            self.added.push(format!("the repository {origin}/{repository}, to {shown}"));
        }
        if remote.holds_credential {
            self.warnings.push(
                "the remote's URL holds a credential, which the agent can read: remove it with `git remote set-url`".into(),
            );
        }
        remote.replaced_prefix.iter().try_for_each(|prefix| self.redirect_git(prefix, origin))
    }

    fn add_login(&mut self, service: &str, remote: &GitRemote) -> anyhow::Result<()> {
        let Some(Login { key, username }) = self.tools.login(remote) else {
            let remedy = if remote.is_github() {
                "run `gh auth login`"
            } else {
                "save a token in git's credential helper"
            };
            self.warnings.push(format!(
                "found no login for {}, so the agent cannot push (Egret uses no SSH key): {remedy}, and run this command again",
                remote.origin
            ));
            return Ok(());
        };
        let path = ["services", service];
        let entry = format!("// Your own login, which Egret reads outside the jail.\nkey: {key}");
        self.text.add_entry(&path, &entry)?;
        if let Some(name) = username.filter(|_| !self.text.has(&["services", service, "username"]))
        {
            self.text.add_entry(&path, &format!("username: {}", quoted(&name)))?;
        }
        self.added.push(format!("your login for {}", remote.origin));
        Ok(())
    }

    /// Makes git in the jail use `origin` for the URLs that begin with `prefix`.
    fn redirect_git(&mut self, prefix: &str, origin: &str) -> anyhow::Result<()> {
        let env = self.setting("run.env");
        let variable = |name| [&env[..], &[name]].concat();
        let is_prefix = |name: &String| {
            name.starts_with("GIT_CONFIG_VALUE_")
                && self.text.text(&[&env[..], &[name]].concat()).is_some_and(|own| own == prefix)
        };
        if self.text.names(&env).iter().any(is_prefix) {
            return Ok(());
        }
        let count = self.text.text(&variable("GIT_CONFIG_COUNT"));
        let index = count.map_or(Ok(0u16), |own| own.parse()).context("GIT_CONFIG_COUNT")?;
        for entry in [
            format!(
                "// Egret can check a push only over HTTPS.\nGIT_CONFIG_KEY_{index}: {}",
                quoted(&format!("url.{origin}/.insteadOf"))
            ),
            format!("GIT_CONFIG_VALUE_{index}: {}", quoted(prefix)),
        ] {
            self.text.add_entry(&env, &entry)?;
        }
        self.text.set_text(&variable("GIT_CONFIG_COUNT"), &(u32::from(index) + 1).to_string())?;
        self.added.push(format!("a rule that makes git in the jail use {origin}/ for {prefix}"));
        Ok(())
    }
}
