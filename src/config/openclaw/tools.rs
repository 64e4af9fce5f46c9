//! OpenClaw's precedence rules: a tool must be switched on, and must pass the profile, the global
//! lists, the agent's lists and the sandbox's lists.

use std::sync::Arc;

use super::plugins::{EGRET_PLUGIN, Plugins};
use super::tree::{EnvLookup, Item};
use crate::config::syntax::diagnostic::Diagnostic;
use crate::policy::{TextGlob, Tool};

/// An OpenClaw tool, and the Egret tool that it enables.
#[derive(Clone, Copy)]
struct OpenClawTool {
    name: &'static str,
    groups: &'static [&'static str],
    /// The plugin that supplies the tool. A list can name the tool by that id, or as `group:plugins`.
    plugin: Option<&'static str>,
    egret_tool: Tool,
}

const fn tool(
    name: &'static str,
    groups: &'static [&'static str],
    egret_tool: Tool,
) -> OpenClawTool {
    OpenClawTool { name, groups, plugin: None, egret_tool }
}

const WEB_FETCH: OpenClawTool = tool("web_fetch", &["group:web", "group:openclaw"], Tool::Web);
const WEB_SEARCH: OpenClawTool = OpenClawTool { name: "web_search", ..WEB_FETCH };
const BROWSER: OpenClawTool = tool("browser", &["group:ui", "group:openclaw"], Tool::Browser);
const EXEC: OpenClawTool = tool("exec", &["group:runtime"], Tool::Exec);

/// `filesystem` is the right to write, so `read` and `ls` do not enable it.
const FILE_TOOLS: [&str; 3] = ["write", "edit", "apply_patch"];

const SANDBOX_ALLOWS: [&str; 2] = ["exec", "group:fs"];

/// Returns the Egret tools of `agent`, which is `None` if the file lists no agents.
pub(super) fn agent_tools(
    root: &Item,
    agent: Option<&Item>,
    plugins: &Plugins,
    env: EnvLookup<'_>,
) -> Result<Arc<[Tool]>, Diagnostic> {
    let settings = ToolSettings { root, agent, env };
    let mut filters = vec![settings.profile()?, settings.lists_of(root)?];
    filters.extend(agent.map(|agent| settings.lists_of(agent)).transpose()?);
    let sandbox = settings.is_sandboxed()?.then(|| settings.sandbox()).transpose()?;
    let mut tools = settings.enabled_tools(plugins)?;
    if sandbox.as_ref().is_none_or(|filter| filter.allow.is_none())
        && !settings.has_only_also_allow()?
    {
        tools.retain(|tool| tool.is_created_for(&filters));
    }
    filters.extend(sandbox);
    tools.retain(|tool| filters.iter().all(|filter| filter.passes(tool)));
    let mut tools: Vec<_> = tools.iter().map(|tool| tool.egret_tool).collect();
    tools.dedup();
    Ok(tools.into())
}

struct ToolSettings<'a> {
    root: &'a Item,
    agent: Option<&'a Item>,
    env: EnvLookup<'a>,
}

