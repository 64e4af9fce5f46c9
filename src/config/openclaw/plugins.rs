//! Whether OpenClaw loads the two plugins that supply network tools: its browser, and Egret's own.

use super::tree::{EnvLookup, Item};
use crate::config::syntax::diagnostic::Diagnostic;

pub(super) const EGRET_PLUGIN: &str = "egret";

pub(super) struct Plugins {
    pub browser: bool,
    pub egret: bool,
    /// The agents that Egret's plugin lets run commands outside OpenClaw's sandbox.
    pub host_commands: Vec<String>,
}

impl Plugins {
    pub(super) fn read(
        root: &Item,
        agents: &[&Item],
        env: EnvLookup<'_>,
    ) -> Result<Self, Diagnostic> {
        let names =
            |owner: &Item, path| owner.at(path)?.map_or(Ok(Vec::new()), |list| list.names(env));
        let (allowed, denied) = (names(root, "plugins.allow")?, names(root, "plugins.deny")?);
        let has = |list: &[String], id: &str| list.iter().any(|name| name == id);
        let is_allowed = |id| allowed.is_empty() || has(&allowed, id);
        let are_on = root.flag_at("plugins.enabled")?.unwrap_or(true);

        // OpenClaw adds the browser to `plugins.allow` if another setting mentions it.
        let mut mentions_browser =
            root.at("browser")?.or(root.at("plugins.entries.browser")?).is_some();
        for owner in agents.iter().chain([&root]) {
            for path in ["tools.allow", "tools.alsoAllow"] {
                mentions_browser |= has(&names(owner, path)?, "browser");
            }
        }
        let browser = root.flag_at("plugins.entries.browser.enabled")?.unwrap_or(true)
            && (is_allowed("browser") || mentions_browser);
        let egret = root.flag_at("plugins.entries.egret.enabled")?.unwrap_or(false)
            && is_allowed(EGRET_PLUGIN);
        Ok(Self {
            browser: are_on && browser && !has(&denied, "browser"),
            egret: are_on && egret && !has(&denied, EGRET_PLUGIN),
            host_commands: names(root, "plugins.entries.egret.config.hostCommands")?,
        })
    }
}