impl ToolSettings<'_> {
    /// The tools that are not switched off. `x_search` reaches only a model API, which belongs in
    /// `serviceDomains`.
    fn enabled_tools(&self, plugins: &Plugins) -> Result<Vec<OpenClawTool>, Diagnostic> {
        let is_on = |path| Ok::<_, Diagnostic>(self.root.flag_at(path)?.unwrap_or(true));
        let fetch = match is_on("tools.web.fetch.enabled")? {
            true => Some(WEB_FETCH),
            false => {
                plugins.egret.then_some(OpenClawTool { plugin: Some(EGRET_PLUGIN), ..WEB_FETCH })
            }
        };
        let has_browser = is_on("browser.enabled")? && plugins.browser;
        let switched = [
            fetch,
            is_on("tools.web.search.enabled")?.then_some(WEB_SEARCH),
            has_browser.then_some(OpenClawTool { plugin: Some("browser"), ..BROWSER }),
            (!self.denies_commands()?).then_some(EXEC),
        ];
        let for_files = FILE_TOOLS.map(|name| tool(name, &["group:fs"], Tool::Filesystem));
        Ok(switched.into_iter().flatten().chain(for_files).collect())
    }

    /// An `alsoAllow` with no `allow` beside it makes OpenClaw create every plugin's tools. So, in
    /// effect, does a sandbox's `allow`, whose groups are expanded first.
    fn has_only_also_allow(&self) -> Result<bool, Diagnostic> {
        for owner in self.agent.into_iter().chain([self.root]) {
            let extra = self.names(owner.at("tools.alsoAllow")?)?.unwrap_or_default();
            if !extra.is_empty() && owner.at("tools.allow")?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `mode` is the newer name of `security`. Either one of the agent's replaces both global ones.
    fn denies_commands(&self) -> Result<bool, Diagnostic> {
        for owner in self.agent.into_iter().chain([self.root]) {
            if let Some(setting) = owner.at("tools.exec.mode")?.or(owner.at("tools.exec.security")?)
            {
                return Ok(setting.text(self.env)? == "deny");
            }
        }
        Ok(false)
    }

    fn profile(&self) -> Result<ToolFilter, Diagnostic> {
        let extra = self.names(self.inherited_setting("tools.alsoAllow")?)?;
        let Some(profile) = self.inherited_setting("tools.profile")? else {
            return Ok(ToolFilter::default());
        };
        let base: &[&str] = match &*profile.text(self.env)? {
            "full" => &["*"],
            "coding" => &["web_fetch", "web_search", "exec", "group:fs"],
            "messaging" | "minimal" => &[],
            _ => return Err(profile.error("expected full, coding, messaging or minimal")),
        };
        let allow = base.iter().copied().map(str::to_owned).chain(extra.unwrap_or_default());
        Ok(ToolFilter { allow: Some(allow.collect()), deny: Vec::new() })
    }

    fn lists_of(&self, owner: &Item) -> Result<ToolFilter, Diagnostic> {
        Ok(ToolFilter {
            allow: self.names(owner.at("tools.allow")?)?.filter(|names| !names.is_empty()),
            deny: self.names(owner.at("tools.deny")?)?.unwrap_or_default(),
        })
    }

    /// A proxy cannot tell the main session from the others, so `non-main` counts as sandboxed.
    fn is_sandboxed(&self) -> Result<bool, Diagnostic> {
        let mode =
            self.agent_setting("sandbox.mode")?.or(self.root.at("agents.defaults.sandbox.mode")?);
        mode.map_or(Ok(false), |mode| match &*mode.text(self.env)? {
            "off" => Ok(false),
            "non-main" | "all" => Ok(true),
            _ => Err(mode.error("expected off, non-main or all")),
        })
    }

    fn sandbox(&self) -> Result<ToolFilter, Diagnostic> {
        let list = |key| self.names(self.inherited_setting(&format!("tools.sandbox.tools.{key}"))?);
        let (allow, extra) = (list("allow")?, list("alsoAllow")?.unwrap_or_default());
        let allow = allow.unwrap_or_else(|| SANDBOX_ALLOWS.map(str::to_owned).into());
        let allows_all = allow.is_empty();
        let named = [allow, extra].concat();
        // The default deny list contains the browser, unless an allow list names the browser.
        // `group:plugins` does not count as naming it.
        let by_default =
            || Vec::from_iter((!BROWSER.matches_any(&named)).then(|| BROWSER.name.into()));
        let deny = list("deny")?.unwrap_or_else(by_default);
        Ok(ToolFilter { allow: (!allows_all).then_some(named), deny })
    }

    fn agent_setting(&self, path: &str) -> Result<Option<&Item>, Diagnostic> {
        self.agent.map_or(Ok(None), |agent| agent.at(path))
    }

    /// The agent's setting, or else the global one.
    fn inherited_setting(&self, path: &str) -> Result<Option<&Item>, Diagnostic> {
        Ok(self.agent_setting(path)?.or(self.root.at(path)?))
    }

    fn names(&self, list: Option<&Item>) -> Result<Option<Vec<String>>, Diagnostic> {
        let unalias = |name: String| match name.as_str() {
            "bash" => "exec".to_owned(),
            "apply-patch" => "apply_patch".to_owned(),
            _ => name,
        };
        list.map(|list| Ok(list.names(self.env)?.into_iter().map(unalias).collect())).transpose()
    }
}

#[derive(Default)]
struct ToolFilter {
    /// `None` allows all.
    allow: Option<Vec<String>>,
    deny: Vec<String>,
}

impl ToolFilter {
    fn passes(&self, tool: &OpenClawTool) -> bool {
        // To allow `write` is to allow `apply_patch` too.
        let is_implied = |names| {
            tool.name == "apply_patch" && OpenClawTool { name: "write", ..*tool }.matches_any(names)
        };
        !tool.matches_any(&self.deny)
            && self.allow.as_ref().is_none_or(|names| tool.matches_any(names) || is_implied(names))
    }
}

impl OpenClawTool {
    /// If there are allow lists, OpenClaw creates a plugin's tool only if one of them names the tool
    /// or the plugin. A group such as `group:web` does not count.
    fn is_created_for(&self, filters: &[ToolFilter]) -> bool {
        let mut lists = filters.iter().filter_map(|filter| filter.allow.as_ref()).peekable();
        self.plugin.is_none()
            || lists.peek().is_none()
            || lists.any(|names| Self { groups: &[], ..*self }.matches_any(names))
    }

    fn matches_any(&self, names: &[String]) -> bool {
        let matches = |name: &str| TextGlob::new(name).matches(self.name);
        let is_of_plugin =
            |name| self.plugin.is_some_and(|id| [id, "group:plugins"].contains(&name));
        names.iter().any(|name| {
            self.groups.contains(&name.as_str()) || is_of_plugin(name.as_str()) || matches(name)
        })
    }
}
